"""Reads and writes .npy and .npz files."""

import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from bridge.common.errors import BridgeError
from bridge.common.io.atomic_output import AtomicOutput
from bridge.common.ir.dtypes import Array, is_narrow
from bridge.common.ir.graph import Module


def _load_numpy_file(path: Path, save_example: str) -> Array | dict[str, Array]:
    try:
        contents = np.load(path, allow_pickle=False)
        if isinstance(contents, np.ndarray):
            return contents
        with contents:
            return dict(contents)
    except OSError as error:
        raise BridgeError(f"cannot read {path}: {error.strerror or error}.") from error
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise BridgeError(
            f"{path} does not contain numeric arrays. Write it with {save_example}."
        ) from error


def read_array(path: Path) -> Array:
    return np.asarray(_load_numpy_file(path, "numpy.save(path, array)"))


def read_inputs(path: Path, module: Module) -> dict[str, Array]:
    """Read the named arrays of an .npz file, or an .npy file for a model with one input."""
    save_example = "numpy.savez(path, NAME=array, ...)"
    contents = _load_numpy_file(path, save_example)
    if isinstance(contents, np.ndarray):
        if len(module.inputs) != 1:
            raise BridgeError(
                f"{path} contains one unnamed array. Write the inputs with {save_example}."
            )
        contents = {module.input_names[0]: contents}
    for name, value in module.inputs.items():
        # NumPy stores bfloat16 and the other narrow dtypes as void.
        array = contents.get(name)
        if (
            array is not None
            and is_narrow(value.dtype)
            and array.dtype.str[1:] == f"V{value.dtype.itemsize}"
        ):
            contents[name] = array.view(value.dtype)
    return dict(contents)


def write_outputs(path: Path, arrays: Mapping[str, Any], protected: tuple[Path, ...]) -> None:
    """Like `numpy.savez`, but atomic and for arbitrary names."""
    with AtomicOutput(protected) as output, zipfile.ZipFile(output.stage(path), "w") as archive:
        for name, array in arrays.items():
            if not isinstance(array, np.ndarray):
                raise BridgeError(f"output {name!r} is not a tensor; run the model from Python.")
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)
