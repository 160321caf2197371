"""Interned polynomials, so that equal expressions are one object."""

import itertools
import math
import zlib
from collections.abc import Iterable
from functools import lru_cache
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

import numpy as np

from bridge.common import limits
from bridge.common.errors import UndecidedError, escape_text

type Dim = int | DimExpr
type Shape = tuple[Dim, ...]
type Monomial = tuple[Atom, ...]
type Terms = tuple[tuple[Monomial, int], ...]

MAX_EXPANDED_TERMS = 16  # terms or arguments, from which an expression is treated as opaque
MAX_TEXT_LENGTH = 300  # nested expressions share parts, so their full text can grow exponentially
STATIC_DIM_HINT = "Make the dimension static with shapes= (--shape NAME=1,128)."

_serials = itertools.count()
_interned: WeakValueDictionary[Any, Any] = WeakValueDictionary()


class DimExpr:
    """A dynamic dimension: a sum of `terms`, each a product of atoms with a coefficient."""

    __slots__ = ("__weakref__", "_symbols", "cached_range", "terms")
    __array_ufunc__ = None  # NumPy integers defer to the operators below

    terms: Terms
    _symbols: frozenset[Symbol] | None
    cached_range: tuple[int, float, float]  # cached by `bounds.py`: epoch, lower, upper

    @property
    def symbols(self) -> frozenset[Symbol]:
        if self._symbols is None:  # lazy, because most sums are temporaries of a proof
            self._symbols = collect_symbols(monomial for monomial, _ in self.terms)
        return self._symbols

    def __repr__(self) -> str:
        text = ""
        for monomial, coefficient in self.terms:
            factors = [atom.factor_text for atom in monomial]
            if abs(coefficient) != 1 or not monomial:
                factors.insert(0, str(abs(coefficient)))
            term = monomial[0].text if len(factors) == len(monomial) == 1 else "*".join(factors)
            if text:
                text += f" - {term}" if coefficient < 0 else f" + {term}"
            else:
                text = "-" + "*".join(factors) if coefficient < 0 else term
        return text

    def __add__(self, other: Dim) -> Dim:
        return _add(self, other, 1) if isinstance(other, _OPERAND_TYPES) else NotImplemented

    def __sub__(self, other: Dim) -> Dim:
        return _add(self, other, -1) if isinstance(other, _OPERAND_TYPES) else NotImplemented

    def __rsub__(self, other: Dim) -> Dim:
        return _add(other, self, -1) if isinstance(other, _OPERAND_TYPES) else NotImplemented

    def __mul__(self, other: Dim) -> Dim:
        return _multiply(self, other) if isinstance(other, _OPERAND_TYPES) else NotImplemented

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Dim:
        return _multiply(self, -1)

    if TYPE_CHECKING:  # `operators.py` defines these

        def __floordiv__(self, other: Dim) -> Dim: ...
        def __rfloordiv__(self, other: Dim) -> Dim: ...
        def __mod__(self, other: Dim) -> Dim: ...
        def __rmod__(self, other: Dim) -> Dim: ...
        def __le__(self, other: Dim) -> bool: ...
        def __lt__(self, other: Dim) -> bool: ...
        def __ge__(self, other: Dim) -> bool: ...
        def __gt__(self, other: Dim) -> bool: ...

    def __bool__(self) -> bool:
        return self > 0 or self < 0

    def __index__(self) -> int:
        raise UndecidedError(f"expected a static dimension, got {self}. {STATIC_DIM_HINT}")


_OPERAND_TYPES = (int, DimExpr, np.integer)


class Atom(DimExpr):
    """A factor that is not itself a polynomial."""

    __slots__ = ("factor_text", "order", "text")

    def __init__(self, text: str, *, needs_parentheses: bool) -> None:
        self.terms = (((self,), 1),)
        self.text = text
        self.factor_text = f"({text})" if needs_parentheses else text
        self.order = (isinstance(self, Call), text, next(_serials))
        self.cached_range = (-1, 0, 0)

    def __repr__(self) -> str:
        return self.text


class Symbol(Atom):
    """An unknown integer between `lower` and `upper`, and at most `limit` if it has one."""

    __slots__ = ("limit", "lower", "name", "upper")

    def __init__(
        self, name: str, lower: float = 0, upper: float = math.inf, limit: Dim | None = None
    ) -> None:
        super().__init__(escape_text(name), needs_parentheses=not name.isidentifier())
        self.name, self.lower, self.upper, self.limit = name, lower, upper, limit
        self._symbols = frozenset([self])


class Call(Atom):
    """`floordiv` by a positive divisor, `min`, `max`, or `bcast`: the argument that is not 1."""

    __slots__ = ("arguments", "function")

    def __init__(self, function: str, arguments: tuple[Dim, ...]) -> None:
        if function == "floordiv":
            text = "//".join(_format_factor(argument) for argument in arguments)
        else:
            text = f"{function}({', '.join(map(str, arguments))})"
        if len(text) > MAX_TEXT_LENGTH:
            text = f"{function}_{zlib.crc32(text.encode()):08x}{zlib.adler32(text.encode()):08x}"
        super().__init__(text, needs_parentheses=function == "floordiv")
        self.function, self.arguments = function, arguments
        self._symbols = collect_symbols(arguments)
        _check_term_count(len(self._symbols))


def _check_term_count(count: int) -> None:
    if count > limits.MAX_DIM_TERMS:
        description = "the number of terms in a dimension"
        limits.check_limit(description, count, limits.MAX_DIM_TERMS, STATIC_DIM_HINT)


def _format_factor(dim: Dim) -> str:
    if isinstance(dim, Atom):
        return dim.factor_text
    return f"({dim})" if isinstance(dim, DimExpr) else str(dim)


def collect_symbols(items: Iterable[Any]) -> frozenset[Symbol]:
    """Collect the symbols of all the dimensions in `items`, nested tuples included."""
    symbol_sets = []
    for item in items:
        if isinstance(item, DimExpr):
            symbol_sets.append(item.symbols)
        elif isinstance(item, tuple):
            symbol_sets.append(collect_symbols(item))
    return symbol_sets[0] if len(symbol_sets) == 1 else frozenset().union(*symbol_sets)


def intern_call(function: str, arguments: tuple[Dim, ...]) -> Call:
    """Return the interned atom for `arguments` that are already in canonical form."""
    atom: Call | None = _interned.get((function, arguments))
    if atom is None:
        atom = _interned.setdefault((function, arguments), Call(function, arguments))
    return atom


def get_terms(dim: Dim) -> Terms:
    if isinstance(dim, DimExpr):
        return dim.terms
    return (((), int(dim)),) if dim else ()


def from_terms(terms: Iterable[tuple[Monomial, int]]) -> Dim:
    """Build the canonical form of a sum: highest degree first, or a plain int or atom."""
    coefficients: dict[Monomial, int] = {}
    for monomial, coefficient in terms:
        coefficients[monomial] = coefficients.get(monomial, 0) + coefficient
    nonzero_terms = [term for term in coefficients.items() if term[1]]
    if not nonzero_terms:
        return 0
    if len(nonzero_terms) == 1:
        monomial, coefficient = nonzero_terms[0]
        if not monomial:
            return coefficient
        if len(monomial) == coefficient == 1:
            return monomial[0]
    _check_term_count(len(nonzero_terms))
    nonzero_terms.sort(key=lambda term: (-len(term[0]), [atom.order for atom in term[0]]))
    key = tuple(nonzero_terms)
    expr: DimExpr | None = _interned.get(key)
    if expr is None:
        expr = DimExpr()
        expr.terms, expr.cached_range, expr._symbols = key, (-1, 0, 0), None
        expr = _interned.setdefault(key, expr)
    return expr


@lru_cache(maxsize=1 << 12)
def _add(left: Dim, right: Dim, sign: int) -> Dim:
    return from_terms([*get_terms(left), *((m, sign * c) for m, c in get_terms(right))])


@lru_cache(maxsize=1 << 12)
def _multiply(left: Dim, right: Dim) -> Dim:
    left_terms, right_terms = get_terms(left), get_terms(right)
    count = len(left_terms) * len(right_terms)
    _check_term_count(count)
    if left_terms and right_terms:
        degree = len(left_terms[0][0]) + len(right_terms[0][0])
        limits.check_limit(
            "the degree of a dimension", degree, 2 * limits.MAX_RANK, STATIC_DIM_HINT
        )
    return from_terms(
        (tuple(sorted(m + n, key=lambda atom: atom.order)), c * d)
        for m, c in left_terms
        for n, d in right_terms
    )
