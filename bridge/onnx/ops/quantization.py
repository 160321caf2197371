"""Quantization: QuantizeLinear and DequantizeLinear, and the integer operators."""

from bridge.common import dims, ops
from bridge.common.errors import ShapeError
from bridge.common.io.onnx_schema import get_dtype
from bridge.common.ir.dtypes import UINT8
from bridge.common.ir.graph import Value
from bridge.common.ir.types import normalize_axis, replace_dim
from bridge.onnx.ops.convolution import check_kernel_shape, get_conv_settings
from bridge.onnx.ops.operands import Ints
from bridge.onnx.registry import converts


def _resolve_granularity(
    x: Value, scale: Value, zero_point: Value | None, axis: int, block: int
) -> dict[str, int]:
    """Return the attributes for per-tensor, per-axis or blocked quantization."""
    if zero_point and zero_point.size != scale.size:
        ops.unify_shapes(zero_point.shape, scale.shape, "the zero point and the scale")
    if scale.size == 1 and (not block or scale.rank != x.rank):
        return {}
    quantized_axis = normalize_axis(axis, x.rank) if x.rank > 1 else 0
    dim = x.shape[quantized_axis]
    expected_shape = (
        replace_dim(x.shape, quantized_axis, dims.ceildiv(dim, block)) if block else (dim,)
    )
    ops.unify_shapes(scale.shape, expected_shape, "the scale and the quantized axis")
    return {"along": quantized_axis, "block": block}


@converts("QuantizeLinear", "com.microsoft.QuantizeLinear")
def convert_quantize(
    x: Value,
    scale: Value,
    zero_point: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Value:
    dtype = get_dtype(output_dtype) if output_dtype else zero_point.dtype if zero_point else UINT8
    if zero_point and zero_point.dtype != dtype:
        raise ShapeError(f"output_dtype is {dtype}, but the zero point is {zero_point}.")
    scale = ops.cast(scale, get_dtype(precision)) if precision else scale
    granularity = _resolve_granularity(x, scale, zero_point, axis, block_size)
    return ops.quantize(x, scale, zero_point, dtype=dtype, saturate=bool(saturate), **granularity)


@converts("DequantizeLinear", "com.microsoft.DequantizeLinear")
def convert_dequantize(
    x: Value,
    scale: Value,
    zero_point: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Value:
    dtype = get_dtype(output_dtype) if output_dtype else scale.dtype
    return ops.dequantize(
        x,
        scale,
        zero_point,
        dtype=dtype,
        **_resolve_granularity(x, scale, zero_point, axis, block_size),
    )


@converts("DynamicQuantizeLinear")
def convert_dynamic_quantize(x: Value) -> tuple[Value, Value, Value]:
    return ops.dynamic_quantize(x)


def _resolve_zero_point(zero_point: Value | None, x: Value) -> Value:
    return zero_point or ops.scalar(0, x.dtype)


@converts("MatMulInteger")
def convert_matmul_integer(
    x: Value, y: Value, x_zero: Value | None = None, y_zero: Value | None = None
) -> Value:
    return ops.matmul_integer(x, y, _resolve_zero_point(x_zero, x), _resolve_zero_point(y_zero, y))


@converts("ConvInteger")
def convert_conv_integer(
    x: Value,
    weight: Value,
    x_zero: Value | None = None,
    weight_zero: Value | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    check_kernel_shape(weight, kernel_shape)
    zeros = _resolve_zero_point(x_zero, x), _resolve_zero_point(weight_zero, weight)
    settings = get_conv_settings(x, weight, strides, dilations, pads, auto_pad)
    return ops.conv_integer(x, weight, *zeros, groups=group, **settings)


@converts("QLinearMatMul")
def convert_quantized_matmul(
    x: Value,
    x_scale: Value,
    x_zero: Value,
    y: Value,
    y_scale: Value,
    y_zero: Value,
    scale: Value,
    zero_point: Value,
) -> Value:
    return ops.quantized_matmul(x, x_scale, x_zero, y, y_scale, y_zero, scale, zero_point)


@converts("QLinearConv")
def convert_quantized_conv(
    x: Value,
    x_scale: Value,
    x_zero: Value,
    weight: Value,
    weight_scale: Value,
    weight_zero: Value,
    scale: Value,
    zero_point: Value,
    bias: Value | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    check_kernel_shape(weight, kernel_shape)
    settings = get_conv_settings(x, weight, strides, dilations, pads, auto_pad)
    operands = x, x_scale, x_zero, weight, weight_scale, weight_zero, scale, zero_point, bias
    return ops.quantized_conv(*operands, groups=group, **settings)
