"""Reads a checkpoint's tensors, sliced or not, as lazy weights backed by its shards."""

import math
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from bridge.common import limits
from bridge.common.errors import BridgeError
from bridge.common.io import model_files
from bridge.common.io.protobuf import read_varint
from bridge.common.ir.dtypes import UINT8, Array
from bridge.common.ir.weights import (
    ComputedWeight,
    DataFile,
    FileWeight,
    JoinedWeight,
    Weight,
    compute_crc32c,
)
from bridge.tf.reader.schema import proto
from bridge.tf.reader.sstable import read_table, unmask_checksum
from bridge.tf.reader.tensors import decode_dtype, decode_static_shape

type Box = tuple[range, ...]
_FULL_AXIS = -1  # the slice length that selects an entire axis
_OBJECT_GRAPH = "_CHECKPOINTABLE_OBJECT_GRAPH"


class Checkpoint:
    """A TensorBundle.

    `index` is the path of its .index file, relative to the directory of `anchor`.
    """

    def __init__(self, anchor: Path, index: str) -> None:
        self._anchor, self._prefix = anchor, index.removesuffix(".index")
        self.index = model_files.resolve_external_file(anchor, index)
        self._table = read_table(self.index)
        header = self._parse_entry(proto.BundleHeaderProto, b"")
        if header is None or header.num_shards < 1:
            raise self._create_damage_error("the header is missing")
        if header.endianness:
            raise BridgeError(
                f"{self.index.name} was written on a big-endian machine. "
                "Load and save the model on a little-endian one."
            )
        self._shard_count = header.num_shards
        self._shards: dict[int, DataFile] = {}

    @property
    def files(self) -> list[Path]:
        start = f"{self.index.stem}.data-"
        shards = (path for path in self.index.parent.iterdir() if path.name.startswith(start))
        return [self.index, *sorted(shards)]

    def weight(self, key: str, slice_spec: str = "") -> Weight:
        """Return tensor `key`, or its slice `slice_spec`, such as "24 5 8,8:-" for [8:16, :]."""
        entry = self._parse_entry(proto.BundleEntryProto, key.encode())
        if entry is None:
            raise BridgeError(
                f"{self.index.name} has no tensor {key!r}, so these are probably another "
                "model's weights. Copy the graph and its variables together."
            )
        if not slice_spec and not entry.slices:
            return self._create_file_weight(key, entry)
        shape = decode_static_shape(entry.shape, key)
        target = (
            _parse_slice_spec(slice_spec, key, shape) if slice_spec else tuple(map(range, shape))
        )
        slices = self._find_slices(key, entry, shape, target)
        if len(slices) == 1 and slices[0][0] == target:
            return slices[0][1]
        covered_count = sum(
            math.prod(_get_box_shape(_compute_intersection(box, target))) for box, _ in slices
        )
        if covered_count != math.prod(_get_box_shape(target)):
            raise self._create_damage_error(f"the slices of {key!r} do not cover the tensor")
        if rows := _sort_row_slices(slices, target):
            return JoinedWeight(key, _get_box_shape(target), rows)
        join = partial(self._join_slices, key, entry.dtype, target, slices)
        return ComputedWeight(key, decode_dtype(entry.dtype), _get_box_shape(target), join)

    def read_object_graph(self) -> Any:
        """Read TF2's TrackableObjectGraph: one string, preceded by its length and a checksum."""
        entry = self._parse_entry(proto.BundleEntryProto, _OBJECT_GRAPH.encode())
        if entry is None:
            raise self._create_damage_error("the object graph is missing")
        limits.check_limit(
            "the size of the checkpoint's object graph", entry.size, limits.MAX_GRAPH_BYTES
        )
        shard = self._shards.get(entry.shard_id) or self._open_shard(entry.shard_id, _OBJECT_GRAPH)
        stored = FileWeight(_OBJECT_GRAPH, UINT8, (max(entry.size, 0),), shard, entry.offset)
        data = stored.read().tobytes()
        try:
            length, start = read_varint(data, 0)
            # The checksum covers the length as four bytes, although it is stored as a varint.
            if compute_crc32c(length.to_bytes(4, "little") + data[start:]) == unmask_checksum(
                entry.crc32c
            ):
                return proto.TrackableObjectGraph.FromString(data[start + 4 :])
        except DecodeError, IndexError, OverflowError:
            pass
        raise BridgeError(
            f"the object graph in {shard.path.name} is damaged. Download or copy it again."
        )

    def _find_slices(
        self, key: str, entry: Any, shape: tuple[int, ...], target: Box
    ) -> list[tuple[Box, Weight]]:
        """Return the stored slices that intersect `target`."""
        if not entry.slices:
            return [(tuple(map(range, shape)), self._create_file_weight(key, entry))]
        slices = []
        for slice_proto in entry.slices:
            extents = [
                (extent.start, extent.length if extent.HasField("length") else _FULL_AXIS)
                for extent in slice_proto.extent
            ]
            box = _create_box(extents, shape)
            slice_entry = self._parse_entry(proto.BundleEntryProto, _encode_slice_key(key, extents))
            if box is None or slice_entry is None or slice_entry.dtype != entry.dtype:
                raise self._create_damage_error(f"a slice of {key!r} is missing")
            if all(_compute_intersection(box, target)):
                slices.append((box, self._create_file_weight(key, slice_entry)))
                if slices[-1][1].shape != _get_box_shape(box):
                    raise self._create_damage_error(f"a slice of {key!r} has the wrong shape")
        return slices

    def _join_slices(
        self, key: str, dtype: int, target: Box, slices: Sequence[tuple[Box, Weight]]
    ) -> Array:
        joined, is_filled = (
            np.empty(_get_box_shape(target), decode_dtype(dtype)),
            np.zeros(_get_box_shape(target), bool),
        )
        for box, weight in slices:
            intersection = _compute_intersection(box, target)
            joined[_get_relative_slices(intersection, target)] = weight.read()[
                _get_relative_slices(intersection, box)
            ]
            is_filled[_get_relative_slices(intersection, target)] = True
        if not is_filled.all():
            raise self._create_damage_error(f"the slices of {key!r} overlap")
        return joined

    def _create_file_weight(self, key: str, entry: Any) -> Weight:
        dtype, shape = decode_dtype(entry.dtype), decode_static_shape(entry.shape, key)
        if entry.size != math.prod(shape) * dtype.itemsize:
            raise self._create_damage_error(
                f"{key!r} is {dtype}{list(shape)}, but has {entry.size:,} bytes"
            )
        shard = self._shards.get(entry.shard_id) or self._open_shard(entry.shard_id, key)
        return FileWeight(key, dtype, shape, shard, entry.offset, unmask_checksum(entry.crc32c))

    def _open_shard(self, shard_id: int, key: str) -> DataFile:
        name = f"{self._prefix}.data-{shard_id:05}-of-{self._shard_count:05}"
        path = model_files.resolve_external_file(self._anchor, name)
        if not path.is_file():
            raise BridgeError(
                f"{name}, the shard that holds {key!r}, is missing. Copy all of the model's files."
            )
        model_files.reject_wrong_format(path)
        self._shards[shard_id] = DataFile(path)
        return self._shards[shard_id]

    def _parse_entry(self, message_class: Any, key: bytes) -> Any:
        try:
            return message_class.FromString(self._table[key]) if key in self._table else None
        except DecodeError as error:
            raise self._create_damage_error(f"the entry for {key!r} cannot be read") from error

    def _create_damage_error(self, reason: str) -> BridgeError:
        return BridgeError(f"{self.index.name} is damaged: {reason}. Download or copy it again.")


def _get_box_shape(box: Box) -> tuple[int, ...]:
    return tuple(map(len, box))


def _sort_row_slices(slices: list[tuple[Box, Weight]], target: Box) -> list[Weight]:
    """Return the slices in order if they partition `target` along axis 0, or else []."""
    if not target or any(box[1:] != target[1:] for box, _ in slices):
        return []
    ordered = sorted(slices, key=lambda slice_entry: slice_entry[0][0].start)
    starts = [*(box[0].start for box, _ in ordered), target[0].stop]
    stops = [target[0].start, *(box[0].stop for box, _ in ordered)]
    return [weight for _, weight in ordered] if starts == stops else []


def _compute_intersection(a: Box, b: Box) -> Box:
    return tuple(range(max(x.start, y.start), min(x.stop, y.stop)) for x, y in zip(a, b))


def _get_relative_slices(inner: Box, outer: Box) -> tuple[slice, ...]:
    return tuple(slice(x.start - y.start, x.stop - y.start) for x, y in zip(inner, outer))


def _create_box(extents: Sequence[tuple[int, int]], shape: tuple[int, ...]) -> Box | None:
    """Return the box for (start, length) `extents`, or None unless it lies inside `shape`."""
    box = tuple(
        range(dim) if length == _FULL_AXIS else range(start, start + length)
        for (start, length), dim in zip(extents, shape)
    )
    inside = all(0 <= span.start <= span.stop <= dim for span, dim in zip(box, shape))
    return box if inside and len(extents) == len(shape) else None


def _parse_slice_spec(slice_spec: str, key: str, shape: tuple[int, ...]) -> Box:
    *full_shape, spans = slice_spec.split()
    pairs = [(f"0,{_FULL_AXIS}" if span == "-" else span).split(",") for span in spans.split(":")]
    box = _create_box([(int(start), int(length)) for start, length in pairs], shape)
    if box is None or tuple(map(int, full_shape)) != shape:
        raise BridgeError(
            f"tensor {key!r} has shape {list(shape)} in the checkpoint, but the graph takes the "
            f"slice {slice_spec!r}, so these are probably another model's weights. "
            "Copy the graph and its variables together."
        )
    return box


def _encode_slice_key(key: str, extents: Sequence[tuple[int, int]]) -> bytes:
    """Encode the table key of one slice in TensorFlow's order-preserving OrderedCode."""
    rank = bytes([1, len(extents)]) if 0 < len(extents) < 256 else b"\0"
    numbers = b"".join(_encode_ordered_int(number) for extent in extents for number in extent)
    return b"\0" + key.encode().replace(b"\0", b"\0\xff") + b"\0\1" + rank + numbers


def _encode_ordered_int(number: int) -> bytes:
    """Encode `number` as two's complement in n bytes, with the first n bits inverted."""
    count = max(number, ~number).bit_length() // 7 + 1
    header = (1 << count) - 1 << 7 * count
    return (number % (1 << 8 * count) ^ header).to_bytes(count, "big")
