"""Differential testing of a conversion against the source framework."""
