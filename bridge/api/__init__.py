"""The public functions: they validate their arguments and select a frontend or back end."""
