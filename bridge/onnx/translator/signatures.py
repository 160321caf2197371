"""Checks of a node's operand and attribute types against its converter's annotations."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, TypeAliasType, Union, get_args, get_origin

from bridge.common.errors import BridgeError
from bridge.common.frontend.registry import Converter
from bridge.common.ir.graph import Value
from bridge.onnx.ops.operands import StaticOptional, StaticSequence, Subgraph
from bridge.onnx.reader.types import DeclaredType

_TYPE_DESCRIPTIONS: dict[type, str] = {
    int: "a number",
    float: "a number",
    str: "a string",
    tuple: "a list",
    Value: "a tensor",
    StaticSequence: "a sequence",
    StaticOptional: "an optional",
    Subgraph: "a graph",
    DeclaredType: "a type",
}


def check_operand_types(converter: Converter, operands: Sequence[Any]) -> None:
    """Reject an omitted required input, and a sequence or optional in place of a tensor."""
    converter.check_omitted_inputs(operands)
    if converter.is_plugin:
        return
    parameter_types = _get_parameter_types(converter)
    names = [name for name in parameter_types if name not in converter.attributes.values()]
    for index, operand in enumerate(operands):
        if isinstance(operand, StaticSequence | StaticOptional) and names:
            name = names[min(index, len(names) - 1)]  # the last parameter may be variadic
            if StaticSequence not in parameter_types[name]:
                raise _make_type_error(f"input {name!r}", operand, parameter_types[name])


def check_attribute_types(converter: Converter, keywords: Mapping[str, Any]) -> None:
    if converter.is_plugin:
        return
    parameter_types = _get_parameter_types(converter)
    for name, value in keywords.items():
        if type(value) not in parameter_types[name]:
            raise _make_type_error(f"attribute {name!r}", value, parameter_types[name])


@cache
def _get_parameter_types(converter: Converter) -> dict[str, tuple[type, ...]]:
    annotations = converter.function.__annotations__
    return {name: _expand_annotation(annotations[name]) for name in annotations if name != "return"}


def _expand_annotation(annotation: Any) -> tuple[type, ...]:
    """List the classes that `annotation` accepts. Integers and floats are interchangeable."""
    if isinstance(annotation, TypeAliasType):
        return _expand_annotation(annotation.__value__)
    origin = get_origin(annotation)
    if origin is Union:
        return tuple(cls for member in get_args(annotation) for cls in _expand_annotation(member))
    return (int, float) if annotation in (int, float) else (origin or annotation,)


def _make_type_error(label: str, value: object, expected_types: Sequence[type]) -> BridgeError:
    expected = dict.fromkeys(filter(None, map(_TYPE_DESCRIPTIONS.get, expected_types)))
    return BridgeError(
        f"{label} is {_TYPE_DESCRIPTIONS[type(value)]}, but must be {' or '.join(expected)}; "
        "export the model again."
    )
