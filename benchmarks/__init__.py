"""Whole-process benchmarks against other converters: `python -m benchmarks MODELS`."""
