"""The TVM back end. Importing this module does not load TVM."""

from bridge.backends.protocol import Backend, Executable, Target
from bridge.backends.relax.legalization import RUNTIME_TARGET
from bridge.backends.relax.runtime import client
from bridge.common.ir.graph import Module
from bridge.common.options import TargetOptions


class TvmBackend:
    name = "tvm"

    def get_target(self, options: TargetOptions) -> Target:
        return RUNTIME_TARGET

    def compile_module(self, module: Module, options: TargetOptions) -> Executable:
        return client.compile_module(module, options)


BACKENDS: tuple[Backend, ...] = (TvmBackend(),)
