"""Constants, ranges, and identity and triangular matrices."""

from bridge.common import dims, ops
from bridge.common.errors import BridgeError
from bridge.common.io.onnx_schema import get_dtype
from bridge.common.ir import dtypes
from bridge.common.ir.dtypes import FLOAT32, INT64
from bridge.common.ir.graph import Value
from bridge.onnx.ops.operands import Floats, Ints
from bridge.onnx.ops.validation import check_rank
from bridge.onnx.registry import converts


@converts("Constant")
def convert_constant(
    *,
    value: Value | None = None,
    sparse_value: Value | None = None,
    value_float: float | None = None,
    value_floats: Floats | None = None,
    value_int: int | None = None,
    value_ints: Ints | None = None,
    value_string: str | None = None,
    value_strings: tuple[str, ...] | None = None,
) -> Value:
    if tensor := value or sparse_value:
        return tensor
    if value_float is not None or value_floats is not None:
        return ops.constant(value_floats if value_float is None else value_float, FLOAT32)
    if value_int is not None or value_ints is not None:
        return ops.constant(value_ints if value_int is None else value_int, INT64)
    raise BridgeError(
        "the Constant has no numeric value, and strings are not supported. "
        "Exclude the node with inputs= or outputs=."
    )


@converts("ConstantOfShape")
def convert_constant_of_shape(shape: Value, *, value: Value | None = None) -> Value:
    fill = ops.reshape(value, ()) if value else ops.scalar(0, FLOAT32)
    return ops.broadcast_to(fill, ops.sizes_of(shape))


@converts("EyeLike")
def convert_eye_like(x: Value, *, dtype: int = 0, k: int = 0) -> Value:
    check_rank("x", x, 2)
    return ops.cast(ops.eq(_compute_diagonal_offsets(x), k), get_dtype(dtype) if dtype else x.dtype)


@converts("Trilu")
def convert_trilu(x: Value, k: Value | None = None, *, upper: int = 1) -> Value:
    limit = ops.reshape(k, ()) if k else ops.scalar(0, INT64)
    return ops.select(
        _compute_diagonal_offsets(x) >= limit if upper else _compute_diagonal_offsets(x) <= limit,
        x,
        0,
    )


def _compute_diagonal_offsets(x: Value) -> Value:
    """Return the diagonal offset (column - row) of each element of a matrix."""
    rows, columns = x.shape[-2:]
    return ops.iota(columns) - ops.expand_dims(ops.iota(rows), 1)


@converts("Range")
def convert_range(start: Value, limit: Value, delta: Value, *, stash_type: int = 1) -> Value:
    dtype = start.dtype
    start, limit, delta = (ops.reshape(value, ()) for value in (start, limit, delta))
    if dtypes.is_integer(dtype) and delta.is_constant:
        span = ops.size_of(limit) - ops.size_of(start)
        count = dims.ceildiv(span, ops.int_of(delta, "the step"))
    elif dtypes.is_integer(dtype):
        count = -ops.size_of(ops.floor_div(start - limit, delta))
    else:
        compute_dtype = get_dtype(stash_type) if dtype.itemsize < 4 else dtype
        start, limit, delta = (ops.cast(value, compute_dtype) for value in (start, limit, delta))
        count = ops.size_of(ops.cast(ops.ceil((limit - start) / delta), INT64))
    return ops.cast(ops.iota(dims.maximum(count, 0), start.dtype) * delta + start, dtype)
