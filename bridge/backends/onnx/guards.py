"""An IR pass that makes every run-time failure of a module an explicit assertion.

Unlike `insert_guards`, it leaves gathers, scatters and natively lowered composites as they are,
since ONNX Runtime bounds-checks every access itself.
"""

from collections.abc import Sequence

from bridge.backends.onnx.lowering_table import LOWERINGS
from bridge.backends.op_table import get_op_classes
from bridge.common import ops
from bridge.common.dims import Dim, is_proven_le
from bridge.common.ir.composite import Composite
from bridge.common.ir.graph import Module, Node, Value
from bridge.common.ir.op import Op
from bridge.common.ir.types import format_shape
from bridge.common.passes.assertions import add_bound_checks, measure_dim, remove_source_checks
from bridge.common.passes.range_analysis import infer_integer_range
from bridge.common.passes.rebuilder import Rebuilder

_INDEXING_OPS = get_op_classes(
    ops.Gather, ops.gather_elements, ops.GatherNd, ops.scatter_elements, ops.ScatterNd
)


def prepare_checks(module: Module, *, checks: bool) -> Module:
    """Return `module` with exactly the assertions that its file must contain."""
    if module.checked and module.graph.can_fail:
        module = _GuardInserter().rebuild_module(module)
    return add_bound_checks(module) if checks else remove_source_checks(module)


class _GuardInserter(Rebuilder):
    def visit(self, node: Node, operands: tuple[Value, ...]) -> Sequence[Value]:
        op = node.op
        if op.regions or op.asserts or not op.can_fail(node):
            return self.copy(node, operands)
        op = op.map_dims(self.substitution) if self.substitution.known else op
        if type(op) in _INDEXING_OPS and operands[1].dtype.kind == "i":
            _assert_indices_in_range(op, operands[0], operands[1])
            return self.copy(node, operands)
        if isinstance(op, Composite):
            body = op.trace_body([value.type for value in operands])
            results = _GuardInserter().inline(body, operands)
            # Beside a native operator, only the assertions of the decomposition stay live.
            return self.copy(node, operands) if type(op) in LOWERINGS else results
        guarded = op.guard(*operands)
        return (guarded,) if isinstance(guarded, Value) else guarded


def _assert_indices_in_range(op: Op, x: Value, indices: Value) -> None:
    attributes = vars(op)
    axis = attributes.get("axis")
    axes = [axis] if isinstance(axis, int) else range(int(indices.shape[-1]))
    dims = [x.shape[axis] for axis in axes]
    wraps = attributes["indexing"] == "wrap"
    lowest_indices = [-dim if wraps else 0 for dim in dims]
    low, high = infer_integer_range(indices)
    if all(
        is_proven_le(a, low) and is_proven_le(high + 1, b) for a, b in zip(lowest_indices, dims)
    ):
        return
    extent = f"an axis of size {dims[0]}" if len(dims) == 1 else f"axes of {format_shape(dims)}"
    message = f"an index is out of range for {extent}."
    if len(dims) == 1 and (count := _get_iota_length(indices)) is not None:
        ops.assert_(measure_dim(count) <= measure_dim(dims[0]), message)
        return
    other_dims = [dim for axis, dim in enumerate(x.shape) if axis not in axes]
    if wraps and isinstance(op, ops.Gather) and all(is_proven_le(1, dim) for dim in other_dims):
        return  # exactly Gather's own check, which only an empty result skips

    def create_limits(limits: Sequence[Dim]) -> Value:
        return ops.dims_to_tensor(limits, indices.dtype, () if len(limits) == 1 else None)

    lowest, highest = create_limits(lowest_indices), create_limits([dim - 1 for dim in dims])
    if all(is_proven_le(1, dim) for dim in dims):  # the form with the fewest ONNX nodes
        ops.assert_(ops.eq(ops.clamp(indices, lowest, highest), indices), message)
    else:
        ops.assert_((lowest <= indices) & (indices <= highest), message)


def _get_iota_length(indices: Value) -> Dim | None:
    """Return `n` if the elements of `indices` are 0 to `n - 1`."""
    while indices.node and isinstance(indices.node.op, ops.Reshape):
        indices = indices.node.operands[0]
    return indices.shape[0] if indices.node and isinstance(indices.node.op, ops.Iota) else None
