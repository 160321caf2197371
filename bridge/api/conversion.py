"""`load` followed by `save`, with the statistics that the command line and the service report."""

import time
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from bridge.api import guards
from bridge.api.loader import load, optimize_imported_module
from bridge.api.summary import count_operations
from bridge.api.writer import infer_target, save


class ConversionResult(NamedTuple):
    files: list[Path]
    notes: list[str]
    imported_node_count: int
    optimized_node_count: int
    rewrite_counts: dict[str, int]
    elapsed_seconds: float


def convert_model(
    model_path: Path,
    output_path: Path,
    load_arguments: Mapping[str, Any],
    save_arguments: Mapping[str, Any],
) -> ConversionResult:
    start_time = time.perf_counter()
    target = save_arguments.get("target") or infer_target(output_path)
    rewrite_counts: Counter[str] = Counter()
    with guards.guard_graph_construction():
        module = imported_module = load(model_path, **{**load_arguments, "optimize": False})
        if load_arguments.get("optimize", True):
            module = optimize_imported_module(module, model_path, rewrite_counts)
        files, notes = save(module, output_path, **{**save_arguments, "target": target})
    return ConversionResult(
        files,
        notes,
        count_operations(imported_module).total(),
        count_operations(module).total(),
        dict(rewrite_counts),
        time.perf_counter() - start_time,
    )
