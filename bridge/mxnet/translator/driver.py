"""Runs the converters over a source graph and its subgraphs."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from bridge.common import limits, ops
from bridge.common.dims import Dim, Symbol
from bridge.common.errors import BridgeError
from bridge.common.frontend.module_builder import ModuleBuilder
from bridge.common.ir.builder import get_builder
from bridge.common.ir.graph import Value
from bridge.common.ir.weights import Weight
from bridge.mxnet.graph.nodes import SourceGraph, SourceNode, Subgraph
from bridge.mxnet.reader.symbol import Entry, SymbolGraph
from bridge.mxnet.shape_semantics import has_numpy_semantics

type UnknownDim = tuple[SourceNode, int]  # an axis that a `shape` attribute leaves unspecified

_OPS_WITH_UNKNOWN_DIMS = frozenset(
    {
        *("_zeros", "_ones", "_full", "_zeros_without_dtype", "_npi_zeros", "_npi_ones"),
        *("_random_normal", "_random_uniform"),
    }
)


class ValueMap(dict[Entry, Value]):
    """The IR value of each tensor of a graph. A weight becomes a constant when first read."""

    def __init__(self, symbol: SymbolGraph, weights: Mapping[Entry, Weight]) -> None:
        self.symbol, self.weights = symbol, weights

    def __missing__(self, entry: Entry) -> Value:
        if entry not in self.weights:
            raise BridgeError(
                f"output {entry[1]} of {self.symbol.nodes[entry[0]].source} is needed, but that "
                "node has no such output at inference. Select an earlier tensor with outputs=."
            )
        value = self[entry] = ops.constant(self.weights[entry])
        return value


class Translator:
    """An unknown dimension that is not in `inferred_dims` gets a symbol in `unresolved_dims`."""

    def __init__(self, builder: ModuleBuilder, inferred_dims: Mapping[UnknownDim, Dim]) -> None:
        self.builder, self.inferred_dims = builder, inferred_dims
        self.unresolved_dims: dict[UnknownDim, Symbol] = {}
        self.current_node: SourceNode | None = None  # in the top-level graph
        self.node_count = 0

    def translate_graph(self, graph: SourceGraph, values: ValueMap) -> list[Value]:
        builder = get_builder()
        outer_source, is_top_level = builder.source, self.current_node is None
        is_traced = is_top_level and self.builder.options.trace
        for node in graph.nodes:
            builder.source = node.source
            self.node_count += 1
            if is_top_level:
                self.current_node = node
            operands: list[Any] = [values[entry] for entry in node.inputs]
            keywords = node.keywords
            if node.subgraphs:
                operands[:0] = [partial(self._inline_subgraph, body) for body in node.subgraphs]
            elif not operands and node.source.op in _OPS_WITH_UNKNOWN_DIMS and "shape" in keywords:
                keywords = {**keywords, "shape": self._fill_unknown_dims(node, keywords["shape"])}
            results = node.converter(operands, keywords)
            for index, result in enumerate(results):
                values.setdefault((node.index, index), result)
            if is_traced:
                self.builder.record(results)
        builder.source = outer_source
        return [values[entry] for entry in graph.outputs]

    def _inline_subgraph(self, subgraph: Subgraph, operands: Sequence[Value]) -> list[Value]:
        # A loop body is retraced until its shapes reach a fixed point, so count here too.
        limits.check_limit("the number of nodes translated", self.node_count, 2 * limits.MAX_NODES)
        graph, operand_indices = subgraph
        values = ValueMap(graph.symbol, {})
        for variable, index in zip(graph.symbol.variables, operand_indices):
            values[variable, 0] = operands[index]
        return self.translate_graph(graph, values)

    def _fill_unknown_dims(
        self, node: SourceNode, shape: Sequence[int] | None
    ) -> tuple[Dim, ...] | None:
        if shape is None:
            return None
        unknown = -1 if has_numpy_semantics() else 0
        return tuple(
            self._resolve_dim((node, axis)) if dim == unknown else dim
            for axis, dim in enumerate(shape)
        )

    def _resolve_dim(self, key: UnknownDim) -> Dim:
        if key in self.inferred_dims:
            return self.inferred_dims[key]
        return self.unresolved_dims.setdefault(key, Symbol(f"?{len(self.unresolved_dims)}"))
