"""The ONNX file format and the ONNX Runtime back end."""

from pathlib import Path

from bridge.backends.onnx import writer
from bridge.backends.protocol import Backend, Executable, FileFormat, Target
from bridge.common.io.atomic_output import AtomicOutput
from bridge.common.ir.graph import Module
from bridge.common.options import TargetOptions


class OnnxFormat:
    name = "onnx"

    def write_module(
        self, module: Module, path: Path, output: AtomicOutput, options: TargetOptions
    ) -> list[str]:
        return writer.write_model(module, path, output, options)


class OnnxRuntimeBackend:
    name = "onnxruntime"

    def get_target(self, options: TargetOptions) -> Target:
        from bridge.backends.onnx.legalization import TARGET

        return TARGET

    def compile_module(self, module: Module, options: TargetOptions) -> Executable:
        from bridge.backends.onnx.runtime.session import compile_module

        return compile_module(module, options)


BACKENDS: tuple[Backend, ...] = (OnnxRuntimeBackend(),)
FILE_FORMATS: tuple[FileFormat, ...] = (OnnxFormat(),)
