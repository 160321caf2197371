"""Runs a stored case on a target."""

from pathlib import Path

from tools.random_programs.worker import Worker, WorkerCrashError

FILE_TARGETS = {"onnx-file": "onnx", "vmfb-file": "vmfb"}
TARGETS = ("numpy", "onnxruntime", "xla", "iree", "tvm", *FILE_TARGETS)


def check_case(worker: Worker, directory: Path, target: str) -> tuple[str, str]:
    """Return a verdict (right, rejected, wrong or crashed) and its reason."""
    try:
        verdict, reason = worker.call_function(
            f"{__name__}.check_in_process", directory=directory, target=target
        )
    except WorkerCrashError as error:
        return "crashed", str(error)
    return verdict, " ".join(reason.split())


def check_in_process(directory: str, target: str) -> tuple[str, str]:
    from tools import check_cases

    if target in FILE_TARGETS:
        return check_cases.run_case(Path(directory), written=FILE_TARGETS[target])
    return check_cases.run_case(Path(directory), backend=target)
