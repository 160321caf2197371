"""Linear algebra other than matrix products."""

from bridge.common import ops
from bridge.common.ir.graph import Value
from bridge.onnx.registry import converts


@converts("Det")
def convert_det(x: Value) -> Value:
    return ops.determinant(x)
