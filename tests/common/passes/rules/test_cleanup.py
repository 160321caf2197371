import pytest

from bridge.common import ops
from bridge.common.ir.dtypes import FLOAT16, FLOAT32, FLOAT64, INT8, INT32, INT64
from tests.common.passes.harness import (
    assert_not_rewritten,
    list_runtime_ops,
    make_weight,
    optimize_and_compare,
)

X = "float32[batch, 4, 4]"

SIMPLIFIED = [
    (["reshape"], lambda x: ops.reverse_reshape(x, spec=(-1, 0))),
    (["tanh"], lambda x: ops.reshape(ops.tanh(ops.flatten(x, 1)), x.shape)),
    (["tanh"], lambda x: ops.swap_axes(ops.tanh(ops.swap_axes(x, 0, 1)), 0, 1)),
    (["transpose", "reshape"], lambda x: ops.flatten(ops.swap_axes(ops.expand_dims(x, 0)), 2)),
    (["add"], lambda x: x + ops.broadcast_to(make_weight(4), x.shape)),
    (["lt", "select"], lambda x: ops.select(x < 0, ops.full_like(x, 2), x)),
    (["reduce"], lambda x: ops.expand_dims(ops.reduce(x, "max", 1), 1)),
    (["reduce_mean"], lambda x: ops.reduce(x, "sum", (1, 2)) / 16),
    (["relu"], lambda x: ops.maximum(0, x)),
    (["clip"], lambda x: ops.minimum(ops.maximum(x, -1), 1)),
    (["clip"], lambda x: ops.maximum(ops.minimum(x, 1), -1)),
    (["clip"], lambda x: ops.maximum(ops.minimum(x, 1), 0)),
    (["clip"], lambda x: ops.clamp(ops.relu(x), 0, 1)),
    ([], lambda x: ops.cast(ops.cast(x, FLOAT64), FLOAT32)),
    (["lt", "cast"], lambda x: ops.cast(ops.cast(x < 0, INT8), FLOAT32)),
    (["arg_reduce"], lambda x: ops.cast(ops.cast(ops.arg_reduce(x, "max", 1), FLOAT32), INT64)),
    (["iota"], lambda x: ops.cast(ops.iota(x.shape[0], INT32), INT64)),
]

NEAR_MISSES = [
    lambda x: ops.reshape(ops.tanh(ops.flatten(x, 1)), (-1, 2, 8)),
    lambda x: ops.reshape(ops.tanh(ops.swap_axes(x, 0, 1)), x.shape),
    lambda x: ops.transpose(ops.tanh(ops.transpose(x, [1, 2, 0])), [2, 1, 0]),
    lambda x: ops.reshape(ops.swap_axes(ops.reshape(x, (-1, 2, 8))), x.shape),
    lambda x: ops.reduce(x, "max", 0) + ops.broadcast_to(make_weight(4), x.shape),
    lambda x: ops.expand_dims(ops.reduce(x, "max", 1), 2),
    lambda x: ops.reduce(x, "sum", 1) / 3,
    lambda x: ops.maximum(x, 1),
    lambda x: ops.maximum(ops.minimum(x, -1), 1),
    lambda x: ops.cast(ops.cast(x, FLOAT16), FLOAT32),
    lambda x: ops.cast(ops.cast(x, INT64), FLOAT32),
    lambda x: ops.cast(ops.cast(ops.iota(x.shape[0]), FLOAT32), INT64),
    lambda x: ops.cast(ops.cast(ops.arg_reduce(x, "max", 0), INT8), INT64),
]


@pytest.mark.parametrize(("expected", "function"), SIMPLIFIED)
def test_graph_is_simplified(expected, function):
    assert list_runtime_ops(optimize_and_compare(function, x=X)) == expected


@pytest.mark.parametrize("function", NEAR_MISSES)
def test_near_miss_is_not_rewritten(function):
    assert_not_rewritten(function, x=X)
