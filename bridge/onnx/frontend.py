"""The `Frontend` for ONNX files."""

import re
from pathlib import Path
from typing import TYPE_CHECKING

from bridge.common.frontend.protocol import FrameworkFrontend, find_files
from bridge.common.options import LoadOptions

if TYPE_CHECKING:
    from bridge.common.frontend.registry import ConverterRegistry
    from bridge.common.ir.graph import Module

_HEADER_PATTERN = rb"\x08[\x01-\x7f]"  # the field `ir_version`


class OnnxFrontend(FrameworkFrontend):
    name = "onnx"
    description = "an ONNX file"

    def match_path(self, path: Path, header: bytes) -> Path | None:
        return path if re.match(_HEADER_PATTERN, header) else None

    def list_models(self, directory: Path) -> list[Path]:
        return find_files(directory, "*.onnx")

    def match_name(self, path: Path) -> Path | None:
        return path if path.is_file() and path.suffix.lower() == ".onnx" else None

    def load_module(self, path: Path, options: LoadOptions) -> Module:
        from bridge.onnx.importer import load_module

        return load_module(path, options)

    def load_registry(self) -> ConverterRegistry:
        from bridge.onnx.registry import registry

        return registry.complete()


FRONTEND = OnnxFrontend()
