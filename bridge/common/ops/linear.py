"""Matrix products, and the layers built from them."""

import math
import string
from collections import Counter
from typing import Any

from bridge.common.dims import product
from bridge.common.errors import ShapeError
from bridge.common.ir import dtypes
from bridge.common.ir.builder import emit
from bridge.common.ir.composite import composite
from bridge.common.ir.constraints import broadcast_shapes, unify_dims
from bridge.common.ir.dtypes import Array
from bridge.common.ir.graph import Value
from bridge.common.ir.op import Op
from bridge.common.ir.types import TensorType, replace_dim
from bridge.common.ops.activations import softmax
from bridge.common.ops.creation import iota
from bridge.common.ops.elementwise import select
from bridge.common.ops.indexing import gather_nd
from bridge.common.ops.reductions import reduce
from bridge.common.ops.shaping import (
    broadcast_to,
    expand_dims,
    reshape,
    squeeze,
    stack,
    swap_axes,
    transpose,
)


class Matmul(Op):
    """Multiply the matrices on the last two axes. The leading axes broadcast as in NumPy."""

    def infer(self, x: TensorType, y: TensorType) -> TensorType:
        if x.dtype != y.dtype or min(x.rank, y.rank) < 2 or x.dtype.kind in "bc":
            raise ShapeError(
                f"matmul needs real numbers of one dtype and rank 2 or more, but got {x} and {y}."
            )
        if x.shape[-1] != y.shape[-2]:
            unify_dims(
                x.shape[-1],
                y.shape[-2],
                f"{x} and {y} cannot be multiplied: the contracting dimensions differ",
            )
        batch = broadcast_shapes(x.shape[:-2], y.shape[:-2])
        return TensorType(x.dtype, (*batch, x.shape[-2], y.shape[-1]))

    def evaluate(self, x: Array, y: Array) -> Any:
        compute_dtype = dtypes.get_compute_dtype(x.dtype)
        left, right = x.astype(compute_dtype, copy=False), y.astype(compute_dtype, copy=False)
        if y.ndim == 2:  # one large product is faster than a batch of them
            left = left.reshape(int(product(x.shape[:-1])), x.shape[-1])
            return (left @ right).reshape(*x.shape[:-1], y.shape[1]).astype(x.dtype, copy=False)
        return (left @ right).astype(x.dtype, copy=False)


def matmul(x: Value, y: Value) -> Value:
    """`numpy.matmul`, vectors included."""
    if y.rank == 1:
        return squeeze(matmul(x, expand_dims(y, 1)), -1)
    if x.rank == 1:
        return squeeze(matmul(expand_dims(x, 0), y), -2)
    return emit(Matmul(), x, y)


@composite
def dense(x: Value, weight: Value, bias: Value | None = None) -> Value:
    """[..., depth] times a [depth, units] weight, plus a [units] bias."""
    if weight.rank != 2 or (bias is not None and bias.rank != 1):
        raise ShapeError(
            f"dense needs a rank-2 weight and a rank-1 bias, but weight={weight}, bias={bias}."
        )
    if bias is None:
        return x @ weight
    unify_dims(bias.shape[0], weight.shape[1], f"the bias {bias} does not fit the weight {weight}")
    return x @ weight + reshape(bias, weight.shape[1:])


@composite
def attention(
    query: Value,
    key: Value,
    value: Value,
    *masks: Value,
    scale: float,
    fill: float = -math.inf,
    zero_masked: bool = False,
) -> Value:
    """softmax(query @ keyᵀ * scale, masked) @ value, over [..., steps, depth] operands.

    Masks apply in order: a float one is added, and where a boolean one is false the score is
    `fill`. With `zero_masked` the weight there is 0 too, so a fully masked row gives zeros.
    """
    scores = query @ swap_axes(key) * scale
    for mask in masks:
        scores = select(mask, scores, fill) if mask.dtype == dtypes.BOOL else scores + mask
    weights = softmax(scores, axis=-1)
    for mask in masks:
        if zero_masked and mask.dtype == dtypes.BOOL:
            weights = select(mask, weights, 0)
    return weights @ value


def einsum(equation: str, *operands: Value) -> Value:
    """`numpy.einsum`, as matrix products and transposes."""
    labels, result = _parse_einsum(equation, [operand.rank for operand in operands])
    terms = [_take_diagonals(operand, x_labels) for operand, x_labels in zip(operands, labels)]
    x, x_labels = terms[0]
    for index, (y, y_labels) in enumerate(terms[1:], 2):
        live_labels = set(result).union(*(term_labels for _, term_labels in terms[index:]))
        x, x_labels = _multiply_terms(
            *_sum_out(x, x_labels, live_labels | set(y_labels)),
            *_sum_out(y, y_labels, live_labels | set(x_labels)),
            live_labels,
        )
    x, x_labels = _sum_out(x, x_labels, set(result))
    return transpose(x, [x_labels.index(label) for label in result])


def _parse_einsum(equation: str, ranks: list[int]) -> tuple[list[list[str]], list[str]]:
    """Return the axis labels of each operand and of the result. Ellipsis axes get numbers."""
    inputs, arrow, output = equation.replace(" ", "").replace("...", "*").partition("->")
    terms = inputs.split(",")
    ellipsis_ranks = [
        rank - len(term) + 1 if "*" in term else 0 for term, rank in zip(terms, ranks)
    ]
    counts = Counter(inputs.replace(",", "").replace("*", ""))

    def expand_ellipsis(term: str, ellipsis_rank: int) -> list[str]:
        before, star, after = term.partition("*")
        return [*before, *map(str, range(-ellipsis_rank if star else 0, 0)), *after]

    labels = [
        expand_ellipsis(term, ellipsis_rank) for term, ellipsis_rank in zip(terms, ellipsis_ranks)
    ]
    output = output if arrow else "*" + "".join(sorted(c for c in counts if counts[c] == 1))
    result = expand_ellipsis(output, max(ellipsis_ranks, default=0))
    if (
        len(terms) != len(ranks)
        or [len(term_labels) for term_labels in labels] != ranks
        or not set(counts) <= set(string.ascii_letters)
        or len(set(result)) < len(result)
        or not set(result) <= {label for term_labels in labels for label in term_labels}
    ):
        raise ShapeError(f"the equation {equation!r} does not fit operands of ranks {ranks}.")
    return labels, result


def _take_diagonals(x: Value, labels: list[str]) -> tuple[Value, list[str]]:
    """Take the diagonal wherever a label repeats."""
    for label in dict.fromkeys(labels):
        while labels.count(label) > 1:
            first = labels.index(label)
            second = labels.index(label, first + 1)
            dim = unify_dims(x.shape[first], x.shape[second], f"the axes labelled {label} differ")
            rest = [axis for axis in range(x.rank) if axis not in (first, second)]
            diagonal = stack([iota(dim)] * 2, 1)
            x = gather_nd(transpose(x, [first, second, *rest]), diagonal)
            labels = [label, *(labels[axis] for axis in rest)]
    return x, labels


def _sum_out(x: Value, labels: list[str], live_labels: set[str]) -> tuple[Value, list[str]]:
    axes = [axis for axis, label in enumerate(labels) if label not in live_labels]
    return reduce(x, "sum", axes), [label for label in labels if label in live_labels]


def _multiply_terms(
    x: Value, left: list[str], y: Value, right: list[str], live_labels: set[str]
) -> tuple[Value, list[str]]:
    batch = [label for label in left if label in right and label in live_labels]
    summed = [label for label in left if label in right and label not in live_labels]
    rows = [label for label in left if label not in right]
    columns = [label for label in right if label not in left]
    for label in summed:
        i, j = left.index(label), right.index(label)
        if 1 in (x.shape[i], y.shape[j]):
            (dim,) = broadcast_shapes((x.shape[i],), (y.shape[j],))
            x = broadcast_to(x, replace_dim(x.shape, i, dim))
            y = broadcast_to(y, replace_dim(y.shape, j, dim))

    def reshape_to_matrices(
        z: Value, labels: list[str], first: list[str], second: list[str]
    ) -> Value:
        z = transpose(z, [labels.index(label) for label in batch + first + second])
        batch_rank, column_axis = len(batch), len(batch) + len(first)
        return reshape(
            z,
            (
                *z.shape[:batch_rank],
                product(z.shape[batch_rank:column_axis]),
                product(z.shape[column_axis:]),
            ),
        )

    row_dims = [x.shape[left.index(label)] for label in rows]
    column_dims = [y.shape[right.index(label)] for label in columns]
    if not batch and summed:  # keep the leading axes, as in a dense layer
        x = transpose(x, [left.index(label) for label in rows + summed])
        a = reshape(x, (*(row_dims or [1]), product(x.shape[len(rows) :])))
    else:
        a = reshape_to_matrices(x, left, rows, summed)
    b = reshape_to_matrices(y, right, summed, columns)
    result = a @ b if summed else a * b
    shape = (*result.shape[: len(batch)], *row_dims, *column_dims)
    return reshape(result, shape), batch + rows + columns
