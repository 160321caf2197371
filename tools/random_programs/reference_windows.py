"""NumPy semantics of the neutral 2-D convolutions, pools and resizing."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

Array = np.ndarray
Pair = tuple[int, int]
Padding = Pair | str  # the amount on both sides of each axis, or "same"


def accept_layout(function: Callable[..., Array]) -> Callable[..., Array]:
    """Give a function of NCHW images a `channels_last` parameter."""

    @functools.wraps(function)
    def apply(x: Array, *operands: Array, channels_last: bool, **attributes: Any) -> Array:
        if channels_last:
            return np.moveaxis(function(np.moveaxis(x, 3, 1), *operands, **attributes), 1, 3)
        return function(x, *operands, **attributes)

    return apply


def extract_windows(
    x: Array, window: Pair, strides: Pair, dilations: Pair, padding: Padding, ceil_mode: bool
) -> Array:
    """Return `[batch, channels, rows, window[0], columns, window[1]]`, with NaN for padding."""
    for index in (1, 0):
        axis, stride = index + 2, strides[index]
        dim, extent = x.shape[axis], (window[index] - 1) * dilations[index] + 1
        if padding == "same":
            count = -(-dim // stride)
            before = max((count - 1) * stride + extent - dim, 0) // 2
        else:
            before = padding[index]
            count = (dim + 2 * before - extent + (stride - 1) * ceil_mode) // stride + 1
            if count < 0:
                raise ValueError(f"a window of {extent} does not fit a dimension of {dim}")
        indices = np.arange(count)[:, None] * stride + np.arange(0, extent, dilations[index])
        indices = np.where((indices >= before) & (indices < before + dim), indices - before, dim)
        fill = np.full((*x.shape[:axis], 1, *x.shape[axis + 1 :]), np.nan)
        x = np.concatenate([x, fill], axis).take(indices, axis)
    return x


@accept_layout
def conv(
    x: Array, weight: Array, strides: Pair, dilations: Pair, padding: Padding, groups: int
) -> Array:
    if x.shape[1] != weight.shape[1] * groups:
        raise ValueError(f"x has {x.shape[1]} channels, but weight has shape {weight.shape}")
    windows = extract_windows(x, weight.shape[2:], strides, dilations, padding, False)
    pairs = zip(np.split(np.nan_to_num(windows), groups, 1), np.split(weight, groups))
    parts = [np.tensordot(part, kernel, [(1, 3, 5), (1, 2, 3)]) for part, kernel in pairs]
    return np.moveaxis(np.concatenate(parts, 3), 3, 1)


@accept_layout
def conv_transpose(x: Array, weight: Array, strides: Pair) -> Array:
    axes = zip(x.shape[2:], strides, weight.shape[2:])
    result = np.zeros((len(x), weight.shape[1], *((n - 1) * s + k for n, s, k in axes)))
    for row, column in np.ndindex(weight.shape[2:]):
        targets = result[:, :, row :: strides[0], column :: strides[1]]
        products = np.einsum("nchw,cf->nfhw", x, weight[:, :, row, column])
        targets[:, :, : x.shape[2], : x.shape[3]] += products
    return result


@accept_layout
def pool(
    x: Array,
    kind: str,
    window: Pair,
    strides: Pair,
    padding: Padding,
    ceil_mode: bool,
    count_padding: bool,
) -> Array:
    windows = extract_windows(x, window, strides, (1, 1), padding, ceil_mode)
    if kind == "max":
        return np.nan_to_num(windows, nan=-np.inf).max((3, 5))
    counts = window[0] * window[1] if count_padding else (~np.isnan(windows)).sum((3, 5))
    return np.nansum(windows, (3, 5)) / counts


@accept_layout
def resize(
    x: Array, method: str, coordinates: str, size: Pair | None, scale: float | None
) -> Array:
    for axis in (2, 3):
        dim = x.shape[axis]
        count = size[axis - 2] if size else int(np.float32(dim) * np.float32(scale))
        if not dim or not count:
            raise ValueError(f"cannot resize a dimension of {dim} to {count}")
        offset = 0.5 * (coordinates == "half_pixel")
        ratio = (dim - 1) / max(count - 1, 1) if coordinates == "align_corners" else dim / count
        positions = ((np.arange(count) + offset) * ratio - offset).clip(0, dim - 1)
        if method == "nearest":
            x = x.take((positions + 0.5 * (coordinates != "asymmetric")).astype(int), axis)
        else:
            weights = np.maximum(1 - np.abs(np.arange(dim)[:, None] - positions), 0)
            x = np.moveaxis(np.moveaxis(x, axis, -1) @ weights, -1, axis)
    return x
