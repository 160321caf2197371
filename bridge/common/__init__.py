"""The IR, and the infrastructure that frontends and back ends share."""
