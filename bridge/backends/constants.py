"""Selection of the constant expressions to precompute, and streaming of their results."""

from collections.abc import Callable, Iterator

import numpy as np

from bridge.common import ops
from bridge.common.ir.graph import Graph, Module, Node, Value
from bridge.common.ir.interpreter import evaluate_constant, get_max_cost_bytes
from bridge.common.ir.weights import CHUNK_BYTES, Weight, get_raw_bytes

_MAX_COST = 64  # of one stored expression, each of which is evaluated from its weights
_MIN_OPERAND_BYTES = 1 << 12
_MAX_OPERAND_BYTES = 96 << 20  # of the operands that one operation holds in memory


def estimate_stored_cost(
    node: Node,
    operand_cost: int,
    count_bytes: Callable[[Value], int] = lambda value: value.nbytes,
    max_growth_bytes: int = 0,
) -> int | None:
    """Return the cost of storing the results of a constant `node`, or None to keep it a node.

    It stays a node if its results outgrow its operands by more than `max_growth_bytes`, if the
    expression is expensive, or if evaluating it needs too much memory.
    """
    operand_bytes = sum(map(count_bytes, set(node.operands)))
    if not node.op.folds or sum(map(count_bytes, node.results)) > operand_bytes + max_growth_bytes:
        return None
    cost = _estimate_cost(node) + operand_cost
    return cost if cost <= _MAX_COST and _can_fit_in_memory(node) else None


def remove_stored_constants(graph: Graph) -> Graph:
    """Return `graph` without the nodes that `estimate_stored_cost` accepts. It captures them."""
    costs: dict[Value, int] = {}
    nodes = []
    for node in graph.nodes:
        cost = None
        if type(node.op) is ops.Constant:
            cost = 0
        elif _is_constant(node) and all(value in costs for value in node.operands):
            cost = estimate_stored_cost(node, sum(costs[value] for value in node.operands))
        if cost is None:
            nodes.append(node)
        else:
            costs.update(dict.fromkeys(node.results, cost))
    return Graph(graph.parameters, nodes, graph.results, graph.defines)


def remove_all_constants(graph: Graph) -> Graph:
    """Return `graph` without its constant nodes. It captures their results."""
    nodes = [node for node in graph.nodes if node.op.asserts or not _is_constant(node)]
    return Graph(graph.parameters, nodes, graph.results, graph.defines)


def partition_by_budget(module: Module) -> tuple[list[Node], list[Node]]:
    """Return the constant nodes that fit the interpreter's cost budget, and all other nodes."""
    budget = get_max_cost_bytes(sum(weight.nbytes for weight in module.weights))
    precomputed_values: set[Value] = set()
    precomputed_nodes, runtime_nodes = [], []
    for node in module.graph.nodes:
        if _is_constant(node) and precomputed_values.issuperset(node.operands):
            cost = 0 if node.results[0].weight else node.cost_bytes
            if cost <= budget:
                budget -= cost
                precomputed_values.update(node.results)
                precomputed_nodes.append(node)
                continue
        runtime_nodes.append(node)
    return precomputed_nodes, runtime_nodes


def _is_constant(node: Node) -> bool:
    return bool(node.results) and node.results[0].is_constant


def _count_operand_bytes(node: Node) -> int:
    return sum(value.nbytes for value in set(node.operands))


def _estimate_cost(node: Node) -> int:
    """Estimate the cost of a constant node, in passes over its operands."""
    return max(1, node.cost_bytes // max(_count_operand_bytes(node), _MIN_OPERAND_BYTES))


def _can_fit_in_memory(node: Node) -> bool:
    """Whether a constant node's result can be written within `_MAX_OPERAND_BYTES` of memory."""
    return (
        _count_operand_bytes(node) <= _MAX_OPERAND_BYTES
        or find_streamed_weight(node.results[0]) is not None
    )


def find_streamed_weight(value: Value) -> Weight | None:
    """Return the weight whose bytes are identical to those of the constant `value`, if any."""
    while value.node and type(value.node.op) is ops.Reshape:
        value = value.node.operands[0]
    return value.weight


def iter_chunks(value: Value) -> Iterator[memoryview]:
    """Yield the bytes of the constant `value`. Each chunk is valid until the next is read."""
    if weight := find_streamed_weight(value):
        yield from weight.iter_chunks()
        return
    # A transpose is a view, and is copied only a few rows at a time.
    array = np.atleast_1d(evaluate_constant(value))
    rows = CHUNK_BYTES * len(array) // max(array.nbytes, 1) // 4 * 4 + 4  # whole packed bytes
    for start in range(0, len(array), rows):
        yield get_raw_bytes(array[start : start + rows])
