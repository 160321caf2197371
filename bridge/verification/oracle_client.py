"""Runs the source framework in a subprocess, whose interpreter need not have this package."""

import json
import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np

from bridge.common import progress
from bridge.common.errors import BridgeError, SourceLocation
from bridge.common.ir import dtypes
from bridge.common.ir.dtypes import Array
from bridge.common.ir.graph import Module
from bridge.common.options import LoadOptions

type Arrays = Mapping[str, Array]

_MAX_MESSAGE_LENGTH = 400
_ORACLE_SCRIPT = Path(__file__).with_name("oracles") / "main.py"
_INSTALL_HINTS = {
    "tensorflow": "Install it with pip install tensorflow, or select an interpreter that has it",
    "onnx": "Install it with pip install onnxruntime onnx, or select an interpreter that has it",
    "mxnet": "MXNet needs a separate environment, on Python 3.11 or older: "
    "python3.11 -m venv mx && mx/bin/pip install mxnet==1.9.1 numpy==1.23.5. "
    "Then select mx/bin/python",
}
ORACLE_FRAMEWORKS = tuple(_INSTALL_HINTS)
_ENVIRONMENT = {
    "TF_CPP_MIN_LOG_LEVEL": "3",
    "TF_ENABLE_ONEDNN_OPTS": "0",
    "CUDA_VISIBLE_DEVICES": "",
}


class OracleResponse(NamedTuple):
    runs: list[Arrays | str]  # the outputs of each run, or the framework's error message
    nodes: dict[str, SourceLocation]  # the producer of each traced tensor


class Oracle(NamedTuple):
    """The client of the scripts in `oracles/`."""

    module: Module
    options: LoadOptions
    python: str | None
    path: Path  # as passed to `verify`, before format detection

    def run(self, feeds: Sequence[Arrays], traced: Sequence[str] = ()) -> OracleResponse:
        """Compute the outputs for each feed, and the `traced` tensors that can be fetched."""
        module, options = self.module, self.options
        default_dtype = (
            "float32" if module.framework == "mxnet" else None
        )  # its files declare no dtypes
        constants = {
            name: np.asarray(value, options.dtypes.get(name, default_dtype))
            for name, value in options.constants.items()
        }
        request = {
            "framework": module.framework,
            "path": str(self.path.absolute()),
            "files": [str(path) for path in module.files],
            "signature": options.signature,
            "tags": options.tags,
            "inputs": [*module.input_names, *constants],
            "dtypes": [value.dtype.name for value in module.inputs.values()]
            + [array.dtype.name for array in constants.values()],
            "outputs": module.output_names,
            "cut": options.inputs is not None or options.outputs is not None,
            "traced": list(traced),
            "runs": len(feeds),
        }
        with (
            TemporaryDirectory() as directory_name,
            progress.start_task(f"running {module.framework}"),
        ):
            directory = Path(directory_name)
            (directory / "request.json").write_text(json.dumps(request), encoding="utf-8")
            for run, feed in enumerate(feeds):
                arrays = [
                    *(np.asarray(feed[name]) for name in module.input_names),
                    *constants.values(),
                ]
                upcast_arrays = [
                    a.astype("float32") if dtypes.is_narrow(a.dtype) else a for a in arrays
                ]
                np.savez(directory / f"inputs-{run}.npz", *upcast_arrays)
            response = self._run_script(directory)
            runs = [
                _read_outputs(directory / f"outputs-{i}.npz", run)
                for i, run in enumerate(response["runs"])
            ]
        return OracleResponse(
            runs, {name: SourceLocation(*node) for name, node in response["nodes"].items()}
        )

    def _run_script(self, directory: Path) -> Any:
        framework, python = self.module.framework, self.python or sys.executable
        try:
            command = [python, str(_ORACLE_SCRIPT), str(directory)]
            process = subprocess.run(
                command,
                capture_output=True,
                env=os.environ | _ENVIRONMENT,
                stdin=subprocess.DEVNULL,
            )
        except OSError as error:
            raise BridgeError(
                f"cannot start {python}: {error.strerror}. Check --python."
            ) from error
        if (directory / "response.json").exists():
            response = json.loads((directory / "response.json").read_text(encoding="utf-8"))
        else:
            stderr = shorten_message(process.stderr.decode(errors="replace")[-_MAX_MESSAGE_LENGTH:])
            if "ModuleNotFoundError" not in stderr:
                raise BridgeError(f"{framework} exited with status {process.returncode}: {stderr}")
            response = {"import_error": stderr}
        if "import_error" in response:
            raise BridgeError(
                f"{python} cannot import the framework for {framework} models "
                f"({shorten_message(response['import_error'])}). "
                f"{_INSTALL_HINTS[framework]} with --python."
            )
        if "load_error" in response:
            raise BridgeError(
                f"{framework} cannot load the model: {shorten_message(response['load_error'])}"
            )
        return response


def shorten_message(message: str) -> str:
    """Collapse the whitespace of an error message, and truncate it."""
    text = " ".join(message.split())
    return text if len(text) <= _MAX_MESSAGE_LENGTH else f"{text[:_MAX_MESSAGE_LENGTH]}..."


def _read_outputs(path: Path, run: dict[str, Any]) -> Arrays | str:
    if "error" in run:
        return shorten_message(run["error"])
    with np.load(path) as stored:
        return {
            name: stored[f"arr_{i}"].astype(dtypes.parse_dtype(dtype), copy=False)
            for i, (name, dtype) in enumerate(run["dtypes"])
        }
