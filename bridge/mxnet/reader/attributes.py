"""Parses attribute strings according to a converter's annotations. It never evaluates them."""

import re
from annotationlib import Format
from collections.abc import Callable, Mapping, Sequence
from functools import cache, lru_cache
from types import MappingProxyType, NoneType
from typing import (
    Any,
    Literal,
    NamedTuple,
    TypeAliasType,
    Union,
    get_args,
    get_origin,
    get_type_hints,
)

import numpy as np

from bridge.common.errors import BridgeError, format_names
from bridge.common.frontend.registry import Converter
from bridge.common.ir import dtypes

type Ints = tuple[int, ...]
type Floats = tuple[float, ...]
type OptionalInts = tuple[int | None, ...]

# Indexed by dtype code, as in `__dtype__` and in a params file.
DTYPE_NAMES = (
    *("float32", "float64", "float16", "uint8", "int32", "int8", "int64", "bool"),
    *("int16", "uint16", "uint32", "uint64", "bfloat16"),
)

# A converter need not declare these: kernel tuning hints, and the redundant input count.
IGNORED_ATTRIBUTES = frozenset({"ctx", "cudnn_off", "cudnn_tune", "workspace", "num_args"})
# An operator without attributes has no parser, so MXNet ignores what model code passes to it.
_UNPARSED_ATTRIBUTES = IGNORED_ATTRIBUTES.union(
    ("axis", "dim", "dtype", "keepdims", "name", "out", "scalar", "shape", "stype")
)
# Tags for the optimizer and the executor. Old files also have them as `weight_lr_mult`.
_TAGS = ("ctx_group", "lr_mult", "wd_mult", "force_mirroring", "mirror_stage", "profiler_scope")

_INTEGER = re.compile(r"([+-]?[0-9]{1,19})L?")
_FLOAT = re.compile(r"[+-]?(([0-9]+(\.[0-9]*)?|\.[0-9]+)(e[+-]?[0-9]+)?|inf|infinity|nan)", re.I)
_BOOLEANS = {"true": True, "1": True, "false": False, "0": False}
_CLOSING_BRACKETS = {"(": ")", "[": "]"}


class _Parser(NamedTuple):
    """`parse` takes a stripped string, and raises `ValueError` unless it is as `expected`."""

    parse: Callable[[str], Any]
    expected: str


def _parse_int(string: str) -> int:
    match = _INTEGER.fullmatch(string)
    if not match or not -(2**63) <= int(match[1]) < 2**63:
        raise ValueError(string)
    return int(match[1])


def _parse_float(string: str) -> float:
    if not _FLOAT.fullmatch(string):
        raise ValueError(string)
    return float(string)


def _parse_bool(string: str) -> bool:
    if string.lower() not in _BOOLEANS:
        raise ValueError(string)
    return _BOOLEANS[string.lower()]


def _split_items(string: str) -> list[str]:
    """Split a bracketed list at its top-level commas. A string without brackets is one item."""
    if string == "None":
        return []
    if string[:1] not in _CLOSING_BRACKETS:
        return [string]
    if string[-1] != _CLOSING_BRACKETS[string[0]]:
        raise ValueError(string)
    groups: list[list[str]] = []
    depth = 0
    for piece in string[1:-1].split(","):
        if depth:
            groups[-1].append(piece)
        else:
            groups.append([piece])
        depth += piece.count("(") + piece.count("[") - piece.count(")") - piece.count("]")
    items = [",".join(group).strip() for group in groups]
    return items if items[-1] else items[:-1]


def _make_choice_parser(names: Sequence[str], convert: Callable[[str], Any] = str) -> _Parser:
    return _Parser(
        lambda string: convert(names[names.index(string)]), f"one of {format_names(names, 20)}"
    )


def _make_tuple_parser(item: _Parser) -> _Parser:
    return _Parser(
        lambda string: tuple(map(item.parse, _split_items(string))),
        f"a tuple, each item {item.expected}",
    )


def _make_union_parser(members: Sequence[_Parser]) -> _Parser:
    def parse(string: str) -> Any:
        for member in members[:-1]:
            try:
                return member.parse(string)
            except ValueError:
                continue
        return members[-1].parse(string)

    return _Parser(parse, " or ".join(member.expected for member in members))


_SCALAR_PARSERS = {
    int: _Parser(_parse_int, "an integer"),
    float: _Parser(_parse_float, "a number"),
    bool: _Parser(_parse_bool, "True or False"),
    str: _Parser(str, "a string"),
    NoneType: _make_choice_parser(["None"], lambda _: None)._replace(expected="None"),
    np.dtype: _make_choice_parser(DTYPE_NAMES, dtypes.parse_dtype),
}


@cache
def _get_parser(annotation: Any) -> _Parser:
    if isinstance(annotation, TypeAliasType):
        return _get_parser(annotation.__value__)
    origin, arguments = get_origin(annotation) or annotation, get_args(annotation)
    if origin is Literal:
        return _make_choice_parser(arguments)
    if origin is tuple and arguments:
        return _make_tuple_parser(_get_parser(arguments[0]))
    if origin is Union:  # try None first, since `str` accepts "None" too
        members = sorted(arguments, key=lambda member: member is not NoneType)
        return _make_union_parser([_get_parser(member) for member in members])
    if origin not in _SCALAR_PARSERS:
        raise BridgeError(
            f"a converter has an attribute of type {annotation}. Annotate it with int, float, "
            "bool, str, a Literal, numpy.dtype, a tuple of one of these, or a union of them."
        )
    return _SCALAR_PARSERS[origin]


def parse_attribute(name: str, string: object, annotation: Any) -> Any:
    """Parse one attribute as a type such as `int`, `Ints | None` or `DType`."""
    parser = _get_parser(annotation)
    try:
        if isinstance(string, str):
            return parser.parse(string.strip())
    except ValueError:
        pass
    raise BridgeError(
        f"attribute {name!r} is {str(string)[:80]!r}, but must be {parser.expected}. "
        "Correct the symbol file, or export the model again."
    )


@cache
def get_attribute_types(converter: Converter) -> dict[str, Any]:
    """Return each attribute's annotation, or else the type of its default, or else `str`."""
    # A plugin may import the types of its operands, and `DType`, only under `TYPE_CHECKING`.
    annotations = get_type_hints(
        converter.function, localns={"DType": dtypes.DType}, format=Format.FORWARDREF
    )
    defaults = converter.function.__kwdefaults__ or {}
    default_types = {key: type(value) for key, value in defaults.items() if value is not None}
    return {
        name: annotations.get(keyword, default_types.get(keyword, str))
        for name, keyword in converter.attributes.items()
    }


def _is_tag(name: str) -> bool:
    return (name.startswith("__") and name.endswith("__")) or name.endswith(_TAGS)


@lru_cache(maxsize=1 << 12)
def _parse_items(converter: Converter, items: tuple[tuple[str, str], ...]) -> Mapping[str, Any]:
    types = get_attribute_types(converter)
    attributes = {
        name: parse_attribute(name, string, types[name]) if name in types else string
        for name, string in items
        if name in types or not _is_tag(name)
    }
    ignored = IGNORED_ATTRIBUTES if types else _UNPARSED_ATTRIBUTES
    return MappingProxyType(converter.bind_attributes(attributes, ignored))


def parse_attributes(converter: Converter, attributes: Mapping[str, str]) -> Mapping[str, Any]:
    """Validate and parse a node's attributes, and key them by the converter's parameters."""
    try:
        return _parse_items(converter, tuple(attributes.items()))
    except TypeError:  # an unhashable JSON array or object instead of a string
        for name, string in attributes.items():
            parse_attribute(name, string, str)
        raise
