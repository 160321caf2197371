"""Gathers and scatters. As in TensorFlow's CPU kernels, an index out of range is an error."""

from typing import Literal

from bridge.common import dims, limits, ops
from bridge.common.dims import Dim
from bridge.common.frontend.registry import parse_choice
from bridge.common.ir.dtypes import BOOL, INT32, INT64, DType, is_complex, is_float
from bridge.common.ir.graph import Value
from bridge.common.ir.modes import ScatterCombine, ScatterIndexing
from bridge.common.ir.types import normalize_axis
from bridge.tf.ops.attributes import expect_rank, read_count
from bridge.tf.ops.complex_numbers import ComplexParts, apply_to_pairs
from bridge.tf.ops.elementwise import convert_select_v2
from bridge.tf.registry import converts

type Combine = ScatterCombine | Literal["sub"]


def _should_ignore_bad_indices(policy: str) -> bool:
    choices = {"": False, "DEFAULT": False, "ERROR": False, "IGNORE": True}
    return parse_choice("bad_indices_policy", policy, choices)


@converts("Gather")
def convert_gather(x: Value, indices: Value, *, validate_indices: bool = True) -> Value:
    return ops.gather(x, indices, indexing="strict")


@converts("GatherV2")
def convert_gather_v2(x: Value, indices: Value, axis: Value, *, batch_dims: int = 0) -> Value:
    batch_dims += indices.rank if batch_dims < 0 else 0
    index = ops.int_of(axis, "the axis")
    return ops.gather(x, indices, index, indexing="strict", batch_dims=batch_dims)


def _is_in_range(x: Value, positions: Value) -> Value:
    limits = ops.dims_to_tensor(x.shape[: int(positions.shape[-1])])
    positions = ops.cast(positions, INT64)
    return ops.reduce((positions >= 0) & (positions < limits), "all", -1)


def _require_nonempty_slices(x: Value, indices: Value) -> None:
    """TensorFlow rejects any index into an empty tensor, even if only the slices are empty."""
    if indices.rank and isinstance(depth := indices.shape[-1], int):
        has_indices = dims.minimum(dims.product(indices.shape[:-1]), 1)
        for dim in x.shape[depth:]:
            ops.require(has_indices, "<=", dim, "indices must be empty if the indexed tensor is")


@converts("GatherNd")
def convert_gather_nd(x: Value, indices: Value, *, bad_indices_policy: str = "") -> Value:
    _require_nonempty_slices(x, indices)
    if not _should_ignore_bad_indices(bad_indices_policy):
        return ops.gather_nd(x, indices, indexing="strict")
    gathered = ops.gather_nd(x, indices)
    is_in_range = expand_to_rank(_is_in_range(x, indices), gathered.rank)
    return convert_select_v2(is_in_range, gathered, ops.scalar(0, x.dtype))


def expand_to_rank(x: Value, rank: int) -> Value:
    """Append axes of dimension 1, so that `x` broadcasts along the leading axes."""
    return ops.expand_dims(x, range(x.rank, rank))


def scatter(
    x: Value, positions: Value, updates: Value, combine: Combine, indexing: ScatterIndexing
) -> Value:
    """`ops.scatter_nd` for any dtype; `combine` may also be "sub"."""
    if combine == "sub":
        combine, updates = "add", apply_to_pairs(ops.neg, updates)
    if x.dtype == BOOL and combine != "replace":
        x, updates = ops.cast(x, INT32), ops.cast(updates, INT32)
        return ops.cast(scatter(x, positions, updates, combine, indexing), BOOL)
    return apply_to_pairs(
        lambda x, rows: ops.scatter_nd(x, positions, rows, combine=combine, indexing=indexing),
        x,
        updates,
    )


def scatter_rows(
    x: Value,
    rows: Value,
    updates: Value,
    combine: Combine = "replace",
    indexing: ScatterIndexing = "drop",
) -> Value:
    return scatter(x, ops.expand_dims(rows, -1), updates, combine, indexing)


def _scatter_with_policy(
    x: Value, indices: Value, updates: Value, combine: Combine, policy: str
) -> Value:
    _require_nonempty_slices(x, indices)
    indexing: ScatterIndexing = "drop" if _should_ignore_bad_indices(policy) else "strict"
    if combine in ("min", "max") and is_float(x.dtype):  # the kernel skips a NaN update
        updates = ops.select(ops.is_nan(updates), ops.identity_of(combine, x.dtype), updates)
        return ops.select(ops.is_nan(x), x, scatter(x, indices, updates, combine, indexing))
    return scatter(x, indices, updates, combine, indexing)


@converts("ScatterNd")
def convert_scatter_nd(
    indices: Value, updates: Value, shape: Value, *, bad_indices_policy: str = ""
) -> Value:
    zeros = ops.full(ops.sizes_of(shape), 0, updates.dtype)
    return _scatter_with_policy(zeros, indices, updates, "add", bad_indices_policy)


def _register_tensor_scatter(names: str, combine: Combine) -> None:
    @converts(*names.split())
    def convert(x: Value, indices: Value, updates: Value, *, bad_indices_policy: str = "") -> Value:
        return _scatter_with_policy(x, indices, updates, combine, bad_indices_policy)


_register_tensor_scatter("TensorScatterUpdate", "replace")
_register_tensor_scatter("TensorScatterAdd ScatterNdNonAliasingAdd", "add")
_register_tensor_scatter("TensorScatterSub", "sub")
_register_tensor_scatter("TensorScatterMin", "min")
_register_tensor_scatter("TensorScatterMax", "max")


def _register_inplace_update(name: str, combine: Combine) -> None:
    @converts(name)
    def convert(x: Value, rows: Value, updates: Value) -> Value:
        """Row indices are taken modulo dimension 0."""
        return scatter_rows(x, ops.floor_mod(rows, x.shape[0]), updates, combine)


_register_inplace_update("InplaceUpdate", "replace")
_register_inplace_update("InplaceAdd", "add")
_register_inplace_update("InplaceSub", "sub")


@converts("OneHot")
def convert_one_hot(
    indices: Value, depth: Value, on: Value, off: Value, *, axis: int = -1
) -> Value:
    return ops.one_hot(indices, on, off, depth=read_count(depth, "depth"), axis=axis)


@converts("Where")
def convert_where(x: Value) -> Value:
    return ops.nonzero(~ComplexParts.from_value(x).is_zero() if is_complex(x.dtype) else x)


@converts("InvertPermutation")
def convert_invert_permutation(order: Value) -> Value:
    positions = ops.iota(expect_rank(order, 1).shape[0], order.dtype)
    inverse = scatter_rows(ops.full_like(order, -1), order, positions)
    ops.assert_(inverse >= 0, "the indices to invert are not a permutation; check the inputs.")
    return inverse


@converts("UnravelIndex")
def convert_unravel_index(indices: Value, shape_tensor: Value) -> Value:
    shape = [dims.maximum(dim, 0) for dim in ops.sizes_of(shape_tensor)]
    is_in_range = (indices >= 0) & (indices < dims.product(shape))
    ops.assert_(is_in_range, "an index lies outside the shape that it is unravelled in.")
    rows = []
    for dim in reversed(shape):
        rows.append(ops.rem(indices, dim))
        indices /= dim
    return ops.stack(rows[::-1])


def compute_id_bound(ids: Value) -> Dim:
    """Return the largest id plus 1, or 0 if `ids` is empty."""
    largest = ops.reduce(ops.pad(ops.reshape(ids, (ids.size,)), [(1, 0)], -1), "max")
    return dims.maximum(ops.size_of(largest + 1), 0)


def flatten_rows(ids: Value, data: Value) -> tuple[Value, Value]:
    """Flatten `ids` to a vector, and `data` to one row per id."""
    ops.unify_shapes(ids.shape, data.shape[: ids.rank], "the ids and the leading axes of the data")
    return ops.reshape(ids, (ids.size,)), ops.reshape(data, (ids.size, *data.shape[ids.rank :]))


@converts("DynamicPartition")
def convert_dynamic_partition(
    data: Value, partitions: Value, *, num_partitions: int
) -> list[Value]:
    limits.check_limit("the number of parts of a split", num_partitions, limits.MAX_SPLIT_PARTS)
    ids, rows = flatten_rows(partitions, data)
    is_in_range = (ids >= 0) & (ids < num_partitions)
    ops.assert_(is_in_range, f"a partition index is outside [0, {num_partitions}).")
    return [ops.compress(rows, ops.eq(ids, part), 0) for part in range(num_partitions)]


@converts("DynamicStitch", "ParallelDynamicStitch")
def convert_dynamic_stitch(*indices_and_data: Value) -> Value:
    """Of two rows with one index, the later wins."""
    count = len(indices_and_data) // 2
    pieces = map(flatten_rows, indices_and_data[:count], indices_and_data[count:])
    ids, rows = (ops.concat(parts, 0) for parts in zip(*pieces))
    total = ids.shape[0]
    unwritten = ops.full((compute_id_bound(ids),), 0, INT64)
    writers = scatter_rows(unwritten, ids, ops.iota(total) + 1, "max", "strict")
    return ops.gather(ops.pad(rows, [(1, 0)] + [(0, 0)] * (rows.rank - 1)), writers)


def _find_unique(x: Value, axis: Value | None, dtype: DType) -> tuple[Value, Value, Value]:
    axes = ops.ints_of(axis, "the axis") if axis else ()
    index = normalize_axis(axes[0], x.rank) if axes else expect_rank(x, 1).rank - 1
    distinct, _, inverse, counts = ops.unique(ops.move_axis(x, index, 0), sort=False)
    return ops.move_axis(distinct, 0, index), ops.cast(inverse, dtype), ops.cast(counts, dtype)


@converts("Unique", "UniqueV2", outputs=("y", "idx"))
def convert_unique(
    x: Value, axis: Value | None = None, *, out_idx: DType = INT32
) -> tuple[Value, ...]:
    return _find_unique(x, axis, out_idx)[:2]


@converts("UniqueWithCounts", "UniqueWithCountsV2", outputs=("y", "idx", "count"))
def convert_unique_with_counts(
    x: Value, axis: Value | None = None, *, out_idx: DType = INT32
) -> tuple[Value, ...]:
    return _find_unique(x, axis, out_idx)


@converts("ListDiff", outputs=("out", "idx"))
def convert_list_diff(x: Value, removed: Value, *, out_idx: DType = INT32) -> tuple[Value, Value]:
    matches = ops.eq(ops.expand_dims(expect_rank(x, 1), 1), expect_rank(removed, 1))
    indices = ops.squeeze(ops.nonzero(~ops.reduce(matches, "any", 1)), 1)
    return ops.gather(x, indices), ops.cast(indices, out_idx)
