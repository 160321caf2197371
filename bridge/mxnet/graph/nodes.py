"""The pruned graph that the translator runs over."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from bridge.common.errors import SourceLocation
from bridge.common.frontend.registry import Converter
from bridge.mxnet.reader.symbol import Entry, SymbolGraph


class SourceNode:
    """An operator, at `index` in its symbol. `inputs` omits labels, which inference never reads."""

    __slots__ = ("converter", "index", "inputs", "keywords", "source", "subgraphs")

    converter: Converter
    keywords: Mapping[str, Any]

    def __init__(self, index: int, source: SourceLocation, inputs: Sequence[Entry]) -> None:
        self.index, self.source, self.inputs = index, source, inputs
        self.subgraphs: Sequence[Subgraph] = ()


class SourceGraph:
    """The nodes of `symbol` that `outputs` depend on, in topological order."""

    def __init__(self, symbol: SymbolGraph, outputs: Sequence[Entry]) -> None:
        self.symbol, self.outputs = symbol, outputs
        self.nodes: list[SourceNode] = []
        self.variables: list[int] = []  # indices of the live variables
        self.parameters: set[int] = set()  # indices of the nodes that are used as weights
        self.node_count = 0  # including variables and subgraphs


class Subgraph(NamedTuple):
    """Variable `i` of `graph` is bound to operand `operand_indices[i]` of the enclosing node."""

    graph: SourceGraph
    operand_indices: Sequence[int] = ()
