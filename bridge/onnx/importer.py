"""The import of an ONNX model: its inputs and outputs, and the subgraph that the options select."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from bridge.common import ops
from bridge.common.errors import BridgeError, InternalError, ShapeError, make_unknown_name_error
from bridge.common.frontend.module_builder import ModuleBuilder
from bridge.common.io.onnx_schema import proto
from bridge.common.io.protobuf import read_message
from bridge.common.ir.graph import Module, Value
from bridge.common.ir.types import OptionalType, SequenceType, TensorType
from bridge.common.options import LoadOptions
from bridge.onnx.graph.nodes import SourceGraph
from bridge.onnx.graph.pruning import GraphPruner
from bridge.onnx.ops.operands import Operand, to_value
from bridge.onnx.reader.metadata import read_metadata
from bridge.onnx.reader.tensors import TensorReader, get_initializers
from bridge.onnx.reader.types import DeclaredType, read_type
from bridge.onnx.translator.dim_names import InputDims, propagate_bounds, rename_repeated_dims
from bridge.onnx.translator.driver import Scope, Translator
from bridge.onnx.translator.unification import UnifyingTranslator


def load_module(path: Path, options: LoadOptions) -> Module:
    model = read_message(path, proto.ModelProto, "an ONNX model")
    return Importer(model, path, options).import_module()


class Importer:
    """Imports one parsed model. `path` is None if the model is only in memory."""

    def __init__(self, model: Any, path: Path | None, options: LoadOptions) -> None:
        if not model.HasField("graph"):
            raise BridgeError(
                "the file contains no ONNX graph: it is truncated, or is not an ONNX model. "
                "Export or download it again."
            )
        self.model, self.path, self.options = model, path, options
        self._input_types = _index_types(model.graph.input)
        self._initializers = get_initializers(model.graph)
        self._reader = TensorReader(path)

    def import_module(self) -> Module:
        graph, input_names = self._prune_graph()
        types = {name: self._get_input_type(name) for name in input_names}
        options = self.options.drop_inputs(self._input_types.keys() - input_names)
        renamed_types, dim_params = self.rename_dims(types, options)
        if dim_params:
            renamed_options = options._replace(bounds=propagate_bounds(options.bounds, dim_params))
            try:
                return self._build_module(graph, renamed_types, renamed_options, dim_params)
            except InternalError:
                raise
            except BridgeError:
                # A rank or an axis may depend on the equality of the axes of one `dim_param`, so
                # translate again with all of them unified. Any other error recurs there.
                pass
        module = self._build_module(graph, types, options, {})
        return module._replace(assumed_dims=frozenset(dim_params.values()))

    def translate_graph(
        self, builder: ModuleBuilder, graph: SourceGraph, scope: Scope
    ) -> list[Any]:
        return Translator(self._reader, builder).translate_graph(graph, scope)

    def rename_dims(self, types: Mapping[str, DeclaredType], options: LoadOptions) -> InputDims:
        return rename_repeated_dims(types, options)

    def is_input(self, name: str) -> bool:
        """Whether a declared input takes its value from the user and not from an initializer."""
        return name not in self._initializers or name in self.options.constants

    def declare_input(self, builder: ModuleBuilder, name: str, type: DeclaredType) -> Operand:
        if not type.is_sequence and (not type.is_optional or name in self.options.constants):
            return builder.add_input(name, type.dtype, type.shape)
        dtype = builder.resolve_input_dtype(name, type.dtype)
        shape = self.options.shapes.get(name, type.shape)
        if shape is None:
            builder.resolve_input_shape(name, None)  # raises the error for an unknown rank
        # An input that may be absent or empty shares no symbol with the other inputs.
        static_dims = tuple(dim if isinstance(dim, int) else None for dim in shape or ())
        item_type: TensorType | SequenceType = SequenceType(dtype, static_dims)
        if not type.is_sequence:
            item_shape = tuple(builder.create_dim() if dim is None else dim for dim in static_dims)
            item_type = TensorType(dtype, item_shape)
        input_type = OptionalType(item_type) if type.is_optional else item_type
        return builder.add_typed_input(name, input_type)

    def convert_outputs(self, outputs: Mapping[str, Operand]) -> dict[str, Value]:
        """Convert the outputs of the graph to the outputs of the module."""
        return {name: to_value(operand) for name, operand in outputs.items()}

    def _build_module(
        self,
        graph: SourceGraph,
        types: Mapping[str, DeclaredType],
        options: LoadOptions,
        dim_params: Mapping[str, str],
    ) -> Module:
        """Translate `graph`. Input symbols with the same entry in `dim_params` may be unified."""
        with ModuleBuilder("onnx", options) as builder:
            for type in types.values():
                builder.used_names.update(dim for dim in type.shape or () if isinstance(dim, str))
            scope = {name: self.declare_input(builder, name, type) for name, type in types.items()}
            if dim_params:
                translator = UnifyingTranslator(self._reader, builder, graph, dim_params)
                results = translator.translate_graph(graph, scope)
            else:
                results = self.translate_graph(builder, graph, scope)
            outputs = dict(zip(graph.outputs, results))
            self._match_declared_outputs(outputs)
            paths = [self.path, *(file.path for file in self._reader.files.values())]
            files = dict.fromkeys(filter(None, paths))
            module = builder.finish_module(self.convert_outputs(outputs), files)
        return module._replace(metadata=read_metadata(self.model, module, options))

    def _prune_graph(self) -> tuple[SourceGraph, list[str]]:
        """Return the graph to translate, and the tensors that become inputs or bound constants."""
        options = self.options
        selected_inputs = list(dict.fromkeys(options.inputs or ()))
        is_subgraph = bool(selected_inputs or options.outputs)
        if is_subgraph:
            self._check_tensor_names([*selected_inputs, *(options.outputs or ())])
        graph_inputs = [
            name
            for name in self._input_types
            if name not in selected_inputs and self.is_input(name)
        ]
        outputs = options.outputs or [value.name for value in self.model.graph.output]
        for name in (*graph_inputs, *outputs):
            if not isinstance(name, str):
                raise BridgeError(f"the name {name!r} is not valid UTF-8; export the model again.")
        graph = GraphPruner(self.model).prune_main_graph([*selected_inputs, *graph_inputs], outputs)
        if is_subgraph:
            graph_inputs = [name for name in graph_inputs if name in graph.live_inputs]
        return graph, [*selected_inputs, *graph_inputs]

    def _check_tensor_names(self, names: Sequence[str]) -> None:
        tensor_names = {*self._input_types, *self._initializers}
        for node in self.model.graph.node:
            tensor_names.update(node.input, node.output)
        for name in names:
            if not name or name not in tensor_names:
                raise make_unknown_name_error("tensor", name, sorted(map(str, tensor_names)))

    def _get_input_type(self, name: str) -> DeclaredType:
        if name in self._input_types:
            return _read_boundary_type(f"input {name!r}", self._input_types[name])
        if name in self.options.dtypes and name in self.options.shapes:
            return DeclaredType(None, None)
        dtype, shape, is_sequence, is_optional = self._infer_intermediate_type(name)
        # The dimension names of an intermediate tensor are unreliable.
        static_dims = shape and [dim if isinstance(dim, int) else None for dim in shape]
        return DeclaredType(dtype, static_dims, is_sequence, is_optional)

    def _infer_intermediate_type(self, name: str) -> DeclaredType:
        """Infer the type of `name` from its producers, or else read it from `value_info`."""
        shapes = {
            key: dims for key, dims in self.options.shapes.items() if key in self._input_types
        }
        importer = Importer(self.model, self.path, LoadOptions(shapes=shapes, outputs=[name]))
        try:
            value = importer.import_module().outputs[name]
            shape = [dim if isinstance(dim, int) else None for dim in value.type.shape]
            return DeclaredType(value.type.dtype, list(shape))
        except InternalError:
            raise
        except BridgeError:  # the nodes before a subgraph boundary need not be supported
            graph = self.model.graph
            type_proto = _index_types([*graph.value_info, *graph.output]).get(name)
            return _read_boundary_type(f"input {name!r}", type_proto or proto.TypeProto())

    def _match_declared_outputs(self, outputs: dict[str, Any]) -> None:
        """Check the dtypes of `outputs`, and unwrap an optional that is declared as a sequence."""
        for name, type_proto in _index_types(self.model.graph.output).items():
            if name not in outputs:
                continue
            expected, result = _read_boundary_type(f"output {name!r}", type_proto), outputs[name]
            is_optional = isinstance(result, Value) and isinstance(result.type, OptionalType)
            if is_optional and expected.is_sequence and not expected.is_optional:
                result = outputs[name] = ops.optional_get(result)
            dtype = getattr(result, "dtype", None)
            if dtype is not None and expected.dtype is not None and dtype != expected.dtype:
                raise ShapeError(
                    f"output {name!r} is declared as {expected.dtype}, but the graph computes "
                    f"{dtype}. Correct the declaration, or export the model again."
                )


def _index_types(value_infos: Sequence[Any]) -> dict[str, Any]:
    return {value.name: value.type for value in value_infos}


def _read_boundary_type(label: str, type_proto: Any) -> DeclaredType:
    try:
        return read_type(type_proto)
    except BridgeError as error:
        raise BridgeError(f"{label}: {error}") from None
