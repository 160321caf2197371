"""Running a model on a compiler that needs static shapes.

The model is specialized for each input shape, and partitioned into stages at each data-dependent
dimension: one compiled program computes the dimension, and the next is compiled for its value.
The host interprets a branch or loop whose shapes vary. Only the compiled stages compute tensors.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from bridge.backends.legalization.specialization import specialize_module
from bridge.backends.protocol import Executable
from bridge.backends.stablehlo.legalization import decompose_data_dependent_ops
from bridge.backends.stablehlo.weights import separate_weights
from bridge.common import ops
from bridge.common.dims import Shape, Symbol, collect_symbols
from bridge.common.ir.builder import Builder, collect_used_symbols
from bridge.common.ir.builtin_ops import make_object_array
from bridge.common.ir.dtypes import INT64, Array
from bridge.common.ir.graph import Graph, Module, Node, Value
from bridge.common.ir.interpreter import Interpreter, collect_ancestors, evaluate_constant
from bridge.common.ir.op import Op
from bridge.common.ir.types import TensorType
from bridge.common.passes.rebuilder import Rebuilder

type Compiler = Callable[[Module], Executable]

CACHED_SHAPES = 64
# Their dimension attributes can be runtime values, unless a type contains them too.
_DYNAMIC_ATTRIBUTE_OPS = (ops.Slice, ops.UpdateSlice, ops.DimsToTensor, ops.AssertSize, ops.Loop)


def compile_per_shape(
    module: Module, composites: bool, compile: Compiler, upload: Callable[[Array], Any]
) -> Executable:
    """Compile `module` lazily for each input shape.

    `compile` receives static modules, whose weights are arguments that `upload` put on the device.
    """
    input_count = len(module.input_names)
    module, weights = _lift_weights_to_inputs(decompose_data_dependent_ops(module, composites))
    buffers = [upload(evaluate_constant(weight)) for weight in weights]
    symbol_axes = {
        symbol: (position, axis)
        for position, value in enumerate(module.graph.parameters)
        for symbol, _, axis in value.iter_symbol_locations()
    }

    @lru_cache(CACHED_SHAPES)
    def partition_for_dims(dim_values: tuple[int, ...]) -> tuple[Graph, dict[Value, Any]]:
        bindings = dict(zip(symbol_axes, dim_values))
        graph = (specialize_module(module, bindings) if bindings else module).graph
        inputs, stored = graph.parameters[:input_count], graph.parameters[input_count:]
        partitioner = _Partitioner(graph, compile)
        partitioned = partitioner.partition_graph(Graph(inputs, graph.nodes, graph.results))
        if partitioned.nodes and isinstance(first := partitioned.nodes[0].op, _Stage):
            first.program(())
        constants = {v: evaluate_constant(v) for v in partitioned.captures if v.is_constant}
        return partitioned, constants | dict(zip(stored, buffers))

    def run(arguments: list[Any]) -> list[Any]:
        dim_values = tuple(arguments[i].shape[axis] for i, axis in symbol_axes.values())
        graph, constants = partition_for_dims(dim_values)
        return Interpreter(constants).call(graph, arguments)

    if not symbol_axes:
        partition_for_dims(())
    return run


def _lift_weights_to_inputs(module: Module) -> tuple[Module, list[Value]]:
    """Return a module whose stored weights follow its inputs, and those weights."""
    graph, inline, stored = separate_weights(module.graph)
    rebuilder = Rebuilder()
    with Builder(checks=False) as builder:
        rebuilder.copy_parameters(builder, graph)
        inputs = list(builder.parameters)
        rebuilder.values = {value: ops.constant(evaluate_constant(value)) for value in inline}
        rebuilder.values |= {value: builder.add_parameter(value.type) for value in stored.values()}
        graph = builder.finish(rebuilder.inline(graph, inputs))
    return module._replace(graph=graph), list(stored.values())


class _Stage(Op, abstract=True):
    """A subgraph that is compiled once for each value of its `static_dims`."""

    name = "stage"

    program: Callable[[Shape], Executable]
    static_dims: Shape
    runtime_dims: Shape  # passed as scalars after the operands

    def evaluate(self, *arrays: Any) -> tuple[Any, ...]:
        dim_values = [np.array(dim, INT64) for dim in self.runtime_dims]
        return tuple(self.program(self.static_dims)([*arrays, *dim_values]))


class _Partitioner:
    def __init__(self, graph: Graph, compile: Compiler) -> None:
        self.compile = compile
        self.shape_symbols: set[Symbol] = set()  # the symbols that a static program must know
        for node in graph.walk():
            regions = node.op.regions
            values = [*node.results, *(v for region in regions for v in region.parameters)]
            self.shape_symbols |= collect_symbols(value.type for value in values)
            if not isinstance(node.op, _DYNAMIC_ATTRIBUTE_OPS):
                self.shape_symbols |= node.op.symbols

    def partition_graph(self, graph: Graph) -> Graph:
        """Partition `graph` into stages and the control flow that the host interprets."""
        nodes: list[Node] = []
        group: list[Node] = []
        pending_symbols: set[Symbol] = set()
        for node in graph.nodes:
            if node.results and node.results[0].is_constant:
                continue
            is_interpreted = self._has_dynamic_shapes(node)
            if is_interpreted or (
                pending_symbols and not pending_symbols.isdisjoint(collect_used_symbols(node))
            ):
                nodes += self._create_stage(group, graph)
                group, pending_symbols = [], set()
            if is_interpreted:
                nodes.append(self._partition_regions(node))
            else:
                group.append(node)
                pending_symbols |= self.shape_symbols.intersection(node.defines)
        nodes += self._create_stage(group, graph)
        return Graph(graph.parameters, nodes, graph.results, graph.defines)

    def _has_dynamic_shapes(self, node: Node) -> bool:
        return any(
            node.defines
            or not self.shape_symbols.isdisjoint(region.local_symbols)
            or any(map(self._has_dynamic_shapes, region.nodes))
            for region in node.op.regions
        )

    def _partition_regions(self, node: Node) -> Node:
        attributes = {
            name: self.partition_graph(item) if isinstance(item, Graph) else item
            for name, item in vars(node.op).items()
        }
        return _create_node(
            type(node.op)(**attributes), node.operands, node.results, node.defines, node
        )

    def _create_stage(self, group: list[Node], graph: Graph) -> list[Node]:
        if not group:
            return []
        subgraph = Graph((), group, ())
        results = [
            value
            for node in group
            for value in node.results
            if node.defines or graph.uses[value] > subgraph.uses[value]
        ]
        operands = [value for value in subgraph.captures if not value.is_constant]
        constants = collect_ancestors(value for value in subgraph.captures if value.is_constant)
        used_symbols = collect_symbols(value.type for value in operands).union(
            *map(collect_used_symbols, group)
        )
        outer_symbols = sorted(
            used_symbols - subgraph.local_symbols, key=lambda symbol: symbol.order
        )
        static_dims = tuple(symbol for symbol in outer_symbols if symbol in self.shape_symbols)
        runtime_dims = tuple(symbol for symbol in outer_symbols if symbol not in self.shape_symbols)
        body = Graph(operands, constants + group, results)

        @lru_cache(CACHED_SHAPES)
        def compile_stage(dim_values: Shape) -> Executable:
            rebuilder = Rebuilder(dict(zip(static_dims, dim_values)))
            module = _create_static_module(body, rebuilder, runtime_dims)
            return self.compile(module) if results else lambda arguments: []

        stage = _Stage(program=compile_stage, static_dims=static_dims, runtime_dims=runtime_dims)
        # The host checks the dimensions that it knows before compiling for them.
        checks = [
            n for n in group if type(n.op) is ops.AssertSize and n.op.symbols <= {*outer_symbols}
        ]
        return [*checks, _create_node(stage, operands, results, subgraph.local_symbols)]


def _create_node(
    op: Op,
    operands: Sequence[Value],
    results: Sequence[Value],
    defines: Iterable[Symbol],
    original: Node | None = None,
) -> Node:
    node = Node(op, tuple(operands), original.source if original else None, tuple(defines))
    node.results = tuple(results)
    return node


def _create_static_module(
    body: Graph, rebuilder: Rebuilder, runtime_dims: Sequence[Symbol]
) -> Module:
    with Builder(checks=False) as builder:
        arguments = [
            builder.add_parameter(rebuilder.substitute_type(value.type))
            for value in body.parameters
        ]
        for symbol in runtime_dims:
            builder.add_parameter(TensorType(INT64, ())).symbolic_value = make_object_array(
                [symbol], ()
            )
        builder.defines += runtime_dims
        graph = builder.finish(rebuilder.inline(body, arguments))
    inputs, outputs = (tuple(map(str, range(len(v)))) for v in (graph.parameters, graph.results))
    return Module(graph, inputs, outputs, checked=False)
