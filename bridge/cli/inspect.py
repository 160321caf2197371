"""`model-bridge inspect`."""

import json
from argparse import Namespace

import bridge
from bridge.api.options import LOAD_OPTIONS
from bridge.cli.flags import parse_flags
from bridge.cli.terminal import format_byte_count, format_table
from bridge.common.ir.printer import format_bounds, format_range

_BAR_WIDTH = 30


def main(args: Namespace) -> None:
    module = bridge.load(args.model, **parse_flags(args, LOAD_OPTIONS))
    summary = bridge.describe(module)
    if args.json:
        print(json.dumps(summary, indent=2))
        return
    if args.ir:
        print(module)
        return
    for title, values in (("Inputs", module.inputs), ("Outputs", module.outputs)):
        rows = [(name, f"{value.type}{format_bounds(value)}") for name, value in values.items()]
        print(title, format_table(rows, "  ") or "  none", sep="\n")
    if ranges := ", ".join(filter(None, map(format_range, module.graph.defines))):
        print("Bounds", f"  {ranges}", sep="\n")
    print(
        "Parameters",
        f"  {summary['parameters']:,} ({format_byte_count(summary['weight_bytes'])})",
        sep="\n",
    )
    max_count = max(summary["ops"].values(), default=1)
    bars = [
        (op, f"{n:>6}", "#" * (_BAR_WIDTH * n // max_count)) for op, n in summary["ops"].items()
    ]
    print(f"Operations ({summary['nodes']:,})", format_table(bars, "  "), sep="\n")
