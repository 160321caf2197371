"""Recovers structured loops and branches from TF1's Enter, Switch, Merge and Exit nodes.

Each output of a Switch adds the marker (predicate, port) to the scope of its users. A Merge of
values with different markers becomes a branch, and a frame becomes a loop.
"""

from collections.abc import Hashable, Sequence
from typing import Any

from bridge.common import limits
from bridge.common.errors import BridgeError
from bridge.tf.graph.nodes import (
    ENTERS,
    EXITS,
    MERGE_INDEX,
    MERGES,
    NEXT_ITERATIONS,
    PARAMETER,
    SWITCHES,
    Branch,
    Edge,
    Loop,
    Scope,
    SourceGraph,
    SourceNode,
    find_origin,
)
from bridge.tf.graph.scheduler import sort_nodes
from bridge.tf.reader.function_library import NESTING_LIMIT

_EXPORT_HINT = "The graph was probably edited; export it again."


def get_branch_marker(switch: SourceNode) -> tuple[Edge, int]:
    return find_origin(switch.inputs[1]), switch.port


def rebuild_control_flow(nodes: Sequence[SourceNode]) -> None:
    """Rewrite TF1 loops and branches in place, as nodes with `control_flow`."""
    flow_ops = SWITCHES | MERGES | ENTERS | EXITS
    if any(node.op in flow_ops for node in nodes):
        builder = _ControlFlowBuilder()
        for node in sort_nodes(nodes, _get_forward_dependencies):
            try:
                builder.visit(node)
            except BridgeError as error:
                raise error.add_source(node.source) from None


def _get_forward_dependencies(node: SourceNode) -> list[SourceNode]:
    """Return the dependencies of `node`, except for a loop's back edges."""
    skipped = NEXT_ITERATIONS if node.op in MERGES else ()
    return [producer for producer, _ in node.inputs if producer.op not in skipped] + node.controls


class _ControlFlowBuilder:
    def __init__(self) -> None:
        self.position: dict[SourceNode, int] = {}
        # The loop node, by frame and by each of its Enter nodes.
        self.frames: dict[Hashable, SourceNode] = {}
        self.variables: dict[SourceNode, tuple[SourceNode, int]] = {}
        # The false output of a loop's Switch, with its LoopCond.
        self.loop_exits: dict[SourceNode, Edge] = {}
        self.branches: dict[Hashable, SourceNode] = {}
        self.branch_counts: dict[Edge, int] = {}  # the branch count of each _SwitchN selector

    def visit(self, node: SourceNode) -> None:
        self.position[node] = len(self.position)
        initial_scope = node.scope
        for producer in _get_forward_dependencies(node):
            if not producer.scope <= node.scope:
                node.scope = node.scope | producer.scope if node.scope else producer.scope
        if node.op in SWITCHES | MERGES | ENTERS | EXITS and len(node.inputs) <= (
            node.op in SWITCHES
        ):
            raise BridgeError(f"the node has too few inputs ({len(node.inputs)}). {_EXPORT_HINT}")
        if node.op in ENTERS:
            self._visit_enter(node)
        elif node.op in SWITCHES:
            self._visit_switch(node)
        elif node.op in EXITS:
            self._visit_exit(node)
        elif node.op in MERGES and any(s.op in NEXT_ITERATIONS for s, _ in node.inputs):
            self._visit_loop_merge(node)
        elif node.op in MERGES:
            self._visit_branch_merge(node, initial_scope)
        limits.check_limit(NESTING_LIMIT, len(node.scope), limits.MAX_NESTING)

    def _visit_enter(self, node: SourceNode) -> None:
        name = node.node_def.attr["frame_name"].s
        key = (node.name.removesuffix(node.node_def.name), name)  # each call has frames of its own
        if key not in self.frames:
            self.frames[key] = SourceNode(node.name.rpartition("/")[0] or node.name, "While")
            self.frames[key].control_flow = Loop()
        loop = self.frames[node] = self.frames[key]
        loop.scope |= node.scope
        loop.controls += node.controls
        node.scope |= {loop.control_flow}

    def _visit_loop_merge(self, merge: SourceNode) -> None:
        enters = [producer for producer, _ in merge.inputs if producer.op in ENTERS]
        back_edges = [edge for edge in merge.inputs if edge[0].op in NEXT_ITERATIONS]
        if len(enters) != 1 or len(merge.inputs) != 2 or merge.port:
            raise BridgeError(
                f"a loop's Merge must join an Enter and a NextIteration. {_EXPORT_HINT}"
            )
        node = self.frames[enters[0]]
        assert isinstance(node.control_flow, Loop)
        loop, key = node.control_flow, len(node.control_flow.variables)
        loop.variables[key], loop.body.results[key] = merge, back_edges[0]
        loop.initial[key] = enters[0].inputs[0]
        node.inputs.append(loop.initial[key])
        self.variables[merge] = node, key
        merge.op, merge.inputs, merge.controls = PARAMETER, [], []

    def _visit_switch(self, node: SourceNode) -> None:
        predicate = node.inputs[1]
        while predicate[0].op == "Identity" and predicate[0].inputs:
            predicate = predicate[0].inputs[0]
        if predicate[0].op == "LoopCond":
            if not node.port:
                self.loop_exits[node] = predicate
            node.forward(node.inputs[0])
            return
        node.scope |= {get_branch_marker(node)}
        if node.op == "_SwitchN":
            count = self.branch_counts[get_branch_marker(node)[0]] = node.node_def.attr[
                "num_outs"
            ].i
            limits.check_limit("the number of branches", count, limits.MAX_REGIONS)
            if node.port >= count:
                raise BridgeError(f"the node has no output {node.port}. {_EXPORT_HINT}")

    def _visit_exit(self, node: SourceNode) -> None:
        end = node.inputs[0][0]
        while end not in self.loop_exits and end.op == "Identity" and end.inputs:
            end = end.inputs[0][0]
        if end not in self.loop_exits or find_origin((end, 0))[0] not in self.variables:
            raise BridgeError(
                f"the Exit does not leave a loop through the Switch of a Merge. {_EXPORT_HINT}"
            )
        loop, key = self.variables[find_origin((end, 0))[0]]
        assert isinstance(loop.control_flow, Loop)
        loop.control_flow.condition.results[0] = self.loop_exits[end]
        loop.control_flow.used_variables.add(key)
        node.scope, node.controls = node.scope - {loop.control_flow}, []
        node.forward((loop, key))

    def _visit_branch_merge(self, node: SourceNode, initial_scope: Scope) -> None:
        candidates = [(edge, edge[0].scope) for edge in node.inputs]
        if node.port:
            for index, (_, scope) in enumerate(candidates):
                candidates[index] = (SourceNode(node.name, MERGE_INDEX, scope), 0), scope
                candidates[index][0][0].port = index
        live = [edge for edge, scope in candidates if _is_reachable(scope)] or [candidates[0][0]]
        common_scope = frozenset.intersection(*(producer.scope for producer, _ in live))
        node.scope = initial_scope.union(
            common_scope, *(control.scope for control in node.controls)
        )
        node.forward(self._select_live_edge(node, live, node.scope))

    def _select_live_edge(self, merge: SourceNode, candidates: list[Edge], scope: Scope) -> Edge:
        """Return the live edge among `candidates`, through a branch if that is data-dependent."""
        if len(candidates) == 1:
            return candidates[0]
        candidate_ports = [
            _get_predicate_ports(producer.scope - scope) for producer, _ in candidates
        ]
        predicates = {predicate for ports in candidate_ports for predicate in ports}
        if not predicates:
            raise BridgeError(
                "the inputs of the Merge are all computed, so TensorFlow may return any of them. "
                "Export the model with tf.cond instead."
            )
        predicate = min(
            predicates,
            key=lambda p: (sum(p not in ports for ports in candidate_ports), p[0].name, p[1]),
        )
        node = self._get_branch_node(merge, predicate, scope, candidates)
        assert node.control_flow
        key = len(node.control_flow.subgraphs[0].results)
        unmarked = [
            candidate
            for candidate, ports in zip(candidates, candidate_ports)
            if predicate not in ports
        ]
        for port, subgraph in enumerate(node.control_flow.subgraphs):
            marked = [
                candidate
                for candidate, ports in zip(candidates, candidate_ports)
                if ports.get(predicate) == port
            ]
            branch_scope = scope | {subgraph.marker}
            limits.check_limit(NESTING_LIMIT, len(branch_scope), limits.MAX_NESTING)
            # If no candidate is live, any will do: its Switch fails at run time.
            subgraph.results[key] = self._select_live_edge(
                merge, marked or unmarked or candidates[:1], branch_scope
            )
        return node, key

    def _get_branch_node(
        self, merge: SourceNode, predicate: Edge, scope: Scope, candidates: list[Edge]
    ) -> SourceNode:
        """Return the If node for `merge`. Merges of one `tf.cond` share a name scope and a node."""
        name = merge.name.rpartition("/")[0] or merge.name
        key = (predicate, scope, name)
        if key not in self.branches or self._has_dependency(candidates, self.branches[key]):
            node = self.branches[key] = SourceNode(name, "If", scope)
            subgraphs = [
                SourceGraph((predicate, port))
                for port in range(self.branch_counts.get(predicate, 2))
            ]
            node.control_flow, node.inputs = (
                Branch(subgraphs, is_indexed=predicate in self.branch_counts),
                [predicate],
            )
            self.position[node] = self.position[merge]
        return self.branches[key]

    def _has_dependency(self, candidates: list[Edge], branch: SourceNode) -> bool:
        """Whether any of `candidates` depends on a result of `branch`."""

        def get_dependencies(node: SourceNode) -> list[SourceNode]:
            if node is branch or self.position.get(node, len(self.position)) < start:
                return []
            subgraphs = node.control_flow.subgraphs if isinstance(node.control_flow, Branch) else ()
            return _get_forward_dependencies(node) + [
                s for subgraph in subgraphs for s, _ in subgraph.results.values()
            ]

        start = self.position[branch]
        return branch in sort_nodes((producer for producer, _ in candidates), get_dependencies)


def _get_predicate_ports(scope: Scope) -> dict[Any, int]:
    return dict(item for item in scope if type(item) is tuple)


def _is_reachable(scope: Scope) -> bool:
    """False if `scope` contains both sides of one predicate, so that its nodes are dead."""
    return len(_get_predicate_ports(scope)) == sum(type(item) is tuple for item in scope)
