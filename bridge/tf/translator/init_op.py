"""The variable values that a SavedModel's init op assigns after the checkpoint is restored."""

from collections import defaultdict
from itertools import pairwise
from typing import NamedTuple

from bridge.common.errors import BridgeError, format_names
from bridge.common.frontend.module_builder import ModuleBuilder
from bridge.common.ir.builder import Builder
from bridge.common.ir.graph import Value
from bridge.common.ir.interpreter import Interpreter
from bridge.common.ir.weights import ArrayWeight, Weight
from bridge.common.options import LoadOptions
from bridge.tf.graph.inliner import Inliner
from bridge.tf.graph.nodes import (
    PARAMETER,
    PASS_THROUGH,
    VARIABLES,
    Edge,
    SourceGraph,
    SourceNode,
    get_resource_id,
    get_unconditional_dependencies,
)
from bridge.tf.graph.scheduler import schedule_graph, sort_nodes
from bridge.tf.graph.v1_control_flow import rebuild_control_flow
from bridge.tf.reader.function_library import FunctionLibrary
from bridge.tf.reader.model_files import SourceModel
from bridge.tf.registry import registry
from bridge.tf.translator.driver import POISON, Translator, to_tensor
from bridge.tf.translator.variables import StatefulVariables, VariableStore
from bridge.tf.unsupported import VARIABLE_WRITES

_ASSIGNMENTS = ("Assign", "AssignVariableOp")
_UPDATES = {
    **dict.fromkeys(("AssignAdd", "AssignAddVariableOp"), "AddV2"),
    **dict.fromkeys(("AssignSub", "AssignSubVariableOp"), "Sub"),
}
_REFERENCE_WRITES = ("Assign", "AssignAdd", "AssignSub")  # their result is the variable itself


class _Read(NamedTuple):
    node: SourceNode
    input_index: int
    aliases: list[SourceNode]  # each Identity of a reference on the way, which may share its buffer


class InitOp:
    """The dataflow of the init op, with each read bound to the write that precedes it.

    A variable is evaluated only when the model reads it, so an unsupported assignment to any other
    variable is not an error.
    """

    def __init__(self, model: SourceModel, library: FunctionLibrary) -> None:
        self._model, self._restored = model, VariableStore(model, library)
        inliner = Inliner(library, registry.find)
        inliner.mark_effects([inliner.graph.get_node(name) for name in model.init_op_names])
        inliner.resolve_effects()
        self._values: dict[str, Edge] = {}  # by variable identity, after the last write
        self._failures: dict[SourceNode, str] = {}  # the nodes with no value, each with the reason
        # The node that forwards each write's operand.
        self._operands: list[tuple[SourceNode, SourceNode]] = []
        if any(node.op in VARIABLES for node in inliner.nodes):
            rebuild_control_flow(inliner.nodes)
            self._bind_reads(inliner.nodes)

    def evaluate_variable(self, variable: SourceNode) -> Weight | None:
        """Return the value that the init op assigns, or None if it does not write `variable`."""
        if (edge := self._values.get(get_resource_id(variable))) is None:
            return None
        source_graph = SourceGraph()
        source_graph.results[0] = edge
        schedule_graph(source_graph)
        with ModuleBuilder("tensorflow", LoadOptions()) as builder:
            context = Translator(
                builder, self._model.file, self._restored, StatefulVariables({}), source_graph.nodes
            )
            context.values |= dict.fromkeys(self._failures, POISON)
            result = context.run(source_graph)[0]
            if result is POISON:
                raise _create_error(self._describe_failure(context, source_graph))
            return _evaluate_value(builder, to_tensor(result), variable.name)

    def _bind_reads(self, nodes: list[SourceNode]) -> None:
        variables: dict[str, SourceNode] = {}
        writes: dict[str, list[SourceNode]] = defaultdict(list)
        reads: dict[str, list[_Read]] = defaultdict(list)
        order = _ExecutionOrder(nodes)
        for node in (node for node in nodes if node.op not in PASS_THROUGH):
            for index, edge in enumerate(node.inputs):
                variable, aliases = _trace_variable(edge)
                if variable is None:
                    if node.op in VARIABLE_WRITES and not index:
                        raise _create_error(f"the target of {node.source} is chosen at run time")
                    continue
                variables[key := get_resource_id(variable)] = variable
                if _can_write(node, index, variable, aliases):
                    writes[key].append(node)
                else:
                    reads[key].append(_Read(node, index, aliases))
        for key, unsorted_writes in writes.items():
            self._bind_variable(variables[key], order.sort(unsorted_writes), reads[key], order)
        for operand, write in self._operands:
            operand.inputs = [write.inputs[1]]
        for node in nodes:  # the data edges now hold the order
            if not node.scope:
                node.controls = []

    def _bind_variable(
        self,
        variable: SourceNode,
        writes: list[SourceNode],
        reads: list[_Read],
        order: _ExecutionOrder,
    ) -> None:
        values = [(variable, 0)]  # the restored value, then the value after each write
        for write in writes:
            values.append(self._create_written_value(write, values[-1]))
        race = f"the init op accesses {variable.name!r} in no defined order"
        if not all(order.is_ancestor(first, second) for first, second in pairwise(writes)):
            values = [self._create_failure(race)] * len(values)
        self._values[get_resource_id(variable)] = values[-1]
        # Reading an uninitialised variable fails, so every read that succeeds follows the write.
        has_one_value = len(writes) == 1 and not self._restored.is_saved(variable)
        for node, index, aliases in reads:
            count = 1 if has_one_value else order.count_preceding(writes, [node, *aliases])
            node.inputs[index] = self._create_failure(race) if count is None else values[count]

    def _create_written_value(self, write: SourceNode, previous: Edge) -> Edge:
        if write.scope or len(write.inputs) != 2 or write.op not in (*_ASSIGNMENTS, *_UPDATES):
            return self._create_failure(f"{write.source} is not an unconditional assignment")
        operand = SourceNode(write.name, "Identity")  # its input is set once all reads are bound
        self._operands.append((operand, write))
        if write.op in _ASSIGNMENTS:
            return operand, 0
        update = SourceNode(write.name, _UPDATES[write.op])
        update.inputs = [previous, (operand, 0)]
        return update, 0

    def _create_failure(self, reason: str) -> Edge:
        node = SourceNode("init_op", PARAMETER)
        self._failures[node] = reason
        return node, 0

    def _describe_failure(self, context: Translator, source_graph: SourceGraph) -> str:
        edges = [
            source_graph.results[0],
            *(edge for node in source_graph.nodes for edge in node.inputs),
        ]
        for producer, _ in edges:
            if producer in self._failures:
                return self._failures[producer]
        op_types = dict.fromkeys(
            node.op
            for node in source_graph.nodes
            if node in context.rejected or (node.node_def and not node.converter)
        )
        return f"the value depends on {format_names(op_types) or 'a placeholder or a string'}"


class _ExecutionOrder:
    """The partial order that data and control edges give, as they were at construction."""

    def __init__(self, nodes: list[SourceNode]) -> None:
        dependencies = {node: get_unconditional_dependencies(node) for node in nodes}
        self._bits: dict[SourceNode, int] = {}
        # A bit for each node that has run, itself included.
        self._ancestors: dict[SourceNode, int] = {}
        for node in sort_nodes(nodes, lambda node: dependencies.get(node, [])):
            self._bits[node] = self._ancestors[node] = 1 << len(self._bits)
            for dependency in dependencies.get(node, ()):
                self._ancestors[node] |= self._ancestors[dependency]

    def sort(self, nodes: list[SourceNode]) -> list[SourceNode]:
        return sorted(nodes, key=self._bits.__getitem__)

    def is_ancestor(self, first: SourceNode, second: SourceNode) -> bool:
        """Whether `first` is `second` or always runs before it."""
        return bool(self._ancestors[second] & self._bits[first])

    def count_preceding(self, writes: list[SourceNode], accesses: list[SourceNode]) -> int | None:
        """Count the sorted `writes` that run before all `accesses`; None if any other may."""
        count = sum(
            all(write is not access and self.is_ancestor(write, access) for access in accesses)
            for write in writes
        )
        is_ordered = count == len(writes) or all(
            self.is_ancestor(a, writes[count]) for a in accesses
        )
        return count if is_ordered else None


def _trace_variable(edge: Edge) -> tuple[SourceNode | None, list[SourceNode]]:
    """Return the variable that `edge` refers to, and for a reference each Identity on the way."""
    node, aliases = edge[0], []
    while (node.op in PASS_THROUGH or node.op in _REFERENCE_WRITES) and node.inputs:
        if node.op == "Identity":
            aliases.append(node)
        node = node.inputs[0][0]
    if node.op not in VARIABLES:
        return None, []
    return node, [] if node.op == "VarHandleOp" else aliases


def _can_write(
    node: SourceNode, input_index: int, variable: SourceNode, aliases: list[SourceNode]
) -> bool:
    """An unknown operator or a loop may write through a handle or a reference that it takes."""
    if node.op in VARIABLE_WRITES:
        return not input_index
    if variable.op == "VarHandleOp":
        return node.converter is None or node.control_flow is not None
    return not aliases and node.converter is None and node.node_def is not None


def _evaluate_value(builder: Builder, value: Value, name: str) -> Weight:
    graph = builder.finish([value])
    if any(node.op.random for node in graph.walk()):
        raise _create_error("the value is random")
    if value.weight and not graph.can_fail:  # a copy of a variable stays in the checkpoint
        return value.weight
    (array,) = Interpreter().call(graph, [])
    return ArrayWeight(array, name)


def _create_error(reason: str) -> BridgeError:
    return BridgeError(
        f"the SavedModel's init op (main_op or legacy_init_op) cannot be evaluated: {reason}. "
        "Export the model with the variable's final value in its checkpoint."
    )
