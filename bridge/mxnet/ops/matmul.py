"""Matrix products, tensor contractions and `FullyConnected`."""

from functools import reduce
from typing import Literal

from bridge.common import ops
from bridge.common.dims import product
from bridge.common.errors import ShapeError
from bridge.common.ir.graph import Value
from bridge.common.ir.types import normalize_axis
from bridge.mxnet.ops.conventions import add_sparse_aliases, expand_scalar
from bridge.mxnet.ops.validation import check_parameter, require_min_rank, require_rank
from bridge.mxnet.reader.attributes import Ints
from bridge.mxnet.registry import converts

type Storage = Literal["csr", "default", "row_sparse"]


def scale_by(x: Value, factor: float) -> Value:
    return x if factor == 1 else x * factor


def transpose_if(x: Value, condition: bool) -> Value:
    return ops.swap_axes(x) if condition else x


def multiply_batches(a: Value, b: Value) -> Value:
    """Multiply two batches of matrices, without broadcasting."""
    a, b = require_min_rank(a, 2), require_min_rank(b, 2)
    batch = ops.unify_shapes(a.shape[:-2], b.shape[:-2], "the batch axes")
    a, b = (ops.reshape(x, (*batch, x.shape[-2], x.shape[-1])) for x in (a, b))
    return a @ b


@converts("_npi_tensordot")
def convert_tensordot(a: Value, b: Value, *, a_axes_summed: Ints, b_axes_summed: Ints) -> Value:
    left = [normalize_axis(axis, a.rank) for axis in a_axes_summed]
    right = [normalize_axis(axis, b.rank) for axis in b_axes_summed]
    contracted_dims = [a.shape[axis] for axis in left]
    depth = product(
        ops.unify_shapes(contracted_dims, [b.shape[axis] for axis in right], "the contracted axes")
    )
    a = ops.transpose(a, [axis for axis in range(a.rank) if axis not in left] + left)
    b = ops.transpose(b, right + [axis for axis in range(b.rank) if axis not in right])
    rows, columns = a.shape[: a.rank - len(left)], b.shape[len(right) :]
    result = ops.reshape(a, (*rows, depth)) @ ops.reshape(b, (depth, product(columns)))
    return ops.reshape(result, rows + columns)


@converts("_npi_tensordot_int_axes")
def convert_tensordot_int_axes(a: Value, b: Value, *, axes: int) -> Value:
    if not 0 <= axes <= min(a.rank, b.rank):
        raise ShapeError(f"cannot contract axes={axes} axes of {a} and {b}.")
    return convert_tensordot(
        a, b, a_axes_summed=tuple(range(-axes, 0)), b_axes_summed=tuple(range(axes))
    )


@converts(*add_sparse_aliases("dot"))
def convert_dot(
    a: Value,
    b: Value,
    *,
    transpose_a: bool = False,
    transpose_b: bool = False,
    forward_stype: Storage | None = None,
) -> Value:
    """Contract the last axis of `a` with the first of `b`. A transpose selects the other end."""
    left, right = (0 if transpose_a else -1,), (-1 if transpose_b else 0,)
    return expand_scalar(convert_tensordot(a, b, a_axes_summed=left, b_axes_summed=right))


@converts("_np_dot", "_npi_dot")
def convert_numpy_dot(a: Value, b: Value) -> Value:
    if not a.rank or not b.rank:
        return a * b
    return convert_tensordot(a, b, a_axes_summed=(-1,), b_axes_summed=(max(b.rank - 2, 0),))


@converts("batch_dot", "_npx_batch_dot")
def convert_batch_dot(
    a: Value,
    b: Value,
    *,
    transpose_a: bool = False,
    transpose_b: bool = False,
    forward_stype: Storage | None = None,
) -> Value:
    require_min_rank(a, 3)
    return multiply_batches(transpose_if(a, transpose_a), transpose_if(b, transpose_b))


@converts("_linalg_gemm2", "linalg_gemm2")
def convert_gemm2(
    a: Value,
    b: Value,
    *,
    transpose_a: bool = False,
    transpose_b: bool = False,
    alpha: float = 1.0,
    axis: int = -2,
) -> Value:
    """`axis` is the row axis of the matrices."""
    a, b = ops.move_axis(a, axis, -2), ops.move_axis(b, axis, -2)
    result = multiply_batches(transpose_if(a, transpose_a), transpose_if(b, transpose_b))
    return ops.move_axis(scale_by(result, alpha), -2, axis)


@converts("_linalg_gemm", "linalg_gemm")
def convert_gemm(
    a: Value,
    b: Value,
    c: Value,
    *,
    transpose_a: bool = False,
    transpose_b: bool = False,
    alpha: float = 1.0,
    beta: float = 1.0,
    axis: int = -2,
) -> Value:
    result = convert_gemm2(
        a, b, transpose_a=transpose_a, transpose_b=transpose_b, alpha=alpha, axis=axis
    )
    ops.unify_shapes(result.shape, c.shape, "the product and the addend")
    return result + scale_by(ops.reshape(c, result.shape), beta) if beta else result


@converts("_npi_matmul", outputs=("out",))
def convert_matmul(a: Value, b: Value) -> Value:
    return a @ b


@converts("_npi_einsum")
def convert_einsum(*operands: Value, subscripts: str = "", optimize: int = 0) -> Value:
    return ops.einsum(subscripts, *operands)


@converts("khatri_rao")
def convert_khatri_rao(first: Value, *others: Value) -> Value:
    """Compute the column-wise Kronecker product."""

    def combine(a: Value, b: Value) -> Value:
        columns = ops.unify_dims(
            a.shape[1], require_rank(b, 2).shape[1], "the column counts must match"
        )
        return ops.reshape(ops.expand_dims(a, 1) * b, (a.shape[0] * b.shape[0], columns))

    return reduce(combine, others, require_rank(first, 2))


@converts("FullyConnected", "_npx_fully_connected", "_sparse_FullyConnected", parameters=(1, 2))
def convert_fully_connected(
    x: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    num_hidden: int,
    flatten: bool = True,
    no_bias: bool = False,
) -> Value:
    require_min_rank(x, 1)
    depth = product(x.shape[1:]) if flatten else x.shape[-1]
    weight = ops.transpose(check_parameter(weight, (num_hidden, depth), x))
    if bias and bias.shape == (num_hidden, 1):  # as a sparse bias is stored
        bias = ops.squeeze(bias, 1)
    bias = None if no_bias else check_parameter(bias, (num_hidden,), x)
    if flatten or x.rank == 2:
        rows = (x.shape[0], weight.shape[0])
        return ops.dense(x if x.shape == rows else ops.reshape(x, rows), weight, bias)
    merged = ops.dense(ops.reverse_reshape(x, spec=(-1, 0)), weight, bias)
    return ops.reshape(merged, (*x.shape[:-1], num_hidden))
