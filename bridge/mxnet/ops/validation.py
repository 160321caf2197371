"""Checks of operand ranks, shapes and dtypes. Each returns its operands."""

import shlex
from collections.abc import Sequence
from functools import reduce

from bridge.common import ops
from bridge.common.dims import Shape
from bridge.common.errors import RankError, ShapeError, escape_text
from bridge.common.ir import dtypes
from bridge.common.ir.builder import get_builder
from bridge.common.ir.graph import Value
from bridge.common.ir.types import format_shape


class OperandRankError(RankError):
    """The rank of `value` is invalid whatever the other operands are. Prunes rank inference."""

    value: Value


def require_rank(x: Value, *ranks: int) -> Value:
    """Return `x`. `ranks` must not depend on another operand; see `require_same_rank`."""
    if x.rank not in ranks:
        rank_names = " or ".join(map(str, ranks))
        error = OperandRankError(f"expected a tensor of rank {rank_names}, got {x}.")
        error.value = x
        raise error
    return x


def require_min_rank(x: Value, rank: int) -> Value:
    if x.rank < rank:
        raise RankError(f"expected a tensor of rank {rank} or more, got {x}.")
    return x


def require_same_rank(x: Value, like: Value) -> Value:
    if x.rank != like.rank:
        raise RankError(f"{x} and {like} must have the same rank.")
    return x


def require_float(x: Value) -> Value:
    if not dtypes.is_float(x.dtype):
        raise ShapeError(f"expected floats, got {x}. Specify a float input dtype (--dtype).")
    return x


def unify_operands(*values: Value) -> list[Value]:
    """Require equal shapes, without broadcasting, and reshape to the simplest equivalent one."""
    shape = reduce(lambda a, b: ops.unify_shapes(a, b, "the operands"), (x.shape for x in values))
    return [x if x.shape == shape else ops.reshape(x, shape) for x in values]


def check_parameter(parameter: Value | None, shape: Shape, like: Value | None = None) -> Value:
    """Return `parameter`, which must have `shape` and the dtype of `like`."""
    if parameter is None:
        raise ShapeError(
            f"missing a parameter of shape {format_shape(shape)}; export the model again."
        )
    if parameter.shape == shape and (like is None or like.dtype == parameter.dtype):
        return parameter
    weight = parameter.weight
    name = f"array {weight.name!r}" if weight else "a parameter"
    message = (
        f"{name} is {format_shape(parameter.shape)}, but the symbol and its input need "
        f"{format_shape(shape)}; check params= (--params) and shapes= (--shape)"
    )
    if parameter.rank != len(shape):
        raise ShapeError(f"{message}.")
    for actual, expected in zip(parameter.shape, shape):
        ops.unify_dims(expected, actual, message)
    if like and like.dtype != parameter.dtype:
        inputs: Sequence[str] = getattr(get_builder().root, "input_names", ())
        input_name = shlex.quote(escape_text(inputs[0])) if len(inputs) == 1 else "NAME"
        raise ShapeError(
            f"{name} is {parameter.dtype}, but its input is {like.dtype}. Specify the input "
            f"dtypes with dtypes= (--dtype {input_name}={parameter.dtype})."
        )
    return parameter
