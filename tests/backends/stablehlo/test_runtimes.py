"""How the two back ends compile, cache, reject and fail."""

import shutil

import numpy as np
import pytest

import bridge
from bridge.backends.stablehlo.runtime import iree, xla_compiler
from bridge.common import ops
from bridge.common.ir.dtypes import FLOAT32, INT64
from tests.helpers.arrays import assert_outputs_close
from tests.helpers.modules import build_module, run_module, sample_normal

pytestmark = pytest.mark.filterwarnings("error:IREE compiles this model again")
EXACT = {"rtol": 0, "atol": 0}
on_both_backends = pytest.mark.parametrize("backend", ["xla", "iree"])


def build_doubling_module():
    return build_module(lambda x: x * 2, {"n": 8}, x="float32[n]")


@pytest.mark.parametrize(
    ("backend", "owner", "name", "count"),
    [("xla", xla_compiler, "compile_text", 2), ("iree", iree, "_compile", 1)],
)
def test_xla_compiles_once_for_each_shape_and_iree_once(backend, owner, name, count, monkeypatch):
    calls, original = [], getattr(owner, name)
    monkeypatch.setattr(
        owner, name, lambda *arguments: calls.append(arguments) or original(*arguments)
    )
    compiled = bridge.compile(build_doubling_module(), backend)
    for length in (2, 8, 2, 8):
        x = sample_normal(length)
        assert_outputs_close(compiled({"x": x})["out0"], x * 2, **EXACT)
    with pytest.raises(bridge.BridgeError, match="n = 9, but its bound is at most 8"):
        compiled({"x": sample_normal(9)})
    assert len(calls) == count


@on_both_backends
def test_checks_on_data_and_on_data_dependent_dimensions_stop_a_run(backend):
    def compute(x, ids):
        positives = ops.compress(x, x > 0, 0)
        ops.require(positives.shape[0], "==", 2, "two must be positive")
        return [ops.reshape(positives, (2, 1)), ops.gather(x, ids, indexing="strict")]

    compiled = bridge.compile(build_module(compute, x="float32[3]", ids="int64[1]"), backend)
    assert compiled({"x": [1, 0, 2], "ids": [2]})["out0"].tolist() == [[1], [2]]
    with pytest.raises(bridge.BridgeError, match="two must be positive"):
        compiled({"x": [1, 0, 0], "ids": [2]})
    with pytest.raises(bridge.BridgeError, match="out of range"):
        compiled({"x": [1, 0, 2], "ids": [3]})


@on_both_backends
def test_a_loop_stacks_items_with_a_data_dependent_shape(backend):
    def compute(x):
        def run_step(counter):
            row = ops.item(x, 0, ops.size_of(counter))
            return ops.LoopBodyResult([], [ops.compress(row, row > 0, 0)])

        return ops.loop(run_step, [], count=x.shape[0])

    compiled = bridge.compile(build_module(compute, x="float32[n, 3]"), backend)
    assert compiled({"x": [[1, 0, 2], [0, 3, 4]]})["out0"].tolist() == [[1, 2], [3, 4]]
    assert compiled({"x": np.ones((0, 3), np.float32)})["out0"].shape == (0, 0)
    with pytest.raises(bridge.BridgeError, match="differ in shape"):
        compiled({"x": [[1, 0, 2], [0, 0, 4]]})


def test_iree_compiles_for_each_shape_if_one_program_is_impossible(tmp_path):
    def compute(x):
        def run_step(counter):
            return ops.LoopBodyResult([], [ops.random("uniform", (2,), FLOAT32) < 1], counter < x)

        return ops.loop(run_step, [])

    module = build_module(compute, x="int64[]")
    with pytest.warns(UserWarning, match="again for each input shape.*random operators"):
        assert_outputs_close(
            run_module(module, "iree", x=np.array(2, INT64)), np.ones((3, 2), bool)
        )
    with pytest.raises(bridge.BridgeError, match="random operators"):
        bridge.save(module, tmp_path / "model.mlir")


def test_iree_concatenates_more_parts_than_a_kernel_has_dimension_arguments():
    def compute(x):
        return ops.concat([ops.slice_axis(x, 0, start, None) for start in range(40)], 0) + 1

    module = build_module(compute, x="float32[n, 2]")
    x = sample_normal(45, 2)
    assert_outputs_close(run_module(module, "iree", x=x), run_module(module, x=x), **EXACT)


def test_iree_multiplies_matrices_of_more_than_one_tile():
    def compute(p, v):
        column = ops.item(p, 1, 0) @ ops.narrow(ops.item(v, 1, 0), 2, 0, 1)
        return [p @ v, p @ ops.swap_axes(p), ops.attention(v, v, v, scale=0.1), column]

    module = build_module(compute, p="float32[b, 12, n, n]", v="float32[b, 12, n, 32]")
    compiled = bridge.compile(module, "iree")
    for batch, length in ((1, 130), (6, 72)):
        inputs = {
            "p": sample_normal(batch, 12, length, length),
            "v": sample_normal(batch, 12, length, 32),
        }
        actual = list(compiled(inputs).values())
        assert_outputs_close(actual, run_module(module, **inputs), rtol=1e-7, atol=1e-3)


@on_both_backends
def test_a_long_sum_is_accurate(backend):
    module = build_module(
        lambda x: [ops.reduce(x, "sum", axes) for axes in (0, None)], x="float32[n, 2]"
    )
    columns, total = run_module(module, backend, x=np.full((10**6, 2), 0.1, np.float32))
    assert_outputs_close([*columns, total], list(np.float32([1e5, 1e5, 2e5])), rtol=1e-5, atol=0)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_iree_is_accurate_on_large_angles_and_exact_powers(dtype):
    def compute(x, y):
        return [ops.sin(x), ops.cos(x), ops.rem(x, y), ops.pow_(y, 1 - y), ops.tanh(x)]

    x = (sample_normal(30, dtype=dtype) * 10.0 ** np.arange(30)).astype(dtype)
    y = np.resize(np.array([-3, -2, -7, -5], dtype), 30)
    module = build_module(compute, x=f"{dtype}[n]", y=f"{dtype}[n]")
    sin, cos, rem, power, tanh = run_module(module, "iree", x=x, y=y)
    assert_outputs_close([sin, cos], [np.sin(x), np.cos(x)], rtol=8 * np.finfo(dtype).eps, atol=0)
    exact_power = (y.astype(int) ** (1 - y).astype(int)).astype(dtype)
    assert_outputs_close([rem, power], [np.fmod(x, y), exact_power], **EXACT)
    assert_outputs_close(tanh[5:], np.sign(x[5:]), **EXACT)


@pytest.mark.parametrize(
    ("exit_command", "outcome"),
    [("exit 1", "failed"), ("kill -SEGV $$", r"crashed \(status -11\)")],
)
def test_a_failure_of_iree_is_an_error_that_quotes_its_log(
    exit_command, outcome, tmp_path, monkeypatch
):
    compiler = tmp_path / "compiler"
    compiler.write_text(f"#!/bin/sh\necho 'error: mock failure' >&2\n{exit_command}\n")
    compiler.chmod(0o755)
    monkeypatch.setattr(iree, "find_tool", lambda name: compiler)
    with pytest.raises(bridge.BridgeError, match=rf"(?s)compiler {outcome}.*mock failure"):
        bridge.compile(build_module(lambda x: -x, x="float32[2]"), "iree")
    with pytest.raises(bridge.BridgeError, match="mock failure"):
        bridge.save(build_doubling_module(), tmp_path / "model.vmfb")
    assert list(tmp_path.iterdir()) == [compiler]


def test_a_failure_of_xla_is_an_error_and_the_next_compile_works(monkeypatch):
    with pytest.raises(bridge.BridgeError, match=r"(?s)XLA's compiler failed.*nonsense"):
        xla_compiler.compile_text(b"nonsense", "cpu")
    worker = xla_compiler.SUPERVISOR.ensure_worker()
    monkeypatch.setattr(xla_compiler.SUPERVISOR, "ensure_worker", lambda: worker)
    worker.process.kill()
    with pytest.raises(bridge.BridgeError, match=r"crashed \(status -9\)"):
        xla_compiler.compile_text(b"module {}", "cpu")
    monkeypatch.undo()
    x = sample_normal(3)
    assert_outputs_close(run_module(build_doubling_module(), "xla", x=x), x * 2, **EXACT)


@on_both_backends
@pytest.mark.skipif(bool(shutil.which("nvidia-smi")), reason="this machine may have a GPU")
def test_a_missing_gpu_is_rejected(backend):
    with pytest.raises(bridge.BridgeError, match="finds no CUDA device"):
        bridge.compile(build_doubling_module(), backend, device="cuda")
