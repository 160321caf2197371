"""The command lines that run model-bridge and the baseline converters on a case."""

import json
import sys
from pathlib import Path
from typing import Any

from benchmarks.timing import Command

CLI = Path(sys.executable).with_name("model-bridge")

_OPENVINO = """
import sys, openvino
openvino.save_model(openvino.Core().read_model(sys.argv[1]), "out.xml", compress_to_fp16=False)
"""
_MX2ONNX = """
import glob, json, sys, mxnet, numpy
directory = sys.argv[1]
inputs = numpy.load(directory + "/inputs-0.npz")
mxnet.onnx.export_model(
    directory + "/model-symbol.json", glob.glob(directory + "/*.params")[0],
    [inputs[name].shape for name in inputs], [inputs[name].dtype for name in inputs], "out.onnx",
)
"""


def get_model_path(case: Path) -> Path:
    return case / json.loads((case / "case.json").read_text())["model"]


def read_load_options(case: Path) -> dict[str, Any]:
    options = json.loads((case / "case.json").read_text())["load"]
    return {name: value for name, value in options.items() if name != "params"}


def format_shapes(case: Path) -> list[str]:
    shapes = read_load_options(case).get("shapes", {})
    return [f"{name}={','.join(map(str, shape))}" for name, shape in shapes.items()]


def make_cli_command(command: str, case: Path, *flags: object) -> Command:
    options = [f"--shape={shape_string}" for shape_string in format_shapes(case)]
    options += [f"--output={name}" for name in read_load_options(case).get("outputs", ())]
    return [CLI, command, get_model_path(case), *options, *flags]


def make_api_command(case: Path, statement: str = "") -> Command:
    """Load the case's model as `module`, then execute `statement`."""
    load = f"module = bridge.load({str(get_model_path(case))!r}, **{read_load_options(case)!r})"
    return [sys.executable, "-c", f"import bridge\n{load}\n{statement}"]


def make_openvino_command(model: Path) -> Command:
    return [sys.executable, "-c", _OPENVINO, model]


def make_mx2onnx_command(case: Path, python: str) -> Command:
    return [python, "-c", _MX2ONNX, case]
