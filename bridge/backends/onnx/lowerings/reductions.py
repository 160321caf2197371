"""Reductions, scans and sorts."""

from bridge.backends.onnx.emitter import OnnxEmitter, Result
from bridge.backends.onnx.empty_axes import is_never_empty
from bridge.backends.onnx.lowering_table import (
    FLOATS,
    NUMBERS,
    ORDERED,
    STANDARD,
    lowers,
    lowers_to,
)
from bridge.backends.onnx.records import Tensor
from bridge.common import ops
from bridge.common.dims import Dim, is_proven_le
from bridge.common.ir import dtypes
from bridge.common.ir.dtypes import BOOL, FLOAT64, INT32, INT64, UINT64
from bridge.common.ir.graph import Value
from bridge.common.ir.modes import ArgReduceKind, CumulativeKind, ReduceKind
from bridge.common.ir.types import TensorType, replace_dim

type Axes = tuple[int, ...]

lowers_to(ops.softmax, "Softmax", FLOATS)
lowers_to(ops.log_softmax, "LogSoftmax", FLOATS)


def to_signed_keys(x: Value) -> Value:
    """Map uint64 to int64, preserving order. Other dtypes are returned unchanged."""
    return ops.cast(x, INT64) + -(2**63) if x.dtype == UINT64 else x


def _emit_reduction(
    emitter: OnnxEmitter, op_type: str, x: Value, axes: Axes, keepdims: bool
) -> Value:
    if emitter.opset >= 18 or op_type == "ReduceSum":
        tensor = emitter.emit(op_type, x, emitter.emit_dims(axes), keepdims=keepdims)
    else:
        tensor = emitter.emit(op_type, x, axes=axes, keepdims=keepdims)
    shape = [
        1 if axis in axes else dim
        for axis, dim in enumerate(x.shape)
        if keepdims or axis not in axes
    ]
    return emitter.wrap_tensor(tensor, TensorType(x.dtype, tuple(shape)))


@lowers(ops.Reduce, STANDARD)
def lower_reduce(
    emitter: OnnxEmitter, x: Value, *, kind: ReduceKind, axes: Axes, keepdims: bool
) -> Value:
    if x.dtype == BOOL:
        extreme: ReduceKind = "max" if kind == "any" else "min"
        return ops.reduce(ops.cast(x, INT32), extreme, axes, keepdims) > 0
    op_type = f"Reduce{kind.title()}"
    if emitter.is_source_operator(op_type) and dtypes.get_dtype_name(x.dtype) in NUMBERS:
        return _emit_reduction(emitter, op_type, x, axes, keepdims)
    if not dtypes.is_float(x.dtype):
        if kind == "sum" or kind == "prod":
            return ops.cast(_lower_integer_sum_prod(emitter, x, kind, axes, keepdims), x.dtype)
        return ops.cast(_lower_integer_min_max(emitter, x, kind, axes, keepdims), x.dtype)
    result = _emit_reduction(emitter, op_type, x, axes, keepdims)
    if kind in ("sum", "prod"):
        return result
    # ONNX Runtime's min and max skip NaN. The L1 norm bounds them, and propagates NaN.
    bound = _emit_reduction(emitter, "ReduceL1", x, axes, keepdims)
    return ops.minimum(result, bound) if kind == "max" else ops.maximum(result, -bound)


def _lower_integer_min_max(
    emitter: OnnxEmitter, x: Value, kind: ReduceKind, axes: Axes, keepdims: bool
) -> Value:
    if x.dtype == UINT64:
        return ops.reduce(to_signed_keys(x), kind, axes, keepdims) + -(2**63)
    if x.dtype in (INT32, INT64, dtypes.INT8, dtypes.UINT8):
        return _emit_reduction(emitter, f"Reduce{kind.title()}", x, axes, keepdims)
    upcast = ops.reduce(ops.cast(x, INT64), kind, axes, keepdims)
    return ops.clamp(upcast, *dtypes.get_extremes(x.dtype))  # the identity of `x.dtype` if empty


def _lower_integer_sum_prod(
    emitter: OnnxEmitter, x: Value, kind: CumulativeKind, axes: Axes, keepdims: bool
) -> Value:
    """Integer sums and products must wrap, but ONNX Runtime's use float64 and saturate."""
    uncast = x.node.operands[0] if x.node and isinstance(x.node.op, ops.Cast) else x
    if kind == "sum" and uncast.dtype.itemsize <= 2 and not dtypes.is_float(uncast.dtype):
        return _emit_reduction(emitter, "ReduceSum", ops.cast(x, INT64), axes, keepdims)
    for axis in axes:
        if not is_proven_le(1, x.shape[axis]):
            amounts = [(int(other == axis), 0) for other in range(x.rank)]
            x = ops.pad(x, amounts, ops.identity_of(kind, x.dtype))
        x = ops.narrow(ops.cumulative(x, kind, axis), axis, x.shape[axis] - 1, 1)
    return x if keepdims else ops.squeeze(x, axes)


@lowers(ops.reduce_mean, FLOATS)
def lower_reduce_mean(
    emitter: OnnxEmitter, x: Value, *, axes: Axes, keepdims: bool
) -> Value | None:
    if x.rank == 4 and axes == (2, 3) and x.dtype != FLOAT64 and is_never_empty(x.shape[1:]):
        type = TensorType(x.dtype, (*x.shape[:2], 1, 1))
        pooled = emitter.wrap_tensor(emitter.emit("GlobalAveragePool", x), type)
        return pooled if keepdims else ops.squeeze(pooled, axes)
    if not axes or not is_never_empty(x.shape[axis] for axis in axes):
        return None  # ONNX Runtime's mean of zero elements is 0
    return _emit_reduction(emitter, "ReduceMean", x, axes, keepdims)


@lowers(ops.ArgReduce, ORDERED)
def lower_arg_reduce(
    emitter: OnnxEmitter, x: Value, *, kind: ArgReduceKind, axis: int, keepdims: bool
) -> Tensor:
    op_type = f"Arg{kind.title()}"
    indices = emitter.emit(op_type, to_signed_keys(x), axis=axis, keepdims=keepdims)
    if not dtypes.is_float(x.dtype) or emitter.is_source_operator(op_type):
        return indices
    nan_mask = ops.cast(ops.is_nan(x), INT32)
    has_nan = ops.reduce(nan_mask, "max", axis, keepdims) > 0
    return emitter.emit("Where", has_nan, ops.arg_reduce(nan_mask, "max", axis, keepdims), indices)


@lowers(ops.Cumulative, NUMBERS - {"float16"})
def lower_cumulative(
    emitter: OnnxEmitter, x: Value, *, kind: CumulativeKind, axis: int
) -> Tensor | None:
    if kind == "prod" and emitter.opset < 26:
        return None
    return emitter.emit(f"Cum{kind.title()}", x, ops.constant(axis, INT64))


@lowers(ops.Argsort, ORDERED)
def lower_argsort(emitter: OnnxEmitter, x: Value, *, axis: int, descending: bool) -> Result:
    return lower_top_k(emitter, x, k=x.shape[axis], axis=axis, largest=descending)[1]


@lowers(ops.top_k, ORDERED)
def lower_top_k(
    emitter: OnnxEmitter, x: Value, *, k: Dim, axis: int, largest: bool
) -> tuple[Result, Result]:
    keys = to_signed_keys(x)
    values, indices = emitter.emit_unshared(
        2, "TopK", keys, emitter.emit_dims([k]), axis=axis, largest=largest
    )
    if keys is x:
        return values, indices
    ordered = emitter.wrap_tensor(values, TensorType(INT64, replace_dim(x.shape, axis, k)))
    return ops.cast(ordered + -(2**63), UINT64), indices
