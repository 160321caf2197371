"""Store-to-load forwarding: a read that must follow an assignment uses the assigned value.

The writes stay in the graph, so any remaining read counts as state between calls.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import pairwise

from bridge.common.frontend.registry import Converter
from bridge.tf.graph.nodes import (
    PASS_THROUGH,
    VARIABLES,
    Edge,
    SourceNode,
    find_origin,
    get_resource_id,
    get_unconditional_dependencies,
)
from bridge.tf.graph.scheduler import sort_nodes
from bridge.tf.unsupported import VARIABLE_WRITES

_ASSIGN = "AssignVariableOp"
_UPDATES = {"AssignAddVariableOp": "AddV2", "AssignSubVariableOp": "Sub"}
_READS = ("ReadVariableOp", "ResourceGather", "ResourceGatherNd", "VariableShape")
_MAX_ACCESS_COUNT = 4096  # each node has a bit mask over the accesses


def forward_stores(nodes: Sequence[SourceNode], assign_converter: Converter) -> None:
    """Rewrite `nodes` in place. A TF1 Assign whose result is forwarded gets `assign_converter`."""
    op_types = {node.op for node in nodes}
    if "Assign" in op_types:
        _forward_results(nodes, assign_converter)
    if _ASSIGN in op_types:
        _forward_reads(nodes)


def _forward_results(nodes: Sequence[SourceNode], assign_converter: Converter) -> None:
    """TF1's Assign returns a reference, which holds the value unless another node writes it."""
    writes = [node for node in nodes if node.op in VARIABLE_WRITES and node.inputs]
    targets = [find_origin(write.inputs[0])[0] for write in writes]
    if any(target.op not in VARIABLES for target in targets):  # one may be another's alias
        return
    counts = Counter(targets)
    for write, target in zip(writes, targets):
        if write.op == "Assign" and counts[target] == 1 and not write.scope:
            write.converter = assign_converter


def _forward_reads(nodes: Sequence[SourceNode]) -> None:
    users: dict[str, list[SourceNode]] = defaultdict(list)
    for node in nodes:
        for producer, _ in map(find_origin, () if node.op in PASS_THROUGH else node.inputs):
            if producer.op == "VarHandleOp":
                users[get_resource_id(producer)].append(node)
    groups = [group for group in users.values() if _is_forwardable(group)]
    accesses = [node for group in groups for node in group]
    if len(accesses) > _MAX_ACCESS_COUNT:
        return
    bits = {node: 1 << index for index, node in enumerate(accesses)}
    # The mask of the accesses that run no later than each node.
    ancestors: dict[SourceNode, int] = {}
    for node in sort_nodes(accesses, get_unconditional_dependencies):
        ancestors[node] = bits.get(node, 0)
        for dependency in get_unconditional_dependencies(node):
            ancestors[node] |= ancestors[dependency]

    for group in groups:
        writes = sorted((s for s in group if s.op not in _READS), key=lambda s: ancestors[s])
        if not all(ancestors[second] & bits[first] for first, second in pairwise(writes)):
            continue
        values = _compute_written_values(writes)
        for read in (node for node in group if node.op in _READS):
            write_count = sum(bool(ancestors[read] & bits[write]) for write in writes)
            is_ordered = write_count == len(writes) or ancestors[writes[write_count]] & bits[read]
            if is_ordered and (value := values[write_count]):
                read.inputs[0] = value


def _is_forwardable(users: list[SourceNode]) -> bool:
    """Whether a variable is assigned and read, and nothing changes it in a loop or a branch."""
    writes = [node for node in users if node.op not in _READS]
    return (
        len(writes) < len(users)
        and any(node.op == _ASSIGN for node in writes)
        and all(s.op in (_ASSIGN, *_UPDATES) and len(s.inputs) == 2 and not s.scope for s in writes)
    )


def _compute_written_values(writes: list[SourceNode]) -> list[Edge | None]:
    """Return the value before the writes and after each; None if it depends on an earlier call."""
    values: list[Edge | None] = [None]
    for write in writes:
        if write.op == _ASSIGN:
            values.append(write.inputs[1])
        elif previous := values[-1]:
            update = SourceNode(write.name, _UPDATES[write.op])
            update.inputs = [previous, write.inputs[1]]
            values.append((update, 0))
        else:
            values.append(None)
    return values
