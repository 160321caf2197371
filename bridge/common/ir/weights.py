"""Constant tensors, which stay in their files until they are written or run."""

import math
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from io import FileIO
from pathlib import Path

import numpy as np
from fastcrc import crc32

from bridge.common import limits
from bridge.common.errors import BridgeError
from bridge.common.ir.dtypes import Array, DType

CHUNK_BYTES = 1 << 19  # stays in cache between the read, the checksum and the write


def compute_crc32c(data: bytes | memoryview, initial: int = 0) -> int:
    """Compute the CRC32C of `data`, continuing from the checksum `initial` of earlier data."""
    return crc32.iscsi(data, initial)


def get_raw_bytes(array: Array) -> memoryview:
    """Return the row-major bytes of an array, without a copy where it is contiguous."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


class Weight:
    """A constant tensor. Its bytes are NumPy's: little-endian, sub-byte types unpacked."""

    __slots__ = ("dtype", "name", "shape", "size")

    def __init__(self, name: str, dtype: DType, shape: tuple[int, ...]) -> None:
        if shape and min(shape) < 0:
            raise BridgeError(
                f"tensor {name!r} has a negative dimension in {shape}: the file is damaged."
            )
        self.name, self.dtype, self.shape, self.size = name, dtype, shape, math.prod(shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def read(self) -> Array:
        """Read the tensor and verify its checksum. Do not modify the result."""
        raise NotImplementedError

    def iter_chunks(self) -> Iterator[memoryview]:
        """Yield the bytes in chunks, each valid until the next. A bad checksum raises last."""
        yield get_raw_bytes(self.read())

    def verify(self) -> None:
        """Raise if the stored bytes are damaged."""


class ArrayWeight(Weight):
    """A tensor that is already in memory."""

    __slots__ = ("array",)

    def __init__(self, array: Array, name: str = "") -> None:
        self.name, self.dtype, self.shape, self.size = name, array.dtype, array.shape, array.size
        self.array = array

    def read(self) -> Array:
        return self.array


class ComputedWeight(Weight):
    """A tensor that must be decoded on each use: sliced, sparse, packed or repeated."""

    __slots__ = ("compute",)

    def __init__(
        self, name: str, dtype: DType, shape: tuple[int, ...], compute: Callable[[], Array]
    ) -> None:
        super().__init__(name, dtype, shape)
        self.compute = compute

    def read(self) -> Array:
        return self.compute().reshape(self.shape)

    def verify(self) -> None:
        self.compute()


class JoinedWeight(Weight):
    """A tensor whose bytes are the concatenation of those of its `parts`."""

    __slots__ = ("parts",)

    def __init__(self, name: str, shape: tuple[int, ...], parts: Sequence[Weight]) -> None:
        super().__init__(name, parts[0].dtype, shape)
        self.parts = parts

    def read(self) -> Array:
        return np.concatenate([part.read() for part in self.parts]).reshape(self.shape)

    def iter_chunks(self) -> Iterator[memoryview]:
        for part in self.parts:
            yield from part.iter_chunks()

    def verify(self) -> None:
        for part in self.parts:
            part.verify()


class DataFile:
    """A file that holds weights, and must not change between loading and use."""

    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        status = path.stat()
        self.size, self._mtime_ns = status.st_size, status.st_mtime_ns

    @contextmanager
    def open(self) -> Iterator[FileIO]:
        try:
            file = FileIO(self.path)
        except OSError as error:
            raise BridgeError(
                f"cannot read the weights in {self.path}: {error.strerror}. "
                "A model's files must not be moved or deleted until it is saved or compiled."
            ) from error
        with file:
            status = os.fstat(file.fileno())
            if (status.st_size, status.st_mtime_ns) != (self.size, self._mtime_ns):
                raise BridgeError(f"{self.path} changed after it was loaded; load it again.")
            yield file


class FileWeight(Weight):
    """A tensor stored as plain bytes at `offset`, with their CRC32C if the format has one."""

    __slots__ = ("checksum", "file", "offset")

    def __init__(
        self,
        name: str,
        dtype: DType,
        shape: tuple[int, ...],
        file: DataFile,
        offset: int,
        checksum: int | None = None,
    ) -> None:
        super().__init__(name, dtype, shape)
        limits.check_limit(f"the rank of tensor {name!r}", len(shape), limits.MAX_RANK)
        self.file, self.offset, self.checksum = file, offset, checksum
        if offset < 0 or offset + self.nbytes > file.size:
            raise BridgeError(
                f"{file.path.name} is truncated: tensor {name!r} ends at byte "
                f"{offset + self.nbytes:,} of {file.size:,}. Download or copy the file again."
            )

    def read(self) -> Array:
        array = np.empty(self.shape, self.dtype)
        for _ in self._read_into(get_raw_bytes(array)):
            pass
        return array

    def iter_chunks(self) -> Iterator[memoryview]:
        return self._read_into(np.empty(min(self.nbytes, CHUNK_BYTES), np.uint8).data)

    def verify(self) -> None:
        if self.checksum is not None:
            for _ in self.iter_chunks():
                pass

    def _read_into(self, buffer: memoryview) -> Iterator[memoryview]:
        """Fill `buffer` chunk by chunk, wrapping around whenever it is full."""
        checksum = 0
        with self.file.open() as file:
            file.seek(self.offset)
            for position in range(0, self.nbytes, CHUNK_BYTES):
                chunk = buffer[position % len(buffer) :][: min(CHUNK_BYTES, self.nbytes - position)]
                if file.readinto(chunk) != len(chunk):
                    raise BridgeError(f"{self.file.path} is truncated inside tensor {self.name!r}.")
                if self.checksum is not None:
                    checksum = compute_crc32c(chunk, checksum)
                yield chunk
        if self.checksum not in (None, checksum):
            raise BridgeError(
                f"tensor {self.name!r} in {self.file.path.name} fails its checksum: "
                "the file is damaged. Download or copy it again."
            )
