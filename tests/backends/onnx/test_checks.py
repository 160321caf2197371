"""A written file fails on a default ONNX Runtime session wherever `compile` rejects the inputs."""

import numpy as np
import pytest

import bridge
from bridge.common import ops
from bridge.common.ir import dtypes
from bridge.common.ir.constraints import assume_size, require
from bridge.common.ir.dtypes import FLOAT32, INT64
from tests.backends.onnx.files import (
    assert_matches_interpreter,
    count_operators,
    generate_inputs,
    load_default_session,
    write_checked_model,
)
from tests.backends.programs import create_weight
from tests.helpers.modules import build_module


def assert_positive(x):
    ops.assert_(x > 0, "x must be positive.")
    return x


def check_other_input(x, y):
    assert_positive(x)
    return -y


def check_with_constant_output(x):
    assert_positive(x)
    return ops.constant([7], INT64)


def check_in_unused_loop(x):
    def run_iteration(counter, remaining):
        return ops.LoopBodyResult([assert_positive(remaining) - 1])

    ops.loop(run_iteration, [x], count=2)
    return -x


def check_in_branch_without_results(x):
    def reject():
        ops.assert_(ops.constant(False), "x must be positive.")
        return []

    ops.cond(ops.reduce(x > 0, "all"), list, reject)
    return -x


def check_in_branch_in_loop(x):
    def run_iteration(counter, total):
        (item,) = ops.cond(counter > 0, lambda: [assert_positive(x)], lambda: [x])
        return ops.LoopBodyResult([total + item], [item])

    return ops.loop(run_iteration, [x], count=3)


def check_before_unbounded_loop(x):
    """Without the check, the loop never ends for a negative `x`."""
    step_size = ops.reduce(assert_positive(x), "min")

    def run_iteration(counter, total):
        return ops.LoopBodyResult([total + step_size], condition=total < 10)

    return assert_positive(ops.loop(run_iteration, [ops.scalar(0, FLOAT32)])[0])


def check_before_allocation(x):
    """Without the check, a negative `x` allocates petabytes."""
    count = ops.cast(ops.reduce(ops.select(assert_positive(x) < 0, 1e15, x), "max"), INT64)
    return assert_positive(ops.reduce(ops.iota(ops.size_of(count), FLOAT32), "sum"))


PROGRAMS = {
    "input": lambda x: -assert_positive(x),
    "output": lambda x: assert_positive(x * 2),
    "reshape": lambda x: -ops.reshape(assert_positive(x), (1, 2)),
    "matmul": lambda x: ops.dense(
        ops.expand_dims(assert_positive(x), (0, 1)), create_weight(2, 3), create_weight(3)
    ),
    "shape_only": lambda x: ops.shape_of(assert_positive(x)),
    "constant_output": check_with_constant_output,
    "unused_loop": check_in_unused_loop,
    "branch_without_results": check_in_branch_without_results,
    "branch_in_loop": check_in_branch_in_loop,
    "unbounded_loop": check_before_unbounded_loop,
    "allocation": check_before_allocation,
}
VALID, INVALID = {"x": np.float32([3, 4])}, {"x": np.float32([3, -4])}


@pytest.mark.parametrize(("opset", "shape"), [(13, "[2]"), (21, "[2]"), (21, "[n]")])
@pytest.mark.parametrize("name", PROGRAMS)
def test_an_assertion_fails_with_its_message_also_after_a_round_trip(name, opset, shape, tmp_path):
    module = source = build_module(PROGRAMS[name], x=f"float32{shape}")
    for directory in (tmp_path / "first", tmp_path / "second"):
        directory.mkdir()
        path = write_checked_model(module, directory, opset=opset)
        assert_matches_interpreter(source, path, [VALID])
        with pytest.raises(Exception, match=r"Check failed: .*x must be positive"):
            load_default_session(path)(INVALID)
        module = bridge.load(path)
        assert_matches_interpreter(module, path, [VALID])
        with pytest.raises(bridge.BridgeError, match="x must be positive"):
            bridge.compile(module)(INVALID)


def test_a_check_needs_no_output_that_depends_on_its_operand(tmp_path):
    path = write_checked_model(
        build_module(check_other_input, x="float32[n]", y="float32[m]"), tmp_path
    )
    with pytest.raises(Exception, match="x must be positive"):
        load_default_session(path)({**INVALID, "y": np.float32([])})


@pytest.mark.parametrize(
    "create_output",
    [
        lambda x: ops.sequence([ops.constant([1], FLOAT32)], FLOAT32),
        lambda x: ops.constant(np.ones(2, dtypes.parse_dtype("bfloat16"))),
        lambda x: ops.scalar(1, FLOAT32),
        lambda x: x,
    ],
)
def test_a_check_runs_for_any_output_type(create_output, tmp_path):
    module = build_module(lambda x: create_output(assert_positive(x)), x="float32[n]")
    if module.graph.results == module.graph.parameters:
        module = module._replace(output_names=("x",))
    with pytest.raises(Exception, match="x must be positive"):
        load_default_session(write_checked_model(module, tmp_path))(INVALID)


@pytest.mark.parametrize("opset", [13, 21])
@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        (((2, 3), (1, 3), (2,), ()), r"inputs 'x' and 'y' must have the same shape \[batch, seq\]"),
        (((2, 3), (2, 3), (1,), ()), "dimension batch must be equal in axis 0 of input 'x' and"),
        (((2, 5), (2, 5), (2,), ()), "dimension seq must be at most 4"),
        (((2, 3), (2, 3), (2,), (1,)), "input 'scale' must have rank 0"),
        (((2, 3), (2, 3), (2,), (0,)), "input 'scale' must have rank 0"),
        (((3, 3), (3, 3), (3,), ()), "the batch must be even"),
    ],
)
def test_input_shapes_are_checked(shapes, message, opset, tmp_path):
    def combine(x, y, offsets, scale):
        require(x.shape[0] % 2, "==", 0, "the batch must be even")
        return (x + y + ops.expand_dims(offsets, 1)) * scale

    matrix = "float32[batch, seq]"
    types = {"x": matrix, "y": matrix, "offsets": "float32[batch]", "scale": "float32[]"}
    module = build_module(combine, bounds={"seq": 4}, **types)
    path = write_checked_model(module, tmp_path, opset=opset)
    assert_matches_interpreter(module, path, generate_inputs(module, (0, 2)))
    with pytest.raises(Exception, match=message):
        load_default_session(path)({name: np.ones(s, np.float32) for name, s in zip(types, shapes)})


@pytest.mark.parametrize("indexing", ["strict", "wrap"])
@pytest.mark.parametrize(
    "function",
    [
        lambda x, i, **mode: ops.gather(x, i, 1, **mode),
        lambda x, i, **mode: ops.gather(create_weight(3, 2), i, **mode),
        lambda x, i, **mode: ops.gather(x, ops.iota(i.shape[0]), **mode),
        lambda x, i, **mode: ops.gather_nd(x, i, **mode),
        lambda x, i, **mode: ops.gather_elements(x, i, axis=0, **mode),
        lambda x, i, **mode: ops.scatter_nd(
            x, i, ops.full(i.shape[:1], 1, FLOAT32), combine="add", **mode
        ),
        lambda x, i, **mode: ops.scatter_elements(
            x, i, ops.full(i.shape, 1, FLOAT32), axis=0, **mode
        ),
    ],
)
def test_indices_are_checked(function, indexing, tmp_path):
    module = build_module(
        lambda x, i: function(x, i, indexing=indexing), x="float32[a, b]", i="int32[n, 2]"
    )
    input_sets = [
        {"x": np.ones(shape, np.float32), "i": np.full((count, 2), index, np.int32)}
        for shape in [(3, 3), (0, 3), (3, 0)]
        for count in (0, 1, 4)
        for index in (0, 2, 3, -1, -3, -4, -(2**31), 2**31 - 1)
    ]
    assert_matches_interpreter(module, write_checked_model(module, tmp_path), input_sets)


@pytest.mark.parametrize("function", [ops.div, ops.rem])
def test_a_zero_divisor_is_rejected(function, tmp_path):
    run = load_default_session(
        write_checked_model(build_module(function, x="int64[n]", y="int64[n]"), tmp_path)
    )
    with pytest.raises(Exception, match=r"Check failed: .*zero"):
        run({"x": np.array([1, 2]), "y": np.array([1, 0])})


def test_checks_false_omits_the_checks_of_the_source(tmp_path):
    def gather_strictly(x, y):
        return ops.gather(assert_positive(x), y, indexing="strict")

    module = build_module(gather_strictly, bounds={"n": 4}, x="float32[n]", y="int64[n]")
    assert count_operators(write_checked_model(module, tmp_path, checks=False)) == {"Gather": 1}


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        ([9], [0], "x must be below 9"),
        ([1, 1, 1], [1, 1, 1], "x must be short"),
        ([1, 1], [1], "inputs 'x' and 'y' must have the same shape"),
    ],
)
def test_checks_false_keeps_the_assumptions_of_the_translation(x, y, message, tmp_path):
    def add(x, y):
        ops.assume(x < 9, "x must be below 9.")
        assume_size(x.shape[0], "<=", 2, "x must be short")
        return assert_positive(x) + y

    module = build_module(add, x="float32[n]", y="float32[n]")._replace(assumed_dims=frozenset("n"))
    run = load_default_session(write_checked_model(module, tmp_path, checks=False))
    assert run({"x": np.float32([-1]), "y": np.float32([3])})["out0"] == [2]
    with pytest.raises(Exception, match=f"Unsupported input: {message}"):
        run({"x": np.float32(x), "y": np.float32(y)})
