"""The StableHLO file formats, and the IREE and XLA back ends."""

from pathlib import Path

from bridge.backends.protocol import Backend, Executable, FileFormat, Target
from bridge.backends.stablehlo import writer
from bridge.backends.stablehlo.legalization import create_target
from bridge.common.io.atomic_output import AtomicOutput
from bridge.common.ir.graph import Module
from bridge.common.options import TargetOptions


class StableHloFormat:
    name = "stablehlo"

    def write_module(
        self, module: Module, path: Path, output: AtomicOutput, options: TargetOptions
    ) -> list[str]:
        return writer.write_plain(module, path, output, options)


class IreeFormat:
    name = "iree"

    def write_module(
        self, module: Module, path: Path, output: AtomicOutput, options: TargetOptions
    ) -> list[str]:
        return writer.write_for_iree(module, path, output, options)


class VmfbFormat:
    name = "vmfb"

    def write_module(
        self, module: Module, path: Path, output: AtomicOutput, options: TargetOptions
    ) -> list[str]:
        from bridge.backends.stablehlo.runtime.iree import write_vmfb

        return write_vmfb(module, path, output, options)


class IreeBackend:
    name = "iree"

    def get_target(self, options: TargetOptions) -> Target:
        return create_target(for_iree=True, composites=options.composites)

    def compile_module(self, module: Module, options: TargetOptions) -> Executable:
        from bridge.backends.stablehlo.runtime.iree import compile_module

        return compile_module(module, options)


class XlaBackend:
    name = "xla"

    def get_target(self, options: TargetOptions) -> Target:
        return create_target(for_iree=False, composites=options.composites)

    def compile_module(self, module: Module, options: TargetOptions) -> Executable:
        from bridge.backends.stablehlo.runtime.xla import compile_module

        return compile_module(module, options)


BACKENDS: tuple[Backend, ...] = (IreeBackend(), XlaBackend())
FILE_FORMATS: tuple[FileFormat, ...] = (StableHloFormat(), IreeFormat(), VmfbFormat())
