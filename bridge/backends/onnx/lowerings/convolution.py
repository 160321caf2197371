"""Convolution and transposed convolution."""

from typing import Any

from bridge.backends.onnx.emitter import OnnxEmitter, Result
from bridge.backends.onnx.empty_axes import crop, enlarge_empty_axes, is_never_empty
from bridge.backends.onnx.lowering_table import UP_TO_FLOAT32, lowers
from bridge.backends.onnx.lowerings.windows import (
    enlarge_to_window,
    flatten_pads,
    has_complete_window,
    pad_for_window,
)
from bridge.common import ops
from bridge.common.ir.graph import Value
from bridge.common.ir.types import TensorType, is_static
from bridge.common.ops import Ints, Pairs


@lowers(ops.Conv, UP_TO_FLOAT32)
def lower_conv(
    emitter: OnnxEmitter, x: Value, weight: Value, *bias: Value, groups: int, **window_options: Any
) -> Result | None:
    window, filter_count = weight.shape[2:], weight.shape[0]
    if groups > 1 and not is_never_empty(weight.shape[:2]):
        return None
    shape = (
        x.shape[0],
        filter_count,
        *ops.Windowed(**window_options).infer_spatial_dims(x.shape[2:], window),
    )
    if not has_complete_window(x, window, **window_options):
        x = enlarge_to_window(x, window, 0, **window_options)
    weight = enlarge_empty_axes(weight, (0, 1))
    bias = tuple(enlarge_empty_axes(value, [0]) for value in bias)
    spatial = ops.Windowed(**window_options).infer_spatial_dims(x.shape[2:], window)
    enlarged_type = TensorType(x.dtype, (x.shape[0], weight.shape[0], *spatial))
    x, attributes = pad_for_window(x, window, 0, **window_options)
    result = emitter.emit("Conv", x, weight, *bias, group=groups, **attributes)
    return crop(emitter.wrap_tensor(result, enlarged_type), shape)


@lowers(ops.conv_transpose, UP_TO_FLOAT32)
def lower_conv_transpose(
    emitter: OnnxEmitter,
    x: Value,
    weight: Value,
    *bias: Value,
    strides: Ints,
    dilations: Ints,
    crops: Pairs,
    groups: int,
) -> Result | None:
    if not is_never_empty((*x.shape[1:], *weight.shape)):
        return None
    attributes: dict[str, Any] = {"strides": strides, "dilations": dilations, "group": groups}
    effective_kernel = ops.extents(weight.shape[2:], dilations)
    spatial = [
        (dim - 1) * s + extent for dim, s, extent in zip(x.shape[2:], strides, effective_kernel)
    ]
    if (
        is_static(flatten_pads(crops))
        and all(a >= 0 and -b < s for (a, b), s in zip(crops, strides))
        and is_never_empty(dim - sum(pair) for dim, pair in zip(spatial, crops))
    ):
        attributes["pads"] = tuple(max(crop, 0) for crop in flatten_pads(crops))
        attributes["output_padding"] = tuple(max(-after, 0) for _, after in crops)
        return emitter.emit("ConvTranspose", x, weight, *bias, **attributes)
    type = TensorType(x.dtype, (x.shape[0], weight.shape[1] * groups, *spatial))
    uncropped = emitter.wrap_tensor(emitter.emit("ConvTranspose", x, weight, **attributes), type)
    cropped = ops.pad(uncropped, [(0, 0), (0, 0), *((-before, -after) for before, after in crops)])
    return cropped + ops.along(bias[0], 1, x.rank) if bias else cropped
