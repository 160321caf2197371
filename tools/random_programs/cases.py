"""Stores a program as a case: its model, and the framework's response to the inputs of each run."""

import importlib
import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tools.random_programs.adapters import SourceRejectionError, UndefinedResultError
from tools.random_programs.builder import RUN_COUNT
from tools.random_programs.conditioning import TOLERANCE
from tools.random_programs.generation import generate_program
from tools.random_programs.program import format_program


def write_case(
    frontend: str,
    seed: str,
    directory: str,
    outputs: Sequence[str] = (),
    boundary_names: Sequence[str] = (),
) -> str:
    """Write the case, or return the reason why the framework cannot run the program.

    `outputs` and `boundary_names` select a part of the program.
    """
    adapter = importlib.import_module(f"tools.random_programs.adapters.{frontend}")
    program = generate_program(adapter.DIALECT, seed, outputs, boundary_names)
    path = Path(directory)
    path.mkdir(parents=True)
    try:
        spec, run_model = adapter.export_model(program, path)
    except Exception as error:  # each framework has its own classes for an invalid model
        return f"{type(error).__name__}: {error}"
    notes = []
    for run in range(RUN_COUNT):
        inputs = {name: arrays[run] for name, arrays in program.inputs.items()}
        try:
            expected = run_model(inputs)
        except (SourceRejectionError, UndefinedResultError) as error:
            if run == 0:
                return f"run 0: {error}"
            is_invalid = isinstance(error, SourceRejectionError)
            if is_invalid:
                np.savez(path / f"invalid-{run}.npz", **inputs)
            label = "invalid" if is_invalid else "omitted"
            notes.append(f"# run {run} is {label}: {' '.join(str(error).split())}\n")
            continue
        if run in program.valid_runs:
            np.savez(path / f"inputs-{run}.npz", **inputs)
            np.savez(path / f"expected-{run}.npz", **expected)
        else:
            notes.append(f"# run {run} is omitted: the framework accepts invalid operands\n")
    (path / "program.txt").write_text(format_program(program) + "".join(notes))
    spec |= {"about": f"Random program {seed}", "rtol": TOLERANCE, "atol": TOLERANCE}
    spec |= {"seed": seed, "values": [s.name for s in program.statements if s.op != "constant"]}
    spec["outputs"] = program.outputs
    (path / "case.json").write_text(json.dumps(spec))
    return ""
