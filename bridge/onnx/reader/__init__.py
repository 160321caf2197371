"""Readers for the parts of a parsed ONNX model: tensors, types, attributes and metadata."""
