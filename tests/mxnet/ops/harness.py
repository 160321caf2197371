"""Gets MXNet's results for all cases from one subprocess, and compares the converted models'."""

import contextlib
import json
import os
import pickle
import subprocess
from pathlib import Path

import numpy as np
import pytest

import bridge
from bridge.common.ir.verifier import verify_module
from tests.helpers.arrays import assert_outputs_close

ROOT = Path(__file__).parents[3]
MXNET_PYTHON = Path(os.environ.get("MXNET_PYTHON", ROOT / ".venv-mxnet/bin/python"))
BACKENDS = ("numpy", "onnxruntime")


class OracleResults:
    """For each case, the symbol that MXNet saved, and its outputs or its error message."""

    def __init__(self, cases, directory):
        self.directory, self.indices = directory, {case: i for i, case in enumerate(cases)}
        requests = [_make_request(case) for case in cases]
        (directory / "cases.pickle").write_bytes(pickle.dumps(requests, protocol=4))
        self.results, start = {}, 0
        while start < len(cases):
            command = [MXNET_PYTHON, Path(__file__).with_name("oracle.py"), directory, str(start)]
            process = subprocess.run(command, capture_output=True, text=True, timeout=600)
            assert (directory / str(start)).exists(), process.stderr
            with open(directory / "results.pickle", "rb") as file, contextlib.suppress(EOFError):
                while True:
                    self.results.update([pickle.load(file)])
            self.results[len(self.results)] = f"MXNet crashed: {process.stderr[-300:]}"
            start = len(self.results)
        self.operators = json.loads((directory / "operators.json").read_text())

    def get_symbol_path(self, case):
        return self.directory / str(self.indices[case]) / "model-symbol.json"

    def get_expected(self, case):
        result = self.results[self.indices[case]]
        if isinstance(result, str):
            return result
        return {n: np.frombuffer(data, t).reshape(shape) for n, (t, shape, data) in result.items()}


def _make_request(case):
    operands = case.named_operands
    return {
        "op": case.op,
        "attributes": case.attributes,
        "np_shape": case.np_shape,
        "arrays": {
            n: (o.array.dtype.name, o.array.shape, o.array.tobytes()) for n, o in operands.items()
        },
        "weights": [name for name, operand in operands.items() if operand.role == "weight"],
    }


def load_case(case, path, *, is_dynamic):
    """With `is_dynamic`, each dimension above 1 is a distinct symbol."""
    inputs = {name: o for name, o in case.named_operands.items() if o.role != "weight"}
    shapes = {
        name: [
            f"{name}_{axis}" if is_dynamic and operand.role == "input" and dim > 1 else dim
            for axis, dim in enumerate(operand.array.shape)
        ]
        for name, operand in inputs.items()
    }
    dtypes = {name: operand.array.dtype.name for name, operand in inputs.items()}
    module = bridge.load(path, shapes=shapes, dtypes=dtypes)
    verify_module(module)
    return module


def run_case(case, module, backend):
    operands = case.named_operands
    return bridge.compile(module, backend)({name: operands[name].array for name in module.inputs})


def check_outputs(case, actual, expected):
    assert list(actual) == list(expected)
    for name, array in expected.items():
        if case.random:
            _assert_same_distribution(actual[name], array)
        else:
            tolerance = max(case.tolerance, 4e-3 * (array.dtype == np.float16))
            assert_outputs_close(actual[name], array, rtol=tolerance, atol=tolerance, label=name)


def _assert_same_distribution(actual, expected):
    """The Kolmogorov-Smirnov test on each row, with a false positive rate of about 1e-9."""
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    for rows in zip(np.atleast_2d(actual), np.atleast_2d(expected)):
        a, b = (np.sort(row.ravel()).round(4) for row in rows)
        pooled = np.concatenate([a, b])
        distance = np.abs(a.searchsorted(pooled, "right") - b.searchsorted(pooled, "right")).max()
        assert distance <= 4.7 * np.sqrt(len(a))


def check_case(case, oracle, backends=BACKENDS):
    expected, path = oracle.get_expected(case), oracle.get_symbol_path(case)
    assert isinstance(expected, str) == case.fails, f"MXNet returned {expected}"
    assert path.exists(), f"MXNet cannot write the symbol: {expected}"
    for is_dynamic in (False, True)[: 1 + case.symbolic]:
        if case.fails:
            for backend in backends:
                with pytest.raises(bridge.BridgeError):
                    run_case(case, load_case(case, path, is_dynamic=is_dynamic), backend)
            continue
        module = load_case(case, path, is_dynamic=is_dynamic)
        for backend in backends:
            try:
                check_outputs(case, run_case(case, module, backend), expected)
            except Exception as error:
                error.add_note(f"{backend=}, {is_dynamic=}")
                raise


def check_alias(case, oracle, alias):
    """Check `case` with its operator renamed to `alias` in the symbol file."""
    path = oracle.get_symbol_path(case)
    original = path.read_text()
    document = json.loads(original)
    document["nodes"][-1]["op"] = alias
    path.write_text(json.dumps(document))
    try:
        module = load_case(case, path, is_dynamic=False)
        check_outputs(case, run_case(case, module, "numpy"), oracle.get_expected(case))
    finally:
        path.write_text(original)
