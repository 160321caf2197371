"""Matrix products."""

from bridge.common import ops
from bridge.common.errors import ShapeError
from bridge.common.ir import dtypes
from bridge.common.ir.graph import Value
from bridge.onnx.registry import converts


@converts("MatMul")
def convert_matmul(x: Value, y: Value) -> Value:
    return ops.matmul(x, y)


@converts("Gemm")
def convert_gemm_1(
    a: Value,
    b: Value,
    c: Value,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    broadcast: int = 0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    """`broadcast` is ignored: exporters often omit it, and C can only broadcast one way."""
    return convert_gemm(a, b, c, alpha=alpha, beta=beta, transA=transA, transB=transB)


@converts("Gemm", since=7)
def convert_gemm(
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    if a.rank == 0 or b.rank != 2:
        raise ShapeError(f"A must have rank 1 or more and B rank 2, but they are {a} and {b}.")
    a, b = ops.swap_axes(a) if transA and a.rank > 1 else a, ops.transpose(b) if transB else b
    c = c if beta else None
    if alpha == 1 and (c is None or (beta == 1 and c.shape == b.shape[1:])):
        return ops.dense(a, b, c)
    dtype, product = a.dtype, ops.dense(a, b)
    is_exact = dtypes.is_float(dtype) or (alpha % 1 == 0 and beta % 1 == 0)
    compute_dtype = dtype if is_exact else dtypes.FLOAT64
    result = ops.cast(product, compute_dtype) * alpha
    if c is not None:
        ops.broadcast_to(c, product.shape)  # checks that only C is broadcast
        result += ops.cast(c, compute_dtype) * beta
    return ops.cast(result, dtype)


@converts("Einsum")
def convert_einsum(first: Value, *others: Value, equation: str) -> Value:
    return ops.einsum(equation, first, *others)


@converts("GroupedMatMul")
def convert_grouped_matmul(
    x: Value, weights: Value, groups: Value, bias: Value | None = None, *, transB: int = 0
) -> Value:
    """Multiply every row by every matrix, which costs less than gathering one per row."""
    ops.unify_dims(
        x.shape[0], groups.shape[0], "the input and its group indices differ in row count"
    )
    products = ops.expand_dims(x, 0) @ (ops.swap_axes(weights) if transB else weights)
    y = ops.gather(ops.swap_axes(products, 0, 1), groups, 1, indexing="strict", batch_dims=1)
    return y + ops.gather(bias, groups) if bias else y
