import pytest

from bridge.common.topological_sort import sort_topologically


def sort_graph(roots, dependencies):
    return sort_topologically(roots, lambda node: dependencies.get(node, ()), ValueError)


def test_sorted_roots_keep_their_order():
    assert sort_graph("bacd", {"c": "ab", "d": "c"}) == list("bacd")


def test_dependencies_come_first_and_only_once():
    assert sort_graph("dd", {"d": "cb", "c": "a", "b": "aa", "unused": "a"}) == list("acbd")


def test_long_chain_does_not_recurse():
    chain = {node: [node - 1] for node in range(1, 10_000)}
    assert sort_graph([9_999], chain) == list(range(10_000))


@pytest.mark.parametrize(
    ("dependencies", "cycle"), [({"a": "a"}, "a"), ({"a": "b", "b": "c", "c": "db"}, "bc")]
)
def test_cycle_is_reported_with_only_its_members(dependencies, cycle):
    with pytest.raises(ValueError) as error:
        sort_graph("a", dependencies)
    assert error.value.args == (list(cycle),)
