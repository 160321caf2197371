"""Near misses of ONNX Runtime's fusions, and NaN in its kernels, give the interpreter's results."""

import math

import numpy as np
import onnx
import pytest

import bridge
from bridge.common import ops
from bridge.common.ir.dtypes import FLOAT16, FLOAT32, INT8, INT64, UINT8
from tests.backends.onnx.files import (
    assert_matches_interpreter,
    generate_inputs,
    load_default_session,
    write_checked_model,
)
from tests.backends.programs import create_weight
from tests.helpers.arrays import assert_outputs_close
from tests.helpers.modules import build_module

WINDOW = {"window": (2, 2), "strides": (1, 1), "dilations": (1, 1), "padding": ((1, 0), (0, 1))}


def create_constant(data, dtype=FLOAT32):
    return ops.constant(np.array(data, dtype))


def divide_by_moment(x, exponent=2, axis=-1, keepdims=True):
    return x / ops.sqrt(ops.mean(ops.pow_(x, exponent), axis, keepdims) + 0.1) * create_weight(4)


def normalize(x, sign=1, keepdims=True, **attributes):
    mean = ops.mean(x, -1, keepdims)
    centered = x - mean if sign > 0 else mean - x
    return divide_by_moment(centered, keepdims=keepdims, **attributes) + create_weight(4, seed=2)


def pad_image(x):
    return ops.pad(ops.expand_dims(x, 0), [(0, 0), (0, 0), (1, 1), (0, 1)])


def apply_conv(x):
    return ops.conv(ops.expand_dims(x, 0), create_weight(4, 4, 1, 1))


def apply_fake_quantization(x, scale):
    scale, zero = create_constant(scale), create_constant(128, UINT8)
    return ops.dequantize(ops.quantize(x, scale, zero, dtype=UINT8), scale, zero, dtype=FLOAT32)


def dequantize_weight():
    codes = create_constant(np.arange(128).reshape(4, 32), INT8)
    return ops.dequantize(codes, create_constant(0.01), create_constant(0, INT8), dtype=FLOAT32)


def build_embedding_layer(x):
    ids = ops.cast(ops.item(x, 2, 0) > 0, INT64)
    positions = ops.gather(create_weight(9, 4, seed=3), ops.expand_dims(ops.iota(4), 0))
    total = (
        ops.gather(create_weight(9, 4), ids)
        + positions
        + ops.gather(create_weight(9, 4, seed=4), 1 - ids)
    )
    return ops.layer_norm(total, create_weight(4), create_weight(4), axis=1, epsilon=0.1)


NEAR_MISSES = {
    "layer_norm_exponent": lambda x: normalize(x, exponent=4),
    "layer_norm_sign": lambda x: normalize(x, sign=-1),
    "layer_norm_keepdims": lambda x: normalize(x, keepdims=False),
    "layer_norm_axis": lambda x: normalize(x, axis=1),
    "rms_norm_exponent": lambda x: divide_by_moment(x, 4),
    "rms_norm_keepdims": lambda x: divide_by_moment(x, keepdims=False),
    "rms_norm_of_difference": lambda x: (
        ops.rms_norm(ops.mean(x, -1, True) - x, create_weight(4), axis=2, epsilon=0.1)
        + create_weight(4)
    ),
    "skip_layer_norm_axis": lambda x: ops.layer_norm(
        x + x * x, create_weight(4, 4), axis=1, epsilon=0.1
    ),
    "embed_layer_norm_axis": build_embedding_layer,
    "gelu_constant": lambda x: x * (ops.erf(x / 1.41) + 1) * 0.5,
    "fast_gelu_exponent": lambda x: (
        -(x * 0.5 * (ops.tanh((x + ops.pow_(x, 2) * 0.044715) * 0.7978845608) + 1))
    ),
    "quick_gelu_vector": lambda x: x * ops.sigmoid(x * create_weight(4)),
    "bias_gelu_broadcast": lambda x: ops.gelu(x + create_weight(4, 1)),
    "attention_axis": lambda x: (
        ops.softmax(x @ ops.swap_axes(x) / 2 + create_weight(4), axis=1) @ x
    ),
    "matmul_scale_range": lambda x: (x * 1e-20 * 1e25) @ (ops.abs_(x) * 1e-20 * 1e25) * 1e-10,
    "matmul_scale_infinite": lambda x: (x / 0) @ create_weight(4, 4),
    "matmul_add_broadcast": lambda x: x @ create_weight(4, 4) + create_weight(4, 1),
    "conv_add_last_axis": lambda x: apply_conv(x) + create_weight(4),
    "conv_mul_infinite": lambda x: apply_conv(x) * math.inf,
    "pad_max_pool": lambda x: ops.max_pool(pad_image(x), **WINDOW),
    "pad_average_pool": lambda x: ops.average_pool(pad_image(x), **WINDOW),
    "div_mul_rank": lambda x: create_constant([[[[1]]]]) / (x * x + 2) * x,
    "relu_clip_float64": lambda x: ops.clip(
        ops.relu(ops.cast(x, np.dtype("float64"))),
        *(create_constant(bound, "float64") for bound in (-1, 1)),
    ),
    "not_where": lambda x: [ops.select(~(x > 0), x, 1), ~(x > 0)],
    "cast_chain": lambda x: ops.cast(ops.cast(x * 3, INT8), FLOAT32),
    "cast_float16": lambda x: ops.cast(ops.floor(ops.cast(x * 1e3, FLOAT16)), FLOAT32),
    "add_tiny_float64": lambda x: 1 / (ops.cast(x, np.dtype("float64")) * 0 + 1e-60),
    "select_negative_zero": lambda x: 1 / ops.select(x < 1, x * 0, -x * 0),
    "log_of_sigmoid": lambda x: ops.log(ops.sigmoid(x * 20)),
    "add_zero": lambda x: 1 / (x * 0 + 0),
    "transpose_softmax": lambda x: ops.swap_axes(
        ops.softmax(ops.swap_axes(x) + create_weight(4), axis=2)
    ),
    "double_quantization": lambda x: apply_fake_quantization(
        apply_fake_quantization(x, 0.5), 0.013
    ),
    "dequantized_weight": lambda x: x @ dequantize_weight(),
    "dequantized_product": lambda x: apply_fake_quantization(x, 0.02) @ dequantize_weight(),
}


@pytest.mark.parametrize("opset", [13, 21])
@pytest.mark.parametrize("name", NEAR_MISSES)
def test_a_near_miss_is_not_fused(name, opset, tmp_path):
    module = build_module(NEAR_MISSES[name], x="float32[4, 4, 4]")
    path = write_checked_model(module, tmp_path, opset=opset)
    assert_matches_interpreter(module, path, generate_inputs(module, ()))


NAN_PROGRAMS = {
    "lstm": lambda x: ops.lstm(
        x, create_weight(8, 4), create_weight(8, 2), create_weight(8), *[create_weight(4, 2)] * 2
    ),
    "gru": lambda x: ops.gru(
        x,
        create_weight(6, 4),
        create_weight(6, 2),
        create_weight(6),
        create_weight(6),
        create_weight(4, 2),
        reset_after=True,
    ),
    "local_response_norm": lambda x: ops.local_response_norm(
        ops.expand_dims(x, 0), size=3, alpha=0.1, beta=0.75, bias=1.0
    ),
    "scatter_max": lambda x: ops.scatter_nd(
        x, create_constant([[0], [0], [2], [1]], INT64), ops.reverse(x, 1), combine="max"
    ),
}


@pytest.mark.parametrize("special_values", [(), (np.nan,), (np.inf, -np.inf)])
@pytest.mark.parametrize("name", NAN_PROGRAMS)
def test_nan_and_infinity_propagate(name, special_values, tmp_path):
    module = build_module(NAN_PROGRAMS[name], x="float32[4, 4, 4]")
    input_sets = generate_inputs(module, (), special_values)
    assert_matches_interpreter(module, write_checked_model(module, tmp_path), input_sets)


def test_the_weights_of_a_recurrent_layer_are_stored_once(tmp_path):
    def apply_lstm(x):
        return ops.lstm(
            x,
            create_weight(256, 64),
            create_weight(256, 64, seed=2),
            create_weight(256),
            *[create_weight(1, 64)] * 2,
        )

    weight_bytes = 2 * 256 * 64 * 4
    assert (
        write_checked_model(build_module(apply_lstm, x="float32[n, 1, 64]"), tmp_path)
        .stat()
        .st_size
        < 1.2 * weight_bytes
    )


def test_8bit_products_do_not_saturate(tmp_path):
    def multiply(x, y):
        return ops.matmul_integer(x, y, create_constant(0, UINT8), create_constant(0, INT8))

    module = build_module(multiply, x="uint8[2, 64]", y="int8[64, 2]")
    inputs = {"x": np.full((2, 64), 255, UINT8), "y": np.full((64, 2), 127, INT8)}
    assert_matches_interpreter(module, write_checked_model(module, tmp_path), [inputs])


@pytest.mark.parametrize(
    ("node", "input_type", "output_type", "elements"),
    [
        ("ReduceMax<keepdims=0>", "float", "float", np.float32([1, np.nan, 3, 2])),
        ("ArgMax<keepdims=0>", "float", "int64", np.float32([1, np.nan, 3, 2])),
        ("ReduceSum<keepdims=0>", "int32", "int32", np.int32([2**31 - 1] * 4)),
    ],
)
def test_an_onnx_model_keeps_its_results(node, input_type, output_type, elements, tmp_path):
    header = '<ir_version: 10, opset_import: ["" : 21]>'
    text = f"{header} model ({input_type}[4] x) => ({output_type} y) {{ y = {node}(x) }}"
    onnx.save(onnx.parser.parse_model(text), source := tmp_path / "source.onnx")
    actual = load_default_session(write_checked_model(bridge.load(source), tmp_path))(
        {"x": elements}
    )
    assert_outputs_close(actual, load_default_session(source)({"x": elements}), rtol=0, atol=0)
