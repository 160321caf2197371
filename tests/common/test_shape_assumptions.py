"""The builder assumes nothing about dimensions that it has not proven or checked."""

import numpy as np
import pytest

import bridge
from bridge import ops
from bridge.common.ir.dtypes import FLOAT32, INT64
from tests.helpers.arrays import assert_outputs_close
from tests.helpers.modules import build_module, run_module, sample_normal

BACKENDS = ["numpy", "onnxruntime", "xla", "iree", "tvm"]


@pytest.mark.parametrize(("x_batch", "mask_batch"), [(1, 3), (3, 1), (2, 2)])
def test_reshape_wildcard_absorbs_a_broadcast_batch(x_batch, mask_batch):
    module = build_module(
        lambda x, mask: ops.reshape(x + mask, (x.shape[0], -1, 4)),
        x="float32[a, s, 4]",
        mask="float32[b, s, 4]",
    )
    x, mask = sample_normal(x_batch, 5, 4), sample_normal(mask_batch, 5, 4, seed=1)
    expected = (x + mask).reshape(x_batch, -1, 4)
    assert_outputs_close(run_module(module, x=x, mask=mask), expected, rtol=0, atol=0)


def test_float32_product_of_dimensions_is_rounded():
    def count_pairs(x, y):
        product = ops.scalar(x.shape[0], FLOAT32) * ops.scalar(y.shape[0], FLOAT32)
        return ops.cast(product, INT64), ops.eq(product, 4097.0 * 4099.0)

    module = build_module(count_pairs, x="bool[m]", y="bool[n]")
    count, is_equal = run_module(module, x=np.zeros(4097, bool), y=np.zeros(4099, bool))
    assert count == int(np.float32(4097) * np.float32(4099)) != 4097 * 4099
    assert is_equal


def test_scaled_dimension_stays_symbolic_within_the_exact_range():
    def build_half_range(x):
        return ops.iota(ops.size_of(ops.cast(ops.scalar(x.shape[0], FLOAT32) * 0.5, INT64)))

    module = build_module(build_half_range, x="bool[n, 0]")
    assert str(module.outputs["out0"].shape) == "(n//2,)"
    with pytest.raises(bridge.BridgeError, match="exact float32"):
        run_module(module, x=np.zeros((2**24 + 3, 0), bool))


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("shape", ["2", "n"])
def test_invalid_loop_body_fails_only_when_it_runs(backend, shape):
    def sum_slices(x, count):
        def emit_iteration(index, total):
            return ops.LoopBodyResult([total + ops.narrow(x, 0, 1, 3)])

        return ops.loop(emit_iteration, [ops.full((3,), 1, FLOAT32)], count=ops.size_of(count))

    compiled = bridge.compile(
        build_module(sum_slices, x=f"float32[{shape}]", count="int64[]"), backend
    )
    outputs = compiled({"x": sample_normal(2), "count": 0})
    assert_outputs_close(outputs["out0"], np.ones(3, np.float32), rtol=0, atol=0)
    with pytest.raises(bridge.BridgeError, match="outside"):
        compiled({"x": sample_normal(2), "count": 1})


@pytest.mark.parametrize("backend", BACKENDS)
def test_invalid_branch_fails_only_when_it_runs(backend):
    def select_row(x, flag):
        return ops.cond(flag, lambda: [ops.item(x, 0, 0)], lambda: [ops.reduce(x, "sum", 0)])

    compiled = bridge.compile(build_module(select_row, x="float32[0, 2]", flag="bool[]"), backend)
    outputs = compiled({"x": sample_normal(0, 2), "flag": False})
    assert_outputs_close(outputs["out0"], np.zeros(2, np.float32), rtol=0, atol=0)
    with pytest.raises(bridge.BridgeError, match="outside"):
        compiled({"x": sample_normal(0, 2), "flag": True})


def test_invalid_body_of_a_loop_that_always_runs_is_rejected_at_load():
    def sum_slices(x):
        return ops.loop(lambda index: ops.LoopBodyResult([], [ops.narrow(x, 0, 1, 3)]), [], count=2)

    with pytest.raises(bridge.BridgeError, match="outside"):
        build_module(sum_slices, x="float32[2]")


@pytest.mark.parametrize(
    "function",
    [
        lambda x: ops.broadcast_to(x, (2_000_000, 2_000_000)),
        lambda x: ops.broadcast_to(x, (2_000_000, 1)) + ops.broadcast_to(x, (2_000_000,)),
        lambda x: ops.pad(x, [(0, 4 * 10**12)]),
    ],
    ids=["broadcast_to", "add", "pad"],
)
def test_element_limit_applies_to_computed_tensors(function):
    with pytest.raises(bridge.BridgeError, match="number of elements"):
        build_module(function, x="float32[1]")


@pytest.mark.parametrize(
    "function",
    [
        lambda x: ops.reduce(x, "mean"),
        lambda x: ops.arg_reduce(x, "mean", 0),
        lambda x: ops.cumulative(x, "mean", 0),
        lambda x: ops.random("mean", x.shape, x.dtype),
        lambda x: ops.window_reduce(x, "mean", [2]),
        lambda x: ops.gather(x, ops.constant([0]), indexing="mean"),
        lambda x: ops.scatter_nd(x, ops.constant([[0]]), x, combine="mean"),
        lambda x: ops.pad_with_copies(x, amounts=[(0, 0)] * 3, mode="mean"),
        lambda x: ops.resize(x, shape=x.shape, mode="mean"),
    ],
)
def test_unknown_mode_is_rejected(function):
    with pytest.raises(bridge.BridgeError, match="'mean' is not one of"):
        build_module(function, x="float32[1, 1, 4]")


@pytest.mark.parametrize("in_loop", [False, True])
def test_operator_fails_although_only_its_shape_is_used(in_loop, tmp_path):
    def count_rows(x, ids):
        def compute_shape():
            return ops.shape_of(ops.gather(x, ids, indexing="strict"))

        if not in_loop:
            return compute_shape()
        return ops.loop(lambda index: ops.LoopBodyResult([], [compute_shape()]), [], count=1)

    bridge.save(build_module(count_rows, x="float32[3]", ids="int64[n]"), tmp_path / "m.bridge")
    module = bridge.load(tmp_path / "m.bridge")
    assert run_module(module, x=sample_normal(3), ids=np.array([0, 2])).item() == 2
    with pytest.raises(bridge.BridgeError, match="out of range"):
        run_module(module, x=sample_normal(3), ids=np.array([0, 3]))
