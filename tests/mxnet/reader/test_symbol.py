"""The formats of a symbol file, and the errors for a damaged one."""

import json

import pytest

import bridge
from tests.mxnet.model_writer import (
    build_symbol,
    write_model,
)
from tests.mxnet.reader.loading import SHAPES, get_error_message


@pytest.mark.parametrize(
    "change, cause",
    [
        (lambda d: d.pop("heads"), "not an MXNet symbol"),
        (lambda d: d.update(heads=[]), "has no outputs"),
        (lambda d: d.update(heads=[[3, 1]]), "output 1 of node 'fc' (FullyConnected) is needed"),
        (lambda d: d.update(attrs={"mxnet_version": "new"}), "'mxnet_version' is not a number"),
        (lambda d: d["nodes"][3].pop("op"), "node 3 has no valid op"),
        (lambda d: d["nodes"][3]["inputs"].append([9, 0]), "node 'fc' reads node 9"),
        (lambda d: d["nodes"][3]["inputs"].append([3, 0]), "or a cycle"),
        (lambda d: d["nodes"][3]["inputs"].append("data"), "has the input 'data'"),
        (lambda d: d["nodes"][3]["inputs"].pop(), "missing a parameter of shape [2]"),
        (lambda d: d["nodes"][3]["attrs"].update(num_hidden="1+1"), "must be an integer"),
        (lambda d: d["nodes"][3]["attrs"].update(gain="2"), "unknown attribute 'gain'"),
        (
            lambda d: d["nodes"][3].update(subgraphs=[build_symbol(heads="x")]),
            "subgraphs do not match",
        ),
        (
            lambda d: d["nodes"][1]["attrs"].update(__shape__="(4, 0)"),
            "'fc_weight' is [2, 3] in model-0000.params, but [4, ?] in the symbol",
        ),
    ],
)
def test_damaged_symbols(symbol, change, cause):
    document = json.loads(symbol.read_text())
    change(document)
    symbol.write_text(json.dumps(document))
    assert cause in get_error_message(symbol)


def test_nesting_has_a_limit(tmp_path):
    document = build_symbol(heads="data")
    for _ in range(70):
        outer = build_symbol(("loop", "_foreach", "data"))
        outer["nodes"][1]["subgraphs"] = [document]
        document = outer
    assert "nesting of loops and branches is 65" in get_error_message(
        write_model(tmp_path, document)
    )


@pytest.mark.parametrize("key", ["param", "attr", "attrs"])
def test_attributes_load_under_any_key(symbol, key):
    text = symbol.read_text().replace('"attrs": {"num', f'"{key}": {{"weight_lr_mult": "2", "num')
    symbol.write_text(text)
    assert bridge.load(symbol, shapes=SHAPES).outputs["fc_output"].shape[1] == 2
