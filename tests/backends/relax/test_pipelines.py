"""TVM's own passes do not change what the module of `to_relax` computes."""

import itertools
from contextlib import suppress

import numpy as np
import pytest
import tvm
from tvm import relax, s_tir, tirx

import bridge
from bridge.common import ops
from tests.backends import programs
from tests.backends.programs import create_weight
from tests.backends.relax.test_checks import PIPELINES
from tests.helpers.arrays import assert_outputs_close
from tests.helpers.modules import build_module, run_module, sample_normal


def inline_blocks(program):
    """Inline the stages of each fused kernel, as tuning does."""
    for name, build_graph in program.functions_items():
        if isinstance(build_graph, tirx.PrimFunc):
            schedule = s_tir.Schedule(build_graph)
            for block in schedule.get_child_blocks(schedule.get_sblock("root")):
                with suppress(s_tir.ScheduleError):
                    schedule.compute_inline(block)
            program[name] = schedule.mod["main"]
    return program


def compile_optimized(module, schedule=lambda program: program):
    program = schedule(PIPELINES["optimized"](bridge.to_relax(module)))
    main = relax.VirtualMachine(tvm.compile(program, "llvm"), tvm.cpu())["main"]

    def run_main(inputs):
        results = main(*map(tvm.runtime.tensor, inputs.values()))
        return {name: result.numpy() for name, result in zip(module.outputs, results)}

    return run_main


def assert_matches_interpreter(model, module, **inputs):
    for actual, expected in zip(model(inputs).values(), run_module(module, **inputs), strict=True):
        assert_outputs_close(actual, expected, atol=1e-5, rtol=1e-7)


def test_fusion_preserves_nan_and_rounding():
    def build_graph(x, y):
        return [ops.ne(x, x), ~(x < y), ~(x <= y), (x + y) - y, (x + 1e8) - 1e8]

    values = [np.nan, np.inf, 0, 1.25, 1e20]
    x, y = np.array(list(itertools.product(values, values)), "float32").T.copy()
    module = build_module(build_graph, x="float32[n]", y="float32[n]")
    assert_matches_interpreter(compile_optimized(module, inline_blocks), module, x=x, y=y)


@pytest.mark.parametrize("name", ["random_numbers", "control_flow"])
def test_random_draws_stay_distinct_and_loops_still_build(name):
    programs.check_function(name, compile_optimized(programs.build_program(name)))


@pytest.mark.parametrize("compiler", [compile_optimized, lambda m: bridge.compile(m, "tvm")])
@pytest.mark.parametrize(("length", "values"), [("n", [0, 2, 7]), ("2", [2])])
def test_windows_over_short_and_empty_axes(compiler, length, values):
    def build_graph(x):
        window_attributes = {"window": (3,), "strides": (3,), "dilations": (1,)}
        return [
            result
            for padding in (((0, 0),), "same_upper")
            for result in (
                ops.conv(
                    x, create_weight(3, 2, 3), create_weight(3), strides=(3,), padding=padding
                ),
                ops.window_reduce(x, "max", **window_attributes, padding=padding),
                ops.window_reduce(x, "sum", **window_attributes, padding=padding) + 1,
            )
        ]

    module = build_module(build_graph, x=f"float32[1, 2, {length}]")
    model = compiler(module)
    for value in values:
        assert_matches_interpreter(model, module, x=sample_normal(1, 2, value))


@pytest.mark.parametrize("compiler", [compile_optimized, lambda m: bridge.compile(m, "tvm")])
def test_copies_along_a_dimension_that_is_a_sum(compiler):
    def build_graph(x):
        padded = ops.pad(x, [(0, 0), (0, 0), (1, 1)])
        return [padded, ops.transpose(padded, (1, 0, 2)), ops.slice_axis(padded, 1, 0, 1)]

    module = build_module(build_graph, x="float32[4, 6, n]")
    assert_matches_interpreter(compiler(module), module, x=sample_normal(4, 6, 3))
