"""The benchmark suites. Each yields the rows of one table, the header first."""

import json
import shlex
import statistics
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from benchmarks.commands import (
    CLI,
    format_shapes,
    get_model_path,
    make_api_command,
    make_cli_command,
    make_mx2onnx_command,
    make_openvino_command,
)
from benchmarks.timing import Command, Cost, measure_interleaved

type Rows = Iterator[tuple[str, ...]]

_SCALE_MODELS_SCRIPT = Path(__file__).parents[1] / "tools/zoo/scale_models.py"
_COMPARISON_HEADER = ("To ONNX", "model-bridge", "Baseline", "Speedup")
_INTERFACES = ("API load", "API convert", "inspect", "convert", "run", "Service", "Transfer")
_CURL = ("curl", "--fail", "--noproxy", "*")


class Comparison(NamedTuple):
    name: str
    bridge_cost: Cost
    baseline_name: str  # empty if there is no baseline
    baseline_cost: Cost | None  # None if there is no baseline, or if it fails

    @property
    def speedup(self) -> float | None:
        return self.baseline_cost and self.baseline_cost.seconds / self.bridge_cost.seconds

    @property
    def row(self) -> tuple[str, ...]:
        baseline = f"{self.baseline_name}: {self.baseline_cost or 'fails'}"
        speedup = f"{self.speedup:.1f}x" if self.speedup else ""
        return self.name, str(self.bridge_cost), baseline if self.baseline_name else "", speedup


class BenchmarkRunner:
    def __init__(
        self,
        model_directory: Path,
        working_directory: Path,
        repeat_count: int,
        mx2onnx_python: str | None,
    ) -> None:
        self.model_directory = model_directory
        self.working_directory = working_directory
        self.repeat_count = repeat_count
        self.mx2onnx_python = mx2onnx_python
        self.chart_comparisons: list[Comparison] = []

    def measure_commands(self, *commands: Command) -> list[Cost | None]:
        return measure_interleaved(commands, self.working_directory, self.repeat_count)

    def compare_commands(
        self, name: str, command: Command, baseline_name: str = "", baseline: Command = ()
    ) -> Comparison:
        repeat_count = 1 if baseline_name == "mx2onnx" else self.repeat_count
        commands = [command, baseline] if baseline_name else [command]
        costs = measure_interleaved(commands, self.working_directory, repeat_count)
        if costs[0] is None:
            sys.exit(f"failed: {shlex.join(map(str, command))}")
        return Comparison(name, costs[0], baseline_name, costs[1] if baseline_name else None)

    def compare_with_openvino(self, name: str, command: Command, model: Path) -> Comparison:
        return self.compare_commands(name, command, "OpenVINO", make_openvino_command(model))

    def compare_conversion(self, case: Path) -> Comparison:
        command, model = make_cli_command("convert", case, "-o", "out.onnx"), get_model_path(case)
        if model.suffix != ".json":
            return self.compare_with_openvino(case.name, command, model)
        if not self.mx2onnx_python:
            return self.compare_commands(case.name, command)
        baseline = make_mx2onnx_command(case, self.mx2onnx_python)
        return self.compare_commands(case.name, command, "mx2onnx", baseline)

    def list_cases(self, subdirectory: str) -> list[Path]:
        return sorted((self.model_directory / subdirectory).glob("*/"))

    def measure_bert(self) -> Rows:
        yield _COMPARISON_HEADER
        for comparison in map(self.compare_conversion, self.list_cases("bert")):
            if comparison.baseline_cost:
                self.chart_comparisons.append(comparison)
            yield comparison.row

    def measure_zoo(self, subdirectory: str) -> Rows:
        yield _COMPARISON_HEADER
        speedups = []
        for comparison in map(self.compare_conversion, self.list_cases(subdirectory)):
            if comparison.speedup:
                speedups.append(comparison.speedup)
            yield comparison.row
        if speedups:
            yield "Median", "", "", f"{statistics.median(speedups):.1f}x"

    def ensure_scale_model(self, name: str, *arguments: str) -> Path:
        directory = self.model_directory / "scale" / name
        if not directory.exists():
            command = [sys.executable, _SCALE_MODELS_SCRIPT, directory, *arguments]
            subprocess.run(command, check=True)
        return directory

    def measure_scale(self) -> Rows:
        yield _COMPARISON_HEADER
        for node_count in (10_000, 100_000):
            directory = self.ensure_scale_model(str(node_count), str(node_count))
            model = directory / "model.onnx"
            command = [CLI, "convert", model, "-o", "out.onnx"]
            yield self.compare_with_openvino(f"ONNX, {node_count:,} nodes", command, model).row
            model = directory / "model-symbol.json"
            command = [CLI, "convert", model, "--shape=data=batch,8", "-o", "out.onnx"]
            yield self.compare_commands(f"MXNet, {node_count:,} nodes", command).row
        model = self.ensure_scale_model("large", "--gigabytes", "2.5") / "large.onnx"
        command = [CLI, "convert", model, "-o", "out.onnx"]
        yield self.compare_with_openvino("ONNX, 2.5 GiB of weights", command, model).row

    def measure_interfaces(self) -> Rows:
        yield "Seconds", *_INTERFACES
        small_cases = [self.model_directory / name for name in ("tf/bert", "mxnet/bert-tiny")]
        command = [CLI, "serve", "--port", "0"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                url = server.stdout.readline().split()[-1]
                for case in (*small_cases, *self.list_cases("bert")):
                    durations = self.measure_case_interfaces(case, url)
                    yield f"{case.parent.name}/{case.name}", *map("{:.2f}".format, durations)
            finally:
                server.terminate()
        (cost,) = self.measure_commands([CLI, "--help"])
        yield "`--help`", "", "", "", f"{cost.seconds:.2f}", "", "", ""

    def measure_case_interfaces(self, case: Path, service_url: str) -> list[float]:
        """Return the seconds that each of `_INTERFACES` takes."""
        files = [
            path
            for path in case.rglob("*")
            if path.is_file() and path.suffix != ".npz" and path.name != "case.json"
        ]
        form = [f"-Ffiles=@{path};filename={path.relative_to(case)}" for path in files]
        form += [f"-Fshape={shape}" for shape in format_shapes(case)]
        costs = self.measure_commands(
            make_api_command(case),
            make_api_command(case, "bridge.save(module, 'out.onnx')"),
            make_cli_command("inspect", case),
            make_cli_command("convert", case, "-o", "out.onnx"),
            make_cli_command("run", case, "--inputs", case / "inputs-0.npz", "-o", "out.npz"),
            [*_CURL, "-o", "out.onnx", *form, f"{service_url}/v1/convert?to=onnx"],
        )
        return [*(cost.seconds for cost in costs), self.measure_transfer(files)]

    def measure_transfer(self, files: list[Path]) -> float:
        """Return the seconds for a round trip of the largest file: two downloads over loopback."""
        largest_file = max(files, key=lambda path: path.stat().st_size)
        command = [sys.executable, "-u", "-m", "http.server", "0", "-b", "127.0.0.1"]
        command += ["-d", largest_file.parent]
        with subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
        ) as server:
            try:
                base_url = server.stdout.readline().partition("(")[2].partition(")")[0]
                download = [*_CURL, "-o", "copy", base_url + largest_file.name]
                return 2 * self.measure_commands(download)[0].seconds
            finally:
                server.terminate()

    def measure_latency(self) -> Rows:
        yield "BERT-base at 1x128", "Latency", "Relative to ONNX Runtime"
        case = self.model_directory / "bert/tf-bert-base"
        output = subprocess.check_output([sys.executable, "-m", "benchmarks.latency", case])
        latencies = json.loads(output.splitlines()[-1])
        for name, seconds in latencies.items():
            yield name, f"{1000 * seconds:.0f} ms", f"{seconds / latencies['onnxruntime']:.2f}x"


# The keys are the values of --suite, and the table markers in docs/benchmarks.md.
SUITES: dict[str, Callable[[BenchmarkRunner], Rows]] = {
    "bert": BenchmarkRunner.measure_bert,
    "tf_large": lambda runner: runner.measure_zoo("tf-large"),
    "tf_zoo": lambda runner: runner.measure_zoo("tf"),
    "mxnet_zoo": lambda runner: runner.measure_zoo("mxnet"),
    "scale": BenchmarkRunner.measure_scale,
    "interfaces": BenchmarkRunner.measure_interfaces,
    "latency": BenchmarkRunner.measure_latency,
}
