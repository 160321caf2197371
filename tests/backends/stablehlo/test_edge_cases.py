"""Shapes and arithmetic on which a compiler's own optimizations change the result."""

from functools import partial

import numpy as np
import pytest

import bridge
from bridge.common import dims, ops
from bridge.common.ir.dtypes import FLOAT32, FLOAT64, INT64
from bridge.verification.converted_file import load_runner
from tests.backends.programs import assert_close_for_dtype
from tests.helpers.arrays import assert_outputs_close
from tests.helpers.modules import build_module, sample_normal

pytestmark = pytest.mark.filterwarnings("error:IREE compiles this model again")


@pytest.fixture(params=["iree", "xla", "plain file"])
def compare_outputs(request, tmp_path):
    """A function that compares a back end with the interpreter on each set of inputs."""

    def compare(module, *input_sets, assert_equal=assert_close_for_dtype):
        if request.param == "plain file":
            bridge.save(module, tmp_path / "model.mlir")
            run = load_runner(tmp_path / "model.mlir", module, "numpy", "cpu")
        else:
            run = bridge.compile(module, request.param)
        for inputs in input_sets:
            actual_outputs = run(inputs)
            for name, expected in bridge.compile(module)(inputs).items():
                assert_equal(actual_outputs[name], expected)

    return compare


def test_equal_write_targets_stay_distinct(compare_outputs):
    def write_twice(x, y):
        length = dims.maximum(x.shape[0], y.shape[0])
        zeros, index = ops.full((length, 2), 0, x.dtype), ops.constant([[0]], INT64)
        padded = [ops.pad(z, [(0, length - z.shape[0]), (0, 0)]) for z in (x, y)]
        rows = [ops.narrow(z, 0, 0, 1) for z in (x, y)]
        return [
            *padded,
            *(ops.pad(row, [(1, 1), (0, 0)]) for row in rows),
            *(ops.concat([zeros, row], 0) for row in rows),
            *(ops.update_slice(base, row, [0, 0]) for row in rows for base in (zeros, padded[0])),
            *(ops.scatter_nd(zeros, index, row) for row in rows),
        ]

    module = build_module(write_twice, x="float32[a, 2]", y="float32[b, 2]")
    compare_outputs(module, {"x": sample_normal(2, 2), "y": sample_normal(3, 2, seed=1)})


def test_a_single_window_ignores_trailing_elements(compare_outputs):
    def apply_windows(x):
        options = {"strides": (3, 3), "dilations": (1, 2)}
        return [
            ops.window_reduce(x, "max", (2, 2), **options),
            ops.window_reduce(x, "sum", (3, 1), strides=(2, 4)),
            ops.conv(x, ops.constant(sample_normal(3, 2, 2, 2)), **options),
            ops.conv(x, ops.constant(sample_normal(2, 1, 2, 2)), groups=2, **options),
        ]

    compare_outputs(
        build_module(apply_windows, x="float32[n, 2, 4, 4]"), {"x": sample_normal(2, 2, 4, 4)}
    )


@pytest.mark.parametrize("shape", ["a, b, 2", "3, 4, 2"])
def test_a_padded_window_follows_a_transpose_and_a_pad(shape, compare_outputs):
    def apply_windows(x):
        padded = ops.pad(ops.swap_axes(x), [(0, 0), (0, 0), (1, 1)])
        return ops.window_reduce(padded, "max", (3,), padding=[(1, 1)])

    compare_outputs(
        build_module(apply_windows, x=f"float32[{shape}]"), {"x": sample_normal(3, 4, 2)}
    )


def test_empty_axes_and_empty_results(compare_outputs):
    def apply_windows(x):
        weight, bias = ops.constant(sample_normal(3, 2, 2)), ops.constant(sample_normal(3))
        indices = ops.iota(x.shape[2])
        return [
            ops.conv(x, weight, bias, padding="same_upper"),
            ops.conv(x, weight, bias, strides=[2]),
            ops.conv(x, weight, bias, padding=[(1, 1)]),
            ops.conv(x, ops.constant(sample_normal(2, 1, 2)), strides=[2], groups=2),
            ops.window_reduce(x, "max", [3], strides=[2], padding="same_lower"),
            ops.window_reduce(x, "sum", [2], strides=[2]),
            ops.reduce_mean(x, axes=(2,), keepdims=False),
            ops.gather(x, indices, 2, indexing="strict"),
            ops.scatter_nd(indices, ops.expand_dims(indices, 1), -indices),
        ]

    shapes = [(2, 2, 0), (2, 2, 1), (0, 2, 3), (1, 2, 3)]
    compare_outputs(
        build_module(apply_windows, x="float32[n, 2, w]"),
        *({"x": sample_normal(*s)} for s in shapes),
    )


def test_a_region_that_never_runs_may_have_impossible_shapes(compare_outputs):
    def scan(x):
        def run_step(counter, rows):
            index = x.shape[0] - 2 - ops.size_of(counter)
            pair = ops.narrow(x, 0, index, 2) * 2
            return ops.LoopBodyResult([ops.update_slice(rows, pair, [index, 0])])

        has_row = ops.scalar(x.shape[0], INT64) + ops.cast(ops.reduce(x, "sum") * 0, INT64) > 0
        branches = (lambda: [ops.item(x, 0, 0)], lambda: [ops.full((3,), 1, x.dtype)])
        return [*ops.loop(run_step, [x], count=x.shape[0] - 1), *ops.cond(has_row, *branches)]

    compare_outputs(
        build_module(scan, x="float32[n, 3]"), *({"x": sample_normal(n, 3)} for n in (0, 1, 3))
    )


def test_the_last_of_duplicate_scatter_indices_wins(compare_outputs):
    module = build_module(
        ops.scatter_nd, x="float32[n, 3]", indices="int64[k, 1]", rows="float32[k, 3]"
    )
    indices = np.random.default_rng(0).integers(-1, 6, (20_000, 1))
    compare_outputs(
        module, {"x": sample_normal(5, 3), "indices": indices, "rows": sample_normal(20_000, 3)}
    )


def test_arithmetic_before_a_rounding_is_exact(compare_outputs):
    def round_results(x):
        return [
            ops.floor(x * 0.1 - 0.3),
            ops.cast(x * 0.7 + 0.1, INT64),
            ops.floor(x / 41),
            ops.ceil(x * 0.1 * 10),
            ops.round_((x + 0.5) / 1.2 - 0.5),
        ]

    inputs = {"x": np.arange(5000, dtype=FLOAT32)}
    compare_outputs(
        build_module(round_results, x="float32[n]"),
        inputs,
        assert_equal=partial(assert_outputs_close, rtol=0, atol=0),
    )


def test_iree_truncates_a_float_that_becomes_a_dimension():
    def scale_length(x):
        lengths = [ops.cast(ops.scalar(x.shape[0], INT64), dtype) for dtype in (FLOAT32, FLOAT64)]
        return [ops.iota(ops.size_of(ops.cast(length * 1.2, INT64))) for length in lengths]

    run = bridge.compile(build_module(scale_length, x="float32[n]"), "iree")
    for length, expected in [(4, 4), (10, 12), (13, 15)]:
        assert [len(y) for y in run({"x": sample_normal(length)}).values()] == [expected] * 2
