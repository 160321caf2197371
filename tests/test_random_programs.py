"""A small sample of random programs against the live frameworks, and the generator's invariants."""

import json
from contextlib import closing

import numpy as np
import pytest

import bridge
from bridge.common.errors import InternalError
from tools.random_programs.adapters.onnx import DIALECT
from tools.random_programs.builder import ProgramBuilder
from tools.random_programs.checking import check_case, check_in_process
from tools.random_programs.conditioning import DiscardError
from tools.random_programs.generation import generate_program
from tools.random_programs.program import count_operators, format_program
from tools.random_programs.shrinking import shrink_case
from tools.random_programs.store import FRONTENDS, CaseStore
from tools.random_programs.worker import Worker, WorkerCrashError

PROGRAM_COUNT = 8  # for each frontend


@pytest.fixture(scope="module")
def checker():
    with closing(Worker()) as worker:
        yield worker


@pytest.fixture(scope="module", params=FRONTENDS)
def cases(request, tmp_path_factory):
    first_seed = FRONTENDS.index(request.param)
    with closing(CaseStore(request.param, tmp_path_factory.mktemp("programs"))) as store:
        return [store.get_case(first_seed + 3 * index) for index in range(PROGRAM_COUNT)]


@pytest.mark.parametrize("target", ["numpy", "onnx-file"])
def test_programs_match_the_framework(cases, checker, target):
    results = {case.name: check_case(checker, case, target) for case in cases}
    failures = {seed: result for seed, result in results.items() if result[0] != "right"}
    assert all(verdict == "rejected" for verdict, _ in failures.values()), failures
    assert len(failures) <= PROGRAM_COUNT // 4, failures


def test_program_matches_the_framework_on_a_compiler(cases, checker):
    case = min(cases, key=lambda case: (case / "program.txt").stat().st_size)
    target = {"tf": "vmfb-file", "mxnet": "tvm", "onnx": "xla"}[case.parent.name.split("-")[0]]
    assert check_case(checker, case, target) == ("right", "")


def test_programs_are_deterministic_and_bounded():
    programs = [generate_program(DIALECT, str(seed)) for seed in range(20)]
    assert format_program(generate_program(DIALECT, "0")) == format_program(programs[0])
    assert all(5 <= count_operators(program.statements) <= 40 for program in programs)
    arrays = [x for program in programs for runs in program.inputs.values() for x in runs]
    assert {0, 1} <= {dim for array in arrays for dim in array.shape}
    ops = {statement.op for program in programs for statement in program.statements}
    assert {"if", "loop", "scan"} <= ops


def test_discontinuity_needs_an_exact_operand():
    builder = ProgramBuilder(DIALECT, "0")
    x, three = builder.add_constant([0.5, 1, 2]), builder.add_scalar(3)
    assert builder.emit("floor", builder.emit("mul", x, three)).dtype == "float32"
    rounded = builder.emit("mul", builder.emit("div", x, three), three)
    with pytest.raises(DiscardError):
        builder.emit("floor", rounded)


def test_wrong_result_is_detected(tmp_path, checker):
    with closing(CaseStore("onnx", tmp_path)) as store:
        case = store.get_case(2)
    expected = dict(np.load(case / "expected-0.npz"))
    name = next(name for name, array in expected.items() if array.dtype == np.float32)
    np.savez(case / "expected-0.npz", **expected | {name: expected[name] * 1.001 + 0.001})
    assert check_case(checker, case, "numpy")[0] == "wrong"


def test_shrinking_isolates_the_failing_operator(tmp_path):
    class MatmulFaultChecker:
        def call_function(self, qualified_name, directory, target):
            has_fault = "= matmul(" in (directory / "program.txt").read_text()
            return ("wrong" if has_fault else "right"), ""

    with closing(CaseStore("onnx", tmp_path)) as store:
        case = next(
            case
            for case in map(store.get_case, range(100))
            if "region" not in (text := (case / "program.txt").read_text()) and "matmul" in text
        )
        smallest = shrink_case(store, MatmulFaultChecker(), case, "numpy")
    assert len(json.loads((smallest / "case.json").read_text())["values"]) == 1
    assert "= matmul(" in (smallest / "program.txt").read_text()


@pytest.mark.internal_error
@pytest.mark.parametrize("failing_input", ["inputs-0.npz", "invalid-0.npz"])
def test_internal_error_counts_as_a_crash(tmp_path, monkeypatch, failing_input):
    def run_model(inputs):
        if inputs["fails"]:
            raise InternalError("a bug")
        return {}

    monkeypatch.setattr(bridge, "load", lambda path: None)
    monkeypatch.setattr(bridge, "compile", lambda module, backend: run_model)
    (tmp_path / "case.json").write_text(json.dumps({"model": "model.onnx"}))
    np.savez(tmp_path / "expected-0.npz")
    for name in ("inputs-0.npz", "invalid-0.npz"):
        np.savez(tmp_path / name, fails=name == failing_input)
    assert check_in_process(str(tmp_path), "numpy") == ("crashed", "a bug")


def test_worker_restarts_after_a_crash():
    with closing(Worker()) as worker:
        with pytest.raises(WorkerCrashError, match="status 3"):
            worker.call_function("os._exit", status=3)
        assert worker.call_function("os.getpid") > 0
