"""The MXNet frontend."""
