"""Decompositions of sorting and of the primitives with data-dependent dimensions.

Each computes a result at the dimension's upper bound and a count, then slices to that count.
They take operands and attributes as the functions in `decompositions` do.
"""

import math

import numpy as np

from bridge.backends.op_table import OpTable
from bridge.backends.protocol import Rewrite
from bridge.common import dims, ops
from bridge.common.dims import Dim
from bridge.common.ir import dtypes, modes
from bridge.common.ir.dtypes import BOOL, INT32, INT64
from bridge.common.ir.graph import Value

_MAX_SORT_LEVELS = 31  # of a sorting network, whose indices are int32


def decompose_arg_reduce(
    x: Value, *, kind: modes.ArgReduceKind, axis: int, keepdims: bool
) -> Value:
    """Take the lowest index whose element is the extremum or NaN."""
    x = ops.cast(x, dtypes.get_compute_dtype(x.dtype))
    is_extreme = ops.eq(x, ops.reduce(x, kind, axis, keepdims=True))
    is_extreme = is_extreme | ops.ne(x, x) if dtypes.is_float(x.dtype) else is_extreme
    index = ops.along(ops.iota(x.shape[axis]), axis, x.rank)
    return ops.reduce(ops.select(is_extreme, index, x.shape[axis]), "min", axis, keepdims)


def decompose_argsort(x: Value, *, axis: int, descending: bool) -> Value:
    """Sort with a bitonic network. All comparators have one direction, so it needs no padding."""
    length, x = x.shape[axis], ops.cast(x, dtypes.get_compute_dtype(x.dtype))
    max_length = min(dims.get_upper_bound(length), 2**_MAX_SORT_LEVELS)
    levels = range(1, int(max(max_length - 1, 1)).bit_length() + 1)
    masks = [mask for k in levels for mask in (2**k - 1, *(2**j for j in range(k - 2, -1, -1)))]
    stage_count = sum(k * dims.indicator_le(2 ** (k - 1) + 1, length) for k in levels)

    def is_ordered_before(a: Value, b: Value) -> Value:
        a, b = (b, a) if descending else (a, b)
        return (a < b) | (ops.eq(a, a) & ops.ne(b, b)) if dtypes.is_float(x.dtype) else a < b

    def compare_and_swap(counter: Value, keys: Value, order: Value) -> ops.LoopBodyResult:
        index = ops.iota(length, INT32)
        partner = index ^ ops.gather(ops.constant(masks, INT32), counter)
        partner = ops.select(partner < length, partner, index)
        other_keys, other_order = (ops.gather(value, partner, axis) for value in (keys, order))
        is_partner_first = is_ordered_before(other_keys, keys) | (
            ~is_ordered_before(keys, other_keys) & (other_order < order)
        )
        swap = is_partner_first ^ ops.along(partner < index, axis, x.rank)
        return ops.LoopBodyResult(
            [ops.select(swap, other_keys, keys), ops.select(swap, other_order, order)]
        )

    initial_order = ops.coordinates(x.shape, axis, INT32)
    _, order = ops.loop(compare_and_swap, [x, initial_order], count=stage_count)
    return ops.cast(order, INT64)


def decompose_nonzero(x: Value) -> Value:
    total = x.size
    flags = ops.cast(ops.reshape(x, (total,)), INT64)
    output_indices = ops.expand_dims(ops.cumulative(flags, "sum", 0) * flags - 1, 1)
    flat_indices = ops.scatter_nd(ops.full((total,), 0, INT64), output_indices, ops.iota(total))
    strides = [dims.maximum(dims.product(x.shape[axis + 1 :]), 1) for axis in range(x.rank)]
    lengths = [dims.maximum(dim, 1) for dim in x.shape]
    rows = ops.expand_dims(flat_indices, 1) / ops.dims_to_tensor(strides)
    rows = ops.rem(rows, ops.dims_to_tensor(lengths)) if x.rank > 1 else rows
    count = dims.clamp(ops.size_of(ops.reduce(flags, "sum")), 0, total)
    return ops.narrow(rows, 0, 0, count)


def decompose_unique(x: Value, *, sort: bool) -> tuple[Value, ...]:
    length, width = x.shape[0], dims.product(x.shape[1:])
    rows = ops.reshape(x, (length, width))
    rows = ops.cast(rows, INT32) if x.dtype == BOOL else rows

    def sort_by_column(counter: Value, order: Value) -> ops.LoopBodyResult:
        column = ops.gather(ops.gather(rows, width - 1 - counter, 1), order)
        return ops.LoopBodyResult([ops.gather(order, ops.argsort(column))])

    index = ops.iota(length)
    if width == 1:
        order = ops.argsort(ops.reshape(rows, (length,)))
    else:  # stable sorts, from the last column to the first
        (order,) = ops.loop(sort_by_column, [index], count=width)
    ordered = ops.gather(rows, order)
    differs_from_previous = ops.reduce(ops.ne(ordered, ops.gather(ordered, index - 1)), "any", 1)
    starts = differs_from_previous | ops.eq(index, 0)
    inverse = _scatter_vector(ops.cumulative(ops.cast(starts, INT64), "sum", 0) - 1, order)
    group_offsets = ops.squeeze(decompose_nonzero(starts), 1)
    first = ops.gather(order, group_offsets)
    group_ends = ops.pad(group_offsets, [(-1, 1)], ops.scalar(length, INT64))
    counts = ops.reshape(group_ends, group_offsets.shape) - group_offsets
    if not sort:
        group_order = ops.argsort(first)  # by first occurrence
        first, counts = ops.gather(first, group_order), ops.gather(counts, group_order)
        inverse = ops.gather(_scatter_vector(ops.iota(group_order.shape[0]), group_order), inverse)
    return ops.gather(x, first), first, inverse, counts


def _scatter_vector(items: Value, order: Value) -> Value:
    """Return the vector that has `items[i]` at index `order[i]`."""
    return ops.scatter_nd(ops.full_like(items, 0), ops.expand_dims(order, 1), items)


def decompose_non_max_suppression(
    boxes: Value, scores: Value, iou_threshold: Value, score_threshold: Value, *, most: Dim
) -> Value:
    """Select the best remaining box in each iteration, for all batch items and classes at once."""
    batch, class_count, box_count = scores.shape
    most = dims.clamp(most, 0, box_count)
    boxes = ops.cast(boxes, dtypes.get_compute_dtype(boxes.dtype))
    boxes = ops.reshape(boxes, (batch, box_count, 4))
    y1, x1, y2, x2 = ops.unstack(boxes, 2)
    edges = [ops.minimum(y1, y2), ops.minimum(x1, x2), ops.maximum(y1, y2), ops.maximum(x1, x2)]
    table = ops.stack([*edges, (edges[2] - edges[0]) * (edges[3] - edges[1])], 2)
    all_boxes = ops.unstack(ops.expand_dims(table, 1), 3)

    def select_best_box(counter: Value, is_candidate: Value, selected: Value) -> ops.LoopBodyResult:
        candidate_scores = ops.select(is_candidate, scores, -math.inf)
        best = decompose_arg_reduce(candidate_scores, kind="max", axis=2, keepdims=True)
        selected_index = ops.select(ops.reduce(is_candidate, "any", 2, keepdims=True), best, -1)
        best_box = ops.unstack(ops.gather(table, best, 1, batch_dims=1), 3)
        height, width = (
            ops.maximum(
                ops.minimum(best_box[i + 2], all_boxes[i + 2])
                - ops.maximum(best_box[i], all_boxes[i]),
                0,
            )
            for i in (0, 1)
        )
        intersection = height * width
        is_suppressed = intersection / (best_box[4] + all_boxes[4] - intersection) > ops.cast(
            iou_threshold, boxes.dtype
        )
        is_candidate = is_candidate & ~is_suppressed & ops.ne(ops.iota(box_count), best)
        selected = ops.select(ops.eq(ops.iota(most), counter), selected_index, selected)
        return ops.LoopBodyResult(
            [is_candidate, selected], condition=ops.reduce(is_candidate, "any")
        )

    if most == 0:
        return ops.constant(np.empty((0, 3), INT64))
    _, selected = ops.loop(
        select_best_box,
        [scores > score_threshold, ops.full((batch, class_count, most), -1, INT64)],
        count=most,
    )
    coordinates = decompose_nonzero(selected >= 0)
    return ops.concat(
        [
            ops.narrow(coordinates, 1, 0, 2),
            ops.expand_dims(ops.gather_nd(selected, coordinates), 1),
        ],
        1,
    )


# The ops whose result dimensions depend on the data.
DATA_DEPENDENT_DECOMPOSITIONS = OpTable[Rewrite](
    {
        ops.Nonzero: decompose_nonzero,
        ops.Unique: decompose_unique,
        ops.NonMaxSuppression: decompose_non_max_suppression,
    }
)
