"""The descriptive fields of a model, and its repeated outputs."""

import numpy as np
from onnx import helper

from bridge.common.ir.graph import Metadata
from bridge.onnx import backend
from tests.helpers.arrays import assert_outputs_close
from tests.onnx.harness import (
    load,
    make_oracle,
    parse_model,
)

REPEATED_OUTPUTS = """classifier (float[2] x) => (float[2] y, float[2] z, float[2] y) {
    y = Relu (x)
    z = Neg (x)
}"""


def test_metadata_is_read():
    model = parse_model(REPEATED_OUTPUTS)
    model.doc_string, model.domain, model.model_version = "Expects 16 kHz.", "org.example", 7
    model.graph.doc_string, model.graph.input[0].doc_string = "The main graph.", "Samples."
    model.graph.metadata_props.add(key="stage", value="final")
    helper.set_model_props(model, {"labels": "cat, dog"})
    assert load(model).metadata == Metadata(
        properties=(("labels", "cat, dog"),),
        doc_string="Expects 16 kHz.",
        domain="org.example",
        model_version=7,
        graph_name="classifier",
        graph_doc_string="The main graph.",
        graph_properties=(("stage", "final"),),
        value_doc_strings=(("x", "Samples."),),
        output_order=("y", "z", "y"),
    )


def test_selected_outputs_replace_the_output_order():
    assert load(parse_model(REPEATED_OUTPUTS), outputs=["z", "y"]).metadata.output_order == ()


def test_backend_returns_repeated_outputs():
    model, feed = parse_model(REPEATED_OUTPUTS), {"x": np.array([-1, 2], np.float32)}
    outputs = backend.prepare(model).run(feed)
    assert_outputs_close(list(outputs), make_oracle(model)(feed))
    assert_outputs_close(outputs["z"], -feed["x"])
