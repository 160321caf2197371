"""Subgraph selection (`inputs=`, `outputs=`, `constants=`), and the errors that suggest it."""

import ast
import re

import numpy as np
import pytest
import tensorflow as tf

import bridge
from tests.helpers.arrays import assert_outputs_close
from tests.helpers.modules import sample_normal
from tests.tf.graphs import open_session, run_model, save_function, v1, write_graph

X, W = sample_normal(2, 3), sample_normal(5, 3, seed=1)
IDS = np.array([4, 0], np.int64)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    w = tf.Variable(W)

    @tf.function(autograph=False)
    def look_up_embedding(ids):
        tf.debugging.assert_less(ids, np.int64(5))
        return tf.tanh(tf.gather(w, ids), name="embedded")

    def serve(ids, x):
        return {"sum": tf.add(look_up_embedding(ids), x, name="total"), "double": x * 2}

    specs = tf.TensorSpec([None], tf.int64), tf.TensorSpec([None, 3])
    return save_function(tmp_path_factory.mktemp("m"), serve, *specs, tracked=[w])


def get_suggested_names(path, option, **options):
    """Return the error message for a model, and the names that it suggests for `option`."""
    with pytest.raises(bridge.BridgeError) as caught:
        bridge.load(path, **options)
    return str(caught.value), ast.literal_eval(
        re.search(rf"{option}=(\[.*?\])", str(caught.value))[1]
    )


def test_selected_outputs_need_only_the_inputs_they_use(model):
    assert_outputs_close(
        run_model(model, {"x": X}, outputs=["double"], shapes={"ids": ["n"]}), {"double": X * 2}
    )


@pytest.mark.parametrize(
    "name", ["embedded", "embedded:0", "StatefulPartitionedCall/" * 3 + "embedded"]
)
def test_boundary_inside_a_function(model, name):
    assert_outputs_close(run_model(model, {"ids": IDS}, outputs=[name]), {name: np.tanh(W[IDS])})
    assert_outputs_close(
        run_model(model, {name: X, "x": X}, inputs=[name]), {"double": X * 2, "sum": X * 2}
    )


def test_constants_bind_inputs_and_inner_tensors(model):
    expected = {"double": X * 2, "sum": np.tanh(W[IDS]) + X}
    assert_outputs_close(run_model(model, {"x": X}, constants={"ids": IDS}), expected)
    assert_outputs_close(
        run_model(model, {"x": X}, constants={"embedded": np.tanh(W[IDS])}), expected
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"outputs": ["embeded"]}, "did you mean 'embedded:0'"),
        ({"outputs": ["duble"]}, "did you mean 'double'"),
        ({"inputs": ["totl:0"]}, "did you mean 'total:0'"),
        ({"outputs": ["total:3"]}, "no output 3"),
        ({"shapes": {"idz": [1]}}, "did you mean 'ids'"),
        ({"constants": {"idz": [1]}}, "did you mean 'ids'"),
    ],
)
def test_unknown_name_suggests_the_nearest(model, options, message):
    with pytest.raises(bridge.BridgeError, match=message):
        bridge.load(model, **options)


def test_placeholders_without_a_rank_and_with_a_default(tmp_path):
    with open_session() as session:
        x, keep = v1.placeholder(tf.float32, None, "x"), v1.placeholder(tf.float32, None, "keep")
        tf.add(x / keep, v1.placeholder_with_default(1.0, (), "bias"), "y")
        path = write_graph(session.graph, tmp_path)
    with pytest.raises(bridge.BridgeError, match="rank of input 'x'"):
        bridge.load(path)
    options = {"shapes": {"x": ["n", 3]}, "constants": {"keep": 0.5}}
    assert_outputs_close(run_model(path, {"x": X}, **options), {"y:0": X * 2 + 1})
    fed = {"x": X, "bias": np.float32(3)}
    assert_outputs_close(run_model(path, fed, inputs=["bias"], **options), {"y:0": X * 2 + 3})
    options = {
        "inputs": ["x:0"],
        "shapes": {"x:0": ["n", 3]},
        "constants": {"keep:0": 1, "bias": 0},
    }
    assert_outputs_close(run_model(path, {"x:0": X}, **options), {"y:0": X})


def test_strings_and_tables_are_rejected_with_a_valid_boundary(tmp_path):
    w = tf.Variable(W)
    words = tf.lookup.KeyValueTensorInitializer(["a", "b"], np.array([1, 2]))
    table = tf.lookup.StaticHashTable(words, 0)

    def serve(text):
        return {"y": tf.gather(w, table.lookup(tf.strings.lower(text)))}

    save_function(tmp_path, serve, tf.TensorSpec([None], tf.string), tracked=[w, table])
    message, (boundary,) = get_suggested_names(tmp_path, "inputs")
    assert "StringLower" in message and "LookupTableFindV2" in message
    assert_outputs_close(
        run_model(tmp_path, {boundary: IDS}, inputs=[boundary], shapes={boundary: ["n"]}),
        {"y": W[IDS]},
    )


def test_boundary_after_a_tokeniser_is_its_padded_ids(tmp_path):
    w = tf.Variable(W)

    def serve(text):
        ids = tf.strings.to_hash_bucket_fast(tf.strings.split(text), 5).to_tensor()
        return {"y": tf.gather(w, ids)}

    save_function(tmp_path, serve, tf.TensorSpec([None], tf.string), tracked=[w])
    _, (boundary,) = get_suggested_names(tmp_path, "inputs")
    assert_outputs_close(
        run_model(tmp_path, {boundary: IDS[None]}, inputs=[boundary]), {"y": W[IDS[None]]}
    )


def test_boundary_for_a_stateful_loop_is_its_first_state(tmp_path):
    state = tf.Variable(W[0])

    def serve(x):
        steps = tf.scan(tf.add, x, state.read_value())
        state.assign(steps[-1])
        return {"y": steps}

    save_function(tmp_path, serve, tf.TensorSpec([None, 3]), tracked=[state])
    _, (boundary,) = get_suggested_names(tmp_path, "inputs")
    assert_outputs_close(
        run_model(tmp_path, {boundary: W[1], "x": X}, inputs=[boundary]), {"y": W[1] + X.cumsum(0)}
    )


def test_labels_as_strings_are_rejected_with_a_valid_boundary(tmp_path):
    def serve(x):
        return {"label": tf.gather(["a", "b", "c"], tf.argmax(x, 1)), "scores": x * 2}

    save_function(tmp_path, serve, tf.TensorSpec([None, 3]))
    message, boundary_names = get_suggested_names(tmp_path, "outputs")
    assert "strings" in message
    assert_outputs_close(
        run_model(tmp_path, {"x": X}, outputs=boundary_names),
        dict(zip(boundary_names, (X.argmax(1), X * 2))),
    )


@pytest.mark.parametrize("kind", ["queue", "iterator", "examples"])
def test_input_pipeline_is_rejected_with_a_valid_boundary(tmp_path, kind):
    with open_session() as session:
        if kind == "queue":
            x = tf.queue.FIFOQueue(4, tf.float32, [3]).dequeue_many(2)
        elif kind == "iterator":
            x = v1.data.Iterator.from_structure(tf.float32, [None, 3]).get_next()
        else:
            features = {
                "a": tf.io.VarLenFeature(tf.string),
                "x": tf.io.FixedLenFeature(3, tf.float32),
            }
            x = tf.io.parse_example(v1.placeholder(tf.string, [None]), features)["x"]
        tf.exp(x, "y")
        path = write_graph(session.graph.as_graph_def(add_shapes=True), tmp_path)
    assert get_suggested_names(path, "inputs", outputs=["y"])[1] == [x.name]
    assert_outputs_close(
        run_model(path, {x.name: X}, inputs=[x.name], outputs=["y"]), {"y": np.exp(X)}
    )


def test_state_is_rejected_only_if_an_output_reads_it(tmp_path):
    calls, total = tf.Variable(0), tf.Variable(tf.zeros(3))

    def serve(x):
        calls.assign_add(1)
        before = total.read_value()
        total.assign(before + x[0])
        return {"pure": x * 2, "running": x + before}

    save_function(tmp_path, serve, tf.TensorSpec([None, 3]), tracked=[calls, total])
    message, (boundary,) = get_suggested_names(tmp_path, "inputs")
    assert "AssignVariableOp" in message and "AssignAdd" not in message
    assert_outputs_close(run_model(tmp_path, {"x": X}, outputs=["pure"]), {"pure": X * 2})
    expected = {"pure": X * 2, "running": X + W[0]}
    assert_outputs_close(run_model(tmp_path, {"x": X, boundary: W[0]}, inputs=[boundary]), expected)


def test_batch_norm_in_training_mode_does_not_read_the_averages_that_it_keeps(tmp_path):
    mean, variance = tf.Variable(W[0]), tf.Variable(W[1] ** 2)

    def serve(x):
        y, *averages = v1.nn.fused_batch_norm(
            x, W[2], W[3], mean, variance, is_training=True, exponential_avg_factor=0.1
        )
        mean.assign(averages[0]), variance.assign(averages[1])
        return {"y": y}

    save_function(tmp_path, serve, tf.TensorSpec([None, 2, 2, 3]), tracked=[mean, variance])
    images = sample_normal(2, 2, 2, 3)
    assert_outputs_close(run_model(tmp_path, {"x": images}), serve(images))


@pytest.mark.parametrize("functional", [False, True])
def test_state_that_a_loop_keeps_is_rejected(tmp_path, functional):
    with open_session(functional=functional) as session:
        total = v1.get_variable("total", ())

        def build_body(i):
            with tf.control_dependencies([total.assign_add(1.0)]):
                return [i + 1]

        with tf.control_dependencies(
            tf.nest.flatten(tf.while_loop(lambda i: i < 3, build_body, [0]))
        ):
            tf.add(total, 1.0, "y")
        session.run(v1.global_variables_initializer())
        v1.train.Saver().save(session, str(tmp_path / "model"))
    with pytest.raises(bridge.BridgeError, match="keeps state"):
        bridge.load(tmp_path, outputs=["y"])


def test_sparse_signature_is_used_by_its_parts(tmp_path):
    with open_session() as session:
        x = v1.sparse_placeholder(tf.float32, (None, 3), "x")
        outputs = {"dense": tf.sparse.to_dense(x), "sparse": x * 2.0}
        v1.saved_model.simple_save(session, str(tmp_path / "m"), {"x": x}, outputs)
    with pytest.raises(bridge.BridgeError, match=r"'sparse' is a sparse.*x/indices:0"):
        bridge.load(tmp_path / "m")
    parts = {"x/indices": [[1, 2]], "x/shape": [2, 3], "x/values": np.ones(1, "f4")}
    dense = run_model(
        tmp_path / "m", {k: np.asarray(v) for k, v in parts.items()}, outputs=["dense"]
    )
    assert dense["dense"].tolist() == [[0, 0, 0], [0, 0, 1]]
