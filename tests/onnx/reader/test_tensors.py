"""Stored tensors in every encoding, and damaged ones."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import bridge
from bridge.common.io import onnx_schema, protobuf
from bridge.common.ir.weights import FileWeight
from tests.helpers.arrays import assert_outputs_close
from tests.helpers.modules import sample_normal
from tests.onnx.cases import LAYER_FEED, make_layer_model
from tests.onnx.harness import (
    assert_matches_onnxruntime,
    load,
    make_oracle,
    parse_model,
    run,
)

IDENTITY_MODEL = "g () => (y) { y = Identity(w) }"


@pytest.mark.parametrize("name", vars(onnx_schema.proto))
def test_message_fields_match_onnx(name):
    nested_messages = {
        "Segment": TensorProto.Segment,
        "Dimension": onnx.TensorShapeProto.Dimension,
        "TensorType": onnx.TypeProto.Tensor,
        "ContainerType": onnx.TypeProto.Sequence,
    }
    expected_fields = (nested_messages.get(name) or getattr(onnx, name)).DESCRIPTOR.fields_by_name
    for field in getattr(onnx_schema.proto, name).DESCRIPTOR.fields:
        if not field.name.endswith(("_data_offset", "_data_length")):
            assert field.number == expected_fields[field.name].number
            assert field.is_repeated == expected_fields[field.name].is_repeated


@pytest.mark.parametrize("raw", [True, False], ids=["raw", "typed"])
@pytest.mark.parametrize("code", onnx_schema.DTYPE_NAMES, ids=onnx_schema.DTYPE_NAMES.get)
def test_every_element_type(code, raw):
    dtype = helper.tensor_dtype_to_np_dtype(code)
    with np.errstate(all="ignore"):
        array = np.array([[1, 0.5, 2], [0, -1, 1], [4, -2, 1]]).astype(dtype)
    if dtype.kind in "iu":
        array[0, :2] = ml_dtypes.iinfo(dtype).min, ml_dtypes.iinfo(dtype).max
    model = parse_model(IDENTITY_MODEL)
    typed = helper.make_tensor("w", code, array.shape, array.reshape(-1))
    model.graph.initializer.append(numpy_helper.from_array(array, "w") if raw else typed)
    assert_outputs_close(run(load(model), {}), [numpy_helper.to_array(model.graph.initializer[0])])


@pytest.mark.parametrize("one_file", [True, False])
def test_external_data(tmp_path, one_file):
    path, (expected,) = tmp_path / "model.onnx", make_oracle(make_layer_model())(LAYER_FEED)
    onnx.save(
        make_layer_model(), path, save_as_external_data=True, all_tensors_to_one_file=one_file
    )
    module = bridge.load(path)
    assert [type(weight) for weight in module.weights] == [FileWeight]
    assert set(module.files) == set(tmp_path.iterdir())
    assert_outputs_close(run(module, LAYER_FEED), [expected])


def test_data_beyond_2_gigabytes_stays_in_its_file(tmp_path):
    rows, row = 2**19 + 1, sample_normal(1024)
    with (tmp_path / "data.bin").open("wb") as file:  # a sparse file, which uses no disk space
        file.seek(rows * row.nbytes)
        file.write(row.tobytes())
    model = parse_model("g (int64 i) => (float[1024] y, z) { y = Gather(big, i)  z = Neg(last) }")
    for name, dims, offset in (("big", [rows, 1024], 0), ("last", [1024], rows * row.nbytes)):
        tensor = model.graph.initializer.add(name=name, data_type=1, dims=dims, data_location=1)
        tensor.external_data.add(key="location", value="data.bin")
        tensor.external_data.add(key="offset", value=str(offset))
    (path := tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    assert max(weight.nbytes for weight in bridge.load(path).weights) > 2**31
    assert_outputs_close(run(bridge.load(path, outputs=["z"]), {}), [-row])


def test_large_embedded_tensors_are_not_copied(tmp_path, monkeypatch):
    monkeypatch.setattr(protobuf, "WALKED_FILE_BYTES", 0)
    onnx.save(make_layer_model(), path := tmp_path / "model.onnx")
    module = bridge.load(path)
    assert [type(weight) for weight in module.weights] == [FileWeight]
    assert_outputs_close(run(module, LAYER_FEED), make_oracle(make_layer_model())(LAYER_FEED))


@pytest.mark.parametrize("indices", [[1, 1199], [[0, 1], [2, 399]]], ids=["flat", "coordinates"])
def test_sparse_initializer(indices):
    model = make_layer_model()
    del model.graph.initializer[:]
    parts = (
        numpy_helper.from_array(np.float32([5, -7]), "w"),
        numpy_helper.from_array(np.int64(indices)),
    )
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [3, 400]))
    assert_matches_onnxruntime(model, LAYER_FEED)


def make_model_with_tensor(**fields):
    model = parse_model("g (float[4] x) => (y) { y = Add(x, w) }")
    model.graph.initializer.add(**{"name": "w", "data_type": 1, "dims": [4]} | fields)
    return model


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"raw_data": bytes(15)}, "holds 15 bytes"),
        ({"float_data": [1, 2]}, "holds 8 bytes"),
        ({"dims": [2**31, 2**31]}, "beyond the limit"),
        ({"dims": [-4]}, "negative dimension"),
        ({"data_type": 99}, "element type 99"),
        ({"data_location": 1}, "no valid external data location"),
    ],
)
def test_damaged_tensor(fields, message):
    with pytest.raises(bridge.BridgeError, match=f"tensor 'w'.*{message}"):
        load(make_model_with_tensor(**fields))


@pytest.mark.parametrize(
    ("location", "message"),
    [
        ("../outside.bin", "outside the model's directory"),
        ("..\\outside.bin", "outside the model's directory"),
        ("{parent}/outside.bin", "outside the model's directory"),
        ("link.bin", "outside the model's directory"),
        ("missing.bin", "'missing.bin'.*is missing"),
        ("short.bin", "short.bin is truncated"),
        ("pointer.bin", "Git LFS pointer"),
    ],
)
def test_invalid_external_data(tmp_path, location, message):
    (directory := tmp_path / "model").mkdir()
    (tmp_path / "outside.bin").write_bytes(sample_normal(4).tobytes())
    (directory / "link.bin").symlink_to(tmp_path / "outside.bin")
    (directory / "short.bin").write_bytes(sample_normal(3).tobytes())
    (directory / "pointer.bin").write_text("version https://git-lfs.github.com/spec/v1\n")
    entry = onnx.StringStringEntryProto(key="location", value=location.format(parent=tmp_path))
    model = make_model_with_tensor(data_location=1, external_data=[entry])
    (directory / "model.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(bridge.BridgeError, match=message):
        bridge.load(directory / "model.onnx")


def test_truncated_file_is_rejected(tmp_path, subtests):
    data = make_model_with_tensor(raw_data=sample_normal(4).tobytes()).SerializeToString()
    required_length = data.index(b"com.microsoft") - 4  # only opsets that nothing uses follow
    for length in range(required_length):
        (path := tmp_path / "model.onnx").write_bytes(data[:length])
        with subtests.test(length=length), pytest.raises(bridge.BridgeError, match=r"model\.onnx"):
            bridge.load(path)
