"""MXNet, without the graph fusion that can change the results."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any

import mxnet as mx
import numpy as np

os.environ["MXNET_SUBGRAPH_BACKEND"] = "NONE"

_LOSS_HEADS = (
    *("SoftmaxOutput", "SVMOutput"),
    *("LinearRegressionOutput", "LogisticRegressionOutput", "MAERegressionOutput"),
)


class Model:
    def __init__(self, request: dict[str, Any]) -> None:
        symbol_file, *params = request["files"]
        text = Path(symbol_file).read_text(encoding="utf-8-sig")
        if json.loads(text).get("attrs", {}).get("is_np_shape", ["int", 0])[1]:
            mx.npx.set_np(shape=True, array=False)
        symbol = mx.sym.load_json(text)
        parameters = _read_params(params[0]) if params else {}
        self.weights = {
            name[4:] if name.startswith(("arg:", "aux:")) else name: array.tostype("default")
            for name, array in dict(parameters).items()
        }
        internals = symbol.get_internals()
        graph = json.loads(internals.tojson())
        entries = _index_entries(graph, internals.list_outputs())
        heads = json.loads(symbol.tojson())["heads"]
        heads_by_name = dict(zip(_deduplicate_names(symbol.list_outputs()), heads))
        traced = [name for name in request["traced"] if name in entries]
        self.nodes = {
            n: [graph["nodes"][entries[n][0]][key] for key in ("name", "op")] for n in traced
        }
        self.names = request["outputs"] + traced
        graph["heads"] = [heads_by_name.get(name) or entries[name] for name in self.names]
        _replace_with_variables(
            graph, {tuple(entries[name][:2]): name for name in request["inputs"]}
        )
        self.symbol = mx.sym.load_json(json.dumps(graph))

    def run(self, feed: dict[str, Any]) -> dict[str, Any]:
        arrays = {**self.weights, **{n: mx.nd.array(a, dtype=a.dtype) for n, a in feed.items()}}
        bindings = {name: arrays[name] for name in self.symbol.list_inputs() if name in arrays}
        shapes = {name: array.shape for name, array in bindings.items()}
        arguments = self.symbol.list_arguments()
        if not bindings.keys() >= set(arguments):  # labels, which inference never reads
            types = self.symbol.infer_type(**{name: a.dtype for name, a in bindings.items()})[0]
            for name, shape, dtype in zip(arguments, self.symbol.infer_shape(**shapes)[0], types):
                bindings.setdefault(name, mx.nd.zeros(shape, dtype=dtype))
        states = {name: bindings.pop(name) for name in self.symbol.list_auxiliary_states()}
        executor = self.symbol.bind(mx.cpu(), bindings, grad_req="null", aux_states=states)
        return dict(
            zip(self.names, (array.asnumpy() for array in executor.forward(is_train=False)))
        )


def _read_params(path: str) -> Any:
    with open(path, "rb") as file:
        is_zip = file.read(2) == b"PK"
    if not is_zip:
        return mx.nd.load(path)
    with np.load(path) as arrays:  # MXNet 2.0's format, which 1.9 cannot read
        return {name: mx.nd.array(a, dtype=a.dtype) for name, a in arrays.items()}


def _deduplicate_names(names: list[str]) -> list[str]:
    repeats = [names[:index].count(name) for index, name in enumerate(names)]
    return [f"{name}_{count}" if count else name for name, count in zip(names, repeats)]


def _index_entries(graph: dict[str, Any], names: list[str]) -> dict[str, list[int]]:
    """Index each tensor by its MXNet name, by `node:index`, and by the name of its node."""
    entries: dict[str, list[int]] = {}
    for name, head in zip(names, graph["heads"]):
        node = graph["nodes"][head[0]]["name"]
        for key in (name, f"{node}:{head[1]}", node):
            entries.setdefault(key, head)
    return entries


def _replace_with_variables(graph: dict[str, Any], names: dict[tuple[int, ...], str]) -> None:
    """Replace the named tensors with new variables, inserted at the start of the graph.

    Each loss head also gets a separate label, whose shape MXNet can always infer.
    """
    for index, node in enumerate(graph["nodes"]):
        if node["op"] in _LOSS_HEADS:
            node["inputs"][1] = [index, -1]
            names[index, -1] = f"unread_label_{index}"
    variable_indices = {entry: index for index, entry in enumerate(names)}

    def remap_entry(entry: list[int]) -> list[int]:
        variable_index = variable_indices.get(tuple(entry[:2]))
        return (
            [entry[0] + len(names), *entry[1:]]
            if variable_index is None
            else [variable_index, 0, 0]
        )

    for node in graph["nodes"]:
        node["inputs"] = [remap_entry(entry) for entry in node["inputs"]]
    graph["heads"] = [remap_entry(entry) for entry in graph["heads"]]
    graph["nodes"][:0] = [{"op": "null", "name": name, "inputs": []} for name in names.values()]
    graph["arg_nodes"] = [i for i, node in enumerate(graph["nodes"]) if node["op"] == "null"]
    graph.pop("node_row_ptr", None)
