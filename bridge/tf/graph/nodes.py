"""The source graph: TensorFlow's nodes with every call inlined.

A node's `scope` holds a marker for each enclosing loop and branch. A subgraph contains the nodes in
its scope that its results depend on; the others belong to the enclosing graph.
"""

from collections.abc import Hashable, Iterator
from typing import Any

from bridge.common.errors import SourceLocation
from bridge.common.frontend.registry import Converter
from bridge.tf.reader.tensors import decode_string

type Edge = tuple[SourceNode, int]  # a node and a result index
type Scope = frozenset[Hashable]

TOP_LEVEL: Scope = frozenset()
# The pseudo-op of a model input or a loop variable, whose value is bound directly.
PARAMETER = "_Given"
# The pseudo-op that yields its own `port`: the index of the input that a Merge took.
MERGE_INDEX = "_Index"
SWITCHES = frozenset({"Switch", "RefSwitch", "_SwitchN"})
PLACEHOLDERS = frozenset({"Placeholder", "PlaceholderV2"})
VARIABLES = frozenset({"Variable", "VariableV2", "VarHandleOp"})
MERGES = frozenset({"Merge", "RefMerge"})
EXITS = frozenset({"Exit", "RefExit"})
ENTERS = frozenset({"Enter", "RefEnter"})
NEXT_ITERATIONS = frozenset({"NextIteration", "RefNextIteration"})
PASS_THROUGH = frozenset(
    {"Identity", "RefIdentity", "LoopCond", *SWITCHES, *ENTERS, *NEXT_ITERATIONS}
)


class SourceNode:
    """One node of the source graph. `node_def` is None if the frontend synthesized it."""

    __slots__ = (
        "control_flow",
        "controls",
        "converter",
        "inputs",
        "is_jit_compiled",
        "name",
        "node_def",
        "op",
        "port",
        "scope",
    )

    def __init__(self, name: str, op: str, scope: Scope = TOP_LEVEL, node_def: Any = None) -> None:
        self.name, self.op, self.scope, self.node_def = name, op, scope, node_def
        self.converter: Converter | None = None
        self.inputs: list[Edge] = []
        self.controls: list[SourceNode] = []  # control dependencies
        self.control_flow: Branch | Loop | None = None
        self.is_jit_compiled = False  # whether TensorFlow runs it through XLA
        self.port = 0  # the output index, for operators that have one node per output

    @property
    def source(self) -> SourceLocation:
        return SourceLocation(self.name, self.op)

    def forward(self, edge: Edge) -> None:
        """Turn this node into an Identity of `edge`."""
        self.op, self.node_def, self.converter, self.inputs = "Identity", None, None, [edge]


class SourceGraph:
    """The model's graph, one branch of a conditional, or the condition or body of a loop."""

    def __init__(self, marker: Hashable = None) -> None:
        self.marker = marker  # identifies the TF1 branch that is taken inside this graph
        self.results: dict[Any, Edge] = {}
        self.effects: list[SourceNode] = []  # nodes that run although no result depends on them
        self.nodes: list[SourceNode] = []  # in topological order, once scheduled


class ControlFlow:
    """The subgraphs of a conditional or a loop."""

    def __init__(self, subgraphs: list[SourceGraph]) -> None:
        self.subgraphs = subgraphs
        # The nodes captured from outside, once scheduled.
        self.captures: list[SourceNode] | None = None

    def walk(self) -> Iterator[SourceNode]:
        for subgraph in self.subgraphs:
            for node in subgraph.nodes:
                yield node
                yield from node.control_flow.walk() if node.control_flow else ()


class Branch(ControlFlow):
    """The node's input selects a subgraph: by index, or as a boolean with the else branch first."""

    def __init__(self, subgraphs: list[SourceGraph], *, is_indexed: bool) -> None:
        super().__init__(subgraphs)
        self.is_indexed = is_indexed


class Loop(ControlFlow):
    """Variables are keyed by the index of the node's result that holds their final value."""

    def __init__(self) -> None:
        self.condition, self.body = SourceGraph(), SourceGraph()
        super().__init__([self.condition, self.body])
        self.variables: dict[int, SourceNode] = {}
        self.initial: dict[int, Edge] = {}
        self.used_variables: set[int] = set()  # the variables whose final value is used


def find_origin(edge: Edge) -> Edge:
    """Return the edge that produces a value, skipping pass-through nodes."""
    while edge[0].op in PASS_THROUGH and edge[0].inputs:
        edge = edge[0].inputs[0]
    return edge


def get_tensor_name(edge: Edge) -> str:
    node, index = edge
    return f"{node.name}:{node.port + index}"


def get_resource_id(node: SourceNode) -> str:
    """Return a key that is equal for all nodes that refer to one variable or table."""
    attributes = node.node_def.attr
    shared = attributes["shared_name"].s if "shared_name" in attributes else b""
    if shared and not node.op.startswith("Variable"):
        return f"{decode_string(shared)}:shared"
    return node.name


def get_unconditional_dependencies(node: SourceNode) -> list[SourceNode]:
    """Return no dependencies in a loop or branch, since a Merge needs only one of its inputs."""
    if node.scope or node.control_flow:
        return []
    return [producer for producer, _ in node.inputs] + node.controls
