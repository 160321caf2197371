"""Derives the service's form fields from the option declarations, and parses their values."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from bridge.api.option_types import Option
from bridge.api.options import CHECKS_OPTION, LOAD_OPTIONS
from bridge.common.errors import make_unknown_name_error
from bridge.service.archives import parse_relative_path
from bridge.service.settings import RequestError

type Fields = Mapping[str, Sequence[str]]

_MODEL_OPTION = Option("model", "path", "", "the model's path inside the upload")
_OPTIONS = {option.name: option for option in (*LOAD_OPTIONS, _MODEL_OPTION, CHECKS_OPTION)}
# A repeatable field may also be named like its flag: `shape` for `shapes`.
_ALIASES = {
    option.flag.removeprefix("--").replace("-", "_"): option.name
    for option in LOAD_OPTIONS
    if option.is_repeatable
}


def build_form_schema() -> dict[str, Any]:
    """Return the OpenAPI schema of the multipart body."""
    properties: dict[str, Any] = {
        "files": {"type": "array", "items": {"type": "string", "format": "binary"}}
    }
    for name, option in _OPTIONS.items():
        properties[name] = {"type": "string", "default": "", "description": describe_option(option)}
    return {"type": "object", "required": ["files"], "properties": properties}


def describe_option(option: Option) -> str:
    example = f" Example: {option.example}" if option.example else ""
    return f"{option.help[0].upper()}{option.help[1:]}.{example}"


def parse_fields(fields: Fields) -> dict[str, Any]:
    """Return the value of every option. A blank field counts as absent."""
    texts: dict[str, list[str]] = defaultdict(list)
    for field, values in fields.items():
        name = _ALIASES.get(field, field)
        if name not in _OPTIONS:
            raise make_unknown_name_error("field", field, _OPTIONS)
        texts[name] += [text for text in values if text.strip()]
    return {
        name: _parse_field(option, texts[name]) if texts[name] else option.default
        for name, option in _OPTIONS.items()
    }


def _parse_field(option: Option, texts: Sequence[str]) -> Any:
    text = texts[-1]
    match option.kind:
        case "mapping":
            return option.parse_mapping(texts)
        case "names":
            return [name for text in texts for name in _parse_names(text)]
        case "path":
            return parse_relative_path(text)
        case "string":
            return text
        case "integer" if text.removeprefix("-").isdecimal():
            return int(text)
        case "boolean" if text.lower() in ("true", "false", "1", "0"):
            return text.lower() in ("true", "1")
    expected = "true or false" if option.kind == "boolean" else "an integer"
    raise RequestError(f"the field {option.name!r} must be {expected}, but is {text!r}.")


def _parse_names(text: str) -> list[str]:
    try:
        return list(map(str, json.loads(text))) if text.startswith("[") else [text]
    except ValueError, RecursionError:
        raise RequestError(f"{text!r} is not a JSON list of names.") from None
