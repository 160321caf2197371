"""SavedModels that have functions and no signature for them, against TensorFlow's loader."""

import numpy as np
import pytest
import tensorflow as tf

import bridge
from tests.helpers.arrays import assert_outputs_close
from tests.helpers.modules import sample_normal
from tests.tf.graphs import run_model, run_oracle

X, ROWS = sample_normal(2, 3), tf.TensorSpec([None, 3])


class Hub(tf.Module):
    """Like a TF Hub model: one `__call__`, traced for each combination of its arguments."""

    def __init__(self):
        self.scales = [tf.Variable(row, name="same") for row in sample_normal(2, 3)]
        self.shift = tf.constant(sample_normal(3))
        self.table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer([1], [2]), 0)
        self.head = tf.Module()
        self.head.project = tf.function(lambda x: x * self.scales[1], input_signature=[ROWS])
        self.bare = tf.function(lambda x, n: x * n).get_concrete_function(ROWS, 3)
        self.look_up = tf.function(self.table.lookup, input_signature=[tf.TensorSpec([], tf.int32)])
        self.ragged = tf.function(tf.RaggedTensor.from_tensor, input_signature=[ROWS])
        self.twice = tf.function(lambda x: x + x)
        for spec in (ROWS, tf.TensorSpec([2], tf.int32)):
            self.twice.get_concrete_function(spec)
        for training in (True, False):
            for use_tanh in (True, False):
                self.__call__.get_concrete_function(
                    ROWS, training, tf.TensorSpec([]), use_tanh=use_tanh
                )
        self.nested.get_concrete_function({"z": ROWS, "a": tf.TensorSpec([3], name="bias")})

    @tf.function(autograph=False)
    def __call__(self, x, training=False, momentum=0.5, *, use_tanh=False):
        y = (x * self.scales[0] + self.shift) * self.scales[1] * momentum + float(training)
        return tf.tanh(y) if use_tanh else y

    @tf.function(autograph=False)
    def nested(self, parts):
        return {
            "sum": parts["z"] + parts["a"],
            "each": (-parts["z"], None, parts["a"] * self.shift),
        }


@pytest.fixture(scope="module")
def hub(tmp_path_factory):
    directory = tmp_path_factory.mktemp("hub")
    tf.saved_model.save(Hub(), str(directory), signatures={})
    return directory, tf.saved_model.load(str(directory))


@pytest.mark.parametrize(
    ("options", "call"),
    [
        ({}, lambda model: model(X)),
        ({"constants": {"momentum": 3}}, lambda model: model(X, False, tf.constant(3.0))),
        ({"signature": "__call__[0]"}, lambda model: model(X, True, use_tanh=True)),
        ({"signature": "head.project"}, lambda model: model.head.project(X)),
        ({"signature": "bare"}, lambda model: model.bare(tf.constant(X))),
        ({"signature": "twice[0]"}, lambda model: model.twice(X)),
    ],
)
def test_function_matches_tensorflow(hub, options, call):
    directory, model = hub
    expected = {"output_0": call(model)}
    assert_outputs_close(run_model(directory, {"x": X}, **options), expected)
    if "constants" not in options:
        assert_outputs_close(run_oracle(directory, {"x": X}, **options)[1], expected)


def test_nested_inputs_and_outputs(hub):
    directory, model = hub
    feed, result = {"bias": X[0], "parts_z": X}, model.nested({"z": X, "a": X[0]})
    expected = {"each_0": result["each"][0], "each_2": result["each"][2], "sum": result["sum"]}
    assert_outputs_close(run_model(directory, feed, signature="nested"), expected)
    assert_outputs_close(run_oracle(directory, feed, signature="nested")[1], expected)


def test_table_is_initialized(hub):
    for key in np.int32([1, 3]):
        expected = {"output_0": hub[1].look_up(key)}
        assert_outputs_close(run_model(hub[0], {"keys": key}, signature="look_up"), expected)
    assert_outputs_close(run_oracle(hub[0], {"keys": key}, signature="look_up")[1], expected)


def test_inner_tensors_can_be_selected_and_traced(hub):
    directory, model = hub
    assert_outputs_close(
        run_model(directory, {"x": X}, outputs=["mul"]), {"mul": X * model.scales[0]}
    )
    module, expected_outputs = run_oracle(directory, {"x": X}, trace=True)
    results = bridge.compile(module, "numpy")({"x": X})
    assert "StatefulPartitionedCall/add:0" in expected_outputs
    assert_outputs_close({name: results[name] for name in expected_outputs}, expected_outputs)


@pytest.mark.parametrize(
    ("signature", "message"),
    [
        ("twice", r"twice\[0\] for \(x=float32.*twice\[1\] for \(x=int32\[2\]"),
        ("twice[2]", r"twice\[1\]"),
        ("nestde", "'nested'"),
        ("ragged", "dense tensors.*signatures="),
    ],
)
def test_ambiguous_or_unsupported_function_is_rejected(hub, signature, message):
    with pytest.raises(bridge.BridgeError, match=message):
        bridge.load(hub[0], signature=signature)


def test_layer_or_training_trace_is_not_selected_by_default(tmp_path):
    model = tf.Module()
    model.layer = tf.Module()
    model.layer.__call__ = tf.function(lambda x, training: x + 1)
    model.layer.__call__.get_concrete_function(ROWS, True)
    tf.saved_model.save(model, str(tmp_path))
    with pytest.raises(bridge.BridgeError, match=r"Choose a function.*'layer.__call__'"):
        bridge.load(tmp_path)
    with pytest.raises(bridge.BridgeError, match=r"no single trace for inference.*training=True"):
        bridge.load(tmp_path, signature="layer.__call__")


def test_damaged_object_graph_is_rejected(tmp_path):
    model = tf.Module()
    model.weight = tf.Variable(X)
    model.scale = tf.function(lambda x: x * model.weight, input_signature=[ROWS])
    tf.saved_model.save(model, str(tmp_path), signatures={})
    assert_outputs_close(run_model(tmp_path, {"x": X})["output_0"], X * X, rtol=1e-7, atol=0)
    (shard,) = tmp_path.glob("variables/*.data-*")
    shard.write_bytes(shard.read_bytes().replace(b"weight", b"wright"))
    with pytest.raises(bridge.BridgeError, match=r"object graph .* is damaged"):
        bridge.load(tmp_path)
