"""The NumPy back end: the reference interpreter, with its constants computed once."""

from bridge.backends.constants import partition_by_budget
from bridge.backends.protocol import AssertionMode, Backend, Executable, Target
from bridge.common.errors import BridgeError
from bridge.common.ir.graph import Graph, Module
from bridge.common.ir.interpreter import Interpreter
from bridge.common.ir.op import OPS
from bridge.common.options import TargetOptions


class NumpyBackend:
    name = "numpy"

    def get_target(self, options: TargetOptions) -> Target:
        return Target("NumPy", AssertionMode.RAISE, legal_ops=OPS.values())

    def compile_module(self, module: Module, options: TargetOptions) -> Executable:
        if options.device != "cpu":
            raise BridgeError(
                f"the numpy back end runs only on the CPU, but device={options.device!r}; "
                "choose another back end for CUDA."
            )
        graph = module.graph
        precomputed_nodes, runtime_nodes = partition_by_budget(module)
        runtime_graph = Graph(graph.parameters, runtime_nodes, graph.results, graph.defines)
        arrays = Interpreter().call(Graph((), precomputed_nodes, runtime_graph.captures), ())
        constants = dict(zip(runtime_graph.captures, arrays))
        return lambda arguments: Interpreter(constants).call(runtime_graph, arguments)


BACKENDS: tuple[Backend, ...] = (NumpyBackend(),)
