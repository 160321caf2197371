"""`model-bridge verify`."""

import json
from argparse import Namespace

import bridge
from bridge.api.options import LOAD_OPTIONS
from bridge.cli.arrays import read_inputs
from bridge.cli.flags import parse_flags
from bridge.cli.terminal import format_table
from bridge.common.errors import escape_text


def main(args: Namespace) -> int:
    load_arguments = parse_flags(args, LOAD_OPTIONS)
    arrays = args.arrays and read_inputs(args.arrays, bridge.load(args.model, **load_arguments))
    report = bridge.verify(
        args.model,
        backend=args.backend,
        device=args.device,
        converted=args.converted,
        arrays=arrays,
        python=args.python,
        seed=args.seed,
        rtol=args.rtol,
        atol=args.atol,
        **load_arguments,
    )
    if args.json:
        print(json.dumps(report.as_dict(), indent=2))
    else:
        rows = [
            (c.run + 1, c.output, c.type, f"{c.absolute:.2e}", f"{c.relative:.2e}", c.verdict)
            for c in report.comparisons
        ]
        print(format_table([("run", "output", "type", "abs error", "rel error", "verdict"), *rows]))
        print(escape_text(report.summary))
    return 0 if report.passed else 1
