import pytest

from tests.mxnet.ops.harness import MXNET_PYTHON, OracleResults
from tests.mxnet.ops.table import CASES


@pytest.fixture(scope="session")
def oracle(request, tmp_path_factory):
    """MXNet's results for the cases of the selected tests."""
    assert MXNET_PYTHON.exists(), f"{MXNET_PYTHON} is missing; run `make test` or set MXNET_PYTHON"
    calls = [item.callspec.params for item in request.session.items if hasattr(item, "callspec")]
    selected = [call["mxnet_case"] for call in calls if "mxnet_case" in call]
    cases = dict.fromkeys([CASES["_copy"][0], *selected])  # the operator list needs one run
    return OracleResults(list(cases), tmp_path_factory.mktemp("mxnet"))
