"""Copying the descriptive fields of the source model into the written one."""

from typing import Any

from bridge.common.ir.graph import Metadata


def write_metadata(model: Any, graph: Any, metadata: Metadata) -> None:
    """Set only the fields that have a value, so that a model without metadata gains no bytes."""
    for message, field, value in (
        (model, "doc_string", metadata.doc_string),
        (model, "domain", metadata.domain),
        (model, "model_version", metadata.model_version),
        (graph, "name", metadata.graph_name),
        (graph, "doc_string", metadata.graph_doc_string),
    ):
        if value:
            setattr(message, field, value)
    for message, properties in ((model, metadata.properties), (graph, metadata.graph_properties)):
        for key, value in properties:
            message.metadata_props.add(key=key, value=value)
    doc_strings = dict(metadata.value_doc_strings)
    for value_info in (*graph.input, *graph.output):
        if doc_string := doc_strings.get(value_info.name):
            value_info.doc_string = doc_string
    outputs = {value_info.name: value_info for value_info in graph.output}
    if set(metadata.output_order) == set(outputs):  # otherwise the outputs have been changed
        repeated = type(graph)(output=[outputs[name] for name in metadata.output_order])
        del graph.output[:]
        graph.output.extend(repeated.output)
