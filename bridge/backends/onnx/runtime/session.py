"""The ONNX Runtime back end."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from bridge.backends.onnx.legalization import get_exchange_dtype, legalize_for_runtime
from bridge.backends.onnx.saturation import avoid_saturation
from bridge.backends.onnx.writer import write_model
from bridge.common.errors import BridgeError, escape_text
from bridge.common.io.atomic_output import AtomicOutput
from bridge.common.ir import dtypes
from bridge.common.ir.graph import Metadata, Module, Value
from bridge.common.options import TargetOptions

_CPU, _CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
_FATAL = 4  # log severity: errors are raised as exceptions, so they need no logging


def compile_module(module: Module, options: TargetOptions) -> Callable[[list[Any]], list[Any]]:
    graph = avoid_saturation(module).graph
    names = [f"input_{index}" for index in range(len(graph.parameters))]
    runtime_module = module._replace(
        graph=legalize_for_runtime(graph),
        metadata=Metadata(),
        assumed_dims=frozenset(),
        input_names=tuple(names),
        output_names=tuple(f"output_{index}" for index in range(len(graph.results))),
    )
    # `compile` checks the inputs, and has turned the other checks into a status output.
    session = _create_session(runtime_module, options._replace(checks=False))

    def run(arguments: list[Any]) -> list[Any]:
        bindings = zip(names, graph.parameters, arguments, strict=True)
        feed = {name: _to_runtime(argument, value) for name, value, argument in bindings}
        with _translate_runtime_errors("run"):
            results = session.run(None, feed)
        return [_from_runtime(*pair) for pair in zip(results, graph.results, strict=True)]

    return run


def _create_session(module: Module, options: TargetOptions) -> Any:
    providers: list[Any] = [_CPU]
    if options.device == "cuda":
        _require_cuda(onnxruntime.get_available_providers())
        providers.insert(0, (_CUDA, {"use_tf32": "0"}))
    session_options = onnxruntime.SessionOptions()
    session_options.log_severity_level = _FATAL
    # Fusing dequantised operations would change where their operands are rounded to 8 bits.
    session_options.add_session_config_entry("session.disable_quant_qdq", "1")
    with tempfile.TemporaryDirectory(prefix="bridge-", ignore_cleanup_errors=True) as directory:
        path = Path(directory, "model.onnx")
        with AtomicOutput() as output:
            write_model(module, path, output, options)
        with _translate_runtime_errors("load"):
            session = onnxruntime.InferenceSession(
                path, session_options, providers, enable_fallback=False
            )
    if (
        options.device == "cuda"
    ):  # without a usable GPU, the session drops the provider and only warns
        _require_cuda(session.get_providers())
    return session


def _require_cuda(providers: list[str]) -> None:
    if _CUDA not in providers:
        raise BridgeError(
            "ONNX Runtime cannot use CUDA here. Install onnxruntime-gpu instead of onnxruntime, "
            'with its CUDA and cuDNN libraries, or choose device="cpu".'
        )


@contextmanager
def _translate_runtime_errors(action: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # ONNX Runtime's exceptions share no base class
        cause = escape_text(" ".join(str(error).split())).rstrip(".")
        raise BridgeError(
            f"ONNX Runtime cannot {action} the model: {cause}. "
            "Check the inputs, or choose the numpy back end."
        ) from error


def _to_runtime(argument: Any, value: Value) -> Any:
    if not isinstance(argument, np.ndarray):
        return argument
    if dtypes.is_complex(value.dtype):
        return np.stack([argument.real, argument.imag], -1)
    return np.asarray(argument, get_exchange_dtype(value), order="C")


def _from_runtime(result: Any, value: Value) -> Any:
    if not isinstance(result, np.ndarray):
        return result
    if dtypes.is_complex(value.dtype):
        return result.view(value.dtype)[..., 0]
    return result.astype(value.dtype, copy=False)
