"""The option declarations, and what derives from them."""

import inspect
import subprocess
import sys

import pytest

import bridge
from bridge.api.options import LOAD_OPTIONS, SAVE_OPTIONS
from bridge.cli.flags import parse_flags
from bridge.cli.parser import parse_arguments
from bridge.common.options import LoadOptions, TargetOptions
from bridge.service.fields import parse_fields
from tests.helpers.model_files import write_onnx


@pytest.fixture
def add_model(tmp_path):
    signature = "(float[n, 3] x, float[n, 3] y) => (float[n, 3] z)"
    return write_onnx(tmp_path / "add.onnx", signature, "z = Add(x, y)")


@pytest.mark.parametrize(
    ("function", "options"),
    [(bridge.load, LOAD_OPTIONS), (bridge.save, SAVE_OPTIONS)],
    ids=["load", "save"],
)
def test_signature_matches_the_declaration(function, options):
    assert function.__kwdefaults__ == {option.name: option.default for option in options}
    assert all(f"    {option.name}: " in inspect.getdoc(function) for option in options)


def test_every_field_of_the_option_records_is_declared():
    assert set(LoadOptions._fields) - {option.name for option in LOAD_OPTIONS} == {"trace"}
    assert set(TargetOptions._fields) <= {option.name for option in SAVE_OPTIONS}


@pytest.mark.parametrize(
    ("flag", "field", "text", "name", "expected"),
    [
        ("--shape", "shapes", "x=batch,?,3", "shapes", {"x": ["batch", None, 3]}),
        ("--shape", "shape", '{"x": [1]}', "shapes", {"x": [1]}),
        ("--dtype", "dtype", "x=int32", "dtypes", {"x": "int32"}),
        ("--bound", "bound", "n=8", "bounds", {"n": 8}),
        ("--constant", "constant", "axes=0,2", "constants", {"axes": [0, 2]}),
        ("--input", "input", "a:0", "inputs", ["a:0"]),
        ("--output", "output", "b:0", "outputs", ["b:0"]),
        ("--tag", "tag", "serve", "tags", ["serve"]),
        ("--channels-first", "channels_first", "image", "channels_first", ["image"]),
        ("--signature", "signature", "serve", "signature", "serve"),
    ],
)
def test_flag_and_field_parse_alike(flag, field, text, name, expected):
    args = parse_arguments(["inspect", "m.onnx", flag, text])
    assert parse_flags(args, LOAD_OPTIONS)[name] == parse_fields({field: [text]})[name] == expected


def test_save_flags():
    flags = "--to iree --opset 21 --composites --device cuda --no-checks"
    args = parse_arguments(["convert", "m.onnx", "-o", "m.mlir", *flags.split()])
    assert parse_flags(args, SAVE_OPTIONS) == {
        "target": "iree",
        "opset": 21,
        "composites": True,
        "device": "cuda",
        "checks": False,
    }


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shapes": {"xx": [1, 3]}}, "did you mean 'x'"),
        ({"shapes": {"x": [1, 4]}}, "cannot be"),
        ({"shapes": {"x": "1,3"}}, "list of integers and dimension names"),
        ({"bounds": {"m": 3}}, "choose from: 'n'"),
        ({"bounds": {"n": -1}}, "non-negative integer, but is -1"),
        ({"dtypes": {"x": "int32"}}, "float32 in the file"),
        ({"constants": {"x": [1.0]}}, "cannot hold"),
        ({"signature": "serve"}, "tensorflow models only"),
    ],
)
def test_invalid_load_option_is_rejected(add_model, options, message):
    with pytest.raises(bridge.BridgeError, match=message):
        bridge.load(add_model, **options)


@pytest.mark.parametrize(("name", "value"), [("target", "onxx"), ("device", "gpu")])
def test_invalid_save_option_is_rejected(add_model, tmp_path, name, value):
    with pytest.raises(bridge.BridgeError, match=f"no {name} named '{value}'"):
        bridge.save(bridge.load(add_model), tmp_path / "out.onnx", **{name: value})


def test_help_does_not_import_numpy():
    command = [sys.executable, "-X", "importtime", "-m", "bridge", "convert", "--help"]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--shape" in process.stdout and "numpy" not in process.stderr
