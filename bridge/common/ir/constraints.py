"""Constraints on dimensions: proven or rejected at build time, or else checked at run time."""

from collections.abc import Sequence

import numpy as np

from bridge.common import dims
from bridge.common.dims import Call, Dim, DimExpr, Shape, is_proven_le
from bridge.common.errors import ShapeError
from bridge.common.ir.builder import get_builder
from bridge.common.ir.builtin_ops import AssertSize, AssumeSize, Relation
from bridge.common.ir.op import OPS
from bridge.common.ir.types import format_shape


def require(left: Dim, relation: Relation, right: Dim, message: str) -> None:
    """Require that `relation` holds between `left` and `right`, or fail with `message`."""
    _add_constraint(AssertSize, left, relation, right, message)


def assume_size(left: Dim, relation: Relation, right: Dim, message: str) -> None:
    """As `require`, for a limit of the translation that the source does not have."""
    _add_constraint(AssumeSize, left, relation, right, message)


def _add_constraint(
    op_class: type[AssertSize], left: Dim, relation: Relation, right: Dim, message: str
) -> None:
    if left == right or (relation == "broadcasts to" and left == 1):
        return
    is_le, is_gt = is_proven_le(left, right), is_proven_le(right + 1, left)
    if is_le and (relation == "<=" or is_proven_le(right, left)):
        return
    if relation == "broadcasts to" and (is_proven_le(2, left) or is_proven_le(left, 0)):
        relation = "=="
    if is_gt if relation == "<=" else relation == "==" and (is_gt or is_proven_le(left + 1, right)):
        return _report_failure(op_class, f"{message} (requires {left} {relation} {right}).")
    if relation == "==" and isinstance(left, Call) and left.function == "min":
        others = [argument for argument in left.arguments if argument != right]
        if len(others) < len(left.arguments):  # min(s, c) == s implies s <= c
            for other in others:
                _add_constraint(op_class, right, "<=", other, message)
            return
    add_constraint(op_class(left=left, relation=relation, right=right, message=message))


def _report_failure(op_class: type[AssertSize], message: str) -> None:
    """Reject a check that fails for every input, or defer it if a run may skip its region."""
    builder = get_builder()
    if not builder.may_be_skipped:
        raise ShapeError(message)
    if not builder.deferred_error:
        if op_class is AssumeSize or builder.checks:
            # By name, because these ops are defined in a higher layer.
            check = OPS["assume" if op_class is AssumeSize else "assert"](message=message)
            builder.emit(check, (builder.add_constant(np.asarray(False)),))
        builder.deferred_error = ShapeError(message).add_source(builder.source)


def add_constraint(check: AssertSize) -> tuple[()]:
    """Emit `check`, and tighten the bounds of its symbol if it runs unconditionally."""
    builder = get_builder()
    if not check.symbols:
        _add_constraint(type(check), check.left, check.relation, check.right, check.message)
    elif builder.checks or isinstance(check, AssumeSize):
        builder.emit(check, ())
        is_unconditional = not builder.conditional or check.symbols <= builder.measured
        # As a bound, an assumption would prove itself, and then be eliminated.
        if is_unconditional and type(check) is AssertSize and check.relation != "broadcasts to":
            dims.tighten_bounds(check.right - check.left)
            if check.relation == "==":
                dims.tighten_bounds(check.left - check.right)
    return ()


def unify_dims(left: Dim, right: Dim, message: str) -> Dim:
    """Require that two dimensions are equal, and return the simpler one."""
    if left == right:
        return left
    simpler, other = sorted((left, right), key=_estimate_complexity)
    require(other, "==", simpler, message)
    return simpler


def _estimate_complexity(dim: Dim) -> tuple[int, int]:
    if not isinstance(dim, DimExpr):
        return 0, 0
    return (1, 0) if isinstance(dim, dims.Symbol) else (2, len(str(dim)))


def unify_shapes(left: Sequence[Dim], right: Sequence[Dim], description: str) -> Shape:
    """Require that two shapes are equal. `description` names the tensors, in the plural."""
    if left == right:
        return tuple(left)
    message = f"{description} must match, but are {format_shape(left)} and {format_shape(right)}"
    if len(left) != len(right):
        raise ShapeError(f"{message}.")
    return tuple(unify_dims(a, b, message) for a, b in zip(left, right))


def broadcast_shapes(left: Shape, right: Shape) -> Shape:
    """Broadcast two shapes by NumPy's rules."""
    if left == right or not right:
        return left
    if len(left) < len(right):
        left, right = right, left
    result = list(left)
    for axis, b in enumerate(right, len(left) - len(right)):
        a = left[axis]
        if a == 1:
            result[axis] = b
        elif b != 1 and a != b:
            message = f"{format_shape(left)} and {format_shape(right)} do not broadcast"
            dim = result[axis] = dims.broadcast(a, b)
            for operand_dim in (a, b):
                require(
                    operand_dim,
                    "==" if dims.strip_cap(operand_dim) == dim else "broadcasts to",
                    dim,
                    message,
                )
    return tuple(result)
