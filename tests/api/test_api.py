"""The contracts of `load`, `compile` and `save`."""

import errno
import subprocess
import sys

import numpy as np
import pytest

import bridge
from bridge.common.ir import weights
from tests.helpers.model_files import (
    MXNET_CASE,
    ONNX_CASE,
    TF_CASE,
    get_model_path,
    write_onnx,
)


@pytest.fixture
def add_model(tmp_path):
    signature = "(float[n, 3] x, float[n, 3] y) => (float[n, 3] z)"
    return write_onnx(tmp_path / "add.onnx", signature, "z = Add(x, y)")


def make_ones(*shape, dtype="float32"):
    return np.ones(shape, dtype)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"x": make_ones(1, 3)}, "'y' is missing"),
        ({"x": make_ones(1, 3), "yy": make_ones(1, 3)}, "did you mean 'y'"),
        ({"x": make_ones(3), "y": make_ones(1, 3)}, "rank 1"),
        ({"x": make_ones(1, 4), "y": make_ones(1, 3)}, r"must be float32\[n, 3\]"),
        ({"x": make_ones(1, 3, dtype="float64"), "y": make_ones(1, 3)}, "dtype float64"),
        ({"x": make_ones(1, 3), "y": make_ones(2, 3)}, "n is 1 in input 'x', but 2"),
        ({"x": make_ones(9, 3), "y": make_ones(9, 3)}, "at most 8"),
        ([make_ones(1, 3), make_ones(1, 3)], "dict"),
    ],
)
def test_invalid_inputs_are_rejected(add_model, inputs, message):
    run = bridge.compile(bridge.load(add_model, bounds={"n": 8}))
    with pytest.raises(bridge.BridgeError, match=message):
        run(inputs)


def test_options_shape_and_bind_inputs(add_model):
    module = bridge.load(add_model, shapes={"x": ["batch", 3]}, constants={"y": [[1, 2, 3]]})
    assert list(module.inputs) == ["x"]
    assert "float32[batch, 3]" in str(module)
    assert bridge.compile(module)({"x": [[1, 1, 1]]})["z"].tolist() == [[2, 3, 4]]


def test_the_source_is_never_overwritten(add_model):
    before = add_model.read_bytes()
    with pytest.raises(bridge.BridgeError, match="belongs to the source"):
        bridge.save(bridge.load(add_model), add_model)
    assert add_model.read_bytes() == before


@pytest.mark.parametrize("suffix", [".onnx", ".mlir", ".bridge"])
@pytest.mark.parametrize("failure", [OSError(errno.ENOSPC, "No space left"), KeyboardInterrupt()])
def test_a_failed_save_preserves_the_existing_file(tmp_path, monkeypatch, suffix, failure):
    module, path = (
        bridge.load(get_model_path(MXNET_CASE), shapes={"data": ["n", 4]}),
        tmp_path / f"m{suffix}",
    )
    path.write_text("previous")

    def raise_failure(self):
        raise failure

    for weight_class in (weights.ArrayWeight, weights.FileWeight):
        monkeypatch.setattr(weight_class, "read", raise_failure)
        monkeypatch.setattr(weight_class, "iter_chunks", raise_failure)
    with pytest.raises(bridge.BridgeError if isinstance(failure, OSError) else KeyboardInterrupt):
        bridge.save(module, path)
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_text() == "previous"


def test_results_do_not_share_memory_with_inputs(tmp_path):
    path = write_onnx(tmp_path / "m.onnx", "(float[2] x) => (float[2] y)", "y = Identity(x)")
    x = make_ones(2)
    bridge.compile(bridge.load(path))({"x": x})["y"][:] = 5
    assert x.tolist() == [1, 1]


def test_converting_imports_no_framework_or_slow_package(tmp_path):
    script = f"""
import sys, bridge
assert "numpy" not in sys.modules
for model in sys.argv[1:]:
    shapes = {{"data": ["n", 4]}} if model.endswith("json") else None
    bridge.save(bridge.load(model, shapes=shapes), {str(tmp_path / "m.onnx")!r})
print({{"tensorflow", "mxnet", "onnx", "scipy", "ml_dtypes", "onnxruntime"}} & set(sys.modules))
"""
    models = map(get_model_path, (TF_CASE, MXNET_CASE, ONNX_CASE))
    assert subprocess.check_output([sys.executable, "-c", script, *models], text=True) == "set()\n"


def test_a_missing_extra_is_named(add_model, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    monkeypatch.delitem(sys.modules, "bridge.backends.onnx.runtime.session", raising=False)
    with pytest.raises(bridge.BridgeError, match=r"\[onnxruntime\]"):
        bridge.compile(bridge.load(add_model), "onnxruntime")
