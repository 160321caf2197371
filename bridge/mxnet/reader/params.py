"""Reads the index of a `.params` file. Array data is loaded lazily."""

import math
import struct
from pathlib import Path
from typing import Any, BinaryIO

from bridge.common import limits
from bridge.common.errors import BridgeError
from bridge.common.io import model_files
from bridge.common.ir import dtypes
from bridge.common.ir.dtypes import DType
from bridge.common.ir.weights import DataFile, FileWeight, Weight
from bridge.mxnet.reader import sparse
from bridge.mxnet.reader.attributes import DTYPE_NAMES

_LIST_MAGIC = struct.pack("<Q", 0x112)
_ZIP_MAGIC = b"PK\3\4"
_V1, _V2, _V3 = 0xF993FAC8, 0xF993FAC9, 0xF993FACA


def is_params_file(path: Path) -> bool:
    return model_files.read_header(path).startswith((_LIST_MAGIC, _ZIP_MAGIC))


def read_params(path: Path) -> dict[str, Weight]:
    """Return the stored arrays by variable name."""
    model_files.reject_wrong_format(path)
    header = model_files.read_header(path)
    if header.startswith(_ZIP_MAGIC):
        from bridge.mxnet.reader.zipped_params import (
            read_zipped_params,  # zipfile is slow to import
        )

        arrays = read_zipped_params(path)
    elif header.startswith(_LIST_MAGIC) or _LIST_MAGIC.startswith(header):
        with path.open("rb") as stream:
            arrays = _Reader(DataFile(path), stream).read_arrays()
    else:
        model_files.reject_wrong_format(path, model=True)
        raise BridgeError(
            f"{path.name} is not an MXNet params file with named arrays. "
            "Specify the file that save_checkpoint or export wrote."
        )
    for weight in arrays:
        if weight.name.startswith(("arg:", "aux:")):
            weight.name = weight.name[4:]
    return {weight.name: weight for weight in arrays}


class _Reader:
    """Parses the binary formats. The names come last, so it first skips each array's data."""

    def __init__(self, file: DataFile, stream: BinaryIO) -> None:
        self.file, self.stream, self.section = file, stream, "the header"
        self.offset = 0  # `stream.tell()` is a system call

    def read_arrays(self) -> list[Weight]:
        count = self._read_fields("3Q")[2]
        limits.check_limit(
            f"the number of arrays in {self.file.path.name}", count, limits.MAX_NODES
        )
        weights = []
        for index in range(count):
            self.section = f"array {index + 1} of {count}"
            weights.append(self._read_array())
        self.section = "the array names"
        name_count = self._read_int("Q")
        if count and not name_count:
            raise BridgeError(
                f"the arrays in {self.file.path.name} have no names. "
                "Save them as a dict, as save_checkpoint and export do."
            )
        if name_count != count:
            raise self._make_format_error(f"{name_count} names for {count} arrays")
        for weight in weights:
            name = self._read_bytes(self._read_int("Q")).decode(errors="replace")
            if weight:
                weight.name = name
        return [weight for weight in weights if weight]

    def _read_array(self) -> Weight | None:
        """Read the next array, or None if it was saved uninitialized."""
        version = self._read_int("I")
        storage = self._read_int("i") if version in (_V2, _V3) else 0
        if storage not in (0, sparse.ROW_SPARSE, sparse.CSR):
            raise self._make_format_error(f"the unknown storage type {storage}")
        if storage:  # the shape of the values, which MXNet may write before it has computed them
            self._read_shape()
        shape = self._read_shape() if _V1 <= version <= _V3 else self._read_dims(version, "I")
        if shape is None or (not shape and version != _V3):
            return None
        self._read_fields("2i")  # device type and id
        dtype = self._read_dtype()
        if not storage:
            return self._skip_data(dtype, shape)
        index_types = [(self._read_dtype(), self._read_shape() or ()) for _ in range(storage)]
        row_shape = shape[1:] if storage == sparse.ROW_SPARSE else ()
        values = self._skip_data(dtype, (math.prod(index_types[-1][1]), *row_shape))
        indices = [self._skip_data(*type) for type in index_types]
        return sparse.make_dense_weight(shape, values, *indices)

    def _read_dtype(self) -> DType:
        code = self._read_int("i")
        if not 0 <= code < len(DTYPE_NAMES):
            raise self._make_format_error(f"the unknown dtype {code}")
        return dtypes.parse_dtype(DTYPE_NAMES[code])

    def _read_shape(self) -> tuple[int, ...] | None:
        rank = self._read_int("i")
        return None if rank == -1 else self._read_dims(rank, "q")

    def _read_dims(self, rank: int, code: str) -> tuple[int, ...]:
        if not 0 <= rank <= limits.MAX_RANK:
            raise self._make_format_error(f"the rank {rank}")
        shape = self._read_fields(f"{rank}{code}")
        if min(shape, default=0) < 0:
            raise self._make_format_error(f"the shape {list(shape)}")
        return shape

    def _skip_data(self, dtype: DType, shape: tuple[int, ...]) -> Weight:
        start = self.offset
        self._advance(math.prod(shape) * dtype.itemsize, dtype, shape)
        self.stream.seek(self.offset)
        return FileWeight(self.section, dtype, shape, self.file, start)

    def _read_int(self, code: str) -> int:
        return int(self._read_fields(code)[0])

    def _read_fields(self, codes: str) -> tuple[Any, ...]:
        return struct.unpack(f"<{codes}", self._read_bytes(struct.calcsize(f"<{codes}")))

    def _read_bytes(self, count: int) -> bytes:
        self._advance(count)
        return self.stream.read(count)

    def _advance(self, count: int, dtype: DType | None = None, shape: tuple[int, ...] = ()) -> None:
        self.offset += count
        if self.offset > self.file.size:
            detail = "" if dtype is None else f", which is {dtype}{list(shape)}"
            raise BridgeError(
                f"{self.file.path.name} is truncated: it ends after {self.file.size:,} bytes, "
                f"inside {self.section}{detail}. Download or copy the file again."
            )

    def _make_format_error(self, description: str) -> BridgeError:
        return BridgeError(
            f"{self.file.path.name} is damaged: found {description} in {self.section}. "
            "Download or copy the file again."
        )
