"""`tf.squeeze` without an axis, whose result rank depends on the input shape."""

import onnxruntime
import pytest
import tensorflow as tf

import bridge
from tests.helpers.arrays import assert_outputs_close
from tests.helpers.modules import sample_normal
from tests.tf.graphs import open_session, run_model, v1, write_graph

X = sample_normal(4, 3)


@pytest.mark.parametrize("backend", ["numpy", "onnxruntime"])
def test_squeeze_with_no_axis_keeps_dynamic_dims_and_checks_them(tmp_path, backend):
    with open_session() as session:
        x = v1.placeholder(tf.float32, (None, 3), "x")
        y = tf.squeeze(x[:, None] + tf.squeeze(x[:1]), name="y")
        path, expected = write_graph(session.graph, tmp_path), session.run(y, {x: X})
        single = session.run(y, {x: X[:1]})
    model = bridge.compile(bridge.load(path), backend)
    assert_outputs_close(model({"x": X}), {"y:0": expected})
    with pytest.raises(bridge.BridgeError, match=r"also drops axis 0.*shapes="):
        model({"x": X[:1]})
    assert_outputs_close(
        run_model(path, {"x": X[:1]}, backend, shapes={"x": [1, 3]}), {"y:0": single}
    )
    (stored,) = bridge.save(bridge.load(path), tmp_path / "m.bridge").files
    bridge.save(bridge.load(stored), tmp_path / "m.onnx", checks=False)
    written = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    assert_outputs_close(written.run(None, {"x": X})[0], expected, rtol=1e-6, atol=0)
    with pytest.raises(Exception, match="also drops axis 0"):
        written.run(None, {"x": X[:1]})
