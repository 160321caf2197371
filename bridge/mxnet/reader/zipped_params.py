"""The `.params` format of MXNet 2.0's NumPy mode: a zip archive of `.npy` members."""

import struct
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError
from typing import IO

import numpy as np
from numpy.lib import format as npy

from bridge.common import limits
from bridge.common.errors import BridgeError
from bridge.common.ir.dtypes import Array
from bridge.common.ir.weights import CHUNK_BYTES, ComputedWeight, DataFile, Weight
from bridge.mxnet.reader import sparse

_FORMAT_ERRORS = (
    *(zipfile.BadZipFile, zlib.error, struct.error, TokenError),
    *(ArithmeticError, EOFError, LookupError, OSError, RuntimeError, SyntaxError),
    *(TypeError, ValueError),
)
_INDEX_MEMBERS = {b"csr": ("indptr", "indices"), b"row_sparse": ("indices",)}


def read_zipped_params(path: Path) -> list[Weight]:
    """A sparse array is a directory of members; any other member is one dense array."""
    file = DataFile(path)
    with _annotate_errors(file, "the central directory"), zipfile.ZipFile(path) as archive:
        members = {
            info.filename.removesuffix(".npy"): _index_member(file, archive, info)
            for info in archive.infolist()
            if info.filename.endswith(".npy")
        }
        arrays = []
        for directory in [
            name.removesuffix("/format") for name in members if name.endswith("/format")
        ]:
            parts = _INDEX_MEMBERS[members.pop(f"{directory}/format").read().tobytes()]
            shape, *components = (
                members.pop(f"{directory}/{part}") for part in ("shape", "data", *parts)
            )
            arrays.append(sparse.make_dense_weight(tuple(map(int, shape.read())), *components))
            arrays[-1].name = directory
    return [*arrays, *members.values()]


def _index_member(file: DataFile, archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> Weight:
    name = info.filename.removesuffix(".npy")
    if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError(f"{name!r} has the unsupported compression type {info.compress_type}")
    with archive.open(info) as member:
        is_version_1 = npy.read_magic(member) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_version_1 else npy.read_array_header_2_0
        shape, is_fortran_order, file_dtype = read_header(member)
        start = member.tell()
    dtype = file_dtype.newbyteorder("=")

    def compute() -> Array:
        array = np.empty(weight.nbytes, np.uint8)
        with (
            _annotate_errors(file, f"array {name!r}"),
            file.open() as raw,
            _open_member(raw, info) as member,
        ):
            member.read(start)
            for offset in range(0, len(array), CHUNK_BYTES):
                array[offset : offset + CHUNK_BYTES] = np.frombuffer(member.read(CHUNK_BYTES), "B")
        shaped = array.view(file_dtype).reshape(shape, order="F" if is_fortran_order else "C")
        return shaped.astype(dtype, order="C", copy=False)

    weight = ComputedWeight(name, np.dtype(dtype.str), shape, compute)
    if dtype.kind not in ("S" if name.endswith("/format") else "biuf"):
        raise ValueError(f"{name!r} holds {dtype}, not numbers")
    if start + weight.nbytes != info.file_size:
        raise ValueError(f"{name!r} has the wrong byte count for {dtype}{list(shape)}")
    if weight.nbytes > file.size:
        limits.check_limit(f"the size of array {name!r}", weight.nbytes, limits.MAX_INFLATED_BYTES)
    return weight


def _open_member(stream: IO[bytes], info: zipfile.ZipInfo) -> IO[bytes]:
    """Open a member, with CRC verification. `ZipFile` would parse the central directory again."""
    stream.seek(info.header_offset + 26)
    stream.seek(sum(struct.unpack("<2H", stream.read(4))), 1)  # skip the name and extra fields
    return zipfile.ZipExtFile(stream, "r", info)  # type: ignore[return-value]


@contextmanager
def _annotate_errors(file: DataFile, section: str) -> Iterator[None]:
    try:
        yield
    except _FORMAT_ERRORS as error:
        is_truncated = "not a zip file" in str(error)  # the central directory is missing
        cause = "is truncated" if is_truncated else f"is damaged in {section} ({error})"
        raise BridgeError(f"{file.path.name} {cause}. Download or copy the file again.") from error
