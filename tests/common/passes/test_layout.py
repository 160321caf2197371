import pytest

from bridge import BridgeError
from bridge.common import ops
from bridge.common.ir.verifier import verify_module
from bridge.common.passes.layout import convert_to_channels_first
from bridge.common.passes.optimize import optimize_module
from tests.common.passes.harness import (
    assert_not_rewritten,
    find_node,
    list_runtime_ops,
    make_weight,
    optimize_and_compare,
)
from tests.helpers.arrays import assert_outputs_close
from tests.helpers.modules import build_module, run_module, sample_normal

X = "float32[batch, height, width, 4]"


def apply_conv(x, filters=4):
    kernel = make_weight(filters, x.shape[-1], *[3] * (x.rank - 2)) / 6
    return ops.move_axis(ops.conv(ops.move_axis(x, -1, 1), kernel, padding="same_upper"), 1, -1)


def get_doubled_shape(x):
    return (x.shape[0], 2 * x.shape[1], 2 * x.shape[2], x.shape[3])


def apply_squeeze_excitation(x):
    summary = ops.relu(ops.mean(x, (1, 2)) @ make_weight(4, 4))
    return x * ops.sigmoid(apply_conv(ops.expand_dims(summary, (1, 2))))


def apply_conv_to_row(x):
    rows = ops.reshape(x, (x.shape[0], 1, -1, 4))
    return ops.reshape(ops.relu(apply_conv(rows)), x.shape)


BETWEEN = [
    ops.relu,
    lambda x: ops.prelu(x, make_weight(4)),
    lambda x: ops.relu(x + apply_conv(ops.relu(apply_conv(x)))),
    lambda x: ops.select(x < 0, x * make_weight(1, 1, 4), 1),
    lambda x: ops.concat([x, apply_conv(x, 2)], -1),
    lambda x: ops.concat([x, x * x], 1),
    lambda x: ops.pad(x, [(0, 0), (1, 2), (0, 1), (1, 0)], 3),
    lambda x: ops.pad_with_copies(x, amounts=[(0, 0), (1, 0), (0, 1), (0, 0)], mode="reflect"),
    lambda x: ops.strided_slice(x, {1: (None, None, -2), 3: (1, 3, 1)}),
    lambda x: x - ops.reduce(x, "max", -1, keepdims=True) * ops.mean(x, (1, 2), True),
    lambda x: ops.mean(x, 2),
    lambda x: ops.resize(x, shape=get_doubled_shape(x), mode="linear"),
    lambda x: ops.resize(x, shape=get_doubled_shape(x), mode="nearest", scales=(1, 2, 2, 1)),
    lambda x: ops.repeat(ops.repeat(x, 2, 1), 2, 2),
    lambda x: ops.tile(x, repeats=(1, 2, 1, 3)),
    lambda x: ops.gather(x, ops.constant([1, 0, 1]), 2),
    lambda x: ops.gather(x, ops.constant([3, 0]), 3),
    lambda x: ops.cumulative(ops.softmax(x, axis=-1), "sum", 1),
    apply_squeeze_excitation,
    apply_conv_to_row,
]


@pytest.mark.parametrize("between", BETWEEN)
def test_only_the_outer_transposes_remain(between):
    assert (
        list_runtime_ops(
            optimize_and_compare(lambda x: apply_conv(between(apply_conv(x))), x=X)
        ).count("transpose")
        == 2
    )


@pytest.mark.parametrize(
    "head",
    [
        lambda y: ops.mean(y, (1, 2)),
        lambda y: ops.arg_reduce(y, "max", -1),
        lambda y: ops.flatten(ops.reduce(y, "max", (1, 2), keepdims=True), 1),
    ],
)
def test_a_reduction_ends_the_layout(head):
    assert (
        list_runtime_ops(optimize_and_compare(lambda x: head(ops.relu(apply_conv(x))), x=X)).count(
            "transpose"
        )
        == 1
    )


@pytest.mark.parametrize(
    "between",
    [
        lambda x: ops.reshape(x, (*x.shape[:2], -1, 2)),
        lambda x: ops.reduce(x, "sum", 0),
        lambda x: ops.swap_axes(x, 1, 2) * 2,
        lambda x: ops.gather(x, ops.constant([[1, 0]]), 3),
        lambda x: ops.tanh(x) * ops.reduce(x, "max", 0),
    ],
)
def test_layout_dependent_ops_keep_their_results(between):
    assert (
        list_runtime_ops(
            optimize_and_compare(lambda x: apply_conv(between(apply_conv(x))), x=X)
        ).count("conv")
        == 2
    )


def test_component_that_would_gain_transposes_is_not_converted():
    def build_encoder(x):
        x = apply_conv(x)
        for seed in range(3):
            x += ops.dense(x, make_weight(4, 4, seed=seed))
        return x

    assert_not_rewritten(build_encoder, x="float32[batch, steps, 4]")


def test_a_last_softmax_stays_on_the_last_axis():
    module = optimize_and_compare(lambda x: ops.softmax(ops.relu(apply_conv(x)), axis=-1), x=X)
    assert list_runtime_ops(module) == ["transpose", "conv", "relu", "transpose", "softmax"]


def test_inside_a_loop():
    def build_loop(x):
        return ops.loop(
            lambda _, y: ops.LoopBodyResult([apply_conv(ops.relu(apply_conv(y)) + x)]), [x], count=2
        )

    body = find_node(optimize_and_compare(build_loop, x=X), "loop").op.body
    assert [node.op.name for node in body.nodes].count("transpose") == 3


def test_channels_first_inputs_and_outputs_need_no_transpose():
    module = build_module(
        lambda x: ops.softmax(apply_conv(ops.relu(apply_conv(x * make_weight(4))) + x), axis=-1),
        x=X,
    )
    converted = optimize_module(convert_to_channels_first(module, ["x", "out0"]))
    verify_module(converted)
    assert "transpose" not in list_runtime_ops(converted)
    assert str(converted.inputs["x"]) == "float32[batch, 4, height, width]"
    for x in (sample_normal(2, 3, 5, 4), sample_normal(1, 6, 2, 4)):
        expected = run_module(module, x=x).transpose(0, 3, 1, 2)
        actual = run_module(converted, x=x.transpose(0, 3, 1, 2))
        assert_outputs_close(actual, expected, rtol=1e-7, atol=1e-5)


def test_channels_first_converts_only_named_values():
    converted = convert_to_channels_first(
        build_module(lambda x, y: [x + y, x], x=X, y=X), ["y", "out1"]
    )
    values = {**converted.inputs, **converted.outputs}
    assert [name for name, value in values.items() if value.shape[1] == 4] == ["y", "out1"]


@pytest.mark.parametrize(("name", "cause"), [("imge", "did you mean 'image'"), ("out0", "axes")])
def test_channels_first_rejects_invalid_name(name, cause):
    with pytest.raises(BridgeError, match=cause):
        convert_to_channels_first(
            build_module(lambda image: ops.mean(image, (1, 2)), image=X), [name]
        )
