"""`bridge.load`."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from bridge.api import guards
from bridge.api.detection import detect_frontend
from bridge.api.option_types import validate_arguments
from bridge.api.options import LOAD_OPTIONS
from bridge.api.plugins import load_installed_plugins
from bridge.common import progress
from bridge.common.errors import BridgeError
from bridge.common.ir.graph import Module
from bridge.common.options import LoadOptions


def load(
    path: str | os.PathLike[str],
    *,
    shapes: Mapping[str, Sequence[int | str | None]] | None = None,
    dtypes: Mapping[str, Any] | None = None,
    bounds: Mapping[str, int] | None = None,
    signature: str | None = None,
    tags: Sequence[str] | None = None,
    params: str | os.PathLike[str] | None = None,
    inputs: Sequence[str] | None = None,
    outputs: Sequence[str] | None = None,
    constants: Mapping[str, Any] | None = None,
    channels_first: Sequence[str] | None = None,
    optimize: bool = True,
) -> Module:
    """Read a TensorFlow, MXNet, ONNX or `.bridge` model. Its weights stay in their files.

    Args:
        path: The model's file or directory. The format is detected.
        shapes: Input shapes. An int is a static dimension, and a string names a dynamic one.
        dtypes: Input dtypes, if the file declares none (MXNet; float32 by default).
        bounds: Upper bounds of dynamic dimensions.
        signature: The signature of a SavedModel.
        tags: The tags that select the meta graph of a SavedModel.
        params: The parameter file of an MXNet model.
        inputs: Tensors that become the inputs of an extracted subgraph.
        outputs: Tensors to return instead of the model's outputs.
        constants: Values to bind inputs to.
        channels_first: Inputs and outputs to transpose from NHWC to NCHW.
        optimize: False returns the IR as imported, before rewrites.
    """
    arguments = validate_arguments(LOAD_OPTIONS, locals())
    path = Path(path)
    module = translate_model(path, make_load_options(arguments))
    if channels_first:
        from bridge.common.passes import layout

        with _annotate_errors(path):
            module = layout.convert_to_channels_first(module, arguments["channels_first"])
    return optimize_imported_module(module, path) if optimize else module


def make_load_options(arguments: Mapping[str, Any]) -> LoadOptions:
    """Select the validated arguments of `load` that a frontend receives."""
    return LoadOptions(**{name: arguments[name] for name in arguments.keys() & LoadOptions._fields})


def translate_model(path: Path, options: LoadOptions) -> Module:
    """Detect the format of `path`, and return its frontend's translation."""
    load_installed_plugins()
    frontend, model_path = detect_frontend(path)
    with _annotate_errors(path), progress.start_task("reading"):
        for option in LOAD_OPTIONS:
            is_applicable = option.frontend in (None, frontend.name)
            if not is_applicable and getattr(options, option.name) is not None:
                raise BridgeError(
                    f"{option.name}= ({option.flag}) is for {option.frontend} models only, "
                    f"but the format is {frontend.name}. Omit it."
                )
        return frontend.load_module(model_path, options)


def optimize_imported_module(
    module: Module, path: Path, rewrite_counts: Counter[str] | None = None
) -> Module:
    """Apply the rewrites, counting them in `rewrite_counts`. An error names `path`."""
    from bridge.common.passes.optimize import optimize_module

    with _annotate_errors(path):
        return optimize_module(module, rewrite_counts)


@contextmanager
def _annotate_errors(path: Path) -> Iterator[None]:
    """Guard graph construction, and add `path` to any error."""
    try:
        with guards.guard_graph_construction():
            yield
    except BridgeError as error:
        error.file = str(path)
        raise
    except OSError as error:
        raise BridgeError(f"cannot read {error.filename or path}: {error.strerror}.") from error
