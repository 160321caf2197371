"""The commands, called through `main` or as a subprocess."""

import json
import os
import pty
import subprocess
import sys
import termios

import numpy as np
import onnx
import pytest

import bridge
from bridge.cli import main
from bridge.cli.batch import choose_output_names
from bridge.cli.netron_export import export_for_netron
from bridge.common.errors import make_internal_error
from tests.helpers.model_files import (
    CASES,
    MXNET_CASE,
    ONNX_CASE,
    TF_CASE,
    assert_case_outputs,
    assert_onnx_case_outputs,
    get_model_path,
    write_onnx,
)


@pytest.fixture
def run_cli(capsys):
    def run_command(*arguments):
        return main(list(map(str, arguments))), *capsys.readouterr()

    return run_command


def test_inspect(run_cli):
    arguments = ("inspect", get_model_path(MXNET_CASE), "--shape=data=batch,4", "--bound=batch=8")
    status, out, _ = run_cli(*arguments)
    assert status == 0
    assert "float32[batch, 4] <= [8, 4]" in out and "Parameters" in out and "dense" in out
    summary = json.loads(run_cli(*arguments, "--json")[1])
    assert summary["inputs"][0]["shape"] == ["batch", 4]
    assert summary["bounds"] == {"batch": 8}


@pytest.mark.parametrize("case", [TF_CASE, ONNX_CASE])
def test_convert_and_run(run_cli, tmp_path, case):
    status, out, _ = run_cli("convert", get_model_path(case), "-o", tmp_path / "m.onnx")
    assert status == 0 and "after rewrites" in out
    assert_onnx_case_outputs(case, tmp_path / "m.onnx")
    flags = ("--inputs", case / "inputs-0.npz", "-o", tmp_path / "o.npz")
    assert run_cli("run", get_model_path(case), *flags)[0] == 0
    assert_case_outputs(case, np.load(tmp_path / "o.npz"))


def test_constants_are_read_from_json_or_a_file(run_cli, tmp_path):
    model = write_onnx(
        tmp_path / "m.onnx", "(float[2] x, float[2] y) => (float[2] file)", "file = Add(x, y)"
    )
    np.save(tmp_path / "y.npy", np.array([10, 20], "float32"))
    flags = ("--constant", "x=[1,2]", "--constant", f"y={tmp_path}/y.npy")
    run_cli("run", model, *flags, "-o", tmp_path / "o.npz")
    assert np.load(tmp_path / "o.npz")["file"].tolist() == [11, 22]


@pytest.mark.parametrize(
    ("flags", "message"),
    [((), "Git LFS"), (("--shape", "x"), "expected NAME=DIMS"), (("--bound", "n=many"), "seq=512")],
)
def test_user_error_prints_a_message_and_writes_no_file(run_cli, tmp_path, flags, message):
    model = get_model_path(CASES / "damaged/onnx-git-lfs-pointer")
    status, out, err = run_cli("convert", model, "-o", tmp_path / "m.onnx", *flags)
    assert (status, out) == (1, "")
    assert message in err and "internal error" not in err and not list(tmp_path.iterdir())


@pytest.mark.internal_error
def test_internal_error_is_reported_with_its_origin(run_cli, monkeypatch):
    def load_model(path, **options):
        try:
            raise KeyError("x")
        except KeyError as error:
            raise make_internal_error(error) from error

    monkeypatch.setitem(vars(bridge), "load", load_model)
    status, _, err = run_cli("inspect", "m.onnx")
    assert status == 1
    assert f"internal error of model-bridge {bridge.__version__}, raised at {__file__}:" in err


@pytest.mark.parametrize("flags", [(), ("--ir",), ("--json",), ("--shape", "z=1")])
def test_control_characters_in_names_are_escaped(run_cli, tmp_path, flags):
    path = write_onnx(tmp_path / "m.onnx", "(float[n] x) => (float[n] y)", "y = Relu(x)")
    model = onnx.load(path)
    model.graph.input[0].name = model.graph.node[0].input[0] = "\x1b[2Jx"
    model.graph.node[0].name = model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = (
        "\x1b]0;"
    )
    onnx.save(model, path)
    assert "\x1b" not in "".join(run_cli("inspect", path, *flags)[1:])


def test_ops_lists_each_framework(run_cli):
    assert {"Erfc", "FullyConnected", "Gemm"} <= set(run_cli("ops")[1].split())


def test_a_batch_continues_after_a_failure(tmp_path):
    models = [get_model_path(case) for case in (ONNX_CASE, CASES / "damaged/onnx-cycle", TF_CASE)]
    command = [sys.executable, "-m", "bridge", "convert", *models, "-o", tmp_path / "out"]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == 1
    assert "2 converted, 1 failed" in process.stdout and "cycle" in process.stderr
    assert_onnx_case_outputs(ONNX_CASE, tmp_path / "out/onnx-local-functions-model.onnx")
    assert_onnx_case_outputs(TF_CASE, tmp_path / "out/saved_model.onnx")


def test_a_batch_never_overwrites_one_of_its_models(tmp_path):
    models = [tmp_path / "a.onnx", tmp_path / "x/b.pb", tmp_path / "y/B-symbol.json"]
    assert choose_output_names(models, ".onnx", tmp_path) == ["a-2.onnx", "b.onnx", "B-2.onnx"]


def test_long_task_shows_a_progress_bar_on_a_terminal():
    script = """
from bridge.cli import terminal
from bridge.common import progress
terminal._DISPLAY_DELAY_SECONDS = 0
terminal.show_progress()
with progress.start_task("writing", 100) as advance:
    advance(50)
    input()
"""
    primary_fd, secondary_fd = pty.openpty()
    termios.tcsetwinsize(secondary_fd, (24, 80))
    with subprocess.Popen(
        [sys.executable, "-c", script], stdin=subprocess.PIPE, stderr=secondary_fd
    ) as child:
        os.close(secondary_fd)
        output = b""
        while b"50%" not in output:
            output += os.read(primary_fd, 1000)
        child.communicate(b"\n")
    assert b"writing" in output


def test_netron_export_has_symbolic_shapes():
    module = bridge.load(get_model_path(MXNET_CASE), shapes={"data": ["batch", 4]})
    graph = onnx.load_from_string(export_for_netron(module)).graph
    assert "dense" in [node.op_type for node in graph.node]
    assert graph.output[0].type.tensor_type.shape.dim[0].dim_param == "batch"


@pytest.mark.parametrize("constant", ["y=[[1],[1,2]]", 'y=[1,"a"]', "y=[1,null]", "y=[1,[2]]"])
def test_an_invalid_constant_is_rejected(run_cli, tmp_path, constant):
    signature = "(float[2] x, float[2] y) => (float[2] z)"
    model = write_onnx(tmp_path / "m.onnx", signature, "z = Add(x, y)")
    status, _, error = run_cli("convert", model, "-o", tmp_path / "o.onnx", "--constant", constant)
    assert status == 1 and "constant for input 'y'" in error and "export" not in error


@pytest.mark.parametrize(("suffix", "keeps_checks"), [(".onnx", False), (".bridge", True)])
def test_no_checks_omits_bounds_except_in_a_bridge_file(run_cli, tmp_path, suffix, keeps_checks):
    model = write_onnx(tmp_path / "m.onnx", "(float[n] x) => (float[n] y)", "y = Relu(x)")
    checked, unchecked = tmp_path / f"checked{suffix}", tmp_path / f"unchecked{suffix}"
    assert run_cli("convert", model, "--bound", "n=2", "-o", checked)[0] == 0
    assert run_cli("convert", model, "--bound", "n=2", "-o", unchecked, "--no-checks")[0] == 0
    assert (checked.read_bytes() == unchecked.read_bytes()) == keeps_checks
