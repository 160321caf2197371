import pytest

from bridge import ops
from bridge.common.errors import InternalError
from bridge.common.ir.graph import Graph
from bridge.common.ir.verifier import verify_module
from tests.helpers.modules import build_module


def build_checked_negation(x):
    ops.assert_(x, "x is false.")
    return ~~x ^ x


@pytest.mark.internal_error
@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda nodes: [nodes[0], *nodes], "assert appears twice"),
        (lambda nodes: [*nodes, nodes[-1]], "xor appears twice"),
        (lambda nodes: nodes[::-1], "uses a value that is not in scope"),
        (lambda nodes: nodes[:-1], "result is not in scope"),
    ],
    ids=["repeated_assertion", "repeated_node", "use_before_definition", "undefined_result"],
)
def test_invalid_graph_is_an_internal_error(edit, cause):
    module = build_module(build_checked_negation, x="bool[2]")
    graph = Graph(module.graph.parameters, edit(module.graph.nodes), module.graph.results)
    with pytest.raises(InternalError, match=cause):
        verify_module(module._replace(graph=graph))
