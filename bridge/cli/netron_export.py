"""Serializes the IR as an ONNX model in a custom operator domain, for display in Netron."""

from typing import Any

from bridge.common.io.onnx_schema import get_dtype_code, proto
from bridge.common.ir.builtin_ops import Constant
from bridge.common.ir.dtypes import is_narrow
from bridge.common.ir.graph import Graph, Module, Node, Value
from bridge.common.ir.printer import format_attribute
from bridge.common.ir.types import TensorType
from bridge.common.ir.weights import ArrayWeight, get_raw_bytes

_STRING, _GRAPH = 3, 5  # values of AttributeProto.AttributeType
_DOMAIN = "model-bridge"
_MAX_EMBEDDED_ELEMENTS = 1024


def export_for_netron(module: Module) -> bytes:
    """Serialize every node and type. Large weights keep their shapes but not their data."""
    model = proto.ModelProto(ir_version=10, producer_name=_DOMAIN)
    model.opset_import.add(domain=_DOMAIN, version=1)
    _NetronExporter(module).export_graph(module.graph, model.graph)
    return bytes(model.SerializeToString())


class _NetronExporter:
    def __init__(self, module: Module) -> None:
        self.names = {value: name for name, value in (module.outputs | module.inputs).items()}
        self.used_names = set(self.names.values())

    def get_name(self, value: Value) -> str:
        if value not in self.names:
            name = value.weight.name if value.weight else ""
            while not name or name in self.used_names:
                name += f"%{len(self.names)}"
            self.names[value] = name
            self.used_names.add(name)
        return self.names[value]

    def export_graph(self, graph: Graph, graph_proto: Any) -> None:
        for value in graph.parameters:
            self.declare_value(value, graph_proto.input)
        for node in graph.nodes:
            if isinstance(node.op, Constant):
                self.export_constant(node.results[0], graph_proto.initializer.add())
            else:
                self.export_node(node, graph_proto)
        for value in graph.results:
            self.declare_value(value, graph_proto.output)

    def declare_value(self, value: Value, entries: Any) -> None:
        entry = entries.add(name=self.get_name(value))
        if isinstance(value.type, TensorType):
            entry.type.tensor_type.elem_type = get_dtype_code(value.dtype)
            shape = entry.type.tensor_type.shape
            shape.SetInParent()
            for dim in value.shape:
                shape.dim.add(
                    **{"dim_value": dim} if isinstance(dim, int) else {"dim_param": str(dim)}
                )

    def export_constant(self, value: Value, tensor: Any) -> None:
        tensor.name, tensor.data_type = self.get_name(value), get_dtype_code(value.dtype)
        tensor.dims.extend(value.shape)
        weight = value.weight
        if (
            isinstance(weight, ArrayWeight)
            and weight.size <= _MAX_EMBEDDED_ELEMENTS
            and not is_narrow(value.dtype)
        ):
            tensor.raw_data = bytes(get_raw_bytes(weight.array))

    def export_node(self, node: Node, graph: Any) -> None:
        entry = graph.node.add(op_type=node.op.name, domain=_DOMAIN)
        entry.name = node.source.name if node.source else ""
        entry.input.extend(map(self.get_name, node.operands))
        entry.output.extend(map(self.get_name, node.results))
        for value in node.results:
            self.declare_value(value, graph.value_info)
        for name, item in vars(node.op).items():
            if isinstance(item, Graph):
                region = entry.attribute.add(name=name, type=_GRAPH).g
                region.name = name
                self.export_graph(item, region)
            else:
                entry.attribute.add(name=name, type=_STRING, s=format_attribute(item).encode())
