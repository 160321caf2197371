"""A composite has the same name from every frontend."""

import json
import re

import onnx
import onnx.parser
import pytest

import bridge
from bridge.common import ops
from tests.backends.programs import assert_close_for_dtype
from tests.helpers.modules import build_module, run_module, sample_normal

NAMES = {f"bridge.{name}" for name in ("gelu", "layer_norm", "softmax", "one_hot", "top_k")}


def load_onnx_model(directory):
    text = """<ir_version: 10, opset_import: ["": 20]>
    model (float[n, 4] x, float[4] scale, float[4] bias, int32[n] ids)
        => (float[n, 2] best, float[n, 4] hot)
    <int64[1] k = {2}, int64 depth = {4}, float[2] levels = {0, 1}> {
        a = Gelu(x)
        b = LayerNormalization(a, scale, bias)
        c = Softmax(b)
        best, indices = TopK(c, k)
        hot = OneHot(ids, depth, levels)
    }"""
    onnx.save(onnx.parser.parse_model(text), directory / "model.onnx")
    return bridge.load(directory / "model.onnx")


def load_tensorflow_model(directory):
    import tensorflow as tf

    def compute_outputs(x, scale, bias, ids):
        x = tf.nn.gelu(x)
        x = tf.nn.batch_normalization(x, *tf.nn.moments(x, [1], keepdims=True), bias, scale, 1e-5)
        return {"best": tf.math.top_k(tf.nn.softmax(x), 2)[0], "hot": tf.one_hot(ids, 4)}

    inputs = [*map(tf.TensorSpec, ([None, 4], [4], [4])), tf.TensorSpec([None], tf.int32)]
    tf.saved_model.save(
        tf.Module(), str(directory), tf.function(compute_outputs, input_signature=inputs)
    )
    return bridge.load(directory)


def load_mxnet_model(directory):
    shapes = {"x": ["n", 4], "scale": [4], "bias": [4], "ids": ["n"]}
    nodes = [{"op": "null", "name": name, "inputs": []} for name in shapes]
    for op, inputs, attributes in [
        ("LeakyReLU", [0], {"act_type": "gelu"}),
        ("LayerNorm", [4, 1, 2], {}),
        ("softmax", [5], {}),
        ("topk", [6], {"k": "2", "ret_typ": "value"}),
        ("one_hot", [3], {"depth": "4"}),
    ]:
        edges = [[index, 0, 0] for index in inputs]
        nodes.append({"op": op, "name": op, "inputs": edges, "attrs": attributes})
    symbol = {"nodes": nodes, "arg_nodes": [0, 1, 2, 3], "heads": [[7, 0, 0], [8, 0, 0]]}
    (directory / "model-symbol.json").write_text(json.dumps(symbol))
    return bridge.load(directory / "model-symbol.json", shapes=shapes)


def collect_composite_names(module, path, **options):
    bridge.save(module, path, **options)
    return set(re.findall(r'stablehlo\.composite "(.*?)"', path.read_text()))


@pytest.mark.parametrize("target", ["stablehlo", "iree"])
@pytest.mark.parametrize("load_model", [load_onnx_model, load_tensorflow_model, load_mxnet_model])
def test_each_frontend_gives_the_same_names(load_model, target, tmp_path):
    module, path = load_model(tmp_path), tmp_path / "model.mlir"
    assert collect_composite_names(module, path, target=target, composites=True) == NAMES
    assert not collect_composite_names(module, path, target=target)


@pytest.mark.filterwarnings("error:IREE compiles this model again")
@pytest.mark.parametrize("backend", ["xla", "iree"])
def test_composites_run_as_their_decompositions(backend):
    def compute(x, ids):
        levels = ops.constant(2.0, x.dtype), ops.constant(-1.0, x.dtype)
        return [ops.softmax(x, axis=1), ops.one_hot(ids, *levels, depth=x.shape[1], axis=1)]

    module = build_module(compute, x="float32[n, m]", ids="int64[k]")
    inputs = {"x": sample_normal(2, 5), "ids": [4, 0, 7]}
    results = bridge.compile(module, backend, composites=True)(inputs)
    assert_close_for_dtype(list(results.values()), run_module(module, **inputs))
