"""Damaged files, and small files that exceed resource limits."""

import shutil

import pytest
import tensorflow as tf
from google.protobuf import text_format

import bridge
from tests.helpers.modules import sample_normal
from tests.tf.graphs import save_function, v1

INDEX, DATA = "variables/variables.index", "variables/variables.data-00000-of-00001"
POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n"


def save_model(directory, shape=(3, 400), nested=False):
    w = tf.Variable(sample_normal(*shape), name="kernel")
    tracked = [[w]] if nested else [w]
    return save_function(directory, lambda x: x @ w, tf.TensorSpec([None, 3]), tracked=tracked)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return save_model(tmp_path_factory.mktemp("original"))


@pytest.fixture
def model(original, tmp_path):
    return shutil.copytree(original, tmp_path / "model")


def assert_rejected(path, message):
    with pytest.raises(bridge.BridgeError, match=message):
        bridge.compile(bridge.load(path))


def flip_bit(data):
    return data[:40] + bytes([data[40] ^ 1]) + data[41:]


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("saved_model.pb", lambda data: data[:-100], "truncated"),
        ("saved_model.pb", lambda data: data[:2], "truncated"),
        ("saved_model.pb", lambda data: b"", "empty"),
        ("saved_model.pb", lambda data: POINTER, "Git LFS"),
        (INDEX, lambda data: data[:-1], r"variables\.index is truncated"),
        (INDEX, flip_bit, r"variables\.index fails its checksum"),
        (INDEX, lambda data: b"<!DOCTYPE html><html>", "HTML"),
        (INDEX, None, r"variables\.index is missing"),
        (DATA, lambda data: data[:1000], r"'kernel'.*truncated"),
        (DATA, flip_bit, "tracked/0.*fails its checksum"),
        (DATA, lambda data: POINTER, "Git LFS"),
        (DATA, None, "data-00000-of-00001, the shard that holds 'tracked/0.*missing"),
        ("saved_model.pb", None, r"checkpoint with no graph.*export"),
    ],
)
def test_damaged_file_is_named(model, name, change, message):
    data = (model / name).read_bytes()
    (model / name).unlink()
    if change:
        (model / name).write_bytes(change(data))
    assert_rejected(model, message)


@pytest.mark.parametrize("options", [{"shape": (3, 5)}, {"nested": True}])
def test_another_models_weights(model, tmp_path, options):
    shutil.copytree(
        save_model(tmp_path / "other", **options) / "variables",
        model / "variables",
        dirs_exist_ok=True,
    )
    assert_rejected(model, "'kernel'.*another model's weights")


def test_symlink_out_of_the_directory_is_rejected(model, original):
    (model / DATA).unlink()
    (model / DATA).symlink_to(original / DATA)
    assert_rejected(model, "outside the model's directory")


def test_checkpoint_alone_and_a_chunked_model(model, tmp_path):
    prefix = tf.train.Checkpoint(w=tf.Variable(1.0)).save(str(tmp_path / "run/weights"))
    for path in (prefix, f"{prefix}.index", tmp_path / "run"):
        assert_rejected(path, "checkpoint with no graph")
    (model / "saved_model.pb").rename(model / "saved_model.cpb")
    assert_rejected(model, "chunked")


def format_node(name, op, *inputs, **attributes):
    fields = [f'input: "{source}"' for source in inputs]
    fields += [f'attr {{ key: "{key}" value {{ {value} }} }}' for key, value in attributes.items()]
    return f'{{ name: "{name}" op: "{op}" {" ".join(fields)} }}'


def format_constant(shape, values):
    dims = " ".join(f"dim {{ size: {size} }}" for size in shape)
    tensor = f"tensor {{ dtype: DT_FLOAT tensor_shape {{ {dims} }} {values} }}"
    return [format_node("c", "Const", value=tensor), format_node("y", "AddV2", "x", "c")]


def format_function(name, *callees):
    """Format a function that passes its argument through each of `callees` in order."""
    nodes, last = [], "a"
    for index, callee in enumerate(callees):
        nodes.append(f"node_def {format_node(f'n{index}', callee, last)}")
        last = f"n{index}:b:0"
    signature = (
        f'signature {{ name: "{name}" input_arg {{ name: "a" }} output_arg {{ name: "b" }} }}'
    )
    return f'function {{ {signature} {" ".join(nodes)} ret {{ key: "b" value: "{last}" }} }}'


def write_model(directory, nodes, functions=()):
    nodes = [format_node("x", "Placeholder", dtype="type: DT_FLOAT", shape="shape {}"), *nodes]
    text = "".join(f"node {node}\n" for node in nodes) + f"library {{ {' '.join(functions)} }}"
    text += " versions { producer: 22 }"  # from which an empty shape means a scalar
    (directory / "model.pb").write_bytes(text_format.Parse(text, v1.GraphDef()).SerializeToString())
    return directory / "model.pb"


CALL = [format_node("y", "f0", "x")]


@pytest.mark.parametrize(
    ("nodes", "functions", "message"),
    [
        ([format_node("y", "AddV2", "x", "gone")], (), "'y'.*'gone', which is not in the graph"),
        ([format_node("y", "Neg", "x:1")], (), "no output 1"),
        ([format_node("y", "Neg", "x", "x")], (), "has 2 inputs"),
        ([format_node("y", "Neg", "x", fast="b: true")], (), "unknown attribute 'fast'"),
        ([format_node("y", "Neg", "x")] * 2, (), "two nodes are named 'y'"),
        (
            [
                format_node("a", "Identity", "b"),
                format_node("b", "Identity", "a"),
                format_node("y", "Neg", "a"),
            ],
            (),
            "cycle",
        ),
        ([format_node("side", "Launch", "x"), format_node("y", "Neg", "x", "^side")], (), "Launch"),
        ([format_node("a", "Neg", "x"), format_node("y", "Merge", "a", "x")], (), "may return any"),
        ([format_node("y", "Exit", "x")], (), "does not leave a loop"),
        (format_constant([3], 'tensor_content: "abcd"'), (), "holds 4 bytes"),
        (format_constant([1], "float_val: [1, 2]"), (), "holds 2 elements"),
        (format_constant([-3], "float_val: 1"), (), "negative"),
        (format_constant([2**31, 2**31], "float_val: 1"), (), "beyond the limit"),
        (
            [
                format_node("y", "PartitionedCall", "x", f='func { name: "f" }'),
                format_node("z", "Neg", "y"),
            ],
            (),
            "'f', which is not in",
        ),
        (CALL, [format_function("f0", "f1"), format_function("f1", "f0")], "recursion"),
        (CALL, [format_function(f"f{i}", f"f{i + 1}") for i in range(100)], "nesting"),
        (
            CALL,
            [format_function(f"f{i}", *[f"f{i + 1}"] * 2) for i in range(40)],
            "number of nodes",
        ),
        (
            CALL,
            [format_function(f"f{i}", *[f"f{i + 1}"] * 2) for i in range(17)],
            "number of nodes",
        ),
    ],
)
def test_broken_graph_is_explained(tmp_path, nodes, functions, message):
    assert_rejected(write_model(tmp_path, nodes, functions), message)


def test_last_element_repeats_without_being_stored(tmp_path):
    module = bridge.load(write_model(tmp_path, format_constant([2**33], "float_val: [1, 2]"), ()))
    assert sum(weight.size for weight in module.weights) == 3
    module = bridge.load(write_model(tmp_path, format_constant([2, 50], "float_val: [1, 2]"), ()))
    (result,) = bridge.compile(module)(dict.fromkeys(module.inputs, 0.0)).values()
    assert result.tolist() == [[1] + [2] * 49, [2] * 50]


def test_long_chain_needs_no_deep_recursion(tmp_path):
    nodes = [format_node(f"n{i + 1}", "f0", f"n{i}") for i in range(3000)]
    path = write_model(
        tmp_path, [format_node("n0", "Neg", "x"), *nodes[::-1]], [format_function("f0")]
    )
    assert bridge.compile(bridge.load(path))({"x": sample_normal() * 0 + 2})["n3000:0"] == -2


def test_truncated_text_graph(tmp_path):
    (tmp_path / "graph.pbtxt").write_text(
        f"node {format_node('x', 'Placeholder')}\nnode {{\n name: "
    )
    assert_rejected(tmp_path / "graph.pbtxt", "truncated")
