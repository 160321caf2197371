"""`python main.py DIRECTORY`: reads request.json; writes response.json and one .npz per run."""

from __future__ import annotations

import importlib
import json
import sys
from pathlib import Path
from typing import Any

import numpy as np


def handle_request(directory: Path) -> dict[str, Any]:
    request = json.loads((directory / "request.json").read_text(encoding="utf-8"))
    try:
        oracle = importlib.import_module(f"{request['framework']}_oracle")
    except ImportError as error:
        return {"import_error": str(error)}
    try:
        model = oracle.Model(request)
    except Exception as error:
        return {"load_error": str(error)}
    runs: list[dict[str, Any]] = []
    for run in range(request["runs"]):
        with np.load(directory / f"inputs-{run}.npz") as stored:
            feed = {name: stored[f"arr_{i}"] for i, name in enumerate(request["inputs"])}
        try:
            results = {name: np.asarray(array) for name, array in model.run(feed).items()}
        except Exception as error:
            runs.append({"error": str(error)})
            continue
        upcast_arrays = [
            a if a.dtype.isbuiltin == 1 else a.astype("float32") for a in results.values()
        ]
        np.savez(directory / f"outputs-{run}.npz", *upcast_arrays)
        runs.append({"dtypes": [[name, array.dtype.name] for name, array in results.items()]})
    return {"runs": runs, "nodes": model.nodes}


if __name__ == "__main__":
    request_directory = Path(sys.argv[1])
    (request_directory / "response.json").write_text(
        json.dumps(handle_request(request_directory)), encoding="utf-8"
    )
