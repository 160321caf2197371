"""Time whole processes against the baseline converters, on the models that `make zoo` writes."""

import argparse
import re
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.suites import SUITES, BenchmarkRunner

DOCS_DIRECTORY = Path(__file__).parents[1] / "docs"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("models", type=Path, help="the directory that holds bert/, tf/ and mxnet/")
    parser.add_argument("--suite", action="append", choices=SUITES, help="default: all")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--mx2onnx-python", help="Python 3.10 with mxnet==1.9.1 and onnx==1.12.0")
    parser.add_argument(
        "--docs", action="store_true", help="update docs/benchmarks.md and its chart"
    )
    args = parser.parse_args()
    with TemporaryDirectory() as working_directory:
        runner = BenchmarkRunner(
            args.models.resolve(), Path(working_directory), args.repeats, args.mx2onnx_python
        )
        for name in args.suite or SUITES:
            print(f"\n{name}")
            lines: list[str] = []
            for row in SUITES[name](runner):
                for columns in [row] if lines else [row, ["---"] * len(row)]:
                    lines.append(f"| {' | '.join(columns)} |")
                    print(lines[-1], flush=True)
            if args.docs:
                _replace_table(DOCS_DIRECTORY / "benchmarks.md", name, lines)
    if args.docs and runner.chart_comparisons:
        # Imported last, because a child process inherits this process's peak memory.
        from benchmarks.chart import draw_chart

        draw_chart(runner.chart_comparisons, DOCS_DIRECTORY / "benchmarks.png")


def _replace_table(page: Path, name: str, lines: list[str]) -> None:
    table = "".join(f"{line}\n" for line in lines)
    page.write_text(
        re.sub(rf"(<!-- {name} -->\n)(\|.*\n)*", lambda m: m[1] + table, page.read_text())
    )


if __name__ == "__main__":
    main()
