"""Builds ONNX models, and compares their translation with ONNX Runtime."""

import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper

import bridge
from tests.helpers.arrays import assert_outputs_close

IR_VERSION = 11  # one that ONNX Runtime loads


def parse_model(text, opset=21, **tensors):
    """Parse ONNX's text syntax, without its header. `tensors` become initializers."""
    imports = f'"": {opset}, "com.microsoft": 1, "local": 1'
    model = onnx.parser.parse_model(f"<ir_version: {IR_VERSION}, opset_import: [{imports}]> {text}")
    for name, array in tensors.items():
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(array), name))
    return model


def load(model, **options):
    """Load a model that is small enough for its weights to be read into memory."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "model.onnx")
        path.write_bytes(model.SerializeToString())
        return bridge.load(path, **options)


def run(module, inputs, backend="numpy"):
    return list(bridge.compile(module, backend)(inputs).values())


def make_oracle(model):
    """Return a function that runs `model` on ONNX Runtime, without graph optimizations."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return lambda inputs: session.run(None, inputs)


def select_tolerances(expected, rtol=1e-4, atol=1e-5):
    """Widen the tolerances 50 times if every float in `expected` has fewer than 32 bits."""
    dtypes = [array.dtype for array in expected if isinstance(array, np.ndarray)]
    itemsizes = [dtype.itemsize for dtype in dtypes if "float" in dtype.name]
    factor = 50 if max(itemsizes, default=4) < 4 else 1
    return {"rtol": rtol * factor, "atol": atol * factor}


def assert_matches_onnxruntime(model, *feeds, backends=("numpy", "onnxruntime"), equivalent=None):
    """Load once, and run on each feed. `equivalent` replaces a model that ONNX Runtime lacks."""
    run_reference, module = make_oracle(equivalent or model), load(model)
    for backend in backends:
        compiled = bridge.compile(module, backend)
        for inputs in feeds:
            actual, expected = list(compiled(inputs).values()), run_reference(inputs)
            assert_outputs_close(actual, expected, **select_tolerances(expected))
    return module


def convert_model(model, directory, *, checks=True, **options):
    """Convert `model` to ONNX, and return the written model."""
    path = Path(directory, "written.onnx")
    bridge.save(load(model, **options), path, checks=checks)
    return onnx.load(path)
