"""Finding the values whose smallest magnitudes, and whose sign of zero, affect a result."""

from bridge.backends.op_table import OpTable, get_op_classes
from bridge.common import ops
from bridge.common.ir.graph import Graph, Node

_SINGULAR_OPERANDS = OpTable[tuple[int, ...]](
    {ops.log: (0,), ops.reciprocal: (0,), ops.pow_: (0,), ops.div: (1,), ops.atan2: (0, 1)}
)
_SCALING_OPS = get_op_classes(
    ops.neg, ops.mul, ops.div, ops.sqrt, ops.Cast, ops.Select, ops.clip, ops.maximum
)


def find_sensitive_nodes(graph: Graph) -> frozenset[Node]:
    """Return the nodes whose result reaches a function with a pole or a branch cut at 0."""
    sensitive: set[Node | None] = set()
    for node in reversed(list(graph.walk())):
        op, operands = node.op, node.operands
        sensitive.update(operands[index].node for index in _SINGULAR_OPERANDS.get(type(op), ()))
        adds_epsilon = isinstance(op, ops.Add) and any(
            v.is_constant and v.size == 1 for v in operands
        )
        keeps_zeros = type(op) in _SCALING_OPS or isinstance(op, ops.Movement | ops.Gather)
        if node in sensitive and (keeps_zeros or adds_epsilon):
            sensitive.update(value.node for value in operands)
    return frozenset(filter(None, sensitive))
