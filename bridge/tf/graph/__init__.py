"""Prunes, inlines and orders the source graph, and recovers its control flow."""
