"""ONNX Runtime's fused activations, normalizations and matrix products (`com.microsoft`)."""

from collections.abc import Callable, Sequence

from bridge.common import ops
from bridge.common.ir.dtypes import INT32
from bridge.common.ir.graph import Value
from bridge.onnx.ops import normalization
from bridge.onnx.ops.convolution import check_kernel_shape, get_conv_settings
from bridge.onnx.ops.matmul import convert_gemm
from bridge.onnx.ops.operands import Floats, Ints
from bridge.onnx.ops.validation import check_rank
from bridge.onnx.registry import converts, parse_choice

_DEFAULT_EPSILON = 9.999999960041972e-13  # 1e-12 rounded to float32


@converts("com.microsoft.FastGelu")
def convert_fast_gelu(x: Value, bias: Value | None = None) -> Value:
    return ops.gelu(x + bias if bias else x, approximate=True)


@converts("com.microsoft.Gelu", "com.microsoft.BiasGelu")
def convert_gelu(x: Value, bias: Value | None = None) -> Value:
    return ops.gelu(x + bias if bias else x)


@converts("com.microsoft.QuickGelu")
def convert_quick_gelu(x: Value, *, alpha: float = 1.702) -> Value:
    return ops.silu(x) if alpha == 1 else x * ops.sigmoid(alpha * x)


def _add_skip(x: Value, skip: Value, bias: Value | None) -> Value:
    ops.broadcast_to(skip, x.shape)  # checks that only `skip` is broadcast
    return x + bias + skip if bias else x + skip


@converts("com.microsoft.SkipLayerNormalization", takes_output_names=True)
def convert_skip_layer_norm(
    output_names: Sequence[str],
    x: Value,
    skip: Value,
    scale: Value,
    shift: Value | None = None,
    bias: Value | None = None,
    *,
    epsilon: float = _DEFAULT_EPSILON,
) -> list[Value | None]:
    total = _add_skip(x, skip, bias)
    y, *statistics = normalization.convert_layer_norm(
        output_names[:3], total, scale, shift, epsilon=epsilon
    )
    return [y, *statistics, total] if statistics else [y, None, None, total]


@converts("com.microsoft.SkipSimplifiedLayerNormalization", takes_output_names=True)
def convert_skip_rms_norm(
    output_names: Sequence[str],
    x: Value,
    skip: Value,
    scale: Value,
    bias: Value | None = None,
    *,
    epsilon: float = _DEFAULT_EPSILON,
) -> list[Value | None]:
    total = _add_skip(x, skip, bias)
    y, *inverse = normalization.convert_rms_norm(output_names[:3], total, scale, epsilon=epsilon)
    return [y, ops.full_like(inverse[0], 0), *inverse, total] if inverse else [y, None, None, total]


@converts("com.microsoft.EmbedLayerNormalization")
def convert_embed_layer_norm(
    ids: Value,
    segments: Value | None,
    word_table: Value,
    position_table: Value,
    segment_table: Value | None,
    scale: Value,
    shift: Value,
    mask: Value | None = None,
    positions: Value | None = None,
    *,
    epsilon: float = _DEFAULT_EPSILON,
    mask_index_type: int = 1,
) -> tuple[Value, Value, Value]:
    check_rank("ids", ids, 2)
    batch, steps = ids.shape
    total = ops.gather(word_table, ids, indexing="strict")
    if positions:
        total += ops.gather(position_table, positions, indexing="strict")
    else:
        total += ops.narrow(position_table, 0, 0, steps)
    if segments and segment_table:
        total += ops.gather(segment_table, segments, indexing="strict")
    valid_tokens = ops.cast(ops.eq(mask, 1), INT32) if mask else ops.full((batch, 1), 0, INT32)
    y = ops.layer_norm(total, scale, shift, axis=-1, epsilon=epsilon)
    return y, ops.reduce(valid_tokens, "sum", 1), total


@converts("com.microsoft.FusedMatMul", "com.microsoft.TransposeMatMul")
def convert_fused_matmul(
    a: Value,
    b: Value,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Value:
    def transpose_operand(x: Value, batch_first: int, transposed: int) -> Value:
        x = ops.move_axis(x, 0, -2) if batch_first else x
        return ops.swap_axes(x) if transposed and x.rank > 1 else x

    return (
        transpose_operand(a, transBatchA, transA)
        @ transpose_operand(b, transBatchB, transB)
        * alpha
    )


_ACTIVATIONS: dict[str, Callable[..., Value]] = {
    "Clip": ops.clamp,
    "HardSigmoid": lambda x, alpha, beta: ops.hard_sigmoid(x, alpha=alpha, beta=beta),
    "LeakyRelu": lambda x, alpha: ops.leaky_relu(x, alpha=alpha),
    "Relu": ops.relu,
    "Sigmoid": ops.sigmoid,
    "Tanh": ops.tanh,
}


@converts("com.microsoft.FusedConv")
def convert_fused_conv(
    x: Value,
    weight: Value,
    bias: Value | None = None,
    residual: Value | None = None,
    *,
    activation: str = "",
    activation_params: Floats = (),
    auto_pad: str = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    check_kernel_shape(weight, kernel_shape)
    settings = get_conv_settings(x, weight, strides, dilations, pads, auto_pad)
    y = ops.conv(x, weight, bias, groups=group, **settings)
    y = y + residual if residual else y
    if not activation:
        return y
    return parse_choice("activation", activation, _ACTIVATIONS)(y, *activation_params)


@converts("com.microsoft.FusedGemm")
def convert_fused_gemm(
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    activation: str,
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    y = convert_gemm(a, b, c, alpha=alpha, beta=beta, transA=transA, transB=transB)
    activation_params = [
        number for number in (activation_alpha, activation_beta) if number is not None
    ]
    return parse_choice("activation", activation, _ACTIVATIONS)(y, *activation_params)
