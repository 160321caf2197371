"""Reading and writing rectangular slices of tensors."""

from collections.abc import Sequence
from typing import Any

from bridge.common import dims, limits
from bridge.common.dims import Dim, Shape, is_proven_le
from bridge.common.errors import ShapeError
from bridge.common.ir.builder import emit
from bridge.common.ir.constraints import require
from bridge.common.ir.dtypes import Array
from bridge.common.ir.graph import Value
from bridge.common.ir.types import TensorType, format_shape, normalize_axis, replace_dim
from bridge.common.ops.shaping import Movement, as_shape, reverse, squeeze

_END_SENTINEL = 2**31 - 1  # exporters write this, or more, for "to the end"


def make_slice_index(starts: Shape, counts: Sequence[Dim], steps: Sequence[int]) -> tuple[Any, ...]:
    """Build the NumPy index of a slice. Its ellipsis yields an array even at rank 0."""
    return (*(slice(a, a + n * step, step) for a, n, step in zip(starts, counts, steps)), ...)


class Slice(Movement):
    """On each axis, `sizes[i]` elements from `starts[i]` with the positive step `steps[i]`.

    The slice lies inside the operand. Where a size is 0, the start is ignored.
    """

    starts: Shape
    sizes: Shape
    steps: tuple[int, ...]

    def infer(self, x: TensorType) -> TensorType:
        ranks = {len(self.starts), len(self.sizes), len(self.steps)}
        if ranks != {x.rank} or min(self.steps, default=1) < 1:
            raise ShapeError(
                f"a slice of {x} needs a start, a size and a positive step for each axis, "
                f"but starts={self.starts}, sizes={self.sizes}, steps={self.steps}."
            )
        return TensorType(x.dtype, self.sizes)

    def evaluate(self, x: Array) -> Array:
        result: Array = x[make_slice_index(self.starts, self.sizes, self.steps)]
        return result

    def simplify(self, x: Value) -> Value | None:
        return x if self.sizes == x.shape else None


def slice_(x: Value, starts: Sequence[Dim], counts: Sequence[Dim]) -> Value:
    """Take `counts[i]` elements from `starts[i]` on each axis. The slice must lie inside `x`."""
    if not len(starts) == len(counts) == x.rank:
        raise ShapeError(
            f"a slice of {x} needs {x.rank} starts and sizes, "
            f"but got {len(starts)} and {len(counts)}."
        )
    message = f"a slice lies outside a tensor of shape {format_shape(x.shape)}"
    for start, count, dim in zip(starts, counts, x.shape):
        require(0, "<=", start, message)
        require(0, "<=", count, message)
        require(start + count, "<=", dim, message)
    return emit(Slice(starts=as_shape(starts), sizes=as_shape(counts), steps=(1,) * x.rank), x)


def narrow(x: Value, axis: int, start: Dim, count: Dim) -> Value:
    """Take `count` elements from `start` along `axis`. They must lie inside `x`."""
    axis = normalize_axis(axis, x.rank)
    return slice_(x, replace_dim((0,) * x.rank, axis, start), replace_dim(x.shape, axis, count))


def from_start(index: Dim, dim: Dim) -> Dim:
    """Normalize an `index` that counts from the end of `dim` if it is negative."""
    return index + dim * dims.indicator_le(index, -1)


def _resolve_slice(dim: Dim, start: Dim | None, stop: Dim | None, step: int) -> tuple[Dim, Dim]:
    """Return the first index and the length of a forward slice, with Python's clamping."""

    def resolve_index(index: Dim | None, default: Dim) -> Dim:
        if index is None:
            return default
        if isinstance(index, int) and abs(index) >= _END_SENTINEL:
            return dim if index > 0 else 0
        return from_start(index, dim)

    first, last = (
        dims.maximum(resolve_index(start, 0), 0),
        dims.minimum(resolve_index(stop, dim), dim),
    )
    return first, dims.ceildiv(dims.maximum(last - first, 0), min(step, _END_SENTINEL))


def strided_slice(x: Value, spans: dict[int, tuple[Dim | None, Dim | None, int]]) -> Value:
    """Python's `x[start:stop:step]` on each axis of `spans`, with negative indices and clamping."""
    starts: list[Dim] = [0] * x.rank
    counts, steps, reversed_axes = list(x.shape), [1] * x.rank, []
    for raw_axis, (start, stop, step) in spans.items():
        axis = normalize_axis(raw_axis, x.rank)
        if step == 0:
            raise ShapeError(f"the step of a slice must not be 0 (axis {axis}).")
        if step < 0:  # index i of x is index -1 - i of x reversed
            reversed_axes.append(axis)
            start, stop = (None if index is None else -1 - index for index in (start, stop))
        starts[axis], counts[axis] = _resolve_slice(x.shape[axis], start, stop, abs(step))
        steps[axis] = 1 if is_proven_le(counts[axis], 1) else min(abs(int(step)), _END_SENTINEL)
    op = Slice(starts=as_shape(starts), sizes=as_shape(counts), steps=tuple(steps))
    return emit(op, reverse(x, reversed_axes) if reversed_axes else x)


def slice_axis(
    x: Value, axis: int, start: Dim | None = None, stop: Dim | None = None, step: int = 1
) -> Value:
    return strided_slice(x, {axis: (start, stop, step)})


def item(x: Value, axis: int, index: Dim) -> Value:
    """Python's `x[index]` along an axis, which it drops. The index must be in range."""
    return squeeze(narrow(x, axis, from_start(index, x.shape[axis]), 1), axis)


def split(x: Value, axis: int, parts: int | Sequence[Dim]) -> list[Value]:
    """Split `axis` into `parts` equal slices, or into slices of the lengths in `parts`."""
    total = x.shape[normalize_axis(axis, x.rank)]
    if isinstance(parts, int):
        limits.check_limit("the number of parts of a split", parts, limits.MAX_SPLIT_PARTS)
    counts = [total // parts] * parts if isinstance(parts, int) else parts
    require(
        dims.sum_dims(counts), "==", total, f"a dimension of {total} does not split into {parts}"
    )
    slices = []
    start: Dim = 0
    for count in counts:
        slices.append(narrow(x, axis, start, count))
        start += count
    return slices


def unstack(x: Value, axis: int = 0) -> list[Value]:
    return [item(x, axis, index) for index in range(x.shape[normalize_axis(axis, x.rank)])]


class UpdateSlice(Movement):
    """The first operand, overwritten by the second from `starts`. The update must fit."""

    starts: Shape

    def infer(self, x: TensorType, update: TensorType) -> TensorType:
        if (x.dtype, x.rank) != (update.dtype, update.rank):
            raise ShapeError(f"{update} cannot be written into {x}.")
        for start, count, dim in zip(self.starts, update.shape, x.shape, strict=True):
            require(0, "<=", start, f"a write lies outside {x}")
            require(start + count, "<=", dim, f"a write lies outside {x}")
        return x

    def evaluate(self, x: Array, update: Array) -> Array:
        result = x.copy()
        result[make_slice_index(self.starts, update.shape, [1] * x.ndim)] = update
        return result


def update_slice(x: Value, update: Value, starts: Sequence[Dim]) -> Value:
    return emit(UpdateSlice(starts=as_shape(starts)), x, update)
