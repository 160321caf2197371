"""Each stored model, written as a file, gives the expected outputs on a default session."""

import json

import pytest

import bridge
from tests.backends.onnx.files import load_default_session, write_checked_model
from tests.helpers.arrays import assert_outputs_close
from tests.helpers.model_files import CASES, get_model_path, read_arrays

SPECS = {path.parent: json.loads(path.read_text()) for path in sorted(CASES.rglob("case.json"))}
MODELS = [case for case, spec in SPECS.items() if not spec.get("refuse")]


@pytest.mark.parametrize("case", MODELS, ids=lambda case: case.name)
def test_the_written_file_gives_the_expected_outputs(case, tmp_path):
    spec = SPECS[case]
    options = dict(spec.get("load", {}))
    if "params" in options:
        options["params"] = case / options["params"]
    run = load_default_session(
        write_checked_model(bridge.load(get_model_path(case), **options), tmp_path)
    )
    results = run(read_arrays(case, "inputs"))
    for name, expected in read_arrays(case, "expected").items():
        assert_outputs_close(
            results[name], expected, rtol=spec["rtol"], atol=spec["atol"], label=name
        )
