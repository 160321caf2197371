"""Locating the symbol and params files."""

import pytest

import bridge
from tests.mxnet.reader.loading import SHAPES, get_error_message


@pytest.mark.parametrize("name", ["model-symbol.json", "model-0000.params", ".", "model"])
def test_any_path_locates_both_files(symbol, params, name):
    assert bridge.load(symbol.parent / name, shapes=SHAPES).files == (symbol, params)


def test_other_file_names(symbol, params):
    symbol, params = symbol.rename(symbol.parent / "n+t.json"), params.rename(symbol.parent / "w")
    assert bridge.load(symbol, params=params, shapes=SHAPES).files == (symbol, params)
    params = params.rename(symbol.parent / "other.params")
    assert "n+t-0000.params is next to n+t.json (only 'other.params')" in get_error_message(symbol)
    assert "the graph (PREFIX-symbol.json) is not in its directory" in get_error_message(params)
    params = params.rename(symbol.parent / "n+t.params")
    assert bridge.load(symbol, shapes=SHAPES).files == (symbol, params)


def test_several_epochs_are_ambiguous(symbol, params):
    later = params.with_name("model-0012.params")
    later.write_bytes(params.read_bytes())
    assert "'model-0000.params', 'model-0012.params'. Choose one with params=" in get_error_message(
        symbol
    )
    assert bridge.load(later, shapes=SHAPES).files == (symbol, later)


def test_symlink_out_of_the_directory_is_not_followed(symbol, params, tmp_path_factory):
    params.symlink_to(params.rename(tmp_path_factory.mktemp("outside") / "weights"))
    assert "outside the model's directory" in get_error_message(symbol)


@pytest.mark.parametrize("name", ["model-0000.params", "model-symbol.json"])
def test_every_truncation_is_reported(symbol, name):
    path = symbol.with_name(name)
    contents = path.read_bytes()
    for length in range(1, len(contents)):
        path.write_bytes(contents[:length])
        assert f"{name} is truncated" in get_error_message(symbol), length
