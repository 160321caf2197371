"""Evaluation of dimension expressions, and substitution of their symbols."""

import operator
from collections.abc import Callable, Iterable, Mapping
from functools import reduce
from typing import Any

from bridge.common.dims.arithmetic import broadcast, floordiv, maximum, minimum
from bridge.common.dims.bounds import get_lower_bound
from bridge.common.dims.expressions import Call, Dim, DimExpr, Symbol, from_terms


class Evaluator[T]:
    """Evaluates dimensions in another domain, such as a target's values, with memoization.

    Seed `known` with the symbols, and override the three methods below.
    """

    def __init__(self, known: Mapping[Any, T] | None = None) -> None:
        self.known: dict[Dim, T] = dict((known or {}).items())

    def evaluate_constant(self, number: int) -> T:
        raise NotImplementedError

    def evaluate_symbol(self, symbol: Symbol) -> T:
        """Evaluate a symbol that is not yet in `known`."""
        raise NotImplementedError

    def apply(self, function: str, left: T, right: T, *, negative: bool = False) -> T:
        """Apply add, mul, floordiv, min, max or bcast. If `negative`, `left` may be below 0."""
        raise NotImplementedError

    def __call__(self, dim: Dim) -> T:
        if dim not in self.known:
            self.known[dim] = self._compute(dim)
        return self.known[dim]

    def _compute(self, dim: Dim) -> T:
        if not isinstance(dim, DimExpr):
            return self.evaluate_constant(dim)
        if isinstance(dim, Symbol):
            return self.evaluate_symbol(dim)
        operands: Iterable[Dim]
        negative = False
        if isinstance(dim, Call):
            function, operands = dim.function, dim.arguments
            negative = get_lower_bound(dim.arguments[0]) < 0
        elif len(dim.terms) > 1:
            function, operands = "add", [from_terms([term]) for term in dim.terms]
        else:
            atoms, coefficient = dim.terms[0]
            function, operands = "mul", atoms if coefficient == 1 else (*atoms, coefficient)
        return reduce(
            lambda a, b: self.apply(function, a, b, negative=negative), map(self, operands)
        )


_FUNCTIONS: dict[str, Callable[[Dim, Dim], Dim]] = {
    "add": operator.add,
    "mul": operator.mul,
    "floordiv": lambda dividend, divisor: floordiv(dividend, maximum(divisor, 1)),
    "min": minimum,
    "max": maximum,
    "bcast": broadcast,
}


class Substitution(Evaluator[Dim]):
    """Replaces symbols by other dimensions. Unbound symbols are unchanged."""

    def __init__(self, known: Mapping[Any, Dim] | None = None) -> None:
        super().__init__(known)
        self._derived = [dim for dim in self.known if not isinstance(dim, Symbol)]

    def _compute(self, dim: Dim) -> Dim:
        if not isinstance(dim, Symbol):
            self._derived.append(dim)
        return super()._compute(dim)

    def evaluate_constant(self, number: int) -> Dim:
        return number

    def evaluate_symbol(self, symbol: Symbol) -> Dim:
        return symbol

    def apply(self, function: str, left: Dim, right: Dim, *, negative: bool = False) -> Dim:
        return _FUNCTIONS[function](left, right)

    def bind(self, symbol: Symbol, dim: Dim) -> None:
        """Bind `symbol`, and invalidate the cached expressions if its value changes."""
        if self.known.get(symbol, dim) != dim:
            while self._derived:
                self.known.pop(self._derived.pop(), None)
        self.known[symbol] = dim
