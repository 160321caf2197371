"""MXNet's names for tensors, as `list_outputs()` and `get_internals()` give them."""

import re
from collections import Counter
from collections.abc import Iterable

from bridge.common.errors import BridgeError, make_unknown_name_error
from bridge.mxnet.reader.symbol import Entry, SymbolGraph, SymbolNode
from bridge.mxnet.registry import registry


def get_output_name(node: SymbolNode, index: int, *, is_multi_output: bool) -> str:
    if node.op == "null":
        return node.name
    converter = registry.find(node.op)
    suffixes = converter.traits.get("outputs", ()) if converter else ()
    if converter and "has_hidden_output" in converter.traits:  # the first is then "output0"
        is_multi_output = is_multi_output or converter.traits["has_hidden_output"](node.attrs)
    if callable(suffixes):
        suffix = suffixes(index)
    elif index < len(suffixes):
        suffix = suffixes[index]
    else:
        suffix = f"output{index}" if is_multi_output else "output"
    return f"{node.name}_{suffix}" if node.name else suffix


def deduplicate_names(names: Iterable[str]) -> list[str]:
    """Append `_1`, `_2`, ... to repeated names."""
    counts: Counter[str] = Counter()
    result: dict[str, None] = {}
    for name in names:
        while (unique := f"{name}_{counts[name]}" if counts[name] else name) in result:
            counts[name] += 1
        result[unique] = None
    return list(result)


def find_tensor(graph: SymbolGraph, name: str) -> Entry:
    """Find a tensor by its MXNet name, or by `node` or `node:index`."""
    for is_multi_output in (False, True):
        heads = [
            get_output_name(graph.nodes[n], i, is_multi_output=is_multi_output or i > 0)
            for n, i in graph.heads
        ]
        if name in (heads := deduplicate_names(heads)):
            return graph.heads[heads.index(name)]
    matches = [
        (node_index, index)
        for node_index, node in enumerate(graph.nodes)
        if name.startswith(node.name) and (index := _match_output_index(node, name)) is not None
    ]
    variables = [entry for entry in matches if graph.nodes[entry[0]].op == "null"]
    if not matches:
        raise make_unknown_name_error(
            "tensor", name, (get_output_name(n, 0, is_multi_output=False) for n in graph.nodes)
        )
    if len(matches) > 1 and not variables:
        raise BridgeError(
            f"{len(matches)} tensors are named {name!r}. "
            "Select another tensor, or give the node a unique name in the symbol file."
        )
    return (variables or matches)[0]


def _match_output_index(node: SymbolNode, name: str) -> int | None:
    suffix = name[len(node.name) :]
    if not suffix:
        return 0
    if match := re.fullmatch(r"(?::|_output)([0-9]{1,9})", suffix):
        return int(match[1])
    return next(
        (i for i in range(4) if get_output_name(node, i, is_multi_output=False) == name), None
    )
