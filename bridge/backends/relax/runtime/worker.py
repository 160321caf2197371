"""The worker process in which TVM builds and runs models."""

import pickle
from functools import partial
from typing import Any

import numpy as np
import tvm
import tvm_ffi
from tvm import relax

from bridge.backends.relax.checks import find_failure
from bridge.backends.relax.legalization import BACKEND_HINT, collect_weights
from bridge.backends.relax.runtime import cpu
from bridge.backends.relax.writer import lower_module
from bridge.backends.worker_process import serve_requests
from bridge.common.errors import BridgeError

_MAX_MESSAGE_LENGTH = 3000


class Model:
    def __init__(self, serialized_module: bytes, device: str) -> None:
        self.device = tvm.device(device)
        if not self.device.exist:
            raise BridgeError(
                'TVM finds no CUDA device. Check the GPU and its driver, or use device="cpu".'
            )
        source = pickle.loads(serialized_module)
        module, self.checks = lower_module(source, collect_weights(source))
        for name, function in module.functions_items():
            # With bounds, TVM would reserve memory for the largest inputs on every run.
            module[name] = function.without_attr("tir_var_upper_bound")
        if device == "cpu":
            executable = cpu.build_executable(module)
        else:
            from bridge.backends.relax.runtime import cuda

            executable = cuda.build_executable(module, tvm.target.Target.from_device(self.device))
        # The pooled allocator would keep a buffer for every size that was ever requested.
        self.main = relax.VirtualMachine(executable, self.device, "naive")["main"]
        self.weights: list[Any] = []

    def add_weight(self, array: Any) -> None:
        self.weights.append(self._to_device(array))

    def run(self, arguments: list[Any]) -> Any:
        try:
            return _to_host(self.main(*map(self._to_device, arguments), *self.weights))
        except Exception as error:
            if failure := find_failure(error, self.checks):
                raise BridgeError(failure.message).add_source(failure.source) from None
            raise

    def _to_device(self, item: Any) -> Any:
        if isinstance(item, np.ndarray):
            return tvm.runtime.tensor(item, self.device)
        return tvm_ffi.List([self._to_device(part) for part in item])


def _to_host(item: Any) -> Any:
    return item.numpy() if isinstance(item, tvm.runtime.Tensor) else [_to_host(x) for x in item]


def _handle_request(
    models: dict[int, Model], released_keys: list[int], key: int, method: str, arguments: Any
) -> Any:
    """Return the result of `method` on the model `key`, or the `BridgeError` to raise."""
    for released_key in released_keys:
        models.pop(released_key, None)
    try:
        if method != "compile":
            return getattr(models[key], method)(*arguments)
        models[key] = Model(*arguments)
    except BridgeError as error:
        return error
    except Exception as error:
        cause = f"{type(error).__name__}: {error}".strip()[:_MAX_MESSAGE_LENGTH]
        stage = "run" if method == "run" else "compile"
        return BridgeError(f"TVM failed to {stage} the model: {cause}\n{BACKEND_HINT}")
    return None


if __name__ == "__main__":
    serve_requests(partial(_handle_request, {}))
