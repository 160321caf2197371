"""Diagonals, triangular matrices and linear systems, on the last two axes."""

import math

from bridge.common import dims, ops
from bridge.common.dims import Dim, product
from bridge.common.ir import dtypes
from bridge.common.ir.dtypes import FLOAT64, INT64
from bridge.common.ir.graph import Value
from bridge.common.ir.types import normalize_axis
from bridge.common.ops import matrices
from bridge.mxnet.ops.conventions import expand_scalar, flatten_all
from bridge.mxnet.ops.matmul import multiply_batches, scale_by, transpose_if
from bridge.mxnet.ops.validation import require_float, require_min_rank, require_rank
from bridge.mxnet.reader.attributes import Ints
from bridge.mxnet.registry import converts
from bridge.mxnet.shape_semantics import has_numpy_semantics


def _list_aliases(name: str) -> tuple[str, str]:
    return f"_linalg_{name}", f"linalg_{name}"


@converts("_np_diagonal", "_npi_diagonal")
def convert_diagonal(x: Value, *, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Value:
    """The diagonal becomes the last axis."""
    diagonal_axes = [normalize_axis(axis1, x.rank), normalize_axis(axis2, x.rank)]
    x = ops.transpose(
        x, [axis for axis in range(x.rank) if axis not in diagonal_axes] + diagonal_axes
    )
    *batch, rows, columns = x.shape
    length = dims.maximum(dims.minimum(rows + min(offset, 0), columns - max(offset, 0)), 0)
    flat_indices = ops.iota(length) * (columns + 1) + (offset if offset > 0 else -offset * columns)
    return ops.gather(ops.reshape(x, (*batch, rows * columns)), flat_indices, -1)


@converts(*_list_aliases("extractdiag"))
def convert_extract_diagonal(x: Value, *, offset: int = 0) -> Value:
    return convert_diagonal(x, offset=offset, axis1=-2, axis2=-1)


@converts(*_list_aliases("makediag"))
def convert_make_diagonal(x: Value, *, offset: int = 0) -> Value:
    require_min_rank(x, 1)
    order, before = x.shape[-1] + abs(offset), max(offset, 0)
    row, column = ops.grid(order, order)
    padded = ops.pad(x, [(0, 0)] * (x.rank - 1) + [(before, abs(offset) - before)])
    return ops.select(ops.eq(row + offset, column), ops.expand_dims(padded, -2), 0)


@converts("diag")
def convert_diag(x: Value, *, k: int = 0, axis1: int = 0, axis2: int = 1) -> Value:
    if x.rank == 1:
        return convert_make_diagonal(x, offset=k)
    return convert_diagonal(x, offset=k, axis1=axis1, axis2=axis2)


@converts("_np_diag", "_npi_diag")
def convert_numpy_diag(x: Value, *, k: int = 0) -> Value:
    return convert_diag(require_rank(x, 1, 2), k=k)


@converts("_np_diagflat", "_npi_diagflat")
def convert_diagflat(x: Value, *, k: int = 0) -> Value:
    return convert_make_diagonal(flatten_all(x), offset=k)


@converts("_np_trace", "_npi_trace")
def convert_trace(x: Value, *, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Value:
    return ops.reduce(convert_diagonal(x, offset=offset, axis1=axis1, axis2=axis2), "sum", -1)


@converts("_npi_diag_indices_from")
def convert_diagonal_indices(x: Value) -> Value:
    return ops.coordinates((x.rank, matrices.matrix_order(x)), 1)


@converts(*_list_aliases("sumlogdiag"))
def convert_sum_log_diagonal(x: Value) -> Value:
    return expand_scalar(ops.reduce(ops.log(convert_extract_diagonal(x)), "sum", -1))


def _make_triangle_mask(rows: Dim, columns: Dim, offset: int, lower: bool) -> Value:
    row, column = ops.grid(rows, columns)
    return column <= row + offset if lower else column >= row + offset


def _mask_triangle(x: Value, lower: bool, offset: int = 0) -> Value:
    rows, columns = require_min_rank(x, 2).shape[-2:]
    return ops.select(_make_triangle_mask(rows, columns, offset, lower), x, 0)


@converts("_npi_tril")
def convert_tril(x: Value, *, k: int = 0) -> Value:
    return _mask_triangle(x if x.rank > 1 else ops.broadcast_to(x, x.shape * 2), True, k)


def _compute_packing(order: Dim, offset: int) -> tuple[Value, Value]:
    """Return the flattened mask of a lower triangle, and each element's packed index."""
    mask = flatten_all(_make_triangle_mask(order, order, -abs(offset), True))
    return mask, ops.cumulative(ops.cast(mask, INT64), "sum", 0, exclusive=True)


@converts(*_list_aliases("extracttrian"))
def convert_extract_triangle(x: Value, *, offset: int = 0, lower: bool = True) -> Value:
    """A nonzero `offset` overrides `lower`. An upper triangle is packed column by column."""
    order, x = matrices.matrix_order(x), transpose_if(x, offset > 0 if offset else not lower)
    side, (mask, packed_indices) = order - abs(offset), _compute_packing(order, offset)
    flat_indices = ops.argsort(ops.select(mask, packed_indices, order * order))
    triangle_indices = ops.narrow(flat_indices, 0, 0, side * (side + 1) // 2)
    return ops.gather(ops.reshape(x, (*x.shape[:-2], order * order)), triangle_indices, -1)


@converts(*_list_aliases("maketrian"))
def convert_make_triangle(x: Value, *, offset: int = 0, lower: bool = True) -> Value:
    side = math.isqrt(2 * int(require_min_rank(x, 1).shape[-1]))
    ops.unify_dims(x.shape[-1], side * (side + 1) // 2, "the length is not a triangular number")
    order = side + abs(offset)
    mask, packed_indices = _compute_packing(order, offset)
    elements = ops.select(mask, ops.gather(x, packed_indices, -1), 0)
    triangle = ops.reshape(elements, (*x.shape[:-1], order, order))
    return transpose_if(triangle, offset > 0 if offset else not lower)


@converts("_npi_solve")
def convert_solve(matrix: Value, rhs: Value) -> Value:
    if rhs.rank == matrix.rank - 1:
        return ops.squeeze(convert_solve(matrix, ops.expand_dims(rhs, -1)), -1)
    dtype = matrix.dtype if dtypes.is_float(matrix.dtype) else FLOAT64
    solution, pivots = matrices.solve(ops.cast(matrix, dtype), ops.cast(rhs, dtype))
    ops.assert_(ops.ne(pivots, 0), "a matrix is not invertible; check the inputs.")
    return solution


@converts(*_list_aliases("inverse"), "_npi_inv")
def convert_inverse(matrix: Value) -> Value:
    identity = matrices.identity_matrix(matrices.matrix_order(matrix), matrix.dtype)
    return convert_solve(matrix, ops.broadcast_to(identity, matrix.shape))


@converts("_npi_tensorinv")
def convert_tensor_inverse(x: Value, *, ind: int = 2) -> Value:
    return ops.reshape(convert_inverse(ops.flatten(x, ind)), x.shape[ind:] + x.shape[:ind])


@converts("_npi_tensorsolve")
def convert_tensor_solve(x: Value, rhs: Value, *, a_axes: Ints = ()) -> Value:
    last = [normalize_axis(axis, x.rank) for axis in a_axes]
    x = ops.transpose(x, [axis for axis in range(x.rank) if axis not in last] + last)
    shape = x.shape[rhs.rank :]
    return ops.reshape(convert_solve(ops.reshape(x, [product(shape)] * 2), flatten_all(rhs)), shape)


@converts(*_list_aliases("det"), "_npi_det", outputs=("output0",))
def convert_determinant(matrix: Value) -> Value:
    return _expand_classic_scalar(matrices.determinant(require_float(matrix)))


@converts(*_list_aliases("slogdet"), "_npi_slogdet")
def convert_slogdet(matrix: Value) -> tuple[Value, Value]:
    pivots = matrices.pivots_of(require_float(matrix))
    sign = ops.reduce(ops.sign(pivots), "prod", -1)
    return _expand_classic_scalar(sign), _expand_classic_scalar(
        ops.reduce(ops.log(ops.abs_(pivots)), "sum", -1)
    )


def _expand_classic_scalar(x: Value) -> Value:
    return x if has_numpy_semantics() else expand_scalar(x)


@converts(*_list_aliases("potrf"), "_npi_cholesky")
def convert_cholesky(matrix: Value, *, lower: bool = True) -> Value:
    factor = matrices.cholesky(transpose_if(matrix, not lower))
    ops.assert_(
        convert_extract_diagonal(factor) > 0, "a matrix is not positive definite; check the inputs."
    )
    return transpose_if(factor, not lower)


@converts(*_list_aliases("potri"))
def convert_potri(factor: Value, *, lower: bool = True) -> Value:
    inverted = convert_inverse(_mask_triangle(transpose_if(factor, not lower), True))
    return ops.swap_axes(inverted) @ inverted


@converts(*_list_aliases("syrk"))
def convert_syrk(x: Value, *, transpose: bool = False, alpha: float = 1.0) -> Value:
    return scale_by(transpose_if(x, transpose) @ transpose_if(x, not transpose), alpha)


@converts(*_list_aliases("trmm"))
def convert_trmm(
    matrix: Value,
    x: Value,
    *,
    transpose: bool = False,
    rightside: bool = False,
    lower: bool = True,
    alpha: float = 1.0,
) -> Value:
    matrix = transpose_if(_mask_triangle(matrix, lower), transpose)
    factors = (x, matrix) if rightside else (matrix, x)
    return scale_by(multiply_batches(*factors), alpha)


@converts(*_list_aliases("trsm"))
def convert_trsm(
    matrix: Value,
    x: Value,
    *,
    transpose: bool = False,
    rightside: bool = False,
    lower: bool = True,
    alpha: float = 1.0,
) -> Value:
    matrix = transpose_if(_mask_triangle(matrix, lower), transpose != rightside)
    return transpose_if(
        convert_solve(matrix, transpose_if(scale_by(x, alpha), rightside)), rightside
    )
