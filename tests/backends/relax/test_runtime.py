"""What `compile` adds to TVM: rejections, precision, and surviving a crash."""

import multiprocessing
import tempfile
import threading

import numpy as np
import pytest
import tvm

import bridge
from bridge.backends.relax.runtime import client
from bridge.common import ops
from bridge.common.errors import SourceLocation
from bridge.common.ir.builder import emit, get_builder
from bridge.common.ir.dtypes import FLOAT32, INT32
from bridge.common.ir.op import OPS, Op
from tests.helpers.arrays import assert_outputs_close
from tests.helpers.modules import build_module, run_module, sample_normal


def compile_doubling_model():
    return bridge.compile(build_module(lambda x: x * 2, x="float32[n]"), "tvm")


def test_failed_dimension_check_raises_and_names_its_node():
    def build_graph(x, rows):
        get_builder().source = SourceLocation("flat", "Reshape")
        return ops.softmax(ops.reshape(x, (ops.size_of(rows), 2**32)), axis=1)

    model = bridge.compile(build_module(build_graph, x="float32[n]", rows="int64[]"), "tvm")
    with pytest.raises(bridge.BridgeError, match=r"flat.*cannot be reshaped"):
        model({"x": sample_normal(6), "rows": 2**20})


def test_out_of_range_indices_are_rejected():
    def build_graph(x, i, j):
        item = ops.sequence_at(ops.sequence([x], FLOAT32), j)
        return ops.gather(item, i, indexing="strict")

    model = bridge.compile(
        build_module(build_graph, x="float32[n]", i="int64[]", j="int64[]"), "tvm"
    )
    x = sample_normal(3)
    with pytest.raises(bridge.BridgeError, match="index is out of range"):
        model({"x": x, "i": 2**40, "j": 0})
    with pytest.raises(bridge.BridgeError, match="outside its sequence"):
        model({"x": x, "i": 0, "j": 1})
    assert model({"x": x, "i": 2, "j": -1})["out0"] == x[2]


def test_worker_crash_raises_and_model_is_rebuilt():
    model, x = compile_doubling_model(), sample_normal(3)
    worker = client.SUPERVISOR.ensure_worker()
    worker.process.kill()
    with pytest.raises(bridge.BridgeError, match="TVM crashed with status -9"):
        client._call_worker(worker, 0, "run", [x])
    assert_outputs_close(model({"x": x})["out0"], x * 2, rtol=0, atol=0)


def test_a_failure_inside_tvm_keeps_its_message():
    module = build_module(lambda n: ops.full((ops.size_of(n), 2), 1, FLOAT32), n="int64[]")
    with pytest.raises(bridge.BridgeError, match=r"TVM failed to run the model: .*bad_alloc"):
        run_module(module, "tvm", n=2**55)


@pytest.mark.skipif(tvm.cuda().exist, reason="there is a GPU")
def test_missing_gpu_is_reported():
    with pytest.raises(bridge.BridgeError, match="no CUDA device"):
        bridge.compile(build_module(lambda x: -x, x="float32[n]"), "tvm", device="cuda")


def test_unknown_primitive_is_rejected():
    class UnknownOp(Op):
        def infer(self, x):
            return x

    def build_graph(x):
        get_builder().source = SourceLocation("odd", "Custom")
        return emit(UnknownOp(), x)

    try:
        with pytest.raises(bridge.BridgeError, match=r"odd.*no lowering for unknown_op.*numpy"):
            bridge.compile(build_module(build_graph, x="float32[n]"), "tvm")
    finally:
        del OPS["unknown_op"]


def test_constants_do_not_simplify_edge_values_away():
    def build_graph(x, i):
        int32_min = ops.constant(-(2**31), INT32)
        return [x * 0, 0 / x, x - x, ops.eq(x, x), i - int32_min, int32_min < i]

    x, i = np.array([np.inf, np.nan, 0], "float32"), np.array([-(2**31), 0, 5], "int32")
    results = run_module(build_module(build_graph, x="float32[n]", i="int32[n]"), "tvm", x=x, i=i)
    with np.errstate(all="ignore"):
        expected = [x * 0, 0 / x, x - x, x == x, i - i[0], i[0] < i]
    for pair in zip(results, expected):
        assert_outputs_close(*pair, rtol=0, atol=0)


def test_long_sums_keep_precision():
    def build_graph(x):
        scale = ops.full(x.shape[1:], 1, FLOAT32)
        normalised = ops.layer_norm(x, scale, axis=1, epsilon=1e-12)
        return [ops.reduce(x, "sum"), x @ ops.transpose(x), normalised]

    x = np.full((1, 400_000), 0.3, "float32")
    total, power, normalised = run_module(build_module(build_graph, x="float32[1, n]"), "tvm", x=x)
    assert_outputs_close(
        [total, power[0, 0]], [np.float32(120_000), np.float32(36_000)], rtol=2e-5, atol=0
    )
    assert not normalised.any()


def test_a_long_loop_does_not_overflow_the_stack():
    def build_graph(x):
        return ops.loop(
            lambda _, total: ops.LoopBodyResult([total + 1], [total]), [x], count=20_000
        )

    total, steps = run_module(build_module(build_graph, x="int32[]"), "tvm", x=0)
    assert total == 20_000
    assert_outputs_close(steps, np.arange(20_000, dtype="int32"), rtol=0, atol=0)


def test_empty_constant_keeps_its_shape():
    x = sample_normal(3)
    module = build_module(lambda x: [ops.constant(np.empty((0, 2), "int32")), -x], x="float32[n]")
    assert run_module(module, "tvm", x=x)[0].shape == (0, 2)


def test_complex_sums_are_computed_per_component():
    def build_graph(z):
        first = ops.full((z.shape[0], 1), 0, INT32)
        added = ops.scatter_nd(z, first, z, combine="add")
        return [ops.reduce(z, "sum"), ops.cumulative(z, "sum", 0), ops.item(added, 0, 0)]

    z = np.array([1 + 2j, -3 + 0.5j, 4j], "complex64")
    results = run_module(build_module(build_graph, z="complex64[n]"), "tvm", z=z)
    for pair in zip(results, [z.sum(), z.cumsum(), z[0] + z.sum()]):
        assert_outputs_close(*pair, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("function", "input_type", "message"),
    [
        (lambda z: ops.reduce(z, "prod"), "complex64[n]", "no complex reduce"),
        (ops.transpose, "complex128[n, 2]", "complex128"),
    ],
    ids=["product", "complex128"],
)
def test_unsupported_complex_op_is_rejected(function, input_type, message):
    with pytest.raises(bridge.BridgeError, match=message):
        bridge.compile(build_module(function, z=input_type), "tvm")


def test_branches_share_no_memory():
    def build_graph(x):
        branches = (lambda: [ops.exp(x + 1) * 2], lambda: [ops.sin(x - 1) * 3])
        return ops.tanh(ops.cond(ops.reduce(x, "sum") > 0, *branches)[0] + 1) * 2

    module = build_module(build_graph, x="float32[4]")
    model = bridge.compile(module, "tvm")
    for x in (np.ones(4, "float32"), -np.ones(4, "float32")):
        assert_outputs_close(model({"x": x})["out0"], run_module(module, x=x), rtol=1e-5, atol=0)


def test_loop_stacks_scalars_and_items_with_data_dependent_shapes():
    def build_graph(x):
        def run_step(counter):
            return ops.LoopBodyResult([], [counter, ops.nonzero(x > ops.cast(counter, FLOAT32))])

        return ops.loop(run_step, [], count=2)

    model = bridge.compile(build_module(build_graph, x="float32[n]"), "tvm")
    assert model({"x": [5, 0, 5]})["out1"].tolist() == [[[0], [2]]] * 2
    with pytest.raises(bridge.BridgeError, match="differ in shape"):
        model({"x": [5, 1]})


@pytest.mark.filterwarnings("ignore:.*multi-threaded.*:DeprecationWarning")
def test_child_forked_during_a_request_starts_a_new_worker():
    model, x = compile_doubling_model(), sample_normal(3)
    parent_worker = client.SUPERVISOR.ensure_worker()
    is_locked, is_forked = threading.Event(), threading.Event()

    def hold_lock():
        with client.SUPERVISOR.lock:
            is_locked.set()
            is_forked.wait()

    def run_in_child():
        assert_outputs_close(model({"x": -x})["out0"], x * -2, rtol=0, atol=0)

    child = multiprocessing.get_context("fork").Process(target=run_in_child, daemon=True)
    threading.Thread(target=hold_lock).start()
    is_locked.wait()
    child.start()
    is_forked.set()
    child.join(timeout=120)
    assert child.exitcode == 0
    assert_outputs_close(model({"x": x})["out0"], x * 2, rtol=0, atol=0)
    assert client.SUPERVISOR.ensure_worker() is parent_worker


def test_tmpdir_may_contain_a_space(tmp_path, monkeypatch):
    (directory := tmp_path / "with space").mkdir()
    monkeypatch.setenv("TMPDIR", str(directory))
    monkeypatch.setattr(tempfile, "tempdir", None)
    client.SUPERVISOR.ensure_worker().stop()
    assert compile_doubling_model()({"x": [1.5]})["out0"] == [3]
