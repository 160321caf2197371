"""Writing `.mlir` files. No compiler is needed."""

import math
import shlex
from collections.abc import Callable
from pathlib import Path

from bridge.backends.stablehlo.checks import (
    POISON_NOTE,
    poison_outputs,
    select_assertions,
    select_plain_assertions,
)
from bridge.backends.stablehlo.emitter import emit_module
from bridge.backends.stablehlo.iree_form import IreeBuilder, get_builder_class
from bridge.backends.stablehlo.legalization import legalize, require_tensors
from bridge.backends.stablehlo.plain_builder import BoundedBuilder, PlainBuilder
from bridge.backends.stablehlo.weights import (
    MAX_INLINE_MODEL_BYTES,
    SCOPE,
    get_parameter_path,
    separate_weights,
    write_parameters,
)
from bridge.common import ops
from bridge.common.dims import collect_symbols
from bridge.common.io.atomic_output import AtomicOutput
from bridge.common.ir.graph import Module
from bridge.common.ir.types import is_static
from bridge.common.options import TargetOptions
from bridge.common.passes.assertions import collect_entry_checks


def write_plain(
    module: Module, path: Path, output: AtomicOutput, options: TargetOptions
) -> list[str]:
    """Write pure StableHLO, for XLA and the StableHLO tools."""
    return write_module(
        module,
        path,
        output,
        options,
        BoundedBuilder if _needs_bounded_types(module) else PlainBuilder,
    )


def _needs_bounded_types(module: Module) -> bool:
    """Return whether to encode bounds in the types, which blocks shape refinement.

    A bound that only follows from one of the model's checks does not justify that.
    """
    checks = [
        node.op for node in collect_entry_checks(module) if isinstance(node.op, ops.AssertSize)
    ]
    implied_symbols = collect_symbols(
        c.left for c in checks if c.relation == "<=" and is_static([c.right])
    )
    bounded_symbols = {symbol for symbol in module.graph.defines if symbol.upper < math.inf}
    return bool(bounded_symbols - implied_symbols) or len(bounded_symbols) == len(
        module.graph.defines
    )


def write_for_iree(
    module: Module, path: Path, output: AtomicOutput, options: TargetOptions
) -> list[str]:
    """Write the form that `iree-compile` accepts with dynamic dimensions."""
    return write_module(module, path, output, options, get_builder_class(options.device))


def is_plain_form(path: Path) -> bool:
    """Return whether the file at `path` is in the plain form."""
    with path.open("rb") as file:
        return f'bridge.form = "{PlainBuilder.form}"'.encode() in file.read(100)


def write_module(
    module: Module,
    path: Path,
    output: AtomicOutput,
    options: TargetOptions,
    builder_class: type[PlainBuilder],
    encode: Callable[[bytes], bytes] = bytes,
) -> list[str]:
    """Write `encode(mlir_text)` to `path`, and the large weights to a parameter file."""
    notes, staged_path, for_iree = [], output.stage(path), issubclass(builder_class, IreeBuilder)
    require_tensors(module)
    select_checks = select_assertions if for_iree else select_plain_assertions
    module = select_checks(module, checks=options.checks)
    module = legalize(module, for_iree=for_iree, composites=options.composites)
    if not for_iree and module.graph.can_fail:
        module = poison_outputs(module)
        notes.append(POISON_NOTE)
    if for_iree and any(node.op.random for node in module.graph.nodes):
        notes.append(
            "the model has random operators, and IREE's runtime has no entropy source: call the "
            "file's set_seed function after loading, or each load repeats the same series."
        )
    weights = separate_weights(module.graph, MAX_INLINE_MODEL_BYTES)
    staged_path.write_bytes(
        encode(emit_module(module, builder_class, weights, checks=options.checks).encode())
    )
    if weights.stored:
        parameter_path = get_parameter_path(path)
        write_parameters(output.stage(parameter_path), weights.stored)
        notes.append(
            "pass the weights to iree-run-module with "
            + shlex.quote(f"--parameters={SCOPE}={parameter_path.name}")
            if for_iree
            else f"the weights in {parameter_path.name} follow the inputs of main, sorted by name."
        )
    return notes
