"""The `.bridge` file format, which stores the IR without legalization."""

from pathlib import Path

from bridge.backends.protocol import FileFormat
from bridge.common import archive
from bridge.common.io.atomic_output import AtomicOutput
from bridge.common.ir.graph import Module
from bridge.common.options import TargetOptions


class ArchiveFormat:
    name = "bridge"

    def write_module(
        self, module: Module, path: Path, output: AtomicOutput, options: TargetOptions
    ) -> list[str]:
        archive.write_module(module, path, output, options)
        return []


FILE_FORMATS: tuple[FileFormat, ...] = (ArchiveFormat(),)
