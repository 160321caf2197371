"""The `com.microsoft` operators that ONNX Runtime's quantizer writes.

Each tensor comes with a scale and a zero point. Most are a float operator between a
dequantization and a quantization.
"""

from collections.abc import Callable

from bridge.common import ops
from bridge.common.errors import ShapeError
from bridge.common.ir.dtypes import FLOAT32
from bridge.common.ir.graph import Value
from bridge.onnx.ops import pooling
from bridge.onnx.ops.operands import Ints
from bridge.onnx.ops.quantization import (
    convert_dequantize,
    convert_matmul_integer,
    convert_quantize,
)
from bridge.onnx.registry import converts, registry


def _quantize_like(x: Value, y: Value, scale: Value, zero_point: Value | None) -> Value:
    """Quantize `y` to the dtype of `x`."""
    return convert_quantize(y, scale, zero_point or ops.scalar(0, x.dtype))


def _register_binary(name: str, function: Callable[[Value, Value], Value]) -> None:
    @converts(f"com.microsoft.QLinear{name}")
    def convert_qlinear_binary(
        x: Value,
        x_scale: Value,
        x_zero: Value | None,
        y: Value,
        y_scale: Value,
        y_zero: Value | None,
        scale: Value,
        zero_point: Value | None = None,
    ) -> Value:
        result = function(
            convert_dequantize(x, x_scale, x_zero), convert_dequantize(y, y_scale, y_zero)
        )
        return _quantize_like(x, result, scale, zero_point)


_register_binary("Add", ops.add)
_register_binary("Mul", ops.mul)


@converts("com.microsoft.QLinearSigmoid")
def convert_qlinear_sigmoid(
    x: Value, x_scale: Value, x_zero: Value | None, scale: Value, zero_point: Value | None = None
) -> Value:
    return _quantize_like(x, ops.sigmoid(convert_dequantize(x, x_scale, x_zero)), scale, zero_point)


@converts("com.microsoft.QLinearLeakyRelu")
def convert_qlinear_leaky_relu(
    x: Value,
    x_scale: Value,
    x_zero: Value | None,
    scale: Value,
    zero_point: Value | None = None,
    *,
    alpha: float = 0.01,
) -> Value:
    y = ops.leaky_relu(convert_dequantize(x, x_scale, x_zero), alpha=alpha)
    return _quantize_like(x, y, scale, zero_point)


@converts("com.microsoft.QLinearSoftmax")
def convert_qlinear_softmax(
    x: Value,
    x_scale: Value,
    x_zero: Value | None,
    scale: Value,
    zero_point: Value,
    *,
    opset: int,
    axis: int = -1,
) -> Value:
    """`opset` selects the version of Softmax."""
    converter = registry.find("Softmax", max(opset, 1))
    assert converter is not None
    (y,) = converter([convert_dequantize(x, x_scale, x_zero)], {"axis": axis})
    return _quantize_like(x, y, scale, zero_point)


def _apply_in_nchw(x: Value, channels_last: int, function: Callable[[Value], Value]) -> Value:
    """Apply `function`, which takes NCHW, to `x`, which is NHWC if `channels_last`."""
    return ops.move_axis(function(ops.move_axis(x, -1, 1)), 1, -1) if channels_last else function(x)


@converts("com.microsoft.QLinearGlobalAveragePool")
def convert_qlinear_global_average_pool(
    x: Value,
    x_scale: Value,
    x_zero: Value,
    scale: Value,
    zero_point: Value,
    *,
    channels_last: int = 0,
) -> Value:
    y = _apply_in_nchw(
        convert_dequantize(x, x_scale, x_zero), channels_last, pooling.convert_global_average_pool
    )
    return _quantize_like(x, y, scale, zero_point)


@converts("com.microsoft.QLinearAveragePool")
def convert_qlinear_average_pool(
    x: Value,
    x_scale: Value,
    x_zero: Value | None,
    scale: Value,
    zero_point: Value | None = None,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    channels_last: int = 0,
    count_include_pad: int = 0,
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    def apply_pool(image: Value) -> Value:
        return pooling.convert_average_pool(
            image,
            kernel_shape=kernel_shape,
            auto_pad=auto_pad,
            ceil_mode=ceil_mode,
            count_include_pad=count_include_pad,
            pads=pads,
            strides=strides,
        )

    y = _apply_in_nchw(convert_dequantize(x, x_scale, x_zero), channels_last, apply_pool)
    return _quantize_like(x, y, scale, zero_point)


@converts("com.microsoft.QLinearConcat")
def convert_qlinear_concat(scale: Value, zero_point: Value, *triples: Value, axis: int) -> Value:
    if len(triples) % 3:
        raise ShapeError(
            f"got {len(triples)} inputs, but each tensor needs a scale and zero point."
        )
    parts = zip(triples[::3], triples[1::3], triples[2::3], strict=True)
    y = ops.concat([convert_dequantize(*part) for part in parts], axis)
    return convert_quantize(y, scale, zero_point)


@converts("com.microsoft.QGemm")
def convert_qlinear_gemm(
    a: Value,
    a_scale: Value,
    a_zero: Value,
    b: Value,
    b_scale: Value,
    b_zero: Value,
    c: Value | None = None,
    scale: Value | None = None,
    zero_point: Value | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    """Without an output `scale`, the result is float32."""
    a, b = ops.transpose(a) if transA else a, ops.transpose(b) if transB else b
    total = convert_matmul_integer(a, b, a_zero, b_zero)
    y = ops.cast(total + c if c else total, FLOAT32) * (a_scale * b_scale * alpha)
    return _quantize_like(a, y, scale, zero_point) if scale else y


@converts("com.microsoft.MatMulIntegerToFloat")
def convert_matmul_integer_to_float(
    x: Value,
    y: Value,
    x_scale: Value,
    y_scale: Value,
    x_zero: Value | None = None,
    y_zero: Value | None = None,
    bias: Value | None = None,
) -> Value:
    total = ops.cast(convert_matmul_integer(x, y, x_zero, y_zero), FLOAT32)
    result = ops.cast(total * ops.cast(x_scale * y_scale, FLOAT32), y_scale.dtype)
    return result + bias if bias else result


@converts("com.microsoft.DynamicQuantizeMatMul")
def convert_dynamic_quantize_matmul(
    x: Value, y: Value, y_scale: Value, y_zero: Value | None = None, bias: Value | None = None
) -> Value:
    codes, scale, zero_point = ops.dynamic_quantize(x)
    return convert_matmul_integer_to_float(codes, y, scale, y_scale, zero_point, y_zero, bias)
