import pytest

from bridge.common import ops
from tests.common.passes.harness import (
    find_node,
    list_runtime_ops,
    make_weight,
    optimize_and_compare,
)

X = "float32[batch, seq, 6]"


def compute_mean(x, axes=-1):
    return ops.mean(x, axes, keepdims=True)


def normalize_as_pytorch(x, axes=-1, variance_axes=-1):
    centered = x - compute_mean(x, axes)
    normal = centered / ops.sqrt(compute_mean(ops.pow_(centered, 2), variance_axes) + 1e-3)
    return normal * make_weight(6) + make_weight(6, seed=2)


def normalize_as_keras(x, negated=False):
    x_mean, variance = ops.moments(x, -1)
    factor, bias = ops.rsqrt(variance + 1e-3) * make_weight(1, 1, 6), make_weight(6, seed=2)
    return x * factor + (-x_mean * factor + bias if negated else bias - x_mean * factor)


def normalize_as_fused_keras(x, scale=1):
    rows = ops.reshape(x, (1, x.shape[0] * x.shape[1], 6, 1))
    ones, zeros = (ops.full(rows.shape[1:2], fill, x.dtype) for fill in (scale, 0))
    normal = ops.batch_norm(rows, ones, zeros, *ops.moments(rows, (0, 2, 3), False), epsilon=1e-3)
    return ops.reshape(normal, x.shape) * make_weight(6) + make_weight(6, seed=2)


def normalize_as_flax(x):
    variance = ops.maximum(compute_mean(x * x) - compute_mean(x) * compute_mean(x), 0)
    return (x - compute_mean(x)) * (ops.rsqrt(variance + 1e-3) * make_weight(6)) + make_weight(
        6, seed=2
    )


def normalize_as_keras3(x, residual_axes=-1):
    centered = x - compute_mean(x)
    residual_mean = compute_mean(centered, residual_axes)
    return centered * (
        ops.rsqrt(ops.relu(compute_mean(centered * centered) - residual_mean * residual_mean) + 1)
        * make_weight(6)
    )


def normalize_with_sum(x):
    centered = x - ops.expand_dims(ops.reduce(x, "sum", -1) / 6, -1)
    return make_weight(6) * centered / ops.sqrt(
        1e-3 + compute_mean(centered * centered)
    ) + make_weight(6, seed=2)


def normalize_flattened(x):
    return ops.reshape(normalize_as_pytorch(ops.flatten(x, 2)), x.shape)


@pytest.mark.parametrize(
    "decomposition",
    [
        normalize_as_pytorch,
        normalize_as_keras,
        lambda x: normalize_as_keras(x, True),
        normalize_as_fused_keras,
        normalize_as_flax,
        normalize_with_sum,
        normalize_flattened,
    ],
)
def test_layer_norm(decomposition):
    module = optimize_and_compare(decomposition, x=X)
    assert list_runtime_ops(module) == ["layer_norm"]
    assert [value.shape for value in find_node(module, "layer_norm").operands[1:]] == [(6,), (6,)]


@pytest.mark.parametrize(
    "decomposition",
    [
        lambda x: make_weight(6) * (x * ops.rsqrt(compute_mean(x * x) + 1e-3)),
        lambda x: x * (1 / ops.sqrt(compute_mean(ops.pow_(x, 2)) + 1e-3)) * make_weight(6),
        lambda x: x * ops.pow_(compute_mean(x * x) + 1e-3, -0.5),
        lambda x: x / ops.sqrt(compute_mean(x * x) + 1e-3) * (1 + make_weight(6)),
    ],
)
def test_rms_norm(decomposition):
    assert list_runtime_ops(optimize_and_compare(decomposition, x=X)) == ["rms_norm"]


def test_a_variance_that_is_corrected_for_rounding():
    assert list_runtime_ops(optimize_and_compare(normalize_as_keras3, x=X)) == ["layer_norm"]
    assert "layer_norm" not in list_runtime_ops(
        optimize_and_compare(lambda x: normalize_as_keras3(x, 1), x=X)
    )


def test_several_axes():
    module = optimize_and_compare(
        lambda x: ops.standardize(x, (1, 2), 1e-3) * make_weight(3, 6), x="float32[n, 3, 6]"
    )
    assert list_runtime_ops(module) == ["layer_norm"]
    assert find_node(module, "layer_norm").op.axis == 1


@pytest.mark.parametrize(
    ("decomposition", "x"),
    [
        (lambda x: normalize_as_pytorch(x, 1, 1), "float32[n, 6, 6]"),
        (lambda x: normalize_as_pytorch(x, 2, 1), "float32[n, 6, 6]"),
        (lambda x: normalize_as_fused_keras(x, scale=2), X),
        (lambda x: (x - compute_mean(x)) / (ops.sqrt(ops.moments(x, -1)[1]) + 1e-3), X),
        (lambda x: (x - compute_mean(x)) / ops.sqrt(compute_mean(x * x) + 1e-3), X),
        (lambda x: x * ops.rsqrt(compute_mean(x * ops.abs_(x)) + 100), X),
        (lambda x: x * ops.rsqrt(compute_mean(x * x, 1) + 1e-3), X),
        (lambda x: x * ops.rsqrt(compute_mean(x * x) + 1e-3), "float16[n, 6]"),
    ],
)
def test_near_miss_is_not_fused(decomposition, x):
    assert not {"layer_norm", "rms_norm"} & set(
        list_runtime_ops(optimize_and_compare(decomposition, x=x))
    )


def test_parameters_of_another_shape_are_not_folded():
    module = optimize_and_compare(
        lambda x: ops.standardize(x, -1, 1e-3) * make_weight(6, 1) + make_weight(6),
        x="float32[n, 6, 6]",
    )
    assert list_runtime_ops(module) == ["layer_norm", "mul", "add"]


def test_scale_after_the_bias_is_not_folded():
    module = optimize_and_compare(
        lambda x: (ops.standardize(x, -1, 1e-3) + make_weight(6)) * make_weight(6), x=X
    )
    assert list_runtime_ops(module) == ["layer_norm", "mul"]


def test_reshapes_that_change_the_rows_remain():
    module = optimize_and_compare(
        lambda x: ops.reshape(ops.standardize(ops.reshape(x, (-1, 3)), -1, 1e-3), x.shape), x=X
    )
    assert list_runtime_ops(module) == ["reshape", "layer_norm", "reshape"]
