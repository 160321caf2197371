"""The opset, names, dimensions, metadata and notes of a written file."""

import os
import subprocess
import sys

import numpy as np
import onnx
import pytest

import bridge
from bridge.backends.onnx import opsets
from bridge.common import ops
from bridge.common.ir import dtypes
from bridge.common.ir.dtypes import INT32
from bridge.common.ir.graph import Metadata
from tests.backends.onnx.files import load_default_session, write_checked_model
from tests.helpers.model_files import ONNX_CASE, ROOT, get_model_path
from tests.helpers.modules import build_module, sample_normal


def get_dims(value):
    return [dim.dim_param or dim.dim_value for dim in value.type.tensor_type.shape.dim]


def build_relu_module():
    return build_module(ops.relu, x="float32[batch, 3]")


def read_opset(path):
    (entry,) = onnx.load(path).opset_import
    assert entry.domain == ""
    return entry.version


@pytest.mark.parametrize("opset", opsets.OPSETS)
def test_each_opset_gets_the_oldest_compatible_ir_version(opset, tmp_path):
    model = onnx.load(write_checked_model(build_relu_module(), tmp_path, opset=opset))
    assert model.opset_import[0].version == opset
    assert model.ir_version == onnx.helper.find_min_ir_version_for(model.opset_import)


def test_the_default_opset_is_21(tmp_path):
    assert read_opset(write_checked_model(build_relu_module(), tmp_path)) == 21


@pytest.mark.parametrize("opset", [12, 29, 0, "17", 17.0])
def test_an_unsupported_opset_is_rejected(opset, tmp_path):
    with pytest.raises(bridge.BridgeError, match="choose one from 13 to 28"):
        bridge.save(build_relu_module(), tmp_path / "model.onnx", opset=opset)
    assert not list(tmp_path.iterdir())


def test_only_the_default_opset_is_raised_automatically(tmp_path):
    module = build_module(lambda x: ops.bitcast(x, INT32), x="float32[n]")
    with pytest.raises(bridge.BridgeError, match="needs ONNX opset 26"):
        bridge.save(module, tmp_path / "model.onnx", opset=21)
    assert not list(tmp_path.iterdir())
    (note,) = bridge.save(module, tmp_path / "model.onnx").notes
    assert "opset 26" in note
    assert read_opset(tmp_path / "model.onnx") == 26


def test_names_order_and_dimensions_are_preserved(tmp_path):
    module = build_module(
        lambda x, ids, unused: [ops.concat([x, x], 1), ops.reshape(ids, (-1,))],
        x="float32[batch, seq, 4]",
        ids="int32[batch, seq]",
        unused="bool[]",
    )._replace(input_names=("größe 1", "a/b:0", "Concat"), output_names=("z", "constant"))
    graph = onnx.load(write_checked_model(module, tmp_path)).graph
    assert [(value.name, get_dims(value)) for value in (*graph.input, *graph.output)] == [
        ("größe 1", ["batch", "seq", 4]),
        ("a/b:0", ["batch", "seq"]),
        ("Concat", []),
        ("z", ["batch", "2*seq", 4]),
        ("constant", ["batch*seq"]),
    ]


def test_nodes_and_weights_are_named_after_the_source(tmp_path):
    source = onnx.parser.parse_model("""
        <ir_version: 9, opset_import: ["" : 18]> model (float[n, 99] x) => (float[n, 99] y) {
            [first] t = Mul(x, gain)
            [second] y = Tanh(t)
        }""")
    source.graph.initializer.append(onnx.numpy_helper.from_array(sample_normal(99), "gain"))
    onnx.save(source, tmp_path / "source.onnx")
    graph = onnx.load(write_checked_model(bridge.load(tmp_path / "source.onnx"), tmp_path)).graph
    assert [node.name for node in graph.node] == ["first", "second"]
    assert [tensor.name for tensor in graph.initializer] == ["gain"]


def test_an_output_may_be_an_input_a_constant_or_another_output(tmp_path):
    module = build_module(lambda x: [x, x, -x, -x, ops.constant([7], INT32)], x="float32[n]")
    module = module._replace(output_names=("x", "copy", "a", "b", "seven"))
    results = load_default_session(write_checked_model(module, tmp_path))({"x": np.float32([1, 2])})
    assert {name: array.tolist() for name, array in results.items()} == {
        **{"x": [1, 2], "copy": [1, 2], "a": [-1, -2], "b": [-1, -2], "seven": [7]}
    }


@pytest.mark.parametrize("name", ["x", "", "\udc80"])
def test_an_invalid_name_is_rejected(name, tmp_path):
    with pytest.raises(bridge.BridgeError, match="Rename it"):
        bridge.save(build_relu_module()._replace(output_names=(name,)), tmp_path / "model.onnx")


def test_metadata_and_repeated_outputs_are_written(tmp_path):
    metadata = Metadata(
        properties=(("labels", "cat,dog"),),
        doc_string="A model.",
        domain="org.example",
        model_version=7,
        graph_name="classifier",
        graph_doc_string="A graph.",
        graph_properties=(("stage", "2"),),
        value_doc_strings=(("x", "An input."), ("out1", "An output.")),
        output_order=("out1", "out0", "out1"),
    )
    module = build_module(lambda x: [-x, x * x], x="float32[n]")._replace(metadata=metadata)
    path = write_checked_model(module, tmp_path)
    model = onnx.load(path)
    assert (model.doc_string, model.domain, model.model_version) == ("A model.", "org.example", 7)
    assert [output.name for output in model.graph.output] == ["out1", "out0", "out1"]
    assert load_default_session(path)({"x": np.float32([3])}) == {"out0": -3, "out1": 9}
    reloaded = bridge.load(path).metadata
    assert reloaded._replace(value_doc_strings=tuple(sorted(reloaded.value_doc_strings))[::-1]) == (
        metadata
    )


def test_a_model_without_asserts_has_no_notes(tmp_path):
    assert bridge.save(build_relu_module(), tmp_path / "model.onnx").notes == []


def test_complex_numbers_become_pairs_with_a_note(tmp_path):
    module = build_module(ops.transpose, z="complex64[n, 3]")
    (note,) = bridge.save(module, tmp_path / "model.onnx").notes
    assert "'z', 'out0'" in note
    assert get_dims(onnx.load(tmp_path / "model.onnx").graph.output[0]) == [3, "n", 2]


def test_regions_deeper_than_protobuf_parses_are_rejected(tmp_path):
    def build_nested_branches(x, depth):
        if not depth:
            return [-x]
        return ops.cond(x > depth, lambda: build_nested_branches(x + 1, depth - 1), lambda: [x])

    path = write_checked_model(
        build_module(lambda x: build_nested_branches(x, 30), x="float32[]"), tmp_path
    )
    assert load_default_session(path)({"x": np.array(99, np.float32)})["out0"] == -129
    with pytest.raises(bridge.BridgeError, match="cannot nest more than 30"):
        bridge.save(build_module(lambda x: build_nested_branches(x, 31), x="float32[]"), path)


def test_an_inexpressible_operation_is_rejected(tmp_path):
    module = build_module(lambda x: ops.bitcast(x, dtypes.parse_dtype("int4")), x="uint8[n]")
    with pytest.raises(bridge.BridgeError, match="choose another target"):
        bridge.save(module, tmp_path / "model.onnx")


def test_every_process_writes_the_same_bytes_without_importing_onnx(tmp_path):
    script = """if True:
        import sys, bridge
        from tests.backends import programs
        bridge.save(bridge.load(sys.argv[1]), f"{sys.argv[2]}-file.onnx")
        for name in ("shaping-int64", "slicing-float32", "control_flow", "sizes_from_data"):
            bridge.save(programs.build_program(name), f"{sys.argv[2]}-{name}.onnx")
        assert not {"onnx", "onnxruntime", "ml_dtypes", "scipy"} & set(sys.modules)
    """
    for seed in "12":
        command = [sys.executable, "-c", script, get_model_path(ONNX_CASE), tmp_path / seed]
        subprocess.run(command, check=True, cwd=ROOT, env={**os.environ, "PYTHONHASHSEED": seed})
    first, second = ([p.read_bytes() for p in sorted(tmp_path.glob(f"{s}-*"))] for s in "12")
    assert len(first) == 5
    assert first == second
