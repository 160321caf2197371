"""Functions with `jit_compile=True`, which TensorFlow runs through XLA, and seeded operators."""

import numpy as np
import pytest
import tensorflow as tf

import bridge
from bridge import ops
from tests.helpers.arrays import assert_outputs_close
from tests.tf.graphs import run_model, save_function

X = np.array([10, 11, 12, 13], "float32")
INDICES = np.array([-5, -1, 2, 4, 9], "int32")
SEED = np.array([1, -2], "int32")


def save_compiled(directory, function, *arrays):
    """Save `function` nested in a plain one. Return the feed and TensorFlow's results."""
    compiled = tf.function(function, jit_compile=True, autograph=False)
    feed = {f"x{index}": array for index, array in enumerate(arrays)}
    specs = [tf.TensorSpec([None] * a.ndim, a.dtype, name) for name, a in feed.items()]
    save_function(directory, lambda *inputs: tf.nest.flatten(compiled(*inputs)), *specs)
    return feed, [result.numpy() for result in tf.nest.flatten(compiled(*arrays))]


def index_out_of_range(x, indices):
    positions, updates = indices[:, None], tf.cast(indices, tf.float32)
    return [
        tf.gather(x, indices),
        tf.gather(x[None], indices[None], batch_dims=1),
        tf.gather_nd(x, positions),
        tf.tensor_scatter_nd_update(x, positions, updates),
        tf.tensor_scatter_nd_min(x, positions, updates),
        tf.scatter_nd(positions, updates, [4]),
        tf.cond(x[0] > 0, lambda: tf.gather(x, indices), lambda: updates),
    ]


def raise_assertions(x):
    with tf.control_dependencies([tf.debugging.assert_less(x, 0.0)]):
        return tf.debugging.check_numerics(x / 0, "infinite")


def draw_random(seed):
    uniform = tf.random.stateless_uniform
    return [
        uniform([3, 5], seed),
        uniform([2, 4, 3], seed, dtype=tf.float64),
        uniform([7], seed, -3, 40, tf.int32),
        uniform([3, 3], seed, -3, 40, tf.int64),
        uniform([5], seed, None, None, tf.uint32),
    ]


def draw_random_version_1(seed):
    return [
        tf.raw_ops.StatelessRandomUniform(shape=[3, 2], seed=seed),
        tf.raw_ops.StatelessRandomUniformInt(shape=[3, 2], seed=seed, minval=0, maxval=9),
        tf.raw_ops.StatelessRandomUniformFullInt(shape=[3, 2], seed=seed, dtype=tf.int32),
    ]


CASES = {
    "indices": (index_out_of_range, X, INDICES),
    "assertions": (raise_assertions, X),
    "random": (draw_random, SEED),
    "random_negative_seed": (draw_random, -SEED),
    "random_64_bit_seed": (draw_random, np.array([2**40 + 3, 2**35 + 6])),
    "random_version_1": (draw_random_version_1, SEED),
    "cast": (
        lambda x: [tf.cast(x, dtype) for dtype in ("int32", "uint8", "int64")],
        np.array([np.nan, np.inf, -0.5, 255.5, 300, 2**31], "float32"),
    ),
    "cast_negative": (lambda x: tf.cast(x, "int32"), np.array([-np.inf, -1.5, -3e10], "float32")),
    "clip": (lambda x: tf.raw_ops.ClipByValue(t=x, clip_value_min=12.0, clip_value_max=11.0), X),
    "shift": (
        lambda x, count: [tf.bitwise.left_shift(x, count), tf.bitwise.right_shift(x, count)],
        INDICES,
        np.array([40, -1, 32, 2, 31], "int32"),
    ),
    "top_k": (lambda x: list(tf.math.top_k(x, 3)), np.array([-0.0, 0, -0.0, -1], "float32")),
    "max_pool": (
        lambda x: [tf.nn.max_pool2d(x, [1, 2], [1, 2], "VALID"), tf.argmax(x, 2)],
        np.array([-np.inf, -np.inf, 1, 2], "float32").reshape(1, 1, 4, 1),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_compiled_function_matches_xla(tmp_path, name):
    feed, expected = save_compiled(tmp_path, *CASES[name])
    for backend in ("numpy", "onnxruntime"):
        for actual, reference in zip(
            run_model(tmp_path, feed, backend).values(), expected, strict=True
        ):
            assert_outputs_close(actual, reference, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("function", "array"),
    [
        (tf.argmax, np.array([1, np.nan, 0], "float32")),
        (tf.reduce_max, np.array([np.nan, 1], "float32")),
        (lambda x: 5 // x, np.array([0, 1], "int32")),
        (tf.linalg.inv, np.zeros((2, 2), "float32")),
    ],
)
def test_input_that_only_xla_accepts_fails_an_assumption(tmp_path, function, array):
    feed, _ = save_compiled(tmp_path, function, array)
    module = bridge.load(tmp_path)
    assert any(isinstance(node.op, ops.Assume) for node in module.graph.walk())
    with pytest.raises(bridge.BridgeError):
        bridge.compile(module)(feed)


def test_compiled_normal_distribution_is_rejected(tmp_path):
    save_compiled(tmp_path, lambda seed: tf.random.stateless_normal([3], seed), SEED)
    with pytest.raises(bridge.BridgeError, match=r"StatelessRandomNormalV2.*jit_compile, XLA"):
        bridge.load(tmp_path)


def test_seeded_operator_is_rejected_only_if_an_output_needs_it(tmp_path):
    def serve(x):
        return {"plain": -x, "noisy": x + tf.random.uniform([4], seed=3)}

    save_function(tmp_path, serve, tf.TensorSpec([4], name="x"))
    with pytest.raises(bridge.BridgeError, match=r"(?s)RandomUniform.*seed2=3.*outputs=\['plain'"):
        bridge.load(tmp_path)
    assert_outputs_close(
        run_model(tmp_path, {"x": X}, outputs=["plain"]), {"plain": -X}, rtol=0, atol=0
    )


def test_seeded_operator_in_a_loop_is_rejected(tmp_path):
    def add_noise(x):
        return [x + tf.random.normal([4], seed=3)]

    def serve(x):
        return tf.while_loop(lambda x: x[0] < 20, add_noise, [x])

    save_function(tmp_path, serve, tf.TensorSpec([4], name="x"))
    with pytest.raises(bridge.BridgeError, match=r"RandomStandardNormal.*seed2=3"):
        bridge.load(tmp_path)
