"""`bridge.save`."""

import os
from pathlib import Path
from typing import NamedTuple

from bridge.api import guards
from bridge.api.option_types import validate_arguments
from bridge.api.options import SAVE_OPTIONS
from bridge.backends.registry import FILE_SUFFIXES, get_file_format
from bridge.common.errors import BridgeError
from bridge.common.io.atomic_output import AtomicOutput
from bridge.common.ir.graph import Module
from bridge.common.options import TargetOptions


class SaveResult(NamedTuple):
    """The model file followed by its external data files, and notes for the user."""

    files: list[Path]
    notes: list[str]


def infer_target(path: Path) -> str:
    """Infer the target from the suffix of `path`."""
    for target, suffix in FILE_SUFFIXES.items():
        if path.suffix.lower() == suffix:
            return target
    raise BridgeError(
        f"cannot infer the target from the name {path.name!r}. Use one of the suffixes "
        f"{', '.join(dict.fromkeys(FILE_SUFFIXES.values()))}, "
        f"or set target= (--to) to one of {', '.join(FILE_SUFFIXES)}."
    )


def save(
    module: Module,
    path: str | os.PathLike[str],
    *,
    target: str | None = None,
    opset: int | None = None,
    composites: bool = False,
    device: str = "cpu",
    checks: bool = True,
) -> SaveResult:
    """Write a module. A failure leaves no output, and an existing file stays intact.

    A file that is replaced keeps its permissions, and a symlink is followed.

    Args:
        module: The result of `load`.
        path: The file to write. Its suffix selects the target: .onnx, .mlir, .vmfb or .bridge.
        target: "onnx", "stablehlo", "iree" (StableHLO for IREE), "vmfb" or "bridge".
        opset: The ONNX opset version.
        composites: Emit composite operations as `stablehlo.composite`.
        device: "cpu" or "cuda". A .vmfb file is compiled for it, and an .onnx file tuned for it.
        checks: False omits the source's runtime checks. A .bridge file always keeps them.
    """
    arguments = validate_arguments(SAVE_OPTIONS, locals())
    path = Path(path)
    options = TargetOptions(**{name: arguments[name] for name in TargetOptions._fields})
    with guards.guard_graph_construction(), AtomicOutput(protected=module.files) as output:
        file_format = get_file_format(target or infer_target(path))
        notes = file_format.write_module(module, output.resolve_main_file(path), output, options)
    return SaveResult(output.paths, notes)
