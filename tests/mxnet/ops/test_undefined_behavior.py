"""Operands that MXNet does not check are rejected, even in a file written with `checks=False`."""

import numpy as np
import onnxruntime
import pytest

import bridge
from tests.helpers.arrays import assert_outputs_close
from tests.mxnet.model_writer import build_symbol, write_model

NAN = float("nan")
MATRIX = [[1, 2], [3, 4]]

# The operator, its attributes, its other operands, and a valid and an invalid last operand
CASES = [
    ("topk", {}, [], [1, 2], [1, NAN]),
    ("sort", {}, [], [1, 2], [NAN, 2]),
    ("argsort", {}, [], [1, 2], [NAN, 2]),
    ("scatter_nd", {"shape": (3,)}, [[5, 6]], [[0, 2]], [[0, 3]]),
    ("softmax_cross_entropy", {}, [MATRIX], [0, 1], [0, 2]),
    ("SequenceLast", {"use_sequence_length": True}, [MATRIX], [1, 2], [0, 2]),
]


@pytest.mark.parametrize("op, attributes, operands, valid, invalid", CASES)
def test_undefined_result_is_rejected(tmp_path, op, attributes, operands, valid, invalid):
    def make_inputs(last_operand):
        return {f"x{index}": np.float32(x) for index, x in enumerate([*operands, last_operand])}

    shapes = {name: array.shape for name, array in make_inputs(valid).items()}
    model = write_model(tmp_path, build_symbol(("result", op, " ".join(shapes), attributes)))
    module = bridge.load(model, shapes=shapes)
    bridge.save(module, tmp_path / "model.onnx", checks=False)
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    run = bridge.compile(module, "numpy")

    (expected,) = run(make_inputs(valid)).values()
    assert_outputs_close(session.run(None, make_inputs(valid))[0], expected, rtol=1e-5, atol=0)
    with pytest.raises(bridge.BridgeError, match="MXNet's"):
        run(make_inputs(invalid))
    with pytest.raises(Exception, match="ONNXRuntimeError"):
        session.run(None, make_inputs(invalid))
