"""Loops and branches whose values a compiler could alias or permute."""

import pytest

import bridge
from bridge.common import ops
from bridge.common.ir.dtypes import INT64
from tests.backends.programs import assert_close_for_dtype
from tests.helpers.arrays import assert_outputs_close
from tests.helpers.modules import build_module, sample_normal


def replace_row(x, counter, row):
    return ops.update_slice(x, ops.expand_dims(row, 0), [ops.size_of(counter), 0])


def stack_from_shared_zeros(x):
    def run_step(counter, state):
        row = ops.item(x, 0, ops.size_of(counter))
        return ops.LoopBodyResult([row - state], [row * state, row - state, -row])

    return ops.loop(run_step, [ops.full(x.shape[1:], 0, x.dtype)], count=x.shape[0])


def update_live_values(x):
    start, other = x + 1, x * 3

    def run_step(counter, from_input, computed, swapped, reset, scattered):
        row = ops.item(computed, 0, 0) + ops.item(swapped, 0, -1) + ops.item(reset, 0, -1)
        written = ops.scatter_nd(scattered, ops.reshape(counter, (1,)), row, combine="add")
        from_input, updated = (replace_row(value, counter, row) for value in (from_input, computed))
        return ops.LoopBodyResult(
            [from_input, updated, computed, other, written], [replace_row(reset, counter, -row)]
        )

    return [*ops.loop(run_step, [x, start, start, start, start], count=x.shape[0]), x, start, other]


def run_nested_loops(x):
    def run_outer_step(counter, total, steps):
        def run_inner_step(index, rows):
            row = ops.item(total, 0, ops.size_of(index))
            branches = (lambda: [replace_row(rows, index, row * 0.5)], lambda: [x])
            return ops.LoopBodyResult(ops.cond(index <= counter, *branches))

        (rows,) = ops.loop(run_inner_step, [total], count=x.shape[0])
        return ops.LoopBodyResult(
            [replace_row(rows, counter, ops.item(total, 0, 0)) + total, steps + 1]
        )

    return ops.loop(run_outer_step, [x, ops.scalar(0, INT64)], count=x.shape[0])


def grow_state(x):
    first = ops.narrow(x, 0, 0, 1)

    def run_step(counter, grown, reset):
        return ops.LoopBodyResult([ops.concat([grown, reset], 0), ops.concat([first, -first], 0)])

    branch_results = ops.cond(
        ops.reduce(x, "sum") > 1, lambda: [first], lambda: [ops.concat([x, x], 0)]
    )
    return [*ops.loop(run_step, [first, x], count=3), *branch_results]


def iterate_until_small(x):
    def run_step(counter, total, residual):
        return ops.LoopBodyResult(
            [total + x, residual / 2], condition=ops.reduce(residual > 1, "any")
        )

    return ops.loop(run_step, [x, ops.abs_(x) * 9])


@pytest.mark.filterwarnings("error:IREE compiles this model again")
@pytest.mark.parametrize(
    ("backend", "shape"), [("iree", "n, m"), ("iree", "3, 2"), ("xla", "n, m")]
)
def test_loop_values_are_not_aliased(backend, shape):
    parts = [stack_from_shared_zeros, update_live_values, run_nested_loops]
    parts += [grow_state, iterate_until_small]
    module = build_module(lambda x: [y for part in parts for y in part(x)], x=f"float32[{shape}]")
    run, reference = bridge.compile(module, backend), bridge.compile(module)
    for seed in range(2):
        x = sample_normal(3, 2, seed=seed)
        results, expected = run({"x": x}), reference({"x": x})
        assert_close_for_dtype(list(results.values()), list(expected.values()))
        assert_outputs_close(x, sample_normal(3, 2, seed=seed), rtol=0, atol=0)


@pytest.mark.parametrize("shape", ["n, 2", "3, 2"])
def test_each_iteration_writes_to_a_fresh_buffer(shape):
    def compute(x):
        table, outer = ops.constant(sample_normal(3, 2, seed=1)), x + 1

        def run_step(counter):
            row = ops.item(x, 0, ops.size_of(counter))
            bases = (table, outer, ops.full_like(table, 0))
            written = [replace_row(base, counter, row) for base in bases]
            index = ops.reshape(counter, (1,))
            written += [ops.scatter_nd(base, index, row, combine="add") for base in bases]
            joined = ops.concat([ops.item(table, 0, 0), row], 0)
            return ops.LoopBodyResult(
                [], [*written, joined * ops.reduce(ops.compress(row, row > 0, 0), "sum")]
            )

        return ops.loop(run_step, [], count=x.shape[0])

    module, inputs = build_module(compute, x=f"float32[{shape}]"), {"x": sample_normal(3, 2)}
    run, expected = bridge.compile(module, "iree"), list(bridge.compile(module)(inputs).values())
    for _ in range(50):  # iterations overlap while they read a dimension, so aliasing is a race
        assert_close_for_dtype(list(run(inputs).values()), expected)


@pytest.mark.parametrize(("reads_state", "copy_count"), [(False, 0), (True, 1)])
def test_loop_state_is_written_in_place_only_if_nothing_reads_it(reads_state, copy_count, tmp_path):
    """IREE does not order a write after earlier reads, and the race is too rare to test for."""

    def fill_rows(x):
        def run_step(counter, state):
            row = ops.reduce(state if reads_state else x, "max", 0)
            return ops.LoopBodyResult([replace_row(state, counter, row)])

        return ops.loop(run_step, [x], count=x.shape[0])

    bridge.save(build_module(fill_rows, x="float32[3, 2]"), tmp_path / "model.mlir", target="iree")
    loop_body = (tmp_path / "model.mlir").read_text().split("cf.cond_br")[1]
    assert loop_body.count("util.optimization_barrier") == copy_count
