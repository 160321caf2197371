"""The stored cases, whose expected values come from the source frameworks."""

import json
from pathlib import Path

import pytest

import bridge
from tools import check_cases

CASES = sorted(path.parent for path in Path(__file__).parent.rglob("case.json"))
parametrize_cases = pytest.mark.parametrize(
    "case", CASES, ids=lambda case: f"{case.parent.name}/{case.name}"
)


@parametrize_cases
@pytest.mark.parametrize("backend", ["numpy", "onnxruntime"])
def test_case(case, backend):
    assert check_cases.run_case(case, backend) == ("right", "")


@parametrize_cases
def test_case_without_rewrites(case, monkeypatch):
    load = bridge.load
    monkeypatch.setattr(
        bridge, "load", lambda *a, **k: load(*a, **k, optimize=False), raising=False
    )
    assert check_cases.run_case(case, "numpy") == ("right", "")


@parametrize_cases
@pytest.mark.parametrize("suffix", [".bridge", ".onnx"])
def test_case_after_a_round_trip(case, suffix, tmp_path):
    spec = json.loads((case / "case.json").read_text(encoding="utf-8"))
    if spec.get("refuse"):
        with pytest.raises(bridge.BridgeError):
            bridge.save(bridge.load(case / spec["model"], **spec["load"]), tmp_path / f"m{suffix}")
        assert not list(tmp_path.iterdir())
        return
    bridge.save(bridge.load(case / spec["model"], **spec["load"]), tmp_path / f"m{suffix}")
    for arrays in case.glob("*.npz"):
        (tmp_path / arrays.name).write_bytes(arrays.read_bytes())
    (tmp_path / "case.json").write_text(json.dumps(spec | {"model": f"m{suffix}", "load": {}}))
    assert check_cases.run_case(tmp_path, "numpy") == ("right", "")
