"""The standard backend interface."""

import numpy as np
import pytest
from onnx import helper

import bridge
from bridge.api import compiler
from bridge.onnx import backend
from tests.helpers.arrays import assert_outputs_close
from tests.helpers.modules import sample_normal
from tests.onnx.harness import (
    make_oracle,
    parse_model,
)

MODEL = parse_model("""
    g (float[n,3] x, int64[1] axes, int64[1] rows, float gain, bool flip) => (y, z) {
        picked = Gather(x, rows)
        scaled = Mul(picked, gain)
        y = ReduceSum(scaled, axes)
        z = Where(flip, x, gain)
    }""")


def make_feed(rows, axis):
    numbers = {"axes": np.int64([axis]), "rows": np.int64([rows - 1])}
    return {
        "x": sample_normal(rows, 3),
        **numbers,
        "gain": sample_normal(),
        "flip": np.array(axis == 0),
    }


@pytest.mark.parametrize("name", ["numpy", "onnxruntime"])
def test_only_inputs_that_determine_an_axis_are_bound(name, monkeypatch):
    compiled, compile_ = [], compiler.compile

    def record_compile(module, *arguments, **options):
        compiled.append(set(module.inputs))
        return compile_(module, *arguments, **options)

    monkeypatch.setattr(compiler, "compile", record_compile)
    prepared = backend.prepare(MODEL, backend=name)
    for inputs in (make_feed(2, 0), make_feed(2, 1), make_feed(4, 1), make_feed(2, 0)):
        assert_outputs_close(list(prepared.run(list(inputs.values()))), make_oracle(MODEL)(inputs))
    assert compiled == [{"x", "rows", "gain", "flip"}] * 3


def test_inputs_and_outputs_by_name():
    assert_outputs_close(
        backend.run_model(MODEL, make_feed(2, 1))["z"], make_oracle(MODEL)(make_feed(2, 1))[1]
    )


def test_run_node():
    node = helper.make_node("Softmax", ["x"], ["y"], axis=0)
    (y,) = backend.run_node(node, [np.zeros((2, 2), np.float32)], opset_version=11)
    assert y.tolist() == [[0.25, 0.25], [0.25, 0.25]]


def test_devices():
    assert backend.supports_device("CPU")
    assert not backend.supports_device("CUDA:0")


def test_unknown_backend_is_rejected():
    with pytest.raises(bridge.BridgeError, match="no backend named 'nupmy'"):
        backend.prepare(MODEL, backend="nupmy")


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ([sample_normal(2, 3)], "got 1 inputs"),
        (make_feed(2, 0) | {"x": np.zeros((2, 3))}, "float64"),
    ],
    ids=["count", "dtype"],
)
def test_invalid_inputs_are_rejected(inputs, message):
    with pytest.raises(bridge.BridgeError, match=message):
        backend.run_model(MODEL, inputs)
