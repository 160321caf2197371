"""The dimension algebra, checked against integer arithmetic."""

import operator

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from bridge.common import dims
from bridge.common.dims import Substitution, Symbol
from bridge.common.errors import UndecidedError

A, B = Symbol("a"), Symbol("b", 1, 12)
C = Symbol("c", limit=A + 1)

# Each operation on dimensions, with its equivalent on integers.
INTEGER_OPERATIONS = {
    operator.add: operator.add,
    operator.sub: operator.sub,
    operator.mul: operator.mul,
    dims.minimum: min,
    dims.maximum: max,
    dims.indicator_le: lambda left, right: int(left <= right),
}

use_fixed_examples = settings(
    derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)


def build_tree_strategy(depth):
    """Generate expression trees: a symbol, an integer, or `(operation, left, right)`."""
    leaves = st.sampled_from([A, B, C]) | st.sampled_from([A, B, C, *range(-4, 10)])
    if not depth:
        return leaves
    subtrees = build_tree_strategy(depth - 1)
    divisions = st.sampled_from([operator.floordiv, operator.mod])
    return st.one_of(
        leaves,
        st.tuples(st.sampled_from(list(INTEGER_OPERATIONS)), subtrees, subtrees),
        st.tuples(divisions, subtrees, st.sampled_from([2, 3, 4, 6, -3])),
    ).filter(lambda tree: depth < 3 or isinstance(tree, tuple))


@st.composite
def draw_bindings(draw):
    a = draw(st.sampled_from([0, 1, 2, 7, 40]))
    return {A: a, B: draw(st.integers(1, 12)), C: draw(st.integers(0, a + 1))}


def build_dim(tree):
    if not isinstance(tree, tuple):
        return tree
    operation, left, right = tree
    return operation(build_dim(left), build_dim(right))


def evaluate_tree(tree, bindings):
    if not isinstance(tree, tuple):
        return bindings.get(tree, tree)
    operation, left, right = tree
    operation = INTEGER_OPERATIONS.get(operation, operation)
    return operation(evaluate_tree(left, bindings), evaluate_tree(right, bindings))


@settings(use_fixed_examples, max_examples=400)
@given(build_tree_strategy(4), st.lists(draw_bindings(), min_size=4, max_size=4))
def test_value_and_bounds_agree_with_integers(tree, binding_samples):
    dim = build_dim(tree)
    for bindings in binding_samples:
        expected = evaluate_tree(tree, bindings)
        assert Substitution(bindings)(dim) == expected
        assert dims.get_lower_bound(dim) <= expected <= dims.get_upper_bound(dim)


@use_fixed_examples
@given(*[build_tree_strategy(2)] * 3)
def test_ring_laws_hold_in_canonical_form(x_tree, y_tree, z_tree):
    x, y, z = map(build_dim, (x_tree, y_tree, z_tree))
    assert (x + y) + z == z + (y + x)
    assert x * (y + z) == y * x + z * x
    assert y == 0 or dims.divide_exactly(x * y, y) == x


def test_equal_expressions_are_one_object():
    h, w = Symbol("h"), Symbol("w")
    assert (h + w) * (h - w) is h * h - w * w
    assert dims.ceildiv(dims.ceildiv(h, 2), 2) is (h + 3) // 4
    assert (h - 3) // 2 + 1 is (h - 1) // 2
    assert (h + -h % 2) // 2 is dims.ceildiv(h, 2)
    assert (h * w * 6 + w * 6) // (h + 1) is 6 * w


def test_unproven_comparison_raises():
    n = Symbol("n")
    assert n // 2 <= n
    assert not n < 0
    with pytest.raises(UndecidedError, match="shapes="):
        assert n < 5


def test_tightened_bounds_invalidate_cached_ranges():
    n = Symbol("n")
    half = n // 2
    assert not dims.is_proven_le(half, 4)
    dims.tighten_bounds(9 - n)
    dims.tighten_bounds(half - 1)
    assert (dims.get_lower_bound(half), dims.get_upper_bound(half)) == (1, 4)


def test_broadcast_is_exact_and_idempotent():
    a, b = Symbol("a"), Symbol("b")
    result = dims.broadcast(a, b)
    assert dims.broadcast(result, a) is result is dims.broadcast(b, a)
    assert Substitution({a: 0, b: 1})(result) == 0
    assert dims.broadcast(a, dims.minimum(a, 512)) is a
