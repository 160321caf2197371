"""Runs the converters over the nodes of a source graph.

An untranslatable node yields `POISON`, and so does every node that depends on it. This is an error
only if it reaches an output.
"""

from collections.abc import Hashable, Sequence
from typing import Any

from bridge.common import limits, ops
from bridge.common.errors import BridgeError, SourceLocation
from bridge.common.frontend.module_builder import ModuleBuilder
from bridge.common.frontend.registry import Converter
from bridge.common.ir.builder import get_builder
from bridge.common.ir.dtypes import INT32
from bridge.common.ir.graph import Value
from bridge.common.ir.weights import DataFile
from bridge.tf.graph.nodes import MERGE_INDEX, Edge, SourceGraph, SourceNode, get_resource_id
from bridge.tf.reader.tensors import decode_attribute
from bridge.tf.registry import IGNORED_ATTRIBUTES, UnsupportedNodeError, registry
from bridge.tf.translator.non_finite import check_operands
from bridge.tf.translator.tensor_lists import ElementList, StackedList, TensorList
from bridge.tf.translator.variables import StatefulVariables, Variable, VariableStore
from bridge.tf.unsupported import VARIABLE_WRITES


class _Poison:
    """Indexing returns the poison value itself, so it can represent all results of a node."""

    def __getitem__(self, index: int) -> _Poison:
        return self


POISON: Any = _Poison()


class Translator:
    """The state of one translation.

    A converter with the trait `in_context` receives the translator and its node before its
    operands, which may be of any kind. With `takes_lists` it may receive tensor lists, and with
    `itemwise` it receives them stacked. Other converters receive only tensors.
    """

    def __init__(
        self,
        builder: ModuleBuilder,
        file: DataFile,
        variables: VariableStore,
        state: StatefulVariables,
        nodes: Sequence[SourceNode],
    ) -> None:
        self.builder, self.file, self.variables = builder, file, variables
        self.op_types = {node.op for node in nodes}
        self.state = state  # from the previous translation attempt
        self.writers = dict(state.writers)
        self.values: dict[SourceNode, Any] = {}
        # By NodeDef id, since a loop body is traced repeatedly.
        self.constants: dict[int, Value] = {}
        self.unknown_nodes: list[SourceNode] = []
        self.rejected: dict[SourceNode, str] = {}  # the hint of each UnsupportedNodeError
        self.active_branches: list[Hashable] = []  # the markers of the enclosing TF1 branches
        self.assertion_guard: Value | None = None  # assertions are disabled where this is true
        self._translated_count = 0

    def run(self, graph: SourceGraph) -> dict[Any, Any]:
        # Loops are retraced until their shapes reach a fixed point, so count nodes dynamically.
        self._translated_count += len(graph.nodes) + 1
        limits.check_limit(
            "the number of nodes translated", self._translated_count, 2 * limits.MAX_NODES
        )
        builder, values = get_builder(), self.values
        outer_source = builder.source
        is_traced = self.builder.options.trace and outer_source is None
        self.active_branches.append(graph.marker)
        try:
            for node in graph.nodes:
                builder.source = SourceLocation(node.name, node.op)
                first_node_index = len(builder.nodes)
                results = values[node] = self.translate_node(node)
                if node.is_jit_compiled:
                    from bridge.tf.translator.jit_assumptions import emit_assumptions

                    emit_assumptions(builder.nodes[first_node_index:])
                if is_traced and type(results) in (list, tuple):
                    self.builder.record([None] * node.port + list(results))
        finally:
            self.active_branches.pop()
        builder.source = outer_source
        return {key: self.get_value(edge) for key, edge in graph.results.items()}

    def get_value(self, edge: Edge) -> Any:
        node, index = edge
        try:
            return self.values[node][index]
        except IndexError:
            raise BridgeError(
                f"{node.source} has no output {index}. Check the tensor's name."
            ) from None
        except KeyError:
            raise BridgeError(
                f"{node.name!r} is used outside the loop that computes it. "
                "Use a tensor from before or after the loop."
            ) from None

    def translate_node(self, node: SourceNode) -> Any:
        values, converter = self.values, node.converter
        try:
            operands = [values[producer][index] for producer, index in node.inputs]
        except LookupError:
            operands = [self.get_value(edge) for edge in node.inputs]
        if converter is None:
            if node.node_def is not None:
                return self._record_unsupported(node, operands)
            if node.op == "Identity":
                return operands
            if node.op == MERGE_INDEX:
                return (ops.constant(node.port, INT32),)
            converter = registry.find(node.op)
            assert converter
        keywords = {}
        if node.node_def is not None:
            raw_attributes, declared_attributes = node.node_def.attr, converter.attributes
            attributes = {
                name: decode_attribute(raw_attributes[name], name)
                for name in raw_attributes
                if name in declared_attributes
                or (name not in IGNORED_ATTRIBUTES and name[:1] != "_")
            }
            keywords = converter.bind_attributes(attributes)
        if "in_context" in converter.traits:
            return converter.function(self, node, *operands, **keywords)
        for operand in operands:
            if type(operand) is not Value:
                if any(other is POISON for other in operands):
                    return POISON
                if isinstance(operand, TensorList) and "itemwise" in converter.traits:
                    return (_apply_to_lists(converter, operands),)
                operands = [
                    read_if_variable(x) if "takes_lists" in converter.traits else to_tensor(x)
                    for x in operands
                ]
                break
        check_operands(node.op, operands)
        try:
            return converter(operands, keywords)
        except UnsupportedNodeError as error:
            self.rejected[node] = str(error)
            return POISON

    def _record_unsupported(self, node: SourceNode, operands: Sequence[Any]) -> Any:
        if node.op not in registry.unsupported_hints:
            self.unknown_nodes.append(node)
        for index, operand in enumerate(operands):
            if type(operand) is Variable and (
                operand.node.op == "VarHandleOp" or (node.op in VARIABLE_WRITES and not index)
            ):
                self.writers.setdefault(get_resource_id(operand.node), node.source)
        return POISON


def _apply_to_lists(converter: Converter, lists: Sequence[TensorList]) -> TensorList:
    """Apply AddN or ZerosLike to tensor lists, as gradients do. An unwritten list is zeros."""
    if not all(isinstance(tensor_list, TensorList) for tensor_list in lists):
        raise BridgeError("the operands mix tensors and tensor lists; export the model again.")
    shape = next(
        (
            tensor_list.element_shape
            for tensor_list in lists
            if tensor_list.element_shape is not None
        ),
        None,
    )
    if shape is None and all(isinstance(tensor_list, ElementList) for tensor_list in lists):
        return lists[0]
    return StackedList(converter([tensor_list.stacked(shape) for tensor_list in lists], {})[0])


def read_if_variable(operand: Any) -> Any:
    """Return the value of a variable, or any other operand unchanged."""
    return operand.read() if type(operand) is Variable else operand


def to_tensor(operand: Any) -> Value:
    value = read_if_variable(operand)
    if type(value) is not Value:
        raise BridgeError(
            "an operand is a tensor list (a TensorArray), but only a tensor is supported. "
            "Stack the list first, and export the model again."
        )
    return value
