"""Reads a `-symbol.json` of any version, with the upgrades that MXNet's loader makes."""

import json
import re
from pathlib import Path
from typing import Any, NamedTuple

from bridge.common import limits
from bridge.common.errors import BridgeError, SourceLocation
from bridge.common.io import model_files

type Entry = tuple[int, int]  # node index, output index

_OLDEST_VERSION = 800
# The inputs after the first. A file from before 0.9 may omit trailing ones.
_ARGUMENTS = {
    **dict.fromkeys(("BatchNorm", "BatchNorm_v1"), ("gamma", "beta", "moving_mean", "moving_var")),
    **dict.fromkeys(("FullyConnected", "Convolution", "Deconvolution"), ("weight", "bias")),
    "InstanceNorm": ("gamma", "beta"),
    "Embedding": ("weight",),
}


class SymbolNode:
    """An operator, or a variable if `op` is "null"."""

    __slots__ = ("attrs", "inputs", "name", "op", "subgraphs")

    def __init__(self, op: str, name: str, attrs: dict[str, str], inputs: list[Entry]) -> None:
        self.op, self.name, self.attrs, self.inputs = op, name, attrs, inputs
        self.subgraphs: tuple[SymbolGraph, ...] = ()

    @property
    def source(self) -> SourceLocation:
        return SourceLocation(self.name, self.op)


class SymbolGraph(NamedTuple):
    """`nodes` are in topological order, except for variables."""

    nodes: list[SymbolNode]
    heads: list[Entry]

    @property
    def variables(self) -> list[int]:
        return [index for index, node in enumerate(self.nodes) if node.op == "null"]


def read_symbol(path: Path) -> tuple[SymbolGraph, bool]:
    """Return the graph, and whether it has NumPy's shape semantics."""
    match document := _read_json(path):
        case {"nodes": list(), "heads": list()}:
            pass
        case _:
            raise BridgeError(
                f"{path.name} is JSON, but not an MXNet symbol: it lacks 'nodes' or 'heads'. "
                "Specify the PREFIX-symbol.json that export or save_checkpoint wrote."
            )
    version = _get_graph_attribute(document, "mxnet_version", _OLDEST_VERSION)
    return _parse_graph(document, version, 0), bool(
        _get_graph_attribute(document, "is_np_shape", 0)
    )


def _read_json(path: Path) -> Any:
    model_files.reject_wrong_format(path, model=True)
    limits.check_limit(f"the size of {path.name}", path.stat().st_size, limits.MAX_GRAPH_BYTES)
    try:
        return json.loads(path.read_bytes(), strict=False)
    except json.JSONDecodeError as error:
        # An error in the last token, which may be an unterminated string, indicates truncation.
        is_truncated = re.fullmatch(r'("[^"]*|[\w.+-]*)\s*', error.doc[error.pos :])
        cause = "truncated: it ends early" if is_truncated else f"not valid JSON: {error.msg}"
        raise BridgeError(
            f"{path.name} is {cause}, at line {error.lineno}. Download or copy it again."
        ) from None
    except ValueError as error:
        raise BridgeError(f"{path.name} is not JSON text ({error}). Copy it again.") from None


def _get_graph_attribute(document: dict[str, Any], name: str, default: int) -> int:
    attributes = document.get("attrs", {})
    match attributes.get(name, ["int", default]) if isinstance(attributes, dict) else None:
        case [_, int(number)]:
            return number
    raise _make_format_error(f"the graph attribute {name!r} is not a number")


def _parse_graph(document: Any, version: int, depth: int) -> SymbolGraph:
    limits.check_limit("the nesting of loops and branches", depth, limits.MAX_NESTING)
    match document:
        case {"nodes": list(items), "heads": list(heads)}:
            limits.check_limit("the number of nodes", len(items), limits.MAX_NODES)
            nodes = [_parse_node(item, index, version, depth) for index, item in enumerate(items)]
            graph = SymbolGraph(nodes, _parse_entries(heads, len(nodes), "the list of heads"))
            if version < 905:
                _upgrade_nodes(nodes, version)
            return graph
    raise _make_format_error("a subgraph lacks 'nodes' or 'heads'")


def _parse_node(item: Any, index: int, version: int, depth: int) -> SymbolNode:
    try:
        op, name, inputs = item["op"], item["name"], item["inputs"]
        attrs = item.get("attrs") or {}
        if "param" in item or "attr" in item:  # the keys of older versions
            attrs = {**item.get("param", {}), **item.get("attr", {}), **attrs}
        subgraphs = item.get("subgraphs") or []
        field_types: Any = type(op), type(name), type(inputs), type(attrs), type(subgraphs)
    except KeyError, TypeError:
        field_types = None
    if field_types != (str, str, list, dict, list):
        raise _make_format_error(f"node {index} has no valid op, name, inputs and attributes")
    node = SymbolNode(op, name, attrs, inputs and _parse_entries(inputs, index, f"node {name!r}"))
    if subgraphs:
        node.subgraphs = tuple(_parse_graph(graph, version, depth + 1) for graph in subgraphs)
    return node


def _parse_entries(items: list[Any], node_count: int, consumer: str) -> list[Entry]:
    entries = []
    for item in items:
        node, output = item[:2] if type(item) is list and len(item) > 1 else (None, None)
        if type(node) is not int or type(output) is not int or output < 0:
            raise _make_format_error(f"{consumer} has the input {str(item)[:40]!r}")
        if not 0 <= node < node_count:
            raise _make_format_error(
                f"{consumer} reads node {node}, which is missing or out of topological order "
                "(a dangling input, or a cycle)"
            )
        entries.append((node, output))
    return entries


def _upgrade_nodes(nodes: list[SymbolNode], version: int) -> None:
    for node in nodes[:]:
        if node.op in ("argmax", "argmin") and node.attrs.get("axis") == "-1":
            del node.attrs["axis"]
        if version < 900 and node.inputs:
            no_bias = str(node.attrs.get("no_bias", node.op == "Deconvolution")).lower()
            for argument in _ARGUMENTS.get(node.op, ())[len(node.inputs) - 1 :]:
                if argument != "bias" or no_bias not in ("true", "1"):
                    node.inputs.append((len(nodes), 0))
                    nodes.append(SymbolNode("null", f"{node.name}_{argument}", {}, []))


def _make_format_error(cause: str) -> BridgeError:
    return BridgeError(f"the symbol file is damaged: {cause}. Export or download it again.")
