"""Orders nodes topologically, and assigns each to its subgraph."""

from collections.abc import Callable, Iterable

from bridge.common.topological_sort import create_cycle_error, sort_topologically
from bridge.tf.graph.nodes import PARAMETER, Scope, SourceGraph, SourceNode


def sort_nodes(
    roots: Iterable[SourceNode], get_dependencies: Callable[[SourceNode], list[SourceNode]]
) -> list[SourceNode]:
    """Return `roots` and their transitive dependencies, each after its dependencies."""
    return sort_topologically(
        roots, get_dependencies, lambda cycle: create_cycle_error([node.source for node in cycle])
    )


def schedule_graph(graph: SourceGraph, outer_scope: Scope | None = None) -> list[SourceNode]:
    """Set the nodes of `graph` and its subgraphs. Return the nodes captured from `outer_scope`."""

    def get_dependencies(node: SourceNode) -> list[SourceNode]:
        if outer_scope is not None and node.scope <= outer_scope:
            return []
        dependencies = [producer for producer, _ in node.inputs] + node.controls
        if control_flow := node.control_flow:
            if control_flow.captures is None:
                control_flow.captures = [
                    capture
                    for subgraph in control_flow.subgraphs
                    for capture in schedule_graph(subgraph, node.scope)
                ]
            dependencies += control_flow.captures
        return dependencies

    roots = [node for node, _ in graph.results.values()] + graph.effects
    captures = []
    for node in sort_nodes(roots, get_dependencies):
        if outer_scope is not None and node.scope <= outer_scope:
            captures.append(node)
        elif node.op != PARAMETER:
            graph.nodes.append(node)
    return captures
