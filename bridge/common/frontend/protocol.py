"""The contract between the API and a frontend.

Format detection imports every implementation, so one must import its translator only on use.
"""

from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from bridge.common.options import LoadOptions

if TYPE_CHECKING:
    from bridge.common.frontend.registry import ConverterRegistry
    from bridge.common.ir.graph import Module

# A regular expression for what may precede the first token of a text file: a BOM, whitespace
# and comments.
TEXT_PREAMBLE = rb"(\xef\xbb\xbf)?(\s|#[^\n]*\n)*"


class Frontend(Protocol):
    """Detects one model format and translates it to the IR.

    Detection tries `match_path` on every frontend, then `list_models`, then `match_name`.
    The two `match_*` methods return the path to pass to `load_module`, or None.
    """

    name: str
    description: str  # the accepted files, for error messages

    def match_path(self, path: Path, header: bytes) -> Path | None:
        """Identify a complete model. `header` is empty unless `path` is a regular file."""

    def list_models(self, directory: Path) -> list[Path]:
        """List the files in `directory` that are named like a model of this format."""

    def match_name(self, path: Path) -> Path | None:
        """Claim by name a path that no frontend identified, such as a damaged or partial model."""

    def load_module(self, path: Path, options: LoadOptions) -> Module:
        """Translate the model at `path`, without optimizing it."""


class FrameworkFrontend(Frontend, Protocol):
    """A frontend that translates source operators, so that plugins can extend it."""

    def load_registry(self) -> ConverterRegistry:
        """Return the converter registry, with every built-in converter imported."""


def find_files(directory: Path, *patterns: str) -> list[Path]:
    """Return the non-hidden paths in `directory` that match each glob pattern, sorted by name."""
    import glob

    return [
        directory / name
        for pattern in patterns
        for name in sorted(glob.glob(pattern, root_dir=directory))
    ]
