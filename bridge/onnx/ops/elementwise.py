"""Elementwise arithmetic, comparisons and logic."""

import functools
import math
from collections.abc import Callable

from bridge.common import ops
from bridge.common.errors import ShapeError
from bridge.common.ir import dtypes
from bridge.common.ir.dtypes import BOOL, FLOAT32, FLOAT64, INT64
from bridge.common.ir.graph import Value
from bridge.onnx.ops.operands import Operand
from bridge.onnx.registry import converts, parse_choice

type BinaryFunction = Callable[[Value, Value], Value]


def upcast(x: Value) -> Value:
    return ops.cast(x, dtypes.get_compute_dtype(x.dtype))


def apply_as_float(function: Callable[[Value], Value], x: Value) -> Value:
    """Apply a floating-point function to any dtype; an integer result is truncated."""
    if dtypes.is_float(x.dtype):
        return function(x)
    return ops.cast(function(ops.cast(x, FLOAT64)), x.dtype)


def _skip_integers(rounding: Callable[[Value], Value]) -> Callable[[Value], Value]:
    return lambda x: x if dtypes.is_integer(x.dtype) else rounding(x)


_UNARY: dict[str, Callable[[Value], Value]] = {
    "Abs": ops.abs_,
    "Acos": ops.acos,
    "Acosh": ops.acosh,
    "Asin": ops.asin,
    "Asinh": ops.asinh,
    "Atan": ops.atan,
    "Atanh": ops.atanh,
    "BitwiseNot": ops.not_,
    "Ceil": _skip_integers(ops.ceil),
    "Cos": ops.cos,
    "Cosh": ops.cosh,
    "Erf": functools.partial(apply_as_float, ops.erf),
    "Exp": ops.exp,
    "Expm1": ops.expm1,
    "Floor": _skip_integers(ops.floor),
    "HardSwish": ops.hard_swish,
    "IsNaN": ops.is_nan,
    "Log": ops.log,
    "Log1p": ops.log1p,
    "Mish": ops.mish,
    "Neg": ops.neg,
    "Not": ops.not_,
    "Reciprocal": ops.reciprocal,
    "Relu": ops.relu,
    "Round": ops.round_,
    "Sigmoid": ops.sigmoid,
    "Sign": ops.sign,
    "Sin": ops.sin,
    "Sinh": ops.sinh,
    "Softplus": ops.softplus,
    "Softsign": ops.softsign,
    "Sqrt": ops.sqrt,
    "Tan": ops.tan,
    "Tanh": ops.tanh,
}


def _compute_power(x: Value, y: Value) -> Value:
    """Raise `x` to the power `y`, whose dtype may differ."""
    if x.dtype == y.dtype:
        return ops.pow_(x, y)
    if dtypes.is_integer(x.dtype):
        compute_dtype = INT64 if dtypes.is_integer(y.dtype) else FLOAT64
    else:
        compute_dtype = FLOAT64 if FLOAT64 in (x.dtype, y.dtype) else FLOAT32
    return ops.cast(ops.pow_(ops.cast(x, compute_dtype), ops.cast(y, compute_dtype)), x.dtype)


_BINARY: dict[str, BinaryFunction] = {
    "BitwiseAnd": ops.and_,
    "BitwiseOr": ops.or_,
    "BitwiseXor": ops.xor,
    "GreaterOrEqual": lambda x, y: ops.le(y, x),
    "LessOrEqual": ops.le,
}
# Before opset 7 these broadcast only with broadcast=1, and then only their second operand.
_LEGACY_BINARY: dict[str, BinaryFunction] = {
    "Add": ops.add,
    "And": ops.and_,
    "Div": ops.div,
    "Equal": ops.eq,
    "Greater": lambda x, y: ops.lt(y, x),
    "Less": ops.lt,
    "Mul": ops.mul,
    "Or": ops.or_,
    "Pow": _compute_power,
    "Sub": ops.sub,
    "Xor": ops.xor,
}


def _align_legacy_operand(y: Value, x: Value, broadcast: int, axis: int | None = None) -> Value:
    """Reshape `y` so that it broadcasts against `x` by the rules before opset 7."""
    if not broadcast:
        ops.unify_shapes(x.shape, y.shape, "without broadcast=1, the shapes")
        return y
    if y.size == 1:
        return ops.reshape(y, ())
    start = x.rank - y.rank if axis is None else axis + x.rank * (axis < 0)
    if not 0 <= start <= x.rank - y.rank:
        raise ShapeError(f"{y} cannot be broadcast to {x} at axis={start}.")
    for y_dim, x_dim in zip(y.shape, x.shape[start:]):
        ops.require(y_dim, "broadcasts to", x_dim, f"{y} does not broadcast to {x}")
    return ops.reshape(y, (*y.shape, *[1] * (x.rank - start - y.rank)))


def _register_unary(name: str, function: Callable[[Value], Value]) -> None:
    @converts(name)
    def convert_unary(x: Value) -> Value:
        return function(x)


def _register_binary(name: str, function: BinaryFunction) -> None:
    def convert_legacy_binary(
        x: Value, y: Value, *, broadcast: int = 0, axis: int | None = None
    ) -> Value:
        return function(x, _align_legacy_operand(y, x, broadcast, axis))

    @converts(name, since=7 if name in _LEGACY_BINARY else 0)
    def convert_binary(x: Value, y: Value) -> Value:
        return function(x, y)

    if name in _LEGACY_BINARY:
        converts(name)(convert_legacy_binary)


for _name, _unary in _UNARY.items():
    _register_unary(_name, _unary)
for _name, _binary in (_BINARY | _LEGACY_BINARY).items():
    _register_binary(_name, _binary)


@converts("Identity")
def convert_identity(x: Operand) -> Operand:
    return x


@converts("Max")
def convert_max(first: Value, *others: Value) -> Value:
    return functools.reduce(ops.maximum, others, first)


@converts("Min")
def convert_min(first: Value, *others: Value) -> Value:
    return functools.reduce(ops.minimum, others, first)


@converts("Sum")
def convert_sum(first: Value, *others: Value) -> Value:
    return functools.reduce(ops.add, others, first)


@converts("Mean")
def convert_mean(first: Value, *others: Value) -> Value:
    return convert_sum(first, *others) / (1 + len(others))


@converts("Mod")
def convert_mod(x: Value, y: Value, *, fmod: int = 0) -> Value:
    return ops.rem(x, y) if fmod else ops.floor_mod(x, y)


@converts("BitShift")
def convert_bit_shift(x: Value, y: Value, *, direction: str) -> Value:
    shift = parse_choice("direction", direction, {"LEFT": ops.shift_left, "RIGHT": ops.shift_right})
    return shift(x, y)


@converts("Where")
def convert_where(condition: Value, x: Value, y: Value) -> Value:
    return ops.select(condition, x, y)


@converts("IsInf")
def convert_is_inf(x: Value, *, detect_negative: int = 1, detect_positive: int = 1) -> Value:
    if detect_negative and detect_positive:
        return ops.is_inf(x)
    if not detect_negative and not detect_positive:
        return ops.full(x.shape, False, BOOL)
    return ops.eq(upcast(x), math.inf if detect_positive else -math.inf)


@converts("Clip")
def convert_clip_1(x: Value, *, min: float | None = None, max: float | None = None) -> Value:
    return convert_clip(
        x, *(None if bound is None else ops.scalar(bound, x.dtype) for bound in (min, max))
    )


@converts("Clip", since=6)
def convert_clip_6(
    x: Value, *, min: float = -3.4028234663852886e38, max: float = 3.4028234663852886e38
) -> Value:
    return ops.clamp(x, min, max)


@converts("Clip", since=11)
def convert_clip(x: Value, low: Value | None = None, high: Value | None = None) -> Value:
    if low and high:
        return ops.clip(x, ops.reshape(low, ()), ops.reshape(high, ()))
    x = ops.maximum(x, ops.reshape(low, ())) if low else x
    return ops.minimum(x, ops.reshape(high, ())) if high else x
