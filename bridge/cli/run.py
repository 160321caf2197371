"""`model-bridge run`."""

from argparse import Namespace

import bridge
from bridge.api.options import LOAD_OPTIONS
from bridge.cli.arrays import read_inputs, write_outputs
from bridge.cli.flags import parse_flags
from bridge.cli.terminal import format_table
from bridge.common import progress
from bridge.common.errors import BridgeError, format_names


def main(args: Namespace) -> None:
    module = bridge.load(args.model, **parse_flags(args, LOAD_OPTIONS))
    if module.inputs and not args.arrays:
        raise BridgeError(f"pass the inputs {format_names(module.inputs)} with --inputs IN.npz.")
    inputs = read_inputs(args.arrays, module) if args.arrays else {}
    run = bridge.compile(module, args.backend, device=args.device)
    with progress.start_task("running"):
        outputs = run(inputs)
    write_outputs(args.out, outputs, (*module.files, *filter(None, [args.arrays])))
    print(
        format_table((name, f"{array.dtype}{list(array.shape)}") for name, array in outputs.items())
    )
