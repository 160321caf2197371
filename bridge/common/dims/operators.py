"""The operators of `DimExpr` that need division or proofs, which build on `DimExpr` itself."""

from bridge.common.dims.arithmetic import floordiv
from bridge.common.dims.bounds import is_proven_le
from bridge.common.dims.expressions import STATIC_DIM_HINT, Dim, DimExpr
from bridge.common.errors import UndecidedError


def _compute_modulo(dividend: Dim, divisor: Dim) -> Dim:
    return dividend - divisor * floordiv(dividend, divisor)


def _evaluate_le(left: Dim, right: Dim) -> bool:
    """Return `left <= right`, or raise `UndecidedError` if neither outcome is proven."""
    if is_proven_le(left, right):
        return True
    if is_proven_le(right + 1, left):
        return False
    raise UndecidedError(f"whether {left} <= {right} depends on the input. {STATIC_DIM_HINT}")


_OPERATORS = {
    "__floordiv__": floordiv,
    "__rfloordiv__": lambda self, other: floordiv(other, self),
    "__mod__": _compute_modulo,
    "__rmod__": lambda self, other: _compute_modulo(other, self),
    "__le__": _evaluate_le,
    "__lt__": lambda self, other: not _evaluate_le(other, self),
    "__ge__": lambda self, other: _evaluate_le(other, self),
    "__gt__": lambda self, other: not _evaluate_le(self, other),
}


def install_operators() -> None:
    for name, method in _OPERATORS.items():
        setattr(DimExpr, name, method)
