"""The module of `to_relax` fails on the stock VM wherever `compile` rejects the inputs."""

from functools import cache

import numpy as np
import pytest
import tvm
from tvm import relax

import bridge
from bridge.common import ops
from bridge.common.errors import SourceLocation
from bridge.common.ir.builder import get_builder
from bridge.common.ir.dtypes import FLOAT32
from tests.helpers.arrays import assert_outputs_close
from tests.helpers.modules import build_module

PIPELINES = {
    "none": lambda module: module,
    "optimized": tvm.transform.Sequential(
        [
            relax.transform.CanonicalizeBindings(),
            relax.transform.EliminateCommonSubexpr(),
            relax.transform.DeadCodeElimination(),
            relax.get_pipeline("zero"),
            relax.transform.DeadCodeElimination(),
        ]
    ),
}


def compile_on_stock_vm(module, pipeline="optimized", **options):
    program = PIPELINES[pipeline](bridge.to_relax(module, **options))
    assert relax.analysis.check_well_formed(program)
    main = relax.VirtualMachine(tvm.compile(program, "llvm"), tvm.cpu())["main"]
    return lambda inputs: main(*map(tvm.runtime.tensor, inputs.values())).numpy()


def check_values(x, index):
    ops.assert_(x > 0, "x must be positive")
    get_builder().source = SourceLocation("embedding", "Gather")
    return ops.gather(x, index, indexing="strict") + ops.gather(x * x, index, indexing="wrap")


def check_in_regions(x, index):
    """Neither the branch nor the loop has a result."""

    def check_branch():
        ops.assert_(x < 100, "x is too large")
        return []

    def check_step(counter):
        ops.assert_(counter < 3, "too many iterations")
        return ops.LoopBodyResult([], [])

    ops.cond(index > 0, check_branch, list)
    ops.loop(check_step, [], count=ops.size_of(index))
    return x


def check_dimensions(x, index):
    ops.require(2, "<=", x.shape[0], "x is too short")
    ops.require(ops.nonzero(x > 5).shape[0], "<=", 1, "too many outliers")
    ops.require(ops.size_of(index), "<=", x.shape[0], "index exceeds the length")
    return -x


def check_divisor(x, index):
    return ops.div(ops.cast(x, index.dtype), index)


def check_sequence_index(x, index):
    return ops.sequence_at(ops.sequence([x, -x], FLOAT32), index)


# For each function: x, index, and the expected message or None.
CASES = {
    check_values: [
        ([1, 2], 1, None),
        ([1, 0], 1, "x must be positive"),
        ([1, 2], -1, "embedding.*out of range"),
        ([], 0, "out of range"),
    ],
    check_in_regions: [
        ([200], 0, None),
        ([1], 3, None),
        ([200], 1, "x is too large"),
        ([1], 4, "too many iterations"),
    ],
    check_dimensions: [
        ([1, 9], 2, None),
        ([1], 0, "x is too short"),
        ([1] * 5, 0, "outside its bounds"),
        ([9, 9], 0, "too many outliers"),
        ([1, 9], 3, "index exceeds the length"),
    ],
    check_divisor: [([6], 2, None), ([6], 0, "zero")],
    check_sequence_index: [([1], -1, None), ([1], 2, "outside its sequence")],
}


def create_inputs(x, index):
    return {"x": np.array(x, "float32"), "index": np.array(index, "int64")}


@cache
def compile_case(function, pipeline):
    """Return the stock VM's function and the interpreter's."""
    module = build_module(function, {"n": 4}, x="float32[n]", index="int64[]")
    return compile_on_stock_vm(module, pipeline), bridge.compile(module)


@pytest.mark.parametrize("pipeline", PIPELINES)
@pytest.mark.parametrize(
    ("function", "x", "index", "message"),
    [(function, *case) for function, cases in CASES.items() for case in cases],
)
def test_stock_vm_enforces_checks(function, x, index, message, pipeline):
    main, reference = compile_case(function, pipeline)
    inputs = create_inputs(x, index)
    if message is None:
        assert_outputs_close(main(inputs), reference(inputs)["out0"], rtol=0, atol=0)
        return
    with pytest.raises(bridge.BridgeError):
        reference(inputs)
    with pytest.raises(Exception, match=message):
        main(inputs)


@pytest.fixture(scope="module")
def run_without_checks():
    def build_graph(x, index, unused):
        ops.assume(index < 10, "index must be below 10")
        ops.assume_size(ops.nonzero(x > 5).shape[0], "<=", 1, "too many outliers")
        return check_values(x, index)

    module = build_module(build_graph, x="float32[n]", index="int64[]", unused="float32[n]")
    main = compile_on_stock_vm(module._replace(assumed_dims=frozenset("n")), checks=False)
    return lambda x, index: main(create_inputs(x, index) | {"unused": np.zeros(2, "float32")})


def test_checks_false_omits_source_checks(run_without_checks):
    assert run_without_checks([0, 2], 7) == 6


@pytest.mark.parametrize(
    ("x", "index", "message"),
    [
        ([1, 2], 10, "index must be below 10"),
        ([9, 9], 0, "too many outliers"),
        ([1, 2, 3], 0, "match_cast"),
    ],
)
def test_checks_false_keeps_assumptions_and_shared_dims(run_without_checks, x, index, message):
    with pytest.raises(Exception, match=message):
        run_without_checks(x, index)


def test_main_is_pure_without_checks():
    module = build_module(check_values, x="float32[n]", index="int64[]")
    assert bridge.to_relax(module, checks=False)["main"].is_pure
    assert not bridge.to_relax(module)["main"].is_pure
