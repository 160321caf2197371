"""Every operator against TensorFlow, with dynamic and with static shapes."""

import pytest
import tensorflow as tf

import bridge
from bridge.common.ir.verifier import verify_module
from tests.tf.ops.case_index import CASES
from tests.tf.ops.cases import (
    BACKENDS,
    Graph,
    check_case_results,
    has_data_dependent_dims,
    skip_if_absent,
)

# Operators with data-dependent result shapes.
DATA_DEPENDENT_OPS = (
    *("CTCGreedyDecoder", "DenseToDenseSetOperation", "DynamicPartition", "DynamicStitch"),
    *("ListDiff", "NonMaxSuppression", "ParallelDynamicStitch", "Ragged", "Range", "Segment"),
    *("Sparse", "Unique", "Where"),
)


@pytest.fixture(scope="module")
def graph_path(tmp_path_factory):
    """One file for all cases, which is faster than a directory for each."""
    return tmp_path_factory.mktemp("graphs") / "graph.pb"


def check_case(case, path, backends=BACKENDS):
    graph = Graph(case).write(path)
    # With static shapes the ONNX differs mainly for windows and slices, regardless of dtype.
    has_spatial_input = any(x.ndim > 2 and x.dtype == "float32" for x in graph.inputs.values())
    runs = ((False, backends), (True, backends if has_spatial_input else backends[:1]))
    if case.fails:
        with pytest.raises(tf.errors.OpError):
            graph.run_tensorflow()
        for static, selected_backends in runs:
            for backend in selected_backends:
                with pytest.raises(bridge.BridgeError):
                    graph.run(graph.load(static=static), backend)
        return
    expected = graph.run_tensorflow()
    for static, selected_backends in runs:
        module = graph.load(static=static)
        verify_module(module)
        assert (
            graph.has_dim_inputs
            or case.op.startswith(DATA_DEPENDENT_OPS)
            or not has_data_dependent_dims(module)
        )
        for backend in selected_backends:
            check_case_results(case, graph.run(module, backend), expected)


@pytest.mark.parametrize(
    "case",
    [
        pytest.param(case, id=f"{op}-{index}")
        for op in sorted(CASES)
        for index, case in enumerate(CASES[op])
    ],
)
def test_operator_matches_tensorflow(case, graph_path):
    skip_if_absent(case.op)
    check_case(case, graph_path)
