"""`bridge.verify`, with faults injected into each stage."""

import json
import os
import sys
from pathlib import Path

import numpy as np
import pytest

import bridge
from bridge import ops
from bridge.api.frontends import get_framework_frontend
from bridge.backends.registry import get_backend
from bridge.cli import main
from bridge.common.frontend.registry import Converter
from bridge.common.ir.op import get_op_class
from bridge.common.passes.rebuilder import Rebuilder
from bridge.verification import diagnosis
from bridge.verification.input_generation import generate_inputs
from tests.helpers.model_files import CASES, MXNET_CASE, ONNX_CASE, ROOT, get_model_path, write_onnx
from tests.helpers.modules import build_module

MXNET_PYTHON = Path(os.environ.get("MXNET_PYTHON", ROOT / ".venv-mxnet/bin/python"))


@pytest.fixture
def model_path(tmp_path):
    body = "[a] a = Sin(x)  [b] b = Tanh(a)  [side] c = Cos(x)  [d] d = Exp(b)  [e] y = Add(c, d)"
    return write_onnx(tmp_path / "m.onnx", "(float[n, 3] x) => (float[n, 3] y)", body)


def replace_converter(monkeypatch, framework, op, function):
    registry = get_framework_frontend(framework).load_registry()
    monkeypatch.setitem(registry.converters, op, [Converter(function, 0, {})])


def test_a_correct_conversion_passes(model_path, capsys):
    assert main(["verify", str(model_path), "--backend", "onnxruntime", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert len({comparison["type"] for comparison in report["comparisons"]}) == 3


def test_a_faulty_converter_is_localized(model_path, monkeypatch, capsys):
    replace_converter(monkeypatch, "onnx", "Tanh", lambda x: x)
    assert main(["verify", str(model_path)]) == 1
    assert "node 'b' (Tanh). The cause is the import" in capsys.readouterr().out


def test_a_faulty_converter_is_localized_inside_a_tensorflow_function(monkeypatch):
    replace_converter(monkeypatch, "tensorflow", "Erf", lambda x: ops.tanh(x))
    stage, node = bridge.verify(get_model_path(CASES / "core/tf-erf-gelu-float32")).diagnosis
    assert (stage, node.op) == ("import", "Erf")


def test_mxnet_runs_in_a_separate_interpreter(monkeypatch):
    assert bridge.verify(get_model_path(MXNET_CASE), python=MXNET_PYTHON, shapes={"data": ["n", 4]})
    replace_converter(monkeypatch, "mxnet", "erf", lambda x: ops.tanh(x))
    report = bridge.verify(
        get_model_path(CASES / "core/mxnet-erf"), python=MXNET_PYTHON, shapes={"data": ["n", 11]}
    )
    assert (report.diagnosis.stage, report.diagnosis.node.op) == ("import", "erf")


class ExpToExpm1(Rebuilder):
    def visit(self, node, operands):
        is_exp = isinstance(node.op, get_op_class(ops.exp))
        return [ops.expm1(*operands)] if is_exp else self.copy(node, operands)


def test_a_faulty_rewrite_is_localized(model_path, monkeypatch):
    def rewrite(module, rewrite_counts=None):
        return ExpToExpm1().rebuild_module(module)

    monkeypatch.setattr("bridge.common.passes.optimize.optimize_module", rewrite)
    monkeypatch.setattr(diagnosis, "optimize_module", rewrite)
    assert bridge.verify(model_path).diagnosis == ("rewrite", ("d", "Exp"))


def test_a_faulty_back_end_is_localized(model_path, monkeypatch):
    backend_class = type(get_backend("onnxruntime"))
    compile_module = backend_class.compile_module

    def compile_incorrectly(backend, module, options):
        return compile_module(backend, ExpToExpm1().rebuild_module(module), options)

    monkeypatch.setattr(backend_class, "compile_module", compile_incorrectly)
    assert bridge.verify(model_path, backend="onnxruntime").diagnosis == ("back end", ("d", "Exp"))


@pytest.mark.parametrize("suffix", [".onnx", ".bridge", ".mlir", ".vmfb"])
def test_a_converted_file_is_checked(model_path, tmp_path, suffix):
    path = tmp_path / f"converted{suffix}"
    bridge.save(bridge.load(model_path), path, target="iree" if suffix == ".mlir" else None)
    assert bridge.verify(model_path, converted=path)
    if suffix == ".onnx":
        bridge.save(ExpToExpm1().rebuild_module(bridge.load(model_path)), path)
        assert bridge.verify(model_path, converted=path).diagnosis.stage == "converted file"


@pytest.mark.parametrize("x", [[-1.0, -2.0], []], ids=["nan", "empty"])
def test_nothing_compared_is_a_failure(tmp_path, x):
    model = write_onnx(tmp_path / "m.onnx", "(float[n] x) => (float[n] y)", "y = Sqrt(x)")
    report = bridge.verify(model, arrays={"x": np.array(x, "float32")})
    assert not report and "nothing was compared" in report.summary


def test_missing_framework_error_has_the_install_command():
    with pytest.raises(bridge.BridgeError, match=r"pip install mxnet==1\.9\.1"):
        bridge.verify(get_model_path(MXNET_CASE), python=sys.executable, shapes={"data": ["n", 4]})


def test_missing_interpreter_is_rejected():
    with pytest.raises(bridge.BridgeError, match="cannot start"):
        bridge.verify(get_model_path(ONNX_CASE), python="no-such-python")


def test_generated_inputs_are_valid():
    def build_graph(ids, mask, valid_count):
        rows = ops.gather(ops.constant(np.ones((5, 2))), ops.cast(ids, np.dtype("int32")))
        ops.require(ids.shape[1] % 5, "==", 0, "the length is not a multiple of 5")
        return rows, mask, ops.iota(ids.shape[1]) < ops.expand_dims(valid_count, 1)

    module = build_module(
        build_graph, ids="float32[b, s]", mask="int32[b, s]", valid_count="int64[b]"
    )
    for feed in generate_inputs(module, seed=3):
        ids, mask, valid_count = feed.values()
        assert set(ids.flat) <= {0, 1, 2, 3, 4} and ids.shape[1] % 5 == 0
        assert mask[:, 0].all() and (np.diff(mask) <= 0).all()
        assert ((ids.shape[1] // 2 <= valid_count) & (valid_count <= ids.shape[1])).all()


@pytest.fixture
def gather_model(tmp_path):
    """A model that rejects a batch of 1, which is among the generated inputs."""
    body = "i = Constant<value = int64[1] {1}>()  y = Gather(x, i)"
    return write_onnx(tmp_path / "m.onnx", "(float[n, 3] x) => (float[1, 3] y)", body)


def test_accepting_inputs_that_the_framework_rejects_is_a_failure(gather_model, monkeypatch):
    report = bridge.verify(gather_model)
    assert report and "Both rejected the inputs of 1 more" in report.summary
    replace_converter(monkeypatch, "onnx", "Gather", lambda x, indices: ops.gather(x, indices))
    report = bridge.verify(gather_model)
    assert not report and "rejected inputs that the conversion accepted" in report.summary


@pytest.mark.parametrize(
    ("name", "target"), [("c.onnx", None), ("c.vmfb", None), ("c.mlir", "stablehlo")]
)
def test_a_converted_file_rejects_the_same_inputs_as_the_framework(gather_model, name, target):
    path = gather_model.with_name(name)
    bridge.save(bridge.load(gather_model), path, target=target)
    report = bridge.verify(gather_model, converted=path)
    assert report and "Both rejected the inputs of 1 more" in report.summary


def test_a_converted_file_may_repeat_an_output(tmp_path):
    header = "(float[n] x) => (float[n] y, float[n] y, float[n] z)"
    model = write_onnx(tmp_path / "m.onnx", header, "y = Relu(x)  z = Neg(x)")
    bridge.save(bridge.load(model), tmp_path / "converted.onnx")
    assert bridge.verify(model, converted=tmp_path / "converted.onnx")
