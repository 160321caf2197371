"""A long-lived child process, so that a library is imported once and its crashes are isolated.

The parent sends one JSON request on each line, and the child sends one JSON response.
"""

import contextlib
import importlib
import json
import os
import select
import subprocess
import sys
import traceback
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[2]
_TIMEOUT_SECONDS = 300
_ENVIRONMENT = {
    "MXNET_ENGINE_TYPE": "NaiveEngine",
    "MXNET_SUBGRAPH_BACKEND": "NONE",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "TF_CPP_MIN_LOG_LEVEL": "3",
    "TF_ENABLE_ONEDNN_OPTS": "0",
}


class WorkerCrashError(Exception):
    """The child process exited or timed out. The next call starts a new one."""


class Worker:
    def __init__(self, interpreter: str | Path = sys.executable) -> None:
        self.interpreter = interpreter
        self._process: subprocess.Popen[str] | None = None

    def call_function(self, qualified_name: str, **arguments: Any) -> Any:
        """Call `module.function(**arguments)` in the child process."""
        process = self._process = self._process or subprocess.Popen(
            [self.interpreter, "-m", "tools.random_programs.worker"],
            cwd=ROOT,
            env=os.environ | _ENVIRONMENT,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
        )
        with contextlib.suppress(BrokenPipeError):
            print(
                json.dumps([qualified_name, arguments], default=str), file=process.stdin, flush=True
            )
        if not select.select([process.stdout], [], [], _TIMEOUT_SECONDS)[0]:
            self.close()
            raise WorkerCrashError(f"no response within {_TIMEOUT_SECONDS} seconds")
        if not (line := process.stdout.readline()):
            exit_status = process.wait()
            self.close()
            raise WorkerCrashError(f"the process exited with status {exit_status}")
        response = json.loads(line)
        if "traceback" in response:
            raise RuntimeError(f"{qualified_name}({arguments}) failed:\n{response['traceback']}")
        return response["result"]

    def close(self) -> None:
        if self._process:
            self._process.kill()
            self._process.communicate()
            self._process = None


def serve_requests() -> None:
    # Libraries print to standard output, so the responses get a descriptor of their own.
    responses = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    for line in sys.stdin:
        qualified_name, arguments = json.loads(line)
        module_name, _, function_name = qualified_name.rpartition(".")
        try:
            function = getattr(importlib.import_module(module_name), function_name)
            response = {"result": function(**arguments)}
        except Exception:
            response = {"traceback": traceback.format_exc()}
        print(json.dumps(response), file=responses, flush=True)


if __name__ == "__main__":
    serve_requests()
