"""The converter registry against the schemas of ONNX and ONNX Runtime."""

import onnx
import pytest
from onnxruntime.capi import _pybind_state

from bridge.onnx.registry import IGNORED_ATTRIBUTES, MAX_OPSET, get_operator_name, registry

STRING_OPS = {
    "RegexFullMatch",
    "StringConcat",
    "StringNormalizer",
    "StringSplit",
    "TfIdfVectorizer",
}
EXCLUDED_DOMAINS = {"ai.onnx.ml", "ai.onnx.preview.training"}
MICROSOFT = """
    FastGelu Gelu BiasGelu QuickGelu Attention MultiHeadAttention SkipLayerNormalization
    EmbedLayerNormalization SimplifiedLayerNormalization SkipSimplifiedLayerNormalization
    FusedMatMul MatMulNBits
"""


def find_missing_parameters(schema):
    """List the inputs and attributes of `schema` that its converter does not take."""
    name = get_operator_name(schema.domain, schema.name)
    converter = registry.find(name, schema.since_version)
    if converter is None:
        return [f"{name}-{schema.since_version}"]
    missing = set(schema.attributes) - set(converter.attributes) - IGNORED_ATTRIBUTES
    takes_output_names = converter.traits.get("takes_output_names", False)
    if (
        max(schema.min_input, len(schema.inputs)) + takes_output_names
        not in converter.operand_counts
    ):
        missing.add("the last input")
    return [f"{name}-{schema.since_version}: {parameter}" for parameter in missing]


def is_excluded(schema):
    return schema.domain in EXCLUDED_DOMAINS or schema.name in {*STRING_OPS, "ImageDecoder"}


def test_newest_opset_is_that_of_onnx():
    assert onnx.defs.onnx_opset_version() == MAX_OPSET


def test_every_version_is_translated_with_all_its_inputs_and_attributes():
    schemas = [s for s in onnx.defs.get_all_schemas_with_history() if not is_excluded(s)]
    assert len(schemas) > 600
    assert [parameter for schema in schemas for parameter in find_missing_parameters(schema)] == []


def test_only_excluded_operators_are_unsupported_and_each_has_a_hint():
    schemas = filter(is_excluded, onnx.defs.get_all_schemas_with_history())
    assert registry.complete().unsupported_hints.keys() == {
        get_operator_name(s.domain, s.name) for s in schemas
    }
    assert all(registry.unsupported_hints.values())


@pytest.mark.parametrize("name", MICROSOFT.split())
def test_microsoft_operator(name):
    schemas = [s for s in _pybind_state.get_all_operator_schema() if s.name == name]
    selected_schemas = [s for s in schemas if s.domain == "com.microsoft"] or schemas
    assert selected_schemas
    assert [
        parameter for schema in selected_schemas for parameter in find_missing_parameters(schema)
    ] == []
