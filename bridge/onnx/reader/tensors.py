"""Stored tensors in every encoding: raw, external, typed fields, bit-packed and sparse."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from bridge.common import limits
from bridge.common.errors import BridgeError
from bridge.common.io import model_files
from bridge.common.io.onnx_schema import decode_text, get_dtype
from bridge.common.ir import dtypes
from bridge.common.ir.dtypes import UINT8, Array, DType
from bridge.common.ir.weights import ArrayWeight, ComputedWeight, DataFile, FileWeight, Weight

_EXTERNAL = 1
_DAMAGED_HINT = "The file is damaged; export or download it again."
_TYPED_FIELDS = {
    "float32": ("float_data", np.float32),
    "complex64": ("float_data", np.float32),
    "float64": ("double_data", np.float64),
    "complex128": ("double_data", np.float64),
    "int64": ("int64_data", np.int64),
    "uint32": ("uint64_data", np.uint32),
    "uint64": ("uint64_data", np.uint64),
}


class _PackedWeight(Weight):
    """A tensor of a sub-byte dtype, with 2, 4 or 6 bits per element."""

    __slots__ = ("packed",)

    def __init__(self, name: str, dtype: DType, shape: tuple[int, ...], packed: Weight) -> None:
        super().__init__(name, dtype, shape)
        self.packed = packed

    def read(self) -> Array:
        codes = _unpack_bits(self.packed.read(), dtypes.get_bit_width(self.dtype))
        return codes[: self.size].view(self.dtype).reshape(self.shape)

    def iter_chunks(self) -> Iterator[memoryview]:
        bits, remaining_count = dtypes.get_bit_width(self.dtype), self.size
        # A 6-bit field may cross a chunk boundary.
        for chunk in [self.packed.read().data] if 8 % bits else self.packed.iter_chunks():
            codes = _unpack_bits(np.frombuffer(chunk, UINT8), bits)[:remaining_count]
            remaining_count -= len(codes)
            yield codes.data


def get_initializers(graph: Any) -> dict[str, Any]:
    """Return the dense and sparse initializers of a GraphProto by name."""
    dense = {tensor.name: tensor for tensor in graph.initializer}
    return dense | {tensor.values.name: tensor for tensor in graph.sparse_initializer}


class TensorReader:
    """Reads a model's tensors as lazy weights. `path` is None if the model is only in memory."""

    def __init__(self, path: Path | None) -> None:
        self.path = path
        self.files: dict[str | None, DataFile] = {}  # by location; None is the model file
        self._densified_bytes = 0

    def read_dense(self, tensor: Any, default_name: str = "") -> Weight:
        name, shape = decode_text(tensor.name or default_name), tuple(tensor.dims)
        try:
            dtype = get_dtype(tensor.data_type)
        except BridgeError as error:
            raise BridgeError(f"tensor {name!r}: {error}") from None
        _check_shape(name, shape)
        if tensor.HasField("segment"):
            raise BridgeError(f"tensor {name!r} is stored in segments; save it in one piece.")
        bits = dtypes.get_bit_width(dtype)
        is_raw = tensor.HasField("raw_data") or tensor.raw_data_length
        if bits >= 8 or (8 % bits and not is_raw and tensor.data_location != _EXTERNAL):
            return self._read_data(tensor, name, dtype, shape)
        count = math.prod(shape)
        packed = self._read_data(tensor, name, UINT8, (-(-count * bits // 8),))
        return _PackedWeight(name, dtype, shape, packed)

    def read_sparse(self, tensor: Any) -> Weight:
        name, shape = decode_text(tensor.values.name), tuple(tensor.dims)
        _check_shape(name, shape)
        values = self.read_dense(tensor.values)
        indices = self.read_dense(tensor.indices, name).read()
        size = math.prod(shape)
        self._densified_bytes += size * values.dtype.itemsize
        limits.check_limit(
            f"the size in bytes of sparse tensors, up to {name!r},",
            self._densified_bytes,
            limits.MAX_INFLATED_BYTES,
        )
        dense_shape = np.array(shape if indices.ndim == 2 else size)
        if (
            indices.dtype.kind != "i"
            or indices.shape != (values.size, *dense_shape.shape)
            or ((indices < 0) | (indices >= dense_shape)).any()
        ):
            raise BridgeError(
                f"the indices of sparse tensor {name!r} do not fit its shape {list(shape)}. "
                + _DAMAGED_HINT
            )

        def to_dense() -> Array:
            array = np.zeros(dense_shape, values.dtype)
            array[tuple(indices.T) if dense_shape.ndim else indices] = values.read().reshape(-1)
            return array

        return ComputedWeight(name, values.dtype, shape, to_dense)

    def _read_data(self, tensor: Any, name: str, dtype: DType, shape: tuple[int, ...]) -> Weight:
        expected_bytes = math.prod(shape) * dtype.itemsize
        if tensor.data_location == _EXTERNAL:
            file, offset, length = self._locate_external_data(tensor, name)
            _check_length(name, expected_bytes if length is None else length, expected_bytes)
            return FileWeight(name, dtype, shape, file, offset)
        offset, length = _locate_in_file(tensor, dtype)
        if length and self.path:
            _check_length(name, length, expected_bytes)
            if None not in self.files:
                self.files[None] = DataFile(self.path)
            return FileWeight(name, dtype, shape, self.files[None], offset)
        data = tensor.raw_data or _read_typed_field(tensor, dtype)
        _check_length(name, len(data), expected_bytes)
        return ArrayWeight(np.frombuffer(data, dtype).reshape(shape), name)

    def _locate_external_data(self, tensor: Any, name: str) -> tuple[DataFile, int, int | None]:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location = entries.get("location")
        try:
            offset = int(entries.get("offset", 0))
            length = int(entries["length"]) if "length" in entries else None
        except ValueError:
            location = None
        if not location or not isinstance(location, str):
            raise BridgeError(
                f"tensor {name!r} has no valid external data location. {_DAMAGED_HINT}"
            )
        if self.path is None:
            raise BridgeError(
                f"tensor {name!r} is in the external data file {location!r}, but the model has no "
                "directory. Load the model with its external data, or pass its path to bridge.load."
            )
        if location not in self.files:
            path = model_files.resolve_external_file(self.path, location)
            if not path.exists():
                raise BridgeError(
                    f"the external data file {location!r}, which holds tensor {name!r}, is "
                    "missing. Copy it into the model's directory."
                )
            if 0 not in tensor.dims:
                model_files.reject_wrong_format(path)
            self.files[location] = DataFile(path)
        return self.files[location], offset, length


def _check_shape(name: str, shape: tuple[int, ...]) -> None:
    limits.check_limit(f"the rank of tensor {name!r}", len(shape), limits.MAX_RANK)
    if shape and min(shape) < 0:
        raise BridgeError(
            f"tensor {name!r} has a negative dimension, {list(shape)}. {_DAMAGED_HINT}"
        )
    count = math.prod(filter(None, shape))
    limits.check_limit(
        f"the number of elements in tensor {name!r}", count, limits.MAX_TENSOR_ELEMENTS
    )


def _check_length(name: str, actual_bytes: int, expected_bytes: int) -> None:
    if actual_bytes != expected_bytes:
        raise BridgeError(
            f"tensor {name!r} holds {actual_bytes:,} bytes, but its dtype and shape need "
            f"{expected_bytes:,}. {_DAMAGED_HINT}"
        )


def _locate_in_file(tensor: Any, dtype: DType) -> tuple[int, int]:
    """Return the offset and length of data that the parser left in the file, or length 0."""
    if tensor.float_data_length and not (tensor.raw_data_length or tensor.raw_data):
        uses_float_data = dtypes.get_dtype_name(dtype) in ("float32", "complex64")
        return tensor.float_data_offset, tensor.float_data_length if uses_float_data else 0
    return tensor.raw_data_offset, tensor.raw_data_length


def _read_typed_field(tensor: Any, dtype: DType) -> bytes:
    """Read a typed field as bytes. A dtype without its own field is stored in `int32_data`."""
    field, storage_dtype = _TYPED_FIELDS.get(
        dtypes.get_dtype_name(dtype), ("int32_data", f"i{dtype.itemsize}")
    )
    numbers = np.asarray(getattr(tensor, field), np.uint64 if field == "uint64_data" else None)
    return numbers.astype(dtype if dtype.kind == "b" else storage_dtype).tobytes()


def _unpack_bits(packed: Array, bits: int) -> Array:
    """Unpack a little-endian bit stream to one byte for each field of `bits` bits."""
    if 8 % bits == 0:
        fields = [(packed >> shift) & (2**bits - 1) for shift in range(0, 8, bits)]
        return np.stack(fields, 1).reshape(-1)
    stream = np.unpackbits(packed, count=packed.size * 8 // bits * bits, bitorder="little")
    return np.packbits(stream.reshape(-1, bits), axis=1, bitorder="little").reshape(-1)
