"""Dimensions: integers, or canonical polynomials over symbols.

`==` means "equal for every input". The ordering operators return only a proven result, and
otherwise raise `UndecidedError`; `is_proven_le` does not raise.
"""

from bridge.common.dims.arithmetic import (
    broadcast,
    ceildiv,
    clamp,
    divide_exactly,
    floordiv,
    indicator_le,
    maximum,
    minimum,
    product,
    strip_cap,
    sum_dims,
    where,
)
from bridge.common.dims.bounds import get_lower_bound, get_upper_bound, is_proven_le
from bridge.common.dims.evaluation import Evaluator, Substitution
from bridge.common.dims.expressions import Call, Dim, DimExpr, Shape, Symbol, collect_symbols
from bridge.common.dims.operators import install_operators
from bridge.common.dims.refinement import tighten_bounds

install_operators()

__all__ = [
    "Call",
    "Dim",
    "DimExpr",
    "Evaluator",
    "Shape",
    "Substitution",
    "Symbol",
    "broadcast",
    "ceildiv",
    "clamp",
    "collect_symbols",
    "divide_exactly",
    "floordiv",
    "get_lower_bound",
    "get_upper_bound",
    "indicator_le",
    "is_proven_le",
    "maximum",
    "minimum",
    "product",
    "strip_cap",
    "sum_dims",
    "tighten_bounds",
    "where",
]
