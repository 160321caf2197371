"""The IREE back end, compiled once for all shapes, and `.vmfb` files."""

import math
import os
import re
import shlex
import subprocess
import tempfile
import threading
import warnings
import weakref
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import iree.runtime as runtime
import numpy as np
from iree.compiler.tools.binaries import find_tool

from bridge.backends.protocol import Executable
from bridge.backends.stablehlo import writer
from bridge.backends.stablehlo.emitter import CHECK_DELIMITERS, emit_module
from bridge.backends.stablehlo.iree_form import get_builder_class, get_storage_dtype
from bridge.backends.stablehlo.legalization import legalize
from bridge.backends.stablehlo.runtime.diagnostics import (
    OTHER_BACKENDS_HINT,
    NeedsStaticSizesError,
    create_compiler_error,
)
from bridge.backends.stablehlo.runtime.forking import SPAWN_HINT, leak_object
from bridge.backends.stablehlo.runtime.partitioner import compile_per_shape
from bridge.backends.stablehlo.weights import SCOPE, read_parameters, separate_weights
from bridge.common.errors import BridgeError, escape_text, make_unknown_name_error
from bridge.common.io.atomic_output import AtomicOutput
from bridge.common.ir.dtypes import Array
from bridge.common.ir.graph import Module, Value
from bridge.common.ir.interpreter import evaluate_constant
from bridge.common.ir.weights import get_raw_bytes
from bridge.common.options import TargetOptions

FLAGS = (
    "--iree-input-type=stablehlo",
    "--iree-input-demote-f64-to-f32=false",
    "--iree-opt-const-eval=false",
)
DEVICE_FLAGS = {
    "cpu": (
        "--iree-hal-target-device=local",
        "--iree-hal-local-target-device-backends=llvm-cpu",
        "--iree-llvmcpu-target-cpu=host",
    ),
    "cuda": ("--iree-hal-target-device=cuda",),
}
# Tried in order. Data tiling speeds up products, but IREE may fail on the adjacent operations.
_OPTIMIZATION_FLAGS: dict[str, tuple[list[str], ...]] = {
    "cpu": (["--iree-opt-data-tiling"], []),
    "cuda": ([],),
}
_DRIVERS = {"cpu": "local-task", "cuda": "cuda"}


def write_vmfb(
    module: Module, path: Path, output: AtomicOutput, options: TargetOptions
) -> list[str]:
    """Write a module compiled for the host CPU or for CUDA."""
    if options.device not in DEVICE_FLAGS:
        raise make_unknown_name_error("device", str(options.device), DEVICE_FLAGS)
    compile_text = partial(_compile, device=options.device)
    return writer.write_module(
        module, path, output, options, get_builder_class(options.device), compile_text
    )


def compile_module(module: Module, options: TargetOptions) -> Executable:
    _get_device(options.device)
    try:
        return _compile_module(module, options)
    except NeedsStaticSizesError as error:
        if not module.graph.defines and not any(node.defines for node in module.graph.walk()):
            raise
        warnings.warn(
            f"IREE compiles this model again for each input shape, because: {error}", stacklevel=4
        )
    return compile_per_shape(
        module,
        options.composites,
        lambda static_module: _compile_module(static_module, options),
        np.asarray,
    )


def load_file(path: Path, module: Module, options: TargetOptions) -> Executable:
    """Run a `.vmfb` file, or a `.mlir` file in IREE's form, that was written from `module`."""
    _get_device(options.device)
    contents = path.read_bytes()
    parameters = runtime.ParameterIndex()
    compiled = contents if path.suffix.lower() == ".vmfb" else _compile(contents, options.device)
    for key, data in read_parameters(path).items():
        parameters.add_buffer(key, data)
    return _LoadedModule(compiled, parameters, options.device, module.graph.results)


def _compile_module(module: Module, options: TargetOptions) -> Executable:
    module = legalize(module, for_iree=True, composites=options.composites)
    weights, parameters = separate_weights(module.graph), runtime.ParameterIndex()
    for key, value in weights.stored.items():
        parameters.add_buffer(key, get_raw_bytes(evaluate_constant(value)))
    text = emit_module(module, get_builder_class(options.device), weights)
    compiled = _compile(text.encode(), options.device)
    return _LoadedModule(compiled, parameters, options.device, module.graph.results)


def _compile(text: bytes, device: str) -> bytes:
    # IREE passes paths to its linker through a shell, unquoted. So they are all relative.
    with tempfile.TemporaryDirectory() as directory:
        flags = [*FLAGS, *DEVICE_FLAGS[device], *_symlink_linker(Path(directory))]
        for optimization_flags in _OPTIMIZATION_FLAGS[device]:
            process = subprocess.run(
                [find_tool("iree-compile"), "-", *flags, *optimization_flags],
                input=text,
                capture_output=True,
                check=False,
                cwd=directory,
                env=os.environ | {"TMPDIR": os.curdir},
            )
            if not process.returncode:
                return process.stdout
    raise create_compiler_error("IREE", process.stderr, process.returncode)


def _symlink_linker(directory: Path) -> list[str]:
    """Symlink IREE's linker into `directory` if its path needs quoting, and return the flag."""
    linker_path = str(find_tool("iree-lld"))
    if os.name != "posix" or shlex.quote(linker_path) == linker_path:
        return []
    (directory / "iree-lld").symlink_to(linker_path)
    return ["--iree-llvmcpu-embedded-linker-path=./iree-lld"]


_devices: dict[str, Any] = {}  # of this process, by name
_inherited_device_names: set[str] = set()  # opened before a fork
_programs: weakref.WeakSet[_LoadedModule] = weakref.WeakSet()


def _reset_after_fork() -> None:
    """Abandon the parent's devices and contexts, whose worker threads the child lacks."""
    if _devices:
        runtime._binding.disable_leak_checker()
    for program in _programs:
        program.abandon_context()
    leak_object(dict(_devices))
    _inherited_device_names.update(_devices)
    _devices.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_after_fork)


def _get_device(name: str) -> Any:
    if name in _devices:
        return _devices[name]
    if name == "cuda" and name in _inherited_device_names:
        raise BridgeError(
            f"CUDA cannot run in a process that was forked after it started. {SPAWN_HINT}"
        )
    # After a fork, run on the calling thread: IREE's thread pools are process-wide.
    driver_name = "local-sync" if _inherited_device_names and name == "cpu" else _DRIVERS[name]
    try:
        device = runtime.get_device(driver_name, cache=False)
    except (RuntimeError, ValueError, LookupError) as error:
        raise BridgeError(
            f'IREE finds no {name.upper()} device. Use device="cpu", or a machine with an NVIDIA '
            f"GPU and its driver. IREE reported: {_summarize_error(error)}"
        ) from error
    return _devices.setdefault(name, device)


class _LoadedModule:
    """A compiled module in IREE's runtime, as a function of arrays."""

    def __init__(
        self, compiled: bytes, parameters: Any, device_name: str, results: Sequence[Value]
    ) -> None:
        self.compiled, self.parameters, self.device_name = compiled, parameters, device_name
        self.dtypes = [value.dtype for value in results]
        self.lock = threading.Lock()  # a context serves one call at a time
        self.context: Any = None
        self._create_context()
        _programs.add(self)

    def _create_context(self) -> None:
        instance, self.device = runtime.VmInstance(), _get_device(self.device_name)
        provider = self.parameters.create_provider(scope=SCOPE)
        modules = [
            runtime.create_io_parameters_module(instance, provider),
            runtime.create_hal_module(instance, self.device),
        ]
        try:
            main = runtime.VmModule.copy_buffer(instance, self.compiled)
            self.context = runtime.VmContext(instance, [*modules, main])
        except _RUNTIME_ERRORS as error:  # such as a kernel with too many dynamic dimensions
            raise NeedsStaticSizesError(
                f"IREE cannot load the compiled model. {OTHER_BACKENDS_HINT} "
                f"IREE reported: {_summarize_error(error)}"
            ) from error
        self.function = main.lookup_function("main")
        if set_seed := main.lookup_function("set_seed"):
            seed = runtime.VmVariantList(1)
            seed.push_int(int.from_bytes(os.urandom(8), signed=True))
            self.context.invoke(set_seed, seed, runtime.VmVariantList(0))

    def abandon_context(self) -> None:
        """In a forked child, make the next call load the module again."""
        leak_object(dict(vars(self)))
        self.context, self.lock = None, threading.Lock()

    def __call__(self, arguments: list[Any]) -> list[Any]:
        with self.lock:
            if self.context is None:
                self._create_context()
        inputs, outputs = runtime.VmVariantList(len(arguments)), runtime.VmVariantList(0)
        try:
            for array in arguments:
                inputs.push_ref(self._upload(array))
            with self.lock:
                self.context.invoke(self.function, inputs, outputs)
            return [self._download(outputs, index) for index in range(len(self.dtypes))]
        except _RUNTIME_ERRORS as error:
            raise _create_runtime_error(error) from error

    def _upload(self, array: Array) -> Any:
        storage = np.asarray(array, order="C").view(get_storage_dtype(array.dtype))
        buffer = self.device.allocator.allocate_buffer_copy(
            runtime.MemoryType.DEVICE_LOCAL,
            runtime.BufferUsage.DEFAULT,
            self.device,
            np.asarray(get_raw_bytes(storage)),
        )
        element = runtime.dtypes.map_dtype_to_hal_element_type(storage.dtype)
        return runtime.HalBufferView(buffer, storage.shape, element).ref

    def _download(self, outputs: Any, index: int) -> Array:
        view, dtype = outputs.get_as_object(index, runtime.HalBufferView), self.dtypes[index]
        byte_count = math.prod(view.shape) * dtype.itemsize
        if not byte_count:
            return np.empty(view.shape, dtype)
        flat = runtime.HalBufferView(view.get_buffer(), [byte_count], runtime.HalElementType.UINT_8)
        data = np.array(runtime.DeviceArray(self.device, flat).to_host())
        return (data & 1 if dtype.kind == "b" else data).view(dtype).reshape(view.shape)


_RUNTIME_ERRORS = (RuntimeError, ValueError, IndexError)


def _create_runtime_error(error: Exception) -> BridgeError:
    if check := re.search("(.*)".join(CHECK_DELIMITERS), str(error)):
        return BridgeError(check[1])
    summary = _summarize_error(error)
    return BridgeError(
        f"IREE failed to run the model. {OTHER_BACKENDS_HINT} IREE reported: {summary}"
    )


def _summarize_error(error: Exception) -> str:
    return escape_text(str(error).partition("\n")[0])
