"""The "tvm" back end: one build for all input shapes, run on Relax's virtual machine.

TVM builds and runs in a worker process that all models share, so that a crash becomes a
`BridgeError`. A model whose worker has exited is rebuilt on its next run.
"""

import itertools
import weakref
from importlib.util import find_spec
from typing import Any

import numpy as np

from bridge.backends.legalization.narrow_dtypes import get_storage_dtype
from bridge.backends.protocol import Executable
from bridge.backends.relax.legalization import (
    BACKEND_HINT,
    RUNTIME_TARGET,
    collect_weights,
    legalize_for_relax,
)
from bridge.backends.relax.runtime.transport import serialize_module
from bridge.backends.worker_process import WorkerCrashError, WorkerProcess, WorkerSupervisor
from bridge.common.errors import BridgeError
from bridge.common.ir.graph import Module
from bridge.common.ir.interpreter import evaluate_constant
from bridge.common.ir.types import OptionalType, SequenceType, Type
from bridge.common.options import TargetOptions

_MAX_LOG_BYTES = 1500


SUPERVISOR = WorkerSupervisor("bridge.backends.relax.runtime.worker")
_keys = itertools.count()
_released_keys: list[int] = []  # of the models that the next request frees in the worker


def _call_worker(worker: WorkerProcess, key: int, method: str, *arguments: Any) -> Any:
    released_keys = [_released_keys.pop() for _ in range(len(_released_keys))]
    try:
        response = worker.send_request(released_keys, key, method, arguments)
    except WorkerCrashError as crash:
        log = crash.log[:_MAX_LOG_BYTES].decode(errors="replace")
        raise BridgeError(
            f"TVM crashed with status {crash.exit_status}: {log}\n{BACKEND_HINT}"
        ) from None
    if isinstance(response, BridgeError):
        raise response
    return response


class _RemoteModel:
    def __init__(self, module: Module, device: str) -> None:
        SUPERVISOR.ensure_worker()  # it loads TVM meanwhile
        self.module = legalize_for_relax(module, RUNTIME_TARGET)
        self.device, self.key = device, next(_keys)
        self.graph = self.module.graph
        weakref.finalize(self, _released_keys.append, self.key)
        with SUPERVISOR.lock:
            self._build()

    def __call__(self, arguments: list[Any]) -> list[Any]:
        storage_arrays = [
            _to_storage(item, value.type) for item, value in zip(arguments, self.graph.parameters)
        ]
        with SUPERVISOR.lock:
            if not self.worker.is_usable:
                self._build()
            results = _call_worker(self.worker, self.key, "run", storage_arrays)
        results = [results] if len(self.graph.results) == 1 else results
        return [_from_storage(item, value.type) for item, value in zip(results, self.graph.results)]

    def _build(self) -> None:
        worker = SUPERVISOR.ensure_worker()
        _call_worker(worker, self.key, "compile", serialize_module(self.module), self.device)
        for value in collect_weights(self.module):
            _call_worker(
                worker, self.key, "add_weight", _to_storage(evaluate_constant(value), value.type)
            )
        self.worker = worker


def _to_storage(item: Any, type: Type) -> Any:
    if isinstance(type, OptionalType):
        return [] if item is None else [_to_storage(item, type.item)]
    if isinstance(type, SequenceType):
        return [np.asarray(part).view(get_storage_dtype(type.dtype)) for part in item]
    return np.asarray(item).view(get_storage_dtype(type.dtype))


def _from_storage(item: Any, type: Type) -> Any:
    if isinstance(type, OptionalType):
        return _from_storage(item[0], type.item) if item else None
    if isinstance(type, SequenceType):
        return [part.view(type.dtype) for part in item]
    return item.view(type.dtype)


def compile_module(module: Module, options: TargetOptions) -> Executable:
    if find_spec("tvm") is None:
        raise ModuleNotFoundError(name="tvm")
    return _RemoteModel(module, options.device)
