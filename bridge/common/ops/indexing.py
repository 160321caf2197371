"""Gather and scatter at data-dependent indices.

`indexing` defines the behavior of an index outside [0, dim):

- "clamp": a gather reads the nearest end, and "drop": a scatter skips the write;
- "strict": the run fails;
- "wrap": [-dim, 0) counts from the end, and the run fails beyond that.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from bridge.common import dims
from bridge.common.dims import Dim
from bridge.common.errors import BridgeError, ShapeError
from bridge.common.ir import modes
from bridge.common.ir.builder import emit
from bridge.common.ir.composite import composite
from bridge.common.ir.constraints import require, unify_shapes
from bridge.common.ir.dtypes import INT32, INT64, Array, DType, is_integer
from bridge.common.ir.graph import Node, Value
from bridge.common.ir.modes import check_mode
from bridge.common.ir.op import Op
from bridge.common.ir.types import TensorType, format_shape, normalize_axis, replace_dim
from bridge.common.ops.casting import cast
from bridge.common.ops.checks import assert_
from bridge.common.ops.creation import dims_to_tensor, iota
from bridge.common.ops.elementwise import eq, select
from bridge.common.ops.mathematics import floor_mod
from bridge.common.ops.shaping import (
    along,
    broadcast_to,
    concat,
    expand_dims,
    full,
    move_axis,
    squeeze,
    stack,
    transpose,
)
from bridge.common.ops.slicing import split

_COMBINERS = {"add": np.add, "mul": np.multiply, "min": np.minimum, "max": np.maximum}


def _format_range_error(indexed_dims: Sequence[Dim]) -> str:
    axes = (
        f"an axis of size {indexed_dims[0]}"
        if len(indexed_dims) == 1
        else f"axes of {format_shape(indexed_dims)}"
    )
    return (
        f"an index is out of range for {axes}. "
        "Check that ids lie inside their table, and that no input is longer than the model allows."
    )


class Indexed(Op, abstract=True):
    """An op whose second operand, int32 or int64, indexes its first."""

    indexing: modes.GatherIndexing | modes.ScatterIndexing

    def get_indexed_dims(self, shape: Sequence[Dim], indices: Sequence[Dim]) -> Sequence[Dim]:
        """Return the dimensions of `shape` that indices of shape `indices` address."""
        return shape[: int(indices[-1])]

    def normalize_indices(self, x: Array, indices: Array) -> Array:
        """Apply `indexing`: wrap negative indices, then clamp, keep or reject invalid ones."""
        indexed_dims = self.get_indexed_dims(x.shape, indices.shape)
        limit = np.array(indexed_dims[0] if len(indexed_dims) == 1 else indexed_dims, np.int64)
        if self.indexing == "wrap":
            indices = np.where(indices < 0, indices + limit, indices)
        is_out_of_range = (indices < 0) | (indices >= limit)
        if self.indexing != "drop" and is_out_of_range.any():
            if self.indexing != "clamp" or not limit.all():
                raise BridgeError(_format_range_error(indexed_dims))
            return np.clip(indices, 0, limit - 1)
        return indices

    def propagate(self, x: Array, indices: Array, *updates: Array) -> Any:
        if not all(isinstance(index, int) for index in indices.flat):
            return None
        try:
            return self.evaluate(x, indices.astype(np.int64), *updates)
        except BridgeError:
            return None

    def can_fail(self, node: Node) -> bool:
        return self.indexing in ("strict", "wrap")

    def guard(self, x: Value, indices: Value, *updates: Value) -> Value:
        indexed_dims = self.get_indexed_dims(x.shape, indices.shape)
        limit = dims_to_tensor(indexed_dims, indices.dtype, () if len(indexed_dims) == 1 else None)
        if self.indexing == "wrap":
            indices = select(indices < 0, indices + limit, indices)
        assert_((indices >= 0) & (indices < limit), _format_range_error(indexed_dims))
        unchecked_op = type(self)(**{**vars(self), "indexing": "drop" if updates else "clamp"})
        return emit(unchecked_op, x, indices, *updates)


def _as_indices(indices: Value) -> Value:
    if not is_integer(indices.dtype):
        raise ShapeError(f"indices must be integers, but are {indices}.")
    return indices if indices.dtype == INT32 else cast(indices, INT64)


class Gather(Indexed):
    """`numpy.take`: the axes of the indices replace `axis`."""

    axis: int

    moves_elements = True

    def get_indexed_dims(self, shape: Sequence[Dim], indices: Sequence[Dim]) -> Sequence[Dim]:
        return [shape[self.axis]]

    def infer(self, x: TensorType, indices: TensorType) -> TensorType:
        check_mode("indexing", self.indexing, modes.GatherIndexing)
        return TensorType(x.dtype, replace_dim(x.shape, self.axis, *indices.shape))

    def evaluate(self, x: Array, indices: Array) -> Any:
        return np.take(x, self.normalize_indices(x, indices), self.axis)


def gather(
    x: Value,
    indices: Value,
    axis: int = 0,
    *,
    indexing: modes.GatherIndexing = "clamp",
    batch_dims: int = 0,
) -> Value:
    """Take along `axis`. The first `batch_dims` axes of `x` and `indices` are batch axes."""
    axis, indices = normalize_axis(axis, x.rank), _as_indices(indices)
    if not batch_dims:
        return emit(Gather(axis=axis, indexing=indexing), x, indices)
    transposed = move_axis(x, axis, batch_dims)
    gathered = gather_nd(
        transposed, expand_dims(indices, -1), indexing=indexing, batch_dims=batch_dims
    )
    batch_axes, index_axes = range(batch_dims), range(batch_dims, indices.rank)
    middle_axes = range(indices.rank, indices.rank + axis - batch_dims)
    return transpose(
        gathered, [*batch_axes, *middle_axes, *index_axes, *range(middle_axes.stop, gathered.rank)]
    )


def _get_index_depth(x: TensorType, indices: TensorType) -> int:
    if not indices.rank or not 0 < indices.shape[-1] <= x.rank:
        raise ShapeError(
            f"the last dimension of the indices {indices} must be between 1 and the rank of {x}."
        )
    return int(indices.shape[-1])


class GatherNd(Indexed):
    """Each vector on the last axis of the indices is a coordinate on the leading axes."""

    def infer(self, x: TensorType, indices: TensorType) -> TensorType:
        check_mode("indexing", self.indexing, modes.GatherIndexing)
        return x.with_shape(indices.shape[:-1] + x.shape[_get_index_depth(x, indices) :])

    def evaluate(self, x: Array, indices: Array) -> Any:
        return x[tuple(np.moveaxis(self.normalize_indices(x, indices), -1, 0))]


def coordinates(shape: Sequence[Dim], axis: int, dtype: DType = INT64) -> Value:
    """A tensor of `shape` that holds each element's index along `axis`."""
    return broadcast_to(along(iota(shape[axis], dtype), axis, len(shape)), shape)


def gather_nd(
    x: Value, indices: Value, *, indexing: modes.GatherIndexing = "clamp", batch_dims: int = 0
) -> Value:
    indices = _as_indices(indices)
    if batch_dims:
        unify_shapes(x.shape[:batch_dims], indices.shape[:batch_dims], "the batch axes")
        shape = (*indices.shape[:-1], 1)
        batch = [coordinates(shape, axis, indices.dtype) for axis in range(batch_dims)]
        indices = concat([*batch, indices], -1)
    if indices.shape[-1:] == (0,):
        return broadcast_to(x, indices.shape[:-1] + x.shape)
    return emit(GatherNd(indexing=indexing), x, indices)


class ScatterNd(Indexed):
    """Write updates where `gather_nd` would read them.

    `combine` is "replace", "add", "mul", "min" or "max". Of two writes that replace one element,
    the interpreter keeps the later; a target may keep either.
    """

    combine: modes.ScatterCombine

    def infer(self, x: TensorType, indices: TensorType, updates: TensorType) -> TensorType:
        check_mode("indexing", self.indexing, modes.ScatterIndexing)
        check_mode("combine", self.combine, modes.ScatterCombine)
        if updates.dtype != x.dtype:
            raise ShapeError(f"{updates} cannot be written into {x}.")
        expected = indices.shape[:-1] + x.shape[_get_index_depth(x, indices) :]
        unify_shapes(updates.shape, expected, "the updates and the indexed slices")
        return x

    def propagate(self, x: Array, indices: Array, *updates: Array) -> Any:
        is_known = None not in [*x.flat, *updates[0].flat]
        is_exact = self.combine == "replace" or (is_known and self.combine in ("add", "mul"))
        return super().propagate(x, indices, *updates) if is_exact else None

    def evaluate(self, x: Array, indices: Array, updates: Array) -> Array:
        depth = indices.shape[-1]
        index_vectors = self.normalize_indices(x, indices).reshape(-1, depth)
        is_in_range = ((index_vectors >= 0) & (index_vectors < x.shape[:depth])).all(-1)
        rows = updates.reshape(len(index_vectors), *x.shape[depth:])[is_in_range]
        result, index = x.copy(), tuple(index_vectors[is_in_range].T)
        if self.combine == "replace":
            result[index] = rows
        else:
            _COMBINERS[self.combine].at(result, index, rows)
        return result


def scatter_nd(
    x: Value,
    indices: Value,
    updates: Value,
    *,
    combine: modes.ScatterCombine = "replace",
    indexing: modes.ScatterIndexing = "drop",
) -> Value:
    indices = _as_indices(indices)
    if indices.shape[-1:] == (0,):  # every update covers the whole tensor
        zeros = full((*indices.shape[:-1], 1), 0, indices.dtype)
        return squeeze(scatter_nd(expand_dims(x, 0), zeros, updates, combine=combine), 0)
    return emit(ScatterNd(combine=combine, indexing=indexing), x, indices, updates)


def _build_element_coordinates(x: Value, indices: Value, axis: int) -> Value:
    if indices.rank != x.rank:
        raise ShapeError(f"the indices {indices} must have the rank of {x}.")
    indices, axis = _as_indices(indices), normalize_axis(axis, x.rank)
    parts = []
    for other, (count, dim) in enumerate(zip(indices.shape, x.shape)):
        if other != axis:
            require(count, "<=", dim, f"the indices {indices} exceed the shape of {x}")
        parts.append(indices if other == axis else coordinates(indices.shape, other, indices.dtype))
    return stack(parts, -1)


@composite
def gather_elements(
    x: Value, indices: Value, *, axis: int, indexing: modes.GatherIndexing = "clamp"
) -> Value:
    """`numpy.take_along_axis` without broadcasting: the result has the shape of the indices."""
    return gather_nd(x, _build_element_coordinates(x, indices, axis), indexing=indexing)


@composite
def scatter_elements(
    x: Value,
    indices: Value,
    updates: Value,
    *,
    axis: int,
    combine: modes.ScatterCombine = "replace",
    indexing: modes.ScatterIndexing = "drop",
) -> Value:
    """Write updates where `gather_elements` would read them."""
    index_vectors = _build_element_coordinates(x, indices, axis)
    return scatter_nd(x, index_vectors, updates, combine=combine, indexing=indexing)


@composite(adds_axis=True)
def one_hot(indices: Value, on: Value, off: Value, *, depth: Dim, axis: int) -> Value:
    """A new axis of `depth` at `axis`: `on` at the index, and only `off` for one out of range."""
    require(0, "<=", depth, "the depth of a one-hot axis must not be negative")
    indices = _as_indices(indices)
    classes = along(iota(depth, indices.dtype), axis, indices.rank + 1)
    return select(eq(expand_dims(indices, axis), classes), on, off)


def reverse_sequences(x: Value, lengths: Value, *, time_axis: int, batch_axis: int) -> Value:
    """Reverse the first `lengths[b]` steps of each sequence, and leave the rest unchanged."""
    x = transpose(x, order := _move_axes_first(x.rank, batch_axis, time_axis))
    steps, ends = iota(x.shape[1]), expand_dims(cast(lengths, INT64), 1)
    gathered = gather(x, select(steps < ends, ends - 1 - steps, steps), 1, batch_dims=1)
    return transpose(gathered, [order.index(axis) for axis in range(x.rank)])


def _move_axes_first(rank: int, *axes: int) -> list[int]:
    first = [normalize_axis(axis, rank) for axis in axes]
    return first + [axis for axis in range(rank) if axis not in first]


def grid(rows: Dim, columns: Dim, dtype: DType = INT64) -> tuple[Value, Value]:
    """The row and column indices of a matrix, as tensors that broadcast to it."""
    return expand_dims(iota(rows, dtype), 1), iota(columns, dtype)


def roll(x: Value, shift: Dim, axis: int) -> Value:
    """`numpy.roll`: shift the elements cyclically along `axis`."""
    length = x.shape[normalize_axis(axis, x.rank)]
    if isinstance(length, int) and isinstance(shift, int):
        offset = shift % max(length, 1)
        return concat(split(x, axis, [length - offset, offset])[::-1], axis)
    return gather(x, floor_mod(iota(length) - shift, dims.maximum(length, 1)), axis)
