"""A plugin that adds the ONNX operator `com.example.SoftKnee`, on every back end.

Use it with `--plugin soft_knee.py`, or install this directory with pip.
"""

import bridge
from bridge import Value, ops


@bridge.composite(elementwise=True)
def soft_knee(x: Value, *, threshold: float) -> Value:
    """Pass values below `threshold` unchanged, and compress the rest logarithmically."""
    excess = ops.maximum(x - threshold, 0)
    return ops.minimum(x, threshold) + ops.log1p(excess)


@bridge.converts("onnx", "com.example.SoftKnee")
def convert_soft_knee(x: Value, *, threshold: float = 1.0) -> Value:
    return soft_knee(x, threshold=threshold)
