"""Resizes NHWC images.

Where the result is discontinuous in the coordinate, coordinates are computed in float32 in
TensorFlow's order of operations, so that the same rounding selects the same pixels.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from bridge.common import dims, ops
from bridge.common.dims import Dim, Shape
from bridge.common.errors import ShapeError
from bridge.common.frontend.registry import parse_choice
from bridge.common.ir.dtypes import FLOAT32, INT64, round_to_float32
from bridge.common.ir.graph import Value
from bridge.common.ir.modes import ResizeGrid
from bridge.tf.ops.attributes import NHWC, Ints, expect_rank
from bridge.tf.ops.convolution import convert_conv
from bridge.tf.ops.shape import convert_mirror_pad
from bridge.tf.registry import converts
from bridge.tf.translator.non_finite import can_be_non_finite

_CUBIC_STEPS = 1024  # the resolution of the bicubic coefficient table


def read_output_dims(images: Value, size: Value) -> Shape:
    """Return the output height and width."""
    output_dims = ops.sizes_of(ops.reshape(size, (2,)))
    for count in (*expect_rank(images, 4, "the images").shape[1:], *output_dims):
        ops.require(1, "<=", count, "an image must not be empty")
    return output_dims


def _select_grid(align_corners: bool, half_pixel_centers: bool) -> ResizeGrid:
    if align_corners and half_pixel_centers:
        raise ShapeError("align_corners and half_pixel_centers cannot both be set.")
    return (
        "align_corners" if align_corners else "half_pixel" if half_pixel_centers else "asymmetric"
    )


def _compute_scale(input_dim: Dim, output_dim: Dim, align_corners: bool) -> Value:
    """Return the distance between adjacent output pixels, in input pixels."""
    ends = dims.indicator_le(2, dims.minimum(input_dim, output_dim)) if align_corners else 0
    return ops.scalar(input_dim - ends, FLOAT32) / (output_dim - ends)


def _compute_coordinates(input_dim: Dim, output_dim: Dim, grid: ResizeGrid) -> Value:
    index = ops.iota(output_dim, FLOAT32)
    return (index + 0.5 if grid == "half_pixel" else index) * _compute_scale(
        input_dim, output_dim, grid == "align_corners"
    )


def _resize_natively(images: Value, output_dims: Shape, **attributes: Any) -> Value:
    x = NHWC.to_nchw(images)
    return NHWC.from_nchw(ops.resize(x, shape=(*x.shape[:2], *output_dims), **attributes))


@converts("ResizeBilinear")
def convert_resize_bilinear(
    images: Value, size: Value, *, align_corners: bool = False, half_pixel_centers: bool = False
) -> Value:
    output_dims, grid = (
        read_output_dims(images, size),
        _select_grid(align_corners, half_pixel_centers),
    )
    pixels = ops.cast(images, FLOAT32)
    if not can_be_non_finite(pixels) or pixels.shape[1:3] == output_dims:
        return _resize_natively(pixels, output_dims, mode="linear", grid=grid)
    # A native resize is faster, but each runtime spreads NaN and infinity to other neighbors.
    x = NHWC.to_nchw(pixels)
    (y,) = ops.cond(
        ops.abs_(ops.reduce(x, "sum")) < math.inf,
        lambda: [ops.resize(x, shape=(*x.shape[:2], *output_dims), mode="linear", grid=grid)],
        lambda: [_resize_non_finite(x, output_dims, grid)],
    )
    return NHWC.from_nchw(y)


def interpolate_linear(lower: Value, upper: Value, fraction: Value) -> Value:
    """TensorFlow's formula, which decides where NaN and infinity reach."""
    return lower + (upper - lower) * fraction


def _resize_non_finite(x: Value, output_dims: Shape, grid: ResizeGrid) -> Value:
    """Resize NCHW images in the order of TensorFlow's kernel: columns, then rows."""
    y = x
    for axis, count in ((3, output_dims[1]), (2, output_dims[0])):
        coordinates = _compute_coordinates(x.shape[axis], count, grid) - (
            0.5 if grid == "half_pixel" else 0
        )
        floor = ops.floor(coordinates)
        lower, upper = (
            ops.gather(y, ops.cast(index, INT64), axis) for index in (floor, ops.ceil(coordinates))
        )
        y = interpolate_linear(lower, upper, ops.along(coordinates - floor, axis, 4))
    # The kernel copies an image whose size does not change, which keeps an infinity.
    differences = [dims.maximum(n - size, size - n) for size, n in zip(x.shape[2:], output_dims)]
    if dims.is_proven_le(1, sum(differences)):
        return y
    copy = ops.gather(ops.gather(x, ops.iota(output_dims[0]), 2), ops.iota(output_dims[1]), 3)
    return ops.select(ops.eq(ops.scalar(sum(differences), INT64), 0), copy, y)


def _is_pixel_repetition(input_dim: Dim, output_dim: Dim, grid: ResizeGrid) -> bool:
    factor = dims.divide_exactly(output_dim, input_dim)
    if not isinstance(factor, int) or grid == "align_corners":
        return factor == 1
    # A scale that is rounded down would make some outputs read the previous pixel.
    return grid == "half_pixel" or round_to_float32(1 / factor) >= 1 / factor


@converts("ResizeNearestNeighbor")
def convert_resize_nearest_neighbor(
    images: Value, size: Value, *, align_corners: bool = False, half_pixel_centers: bool = False
) -> Value:
    output_dims, grid = (
        read_output_dims(images, size),
        _select_grid(align_corners, half_pixel_centers),
    )
    if all(
        _is_pixel_repetition(input_dim, count, grid)
        for input_dim, count in zip(images.shape[1:], output_dims)
    ):
        return _resize_natively(
            images, output_dims, mode="nearest", grid="asymmetric", rounding="floor"
        )
    for axis, count in enumerate(output_dims, 1):
        coordinates = _compute_coordinates(images.shape[axis], count, grid)
        indices = ops.cast(ops.round_away(coordinates) if align_corners else coordinates, INT64)
        images = ops.gather(images, indices, axis)
    return images


@converts("ResizeBicubic")
def convert_resize_bicubic(
    images: Value, size: Value, *, align_corners: bool = False, half_pixel_centers: bool = False
) -> Value:
    x, grid = ops.cast(images, FLOAT32), _select_grid(align_corners, half_pixel_centers)
    for axis, count in enumerate(read_output_dims(images, size), 1):
        coordinates = _compute_coordinates(x.shape[axis], count, grid) - (
            0.5 if half_pixel_centers else 0
        )
        below = ops.floor(coordinates)
        coordinates = below + ops.round_((coordinates - below) * _CUBIC_STEPS) / _CUBIC_STEPS
        a = -0.5 if half_pixel_centers else -0.75
        x = ops.interpolate_axis(
            x, axis, coordinates, "cubic", cubic_a=a, exclude_outside=half_pixel_centers
        )
    return x


def _sum_taps(x: Value, axis: int, indices: Value, weights: Value, is_read: Value) -> Value:
    """Sum the [outputs, taps] `indices` along `axis` with `weights`.

    A tap that `is_read` propagates NaN even if its weight is 0.
    """
    weights, is_read = (ops.expand_dims(v, range(2, x.rank - axis + 1)) for v in (weights, is_read))
    terms = ops.gather(x, ops.cast(indices, INT64), axis) * weights
    return ops.reduce(ops.select(is_read, terms, 0), "sum", axis + 1)


@converts("ResizeArea")
def convert_resize_area(images: Value, size: Value, *, align_corners: bool = False) -> Value:
    x = ops.cast(images, FLOAT32)
    for axis, count in enumerate(read_output_dims(images, size), 1):
        step = _compute_scale(x.shape[axis], count, align_corners)
        index = ops.expand_dims(ops.iota(count, FLOAT32), 1)
        start, end = index * step, (index + 1) * step
        taps = dims.ceildiv(x.shape[axis], dims.maximum(count - 1, 1)) + 1
        indices = ops.floor(start) + ops.iota(taps, FLOAT32)
        covered = ops.maximum(ops.minimum(indices + 1, end) - ops.maximum(indices, start), 0)
        x = _sum_taps(x, axis, indices, covered / step, covered > 0)
    return x


class _Kernel(NamedTuple):
    radius: float
    weight: Callable[[Value], Value]  # a function of a non-negative distance


def _create_lanczos_kernel(radius: int) -> _Kernel:
    def compute_weight(distance: Value) -> Value:
        angle = distance * math.pi
        lobes = radius * ops.sin(angle) * ops.sin(angle / radius) / (angle * angle)
        return ops.select(distance > radius, 0, ops.select(distance <= 1e-3, 1, lobes))

    return _Kernel(radius, compute_weight)


def _compute_mitchell_weight(distance: Value) -> Value:
    near = (7 / 6 * distance - 2) * distance * distance + 8 / 9
    far = ((-7 / 18 * distance + 2) * distance - 10 / 3) * distance + 16 / 9
    return ops.select(distance < 1, near, ops.select(distance < 2, far, 0))


_KERNELS = {
    **{f"lanczos{radius}": _create_lanczos_kernel(radius) for radius in (1, 3, 5)},
    "gaussian": _Kernel(1.5, lambda d: ops.select(d < 1.5, ops.exp(-2 * d * d), 0)),
    "box": _Kernel(1, lambda d: (1 + ops.sign(0.5 - d)) / 2),
    "triangle": _Kernel(1, lambda d: ops.maximum(1 - d, 0)),
    "keyscubic": _Kernel(2, lambda d: ops.cubic_weight(d, -0.5)),
    "mitchellcubic": _Kernel(2, _compute_mitchell_weight),
}


@converts("ScaleAndTranslate")
def convert_scale_and_translate(
    images: Value,
    size: Value,
    scale: Value,
    translation: Value,
    *,
    kernel_type: str = "lanczos3",
    antialias: bool = True,
) -> Value:
    """An output pixel whose center lies outside the image is 0."""
    x, kernel = (
        ops.cast(images, FLOAT32),
        parse_choice("kernel_type", kernel_type.lower(), _KERNELS),
    )
    ops.assert_(scale > 0, "the scale of an image must be positive; check the inputs.")
    for axis, count in enumerate(read_output_dims(images, size), 1):
        length, step = x.shape[axis], 1 / ops.item(scale, 0, axis - 1)
        kernel_scale = ops.maximum(step, 1) if antialias else ops.scalar(1, FLOAT32)
        shift = -step * ops.item(translation, 0, axis - 1)
        centers = ops.expand_dims((ops.iota(count, FLOAT32) + 0.5) * step + shift, 1)
        support = kernel.radius * kernel_scale
        taps = dims.clamp(2 * ops.size_of(ops.cast(ops.ceil(support), INT64)) + 1, 1, length)
        is_inside = (centers >= 0) & (centers <= length)
        starts = ops.select(
            is_inside, ops.clamp(ops.ceil(centers - support - 0.5), 0, length - 1), 0
        )
        indices = starts + ops.iota(taps, FLOAT32)
        weights = kernel.weight(ops.abs_((indices + 0.5 - centers) * (1 / kernel_scale)))
        weights = ops.select((indices < length) & is_inside, weights, 0)
        total = ops.reduce(weights, "sum", 1, keepdims=True)
        x = _sum_taps(
            x, axis, indices, ops.select(ops.eq(total, 0), 0, weights / total), indices < length
        )
    return x


@converts("FusedPadConv2D")
def convert_fused_pad_conv_2d(
    x: Value, paddings: Value, filters: Value, *, mode: str, strides: Ints, padding: str
) -> Value:
    return convert_conv(
        convert_mirror_pad(x, paddings, mode=mode), filters, strides=strides, padding=padding
    )


@converts("FusedResizeAndPadConv2D")
def convert_fused_resize_and_pad_conv_2d(
    x: Value,
    size: Value,
    paddings: Value,
    filters: Value,
    *,
    mode: str,
    strides: Ints,
    padding: str,
    resize_align_corners: bool = False,
) -> Value:
    x = ops.cast(convert_resize_bilinear(x, size, align_corners=resize_align_corners), x.dtype)
    return convert_fused_pad_conv_2d(
        x, paddings, filters, mode=mode, strides=strides, padding=padding
    )
