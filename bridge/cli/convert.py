"""`model-bridge convert`, for one model."""

import sys
from argparse import Namespace

from bridge.api.conversion import convert_model
from bridge.api.options import LOAD_OPTIONS, SAVE_OPTIONS
from bridge.cli.flags import parse_flags
from bridge.cli.terminal import format_byte_count
from bridge.common.errors import escape_text


def main(args: Namespace) -> int:
    load_arguments = parse_flags(args, LOAD_OPTIONS)
    save_arguments = parse_flags(args, SAVE_OPTIONS)
    if len(args.model) > 1 or args.out.is_dir():
        from bridge.cli.batch import convert_batch

        return convert_batch(args, load_arguments, save_arguments)
    result = convert_model(args.model[0], args.out, load_arguments, save_arguments)
    files = ", ".join(f"{path} ({format_byte_count(path.stat().st_size)})" for path in result.files)
    print(escape_text(f"Wrote {files} in {result.elapsed_seconds:.2f} s."))
    rewrites = ", ".join(f"{count} {name}" for name, count in sorted(result.rewrite_counts.items()))
    print(
        f"{result.imported_node_count:,} nodes imported, "
        f"{result.optimized_node_count:,} after rewrites"
        + (f"; fused or removed: {rewrites}." if rewrites else ".")
    )
    for note in result.notes:
        print("note:", escape_text(note), file=sys.stderr)
    return 0
