"""Variables and their checkpoint keys, which the graph's restore op determines."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, NamedTuple

from bridge.common import ops
from bridge.common.errors import BridgeError, SourceLocation
from bridge.common.ir.graph import Value
from bridge.common.ir.types import format_shape
from bridge.common.ir.weights import Weight
from bridge.tf.graph.inliner import Inliner
from bridge.tf.graph.nodes import VARIABLES, Edge, SourceNode, find_origin, get_resource_id
from bridge.tf.graph.scheduler import sort_nodes
from bridge.tf.reader.function_library import FunctionLibrary
from bridge.tf.reader.model_files import SourceModel
from bridge.tf.reader.tensors import decode_dtype, decode_partial_shape, decode_string

# None if it does not write the variable.
type InitOpEvaluator = Callable[[SourceNode], Weight | None]


class VariableStore:
    """The value of each variable after the restore and, optionally, the init op."""

    def __init__(
        self,
        model: SourceModel,
        library: FunctionLibrary,
        evaluate_init_op: InitOpEvaluator = lambda variable: None,
    ) -> None:
        self._model, self._library, self._evaluate_init_op = model, library, evaluate_init_op
        self._weights: dict[str, Weight] = {}

    def get_weight(self, node: SourceNode) -> Weight:
        name = node.name
        if name not in self._weights:
            try:
                assigned = self._evaluate_init_op(node)
                self._weights[name] = (
                    self._read_from_checkpoint(node) if assigned is None else assigned
                )
            except BridgeError as error:
                raise error.add_source(node.source) from None
        return self._weights[name]

    def is_saved(self, node: SourceNode) -> bool:
        """Whether the checkpoint restores a variable. An object graph needs no saver for that."""
        keys = self._checkpoint_keys
        if keys or not self._model.meta.object_graph_def.nodes:
            return node.name in keys or get_resource_id(node) in keys
        return True

    def _read_from_checkpoint(self, node: SourceNode) -> Weight:
        checkpoint, attributes = self._model.checkpoint, node.node_def.attr
        key = self._checkpoint_keys.get(node.name) or self._checkpoint_keys.get(
            get_resource_id(node)
        )
        if key is None and self._checkpoint_keys:
            raise BridgeError(
                "the variable was not saved: its initialiser is not run when the model is loaded. "
                "Export the model again, with the variable among those that are saved."
            )
        weight = checkpoint.weight(*key or (node.name,))
        dtype, shape = (
            decode_dtype(attributes["dtype"].type),
            decode_partial_shape(attributes["shape"].shape),
        )
        if shape is None or (node.op == "Variable" and not shape):  # which may mean "unknown"
            shape = weight.shape
        is_compatible = len(shape) == len(weight.shape) and all(
            dim in (None, stored) for dim, stored in zip(shape, weight.shape)
        )
        if dtype != weight.dtype or not is_compatible:
            raise BridgeError(
                f"the variable is {dtype}{format_shape(shape)}, but the checkpoint's "
                f"{weight.name!r} "
                f"is {weight.dtype}{list(weight.shape)}, so these are probably another model's "
                "weights. Copy the graph and its variables together."
            )
        return weight

    @cached_property
    def _checkpoint_keys(self) -> dict[str, tuple[str, str]]:
        """The checkpoint key and slice spec of each variable, by node name and by resource id."""
        name = self._model.meta.saver_def.restore_op_name.partition(":")[0]
        if name not in self._library.node_defs:
            return {}
        inliner = Inliner(self._library, lambda op: None)
        inliner.mark_used(inliner.graph.get_edge(name))
        inliner.resolve_values()
        inliner.resolve_effects()
        keys, keys_by_restore = {}, {}
        for node in sort_nodes(
            inliner.nodes, lambda node: [producer for producer, _ in node.inputs]
        ):
            if node.op == "RestoreV2" and len(node.inputs) == 3:
                keys_by_restore[node] = list(zip(*map(_read_string_constant, node.inputs[1:])))
            elif node.op in ("Assign", "AssignVariableOp") and len(node.inputs) == 2:
                (variable, _), (restore, index) = (
                    find_origin(node.inputs[0]),
                    _find_restore_output(node.inputs[1]),
                )
                if variable.op in VARIABLES and index < len(keys_by_restore.get(restore, ())):
                    keys[get_resource_id(variable)] = keys[variable.name] = keys_by_restore[
                        restore
                    ][index]
        return keys


def _find_restore_output(edge: Edge) -> Edge:
    node, index = find_origin(edge)
    return find_origin(node.inputs[0]) if node.op == "Reshape" and node.inputs else (node, index)


def _read_string_constant(edge: Edge) -> list[str]:
    node_def: Any = find_origin(edge)[0].node_def
    if node_def is None or node_def.op != "Const":
        return []
    tensor = node_def.attr["value"].tensor
    count = min(tensor.tensor_shape.dim[0].size, 1 << 20) if tensor.tensor_shape.dim else 1
    strings = list(map(decode_string, tensor.string_val)) or [""]
    return strings + strings[-1:] * (count - len(strings))


class StatefulVariables(NamedTuple):
    """The variables that a model writes, each with a writing node, and how reads are modelled.

    At first, reads yield undefined values, which appear as captures of the finished graph if it
    uses them. With `is_poisoned`, they yield `POISON`, which identifies the affected outputs.
    """

    writers: Mapping[str, SourceLocation]
    is_poisoned: bool = False


class Variable:
    """The result of a variable's node. Any operator that takes a tensor reads it."""

    __slots__ = ("is_stateful", "node", "store")

    def __init__(self, node: SourceNode, store: VariableStore, is_stateful: bool) -> None:
        self.node, self.store, self.is_stateful = node, store, is_stateful

    def read(self) -> Value:
        value = ops.constant(self.store.get_weight(self.node))
        return Value(value.type) if self.is_stateful else value
