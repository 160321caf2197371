"""Runs a converted file on the runtime for its format."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from bridge.api import guards
from bridge.api.compiler import compile
from bridge.api.loader import load
from bridge.api.writer import infer_target
from bridge.common.errors import BridgeError
from bridge.common.io import model_files
from bridge.common.ir import dtypes
from bridge.common.ir.dtypes import Array
from bridge.common.ir.graph import Module
from bridge.common.options import TargetOptions
from bridge.verification.oracle_client import Arrays

type Runner = Callable[[Arrays], Arrays]


def load_runner(path: Path, source: Module, backend: str, device: str) -> Runner:
    """Load `path`, a conversion of `source`. `backend` applies only to a .bridge file."""
    model_files.reject_wrong_format(path)
    target = infer_target(path)
    if target == "bridge":
        return compile(load(path), backend, device=device)
    with guards.report_missing_extras():
        if target == "onnx":
            return _load_onnx_runner(path)
        from bridge.backends.stablehlo.writer import is_plain_form

        can_raise = not is_plain_form(path)
        if can_raise:
            from bridge.backends.stablehlo.runtime.iree import load_file
        else:
            from bridge.backends.stablehlo.runtime.xla import load_file
        run = load_file(path, source, TargetOptions(device=device))

    def run_file(feed: Arrays) -> Arrays:
        outputs = run([feed[name] for name in source.input_names])
        if not can_raise and source.graph.can_fail and _is_failure_sentinel(outputs):
            raise BridgeError(f"{path} signals a failed check: its outputs are NaN or minimal.")
        return dict(zip(source.output_names, outputs))

    return run_file


def _is_failure_sentinel(outputs: Sequence[Array]) -> bool:
    """Plain StableHLO cannot raise, so it sets floats to NaN and integers to their minimum."""
    return any(array.size for array in outputs) and all(
        (array == dtypes.get_extremes(array.dtype)[0]).all()
        if array.dtype.kind in "biu"
        else np.isnan(array).all()
        for array in outputs
    )


def _load_onnx_runner(path: Path) -> Runner:
    import onnxruntime

    try:
        session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    except Exception as error:  # its exceptions have no narrower base class
        raise BridgeError(f"ONNX Runtime cannot load {path}: {error}") from error
    names = [output.name for output in session.get_outputs()]

    def run(feed: Arrays) -> Arrays:
        try:
            return dict(zip(names, session.run(None, dict(feed))))
        except Exception as error:
            raise BridgeError(f"ONNX Runtime cannot run {path}: {error}") from error

    return run
