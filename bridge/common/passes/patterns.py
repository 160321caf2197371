"""Patterns, written like the code that they match. Import this module as `p`.

`p.tanh(...)` matches the operation of that name, and so on for every operation; keywords fix
attributes. As an operand, a string matches any value and binds it, and a number matches a
one-element constant. A name that appears twice is the same value. `+ - * / @` match their
operations, commutative ones in either order, and `|` gives alternatives.
"""

import itertools
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import partial
from typing import Any

from bridge.common import ops
from bridge.common.ir.graph import Value
from bridge.common.ir.op import OPS
from bridge.common.passes.matchers import (
    get_operands,
    get_producer,
    get_producer_name,
    get_scalar,
    is_close,
    split_scale,
)

type Bindings = dict[str, Any]
type UseCounts = Mapping[Value, int]
type PatternLike = Pattern | str | float
type Roots = frozenset[str] | None

_COMMUTATIVE = frozenset(["add", "mul", "minimum", "maximum", "and", "or", "xor", "eq"])
_CONSTANT = frozenset(["constant"])
_SCALINGS = frozenset(["mul", "div", "neg"])
_MAX_DEPTH = 5  # of a product or polynomial, so that matching takes constant time


def _make_operator(
    name: str, *, swapped: bool = False
) -> Callable[[Pattern, PatternLike], Pattern]:
    return lambda self, other: op(name, other, self) if swapped else op(name, self, other)


class Pattern:
    """`roots` names the operations whose results the pattern may match; None means any value."""

    roots: Roots = None

    def iter_matches(
        self, value: Value, bindings: Bindings, use_counts: UseCounts
    ) -> Iterator[Bindings]:
        """Yield `bindings`, extended with this pattern's names, for each way to match `value`."""
        raise NotImplementedError

    def can_match(self, name: str, producers: tuple[str, ...]) -> bool:
        """Prefilter: False if the op `name` cannot match when `producers` produce its operands."""
        return self.roots is None or name in self.roots

    def named(self, name: str) -> Pattern:
        return _Named(self, name)

    def used_once(self) -> Pattern:
        """Match only a value with a single use, so that replacing it duplicates no work."""
        return _UsedOnce(self)

    def __or__(self, other: PatternLike) -> Pattern:
        return _Alternatives(self, _to_pattern(other))

    def __neg__(self) -> Pattern:
        return op("neg", self)

    __add__, __radd__ = _make_operator("add"), _make_operator("add", swapped=True)
    __sub__, __rsub__ = _make_operator("sub"), _make_operator("sub", swapped=True)
    __mul__, __rmul__ = _make_operator("mul"), _make_operator("mul", swapped=True)
    __truediv__, __rtruediv__ = _make_operator("div"), _make_operator("div", swapped=True)
    __matmul__, __rmatmul__ = _make_operator("matmul"), _make_operator("matmul", swapped=True)


def _to_pattern(like: PatternLike) -> Pattern:
    if isinstance(like, Pattern):
        return like
    return _AnyValue(like, None) if isinstance(like, str) else _Number(like)


def _bind(bindings: Bindings, name: str, item: Any) -> Iterator[Bindings]:
    if name not in bindings:
        yield {**bindings, name: item}
    elif bindings[name] == item:
        yield bindings


def _match_number(
    number: float, expected: str | float, value: Value, bindings: Bindings
) -> Iterator[Bindings]:
    if isinstance(expected, str):
        return _bind(bindings, expected, number)
    return iter([bindings] if is_close(number, expected, value.dtype) else [])


def _match_all(
    patterns: tuple[Pattern, ...],
    values: tuple[Value, ...],
    bindings: Bindings,
    use_counts: UseCounts,
) -> Iterator[Bindings]:
    if len(values) < 2:
        return (
            patterns[0].iter_matches(values[0], bindings, use_counts)
            if values
            else iter([bindings])
        )
    return (
        complete
        for first in patterns[0].iter_matches(values[0], bindings, use_counts)
        for complete in _match_all(patterns[1:], values[1:], first, use_counts)
    )


class _AnyValue(Pattern):
    def __init__(self, name: str, roots: Roots) -> None:
        self.name, self.roots = name, roots

    def iter_matches(
        self, value: Value, bindings: Bindings, use_counts: UseCounts
    ) -> Iterator[Bindings]:
        return (
            _bind(bindings, self.name, value) if value.is_constant or not self.roots else iter(())
        )


class _Number(Pattern):
    roots = _CONSTANT

    def __init__(self, expected: str | float) -> None:
        self.expected = expected

    def iter_matches(
        self, value: Value, bindings: Bindings, use_counts: UseCounts
    ) -> Iterator[Bindings]:
        number = get_scalar(value)
        return iter(()) if number is None else _match_number(number, self.expected, value, bindings)


class _Op(Pattern):
    roots: frozenset[str]

    def __init__(
        self, names: frozenset[str], operands: tuple[Pattern, ...], attributes: Bindings
    ) -> None:
        self.roots, self.operands, self.attributes = names, operands, attributes.items()
        self.required_count = len(operands)  # trailing bare names are optional
        while self.required_count and type(operands[self.required_count - 1]) is _AnyValue:
            self.required_count -= 1

    def can_match(self, name: str, producers: tuple[str, ...]) -> bool:
        orders = (producers, producers[::-1]) if name in _COMMUTATIVE else (producers,)
        return name in self.roots and any(map(self._can_match_operands, orders))

    def _can_match_operands(self, producers: tuple[str, ...]) -> bool:
        for pattern, name in zip(self.operands, producers):
            if pattern.roots is not None and name not in pattern.roots:
                return False
        return self.required_count <= len(producers) <= len(self.operands)

    def iter_matches(
        self, value: Value, bindings: Bindings, use_counts: UseCounts
    ) -> Iterator[Bindings]:
        node = value.node
        if node is None or node.op.name not in self.roots or value is not node.results[0]:
            return
        if self.attributes and not self.attributes <= vars(node.op).items():
            return
        operands, producers = node.operands, tuple(map(get_producer_name, node.operands))
        if self._can_match_operands(producers):
            yield from _match_all(self.operands, operands, bindings, use_counts)
        if node.op.name in _COMMUTATIVE and self._can_match_operands(producers[::-1]):
            yield from _match_all(self.operands, operands[::-1], bindings, use_counts)


class _Wrapper(Pattern):
    def __init__(self, inner: Pattern) -> None:
        self.inner, self.roots = inner, inner.roots

    def can_match(self, name: str, producers: tuple[str, ...]) -> bool:
        return self.inner.can_match(name, producers)


class _Named(_Wrapper):
    def __init__(self, inner: Pattern, name: str) -> None:
        super().__init__(inner)
        self.name = name

    def iter_matches(
        self, value: Value, bindings: Bindings, use_counts: UseCounts
    ) -> Iterator[Bindings]:
        for named in _bind(bindings, self.name, value):
            yield from self.inner.iter_matches(value, named, use_counts)


class _UsedOnce(_Wrapper):
    def iter_matches(
        self, value: Value, bindings: Bindings, use_counts: UseCounts
    ) -> Iterator[Bindings]:
        return (
            self.inner.iter_matches(value, bindings, use_counts)
            if use_counts.get(value, 1) <= 1
            else iter(())
        )


class _Alternatives(Pattern):
    def __init__(self, *sides: Pattern) -> None:
        self.choices: list[Pattern] = []
        for side in sides:
            self.choices += side.choices if isinstance(side, _Alternatives) else [side]
        roots = [side.roots for side in sides if side.roots is not None]
        self.roots = frozenset().union(*roots) if len(roots) == len(sides) else None

    def can_match(self, name: str, producers: tuple[str, ...]) -> bool:
        return any(choice.can_match(name, producers) for choice in self.choices)

    def iter_matches(
        self, value: Value, bindings: Bindings, use_counts: UseCounts
    ) -> Iterator[Bindings]:
        name = get_producer_name(value)
        for choice in self.choices:
            if choice.roots is None or name in choice.roots:
                yield from choice.iter_matches(value, bindings, use_counts)


class _Product(Pattern):
    def __init__(self, factors: tuple[Pattern, ...], times: str | float) -> None:
        self.factors, self.times = factors, times
        alone = factors[0].roots if len(factors) == 1 else frozenset()
        self.roots = None if alone is None else _SCALINGS | alone

    def can_match(self, name: str, producers: tuple[str, ...]) -> bool:
        if len(self.factors) == 1 and self.factors[0].can_match(name, producers):
            return True
        return name in _SCALINGS and all(
            factor.roots is None or not (factor.roots | _SCALINGS).isdisjoint(producers)
            for factor in self.factors
        )

    def iter_matches(
        self, value: Value, bindings: Bindings, use_counts: UseCounts
    ) -> Iterator[Bindings]:
        for number, factors in _iter_factorizations(value, len(self.factors), _MAX_DEPTH):
            for scaled in _match_number(number, self.times, value, bindings):
                for order in itertools.permutations(factors):
                    yield from _match_all(self.factors, order, scaled, use_counts)


def _iter_factorizations(
    value: Value, count: int, depth: int
) -> Iterator[tuple[float, tuple[Value, ...]]]:
    """Yield each factorization of `value` into a number and `count` values."""
    if count == 1:
        yield 1.0, (value,)
    if depth and (scaling := split_scale(value)):
        for number, factors in _iter_factorizations(scaling[1], count, depth - 1):
            yield scaling[0] * number, factors
    elif depth and isinstance(get_producer(value), ops.Mul):
        left, right = get_operands(value)
        for left_count in range(1, count):
            for a, first in _iter_factorizations(left, left_count, depth - 1):
                for b, rest in _iter_factorizations(right, count - left_count, depth - 1):
                    yield a * b, first + rest


class _Polynomial(Pattern):
    def __init__(self, name: str, coefficients: tuple[float, ...]) -> None:
        self.name, self.terms = name, {n: c for n, c in enumerate(coefficients) if c}

    def iter_matches(
        self, value: Value, bindings: Bindings, use_counts: UseCounts
    ) -> Iterator[Bindings]:
        terms = _compute_coefficients(value, bindings[self.name], _MAX_DEPTH)
        same_powers = terms is not None and terms.keys() == self.terms.keys()
        if (
            terms
            and same_powers
            and all(is_close(terms[n], self.terms[n], value.dtype) for n in terms)
        ):
            yield bindings


def _compute_coefficients(value: Value, x: Value, depth: int) -> dict[int, float] | None:
    """Expand `value` as a polynomial in `x`, and return the coefficient of each power."""
    if value is x:
        return {1: 1.0}
    if (number := get_scalar(value)) is not None:
        return {0: number}
    producer, operands = get_producer(value), get_operands(value)
    is_power_of_x = isinstance(producer, ops.Pow) and operands[0] is x
    if is_power_of_x and (power := get_scalar(operands[1])) in (2, 3):
        return {int(power or 0): 1.0}
    if not depth:
        return None
    if scaling := split_scale(value):
        inner = _compute_coefficients(scaling[1], x, depth - 1)
        return inner and {power: scaling[0] * c for power, c in inner.items()}
    if not isinstance(producer, (ops.Add, ops.Sub, ops.Mul)):
        return None
    left = _compute_coefficients(operands[0], x, depth - 1)
    right = left and _compute_coefficients(operands[1], x, depth - 1)
    if not left or not right:
        return None
    if isinstance(producer, ops.Mul):
        parts = [(m + n, c * d) for m, c in left.items() for n, d in right.items()]
    else:
        sign = 1 if isinstance(producer, ops.Add) else -1
        parts = [*left.items(), *((n, sign * c) for n, c in right.items())]
    sums = {power: sum(c for n, c in parts if n == power) for power, _ in parts}
    return {power: c for power, c in sums.items() if c}


def value(name: str) -> Pattern:
    """Match any value, as a string does. Use it where Python's operators need a `Pattern`."""
    return _AnyValue(name, None)


def constant(name: str) -> Pattern:
    """Match a value that depends on no input, without reading it."""
    return _AnyValue(name, _CONSTANT)


def number(name: str) -> Pattern:
    """Match a one-element constant, which the rule receives as a Python number."""
    return _Number(name)


def op(names: str | Collection[str], /, *operands: PatternLike, **attributes: Any) -> Pattern:
    """Match the first result of the operation with one of these `names`."""
    roots = frozenset([names] if isinstance(names, str) else names)
    return _Op(roots, tuple(map(_to_pattern, operands)), attributes)


def product(*factors: PatternLike, times: str | float = 1.0) -> Pattern:
    """Match a product of floats in any order and association, with scalar factors and divisors
    that amount to `times`. A string `times` binds that number.
    """
    return _Product(tuple(map(_to_pattern, factors)), times)


def polynomial(name: str, *coefficients: float) -> Pattern:
    """Match any form of c0 + c1*x + c2*x*x + ..., where `name` binds x further to the left."""
    return _Polynomial(name, coefficients)


def _get_pattern_factory(name: str) -> Callable[..., Pattern]:
    if name.rstrip("_") not in OPS:
        raise AttributeError(f"there is no operation named {name!r}")
    return partial(op, name.rstrip("_"))


# A variable, since mypy cannot read the signature of this function inside an import cycle.
__getattr__: Callable[[str], Callable[..., Pattern]] = _get_pattern_factory
