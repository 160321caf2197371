"""Written files keep the checks of `compile`: IREE raises, and plain StableHLO poisons outputs."""

import iree.runtime
import numpy as np
import pytest

import bridge
from bridge.backends.stablehlo.runtime import xla
from bridge.common import ops
from bridge.common.ir.dtypes import BOOL, COMPLEX64, FLOAT16, INT32, UINT8
from bridge.common.options import TargetOptions
from tests.helpers.arrays import assert_outputs_close
from tests.helpers.modules import build_module

VALID_INPUTS = {
    "x": np.array([1, 2, 3], np.float32),
    "y": np.array([4, 5, 6], np.float32),
    "ids": np.array([0, 2]),
    "divisor": np.array(2),
    "matrix": np.eye(2, dtype=np.float32),
}
# The inputs that replace valid ones, and the expected message.
FAILURES = [
    ({"ids": [-1, 0]}, "index is out of range"),
    ({"ids": [0, 3]}, "index is out of range"),
    ({"divisor": 0}, "the divisor is zero"),
    ({"matrix": [[1, 2], [2, 4]]}, "the matrix is singular"),
    ({"x": [1, -1, 3]}, "x is negative in the loop"),
    ({"y": [101, 5, 6]}, "y is too large in the branch"),
    ({"y": [4, 5, 7.5]}, "y is not supported"),
    ({"ids": [0, 0, 0]}, "ids must have an even length"),
    ({"x": np.ones(5), "y": np.ones(5)}, "n must be at most 4"),
    ({"y": [1]}, "differ in n"),
    ({"y": [1] * 4}, "differ in n"),
]


def compute_with_checks(x, y, ids, divisor, matrix):
    def run_step(counter, total):
        element = ops.item(x, 0, ops.size_of(counter))
        ops.assert_(element >= 0, "x is negative in the loop")
        return ops.LoopBodyResult([total + element])

    def check_limit():
        ops.assert_(y < 100, "y is too large in the branch")
        return []

    ops.require(ids.shape[0] % 2, "==", 0, "ids must have an even length")
    ops.assume(ops.ne(y, 7.5), "y is not supported")
    ops.assert_(ops.ne(divisor, 0), "the divisor is zero")
    ops.cond(divisor > 1, check_limit, list)
    (total,) = ops.loop(run_step, [ops.scalar(0, x.dtype)], count=x.shape[0])
    selected = ops.gather(x, ids, indexing="strict")
    inverse, pivots = ops.solve(matrix, ops.identity_matrix(2, matrix.dtype))
    ops.assert_(ops.ne(pivots, 0), "the matrix is singular")
    return [selected + total, ids / divisor, inverse, y > x]


@pytest.fixture(scope="module")
def checked_module():
    types = {"ids": "int64[k]", "divisor": "int64[]", "matrix": "float32[2, 2]"}
    return build_module(compute_with_checks, {"n": 4}, x="float32[n]", y="float32[n]", **types)


def create_inputs(replacements):
    return {
        name: np.array(replacements.get(name, array), array.dtype)
        for name, array in VALID_INPUTS.items()
    }


def load_vmfb(module, directory, **options):
    """Return the written module on the stock runtime."""
    bridge.save(module, directory / "model.vmfb", **options)
    contents = (directory / "model.vmfb").read_bytes()
    return iree.runtime.load_vm_flatbuffer(contents, driver="local-task")


def load_plain_file(module, directory, **options):
    bridge.save(module, directory / "model.mlir", **options)
    run = xla.load_file(directory / "model.mlir", module, TargetOptions())
    return lambda inputs: run([inputs[name] for name in module.input_names])


def assert_poisoned(outputs):
    for output in outputs:
        if output.dtype.kind in "fc":
            assert np.isnan(output).all()
        else:
            assert (output == (output.dtype != BOOL and np.iinfo(output.dtype).min)).all()


@pytest.fixture(scope="module")
def vmfb_main(checked_module, tmp_path_factory):
    return load_vmfb(checked_module, tmp_path_factory.mktemp("vmfb"))["main"]


@pytest.fixture(scope="module")
def run_plain_file(checked_module, tmp_path_factory):
    return load_plain_file(checked_module, tmp_path_factory.mktemp("plain"))


@pytest.mark.parametrize(("replacements", "message"), FAILURES)
def test_vmfb_raises_the_message_of_each_check(replacements, message, checked_module, vmfb_main):
    inputs = create_inputs(replacements)
    with pytest.raises(bridge.BridgeError):
        bridge.compile(checked_module)(inputs)
    with pytest.raises((RuntimeError, ValueError), match=message):
        vmfb_main(*inputs.values())


def test_vmfb_skips_the_check_in_a_branch_that_does_not_run(checked_module, vmfb_main):
    inputs = create_inputs({"divisor": 1, "y": [101, 5, 6]})
    actual = [output.to_host() for output in vmfb_main(*inputs.values())]
    expected = list(bridge.compile(checked_module)(inputs).values())
    assert_outputs_close(actual, expected, rtol=1e-7, atol=0)


@pytest.mark.parametrize("replacements", [replacements for replacements, _ in FAILURES])
def test_plain_file_poisons_every_output_for_each_check(replacements, run_plain_file):
    assert_poisoned(run_plain_file(create_inputs(replacements)))


def test_plain_file_does_not_poison_valid_inputs(checked_module, run_plain_file):
    expected = list(bridge.compile(checked_module)(VALID_INPUTS).values())
    assert_outputs_close(run_plain_file(VALID_INPUTS), expected, rtol=1e-7, atol=0)


def test_plain_file_poisons_inputs_that_differ_on_several_axes(tmp_path):
    run = load_plain_file(build_module(ops.add, x="float32[n, m]", y="float32[n, m]"), tmp_path)
    x = np.ones((2, 3), np.float32)
    assert_outputs_close(run({"x": x, "y": x}), [2 * x], rtol=0, atol=0)
    assert_poisoned(run({"x": x, "y": x.T.copy()}))


def test_plain_file_poisons_each_dtype(tmp_path):
    def convert(x):
        ops.assert_(x > 0, "x must be positive")
        casts = [ops.cast(x, dtype) for dtype in (BOOL, UINT8, INT32, FLOAT16)]
        return [*casts, ops.bitcast(x, COMPLEX64)]

    run = load_plain_file(build_module(convert, x="float32[2]"), tmp_path)
    assert_poisoned(run({"x": np.array([1, -1], np.float32)}))


def test_only_a_plain_file_with_checks_has_the_note(tmp_path):
    module = build_module(
        lambda x, i: ops.gather(x, i, indexing="strict"), x="float32[3]", i="int64[]"
    )
    assert "NaN" in bridge.save(module, tmp_path / "a.mlir").notes[0]
    assert not bridge.save(module, tmp_path / "b.mlir", checks=False).notes
    assert not bridge.save(module, tmp_path / "c.mlir", target="iree").notes


def test_checks_false_keeps_only_assumptions(tmp_path):
    def negate(x, y, z):
        ops.assert_(x > 0, "x must be positive")
        ops.assume(x < 9, "x is not supported")
        ops.assume_size(z.shape[0], "<=", 2, "z is too long")
        return [-x, -z]

    module = build_module(negate, x="float32[n]", y="float32[n]", z="float32[k]")
    module = module._replace(assumed_dims=frozenset("n"))
    main = load_vmfb(module, tmp_path, checks=False)["main"]
    run = load_plain_file(module, tmp_path, checks=False)
    inputs = dict.fromkeys("xyz", np.array([-1], np.float32))
    assert main(*inputs.values())[0].to_host().tolist() == run(inputs)[0].tolist() == [1]
    for name, values, message in [
        ("x", [9], "x is not supported"),
        ("y", [1, 1], "differ in n"),
        ("z", [1, 1, 1], "z is too long"),
    ]:
        invalid_inputs = inputs | {name: np.array(values, np.float32)}
        with pytest.raises((RuntimeError, ValueError), match=message):
            main(*invalid_inputs.values())
        assert_poisoned(run(invalid_inputs))


def test_vmfb_keeps_checks_on_dimensions_that_later_operations_rely_on(tmp_path):
    def multiply(x, y, z, repeat_count):
        (grown,) = ops.loop(
            lambda counter, rows: ops.LoopBodyResult([ops.concat([rows, rows], 0)]),
            [ops.full((1, 2), 1, x.dtype)],
            count=ops.size_of(repeat_count),
        )
        return [x @ y, ops.reshape(z, (-1,)), x @ grown]

    types = {"x": "float32[n, a]", "y": "float32[b, 2]", "z": "float32[n, 2]"}
    main = load_vmfb(build_module(multiply, **types, repeat_count="int64[]"), tmp_path)["main"]

    def call_main(y_length=2, z_length=3, repeat_count=1):
        shapes = [(3, 2), (y_length, 2), (z_length, 2)]
        return main(*(np.ones(shape, np.float32) for shape in shapes), np.array(repeat_count))

    assert_outputs_close(call_main()[2].to_host(), np.full((3, 2), 2, np.float32), rtol=0, atol=0)
    for arguments in ({"y_length": 1}, {"z_length": 2}, {"repeat_count": 2}):
        with pytest.raises((RuntimeError, ValueError), match=r"multiplied|differ in n"):
            call_main(**arguments)


def test_vmfb_stops_before_a_huge_allocation_or_an_endless_loop(tmp_path):
    def count_down(count, step):
        def run_step(counter, remainder):
            ops.assert_(step > 0, "step must be positive")
            return ops.LoopBodyResult([remainder - step], condition=remainder > 0)

        ops.assert_(count < 100, "count is too large")
        return [ops.iota(ops.size_of(count)), *ops.loop(run_step, [count], count=2**62)]

    main = load_vmfb(build_module(count_down, count="int64[]", step="int64[]"), tmp_path)["main"]
    for count, step, message in [(2**50, 1, "too large"), (5, 0, "must be positive")]:
        with pytest.raises((RuntimeError, ValueError), match=message):
            main(np.array(count), np.array(step))


@pytest.mark.parametrize("backend", ["iree", "xla"])
def test_an_index_into_an_empty_axis_is_rejected(backend):
    module = build_module(
        lambda x, i: ops.gather(x, i, indexing="wrap"), x="float32[n, 4000000]", i="int64[2]"
    )
    with pytest.raises(bridge.BridgeError, match="out of range"):
        bridge.compile(module, backend)({"x": np.ones((0, 4_000_000), np.float32), "i": [0, 1]})


def test_set_seed_selects_the_random_series_of_a_vmfb(tmp_path):
    module = build_module(lambda x: ops.random("uniform", x.shape, x.dtype), x="float32[8]")
    program, samples = load_vmfb(module, tmp_path), []
    for seed in (1, 2, 1):
        program["set_seed"](seed)
        samples.append(program["main"](np.zeros(8, np.float32)).to_host().tolist())
    assert samples[0] == samples[2]
    assert set(samples[0]).isdisjoint(samples[1])
