"""Each of TensorFlow's model formats."""

import shutil

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2
from tensorflow.python.distribute.sharded_variable import ShardedVariable
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

import bridge
from bridge.common.io import protobuf
from bridge.common.ir.weights import FileWeight
from tests.helpers.arrays import assert_outputs_close
from tests.helpers.modules import sample_normal
from tests.tf.graphs import open_session, run_model, save_function, v1, write_graph

X = sample_normal(2, 6)
SPEC = tf.TensorSpec((None, 6), name="x")


def build_dense(**options):
    x = v1.placeholder(tf.float32, (None, 6), "x")
    return x, tf.tanh(tf.matmul(x, v1.get_variable("w", (6, 200), **options)), "y")


@pytest.fixture(scope="module")
def training_run(tmp_path_factory):
    """A directory with two sharded checkpoints of a training graph, and each one's outputs."""
    directory, expected_outputs = tmp_path_factory.mktemp("run"), []
    with open_session() as session:
        x, y = build_dense()
        labels = v1.placeholder(tf.float32, (None, 200), "labels")
        train = v1.train.AdamOptimizer(0.1).minimize(tf.reduce_sum(y * labels))
        session.run(v1.global_variables_initializer())
        saver = v1.train.Saver(sharded=True)
        for step in (9, 10):
            session.run(train, {x: X, labels: sample_normal(2, 200)})
            saver.save(session, str(directory / "model.ckpt"), step)
            expected_outputs.append({"y": session.run(y, {x: X})})
        tf.io.write_graph(session.graph, str(directory), "graph.pbtxt")
    return directory, expected_outputs


@pytest.mark.parametrize("ending", ["", ".meta", ".index", ".data-00000-of-00001"])
def test_checkpoint_by_any_of_its_names(training_run, ending):
    directory, expected_outputs = training_run
    assert_outputs_close(
        run_model(directory / f"model.ckpt-9{ending}", {"x": X}, outputs=["y"]), expected_outputs[0]
    )


@pytest.mark.parametrize("name", ["", "checkpoint"])
def test_training_directory_gives_its_latest_checkpoint(training_run, name):
    directory, expected_outputs = training_run
    assert_outputs_close(run_model(directory / name, {"x": X}, outputs=["y"]), expected_outputs[1])


def test_training_graph_needs_outputs_and_a_checkpoint(training_run):
    with pytest.raises(bridge.BridgeError, match=r"training graph.*outputs="):
        bridge.load(training_run[0])
    with pytest.raises(bridge.BridgeError, match="not frozen"):
        bridge.load(training_run[0] / "graph.pbtxt", outputs=["y"])


@pytest.mark.parametrize("resource", [False, True])
def test_saver_determines_checkpoint_keys(tmp_path, resource):
    with open_session(functional=resource) as session:
        x, y = build_dense()
        other = v1.get_variable("other", (6, 200))
        session.run(v1.global_variables_initializer())
        saver = v1.train.Saver({"w": other, "other": v1.global_variables()[0]})
        saver.export_meta_graph(str(tmp_path / "model.meta"), as_text=True)
        saver.save(session, str(tmp_path / "model"), 5, write_meta_graph=False)
        expected = {"y:0": session.run(y, {x: X})}
    assert_outputs_close(run_model(tmp_path / "model.meta", {"x": X}), expected)


@pytest.mark.parametrize(("stored", "used"), [((3, 0), (2, 1)), ((1, 0), (3, 1)), ((3, 1), None)])
def test_variable_may_be_repartitioned(tmp_path, stored, used):
    with open_session() as session:
        x, y = build_dense(partitioner=v1.fixed_size_partitioner(*stored))
        session.run(v1.global_variables_initializer())
        v1.train.Saver().save(session, str(tmp_path / "model"), write_meta_graph=False)
        expected = {"y": session.run(y, {x: X})}
    with open_session():
        build_dense(partitioner=used and v1.fixed_size_partitioner(*used))
        v1.train.Saver().export_meta_graph(str(tmp_path / "model.meta"))
    assert_outputs_close(run_model(tmp_path, {"x": X}, outputs=["y"]), expected)


def test_tf2_variables_in_slices_and_shards(tmp_path):
    w = tf.Variable(sample_normal(6, 200))
    table = ShardedVariable([tf.Variable(sample_normal(3, 200, seed=seed)) for seed in (1, 2)])

    def serve(x):
        return {"y": x @ w + x @ tf.convert_to_tensor(table)}

    policy = tf.train.experimental.MaxShardSizePolicy(2000)
    save_function(tmp_path, serve, SPEC, tracked=[w, table], experimental_sharding_callback=policy)
    assert_outputs_close(run_model(tmp_path, {"x": X}), serve(X))
    files = [path.name for path in bridge.load(tmp_path).files]
    assert files[:2] == ["saved_model.pb", "variables.index"] and len(files) > 4


def test_variables_with_one_name_stay_apart(tmp_path):
    variables = [tf.Variable(sample_normal(6, seed=seed), name="w") for seed in range(3)]

    def serve(x):
        picked = variables[2].sparse_read([1, 0]) + variables[1].gather_nd([[2], [3]])
        return {"picked": picked, "y": (x - variables[0]) * variables[1]}

    save_function(tmp_path, serve, SPEC, tracked=variables[::-1])
    for name in ("", "saved_model.pb", "fingerprint.pb", "variables", "variables/variables.index"):
        assert_outputs_close(run_model(tmp_path / name, {"x": X}), serve(X))


def test_tags_and_signatures(tmp_path):
    builder, expected_outputs = v1.saved_model.Builder(str(tmp_path / "m")), {}
    with open_session() as session:
        x, y = build_dense()
        session.run(v1.global_variables_initializer())
        signatures = {}
        for name, result in {"plain": y, "negated": -y, "doubled": y * 2}.items():
            signatures[name] = v1.saved_model.predict_signature_def({"in": x}, {"out": result})
            expected_outputs[name] = {"out": session.run(result, {x: X})}
        doubled = {"only": signatures.pop("doubled")}
        builder.add_meta_graph_and_variables(session, ["eval", "gpu"], doubled)
        builder.add_meta_graph(["serve"], signatures)
    builder.save()
    assert_outputs_close(
        run_model(tmp_path / "m", {"in": X}, signature="negated"), expected_outputs["negated"]
    )
    assert_outputs_close(
        run_model(tmp_path / "m", {"in": X}, tags=["gpu", "eval"]), expected_outputs["doubled"]
    )
    for options, message in (
        ({}, "several signatures: 'negated', 'plain'"),
        ({"signature": "plane"}, "did you mean 'plain'"),
        ({"tags": ["gpu"]}, "'eval,gpu', 'serve'"),
    ):
        with pytest.raises(bridge.BridgeError, match=message):
            bridge.load(tmp_path / "m", **options)


def test_saved_model_without_a_signature_says_how_to_add_one(tmp_path):
    tf.saved_model.save(tf.Module(), str(tmp_path))
    with pytest.raises(bridge.BridgeError, match="signatures="):
        bridge.load(tmp_path)


def test_tf_serving_takes_the_highest_version(tmp_path):
    for version in (9, 10):
        save_function(tmp_path / str(version), lambda x, k=version: {"y": x * k}, SPEC)
    assert_outputs_close(run_model(tmp_path, {"x": X}), {"y": X * 10})
    shutil.rmtree(tmp_path / "10")
    assert_outputs_close(run_model(tmp_path, {"x": X}), {"y": X * 9})


def test_text_protos(tmp_path):
    w = tf.Variable(sample_normal(6))
    directory = save_function(tmp_path / "m", lambda x: {"y": x * w}, SPEC, tracked=[w])
    binary = directory / "saved_model.pb"
    message = saved_model_pb2.SavedModel.FromString(binary.read_bytes())
    binary.with_suffix(".pbtxt").write_text(f"\ufeff# A comment\n{message}")
    binary.unlink()
    assert_outputs_close(run_model(directory, {"x": X}), {"y": X * w})
    frozen = convert_variables_to_constants_v2(
        tf.function(lambda x: x * w).get_concrete_function(SPEC)
    )
    tf.io.write_graph(frozen.graph, str(tmp_path), "frozen.pb", as_text=True)
    assert_outputs_close(run_model(tmp_path / "frozen.pb", {"x": X}), {"Identity:0": X * w})


def test_large_constants_stay_in_the_graph_file(tmp_path, monkeypatch):
    monkeypatch.setattr(protobuf, "WALKED_FILE_BYTES", 0)
    w = sample_normal(6, 400)
    save_function(tmp_path, lambda x: {"y": tf.matmul(x, w.tolist())}, SPEC)
    assert [type(weight) for weight in bridge.load(tmp_path).weights] == [FileWeight]
    assert_outputs_close(run_model(tmp_path, {"x": X}), {"y": X @ w})


@pytest.mark.parametrize(
    "dtype",
    [
        *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
        *("bool", "float16", "bfloat16", "float32", "float64", "complex64", "complex128"),
    ],
)
def test_constants_as_bytes_as_lists_and_with_a_repeated_last_element(tmp_path, dtype):
    values = np.array([3, 0, 2]).astype(tf.as_dtype(dtype).as_numpy_dtype)
    with open_session() as session:
        constants = [
            v1.constant(data, shape=shape)
            for data in (values, values[:1])
            for shape in (data.shape, (2, 3), (20, 5))
        ]
        expected = session.run({constant.name: constant for constant in constants})
        path = write_graph(session.graph, tmp_path)
    for name, array in run_model(path, {}, outputs=list(expected)).items():
        assert_outputs_close(array, expected[name], rtol=0, atol=0)


def test_frozen_graph_has_default_inputs_and_outputs(tmp_path):
    with open_session() as session:
        b, a = (v1.placeholder(tf.float32, (None, 6), name) for name in "ba")
        scale = v1.placeholder_with_default(2.0, (), "scale")
        tf.math.top_k(a * scale + b, 2, name="top")
        tf.split(a, 2, 1, name="halves")
        tf.constant(1.0, name="unused") + 1
        v1.summary.scalar("mean", tf.reduce_mean(a))
        path = write_graph(session.graph, tmp_path)
    module = bridge.load(path, shapes={"a": ["n", 6]})
    assert module.input_names == ("b", "a")
    assert module.output_names == ("top:0", "top:1", "halves:0", "halves:1")
