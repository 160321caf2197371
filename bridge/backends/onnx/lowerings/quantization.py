"""Quantised operations, lowered natively wherever ONNX supports their dtypes."""

from typing import Any

import numpy as np

from bridge.backends.onnx.emitter import OnnxEmitter, Result
from bridge.backends.onnx.empty_axes import enlarge_empty_axes
from bridge.backends.onnx.lowering_table import lowers
from bridge.backends.onnx.lowerings.windows import has_complete_window, pad_for_window
from bridge.backends.onnx.records import Tensor
from bridge.common import ops
from bridge.common.ir import dtypes
from bridge.common.ir.dtypes import FLOAT16, FLOAT32, INT8, INT32, UINT8, DType
from bridge.common.ir.graph import Value

_MIN_OPSETS = {"int8": 13, "uint8": 13, "int16": 21, "uint16": 21}
_8BIT_DTYPES = (INT8, UINT8)


def _is_natively_supported(
    emitter: OnnxEmitter, quantized_dtype: DType, float_dtype: DType, block: int
) -> bool:
    """Whether QuantizeLinear and DequantizeLinear take these types."""
    if float_dtype != FLOAT32 and (float_dtype != FLOAT16 or emitter.opset < 19):
        return False
    if block and emitter.opset < 21:
        return False
    if dtypes.is_narrow(quantized_dtype):  # `get_dtype_code` checks the opset for these
        return dtypes.get_dtype_name(quantized_dtype) not in ("bfloat16", "float8_e8m0fnu")
    return emitter.opset >= _MIN_OPSETS.get(
        dtypes.get_dtype_name(quantized_dtype), emitter.opset + 1
    )


def _is_zero(x: Value) -> bool:
    return x.is_constant and not ops.constant_of(x, "a zero point").astype(float).any()


def _prepare_parameters(
    scale: Value, zero: Value | None, quantized_dtype: DType, along: int, block: int
) -> tuple[list[Value], dict[str, Any]] | None:
    """Return `scale` and `zero` in one shape, and the `axis` and `block_size` attributes."""
    shape = () if scale.size == 1 and not block else scale.shape
    if zero and (zero.dtype != quantized_dtype or zero.size != scale.size):
        return None
    if (
        zero
        and (quantized_dtype == INT32 or dtypes.is_float(quantized_dtype))
        and not _is_zero(zero)
    ):
        return None  # ONNX requires a zero point of 0 for these dtypes
    attributes = {"axis": along} if shape else {}
    if block:
        attributes["block_size"] = block
    return [ops.reshape(value, shape) for value in (scale, zero) if value], attributes


@lowers(ops.quantize)
def lower_quantize(
    emitter: OnnxEmitter,
    x: Value,
    scale: Value,
    zero: Value | None = None,
    *,
    dtype: DType,
    along: int,
    block: int,
    saturate: bool,
) -> Tensor | None:
    if not _is_natively_supported(emitter, dtype, scale.dtype, block):
        return None
    if zero is None and dtype != UINT8:  # the zero point gives the type
        zero = ops.full(scale.shape, 0, dtype)
    if not (prepared := _prepare_parameters(scale, zero, dtype, along, block)):
        return None
    parameters, attributes = prepared
    if not saturate and dtypes.get_dtype_name(dtype).startswith("float8"):
        attributes["saturate"] = 0
    return emitter.emit("QuantizeLinear", ops.cast(x, scale.dtype), *parameters, **attributes)


@lowers(ops.dequantize)
def lower_dequantize(
    emitter: OnnxEmitter,
    x: Value,
    scale: Value,
    zero: Value | None = None,
    *,
    dtype: DType,
    along: int,
    block: int,
) -> Result | None:
    if dtype != FLOAT32 and dtype != scale.dtype and dtypes.get_compute_dtype(dtype) == FLOAT32:
        upcast = ops.dequantize(x, scale, zero, dtype=FLOAT32, along=along, block=block)
        return ops.cast(upcast, dtype)
    if not _is_natively_supported(emitter, INT8 if x.dtype == INT32 else x.dtype, dtype, block):
        return None
    if not (prepared := _prepare_parameters(ops.cast(scale, dtype), zero, x.dtype, along, block)):
        return None
    parameters, attributes = prepared
    return emitter.emit("DequantizeLinear", x, *parameters, **attributes)


@lowers(ops.dynamic_quantize)
def lower_dynamic_quantize(emitter: OnnxEmitter, x: Value) -> tuple[Tensor, ...] | None:
    return emitter.emit_unshared(3, "DynamicQuantizeLinear", x) if x.dtype == FLOAT32 else None


def _has_8bit_operands(x: Value, y: Value, x_zero: Value, y_zero: Value) -> bool:
    paired = (x.dtype, y.dtype) == (x_zero.dtype, y_zero.dtype)
    return paired and x.dtype in _8BIT_DTYPES and y.dtype in _8BIT_DTYPES and x_zero.size == 1


@lowers(ops.matmul_integer)
def lower_matmul_integer(
    emitter: OnnxEmitter, x: Value, y: Value, x_zero: Value, y_zero: Value
) -> Tensor | None:
    per_column = y.rank == 2 and y_zero.shape == y.shape[1:]
    if not _has_8bit_operands(x, y, x_zero, y_zero) or x_zero.rank > 1 or y_zero.rank > 1:
        return None
    if not per_column and y_zero.size != 1:
        return None
    x, y = _enlarge_contraction(x, y, x_zero)
    return emitter.emit("MatMulInteger", x, y, x_zero, y_zero)


def _enlarge_contraction(x: Value, y: Value, x_zero: Value) -> tuple[Value, Value]:
    """The integer kernels leave their result uninitialised if the contracted axis is empty."""
    if min(x.rank, y.rank) < 2:
        return x, y
    return enlarge_empty_axes(x, [-1], ops.reshape(x_zero, ())), enlarge_empty_axes(y, [-2])


@lowers(ops.conv_integer)
def lower_conv_integer(
    emitter: OnnxEmitter,
    x: Value,
    weight: Value,
    x_zero: Value,
    weight_zero: Value,
    *,
    groups: int,
    **window_options: Any,
) -> Result | None:
    if not _has_8bit_operands(x, weight, x_zero, weight_zero):
        return None
    if not has_complete_window(x, weight.shape[2:], **window_options):
        return None
    x_zero = ops.reshape(x_zero, ())
    if weight_zero.size == 1:
        x, attributes = pad_for_window(x, weight.shape[2:], x_zero, **window_options)
        zeros = x_zero, ops.reshape(weight_zero, ())
        return emitter.emit("ConvInteger", x, weight, *zeros, group=groups, **attributes)

    # ONNX Runtime takes one zero point. Subtract the correlation with the per-filter ones.
    def convolve(filters: Value) -> Value:
        no_offset = ops.scalar(0, weight.dtype)
        return ops.conv_integer(x, filters, x_zero, no_offset, groups=groups, **window_options)

    shifts = ops.broadcast_to(ops.along(weight_zero, 0, weight.rank), weight.shape)
    return convolve(weight) - convolve(shifts)


def _prepare_qlinear_operands(*operands: Value) -> list[Value] | None:
    """Return the eight operands of a QLinear operator, or None if ONNX Runtime has no kernel."""
    x, x_scale, x_zero, y, y_scale, y_zero, scale, zero = operands
    if not _has_8bit_operands(x, y, x_zero, y_zero) or zero.dtype != x.dtype:
        return None
    if (x.dtype, y.dtype) == (INT8, UINT8) or x_scale.size != 1 or scale.size != 1:
        return None
    if y_scale.rank > 1 or y_scale.shape != y_zero.shape:
        return None
    x_scale, y_scale, scale = (ops.cast(value, FLOAT32) for value in (x_scale, y_scale, scale))
    x_scale, x_zero, scale, zero = (ops.reshape(v, ()) for v in (x_scale, x_zero, scale, zero))
    return [x, x_scale, x_zero, y, y_scale, y_zero, scale, zero]


@lowers(ops.quantized_matmul)
def lower_quantized_matmul(emitter: OnnxEmitter, *operands: Value) -> Tensor | None:
    if not (inputs := _prepare_qlinear_operands(*operands)):
        return None
    x, x_scale, x_zero, y, y_scale, *remaining = inputs
    if y_scale.size != 1 and y_scale.shape != y.shape[1:]:
        return None
    x, y = _enlarge_contraction(x, y, x_zero)
    return emitter.emit("QLinearMatMul", x, x_scale, x_zero, y, y_scale, *remaining)


@lowers(ops.quantized_conv)
def lower_quantized_conv(
    emitter: OnnxEmitter, *operands: Value, groups: int, **window_options: Any
) -> Tensor | None:
    if not (inputs := _prepare_qlinear_operands(*operands[:8])):
        return None
    x, _, x_zero, weight, _, zeros, *_ = inputs
    if not has_complete_window(x, weight.shape[2:], **window_options):
        return None
    if zeros.size != 1 and (not zeros.is_constant or np.ptp(ops.constant_of(zeros, "zero points"))):
        return None  # ONNX Runtime requires the same zero point for all filters
    x, attributes = pad_for_window(x, weight.shape[2:], x_zero, **window_options)
    return emitter.emit("QLinearConv", x, *inputs[1:], *operands[8:], group=groups, **attributes)
