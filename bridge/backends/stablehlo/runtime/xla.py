"""The XLA back end: the plain form, specialized and compiled for each shape of the inputs."""

import math
import os
import re
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import jax
import numpy as np

from bridge.backends.protocol import Executable
from bridge.backends.stablehlo.emitter import emit_module
from bridge.backends.stablehlo.legalization import legalize
from bridge.backends.stablehlo.mlir_syntax import join_items, parse_element_type
from bridge.backends.stablehlo.plain_builder import PlainBuilder
from bridge.backends.stablehlo.runtime import xla_compiler
from bridge.backends.stablehlo.runtime.forking import SPAWN_HINT, leak_object
from bridge.backends.stablehlo.runtime.partitioner import CACHED_SHAPES, compile_per_shape
from bridge.backends.stablehlo.weights import get_parameter_path, read_parameters, separate_weights
from bridge.common.errors import UNEXPECTED_ERRORS, BridgeError
from bridge.common.ir.graph import Module
from bridge.common.options import TargetOptions

_BOUNDS = re.compile(r", #stablehlo\.bounds<[^>]*>")
_PARAMETER = re.compile(r'tensor<((?:\d+x)*)(\S+)> \{bridge\.parameter = "(\w+)"')

_runtime_pid: int | None = None  # the process that started XLA's threads
_devices: dict[str, Any] = {}  # by platform


def compile_module(module: Module, options: TargetOptions) -> Executable:
    _reject_forked_process()
    xla_compiler.SUPERVISOR.ensure_worker()
    device = _get_device(options.device)

    def compile_static(static_module: Module) -> Executable:
        static_module = legalize(static_module, for_iree=False, composites=options.composites)
        text = emit_module(
            static_module, PlainBuilder, separate_weights(static_module.graph, math.inf)
        )
        return _compile_and_load(text, options.device)

    return compile_per_shape(module, options.composites, compile_static, partial(_upload, device))


def load_file(path: Path, module: Module, options: TargetOptions) -> Executable:
    """Run a `.mlir` file in the plain form, specialized by StableHLO's own passes."""
    text, stored = _BOUNDS.sub("", path.read_text(errors="replace")), read_parameters(path)
    try:
        weights = [
            stored[key]
            .view(parse_element_type(element))
            .reshape([int(n) for n in shape.split("x")[:-1]])
            for shape, element, key in _PARAMETER.findall(text)
        ]
    except UNEXPECTED_ERRORS as error:
        raise BridgeError(
            f"{get_parameter_path(path)} is missing or does not match {path.name}; "
            "convert the model again."
        ) from error
    program = lru_cache(CACHED_SHAPES)(partial(_compile_and_load, text, options.device))
    format_type = PlainBuilder([]).format_type

    def run(inputs: list[Any]) -> list[Any]:
        arguments = [*inputs, *weights]
        return program(join_items(format_type(x.dtype, x.shape) for x in arguments))(arguments)

    return run


def _compile_and_load(text: str, platform: str, types: str = "") -> Executable:
    """Compile StableHLO into a function of arrays."""
    device = _get_device(platform)
    compiled = xla_compiler.compile_text(text.encode(), platform, types)
    executable = device.client.deserialize_executable(compiled, [device])

    def run(arguments: list[Any]) -> list[Any]:
        _reject_forked_process()
        try:
            buffers = [x if isinstance(x, jax.Array) else _upload(device, x) for x in arguments]
            return [np.asarray(result) for result in executable.execute(buffers)]
        except jax.errors.JaxRuntimeError as error:
            raise BridgeError(f"XLA failed to run the model: {error}") from error

    return run


def _leak_clients_after_fork() -> None:
    """JAX destroys its clients at exit, which crashes without their threads."""
    leak_object([device.client for device in _devices.values()])


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leak_clients_after_fork)


def _reject_forked_process() -> None:
    if _runtime_pid not in (None, os.getpid()):
        raise BridgeError(
            "XLA cannot run in a process that was forked after XLA started, because a fork does "
            f"not copy its threads. {SPAWN_HINT} The iree back end runs after a fork."
        )


def _get_device(platform: str) -> Any:
    global _runtime_pid
    _reject_forked_process()
    _runtime_pid = os.getpid()
    try:
        return _devices.setdefault(platform, jax.devices(platform)[0])
    except RuntimeError as error:
        raise BridgeError(
            f'XLA finds no {platform.upper()} device ({error}). Use device="cpu", or a machine '
            'with an NVIDIA GPU and pip install "jax[cuda]".'
        ) from error


def _upload(device: Any, array: Any) -> Any:
    with jax.enable_x64(True):
        return jax.device_put(array, device)
