"""Protobuf messages from compact schemas, read without copying embedded weights."""

import re
from pathlib import Path
from types import SimpleNamespace
from typing import Any, BinaryIO

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from bridge.common import limits
from bridge.common.errors import BridgeError

WALKED_FILE_BYTES = 1 << 24  # smaller files are parsed in one call
LAZY_BYTES = 1 << 12  # shorter fields are always copied
_OFFSET_FIELD, _LENGTH_FIELD = 536_860_000, 536_870_000  # plus the number of the lazy field
_VARINT, _FIXED64, _DELIMITED, _FIXED32 = 0, 1, 2, 5
_Field = descriptor_pb2.FieldDescriptorProto


def compile_schema(text: str, *, syntax: str = "proto2") -> Any:
    """Compile a schema in a private pool, and return its message classes as attributes.

    Each block starts at the margin as `message Name` or `enum Name`. An enum holds `NAME=number`
    pairs. A message holds a field per line, `[repeated|packed|oneof|lazy] type name = number`,
    where a type may be `map<key,value>`; its `oneof` fields form one group, named `kind`.
    `read_message` may leave a `lazy` field of bytes or packed floats in the file, and then sets
    `NAME_offset` and `NAME_length` instead.
    """
    file = descriptor_pb2.FileDescriptorProto(name="schema.proto", package="bridge", syntax=syntax)
    for kind, name, body in re.findall(r"^(message|enum) (\w+)((?:\n +.*)*)", text, re.MULTILINE):
        if kind == "enum":
            values = file.enum_type.add(name=name).value
            for label, _, number in (pair.partition("=") for pair in body.split()):
                values.add(name=label, number=int(number))
        else:
            message = file.message_type.add(name=name)
            for line in body.strip().splitlines():
                *modifiers, type_name, field, _, number = line.split()
                _add_field(message, type_name, field, int(number), modifiers)
    file_descriptor = descriptor_pool.DescriptorPool().AddSerializedFile(file.SerializeToString())
    messages = file_descriptor.message_types_by_name.items()
    return SimpleNamespace(**{name: message_factory.GetMessageClass(d) for name, d in messages})


def _add_field(message: Any, type_name: str, name: str, number: int, modifiers: list[str]) -> None:
    field = message.field.add(name=name, number=number, label=_Field.LABEL_OPTIONAL)
    if type_name.startswith("map<"):
        key, value = type_name[4:-1].split(",")
        type_name, modifiers = name.title().replace("_", "") + "Entry", ["repeated"]
        entry = message.nested_type.add(name=type_name)
        entry.options.map_entry = True
        _add_field(entry, key, "key", 1, [])
        _add_field(entry, value, "value", 2, [])
    if type_name.islower():
        field.type = _Field.Type.Value(f"TYPE_{type_name.upper()}")
    else:
        field.type_name = type_name
    if "repeated" in modifiers or "packed" in modifiers:
        field.label = _Field.LABEL_REPEATED
    if "packed" in modifiers:
        field.options.packed = True
    if "oneof" in modifiers:
        field.oneof_index = 0
        if not message.oneof_decl:
            message.oneof_decl.add(name="kind")
    if "lazy" in modifiers:
        _add_field(message, "int64", f"{name}_offset", _OFFSET_FIELD + number, [])
        _add_field(message, "int64", f"{name}_length", _LENGTH_FIELD + number, [])


def encode_varint(number: int) -> bytes:
    """Encode a number that is not negative."""
    encoded = bytearray()
    while number > 0x7F:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    encoded.append(number)
    return bytes(encoded)


def read_varint(data: bytes, position: int) -> tuple[int, int]:
    """Return the number at `position` and the position after it; IndexError if it is truncated."""
    number = shift = 0
    while shift < 70:
        byte = data[position]
        position += 1
        number |= (byte & 0x7F) << shift
        if byte < 0x80:
            return number, position
        shift += 7
    raise IndexError("a varint of more than ten bytes")


def encode_field_header(number: int, length: int) -> bytes:
    """Encode the tag and `length` of a string, bytes or message field."""
    return encode_varint(number << 3 | _DELIMITED) + encode_varint(length)


def read_message(path: Path, message_class: Any, description: str) -> Any:
    """Parse a binary file that should hold `description`, such as "an ONNX model"."""
    size = path.stat().st_size
    with path.open("rb") as file:
        try:
            if size < WALKED_FILE_BYTES:
                return message_class.FromString(file.read())
            return message_class.FromString(
                _strip_lazy_fields(file, 0, size, message_class.DESCRIPTOR, 0)
            )
        except DecodeError as error:
            cause = (
                "is truncated"
                if _is_truncated(file, size)
                else f"is damaged, or is not {description}"
            )
            raise BridgeError(f"{path.name} {cause}. Download or copy it again.") from error


def _read_field_header(file: BinaryIO, position: int) -> tuple[int, int, int]:
    """Return the tag of the field at `position`, and the start and end of its payload."""
    file.seek(position)
    header = file.read(20).ljust(20, b"\0")
    try:
        tag, start = read_varint(header, 0)
        if tag & 7 == _DELIMITED:
            length, start = read_varint(header, start)
        elif tag & 7 == _VARINT:
            length = read_varint(header, start)[1] - start
        else:
            length = {_FIXED64: 8, _FIXED32: 4}[tag & 7]
    except LookupError as error:
        raise DecodeError from error
    if tag < 8:
        raise DecodeError
    return tag, position + start, position + start + length


def _is_truncated(file: BinaryIO, size: int) -> bool:
    position = 0
    try:
        while position < size:
            tag, _, position = _read_field_header(file, position)
            if tag >> 3 > 64:  # no supported format has such a high top-level field number
                return False
    except DecodeError:
        return False
    return position > size


def _strip_lazy_fields(
    file: BinaryIO, position: int, end: int, descriptor: Any, depth: int
) -> bytes:
    """Read a message's bytes, with each large lazy field replaced by its offset and length."""
    chunks: list[bytes] = []
    copied = position

    def copy_until(stop: int) -> None:
        limits.check_limit("the size of the graph in bytes", stop - copied, limits.MAX_GRAPH_BYTES)
        file.seek(copied)
        chunks.append(file.read(stop - copied))

    while position < end:
        tag, start, stop = _read_field_header(file, position)
        if stop > end or depth > 100:  # protobuf's own recursion limit
            raise DecodeError
        field = descriptor.fields_by_number.get(tag >> 3) if stop - start >= LAZY_BYTES else None
        if field and field.message_type:
            copy_until(position)
            inner = _strip_lazy_fields(file, start, stop, field.message_type, depth + 1)
            chunks += (encode_field_header(field.number, len(inner)), inner)
            copied = stop
        elif field and f"{field.name}_offset" in descriptor.fields_by_name:
            copy_until(position)
            for base, number in ((_OFFSET_FIELD, start), (_LENGTH_FIELD, stop - start)):
                chunks += (encode_varint(base + field.number << 3), encode_varint(number))
            copied = stop
        position = stop
    copy_until(end)
    return b"".join(chunks)
