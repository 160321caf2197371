"""Compare published ONNX models with ONNX Runtime, on the interpreter and after a round trip.

Usage: python benchmarks/published_onnx.py DIRECTORY [NAME...]
Needs: onnxruntime huggingface_hub

It downloads two models into DIRECTORY, and also checks those that pytorch_exports.py put there.
"""

import argparse
import shutil
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import onnx
import onnxruntime
from huggingface_hub import hf_hub_download

import bridge

type Arrays = dict[str, Any]
RTOL, ATOL = 1e-3, 1e-4


def sample_tokens(batch: int, length: int) -> Arrays:
    ids = np.random.default_rng(length).integers(1000, 20000, (batch, length))
    mask = np.ones_like(ids)
    mask[-1, -5:] = 0
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": ids % 2}


def sample_phonemes(length: int) -> Arrays:
    """Both noise scales are zero, so that the waveform is not random."""
    ids = np.random.default_rng(length).integers(14, 60, (1, length))
    ids[:, 1::2] = 0  # the blank between phonemes
    return {"input": ids, "input_lengths": np.array([length]), "scales": np.float32([0, 1, 0])}


PUBLISHED_MODELS = {
    "minilm-quantized": (
        ("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"),
        [sample_tokens(1, 128), sample_tokens(2, 37)],
    ),
    "piper-ljspeech": (
        ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
        [sample_phonemes(15), sample_phonemes(81)],
    ),
}


def download_models(directory: Path) -> None:
    for name, (hub_file, runs) in PUBLISHED_MODELS.items():
        model_directory = directory / name
        if not (model_directory / "model.onnx").exists():
            model_directory.mkdir(parents=True, exist_ok=True)
            for index, inputs in enumerate(runs):
                np.savez(model_directory / f"inputs-{index}.npz", **inputs)
            shutil.copyfile(hf_hub_download(*hub_file), model_directory / "model.onnx")


def run_onnx_runtime(model: Path, runs: list[Arrays], *, optimised: bool) -> list[Arrays]:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    if not optimised:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model, options)
    names = [output.name for output in session.get_outputs()]
    return [dict(zip(names, session.run(None, inputs))) for inputs in runs]


def measure_error(actual: Arrays, expected: Arrays) -> tuple[float, bool]:
    """Return the maximum absolute error, and whether all elements are within the tolerance."""
    pairs = [(actual[name], array) for name, array in expected.items()]
    if any((a.shape, a.dtype) != (b.shape, b.dtype) for a, b in pairs):
        return np.inf, False
    max_error = np.max([np.abs(a - b).max(initial=0) for a, b in pairs])
    return float(max_error), all(np.allclose(a, b, RTOL, ATOL) for a, b in pairs)


def compare_with_reference_codes(
    model: Path, runs: list[Arrays], debug_path: Path
) -> tuple[str, bool]:
    """Compare again, with each quantiser passing ONNX Runtime's own codes to its consumers.

    A value within rounding error of a tie can flip to the adjacent code, and later layers
    amplify that. Here no flip propagates, so every result of the interpreter must be close.
    """
    source = onnx.load(model)
    quantisers = [node for node in source.graph.node if node.op_type == "DynamicQuantizeLinear"]
    if not quantisers:
        return "", False
    float_names = [node.input[0] for node in quantisers]
    float_names += [value.name for value in source.graph.output]
    code_names = [name for node in quantisers for name in node.output]
    exposed_names = float_names[: len(quantisers)] + code_names
    source.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, exposed_names))
    onnx.save(source, debug_path)
    run_with_codes = bridge.compile(
        bridge.load(model, inputs=[*runs[0], *code_names], outputs=float_names)
    )
    compute_codes = bridge.compile(bridge.load(model, outputs=code_names[::3]))
    results, first_flips = [], []
    for inputs, reference in zip(runs, run_onnx_runtime(debug_path, runs, optimised=False)):
        feeds = {name: (inputs | reference)[name] for name in run_with_codes.module.input_names}
        results.append(
            measure_error(run_with_codes(feeds), {name: reference[name] for name in float_names})
        )
        flip_counts = [
            np.count_nonzero(actual != reference[name])
            for name, actual in compute_codes(inputs).items()
        ]
        first_index = next((index for index, count in enumerate(flip_counts) if count), 0)
        first_flips.append(
            f"{flip_counts[first_index]} in quantiser {first_index + 1} of {len(flip_counts)}"
        )
    max_error = max(error for error, _ in results)
    is_close = all(is_close for _, is_close in results)
    return (
        f"the first codes to flip are {' and '.join(first_flips)}. Given ONNX Runtime's codes, "
        f"every quantiser's input and every output is within {max_error:.1e}"
    ), is_close


def count_nodes(model: Path) -> int:
    return len(onnx.load(model, load_external_data=False).graph.node)


def compare_model(model: Path, output_path: Path) -> tuple[bool, list[str]]:
    """Print a row for each input shape.

    An error outside the tolerance passes if it is at most twice the spread: the difference
    between ONNX Runtime's results with and without graph optimisation.
    """
    runs = [dict(np.load(path)) for path in sorted(model.parent.glob("inputs-*.npz"))]
    module = bridge.load(model)
    bridge.save(module, output_path)
    onnx.checker.check_model(output_path, full_check=True)
    expected = run_onnx_runtime(model, runs, optimised=True)
    unoptimised = run_onnx_runtime(model, runs, optimised=False)
    actual = (
        list(map(bridge.compile(module), runs)),
        run_onnx_runtime(output_path, runs, optimised=True),
    )
    nodes, passed = f"{count_nodes(model):,} to {count_nodes(output_path):,}", True
    note, has_only_flips = compare_with_reference_codes(model, runs, output_path)
    for inputs, reference_outputs, unoptimised_outputs, *results in zip(
        runs, expected, unoptimised, *actual
    ):
        spread, _ = measure_error(unoptimised_outputs, reference_outputs)
        shape = "x".join(map(str, next(iter(inputs.values())).shape))
        columns = [model.parent.name, nodes, shape, f"{spread:.1e}"]
        for result, explanation in zip(results, [" (flips)" if has_only_flips else "", ""]):
            max_error, is_close = measure_error(result, reference_outputs)
            if is_close:
                verdict = ""
            elif max_error <= 2 * spread:
                verdict = " (spread)"
            else:
                verdict = explanation or " (MISS)"
            columns.append(f"{max_error:.1e}{verdict}")
            passed &= "MISS" not in verdict
        print(f"| {' | '.join(columns)} |", flush=True)
    return passed, [f"{model.parent.name} on the interpreter: {note}."] if note else []


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("names", nargs="*", help="default: every model in the directory")
    args = parser.parse_args()
    download_models(args.directory)
    names = args.names or sorted(path.parent.name for path in args.directory.glob("*/model.onnx"))
    print("| Model | Nodes | Input | ONNX Runtime's spread | Interpreter | Written again |")
    print("| --- | --- | --- | --- | --- | --- |")
    with TemporaryDirectory() as output_directory:
        output_path = Path(output_directory, "written.onnx")
        verdicts = [
            compare_model(args.directory / name / "model.onnx", output_path) for name in names
        ]
    print("", *(note for _, notes in verdicts for note in notes), sep="\n")
    return 0 if all(passed for passed, _ in verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
