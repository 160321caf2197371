"""Elementwise functions that are composed of the primitives."""

import math
import typing
from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np

from bridge.common.dims import floordiv, is_proven_le
from bridge.common.ir import dtypes
from bridge.common.ir.builder import get_symbolic_value
from bridge.common.ir.composite import composite
from bridge.common.ir.graph import Operand, Value
from bridge.common.ops.casting import cast
from bridge.common.ops.creation import dims_to_tensor, scalar
from bridge.common.ops.elementwise import (
    abs_,
    atan2,
    ceil,
    cos,
    eq,
    exp,
    expm1,
    floor,
    log,
    log1p,
    maximum,
    minimum,
    ne,
    rem,
    select,
    sign,
    sin,
    sqrt,
)
from bridge.common.ops.shaping import full


def widened[Function: Callable[..., Any]](definition: Function) -> Function:
    """Make a composite's definition compute narrow floats in float32, and round once at the end."""

    @wraps(definition)
    def compute(*operands: Value, **attributes: Any) -> Any:
        upcast = [cast(value, dtypes.get_compute_dtype(value.dtype)) for value in operands]
        results = definition(*upcast, **attributes)
        if isinstance(results, Value):
            return cast(results, operands[0].dtype)
        return tuple(cast(result, operands[0].dtype) for result in results)

    return typing.cast(Function, compute)


def pointwise[Function: Callable[..., Any]](definition: Function) -> Function:
    """Define an elementwise composite of floats, computed as `widened` does."""
    return composite(elementwise=True)(widened(definition))


def square(x: Value) -> Value:
    return x * x


@pointwise
def reciprocal(x: Value) -> Value:
    return 1 / x


@pointwise
def rsqrt(x: Value) -> Value:
    return 1 / sqrt(x)


def trunc(x: Value) -> Value:
    return select(x < 0, ceil(x), floor(x))


def round_away(x: Value) -> Value:
    """C's `round`: round half away from zero."""
    truncated = trunc(x)
    return select(abs_(x - truncated) >= 0.5, truncated + sign(x), truncated)


@composite(elementwise=True)
def clip(x: Value, low: Value, high: Value) -> Value:
    """Clamp to [low, high]. Where low > high, the result is `high`."""
    return minimum(maximum(x, low), high)


def clamp(x: Value, low: Operand, high: Operand) -> Value:
    return clip(x, scalar(low, x.dtype), scalar(high, x.dtype))


def floor_mod(x: Value, y: Operand) -> Value:
    """The remainder with the sign of the divisor."""
    y = scalar(y, x.dtype)
    if (quotient := _divide_symbolically(x, y)) is not None:
        return x - quotient * y
    remainder = rem(x, y)
    if dtypes.is_unsigned(x.dtype):
        return remainder
    return select(ne(remainder, 0) & ((remainder < 0) ^ (y < 0)), remainder + y, remainder)


def floor_div(x: Value, y: Operand) -> Value:
    """Divide, rounding toward negative infinity."""
    y = scalar(y, x.dtype)
    if dtypes.is_float(x.dtype):
        return floor(x / y)
    if (quotient := _divide_symbolically(x, y)) is not None:
        return quotient
    if dtypes.is_unsigned(x.dtype):
        return x / y
    return x / y - cast(ne(rem(x, y), 0) & ((x < 0) ^ (y < 0)), x.dtype)


def _divide_symbolically(x: Value, y: Value) -> Value | None:
    """Floor-divide symbolic values, so that shape arithmetic stays symbolic for either sign."""
    if x.dtype.kind != "i" or (x.symbolic_value is None and y.symbolic_value is None):
        return None
    dividends, divisors = get_symbolic_value(x), get_symbolic_value(y)
    if dividends is None or divisors is None:
        return None
    pairs = np.broadcast(dividends, divisors)
    valid_pairs = [
        (a, b) for a, b in pairs if a is not None and b not in (None, 0) and is_proven_le(0, b)
    ]
    if len(valid_pairs) < pairs.size:
        return None
    return dims_to_tensor([floordiv(a, b) for a, b in valid_pairs], x.dtype, pairs.shape)


@composite(elementwise=True)
def is_nan(x: Value) -> Value:
    return ne(x, x)


@composite(elementwise=True)
def is_inf(x: Value) -> Value:
    if not dtypes.is_float(x.dtype):
        return full(x.shape, False, dtypes.BOOL)
    return eq(abs_(cast(x, dtypes.get_compute_dtype(x.dtype))), math.inf)


def is_finite(x: Value) -> Value:
    return ~(is_nan(x) | is_inf(x))


@pointwise
def tan(x: Value) -> Value:
    return sin(x) / cos(x)


@pointwise
def asin(x: Value) -> Value:
    return atan2(x, sqrt((1 - x) * (1 + x)))


@pointwise
def acos(x: Value) -> Value:
    return atan2(sqrt((1 - x) * (1 + x)), x)


@pointwise
def atan(x: Value) -> Value:
    return atan2(x, 1)


def _compute_half_exp(x: Value) -> Value:
    """Compute exp(x) / 2 without the overflow of exp(x)."""
    root = exp(x / 2)
    return root / 2 * root


@pointwise
def sinh(x: Value) -> Value:
    return select(abs_(x) < 20, (expm1(x) - expm1(-x)) / 2, sign(x) * _compute_half_exp(abs_(x)))


@pointwise
def cosh(x: Value) -> Value:
    return _compute_half_exp(x) + _compute_half_exp(-x)


_ASYMPTOTIC_THRESHOLD = 1e9  # above this, x * x + 1 is x * x in every float type


@pointwise
def asinh(x: Value) -> Value:
    magnitude = abs_(x)
    moderate = log1p(magnitude + x * x / (1 + sqrt(x * x + 1)))
    return sign(x) * select(
        magnitude > _ASYMPTOTIC_THRESHOLD, log(magnitude) + math.log(2), moderate
    )


@pointwise
def acosh(x: Value) -> Value:
    return select(
        x > _ASYMPTOTIC_THRESHOLD, log(x) + math.log(2), log1p(x - 1 + sqrt(x - 1) * sqrt(x + 1))
    )


@pointwise
def atanh(x: Value) -> Value:
    return (log1p(x) - log1p(-x)) / 2
