"""Matrix products and attention."""

from typing import Any

from bridge.backends.onnx.emitter import OnnxEmitter
from bridge.backends.onnx.empty_axes import crop, enlarge_empty_axes
from bridge.backends.onnx.lowering_table import FLOATS, NUMBERS, UP_TO_FLOAT32, lowers, lowers_to
from bridge.backends.onnx.records import Tensor
from bridge.common import ops
from bridge.common.ir.graph import Value
from bridge.common.ir.types import TensorType

lowers_to(ops.Matmul, "MatMul", NUMBERS)


@lowers(ops.dense, FLOATS)
def lower_dense(
    emitter: OnnxEmitter, x: Value, weight: Value, bias: Value | None = None
) -> Tensor | None:
    if x.rank != 2:
        return None  # reshapes around a Gemm would keep its bias from fusing with what follows
    biases = [bias] if bias else []
    if weight.node and isinstance(weight.node.op, ops.Transpose):
        return emitter.emit("Gemm", x, weight.node.operands[0], *biases, transB=1)
    return emitter.emit("Gemm", x, weight, bias) if bias else None


@lowers(ops.attention, UP_TO_FLOAT32, since=23)
def lower_attention(
    emitter: OnnxEmitter,
    query: Value,
    key: Value,
    value: Value,
    *masks: Value,
    scale: float,
    **_: Any,
) -> Value | None:
    # Attention gives zeros for a fully masked row, unlike a softmax.
    batch_shapes = {operand.shape[:-2] for operand in (query, key, value)}
    if masks or query.rank != 4 or len(batch_shapes) > 1 or scale <= 0:
        return None
    shape = (*query.shape[:3], value.shape[3])
    # The kernel rejects every empty axis. A single key with a value of zeros gives zeros.
    query, key, value = (enlarge_empty_axes(x, range(4)) for x in (query, key, value))
    result = emitter.emit("Attention", query, key, value, scale=float(scale))
    return crop(
        emitter.wrap_tensor(result, TensorType(query.dtype, (*query.shape[:3], value.shape[3]))),
        shape,
    )
