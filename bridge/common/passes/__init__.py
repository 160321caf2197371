"""Passes: each maps a module to a new module."""
