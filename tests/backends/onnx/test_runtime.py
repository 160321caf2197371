"""What the `onnxruntime` back end does beyond running a written file."""

import numpy as np
import onnxruntime
import pytest
import scipy.special

import bridge
from bridge.common import ops
from bridge.common.ir import dtypes
from bridge.common.ir.dtypes import FLOAT32, INT8, UINT8
from tests.backends.programs import create_weight
from tests.helpers.arrays import assert_outputs_close
from tests.helpers.modules import build_module, run_module, sample_normal


@pytest.mark.parametrize("shape", [(0, 2, 3), (4, 0, 3)])
def test_a_recurrent_layer_accepts_an_empty_input(shape):
    def apply_lstm(x, state):
        return ops.lstm(x, create_weight(8, 3), create_weight(8, 2), create_weight(8), state, state)

    module = build_module(apply_lstm, x="float32[steps, batch, 3]", state="float32[batch, 2]")
    state = sample_normal(shape[1], 2)
    sequence, hidden, _ = run_module(module, "onnxruntime", x=sample_normal(*shape), state=state)
    assert sequence.shape == (*shape[:2], 2)
    assert_outputs_close(hidden, state, rtol=0, atol=0)


def test_8bit_products_do_not_saturate():
    def multiply(x, y):
        return ops.matmul_integer(x, y, ops.constant(0, UINT8), ops.constant(0, INT8))

    module = build_module(multiply, x="uint8[2, 64]", y="int8[64, 2]")
    x, y = np.full((2, 64), 255, UINT8), np.tile(np.int8([127, -128]), (64, 1))
    assert run_module(module, "onnxruntime", x=x, y=y)[0].tolist() == [
        64 * 255 * 127,
        64 * 255 * -128,
    ]


def test_the_minimum_integer_divided_by_minus_one_wraps():
    module = build_module(lambda x, y: [x / y, ops.rem(x, y)], x="int32[n]", y="int32[n]")
    results = run_module(module, "onnxruntime", x=np.int32([-(2**31), 7]), y=np.int32([-1, -1]))
    assert [result.tolist() for result in results] == [[-(2**31), -7], [0, 0]]


def test_the_tanh_gelu_is_accurate_in_the_negative_tail():
    x = np.arange(-8, 0, 0.25)
    expected = x * scipy.special.expit(2 * np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))
    module = build_module(lambda x: ops.gelu(x, approximate=True), x="float32[n]")
    actual = run_module(module, "onnxruntime", x=x.astype(FLOAT32))
    assert_outputs_close(actual, expected.astype(FLOAT32), rtol=2e-5, atol=0)


@pytest.mark.parametrize("name", ["float4_e2m1fn", "float6_e2m3fn", "float6_e3m2fn"])
def test_floats_without_kernels_round_as_ml_dtypes_does(name):
    dtype = dtypes.parse_dtype(name)
    x = np.float32([*np.arange(-40, 40, 1 / 64), np.inf, -np.inf, np.nan])
    codes = x.astype(dtype)

    def convert_dtypes(x, narrow):
        scale = ops.constant(2, FLOAT32)
        dequantized = ops.dequantize(ops.constant(codes), scale, dtype=FLOAT32)
        return [ops.cast(x, dtype), ops.reverse(narrow, 0), dequantized]

    module = build_module(convert_dtypes, x="float32[n]", narrow=f"{name}[n]")
    results = run_module(module, "onnxruntime", x=x, narrow=codes)
    assert_outputs_close(results, [codes, codes[::-1], codes.astype(FLOAT32) * 2], rtol=0, atol=0)


def test_bitcast_to_e8m0_preserves_every_bit_pattern():
    dtype, x = dtypes.parse_dtype("float8_e8m0fnu"), np.arange(256, dtype=UINT8)
    module = build_module(lambda x: ops.bitcast(x, dtype), x="uint8[n]")
    assert_outputs_close(run_module(module, "onnxruntime", x=x).view(UINT8), x)


def test_a_runtime_failure_raises_bridge_error():
    module = build_module(lambda x: ops.sequence_at(ops.sequence([x], x.dtype), x), x="int64[]")
    with pytest.raises(bridge.BridgeError):
        run_module(module, "onnxruntime", x=np.array(5))


def test_cuda_is_rejected_without_its_execution_provider(monkeypatch):
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CPUExecutionProvider"])
    with pytest.raises(bridge.BridgeError, match="onnxruntime-gpu"):
        bridge.compile(build_module(ops.relu, x="float32[n]"), "onnxruntime", device="cuda")
