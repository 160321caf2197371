"""Operations on dimensions other than + and *. Each returns a canonical form."""

import math
from collections.abc import Iterable

from bridge.common.dims.bounds import get_lower_bound, get_upper_bound, is_proven_le
from bridge.common.dims.expressions import (
    MAX_EXPANDED_TERMS,
    Call,
    Dim,
    DimExpr,
    from_terms,
    get_terms,
    intern_call,
)
from bridge.common.errors import ShapeError

_MAX_DIVISOR = 2**31  # of merged nested divisions; targets compute dimensions in int64


def product(factors: Iterable[Dim]) -> Dim:
    return math.prod(factors)


def sum_dims(dims: Iterable[Dim]) -> Dim:
    """Add in linear time; the partial sums make the built-in `sum` quadratic."""
    return from_terms([term for dim in dims for term in get_terms(dim)])


def divide_exactly(dividend: Dim, divisor: Dim) -> Dim | None:
    """Return the polynomial quotient, or None if the division has a remainder."""
    if divisor == 0:
        return None
    leading_atoms, leading_coefficient = get_terms(divisor)[0]
    quotient: Dim = 0
    while dividend != 0:
        monomial, coefficient = get_terms(dividend)[0]
        atoms = list(monomial)
        for atom in leading_atoms:
            if atom not in atoms:
                return None
            atoms.remove(atom)
        if coefficient % leading_coefficient:
            return None
        term = from_terms([(tuple(atoms), coefficient // leading_coefficient)])
        quotient, dividend = quotient + term, dividend - term * divisor
    return quotient


def floordiv(dividend: Dim, divisor: Dim) -> Dim:
    """Divide, rounding toward minus infinity. The divisor's sign must be known, and not 0."""
    if isinstance(divisor, DimExpr):
        if (quotient := divide_exactly(dividend, divisor)) is not None:
            return quotient
        if divisor < 0:
            return floordiv(-dividend, -divisor)
        gcd = math.gcd(*(c for dim in (dividend, divisor) for _, c in get_terms(dim)))
        dividend, divisor = (floordiv(dim, gcd) for dim in (dividend, divisor))
        return intern_call("floordiv", (dividend, maximum(divisor, 1)))
    divisor = int(divisor)
    if divisor == 0:
        raise ShapeError(
            f"the dimension {dividend} is divided by zero; check the node's attributes."
        )
    if not isinstance(dividend, DimExpr):
        return dividend // divisor
    if divisor < 0:
        return floordiv(-dividend, -divisor)
    quotient = from_terms((m, c // divisor) for m, c in dividend.terms if not m or c % divisor == 0)
    remainder = dividend - quotient * divisor
    return (
        quotient + _divide_remainder(remainder, divisor)
        if isinstance(remainder, DimExpr)
        else quotient
    )


def _divide_remainder(remainder: DimExpr, divisor: int) -> Dim:
    if remainder.terms[0][1] < 0:
        return -floordiv(divisor - 1 - remainder, divisor)
    gcd = math.gcd(divisor, *(c for m, c in remainder.terms if m))
    if gcd > 1:
        return floordiv(from_terms((m, c // gcd) for m, c in remainder.terms), divisor // gcd)
    for monomial, coefficient in remainder.terms:
        inner = monomial[0] if len(monomial) == coefficient == 1 else None
        if isinstance(inner, Call) and inner.function == "floordiv":
            numerator, inner_divisor = inner.arguments
            if isinstance(inner_divisor, int) and inner_divisor * divisor <= _MAX_DIVISOR:
                return floordiv(
                    numerator + inner_divisor * (remainder - inner), inner_divisor * divisor
                )
    return intern_call("floordiv", (remainder, divisor))


def ceildiv(dividend: Dim, divisor: Dim) -> Dim:
    return -floordiv(-dividend, divisor)


def _flatten_arguments(function: str, arguments: Iterable[Dim]) -> list[Dim]:
    """Flatten nested calls of `function`, and return the distinct arguments in canonical order."""
    flat: set[Dim] = set()
    for dim in arguments:
        if (
            isinstance(dim, Call)
            and dim.function == function
            and len(dim.arguments) < MAX_EXPANDED_TERMS
        ):
            flat.update(dim.arguments)
        else:
            flat.add(dim)
    return sorted(flat, key=lambda dim: (not isinstance(dim, DimExpr), str(dim)))


def _build_extremum(function: str, left: Dim, right: Dim) -> Dim:
    def is_dominant(a: Dim, b: Dim) -> bool:
        return is_proven_le(a, b) if function == "min" else is_proven_le(b, a)

    if is_dominant(left, right):
        return left
    if is_dominant(right, left):
        return right
    candidates: list[Dim] = []
    for dim in _flatten_arguments(function, (left, right)):
        if not any(is_dominant(other, dim) for other in candidates):
            candidates = [other for other in candidates if not is_dominant(dim, other)] + [dim]
    return candidates[0] if len(candidates) == 1 else intern_call(function, tuple(candidates))


def minimum(left: Dim, right: Dim) -> Dim:
    return _build_extremum("min", left, right)


def maximum(left: Dim, right: Dim) -> Dim:
    return _build_extremum("max", left, right)


def clamp(dim: Dim, low: Dim, high: Dim) -> Dim:
    return minimum(maximum(dim, low), high)


def indicator_le(low: Dim, high: Dim) -> Dim:
    """Return 1 where `low <= high`, and 0 elsewhere."""
    return clamp(high - low + 1, 0, 1)


def where(indicator: Dim, if_true: Dim, if_false: Dim) -> Dim:
    """Select `if_true` where `indicator` is 1, and `if_false` where it is 0."""
    return indicator * (if_true - if_false) + if_false


def broadcast(left: Dim, right: Dim) -> Dim:
    """Return the broadcast of two dimensions. The caller checks that they are compatible."""
    arguments = [dim for dim in _flatten_arguments("bcast", (left, right)) if dim != 1]
    for dim in reversed(arguments):
        if get_lower_bound(dim) > 1 or get_upper_bound(dim) < 1:
            return dim
    candidates = [dim for dim in arguments if strip_cap(dim) not in arguments]
    return (
        intern_call("bcast", tuple(candidates))
        if len(candidates) > 1
        else candidates[0]
        if candidates
        else 1
    )


def strip_cap(dim: Dim) -> Dim | None:
    """Return `s` if `dim` is `min(s, c)` with a constant `c > 1`: it is 1 only where `s` is."""
    if isinstance(dim, Call) and dim.function == "min" and len(dim.arguments) == 2:
        inner, cap = dim.arguments
        if isinstance(cap, int) and cap > 1:
            return inner
    return None
