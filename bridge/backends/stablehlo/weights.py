"""The split of constants into inline and stored weights, and the parameter file."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bridge.backends import constants
from bridge.common import progress
from bridge.common.errors import UNEXPECTED_ERRORS, BridgeError
from bridge.common.ir import dtypes
from bridge.common.ir.dtypes import UINT8, Array
from bridge.common.ir.graph import Graph, Value

SCOPE = "model"  # of IREE's named parameters
MAX_INLINE_TENSOR_BYTES = 1 << 10  # a tensor up to this size is inline, so a compiler can fold it
MAX_INLINE_MODEL_BYTES = 1 << 22  # all weights are inline if their total is at most this

_ALIGNMENT = 64  # IREE memory-maps a tensor with this alignment, and copies any other
_SAFETENSORS_TYPES = {
    "bool": "BOOL",
    "bfloat16": "BF16",
    "float8_e4m3fn": "F8_E4M3",
    "float8_e5m2": "F8_E5M2",
}


class Weights(NamedTuple):
    """A graph without the nodes that produce its weights, and the weights that it uses."""

    graph: Graph
    inline: list[Value]
    stored: dict[str, Value]


def _count_bytes(*values: Value) -> int:
    return sum(value.nbytes for value in values)


def separate_weights(graph: Graph, max_inline_bytes: float = 0) -> Weights:
    """Remove from `graph` the constants that `remove_stored_constants` precomputes.

    All weights are inline if they total at most `max_inline_bytes`.
    """
    remainder = constants.remove_stored_constants(graph)
    if _count_bytes(*remainder.captures) <= max_inline_bytes:
        return Weights(remainder, list(remainder.captures), {})
    inline = [
        value for value in remainder.captures if _count_bytes(value) <= MAX_INLINE_TENSOR_BYTES
    ]
    large = [value for value in remainder.captures if _count_bytes(value) > MAX_INLINE_TENSOR_BYTES]
    large.sort(key=lambda value: _count_bytes(value) % _ALIGNMENT > 0)
    digit_count = len(str(len(large)))
    return Weights(
        remainder, inline, {f"w{index:0{digit_count}}": v for index, v in enumerate(large)}
    )


def get_parameter_path(program: Path) -> Path:
    return program.with_name(f"{program.name}.safetensors")


def read_parameters(program: Path) -> dict[str, Array]:
    """Return the raw bytes of each tensor in the parameter file of `program`, if any."""
    path = get_parameter_path(program.resolve())  # `save` writes it beside a symlink's target
    path = path if path.exists() else get_parameter_path(program)
    if not path.exists():
        return {}
    try:
        data = np.memmap(path, UINT8, "r")
        start = 8 + int.from_bytes(data[:8].tobytes(), "little")
        entries = json.loads(data[8:start].tobytes())
        spans = {key: slice(*entry["data_offsets"]) for key, entry in entries.items()}
        if any(start + span.stop > len(data) for span in spans.values()):
            raise ValueError("the file is truncated")
    except (OSError, *UNEXPECTED_ERRORS) as error:
        raise BridgeError(f"cannot read {path} ({error}); convert the model again.") from error
    return {key: data[start:][span] for key, span in spans.items()}


def write_parameters(path: Path, stored: Mapping[str, Value]) -> None:
    """Write a safetensors file, holding one tensor in memory at most."""
    entries, total_bytes = {}, 0
    for key, value in stored.items():
        start, total_bytes = total_bytes, total_bytes + _count_bytes(value)
        entries[key] = {**_describe_tensor(value), "data_offsets": [start, total_bytes]}
    header = json.dumps(entries, separators=(",", ":")).encode()
    header += b" " * (-(8 + len(header)) % _ALIGNMENT)
    with path.open("wb") as file, progress.start_task("writing weights", total_bytes) as advance:
        file.write(len(header).to_bytes(8, "little") + header)
        for value in stored.values():
            for chunk in constants.iter_chunks(value):
                advance(file.write(chunk))


def _describe_tensor(value: Value) -> dict[str, object]:
    """Return the safetensors dtype and shape. Unsupported dtypes are stored as bytes or parts."""
    dtype = value.dtype
    if dtypes.is_complex(dtype):
        return {"dtype": f"F{dtype.itemsize * 4}", "shape": [*value.shape, 2]}
    default_name = "U8" if dtypes.is_narrow(dtype) else f"{dtype.kind.upper()}{dtype.itemsize * 8}"
    return {"dtype": _SAFETENSORS_TYPES.get(dtype.name, default_name), "shape": value.shape}
