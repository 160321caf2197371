"""Variables that are written and read within one call."""

import pytest
import tensorflow as tf

import bridge
from tests.helpers.arrays import assert_outputs_close
from tests.helpers.modules import sample_normal
from tests.tf.graphs import open_session, run_model, save_function, v1

X = sample_normal(4, 3)


def assign_before_reads(x, v):
    v.assign(x * 2)
    first = v + 1
    v.assign_add(first).assign_sub(x)
    second = tf.gather(v, [1, 0])
    v.assign(-x)
    return {"a": first, "b": second, "c": v * 1}


def read_first(x, v):
    before = v + x
    v.assign(x)
    return {"y": before + v}


def update_first(x, v):
    y = v.assign_add(x) * 1
    v.assign(x)
    return {"y": y}


def write_in_branch(x, v):
    v.assign(x)
    tf.cond(x[0, 0] > 0, lambda: v.assign_add(x) * 1, lambda: x)
    return {"y": v * 1}


def write_in_loop(x, v):
    v.assign(x)
    tf.while_loop(lambda i: i < 2, lambda i: [i + 1 + 0 * tf.size(v.assign_add(x))], [0])
    return {"y": v * 1}


def write_in_call(x, v):
    v.assign(x)
    tf.function(lambda: v.assign_add(x), autograph=False)()
    return {"y": v * 1}


def save_with_variable(directory, function):
    v = tf.Variable(X + 1)
    save_function(directory, lambda x: function(x, v), tf.TensorSpec(X.shape), tracked=[v])
    return v


def test_variable_that_is_assigned_before_it_is_read_keeps_no_state(tmp_path):
    v = save_with_variable(tmp_path, assign_before_reads)
    assert_outputs_close(run_model(tmp_path, {"x": X}), assign_before_reads(X, v))


@pytest.mark.parametrize(
    "function",
    [read_first, update_first, write_in_branch, write_in_loop, write_in_call],
)
def test_any_other_read_of_a_changing_variable_is_rejected(tmp_path, function):
    save_with_variable(tmp_path, function)
    with pytest.raises(bridge.BridgeError, match="keeps state"):
        bridge.load(tmp_path)


def test_result_of_an_assignment_in_tf1_is_its_value_unless_another_may_follow(tmp_path):
    with open_session() as session:
        x, v = v1.placeholder(tf.float32, X.shape, "x"), v1.get_variable("v", X.shape)
        y = tf.identity(v1.assign(v, x + 1) * 2, "y")
        tf.add(y, v1.assign(v, -x), "racing")
        tf.add(y, v, "stale")
        session.run(v1.global_variables_initializer())
        v1.train.Saver().save(session, str(tmp_path / "model"))
        assert_outputs_close(
            run_model(tmp_path, {"x": X}, outputs=["y"]), session.run({"y": y}, {x: X})
        )
    for output in ("racing", "stale"):
        with pytest.raises(bridge.BridgeError, match="keeps state"):
            bridge.load(tmp_path, outputs=[output])
