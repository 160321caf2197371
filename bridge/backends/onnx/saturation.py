"""An IR pass that avoids the integer kernels whose sums saturate on some processors."""

from collections.abc import Sequence

from bridge.backends.op_table import OpTable
from bridge.common import ops
from bridge.common.ir.dtypes import INT8, UINT8
from bridge.common.ir.graph import Module, Node, Value
from bridge.common.passes.rebuilder import Rebuilder

# The operand indices of the weight and its zero point.
_WEIGHT_OPERANDS = OpTable(
    dict.fromkeys((ops.matmul_integer, ops.conv_integer), (1, 3)),
    dict.fromkeys((ops.quantized_matmul, ops.quantized_conv), (3, 5)),
)


def _can_saturate(node: Node) -> bool:
    """Without VNNI, x86 processors add pairs of uint8 by int8 products in 16 bits."""
    indices = _WEIGHT_OPERANDS.get(type(node.op))
    if not indices or node.operands[0].dtype != UINT8:
        return False
    return all(node.operands[index].dtype == INT8 for index in indices)


class _UnsignedWeightRewriter(Rebuilder):
    checks = False

    def visit(self, node: Node, operands: tuple[Value, ...]) -> Sequence[Value]:
        if not _can_saturate(node):
            return self.copy(node, operands)
        unsigned = list(operands)
        for index in _WEIGHT_OPERANDS[type(node.op)]:
            unsigned[index] = ops.bitcast(operands[index], UINT8) + 128
        return self.copy(node, tuple(unsigned))


def avoid_saturation(module: Module) -> Module:
    """Multiply uint8 by uint8 rather than by int8, with the same exact result."""
    if not any(map(_can_saturate, module.graph.walk())):
        return module
    return _UnsignedWeightRewriter().rebuild_module(module)
