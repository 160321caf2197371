"""The type of an option declaration, and the parsers and validators of option values."""

import json
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from numbers import Integral
from pathlib import Path
from typing import Any, Literal, NamedTuple

from bridge.common.errors import BridgeError, make_unknown_name_error

# A "mapping" maps names to values, and "names" is a sequence of strings. Both may repeat in text.
type OptionKind = Literal["mapping", "names", "string", "path", "integer", "boolean"]


class Option(NamedTuple):
    """One keyword argument of the API, with its command-line flag and its service field."""

    name: str
    kind: OptionKind
    flag: str  # for a boolean, the flag that inverts `default`
    help: str
    metavar: str | None = None
    default: Any = None
    choices: Collection[str] | None = None
    frontend: str | None = None  # the only frontend that accepts the option
    query_name: str | None = None  # the query parameter of the service, for a save option
    # For a mapping:
    example: str = ""
    parse_item: Callable[[str], Any] = str.strip
    validate_item: Callable[[str, Any], Any] = lambda name, value: value

    @property
    def is_repeatable(self) -> bool:
        return self.kind in ("mapping", "names")

    def validate_value(self, value: Any) -> Any:
        """Check an argument of the API, and return it in canonical form."""
        if self.kind == "mapping":
            items = dict(value or {}).items()
            return {name: self.validate_item(name, item) for name, item in items}
        if value is None and self.default is None:
            return None
        if self.kind == "names":
            return (value,) if isinstance(value, str) else tuple(value)
        if self.choices is not None and value not in self.choices:
            raise make_unknown_name_error(self.name, str(value), self.choices)
        return Path(value) if self.kind == "path" else value

    def parse_mapping(self, texts: Iterable[str]) -> dict[str, Any]:
        """Parse and merge `NAME=VALUE` items and JSON objects."""
        mapping: dict[str, Any] = {}
        for text in texts:
            name, _, value = text.rpartition("=")
            try:
                if text.lstrip().startswith("{"):
                    mapping.update(json.loads(text))
                elif name:
                    mapping[name] = self.parse_item(value)
                else:
                    raise ValueError(text)
            except ValueError, RecursionError:
                raise BridgeError(
                    f"cannot parse {text!r} as {self.name}: expected {self.metavar}, "
                    f"as in {self.example}."
                ) from None
        return mapping


def validate_arguments(options: Sequence[Option], arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Return the canonical value of each option, using its default if `arguments` omits it."""
    return {
        option.name: option.validate_value(arguments.get(option.name, option.default))
        for option in options
    }


def parse_shape(text: str) -> list[int | str | None]:
    body = text.strip().strip("[]()").strip().removesuffix(",")
    tokens = [token.strip().strip("'\"") for token in body.split(",")] if body else []
    if "" in tokens:
        raise ValueError(text)
    return [
        None if token in ("?", "None") else int(token) if _is_integer(token) else token
        for token in tokens
    ]


def parse_constant(text: str) -> Any:
    """Parse JSON. The brackets of a flat list are optional."""
    text = {"True": "true", "False": "false"}.get(text, text)
    return json.loads(text if text.lstrip().startswith("[") or "," not in text else f"[{text}]")


def validate_shape(name: str, shape: Any) -> tuple[int | str | None, ...]:
    """Return `shape` as a tuple, with None for each unnamed dynamic dimension."""
    if isinstance(shape, list | tuple):
        dims = [int(dim) if isinstance(dim, Integral) else dim for dim in shape]
        if all(map(_is_valid_dim, dims)):
            return tuple(None if dim == -1 else dim for dim in dims)
    raise BridgeError(
        f"the shape of {name!r} must be a list of integers and dimension names, such as "
        f"['batch', 128], but is {shape!r}."
    )


def validate_bound(name: str, bound: Any) -> int:
    if not isinstance(bound, Integral) or int(bound) < 0:
        raise BridgeError(
            f"the bound of {name!r} must be a non-negative integer, but is {bound!r}."
        )
    return int(bound)


def validate_constant(name: str, value: Any) -> Any:
    import numpy as np

    try:
        np.asarray(value)
    except (TypeError, ValueError) as error:
        raise BridgeError(
            f"the constant for input {name!r} is not a rectangular array: {error} "
            "Correct constants= (--constant)."
        ) from error
    return value


def _is_valid_dim(dim: Any) -> bool:
    if isinstance(dim, str):
        return bool(dim) and not _is_integer(dim)
    return dim >= -1 if isinstance(dim, int) else dim is None


def _is_integer(text: str) -> bool:
    return text.lstrip("-").isdecimal()
