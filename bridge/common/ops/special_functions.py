"""The gamma family and the inverse error function, from the elementwise primitives."""

import functools
import math
from collections.abc import Sequence

from bridge.common.ir.graph import Value
from bridge.common.ops.casting import cast
from bridge.common.ops.control import LoopBodyResult, loop
from bridge.common.ops.creation import scalar
from bridge.common.ops.elementwise import (
    abs_,
    add,
    ceil,
    eq,
    erf,
    erfc,
    exp,
    floor,
    log,
    log1p,
    maximum,
    minimum,
    mul,
    pow_,
    rem,
    round_,
    select,
    sign,
    sin,
    sqrt,
)
from bridge.common.ops.mathematics import is_finite, is_inf, pointwise, tan
from bridge.common.ops.reductions import reduce
from bridge.common.ops.shaping import full_like

_SHIFT = 8  # from here on, the asymptotic series below reach double precision
_MAX_TERMS = 1 << 20
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6)  # B2, B4, ...


def _sum_series(x: Value, coefficients: Sequence[float]) -> Value:
    """Sum coefficients[k] / x ** (2 * k + 2) over k."""
    step, total = 1 / (x * x), scalar(0, x.dtype)
    for coefficient in reversed(coefficients):
        total = (total + coefficient) * step
    return total


def _is_pole(x: Value) -> Value:
    return (x <= 0) & eq(x, floor(x))


def _reduce_angle(x: Value) -> Value:
    """Return pi * (x - round(x)), which stays accurate for large x."""
    return (x - round_(x)) * math.pi


@pointwise
def log_gamma(x: Value) -> Value:
    """log |Γ(x)|, which is infinite at the poles."""
    z = select(x < 0, 1 - x, x)
    is_small = z < _SHIFT
    shifted = select(is_small, z + _SHIFT, z)
    terms = [b / ((2 * k + 1) * (2 * k + 2)) for k, b in enumerate(_BERNOULLI)]
    stirling = (shifted - 0.5) * log(shifted) - shifted + math.log(2 * math.pi) / 2
    rising = functools.reduce(mul, [z + k for k in range(_SHIFT)])
    direct = stirling + shifted * _sum_series(shifted, terms) - select(is_small, log(rising), 0)
    reflected = math.log(math.pi) - log(abs_(sin(_reduce_angle(x)))) - direct
    return select(_is_pole(x) | is_inf(x), math.inf, select(x < 0, reflected, direct))


@pointwise
def digamma(x: Value) -> Value:
    """The derivative of `log_gamma`, which is NaN at the poles."""
    z = select(x < 0, 1 - x, x)
    shifted = z + _SHIFT
    terms = [b / (2 * k + 2) for k, b in enumerate(_BERNOULLI)]
    steps = functools.reduce(add, [1 / (z + k) for k in range(_SHIFT)])
    direct = log(shifted) - 0.5 / shifted - _sum_series(shifted, terms) - steps
    reflected = direct - math.pi / tan(_reduce_angle(x))
    return select(_is_pole(x), math.nan, select(x < 0, reflected, direct))


def hurwitz_zeta(x: Value, q: Value) -> Value:
    """The sum of (q + k) ** -x over k >= 0: leading terms, then the Euler-Maclaurin formula."""
    count = maximum(ceil(-q), 0) + 2 * _SHIFT
    max_count = reduce(select(is_finite(count), count, 0), "max")

    def add_term(k: Value, total: Value) -> LoopBodyResult:
        k = cast(k, x.dtype)
        return LoopBodyResult(
            [total + select(k < count, pow_(q + k, -x), 0)], (), k + 1 < max_count
        )

    (total,) = loop(add_term, [full_like(x, 0)], count=_MAX_TERMS)
    shifted = q + count
    term = pow_(shifted, -x)
    total += term * (shifted / (x - 1) + 0.5)
    term *= x / shifted
    for k, bernoulli in enumerate(_BERNOULLI, 1):
        total += term * (bernoulli / math.factorial(2 * k))
        term *= (x + 2 * k - 1) * (x + 2 * k) / (shifted * shifted)
    at_pole = select(eq(rem(x, 2), 0), scalar(math.inf, x.dtype), math.nan)
    total = select(_is_pole(q), at_pole, total)
    return select(eq(x, 1), math.inf, select((x < 1) | (count > _MAX_TERMS), math.nan, total))


def _solve_erf(area: Value, tail: Value) -> Value:
    """Find x >= 0 with erf(x) = area and erfc(x) = tail, using the smaller, more accurate one."""
    winitzki_a = 0.147  # this approximation, within 0.2%, initializes Halley's method
    logarithm = select(area < 0.5, log1p(-area * area), log(tail * (1 + area)))
    middle = 2 / (math.pi * winitzki_a) + logarithm / 2
    x = sqrt(maximum(sqrt(middle * middle - logarithm / winitzki_a) - middle, 0))
    for _ in range(3):
        excess = select(area < 0.5, erf(x) - area, tail - erfc(x))
        x -= excess / (2 / math.sqrt(math.pi) * exp(-x * x) + x * excess)
    return select(eq(tail, 0), math.inf, x)


@pointwise
def erf_inverse(x: Value) -> Value:
    return sign(x) * _solve_erf(abs_(x), 1 - abs_(x))


@pointwise
def normal_quantile(p: Value) -> Value:
    """The inverse of the standard normal CDF."""
    tail = 2 * minimum(p, 1 - p)
    return math.sqrt(2) * sign(p - 0.5) * _solve_erf(1 - tail, tail)
