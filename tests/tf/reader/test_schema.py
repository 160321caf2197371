"""The protobuf schema and the structural converters, against TensorFlow's definitions."""

import pytest
import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2, tensor_bundle_pb2, trackable_object_graph_pb2
from tensorflow.python.framework import op_def_registry
from tensorflow.python.training import checkpoint_state_pb2

from bridge.tf.reader import tensors
from bridge.tf.reader.schema import REFERENCE_OFFSET, proto
from bridge.tf.registry import IGNORED_ATTRIBUTES, registry
from tests.tf.graphs import STRUCTURAL_OPS


def compare_descriptors(actual, expected, seen):
    seen.add(actual)
    for field in actual.fields:
        if not field.name.startswith("tensor_content_"):  # its offset in the file
            reference = expected.fields_by_number[field.number]
            for trait in ("name", "type", "is_repeated"):
                assert getattr(field, trait) == getattr(reference, trait), field.full_name
            if field.enum_type:
                numbers = {value.name: value.number for value in field.enum_type.values}
                assert numbers.items() >= {(v.name, v.number) for v in reference.enum_type.values}
            if field.message_type and field.message_type not in seen:
                compare_descriptors(field.message_type, reference.message_type, seen)


def test_every_field_is_tensorflows():
    seen = set()
    for reference in (
        saved_model_pb2.SavedModel,
        tensor_bundle_pb2.BundleHeaderProto,
        tensor_bundle_pb2.BundleEntryProto,
        checkpoint_state_pb2.CheckpointState,
        trackable_object_graph_pb2.TrackableObjectGraph,
    ):
        compare_descriptors(
            getattr(proto, reference.DESCRIPTOR.name).DESCRIPTOR, reference.DESCRIPTOR, seen
        )
    assert seen >= {message.DESCRIPTOR for message in vars(proto).values()}


def test_every_numeric_dtype_is_tensorflows():
    for code in filter(tensors.is_numeric, range(1, len(tensors.TYPE_NAMES) + 1)):
        expected = tf.as_dtype(code).name.removeprefix("q")
        assert tensors.decode_dtype(code).name == expected
        assert tensors.decode_dtype(code + REFERENCE_OFFSET).name == expected


@pytest.mark.parametrize("op", STRUCTURAL_OPS)
def test_converter_knows_its_attributes_and_outputs(op):
    converter, definition = registry.find(op), op_def_registry.get(op)
    assert {a.name for a in definition.attr} <= {*converter.attributes, *IGNORED_ATTRIBUTES}
    assert converter.required <= {
        a.name for a in definition.attr if not a.HasField("default_value")
    }
    names = tuple(argument.name for argument in definition.output_arg)
    assert converter.traits.get("outputs") == (names if len(names) > 1 else None)
