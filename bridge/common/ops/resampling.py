"""Interpolation: resizing, and sampling at computed coordinates."""

import functools
import itertools
import math
import operator
from collections.abc import Callable, Sequence

from bridge.common import dims
from bridge.common.dims import Dim, Shape
from bridge.common.errors import ShapeError
from bridge.common.ir import dtypes, modes
from bridge.common.ir.composite import composite
from bridge.common.ir.constraints import require, unify_shapes
from bridge.common.ir.dtypes import FLOAT32, INT64, DType
from bridge.common.ir.graph import Value
from bridge.common.ir.modes import check_mode
from bridge.common.ops.casting import cast
from bridge.common.ops.creation import dims_to_tensor, iota, scalar
from bridge.common.ops.elementwise import abs_, ceil, floor, maximum, round_, select
from bridge.common.ops.indexing import gather, gather_nd
from bridge.common.ops.mathematics import clamp
from bridge.common.ops.padding import mirrored
from bridge.common.ops.reductions import reduce
from bridge.common.ops.shaping import (
    along,
    broadcast_together,
    expand_dims,
    move_axis,
    reshape,
    stack,
)
from bridge.common.ops.slicing import unstack

type Taps = Sequence[tuple[Value, Value]]  # along one axis: int64 indices, each with its weights

_MAX_TAP_COUNT = 256
_ROUNDINGS: dict[str, Callable[[Value], Value]] = {
    "floor": floor,
    "ceil": ceil,
    "round_prefer_floor": lambda x: ceil(x - 0.5),
    "round_prefer_ceil": lambda x: floor(x + 0.5),
}


def source_coordinates(
    input_dim: Dim, output_dim: Dim, scale: Value, grid: modes.ResizeGrid
) -> Value:
    """The input coordinate of each output index. `grid` is Resize's coordinate transformation."""
    index = iota(output_dim, scale.dtype)
    if grid == "asymmetric":
        return index / scale
    if grid == "align_corners":
        return index * (input_dim - 1) / dims.maximum(output_dim - 1, 1)
    if grid == "tf_half_pixel_for_nn":
        return (index + 0.5) / scale
    centers = (index + 0.5) / scale - 0.5
    if grid == "half_pixel":
        return centers
    if grid == "pytorch_half_pixel":
        return centers * dims.indicator_le(2, output_dim)
    if grid == "half_pixel_symmetric":
        return centers + (input_dim - output_dim / scale) / 2
    raise ShapeError(f"grid={grid!r} is not a known coordinate transformation of a resize.")


def cubic_weight(distance: Value, a: float) -> Value:
    """Keys' cubic kernel at a non-negative `distance`."""
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    far = ((a * distance - 5 * a) * distance + 8 * a) * distance - 4 * a
    return select(distance <= 1, near, select(distance < 2, far, 0))


def interpolate_axis(
    x: Value,
    axis: int,
    coordinates: Value,
    mode: modes.Interpolation,
    *,
    rounding: modes.NearestRounding = "round_prefer_floor",
    cubic_a: float = -0.75,
    exclude_outside: bool = False,
    stretch: tuple[Value, Dim] | None = None,
) -> Value:
    """Interpolate `axis` at a vector of `coordinates`, repeating the edge elements.

    `stretch` widens the kernel for antialiasing: a factor, and an integer upper bound of it.
    """
    if mode == "nearest":
        return gather(x, cast(_ROUNDINGS[rounding](coordinates), INT64), axis)
    lower = floor(coordinates)
    if mode == "linear" and stretch is None:
        index, fraction = (
            cast(lower, INT64),
            along(cast(coordinates - lower, x.dtype), axis, x.rank),
        )
        low, high = gather(x, index, axis), gather(x, index + 1, axis)
        return low * (1 - fraction) + high * fraction
    radius = {"linear": 1, "cubic": 2}[mode] * (stretch[1] if stretch else 1)
    taps = expand_dims(lower, 1) + (iota(2 * radius, coordinates.dtype) - (radius - 1))
    distance = abs_(taps - expand_dims(coordinates, 1))
    distance = distance / stretch[0] if stretch else distance
    weights = maximum(1 - distance, 0) if mode == "linear" else cubic_weight(distance, cubic_a)
    if exclude_outside:
        weights = select((taps >= 0) & (taps < x.shape[axis]), weights, 0)
    if exclude_outside or stretch:
        weights /= reduce(weights, "sum", 1, keepdims=True)
    weights = reshape(cast(weights, x.dtype), (*weights.shape, *[1] * (x.rank - axis - 1)))
    return reduce(gather(x, cast(taps, INT64), axis) * weights, "sum", axis + 1)


def interpolation_dtype(dtype: DType) -> DType:
    return dtypes.get_compute_dtype(dtype) if dtypes.is_float(dtype) else FLOAT32


@composite
def resize(
    x: Value,
    *,
    shape: Shape,
    mode: modes.Interpolation,
    grid: modes.ResizeGrid = "half_pixel",
    scales: tuple[float, ...] | None = None,
    rounding: modes.NearestRounding = "round_prefer_floor",
    cubic_a: float = -0.75,
    exclude_outside: bool = False,
    antialias: bool = False,
) -> Value:
    """ONNX's Resize to a full `shape`. `scales`, one per axis, override the dimension ratios."""
    check_mode("mode", mode, modes.Interpolation)
    check_mode("grid", grid, modes.ResizeGrid)
    check_mode("rounding", rounding, modes.NearestRounding)
    result = x if mode == "nearest" else cast(x, interpolation_dtype(x.dtype))
    precision = FLOAT32 if mode == "nearest" else result.dtype
    for axis, (input_dim, output_dim) in enumerate(zip(x.shape, shape, strict=True)):
        if output_dim == input_dim and (scales is None or scales[axis] == 1):
            continue
        require(0, "<=", output_dim, "a dimension must not be negative")
        if dims.Substitution({input_dim: 0})(output_dim) != 0:
            require(
                dims.minimum(output_dim, 1), "<=", input_dim, "an empty axis cannot be enlarged"
            )
        scale = (
            scalar(scales[axis], precision) if scales else scalar(output_dim, precision) / input_dim
        )
        stretch = None
        if antialias and mode != "nearest":
            ratio = dims.ceildiv(input_dim, dims.maximum(output_dim, 1))
            max_stretch = math.ceil(1 / scales[axis]) if scales else dims.maximum(ratio, 1)
            stretch = maximum(1 / scale, 1), max_stretch
        result = interpolate_axis(
            result,
            axis,
            source_coordinates(input_dim, output_dim, scale, grid),
            mode,
            rounding=rounding,
            cubic_a=cubic_a,
            exclude_outside=exclude_outside,
            stretch=stretch,
        )
    return cast(result, x.dtype)


def read_cells(x: Value, batch_indices: Value, indices: Sequence[Value], *, zeros: bool) -> Value:
    """Read [batch, channels, *spatial] at int64 `indices`, which broadcast with `batch_indices`.

    Returns [*index shape, channels]. Out of range it reads 0 if `zeros` is set, else the edge.
    """
    index_vectors = stack(broadcast_together(batch_indices, *indices), -1)
    pixels = gather_nd(move_axis(x, 1, -1), index_vectors)
    if not zeros:
        return pixels
    limits = dims_to_tensor((x.shape[0], *x.shape[2:]))
    is_inside = reduce((index_vectors >= 0) & (index_vectors < limits), "all", -1, keepdims=True)
    return select(is_inside, pixels, 0)


def linear_taps(coordinates: Value) -> Taps:
    lower = floor(coordinates)
    index, fraction = cast(lower, INT64), coordinates - lower
    return [(index, 1 - fraction), (index + 1, fraction)]


def weighted_cells(
    x: Value, batch_indices: Value, taps: Sequence[Taps], *, zeros: bool
) -> list[Value]:
    """`read_cells` at each combination of one tap from every spatial axis, times its weights."""
    if math.prod(map(len, taps)) > _MAX_TAP_COUNT:
        raise ShapeError(f"{x} has too many spatial axes to interpolate over.")
    terms = []
    for corner in itertools.product(*taps):
        weight = functools.reduce(operator.mul, [tap_weight for _, tap_weight in corner])
        pixels = read_cells(x, batch_indices, [index for index, _ in corner], zeros=zeros)
        terms.append(pixels * expand_dims(cast(weight, x.dtype), -1))
    return terms


def sample_linear(
    x: Value, batch_indices: Value, coordinates: Sequence[Value], *, zeros: bool
) -> Value:
    """`read_cells` at fractional `coordinates`, one tensor per spatial axis, linearly weighted."""
    taps = [linear_taps(coordinate) for coordinate in coordinates]
    return functools.reduce(operator.add, weighted_cells(x, batch_indices, taps, zeros=zeros))


def _compute_cubic_taps(coordinates: Value) -> Taps:
    lower = floor(coordinates)
    index, fraction = cast(lower, INT64), coordinates - lower
    return [(index + k, cubic_weight(abs_(fraction - k), -0.75)) for k in (-1, 0, 1, 2)]


_KERNELS: dict[str, Callable[[Value], Taps]] = {
    "nearest": lambda x: [(cast(round_(x), INT64), scalar(1, x.dtype))],
    "linear": linear_taps,
    "cubic": _compute_cubic_taps,
}
_MAX_COORDINATE = 2.0**40  # beyond any image, and within int64


@composite
def grid_sample(
    x: Value,
    grid: Value,
    *,
    mode: modes.Interpolation,
    padding: modes.SamplePadding,
    align_corners: bool,
) -> Value:
    """ONNX's GridSample. Coordinates in `grid` run from -1 to 1, last axis first.

    `mode` is "nearest", "linear" or "cubic", and `padding` is "zeros", "border" or "reflection".
    """
    check_mode("mode", mode, modes.Interpolation)
    check_mode("padding", padding, modes.SamplePadding)
    expected = (x.shape[0], *grid.shape[1 : x.rank - 1], x.rank - 2)
    unify_shapes(grid.shape, expected, "the grid and [batch, *output dimensions, spatial rank]")
    normalized_coordinates = unstack(cast(grid, dtypes.get_compute_dtype(grid.dtype)), -1)[::-1]
    taps = []
    for normalized, dim in zip(normalized_coordinates, x.shape[2:]):
        coordinates = (
            (normalized + 1) / 2 * (dim - 1) if align_corners else ((normalized + 1) * dim - 1) / 2
        )
        axis_taps = _KERNELS[mode](clamp(coordinates, -_MAX_COORDINATE, _MAX_COORDINATE))
        if padding == "reflection":
            axis_taps = [
                (mirrored(i, dim, skips_edge=align_corners), weight) for i, weight in axis_taps
            ]
        taps.append(axis_taps)
    batch_indices, zeros = along(iota(grid.shape[0]), 0, x.rank - 1), padding == "zeros"
    if mode == "nearest":
        y = read_cells(x, batch_indices, [axis_taps[0][0] for axis_taps in taps], zeros=zeros)
    else:
        upcast = cast(x, interpolation_dtype(x.dtype))
        y = functools.reduce(operator.add, weighted_cells(upcast, batch_indices, taps, zeros=zeros))
    return move_axis(cast(y, x.dtype), -1, 1)
