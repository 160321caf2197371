"""Inference of input shapes, and the errors when they are ambiguous."""

import numpy as np
import pytest

import bridge
from tests.mxnet.model_writer import (
    build_symbol,
    format_shapes,
    make_conv_node,
    make_dense_node,
    write_model,
)

CONV = {"c_weight": (8, 3, 3, 3)}


def infer_input_shapes(path, **options):
    return format_shapes(bridge.load(path, **options).inputs)


def test_convolution_implies_nchw(tmp_path):
    nodes = [("scaled", "_mul_scalar", "data", {"scalar": 2}), make_conv_node("c", "scaled", 8)]
    path = write_model(tmp_path, build_symbol(*nodes), **CONV)
    assert infer_input_shapes(path) == {"data": "batch,3,height,width"}
    assert bridge.load(path, bounds={"batch": 4}).inputs["data"].shape[0].upper == 4


def test_mean_image_and_transpose_imply_nhwc(tmp_path):
    nodes = [
        ("centred", "broadcast_sub", "data mean"),
        ("first", "transpose", "centred", {"axes": (0, 3, 1, 2)}),
        make_conv_node("c", "first", 8),
    ]
    path = write_model(tmp_path, build_symbol(*nodes), mean=(1, 1, 1, 3), **CONV)
    assert infer_input_shapes(path) == {"data": "batch,height,width,data_3"}


def test_dims_are_shared_only_where_they_must_be(tmp_path):
    nodes = [
        ("both", "Concat", "left right"),
        make_conv_node("c", "both", 8),
        make_conv_node("d", "apart", 8),
    ]
    path = write_model(tmp_path, build_symbol(*nodes, heads="c d"), d_weight=(8, 1, 3, 3), **CONV)
    assert infer_input_shapes(path, shapes={"right": ["n", 1, "h", 9]}) == {
        "left": "n,2,h,9",
        "right": "n,1,h,9",
        "apart": "batch,1,height,width",
    }


def test_rnn_determines_its_state_shapes(tmp_path):
    attributes = {"mode": "gru", "state_size": 2, "num_layers": 1}
    path = write_model(
        tmp_path, build_symbol(("rnn", "RNN", "x packed state", attributes)), packed=(54,)
    )
    assert infer_input_shapes(path) == {"x": "seq,batch,5", "state": "1,batch,2"}


def test_backjumping_finds_the_ranks_of_many_states(tmp_path):
    attributes = {"mode": "lstm", "state_size": 1, "num_layers": 1}
    nodes = [(f"x{i + 1}", "RNN", f"x{i} packed h{i} c{i}", attributes) for i in range(4)]
    shapes = infer_input_shapes(write_model(tmp_path, build_symbol(*nodes), packed=(16,)))
    assert list(shapes.values()) == ["seq,batch,1"] + ["1,batch,1"] * 8


def test_ambiguous_rank_suggests_a_valid_flag(tmp_path):
    path = write_model(
        tmp_path, build_symbol(make_dense_node("fc", "data", 2)), fc_weight=(2, 784), fc_bias=(2,)
    )
    with pytest.raises(
        bridge.BridgeError, match=r"determine the rank.* add --shape data=batch,784 "
    ):
        bridge.load(path)
    assert infer_input_shapes(path, shapes={"data": ["batch", 784]}) == {"data": "batch,784"}
    assert infer_input_shapes(path, shapes={"data": ["n", 1, 28, 28]}) == {"data": "n,1,28,28"}


def test_names_in_a_flag_are_escaped(tmp_path):
    with pytest.raises(bridge.BridgeError) as caught:
        bridge.load(write_model(tmp_path, build_symbol(("y", "abs", "a;\x1b[2J"))))
    assert r"--shape 'a;\x1b[2J=batch," in str(caught.value)


def test_search_among_many_inputs_terminates(tmp_path):
    names = [f"x{i}" for i in range(40)]
    nodes = [("all", "add_n", " ".join(names)), make_conv_node("c", "all", 8)]
    with pytest.raises(bridge.BridgeError, match="--shape x39=batch,3,height,width "):
        bridge.load(write_model(tmp_path, build_symbol(*nodes), **CONV))


def test_rank_independent_error_is_reported(tmp_path):
    path = write_model(
        tmp_path,
        build_symbol(make_conv_node("c", "data", 8), make_conv_node("d", "c", 8)),
        **CONV,
        d_weight=(8, 5),
    )
    with pytest.raises(bridge.BridgeError, match=r"'d_weight' is \[8, 5\], but .* \[8, 8, 3, 3\]"):
        bridge.load(path)


def test_types_in_the_file_are_defaults(tmp_path):
    tags = {"__shape__": (0, 5), "__dtype__": 4}
    path = write_model(tmp_path, build_symbol(("y", "abs", "data"), data=tags))
    assert str(bridge.load(path).inputs["data"]) == "int32[batch, data_1]"
    module = bridge.load(path, shapes={"data": [7]}, dtypes={"data": "float64"})
    assert str(module.inputs["data"]) == "float64[7]"


@pytest.mark.parametrize(
    "nodes, expected",
    [
        ([make_conv_node("c", "data", 8)], "batch,3,height,width"),
        ([make_dense_node("fc", "data", 2)], "batch,3,5,5"),
        ([("y", "squeeze", "data")], "32,3,5,5"),
    ],
)
def test_training_dims_stay_static_only_if_needed(tmp_path, nodes, expected):
    document = build_symbol(*nodes, data={"__shape__": (32, 3, 5, 5)})
    path = write_model(tmp_path, document, **CONV, fc_weight=(2, 75), fc_bias=(2,))
    assert infer_input_shapes(path) == {"data": expected}


def test_batch_saved_with_the_weights_is_an_input(tmp_path):
    path = write_model(
        tmp_path, build_symbol(make_conv_node("c", "data", 8)), **CONV, data=(2, 3, 5, 5)
    )
    assert infer_input_shapes(path) == {"data": "batch,3,height,width"}


def test_dtype_mismatch_suggests_a_flag(tmp_path):
    path = write_model(
        tmp_path,
        build_symbol(make_conv_node("c", "data", 8)),
        c_weight=np.ones((8, 3, 3, 3), "float16"),
    )
    with pytest.raises(bridge.BridgeError, match=r"--dtype data=float16"):
        bridge.load(path)
    assert bridge.load(path, dtypes={"data": "float16"}).outputs["c_output"].dtype == "float16"


def test_unknown_dim_is_inferred_from_consumers(tmp_path):
    nodes = [
        ("state", "_zeros", "", {"shape": (0, 4)}),
        ("rows", "Reshape", "data", {"shape": (-3, 0)}),
        ("sum", "elemwise_add", "state rows"),
    ]
    module = bridge.load(
        write_model(tmp_path, build_symbol(*nodes, heads="state sum")),
        shapes={"data": ["a", "b", 4]},
    )
    assert format_shapes(module.outputs) == {"state_output": "a*b,4", "sum_output": "a*b,4"}


def test_undetermined_dim_is_rejected(tmp_path):
    nodes = [("state", "_zeros", "", {"shape": (0, 4)}), ("all", "Concat", "state x", {"dim": 0})]
    with pytest.raises(bridge.BridgeError, match=r"'state'.*axis 0 to be inferred"):
        bridge.load(write_model(tmp_path, build_symbol(*nodes)), shapes={"x": [2, 4]})


def test_reshape_keeps_the_number_of_elements(tmp_path):
    path = write_model(tmp_path, build_symbol(("y", "Reshape", "x", {"shape": (5, 5)})))
    with pytest.raises(bridge.BridgeError, match=r"\[6, 4\] cannot be reshaped to \[5, 5\]"):
        bridge.load(path, shapes={"x": [6, 4]})
