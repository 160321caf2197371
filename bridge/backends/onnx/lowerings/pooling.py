"""Pooling."""

from typing import Any

from bridge.backends.onnx.emitter import OnnxEmitter, Result
from bridge.backends.onnx.empty_axes import crop
from bridge.backends.onnx.lowering_table import UP_TO_FLOAT32, lowers
from bridge.backends.onnx.lowerings.windows import (
    enlarge_to_window,
    get_window_attributes,
    has_complete_window,
    pad_for_window,
)
from bridge.backends.onnx.records import Tensor
from bridge.common import ops
from bridge.common.dims import is_proven_le
from bridge.common.ir.graph import Value
from bridge.common.ir.modes import (
    WindowKind,
)
from bridge.common.ir.types import TensorType
from bridge.common.ops import Ints


@lowers(ops.WindowReduce, UP_TO_FLOAT32 | {"int8", "uint8"})
def lower_window_reduce(
    emitter: OnnxEmitter, x: Value, *, kind: WindowKind, window: Ints, **window_options: Any
) -> Result | None:
    pairs = ops.explicit_padding(spatial=x.shape[2:], window=window, **window_options)
    # For a window of only padding, MaxPool returns the lowest finite value.
    overlaps_input = not any(
        is_proven_le(dim, pad) for dim, pair in zip(window, pairs) for pad in pair
    )
    if kind == "max" and len(window) <= 3 and overlaps_input:
        lowest = ops.identity_of(kind, x.dtype)
        op = ops.WindowReduce(kind=kind, window=window, **window_options)
        shape = op.infer(TensorType(x.dtype, x.shape)).shape
        if not has_complete_window(x, window, **window_options):
            x = enlarge_to_window(x, window, lowest, **window_options)
        enlarged_type = op.infer(TensorType(x.dtype, x.shape))
        x, attributes = pad_for_window(x, window, lowest, is_pool=True, **window_options)
        return crop(
            emitter.wrap_tensor(emitter.emit("MaxPool", x, **attributes), enlarged_type), shape
        )
    channels = x.shape[1]
    if kind == "max" or x.dtype.kind != "f" or not isinstance(channels, int) or not channels:
        return None
    return ops.conv(
        x, ops.full((channels, 1, *window), 1, x.dtype), groups=channels, **window_options
    )


@lowers(ops.max_pool)
def lower_max_pool(emitter: OnnxEmitter, x: Value, **attributes: Any) -> None:
    """Its decomposition is one MaxPool, with extra padding that implements `ceil_mode`."""


@lowers(ops.average_pool, UP_TO_FLOAT32)
def lower_average_pool(
    emitter: OnnxEmitter,
    x: Value,
    *,
    window: Ints,
    count_padding: bool,
    ceil_mode: bool,
    **window_options: Any,
) -> Tensor | None:
    if len(window) > 3 or (max(window_options["dilations"]) > 1 and emitter.opset < 19):
        return None
    if ceil_mode:  # ONNX's ceil_mode gives different shapes before opset 22
        ceil_padding = ops.ceil_padding(window, **window_options)
        if (
            count_padding
            and not isinstance(ceil_padding, str)
            and ceil_padding != window_options["padding"]
        ):
            pairs = [(0, 0), (0, 0), *window_options["padding"]]
            extra = [
                (0, end - explicit_end)
                for (_, end), (_, explicit_end) in zip(ceil_padding, pairs[2:])
            ]
            x, count_padding, ceil_padding = ops.pad(x, pairs), False, tuple(extra)
        window_options["padding"] = ceil_padding
    attributes = get_window_attributes(x, window, is_pool=True, **window_options)
    if not attributes or not has_complete_window(x, window, **window_options):
        return None
    return emitter.emit("AveragePool", x, count_include_pad=count_padding, **attributes)
