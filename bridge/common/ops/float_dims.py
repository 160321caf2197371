"""Dimensions computed in floating point, as in `int(height * 0.5)`, recovered as expressions.

Only exact float operations are followed: sums, and scaling by a fraction whose denominator is a
power of two. A final division by any integer is safe too, since its rounding error never reaches
the next integer. A float32 is exact only up to 2**24: a multiple of one dimension is checked
against that limit, and a product of dimensions is left to run-time arithmetic.
"""

import math
from collections.abc import Callable
from typing import ClassVar, Literal, NamedTuple

import numpy as np

from bridge.common.dims import Call, Dim, DimExpr, floordiv, is_proven_le
from bridge.common.dims.expressions import get_terms
from bridge.common.ir.builder import MAX_FOLDED_ELEMENTS, get_exact_limit
from bridge.common.ir.constraints import assume_size
from bridge.common.ir.dtypes import FLOAT32, FLOAT64
from bridge.common.ir.graph import Node, Value
from bridge.common.ir.op import Op

type Rounding = Literal["floor", "ceil", "round", "trunc"]

_MAX_DEPTH = 6  # producers followed back from the rounding
_MAX_DENOMINATOR = 256


class Fraction(NamedTuple):
    numerator: Dim
    denominator: int


class ExactOnFractions(Op, abstract=True):
    """An elementwise op that may be exact on fractions of dimensions.

    `on_fractions` maps dyadic operands to the result, or to None if that is not a fraction.
    """

    on_fractions: ClassVar[Callable[..., Fraction | None] | None] = None


def cast_fraction(x: Fraction) -> Fraction:
    return x


def multiply_fractions(x: Fraction, y: Fraction) -> Fraction:
    return Fraction(x.numerator * y.numerator, x.denominator * y.denominator)


def divide_fractions(x: Fraction, y: Fraction) -> Fraction | None:
    if not isinstance(y.numerator, int) or y.numerator <= 0:
        return None
    return Fraction(x.numerator * y.denominator, x.denominator * y.numerator)


def combine_numerators(combine: Callable[[Dim, Dim], Dim], x: Fraction, y: Fraction) -> Fraction:
    """Apply `combine` to the numerators over the least common denominator."""
    denominator = math.lcm(x.denominator, y.denominator)
    left, right = (f.numerator * (denominator // f.denominator) for f in (x, y))
    return Fraction(combine(left, right), denominator)


def _is_linear(dim: Dim) -> bool:
    """Whether `dim` has no product of dimensions, so that it is small for real inputs."""
    for atoms, _ in get_terms(dim):
        if len(atoms) > 1:
            return False
        if atoms and isinstance(atoms[0], Call) and not all(map(_is_linear, atoms[0].arguments)):
            return False
    return True


def _trace_element(
    x: Value, index: tuple[int, ...], depth: int, float32_numerators: list[Dim]
) -> Fraction | None:
    """Express `x[index]` as a fraction; `index` broadcasts.

    Append each numerator that a float32 must hold exactly to `float32_numerators`.
    """
    index = tuple(i if n != 1 else 0 for i, n in zip(index[len(index) - x.rank :], x.shape))
    fraction: Fraction | None
    if x.symbolic_value is not None and (dim := x.symbolic_value[index]) is not None:
        fraction = Fraction(dim, 1)
    elif x.weight:
        number = float(x.weight.read()[index])
        numerator, denominator = number.as_integer_ratio() if math.isfinite(number) else (0, 0)
        return Fraction(numerator, denominator) if 0 < denominator <= _MAX_DENOMINATOR else None
    elif x.node and depth <= _MAX_DEPTH:
        fraction = _trace_node(x.node, index, depth, float32_numerators)
    else:
        return None
    if fraction and x.dtype != FLOAT64:
        float32_numerators.append(fraction.numerator)
    return fraction


def _trace_node(
    node: Node, index: tuple[int, ...], depth: int, float32_numerators: list[Dim]
) -> Fraction | None:
    rule = type(node.op).on_fractions if isinstance(node.op, ExactOnFractions) else None
    if rule is None or node.operands[0].dtype not in (FLOAT32, FLOAT64):
        return None
    operands = [_trace_element(x, index, depth + 1, float32_numerators) for x in node.operands]
    is_dyadic = all(x is not None and x.denominator.bit_count() == 1 for x in operands)
    return rule(*operands) if is_dyadic else None


def _round_fraction(fraction: Fraction, rounding: Rounding) -> Dim | None:
    numerator, denominator = fraction
    if rounding == "round":  # half to even
        is_odd = floordiv(numerator, denominator) % 2
        return floordiv(2 * numerator + denominator - 1 + is_odd, 2 * denominator)
    if rounding == "floor" or (rounding == "trunc" and is_proven_le(0, numerator)):
        return floordiv(numerator, denominator)
    if rounding == "ceil" or is_proven_le(numerator, 0):
        return -floordiv(-numerator, denominator)
    return None


def round_to_dims(x: Value, rounding: Rounding) -> tuple[Dim, ...] | None:
    """Round a small float tensor to dimensions in row-major order, if all are fractions."""
    shape = [dim for dim in x.shape if isinstance(dim, int)]
    if x.is_constant or x.dtype not in (FLOAT32, FLOAT64):
        return None
    if len(shape) < x.rank or not 0 < math.prod(shape) <= MAX_FOLDED_ELEMENTS:
        return None
    results: list[Dim] = []
    numerators: list[Dim] = []
    for index in np.ndindex(*shape):
        fraction = _trace_element(x, index, 0, numerators)
        if fraction is None or (dim := _round_fraction(fraction, rounding)) is None:
            return None
        results.append(dim)
    # Rounding to nearest must distinguish halves, which takes one more bit.
    limit = get_exact_limit(FLOAT32) // (2 if rounding == "round" else 1)
    unproven = [n for n in numerators if not (is_proven_le(-limit, n) and is_proven_le(n, limit))]
    if not all(isinstance(n, DimExpr) and _is_linear(n) for n in unproven):
        return None
    for numerator in unproven:
        message = "a dimension is too large for exact float32 arithmetic"
        assume_size(numerator, "<=", limit, message)
        assume_size(-limit, "<=", numerator, message)
    return tuple(results)
