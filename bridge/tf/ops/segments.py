"""Segment reductions, bincounts and histograms."""

from typing import Literal

from bridge.common import ops
from bridge.common.dims import Dim
from bridge.common.ir import dtypes
from bridge.common.ir.dtypes import FLOAT64, INT32, INT64, DType
from bridge.common.ir.graph import Value
from bridge.common.ir.modes import ReduceKind, ScatterCombine
from bridge.tf.ops.attributes import expect_rank, read_count
from bridge.tf.ops.complex_numbers import apply_to_pairs
from bridge.tf.ops.indexing import (
    compute_id_bound,
    expand_to_rank,
    flatten_rows,
    scatter,
    scatter_rows,
)
from bridge.tf.ops.reductions import reduce_real_or_complex
from bridge.tf.registry import converts

type _SegmentKind = ReduceKind | Literal["mean", "sqrt_n"]

_SCATTER_COMBINES: dict[ReduceKind, ScatterCombine] = {
    "sum": "add",
    "prod": "mul",
    "min": "min",
    "max": "max",
}
SPARSE_INDEX_ERROR = "a sparse index lies outside its dense shape."


def count_ids(ids: Value, count: Dim, dtype: DType) -> Value:
    """Count the occurrences of each id in [0, count)."""
    return scatter_rows(ops.full((count,), 0, dtype), ids, ops.full(ids.shape, 1, dtype), "add")


def compute_run_offsets(ids: Value, counts: Value) -> Value:
    """Return each element's index within its run, given sorted `ids` and their `counts`."""
    starts = ops.cumulative(counts, "sum", 0, exclusive=True)
    return ops.iota(ids.shape[0]) - ops.gather(starts, ids)


def reduce_segments(
    rows: Value, ids: Value, count: Dim, kind: ReduceKind, finite: bool = False
) -> Value:
    """Rows with an id out of range are dropped.

    With `finite`, min and max start at finite values.
    """

    def reduce(rows: Value, kind: ReduceKind) -> Value:
        if finite and kind in ("min", "max"):
            start = getattr(dtypes.get_numeric_info(rows.dtype), "max" if kind == "min" else "min")
        else:
            start = ops.identity_of(kind, rows.dtype)
        initial = ops.full((count, *rows.shape[1:]), start, rows.dtype)
        return scatter_rows(initial, ids, rows, _SCATTER_COMBINES[kind])

    return reduce_real_or_complex(rows, kind, reduce)


def _reduce_sorted_segments(
    rows: Value, ids: Value, count: Dim | None, kind: _SegmentKind
) -> Value:
    """An empty segment is 0, or 1 for a product."""
    ops.unify_shapes(ids.shape, rows.shape[:1], "the segment ids and the rows")
    count = compute_id_bound(ids) if count is None else count
    is_sorted = ids >= ops.pad(ids, [(1, -1)])
    ops.assert_(
        is_sorted & (ids < count), "segment ids must be sorted and in range; check the inputs."
    )
    if kind in ("sum", "prod"):
        return reduce_segments(rows, ids, count, kind)

    def reduce(rows: Value) -> Value:
        counts = expand_to_rank(count_ids(ids, count, INT32), rows.rank)
        if kind in ("min", "max"):
            return ops.select(counts > 0, reduce_segments(rows, ids, count, kind), 0)
        divisor = ops.cast(ops.maximum(counts, 1), rows.dtype)
        total = reduce_segments(rows, ids, count, "sum")
        return total / (divisor if kind == "mean" else ops.sqrt(divisor))

    return apply_to_pairs(reduce, rows)


def _register_sorted(name: str, kind: _SegmentKind) -> None:
    @converts(f"Segment{name}")
    def convert(data: Value, ids: Value) -> Value:
        return _reduce_sorted_segments(data, ids, None, kind)


def _register_unsorted(name: str, kind: ReduceKind) -> None:
    @converts(f"UnsortedSegment{name}")
    def convert(data: Value, ids: Value, num_segments: Value) -> Value:
        """Rows with a negative id are dropped."""
        (ids, rows), count = (
            flatten_rows(ids, data),
            read_count(num_segments, "the number of segments"),
        )
        ops.assert_(ids < count, "a segment id is not below the number of segments.")
        return reduce_segments(rows, ids, count, kind, finite=True)

    converts(f"Segment{name}V2")(convert)


def _register_sparse(name: str, kind: _SegmentKind) -> None:
    @converts(f"SparseSegment{name}", f"SparseSegment{name}WithNumSegments")
    def convert(
        data: Value, indices: Value, ids: Value, num_segments: Value | None = None
    ) -> Value:
        rows = ops.gather(data, indices, indexing="strict")
        count = None if num_segments is None else read_count(num_segments, "the number of segments")
        return _reduce_sorted_segments(rows, ids, count, kind)


for _kind in _SCATTER_COMBINES:
    _register_sorted(_kind.title(), _kind)
    _register_unsorted(_kind.title(), _kind)
_register_sorted("Mean", "mean")
_register_sparse("Sum", "sum")
_register_sparse("Mean", "mean")
_register_sparse("SqrtN", "sqrt_n")


def count_bins(
    shape: tuple[Dim, ...], ids: Value, rows: Value | None, weights: Value, binary: bool
) -> Value:
    """Sum `weights` per bin, or count if they are empty. Ids beyond the last bin are dropped."""
    ops.assert_(ids >= 0, "the values to count must not be negative; check the inputs.")
    if binary or weights.rank != ids.rank:
        ops.require(
            0 if binary else weights.size,
            "==",
            0,
            "weights must be empty or have the shape of the values",
        )
        weights = ops.full(ids.shape, 1, weights.dtype)
    elif weights.shape != ids.shape:  # empty, or one per id
        missing = ids.size - weights.size
        ops.require(
            weights.size * missing, "==", 0, "weights must be empty or have the shape of the values"
        )
        flat = ops.pad(ops.reshape(weights, (weights.size,)), [(0, missing)], 1)
        weights = ops.reshape(flat, ids.shape)
    indices = [ops.cast(ids, INT64)] if rows is None else [rows, ops.cast(ids, INT64)]
    zeros = ops.full(shape, 0, weights.dtype)
    return scatter(zeros, ops.stack(indices, -1), weights, "replace" if binary else "add", "drop")


@converts("Bincount")
def convert_bincount(ids: Value, size: Value, weights: Value) -> Value:
    return count_bins((read_count(size, "the number of bins"),), ids, None, weights, binary=False)


@converts("DenseBincount")
def convert_dense_bincount(
    ids: Value, size: Value, weights: Value, *, binary_output: bool = False
) -> Value:
    """Each row of a matrix is counted separately."""
    if ids.rank < 2:
        return count_bins(
            (read_count(size, "the number of bins"),), ids, None, weights, binary_output
        )
    rows = ops.coordinates(expect_rank(ids, 2).shape, 0)
    return count_bins(
        (ids.shape[0], read_count(size, "the number of bins")), ids, rows, weights, binary_output
    )


@converts("SparseBincount")
def convert_sparse_bincount(
    indices: Value,
    ids: Value,
    dense_shape: Value,
    size: Value,
    weights: Value,
    *,
    binary_output: bool = False,
) -> Value:
    ops.assert_((indices >= 0) & (indices < dense_shape), SPARSE_INDEX_ERROR)
    if dense_shape.shape == (1,):
        return count_bins(
            (read_count(size, "the number of bins"),), ids, None, weights, binary_output
        )
    shape = (ops.sizes_of(dense_shape)[0], read_count(size, "the number of bins"))
    return count_bins(shape, ids, ops.item(indices, 1, 0), weights, binary_output)


@converts("HistogramFixedWidth")
def convert_histogram_fixed_width(
    values: Value, bounds: Value, bins: Value, *, dtype: DType = INT32
) -> Value:
    """Values outside the bounds count in the first or the last bin."""
    count, (low, high) = ops.size_of(bins), ops.unstack(bounds)
    ops.assert_(low < high, "the range of a histogram must not be empty.")
    ops.require(1, "<=", count, "nbins must be positive")
    if dtypes.is_float(values.dtype):
        ops.assert_(ops.eq(values, values), "the values of a histogram contain NaN.")
    step = ops.cast(high, FLOAT64) / count - ops.cast(low, FLOAT64) / count
    ops.assert_(ops.is_finite(step), "the range of a histogram must be finite.")
    indices = ops.cast(ops.maximum(values, low) - low, FLOAT64) / step
    return count_ids(ops.cast(ops.minimum(indices, count - 1), INT64), count, dtype)
