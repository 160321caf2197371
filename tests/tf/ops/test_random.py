"""Random operators draw from the same distributions as TensorFlow's."""

import numpy as np
import pytest
from scipy import stats

import bridge
from tests.helpers.arrays import assert_outputs_close
from tests.tf.ops.cases import BACKENDS, Graph
from tests.tf.ops.tables.sampling import CASES, CROPS

SIGNIFICANCE_LEVEL = 1e-9  # the probability that a correct operator fails one comparison


def assert_same_distribution(actual, expected):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    samples = (x.ravel().astype(np.float64) for x in (actual, expected))
    assert stats.ks_2samp(*samples, method="asymp").pvalue > SIGNIFICANCE_LEVEL


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.op)
def test_distribution(case, backend, tmp_path):
    graph = Graph(case).write(tmp_path / "graph.pb")
    run = bridge.compile(graph.load(), backend)
    (first,), (second,) = (run(graph.inputs).values() for _ in range(2))
    (expected,) = graph.run_tensorflow()
    assert not np.array_equal(first, second)
    assert_same_distribution(first, expected)
    assert_same_distribution(first[: len(first) // 2 + 1], expected[: len(first) // 2 + 1])
    if case.op == "RandomShuffle":
        assert_outputs_close(first[np.argsort(first[:, 0])], case.operands[0], rtol=0, atol=0)


@pytest.mark.parametrize("case", CROPS, ids=lambda case: case.op)
def test_random_crops(case, tmp_path):
    graph = Graph(case).write(tmp_path / "graph.pb")
    run = bridge.compile(graph.load())
    actual_runs = [run(graph.inputs).values() for _ in range(250)]
    expected_runs = [graph.run_tensorflow() for _ in range(250)]
    for actual, expected in zip(zip(*actual_runs), zip(*expected_runs), strict=True):
        for index in np.ndindex(actual[0].shape):
            assert_same_distribution(np.stack(actual)[:, *index], np.stack(expected)[:, *index])
