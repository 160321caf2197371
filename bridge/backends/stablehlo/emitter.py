"""Emission of a graph as the functions of an MLIR module, in either form."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from bridge.backends.legalization.driver import (
    create_illegal_nodes_error,
)
from bridge.backends.stablehlo.checks import ReadDim
from bridge.backends.stablehlo.iree_form import RANDOM_STATE, SET_SEED, IreeBuilder
from bridge.backends.stablehlo.legalization import legalize_body, require_tensors
from bridge.backends.stablehlo.lowerings import LOWERINGS
from bridge.backends.stablehlo.mlir_builder import (
    Tensor,
    format_declarations,
    format_names,
    format_signature,
    format_types,
)
from bridge.backends.stablehlo.mlir_syntax import (
    format_list,
    format_number,
    format_string,
    join_items,
)
from bridge.backends.stablehlo.plain_builder import PlainBuilder
from bridge.backends.stablehlo.rounding import collect_exact_products
from bridge.backends.stablehlo.weights import SCOPE, Weights
from bridge.common import ops
from bridge.common.dims import DimExpr, Symbol
from bridge.common.errors import BridgeError
from bridge.common.ir.composite import Composite
from bridge.common.ir.dtypes import INT64
from bridge.common.ir.graph import Graph, Module, Node, Value
from bridge.common.ir.interpreter import evaluate_constant
from bridge.common.passes.assertions import collect_entry_checks, collect_shared_dims

COMPOSITE_PREFIX = "bridge."
CHECK_DELIMITERS = ("<<", ">>")  # delimit a check's message inside the runtime's error


class _FunctionEmitter:
    """Lowers one graph to one MLIR function, and maps its values to tensors."""

    def __init__(self, module_emitter: _ModuleEmitter, graph: Graph) -> None:
        self.exact_products = collect_exact_products(graph)
        self.module_emitter = module_emitter
        self.builder = module_emitter.builder_class(module_emitter.globals)
        self.tensors: dict[Value, Tensor] = {}
        self.arguments: dict[Value, Tensor] = {}  # of `main`, before any resizing
        self.entry_checks: set[Node] = set()  # lowered before the other nodes

    def bind_values(
        self, values: Sequence[Value], tensors: Sequence[Tensor], symbols: Sequence[Symbol]
    ) -> None:
        self.tensors.update(zip(values, tensors, strict=True))
        builder, defined_symbols = self.builder, set(symbols)
        measured_values: dict[Value, None] = {}
        for value, tensor in zip(values, tensors) if symbols else ():
            for symbol, location_kind, index in value.iter_symbol_locations():
                if symbol in defined_symbols and symbol not in builder.known:
                    read_dim = (
                        builder.emit_axis_dim
                        if location_kind == "axis"
                        else builder.emit_element_dim
                    )
                    builder.known[symbol] = read_dim(tensor, index)
                    measured_values[value] = None
        for value in measured_values:
            self.tensors[value] = builder.isolate_shape(self.tensors[value])

    def _tie_shapes(self, values: Sequence[Value]) -> None:
        """Tie the dynamic dimensions of region arguments or results to their tensors."""
        for value in values:
            self.tensors[value] = self.builder.emit_fence(self.tensors[value])

    def _mark_shared(self, values: Sequence[Value], graph: Graph) -> None:
        for value in values:
            if graph.uses[value] > 1:
                self.builder.mark_shared(self.tensors[value])

    def lower_graph(self, graph: Graph) -> list[Tensor]:
        self._mark_shared(graph.parameters, graph)
        for node in graph.nodes:
            if node.source:
                self.builder.location = f" loc({format_string(node.source.name)})"
            try:
                results = self._lower_node(node, [self.tensors[value] for value in node.operands])
                self.bind_values(node.results, results, node.defines)
                self._tie_shapes(node.results if node.op.regions else ())
                self._mark_shared(node.results, graph)
            except BridgeError as error:
                raise error.add_source(node.source) from None
        return [self.tensors[value] for value in graph.results]

    def _lower_node(self, node: Node, operands: list[Tensor]) -> Sequence[Tensor]:
        builder, op = self.builder, node.op
        match op:
            case ops.Assert() | ops.AssertSize():
                self._lower_assertion(node, operands)
                return ()
            case ReadDim(axis=axis):
                argument = self.arguments[node.operands[0]]
                return [builder.emit_dim_scalar(builder.emit_axis_dim(argument, axis))]
            case ops.If() | ops.Loop():
                return self._lower_control_flow(node, operands)
            case Composite():
                return self._lower_composite(node, op, operands)
        (result,) = node.results
        if 0 in result.shape:
            static_shape = tuple(0 if isinstance(dim, DimExpr) else dim for dim in result.shape)
            empty = builder.emit_constant(np.empty(static_shape, result.dtype))
            return [builder.emit_reshape(empty, result.shape)]
        if type(op) is ops.Constant:
            return [builder.emit_constant(op.weight.read())]
        if type(op) not in LOWERINGS:  # a constant that is too costly to precompute
            raise create_illegal_nodes_error("StableHLO", [node])
        tensor = LOWERINGS[type(op)](builder, op, result.type, *operands)
        return [builder.prevent_contraction(tensor) if result in self.exact_products else tensor]

    def _lower_assertion(self, node: Node, operands: Sequence[Tensor]) -> None:
        """Emit a check in IREE's form. The plain form has it in a status value already."""
        builder, op = self.builder, node.op
        if not isinstance(builder, IreeBuilder) or node in self.entry_checks:
            return
        assert isinstance(op, ops.Assert | ops.AssertSize)
        message = op.message if isinstance(op, ops.Assert) else f"{op.message}."
        message = str(BridgeError(message).add_source(node.source)).join(CHECK_DELIMITERS)
        if isinstance(op, ops.Assert):
            builder.emit_assertion(operands[0], message)
        else:
            builder.emit_dim_check(op, message)

    def check_inputs(self, module: Module, inputs: Sequence[Tensor], *, checks: bool) -> None:
        """Check the input shapes before any kernel runs, in the order that `compile` does."""
        builder, shared_dims = self.builder, collect_shared_dims(module, checks=checks)
        self.arguments = dict(zip(module.graph.parameters, inputs))
        if not isinstance(builder, IreeBuilder):
            for index, value in enumerate(module.graph.parameters):
                if axes := [dim.other_axis[1] for dim in shared_dims if dim.other_axis[0] == index]:
                    self.tensors[value] = builder.resize_to_declared(inputs[index], axes)
            return
        for symbol, first_axis, (index, axis) in shared_dims:
            first_name, name = (module.input_names[i] for i in (first_axis[0], index))
            message = f"the inputs differ in {symbol}: axis {axis} of {name!r} must equal "
            message += f"axis {first_axis[1]} of {first_name!r}."
            builder.emit_axis_check(inputs[index], axis, message.join(CHECK_DELIMITERS))
            if self.tensors[value := module.graph.parameters[index]] is inputs[index]:
                self.tensors[value] = builder.isolate_shape(inputs[index])
        for node in collect_entry_checks(module):
            self._lower_assertion(node, ())
            self.entry_checks.add(node)
        for symbol in module.graph.defines if checks else ():
            builder.declare_bounds(symbol)

    def _lower_control_flow(self, node: Node, operands: list[Tensor]) -> Sequence[Tensor]:
        builder, op = self.builder, node.op
        if not node.results and not isinstance(builder, IreeBuilder):  # it holds only checks
            return ()
        if isinstance(op, ops.If):
            results = [builder.create_tensor(value.dtype, value.shape) for value in node.results]
            branches = [partial(self.lower_graph, region) for region in op.regions]
            return builder.emit_branch(operands[0], branches, results)
        assert isinstance(op, ops.Loop)

        def lower_body(counter: str, *carried: Tensor) -> list[Tensor]:
            for symbol, _, _ in op.body.parameters[0].iter_symbol_locations():
                builder.known[symbol] = counter
            self.bind_values(
                op.body.parameters, [builder.emit_dim_scalar(counter), *carried], op.body.defines
            )
            self._tie_shapes(op.body.parameters)
            return self.lower_graph(op.body)

        final_state = builder.emit_loop(op, operands, lower_body)
        return [
            builder.coerce_shape(x, value.shape)
            for x, value in zip(final_state, node.results, strict=True)
        ]

    def _lower_composite(self, node: Node, op: Composite, operands: list[Tensor]) -> list[Tensor]:
        builder = self.builder
        function, symbols = self.module_emitter.emit_decomposition(op, node.operands)
        operands = [*operands, *map(builder.emit_dim_tensor, symbols)]
        results = [builder.create_tensor(value.dtype, value.shape) for value in node.results]
        op_attributes = {name: item for name, item in vars(op).items() if item is not None}
        attributes = join_items(
            f"{name} = {_format_attribute(item)}" for name, item in op_attributes.items()
        )
        signature = format_signature(operands, results)
        builder.emit_line(
            f'{format_names(results)} = stablehlo.composite "{COMPOSITE_PREFIX}{op.name}" '
            f"{format_names(operands)} {{composite_attributes = {{{attributes}}}, "
            f"decomposition = {function}}} : {signature}{builder.location}"
        )
        return results

    def finish_function(self, header: str, results: Sequence[Tensor]) -> list[str]:
        self.builder.emit_terminator("return", results)
        return [f"func.func {header} {{", *self.builder.lines, "}"]


def _format_attribute(item: Any) -> str:
    if isinstance(item, tuple):
        return format_list(map(_format_attribute, item))
    if isinstance(item, bool):
        return str(item).lower()
    if isinstance(item, int | float):
        return f"{format_number(np.array(item))} : {'i64' if isinstance(item, int) else 'f64'}"
    return format_string(str(item))


class _ModuleEmitter:
    def __init__(self, builder_class: type[PlainBuilder]) -> None:
        self.builder_class = builder_class
        self.globals: list[str] = []
        self.lines: list[str] = []
        self._decompositions: dict[Any, tuple[str, list[Symbol]]] = {}

    def emit_decomposition(
        self, op: Composite, operands: Sequence[Value]
    ) -> tuple[str, list[Symbol]]:
        """Emit a composite's function once. Return its name and its dimension arguments."""
        types = tuple(value.type for value in operands)
        if (op.key, types) in self._decompositions:
            return self._decompositions[op.key, types]
        graph = legalize_body(
            op.trace_body(types), for_iree=issubclass(self.builder_class, IreeBuilder)
        )
        function, dim_arguments = _FunctionEmitter(self, graph), dict[Symbol, Tensor]()
        builder = function.builder
        arguments = [builder.create_tensor(value.dtype, value.shape) for value in graph.parameters]
        function.bind_values(graph.parameters, arguments, ())
        for x in arguments:
            for axis, dim in enumerate(x.shape):
                if isinstance(dim, DimExpr) and dim not in builder.known:
                    builder.known[dim] = builder.emit_axis_dim(x, axis)

        def add_dim_argument(symbol: Symbol) -> str:
            if symbol not in dim_arguments:
                dim_arguments[symbol] = builder.create_tensor(INT64, ())
            return builder.emit_element_dim(dim_arguments[symbol], 0)

        builder.resolve_symbol = add_dim_argument
        shapes = [value.shape for value in op.trace_body(types).results]
        results = [
            builder.coerce_shape(x, shape) for x, shape in zip(function.lower_graph(graph), shapes)
        ]
        name = f"@{op.name}_{len(self._decompositions)}"
        parameters = format_declarations([*arguments, *dim_arguments.values()])
        header = f"private {name}({parameters}) -> ({format_types(results)})"
        self.lines += function.finish_function(header, results)
        self._decompositions[op.key, types] = name, list(dim_arguments)
        return name, list(dim_arguments)


def _format_io_attributes(name: str, value: Value) -> str:
    type_string = format_string(str(value.type))
    return f"{{bridge.name = {format_string(name)}, bridge.type = {type_string}}}"


def emit_module(
    module: Module, builder_class: type[PlainBuilder], weights: Weights, *, checks: bool = True
) -> str:
    """Return the MLIR text of a legalized module, whose entry point is `main`.

    The stored weights follow the inputs in the plain form, and are named parameters in IREE's.
    `checks=False` omits the checks on bounds and shared dimensions from IREE's form.
    """
    require_tensors(module)
    module_emitter, graph = _ModuleEmitter(builder_class), weights.graph
    function = _FunctionEmitter(module_emitter, graph)
    builder = function.builder
    inputs = [builder.create_tensor(value.dtype, value.shape) for value in graph.parameters]
    function.bind_values(graph.parameters, inputs, graph.defines)
    function.check_inputs(module, inputs, checks=checks)
    arguments = [
        f"{format_declarations([x])} {_format_io_attributes(*entry)}"
        for x, entry in zip(inputs, module.inputs.items())
    ]
    for value in weights.inline:
        function.tensors[value] = builder.emit_constant(evaluate_constant(value))
    for key, value in weights.stored.items():
        x = function.tensors[value] = builder.create_tensor(value.dtype, value.shape)
        if issubclass(builder_class, IreeBuilder):
            initializer = f'#flow.parameter.named<"{SCOPE}"::"{key}"> : {x.text}'
            module_emitter.globals.append(f"util.global private @{key} = {initializer}")
            builder.emit_line(f"{x.name} = util.global.load immutable @{key} : {x.text}")
        else:
            arguments.append(f'{format_declarations([x])} {{bridge.parameter = "{key}"}}')
    if issubclass(builder_class, IreeBuilder) and any(node.op.random for node in graph.nodes):
        module_emitter.globals.append(f"util.global private mutable {RANDOM_STATE} = 1 : index")
        module_emitter.lines += SET_SEED
    results = function.lower_graph(graph)
    outputs = [
        f"{x.text} {_format_io_attributes(*entry)}"
        for x, entry in zip(results, module.outputs.items())
    ]
    main = function.finish_function(
        f"public @main({join_items(arguments)}) -> ({join_items(outputs)})", results
    )
    bounded_symbols = [symbol for symbol in graph.defines if symbol.upper < np.inf]
    bounds = format_list(
        f"{{size = {format_string(s.name)}, upper = {s.upper} : i64}}" for s in bounded_symbols
    )
    attributes = f'bridge.form = "{builder_class.form}"' + (
        f", bridge.bounds = {bounds}" if bounded_symbols else ""
    )
    lines = [
        f"module attributes {{{attributes}}} {{",
        *module_emitter.globals,
        *module_emitter.lines,
        *main,
    ]
    return "\n  ".join(lines) + "\n}\n"
