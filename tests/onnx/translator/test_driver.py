"""Local functions, and invalid nodes, whose errors name the node and the cause."""

import pytest

import bridge
from tests.onnx.cases import LAYER_FEED
from tests.onnx.harness import (
    assert_matches_onnxruntime,
    load,
    parse_model,
)

GRAPHS = {
    "y = Add(x, z)  z = Neg(y)": r"node '[yz]'.*cycle",
    "y = Add(x, lost)": r"node 'y' \(Add\).*'lost', which no node",
    "z = Neg(x)": r"returns 'y', which no node",
    "y = Neg(x)  y = Abs(x)": r"'y' is also defined elsewhere",
    "y = Squeeze(x, ones)": r"node 'y' \(Squeeze\).*axis 1 cannot be squeezed",
    "y = Relu<slope=2>(x)": r"node 'y' \(Relu\).*unknown attribute 'slope'",
    "y = Concat(x, x)": r"'axis' is missing",
    "y = Add(x)": r"has 1 inputs",
    "y, z = Neg(x)": r"names 2 outputs",
    "y = Add(x, ones)": r"node 'y' \(Add\).*one dtype",
    "y = MatMul(x, x)": r"contracting dimensions",
    "y = Softmax<axis=2>(x)": r"axis 2 does not exist",
    'y = Softmax<axis="last">(x)': r"node 'y' \(Softmax\).*'axis' is a string",
    "y = Transpose<perm=1>(x)": r"'perm' is a number, but must be a list",
    "y = Slice(x, ones, ones, ones, shape)  shape = Shape(x)": r"steps has 2 entries, but needs 1",
    "y = CausalConvWithState(x, x)": r"input 'x' must have rank 3",
    'y = Gelu<approximate="fast">(x)': r"'fast', but must be one of",
    "y = Cast<to=7>(x)": r"declared as float32",
    "y = Cast<to=8>(x)": r"strings are not supported",
    'y = Add("", x)': r"node 'y' \(Add\)",
    "a = local.Odd(x)  b = local.Odd(a)  y = StringSplit(b)": r"StringSplit: 1 .*Odd: 2 nodes",
    "y = ai.onnx.ml.Scaler(x)": r"ai.onnx.ml.Scaler.*ONNX Runtime",
    "s = SequenceConstruct(x)  y = Neg(s)": r"node 'y' \(Neg\).*'x' is a sequence",
    "s = SequenceEmpty()  y = SequenceAt(s, ones)": r"outside a sequence of 0",
    "y = com.microsoft.Attention<num_heads=1, do_rotary=1>(x, x)": r"do_rotary is not supported",
}


@pytest.mark.parametrize(("nodes", "message"), GRAPHS.items(), ids=GRAPHS)
def test_invalid_graph(nodes, message):
    model = parse_model(f"g (float[2,3] x) => (float[2,3] y) {{ {nodes} }}", ones=[1])
    with pytest.raises(bridge.BridgeError, match=rf"(?s)model\.onnx.*{message}"):
        load(model)


def test_local_functions():
    text = """
        g (float[n,3] x) => (float[n,3] y, float[n,3] z) {
            y = local.Twice<slope=0.5>(x)
            z = local.Leak(x)
        }
        <domain: "local", opset_import: ["": 21, "local": 1]>
        Twice<slope> (a) => (b) { h = local.Leak<by: float = @slope>(a)  b = local.Leak(h) }
        <domain: "local", opset_import: ["": 21]>
        Leak<by: float = 0.25> (a) => (b) { b = LeakyRelu<alpha: float = @by>(a) }
    """
    assert_matches_onnxruntime(parse_model(text), LAYER_FEED)


def test_axes_that_change_at_run_time_can_be_bound():
    model = parse_model("g (float[2,3] x, int64[1] axes) => (y) { y = Unsqueeze(x, axes) }")
    with pytest.raises(bridge.BridgeError, match=r"\(Unsqueeze\).*Bind 'axes' with constants="):
        load(model)
    assert load(model, constants={"axes": [0]}).outputs["y"].shape == (1, 2, 3)
