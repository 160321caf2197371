"""`bridge.verify`."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from bridge.api.compiler import compile
from bridge.api.detection import detect_frontend
from bridge.api.loader import load, make_load_options, translate_model
from bridge.api.option_types import validate_arguments
from bridge.api.options import LOAD_OPTIONS
from bridge.common.errors import BridgeError, InternalError
from bridge.common.ir.graph import Module
from bridge.verification.comparison import Comparison, Tolerance, compare_output
from bridge.verification.converted_file import load_runner
from bridge.verification.diagnosis import Diagnosis, build_stages, diagnose_mismatch
from bridge.verification.input_generation import generate_inputs
from bridge.verification.oracle_client import ORACLE_FRAMEWORKS, Arrays, Oracle, shorten_message

_STAGE_DESCRIPTIONS = {
    "import": "the import",
    "rewrite": "a rewrite",
    "back end": "the back end",
    "converted file": "the converted file, since a fresh conversion agrees",
    "framework": "the framework, whose output is nondeterministic",
}


class Report(NamedTuple):
    """The result of `verify`. It is truthy if the conversion passed."""

    passed: bool
    summary: str
    comparisons: list[Comparison]
    diagnosis: Diagnosis | None = None

    def __bool__(self) -> bool:
        return self.passed

    def as_dict(self) -> dict[str, Any]:
        stage, node = self.diagnosis or (None, None)
        return {
            "passed": self.passed,
            "summary": self.summary,
            "comparisons": [comparison._asdict() for comparison in self.comparisons],
            "stage": stage,
            "node": node and node._asdict(),
        }


def verify(
    path: str | os.PathLike[str],
    *,
    backend: str = "numpy",
    device: str = "cpu",
    converted: str | os.PathLike[str] | None = None,
    arrays: Arrays | None = None,
    python: str | os.PathLike[str] | None = None,
    seed: int = 0,
    rtol: float | None = None,
    atol: float | None = None,
    **options: Any,
) -> Report:
    """Run a model in its source framework, and compare a back end or a converted file with it.

    The framework may execute code embedded in the model, so use only models that you trust.

    Args:
        path: The source model.
        backend: The back end to check.
        device: The device of the back end.
        converted: A file written earlier, to check instead of a fresh conversion.
        arrays: Inputs by name. By default, valid ones are generated for three shapes.
        python: The interpreter that has the framework; by default, this one.
        seed: The seed of the generated inputs.
        rtol: Relative tolerance of floats; by default 1e-3, and wider for 16-bit types.
        atol: Absolute tolerance of floats; by default 1e-4, and wider for 16-bit types.
        options: The options of `load`.
    """
    if options.get("channels_first"):
        raise BridgeError(
            "the framework uses the source layout; omit channels_first= (--channels-first)."
        )
    module, path = load(path, **options), Path(path)
    if detect_frontend(path)[0].name not in ORACLE_FRAMEWORKS:
        raise BridgeError(
            f"{path} has no framework to compare with. "
            "Pass the source model, and this file as converted= (--converted)."
        )
    load_options = make_load_options(validate_arguments(LOAD_OPTIONS, options))
    oracle = Oracle(module, load_options, os.fspath(python) if python else None, path)
    run = (
        load_runner(Path(converted), module, backend, device)
        if converted
        else compile(module, backend, device=device)
    )
    feeds = generate_inputs(module, seed) if arrays is None else [arrays]
    actual_runs = [run(feed) if arrays is not None else _try_run(run, feed) for feed in feeds]
    expected_runs = oracle.run(feeds).runs
    tolerance = Tolerance(rtol, atol, _find_16_bit_dtype(module))
    comparisons = [
        compare_output(index, name, actual.get(name), expected[name], tolerance)
        for index, (actual, expected) in enumerate(zip(actual_runs, expected_runs))
        if not isinstance(actual, str) and not isinstance(expected, str)
        for name in module.output_names
    ]
    if mismatch := next((comparison for comparison in comparisons if comparison.fault), None):
        feed = feeds[mismatch.run]
        traced_module = translate_model(path, load_options._replace(trace=True))
        stages = build_stages(feed, backend, device, options.get("optimize", True))
        diagnosis = diagnose_mismatch(
            oracle, traced_module, feed, mismatch.output, tolerance, stages
        ) or Diagnosis("converted file" if converted else "framework", None)
        summary = _describe_mismatch(mismatch, diagnosis, module)
        return Report(False, summary, comparisons, diagnosis)
    passed, summary = _summarize_runs(module.framework, actual_runs, expected_runs, comparisons)
    return Report(passed, summary, comparisons)


def _try_run(run: Callable[[Arrays], Arrays], feed: Arrays) -> Arrays | str:
    """Return the outputs, or the error message if the model rejects `feed`."""
    try:
        return run(feed)
    except InternalError:
        raise
    except BridgeError as error:
        return shorten_message(str(error))


def _find_16_bit_dtype(module: Module) -> str:
    """Return the name of the least precise 16-bit float that `module` computes in, or ""."""
    dtypes = {
        value.dtype
        for node in module.graph.walk()
        for value in node.results
        if not value.is_constant
    }
    return next((name for name in ("bfloat16", "float16") if name in map(str, dtypes)), "")


def _describe_mismatch(mismatch: Comparison, diagnosis: Diagnosis, module: Module) -> str:
    sentences = [f"FAILED: mismatch in output {mismatch.output!r}."]
    if diagnosis.node:
        sentences.append(f"The first value that differs comes from {diagnosis.node}.")
    if any(node.op.random for node in module.graph.nodes):
        sentences.append("The model has random operators.")
    else:
        sentences.append(f"The cause is {_STAGE_DESCRIPTIONS[diagnosis.stage]}.")
    return " ".join(sentences)


def _summarize_runs(
    framework: str,
    actual_runs: Sequence[Arrays | str],
    expected_runs: Sequence[Arrays | str],
    comparisons: Sequence[Comparison],
) -> tuple[bool, str]:
    """Return whether runs without a mismatching value pass, and the summary."""
    for actual, expected in zip(actual_runs, expected_runs):
        if isinstance(actual, str) and not isinstance(expected, str):
            cause = f"accepted inputs that the conversion rejected: {actual}"
            return False, f"FAILED: {framework} {cause}"
        if isinstance(expected, str) and not isinstance(actual, str):
            cause = f"rejected inputs that the conversion accepted: {expected}"
            return False, f"FAILED: {framework} {cause}"
    errors = [expected for expected in expected_runs if isinstance(expected, str)]
    if not any(comparison.meaningful for comparison in comparisons):
        cause = (
            f"{framework} rejected the inputs ({errors[0]})"
            if errors
            else "every output is empty or NaN"
        )
        return False, f"FAILED: nothing was compared, as {cause}. Pass --inputs."
    run_count = len(expected_runs) - len(errors)
    summary = f"Passed: the outputs match {framework} in {run_count} run{'s' * (run_count > 1)}."
    if errors:
        summary += f" Both rejected the inputs of {len(errors)} more ({errors[0]})."
    return True, summary
