"""Which weights are loaded: the checkpoint step, the init op, and the oracle's view of both."""

import shutil

import numpy as np
import pytest
import tensorflow as tf

import bridge
from tests.helpers.arrays import assert_outputs_close
from tests.helpers.modules import sample_normal
from tests.tf.graphs import open_session, run_model, run_oracle, v1, write_graph

X = sample_normal(3)


def assert_loads(path, expected, feed=None, **options):
    """Check the frontend and the oracle, each against `expected`."""
    feed = feed or {"x": X}
    assert_outputs_close(run_model(path, feed, **options), expected)
    assert_outputs_close(run_oracle(path, feed, **options)[1], expected)


def save_training_run(directory, meta_steps, **saver_options):
    """Save steps 0, 9 and 10 of y = x + w, where w is the step."""
    with open_session() as session:
        weight = v1.get_variable("w", (3,))
        tf.add(v1.placeholder(tf.float32, (3,), "x"), weight, "y")
        saver = v1.train.Saver(**saver_options)
        for step in (0, 9, 10):
            weight.load(np.full(3, step), session)
            saver.save(session, str(directory / "model"), step, write_meta_graph=step in meta_steps)


@pytest.mark.parametrize("meta_steps", [(0,), (0, 9), (0, 9, 10)])
@pytest.mark.parametrize(
    ("name", "step"),
    [("", 10), ("checkpoint", 10), ("model-9", 9), ("model-10.index", 10), ("model-0.meta", 0)],
)
def test_path_selects_checkpoint_step(tmp_path, meta_steps, name, step):
    save_training_run(tmp_path, meta_steps)
    assert_loads(tmp_path / name, {"y:0": X + step})


@pytest.mark.parametrize("is_relative", [False, True])
def test_copied_directory_loads_its_own_latest_step(tmp_path, is_relative):
    save_training_run(tmp_path / "original", (0,), save_relative_paths=is_relative)
    copy = shutil.move(tmp_path / "original", tmp_path / "copy")
    (copy / "model-0.meta").rename(copy / "graph.meta")
    assert_loads(copy, {"y:0": X + 10})


@pytest.mark.parametrize(
    ("name", "message"),
    [("model-10.index", "'model-10' as the latest"), ("checkpoint", "several checkpoints")],
)
def test_unknown_latest_step_is_rejected(tmp_path, name, message):
    save_training_run(tmp_path, (0,))
    (tmp_path / name).unlink()
    with pytest.raises(bridge.BridgeError, match=message):
        bridge.load(tmp_path)


def create_variable(name, value, *, is_local=False):
    collection = v1.GraphKeys.LOCAL_VARIABLES if is_local else v1.GraphKeys.GLOBAL_VARIABLES
    return v1.Variable(value, name=name, collections=[collection])


def save_with_init_op(directory, build, *, functional=False, collection=None):
    """`build(saved)` returns a tensor and the init op. Return the result of TensorFlow's loader."""
    with open_session(functional=functional) as session:
        x, saved = v1.placeholder(tf.float32, (3,), "x"), create_variable("saved", sample_normal(3))
        offset, init_op = build(saved)
        y, init_op = x + offset, tf.group(init_op)
        session.run(v1.global_variables_initializer())
        signature = v1.saved_model.predict_signature_def({"x": x}, {"y": y})
        builder = v1.saved_model.Builder(str(directory))
        if collection:
            v1.add_to_collection(collection, init_op)
        builder.add_meta_graph_and_variables(
            session,
            ["serve"],
            {"serving_default": signature},
            main_op=None if collection else init_op,
        )
        builder.save()
    with open_session() as session:
        v1.saved_model.load(session, ["serve"], str(directory))
        return {"y": session.run(y.name, {x.name: X})}


def copy_average(saved):
    return saved, saved.assign(create_variable("average", sample_normal(3) + 5))


def initialize_local(saved):
    local = create_variable("local", tf.range(3.0) + 2, is_local=True)
    return saved * local, v1.saved_model.main_op.main_op()


def initialize_local_from_others(saved):
    first = create_variable("first", saved * 2, is_local=True)
    second = create_variable("second", first + 1, is_local=True)
    with tf.control_dependencies([first.initializer]):
        return second, second.assign(first.read_value() + 1)


def update_in_order(saved):
    with tf.control_dependencies([saved.assign(saved * 2)]):
        increment = saved.assign_add(tf.ones(3))
    with tf.control_dependencies([increment]):
        return saved, saved.assign_sub(tf.range(3.0))


def assign_random_to_unused(saved):
    return saved, create_variable("unused", sample_normal(3)).assign(tf.random.normal([3]))


def fill_table_once(saved):
    keys = tf.constant([1, 2, 3], tf.int64)
    initializer = tf.lookup.KeyValueTensorInitializer(keys, [4.0, 5.0, 6.0])
    table = v1.lookup.StaticHashTable(initializer, 0.0)
    tf.raw_ops.LookupTableImportV2(table_handle=table.resource_handle, keys=keys, values=tf.ones(3))
    return table.lookup(keys), table.initializer


@pytest.mark.parametrize("functional", [False, True])
@pytest.mark.parametrize(
    "build",
    [
        copy_average,
        initialize_local,
        initialize_local_from_others,
        update_in_order,
        assign_random_to_unused,
        fill_table_once,
    ],
)
def test_init_op_matches_tensorflow_loader(tmp_path, build, functional):
    assert_loads(tmp_path, save_with_init_op(tmp_path, build, functional=functional))


@pytest.mark.parametrize("collection", ["legacy_init_op", "saved_model_main_op"])
def test_init_op_collection_is_read(tmp_path, collection):
    assert_loads(tmp_path, save_with_init_op(tmp_path, copy_average, collection=collection))


@pytest.mark.parametrize("functional", [False, True])
@pytest.mark.parametrize(
    ("create_init_op", "message"),
    [
        (lambda v: v.assign(tf.random.normal([3])), "is random"),
        (lambda v: v.assign(tf.random.normal([3], seed=1)), "RandomStandardNormal"),
        (lambda v: [v.assign(tf.ones(3)), v.assign(tf.zeros(3))], "no defined order"),
        (lambda v: v1.scatter_update(v, [0], [1.0]), "not an unconditional assignment"),
        (lambda v: v.assign(tf.linalg.svd(tf.eye(3), compute_uv=False)), "Svd"),
        (
            lambda v: tf.cond(v[0] > 0, lambda: v.assign(tf.ones(3)), lambda: tf.zeros(3)),
            "init op",
        ),
    ],
)
def test_unsupported_init_op_is_rejected(tmp_path, create_init_op, message, functional):
    save_with_init_op(tmp_path, lambda v: (v, create_init_op(v)), functional=functional)
    with pytest.raises(bridge.BridgeError, match=message):
        bridge.load(tmp_path)


def test_oracle_initializes_tables_of_frozen_graph(tmp_path):
    with open_session() as session:
        initializer = tf.lookup.KeyValueTensorInitializer(tf.constant([1, 2], tf.int64), [4.0, 5.0])
        table = v1.lookup.StaticHashTable(initializer, 0.0)
        tf.identity(table.lookup(v1.placeholder(tf.int64, (3,), "x")), "y")
    expected = {"y:0": np.array([5, 0, 4], "float32")}
    assert_loads(
        write_graph(session.graph, tmp_path), expected, {"x": np.array([2, 7, 1])}, outputs=["y:0"]
    )


@pytest.mark.parametrize("producer", [0, 21])
def test_legacy_placeholder_has_unknown_rank(tmp_path, producer):
    with open_session() as session:
        x = v1.placeholder(tf.float32, (), "x")
        tf.multiply(x, tf.cast(tf.raw_ops.Size(input=x), tf.float32), "y")
    graph = session.graph.as_graph_def()
    assert bridge.load(write_graph(graph, tmp_path)).inputs["x"].shape == ()
    graph.versions.producer = producer
    path = write_graph(graph, tmp_path)
    with pytest.raises(bridge.BridgeError, match=r"rank of input 'x'.*--shape"):
        bridge.load(path)
    assert_loads(path, {"y:0": X * 3}, shapes={"x": ["n"]})
    assert_loads(path, {"y:0": X[0]}, {"x": X[0]}, shapes={"x": []})
