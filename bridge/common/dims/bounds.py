"""Provable bounds of dimension expressions."""

import math

from bridge.common.dims.expressions import (
    MAX_EXPANDED_TERMS,
    Atom,
    Call,
    Dim,
    DimExpr,
    Symbol,
    from_terms,
)

type Range = tuple[float, float]

_MAX_PROOF_DEPTH = 4  # atoms expanded in one proof
_MAX_CASE_COUNT = 4  # an atom with more arguments ends a proof
_epoch = 0  # a cached range is valid only in the epoch that computed it


def get_lower_bound(dim: Dim) -> float:
    """Return an integer lower bound of `dim`, or minus infinity."""
    return _get_range(dim)[0]


def get_upper_bound(dim: Dim) -> float:
    """Return an integer upper bound of `dim`, or infinity."""
    return _get_range(dim)[1]


def is_proven_le(low: Dim, high: Dim) -> bool:
    """Whether `low <= high` for every input. False means only that no proof was found."""
    return _get_range(high - low)[0] >= 0


def set_symbol_bounds(symbol: Symbol, lower: float, upper: float) -> None:
    """Change the bounds of `symbol`, and invalidate the cached ranges of all expressions."""
    global _epoch
    if (lower, upper) != (symbol.lower, symbol.upper):
        symbol.lower, symbol.upper = lower, upper
        _epoch += 1


def _get_range(dim: Dim) -> Range:
    if not isinstance(dim, DimExpr):
        return dim, dim
    if dim.cached_range[0] != _epoch:
        if isinstance(dim, Atom):
            low, high = _compute_atom_range(dim)
        else:
            low, high = (
                _compute_lower_bound(dim, _MAX_PROOF_DEPTH),
                -_compute_lower_bound(-dim, _MAX_PROOF_DEPTH),
            )
        dim.cached_range = (_epoch, low, high)
    return dim.cached_range[1:]


def _compute_atom_range(atom: Atom) -> Range:
    if isinstance(atom, Symbol):
        return atom.lower, min(
            atom.upper, math.inf if atom.limit is None else _get_range(atom.limit)[1]
        )
    assert isinstance(atom, Call)
    lows, highs = zip(*map(_get_range, atom.arguments))
    if atom.function == "min":
        return min(lows), min(highs)
    if atom.function == "max":
        first, last = atom.arguments[0], atom.arguments[-1]
        return max(*lows, 0 if first == -last else -math.inf), max(highs)
    if atom.function == "bcast":
        return min(lows), max(highs)
    divisors = (max(lows[1], 1), max(highs[1], 1))
    return min(_divide_bound(lows[0], d) for d in divisors), max(
        _divide_bound(highs[0], d) for d in divisors
    )


def _divide_bound(number: float, divisor: float) -> float:
    if number in (math.inf, -math.inf):
        return number
    return -(number < 0) if divisor == math.inf else number // divisor


def _compute_interval_bound(dim: DimExpr) -> float:
    total: float = 0
    for monomial, coefficient in dim.terms:
        low: float = coefficient
        high: float = coefficient
        for atom in monomial:
            corners = [a * b if a and b else 0 for a in (low, high) for b in _get_range(atom)]
            low, high = min(corners), max(corners)
        total += low
    return total


def _compute_lower_bound(dim: Dim, depth: int) -> float:
    """Compute a lower bound that accounts for correlated terms, expanding one atom at a time."""
    if not isinstance(dim, DimExpr):
        return dim
    interval_bound = _compute_interval_bound(dim)
    if not depth or not 2 <= len(dim.terms) - (not dim.terms[-1][0]) < MAX_EXPANDED_TERMS:
        return interval_bound
    for monomial, coefficient in reversed(dim.terms):
        for index, atom in enumerate(monomial):
            others = monomial[:index] + monomial[index + 1 :]
            if any(_get_range(other)[0] < 0 for other in others):
                continue
            factor = from_terms([(others, coefficient)])
            expanded_bound = _expand_atom(
                atom, factor, coefficient > 0, dim - factor * atom, depth - 1
            )
            if expanded_bound is not None:
                return max(interval_bound, expanded_bound)
    return interval_bound


def _expand_atom(
    atom: Atom, factor: Dim, is_increasing: bool, rest: Dim, depth: int
) -> float | None:
    """Bound `factor * atom + rest` from below by the atom's definition, or return None."""
    if isinstance(atom, Symbol):
        return (
            None
            if is_increasing or atom.limit is None
            else _compute_lower_bound(factor * atom.limit + rest, depth)
        )
    assert isinstance(atom, Call)
    if atom.function == "floordiv":
        dividend, divisor = atom.arguments
        if not isinstance(divisor, int):
            return None
        scaled = factor * (dividend - is_increasing * (divisor - 1)) + divisor * rest
        return -_divide_bound(-_compute_lower_bound(scaled, depth), divisor)
    if len(atom.arguments) > _MAX_CASE_COUNT:
        if atom.function == "bcast":
            return None
        depth = 0
    cases = [_compute_lower_bound(factor * argument + rest, depth) for argument in atom.arguments]
    is_each_case_a_bound = atom.function == ("max" if is_increasing else "min")
    return max(cases) if is_each_case_a_bound else min(cases)
