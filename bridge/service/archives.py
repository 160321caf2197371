"""Stores uploaded files and extracts archives, with protection against path traversal."""

import errno
import lzma
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path, PureWindowsPath
from typing import IO, BinaryIO

from bridge.common.errors import BridgeError
from bridge.common.io import model_files
from bridge.service.settings import MAX_FILES, RequestError

_MAX_PATH_DEPTH = 32


def parse_relative_path(name: str) -> Path:
    """Parse a client's path, which must stay inside the upload directory."""
    path = PureWindowsPath(name)
    if path.anchor or ".." in path.parts or "\0" in name or len(path.parts) > _MAX_PATH_DEPTH:
        raise RequestError(f"the path {name!r} is outside the upload; use a relative path.")
    return Path(*path.parts)


def create_file(directory: Path, name: str) -> BinaryIO:
    path = directory / parse_relative_path(name)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        return path.open("xb")
    except OSError as error:
        if error.errno == errno.ENOSPC:
            raise
        raise RequestError(
            f"cannot store {name!r} ({error.strerror}); file names must be unique."
        ) from None


type Member = tuple[str, int, IO[bytes] | None]  # name, size and content (None for a directory)
type MemberReader = Callable[[Path], Iterator[Member]]


def detect_archive_reader(path: Path) -> MemberReader | None:
    """Return the reader for a zip or tar archive, or None if `path` is neither."""
    model_files.reject_wrong_format(path)  # Keras and PyTorch files are zips too
    header = model_files.read_header(path)
    if header.startswith(b"PK\3\4") and path.suffix != ".params":
        return _iter_zip_members
    is_tar = header.startswith((b"\x1f\x8b", b"BZh", b"\xfd7zXZ")) or header[257:262] == b"ustar"
    return _iter_tar_members if is_tar else None


def _make_special_file_error(name: str) -> RequestError:
    return RequestError(f"{name!r} in the archive is a link or a device; pack the file itself.")


def _iter_zip_members(path: Path) -> Iterator[Member]:
    with zipfile.ZipFile(path) as archive:
        for entry in archive.infolist():
            if stat.S_ISLNK(entry.external_attr >> 16):
                raise _make_special_file_error(entry.filename)
            yield entry.filename, entry.file_size, None if entry.is_dir() else archive.open(entry)


def _iter_tar_members(path: Path) -> Iterator[Member]:
    with tarfile.open(path, "r:*") as archive:
        for entry in archive:
            if not entry.isfile() and not entry.isdir():
                raise _make_special_file_error(entry.name)
            yield entry.name, entry.size, archive.extractfile(entry)


def extract_archive(path: Path, name: str, iter_members: MemberReader, max_bytes: int) -> None:
    """Extract `path` into the working directory, and delete it. Errors call it `name`."""
    total_bytes = 0
    try:
        for count, (member, size, source) in enumerate(iter_members(path), 1):
            total_bytes += size  # neither library reads past a member's declared size
            if total_bytes > max_bytes or count > MAX_FILES:
                limit = (
                    f"{max_bytes:,} bytes" if total_bytes > max_bytes else f"{MAX_FILES:,} files"
                )
                raise RequestError(f"{name} unpacks to more than the limit of {limit}.", 413)
            if source:
                with source, create_file(Path(), member) as target:
                    shutil.copyfileobj(source, target, 1 << 20)
    except (
        zipfile.BadZipFile,
        tarfile.TarError,
        zlib.error,
        lzma.LZMAError,
        EOFError,
        OSError,
        RuntimeError,
        ValueError,
    ) as error:
        raise BridgeError(
            f"{name} cannot be unpacked: it is truncated, damaged or encrypted. Pack it again."
        ) from error
    path.unlink()
