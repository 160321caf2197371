import math

import numpy as np
import pytest

from bridge.common import ops
from tests.common.passes.harness import (
    assert_not_rewritten,
    find_node,
    list_runtime_ops,
    optimize_and_compare,
)

X = "float32[batch, 5]"
ROOT, SLOPE = math.sqrt(2), math.sqrt(2 / math.pi)


def subtract_max(x, axis=1):
    return x - ops.reduce(x, "max", axis, keepdims=True)


def sum_exp(x, axis=1):
    return ops.reduce(ops.exp(x), "sum", axis, keepdims=True)


DECOMPOSITIONS = [
    ("gelu", lambda x: x * (ops.erf(x / ROOT) + 1) * 0.5),
    ("gelu", lambda x: 0.5 * x * (1 + ops.erf(x * (1 / ROOT)))),
    ("gelu", lambda x: x * ((1 + ops.erf(x / ROOT)) / 2)),
    ("gelu", lambda x: x * (0.5 + 0.5 * ops.erf(x / ROOT))),
    ("gelu", lambda x: 0.5 * x * ops.erfc(-x * (1 / ROOT))),
    ("gelu", lambda x: 0.5 * x * (1 + ops.tanh(SLOPE * (x + 0.044715 * ops.pow_(x, 3))))),
    ("gelu", lambda x: x * (0.5 * (ops.tanh(SLOPE * (x + 0.044715 * x * x * x)) + 1))),
    ("gelu", lambda x: 0.5 * x * (1 + ops.tanh(x * 0.7978845608 * (1 + 0.044715 * x * x)))),
    ("sigmoid", lambda x: 1 / (1 + ops.exp(-x))),
    ("silu", lambda x: ops.sigmoid(x) * x),
    ("silu", lambda x: x / (1 + ops.exp(-x))),
    ("silu", lambda x: x * ops.reciprocal(ops.exp(-x) + 1)),
    ("mish", lambda x: x * ops.tanh(ops.softplus(x))),
    ("hard_swish", lambda x: x * ops.clamp(x + 3, 0, 6) / 6),
    ("hard_swish", lambda x: x * (ops.minimum(ops.maximum(x + 3, 0), 6) * (1 / 6))),
    ("hard_swish", lambda x: ops.hard_sigmoid(x, alpha=0.16666667, beta=0.5) * x),
    ("hard_sigmoid", lambda x: ops.clamp(x + 3, 0, 6) / 6),
    ("hard_sigmoid", lambda x: ops.maximum(ops.minimum(0.2 * x + 0.5, 1), 0)),
    ("hard_sigmoid", lambda x: ops.clamp(x / 6 + 0.5, 0, 1)),
    ("softmax", lambda x: ops.exp(subtract_max(x)) / sum_exp(subtract_max(x))),
    ("softmax", lambda x: ops.exp(subtract_max(x, 0)) * (1 / sum_exp(subtract_max(x, 0), 0))),
    ("softmax", lambda x: ops.softmax(x + 1e-9, axis=1)),
    ("softmax", lambda x: ops.transpose(ops.softmax(ops.transpose(x), axis=1))),
    ("log_softmax", lambda x: subtract_max(x) - ops.log(sum_exp(subtract_max(x)))),
]

NEAR_MISSES = [
    lambda x: x * (ops.erf(x / 1.41) + 1) * 0.5,
    lambda x: x * (ops.erf(x / ROOT) + 1) * 0.501,
    lambda x: x * (ops.erf(ops.abs_(x) / ROOT) + 1) * 0.5,
    lambda x: 0.5 * x * ops.erfc(x / ROOT),
    lambda x: 0.5 * x * (1 + ops.tanh(SLOPE * (x + 0.044715 * x * x))),
    lambda x: 0.5 * x * (1 + ops.tanh(SLOPE * (x + 0.045 * x * x * x))),
    lambda x: x * (ops.erf(x / ROOT) + 1) * ops.constant([[[0.5]]], x.dtype),
    lambda x: 1 / (1 + ops.exp(x)),
    lambda x: x / (2 + ops.exp(-x)),
    lambda x: x * ops.sigmoid(1.702 * x),
    lambda x: x * ops.tanh(ops.softplus(-x)),
    lambda x: x * ops.hard_sigmoid(x, alpha=0.2, beta=0.5),
    lambda x: x * ops.clamp(x + 3, 0, 6) * 0.16667,
    lambda x: ops.clamp(x + 3, 0, 6) / 5,
    lambda x: ops.clamp(x + 3, 1, 6) / 6,
    lambda x: ops.exp(x) / sum_exp(x),
    lambda x: ops.exp(subtract_max(x)) / sum_exp(subtract_max(x), 0),
    lambda x: subtract_max(x, 0) - ops.log(sum_exp(subtract_max(x, 0))),
    lambda x: ops.softmax(x + 1e9, axis=1),
]


@pytest.mark.parametrize(("name", "decomposition"), DECOMPOSITIONS)
def test_decomposition_is_fused(name, decomposition):
    assert list_runtime_ops(optimize_and_compare(decomposition, x=X, rtol=2e-6, atol=2e-6)) == [
        name
    ]


@pytest.mark.parametrize("decomposition", NEAR_MISSES)
def test_near_miss_is_not_rewritten(decomposition):
    assert_not_rewritten(decomposition, x=X)


def test_softmax_between_unrelated_transposes_is_not_rewritten():
    def apply_transposed_softmax(x):
        return ops.transpose(ops.softmax(ops.transpose(x, [1, 0, 2]), axis=2), [2, 1, 0])

    assert_not_rewritten(apply_transposed_softmax, x="float32[3, 3, 3]")


def test_gelu_of_a_scaled_value_keeps_the_scale():
    module = optimize_and_compare(lambda x: DECOMPOSITIONS[1][1](x * 2), x=X)
    assert list_runtime_ops(module) == ["mul", "gelu"]
    assert not find_node(module, "gelu").op.approximate


def make_gelu(root):
    return lambda x: x * (ops.erf(x / root) + 1) * 0.5


@pytest.mark.parametrize(("dtype", "tolerance"), [("float16", 2e-3), ("float64", 1e-14)])
def test_constants_match_at_the_precision_of_the_dtype(dtype, tolerance):
    module = optimize_and_compare(make_gelu(ROOT), x=f"{dtype}[n]", rtol=tolerance, atol=tolerance)
    assert list_runtime_ops(module) == ["gelu"]


def test_float32_constant_does_not_match_in_float64():
    assert_not_rewritten(make_gelu(float(np.float32(ROOT))), x="float64[n]")


@pytest.mark.parametrize(
    "function", [lambda x: ops.clamp(x + 3, 0, 6) / 6, lambda x: ops.clamp(x + 3, 0, 1)]
)
def test_integer_arithmetic_is_not_fused(function):
    assert_not_rewritten(function, x="int32[n]")
