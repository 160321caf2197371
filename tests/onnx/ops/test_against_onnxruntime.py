"""Operators against ONNX Runtime, loaded once with dynamic dimensions and run at two shapes."""

import pytest

from tests.onnx.cases import DIM_VALUES
from tests.onnx.harness import (
    assert_matches_onnxruntime,
)
from tests.onnx.ops.tables import images, layers, legacy, microsoft, tensors

CASES = [case for table in (images, layers, legacy, microsoft, tensors) for case in table.CASES]


@pytest.mark.parametrize("case", CASES, ids=str)
def test_operator(case):
    feeds = [case.make_feed(dim_values) for dim_values in DIM_VALUES]
    assert_matches_onnxruntime(
        case.build_model(), *feeds, equivalent=case.equivalent and case.equivalent.build_model()
    )
