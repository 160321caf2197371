"""Laying out a model's files, and streaming its weights into them."""

import os
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, NamedTuple

from bridge.backends.onnx import opsets
from bridge.backends.onnx.constants import count_stored_bytes, iter_stored_chunks
from bridge.backends.onnx.records import Tensor, to_real_type
from bridge.common import limits, progress
from bridge.common.io.atomic_output import AtomicOutput
from bridge.common.io.onnx_schema import proto
from bridge.common.io.protobuf import encode_field_header
from bridge.common.ir.graph import Value
from bridge.common.ir.types import TensorType

ONE_FILE_BYTES = limits.MAX_GRAPH_BYTES - (1 << 20)  # runtimes add a little to what they parse
_INLINE_BYTES = 1024  # shape inference reads small tensors, and only from the model file
_PAGE_BYTES = 4096  # external tensors start on a page, so that they can be mapped
_BATCH_BYTES = 1 << 22
_MAX_THREADS = 4
_GRAPH, _INITIALIZER, _RAW_DATA = 7, 5, 9  # field numbers
_EXTERNAL = 1


class _Part(NamedTuple):
    """A contiguous part of a file: `header`, followed by the bytes of `constant`."""

    header: bytes
    constant: Value | None = None
    data_bytes: int = 0

    @property
    def length(self) -> int:
        return len(self.header) + self.data_bytes


def store_model(
    model: Any, graph: Any, initializers: Sequence[Tensor], path: Path, output: AtomicOutput
) -> list[str]:
    """Write `model` with `graph` and `initializers`, which it excludes, and return the notes."""
    large_tensors = []
    for tensor in initializers:
        value = tensor.constant
        assert value is not None
        dtype, shape = to_real_type(TensorType(value.dtype, value.shape))
        dtype_code = opsets.get_dtype_code(dtype, model.opset_import[0].version)
        fields = {"name": tensor.name, "data_type": dtype_code, "dims": shape}
        if (byte_count := count_stored_bytes(value)) <= _INLINE_BYTES:
            graph.initializer.add(
                **fields, raw_data=b"".join(map(bytes, iter_stored_chunks(value)))
            )
        else:
            large_tensors.append((proto.TensorProto(**fields), value, byte_count))

    staged_path = output.stage(path)
    parts = _create_model_parts(
        model, graph, [_create_initializer_part(*entry) for entry in large_tensors]
    )
    if sum(part.length for part in parts) <= ONE_FILE_BYTES:
        _write_parts(staged_path, parts)
        return []

    data_path = path.with_name(f"{path.name}.data")
    data, offset = [], 0
    for message, value, byte_count in large_tensors:
        padding = -offset % _PAGE_BYTES
        data.append(_Part(bytes(padding), value, byte_count))
        for key, entry in {
            "location": data_path.name,
            "offset": offset + padding,
            "length": byte_count,
        }.items():
            message.external_data.add(key=key, value=str(entry))
        message.data_location = _EXTERNAL
        graph.initializer.append(message)
        offset += padding + byte_count
    _write_parts(output.stage(data_path), data)
    _write_parts(staged_path, _create_model_parts(model, graph, []))
    return [
        f"An ONNX file holds at most 2 GB, so the weights are in {data_path.name}; "
        "keep it in the model's directory."
    ]


def _create_initializer_part(message: Any, value: Value, byte_count: int) -> _Part:
    header = message.SerializeToString() + encode_field_header(_RAW_DATA, byte_count)
    return _Part(
        encode_field_header(_INITIALIZER, len(header) + byte_count) + header, value, byte_count
    )


def _create_model_parts(model: Any, graph: Any, initializers: list[_Part]) -> list[_Part]:
    nodes = graph.SerializeToString()
    length = len(nodes) + sum(part.length for part in initializers)
    header = model.SerializeToString() + encode_field_header(_GRAPH, length)
    return [_Part(header), _Part(nodes), *initializers]


def _preallocate_file(path: Path, length: int) -> None:
    """Create a file of `length` bytes. Preallocation reduces the write time by a quarter."""
    with path.open("wb") as file, suppress(AttributeError, OSError):  # not on every system
        os.posix_fallocate(file.fileno(), 0, length)


def _write_parts(path: Path, parts: list[_Part]) -> None:
    """Every offset is known, so threads can each read, verify and write a batch of parts."""
    batches: dict[int, list[_Part]] = {0: []}
    start = total = 0
    for part in parts:
        if total - start >= _BATCH_BYTES:
            start = total
        batches.setdefault(start, []).append(part)
        total += part.length
    _preallocate_file(path, total)

    with progress.start_task("writing", total) as advance:

        def write_batch(offset: int) -> None:
            with path.open("r+b") as file:
                file.seek(offset)
                for header, constant, _ in batches[offset]:
                    advance(file.write(header))
                    if constant:
                        with closing(iter_stored_chunks(constant)) as chunks:
                            for chunk in chunks:
                                advance(file.write(chunk))

        if len(batches) == 1:
            write_batch(0)
            return
        from concurrent.futures import ThreadPoolExecutor  # slow to import, for a small model

        with ThreadPoolExecutor(min(_MAX_THREADS, os.cpu_count() or 1)) as pool:
            list(pool.map(write_batch, batches))
