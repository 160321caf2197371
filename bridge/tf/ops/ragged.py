"""Ragged tensors as their components: flat values, and row splits for each ragged axis."""

from collections.abc import Sequence

from bridge.common import dims, ops
from bridge.common.dims import Dim
from bridge.common.frontend.registry import parse_choice
from bridge.common.ir.dtypes import INT32, INT64, DType, is_float
from bridge.common.ir.graph import Value
from bridge.tf.ops.attributes import expect_rank, replace_negative
from bridge.tf.ops.indexing import compute_id_bound, scatter
from bridge.tf.ops.segments import compute_run_offsets, count_bins, count_ids
from bridge.tf.registry import converts


def _compute_row_lengths(splits: Value, total: Dim) -> Value:
    splits = ops.cast(expect_rank(splits, 1, "the row splits"), INT64)
    lengths = ops.slice_axis(splits, 0, 1) - ops.slice_axis(splits, 0, None, -1)
    covered = ops.eq(ops.item(splits, 0, 0), 0) & ops.eq(ops.item(splits, 0, -1), total)
    message = "row splits must rise from 0 to the number of values; check the inputs."
    ops.assert_(ops.reduce(lengths >= 0, "all") & covered, message)
    return lengths


def _compute_coordinates(lengths: Value, total: Dim) -> tuple[Value, Value]:
    """Return the row and column index of each value."""
    ends = ops.cumulative(lengths, "sum", 0)
    rows = ops.cumulative(count_ids(ends, total, INT64), "sum", 0)
    return rows, compute_run_offsets(rows, lengths)


def _create_rows(lengths: Value) -> tuple[Value, Value, Value]:
    """Return the row splits for `lengths`, and the row and column index of each value."""
    splits = ops.cumulative(ops.pad(lengths, [(1, 0)]), "sum", 0)
    return splits, *_compute_coordinates(
        lengths, dims.maximum(ops.size_of(ops.item(splits, 0, -1)), 0)
    )


@converts("RaggedRange", outputs=("rt_nested_splits", "rt_dense_values"))
def convert_ragged_range(
    starts: Value, limits: Value, deltas: Value, *, T: DType = INT32, Tsplits: DType = INT64
) -> tuple[Value, Value]:
    operands = ops.broadcast_together(starts, limits, deltas)
    starts, limits, deltas = (ops.reshape(x, (x.size,)) for x in operands)
    ops.assert_(ops.ne(deltas, 0), "the step of a range must not be 0.")
    if is_float(starts.dtype):
        counts = ops.ceil((limits - starts) / deltas)
        ops.assert_(counts < 2.0**63, "(limits - starts) / deltas is NaN or too large.")
    else:
        counts = -ops.floor_div(starts - limits, deltas)
    splits, rows, columns = _create_rows(ops.maximum(ops.cast(counts, INT64), 0))
    steps = ops.cast(columns, starts.dtype) * ops.gather(deltas, rows)
    return ops.cast(splits, Tsplits), ops.gather(starts, rows) + steps


@converts(
    "RaggedGather",
    outputs=("output_nested_splits", "output_dense_values"),
    counts={"output_nested_splits": "OUTPUT_RAGGED_RANK"},
)
def convert_ragged_gather(*operands: Value, OUTPUT_RAGGED_RANK: int) -> list[Value]:
    *nested, values, indices = operands
    results = [
        ops.iota(dims.product(indices.shape[:axis]) + 1) * indices.shape[axis]
        for axis in range(1, indices.rank)
    ]
    selected = ops.reshape(indices, (indices.size,))
    for splits, total in zip(nested, _count_partitioned(nested, values)):
        lengths = ops.gather(_compute_row_lengths(splits, total), selected, indexing="strict")
        new_splits, rows, columns = _create_rows(lengths)
        selected = ops.gather(ops.cast(ops.gather(splits, selected), INT64), rows) + columns
        results.append(new_splits)
    results = results[len(results) - OUTPUT_RAGGED_RANK :]
    return [*(ops.cast(x, nested[0].dtype) for x in results), ops.gather(values, selected)]


def _count_partitioned(nested: Sequence[Value], values: Value) -> list[Dim]:
    """Return the number of elements that each level of `nested` partitions."""
    return [*(splits.shape[0] - 1 for splits in nested[1:]), values.shape[0]]


class _DenseCoordinates:
    """The coordinates of each value in the bounding dense tensor, built axis by axis."""

    def __init__(self, count: Dim) -> None:
        self.shape, self.coordinates = [count], [ops.iota(count)]

    def _add_axis(self, lengths: Value, rows: Value, columns: Value) -> None:
        self.shape.append(compute_id_bound(lengths - 1))
        self.coordinates = [*(ops.gather(x, rows) for x in self.coordinates), columns]

    def add_row_ids(self, rows: Value) -> None:
        rows, count = ops.cast(rows, INT64), self.coordinates[0].shape[0]
        ordered = (rows >= ops.pad(rows, [(1, -1)])) & (rows < count)
        ops.assert_(ordered, "row ids must be sorted and in range; check the inputs.")
        lengths = count_ids(rows, count, INT64)
        self._add_axis(lengths, rows, compute_run_offsets(rows, lengths))

    @classmethod
    def from_splits(cls, nested: Sequence[Value], values: Value) -> _DenseCoordinates:
        positions = cls(dims.maximum(nested[0].shape[0] - 1, 0))
        for splits, total in zip(nested, _count_partitioned(nested, values)):
            lengths = _compute_row_lengths(splits, total)
            positions._add_axis(lengths, *_compute_coordinates(lengths, total))
        return positions


@converts("RaggedTensorToTensor")
def convert_ragged_tensor_to_tensor(
    shape: Value,
    values: Value,
    default: Value,
    *partitions: Value,
    row_partition_types: tuple[str, ...],
) -> Value:
    """A dimension of -1, or a scalar `shape`, takes the bounding dimension."""
    first, *others = row_partition_types
    by_ids = parse_choice(
        "row_partition_types", first, {"FIRST_DIM_SIZE": True, "ROW_SPLITS": False}
    )
    for kind in others:
        parse_choice("row_partition_types", kind, {"VALUE_ROWIDS" if by_ids else first: None})
    if by_ids:
        positions = _DenseCoordinates(dims.maximum(ops.size_of(partitions[0]), 0))
        for rows in partitions[1:]:
            positions.add_row_ids(rows)
    else:
        positions = _DenseCoordinates.from_splits(partitions, values)
    bounding_shape = (*positions.shape, *values.shape[1:])
    requested = ops.sizes_of(shape) if shape.rank else (-1,) * len(bounding_shape)
    result = [replace_negative(a, b) for a, b in zip(requested, bounding_shape, strict=True)]
    indices = ops.stack(positions.coordinates, 1)
    return scatter(ops.broadcast_to(default, result), indices, values, "replace", "drop")


@converts("RaggedTensorToSparse", outputs=("sparse_indices", "sparse_values", "sparse_dense_shape"))
def convert_ragged_tensor_to_sparse(*operands: Value) -> tuple[Value, ...]:
    *nested, values = operands
    positions = _DenseCoordinates.from_splits(nested, values)
    coordinates = [
        *(ops.along(x, 0, values.rank) for x in positions.coordinates),
        *(ops.coordinates(values.shape, axis) for axis in range(1, values.rank)),
    ]
    indices = ops.stack(ops.broadcast_together(*coordinates), -1)
    return (
        ops.reshape(indices, (values.size, len(coordinates))),
        ops.reshape(values, (values.size,)),
        ops.dims_to_tensor((*positions.shape, *values.shape[1:])),
    )


@converts("RaggedBincount")
def convert_ragged_bincount(
    splits: Value, ids: Value, size: Value, weights: Value, *, binary_output: bool = False
) -> Value:
    lengths = _compute_row_lengths(splits, ids.size)
    shape, rows = (lengths.shape[0], ops.size_of(size)), _compute_coordinates(lengths, ids.size)[0]
    return count_bins(shape, ops.reshape(ids, (ids.size,)), rows, weights, binary_output)
