"""Decompositions of the float functions that IREE lacks or computes inaccurately."""

import math
from functools import cache

import numpy as np

from bridge.backends.legalization.decompositions import evaluate_polynomial
from bridge.common import ops
from bridge.common.ir import dtypes
from bridge.common.ir.dtypes import FLOAT64, INT64, UINT64, Array
from bridge.common.ir.graph import Value

_MANTISSA_BITS = 52  # of float64
_MIN_EXPONENT = -1074  # of float64's smallest subnormal
_MAX_UNROLLED_POWER = 8  # a constant integer power up to this becomes a product


def decompose_tanh(x: Value) -> Value:
    """IREE's `tanh` never reaches 1."""
    decay = ops.expm1(-2 * ops.abs_(x))
    return ops.sign(x) * (-decay / (2 + decay))


def decompose_pow(x: Value, y: Value) -> Value:
    """IREE's `pow` does not support a negative base, and is inexact for integer results."""
    if y.is_constant and y.size == 1 and y.rank <= x.rank:
        count = ops.constant_of(y, "an exponent").item()
        if count in range(1, _MAX_UNROLLED_POWER + 1):
            return math.prod([x] * (int(count) - 1), start=x)
    dtype, x, y = x.dtype, ops.cast(x, FLOAT64), ops.cast(y, FLOAT64)
    magnitude, is_integer_power = ops.abs_(x), _is_integer(y)
    power = ops.exp(y * ops.log(magnitude))
    power = ops.select(is_integer_power & (y > 0) & _is_integer(x), ops.round_(power), power)
    power = ops.select(
        is_integer_power & ~_is_integer(y / 2) & (ops.bitcast(x, INT64) < 0), -power, power
    )
    power = ops.select((x < 0) & (magnitude < math.inf) & ~is_integer_power, math.nan, power)
    is_one = ops.eq(y, 0) | ops.eq(x, 1) | (ops.eq(magnitude, 1) & ops.is_inf(y))
    return ops.cast(ops.select(is_one, 1, power), dtype)


def _is_integer(x: Value) -> Value:
    return ops.eq(ops.floor(x), x)


def _split_float(x: Value) -> tuple[Value, Value]:
    """Return the integers for which the float64 `abs(x) == mantissa * 2**exponent`."""
    bits = ops.bitcast(ops.abs_(x), INT64)
    biased_exponent = ops.maximum(ops.shift_right(bits, _MANTISSA_BITS) - 1, 0)
    return bits - ops.shift_left(biased_exponent, _MANTISSA_BITS), biased_exponent + _MIN_EXPONENT


def decompose_rem(x: Value, y: Value) -> Value:
    """Compute an exact float64 remainder by long division, ten mantissa bits per step."""
    x, y = ops.broadcast_together(x, y)
    (mantissa, x_exponent), (divisor, y_exponent) = _split_float(x), _split_float(y)
    divisor = ops.maximum(divisor, 1)

    def run_step(
        counter: Value, remainder: Value, exponent_difference: Value
    ) -> ops.LoopBodyResult:
        shift = ops.minimum(exponent_difference, 10)
        remainder = ops.rem(ops.shift_left(remainder, shift), divisor)
        return ops.LoopBodyResult(
            [remainder, exponent_difference - shift],
            condition=ops.reduce(exponent_difference > shift, "any"),
        )

    initial_state = [mantissa, ops.maximum(x_exponent - y_exponent, 0)]
    remainder = ops.cast(ops.loop(run_step, initial_state)[0], FLOAT64)
    # Scale in two steps, since 2**y_exponent may be subnormal.
    for part in (y_exponent / 2, y_exponent - y_exponent / 2):
        remainder = remainder * ops.bitcast(ops.shift_left(part + 1023, _MANTISSA_BITS), FLOAT64)
    is_defined = (ops.abs_(x) < math.inf) & (ops.abs_(y) > 0)
    result = ops.select(ops.abs_(x) < ops.abs_(y), x, ops.sign(x) * remainder)
    return ops.select(is_defined, result, math.nan)


@cache
def _compute_reduction_table(count: int) -> tuple[Array, Array]:
    """Tabulate `2**e / tau` modulo 1 for `e` from -53: its first 64 bits, and the remainder."""
    one = 1 << 1300
    pi = sum(  # Machin's formula
        factor * (-1) ** k * (one // (base ** (2 * k + 1) * (2 * k + 1)))
        for factor, base in ((16, 5), (-4, 239))
        for k in range(300)
    )
    fractions = [(one << (128 - 53 + e)) // (2 * pi) % 2**128 for e in range(count)]
    high_bits = np.array([fraction >> 64 for fraction in fractions], UINT64).view(INT64)
    return high_bits, np.array([fraction % 2**64 / 2**64 for fraction in fractions])


def _compute_sine(x: Value, quadrant_offset: int) -> Value:
    """Compute `sin(abs(x) + quadrant_offset * pi / 2)`. Integer overflow reduces the range."""
    exponent_count = int(dtypes.get_numeric_info(x.dtype).maxexp) + 1
    high_bits, low_bits = map(ops.constant, _compute_reduction_table(exponent_count))
    magnitude = ops.abs_(ops.cast(x, FLOAT64))
    mantissa, exponent = _split_float(magnitude)
    carry = ops.cast(mantissa, FLOAT64) * ops.gather(low_bits, exponent + 53)
    phase = mantissa * ops.gather(high_bits, exponent + 53) + ops.cast(carry, INT64)
    nearest_quadrant = ops.select(magnitude < 0.5, 0, ops.shift_right(phase + 2**61, 62))
    angle = ops.cast(phase - ops.shift_left(nearest_quadrant, 62), FLOAT64) * (math.tau / 2**64)
    angle = ops.select(magnitude < 0.5, magnitude, angle)
    cosine, sine = (
        evaluate_polynomial(
            angle * angle, [(-1) ** k / math.factorial(2 * k + odd) for k in range(9)]
        )
        for odd in (0, 1)
    )
    quadrant = nearest_quadrant + quadrant_offset
    result = ops.select(ops.eq(quadrant & 1, 0), angle * sine, cosine)
    result = ops.select(ops.eq(quadrant & 2, 0), result, -result)
    return ops.cast(ops.select(magnitude < math.inf, result, math.nan), x.dtype)


def decompose_sin(x: Value) -> Value:
    """IREE's `sin` loses precision for large angles, and is missing for float64."""
    return ops.sign(x) * _compute_sine(x, 0)


def decompose_cos(x: Value) -> Value:
    return _compute_sine(x, 1)
