"""Data movement primitives, which copy elements without reading them, and functions of those."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from bridge.common import dims, limits
from bridge.common.dims import Dim, DimExpr, Shape, is_proven_le, product
from bridge.common.errors import ShapeError
from bridge.common.ir.builder import emit
from bridge.common.ir.composite import composite
from bridge.common.ir.constraints import broadcast_shapes, require, unify_shapes
from bridge.common.ir.dtypes import Array, DType
from bridge.common.ir.graph import Value
from bridge.common.ir.op import Op
from bridge.common.ir.types import (
    TensorType,
    format_shape,
    normalize_axes,
    normalize_axis,
    replace_dim,
)
from bridge.common.ops.creation import scalar


class Movement(Op, abstract=True):
    """A data movement op, whose `evaluate` also works on symbolic values."""

    moves_elements = True

    def propagate(self, *symbolic_values: Array) -> Any:
        return self.evaluate(*symbolic_values)


def as_shape(shape: Iterable[Dim]) -> Shape:
    return tuple([dim if isinstance(dim, DimExpr) else int(dim) for dim in shape])


def _check_shape(shape: Shape) -> None:
    limits.check_limit("the rank of a tensor", len(shape), limits.MAX_RANK)
    for dim in shape:
        if type(dim) is not int or dim < 0:
            require(0, "<=", dim, "a dimension must not be negative")


def _get_producer_input(x: Value, op_class: type[Op]) -> Value | None:
    """Return the first operand of the producer of `x`, if that is an `op_class`."""
    return x.node.operands[0] if x.node and type(x.node.op) is op_class else None


class Reshape(Movement):
    """The same elements in row-major order. `shape` has no wildcards."""

    shape: Shape

    def infer(self, x: TensorType) -> TensorType:
        _check_shape(self.shape)
        input_size, output_size = x.size, product(self.shape)
        if input_size != output_size:
            message = f"{format_shape(x.shape)} cannot be reshaped to {format_shape(self.shape)}"
            require(input_size, "==", output_size, message)
        return TensorType(x.dtype, self.shape)

    def evaluate(self, x: Array) -> Array:
        return x.reshape(self.shape)

    def simplify(self, x: Value) -> Value | None:
        if x.shape == self.shape:
            return x
        source = _get_producer_input(x, Reshape)
        return source and emit(self, source)


def reshape(x: Value, shape: Iterable[Dim]) -> Value:
    """Reshape `x`. One dimension may be -1, which is inferred; 0 has no special meaning."""
    return emit(Reshape(shape=solve_wildcard(as_shape(shape), x.shape)), x)


def solve_wildcard(target: Shape, source: Shape) -> Shape:
    """Replace a -1 in `target`, even one known only at run time, to match the size of `source`."""
    wildcard_axes = [axis for axis, dim in enumerate(target) if not is_proven_le(0, dim)]
    if not wildcard_axes:
        return target
    if target.count(-1) > 1 or any(is_proven_le(dim, -2) for dim in target):
        raise ShapeError(f"{format_shape(target)} is not a shape; only one dimension may be -1.")
    if -1 not in target and product(target) == product(source) != 0:
        return target  # it only regroups the source's dimensions, none of which is negative
    if len(wildcard_axes) == 1:
        explicit_dims = list(replace_dim(target, wildcard_axes[0]))
    else:
        explicit_dims = [dims.maximum(dim, -dim) for dim in target]
    remaining = list(source)
    # Cancelling first keeps the result simple, and correct for empty tensors.
    for dim in explicit_dims[:]:
        if dim in remaining:
            remaining.remove(dim)
            explicit_dims.remove(dim)
    divisor = dims.maximum(product(explicit_dims), 0)
    inferred_dim = 0 if divisor == 0 else dims.floordiv(product(remaining), divisor)
    for axis in wildcard_axes:
        require(-1, "<=", target[axis], "no dimension of a reshape may be below -1")
    return tuple(dims.maximum(dim, inferred_dim * dims.indicator_le(dim, -1)) for dim in target)


@composite
def reverse_reshape(x: Value, *, spec: tuple[int, ...]) -> Value:
    """Reshape with `spec` aligned to the last axis: 0 copies a dimension, and -1 is inferred."""
    aligned = enumerate(spec, start=-len(spec))
    return reshape(x, [x.shape[axis] if dim == 0 else dim for axis, dim in aligned])


def expand_dims(x: Value, axes: Iterable[int] | int) -> Value:
    """Insert dimensions of 1 at `axes` of the result."""
    requested_axes = tuple(axes) if isinstance(axes, Iterable) else (axes,)
    new_axes = normalize_axes(requested_axes, x.rank + len(requested_axes))
    if len(new_axes) < len(requested_axes):
        raise ShapeError(f"the axes {list(requested_axes)} repeat.")
    shape = list(x.shape)
    for axis in new_axes:
        shape.insert(axis, 1)
    return emit(Reshape(shape=tuple(shape)), x)


def squeeze(x: Value, axes: Iterable[int] | int | None = None) -> Value:
    """Remove dimensions of 1. With no `axes`, whether each dimension is 1 must be decidable."""
    if axes is None:
        axes = [axis for axis, dim in enumerate(x.shape) if not dim - 1]
    dropped = normalize_axes(axes, x.rank)
    for axis in dropped:
        require(
            x.shape[axis], "==", 1, f"axis {axis} cannot be squeezed, as its dimension is not 1"
        )
    return emit(Reshape(shape=tuple(s for a, s in enumerate(x.shape) if a not in dropped)), x)


def flatten(x: Value, axis: int) -> Value:
    """Reshape to a matrix whose rows are the axes before `axis`."""
    return reshape(x, (product(x.shape[:axis]), product(x.shape[axis:])))


def along(x: Value, axis: int, rank: int) -> Value:
    """Reshape a vector to broadcast along `axis` of a tensor of `rank`."""
    return reshape(x, (x.size, *[1] * (rank - normalize_axis(axis, rank) - 1)))


class Transpose(Movement):
    """Permute axes: result axis `i` is operand axis `perm[i]`."""

    perm: tuple[int, ...]

    def infer(self, x: TensorType) -> TensorType:
        return TensorType(x.dtype, tuple([x.shape[axis] for axis in self.perm]))

    def evaluate(self, x: Array) -> Array:
        return x.transpose(self.perm)

    def simplify(self, x: Value) -> Value | None:
        if sorted(self.perm) != list(range(x.rank)):
            raise ShapeError(f"perm={list(self.perm)} is not a permutation of the axes of {x}.")
        if list(self.perm) == sorted(self.perm):
            return x
        if x.node and isinstance(x.node.op, Transpose):
            return transpose(x.node.operands[0], [x.node.op.perm[axis] for axis in self.perm])
        return None


def transpose(x: Value, perm: Iterable[int] | None = None) -> Value:
    """Permute the axes; by default, reverse them."""
    rank = x.rank
    if perm is None:
        return emit(Transpose(perm=tuple(range(rank - 1, -1, -1))), x)
    return emit(Transpose(perm=tuple([normalize_axis(axis, rank) for axis in perm])), x)


def move_axis(x: Value, source: int, destination: int) -> Value:
    perm = list(range(x.rank))
    perm.insert(normalize_axis(destination, x.rank), perm.pop(normalize_axis(source, x.rank)))
    return transpose(x, perm)


def swap_axes(x: Value, first: int = -2, second: int = -1) -> Value:
    perm, a, b = list(range(x.rank)), normalize_axis(first, x.rank), normalize_axis(second, x.rank)
    perm[a], perm[b] = b, a
    return transpose(x, perm)


class BroadcastTo(Movement):
    """Repeat along new leading axes and along dimensions of 1."""

    shape: Shape

    def infer(self, x: TensorType) -> TensorType:
        message = f"{format_shape(x.shape)} does not broadcast to {format_shape(self.shape)}"
        if x.rank > len(self.shape):
            raise ShapeError(f"{message}.")
        _check_shape(self.shape)
        for input_dim, target in zip(x.shape[::-1], self.shape[::-1]):
            require(
                input_dim,
                "==" if dims.strip_cap(input_dim) == target else "broadcasts to",
                target,
                message,
            )
        return TensorType(x.dtype, self.shape)

    def evaluate(self, x: Array) -> Array:
        return np.broadcast_to(x, tuple(map(int, self.shape)))

    def simplify(self, x: Value) -> Value | None:
        return x if x.shape == self.shape else None


def broadcast_to(x: Value, shape: Iterable[Dim]) -> Value:
    return emit(BroadcastTo(shape=as_shape(shape)), x)


def broadcast_together(*values: Value) -> list[Value]:
    shape: Shape = ()
    for value in values:
        shape = broadcast_shapes(shape, value.shape)
    return [broadcast_to(value, shape) for value in values]


def full(shape: Iterable[Dim], fill: float | Dim | Value, dtype: DType) -> Value:
    return broadcast_to(scalar(fill, dtype), shape)


def full_like(x: Value, fill: float | Dim | Value) -> Value:
    return full(x.shape, fill, x.dtype)


@composite
def tile(x: Value, *, repeats: Shape) -> Value:
    """Concatenate `repeats[i]` copies along each axis."""
    if len(repeats) != x.rank:
        raise ShapeError(f"{x} cannot be tiled by repeats={format_shape(repeats)}.")
    for axis, count in enumerate(repeats):
        if count != 1:
            dim, expanded = x.shape[axis], expand_dims(x, axis)
            copies = broadcast_to(expanded, replace_dim(x.shape, axis, count, dim))
            x = reshape(copies, replace_dim(x.shape, axis, count * dim))
    return x


def repeat(x: Value, count: Dim, axis: int) -> Value:
    """Repeat each element `count` times along an axis."""
    axis = normalize_axis(axis, x.rank)
    copies = broadcast_to(
        expand_dims(x, axis + 1), replace_dim(x.shape, axis, x.shape[axis], count)
    )
    return reshape(copies, replace_dim(x.shape, axis, x.shape[axis] * count))


class Concat(Movement):
    """Concatenate tensors along `axis`."""

    axis: int

    def infer(self, first: TensorType, *others: TensorType) -> TensorType:
        other_dims = replace_dim(first.shape, self.axis)
        for other in others:
            if other.dtype != first.dtype or other.rank != first.rank:
                raise ShapeError(
                    f"{first} and {other} cannot be concatenated: dtype or rank differs."
                )
            other_dims = unify_shapes(
                other_dims,
                replace_dim(other.shape, self.axis),
                "the axes that are not concatenated",
            )
        total = dims.sum_dims(part.shape[self.axis] for part in (first, *others))
        return first.with_shape((*other_dims[: self.axis], total, *other_dims[self.axis :]))

    def evaluate(self, *arrays: Array) -> Array:
        return np.concatenate(arrays, self.axis)

    def simplify(self, *parts: Value) -> Value | None:
        if len(parts) == 1:
            return parts[0]
        nonempty = [p for p in parts if p.rank != parts[0].rank or p.shape[self.axis] != 0]
        return emit(self, *(nonempty or parts[:1])) if len(nonempty) < len(parts) else None


def concat(parts: Sequence[Value], axis: int) -> Value:
    return emit(Concat(axis=normalize_axis(axis, parts[0].rank)), *parts)


def stack(parts: Sequence[Value], axis: int = 0) -> Value:
    return concat([expand_dims(part, axis) for part in parts], axis)


class Reverse(Movement):
    """Reverse the order along each of `axes`."""

    axes: tuple[int, ...]

    def infer(self, x: TensorType) -> TensorType:
        return x

    def evaluate(self, x: Array) -> Array:
        return np.flip(x, self.axes)

    def simplify(self, x: Value) -> Value | None:
        return x if all(x.shape[axis] in (0, 1) for axis in self.axes) else None


def reverse(x: Value, axes: Iterable[int] | int) -> Value:
    return emit(Reverse(axes=normalize_axes(axes, x.rank)), x)
