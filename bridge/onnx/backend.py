"""The standard `onnx.backend` interface, which runs a model through the IR on any back end."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, Literal, NamedTuple

import numpy as np
from onnx import helper
from onnx.backend import base

from bridge.api import compiler, guards
from bridge.api.options import BACKEND_OPTION
from bridge.common import ops
from bridge.common.errors import (
    BridgeError,
    NotConstantError,
    ShapeError,
    format_names,
    make_unknown_name_error,
)
from bridge.common.frontend.module_builder import ModuleBuilder
from bridge.common.io.onnx_schema import proto
from bridge.common.ir.builder import MAX_FOLDED_ELEMENTS
from bridge.common.ir.dtypes import FLOAT32, Array, DType
from bridge.common.ir.graph import Node, Value
from bridge.common.options import LoadOptions
from bridge.common.passes.optimize import optimize_module
from bridge.onnx.graph.nodes import SourceGraph
from bridge.onnx.importer import Importer
from bridge.onnx.ops.operands import (
    Operand,
    StaticOptional,
    StaticSequence,
    flatten_operand,
    make_empty_optional,
    replace_leaves,
)
from bridge.onnx.reader.tensors import get_initializers
from bridge.onnx.reader.types import DeclaredType
from bridge.onnx.registry import MAX_OPSET
from bridge.onnx.translator.dim_names import InputDims
from bridge.onnx.translator.driver import Scope

type _Argument = Array | list[Array] | None

_MAX_CACHED_PROGRAMS = 16  # for each model, keyed by input shapes and bound constants


class _ArgumentType(NamedTuple):
    kind: Literal["tensor", "sequence", "absent"]
    tensor_types: tuple[tuple[DType, tuple[int, ...]], ...]


def _list_arrays(argument: _Argument) -> list[Array]:
    return [] if argument is None else argument if isinstance(argument, list) else [argument]


def _get_argument_type(argument: _Argument) -> _ArgumentType:
    tensor_types = tuple((array.dtype, array.shape) for array in _list_arrays(argument))
    if argument is None:
        return _ArgumentType("absent", tensor_types)
    return _ArgumentType("sequence" if isinstance(argument, list) else "tensor", tensor_types)


class _FlatImporter(Importer):
    """Flattens sequence and optional inputs and outputs to tensors, which every back end takes."""

    def __init__(
        self, model: Any, argument_types: Mapping[str, _ArgumentType], constants: Mapping[str, Any]
    ) -> None:
        super().__init__(model, None, LoadOptions(constants=constants))
        self.argument_types = argument_types
        # For each input of the module, the name of its argument and its index in that argument.
        self.input_sources: dict[str, tuple[str, int]] = {}
        self.outputs: Mapping[str, Operand] = {}

    def is_input(self, name: str) -> bool:
        return name in self.argument_types

    def rename_dims(self, types: Mapping[str, DeclaredType], options: LoadOptions) -> InputDims:
        return InputDims(dict(types), {})  # every dimension comes from the arguments

    def translate_graph(
        self, builder: ModuleBuilder, graph: SourceGraph, scope: Scope
    ) -> list[Any]:
        try:
            return super().translate_graph(builder, graph, scope)
        except ShapeError as error:  # such as a rank that depends on a dimension
            inputs = dict(zip(builder.input_names, builder.parameters))
            if names := _find_shape_inputs(builder.nodes, inputs) & self.argument_types.keys():
                raise NotConstantError(str(error), tuple(names)) from error
            raise

    def declare_input(self, builder: ModuleBuilder, name: str, type: DeclaredType) -> Operand:
        kind, tensor_types = self.argument_types[name]
        expected_kind = "sequence" if type.is_sequence else "tensor"
        if kind != expected_kind and not (kind == "absent" and type.is_optional):
            raise BridgeError(f"input {name!r} must be a {expected_kind}, but is {kind}.")
        values = []
        for index, (dtype, shape) in enumerate(tensor_types):
            input_name = f"{name}[{index}]" if type.is_sequence else name
            self.input_sources[input_name] = name, index
            input_dtype = dtype if type.dtype is None else type.dtype
            input_shape = _specialize_shape(type.shape, shape)
            values.append(builder.add_input(input_name, input_dtype, input_shape))
        if kind == "absent":
            return make_empty_optional(type)
        dtype = FLOAT32 if type.dtype is None else type.dtype
        item = StaticSequence(tuple(values), dtype) if type.is_sequence else values[0]
        return StaticOptional(item, True) if type.is_optional else item

    def convert_outputs(self, outputs: Mapping[str, Operand]) -> dict[str, Value]:
        self.outputs = outputs
        tensors = {
            name if value is operand else f"{name}[{index}]": value
            for name, operand in outputs.items()
            for index, value in enumerate(flatten_operand(operand))
        }
        return tensors or {"": ops.constant(0)}  # a module needs an output, even if all are empty


def _specialize_shape(
    declared_shape: Sequence[int | str | None] | None, actual_shape: Sequence[int]
) -> Sequence[int | str | None]:
    """Fill in the dynamic dimensions. A mismatch remains, for the run to report."""
    if declared_shape is None:
        return actual_shape
    if len(declared_shape) != len(actual_shape):
        return declared_shape
    pairs = zip(declared_shape, actual_shape)
    return [declared if isinstance(declared, int) else actual for declared, actual in pairs]


def _find_shape_inputs(nodes: Sequence[Node], inputs: Mapping[str, Value]) -> set[str]:
    """Find the small inputs whose values become dimensions."""
    shape_values: set[Value] = set()

    def trace_backward(nodes: Sequence[Node]) -> None:
        for node in reversed(nodes):
            if type(node.op) is ops.TensorToDims:
                shape_values.update(node.operands)
            elif not shape_values.isdisjoint(node.results):
                shape_values.update(node.inputs)
            for region in node.op.regions:
                trace_backward(region.nodes)

    trace_backward(nodes)
    return {
        name
        for name, value in inputs.items()
        if value in shape_values and int(value.size) <= MAX_FOLDED_ELEMENTS
    }


def _unwrap_containers(result: Any) -> Any:
    """Convert a static container to the list or None that `onnx.backend` returns."""
    if isinstance(result, StaticOptional):
        return _unwrap_containers(result.item) if result.is_present else None
    return list(result.values) if isinstance(result, StaticSequence) else result


class BridgeRep(base.BackendRep):  # type: ignore[misc]
    """A prepared model. `run` translates it for the shapes of its arguments."""

    def __init__(self, model: Any, backend: str, device: str) -> None:
        self.model = proto.ModelProto.FromString(model.SerializeToString())
        self.backend, self.device = backend, device
        graph = self.model.graph
        self._input_types = {value.name: value.type for value in graph.input}
        initializers = get_initializers(graph)
        self._required_names = [name for name in self._input_types if name not in initializers]
        self._constant_names: set[str] = set()  # inputs that determine a rank, axis or dimension
        self._compile_cached = lru_cache(_MAX_CACHED_PROGRAMS)(self._compile)

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Run on a list in the graph's input order, or a dict by name. Return the outputs."""
        arguments = self._bind_arguments(inputs)
        importer, program = self._specialize_program(arguments)
        sources = {name: importer.input_sources[name] for name in program.module.input_names}
        tensors = {
            input_name: _list_arrays(arguments[name])[index]
            for input_name, (name, index) in sources.items()
        }
        leaves: Iterator[Any] = iter(program(tensors).values())
        results = {
            name: _unwrap_containers(replace_leaves(operand, leaves))
            for name, operand in importer.outputs.items()
        }
        names = [value.name for value in self.model.graph.output]
        outputs: tuple[Any, ...] = base.namedtupledict("Outputs", names)(*map(results.get, names))
        return outputs

    def _bind_arguments(self, inputs: Any) -> dict[str, _Argument]:
        required_names = self._required_names
        if not isinstance(inputs, Mapping):
            positional = inputs if isinstance(inputs, list | tuple) else [inputs]
            if len(positional) != len(required_names):
                raise BridgeError(
                    f"got {len(positional)} inputs, but the model takes "
                    f"{format_names(required_names)}."
                )
            inputs = dict(zip(required_names, positional))
        for name in inputs:
            if name not in self._input_types:
                raise make_unknown_name_error("input", str(name), self._input_types)
        names = {*required_names, *inputs}
        return {name: self._convert_argument(name, inputs.get(name)) for name in names}

    def _convert_argument(self, name: str, value: Any) -> _Argument:
        if isinstance(value, list | tuple) and not self._input_types[name].HasField("tensor_type"):
            return [np.asarray(item) for item in value]
        return None if value is None else np.asarray(value)

    def _specialize_program(
        self, arguments: Mapping[str, Any]
    ) -> tuple[_FlatImporter, compiler.CompiledModel]:
        """Compile for `arguments`, binding as constants only those that the translation needs."""
        types = tuple((name, _get_argument_type(value)) for name, value in arguments.items())
        while True:
            names = [name for name in arguments if name in self._constant_names]
            constant_bytes = tuple((name, arguments[name].tobytes()) for name in names)
            try:
                return self._compile_cached(types, constant_bytes)
            except NotConstantError as error:
                tensor_names = {n for n in error.inputs if isinstance(arguments.get(n), np.ndarray)}
                if tensor_names <= self._constant_names:
                    raise
                self._constant_names |= tensor_names

    def _compile(
        self,
        types: Sequence[tuple[str, _ArgumentType]],
        constant_bytes: Collection[tuple[str, bytes]],
    ) -> tuple[_FlatImporter, compiler.CompiledModel]:
        argument_types, constants = dict(types), {}
        for name, data in constant_bytes:
            dtype, shape = argument_types[name].tensor_types[0]
            constants[name] = np.frombuffer(data, dtype).reshape(shape)
        with guards.guard_graph_construction():
            importer = _FlatImporter(self.model, argument_types, constants)
            module = importer.import_module()
            names = _find_shape_inputs(module.graph.nodes, module.inputs) & argument_types.keys()
            if names and self.backend != "numpy":
                raise NotConstantError(
                    f"backend={self.backend!r} needs constant values for the shape inputs "
                    f"{format_names(sorted(names))}.",
                    tuple(names),
                )
            module = optimize_module(module)
        return importer, compiler.compile(module, self.backend, device=self.device)


class BridgeBackend(base.Backend):  # type: ignore[misc]
    @classmethod
    def prepare(
        cls, model: Any, device: str = "CPU", backend: str = "numpy", **kwargs: Any
    ) -> BridgeRep:
        """`backend` is "numpy", "onnxruntime", "iree", "xla" or "tvm"."""
        BACKEND_OPTION.validate_value(backend)
        return BridgeRep(model, backend, device.partition(":")[0].lower())

    @classmethod
    def run_node(
        cls, node: Any, inputs: Any, device: str = "CPU", outputs_info: Any = None, **kwargs: Any
    ) -> tuple[Any, ...]:
        """Run one node on tensors, at `opset_version` (by default the newest)."""
        input_names = [name for name in node.input if name]
        arguments = inputs if isinstance(inputs, Mapping) else dict(zip(input_names, inputs))
        input_infos, output_infos = (
            [helper.make_empty_tensor_value_info(name) for name in dict.fromkeys(names) if name]
            for names in (input_names, node.output)
        )
        opset = helper.make_opsetid("", kwargs.pop("opset_version", MAX_OPSET))
        graph = helper.make_graph([node], "node", input_infos, output_infos)
        model = helper.make_model(graph, opset_imports=[opset])
        arrays = {name: np.asarray(value) for name, value in arguments.items()}
        return cls.prepare(model, device, **kwargs).run(arrays)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        """Whether the default back end runs on `device`."""
        return device.partition(":")[0].upper() == "CPU"


is_compatible = BridgeBackend.is_compatible
prepare = BridgeBackend.prepare
run_model = BridgeBackend.run_model
run_node = BridgeBackend.run_node
supports_device = BridgeBackend.supports_device
