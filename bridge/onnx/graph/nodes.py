"""The nodes and graphs that the translator visits."""

from collections.abc import Sequence
from typing import Any

from bridge.common.errors import SourceLocation
from bridge.common.frontend.registry import Converter
from bridge.common.io.onnx_schema import decode_text
from bridge.onnx.registry import get_operator_name


class SourceNode:
    """A NodeProto. `dependencies` are its inputs and the free names of its subgraphs."""

    __slots__ = ("callee", "dependencies", "inputs", "location", "message", "outputs", "subgraphs")

    callee: Converter | SourceGraph

    def __init__(self, message: Any) -> None:
        self.message = message
        self.inputs: list[str] = message.input[:]
        self.outputs: list[str] = message.output[:]
        self.dependencies = self.inputs
        name = message.name or next(filter(None, self.outputs), "")
        op = get_operator_name(message.domain, message.op_type)
        self.location = SourceLocation(decode_text(name), decode_text(op))
        self.subgraphs: dict[str, SourceGraph] | None = None  # by attribute name


class SourceGraph:
    """A GraphProto or FunctionProto, with its live nodes in topological order."""

    def __init__(self, message: Any, inputs: Sequence[str], outputs: Sequence[str]) -> None:
        self.message, self.inputs, self.outputs = message, inputs, outputs
        self.nodes: list[SourceNode] = []
        self.initializers: dict[str, Any] = {}  # the live ones, dense or sparse
        self.live_inputs: set[str] = set()
        # The names that an enclosing graph must define, each with one consumer.
        self.free_names: dict[str, SourceLocation | None] = {}
        self.inlined_node_count = 0
        self.nesting_depth = 0  # of the subgraphs and functions below this graph
