"""The name prefixes of the nodes that implement `Assert` and `Assume` in a written ONNX file."""

ASSERT_PREFIX = "Check failed: "
ASSUME_PREFIX = "Unsupported input: "
