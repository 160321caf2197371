"""The formats of a params file, and the errors for a damaged one."""

import io
import struct
import zipfile

import numpy as np
import pytest

import bridge
from bridge.common.ir.weights import FileWeight
from bridge.mxnet.reader.params import read_params
from tests.helpers.arrays import assert_outputs_close
from tests.mxnet.model_writer import (
    DTYPES,
    V1,
    V2,
    V3,
    serialize_array,
    serialize_params,
)
from tests.mxnet.reader.loading import MATRIX, get_error_message


def serialize_zip(compression=zipfile.ZIP_STORED, **members):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", compression) as archive:
        for name, array in members.items():
            with archive.open(f"{name}.npy", "w") as member:
                np.save(member, array)
    return stream.getvalue()


@pytest.mark.parametrize("layout", [None, V1, V2, V3])
def test_layouts_and_dtypes(params, layout):
    arrays = {f"aux:{dtype}": MATRIX.astype(dtype) for dtype in DTYPES} | {"é": MATRIX[0]}
    params.write_bytes(serialize_params(arrays, layout))
    weights = read_params(params)
    assert list(weights) == [*DTYPES, "é"]
    for weight, array in zip(weights.values(), arrays.values()):
        assert type(weight) is FileWeight
        assert_outputs_close(weight.read(), array, rtol=0, atol=0)


def test_rank_zero_is_absent_except_under_numpy_semantics(params):
    arrays = {
        "oldest": struct.pack("<I", 0),
        "classic": struct.pack("<I2i", V2, 0, 0),
        "numpy": struct.pack("<I2i", V3, 0, -1),
        "scalar": serialize_array(np.array(2.5), V3),
        "empty": serialize_array(np.zeros((0, 3)), V3),
    }
    params.write_bytes(serialize_params(arrays))
    shapes = {name: weight.read().shape for name, weight in read_params(params).items()}
    assert shapes == {"scalar": (), "empty": (0, 3)}


def test_sparse_values_are_counted_by_their_indices(params):
    """MXNet saves a stale value count of 0 for an array still being computed, and ignores it."""
    header = struct.pack("<I2iqi2q3i", V2, 2, 1, 0, 2, 2, 3, 1, 0, 0)
    index_types = struct.pack("<2iq2iq", 6, 1, 3, 6, 1, 1)
    params.write_bytes(
        serialize_params({"a": header + index_types + struct.pack("<f4q", 7, 0, 0, 1, 2)})
    )
    expected = np.float32([[0, 0, 0], [0, 0, 7]])
    assert_outputs_close(read_params(params)["a"].read(), expected, rtol=0, atol=0)


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_zip_format(params, compression):
    large = np.arange(300_000, dtype="int32")
    members = {
        "arg:plain": large,
        "columns": np.asfortranarray(MATRIX),
        "big": MATRIX.astype(">f4"),
    }
    rows = {"data": MATRIX[1:], "indices": [1], "shape": [2, 3], "format": b"row_sparse"}
    csr = {**rows, "data": MATRIX[1], "indices": [0, 1, 2], "indptr": [0, 0, 3], "format": b"csr"}
    for directory, parts in {"arg:rows": rows, "arg:csr": csr}.items():
        members |= {f"{directory}/{name}": part for name, part in parts.items()}
    params.write_bytes(serialize_zip(compression, **members))
    dense = np.array([[0, 0, 0], [3, 4, 5]], "float32")
    expected = {"rows": dense, "csr": dense, "plain": large, "columns": MATRIX, "big": MATRIX}
    weights = read_params(params)
    assert weights.keys() == expected.keys()
    for name, array in expected.items():
        assert_outputs_close(weights[name].read(), array, rtol=0, atol=0)


ARCHIVE = serialize_zip(fc_weight=MATRIX, fc_bias=MATRIX[0, :2])


@pytest.mark.parametrize(
    "contents, cause",
    [
        (ARCHIVE[:-30], "model-0000.params is truncated"),
        (ARCHIVE.replace(MATRIX.tobytes(), MATRIX[::-1].tobytes()), "CRC"),
        (serialize_zip(fc_weight=np.array([{}])), "holds object, not numbers"),
    ],
    ids=["truncated", "checksum", "dtype"],
)
def test_damaged_zips(symbol, params, contents, cause):
    params.write_bytes(contents)
    assert cause in get_error_message(symbol)


@pytest.mark.parametrize(
    "shape, rows, cause", [([2, 3], [2], "is damaged"), ([2**20, 2**20], [0], "beyond the limit")]
)
def test_damaged_sparse_arrays(params, shape, rows, cause):
    parts = {"data": MATRIX[1:], "indices": rows, "shape": shape, "format": b"row_sparse"}
    params.write_bytes(serialize_zip(**{f"thin/{name}": part for name, part in parts.items()}))
    with pytest.raises(bridge.BridgeError, match=f"'thin' .*{cause}"):
        read_params(params)["thin"].read()


@pytest.mark.parametrize(
    "contents, cause",
    [
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b"<!DOCTYPE html><html>", "HTML web page"),
        (b"some other kind of file", "not an MXNet params file"),
        (serialize_params({"a": MATRIX})[:-17] + bytes(8), "have no names"),
        (serialize_params({"a": struct.pack("<I2i", V2, 0, 99)}), "the rank 99 in array 1 of 1"),
        (
            serialize_params({"a": struct.pack("<I2iq3i", V2, 0, 1, 1, 1, 0, 77)}),
            "unknown dtype 77",
        ),
        (serialize_params({"a": struct.pack("<I2iq3i", V2, 0, 1, 2**60, 1, 0, 0)}), "truncated"),
        (struct.pack("<3Q", 0x112, 0, 2**50), "beyond the limit"),
        (
            serialize_params({"fc_weight": MATRIX.T.copy(), "fc_bias": MATRIX[0, :2]}),
            "array 'fc_weight' is [3, 2], but the symbol and its input need [2, 3]",
        ),
        (
            serialize_params({"0.weight": MATRIX, "fc_bias": MATRIX[0, :2]}),
            "lacks the weight 'fc_weight', and has others, such as '0.weight'",
        ),
    ],
    ids=lambda item: item if isinstance(item, str) else "",
)
def test_wrong_params(symbol, params, contents, cause):
    params.write_bytes(contents)
    assert cause in get_error_message(symbol)
