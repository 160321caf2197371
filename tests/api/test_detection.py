"""Selecting the frontend for a file, a directory or a prefix."""

import shutil

import pytest

import bridge
from bridge.api.detection import detect_frontend
from tests.helpers.model_files import CASES, ONNX_CASE, get_model_path


def write_files(directory, names):
    for name in names.split():
        (directory / name).parent.mkdir(exist_ok=True)
        (directory / name).write_bytes(b"unidentifiable")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("m.bin", b"just some words", "unknown format"),
        ("m.onnx", b"\n<!DOCTYPE html><html>", "HTML"),
        ("m.onnx", b"PK\3\4" + bytes(26) + b"archive/data.pkl", "PyTorch"),
        ("m.pb", b"PK\3\4" + bytes(26) + b"metadata.json", "Keras"),
        ("m.onnx", b'P\0\0\0\0\0\0\0{"w":{"dtype":"F32"}}', "safetensors"),
        ("m.pkl", b"\x80\x04\x95", "pickle"),
    ],
)
def test_unsupported_format_is_detected_by_content(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(bridge.BridgeError, match=message):
        bridge.load(tmp_path / name)


@pytest.mark.parametrize(
    ("source", "framework"),
    [
        (CASES / "core/tf-reshape-float16-add-axis/model.pb", "tensorflow"),
        (get_model_path(ONNX_CASE), "onnx"),
    ],
    ids=["tensorflow", "onnx"],
)
def test_model_without_a_suffix_is_detected(tmp_path, source, framework):
    assert bridge.load(shutil.copy(source, tmp_path / "download")).framework == framework


def test_json_that_starts_like_a_graph_def_is_mxnet(tmp_path):
    (path := tmp_path / "download").write_text('\n{\n  "nodes": []}')
    assert detect_frontend(path)[0].name == "mxnet"


@pytest.mark.parametrize(
    ("files", "path", "expected_frontend", "expected_path"),
    [
        ("m-symbol.json m.meta", "m", "mxnet", "m-symbol.json"),
        ("m.index m.meta", "m", "tensorflow", "m.meta"),
        ("m.data-00000-of-00001", "m.data-00000-of-00001", "tensorflow", "m.data-00000-of-00001"),
        ("saved_model.pb m.onnx", "", "tensorflow", ""),
        ("1/saved_model.pb 2/saved_model.pb", "", "tensorflow", ""),
        ("m.onnx fingerprint.pb checkpoint", "", "onnx", "m.onnx"),
        ("m.bridge", "", "bridge", "m.bridge"),
        ("m-0000.params", "", "mxnet", ""),
    ],
)
def test_path_is_resolved_by_name(tmp_path, files, path, expected_frontend, expected_path):
    write_files(tmp_path, files)
    frontend, model_path = detect_frontend(tmp_path / path)
    assert (frontend.name, model_path) == (expected_frontend, tmp_path / expected_path)


@pytest.mark.parametrize(
    ("files", "path", "message"),
    [
        ("", "absent.onnx", "no such file"),
        ("notes.txt", "", "contains no model"),
        ("a.onnx b.pb", "", "contains several models"),
    ],
)
def test_path_without_exactly_one_model_is_rejected(tmp_path, files, path, message):
    write_files(tmp_path, files)
    with pytest.raises(bridge.BridgeError, match=message):
        bridge.load(tmp_path / path)
