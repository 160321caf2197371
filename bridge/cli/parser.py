"""The commands and their flags. Nothing here imports NumPy, so that `--help` is instant."""

from argparse import ArgumentParser, Namespace, RawDescriptionHelpFormatter
from collections.abc import Sequence
from pathlib import Path

import bridge
from bridge.api.frontends import FRAMEWORK_NAMES
from bridge.api.options import BACKEND_OPTION, DEVICE_OPTION, LOAD_OPTIONS, SAVE_OPTIONS
from bridge.cli.flags import add_flags
from bridge.common import limits

_MODEL_HELP = (
    "a SavedModel, frozen graph or .meta file, an MXNet -symbol.json, or an .onnx or .bridge file"
)
_EXAMPLES = """\
examples:
  model-bridge inspect saved_model
  model-bridge convert saved_model -o bert.onnx --shape input_ids=batch,seq
  model-bridge run model-symbol.json --inputs in.npz -o out.npz --backend iree
"""
_VERIFY_DESCRIPTION = """\
Run the model in its source framework, and compare a back end or a converted file with it.

This is the only command that loads a model into its framework, which may execute code
embedded in the model. Use it only on models that you trust.
"""


def parse_arguments(arguments: Sequence[str] | None) -> Namespace:
    parser = ArgumentParser(
        prog="model-bridge",
        description=bridge.__doc__,
        epilog=_EXAMPLES,
        formatter_class=RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {bridge.__version__}")
    parser.add_argument(
        "--plugin",
        action="append",
        default=[],
        type=Path,
        dest="global_plugins",
        metavar="FILE",
        help="a plugin to load",
    )
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)

    def add_command(name: str, summary: str, description: str = "") -> ArgumentParser:
        subparser = commands.add_parser(
            name,
            help=summary,
            description=description or f"{summary[0].upper()}{summary[1:]}.",
            formatter_class=RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        subparser.add_argument(
            "--plugin",
            action="append",
            default=[],
            type=Path,
            metavar="FILE",
            help="a Python file that adds operators or rewrites (repeatable)",
        )
        return subparser

    _add_inspect_flags(
        add_command("inspect", "show a model's inputs, outputs, parameter count and operations")
    )
    _add_convert_flags(
        add_command("convert", "write models as ONNX, StableHLO, an IREE module or a .bridge file")
    )
    _add_run_flags(add_command("run", "run a model on the arrays in an .npz file"))
    summary = "compare with the source framework, which may execute code in the model"
    _add_verify_flags(add_command("verify", summary, _VERIFY_DESCRIPTION))
    _add_ops_flags(add_command("ops", "list the supported source operators"))
    _add_view_flags(
        add_command("view", "show the imported graph and its symbolic shapes in Netron")
    )
    _add_serve_flags(add_command("serve", "run the conversion service and its web page"))
    args = parser.parse_args(arguments)
    args.plugin = args.global_plugins + args.plugin
    return args


def _add_model_flags(parser: ArgumentParser, *, is_batch: bool = False) -> None:
    parser.add_argument(
        "model", type=Path, nargs="+" if is_batch else None, metavar="MODEL", help=_MODEL_HELP
    )
    add_flags(
        parser.add_argument_group("load options (those that take a NAME are repeatable)"),
        LOAD_OPTIONS,
    )


def _add_json_flag(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")


def _add_inspect_flags(parser: ArgumentParser) -> None:
    _add_json_flag(parser)
    parser.add_argument("--ir", action="store_true", help="print the typed IR")
    _add_model_flags(parser)


def _add_convert_flags(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "-o",
        "--out",
        type=Path,
        required=True,
        help="the output file, whose suffix selects the format; for several models, a directory",
    )
    add_flags(parser, SAVE_OPTIONS)
    add("--jobs", type=int, metavar="N", help="parallel conversions (default: the CPU count)")
    _add_model_flags(parser, is_batch=True)


def _add_run_flags(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--inputs", dest="arrays", type=Path, metavar="IN.npz", help="one array for each input"
    )
    parser.add_argument(
        "-o", "--out", type=Path, required=True, metavar="OUT.npz", help="the output file"
    )
    add_flags(parser, (BACKEND_OPTION, DEVICE_OPTION))
    _add_model_flags(parser)


def _add_verify_flags(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--inputs",
        dest="arrays",
        type=Path,
        metavar="IN.npz",
        help="inputs to use, instead of generated ones",
    )
    add("--seed", type=int, default=0, help="the seed of generated inputs")
    add(
        "--python",
        metavar="PATH",
        help="the interpreter in which the framework is installed (default: this one)",
    )
    add(
        "--converted",
        type=Path,
        metavar="FILE",
        help="check this .onnx, .mlir, .vmfb or .bridge file",
    )
    add("--rtol", type=float, help="relative tolerance (default: 1e-3; wider for 16-bit floats)")
    add("--atol", type=float, help="absolute tolerance (default: 1e-4; wider for 16-bit floats)")
    add_flags(parser, (BACKEND_OPTION, DEVICE_OPTION))
    _add_json_flag(parser)
    _add_model_flags(parser)


def _add_ops_flags(parser: ArgumentParser) -> None:
    parser.add_argument(
        "framework", nargs="?", choices=FRAMEWORK_NAMES, help="default: all frameworks"
    )
    _add_json_flag(parser)


def _add_view_flags(parser: ArgumentParser) -> None:
    parser.add_argument("--port", type=int, default=8080, help="on 127.0.0.1 (default: 8080)")
    parser.add_argument("--no-browser", action="store_true", help="only print the URL")
    _add_model_flags(parser)


def _add_serve_flags(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--port", type=int, default=8000, help="default: 8000")
    add(
        "--host",
        default="127.0.0.1",
        help="a non-loopback address requires a token (default: 127.0.0.1)",
    )
    add("--token", help="the bearer token that clients must send (default: $MODEL_BRIDGE_TOKEN)")
    add("--workers", type=int, metavar="N", help="worker processes (default: the CPU count)")
    for flag, default, description in (
        ("--queue", limits.SERVICE_QUEUE, "maximum number of queued requests"),
        ("--timeout", limits.SERVICE_SECONDS, "timeout of one conversion, in seconds"),
        ("--memory-mb", limits.SERVICE_MEMORY_MB, "memory limit of one worker"),
        ("--max-upload-mb", limits.SERVICE_UPLOAD_MB, "maximum size of one request"),
        ("--max-unpacked-mb", limits.SERVICE_UNPACKED_MB, "maximum size of an unpacked archive"),
    ):
        add(
            flag, type=int, default=default, metavar="N", help=f"{description} (default: {default})"
        )
