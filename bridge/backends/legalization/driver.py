"""The driver that rewrites a module until a `Target` accepts it."""

from collections.abc import Callable, Sequence

from bridge.backends.protocol import Decomposition, Rewrite, Target
from bridge.common import ops
from bridge.common.errors import BridgeError
from bridge.common.ir.composite import Composite
from bridge.common.ir.graph import Module, Node, Value
from bridge.common.ir.op import Op
from bridge.common.passes.rebuilder import Rebuilder

# Every emitter handles these itself, without a lowering.
STRUCTURAL_OPS: frozenset[type[Op]] = frozenset(
    [ops.Constant, ops.Assert, ops.Assume, ops.AssertSize, ops.AssumeSize]
)


def legalize_module(module: Module, target: Target) -> Module:
    """Rewrite `module` to a fixed point for `target`. Report all illegal nodes in one error."""
    module = apply_decompositions(module, target.decompositions, target.keeps_composite)
    illegal_nodes = [
        node
        for node in module.graph.walk()
        if type(node.op) not in target.legal_ops
        and not isinstance(node.op, Composite)  # those that remain are native
        and not (node.results and node.results[0].is_constant)  # which may be precomputed
    ]
    if illegal_nodes:
        raise create_illegal_nodes_error(target.name, illegal_nodes)
    return module


def create_illegal_nodes_error(target_name: str, nodes: Sequence[Node]) -> BridgeError:
    """Create an error that names each distinct op of `nodes`, at the source of the first."""
    op_names = ", ".join(dict.fromkeys(node.op.name for node in nodes))
    message = f'{target_name} has no lowering for {op_names}. Use backend="numpy".'
    return BridgeError(message).add_source(nodes[0].source)


def apply_decompositions(
    module: Module,
    decompositions: Sequence[Decomposition],
    keep_composite: Callable[[Node], bool] = lambda node: False,
) -> Module:
    """Run each stage in order, and decompose the composites before and between the rewrites."""
    module = decompose_composites(module, keep_composite)
    for stage in decompositions:
        while any(map(stage.select_rewrite, module.graph.walk())):
            module = _Rewriter(stage.select_rewrite).rebuild_module(module)
            module = decompose_composites(module, keep_composite)
            if not stage.is_recursive:
                break
    return module


class _Rewriter(Rebuilder):
    def __init__(self, select_rewrite: Callable[[Node], Rewrite | None]) -> None:
        super().__init__()
        self.select_rewrite = select_rewrite

    def visit(self, node: Node, operands: tuple[Value, ...]) -> Sequence[Value]:
        rewrite = self.select_rewrite(node)
        if rewrite is None:
            return self.copy(node, operands)
        arguments = (self, *operands) if node.op.regions else operands
        results = rewrite(*arguments, **vars(node.op.map_dims(self.substitution)))
        return (results,) if isinstance(results, Value) else results


class _CompositeDecomposer(Rebuilder):
    def __init__(self, keep: Callable[[Node], bool]) -> None:
        super().__init__()
        self.keep = keep

    def visit(self, node: Node, operands: tuple[Value, ...]) -> Sequence[Value]:
        if not isinstance(node.op, Composite) or self.keep(node):
            return self.copy(node, operands)
        op = node.op.map_dims(self.substitution) if self.substitution.known else node.op
        return _CompositeDecomposer(self.keep).inline(
            op.trace_body([value.type for value in operands]), operands
        )


def decompose_composites(
    module: Module, keep: Callable[[Node], bool] = lambda node: False
) -> Module:
    """Replace each composite by its decomposition, at any depth, except those to `keep`."""
    if all(not isinstance(node.op, Composite) or keep(node) for node in module.graph.walk()):
        return module
    return _CompositeDecomposer(keep).rebuild_module(module)
