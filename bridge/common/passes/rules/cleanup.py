"""Canonicalization: removing redundant ops, and choosing one form for the fusion rules."""

from bridge.common import ops
from bridge.common.attribution import get_plugin_file
from bridge.common.dims import Shape, product
from bridge.common.ir import dtypes
from bridge.common.ir.graph import Value
from bridge.common.ir.op import OPS
from bridge.common.passes import patterns as p
from bridge.common.passes.matchers import get_op, get_operands, is_wide_float
from bridge.common.passes.rewriter import Miss, emit_like, rewrite

# Plugins are excluded, so that the result does not depend on when they were loaded.
_ELEMENTWISE = [
    name
    for name, op in OPS.items()
    if op.elementwise and get_plugin_file(getattr(op, "definition", op)) is None
]


def _is_broadcastable(shape: Shape, target: Shape) -> bool:
    """Whether `shape` is proven to broadcast to `target`."""
    pairs = zip(reversed(shape), reversed(target))
    return len(shape) <= len(target) and all(dim in (1, target_dim) for dim, target_dim in pairs)


@rewrite(p.reverse_reshape("x"), counted=False)
def fold_reverse_reshape(result: Value, x: Value) -> Value:
    return ops.reshape(x, result.shape)


_UNARY = p.op(_ELEMENTWISE, p.op(("reshape", "transpose"), "x").named("moved")).used_once()


@rewrite(p.op(("reshape", "transpose"), _UNARY.named("unary")), counted=False)
def remove_inverse_movement(result: Value, x: Value, moved: Value, unary: Value) -> Value | Miss:
    """Remove a reshape or transpose and its inverse around a unary elementwise op."""
    inner_op, outer_op = get_op(moved), get_op(result)
    if type(inner_op) is not type(outer_op) or result.shape != x.shape:
        return Miss("the outer op does not restore the shape")
    if isinstance(inner_op, ops.Transpose) and any(
        inner_op.perm[a] != i for i, a in enumerate(outer_op.perm)
    ):
        return Miss("the transposes are not inverses")
    return emit_like(unary, x)


@rewrite(p.reshape(p.transpose(p.reshape("x")).used_once().named("moved")), counted=False)
def remove_reshape_before_transpose(result: Value, x: Value, moved: Value) -> Value | Miss:
    """Remove a reshape of only the leading axes, which the transpose does not permute."""
    perm, (grouped,) = get_op(moved).perm, get_operands(moved)
    fixed_count = next((index for index, axis in enumerate(perm) if axis != index), len(perm))
    leading = x.rank - (len(perm) - fixed_count)
    if leading < 0 or x.shape[leading:] != grouped.shape[fixed_count:]:
        return Miss("the reshape changes the axes that move")
    order = (*range(leading), *(axis - fixed_count + leading for axis in perm[fixed_count:]))
    return ops.reshape(ops.transpose(x, order), result.shape)


_BROADCAST = p.broadcast_to("x").named("broadcast")
_BINARY = ("add", "sub", "mul", "div", "minimum", "maximum", "and", "or", "eq", "lt", "le")


@rewrite(
    p.op(_BINARY, _BROADCAST, "b")
    | p.op(_BINARY, "a", _BROADCAST)
    | p.select(_BROADCAST, "b", "c")
    | p.select("a", _BROADCAST, "c")
    | p.select("a", "b", _BROADCAST),
    counted=False,
)
def remove_explicit_broadcast(result: Value, x: Value, broadcast: Value) -> Value | Miss:
    operands = [x if value is broadcast else value for value in get_operands(result)]
    if not _is_broadcastable(x.shape, broadcast.shape) or all(
        v.shape != result.shape for v in operands
    ):
        return Miss("the broadcast determines the shape, or may fail")
    return emit_like(result, *operands)


@rewrite(
    p.reshape(p.op(("reduce", "reduce_mean"), "x", keepdims=False).used_once().named("reduced")),
    counted=False,
)
def fold_keepdims(result: Value, x: Value, reduced: Value) -> Value | Miss:
    axes = get_op(reduced).axes
    if result.shape != tuple(1 if axis in axes else dim for axis, dim in enumerate(x.shape)):
        return Miss("the reshape does more than restore the reduced axes")
    return emit_like(reduced, x, keepdims=True)


@rewrite(p.reduce("x", kind="sum").used_once().named("total") / p.number("count"), counted=False)
def fuse_mean(result: Value, x: Value, total: Value, count: float) -> Value | Miss:
    op = get_op(total)
    if not is_wide_float(x.dtype) or product(x.shape[axis] for axis in op.axes) != count:
        return Miss("the divisor is not the number of terms")
    return ops.mean(x, op.axes, op.keepdims)


@rewrite(p.maximum("x", 0), counted=False)
def fuse_relu(result: Value, x: Value) -> Value | Miss:
    return ops.relu(x) if dtypes.is_float(x.dtype) else Miss("x is not a float")


_LOW, _HIGH = p.number("low"), p.number("high")


@rewrite(
    p.minimum((p.maximum("x", _LOW) | p.relu("x")).used_once(), _HIGH)
    | p.maximum(p.minimum("x", _HIGH).used_once(), _LOW)
    | p.relu(p.minimum("x", _HIGH).used_once())
    | p.clip(p.relu("x").used_once(), 0, _HIGH),
    counted=False,
)
def fuse_clip(result: Value, x: Value, low: float | None, high: float) -> Value | Miss:
    if not dtypes.is_float(x.dtype) or not (low or 0) <= high:
        return Miss("the bounds cross, or are not floats")
    return ops.clamp(x, low or 0, high)
