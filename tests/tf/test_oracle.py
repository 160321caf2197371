"""The TensorFlow oracle of `verify`, run in this process."""

import numpy as np
import pytest
import tensorflow as tf

from tests.helpers.arrays import assert_outputs_close
from tests.helpers.model_files import CASES, get_model_path, read_arrays
from tests.helpers.modules import run_module, sample_normal
from tests.tf.graphs import open_session, run_oracle, save_function, v1

X = sample_normal(2, 3)


@pytest.mark.parametrize(
    ("case", "options"),
    [
        ("awkward/tf-partitioned-variables", {}),
        ("awkward/tf-saved-model-pbtxt", {}),
        ("awkward/tf-several-signatures", {"signature": "embed"}),
        ("quirks/tf/lstm-go-backwards", {}),
        ("quirks/tf/nested-switch-merge", {"outputs": ["y:0"]}),
    ],
)
def test_every_traced_tensor_that_it_finds_agrees(case, options):
    feed = read_arrays(CASES / case, "inputs")
    module, expected_outputs = run_oracle(get_model_path(CASES / case), feed, trace=True, **options)
    results = dict(zip(module.output_names, run_module(module, **feed)))
    assert len(expected_outputs) > len(results) // 2
    assert_outputs_close({name: results[name] for name in expected_outputs}, expected_outputs)


def test_subgraph_inside_a_function(tmp_path):
    w = tf.Variable(X)

    def serve(x):
        return tf.exp(tf.multiply(tf.sin(x, "a"), w, "b"))

    save_function(tmp_path, serve, tf.TensorSpec([2, 3]), tracked=[w])
    _, expected_outputs = run_oracle(tmp_path, {"a": X}, inputs=["a"], outputs=["b:0", "output_0"])
    assert_outputs_close(expected_outputs, {"b:0": X * X, "output_0": np.exp(X * X)})


def test_meta_graph_with_its_checkpoint(tmp_path):
    with open_session() as session:
        tf.multiply(
            v1.placeholder(tf.float32, (2, 3), "x"), v1.get_variable("w", initializer=X), "y"
        )
        session.run(v1.global_variables_initializer())
        v1.train.Saver().save(session, str(tmp_path / "model.ckpt"), 3)
    assert_outputs_close(run_oracle(tmp_path, {"x": X})[1], {"y:0": X * X})
