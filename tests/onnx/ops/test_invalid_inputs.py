"""Inputs and attributes that the converters reject."""

import numpy as np
import pytest

import bridge
from tests.helpers.modules import sample_normal
from tests.onnx.cases import DIM_VALUES, Case, Input, make_weights
from tests.onnx.harness import (
    load,
    make_oracle,
    run,
)

INVALID_INPUT_CASES = [
    Case("Gather", "f[n,3]", Input("l[1]", 2)),
    Case("GatherElements", "f[n,3]", Input("l[1,1]", -3)),
    Case("GatherND", "f[n,3]", Input("l[1,2]", [0, 3])),
    Case("ScatterND", "f[n,3]", Input("l[1,1]", 2), "f[1,3]"),
    Case("Squeeze", "f[n,3]", [0]),
    Case("Reshape", "f[n,3]", [4, -1]),
    Case("Add", "f[n]", "f[t]"),
    Case("TopK", "f[n]", Input("l[1]", 3), outputs=2),
    Case("Tile", "f[n]", Input("l[1]", -1)),
    Case("ReverseSequence", "f[t,n]", Input("l[n]", 4)),
    Case("RoiAlign", "f[n,1,h,w]", "f[1,4]", Input("l[1]", 2)),
    Case(
        "GRU",
        "f[t,n,1]",
        make_weights(1, 3, 1),
        make_weights(1, 3, 1),
        None,
        Input("i[n]", 4),
        hidden_size=1,
    ),
]


@pytest.mark.parametrize("backend", ["numpy", "onnxruntime"])
@pytest.mark.parametrize("case", INVALID_INPUT_CASES, ids=str)
def test_inputs_that_onnxruntime_rejects(case, backend):
    reference, module, feed = (
        make_oracle(case.build_model()),
        load(case.build_model()),
        case.make_feed(DIM_VALUES[0]),
    )
    with pytest.raises(Exception, match="ONNXRuntimeError"):
        reference(feed)
    with pytest.raises(bridge.BridgeError, match=case.op):
        run(module, feed, backend)


def test_a_dilated_average_whose_divisor_is_disputed():
    settings = {"kernel_shape": [2], "strides": [2], "dilations": [2], "ceil_mode": 1}
    module = load(Case("AveragePool", "f[1,1,w]", count_include_pad=1, **settings).build_model())
    assert run(module, {"x0": np.ones((1, 1, 5), np.float32)})[0].tolist() == [[[1, 1]]]
    with pytest.raises(bridge.BridgeError, match="disagree"):
        run(module, {"x0": sample_normal(1, 1, 6)})


def test_interpolating_over_too_many_axes():
    case = Case("GridSample", f"f[1,1{',2' * 20}]", f"f[1{',1' * 20},20]", mode="cubic")
    with pytest.raises(bridge.BridgeError, match="too many spatial axes"):
        load(case.build_model())


@pytest.mark.parametrize(
    "case",
    [
        Case("Split", "f[10001]", outputs=10_001, num_outputs=10_001),
        Case("Split", "f[10001]", outputs=10_001, opset=13),
        Case("Split", "f[10001]", np.ones(10_001, np.int64), outputs=10_001),
        Case("Split", "f[10001]", outputs=10_001, split=[1] * 10_001, opset=11),
        Case("SplitToSequence", "f[10001]"),
        Case("SplitToSequence", "f[20002]", np.array(2)),
        Case("SplitToSequence", "f[10001]", np.ones(10_001, np.int64)),
    ],
    ids=lambda case: case.op,
)
def test_split_beyond_the_part_limit_is_rejected(case):
    with pytest.raises(bridge.BridgeError, match="10,001, beyond the limit of 10,000"):
        load(case.build_model())
