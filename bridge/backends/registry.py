"""The back ends and file formats, by name. Each is imported on first use.

A module listed here exports its objects as `BACKENDS` and `FILE_FORMATS`.
"""

from collections.abc import Sequence
from importlib import import_module
from typing import TYPE_CHECKING

from bridge.common.errors import make_unknown_name_error

if TYPE_CHECKING:
    from bridge.backends.protocol import Backend, FileFormat

_BACKEND_MODULES = {
    "numpy": "bridge.backends.numpy",
    "onnxruntime": "bridge.backends.onnx.backend",
    "iree": "bridge.backends.stablehlo.backend",
    "xla": "bridge.backends.stablehlo.backend",
    "tvm": "bridge.backends.relax.backend",
}
_SUFFIXES_AND_MODULES = {
    "onnx": (".onnx", "bridge.backends.onnx.backend"),
    "stablehlo": (".mlir", "bridge.backends.stablehlo.backend"),
    "iree": (".mlir", "bridge.backends.stablehlo.backend"),
    "vmfb": (".vmfb", "bridge.backends.stablehlo.backend"),
    "bridge": (".bridge", "bridge.backends.archive"),
}

BACKEND_NAMES = tuple(_BACKEND_MODULES)
FILE_SUFFIXES = {name: suffix for name, (suffix, _) in _SUFFIXES_AND_MODULES.items()}


def get_backend(name: str) -> Backend:
    """Return the back end called `name`."""
    if name not in BACKEND_NAMES:
        raise make_unknown_name_error("back end", str(name), BACKEND_NAMES)
    backends: Sequence[Backend] = import_module(_BACKEND_MODULES[name]).BACKENDS
    return next(backend for backend in backends if backend.name == name)


def get_file_format(name: str) -> FileFormat:
    """Return the file format called `name`."""
    if name not in FILE_SUFFIXES:
        raise make_unknown_name_error("target", str(name), FILE_SUFFIXES)
    _, module_name = _SUFFIXES_AND_MODULES[name]
    file_formats: Sequence[FileFormat] = import_module(module_name).FILE_FORMATS
    return next(file_format for file_format in file_formats if file_format.name == name)
