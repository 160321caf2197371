"""Crops, warps and color transforms of NHWC images."""

from collections.abc import Callable

from bridge.common import dims, ops
from bridge.common.dims import Dim
from bridge.common.frontend.registry import parse_choice
from bridge.common.ir import dtypes
from bridge.common.ir.dtypes import FLOAT32, INT64, DType
from bridge.common.ir.graph import Value
from bridge.tf.ops.attributes import NHWC
from bridge.tf.ops.resize import interpolate_linear, read_output_dims
from bridge.tf.registry import converts
from bridge.tf.translator.non_finite import assume_finite


def _read_pixels(images: Value, batch_indices: Value, *coordinates: Value) -> Value:
    """Read the pixels at integral `coordinates`, clamped to the image."""
    indices = [ops.cast(coordinate, INT64) for coordinate in coordinates]
    return ops.read_cells(NHWC.to_nchw(images), batch_indices, indices, zeros=False)


def _compute_crop_coordinates(first: Value, last: Value, dim: Dim, count: Dim) -> Value:
    """Return [boxes, count] coordinates between normalized bounds; a single one is the midpoint."""
    first, last = ops.expand_dims(first, 1), ops.expand_dims(last, 1)
    step = (last - first) * (dim - 1) / dims.maximum(count - 1, 1)
    coordinates = first * (dim - 1) + ops.iota(count, FLOAT32) * step
    return ops.select(ops.scalar(count, INT64) > 1, coordinates, 0.5 * (first + last) * (dim - 1))


def _sample_axis(coordinates: Value, read: Callable[[Value], Value]) -> Value:
    lower = ops.floor(coordinates)
    fraction = ops.expand_dims(coordinates - lower, 3)
    return interpolate_linear(read(lower), read(ops.ceil(coordinates)), fraction)


@converts("CropAndResize")
def convert_crop_and_resize(
    images: Value,
    boxes: Value,
    box_indices: Value,
    crop_size: Value,
    *,
    method: str = "bilinear",
    extrapolation_value: float = 0.0,
) -> Value:
    (rows, columns), (batch, height, width, _) = read_output_dims(images, crop_size), images.shape
    ops.unify_shapes(boxes.shape, (*box_indices.shape, 4), "the boxes and their indices")
    ops.assert_((box_indices >= 0) & (box_indices < batch), "a box index is outside the batch.")
    ops.assert_(ops.is_finite(boxes), "boxes contains NaN or infinity; check the inputs.")
    top, left, bottom, right = (ops.item(boxes, 1, corner) for corner in range(4))
    y = ops.expand_dims(_compute_crop_coordinates(top, bottom, height, rows), 2)
    x = ops.expand_dims(_compute_crop_coordinates(left, right, width, columns), 1)
    images, batch_indices = (
        ops.cast(images, FLOAT32),
        ops.expand_dims(ops.cast(box_indices, INT64), (1, 2)),
    )
    if parse_choice("method", method, {"bilinear": True, "nearest": False}):
        crops = _sample_axis(
            y, lambda y: _sample_axis(x, lambda x: _read_pixels(images, batch_indices, y, x))
        )
    else:
        crops = _read_pixels(images, batch_indices, ops.round_away(y), ops.round_away(x))
    outside = (y < 0) | (y > height - 1) | ((x < 0) | (x > width - 1))
    return ops.select(ops.expand_dims(outside, 3), extrapolation_value, crops)


def _reflect_coordinate(coordinate: Value, dim: Dim) -> Value:
    remainder = ops.rem(coordinate, 2 * dim)
    below = ops.select(remainder < -dim, remainder + 2 * dim, -remainder - 1)
    above = ops.select(remainder >= dim, 2 * dim - remainder - 1, remainder)
    return ops.clamp(ops.select(coordinate < 0, below, above), 0, dim - 1)


def _wrap_coordinate(coordinate: Value, dim: Dim) -> Value:
    periods = ops.trunc(coordinate / dims.maximum(dim - 1, 1))
    moved = coordinate - dim * ops.select(
        coordinate < 0, periods - 1, ops.select(coordinate > dim - 1, periods, 0)
    )
    return ops.clamp(moved, 0, dim - 1)


_FILL_MODES: dict[str, Callable[[Value, Dim], Value]] = {
    "CONSTANT": lambda coordinate, dim: ops.clamp(coordinate, -2, dim + 1),
    "NEAREST": lambda coordinate, dim: ops.clamp(coordinate, 0, dim - 1),
    "REFLECT": _reflect_coordinate,
    "WRAP": _wrap_coordinate,
}


@converts("ImageProjectiveTransformV2", "ImageProjectiveTransformV3")
def convert_image_projective_transform_v2(
    images: Value,
    transforms: Value,
    output_shape: Value,
    fill_value: Value | None = None,
    *,
    dtype: DType,
    interpolation: str,
    fill_mode: str = "CONSTANT",
) -> Value:
    """A transform is a 3x3 matrix without its final 1, from output to input coordinates."""
    for dim in images.shape[1:]:
        ops.assume_size(1, "<=", dim, "transforming an empty image is not supported")
    (rows, columns), (batch, height, width, _) = (
        read_output_dims(images, output_shape),
        images.shape,
    )
    matrix = ops.unstack(ops.expand_dims(ops.broadcast_to(transforms, (batch, 8)), (1, 2)), 3)
    row, column = ops.grid(rows, columns, FLOAT32)
    projection = matrix[6] * column + matrix[7] * row + 1
    map_coordinate = parse_choice("fill_mode", fill_mode, _FILL_MODES)
    x = map_coordinate((matrix[0] * column + matrix[1] * row + matrix[2]) / projection, width)
    y = map_coordinate((matrix[3] * column + matrix[4] * row + matrix[5]) / projection, height)
    fill = ops.cast(fill_value, dtype) if fill_value else ops.scalar(0, dtype)
    padded = ops.pad(images, [(0, 0), (1, 1), (1, 1), (0, 0)], fill)
    batch_indices = ops.expand_dims(ops.iota(batch), (1, 2))

    def read(y: Value, x: Value) -> Value:
        return _read_pixels(padded, batch_indices, y + 1, x + 1)

    if parse_choice("interpolation", interpolation, {"BILINEAR": True, "NEAREST": False}):
        warped = _interpolate_axis(
            y, lambda y: _interpolate_axis(x, lambda x: ops.cast(read(y, x), FLOAT32))
        )
    else:
        warped = read(ops.round_away(y), ops.round_away(x))
    return ops.select(ops.expand_dims(ops.eq(projection, 0), 3), fill, ops.cast(warped, dtype))


def _interpolate_axis(coordinate: Value, read: Callable[[Value], Value]) -> Value:
    """Interpolate in TensorFlow's order, which determines how integer pixels are truncated."""
    below = ops.floor(coordinate)
    near, far = ops.expand_dims(below + 1 - coordinate, 3), ops.expand_dims(coordinate - below, 3)
    return near * read(below) + far * read(below + 1)


def _split_channels(images: Value) -> list[Value]:
    ops.require(images.shape[-1], "==", 3, "an image must have three channels")
    assume_finite(images, "a color conversion")
    return ops.split(ops.cast(images, dtypes.get_compute_dtype(images.dtype)), -1, 3)


def _compute_hue_value_chroma(images: Value) -> tuple[Value, Value, Value]:
    """Return the hue in [0, 1), the value (largest channel) and the chroma."""
    red, green, blue = _split_channels(images)
    value = ops.maximum(ops.maximum(red, green), blue)
    chroma = value - ops.minimum(ops.minimum(red, green), blue)
    unit = 1 / chroma * (1 / 6)
    others = ops.select(
        ops.eq(green, value), unit * (blue - red) + 2 / 6, unit * (red - green) + 4 / 6
    )
    hue = ops.select(chroma > 0, ops.select(ops.eq(red, value), unit * (green - blue), others), 0)
    return ops.select(hue < 0, hue + 1, hue), value, chroma


def _compute_rgb(hue: Value, value: Value, chroma: Value, dtype: DType) -> Value:
    sixths = hue * 6
    ramps = [ops.abs_(sixths - 3) - 1, 2 - ops.abs_(sixths - 2), 2 - ops.abs_(sixths - 4)]
    return ops.cast(value - chroma * (1 - ops.clamp(ops.concat(ramps, -1), 0, 1)), dtype)


@converts("RGBToHSV")
def convert_rgb_to_hsv(images: Value) -> Value:
    hue, value, chroma = _compute_hue_value_chroma(images)
    saturation = ops.select(value > 0, chroma / value, 0)
    return ops.cast(ops.concat([hue, saturation, value], -1), images.dtype)


@converts("HSVToRGB")
def convert_hsv_to_rgb(images: Value) -> Value:
    hue, saturation, value = _split_channels(images)
    return _compute_rgb(hue, value, saturation * value, images.dtype)


@converts("AdjustHue")
def convert_adjust_hue(images: Value, delta: Value) -> Value:
    hue, value, chroma = _compute_hue_value_chroma(images)
    hue += ops.cast(assume_finite(delta, "AdjustHue"), hue.dtype)
    return _compute_rgb(hue - ops.floor(hue), value, chroma, images.dtype)


@converts("AdjustSaturation")
def convert_adjust_saturation(images: Value, scale: Value) -> Value:
    hue, value, chroma = _compute_hue_value_chroma(images)
    scaled = ops.clamp(
        chroma * ops.cast(assume_finite(scale, "AdjustSaturation"), chroma.dtype), 0, value
    )
    return _compute_rgb(hue, value, ops.select(value > 0, scaled, 0), images.dtype)


@converts("AdjustContrastv2")
def convert_adjust_contrastv2(images: Value, factor: Value) -> Value:
    mean = ops.mean(images, (-3, -2), keepdims=True)
    return (images - mean) * ops.cast(factor, images.dtype) + mean
