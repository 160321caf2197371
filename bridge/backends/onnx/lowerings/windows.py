"""Window attributes and padding, shared by convolution and pooling."""

from typing import Any

from bridge.backends.onnx.empty_axes import enlarge, is_never_empty
from bridge.common import dims, ops
from bridge.common.dims import Shape, is_proven_le
from bridge.common.ir.graph import Value
from bridge.common.ir.types import is_static
from bridge.common.ops import Ints, Padding, Pairs


def flatten_pads(pairs: Pairs) -> Shape:
    return tuple(pair[end] for end in (0, 1) for pair in pairs)


def get_window_attributes(
    x: Value,
    window: Shape,
    *,
    strides: Ints,
    dilations: Ints,
    padding: Padding,
    is_pool: bool = False,
) -> dict[str, Any] | None:
    """Return the ONNX attributes of a window, or None if they cannot express `padding`."""
    attributes: dict[str, Any] = {"strides": strides}
    if max(dilations) > 1:
        attributes["dilations"] = dilations
    if is_static(window):
        attributes["kernel_shape"] = window
    pads = flatten_pads(ops.explicit_padding(padding, x.shape[2:], window, strides, dilations))
    if is_static(pads):
        too_wide = is_pool and any(pad >= dim for pad, dim in zip(pads, window * 2))
        return None if too_wide else {**attributes, "pads": pads}
    # ONNX Runtime's SAME takes no dilation, and shifts windows that are narrower than their stride.
    supports_auto_pad = is_static(window) and max(dilations) == 1 and isinstance(padding, str)
    if supports_auto_pad and all(dim >= stride for dim, stride in zip(window, strides)):
        return {**attributes, "auto_pad": str(padding).upper()}
    return None


def pad_for_window(
    x: Value, window: Shape, fill: float | Value, *, is_pool: bool = False, **window_options: Any
) -> tuple[Value, dict[str, Any]]:
    """Return `x` and the window attributes. Padding that they cannot express is applied to `x`."""
    if attributes := get_window_attributes(x, window, is_pool=is_pool, **window_options):
        return x, attributes
    pairs = ops.explicit_padding(spatial=x.shape[2:], window=window, **window_options)
    x = ops.pad(x, [(0, 0), (0, 0), *pairs], fill)
    return pad_for_window(x, window, fill, **{**window_options, "padding": ((0, 0),) * len(window)})


def _get_min_input_dims(window: Shape, dilations: Ints, padding: Padding, **_: Any) -> Shape:
    """Return the smallest spatial shape for which neither the input nor the result is empty."""
    if isinstance(padding, str):
        return (1,) * len(window)
    extents = ops.extents(window, dilations)
    return tuple(dims.maximum(extent - sum(pair), 1) for extent, pair in zip(extents, padding))


def has_complete_window(x: Value, window: Shape, **window_options: Any) -> bool:
    """Whether ONNX Runtime's kernels take `x`: only its batch, and the result's, may be empty."""
    min_dims = _get_min_input_dims(window, **window_options)
    return is_never_empty(x.shape[1:2]) and all(map(is_proven_le, min_dims, x.shape[2:]))


def enlarge_to_window(x: Value, window: Shape, fill: float, **window_options: Any) -> Value:
    """Pad `x` up to one complete window. `fill` acts as padding, so no earlier result changes."""
    spatial = tuple(map(dims.maximum, x.shape[2:], _get_min_input_dims(window, **window_options)))
    return enlarge(x, (x.shape[0], dims.maximum(x.shape[1], 1), *spatial), fill)
