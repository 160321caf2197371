"""Every operator against live MXNet, under all its names, with static and dynamic dimensions."""

import pytest

from tests.mxnet.ops.harness import check_alias, check_case
from tests.mxnet.ops.table import CASES


@pytest.mark.parametrize("mxnet_case", [c for op in sorted(CASES) for c in CASES[op]], ids=str)
def test_operator_matches_mxnet(mxnet_case, oracle):
    check_case(mxnet_case, oracle)


@pytest.mark.parametrize("mxnet_case", [CASES[op][0] for op in sorted(CASES)], ids=sorted(CASES))
def test_aliases_match_mxnet(mxnet_case, oracle, subtests):
    canonical_name = oracle.operators[mxnet_case.op]["name"]
    for alias, signature in oracle.operators.items():
        if signature["name"] == canonical_name != alias:
            with subtests.test(alias):
                check_alias(mxnet_case, oracle, alias)
