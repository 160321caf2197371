import numpy as np
import pytest

from bridge.common import ops
from bridge.common.ir.dtypes import FLOAT32
from bridge.common.ir.weights import Weight
from bridge.common.passes.optimize import optimize_module
from tests.common.passes.harness import (
    assert_not_rewritten,
    find_node,
    list_runtime_ops,
    make_weight,
    optimize_and_compare,
)
from tests.helpers.modules import build_module

NCHW, NHWC = "float32[batch, 4, height, width]", "float32[batch, height, width, 4]"


def apply_conv(x, bias=None, **attributes):
    window = [2] * (x.rank - 2)
    return ops.conv(
        x, make_weight(6, 4 // attributes.get("groups", 1), *window), bias, **attributes
    )


def apply_conv_transpose(x, bias=None):
    ones = {"strides": (2, 1), "dilations": (1, 1), "crops": ((0, 0), (0, 1))}
    return ops.conv_transpose(x, make_weight(4, 3, 2, 2), bias, groups=2, **ones)


def apply_channels_last(layer, x, **attributes):
    return ops.move_axis(layer(ops.move_axis(x, -1, 1), **attributes), 1, -1)


def apply_batch_norm(y):
    scale, bias, mean, deviation = (make_weight(6, seed=seed) for seed in range(4))
    return ops.batch_norm(y, scale, bias, mean, deviation * deviation + 0.5, epsilon=1e-3)


@pytest.mark.parametrize(
    "layer", [apply_conv, apply_conv_transpose, lambda x, bias: apply_conv(x, bias, groups=2)]
)
@pytest.mark.parametrize("biased", [False, True])
@pytest.mark.parametrize(
    "after",
    [
        apply_batch_norm,
        lambda y: y * make_weight(6, 1, 1) + make_weight(1, 6, 1, 1, seed=2),
        lambda y: (y - make_weight(6, 1, 1)) / (ops.abs_(make_weight(6, 1, 1, seed=2)) + 1),
    ],
)
def test_affine_ops_fold(layer, biased, after):
    module = optimize_and_compare(
        lambda x: after(layer(x, make_weight(6) if biased else None)), x=NCHW
    )
    assert len([name for name in list_runtime_ops(module) if name != "assert_size"]) == 1


def test_channels_last_bias_and_batch_norm_fold():
    def build_block(x):
        y = apply_channels_last(
            apply_batch_norm,
            apply_channels_last(apply_conv, x, padding="same_upper") + make_weight(6),
        )
        return y * make_weight(6, seed=3) + make_weight(1, 1, 1, 6)

    assert list_runtime_ops(optimize_and_compare(build_block, x=NHWC)) == [
        "transpose",
        "conv",
        "transpose",
    ]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: apply_conv(x) + make_weight(6),
        lambda x: apply_conv(x) * make_weight(6, 1),
        lambda x: make_weight(6, 1, 1) - apply_conv(x),
        lambda x: make_weight(6, 1, 1) / apply_conv(x),
        lambda x: apply_conv(x) / ops.constant(np.arange(6).reshape(6, 1, 1), FLOAT32),
        lambda x: apply_batch_norm(ops.relu(apply_conv(x))),
        lambda x: [y := apply_conv(x), apply_batch_norm(y)],
        lambda x: apply_batch_norm(
            ops.conv(x, ops.cast(make_weight(6, 4, 2, 2, dtype="float16"), FLOAT32))
        ),
        lambda x: apply_conv(ops.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)], 1)),
        lambda x: apply_conv(ops.pad(x, [(0, 1), (0, 0), (1, 1), (1, 1)])),
        lambda x: apply_conv(ops.pad(x, [(0, 0), (0, 0), (1, 0), (0, 0)]), padding="same_upper"),
    ],
)
def test_near_miss_is_not_rewritten(function):
    assert_not_rewritten(function, x="float32[batch, 4, 7, 7]")


def test_folding_reads_no_weight():
    def make_unreadable_weight(*shape):
        return ops.constant(Weight("unreadable", FLOAT32, shape))

    def build_block(x):
        y = ops.conv(x, make_unreadable_weight(128, 4, 1, 1), make_unreadable_weight(128))
        return ops.batch_norm(y, *(make_unreadable_weight(128) for _ in range(4)), epsilon=1e-3)

    module = optimize_module(build_module(build_block, x="float32[n, 4, 3, 3]"))
    assert list_runtime_ops(module) == ["conv"]
    assert all(value.is_constant for value in find_node(module, "conv").operands[1:])


def test_zero_padding_folds():
    def build_block(x):
        padded = ops.pad(x, [(0, 0), (2, 1), (0, 3), (0, 0)])
        return apply_channels_last(apply_conv, padded, padding=[(1, 0), (0, 0)], strides=(2, 2))

    module = optimize_and_compare(build_block, x=NHWC)
    assert "pad" not in list_runtime_ops(module)
    assert find_node(module, "conv").op.padding == ((3, 1), (0, 3))


def apply_atrous(x, layer, block, base, crop=0):
    """As `tf.nn.convolution` expresses a dilation: pad to a multiple of it, and crop that off."""
    extra = [-(dim + sum(base)) % step for dim, step in zip(x.shape[1:], block)]
    blocks = ops.space_to_batch(x, block=block, padding=[(base[0], base[1] + e) for e in extra])
    return ops.batch_to_space(layer(blocks), block=block, crops=[(crop, e) for e in extra])


@pytest.mark.parametrize("x", [NHWC, "float32[2, 7, 8, 4]"])
def test_dilated_convolution(x):
    module = optimize_and_compare(
        lambda x: apply_atrous(x, lambda y: apply_channels_last(apply_conv, y), (2, 3), (1, 2)), x=x
    )
    assert [name for name in list_runtime_ops(module) if name != "assert_size"] == [
        "transpose",
        "conv",
        "transpose",
    ]
    assert find_node(module, "conv").op.dilations == (2, 3)


def apply_conv_to_row(x, **attributes):
    def apply_layer(y):
        return ops.conv(y, make_weight(6, 4, 1, 2), **attributes)

    return apply_channels_last(apply_layer, ops.expand_dims(x, 1))


def test_dilated_convolution_of_a_sequence():
    def build_block(x):
        return apply_atrous(
            x, lambda y: ops.squeeze(apply_conv_to_row(y), 1), (4,), (4, 0)
        ) + make_weight(6)

    module = optimize_and_compare(build_block, x="float32[batch, steps, 4]")
    assert not {"space_to_batch", "reshape", "add"} & set(list_runtime_ops(module))
    assert find_node(module, "conv").op.dilations == (4,)


def test_a_padded_row_stays_an_image():
    def build_block(x):
        return ops.squeeze(apply_conv_to_row(x, padding=[(1, 0), (0, 0)], strides=(2, 1)), 1)

    assert (
        find_node(optimize_and_compare(build_block, x="float32[batch, 5, 4]"), "conv")
        .results[0]
        .rank
        == 4
    )


@pytest.mark.parametrize(
    "function",
    [
        lambda x: apply_atrous(
            x, lambda y: apply_channels_last(apply_conv, y, padding="same_upper"), (2, 2), (1, 1)
        ),
        lambda x: apply_atrous(
            x, lambda y: apply_channels_last(apply_conv, y), (2, 2), (0, 0), crop=1
        ),
    ],
)
def test_dilation_near_miss_is_not_rewritten(function):
    assert "space_to_batch" in list_runtime_ops(
        optimize_and_compare(function, x="float32[batch, 7, 8, 4]")
    )
