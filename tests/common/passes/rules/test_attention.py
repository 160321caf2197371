import math

import numpy as np
import pytest

from bridge.common import ops
from bridge.common.ir.dtypes import FLOAT32
from tests.common.passes.harness import (
    assert_not_rewritten,
    find_node,
    list_runtime_ops,
    optimize_and_compare,
)
from tests.helpers.modules import sample_normal

HEADS = {
    "q": "float32[batch, 2, queries, 4]",
    "k": "float32[batch, 2, keys, 4]",
    "v": "float32[batch, 2, keys, 3]",
    "keep": "bool[batch, 1, queries, keys]",
}


def compute_scores(q, k):
    return q @ ops.swap_axes(k)


def apply_softmax(scores):
    return ops.softmax(scores, axis=-1)


def make_bias(keep):
    return (1 - ops.cast(keep, FLOAT32)) * -1e4


WEIGHTS = [
    lambda q, k, keep: apply_softmax(compute_scores(q, k) / 2),
    lambda q, k, keep: apply_softmax(compute_scores(q * 0.5, k)),
    lambda q, k, keep: apply_softmax((q * 0.25) @ (ops.swap_axes(k) * 2)),
    lambda q, k, keep: apply_softmax(compute_scores(q, k / 2)),
    lambda q, k, keep: apply_softmax(ops.swap_axes(compute_scores(k, q * 0.5))),
    lambda q, k, keep: apply_softmax(make_bias(keep) + compute_scores(q, k) * 0.5 + 1e-9),
    lambda q, k, keep: apply_softmax(ops.select(keep, compute_scores(q, k) / 2, -1e4)),
    lambda q, k, keep: apply_softmax(ops.select(keep, -math.inf, compute_scores(q, k) / 2)),
    lambda q, k, keep: apply_softmax(
        ops.select(keep, compute_scores(q, k) / 2, -3) + make_bias(keep) / 1e4
    ),
    lambda q, k, keep: ops.select(
        keep, apply_softmax(ops.select(keep, compute_scores(q, k) / 2, -np.inf)), 0
    ),
    lambda q, k, keep: (
        apply_softmax(ops.select(keep, compute_scores(q, k) / 2, -1e9)) * ops.cast(keep, FLOAT32)
    ),
]


def make_attention(weights):
    return lambda q, k, v, keep: weights(q, k, keep) @ v


@pytest.mark.parametrize("weights", WEIGHTS)
def test_attention(weights):
    module = optimize_and_compare(make_attention(weights), **HEADS)
    node = find_node(module, "attention")
    assert node.operands[:3] == module.graph.parameters[:3]
    assert node.op.scale == 0.5
    assert node.results == module.graph.results


@pytest.mark.parametrize("weights", WEIGHTS[5:])
def test_fully_masked_rows_and_masked_nan_are_preserved(weights):
    keep = np.array([[[[True, False], [False, False], [True, True]]]])
    k = sample_normal(1, 2, 2, 4)
    k[0, 0, 1] = np.nan
    sample = {"q": sample_normal(1, 2, 3, 4), "k": k, "v": sample_normal(1, 2, 2, 3), "keep": keep}
    assert "attention" in list_runtime_ops(
        optimize_and_compare(make_attention(weights), samples=[sample], **HEADS)
    )


@pytest.mark.parametrize(
    "weights",
    [
        lambda q, k, keep: ops.softmax(compute_scores(q, k), axis=2),
        lambda q, k, keep: apply_softmax(ops.tanh(compute_scores(q, k))),
        lambda q, k, keep: apply_softmax((compute_scores(q, k) + make_bias(keep)) * 0.5),
        lambda q, k, keep: apply_softmax(ops.select(keep, compute_scores(q, k), make_bias(keep))),
        lambda q, k, keep: apply_softmax(
            ops.select(~keep, ops.select(keep, compute_scores(q, k), -1), -2)
        ),
        lambda q, k, keep: ops.select(keep, apply_softmax(compute_scores(q, k)), 0),
        lambda q, k, keep: (
            apply_softmax(ops.select(keep, compute_scores(q, k), -np.inf)) * ops.cast(keep, FLOAT32)
        ),
    ],
)
def test_near_miss_is_not_rewritten(weights):
    assert_not_rewritten(make_attention(weights), **HEADS)


def test_weights_that_are_an_output_are_not_computed_twice():
    assert_not_rewritten(
        lambda q, k, v, keep: [w := apply_softmax(compute_scores(q, k)), w @ v], **HEADS
    )


def test_float16_scale_is_not_moved():
    module = optimize_and_compare(
        lambda x: apply_softmax(compute_scores(x / 8, x)) @ x, x="float16[n, 4]"
    )
    assert list_runtime_ops(module) == ["div", "attention"]


def attend_with_merged_heads(q, k, v, keep, shared_value=False):
    """As in BART and Whisper: batch and head axes are separate only where the mask applies."""
    batch, heads, queries, keys = *q.shape[:3], k.shape[2]
    q, k, merged = (ops.reshape(x, (batch * heads, *x.shape[2:])) for x in (q, k, v))
    scores = (
        ops.reshape(compute_scores(q * 0.5, k), (batch, heads, queries, keys))
        + make_bias(keep) / 1e4
    )
    weights = apply_softmax(ops.reshape(scores, (batch * heads, queries, keys)))
    return weights @ (ops.reduce(merged, "sum", 0) if shared_value else merged)


def test_attention_with_merged_heads():
    module = optimize_and_compare(attend_with_merged_heads, **HEADS)
    assert find_node(module, "attention").operands[:3] == module.graph.parameters[:3]
    assert_not_rewritten(
        lambda *inputs: attend_with_merged_heads(*inputs, shared_value=True), **HEADS
    )
