"""The `Frontend` for `.bridge` files. Importing `bridge.common.archive` would import every op."""

from pathlib import Path
from typing import TYPE_CHECKING

from bridge.common.frontend.protocol import Frontend, find_files
from bridge.common.options import LoadOptions

if TYPE_CHECKING:
    from bridge.common.ir.graph import Module

_MAGIC = b"\x89BRIDGE\n"


class ArchiveFrontend(Frontend):
    name = "bridge"
    description = "a .bridge file"

    def match_path(self, path: Path, header: bytes) -> Path | None:
        return path if header.startswith(_MAGIC) else None

    def list_models(self, directory: Path) -> list[Path]:
        return find_files(directory, "*.bridge")

    def match_name(self, path: Path) -> Path | None:
        return path if path.is_file() and path.suffix.lower() == ".bridge" else None

    def load_module(self, path: Path, options: LoadOptions) -> Module:
        from bridge.common.archive import load_module

        return load_module(path, options)


FRONTEND = ArchiveFrontend()
