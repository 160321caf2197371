"""Validation of data from a `.bridge` file against type annotations."""

import reprlib
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cache
from types import NoneType
from typing import Any, Literal, NotRequired, Union, get_args, get_origin, is_typeddict

import numpy as np

from bridge.common.archive.description import StoredGraph
from bridge.common.dims import DimExpr
from bridge.common.errors import BridgeError
from bridge.common.ir.composite import Composite
from bridge.common.ir.graph import Graph
from bridge.common.ir.op import Op
from bridge.common.ir.weights import Weight
from bridge.common.signatures import (
    expand_alias,
    is_class_variable,
    resolve_annotations,
    unwrap_function,
)

type Validator = Callable[[Any], bool]

RETRY_HINT = "Copy or convert it again."

# The run-time classes that satisfy each annotation. Frameworks store booleans as integers.
_ACCEPTED_CLASSES: dict[Any, type | tuple[type, ...]] = {
    None: NoneType,
    NoneType: NoneType,
    bool: int,
    int: int,
    float: (int, float),
    str: str,
    DimExpr: DimExpr,
    np.dtype: np.dtype,
    Weight: Weight,
    Graph: StoredGraph,
}
_SEQUENCE_CLASSES = (tuple, list, Sequence, Collection, Iterable)


def create_damage_error(cause: str) -> BridgeError:
    return BridgeError(f"the file is damaged: {cause}. {RETRY_HINT}")


def check_type(label: str, item: Any, annotation: Any) -> None:
    """Reject an `item` that does not match `annotation`, naming the field at fault."""
    if get_validator(annotation)(item):
        return
    if is_typeddict(annotation) and type(item) is dict:
        for key, field_annotation in resolve_annotations(annotation).items():
            if key in item:
                check_type(f"{label}.{key}", item[key], field_annotation)
            elif key in annotation.__required_keys__:
                raise create_damage_error(f"{label}.{key} is missing")
    raise create_damage_error(f"{label} has the invalid value {reprlib.repr(item)}")


def get_attribute_annotations(op_class: type[Op]) -> dict[str, Any]:
    """Return the annotation of each attribute of `op_class`, or `Any` where it has none."""
    if issubclass(op_class, Composite):
        annotations = resolve_annotations(unwrap_function(op_class.definition))
        return {name: annotations.get(name, Any) for name in op_class.attribute_names}
    return {
        name: annotation
        for base in op_class.__mro__
        if base is not Op
        for name, annotation in resolve_annotations(base).items()
        if not is_class_variable(annotation)
    }


def get_validator(annotation: Any) -> Validator:
    """Return the predicate for `annotation`. One that it cannot interpret accepts everything."""
    try:
        hash(annotation)
    except TypeError:  # a plugin may annotate with any object
        return _accept_any
    return _get_cached_validator(annotation)


@cache
def _get_cached_validator(annotation: Any) -> Validator:
    return _build_validator(annotation, ())


def _build_validator(annotation: Any, ancestors: tuple[Any, ...]) -> Validator:
    if any(annotation is ancestor for ancestor in ancestors):  # a recursive alias
        return _accept_any
    ancestors = (*ancestors, annotation)
    annotation = expand_alias(annotation)
    origin, arguments = get_origin(annotation) or annotation, get_args(annotation)
    if isinstance(origin, type | NoneType) and (classes := _ACCEPTED_CLASSES.get(origin)):
        return lambda item: isinstance(item, classes)
    if origin is Literal:
        return lambda item: isinstance(item, str | int | NoneType) and item in arguments
    if origin is NotRequired:
        return _build_validator(arguments[0], ancestors)
    if origin is Union:
        members = [_build_validator(member, ancestors) for member in arguments]
        return lambda item: any(is_member(item) for is_member in members)
    if origin is tuple and arguments and arguments[-1] is not ...:
        return _build_tuple_validator([_build_validator(a, ancestors) for a in arguments])
    if origin in _SEQUENCE_CLASSES:
        is_element = _build_validator(arguments[0], ancestors) if arguments else _accept_any
        return lambda item: type(item) in (tuple, list) and all(map(is_element, item))
    if is_typeddict(annotation):
        return _build_dict_validator(annotation)
    if origin is dict:
        return lambda item: type(item) is dict
    return _accept_any


def _build_tuple_validator(validators: Sequence[Validator]) -> Validator:
    return lambda item: (
        type(item) in (tuple, list)
        and len(item) == len(validators)
        and all(is_valid(element) for is_valid, element in zip(validators, item))
    )


def _build_dict_validator(typed_dict: Any) -> Validator:
    validators = {key: get_validator(a) for key, a in resolve_annotations(typed_dict).items()}
    return lambda item: (
        type(item) is dict
        and typed_dict.__required_keys__ <= item.keys() <= validators.keys()
        and all(validators[key](field) for key, field in item.items())
    )


def _accept_any(item: Any) -> bool:
    return True
