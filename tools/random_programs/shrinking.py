"""Reduces a failing program to a part that fails in the same way."""

import json
import shutil
from collections.abc import Sequence
from pathlib import Path

from tools.random_programs.checking import check_case
from tools.random_programs.store import CaseStore
from tools.random_programs.worker import Worker


def shrink_case(store: CaseStore, checker: Worker, case: Path, target: str) -> Path:
    """Return the smallest case found that has the verdict of `case` on `target`."""
    spec = json.loads((case / "case.json").read_text())
    verdict, _ = check_case(checker, case, target)
    trial, smallest = (case.with_name(f"{case.name}-{suffix}") for suffix in ("trial", target))

    def has_same_verdict(outputs: Sequence[str], boundary_names: Sequence[str] = ()) -> bool:
        error = store.write_case(
            trial, seed=spec["seed"], outputs=outputs, boundary_names=boundary_names
        )
        return not error and check_case(checker, trial, target)[0] == verdict

    outputs = next(([name] for name in spec["values"] if has_same_verdict([name])), None)
    if outputs is None:  # the failure needs several outputs
        outputs = spec["outputs"]
        for name in spec["outputs"]:
            remaining = [output for output in outputs if output != name]
            if remaining and has_same_verdict(remaining):
                outputs = remaining

    # Turn intermediate values into inputs, the last first, since that removes the most.
    def write_smallest() -> list[str]:
        store.write_case(
            smallest, seed=spec["seed"], outputs=outputs, boundary_names=boundary_names
        )
        return json.loads((smallest / "case.json").read_text())["values"]

    boundary_names: list[str] = []
    live_names = write_smallest()
    for name in reversed(spec["values"]):
        can_become_input = name in live_names and name not in outputs
        if can_become_input and has_same_verdict(outputs, [*boundary_names, name]):
            boundary_names.append(name)
            live_names = write_smallest()
    shutil.rmtree(trial, ignore_errors=True)
    return smallest
