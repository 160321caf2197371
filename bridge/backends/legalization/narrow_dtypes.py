"""Computing on dtypes that a target has no kernels for: upcast, compute, round and downcast.

The roundings differ in what they need of the target: `encode_by_table` embeds a table of 64 KiB,
`encode_by_search` reduces over an extra axis, and `round_in_float32` needs no bitcast.
"""

from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from bridge.backends.protocol import Rewrite
from bridge.common import ops
from bridge.common.ir import dtypes
from bridge.common.ir.builder import emit_all
from bridge.common.ir.dtypes import (
    FLOAT16,
    FLOAT32,
    FLOAT64,
    INT32,
    INT64,
    UINT8,
    UINT16,
    UINT32,
    Array,
    DType,
)
from bridge.common.ir.graph import Node, Value
from bridge.common.ir.op import Op


def get_storage_dtype(dtype: DType) -> DType:
    """Return an unsigned integer of the same size for a narrow dtype or complex64."""
    if dtypes.is_narrow(dtype) or dtype == dtypes.COMPLEX64:
        return np.dtype(f"uint{8 * dtype.itemsize}")
    return dtype


def get_upcast_dtype(dtype: DType) -> DType:
    """Return the 32-bit dtype that computes for float16 or a narrow dtype, or else `dtype`."""
    if dtypes.is_narrow(dtype) and dtypes.is_integer(dtype):
        return INT32
    return dtypes.get_compute_dtype(dtype)


def emit_with_upcast(
    node: Node,
    op: Op,
    operands: Sequence[Value],
    upcast: Callable[[Value], Value],
    downcast: Callable[[Value, DType], Value] = ops.cast,
    first_upcast_index: int = 0,
) -> list[Value]:
    """Upcast `operands`, apply `op`, and downcast to the result dtypes of `node`."""
    upcast_operands = [*operands[:first_upcast_index], *map(upcast, operands[first_upcast_index:])]
    results = upcast_operands if isinstance(op, ops.Cast) else emit_all(op, *upcast_operands)
    return [downcast(new, old.dtype) for new, old in zip(results, node.results, strict=True)]


def create_upcast_rewrite(
    node: Node,
    upcast: Callable[[Value], Value] = lambda x: ops.cast(x, get_upcast_dtype(x.dtype)),
    downcast: Callable[[Value, DType], Value] = ops.cast,
) -> Rewrite:
    """Return `emit_with_upcast` for `node` as a rewrite."""
    return lambda *operands, **attributes: emit_with_upcast(
        node, type(node.op)(**attributes), operands, upcast, downcast
    )


@cache
def _get_decoding_table(dtype: DType) -> Array:
    """Return the value of each of the 256 bytes."""
    with np.errstate(all="ignore"):
        return np.arange(256, dtype=UINT8).view(dtype).astype(get_upcast_dtype(dtype))


def decode_bits(x: Value) -> Value:
    """Convert `x` from a narrow dtype to its upcast dtype, applying only a bitcast to `x`."""
    code = ops.cast(ops.bitcast(x, get_storage_dtype(x.dtype)), INT32)
    if x.dtype.itemsize == 2:
        return ops.bitcast(ops.shift_left(code, 16), FLOAT32)
    return ops.gather(ops.constant(_get_decoding_table(x.dtype)), code)


@cache
def _get_encoding_table(dtype: DType) -> Array:
    """Return the code for each low byte of an integer, or each upper half of a float32."""
    if dtypes.is_integer(dtype):
        return np.arange(256, dtype=INT32).astype(dtype).view(UINT8)
    with np.errstate(all="ignore"):
        float_bits: Array = np.arange(1 << 16, dtype=UINT32) << 16
        return float_bits.view(FLOAT32).astype(dtype).view(UINT8)


def _round_to_odd(x: Value) -> Value:
    """Round `x` to float32 with round-to-odd, which prevents double rounding errors."""
    rounded = ops.cast(x, FLOAT32)
    if x.dtype != FLOAT64:
        return rounded
    magnitude, rounded_magnitude = ops.abs_(x), ops.abs_(ops.cast(rounded, FLOAT64))
    toward_zero = ops.bitcast(rounded, INT32) - ops.cast(rounded_magnitude > magnitude, INT32)
    inexact = (rounded_magnitude > magnitude) | (rounded_magnitude < magnitude)
    return ops.bitcast(toward_zero | ops.cast(inexact, INT32), FLOAT32)


def encode_by_table(x: Value, dtype: DType) -> Value:
    """Convert `x` to `dtype` with bit arithmetic and one table lookup."""
    if dtype == FLOAT16:
        return ops.cast(_round_to_odd(x), dtype)
    if x.is_constant or not dtypes.is_narrow(dtype):
        return ops.cast(x, dtype)
    if dtypes.is_integer(dtype):
        if dtypes.is_float(x.dtype):  # as in the interpreter, an out-of-range value becomes 0
            low, high = dtypes.get_extremes(dtype)
            x = ops.select((x > low - 1) & (x < high + 1), x, 0)
        entry = ops.cast(x, INT64) & 255
    else:
        x = ops.cast(x, FLOAT32)
        bits = ops.bitcast(x, UINT32)
        upper = ops.shift_right(bits, 16)
        if dtype.itemsize == 2:
            nearest = ops.shift_right(bits + 0x7FFF + (upper & 1), 16)
            code = ops.select(ops.eq(x, x), nearest, upper | 0x40)
            return ops.bitcast(ops.cast(code, UINT16), dtype)
        entry = upper | ops.cast(ops.ne(bits & 0xFFFF, 0), UINT32)  # the sticky bit
    return ops.bitcast(ops.gather(ops.constant(_get_encoding_table(dtype)), entry), dtype)


def encode_by_search(x: Value, *, dtype: DType) -> Value:
    """Convert `x` to a one-byte `dtype`, by counting the rounding boundaries below it."""
    info = dtypes.get_numeric_info(dtype)
    if dtypes.is_integer(dtype):
        return ops.bitcast(ops.cast(ops.cast(x, INT32) & (2**info.bits - 1), UINT8), dtype)
    x = ops.cast(x, FLOAT64 if x.dtype == FLOAT64 else FLOAT32)
    decoded_values = _get_decoding_table(dtype)
    magnitudes = np.unique(np.abs(decoded_values[np.isfinite(decoded_values)])).astype(x.dtype)
    magnitudes = np.append(
        magnitudes, 2 * magnitudes[-1] - magnitudes[-2]
    )  # the first that overflows
    midpoints = (magnitudes[:-1] + magnitudes[1:]) / 2
    with np.errstate(all="ignore"):
        rounds_down = midpoints.astype(dtype).astype(x.dtype) == magnitudes[:-1]
        codes = (np.append(magnitudes, np.nan) * [[1], [-1]]).astype(dtype).view(UINT8)
    boundaries = ops.constant(np.where(rounds_down, np.nextafter(midpoints, np.inf), midpoints))
    boundary_count = ops.reduce(
        ops.cast(ops.expand_dims(ops.abs_(x), -1) >= boundaries, INT32), "sum", -1
    )
    negative = ops.cast(ops.bitcast(x, np.dtype(f"i{x.dtype.itemsize}")) < 0, INT32)
    index = ops.select(ops.eq(x, x), boundary_count, len(magnitudes)) + negative * codes.shape[1]
    return ops.bitcast(ops.gather(ops.constant(codes.reshape(-1)), index), dtype)


def round_in_float32(x: Value, dtype: DType) -> Value:
    """Return the nearest float of 4 or 6 bits, as a float32. Those have no infinity or NaN."""
    info = dtypes.get_numeric_info(dtype)
    x = x if x.dtype == FLOAT64 else ops.cast(x, FLOAT32)
    step = ops.scalar(float(info.smallest_subnormal), x.dtype)
    for exponent in range(info.minexp + 1, info.maxexp):
        step = ops.select(ops.abs_(x) < 2.0**exponent, step, 2.0 ** (exponent - info.nmant))
    nearest = ops.clamp(ops.round_(x / step) * step, float(info.min), float(info.max))
    return ops.cast(ops.select(ops.is_nan(x), 0, nearest), FLOAT32)
