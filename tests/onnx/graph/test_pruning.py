"""Node order, opsets and the limits on local functions."""

import pytest

import bridge
from bridge.common import limits
from tests.onnx.cases import LAYER_FEED, make_layer_model
from tests.onnx.harness import (
    assert_matches_onnxruntime,
    load,
    parse_model,
)


def test_unsorted_nodes():
    model = make_layer_model()
    model.graph.node.reverse()
    assert_matches_onnxruntime(model, LAYER_FEED)


def test_an_opset_that_is_too_new():
    with pytest.raises(bridge.BridgeError, match=r"opset 99.*upgrade"):
        load(parse_model("g (float[2] x) => (float[2] y) { y = Neg(x) }", opset=99))


def make_function_chain(*bodies):
    header = '<domain: "local", opset_import: ["": 21, "local": 1]>'
    texts = [f"{header} F{index} (a) => (b) {{ {body} }}" for index, body in enumerate(bodies)]
    return parse_model(" ".join(["g (float[2] x) => (float[2] y) { y = local.F0(x) }", *texts]))


@pytest.mark.parametrize(
    ("bodies", "message"),
    [
        (["b = local.F1(a)", "b = local.F0(a)"], "calls itself"),
        (
            [*(f"h = local.F{i}(a)  b = local.F{i}(h)" for i in range(1, 18)), "b = Neg(a)"],
            r"functions expanded.*limit",
        ),
        (
            [*(f"b = local.F{i}(a)" for i in range(1, limits.MAX_NESTING + 2)), "b = Neg(a)"],
            r"nesting.*limit",
        ),
    ],
    ids=["recursive", "exponential", "deep"],
)
def test_unbounded_inlining_is_rejected(bodies, message):
    with pytest.raises(bridge.BridgeError, match=message):
        load(make_function_chain(*bodies))
