"""Writing a module as an ONNX file."""

from pathlib import Path

import bridge.backends.onnx.lowerings  # noqa: F401 - registers the lowerings
from bridge.backends.onnx import opsets
from bridge.backends.onnx.emitter import OnnxEmitter
from bridge.backends.onnx.empty_axes import enlarge_window_chains
from bridge.backends.onnx.encoding import Encoder
from bridge.backends.onnx.guards import prepare_checks
from bridge.backends.onnx.metadata import write_metadata
from bridge.backends.onnx.saturation import avoid_saturation
from bridge.backends.onnx.storage import store_model
from bridge.common.errors import BridgeError, format_names
from bridge.common.io.atomic_output import AtomicOutput
from bridge.common.io.onnx_schema import proto
from bridge.common.ir import dtypes
from bridge.common.ir.graph import Module
from bridge.common.options import TargetOptions


def write_model(
    module: Module, path: Path, output: AtomicOutput, options: TargetOptions
) -> list[str]:
    """Write `module`, with its weights in an external data file if they exceed the 2 GB limit."""
    opset = opsets.DEFAULT_OPSET if options.opset is None else options.opset
    if type(opset) is not int or opset not in opsets.OPSETS:
        raise BridgeError(
            f"opset={opset!r} is not supported; choose one from {opsets.OPSETS[0]} to "
            f"{opsets.OPSETS[-1]}, or omit it."
        )
    module = enlarge_window_chains(prepare_checks(module, checks=options.checks))
    if module.framework != "onnx":  # otherwise the file behaves as its source does
        module = avoid_saturation(module)
    opset_notes: list[str] = []
    while True:
        try:
            return (
                _create_complex_notes(module)
                + opset_notes
                + _write_with_opset(module, opset, options, path, output)
            )
        except opsets.OpsetTooOldError as error:  # raised before anything is staged
            if options.opset is not None:
                raise
            opset = error.min_opset
            opset_notes = [f"The file has opset {opset}, the first that allows {error.feature}."]


def _write_with_opset(
    module: Module, opset: int, options: TargetOptions, path: Path, output: AtomicOutput
) -> list[str]:
    emitter = OnnxEmitter(module.graph, opset, options.device, module.framework)
    region = emitter.lower_module(module, _find_passed_through_outputs(module), options.checks)
    names = (*module.input_names, *module.output_names)
    for tensor, name in zip((*region.inputs, *region.outputs), names, strict=True):
        tensor.name = name
    encoder = Encoder(opset, names)
    graph = encoder.encode_graph(region, "main")
    model = proto.ModelProto(
        ir_version=opsets.get_ir_version(opset),
        producer_name="model-bridge",
        opset_import=[{"domain": "", "version": opset}],
    )
    write_metadata(model, graph, module.metadata)
    return [*emitter.notes, *store_model(model, graph, encoder.initializers, path, output)]


def _find_passed_through_outputs(module: Module) -> list[int]:
    """Return the indices of the outputs that are inputs. ONNX names must be valid and unique."""
    inputs, outputs = module.inputs, module.outputs
    for name in (*inputs, *outputs):
        is_ambiguous = name in inputs and outputs.get(name, inputs[name]) is not inputs[name]
        if is_ambiguous or not name or name.encode(errors="replace").decode() != name:
            raise BridgeError(
                f"the name {name!r} is empty, is not Unicode, or refers to both an input and "
                "another output, which ONNX does not allow. Rename it in the source model."
            )
    return [index for index, name in enumerate(outputs) if name in inputs]


def _create_complex_notes(module: Module) -> list[str]:
    notes = []
    boundary_values = {**module.inputs, **module.outputs}
    if names := [name for name, value in boundary_values.items() if dtypes.is_complex(value.dtype)]:
        notes.append(
            f"ONNX has no complex operators, so the file holds {format_names(names)} "
            "as floats, with the real and imaginary parts on a new last axis."
        )
    return notes
