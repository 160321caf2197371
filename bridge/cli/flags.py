"""Derives command-line flags from the option declarations, and reads their values back."""

from argparse import ArgumentParser, Namespace, _ArgumentGroup
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from bridge.api.option_types import Option

_SCALAR_TYPES = {"string": str, "path": Path, "integer": int}


def add_flags(parser: ArgumentParser | _ArgumentGroup, options: Sequence[Option]) -> None:
    for option in options:
        settings: dict[str, Any]
        help_text = option.help
        if option.kind == "boolean":
            settings = {"action": "store_false" if option.default else "store_true"}
            help_text = f"do not {help_text}" if option.default else help_text
        elif option.is_repeatable:
            settings = {"action": "append", "metavar": option.metavar}
            help_text += f" (example: {option.example})" if option.example else ""
        else:
            settings = {
                "type": _SCALAR_TYPES[option.kind],
                "choices": option.choices,
                "metavar": option.metavar,
            }
            help_text += f" (default: {option.default})" if option.default else ""
        parser.add_argument(
            option.flag, dest=option.name, default=option.default, help=help_text, **settings
        )


def parse_flags(args: Namespace, options: Sequence[Option]) -> dict[str, Any]:
    """Return the API's keyword arguments for `options`."""
    arguments = {option.name: getattr(args, option.name) for option in options}
    for option in options:
        if option.kind == "mapping":
            arguments[option.name] = _parse_mapping(option, arguments[option.name] or [])
    return arguments


def _parse_mapping(option: Option, texts: Sequence[str]) -> dict[str, Any]:
    """Parse the items of a mapping. Unlike a service field, a constant may name an .npy file."""
    file_items = [text for text in texts if option.name == "constants" and text.endswith(".npy")]
    mapping = option.parse_mapping(text for text in texts if text not in file_items)
    for name, _, path in (text.rpartition("=") for text in file_items):
        from bridge.cli.arrays import read_array

        mapping[name] = read_array(Path(path))
    return mapping
