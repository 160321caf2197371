"""The example plugin. Each use is a subprocess, since a plugin stays loaded."""

import os
import subprocess
import sys

import numpy as np
import pytest

from tests.helpers.arrays import assert_outputs_close
from tests.helpers.model_files import PLUGIN, write_onnx

X = np.array([-1, 0.5, 2, 9], "float32")


@pytest.fixture
def run_model(tmp_path):
    body = "y = com.example.SoftKnee<threshold = 2.0>(x)"
    model = write_onnx(tmp_path / "m.onnx", "(float[n] x) => (float[n] y)", body)
    np.savez(tmp_path / "in.npz", x=X)
    command = [sys.executable, "-m", "bridge", "run", model, "--inputs", "in.npz", "-o", "out.npz"]
    return lambda *flags, **variables: subprocess.run(
        [*command, *flags], cwd=tmp_path, env=os.environ | variables, capture_output=True, text=True
    )


def assert_expected_output(process, directory):
    assert process.returncode == 0 and "leaked" not in process.stderr, process.stderr
    expected = np.float32([-1, 0.5, 2, 2 + np.log(8)])
    assert_outputs_close(np.load(directory / "out.npz")["y"], expected, rtol=1e-5, atol=0)


def test_unsupported_operator_error_mentions_plugins(run_model):
    process = run_model()
    assert process.returncode == 1
    assert "SoftKnee" in process.stderr and "--plugin" in process.stderr


@pytest.mark.parametrize("backend", ["numpy", "onnxruntime", "iree", "xla", "tvm"])
def test_plugin_file_works_on_every_back_end(run_model, tmp_path, backend):
    assert_expected_output(run_model("--plugin", PLUGIN, "--backend", backend), tmp_path)


def test_entry_point_is_loaded(run_model, tmp_path):
    (dist_info := tmp_path / "site/soft_knee-1.0.dist-info").mkdir(parents=True)
    (dist_info / "METADATA").write_text("Name: soft-knee\nVersion: 1.0\n")
    (dist_info / "entry_points.txt").write_text("[model_bridge.plugins]\nsoft_knee = soft_knee\n")
    (dist_info.parent / PLUGIN.name).write_text(PLUGIN.read_text())
    assert_expected_output(run_model(PYTHONPATH=str(dist_info.parent)), tmp_path)


def test_a_broken_plugin_is_named(run_model, tmp_path):
    (tmp_path / "broken.py").write_text("1 / 0")
    process = run_model("--plugin", "broken.py")
    assert "broken.py" in process.stderr and "Traceback" not in process.stderr
