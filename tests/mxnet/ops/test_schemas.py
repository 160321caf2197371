"""The converters against MXNet's operator registry and signatures."""

import re

import pytest

from bridge.mxnet.reader import attributes
from bridge.mxnet.registry import registry
from tests.mxnet.ops.table import CASES

# MXNet documents another operator's attributes for these, and the cases cover the real ones.
MISDOCUMENTED = ("_linspace", "_npi_concatenate")


def get_converters():
    return {name: registry.find(name) for name in registry.complete().converters}


def test_every_operator_has_a_case(oracle):
    """A name that MXNet 1.9.1 lacks must share the converter of one that it has."""
    tested = {oracle.operators[op]["name"] for op in CASES}
    shared = {registry.find(op) for op in CASES}
    untested = [
        name
        for name, converter in get_converters().items()
        if "subgraph_bindings"
        not in converter.traits  # control flow, which test_live_models.py covers
        and (
            oracle.operators[name]["name"] not in tested
            if name in oracle.operators
            else converter not in shared
        )
    ]
    assert untested == []


def test_aliases_are_supported_or_unsupported_together(oracle):
    registered = {*get_converters(), *registry.unsupported_hints}
    canonical_names = {
        oracle.operators[name]["name"] for name in registered & oracle.operators.keys()
    }
    assert [
        n
        for n, s in oracle.operators.items()
        if s["name"] in canonical_names and n not in registered
    ] == []


def _iterate_defaults(signature):
    """Yield each attribute with its default string, or None if it is required."""
    for name, type_string in signature["arguments"].items():
        if not re.match("NDArray|Symbol", type_string):
            default = re.search(r"default='?(.*?)'?$", type_string)
            yield name, default and default[1]


def _iterate_differences(converter, signature):
    for name, text in _iterate_defaults(signature):
        if name not in converter.attributes:
            if name not in attributes.IGNORED_ATTRIBUTES:
                yield f"{name} is unknown"
        elif text is not None and name in converter.required:
            if text != "None":
                yield f"{name} should default to {text}"
        elif text is not None:
            keyword = converter.attributes[name]
            actual = converter.function.__kwdefaults__[keyword]
            try:
                annotation = attributes.get_attribute_types(converter)[name]
                expected = attributes.parse_attribute(name, text, annotation)
            except Exception as error:
                yield f"{name}={text}: {error}"
                continue
            if actual != (
                pytest.approx(expected) if isinstance(expected, float | tuple) else expected
            ):
                yield f"{name} defaults to {actual}, expected {text}"


def test_attributes_and_defaults_are_those_of_mxnet(oracle):
    differences = {
        name: list(_iterate_differences(converter, oracle.operators[name]))
        for name, converter in get_converters().items()
        if name in oracle.operators and oracle.operators[name]["name"] not in MISDOCUMENTED
    }
    assert {name: messages for name, messages in differences.items() if messages} == {}
