"""Prunes a symbol to the nodes that its outputs need, and validates them before translation.

Three converter traits apply here: `inference_input_count`, the number of leading inputs that
inference reads; `parameters`, the operand indices of the weights; and `subgraph_bindings`, which
`ops/control_flow.py` describes.
"""

from collections.abc import Collection, Sequence

from bridge.common import limits
from bridge.common.errors import BridgeError, SourceLocation
from bridge.common.frontend.registry import Converter
from bridge.mxnet.graph.nodes import SourceGraph, SourceNode, Subgraph
from bridge.mxnet.reader.attributes import parse_attributes
from bridge.mxnet.reader.symbol import Entry, SymbolGraph
from bridge.mxnet.registry import registry

# A variable is still a parameter after these operators, with which Gluon packs an RNN's weights.
_REPACKING_OPS = frozenset(
    {
        *("Reshape", "reshape", "_np_reshape", "_npx_reshape", "_rnn_param_concat", "Concat"),
        *("_npi_concatenate", "_npi_rnn_param_concat", "Cast", "amp_cast", "BlockGrad", "_copy"),
    }
)


def build_source_graph(
    symbol: SymbolGraph, outputs: Sequence[Entry], boundary: Collection[Entry]
) -> SourceGraph:
    """Extract the graph that computes `outputs` from variables and the tensors of `boundary`."""
    unsupported: list[SourceLocation] = []
    graph = _prune_graph(symbol, outputs, boundary, unsupported)
    limits.check_limit("the number of nodes", graph.node_count, limits.MAX_NODES)
    if unsupported:
        raise registry.create_unsupported_error(reversed(unsupported))
    _resolve_nodes(graph)
    return graph


def _prune_graph(
    symbol: SymbolGraph,
    outputs: Sequence[Entry],
    boundary: Collection[Entry],
    unsupported: list[SourceLocation],
) -> SourceGraph:
    graph = SourceGraph(symbol, outputs)
    live_indices = {entry[0] for entry in outputs if entry not in boundary}
    converters: dict[str, Converter | None] = {}
    for index in reversed(range(len(symbol.nodes))):
        symbol_node = symbol.nodes[index]
        op = symbol_node.op
        if index not in live_indices or op == "null":
            continue
        node = SourceNode(index, symbol_node.source, symbol_node.inputs)
        if op not in converters:
            converters[op] = registry.find(op)
        if converter := converters[op]:
            node.converter = converter
            node.inputs = node.inputs[: converter.traits.get("inference_input_count")]
            if symbol_node.subgraphs:
                node.subgraphs = [
                    Subgraph(_prune_graph(body, body.heads, (), unsupported))
                    for body in symbol_node.subgraphs
                ]
                graph.node_count += sum(subgraph.graph.node_count for subgraph in node.subgraphs)
        else:
            unsupported.append(node.source)
        live_indices.update([entry[0] for entry in node.inputs if entry not in boundary])
        graph.nodes.append(node)
    graph.nodes.reverse()
    graph.variables = [index for index in symbol.variables if index in live_indices]
    graph.node_count += len(live_indices)
    return graph


def _resolve_nodes(graph: SourceGraph) -> None:
    """Parse each node's attributes, bind its subgraphs, and fill `graph.parameters`."""
    symbol_nodes, parameters = graph.symbol.nodes, graph.parameters
    for node in reversed(graph.nodes):
        traits, inputs = node.converter.traits, node.inputs
        try:
            node.keywords = parse_attributes(node.converter, symbol_nodes[node.index].attrs)
            has_subgraphs = node.subgraphs or "subgraph_bindings" in traits
            slots = _bind_subgraphs(node) if has_subgraphs else traits.get("parameters", ())
        except BridgeError as error:
            raise error.add_source(node.source) from None
        if node.index in parameters and node.source.op in _REPACKING_OPS:
            slots = range(len(inputs))
        for slot in slots:
            if slot < len(inputs):
                parameters.add(inputs[slot][0])


def _bind_subgraphs(node: SourceNode) -> list[int]:
    """Bind subgraph variables to operands. Return the indices of the operands used as weights."""
    get_bindings = node.converter.traits.get("subgraph_bindings")
    bindings = get_bindings(node.keywords) if get_bindings else []
    variable_counts = [len(subgraph.graph.symbol.variables) for subgraph in node.subgraphs]
    if variable_counts != [len(indices) for indices in bindings] or not all(
        0 <= index < len(node.inputs) for indices in bindings for index in indices
    ):
        raise BridgeError(
            f"the subgraphs do not match the node's {len(node.inputs)} inputs. "
            "Export the model again."
        )
    node.subgraphs = [
        Subgraph(subgraph.graph, indices) for subgraph, indices in zip(node.subgraphs, bindings)
    ]
    slots = []
    for body, operand_indices in node.subgraphs:
        _resolve_nodes(body)
        pairs = zip(body.symbol.variables, operand_indices)
        slots += [slot for variable, slot in pairs if variable in body.parameters]
    return slots
