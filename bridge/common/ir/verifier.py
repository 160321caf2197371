"""Checks that a module is well formed, for tests and for passes under development."""

from bridge.common.dims import Symbol, collect_symbols, is_proven_le
from bridge.common.errors import InternalError
from bridge.common.ir.builder import Builder, collect_used_symbols
from bridge.common.ir.graph import Graph, Module, Node, Value
from bridge.common.ir.types import TensorType, as_type_list


def verify_module(module: Module) -> None:
    """Raise `InternalError` unless `module` is in SSA form and its types match the type rules."""
    _check_graph(module.graph, set(), set())


def _check_graph(graph: Graph, values: set[Value], symbols: set[Symbol]) -> None:
    values, symbols = values | set(graph.parameters), symbols | set(graph.defines)
    visited: set[Node] = set()
    for node in graph.nodes:
        _expect(node not in visited, node, "appears twice")
        visited.add(node)
        for region in node.op.regions:
            _check_graph(region, values, symbols)
        _expect(values.issuperset(node.operands), node, "uses a value that is not in scope")
        _expect(values.isdisjoint(node.results), node, "defines a value again")
        _expect(symbols.isdisjoint(node.defines), node, "defines a symbol again")
        values.update(node.results)
        symbols.update(node.defines)
        _expect(symbols >= collect_used_symbols(node), node, "uses a symbol that is not in scope")
        _check_types(node)
    if not values.issuperset(graph.results):
        raise InternalError("invalid IR: a graph's result is not in scope.")


def _check_types(node: Node) -> None:
    with Builder(conditional=True):
        inferred = node.op.infer(*[value.type for value in node.operands])
    types = as_type_list(inferred)
    _expect(len(types) == len(node.results), node, "has the wrong number of results")
    for expected, value in zip(types, node.results):
        is_consistent = type(expected) is type(value.type) and expected.dtype == value.dtype
        if is_consistent and isinstance(expected, TensorType):
            # Bounds tightened since the node was created may have simplified a dimension.
            is_consistent = expected.rank == value.rank and not any(
                is_proven_le(a + 1, b) or is_proven_le(b + 1, a)
                for a, b in zip(expected.shape, value.shape)
                if collect_symbols([b]).isdisjoint(node.defines)
            )
        _expect(is_consistent, node, f"has type {value} but its type rule gives {expected}")


def _expect(condition: bool, node: Node, violation: str) -> None:
    if not condition:
        raise InternalError(f"invalid IR: {node.op.name} {violation}.").add_source(node.source)
