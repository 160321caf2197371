"""Input axes that share a `dim_param` may differ, as they may in ONNX Runtime."""

import numpy as np
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument

import bridge
from bridge.common.errors import InternalError
from bridge.common.io.onnx_schema import proto
from bridge.common.ir.verifier import verify_module
from bridge.common.options import LoadOptions
from bridge.onnx.importer import Importer
from bridge.onnx.translator.driver import Translator
from bridge.onnx.translator.unification import UnifyingTranslator
from tests.helpers.arrays import assert_outputs_close
from tests.helpers.modules import list_op_names
from tests.onnx.harness import (
    assert_matches_onnxruntime,
    convert_model,
    load,
    make_oracle,
    parse_model,
    run,
)

MEAN_DIFFERENCE = """g (float[batch, length] a, float[batch, length] b) => (float[batch] y) {
    axes = Constant <value_ints = [1]> ()
    mean_a = ReduceMean <keepdims = 0> (a, axes)
    mean_b = ReduceMean <keepdims = 0> (b, axes)
    y = Sub (mean_a, mean_b)
}"""


def make_feed(**shapes):
    generator = np.random.default_rng(0)
    return {name: generator.standard_normal(shape, np.float32) for name, shape in shapes.items()}


def get_input_dims(module):
    return [[str(dim) for dim in value.shape] for value in module.inputs.values()]


def test_only_combined_axes_are_unified(tmp_path):
    model, feed = parse_model(MEAN_DIFFERENCE), make_feed(a=(2, 3), b=(2, 5))
    module = assert_matches_onnxruntime(model, feed)
    assert get_input_dims(module) == [["batch", "length"], ["batch", "length_1"]]
    assert module.assumed_dims == {"batch"}
    assert_outputs_close(
        make_oracle(convert_model(model, tmp_path))(feed), make_oracle(model)(feed)
    )


@pytest.mark.parametrize("checks", [True, False])
def test_unified_axes_are_always_checked(checks, tmp_path):
    model, feed = parse_model(MEAN_DIFFERENCE), make_feed(a=(2, 3), b=(1, 3))
    with pytest.raises(bridge.BridgeError, match="batch"):
        run(load(model), feed)
    with pytest.raises((Fail, InvalidArgument), match="batch"):
        make_oracle(convert_model(model, tmp_path, checks=checks))(feed)


@pytest.mark.parametrize(
    "body",
    [
        "y = Concat <axis = 0> (a, b)",
        """start = Constant <value_ints = [0]> ()
           end = Shape (b)
           cropped = Slice (a, start, end)
           y = Add (cropped, b)""",
        """size_a = Size (a)
           size_b = Size (b)
           is_equal = Equal (size_a, size_b)
           y = If (is_equal) <
               then_branch = t () => (float[?] sum) { sum = Add (a, b) },
               else_branch = e () => (float[?] both) { both = Concat <axis = 0> (a, b) }
           >""",
    ],
    ids=["concat", "crop", "branch"],
)
def test_graph_that_expects_different_dimensions(body):
    model = parse_model(f"g (float[n] a, float[n] b) => (float[?] y) {{ {body} }}")
    module = assert_matches_onnxruntime(model, make_feed(a=5, b=3), make_feed(a=4, b=4))
    assert not module.assumed_dims


def test_axes_of_one_input_may_differ():
    model = parse_model("g (float[n, n] x) => (int64[2] y) { t = Transpose (x) y = Shape (t) }")
    assert_matches_onnxruntime(model, make_feed(x=(2, 3)))


@pytest.mark.parametrize("label", ["None", "unk", "-1", "?"])
def test_placeholder_label_is_not_a_name(label):
    model = parse_model("g (float[n] a, float[n] b) => (float[?] y) { y = Add (a, b) }")
    for value in model.graph.input:
        value.type.tensor_type.shape.dim[0].dim_param = label
    assert_matches_onnxruntime(model, make_feed(a=1, b=3), make_feed(a=3, b=1))


def test_names_from_shapes_mean_equal():
    module = load(
        parse_model(MEAN_DIFFERENCE), shapes={"a": [None, "length"], "b": [None, "length"]}
    )
    assert get_input_dims(module) == [["batch", "length"]] * 2
    with pytest.raises(bridge.BridgeError, match="length"):
        run(module, make_feed(a=(2, 3), b=(2, 5)))


@pytest.mark.parametrize(
    ("bounds", "shapes"),
    [
        ({"length": 4}, {"a": (2, 5), "b": (2, 3)}),
        ({"length": 4}, {"a": (2, 3), "b": (2, 5)}),
        ({"length_1": 4}, {"a": (2, 3), "b": (2, 5)}),
        ({"batch_1": 4}, {"a": (5, 3), "b": (5, 3)}),
    ],
)
def test_bound_applies_to_every_axis_of_its_name(bounds, shapes):
    module = load(parse_model(MEAN_DIFFERENCE), bounds=bounds)
    assert run(module, make_feed(a=(4, 4), b=(4, 4)))[0].shape == (4,)
    with pytest.raises(bridge.BridgeError, match="4"):
        run(module, make_feed(**shapes))


def test_rank_that_needs_the_equality_unifies_every_axis():
    model = parse_model("""g (float[n] a, float[n] b) => (float[?] y) {
        size_a = Size (a)
        size_b = Size (b)
        axis = Sub (size_a, size_b)
        y = CumSum (a, axis)
    }""")
    assert assert_matches_onnxruntime(model, make_feed(a=3, b=3)).assumed_dims == {"n"}


@pytest.mark.internal_error
def test_internal_error_does_not_trigger_the_fallback(monkeypatch):
    def raise_internal_error(*arguments):
        raise InternalError("injected fault")

    monkeypatch.setattr(UnifyingTranslator, "translate_node", raise_internal_error)
    with pytest.raises(InternalError, match="injected fault"):
        load(parse_model(MEAN_DIFFERENCE))


def test_mask_that_is_reshaped_to_the_batch_is_unified():
    model = parse_model("""g (float[batch, seq] x, float[batch, seq] mask) => (float[?, ?] y) {
        batch = Shape <end = 1> (x)
        rest = Constant <value_ints = [-1]> ()
        shape = Concat <axis = 0> (batch, rest)
        rows = Reshape (mask, shape)
        y = Add (x, rows)
    }""")
    module = assert_matches_onnxruntime(model, make_feed(x=(2, 3), mask=(2, 3)))
    assert list_op_names(module) == ["add"]


def test_scan_state_keeps_the_batch_dimension():
    model = parse_model("""g (float[batch, 2] initial, float[t, batch, 2] x) => (float[?, 2] y) {
        y = Scan (initial, x) <num_scan_inputs = 1,
            body = b (float[?, 2] old, float[?, 2] item) => (float[?, 2] new) {
                new = Add (old, item)
            }
        >
    }""")
    module = assert_matches_onnxruntime(model, make_feed(initial=(3, 2), x=(4, 3, 2)))
    assert module.outputs["y"].shape == module.inputs["initial"].shape


def test_cache_inputs_are_unified_without_a_second_translation(monkeypatch):
    layer_count = 40
    inputs = "".join(f", float[batch, past] p{index}" for index in range(layer_count))
    layers = "".join(
        f"""joined{index} = Concat <axis = 1> (p{index}, x)
            sum{index} = Add (h{index}, joined{index})
            scaled{index} = Mul (sum{index}, sum{index})
            shifted{index} = Neg (scaled{index})
            bounded{index} = Tanh (shifted{index})
            h{index + 1} = Abs (bounded{index}) """
        for index in range(layer_count)
    )
    model = parse_model(f"""g (float[batch, new] x {inputs}) => (float[?, ?] h{layer_count}) {{
        h0 = Concat <axis = 1> (p0, x) {layers}
    }}""")
    translated_nodes, translate_node = [], Translator.translate_node

    def record_node(self, graph, node, *arguments):
        translated_nodes.append(node)
        translate_node(self, graph, node, *arguments)

    monkeypatch.setattr(Translator, "translate_node", record_node)
    parsed_model = proto.ModelProto.FromString(model.SerializeToString())
    module = Importer(parsed_model, None, LoadOptions(trace=True)).import_module()
    assert len(translated_nodes) <= 1.6 * len(model.graph.node)
    verify_module(module)
    assert get_input_dims(module)[1:] == [["batch", "past"]] * layer_count
    assert not any(node.op.asserts for node in module.graph.nodes)
    feed = make_feed(x=(2, 1), **{f"p{index}": (2, 3) for index in range(layer_count)})
    assert_outputs_close(run(module, feed)[-1:], make_oracle(model)(feed))
