import pytest

from bridge.common import ops
from tests.common.passes.harness import (
    assert_not_rewritten,
    find_node,
    list_runtime_ops,
    make_weight,
    optimize_and_compare,
)

X = "float32[batch, seq, 6]"


def restore_leading_axes(rows, x):
    return ops.reshape(rows, (*x.shape[:-1], 4))


@pytest.mark.parametrize(
    "decomposition",
    [
        lambda x: make_weight(4) + x @ make_weight(6, 4),
        lambda x: restore_leading_axes(ops.flatten(x, 2) @ make_weight(6, 4), x) + make_weight(4),
        lambda x: restore_leading_axes(
            ops.flatten(x, 2) @ make_weight(6, 4) + make_weight(1, 4), x
        ),
        lambda x: restore_leading_axes(
            ops.dense(ops.reverse_reshape(x, spec=(-1, 0)), make_weight(6, 4), make_weight(4)), x
        ),
    ],
)
def test_dense_is_fused(decomposition):
    module = optimize_and_compare(decomposition, x=X)
    assert list_runtime_ops(module) == ["dense"]
    assert len(find_node(module, "dense").operands) == 3


def test_bias_folds_through_a_split_into_heads():
    module = optimize_and_compare(
        lambda x: ops.einsum("abc,cde->abde", x, make_weight(6, 2, 3)) + make_weight(2, 3), x=X
    )
    assert list_runtime_ops(module) == ["dense", "reshape"]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x @ ops.swap_axes(x),
        lambda x: x @ make_weight(1, 6, 4),
        lambda x: ops.dense(x, make_weight(6, 4)) + make_weight(4, 1),
        lambda x: ops.reshape(ops.dense(x, make_weight(6, 4)), (-1, 2, 4, 2)) + make_weight(4, 1),
        lambda x: ops.reshape(ops.dense(ops.reshape(x, (-1, 3)), make_weight(3, 4)), (-1, 8)),
        lambda x: [y := ops.dense(x, make_weight(6, 4)), y + make_weight(4)],
    ],
)
def test_near_miss_is_not_rewritten(function):
    assert_not_rewritten(function, x="float32[batch, 4, 6]")
