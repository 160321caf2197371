"""The `.bridge` file: a complete module with its weights. docs/bridge-file.md gives the format."""

from bridge.common.archive.reader import load_module
from bridge.common.archive.writer import write_module

__all__ = ["load_module", "write_module"]
