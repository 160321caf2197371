"""Locates a model's symbol and params files, from either of them or from their directory."""

import re
import shlex
from pathlib import Path

from bridge.common.errors import BridgeError, format_names
from bridge.common.io import model_files
from bridge.mxnet.reader.params import is_params_file

_PARAMS_SUFFIX = r"(-\d+)?\.params"


def locate_model_files(path: Path, params: Path | None) -> tuple[Path, Path | None]:
    """Return the symbol file, and the params file if there is one."""
    if path.is_dir():
        path = _select_symbol_file(path, _list_files(path, r".*\.json"))
    elif path.suffix == ".params" or is_params_file(path):
        if params and params.resolve() != path.resolve():
            raise BridgeError(
                "both path and params= are params files. Pass the -symbol.json as path."
            )
        prefix = re.escape(re.sub(rf"{_PARAMS_SUFFIX}\Z", "", path.name))
        return _select_symbol_file(
            path.parent, _list_files(path.parent, rf"{prefix}(-symbol)?\.json")
        ), path
    if params:
        return path, params
    matching = _list_files(path.parent, re.escape(_get_prefix(path)) + _PARAMS_SUFFIX)
    if len(matching) > 1:
        raise BridgeError(
            f"there are params files for several epochs: {format_names(matching, 30)}. "
            f"Choose one with params= (--params {shlex.quote(str(path.with_name(matching[-1])))})."
        )
    return path, model_files.resolve_external_file(path, matching[0]) if matching else None


def describe_missing_params(symbol: Path) -> str:
    """Explain that no params file was found for `symbol`, with a hint."""
    others = _list_files(symbol.parent, r".*\.params")
    return (
        f"no params file such as {_get_prefix(symbol)}-0000.params is next to {symbol.name}"
        + (f" (only {format_names(others)})" if others else "")
        + ". Copy it there, or specify it with params= (--params)."
    )


def _get_prefix(symbol: Path) -> str:
    return symbol.stem.removesuffix("-symbol")


def _list_files(directory: Path, pattern: str) -> list[str]:
    return sorted(path.name for path in directory.iterdir() if re.fullmatch(pattern, path.name))


def _select_symbol_file(directory: Path, names: list[str]) -> Path:
    names = [name for name in names if name.endswith("-symbol.json")] or names
    if len(names) > 1:
        raise BridgeError(f"there are several symbol files: {format_names(names)}. Specify one.")
    if not names:
        raise BridgeError(
            "a params file holds only weights, and the graph (PREFIX-symbol.json) is not in its "
            "directory. Pass the symbol file as the path and the weights as params= (--params). "
            "Gluon writes both with net.export(PREFIX)."
        )
    return directory / names[0]
