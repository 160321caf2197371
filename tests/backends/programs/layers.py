"""The layers of neural networks."""

from functools import partial

import numpy as np

from bridge.common import ops
from bridge.common.ir.dtypes import FLOAT32, INT8, INT32, UINT8
from tests.backends.programs.registry import (
    DIM_BINDINGS_WITH_EMPTY,
    FLOATS,
    create_weight,
    register_program,
)
from tests.helpers.modules import sample_normal


@register_program(
    *FLOATS, "int32", x="T[n, m, 4]", y="T[4, k]", dim_bindings=DIM_BINDINGS_WITH_EMPTY
)
def build_products(x, y):
    matrix, bias = create_weight(4, 5, dtype=x.dtype), create_weight(5, dtype=x.dtype)
    rows = ops.item(x, 1, 0)
    return [
        x @ y,
        x @ ops.swap_axes(x),
        ops.transpose(rows) @ rows,
        ops.expand_dims(x, 1) @ ops.stack([y, y]),
        ops.dense(x, matrix, bias),
        ops.dense(x, ops.transpose(create_weight(5, 4, dtype=x.dtype))),
        ops.dense(rows, matrix, bias),
        ops.einsum("bij,jk,bik->bk", x, y, x @ y),
    ]


@register_program(*FLOATS, q="T[n, 2, m, 4]", k="T[n, 2, k, 4]", mask="T[n, 1, 1, k]")
def build_attention(q, k, mask):
    return [ops.attention(q, k, k * 2, mask, scale=0.5), ops.attention(q, k, k, scale=1.0)]


@register_program(*FLOATS, x="T[n, 4, m, 6]", dim_bindings=DIM_BINDINGS_WITH_EMPTY)
def build_norms(x):
    scale, bias, mean = (create_weight(4, dtype=x.dtype, seed=seed) for seed in range(3))
    last = create_weight(6, dtype=x.dtype)
    return [
        ops.layer_norm(x, last, last * 2, axis=3, epsilon=1e-5),
        ops.layer_norm(x, last, axis=2, epsilon=1e-3),
        ops.rms_norm(x, last, axis=3, epsilon=1e-5),
        ops.batch_norm(x, scale, bias, mean, ops.abs_(bias) + 1, epsilon=1e-3),
        ops.instance_norm(x, scale, bias, epsilon=1e-5),
        ops.group_norm(x, scale, bias, groups=2, epsilon=1e-5),
        ops.local_response_norm(x, size=3, alpha=0.5, beta=0.75, bias=1.0),
        ops.local_response_norm(x, size=2, alpha=0.5, beta=0.5, bias=2.0),
    ]


@register_program(*FLOATS, x="T[n, 4, m, k]")
def build_convolutions(x):
    kernel = partial(create_weight, dtype=x.dtype)
    line, ones = ops.item(x, 3, 0), {"strides": (1, 1), "dilations": (1, 1)}
    return [
        ops.conv(x, kernel(3, 4, 3, 2), kernel(3)),
        ops.conv(x, kernel(6, 2, 3, 3), strides=(2, 1), padding=[(1, 2), (0, 1)], groups=2),
        ops.conv(x, kernel(4, 1, 2, 3), strides=(2, 3), padding="same_upper", groups=4),
        ops.conv(x, kernel(2, 4, 2, 2), dilations=(3, 1), padding="same_lower"),
        ops.conv(x, kernel(2, 4, 1, 1), strides=(4, 3), padding="same_upper"),
        ops.conv(line, kernel(2, 4, 3), dilations=(2,), strides=(2,), padding="same_upper"),
        ops.conv(ops.expand_dims(x, 2), kernel(2, 4, 1, 2, 2)),
        ops.conv_transpose(x, kernel(4, 3, 2, 2), kernel(3), crops=((0, 0), (1, 0)), **ones),
        ops.conv_transpose(
            x,
            kernel(4, 1, 3, 2),
            strides=(2, 3),
            dilations=(1, 2),
            crops=((1, -1), (0, 1)),
            groups=2,
        ),
        ops.conv_transpose(
            line, kernel(4, 2, 2), kernel(2), strides=(2,), dilations=(1,), crops=((-1, -3),)
        ),
    ]


@register_program(*FLOATS, x="T[n, 2, m, k]")
def build_pools(x):
    window_attributes = [
        {"strides": (2, 2), "dilations": (1, 1), "padding": ((0, 0), (0, 0))},
        {"strides": (2, 1), "dilations": (1, 1), "padding": "same_upper"},
        {"strides": (4, 3), "dilations": (1, 1), "padding": "same_lower"},
        {"strides": (1, 2), "dilations": (2, 1), "padding": ((1, 1), (0, 1))},
        {"strides": (3, 2), "dilations": (1, 1), "padding": ((1, 1), (1, 0)), "ceil_mode": True},
    ]
    average_with_padding = partial(ops.average_pool, count_padding=True)
    return [
        *(
            f(x, window=(3, 2), **s)
            for f in (ops.max_pool, ops.average_pool, average_with_padding)
            for s in window_attributes
        ),
        ops.window_reduce(x, "sum", (2, 2), padding=[(3, 0), (1, 1)]),
        ops.window_reduce(x, "max", (2, 2), dilations=(2, 2), padding="same_upper"),
        ops.mean(x, (2, 3), keepdims=True),
    ]


@register_program("int8", "int32", x="T[n, 2, m]")
def build_integer_windows(x):
    filters = ops.constant(np.arange(-6, 6).reshape(2, 2, 3), x.dtype)
    pooled = [ops.window_reduce(x, kind, (3,), padding="same_upper") for kind in ("max", "sum")]
    return [*pooled, ops.conv(x, filters, padding=[(1, 1)])]


@register_program("float32", "float64", x="T[n, 2, m, 5]")
def build_resizes(x):
    n, _, m, _ = x.shape
    double, fixed = (n, 2, 2 * m, 10), (n, 2, 4, 8)
    return [
        ops.resize(x, shape=double, mode="nearest", grid="asymmetric", rounding="floor"),
        ops.resize(x, shape=double, mode="linear", scales=(1, 1, 2, 2)),
        ops.resize(x, shape=fixed, mode="nearest", grid="tf_half_pixel_for_nn", rounding="floor"),
        ops.resize(x, shape=fixed, mode="linear", grid="align_corners"),
        ops.resize(x, shape=fixed, mode="linear", grid="pytorch_half_pixel", antialias=True),
        ops.resize(x, shape=fixed, mode="cubic", cubic_a=-0.5, exclude_outside=True),
        ops.resize(x, shape=(n, 3, m, 5), mode="linear", grid="asymmetric"),
    ]


@register_program(x="float32[n, 4, m]", q="uint8[n, 4, m]", values={"q": [0, 255, 17, 128, 90]})
def build_quantization(x, q):
    scale, zero = ops.constant(0.0213, FLOAT32), ops.constant(120, UINT8)
    scales, zeros = ops.abs_(create_weight(4)) + 0.01, ops.constant([-3, 0, 5, 9], INT8)
    codes = ops.constant((sample_normal(4, 4) * 40).astype(INT8))
    blocks = ops.abs_(create_weight(2, 4))
    return [
        ops.quantize(x, scale, zero, dtype=UINT8),
        ops.quantize(x * 50, scales, zeros, dtype=INT8, along=1),
        ops.quantize(x, scale, dtype=INT8),
        ops.dequantize(q, scale, zero, dtype=FLOAT32),
        ops.dequantize(codes, scales, zeros, dtype=FLOAT32, along=1) @ x,
        ops.dequantize(codes, blocks, dtype=FLOAT32, along=0, block=2) @ x,
        *ops.dynamic_quantize(x),
        ops.saturating_cast(x * 200, dtype=INT8),
        ops.matmul_integer(ops.swap_axes(q), codes, zero, zeros),
        ops.conv_integer(
            q,
            ops.reshape(codes, (2, 4, 2)),
            zero,
            ops.constant(3, INT8),
            strides=(2,),
            dilations=(1,),
            padding=((1, 0),),
        ),
    ]


@register_program(
    x="float32[m, n, 3]", h="float32[n, 2]", lengths="int32[n]", values={"lengths": [4, 0, 7]}
)
def build_recurrent_layers(x, h, lengths):
    def create_layer_weights(gates):
        return (
            create_weight(2 * gates, 3),
            create_weight(2 * gates, 2, seed=2),
            create_weight(2 * gates, seed=3),
        )

    return [
        *ops.rnn(x, *create_layer_weights(1), h, activations=(("leaky_relu", 0.1),), clip=1.0),
        *ops.gru(x, *create_layer_weights(3), create_weight(6), h, reset_after=True, backward=True),
        *ops.gru(x, *create_layer_weights(3), create_weight(6), h, lengths, reset_after=False),
        *ops.lstm(x, *create_layer_weights(4), h, -h),
        *ops.lstm(x, *create_layer_weights(4), h, -h, lengths, create_weight(6), backward=True),
    ]


@register_program(x="float32[n, 2, m, k]", grid="float32[n, 5, 6, 3]")
def build_grids(x, grid):
    sample_2d = partial(ops.grid_sample, x, ops.narrow(grid, 3, 0, 2))
    sample_3d = partial(ops.grid_sample, ops.stack([x, -x], 2), ops.expand_dims(grid, 1))
    return [
        sample_2d(mode="nearest", padding="reflection", align_corners=True),
        sample_2d(mode="linear", padding="zeros", align_corners=False),
        sample_2d(mode="cubic", padding="border", align_corners=False),
        sample_3d(mode="linear", padding="border", align_corners=True),
    ]


@register_program(
    x="float32[2, 3, m, k]", boxes="float32[n, 4]", dim_bindings=DIM_BINDINGS_WITH_EMPTY
)
def build_regions(x, boxes):
    batch_indices = ops.rem(ops.iota(boxes.shape[0]), 2)
    boxes = ops.abs_(boxes) * ops.constant([-1, -1, 3, 4], FLOAT32) + 1
    return [
        ops.roi_align(
            x, boxes, batch_indices, shape=(2, 3), samples=count, half_pixel=half, mode=mode
        )
        for count, half, mode in [(2, True, "avg"), (0, False, "avg"), (2, False, "max")]
    ]


@register_program("uint8", "int8", q="T[n, 4, m]", values={"q": [0, 127, 17, 100, 90]})
def build_quantized_layers(q):
    input_operands = q, ops.constant(0.0213, FLOAT32), ops.constant(20, q.dtype)
    result = ops.constant(0.371, FLOAT32), ops.constant(60, q.dtype)
    codes, scales = (
        ops.constant((sample_normal(4, 4) * 20).astype(INT8)),
        ops.abs_(create_weight(4)) / 4,
    )
    filters, bias = ops.reshape(codes, (4, 2, 2)), ops.constant([-90, 0, 400, 7], INT32)
    zero_points = ops.constant([-3, 0, 5, 9], INT8)
    parameters = [
        (input_operands[1], ops.constant(3, INT8)),
        (scales, zero_points * 0),
        (scales, zero_points),
    ]
    window = {"strides": (2,), "dilations": (2,), "padding": "same_upper", "groups": 2}
    return [
        *(
            ops.quantized_matmul(ops.swap_axes(q), *input_operands[1:], codes, *p, *result)
            for p in parameters
        ),
        *(
            ops.quantized_conv(*input_operands, filters, *p, *result, bias, **window)
            for p in parameters
        ),
    ]
