"""Small model files for the tests of the API, command line and service."""

import json
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

from tests.helpers.arrays import assert_outputs_close

ROOT = Path(__file__).parents[2]
CASES = ROOT / "tests/cases"
TF_CASE = CASES / "awkward/tf-partitioned-variables"
MXNET_CASE = CASES / "awkward/mxnet-epoch-0042"
ONNX_CASE = CASES / "awkward/onnx-local-functions"
PLUGIN = ROOT / "examples/plugin/soft_knee.py"


def write_onnx(path, signature, body):
    """Write a model from ONNX's text syntax, and return its path."""
    header = '<ir_version: 9, opset_import: ["" : 18, "com.example" : 1]>'
    onnx.save(onnx.parser.parse_model(f"{header} model {signature} {{ {body} }}"), path)
    return path


def get_model_path(case):
    return case / json.loads((case / "case.json").read_text())["model"]


def read_arrays(case, kind):
    with np.load(case / f"{kind}-0.npz") as arrays:
        return dict(arrays)


def assert_case_outputs(case, outputs):
    for name, expected in read_arrays(case, "expected").items():
        assert_outputs_close(outputs[name], expected, rtol=1e-3, atol=1e-4, label=name)


def assert_onnx_case_outputs(case, model):
    """Check an ONNX file, or its bytes, on ONNX Runtime against a case's expected outputs."""
    session = onnxruntime.InferenceSession(model)
    results = session.run(None, read_arrays(case, "inputs"))
    assert_case_outputs(case, dict(zip((output.name for output in session.get_outputs()), results)))
