"""ONNX's node tests with dynamic dimensions and at older opsets, which onnx_suite.py omits."""

import copy
import re
import warnings

import numpy as np
import onnx
import pytest
from onnx.backend.test.case.node import collect_testcases

from bridge.common.errors import NotConstantError
from bridge.onnx import backend
from bridge.onnx.registry import get_operator_name, registry
from tests.helpers.arrays import assert_outputs_close
from tests.onnx.harness import (
    IR_VERSION,
    load,
    make_oracle,
    run,
    select_tolerances,
)
from tools.onnx_suite import BFLOAT16_RTOL, RANDOM, to_arrays

# ONNX Runtime and the specification disagree on these, so they are rejected.
DISPUTED = r"dilations_large_count_include_pad_is_1_ceil_mode_is_True|pool_1d_dilations_same"
NOT_DYNAMIC = re.compile(
    rf"{DISPUTED}|string|causal_conv|loop1[36]_seq|identity_(sequence|opt)|sequence_insert"
)
# ONNX Runtime departs from these, or ignores what their older versions lack.
NOT_OLDER = re.compile(rf"{DISPUTED}|string|FLOAT8|dft|mvn_zero|onehot_(neg|out)|_mean")


@pytest.fixture(scope="module")
def cases():
    """The cases that consist of one supported node."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        all_cases = collect_testcases()
    single_node_cases = [case for case in all_cases if len(case.model.graph.node) == 1]
    nodes = [case.model.graph.node[0] for case in single_node_cases]
    names = [get_operator_name(node.domain, node.op_type) for node in nodes]
    return [
        case
        for case, name in zip(single_node_cases, names)
        if name not in registry.unsupported_hints
    ]


def get_feed(case):
    return dict(
        zip([value.name for value in case.model.graph.input], to_arrays(case.data_sets[0][0]))
    )


def run_with_dynamic_dims(case):
    model, feed = copy.deepcopy(case.model), get_feed(case)
    for value in model.graph.input:
        for axis, dim in enumerate(value.type.tensor_type.shape.dim[:-1]):
            dim.dim_param = f"{value.name}{axis}"
    constants = {}
    while True:
        try:
            module = load(model, constants=constants)
            return run(module, {name: feed[name] for name in module.inputs})
        except NotConstantError as error:
            assert not constants.keys() >= set(error.inputs), case.name
            constants |= {name: feed[name] for name in error.inputs}


def test_with_dynamic_leading_dimensions(cases, subtests):
    selected_cases = [case for case in cases if not NOT_DYNAMIC.search(case.name)]
    assert len(selected_cases) > 1000
    for case in selected_cases:
        with subtests.test(case.name):
            outputs = zip(run_with_dynamic_dims(case), to_arrays(case.data_sets[0][1]), strict=True)
            for actual, expected in outputs:
                if RANDOM.match(case.name):  # only the dtype and the shape are defined
                    actual, expected = np.zeros_like(actual), np.zeros_like(expected)
                is_bfloat16 = isinstance(expected, np.ndarray) and expected.dtype.name == "bfloat16"
                rtol = max(case.rtol, BFLOAT16_RTOL) if is_bfloat16 else case.rtol
                assert_outputs_close(actual, expected, rtol=rtol, atol=case.atol)


def iterate_older_versions(case):
    """Yield the case at each earlier operator version, with ONNX Runtime's outputs."""
    op, opset = case.model.graph.node[0].op_type, case.model.opset_import[0].version
    while onnx.defs.has(op, opset):
        opset = onnx.defs.get_schema(op, opset).since_version - 1
        if not onnx.defs.has(op, opset):
            return
        model = copy.deepcopy(case.model)
        model.opset_import[0].version, model.ir_version = opset, IR_VERSION
        try:
            onnx.checker.check_model(model)
            expected = make_oracle(model)(get_feed(case))
        except Exception:  # the old version lacks an attribute, a type or a kernel
            continue
        yield model, expected


def test_at_older_opsets_against_onnxruntime(cases, subtests):
    comparison_count = 0
    for case in cases:
        if not NOT_OLDER.search(case.name) and not RANDOM.match(case.name):
            for model, expected in iterate_older_versions(case):
                with subtests.test(case.name, opset=model.opset_import[0].version):
                    actual = list(backend.run_model(model, get_feed(case)))
                    assert_outputs_close(actual, expected, **select_tolerances(expected, rtol=1e-3))
                comparison_count += 1
    assert comparison_count > 1000
