"""The cache of generated cases, which runs and targets share."""

import ast
import hashlib
import os
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

from tools.random_programs.worker import ROOT, Worker, WorkerCrashError

FRONTENDS = ("tf", "mxnet", "onnx")
DEFAULT_CACHE_DIRECTORY = ROOT / "build/random-programs"
_MAX_ATTEMPTS = 20
_GENERATOR_MODULES = (
    *("builder", "cases", "conditioning", "generation", "program", "reference"),
    *("reference_windows", "recipes", "image_recipes", "pattern_recipes"),
)


def find_interpreter(frontend: str) -> Path:
    if frontend != "mxnet":
        return Path(sys.executable)
    path = Path(os.environ.get("MXNET_PYTHON", ROOT / ".venv-mxnet/bin/python"))
    if not path.exists():
        raise FileNotFoundError(f"{path} is missing; run `make test` or set MXNET_PYTHON.")
    return path


def hash_generator(frontend: str) -> str:
    """Hash the code that determines a frontend's cases, without its comments and formatting."""
    digest = hashlib.sha256()
    for module in (*_GENERATOR_MODULES, f"adapters/{frontend}"):
        source = (Path(__file__).parent / f"{module}.py").read_text(encoding="utf-8")
        digest.update(ast.dump(ast.parse(source)).encode())
    return digest.hexdigest()[:8]


class CaseStore:
    """The cases of one frontend. Its framework starts only if a case is missing."""

    def __init__(self, frontend: str, cache_directory: Path = DEFAULT_CACHE_DIRECTORY) -> None:
        self.frontend = frontend
        self.directory = cache_directory.resolve() / f"{frontend}-{hash_generator(frontend)}"
        self.directory.mkdir(parents=True, exist_ok=True)
        self.worker = Worker(find_interpreter(frontend))
        self.discard_reasons: list[str] = []  # of the programs that the framework cannot run

    def get_case(self, seed: int) -> Path:
        case = self.directory / str(seed)
        for attempt in range(_MAX_ATTEMPTS):
            if case.exists():
                return case
            if error := self.write_case(case, seed=f"{seed}.{attempt}"):
                self.discard_reasons.append(error)
        raise RuntimeError(f"{self.frontend} cannot run any program: {self.discard_reasons[-1]}")

    def write_case(self, case: Path, **arguments: Any) -> str:
        """Create `case` atomically, or return the reason why the framework cannot run it."""
        with tempfile.TemporaryDirectory(dir=self.directory) as parent:
            directory = Path(parent, "case")
            try:
                error = self.worker.call_function(
                    "tools.random_programs.cases.write_case",
                    frontend=self.frontend,
                    directory=directory,
                    **arguments,
                )
            except WorkerCrashError as crash:
                return str(crash)
            if not error:
                shutil.rmtree(case, ignore_errors=True)
                directory.rename(case)
            return error

    def close(self) -> None:
        self.worker.close()
