"""The driver that calls the converters on a graph, its subgraphs and its local functions."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from bridge.common import limits, ops
from bridge.common.errors import BridgeError, SourceLocation
from bridge.common.frontend.module_builder import ModuleBuilder
from bridge.common.frontend.registry import Converter
from bridge.common.io.onnx_schema import proto
from bridge.common.ir.builder import get_builder
from bridge.common.ir.graph import Value
from bridge.common.ir.weights import Weight
from bridge.onnx.graph.nodes import SourceGraph, SourceNode
from bridge.onnx.ops.operands import Operand, Subgraph
from bridge.onnx.reader.attributes import (
    ATTRIBUTE_READERS,
    GRAPH,
    SPARSE_TENSOR,
    TENSOR,
    infer_attribute_type,
)
from bridge.onnx.reader.tensors import TensorReader
from bridge.onnx.registry import IGNORED_ATTRIBUTES
from bridge.onnx.translator.signatures import check_attribute_types, check_operand_types

type Scope = dict[str, Any]  # an `Operand` for each tensor name, or None for an omitted input

_VALUE_TYPES = frozenset({Value})


class FunctionCall(NamedTuple):
    """The call of a local function that is being inlined."""

    attributes: Mapping[str, Any]
    node_name_prefix: str


class Translator:
    def __init__(self, reader: TensorReader, builder: ModuleBuilder) -> None:
        self.reader, self.builder = reader, builder
        self._translated_node_count = 0
        # A loop body is translated several times, and must reuse its weights.
        self._weight_cache: dict[tuple[SourceGraph | SourceNode, str], Weight] = {}

    def translate_graph(
        self, graph: SourceGraph, scope: Scope, call: FunctionCall | None = None
    ) -> list[Any]:
        """Translate `graph` and return its outputs. `scope` binds its inputs and free names."""
        # Loop bodies are retranslated until their dimensions reach a fixed point, which the
        # limit on `SourceGraph.inlined_node_count` does not cover.
        self._translated_node_count += len(graph.nodes) + 1
        limits.check_limit(
            "the number of nodes translated", self._translated_node_count, 2 * limits.MAX_NODES
        )
        builder = get_builder()
        for name, tensor in graph.initializers.items():
            scope[name] = builder.add_constant(self._read_weight(graph, name, tensor))
        scope[""] = None
        for node in graph.nodes:
            self.translate_node(graph, node, scope, call)
        return [scope[name] for name in graph.outputs]

    def translate_node(
        self, graph: SourceGraph, node: SourceNode, scope: Scope, call: FunctionCall | None
    ) -> None:
        """Translate one node of `graph`, and add its outputs to `scope`."""
        builder, location, outputs = get_builder(), node.location, node.outputs
        outer_location = builder.source
        if call:
            location = SourceLocation(f"{call.node_name_prefix}{location.name}", location.op)
        builder.source = location
        results = self._convert_node(node, scope, call)
        if len(outputs) > len(results) and any(outputs[len(results) :]):
            if isinstance(node.callee, Converter):
                node.callee.check_result_count(len(results), len(outputs))
            raise BridgeError(
                f"the node names {len(outputs)} outputs, but its operator produces "
                f"{len(results)}; export the model again."
            )
        for name, result in zip(outputs, results):
            if name:
                scope.setdefault(name, result)
        if outer_location is None and self.builder.options.trace:
            self._record_outputs(node, scope)
        builder.source = outer_location

    def _convert_node(
        self, node: SourceNode, scope: Scope, call: FunctionCall | None
    ) -> Sequence[Any]:
        operands = [scope[name] for name in node.inputs]
        while operands and operands[-1] is None:
            operands.pop()
        messages = node.message.attribute
        attributes = self._read_attributes(messages, node, scope, call) if messages else {}
        callee = node.callee
        if isinstance(callee, SourceGraph):
            return self._inline_function(callee, node, operands, attributes)
        has_only_values = _VALUE_TYPES.issuperset(map(type, operands))
        if callee.traits.get("takes_output_names"):
            operands.insert(0, node.outputs)
        if not has_only_values:
            check_operand_types(callee, operands)
        if keywords := callee.bind_attributes(attributes, IGNORED_ATTRIBUTES):
            check_attribute_types(callee, keywords)
        return callee(operands, keywords)

    def _record_outputs(self, node: SourceNode, scope: Scope) -> None:
        """Trace each output as `tensor:0`, since ONNX Runtime fetches tensors and not nodes."""
        for name in filter(None, node.outputs):
            self.builder.source = SourceLocation(name, node.location.op)
            self.builder.record([scope[name]])

    def _read_attributes(
        self, messages: Sequence[Any], node: SourceNode, scope: Scope, call: FunctionCall | None
    ) -> dict[str, Any]:
        attributes = {}
        for attribute in messages:
            name, type_code = attribute.name, attribute.type or infer_attribute_type(attribute)
            if reference := attribute.ref_attr_name:
                if call is None:
                    raise BridgeError(
                        f"attribute {name!r} refers to {reference!r} outside any function; "
                        "export the model again."
                    )
                if reference in call.attributes:
                    attributes[name] = call.attributes[reference]
            elif type_code in ATTRIBUTE_READERS:
                attributes[name] = ATTRIBUTE_READERS[type_code](attribute)
            elif type_code in (TENSOR, SPARSE_TENSOR):
                tensor = attribute.t if type_code == TENSOR else attribute.sparse_tensor
                attributes[name] = ops.constant(self._read_weight(node, name, tensor))
            elif type_code == GRAPH and node.subgraphs and name in node.subgraphs:
                graph = node.subgraphs[name]
                translate = partial(self._inline_subgraph, graph, scope, call)
                attributes[name] = Subgraph(graph.message, translate, _can_unroll(graph))
            else:
                raise BridgeError(
                    f"attribute {name!r} has type {type_code}, which no supported operator takes; "
                    "export the model again."
                )
        return attributes

    def _read_weight(self, owner: SourceGraph | SourceNode, name: str, tensor: Any) -> Weight:
        if (weight := self._weight_cache.get((owner, name))) is None:
            if type(tensor) is proto.SparseTensorProto:
                weight = self.reader.read_sparse(tensor)
            else:
                default_name = owner.location.name if isinstance(owner, SourceNode) else name
                weight = self.reader.read_dense(tensor, default_name)
            self._weight_cache[owner, name] = weight
        return weight

    def _inline_subgraph(
        self, graph: SourceGraph, outer_scope: Scope, call: FunctionCall | None, *arguments: Operand
    ) -> list[Any]:
        if len(arguments) != len(graph.inputs):
            raise BridgeError(
                f"the subgraph takes {len(graph.inputs)} inputs, but receives {len(arguments)}; "
                "export the model again."
            )
        captures = {name: outer_scope[name] for name in graph.free_names}
        return self.translate_graph(graph, captures | dict(zip(graph.inputs, arguments)), call)

    def _inline_function(
        self,
        function: SourceGraph,
        node: SourceNode,
        operands: Sequence[Any],
        attributes: Mapping[str, Any],
    ) -> list[Any]:
        if len(operands) > len(function.inputs):
            raise BridgeError(
                f"the node has {len(operands)} inputs, but its function takes "
                f"{len(function.inputs)}; export the model again."
            )
        defaults = [
            item for item in function.message.attribute_proto if item.name not in attributes
        ]
        attributes = {**self._read_attributes(defaults, node, {}, None), **attributes}
        scope = dict.fromkeys(function.inputs) | dict(zip(function.inputs, operands))
        caller = get_builder().source or node.location
        return self.translate_graph(function, scope, FunctionCall(attributes, f"{caller.name}/"))


def _can_unroll(graph: SourceGraph) -> bool:
    """Copies of a nested graph would multiply, and each copy of a seed restarts its sequence."""
    attributes = (attribute for node in graph.nodes for attribute in node.message.attribute)
    return graph.nesting_depth == 0 and all(attribute.name != "seed" for attribute in attributes)
