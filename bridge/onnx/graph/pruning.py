"""Validation of a graph before translation, and selection of the nodes that its outputs need."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from bridge.common import limits
from bridge.common.errors import BridgeError, SourceLocation
from bridge.common.frontend.registry import Converter
from bridge.common.topological_sort import create_cycle_error, sort_topologically
from bridge.onnx.graph.nodes import SourceGraph, SourceNode
from bridge.onnx.reader.tensors import get_initializers
from bridge.onnx.registry import MAX_OPSET, get_operator_name, registry

type Opsets = Mapping[str, int]  # version by domain; "" is ai.onnx
type FunctionKey = tuple[str, str]  # operator name and overload

_INLINED_NODE_COUNT = "the number of nodes, with functions expanded,"
_NESTING_DEPTH = "the nesting of functions and subgraphs"


class GraphPruner:
    """Builds the `SourceGraph` of a model, and of each subgraph and function that it reaches."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self._opsets = ({} if model.ir_version > 2 else {"": 1}) | _read_opsets(model.opset_import)
        self._functions = {
            (get_operator_name(function.domain, function.name), function.overload): function
            for function in model.functions
        }
        self._function_graphs: dict[FunctionKey, SourceGraph | None] = {}  # None while in progress
        self._unsupported_nodes: list[SourceLocation] = []
        self._stored_node_count = 0  # in the graphs and functions visited so far

    def prune_main_graph(self, inputs: Sequence[str], outputs: Sequence[str]) -> SourceGraph:
        """Return the part of the model's graph between the tensors `inputs` and `outputs`."""
        message = self._model.graph
        graph = SourceGraph(message, inputs, outputs)
        self._collect_live_nodes(graph, get_initializers(message), self._opsets, 0)
        _reject_free_names(graph)
        if self._unsupported_nodes:
            raise registry.create_unsupported_error(self._unsupported_nodes)
        return graph

    def _collect_live_nodes(
        self, graph: SourceGraph, initializers: Mapping[str, Any], opsets: Opsets, depth: int
    ) -> None:
        limits.check_limit(_NESTING_DEPTH, depth, limits.MAX_NESTING)
        messages = graph.message.node
        limits.check_limit("the number of nodes", len(messages), limits.MAX_NODES)
        self._stored_node_count += len(messages)
        nodes = [SourceNode(message) for message in messages]
        input_names = set(graph.inputs)
        producers = _index_producers(nodes, initializers)
        for name in input_names:  # `inputs=` may name the output of a node
            producers.pop(name, None)
        live_nodes: set[SourceNode] = set()
        converter_cache: dict[str, Converter | None] = {}
        pending: list[tuple[Sequence[str], SourceLocation | None]] = [(graph.outputs, None)]
        while pending:
            names, consumer = pending.pop()
            for name in names:
                if node := producers.get(name):
                    if node not in live_nodes:
                        live_nodes.add(node)
                        self._resolve_node(node, graph, converter_cache, opsets, depth)
                        pending.append((node.dependencies, node.location))
                elif name in input_names:
                    graph.live_inputs.add(name)
                elif name in initializers:
                    graph.initializers[name] = initializers[name]
                elif name or not consumer:
                    graph.free_names.setdefault(name, consumer)
        graph.inlined_node_count += len(live_nodes)
        max_node_count = limits.get_max_expanded_nodes(self._stored_node_count)
        limits.check_limit(_INLINED_NODE_COUNT, graph.inlined_node_count, max_node_count)
        limits.check_limit(_NESTING_DEPTH, graph.nesting_depth, limits.MAX_NESTING)
        graph.nodes = _sort_nodes([node for node in nodes if node in live_nodes], producers)

    def _resolve_node(
        self,
        node: SourceNode,
        graph: SourceGraph,
        converter_cache: dict[str, Converter | None],
        opsets: Opsets,
        depth: int,
    ) -> None:
        """Find the converter or local function of `node`, and prune its subgraphs."""
        op, message = node.location.op, node.message
        nested_graphs = []
        try:
            if op not in converter_cache:
                converter_cache[op] = registry.find(op, _get_version(message.domain, opsets))
            if converter := converter_cache[op]:
                node.callee = converter
            elif (op, message.overload) in self._functions:
                node.callee = self._prune_function((op, message.overload), depth + 1)
                nested_graphs.append(node.callee)
            else:
                self._unsupported_nodes.append(node.location)
            for attribute in message.attribute or ():
                if attribute.HasField("g"):
                    subgraph = self._prune_subgraph(attribute.g, opsets, depth + 1)
                    node.subgraphs = {**(node.subgraphs or {}), attribute.name: subgraph}
                    node.dependencies = [*node.dependencies, *subgraph.free_names]
                    nested_graphs.append(subgraph)
        except BridgeError as error:
            raise error.add_source(node.location) from None
        for nested_graph in nested_graphs:
            graph.inlined_node_count += nested_graph.inlined_node_count
            graph.nesting_depth = max(graph.nesting_depth, nested_graph.nesting_depth + 1)

    def _prune_subgraph(self, message: Any, opsets: Opsets, depth: int) -> SourceGraph:
        initializers = get_initializers(message)
        inputs = [value.name for value in message.input if value.name not in initializers]
        graph = SourceGraph(message, inputs, [value.name for value in message.output])
        self._collect_live_nodes(graph, initializers, opsets, depth)
        return graph

    def _prune_function(self, key: FunctionKey, depth: int) -> SourceGraph:
        if key not in self._function_graphs:
            self._function_graphs[key] = None
            function = self._functions[key]
            graph = SourceGraph(function, function.input[:], function.output[:])
            opsets = self._opsets | _read_opsets(function.opset_import)
            self._collect_live_nodes(graph, {}, opsets, depth)
            _reject_free_names(graph)
            self._function_graphs[key] = graph
        if (function_graph := self._function_graphs[key]) is None:
            raise BridgeError(
                f"the local function {key[0]!r} calls itself, in a cycle of unbounded recursion. "
                "Export the model again."
            )
        return function_graph


def _read_opsets(opset_imports: Iterable[Any]) -> dict[str, int]:
    versions = {
        "" if entry.domain == "ai.onnx" else entry.domain: entry.version for entry in opset_imports
    }
    if not 1 <= versions.get("", 1) <= MAX_OPSET:
        raise BridgeError(
            f"the model uses ONNX opset {versions['']}, but only opsets 1 to {MAX_OPSET} are "
            "supported. Export the model with one of those, or upgrade model-bridge."
        )
    return versions


def _get_version(domain: str, opsets: Opsets) -> int:
    if domain not in ("", "ai.onnx"):
        return opsets.get(domain, 1)
    if "" not in opsets:
        raise BridgeError(
            "the model imports no opset for ai.onnx, so its operators are undefined. "
            "The file may be truncated; export or download it again."
        )
    return opsets[""]


def _index_producers(
    nodes: Iterable[SourceNode], initializer_names: Collection[str]
) -> dict[str, SourceNode]:
    producers: dict[str, SourceNode] = {}
    for node in nodes:
        for name in node.outputs:
            if name in producers or name in initializer_names:
                raise BridgeError(
                    f"output {name!r} is also defined elsewhere in the graph. "
                    "Give each tensor a unique name."
                ).add_source(node.location)
            if name:
                producers[name] = node
    return producers


def _reject_free_names(graph: SourceGraph) -> None:
    for name, consumer in graph.free_names.items():
        raise BridgeError(
            f"{'the node reads' if consumer else 'the graph returns'} {name!r}, which no node, "
            "input or initializer defines. Restore the missing node, or name the tensor in inputs=."
        ).add_source(consumer)


def _sort_nodes(
    nodes: Sequence[SourceNode], producers: Mapping[str, SourceNode]
) -> list[SourceNode]:
    """Order each node after its producers, and otherwise as in the file."""

    def get_producers(node: SourceNode) -> list[SourceNode]:
        return [producers[name] for name in node.dependencies if name in producers]

    def create_error(cycle: Sequence[SourceNode]) -> BridgeError:
        name = next(name for name in cycle[-1].dependencies if producers.get(name) is cycle[0])
        return create_cycle_error([node.location for node in cycle], name)

    return sort_topologically(nodes, get_producers, create_error)
