"""Fusing activation functions from their decompositions."""

import math

from bridge.common import ops
from bridge.common.ir import dtypes
from bridge.common.ir.graph import Value
from bridge.common.passes import patterns as p
from bridge.common.passes.matchers import get_op, is_close
from bridge.common.passes.rewriter import Miss, emit_like, rewrite

_X = p.value("x")
_ROOT_HALF, _TANH_SLOPE = math.sqrt(0.5), math.sqrt(2 / math.pi)


def _make_gelu_pattern(odd: p.Pattern) -> p.Pattern:
    """Match x * (1 + odd) / 2."""
    return p.product(_X, 1 + odd, times=0.5) | _X * (0.5 + p.product(odd, times=0.5))


@rewrite(
    _make_gelu_pattern(p.erf(p.polynomial("x", 0, _ROOT_HALF)))
    | p.product(_X, p.erfc(p.polynomial("x", 0, -_ROOT_HALF)), times=0.5),
    name="gelu",
)
def fuse_gelu(result: Value, x: Value) -> Value:
    return ops.gelu(x)


@rewrite(
    _make_gelu_pattern(p.tanh(p.polynomial("x", 0, _TANH_SLOPE, 0, 0.044715 * _TANH_SLOPE))),
    name="gelu",
)
def fuse_tanh_gelu(result: Value, x: Value) -> Value:
    return ops.gelu(x, approximate=True)


_LOGISTIC_DIVISOR = 1 + p.exp(-_X)


@rewrite(1 / _LOGISTIC_DIVISOR | p.reciprocal(_LOGISTIC_DIVISOR), name="sigmoid")
def fuse_sigmoid(result: Value, x: Value) -> Value:
    return ops.sigmoid(x)


@rewrite(_X * p.sigmoid(_X) | _X / _LOGISTIC_DIVISOR, name="silu")
def fuse_silu(result: Value, x: Value) -> Value:
    return ops.silu(x)


@rewrite(_X * p.tanh(p.softplus(_X)), name="mish")
def fuse_mish(result: Value, x: Value) -> Value:
    return ops.mish(x)


@rewrite(
    p.product(_X, p.clip(p.polynomial("x", 3, 1), 0, 6), times=1 / 6)
    | _X * p.hard_sigmoid(_X).named("gate"),
    name="hard_swish",
)
def fuse_hard_swish(result: Value, x: Value, gate: Value | None) -> Value | Miss:
    if gate and not (is_close(get_op(gate).alpha, 1 / 6, x.dtype) and get_op(gate).beta == 0.5):
        return Miss("the gate has another slope or offset")
    return ops.hard_swish(x)


_RAMP = (_X * p.number("slope") | _X / p.number("divisor") | _X) + p.number("offset")


@rewrite(
    p.product(p.clip(_RAMP, 0, p.number("upper")).used_once(), times="gain"), name="hard_sigmoid"
)
def fuse_hard_sigmoid(
    result: Value,
    x: Value,
    slope: float | None,
    divisor: float | None,
    offset: float,
    upper: float,
    gain: float,
) -> Value | Miss:
    if (
        not dtypes.is_float(x.dtype)
        or divisor == 0
        or gain < 0
        or not is_close(upper * gain, 1, x.dtype)
    ):
        return Miss("the ramp is not a float from 0 to 1")
    alpha = (1 if slope is None else slope) / (divisor or 1) / upper
    return ops.hard_sigmoid(x, alpha=alpha, beta=offset / upper)


# Without the shift, large inputs overflow in the source, which `softmax` would hide.
_SHIFTED = _X - p.reduce(_X, kind="max", keepdims=True).named("maximum")
_TOTAL = p.reduce(p.exp(_SHIFTED), kind="sum", keepdims=True).named("total")


@rewrite(
    p.exp(_SHIFTED) / _TOTAL | p.exp(_SHIFTED) * (1 / _TOTAL | p.reciprocal(_TOTAL)), name="softmax"
)
def fuse_softmax(result: Value, x: Value, maximum: Value, total: Value) -> Value | Miss:
    axis = _get_common_axis(maximum, total)
    return axis if isinstance(axis, Miss) else ops.softmax(x, axis=axis)


@rewrite(_SHIFTED - p.log(_TOTAL), name="log_softmax")
def fuse_log_softmax(result: Value, x: Value, maximum: Value, total: Value) -> Value | Miss:
    axis = _get_common_axis(maximum, total)
    return axis if isinstance(axis, Miss) else ops.log_softmax(x, axis=axis)


def _get_common_axis(maximum: Value, total: Value) -> int | Miss:
    axis, *other_axes = get_op(total).axes
    if other_axes or get_op(maximum).axes != (axis,):
        return Miss("the maximum and the sum are not over the same single axis")
    return int(axis)


_SOFTMAXES = ("softmax", "log_softmax")


@rewrite(p.op(_SOFTMAXES, _X + p.number("shift")), counted=False)
def remove_softmax_shift(result: Value, x: Value, shift: float) -> Value | Miss:
    return (
        emit_like(result, x)
        if abs(shift) <= 1
        else Miss("a shift above 1 loses precision in the scores")
    )


@rewrite(p.transpose(p.op(_SOFTMAXES, p.transpose(_X)).used_once().named("inner")), counted=False)
def remove_softmax_transposes(result: Value, inner: Value) -> Value | Miss:
    (transposed,) = inner.node.operands if inner.node else ()
    inner_perm, outer_perm = get_op(transposed).perm, get_op(result).perm
    if any(inner_perm[axis] != index for index, axis in enumerate(outer_perm)):
        return Miss("the transposes are not inverses")
    return emit_like(
        inner, ops.transpose(transposed, outer_perm), axis=inner_perm[get_op(inner).axis]
    )
