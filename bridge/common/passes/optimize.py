"""The rewrites that `load` runs."""

from collections import Counter
from collections.abc import Sequence

from bridge.common.ir.graph import Module, Node, Value
from bridge.common.passes.layout import propagate_layout
from bridge.common.passes.rewriter import RULES, Rewriter
from bridge.common.passes.rules import (  # noqa: F401 - importing them registers their rules
    activations,
    attention,
    cleanup,
    convolution,
    dense,
    integers,
    normalization,
)


class _Optimizer(Rewriter):
    """Also removes redundant assertions, which have no result for a pattern to match."""

    def can_change(self, node: Node) -> bool:
        return super().can_change(node) or integers.is_redundant_assert(node)

    def visit(self, node: Node, operands: tuple[Value, ...]) -> Sequence[Value]:
        if node.results or not integers.is_redundant_assert(node):
            return super().visit(node, operands)
        self.changed = True
        self.rewrite_counts["needless_check"] += 1
        return ()


def optimize_module(module: Module, rewrite_counts: Counter[str] | None = None) -> Module:
    """Rewrite `module`, and add how often each rule applied to `rewrite_counts`."""
    optimizer = _Optimizer(RULES)
    module = optimizer.rebuild_module(module)
    if rewrite_counts is not None:
        rewrite_counts.update(optimizer.rewrite_counts)
    return propagate_layout(module, rewrite_counts)
