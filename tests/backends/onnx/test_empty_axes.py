"""Empty axes give the interpreter's results on a default session, and CNNs keep their fusions."""

import numpy as np
import pytest

from bridge.common import ops
from bridge.common.ir.dtypes import FLOAT32, UINT8
from tests.backends.onnx.files import (
    assert_matches_interpreter,
    count_operators,
    generate_inputs,
    load_default_session,
    write_checked_model,
)
from tests.backends.programs import create_weight
from tests.helpers.modules import build_module

IMAGE, ANY_IMAGE = "float32[n, 2, h, w]", "float32[n, c, h, w]"
STRIDE_1 = {"strides": (1, 1), "dilations": (1, 1)}
STRIDE_2 = {"strides": (2, 2), "dilations": (1, 1)}
VALID, OVERSIZED = ((0, 0), (0, 0)), ((3, 2), (0, 1))


def apply_conv(x, kernel_size=3, filters=2, **attributes):
    kernel = create_weight(filters, x.shape[1], kernel_size, kernel_size) * 0.4
    return ops.relu(
        ops.conv(x, kernel, create_weight(filters), **{"padding": "same_upper", **attributes})
    )


def pad_image(x):
    return ops.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)])


def create_uint8(number):
    return ops.constant(number, UINT8)


def multiply_quantized(x, y):
    scale, zero = ops.constant(0.1, FLOAT32), create_uint8(5)
    return ops.quantized_matmul(x, scale, zero, y, scale, zero, scale * 9, zero)


PROGRAMS = {
    "conv_same": (apply_conv, IMAGE),
    "conv_valid": (lambda x: apply_conv(x, 2, padding=VALID, **STRIDE_2), IMAGE),
    "conv_of_padding_only": (lambda x: apply_conv(x, 2, padding=OVERSIZED), IMAGE),
    "conv_dynamic_weight": (ops.conv, "float32[n, c, h]", "float32[f, c, 1]"),
    "conv_transpose": (
        lambda x: ops.conv_transpose(
            x, create_weight(2, 3, 3, 3), crops=((1, 0), (1, 2)), **STRIDE_2
        ),
        IMAGE,
    ),
    "max_pool": (lambda x: ops.max_pool(x, window=(2, 2), padding=VALID, **STRIDE_2), ANY_IMAGE),
    "average_pool": (
        lambda x: ops.average_pool(x, window=(2, 2), padding="same_upper", **STRIDE_1),
        ANY_IMAGE,
    ),
    "padded_average_pool": (
        lambda x: ops.average_pool(pad_image(x), window=(2, 2), padding=VALID, **STRIDE_1),
        IMAGE,
    ),
    "padded_conv": (lambda x: apply_conv(pad_image(x), 2, padding=VALID), IMAGE),
    "mean": (lambda x: ops.mean(x, (2, 3)), ANY_IMAGE),
    "matmul": (ops.matmul, "float32[a, m, k]", "float32[k, n]"),
    "matmul_integer": (
        lambda x, y: ops.matmul_integer(x, y, create_uint8(1), create_uint8(2)),
        *("uint8[m, k]", "uint8[k, n]"),
    ),
    "quantized_matmul": (multiply_quantized, "uint8[m, 0]", "uint8[0, n]"),
    "layer_norm": (
        lambda x, scale: ops.layer_norm(x, scale, axis=1, epsilon=0.1),
        *("float32[a, b]", "float32[b]"),
    ),
    "attention": (
        lambda query, key: ops.attention(query, key, key, scale=0.5),
        *("float32[b, 2, s, d]", "float32[b, 2, t, d]"),
    ),
    "resize": (
        lambda x, y: ops.resize(x, shape=(*x.shape[:2], *y.shape), mode="linear"),
        *(IMAGE, "float32[p, q]"),
    ),
    "grid_sample": (
        lambda x, grid: ops.grid_sample(
            x, grid, mode="linear", padding="zeros", align_corners=True
        ),
        *("float32[n, 2, h, 2]", "float32[n, p, 2, 2]"),
    ),
    "reflection": (
        lambda x: ops.pad_with_copies(x, amounts=((0, 0), (1, 2)), mode="reflect"),
        "float32[a, b]",
    ),
    "lstm": (
        lambda x, state: ops.lstm(
            x, create_weight(8, 3), create_weight(8, 2), create_weight(8), state, state
        ),
        *("float32[steps, batch, 3]", "float32[batch, 2]"),
    ),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_an_operation_takes_empty_axes(name, tmp_path):
    function, *types = PROGRAMS[name]
    module = build_module(function, **dict(zip("xy", types)))
    path = write_checked_model(module, tmp_path, opset=23 if name == "attention" else None)
    assert_matches_interpreter(module, path, generate_inputs(module, (0, 1, 3)))


def apply_max_pool(x):
    return ops.max_pool(x, window=(2, 2), padding=VALID, **STRIDE_2)


def apply_upsampling(x):
    shape = (*x.shape[:2], 2 * x.shape[2], 2 * x.shape[3])
    return ops.resize(x, shape=shape, mode="nearest", grid="asymmetric", rounding="floor")


def apply_squeeze_excitation(x):
    return x * ops.sigmoid(apply_conv(ops.mean(x, (2, 3), keepdims=True), 1))


def build_classifier(x):
    x = apply_conv(x, filters=16)
    for _ in range(2):
        x = apply_max_pool(apply_conv(x, filters=16) + x)
    return ops.mean(apply_conv(x, filters=16), (2, 3))


def build_unet(x):
    first = apply_conv(x)
    second = apply_conv(first, **STRIDE_2)
    merged = ops.concat([apply_upsampling(apply_conv(second, **STRIDE_2)), second], 1)
    return apply_conv(ops.concat([apply_upsampling(apply_conv(merged)), first], 1))


@pytest.mark.parametrize(
    "function",
    [build_classifier, build_unet, lambda x: apply_conv(apply_squeeze_excitation(apply_conv(x)))],
)
def test_a_cnn_is_padded_once_and_keeps_its_fusions(function, tmp_path):
    module = build_module(function, x="float32[1, 2, h, w]")
    path = write_checked_model(module, tmp_path)
    assert_matches_interpreter(
        module, path, generate_inputs(module, (0, 1, 3, 4, 8)), rtol=1e-3, atol=1e-3
    )
    load_default_session(path, tmp_path / "fused.onnx")
    fused_counts = count_operators(tmp_path / "fused.onnx")
    assert (fused_counts["Pad"], fused_counts["Relu"]) == (1, 0)
    assert fused_counts["Slice"] <= 1


LAYERS = [
    apply_conv,
    apply_max_pool,
    apply_upsampling,
    apply_squeeze_excitation,
    lambda x: apply_conv(x, **STRIDE_2),
    lambda x: apply_conv(x, 1, **STRIDE_2),
    lambda x: apply_conv(x, padding=VALID),
    lambda x: apply_conv(x, 2, padding=OVERSIZED),
    lambda x: apply_conv(x) + x,
    lambda x: apply_upsampling(apply_max_pool(x)) + x,
    lambda x: ops.pad(x, [(0, 0), (0, 0), (1, 0), (0, 2)], 1),
    lambda x: ops.concat([x, apply_conv(x)], 2),
    lambda x: ops.swap_axes(x),
    lambda x: ops.softmax(x, axis=2),
    lambda x: ops.reduce(x, "sum", 2, keepdims=True),
    lambda x: ops.slice_axis(x, 2, 1, None),
    lambda x: ops.average_pool(x, window=(2, 2), padding=((1, 0), (0, 0)), **STRIDE_2),
    lambda x: ops.cond(ops.reduce(x, "sum") > -1e9, lambda: [apply_conv(x)], lambda: [x])[0],
]


@pytest.mark.parametrize("seed", range(20))
def test_a_random_chain_gives_every_output(seed, tmp_path):
    generator = np.random.default_rng(seed)

    def apply_layers(x):
        outputs = []
        for index in generator.integers(len(LAYERS), size=5):
            x = LAYERS[index](x)
            outputs += [x] * (generator.random() < 0.25)
        return [*outputs, x]

    module = build_module(apply_layers, x="float32[1, 2, h, w]")
    input_sets = generate_inputs(module, (0, 1, 2, 4, 7))
    assert_matches_interpreter(
        module, write_checked_model(module, tmp_path), input_sets, rtol=1e-3, atol=1e-3
    )
