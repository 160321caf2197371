"""Helpers that write a module and inspect or run the file with ONNX's tools."""

import itertools
from collections import Counter

import numpy as np
import onnx
import onnxruntime
import pytest

import bridge
from tests.helpers.arrays import assert_outputs_close


def write_checked_model(module, directory, **options):
    """Write `module` into `directory`, run the full ONNX checker, and return the file's path."""
    path = directory / "model.onnx"
    bridge.save(module, path, **options)
    onnx.checker.check_model(path, full_check=True)
    return path


def count_operators(path):
    return Counter(node.op_type for node in onnx.load(path, load_external_data=False).graph.node)


def assert_matches_interpreter(module, path, input_sets, *, rtol=1e-4, atol=1e-4):
    """The file gives the interpreter's results, and fails for the inputs that it rejects."""
    run_file, run_interpreter = load_default_session(path), bridge.compile(module)
    for inputs in input_sets:
        try:
            expected = run_interpreter(inputs)
        except bridge.BridgeError:
            with pytest.raises(Exception, match="ONNXRuntimeError"):
                run_file(inputs)
            continue
        assert_outputs_close(run_file(inputs), expected, rtol=rtol, atol=atol)


def generate_inputs(module, dims, special_values=()):
    """Yield random inputs for each assignment of `dims` to the symbols of `module`."""
    generator, symbols = np.random.default_rng(0), module.graph.defines
    for assignment in itertools.product(dims, repeat=len(symbols)):
        bindings, inputs = dict(zip(symbols, assignment)), {}
        for name, value in module.inputs.items():
            shape = [bindings.get(dim, dim) for dim in value.shape]
            if value.dtype.kind != "f":
                inputs[name] = generator.integers(-3, 4, shape).astype(value.dtype)
                continue
            array = generator.standard_normal(shape)
            if special_values:
                is_special = generator.random(shape) < 0.2
                array = np.where(is_special, generator.choice(special_values, shape), array)
            inputs[name] = array.astype(value.dtype)
        yield inputs


def load_default_session(path, optimized_path=None):
    """Return a function that runs `path` on a default session, which can save the fused model."""
    session_options = onnxruntime.SessionOptions()
    session_options.log_severity_level = 4
    session_options.intra_op_num_threads = 1
    session_options.optimized_model_filepath = str(optimized_path or "")
    session = onnxruntime.InferenceSession(path, session_options)
    names = [output.name for output in session.get_outputs()]
    return lambda inputs: dict(zip(names, session.run(None, inputs)))
