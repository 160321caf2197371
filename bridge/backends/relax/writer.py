"""Conversion of a module to a `tvm.IRModule`."""

import math
from collections.abc import Sequence
from typing import Any

from tvm import relax, tirx

from bridge.backends.relax.emitter import (
    Expr,
    ModuleContext,
    RelaxEmitter,
    annotate_errors,
    create_constant,
)
from bridge.backends.relax.legalization import TARGET, collect_weights, legalize_for_relax
from bridge.backends.relax.lowerings import control
from bridge.common import ops
from bridge.common.dims import collect_symbols
from bridge.common.ir.graph import Graph, Module, Node, Value
from bridge.common.ir.interpreter import evaluate_constant
from bridge.common.ir.types import TensorType
from bridge.common.passes.assertions import (
    Assertion,
    collect_entry_checks,
    insert_guards,
    remove_source_checks,
)


def to_relax(module: Module, *, bind_weights: bool = True, checks: bool = True) -> Any:
    """Return a `tvm.IRModule` whose `main` maps the inputs to the output or an output tuple.

    Dynamic dimensions are TIR variables, with their bounds in `tir_var_upper_bound`.

    Args:
        module: The result of `load`.
        bind_weights: Embed the weights as constants. Otherwise they are the last parameters of
            `main`, and `tvm.relax.frontend.detach_params` returns their arrays.
        checks: False omits the source's checks, except those on the dimensions of the inputs,
            on which kernels rely to stay in bounds.
    """
    module, input_checks = _extract_input_checks(insert_guards(module))
    module = module._replace(checked=False) if checks else remove_source_checks(module)
    legal_module = legalize_for_relax(module, TARGET)
    weights = [] if bind_weights else collect_weights(legal_module)
    result, _ = lower_module(legal_module, weights, input_checks, may_fuse=True)
    if not bind_weights:
        arrays = [create_constant(evaluate_constant(value)).value for value in weights]
        result["main"] = result["main"].with_attr("params", arrays)
    return result


def _extract_input_checks(module: Module) -> tuple[Module, list[Node]]:
    """Separate the checks that need only the dimensions of tensor inputs, to run them first."""
    graph = module.graph
    symbols = collect_symbols(
        value.type for value in graph.parameters if type(value.type) is TensorType
    )
    input_checks = dict.fromkeys(n for n in collect_entry_checks(module) if n.op.symbols <= symbols)
    nodes = [node for node in graph.nodes if node not in input_checks]
    graph = Graph(graph.parameters, nodes, graph.results, graph.defines)
    return module._replace(graph=graph), list(input_checks)


def _has_side_effects(graph: Graph) -> bool:
    """Whether `graph` has a runtime check or draws random numbers."""
    return any(symbol.lower > 0 or symbol.upper < math.inf for symbol in graph.defines) or any(
        node.op.asserts
        or node.op.random
        or (isinstance(node.op, ops.Loop) and control.has_varying_item_shape(node.op.body))
        for node in graph.walk()
    )


def lower_module(
    module: Module, weights: Sequence[Value], checks: Sequence[Node] = (), *, may_fuse: bool = False
) -> tuple[Any, list[Assertion]]:
    """Return a legalized `module` in Relax, and its checks. `weights` follow the inputs."""
    graph = module.graph
    values = [*graph.parameters, *(value for node in graph.walk() for value in node.results)]
    has_only_tensors = all(type(value.type) is TensorType for value in values)
    is_pure = has_only_tensors and not checks and not _has_side_effects(graph)
    context = ModuleContext(is_pure=is_pure, uses_dataflow=has_only_tensors, may_fuse=may_fuse)
    emitter = RelaxEmitter(context)
    emitter.checked_on_entry = frozenset(graph.defines)

    names = [*module.input_names, *(_get_weight_name(value) for value in weights)]
    with annotate_errors(None):
        for name, value in zip(names, [*graph.parameters, *weights]):
            emitter.define_shape_symbols(value)
            emitter.values[value] = relax.Var(name, emitter.lower_type(value.type))
        parameters = list(emitter.values.values())

        def emit_body() -> Expr:
            for value in graph.captures:
                if value not in emitter.values:
                    emitter.values[value] = _embed_constant(emitter, value)
            _emit_entry_checks(emitter, checks)
            results = emitter.lower_graph(graph)
            return results[0] if len(results) == 1 else relax.Tuple(results)

        main = relax.Function(
            parameters, emitter.build_seq_expr(emit_body, parameters), None, context.is_pure
        )
        attributes = {"global_symbol": "main", "num_input": len(graph.parameters)}
        attributes["output_names"] = list(module.output_names)
        if emitter.bounds:
            attributes["tir_var_upper_bound"] = emitter.bounds
        emitter.builder.add_func(main.with_attrs(attributes), "main")
        return emitter.builder.finalize(), context.checks


def _embed_constant(emitter: RelaxEmitter, value: Value) -> Expr:
    if value.size == 0:
        return emitter.emit(emitter.allocate_like(value))
    return create_constant(evaluate_constant(value))


def _get_weight_name(value: Value) -> str:
    return (value.weight and value.weight.name) or "weight"


def _emit_entry_checks(emitter: RelaxEmitter, checks: Sequence[Node]) -> None:
    """Emit `checks` and the bounds checks of the input dimensions. Kernels rely on both."""
    for node in checks:
        op: Any = node.op
        emitter.emit_dim_check(op, node.source)
    for symbol, (variable,) in emitter.variables.items():
        limits = [variable >= int(symbol.lower)] * (symbol.lower > 0)
        limits += (
            [variable <= emitter.lower_dim(int(symbol.upper))] if symbol.upper < math.inf else []
        )
        if limits:
            message = f"{symbol} is outside its bounds [{symbol.lower}, {symbol.upper}]."
            emitter.emit_runtime_check(tirx.all(*limits), message, None)
