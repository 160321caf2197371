"""Reads the SSTable of a checkpoint's .index file: LevelDB's format, without compression."""

from collections.abc import Iterator
from pathlib import Path

from bridge.common import limits
from bridge.common.errors import BridgeError
from bridge.common.io import model_files
from bridge.common.io.protobuf import read_varint
from bridge.common.ir.weights import compute_crc32c

_MAGIC = (0xDB4775248B80FB57).to_bytes(8, "little")
_FOOTER_BYTES = 48
_TRAILER_BYTES = 5  # after each block: its compression, and the checksum of both
_MASK_DELTA = 0xA282EAD8
_MAX_KEY_BYTES = 1 << 16  # prefix compression lets a small file encode huge keys


def unmask_checksum(checksum: int) -> int:
    """Recover the CRC32C from a stored, masked checksum."""
    rotated = (checksum - _MASK_DELTA) & 0xFFFFFFFF
    return (rotated >> 17 | rotated << 15) & 0xFFFFFFFF


def read_table(path: Path) -> dict[bytes, bytes]:
    model_files.reject_wrong_format(path)
    limits.check_limit(f"the size of {path.name}", path.stat().st_size, limits.MAX_GRAPH_BYTES)
    data = path.read_bytes()
    try:
        if not data.endswith(_MAGIC):
            raise ValueError("is truncated, or is not a checkpoint's index")
        return dict(_iterate_table(data))
    except (ValueError, IndexError) as error:
        cause = error if isinstance(error, ValueError) else "is damaged: an entry is truncated"
        raise BridgeError(f"{path.name} {cause}. Download or copy it again.") from error


def _iterate_table(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    footer = data[-_FOOTER_BYTES:]
    *_, index_position = _read_block_handle(footer, 0)
    start, end, _ = _read_block_handle(footer, index_position)
    previous_end = total_key_bytes = 0
    for _, handle in _iterate_block(_read_block(data, start, end)):
        block_start, block_end, _ = _read_block_handle(handle, 0)
        if block_start < previous_end:
            raise ValueError("is damaged: its blocks overlap")
        previous_end = block_end
        for key, value in _iterate_block(_read_block(data, block_start, block_end)):
            total_key_bytes += len(key)
            if total_key_bytes > limits.MAX_INFLATED_BYTES:
                raise ValueError("is damaged: its keys are too long")
            yield key, value


def _read_block_handle(data: bytes, position: int) -> tuple[int, int, int]:
    """Read a BlockHandle. Return the block's start and end, and the position after the handle."""
    start, position = read_varint(data, position)
    size, position = read_varint(data, position)
    return start, start + size, position


def _read_block(data: bytes, start: int, end: int) -> bytes:
    if end + _TRAILER_BYTES > len(data):
        raise ValueError("is damaged: a block lies beyond its end")
    stored = int.from_bytes(data[end + 1 : end + _TRAILER_BYTES], "little")
    if compute_crc32c(data[start : end + 1]) != unmask_checksum(stored):
        raise ValueError("fails its checksum: the file is damaged")
    if data[end]:
        raise ValueError("is compressed, but TensorFlow writes only uncompressed indices")
    return data[start:end]


def _iterate_block(block: bytes) -> Iterator[tuple[bytes, bytes]]:
    restart_count = int.from_bytes(block[-4:], "little")
    end = len(block) - 4 * (restart_count + 1)
    key, position = b"", 0
    while position < end:
        shared_bytes, position = read_varint(block, position)
        unshared_bytes, position = read_varint(block, position)
        value_bytes, position = read_varint(block, position)
        if (
            shared_bytes > len(key)
            or shared_bytes + unshared_bytes > _MAX_KEY_BYTES
            or position + unshared_bytes + value_bytes > end
        ):
            raise IndexError
        key = key[:shared_bytes] + block[position : position + unshared_bytes]
        position += unshared_bytes + value_bytes
        yield key, block[position - value_bytes : position]
