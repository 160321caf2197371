"""Grappler's fused operators, which occur in optimized frozen graphs."""

from collections.abc import Callable, Sequence
from functools import partial

from bridge.common import ops
from bridge.common.errors import BridgeError, ShapeError
from bridge.common.frontend.registry import parse_choice
from bridge.common.ir.dtypes import round_to_float32
from bridge.common.ir.graph import Value
from bridge.tf.ops import matmul, normalization
from bridge.tf.ops.attributes import Ints, Layout
from bridge.tf.ops.convolution import Convolution
from bridge.tf.registry import converts, registry

type Names = tuple[str, ...]
_EPSILON, _ALPHA = round_to_float32(1e-4), round_to_float32(0.2)

# Entries of `fused_ops` that are not standalone operators.
_ACTIVATIONS: dict[str, Callable[[Value], Value]] = {
    "GeluApproximate": partial(ops.gelu, approximate=True),
    "GeluExact": ops.gelu,
    "_FusedHardSwish": ops.hard_swish,
}
converts("_MklSwish")(lambda x: ops.silu(x))
converts("_MklFusedMish")(lambda x: ops.mish(x))


def _apply_unary(name: str, x: Value) -> Value:
    if name in _ACTIVATIONS:
        return _ACTIVATIONS[name](x)
    converter = registry.find(name)
    if converter is None or converter.operand_counts != range(1, 2) or converter.required:
        raise BridgeError(
            f"fused op {name!r} is not supported. Convert the graph from before Grappler ran."
        )
    result: Value = converter([x], {})[0]
    return result


def _apply_fused_ops(
    y: Value,
    fused_ops: Names,
    operands: Sequence[Value],
    epsilon: float,
    alpha: float,
    data_format: str = "NHWC",
) -> Value:
    """Apply `fused_ops` in order. Each consumes the extra `operands` that it needs."""
    layout, remaining = Layout.from_data_format(data_format), list(operands)
    for op_type in fused_ops:
        if op_type == "BiasAdd":
            bias = remaining.pop(0)
            y = matmul.convert_bias_add(y, ops.reshape(bias, (bias.size,)), data_format=data_format)
        elif op_type == "FusedBatchNorm":
            statistics, remaining = remaining[:4], remaining[4:]
            y = layout.from_nchw(ops.batch_norm(layout.to_nchw(y), *statistics, epsilon=epsilon))
        elif op_type in ("Add", "Mul"):
            y = y + remaining.pop(0) if op_type == "Add" else y * remaining.pop(0)
        else:
            y = (
                ops.leaky_relu(y, alpha=alpha)
                if op_type == "LeakyRelu"
                else _apply_unary(op_type, y)
            )
    if remaining:
        raise ShapeError(f"fused_ops={list(fused_ops)} leaves {len(remaining)} inputs unused.")
    return y


def _register_fused_conv(
    name: str, rank: int, default_format: str, *, depthwise: bool = False
) -> None:
    @converts(name)
    def convert(
        x: Value,
        filters: Value,
        *operands: Value,
        strides: Ints,
        padding: str,
        explicit_paddings: Ints = (),
        padding_list: Ints = (),
        data_format: str = default_format,
        filter_format: str = "HWIO",
        dilations: Ints = (1,) * rank,
        fused_ops: Names = (),
        epsilon: float = _EPSILON,
        leakyrelu_alpha: float = _ALPHA,
    ) -> Value:
        parse_choice("filter_format", filter_format, {"HWIO": None})
        if padding_list:
            padding, explicit_paddings = "EXPLICIT", padding_list
        convolution = Convolution(rank, data_format, strides, dilations, padding, explicit_paddings)
        y = (
            convolution.convolve_depthwise(x, filters)
            if depthwise
            else convolution.convolve(x, filters)
        )
        return _apply_fused_ops(y, fused_ops, operands, epsilon, leakyrelu_alpha, data_format)


_register_fused_conv("_FusedConv2D", 4, "NHWC")
_register_fused_conv("_FusedDepthwiseConv2dNative", 4, "NHWC", depthwise=True)
_register_fused_conv("_FusedConv3D", 5, "NDHWC")


@converts("_FusedMatMul")
def convert_fused_mat_mul(
    a: Value,
    b: Value,
    *operands: Value,
    transpose_a: bool = False,
    transpose_b: bool = False,
    fused_ops: Names = (),
    epsilon: float = _EPSILON,
    leakyrelu_alpha: float = _ALPHA,
) -> Value:
    y = matmul.convert_mat_mul(a, b, transpose_a=transpose_a, transpose_b=transpose_b)
    return _apply_fused_ops(y, fused_ops, operands, epsilon, leakyrelu_alpha)


@converts("_MklFusedBatchMatMulV2")
def convert_mkl_fused_batch_mat_mul_v2(
    a: Value,
    b: Value,
    *operands: Value,
    adj_x: bool = False,
    adj_y: bool = False,
    fused_ops: Names = (),
    epsilon: float = _EPSILON,
    leakyrelu_alpha: float = _ALPHA,
) -> Value:
    y = matmul.convert_batch_mat_mul(a, b, adj_x=adj_x, adj_y=adj_y)
    return _apply_fused_ops(y, fused_ops, operands, epsilon, leakyrelu_alpha)


@converts("_FusedBatchNormEx", outputs=normalization.BATCH_NORM_OUTPUTS)
def convert_fused_batch_norm_ex(
    x: Value,
    *operands: Value,
    epsilon: float = _EPSILON,
    exponential_avg_factor: float = 1.0,
    activation_mode: str = "Identity",
    data_format: str = "NHWC",
    is_training: bool = True,
) -> tuple[Value, ...]:
    y, *statistics = normalization.convert_fused_batch_norm(
        x,
        *operands[:4],
        epsilon=epsilon,
        exponential_avg_factor=exponential_avg_factor,
        data_format=data_format,
        is_training=is_training,
    )
    y = sum(operands[4:], y)
    return y if activation_mode == "Identity" else _apply_unary(activation_mode, y), *statistics


@converts("_MklLayerNorm")
def convert_mkl_layer_norm(
    x: Value, scale: Value, offset: Value, *, epsilon: float = round_to_float32(1e-3)
) -> Value:
    return ops.layer_norm(x, scale, offset, axis=-1, epsilon=epsilon)


@converts("_MklFusedInstanceNorm")
def convert_mkl_fused_instance_norm(
    x: Value,
    scale: Value,
    offset: Value,
    *,
    reduction_axes: Ints,
    fused_ops: Names = (),
    epsilon: float = _EPSILON,
    leakyrelu_alpha: float = _ALPHA,
) -> Value:
    layout = Layout(channels_last=1 in reduction_axes)
    if layout.reorder(range(x.rank))[2:] != tuple(sorted(reduction_axes)):
        raise ShapeError(f"reduction_axes={list(reduction_axes)} are not the spatial axes of {x}.")
    scale, offset = (ops.reshape(vector, (vector.size,)) for vector in (scale, offset))
    y = layout.from_nchw(ops.instance_norm(layout.to_nchw(x), scale, offset, epsilon=epsilon))
    return _apply_fused_ops(y, fused_ops, (), epsilon, leakyrelu_alpha)


@converts("_UnaryOpsComposition")
def convert_unary_ops_composition(x: Value, *, op_names: Names) -> Value:
    for name in op_names:
        x = _apply_unary(name, x)
    return x
