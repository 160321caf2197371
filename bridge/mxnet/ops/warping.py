"""Spatial samplers and correlation."""

from typing import Literal

from bridge.common import ops
from bridge.common.ir.graph import Value
from bridge.mxnet.ops.validation import require_rank, unify_operands
from bridge.mxnet.ops.windows import expand_to_2d
from bridge.mxnet.reader.attributes import Ints
from bridge.mxnet.registry import converts


@converts("GridGenerator")
def convert_grid_generator(
    x: Value, *, transform_type: Literal["affine", "warp"], target_shape: Ints = (0, 0)
) -> Value:
    """Return [batch, 2, height, width] (x, y) coordinates in [-1, 1], from a matrix or a flow."""
    affine = transform_type == "affine"
    height, width = expand_to_2d(target_shape, 0) if affine else require_rank(x, 4).shape[2:]
    row, column = ops.grid(height, width, x.dtype)
    pixels = ops.stack(ops.broadcast_together(column, row))
    center = ops.dims_to_tensor([width - 1, height - 1], x.dtype, (2, 1, 1)) / 2
    if not affine:
        ops.unify_dims(x.shape[1], 2, "a flow must have 2 channels")
        return (x + pixels) / center - 1
    coordinates = ops.pad(ops.flatten(pixels / center - 1, 1), [(0, 1), (0, 0)], 1)
    batch = require_rank(x, 2).shape[0]
    return ops.reshape(ops.reshape(x, (batch, 2, 3)) @ coordinates, (batch, 2, height, width))


@converts("BilinearSampler")
def convert_bilinear_sampler(x: Value, coordinates: Value) -> Value:
    batch, _, height, width = require_rank(x, 4).shape
    ops.unify_shapes(require_rank(coordinates, 4).shape[:2], (batch, 2), "the grid and the batch")
    grid_x, grid_y = ops.unstack(ops.reshape(coordinates, (batch, 2, *coordinates.shape[2:])), 1)
    pixels = [(grid_y + 1) * (height - 1) / 2, (grid_x + 1) * (width - 1) / 2]
    samples = ops.sample_linear(x, ops.along(ops.iota(batch), 0, 3), pixels, zeros=True)
    return ops.move_axis(samples, -1, 1)


@converts("SpatialTransformer")
def convert_spatial_transformer(
    x: Value,
    matrices: Value,
    *,
    target_shape: Ints = (0, 0),
    transform_type: Literal["affine"],
    sampler_type: Literal["bilinear"],
) -> Value:
    coordinates = convert_grid_generator(
        matrices, transform_type="affine", target_shape=target_shape
    )
    return convert_bilinear_sampler(x, coordinates)


@converts("Correlation")
def convert_correlation(
    a: Value,
    b: Value,
    *,
    kernel_size: int = 1,
    max_displacement: int = 1,
    stride1: int = 1,
    stride2: int = 1,
    pad_size: int = 0,
    is_multiply: bool = True,
) -> Value:
    """Return one channel per displacement of `b`: the mean product or distance over a patch."""
    amounts = [(0, 0), (0, 0), (pad_size, pad_size), (pad_size, pad_size)]
    a, b = (ops.pad(x, amounts) for x in unify_operands(require_rank(a, 4), b))
    height, width = (dim - 2 * max_displacement for dim in a.shape[2:])
    radius = max_displacement // stride2
    a = ops.slice_(a, (0, 0, max_displacement, max_displacement), (*a.shape[:2], height, width))

    def compare(index: Value) -> ops.LoopBodyResult:
        side, shifted = 2 * radius + 1, b
        for axis, count, step in ((2, height, index / side), (3, width, ops.rem(index, side))):
            start = (step - radius) * stride2 + max_displacement
            shifted = ops.gather(shifted, ops.iota(count) + start, axis)
        terms = a * shifted if is_multiply else ops.abs_(a - shifted)
        return ops.LoopBodyResult([], [ops.mean(terms, 1)])

    means = ops.swap_axes(ops.loop(compare, [], count=(2 * radius + 1) ** 2)[0], 0, 1)
    window, strides = (kernel_size, kernel_size), (stride1, stride1)
    ops.require_window_fits(means.shape[2:], window, (1, 1), ((0, 0), (0, 0)))
    return ops.window_reduce(means, "sum", window, strides=strides) / kernel_size**2
