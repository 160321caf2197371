"""Operators that ONNX Runtime has no kernel for, against ONNX's reference implementation."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator
from onnx.reference.ops.op_dequantize_packed import GGUF_BLOCK_SIZES, GGUF_FORMATS

from tests.helpers.arrays import assert_outputs_close
from tests.onnx.cases import DIM_VALUES, Case, Input, expand_grid, make_weights
from tests.onnx.harness import (
    load,
    run,
)


def make_gguf_case(name):
    block_size, block_bytes = GGUF_BLOCK_SIZES[GGUF_FORMATS[name]]
    data = Input(f"uint8[{40 * block_bytes}]", make_weights(40 * block_bytes, dtype="uint8"))
    return Case("DequantizePacked", data, opset=29, format=name, shape=[20, 2 * block_size])


CODES = [{"bits": 3}, {"bits": 4}, {"radix": 3, "group_size": 5}, {"radix": 5, "group_size": 20}]
POWERS = Input("f[8]", [1, 1.25, 1.5, 1.75, 3e-20, 7e30, 2.0**-126, np.nan])
CASES = [
    *map(make_gguf_case, GGUF_FORMATS),
    *(
        Case("Pack", Input("uint8[n,w,2]", [2, 0, 1, 1, 2]), opset=29, axis=1, **code, **word)
        for code in CODES
        for word in expand_grid(output_type=(2, 12))
    ),
    Case("Unpack", "uint8[n,3]", np.int64(8), opset=29, bits=3),
    Case("Unpack", "uint32[2,n]", np.int64(13), opset=29, bits=4, axis=0),
    Case("Unpack", "uint8[n,2]", np.int64(7), opset=29, radix=3, group_size=5),
    *(
        Case("Cast", POWERS, opset=25, to=24, **s)
        for s in expand_grid(round_mode=("up", "down", "nearest"))
    ),
    Case("LogCumSumExp", Input("f[n,w]", [-900, 3, -np.inf, 700, 1]), opset=29, axis=1),
    Case(
        "CausalConvWithState",
        "f[n,3,t]",
        make_weights(3, 1, 3),
        None,
        "f[n,3,4]",
        opset=29,
        dilation=2,
        outputs=2,
    ),
    Case(
        "LinearAttention",
        *("f[n,t,8]", "f[n,t,4]", "f[n,t,6]", "f[n,2,2,3]", "f[n,t,2]", "f[n,t,1]"),
        opset=29,
        outputs=3,
        q_num_heads=4,
        kv_num_heads=2,
    ),
]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # random bytes hold infinite scales
@pytest.mark.parametrize("case", CASES, ids=str)
def test_operator(case):
    model = case.build_model()
    module, feed = load(model), case.make_feed(DIM_VALUES[1])
    assert_outputs_close(run(module, feed), ReferenceEvaluator(model).run(None, feed))
