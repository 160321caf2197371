"""`model-bridge convert A B C -o DIRECTORY`."""

import os
import sys
from argparse import Namespace
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from bridge.api.conversion import ConversionResult, convert_model
from bridge.api.workers import WorkerLauncher
from bridge.backends.registry import FILE_SUFFIXES
from bridge.cli.terminal import format_table, print_error
from bridge.common import progress
from bridge.common.errors import BridgeError, escape_text


def convert_batch(
    args: Namespace, load_arguments: dict[str, Any], save_arguments: dict[str, Any]
) -> int:
    """Convert each model in a separate process, so that a failure does not stop the others."""
    target = save_arguments["target"] or "onnx"
    save_arguments = {**save_arguments, "target": target}
    output_directory, models = args.out, args.model
    names = choose_output_names(models, FILE_SUFFIXES[target], output_directory)
    try:
        output_directory.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise BridgeError(
            f"cannot create the directory {output_directory}: {error.strerror}."
        ) from error
    launcher = WorkerLauncher(args.plugin)

    def try_conversion(model: Path, name: str) -> ConversionResult | BridgeError:
        arguments = (model, output_directory / name, load_arguments, save_arguments)
        try:
            return launcher.start_job(convert_model, *arguments).wait_for_result()
        except BridgeError as error:
            return error
        finally:
            advance(1)

    pool = ThreadPoolExecutor(max(args.jobs or os.cpu_count() or 1, 1))
    try:
        with progress.start_task("converting", len(models), "model") as advance:
            outcomes = list(pool.map(try_conversion, models, names))
    finally:
        launcher.terminate_jobs()
        pool.shutdown(cancel_futures=True)
    return _print_summary(models, outcomes)


def choose_output_names(models: Sequence[Path], suffix: str, output_directory: Path) -> list[str]:
    """Choose a distinct output file name for each model that overwrites none of `models`."""
    stems = [model.name if model.is_dir() else model.stem for model in map(Path.resolve, models)]
    stems = [stem.removesuffix("-symbol") for stem in stems]
    sources = {model.resolve() for model in models}
    names: dict[str, str] = {}  # keyed in lower case, for case-insensitive file systems
    for model, stem in zip(models, stems):
        base = f"{model.absolute().parent.name}-{stem}" if stems.count(stem) > 1 else stem
        name, number = base + suffix, 1
        while name.lower() in names or (output_directory / name).resolve() in sources:
            number += 1
            name = f"{base}-{number}{suffix}"
        names[name.lower()] = name
    return list(names.values())


def _print_summary(
    models: Sequence[Path], outcomes: Sequence[ConversionResult | BridgeError]
) -> int:
    rows: list[Sequence[object]] = [("model", "result", "output", "seconds")]
    for model, outcome in zip(models, outcomes):
        if isinstance(outcome, BridgeError):
            print_error(outcome)
            rows.append((model, "failed", "", ""))
        else:
            for note in outcome.notes:
                print("note:", escape_text(f"{model}: {note}"), file=sys.stderr)
            rows.append((model, "ok", outcome.files[0], f"{outcome.elapsed_seconds:.2f}"))
    failure_count = sum(isinstance(outcome, BridgeError) for outcome in outcomes)
    print(
        format_table(rows),
        f"{len(models) - failure_count} converted, {failure_count} failed",
        sep="\n",
    )
    return int(failure_count > 0)
