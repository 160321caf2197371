"""The descriptive fields of an ONNX model, which a conversion preserves."""

from collections.abc import Iterable
from typing import Any

from bridge.common.io.onnx_schema import decode_text
from bridge.common.ir.graph import Metadata, Module
from bridge.common.options import LoadOptions


def read_metadata(model: Any, module: Module, options: LoadOptions) -> Metadata:
    """Read the fields of `model` that describe `module`, its translation under `options`."""
    graph = model.graph
    boundary_names = {*module.input_names, *module.output_names}
    value_doc_strings = {
        value.name: decode_text(value.doc_string)
        for value in (*graph.value_info, *graph.output, *graph.input)
        if value.doc_string and value.name in boundary_names
    }
    output_order = tuple(value.name for value in graph.output)
    has_repeated_output = len(set(output_order)) < len(output_order)
    keeps_outputs = not options.outputs and set(output_order) == set(module.output_names)
    return Metadata(
        properties=_read_properties(model.metadata_props),
        doc_string=decode_text(model.doc_string),
        domain=decode_text(model.domain),
        model_version=model.model_version,
        graph_name=decode_text(graph.name),
        graph_doc_string=decode_text(graph.doc_string),
        graph_properties=_read_properties(graph.metadata_props),
        value_doc_strings=tuple(value_doc_strings.items()),
        output_order=output_order if has_repeated_output and keeps_outputs else (),
    )


def _read_properties(entries: Iterable[Any]) -> tuple[tuple[str, str], ...]:
    return tuple((decode_text(entry.key), decode_text(entry.value)) for entry in entries)
