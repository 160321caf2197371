"""Data checks of nodes that run under `jit_compile=True`, where XLA raises no errors."""

from collections.abc import Sequence

from bridge.common import ops
from bridge.common.ir.builder import get_builder
from bridge.common.ir.composite import Composite
from bridge.common.ir.graph import Node


def emit_assumptions(nodes: Sequence[Node]) -> None:
    """Repeat the data checks of `nodes` as assumptions, which `checks=False` keeps."""
    builder = get_builder()
    for node in nodes:
        op = node.op
        if type(op) is ops.Assert:
            ops.assume(
                node.operands[0], f"{op.message} Under jit_compile, XLA does not check this."
            )
        elif not op.asserts and not op.regions and op.can_fail(node):
            first_index = len(builder.nodes)
            op.guard(*node.operands)
            emitted = builder.nodes[first_index:]
            is_composite = isinstance(op, Composite)
            emit_assumptions([other for other in emitted if is_composite or other.op.asserts])
