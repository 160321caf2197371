"""Imports TensorFlow files into the IR, between the requested inputs and outputs."""

import shlex
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from bridge.common.errors import BridgeError, InternalError, ShapeError, format_names
from bridge.common.frontend.module_builder import ModuleBuilder
from bridge.common.ir.dtypes import DType
from bridge.common.ir.graph import Module, Value
from bridge.common.options import LoadOptions
from bridge.tf.graph.inliner import Inliner
from bridge.tf.graph.nodes import PARAMETER, PLACEHOLDERS, Edge, Loop, SourceGraph, SourceNode
from bridge.tf.graph.scheduler import schedule_graph
from bridge.tf.graph.store_forwarding import forward_stores
from bridge.tf.graph.tensor_names import (
    find_tensor,
    get_component_names,
    get_declared_shape,
    get_declared_type,
    get_inferred_shape,
)
from bridge.tf.graph.v1_control_flow import rebuild_control_flow
from bridge.tf.ops import tensor_lists
from bridge.tf.ops.structural import FORWARDED_ASSIGN
from bridge.tf.reader.function_library import FunctionLibrary
from bridge.tf.reader.model_files import SourceModel
from bridge.tf.reader.schema import proto
from bridge.tf.reader.tensors import PartialShape, decode_dtype, decode_partial_shape, is_numeric
from bridge.tf.registry import registry
from bridge.tf.translator.driver import POISON, Translator, to_tensor
from bridge.tf.translator.tensor_lists import TensorList
from bridge.tf.translator.variables import StatefulVariables, VariableStore
from bridge.tf.unsupported import TABLE_READS

_SCALAR_SHAPE_VERSION = 22  # from this producer version on, an empty shape means a scalar


def load_module(path: Path, options: LoadOptions) -> Module:
    model = SourceModel(path, options)
    library = FunctionLibrary(model.graph, model.meta.meta_info_def.stripped_op_list.op)
    return _Importer(model, library, _create_variable_store(model, library), options).build_module()


def _create_variable_store(model: SourceModel, library: FunctionLibrary) -> VariableStore:
    """Create the store. The init op, if any, is analyzed when the first variable is read."""
    if not model.init_op_names:
        return VariableStore(model, library)
    from bridge.tf.translator.init_op import InitOp

    get_init_op = cache(lambda: InitOp(model, library))
    return VariableStore(model, library, lambda variable: get_init_op().evaluate_variable(variable))


class _Input(NamedTuple):
    node: SourceNode  # the node that represents the input in the source graph
    tensor: Edge  # the tensor that the input replaces
    info: Any = None  # the signature's TensorInfo, if any


def _get_signature_inputs(signature: Any) -> dict[str, Any]:
    """Return each input's TensorInfo. A sparse or ragged input has one per component tensor."""
    inputs: dict[str, Any] = {}
    for key, info in sorted(signature.inputs.items()) if signature else ():
        parts = {t.removesuffix(":0"): proto.TensorInfo(name=t) for t in get_component_names(info)}
        inputs |= {key: info} if info.name else parts
    return inputs


class _Importer:
    def __init__(
        self,
        model: SourceModel,
        library: FunctionLibrary,
        variables: VariableStore,
        options: LoadOptions,
    ) -> None:
        self.model, self.library, self.variables, self.options = model, library, variables, options
        self.signature = model.signature
        self.inliner, self.main_graph = Inliner(library, registry.find), SourceGraph()
        self.inputs: dict[str, _Input] = {}
        self.dropped_inputs: set[str] = set()  # model inputs that lie outside the selected subgraph
        # In a subgraph, assertions that depend on the rest of the model are omitted.
        inner_constants = self.signature and options.constants.keys() - self.signature.inputs.keys()
        self.is_subgraph = bool(
            options.inputs or inner_constants or (options.outputs and self.signature)
        )
        self.has_default_outputs = not options.outputs and not self.signature
        self._build_source_graph()
        rebuild_control_flow(self.inliner.nodes)
        for name, (node, _) in list(self.main_graph.results.items()):
            if node.scope and self.has_default_outputs:
                del self.main_graph.results[name]
            elif any(isinstance(marker, Loop) for marker in node.scope):
                raise BridgeError(f"{name!r} is inside a loop; select a tensor after the loop.")
        forward_stores(self.inliner.nodes, FORWARDED_ASSIGN)
        schedule_graph(self.main_graph)
        tensor_lists.reject_in_place_writes(
            self.value_nodes, self.inliner.nodes[len(self.value_nodes) :]
        )

    def build_module(self) -> Module:
        """Translate the graph. If that finds stateful variables, repeat without their values."""
        types = {
            name: self._get_input_type(name, model_input)
            for name, model_input in self.inputs.items()
        }
        state = StatefulVariables({})
        while True:
            with ModuleBuilder(
                "tensorflow", self.options.drop_inputs(self.dropped_inputs)
            ) as builder:
                nodes = self.inliner.nodes
                context = Translator(builder, self.model.file, self.variables, state, nodes)
                context.values |= {node: POISON for node, _ in self.inliner.replacements.values()}
                for name, type in types.items():
                    if type is not None:
                        context.values[self.inputs[name].node] = (builder.add_input(name, *type),)
                results = context.run(self.main_graph)
                if len(context.writers) > len(state.writers):
                    state = StatefulVariables(context.writers, state.is_poisoned)
                    continue
                module = builder.finish_module(
                    self._collect_outputs(context, results), self.model.files
                )
            if not state.writers or not module.graph.captures:
                return module
            state = state._replace(is_poisoned=True)

    def _collect_outputs(self, context: Translator, results: dict[str, Any]) -> dict[str, Value]:
        if self.is_subgraph:
            context.unknown_nodes.clear()
        if context.unknown_nodes or any(result is POISON for result in results.values()):
            from bridge.tf.translator.diagnostics import create_unsupported_error

            raise create_unsupported_error(context, self.main_graph.results)
        lists = [name for name, result in results.items() if isinstance(result, TensorList)]
        if lists and not self.has_default_outputs:
            raise BridgeError(f"output {lists[0]!r} is a tensor list; select its stacked result.")
        return {name: to_tensor(result) for name, result in results.items() if name not in lists}

    def _build_source_graph(self) -> None:
        """Resolve the inputs and outputs, and inline every node between them."""
        inliner, options = self.inliner, self.options
        signature_inputs = _get_signature_inputs(self.signature)
        for name in (
            *(options.inputs or ()),
            *signature_inputs,
            *options.constants,
            *options.shapes,
        ):
            self._add_input(name, signature_inputs.get(name))
        for name, tensor_name in self._resolve_output_names().items():
            self.main_graph.results[name] = inliner.mark_used(
                find_tensor(inliner, tensor_name, self.signature)
            )
        inliner.resolve_values()
        if any(node.op in TABLE_READS for node in inliner.nodes):
            from bridge.tf.ops.lookup_tables import bind_lookup_tables

            bind_lookup_tables(inliner, self.model.init_op_names)
        self.value_nodes = inliner.nodes[:]
        if not self.is_subgraph:
            inliner.resolve_effects()
        reachable = set(inliner.nodes)
        for name, model_input in list(self.inputs.items()):
            is_requested = name in (options.inputs or ()) or (
                name in signature_inputs and not self.is_subgraph
            )
            if model_input.node not in reachable and not is_requested:
                del self.inputs[name]
                self.dropped_inputs.add(name)
        placeholders = {node.name: node for node in reachable if node.op in PLACEHOLDERS}
        for name in filter(
            placeholders.__contains__, self.library.node_defs if placeholders else ()
        ):
            if (placeholders[name], 0) not in inliner.replacements:
                self._add_placeholder_input(placeholders[name])
        inliner.resolve_effects()
        if not self.signature:  # the options that name placeholders must not reorder them
            order = {name: index for index, name in enumerate(self.library.node_defs)}
            order |= dict.fromkeys(options.inputs or (), -1)
            self.inputs = dict(sorted(self.inputs.items(), key=lambda item: order.get(item[0], -1)))

    def _add_input(self, name: str, info: Any) -> None:
        """Make tensor `name` an input. Only `inputs=` and `constants=` may name an inner tensor."""
        options = self.options
        may_be_inner = info or name in (options.inputs or ()) or name in options.constants
        node_def = self.library.node_defs.get(name)
        if name in self.inputs or not (
            may_be_inner or (node_def and node_def.op.startswith("Placeholder"))
        ):
            return
        try:
            edge = find_tensor(self.inliner, info.name if info else name, self.signature)
        except InternalError:
            raise
        except BridgeError:
            if info is None and name not in (options.inputs or ()):
                return  # ModuleBuilder reports the unknown name, with the model's input names
            raise
        if edge in self.inliner.replacements and name not in (options.inputs or ()) and not info:
            other = self.inliner.replacements[edge][0].name
            raise BridgeError(f"{name!r} is the input {other!r}; use that name for it.")
        node = self.inliner.create_node(name, PARAMETER, frozenset(), lambda node: None)
        self.inliner.replacements.setdefault(edge, (node, 0))
        self.inputs[name] = _Input(node, edge, info)

    def _add_placeholder_input(self, placeholder: SourceNode) -> None:
        """Turn a reachable placeholder into an input."""
        original = SourceNode(placeholder.name, placeholder.op, node_def=placeholder.node_def)
        placeholder.op = PARAMETER
        self.inliner.replacements[original, 0] = placeholder, 0
        self.inputs[placeholder.name] = _Input(placeholder, (original, 0))

    def _resolve_output_names(self) -> dict[str, str]:
        signature_outputs = self.signature.outputs if self.signature else {}
        names = self.options.outputs or sorted(signature_outputs)
        if self.has_default_outputs:
            from bridge.tf.graph.endpoints import find_default_outputs

            names = find_default_outputs(self.library.node_defs)
        for name in names:
            if name in signature_outputs and not signature_outputs[name].name:
                raise BridgeError(
                    f"output {name!r} is a sparse or ragged tensor. Select its components with "
                    "outputs= (--output): "
                    f"{format_names(get_component_names(signature_outputs[name]))}."
                )
        return {
            name: signature_outputs[name].name if name in signature_outputs else name
            for name in names
        }

    def _get_input_type(
        self, name: str, source: _Input
    ) -> tuple[DType | None, PartialShape] | None:
        """Return the dtype and shape that the file declares, or None for a non-numeric input."""
        options, node = self.options, source.tensor[0]
        dtype_code, shape = (
            get_declared_type(source.tensor),
            get_declared_shape(source.tensor),
        )
        is_legacy = (
            node.op == "Placeholder" and self.model.graph.versions.producer < _SCALAR_SHAPE_VERSION
        )
        if is_legacy and shape == ():
            shape = get_inferred_shape(source.tensor)
        if source.info:
            dtype_code = source.info.dtype or dtype_code
            declared = decode_partial_shape(source.info.tensor_shape)
            shape = (
                shape if declared is None or not source.info.HasField("tensor_shape") else declared
            )
        elif not node.op.startswith("Placeholder"):
            if name in options.dtypes and (name in options.shapes or name in options.constants):
                return None, None
            if inferred_type := self._infer_input_type(name):
                return inferred_type
            dtype_code = None if name in options.dtypes else dtype_code
        if dtype_code is None and name not in options.dtypes:
            raise ShapeError(
                f"the file does not declare the dtype of input {name!r}. Specify it, as in "
                f"--dtype {shlex.quote(f'{name}=float32')} or dtypes={{{name!r}: 'float32'}}."
            )
        if dtype_code is not None and not is_numeric(dtype_code):
            return None
        if is_legacy and shape == () and (name in options.shapes or name in options.constants):
            shape = None
        return None if dtype_code is None else decode_dtype(dtype_code), shape

    def _infer_input_type(self, name: str) -> tuple[DType, PartialShape] | None:
        """Infer the type of inner tensor `name` by translating its producers, or return None."""
        model_inputs = {*self.dropped_inputs, *self.inputs} - {name, *(self.options.inputs or ())}
        shapes, constants = (
            {other: item for other, item in option.items() if other in model_inputs}
            for option in (self.options.shapes, self.options.constants)
        )
        upstream = LoadOptions(shapes=shapes, constants=constants, outputs=[name])
        try:
            module = _Importer(self.model, self.library, self.variables, upstream).build_module()
        except InternalError:
            raise
        except BridgeError:  # nodes outside the subgraph need not be supported
            return None
        value = module.outputs[name]
        return value.dtype, tuple(dim if isinstance(dim, int) else None for dim in value.shape)
