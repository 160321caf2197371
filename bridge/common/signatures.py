"""Function signatures and annotations as schemas, without `inspect`, which is slow to import."""

from annotationlib import Format, ForwardRef, get_annotations
from collections.abc import Callable
from typing import Any, ClassVar, TypeAliasType

_CO_VARARGS = 0x04


def unwrap_function(function: Any) -> Any:
    """Return the innermost function that `functools.wraps` has recorded."""
    while hasattr(function, "__wrapped__"):
        function = function.__wrapped__
    return function


def get_positional_counts(function: Callable[..., Any]) -> range:
    """Return the numbers of positional arguments that `function` accepts."""
    code = function.__code__
    min_count = code.co_argcount - len(function.__defaults__ or ())
    return range(min_count, 1 << 31 if code.co_flags & _CO_VARARGS else code.co_argcount + 1)


def get_positional_name(function: Callable[..., Any], index: int) -> str | None:
    """Return the name of the parameter that receives positional argument `index`, if any does."""
    code = function.__code__
    if index < code.co_argcount:
        return code.co_varnames[index]
    if code.co_flags & _CO_VARARGS:
        return code.co_varnames[code.co_argcount + code.co_kwonlyargcount]
    return None


def get_keyword_only_names(function: Callable[..., Any]) -> tuple[str, ...]:
    code = function.__code__
    return code.co_varnames[code.co_argcount :][: code.co_kwonlyargcount]


def resolve_annotations(owner: Any) -> dict[str, Any]:
    """Evaluate the annotations of a function or class. An unresolvable one stays a `ForwardRef`."""
    annotations = get_annotations(owner, format=Format.FORWARDREF)
    return {
        name: _evaluate_string(annotation, owner) if isinstance(annotation, str) else annotation
        for name, annotation in annotations.items()
    }


def _evaluate_string(source: str, owner: Any) -> Any:
    try:
        return ForwardRef(source, owner=owner).evaluate()
    except Exception:  # a plugin's string annotation is arbitrary text
        return ForwardRef(source)


def expand_alias(annotation: Any) -> Any:
    """Replace a `type` alias by its value. An unresolvable one becomes `Any`."""
    try:
        while isinstance(annotation, TypeAliasType):
            annotation = annotation.__value__
    except NameError:
        return Any
    return annotation


def is_class_variable(annotation: Any) -> bool:
    if isinstance(annotation, ForwardRef):
        return "ClassVar" in annotation.__forward_arg__
    return getattr(annotation, "__origin__", annotation) is ClassVar
