"""Special functions, which probability distributions use."""

import functools
import math
from collections.abc import Callable

import numpy as np

from bridge.common import ops
from bridge.common.ir import dtypes
from bridge.common.ir.dtypes import FLOAT64
from bridge.common.ir.graph import Value
from bridge.common.ops import special_functions
from bridge.common.ops.special_functions import log_gamma
from bridge.tf.registry import converts

_MAX_TERMS = 2000  # of a series or continued fraction, as in TensorFlow
_TINY, _PRECISION = 1e-300, 1e-15


def _compute_digamma(x: Value) -> Value:
    return ops.select(ops.eq(x, 0), -math.inf, special_functions.digamma(x))


converts("Digamma")(_compute_digamma)
converts("Lgamma")(lambda x: log_gamma(x))
converts("Erfinv")(lambda x: special_functions.erf_inverse(x))
converts("Ndtri")(lambda x: special_functions.normal_quantile(x))


def _compute_scaled_bessel(x: Value, order: int) -> Value:
    """exp(-|x|) times the modified Bessel function of the first kind, of order 0 or 1."""
    magnitude = ops.abs_(ops.cast(x, dtypes.get_compute_dtype(x.dtype)))
    angles = (np.arange(64) + 0.5) * (math.pi / 64)  # the midpoint rule on its integral form
    integrand = ops.exp(
        ops.expand_dims(magnitude, -1) * ops.constant(np.cos(angles) - 1, magnitude.dtype)
    )
    quadrature = ops.mean(integrand * ops.constant(np.cos(order * angles), magnitude.dtype), -1)
    asymptotic = ops.scalar(1, magnitude.dtype)
    for k in range(6, 0, -1):  # Hankel's expansion
        asymptotic = 1 + asymptotic * (((2 * k - 1) ** 2 - 4 * order**2) / (8 * k)) / magnitude
    result = ops.cast(
        ops.select(magnitude < 150, quadrature, asymptotic / ops.sqrt(2 * math.pi * magnitude)),
        x.dtype,
    )
    return result * ops.sign(x) if order else result


converts("BesselI0e")(lambda x: _compute_scaled_bessel(x, 0))
converts("BesselI1e")(lambda x: _compute_scaled_bessel(x, 1))
converts("BesselI0")(lambda x: _compute_scaled_bessel(x, 0) * ops.exp(ops.abs_(x)))
converts("BesselI1")(lambda x: _compute_scaled_bessel(x, 1) * ops.exp(ops.abs_(x)))


def _evaluate_in_float64(function: Callable[..., Value], *operands: Value) -> Value:
    upcast = ops.broadcast_together(*(ops.cast(x, FLOAT64) for x in operands))
    return ops.cast(function(*upcast), operands[0].dtype)


def _clamp_away_from_zero(x: Value) -> Value:
    return ops.select(ops.abs_(x) < _TINY, _TINY, x)


def _evaluate_continued_fraction(
    first: Value, get_term: Callable[[Value], tuple[Value, Value]]
) -> Value:
    """Evaluate first + a1 / (b1 + a2 / (b2 + ...)) by Lentz's method.

    `get_term(n)` returns the pair (a_n, b_n).
    """

    def emit_step(counter: Value, total: Value, c: Value, d: Value) -> ops.LoopBodyResult:
        a, b = get_term(ops.cast(counter, FLOAT64) + 1)
        c, d = _clamp_away_from_zero(b + a / c), 1 / _clamp_away_from_zero(b + a * d)
        has_not_converged = ops.reduce(ops.abs_(c * d - 1) > _PRECISION, "any")
        return ops.LoopBodyResult([total * c * d, c, d], condition=has_not_converged)

    first = _clamp_away_from_zero(first)
    return ops.loop(emit_step, [first, first, ops.full_like(first, 0)], count=_MAX_TERMS)[0]


def _compute_incomplete_gamma(a: Value, x: Value, *, upper: bool) -> Value:
    """Whichever of the two parts has the fraction that converges is computed directly."""
    is_upper_tail = x > a + 1

    def get_term(n: Value) -> tuple[Value, Value]:
        odd = ops.eq(ops.rem(n, 2), 1)
        lower_numerator = ops.select(odd, -(a + (n - 1) / 2), n / 2) * x
        return ops.select(is_upper_tail, n * (a - n), lower_numerator), ops.select(
            is_upper_tail, x - a + 2 * n + 1, a + n
        )

    fraction = _evaluate_continued_fraction(ops.select(is_upper_tail, x - a + 1, a), get_term)
    part = ops.select(ops.is_inf(x), 0, ops.exp(a * ops.log(x) - x - log_gamma(a)) / fraction)
    result = (
        ops.select(is_upper_tail, part, 1 - part)
        if upper
        else ops.select(is_upper_tail, 1 - part, part)
    )
    return ops.select((x < 0) | (a <= 0), math.nan, result)


@converts("Igamma")
def convert_igamma(a: Value, x: Value) -> Value:
    return _evaluate_in_float64(functools.partial(_compute_incomplete_gamma, upper=False), a, x)


@converts("Igammac")
def convert_igammac(a: Value, x: Value) -> Value:
    return _evaluate_in_float64(functools.partial(_compute_incomplete_gamma, upper=True), a, x)


def _compute_incomplete_beta(a: Value, b: Value, x: Value) -> Value:
    mirrored = x > (a + 1) / (a + b + 2)
    p, q, y = ops.select(mirrored, b, a), ops.select(mirrored, a, b), ops.select(mirrored, 1 - x, x)

    def get_term(n: Value) -> tuple[Value, Value]:
        m = ops.floor(n / 2)
        numerator = ops.select(ops.eq(2 * m, n), m * (q - m), -(p + m) * (p + q + m))
        return numerator * y / ((p + n - 1) * (p + n)), ops.full_like(y, 1)

    scale = log_gamma(p + q) - log_gamma(p) - log_gamma(q) + p * ops.log(y) + q * ops.log1p(-y)
    part = ops.exp(scale) / p / _evaluate_continued_fraction(ops.full_like(y, 1), get_term)
    result = ops.select(mirrored, 1 - part, part)
    result = ops.select(ops.eq(a * b, 0), ops.sign(b) / ops.sign(a + b), result)
    return ops.select((a < 0) | (b < 0) | ~((x >= 0) & (x <= 1)), math.nan, result)


@converts("Betainc")
def convert_betainc(a: Value, b: Value, x: Value) -> Value:
    return _evaluate_in_float64(_compute_incomplete_beta, a, b, x)


@converts("Zeta")
def convert_zeta(x: Value, q: Value) -> Value:
    return _evaluate_in_float64(special_functions.hurwitz_zeta, x, q)


def _compute_polygamma(n: Value, x: Value) -> Value:
    sign = 2 * ops.rem(n, 2) - 1
    higher = sign * ops.exp(log_gamma(n + 1)) * special_functions.hurwitz_zeta(n + 1, x)
    result = ops.select(ops.eq(n, 0), _compute_digamma(x), higher)
    return ops.select(ops.eq(n, ops.floor(n)) & (n >= 0), result, math.nan)


@converts("Polygamma")
def convert_polygamma(n: Value, x: Value) -> Value:
    return _evaluate_in_float64(_compute_polygamma, n, x)
