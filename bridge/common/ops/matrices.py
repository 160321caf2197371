"""Linear algebra on the square matrices of the last two axes, by loops over their columns."""

from bridge.common.dims import Dim
from bridge.common.errors import ShapeError
from bridge.common.ir import dtypes
from bridge.common.ir.constraints import broadcast_shapes, unify_dims
from bridge.common.ir.dtypes import DType
from bridge.common.ir.graph import Value
from bridge.common.ops.casting import cast
from bridge.common.ops.control import LoopBodyResult, loop
from bridge.common.ops.creation import iota
from bridge.common.ops.elementwise import abs_, eq, select, sqrt
from bridge.common.ops.indexing import gather, grid
from bridge.common.ops.reductions import arg_reduce, reduce
from bridge.common.ops.shaping import (
    broadcast_to,
    concat,
    expand_dims,
    full,
    move_axis,
    reshape,
    squeeze,
    swap_axes,
)
from bridge.common.ops.slicing import narrow


def matrix_order(x: Value) -> Dim:
    if x.rank < 2:
        raise ShapeError(f"expected square matrices, but got {x}.")
    return unify_dims(x.shape[-2], x.shape[-1], f"the matrices of {x} are not square")


def identity_matrix(order: Dim, dtype: DType) -> Value:
    return cast(eq(*grid(order, order)), dtype)


def _take_vector(x: Value, index: Value, axis: int) -> Value:
    """Take one row or column of each matrix, keeping the axis."""
    return gather(x, reshape(index, (1,)), axis)


def solve(matrix: Value, right: Value) -> tuple[Value, Value]:
    """Solve matrix @ x = right by Gauss-Jordan elimination with partial pivoting.

    Also return the pivots, signed so that their product is the determinant. Where a pivot is 0,
    x is unspecified. The leading axes broadcast.
    """
    order, compute_dtype = matrix_order(matrix), dtypes.get_compute_dtype(matrix.dtype)
    batch = broadcast_shapes(matrix.shape[:-2], right.shape[:-2])
    operands = [broadcast_to(x, (*batch, *x.shape[-2:])) for x in (matrix, right)]
    rows = expand_dims(iota(order), 1)

    def eliminate_column(k: Value, augmented: Value) -> LoopBodyResult:
        candidates = select(rows >= k, abs_(_take_vector(augmented, k, -1)), -1)
        pivot_index = arg_reduce(candidates, "max", -2, keepdims=True)
        pivot_row = gather(augmented, squeeze(pivot_index, -1), -2, batch_dims=len(batch))
        pivot = _take_vector(pivot_row, k, -1)
        pivot_row /= select(eq(pivot, 0), 1, pivot)
        augmented = select(eq(rows, pivot_index), _take_vector(augmented, k, -2), augmented)
        augmented = select(
            eq(rows, k), pivot_row, augmented - _take_vector(augmented, k, -1) * pivot_row
        )
        return LoopBodyResult(
            [augmented], [reshape(select(eq(pivot_index, k), pivot, -pivot), batch)]
        )

    if order == 0:
        return operands[1], full((*batch, 0), 1, matrix.dtype)
    augmented, pivots = loop(
        eliminate_column, [cast(concat(operands, -1), compute_dtype)], count=order
    )
    solution = narrow(augmented, -1, matrix.shape[-1], right.shape[-1])
    return cast(solution, matrix.dtype), cast(move_axis(pivots, 0, -1), matrix.dtype)


def pivots_of(matrix: Value) -> Value:
    """The signed pivots of `solve`, whose product is the determinant."""
    return solve(matrix, full((matrix_order(matrix), 0), 0, matrix.dtype))[1]


def determinant(matrix: Value) -> Value:
    return reduce(pivots_of(matrix), "prod", -1)


def cholesky(matrix: Value) -> Value:
    """The lower triangular L with L @ Lᵀ = matrix. Only the lower triangle is read."""
    order = matrix_order(matrix)
    matrix = reshape(matrix, (*matrix.shape[:-2], order, order))
    rows, columns = grid(order, order)

    def compute_column(k: Value, trailing: Value) -> LoopBodyResult:
        column = _take_vector(trailing, k, -1)
        column = select(rows >= k, column / sqrt(_take_vector(column, k, -2)), 0)
        trailing -= select(columns > k, column * swap_axes(column), 0)
        return LoopBodyResult([select(eq(columns, k), column, trailing)])

    if order == 0:
        return matrix
    (lower,) = loop(
        compute_column, [cast(matrix, dtypes.get_compute_dtype(matrix.dtype))], count=order
    )
    return cast(lower, matrix.dtype)
