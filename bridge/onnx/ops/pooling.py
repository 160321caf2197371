"""Windowed and global pooling, and unpooling."""

from collections.abc import Callable, Sequence
from typing import Any

from bridge.common import dims, ops
from bridge.common.dims import Dim, is_proven_le, product
from bridge.common.errors import BridgeError
from bridge.common.ir.graph import Value
from bridge.onnx.ops.convolution import (
    assume_no_negative_padding,
    build_pixel_indices,
    get_window_settings,
)
from bridge.onnx.ops.elementwise import upcast
from bridge.onnx.ops.operands import Ints
from bridge.onnx.ops.validation import check_entry_count
from bridge.onnx.registry import converts

_DISPUTED_OVERHANG = (
    "ONNX's own tests and ONNX Runtime disagree on whether a dilated window counts the overhang "
    "that ceil_mode adds; export with count_include_pad=0, or with explicit pads"
)
_DISPUTED_DILATION = (
    "ONNX Runtime and the specification disagree on the padding of a dilated pool with "
    "auto_pad=SAME_*. Export the model with explicit pads."
)
_PARTIAL_WINDOW = (
    "the input is smaller than the window of a strided pool, where ONNX Runtime and the "
    "specification disagree; give a larger input, or fix its shape with shapes= (--shape)"
)


def _require_nonempty_images(x: Value) -> None:
    """ONNX Runtime pools an empty spatial axis only in an empty batch."""
    for dim in x.shape[2:]:
        ops.require(dims.minimum(x.shape[0], 1), "<=", dim, "a spatial axis must not be empty")


def _get_pool_settings(
    x: Value,
    window: Ints,
    strides: Ints,
    dilations: Ints,
    pads: Ints,
    auto_pad: str,
    ceil_mode: int,
    *,
    counts_padding: bool = False,
) -> dict[str, Any]:
    """Call `get_window_settings`, and match ONNX Runtime on an input smaller than the window."""
    settings = get_window_settings(x, strides, dilations, pads, auto_pad)
    strides, dilations, padding = settings["strides"], settings["dilations"], settings["padding"]
    if not len(window) == len(strides) == len(dilations) == x.rank - 2:
        return settings  # the operation reports the mismatch
    _require_nonempty_images(x)
    extents = ops.extents(window, dilations)
    if isinstance(padding, str):
        if extents != window:
            raise BridgeError(_DISPUTED_DILATION)
        assume_no_negative_padding(x, window, settings, max_remainder=1)
    elif not ceil_mode:
        settings["padding"] = tuple(
            (before, after + _get_overhang(extent - before - dim - after, stride, counts_padding))
            for dim, extent, stride, (before, after) in zip(x.shape[2:], extents, strides, padding)
        )
    return settings


def _get_overhang(deficit: Dim, stride: int, counts_padding: bool) -> Dim:
    """Return the extra padding for an axis that is `deficit` elements short of one window.

    ONNX Runtime rounds the output dimension toward zero, so it pools one partial window where the
    specification gives none. Padding reproduces that for a fixed dimension, unless it is counted.
    """
    if stride <= 1 or is_proven_le(deficit, 0):
        return 0
    if isinstance(deficit, int) and not counts_padding:
        return deficit % stride
    if is_proven_le(deficit, stride - 1):
        ops.assume_size(deficit, "<=", 0, _PARTIAL_WINDOW)
    else:
        ops.assume_size(dims.maximum(deficit, 0) % stride, "==", 0, _PARTIAL_WINDOW)
    return 0


def _apply_ceil_mode(window: Ints, settings: dict[str, Any], ceil_mode: int) -> dict[str, Any]:
    return settings | {"padding": ops.ceil_padding(window, **settings)} if ceil_mode else settings


@converts("MaxPool", takes_output_names=True)
def convert_max_pool(
    output_names: Sequence[str],
    x: Value,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = (),
    pads: Ints = (),
    storage_order: int = 0,
    strides: Ints = (),
) -> list[Value]:
    settings = _get_pool_settings(x, kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    maxima = ops.max_pool(x, window=kernel_shape, ceil_mode=bool(ceil_mode), **settings)
    if not any(output_names[1:]):
        return [maxima]
    settings = _apply_ceil_mode(kernel_shape, settings, ceil_mode)

    def extract_windows(image: Value, fill: int) -> Value:
        elements = ops.patches(image, kernel_shape, fill=fill, **settings)
        return ops.reshape(elements, (*elements.shape[: x.rank], product(kernel_shape)))

    elements = extract_windows(x, 0)
    pixel_indices = extract_windows(build_pixel_indices(x.shape[2:], bool(storage_order)), -1)
    is_maximum = ops.eq(elements, ops.expand_dims(maxima, -1)) | ops.is_nan(elements)
    is_maximum &= pixel_indices >= 0  # padding is never the maximum
    window_offsets = ops.arg_reduce(is_maximum, "max", -1, keepdims=True)
    argmax_indices = ops.gather_elements(
        ops.broadcast_to(pixel_indices, elements.shape), window_offsets, axis=-1
    )
    plane_indices = ops.reshape(ops.iota(product(x.shape[:2])), (*x.shape[:2], *[1] * (x.rank - 2)))
    return [maxima, ops.squeeze(argmax_indices, -1) + plane_indices * product(x.shape[2:])]


@converts("MaxUnpool")
def convert_max_unpool(
    x: Value,
    indices: Value,
    output_shape: Value | None = None,
    *,
    kernel_shape: Ints,
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    ops.unify_shapes(x.shape, indices.shape, "the values and their indices")
    settings = get_window_settings(x, strides, (), pads)
    check_entry_count("kernel_shape", kernel_shape, x.rank - 2)
    check_entry_count("strides", settings["strides"], x.rank - 2)
    axes = zip(x.shape[2:], settings["strides"], kernel_shape, settings["padding"], strict=True)
    spatial_shape = [(dim - 1) * stride + extent - sum(pair) for dim, stride, extent, pair in axes]
    shape: Sequence[Dim] = (
        ops.sizes_of(output_shape) if output_shape else (*x.shape[:2], *spatial_shape)
    )
    zeros = ops.full([product(shape)], 0, x.dtype)
    flat = ops.scatter_nd(zeros, ops.expand_dims(indices, -1), x, indexing="strict")
    return ops.reshape(flat, shape)


@converts("AveragePool")
def convert_average_pool(
    x: Value,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    settings = _get_pool_settings(
        x,
        kernel_shape,
        strides,
        dilations,
        pads,
        auto_pad,
        ceil_mode,
        counts_padding=bool(count_include_pad),
    )

    def apply_pool(ceil: bool) -> Value:
        counts_padding = bool(count_include_pad)
        return ops.average_pool(
            x, window=kernel_shape, ceil_mode=ceil, count_padding=counts_padding, **settings
        )

    if ceil_mode and count_include_pad and max(dilations, default=1) > 1:
        for dim, without_overhang in zip(apply_pool(True).shape, apply_pool(False).shape):
            ops.assume_size(dim, "==", without_overhang, _DISPUTED_OVERHANG)
    return apply_pool(bool(ceil_mode))


def compute_lp_norm(x: Value, p: float, sum_powers: Callable[[Value], Value]) -> Value:
    upcast_x = upcast(x)
    if p == 2:
        return ops.cast(ops.sqrt(sum_powers(upcast_x * upcast_x)), x.dtype)
    if p == 1:
        return ops.cast(sum_powers(ops.abs_(upcast_x)), x.dtype)
    return ops.cast(ops.pow_(sum_powers(ops.pow_(ops.abs_(upcast_x), p)), 1 / p), x.dtype)


@converts("LpPool")
def convert_lp_pool(
    x: Value,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = (),
    p: float = 2,
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    settings = _get_pool_settings(x, kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    settings = _apply_ceil_mode(kernel_shape, settings, ceil_mode)
    return compute_lp_norm(
        x, p, lambda powers: ops.window_reduce(powers, "sum", kernel_shape, **settings)
    )


@converts("GlobalAveragePool")
def convert_global_average_pool(x: Value) -> Value:
    _require_nonempty_images(x)
    return ops.mean(x, range(2, x.rank), keepdims=True)


@converts("GlobalMaxPool")
def convert_global_max_pool(x: Value) -> Value:
    _require_nonempty_images(x)
    return ops.reduce(x, "max", range(2, x.rank), keepdims=True)


@converts("GlobalLpPool")
def convert_global_lp_pool(x: Value, *, p: float = 2) -> Value:
    _require_nonempty_images(x)
    return compute_lp_norm(
        x, p, lambda powers: ops.reduce(powers, "sum", range(2, x.rank), keepdims=True)
    )
