"""Reads model files into protobuf messages and lazy weights."""
