"""Padding, with a constant or with copies of the tensor's own elements."""

from collections.abc import Sequence

import numpy as np

from bridge.common import dims
from bridge.common.dims import Dim, Shape, is_proven_le
from bridge.common.errors import ShapeError
from bridge.common.ir import modes
from bridge.common.ir.builder import emit
from bridge.common.ir.composite import composite
from bridge.common.ir.constraints import require
from bridge.common.ir.dtypes import Array
from bridge.common.ir.graph import Value
from bridge.common.ir.modes import check_mode
from bridge.common.ir.types import TensorType, replace_dim
from bridge.common.ops.creation import iota, scalar
from bridge.common.ops.elementwise import minimum
from bridge.common.ops.indexing import gather
from bridge.common.ops.mathematics import floor_mod
from bridge.common.ops.shaping import Movement, as_shape, expand_dims, reshape
from bridge.common.ops.slicing import make_slice_index, slice_


class Pad(Movement):
    """Pad with a scalar, the second operand. `low` and `high` are not negative."""

    low: Shape
    high: Shape

    def infer(self, x: TensorType, fill: TensorType) -> TensorType:
        if fill != TensorType(x.dtype, ()):
            raise ShapeError(f"{x} cannot be padded with {fill}.")
        return x.with_shape(a + dim + b for a, dim, b in zip(self.low, x.shape, self.high))

    def evaluate(self, x: Array, fill: Array) -> Array:
        shape = [int(a + dim + b) for a, dim, b in zip(self.low, x.shape, self.high)]
        result = np.full(shape, fill, x.dtype)
        result[make_slice_index(self.low, x.shape, [1] * x.ndim)] = x
        return result

    def simplify(self, x: Value, fill: Value) -> Value | None:
        return x if set(self.low + self.high) <= {0} else None


def pad(x: Value, amounts: Sequence[Sequence[Dim]], fill: float | Value = 0) -> Value:
    """Pad each axis by a (before, after) pair of `amounts`. A negative amount crops."""
    if len(amounts) != x.rank:
        raise ShapeError(f"padding {x} needs {x.rank} pairs of amounts, but got {len(amounts)}.")
    low, high = (as_shape(dims.maximum(pair[end], 0) for pair in amounts) for end in (0, 1))
    padded = emit(Pad(low=low, high=high), x, reshape(scalar(fill, x.dtype), ()))
    if all(is_proven_le(0, amount) for pair in amounts for amount in pair):
        return padded
    starts = [dims.maximum(-before, 0) for before, _ in amounts]
    return slice_(padded, starts, [a + dim + b for (a, b), dim in zip(amounts, x.shape)])


def mirrored(index: Value, dim: Dim, *, skips_edge: bool) -> Value:
    """Reflect `index` into [0, dim), about the first and last element if `skips_edge` is set
    and otherwise about their outer boundaries.
    """
    period = dims.maximum(2 * (dim - int(skips_edge)), 1)
    index = floor_mod(index, period)
    return minimum(index, period - 1 + int(skips_edge) - index)


@composite
def pad_with_copies(
    x: Value, *, amounts: tuple[tuple[Dim, Dim], ...], mode: modes.CopyPaddingMode
) -> Value:
    """Pad from the tensor itself, by `numpy.pad`'s "edge", "wrap", "reflect" or "symmetric"."""
    check_mode("mode", mode, modes.CopyPaddingMode)
    for axis, ((before, after), dim) in enumerate(zip(amounts, x.shape, strict=True)):
        if before == after == 0:
            continue
        require(0, "<=", before + dim + after, "negative padding crops more than the dimension")
        require(dims.minimum(before + dim + after, 1), "<=", dim, "an empty axis has no edge")
        index = iota(before + dim + after) - before
        if mode == "wrap":
            index = floor_mod(index, dims.maximum(dim, 1))
        elif mode != "edge":  # the gather clamps, which repeats the edge
            index = mirrored(index, dim, skips_edge=mode == "reflect")
        x = gather(x, index, axis)
    return x


def dilate(x: Value, axis: int, factor: int) -> Value:
    """Insert `factor - 1` zeros after each element along `axis`."""
    if factor == 1:
        return x
    amounts = [(0, factor - 1 if other == axis + 1 else 0) for other in range(x.rank + 1)]
    padded = pad(expand_dims(x, axis + 1), amounts)
    return reshape(padded, replace_dim(x.shape, axis, x.shape[axis] * factor))
