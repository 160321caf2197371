"""The `Frontend` for an MXNet symbol file and its parameters."""

import re
from pathlib import Path
from typing import TYPE_CHECKING

from bridge.common.frontend.protocol import TEXT_PREAMBLE, FrameworkFrontend, find_files
from bridge.common.options import LoadOptions

if TYPE_CHECKING:
    from bridge.common.frontend.registry import ConverterRegistry
    from bridge.common.ir.graph import Module

_PARAMS_MAGIC = b"\x12\x01\0\0\0\0\0\0"
_SYMBOL_PATTERN = TEXT_PREAMBLE + rb'\{\s*"(nodes|arg_nodes|heads|attrs|node_row_ptr)"'


class MxnetFrontend(FrameworkFrontend):
    name = "mxnet"
    description = "an MXNet -symbol.json"

    def match_path(self, path: Path, header: bytes) -> Path | None:
        if not path.exists():  # it may be an export prefix
            symbol_path = Path(f"{path}-symbol.json")
            return symbol_path if symbol_path.exists() else None
        is_match = header.startswith(_PARAMS_MAGIC) or re.match(_SYMBOL_PATTERN, header)
        return path if is_match else None

    def list_models(self, directory: Path) -> list[Path]:
        return find_files(directory, "*-symbol.json")

    def match_name(self, path: Path) -> Path | None:
        if path.is_dir():
            return path if find_files(path, "*.params") else None
        return path if path.is_file() and path.suffix.lower() in (".json", ".params") else None

    def load_module(self, path: Path, options: LoadOptions) -> Module:
        from bridge.mxnet.importer import load_module

        return load_module(path, options)

    def load_registry(self) -> ConverterRegistry:
        from bridge.mxnet.registry import registry

        return registry.complete()


FRONTEND = MxnetFrontend()
