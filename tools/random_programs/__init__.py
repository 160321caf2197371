"""Differential testing with random whole programs. docs/testing.md describes the method."""
