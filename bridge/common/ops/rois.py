"""Region-of-interest pooling and deformable convolution on [batch, channels, *spatial] tensors.

A box is (left, top, right, bottom) in pixels, and `batch_indices` gives its image.
"""

import functools
from collections.abc import Sequence

from bridge.common.dims import Dim, product
from bridge.common.ir import dtypes, modes
from bridge.common.ir.composite import composite
from bridge.common.ir.constraints import unify_shapes
from bridge.common.ir.dtypes import INT64
from bridge.common.ir.graph import Value
from bridge.common.ir.modes import check_mode
from bridge.common.ops.casting import cast
from bridge.common.ops.checks import assert_
from bridge.common.ops.control import LoopBodyResult, loop
from bridge.common.ops.creation import iota, scalar
from bridge.common.ops.elementwise import add, ceil, floor, maximum, minimum, select
from bridge.common.ops.mathematics import clamp, floor_div, is_finite, round_away
from bridge.common.ops.reductions import reduce
from bridge.common.ops.resampling import linear_taps, read_cells, sample_linear, weighted_cells
from bridge.common.ops.shaping import along, expand_dims, full, full_like, move_axis, reshape
from bridge.common.ops.slicing import split, unstack
from bridge.common.ops.windows import extents


def _check_batch_indices(x: Value, boxes: Value, batch_indices: Value) -> Value:
    unify_shapes(boxes.shape, (batch_indices.size, 4), "the boxes and their batch indices")
    batch_indices = reshape(cast(batch_indices, INT64), boxes.shape[:1])
    assert_(
        (batch_indices >= 0) & (batch_indices < x.shape[0]),
        "the batch index of a box is out of range; check the inputs.",
    )
    return batch_indices


@composite
def roi_align(
    x: Value,
    boxes: Value,
    batch_indices: Value,
    *,
    shape: Sequence[int],
    samples: int = 0,
    half_pixel: bool = False,
    mode: modes.RoiPooling = "avg",
) -> Value:
    """Divide each box into bins of `shape`, and pool `samples` x `samples` bilinear samples each.

    With `samples=0`, a bin gets about one sample per pixel. `mode="max"` takes the largest
    weighted corner of any sample. Returns [boxes, channels, *shape].
    """
    check_mode("mode", mode, modes.RoiPooling)
    dtype, x = x.dtype, cast(x, dtypes.get_compute_dtype(x.dtype))
    batch_indices = reshape(_check_batch_indices(x, boxes, batch_indices), (boxes.shape[0], 1, 1))
    corners = cast(boxes, x.dtype) - 0.5 * half_pixel
    left, top, right, bottom = split(expand_dims(corners, 2), 1, 4)
    spans = [span if half_pixel else maximum(span, 1) for span in (bottom - top, right - left)]
    bins = [span / count for span, count in zip(spans, shape, strict=True)]
    rows, columns = (full_like(b, samples) if samples else ceil(b) for b in bins)
    counts = maximum(rows, 0) * maximum(columns, 0)
    combine = add if mode == "avg" else maximum

    def read_sample(sample_index: Value) -> Value:
        """Read one sample of every bin; `sample_index` is in row-major order."""
        row = floor(sample_index / maximum(columns, 1))
        offsets = ((row + 0.5) / rows, (sample_index - row * columns + 0.5) / columns)
        taps, inside = [], sample_index < counts
        for axis, (start, offset) in enumerate(zip((top, left), offsets)):
            first = along(iota(shape[axis], x.dtype), axis, 2)
            coordinate, dim = start + (first + offset) * bins[axis], x.shape[2 + axis]
            inside &= (coordinate >= -1) & (coordinate <= dim)
            taps.append(linear_taps(clamp(coordinate, 0, dim - 1)))
        terms = weighted_cells(x, batch_indices, taps, zeros=False)
        return select(expand_dims(inside, -1), functools.reduce(combine, terms), 0)

    if samples:
        sample_indices = along(iota(samples**2, x.dtype), 0, 4)
        total = reduce(read_sample(sample_indices), "sum" if mode == "avg" else "max", 0)
    else:
        assert_(is_finite(counts), "a box is not finite; check the inputs.")
        max_count = reduce(counts, "max")

        def add_sample(counter: Value, total: Value) -> LoopBodyResult:
            sample_index = cast(counter + 1, x.dtype)
            is_active = expand_dims(sample_index < counts, -1)
            total = select(is_active, combine(total, read_sample(sample_index)), total)
            return LoopBodyResult([total], condition=sample_index + 1 < max_count)

        (total,) = loop(add_sample, [read_sample(scalar(0, x.dtype))], start=max_count > 1)
    if mode == "avg":
        total /= expand_dims(maximum(counts, 1), -1)
    return cast(move_axis(total, -1, 1), dtype)


def roi_max_pool(x: Value, boxes: Value, batch_indices: Value, shape: Sequence[int]) -> Value:
    """The maximum of each bin of each box, whose corners are rounded and inclusive.

    A bin outside the image gives 0. Returns [boxes, channels, *shape].
    """
    batch_indices = along(_check_batch_indices(x, boxes, batch_indices), 0, 3)
    rounded = round_away(cast(boxes, dtypes.get_compute_dtype(boxes.dtype)))
    left, top, right, bottom = split(expand_dims(rounded, 2), 1, 4)

    def get_bin_range(first: Value, last: Value, axis: int) -> tuple[Value, Value]:
        """Return the start and the length of each bin along `axis`, clamped to the image."""
        width = maximum(last - first + 1, 1) / shape[axis]
        bins = along(iota(shape[axis], width.dtype), axis, 2)
        edges = (floor(bins * width) + first, ceil((bins + 1) * width) + first)
        clamped = [select(edge > 0, minimum(edge, x.shape[2 + axis]), 0) for edge in edges]
        return cast(clamped[0], INT64), cast(clamped[1] - clamped[0], INT64)

    (row, height), (column, width) = get_bin_range(top, bottom, 0), get_bin_range(left, right, 1)
    areas = maximum(height, 0) * maximum(width, 0)
    max_area, width = reduce(areas, "max"), maximum(width, 1)

    def read_pixel(counter: Value, maxima: Value) -> LoopBodyResult:
        """Read the next pixel of every bin. An exhausted bin reads its last pixel again."""
        pixel_index = minimum(counter, areas - 1)
        row_offset = floor_div(pixel_index, width)
        pixel = [row + row_offset, column + pixel_index - row_offset * width]
        maxima = maximum(maxima, read_cells(x, batch_indices, pixel, zeros=False))
        return LoopBodyResult([maxima], condition=counter + 1 < max_area)

    lowest = full((*areas.shape, x.shape[1]), -float("inf"), x.dtype)
    (maxima,) = loop(read_pixel, [lowest], start=max_area > 0)
    return move_axis(select(expand_dims(areas, -1) > 0, maxima, 0), -1, 1)


def deform_conv(
    x: Value,
    weight: Value,
    offsets: Value,
    mask: Value | None = None,
    *,
    strides: Sequence[int],
    dilations: Sequence[int],
    padding: Sequence[Sequence[Dim]],
    groups: int = 1,
    offset_groups: int = 1,
    sharp_edges: bool = False,
) -> Value:
    """Convolution whose taps are shifted by `offsets`, sampled linearly, and scaled by `mask`.

    `offsets` are [batch, offset_groups * window size * spatial rank, *output], and `mask` is
    [batch, offset_groups * window size, *output]. Samples are zero-padded; with `sharp_edges`
    a sample is 0 outside [0, dim), and inside that range it repeats the last pixel.
    """
    dtype, compute_dtype = x.dtype, dtypes.get_compute_dtype(x.dtype)
    (batch, channels, *spatial), (filters, depth, *window) = x.shape, weight.shape
    rank, window_size, image_count = len(spatial), product(window), batch * offset_groups
    window_extents = extents(window, tuple(dilations))
    output_dims = [
        (dim + before + after - extent) // stride + 1
        for dim, (before, after), extent, stride in zip(spatial, padding, window_extents, strides)
    ]
    unify_shapes(
        offsets.shape,
        (batch, offset_groups * window_size * rank, *output_dims),
        "the offsets and the output shape",
    )
    offsets = reshape(cast(offsets, compute_dtype), (image_count, *window, rank, *output_dims))
    coordinates = []
    for axis, offset in enumerate(unstack(offsets, 1 + rank)):
        window_offset = along(iota(window[axis], compute_dtype), axis, 2 * rank) * dilations[axis]
        start = along(iota(output_dims[axis], compute_dtype), axis, rank) * strides[axis]
        coordinates.append(offset + (window_offset + start - padding[axis][0]))
    images = reshape(cast(x, compute_dtype), (image_count, channels // offset_groups, *spatial))
    batch_indices = along(iota(image_count), 0, 1 + 2 * rank)
    samples = sample_linear(images, batch_indices, coordinates, zeros=not sharp_edges)
    for coordinate, dim in zip(coordinates, spatial) if sharp_edges else ():
        samples = select(expand_dims((coordinate >= 0) & (coordinate < dim), -1), samples, 0)
    if mask is not None:
        samples *= reshape(cast(mask, compute_dtype), (*samples.shape[:-1], 1))
    columns = reshape(
        move_axis(samples, -1, 1), (batch, groups, depth * window_size, product(output_dims))
    )
    kernels = reshape(cast(weight, compute_dtype), (groups, filters // groups, depth * window_size))
    return cast(reshape(kernels @ columns, (batch, filters, *output_dims)), dtype)
