"""Models that live MXNet exports and evaluates: control flow, unknown dimensions, sparse files."""

import json
import subprocess
from pathlib import Path

import numpy as np
import pytest

import bridge
from tests.helpers.modules import list_op_names
from tests.mxnet.ops.harness import BACKENDS, MXNET_PYTHON
from tools import check_cases

MODELS = [
    *(
        "foreach",
        "nested",
        "while",
        "while-without-items",
        "cond",
        "skipped-branch",
        "skipped-loop",
    ),
    *("unrolled", "fused-unknown-batch", "lstm-lengths", "lstm-clip"),
    *("channels-last-convolution", "channels-last-deconvolution", "rrelu", "repeated-names"),
    *("unread-label", "sparse", "version-0.8", "numpy-scalars", "numpy-foreach"),
]


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    assert MXNET_PYTHON.exists(), f"{MXNET_PYTHON} is missing; run `make test` or set MXNET_PYTHON"
    directory = tmp_path_factory.mktemp("models")
    command = [MXNET_PYTHON, Path(__file__).with_name("live_models.py"), directory]
    process = subprocess.run(command, capture_output=True, text=True)
    assert sorted(path.name for path in directory.iterdir()) == sorted(MODELS), process.stderr
    return directory


def read_load_options(case):
    return json.loads((case / "case.json").read_text())["load"]


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("name", MODELS)
def test_model_matches_mxnet(cases, name, backend):
    assert check_cases.run_case(cases / name, backend) == ("right", "")


@pytest.mark.parametrize("name, op", [("foreach", "loop"), ("while", "loop"), ("cond", "if")])
def test_control_flow_stays_a_region(cases, name, op):
    assert (
        list_op_names(bridge.load(cases / name, **read_load_options(cases / name))).count(op) == 1
    )


def test_weight_that_only_a_loop_reads_is_required(cases, tmp_path):
    text = (cases / "while/model-symbol.json").read_text().replace("step_", "step.")
    (tmp_path / "model-symbol.json").write_text(text)
    with pytest.raises(bridge.BridgeError, match=r"needs weights such as 'step\.weight'"):
        bridge.load(tmp_path, **read_load_options(cases / "while"))


@pytest.mark.parametrize("name", ["repeated-names", "sparse", "numpy-scalars"])
def test_verify_runs_mxnet(cases, name):
    report = bridge.verify(cases / name, python=MXNET_PYTHON, **read_load_options(cases / name))
    assert report, report.summary


def test_verify_needs_no_label(cases):
    case = cases / "unread-label"
    report = bridge.verify(case, python=MXNET_PYTHON, **read_load_options(case))
    assert report, report.summary


def test_verify_follows_subgraph_boundaries(cases):
    options = {"inputs": ["bn_output"], "outputs": ["twice"], "shapes": {"bn_output": ["n", 3]}}
    report = bridge.verify(cases / "version-0.8", python=MXNET_PYTHON, **options)
    assert report, report.summary


def test_verify_follows_constants(cases):
    options = {"shapes": {"data": ["n", 4]}, "constants": {"limit": np.array([50])}}
    report = bridge.verify(cases / "while-without-items", python=MXNET_PYTHON, **options)
    assert report, report.summary


def test_foreach_of_zero_steps_is_rejected(cases):
    case = cases / "numpy-foreach"
    run = bridge.compile(bridge.load(case, **read_load_options(case)), "numpy")
    with pytest.raises(bridge.BridgeError, match="zero steps"):
        run({"data": np.zeros((0, 2), "float32")})
