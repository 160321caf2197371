"""Synthesizes a top-level graph and a signature for one function of a TF2 SavedModel."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

from bridge.common.errors import BridgeError
from bridge.tf.reader.checkpoint import Checkpoint
from bridge.tf.reader.concrete_functions import (
    SAVE_WITH_SIGNATURE,
    Trace,
    get_children,
    get_method_traces,
    iterate_tensor_specs,
    select_trace,
)
from bridge.tf.reader.schema import INIT_OP_SIGNATURE, TYPE_NAMES, proto
from bridge.tf.reader.tensors import get_type_name
from bridge.tf.unsupported import TABLES

_CALL = "StatefulPartitionedCall"
_RESOURCE = TYPE_NAMES.index("RESOURCE") + 1
# For each dtype: the TensorProto field, and the kinds of Python default that it accepts.
_DEFAULT_FIELDS = {
    "bool": ("bool_val", ("bool_value",)),
    "int32": ("int_val", ("int64_value",)),
    "int64": ("int64_val", ("int64_value",)),
    "float32": ("float_val", ("float64_value", "int64_value")),
    "float64": ("double_val", ("float64_value", "int64_value")),
}


def create_function_signature(
    meta: Any, requested: str | None, signatures: list[str], checkpoint: Callable[[], Checkpoint]
) -> Any:
    """Replace the graph's nodes by a call of a function, and return the call's signature."""
    path, trace = select_trace(meta.object_graph_def, requested, signatures)
    graph, signature = _TopLevelGraphBuilder(meta, checkpoint), proto.SignatureDef()
    header = graph.get_definition(trace).signature
    inputs = [
        x for name, value in trace.arguments.items() for x in iterate_tensor_specs(value, (name,))
    ]
    outputs = list(iterate_tensor_specs(trace.saved.output_signature))
    argument_count = len(header.input_arg) - len(trace.saved.bound_inputs)
    if (len(inputs), len(outputs)) != (argument_count, len(header.output_arg)):
        raise BridgeError(
            f"function {path!r} takes or returns something other than dense tensors. "
            f"Save the model with a signature: {SAVE_WITH_SIGNATURE}."
        )

    names = [spec.name for _, spec in inputs]
    if not all(names) or len(set(names)) < len(names):
        names = [argument.name for argument in header.input_arg[: len(names)]]
    for name, (spec_path, spec) in zip(names, inputs):
        node = _create_typed_node(name, "Placeholder", spec)
        if default := _create_default_node(f"{name}/default", trace, spec_path, spec):
            node.op = "PlaceholderWithDefault"
            node.input.append(graph.add_node(default))
        else:
            signature.inputs[name].name = f"{name}:0"
        graph.add_node(node)
    for index, (spec_path, _) in enumerate(outputs):
        key = "_".join(
            spec_path
            if spec_path and not spec_path[0].isdecimal()
            else ("output", *(spec_path or "0"))
        )
        if key in signature.outputs:
            raise BridgeError(f"two outputs are named {key!r}; rename one and export again.")
        signature.outputs[key].name = f"{_CALL}:{index}"
    graph.add_call(_CALL, trace, names)
    graph.install()
    return signature


class _TopLevelGraphBuilder:
    """Builds call nodes, and a node for each object that their functions capture."""

    def __init__(self, meta: Any, checkpoint: Callable[[], Checkpoint]) -> None:
        self.meta, self.objects, self.checkpoint = meta, meta.object_graph_def, checkpoint
        self.definitions = {f.signature.name: f for f in meta.graph_def.library.function}
        self.constants = {node.name: node for node in meta.graph_def.node if node.op == "Const"}
        self.nodes: list[Any] = []
        self.captured: dict[int, str] = {}

    def add_node(self, node: Any) -> str:
        self.nodes.append(node)
        return str(node.name)

    def get_definition(self, trace: Trace) -> Any:
        count = len(self.objects.nodes)
        is_bound = all(0 <= node_id < count for node_id in trace.saved.bound_inputs)
        if trace.name not in self.definitions or not is_bound:
            raise BridgeError(f"function {trace.name!r} is incomplete; export the model again.")
        return self.definitions[trace.name]

    def add_call(self, name: str, trace: Trace, inputs: list[str]) -> str:
        node = proto.NodeDef(name=name, op=_CALL, input=inputs)
        node.attr["f"].func.name = self.get_definition(trace).signature.name
        for node_id in trace.saved.bound_inputs:
            if node_id not in self.captured:
                self.captured[node_id] = self.add_node(self._create_captured_node(node_id))
            node.input.append(self.captured[node_id])
        return self.add_node(node)

    def install(self) -> None:
        meta = self.meta
        meta.ClearField("signature_def")
        meta.ClearField("collection_def")
        for node_id in range(len(self.objects.nodes)):  # a loader initialises every resource
            for trace in get_method_traces(self.objects, node_id, "_initialize"):
                name = self.add_call(f"resources/{node_id}/fill", trace, [])
                meta.signature_def[INIT_OP_SIGNATURE].outputs[name].name = name
        meta.ClearField("saver_def")  # so each variable is read from the key that is its name
        meta.graph_def.ClearField("node")
        meta.graph_def.node.extend(self.nodes)

    @cached_property
    def _keys(self) -> dict[int, str]:
        return _match_checkpoint_keys(self.objects, self.checkpoint().read_object_graph())

    def _create_captured_node(self, node_id: int) -> Any:
        saved, name = self.objects.nodes[node_id], f"resources/{node_id}"
        if saved.HasField("variable"):
            if node_id not in self._keys:
                raise BridgeError(
                    f"the checkpoint does not list the variable {saved.variable.name!r}, so these "
                    "are probably another model's weights. Copy the graph and its variables "
                    "together."
                )
            return _create_typed_node(self._keys[node_id], "VarHandleOp", saved.variable)
        if constant := self.constants.get(saved.constant.operation):
            return proto.NodeDef(name=f"constants/{node_id}", op="Const", attr=constant.attr)
        for trace in get_method_traces(self.objects, node_id, "_create_resource"):
            for table in (
                node for node in self.get_definition(trace).node_def if node.op in TABLES
            ):
                return proto.NodeDef(name=name, op=table.op, attr=table.attr)
        placeholder = proto.NodeDef(name=name, op="Placeholder")  # such as an asset's file
        placeholder.attr["dtype"].type = _RESOURCE
        return placeholder


def _create_typed_node(name: str, op: str, spec: Any) -> Any:
    node = proto.NodeDef(name=name, op=op)
    node.attr["dtype"].type = spec.dtype
    node.attr["shape"].shape.CopyFrom(spec.shape)
    return node


def _create_default_node(name: str, trace: Trace, spec_path: tuple[str, ...], spec: Any) -> Any:
    """Create the Const for a scalar argument's default, such as TF Hub's momentum, or None."""
    value = trace.defaults.get(spec_path[0])
    field, kinds = _DEFAULT_FIELDS.get(get_type_name(spec.dtype), ("", ()))
    kind = None if value is None else value.WhichOneof("kind")
    if kind not in kinds or len(spec_path) > 1 or spec.shape.dim:
        return None
    node = proto.NodeDef(name=name, op="Const")
    tensor = node.attr["value"].tensor
    tensor.dtype = spec.dtype
    getattr(tensor, field).append(getattr(value, kind))
    return node


def _match_checkpoint_keys(objects: Any, stored: Any) -> dict[int, str]:
    """Map variables to checkpoint keys as TensorFlow does, by matching paths in both graphs."""
    matches, pending = {0: 0}, [0] if stored.nodes else []
    keys: dict[int, str] = {}
    for node_id in pending:
        stored_object = stored.nodes[matches[node_id]]
        for attribute in stored_object.attributes:
            if attribute.name == "VARIABLE_VALUE":
                keys[node_id] = attribute.checkpoint_key
        stored_children = get_children(stored, stored_object)
        for name, child in get_children(objects, objects.nodes[node_id]).items():
            if child not in matches and name in stored_children:
                matches[child] = stored_children[name]
                pending.append(child)
    return keys
