"""Linear quantization. These ops are not folded on constants, so a quantized model stays small.

A scale and its zero point are per tensor (a scalar), per axis (a vector on axis `along`), or,
with a `block` size, per block on that axis.
"""

from typing import Any

from bridge.common.ir import dtypes
from bridge.common.ir.composite import composite
from bridge.common.ir.dtypes import FLOAT32, INT32, DType
from bridge.common.ir.graph import Value
from bridge.common.ops.casting import cast
from bridge.common.ops.creation import iota, scalar
from bridge.common.ops.elementwise import eq, maximum, minimum, round_, select
from bridge.common.ops.indexing import gather
from bridge.common.ops.mathematics import clamp
from bridge.common.ops.reductions import reduce
from bridge.common.ops.shaping import along, expand_dims, reshape
from bridge.common.ops.windows import Padding, conv


def _align_parameter(parameter: Value, x: Value, axis: int, block: int) -> Value:
    """Make a scale or zero point broadcast against `x`."""
    if block:
        return gather(parameter, iota(x.shape[axis]) / block, axis)
    return reshape(parameter, ()) if parameter.size == 1 else along(parameter, axis, x.rank)


@composite(elementwise=True)
def saturating_cast(x: Value, *, dtype: DType) -> Value:
    """Cast to a narrow `dtype`, clamping to its range."""
    upcast = cast(x, dtypes.FLOAT64 if x.dtype.itemsize > 4 else FLOAT32)
    info = dtypes.get_numeric_info(dtype)
    return cast(clamp(upcast, float(info.min), float(info.max)), dtype)


@composite(folds=False)
def quantize(
    x: Value,
    scale: Value,
    zero_point: Value | None = None,
    *,
    dtype: DType,
    along: int = 0,
    block: int = 0,
    saturate: bool = True,
) -> Value:
    """x / scale, divided in the scale's dtype and rounded half to even, plus the zero point."""
    precision = (
        scale.dtype if dtypes.is_float(scale.dtype) and scale.dtype.itemsize > 1 else FLOAT32
    )
    scaled = cast(x, precision) / _align_parameter(cast(scale, precision), x, along, block)
    scaled = cast(scaled, dtypes.get_compute_dtype(precision))
    scaled = round_(scaled) if dtypes.is_integer(dtype) else scaled
    if zero_point is not None:
        scaled += _align_parameter(cast(zero_point, scaled.dtype), x, along, block)
    if saturate or dtypes.is_integer(dtype):
        return saturating_cast(scaled, dtype=dtype)
    return cast(scaled, dtype)


@composite(folds=False)
def dequantize(
    x: Value,
    scale: Value,
    zero_point: Value | None = None,
    *,
    dtype: DType,
    along: int = 0,
    block: int = 0,
) -> Value:
    """(x - zero_point) * scale, as `dtype`."""
    compute_dtype = dtypes.get_compute_dtype(dtype)
    centered = cast(x, compute_dtype)
    if zero_point is not None:
        centered -= _align_parameter(cast(zero_point, compute_dtype), x, along, block)
    return cast(centered * _align_parameter(cast(scale, compute_dtype), x, along, block), dtype)


@composite
def dynamic_quantize(x: Value) -> tuple[Value, Value, Value]:
    """uint8 codes over the range of `x` and 0, with their scale and zero point."""
    low, high = minimum(reduce(x, "min"), 0), maximum(reduce(x, "max"), 0)
    scale = select(eq(high, low), 1, (high - low) / 255)
    zero_point = saturating_cast(round_(-low / scale), dtype=dtypes.UINT8)
    return quantize(x, scale, zero_point, dtype=dtypes.UINT8), scale, zero_point


@composite(folds=False)
def matmul_integer(x: Value, y: Value, x_zero_point: Value, y_zero_point: Value) -> Value:
    """(x - x_zero_point) @ (y - y_zero_point) in int32. Zero points may be per row or column."""
    if x_zero_point.rank == 1 and x_zero_point.size != 1:
        x_zero_point = expand_dims(x_zero_point, 1)
    return (cast(x, INT32) - cast(x_zero_point, INT32)) @ (
        cast(y, INT32) - cast(y_zero_point, INT32)
    )


@composite(folds=False)
def conv_integer(
    x: Value,
    weight: Value,
    x_zero_point: Value,
    weight_zero_point: Value,
    *,
    strides: tuple[int, ...],
    dilations: tuple[int, ...],
    padding: Padding,
    groups: int = 1,
) -> Value:
    """Convolve (x - x_zero_point) in int32. The weight's zero point may be per filter."""
    centered = cast(x, INT32) - reshape(cast(x_zero_point, INT32), ())
    filters = cast(weight, INT32) - _align_parameter(cast(weight_zero_point, INT32), weight, 0, 0)
    return conv(
        centered, filters, strides=strides, dilations=dilations, padding=padding, groups=groups
    )


def _to_float32(parameter: Value) -> Value:
    """Cast `parameter` to float32, as a scalar if it has one element."""
    return cast(reshape(parameter, ()) if parameter.size == 1 else parameter, FLOAT32)


def _align_to_rows(parameter: Value) -> Value:
    converted = _to_float32(parameter)
    return expand_dims(converted, 1) if converted.rank == 1 else converted


def _quantize_accumulator(accumulator: Value, factor: Value, zero_point: Value) -> Value:
    scaled = cast(accumulator, FLOAT32) * factor
    return quantize(scaled, scalar(1, FLOAT32), reshape(zero_point, ()), dtype=zero_point.dtype)


@composite(folds=False)
def quantized_matmul(
    x: Value,
    x_scale: Value,
    x_zero_point: Value,
    y: Value,
    y_scale: Value,
    y_zero_point: Value,
    scale: Value,
    zero_point: Value,
) -> Value:
    """The product of two quantized tensors, quantized by `scale` and `zero_point`."""
    if dtypes.is_integer(x.dtype) and dtypes.is_integer(y.dtype):
        accumulator = matmul_integer(x, y, x_zero_point, y_zero_point)
    else:
        accumulator = (cast(x, FLOAT32) - _align_to_rows(x_zero_point)) @ (
            cast(y, FLOAT32) - _to_float32(y_zero_point)
        )
    return _quantize_accumulator(
        accumulator, _align_to_rows(x_scale) * _to_float32(y_scale) / _to_float32(scale), zero_point
    )


@composite(folds=False)
def quantized_conv(
    x: Value,
    x_scale: Value,
    x_zero_point: Value,
    weight: Value,
    weight_scale: Value,
    weight_zero_point: Value,
    scale: Value,
    zero_point: Value,
    bias: Value | None = None,
    *,
    strides: tuple[int, ...],
    dilations: tuple[int, ...],
    padding: Padding,
    groups: int = 1,
) -> Value:
    """`conv_integer` plus an int32 bias, quantized by `scale` and `zero_point`."""
    attributes: dict[str, Any] = {"strides": strides, "dilations": dilations, "padding": padding}
    accumulator = conv_integer(
        x, weight, x_zero_point, weight_zero_point, groups=groups, **attributes
    )
    accumulator = accumulator + along(bias, 1, x.rank) if bias else accumulator
    factor = _to_float32(x_scale) * _to_float32(weight_scale) / _to_float32(scale)
    return _quantize_accumulator(accumulator, along(factor, 1, x.rank), zero_point)
