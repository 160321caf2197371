"""The `AttributeProto` types, and readers for those that hold neither a tensor nor a graph."""

from collections.abc import Callable
from operator import attrgetter
from typing import Any

from bridge.onnx.reader.types import read_type

FLOAT, INT, STRING, TENSOR, GRAPH, FLOATS, INTS, STRINGS = range(1, 9)
SPARSE_TENSOR, TYPE_PROTO = 11, 13

ATTRIBUTE_READERS: dict[int, Callable[[Any], Any]] = {
    FLOAT: attrgetter("f"),
    INT: attrgetter("i"),
    STRING: lambda attribute: attribute.s.decode(errors="replace"),
    FLOATS: lambda attribute: tuple(attribute.floats[:]),
    INTS: lambda attribute: tuple(attribute.ints[:]),
    STRINGS: lambda attribute: tuple(data.decode(errors="replace") for data in attribute.strings),
    TYPE_PROTO: lambda attribute: read_type(attribute.tp),
}
_TYPES_BY_FIELD = {
    "f": FLOAT,
    "i": INT,
    "s": STRING,
    "t": TENSOR,
    "g": GRAPH,
    "floats": FLOATS,
    "ints": INTS,
    "strings": STRINGS,
}


def infer_attribute_type(attribute: Any) -> int:
    """Infer the type from the field that is set, since IR version 1 has no `type` field."""
    fields = [field.name for field, _ in attribute.ListFields()]
    return next((_TYPES_BY_FIELD[field] for field in fields if field in _TYPES_BY_FIELD), INTS)
