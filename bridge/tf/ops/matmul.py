"""Matrix products, Einsum and BiasAdd."""

from bridge.common import ops
from bridge.common.errors import ShapeError
from bridge.common.ir.dtypes import BOOL, FLOAT32, DType, is_complex
from bridge.common.ir.graph import Value
from bridge.common.ops.matrices import identity_matrix
from bridge.tf.ops.attributes import Layout
from bridge.tf.ops.complex_numbers import ComplexParts, apply_bilinear, convert_conj
from bridge.tf.registry import converts


def compute_adjoint(x: Value) -> Value:
    return ops.swap_axes(convert_conj(x))


@converts("MatMul")
def convert_mat_mul(
    a: Value, b: Value, *, transpose_a: bool = False, transpose_b: bool = False
) -> Value:
    if a.rank != 2 or b.rank != 2:
        raise ShapeError(f"the operands must have rank 2, but got {a} and {b}.")
    a, b = ops.swap_axes(a) if transpose_a else a, ops.swap_axes(b) if transpose_b else b
    return apply_bilinear(ops.matmul, a, b)


@converts("SparseMatMul")
def convert_sparse_mat_mul(
    a: Value,
    b: Value,
    *,
    transpose_a: bool = False,
    transpose_b: bool = False,
    a_is_sparse: bool = False,
    b_is_sparse: bool = False,
) -> Value:
    a, b = ops.cast(a, FLOAT32), ops.cast(b, FLOAT32)
    return convert_mat_mul(a, b, transpose_a=transpose_a, transpose_b=transpose_b)


@converts("BatchMatMul", "BatchMatMulV2")
def convert_batch_mat_mul(x: Value, y: Value, *, adj_x: bool = False, adj_y: bool = False) -> Value:
    if x.rank < 2 or y.rank < 2:
        raise ShapeError(f"the operands must have rank >= 2, but got {x} and {y}.")
    return apply_bilinear(
        ops.matmul, compute_adjoint(x) if adj_x else x, compute_adjoint(y) if adj_y else y
    )


@converts("BatchMatMulV3")
def convert_batch_mat_mul_v3(
    x: Value, y: Value, *, Tout: DType, adj_x: bool = False, adj_y: bool = False
) -> Value:
    return convert_batch_mat_mul(ops.cast(x, Tout), ops.cast(y, Tout), adj_x=adj_x, adj_y=adj_y)


def _expand_repeated_labels(x: Value, labels: str) -> Value:
    """Add an axis for each repetition of an output label, with zeros off the diagonal."""
    extra = x.rank - len(set(labels))  # axes of the ellipsis, beyond its one label
    axes = [axis + extra * ("*" in labels[:axis]) for axis in range(len(labels))]
    pairs = [(axes[labels.index(label)], axis) for label, axis in zip(labels, axes)]
    x = ops.expand_dims(x, [repeat for first, repeat in pairs if first != repeat])
    for first, repeat in pairs:
        if first != repeat:
            shape = [x.shape[first] if axis in (first, repeat) else 1 for axis in range(x.rank)]
            x = ops.select(ops.reshape(identity_matrix(x.shape[first], BOOL), shape), x, 0)
    return x


@converts("Einsum", "XlaEinsum")
def convert_einsum(*operands: Value, equation: str) -> Value:
    inputs, _, output = equation.replace(" ", "").replace("...", "*").partition("->")
    distinct = "".join(dict.fromkeys(output))

    def apply_einsum(*parts: Value) -> Value:
        result = ops.einsum(f"{inputs}->{distinct}".replace("*", "..."), *parts)
        return result if distinct == output else _expand_repeated_labels(result, output)

    if len(operands) == 2:
        return apply_bilinear(apply_einsum, *operands)
    if is_complex(operands[0].dtype):
        return ComplexParts.from_value(*operands).map(apply_einsum).to_value()
    return apply_einsum(*operands)


@converts("BiasAdd")
def convert_bias_add(x: Value, bias: Value, *, data_format: str = "NHWC") -> Value:
    axis = x.rank - 1 if Layout.from_data_format(data_format).channels_last else 1
    ops.unify_shapes(bias.shape, x.shape[axis : axis + 1], "the bias and the channels")
    bias = bias if axis == x.rank - 1 else ops.along(bias, axis, x.rank)
    return (
        (ComplexParts.from_value(x) + ComplexParts.from_value(bias)).to_value()
        if is_complex(x.dtype)
        else x + bias
    )


@converts("BiasAddV1")
def convert_bias_add_v1(x: Value, bias: Value) -> Value:
    return convert_bias_add(x, bias)
