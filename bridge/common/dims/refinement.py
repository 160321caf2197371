"""Refinement of a symbol's bounds by a condition that is checked for every input."""

from bridge.common.dims.bounds import set_symbol_bounds
from bridge.common.dims.evaluation import Substitution
from bridge.common.dims.expressions import Dim, DimExpr

_MAX_SEARCH_STEPS = 1024  # when searching for the smallest value that satisfies a condition


def tighten_bounds(dim: Dim) -> None:
    """Tighten the bounds of the only symbol of `dim`, given that `dim >= 0` for every input."""
    if not isinstance(dim, DimExpr) or len(dim.symbols) != 1:
        return
    (symbol,) = dim.symbols
    lower, upper = symbol.lower, symbol.upper
    monomial, slope = dim.terms[0]
    offset = dim - slope * symbol
    if monomial == (symbol,) and isinstance(offset, int):
        if slope < 0:
            upper = min(upper, offset // -slope)
        else:
            lower = max(lower, -(offset // slope))
    elif lower >= 0:
        candidates = range(int(lower), int(lower) + _MAX_SEARCH_STEPS)
        lower = next((n for n in candidates if Substitution({symbol: n})(dim) >= 0), lower)
    set_symbol_bounds(symbol, lower, upper)
