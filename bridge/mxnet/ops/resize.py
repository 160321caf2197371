"""Spatial resizing of NCHW tensors."""

from functools import reduce
from typing import Literal

from bridge.common import ops
from bridge.common.dims import Dim
from bridge.common.errors import ShapeError
from bridge.common.ir import dtypes
from bridge.common.ir.dtypes import FLOAT32, INT64, round_to_float32
from bridge.common.ir.graph import Value
from bridge.common.ir.modes import ResizeGrid
from bridge.mxnet.ops.validation import require_rank, unify_operands
from bridge.mxnet.ops.windows import expand_to_2d
from bridge.mxnet.reader.attributes import Ints
from bridge.mxnet.registry import converts


def _upsample_nearest(x: Value, scale: int) -> Value:
    batch, channels, height, width = x.shape
    if scale & (scale - 1):  # a target may divide by it inexactly, and then round down
        return ops.repeat(ops.repeat(x, scale, 2), scale, 3)
    return ops.resize(
        x,
        shape=(batch, channels, height * scale, width * scale),
        mode="nearest",
        grid="asymmetric",
        scales=(1.0, 1.0, float(scale), float(scale)),
        rounding="floor",
    )


@converts("UpSampling", parameters=(1,))
def convert_upsampling(
    x: Value,
    *others: Value,
    scale: int,
    num_filter: int = 0,
    sample_type: Literal["bilinear", "nearest"],
    multi_input_mode: Literal["concat", "sum"] = "concat",
) -> Value:
    """`sample_type="bilinear"` is a depthwise transposed convolution with a stored weight."""
    ops.require(1, "<=", scale, "scale must be positive")
    if sample_type == "bilinear":
        (weight,), window, crop = others, 2 * scale - scale % 2, (scale // 2, scale // 2)
        ops.unify_shapes(
            weight.shape, (num_filter, 1, window, window), "the weight and the attributes"
        )
        return ops.conv_transpose(
            x,
            weight,
            strides=(scale, scale),
            dilations=(1, 1),
            crops=(crop, crop),
            groups=num_filter,
        )
    parts = [_upsample_nearest(require_rank(x, 4), scale)]
    for other in others:
        factor = parts[0].shape[2] // require_rank(other, 4).shape[2]
        parts.append(ops.repeat(ops.repeat(other, factor, 2), factor, 3))
    if multi_input_mode == "sum":
        return reduce(ops.add, unify_operands(*parts))
    return ops.concat(parts, 1)


def _scale_dim(dim: Dim, scale: float | None) -> Dim:
    """Multiply in float32, and truncate."""
    if scale is None:
        raise ShapeError("this mode needs scale_height and scale_width; export the model again.")
    numerator, denominator = round_to_float32(scale).as_integer_ratio()
    if numerator <= 256:  # the product is exact, so the dimension stays symbolic
        return dim * numerator // denominator
    return ops.size_of(ops.cast(ops.scalar(dim, FLOAT32) * scale, INT64))


@converts("_contrib_BilinearResize2D")
def convert_bilinear_resize(
    x: Value,
    like: Value | None = None,
    *,
    height: int = 1,
    width: int = 1,
    scale_height: float | None = None,
    scale_width: float | None = None,
    mode: Literal[
        "like", "odd_scale", "size", "to_even_down", "to_even_up", "to_odd_down", "to_odd_up"
    ] = "size",
    align_corners: bool = True,
) -> Value:
    def compute_output_dim(axis: int, requested_dim: int, scale: float | None) -> Dim:
        dim = x.shape[axis]
        odd = dim % 2
        if mode == "like":
            return require_rank(like or x, 4).shape[axis]
        if mode == "size":
            return requested_dim if scale_height is None else _scale_dim(dim, scale)
        if mode == "odd_scale":
            return _scale_dim(dim - odd, scale) + odd
        change = odd if "even" in mode else 1 - odd
        return dim + change if mode.endswith("up") else dim - change

    leading = require_rank(x, 4).shape[:2]
    shape = (
        *leading,
        compute_output_dim(2, height, scale_height),
        compute_output_dim(3, width, scale_width),
    )
    grid: ResizeGrid = "align_corners" if align_corners else "pytorch_half_pixel"
    return ops.resize(x, shape=shape, mode="linear", grid=grid)


@converts("_contrib_AdaptiveAvgPooling2D")
def convert_adaptive_average_pool(x: Value, *, output_size: Ints = ()) -> Value:
    """Bin `i` of `n` spans `floor(i * dim / n)` to `ceil((i + 1) * dim / n)`."""
    counts = expand_to_2d(output_size * 2 if len(output_size) == 1 else output_size, 1)
    spatial = require_rank(x, 4).shape[2:]
    if counts == (1, 1):
        return ops.mean(x, (2, 3), keepdims=True)
    if all(isinstance(dim, int) and dim % count == 0 for dim, count in zip(spatial, counts)):
        window = tuple(int(dim) // count for dim, count in zip(spatial, counts))
        return ops.average_pool(
            x, window=window, strides=window, dilations=(1, 1), padding=((0, 0), (0, 0))
        )
    result = ops.cast(x, dtypes.get_compute_dtype(x.dtype))
    for axis, dim, count in zip((2, 3), spatial, counts):
        bins, steps = ops.grid(count, (dim + count - 1) // count + 1)
        indices = bins * dim / count + steps
        inside = ops.reshape(indices * count < (bins + 1) * dim, indices.shape + (1,) * (3 - axis))
        total = ops.reduce(
            ops.select(inside, ops.gather(result, indices, axis), 0), "sum", axis + 1
        )
        result = total / ops.reduce(ops.cast(inside, total.dtype), "sum", 1)
    return ops.cast(result, x.dtype)
