"""The inputs and outputs of a model, their names, and subgraph selection."""

import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import bridge
from bridge.common import ops
from bridge.common.errors import InternalError
from tests.helpers.arrays import assert_outputs_close
from tests.helpers.modules import sample_normal
from tests.onnx.cases import (
    LAYER_FEED,
    LAYER_WEIGHT,
    make_layer_model,
)
from tests.onnx.harness import (
    assert_matches_onnxruntime,
    load,
    make_oracle,
    parse_model,
    run,
)


def test_initializer_declared_as_an_input_is_a_replaceable_weight():
    model = make_layer_model()
    model.graph.input.append(helper.make_tensor_value_info("w", TensorProto.FLOAT, [3, 400]))
    assert list(assert_matches_onnxruntime(model, LAYER_FEED).inputs) == ["x"]
    assert_outputs_close(
        run(load(model, constants={"w": -LAYER_WEIGHT}), LAYER_FEED),
        make_oracle(make_layer_model(w=-LAYER_WEIGHT))(LAYER_FEED),
    )


@pytest.mark.parametrize("name", ["a b/c:0", 'ü"%\\', "0", "\n\x1b[2J", "y"])
def test_any_string_is_a_valid_name(name):
    model = make_layer_model()
    source, result = f"{name}\t", name
    model.graph.input[0].name = model.graph.node[0].input[0] = source
    model.graph.output[0].name = model.graph.node[1].output[0] = result
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = name
    module = assert_matches_onnxruntime(model, {source: LAYER_FEED["x"]})
    assert (module.input_names, module.output_names) == ((source,), (result,))
    assert "\x1b" not in str(module)


@pytest.mark.parametrize("suffix", [".onnx", ".mlir", ".bridge"])
def test_inner_names_in_another_encoding(tmp_path, suffix):
    model = parse_model(
        "g (float[QQ,3] x) => (y) { QQh = MatMul(x, QQw)  y = Relu(QQh) }", QQw=LAYER_WEIGHT
    )
    weights = model.graph.initializer[0].raw_data
    parts = [
        p.replace(b"QQ", "äß".encode("latin-1")) for p in model.SerializeToString().split(weights)
    ]
    (tmp_path / "m.onnx").write_bytes(weights.join(parts))
    module = bridge.load(tmp_path / "m.onnx")
    bridge.save(module, tmp_path / f"out{suffix}")
    assert "MatMul \\xe4\\xdfh" in str(module)
    expected = np.maximum(LAYER_FEED["x"] @ LAYER_WEIGHT, 0)
    assert_outputs_close(bridge.compile(module)(LAYER_FEED)["y"], expected, rtol=1e-7, atol=1e-6)


def test_outputs_that_are_inputs_weights_or_repeats():
    text = "g (float[n,3] x) => (float[n,3] x, float[3] w, float[n,3] y) { y = Identity(x) }"
    assert_matches_onnxruntime(parse_model(text, w=sample_normal(3)), LAYER_FEED)


def test_subgraph_boundaries():
    (hidden,) = run(load(make_layer_model(), outputs=["h"]), LAYER_FEED)
    assert_outputs_close(hidden, LAYER_FEED["x"] @ LAYER_WEIGHT)
    tail = load(make_layer_model(), inputs=["h"])
    assert_outputs_close(run(tail, {"h": hidden}), make_oracle(make_layer_model())(LAYER_FEED))


def test_nodes_outside_the_subgraph_may_be_unsupported():
    text = """g (string[n] s) => (float[n] y) <float[n] h> { h = local.Parse(s)  y = Neg(h) }"""
    assert_outputs_close(
        run(load(parse_model(text), inputs=["h"]), {"h": np.float32([2])}), [np.float32([-2])]
    )


@pytest.mark.internal_error
def test_internal_error_before_a_subgraph_boundary_is_reported(monkeypatch):
    def raise_type_error(*arguments):
        raise TypeError("injected fault")

    monkeypatch.setattr(ops, "matmul", raise_type_error)
    with pytest.raises(InternalError, match="injected fault"):
        load(make_layer_model(), inputs=["h"])


def test_typical_model_imports_no_slow_package(tmp_path):
    onnx.save(make_layer_model(), path := tmp_path / "model.onnx")
    script = (
        "import sys, bridge; bridge.load(sys.argv[1]);"
        "slow = 'onnx', 'ml_dtypes', 'scipy', 'bridge.onnx.ops.gguf';"
        "print([name for name in slow if name in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", script, path], text=True) == "[]\n"
