"""Tensor naming and protobuf encoding of a graph."""

from collections.abc import Iterable
from typing import Any

from bridge.backends.onnx import opsets
from bridge.backends.onnx.records import Operation, Region, Tensor, to_real_type
from bridge.common.dims import Dim, DimExpr
from bridge.common.errors import BridgeError, escape_text
from bridge.common.io.onnx_schema import proto
from bridge.common.ir import dtypes
from bridge.common.ir.types import OptionalType, SequenceType, TensorType, Type

_FLOAT, _INT, _STRING, _GRAPH, _INTS, _STRINGS, _TYPE = 1, 2, 3, 5, 7, 8, 13


class _NameGenerator:
    """Generates unique names."""

    def __init__(self, reserved_names: Iterable[str] = ()) -> None:
        self._last_suffix = dict.fromkeys(reserved_names, 0)

    def create_name(self, prefix: str) -> str:
        name, last_suffix = prefix, self._last_suffix
        while name in last_suffix:
            last_suffix[prefix] += 1
            name = f"{prefix}_{last_suffix[prefix]}"
        last_suffix[name] = 0
        return name


class Encoder:
    """Encodes a graph whose inputs and outputs are named, and collects its `initializers`."""

    def __init__(self, opset: int, reserved_names: Iterable[str]) -> None:
        self.opset = opset
        self.initializers: list[Tensor] = []
        self._names, self._dim_names = _NameGenerator(reserved_names), _NameGenerator()
        self._dimensions: dict[Dim | None, dict[str, Any]] = {None: {}}
        self._types: dict[Type, Any] = {}
        self._attributes: dict[tuple[str, type, Any], Any] = {}

    def encode_graph(self, region: Region, name: str) -> Any:
        graph = proto.GraphProto(name=name)
        for tensor in region.inputs:
            tensor.name = tensor.name or self._names.create_name("parameter")
            self._add_value_info(graph.input, tensor)
        outputs = set(region.outputs)
        for operation in region.operations:
            self._add_node(graph, operation)
            for tensor in operation.outputs:
                # Runtimes fuse more when they know which dimensions are equal.
                if type(tensor.type) is TensorType and tensor not in outputs:
                    self._add_value_info(graph.value_info, tensor)
        for tensor in region.outputs:
            self._add_value_info(graph.output, tensor)
        return graph

    def _add_value_info(self, values: Any, tensor: Tensor) -> None:
        assert tensor.type is not None
        values.add(name=tensor.name, type=self._encode_type(tensor.type))

    def _add_node(self, graph: Any, operation: Operation) -> None:
        op_type, inputs, outputs, attributes, source, message = operation
        name = self._names.create_name(
            escape_text(source.name) if source and source.name else op_type
        )
        for index, tensor in enumerate(outputs):
            if not tensor.name:
                tensor.name = self._names.create_name(f"{name}:{index}") if index else name
        node = graph.node.add(
            op_type=op_type,
            name=self._names.create_name(message) if message else name,
            input=[
                (tensor.name or self._add_initializer(tensor)) if tensor else ""
                for tensor in inputs
            ],
            output=[tensor.name for tensor in outputs],
        )
        for key, value in attributes.items():
            node.attribute.append(self._encode_attribute(key, value))

    def _add_initializer(self, tensor: Tensor) -> str:
        value = tensor.constant
        assert value is not None and value.node is not None
        while value.node and value.node.operands:
            value = value.node.operands[0]
        tensor.name = self._names.create_name(
            escape_text((value.weight and value.weight.name) or "constant")
        )
        self.initializers.append(tensor)
        return tensor.name

    def _encode_attribute(self, name: str, value: Any) -> Any:
        if type(value) is Region:
            return proto.AttributeProto(name=name, type=_GRAPH, g=self.encode_graph(value, name))
        key = (name, type(value), value)
        if key not in self._attributes:
            self._attributes[key] = proto.AttributeProto(
                name=name, **self._get_attribute_fields(value)
            )
        return self._attributes[key]

    def _get_attribute_fields(self, value: Any) -> dict[str, Any]:
        if isinstance(value, TensorType | SequenceType):
            return {"type": _TYPE, "tp": self._encode_type(value)}
        if isinstance(value, float):
            return {"type": _FLOAT, "f": value}
        if isinstance(value, str):
            return {"type": _STRING, "s": value.encode()}
        if not isinstance(value, tuple):
            return {"type": _INT, "i": int(value)}
        if value and isinstance(value[0], str):
            return {"type": _STRINGS, "strings": [string.encode() for string in value]}
        return {"type": _INTS, "ints": value}

    def _encode_type(self, type: Type) -> Any:
        if type not in self._types:
            self._types[type] = proto.TypeProto(**self._get_type_fields(type))
        return self._types[type]

    def _get_type_fields(self, type: Type) -> dict[str, Any]:
        if isinstance(type, TensorType):
            return self._get_tensor_fields(*to_real_type(type))
        if dtypes.is_complex(type.dtype):
            raise BridgeError(f"ONNX cannot represent the type {type}; choose the numpy back end.")
        if isinstance(type, OptionalType):
            opsets.require_opset(self.opset, 16, "an optional value")
            return {"optional_type": {"elem_type": self._get_type_fields(type.item)}}
        opsets.require_opset(self.opset, 14, "a sequence")
        return {
            "sequence_type": {"elem_type": self._get_tensor_fields(type.dtype, type.item_shape)}
        }

    def _get_tensor_fields(self, dtype: Any, shape: Iterable[Dim | None] | None) -> dict[str, Any]:
        fields: dict[str, Any] = {"elem_type": opsets.get_dtype_code(dtype, self.opset)}
        if shape is not None:
            fields["shape"] = {"dim": [self._encode_dim(dim) for dim in shape]}
        return {"tensor_type": fields}

    def _encode_dim(self, dim: Dim | None) -> dict[str, Any]:
        """Runtimes assume that equal names are equal dimensions, so each gets a unique name."""
        if dim not in self._dimensions:
            self._dimensions[dim] = (
                {"dim_param": self._dim_names.create_name(escape_text(str(dim)))}
                if isinstance(dim, DimExpr)
                else {"dim_value": dim}
            )
        return self._dimensions[dim]
