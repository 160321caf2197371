"""Selection of a model's inputs and outputs."""

import numpy as np
import pytest

import bridge
from bridge.common.options import LoadOptions
from bridge.mxnet.importer import load_module
from tests.helpers.arrays import assert_outputs_close
from tests.helpers.modules import list_op_names, run_module
from tests.mxnet.model_writer import (
    build_symbol,
    format_shapes,
    make_conv_node,
    make_dense_node,
    write_model,
)

NODES = [
    make_conv_node("c", "data", 8),
    ("halves", "SliceChannel", "c", {"num_outputs": 2}),
    ("drop", "Dropout", "halves:1"),
    ("softmax", "SoftmaxOutput", "drop softmax_label", {"multi_output": True}),
]


@pytest.fixture
def model(tmp_path):
    return write_model(tmp_path, build_symbol(*NODES), c_weight=(8, 3, 3, 3))


def test_training_operators_are_removed(model):
    module = bridge.load(model, shapes={"softmax_label": ["batch"]}, optimize=False)
    assert (module.input_names, module.output_names) == (("data",), ("softmax_output",))
    assert [name for name in list_op_names(module) if name != "assert_size"] == [
        *("conv", "slice", "softmax")
    ]


def test_outputs_accept_every_form_of_name(model):
    names = ["c_output", "c", "halves_output1", "halves:0", "c_weight", "softmax_output"]
    outputs = bridge.load(model, outputs=names).outputs
    assert {name: value.shape[1] for name, value in outputs.items()} == dict(
        zip(names, [8, 8, 4, 4, 3, 4])
    )
    with pytest.raises(bridge.BridgeError, match="did you mean 'drop_output'"):
        bridge.load(model, outputs=["drop_outptu"])


def test_ambiguous_tensor_name_is_rejected(tmp_path):
    path = write_model(
        tmp_path, build_symbol(("twin", "abs", "x"), ("twin", "exp", "twin"), ("y", "sin", "twin"))
    )
    with pytest.raises(bridge.BridgeError, match="2 tensors are named 'twin_output'"):
        bridge.load(path, shapes={"x": [1]}, outputs=["twin_output"])


def test_intermediate_input_has_the_type_of_its_tensor(model):
    module = bridge.load(model, inputs=["halves_output1"], shapes={"data": ["n", 3, 5, 6]})
    assert format_shapes(module.inputs) == {"halves_output1": "batch,4,3,4"}
    assert not module.weights


def test_unsupported_operators_are_reported_together_and_can_be_pruned(tmp_path):
    nodes = [
        ("first", "Custom", "data", {"op_type": "decode"}),
        ("second", "Custom", "first", {"op_type": "decode"}),
        make_conv_node("c", "second", 8),
        ("loss", "CTCLoss", "c label"),
        ("odd", "Unheard", "loss"),
    ]
    path = write_model(tmp_path, build_symbol(*nodes), c_weight=(8, 3, 3, 3))
    with pytest.raises(bridge.BridgeError, match="for training only") as caught:
        bridge.load(path)
    actual = [(op.op, op.uses, op.example) for op in caught.value.ops]
    assert actual == [("CTCLoss", 1, "loss"), ("Custom", 2, "first"), ("Unheard", 1, "odd")]
    module = bridge.load(path, inputs=["second_output"], outputs=["c_output"])
    assert format_shapes(module.inputs) == {"second_output": "batch,3,height,width"}


@pytest.mark.parametrize(
    "nodes, tags",
    [
        ([("y", "FullyConnected", "data w", {"num_hidden": 2, "no_bias": True})], {}),
        ([("v", "Reshape", "w", {"shape": (2, 3)}), ("y", "LeakyReLU", "data v")], {}),
        ([("y", "broadcast_mul", "data w")], {"__lr_mult__": 1}),
    ],
)
def test_missing_weight_never_becomes_an_input(tmp_path, nodes, tags):
    path = write_model(tmp_path, build_symbol(*nodes, w=tags), other=(1,))
    with pytest.raises(bridge.BridgeError, match="lacks the weight 'w'"):
        bridge.load(path, shapes={"data": [2, 3]})
    assert bridge.load(path, shapes={"data": [2, 3], "w": [2, 3]}).inputs.keys() == {"data", "w"}


def test_constants_bind_inputs_and_replace_weights(tmp_path):
    path = write_model(
        tmp_path, build_symbol(make_dense_node("fc", "data", 1)), fc_weight=(1, 2), fc_bias=(1,)
    )
    constants = {"data": [[1, 2]], "fc_weight": [[3, 4]]}
    module = bridge.load(path, constants=constants, shapes={"fc_bias": [1]})
    actual = run_module(module, fc_bias=np.float32([5]))
    assert_outputs_close(actual, np.float32([[16]]), rtol=0, atol=0)


def test_unknown_input_is_reported_before_a_missing_shape(tmp_path):
    with pytest.raises(bridge.BridgeError, match="no input named 'dta'; did you mean 'data'"):
        bridge.load(write_model(tmp_path, build_symbol(("y", "abs", "data"))), shapes={"dta": [1]})


def test_trace_returns_every_result(model):
    names = load_module(model, LoadOptions(trace=True)).output_names
    assert names == ("c:0", "halves:0", "halves:1", "drop:0", "softmax:0", "softmax_output")
