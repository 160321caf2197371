"""The float products whose rounding decides an integer, such as a dimension or an index."""

from bridge.backends.op_table import get_op_classes
from bridge.common import ops
from bridge.common.ir import dtypes
from bridge.common.ir.graph import Graph, Node, Value

_ROUNDING_OPS = get_op_classes(ops.floor, ops.ceil, ops.round_)
_MOVEMENT_OPS = get_op_classes(
    ops.Reshape, ops.Transpose, ops.BroadcastTo, ops.Slice, ops.Concat, ops.Reverse
)


def collect_exact_products(graph: Graph) -> set[Value]:
    """Return each float product that reaches a rounding through elementwise arithmetic.

    A compiler must not contract it with a sum: `floor(x * a + b)` could change by 1.
    """
    rounded_values: set[Value] = set()
    products: set[Value] = set()
    for node in reversed(list(graph.walk())):
        if not node.operands or not dtypes.is_float(node.operands[-1].dtype):
            continue
        is_fusable = (
            isinstance(node.op, ops.Elementwise | ops.Cast) or type(node.op) in _MOVEMENT_OPS
        )
        if is_fusable and (_is_rounding(node) or node.results[0] in rounded_values):
            rounded_values.update(node.operands)
            if isinstance(node.op, ops.Mul):
                products.add(node.results[0])
    return products


def _is_rounding(node: Node) -> bool:
    if isinstance(node.op, ops.Cast):
        return dtypes.is_integer(node.op.dtype)
    return type(node.op) in _ROUNDING_OPS
