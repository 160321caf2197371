"""Each converter's signature against TensorFlow's own definition of its operator."""

import inspect

import pytest
import tensorflow as tf
from tensorflow.python.framework import op_def_registry

from bridge.tf.registry import IGNORED_ATTRIBUTES, registry
from tests.tf.graphs import STRUCTURAL_OPS
from tests.tf.ops.case_index import CASES, RANDOM_CASES
from tests.tf.ops.cases import skip_if_absent

OPS = sorted(
    name
    for name, (converter, *_) in registry.complete().converters.items()
    if converter.function.__module__.startswith("bridge.tf.ops.") and name not in STRUCTURAL_OPS
)


def decode_attribute(value):
    kind = value.WhichOneof("value")
    if kind == "list":
        return (*value.list.i, *value.list.f, *value.list.s)
    if kind == "type":
        return tf.as_dtype(value.type).as_numpy_dtype
    return value.s.decode() if kind == "s" else getattr(value, kind)


def test_every_operator_has_a_case():
    assert set(OPS) == {*CASES, *RANDOM_CASES}


@pytest.mark.parametrize("op", OPS)
def test_signature_matches_the_definition(op):
    skip_if_absent(op)
    converter, definition = registry.find(op), op_def_registry.get(op)
    parameters = inspect.signature(converter.function).parameters
    for attribute in definition.attr:
        if attribute.name not in converter.attributes:
            assert attribute.name in IGNORED_ATTRIBUTES
        elif attribute.HasField("default_value"):
            default = parameters[converter.attributes[attribute.name]].default
            assert default == decode_attribute(attribute.default_value), attribute.name
    declared = {attribute.name for attribute in definition.attr}
    assert converter.required <= declared
    if not any(argument.number_attr for argument in definition.input_arg):
        assert len(definition.input_arg) in converter.operand_counts
    names = tuple(argument.name for argument in definition.output_arg)
    assert converter.traits.get("outputs", names[:1])[: len(names)] == names
    counts = {output.name: output.number_attr for output in definition.output_arg[:-1]}
    for name, attribute in counts.items():
        assert converter.traits.get("counts", {}).get(name, "") == attribute


@pytest.mark.parametrize("op", OPS)
def test_no_ignored_attribute_decides_a_result_type(op):
    skip_if_absent(op)
    definition = op_def_registry.get(op)
    shown = {argument.type_attr for argument in definition.input_arg}
    for argument in definition.output_arg:
        known = {"", *shown, *registry.find(op).attributes}
        follows_the_input = "FFT" in op  # float32 goes with complex64, float64 with complex128
        assert argument.type_attr in known or follows_the_input
