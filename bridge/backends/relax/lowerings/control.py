"""Branches and loops."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain
from typing import Any

import tvm
from tvm import relax, tirx

from bridge.backends.relax import tir
from bridge.backends.relax.emitter import Expr, RelaxEmitter, create_rank_only_type, lower_dtype
from bridge.backends.relax.lowering_table import lowers
from bridge.backends.relax.tir import Scalar
from bridge.common import ops
from bridge.common.dims import Dim, collect_symbols
from bridge.common.ir.builder import collect_used_symbols
from bridge.common.ir.graph import Graph, Value
from bridge.common.ir.types import Type

R = relax.op


def emit_branch(
    emitter: RelaxEmitter, condition: Expr, *branches: Callable[[RelaxEmitter], Sequence[Expr]]
) -> list[Expr]:
    """Return the results of the first of `branches` if `condition`, else those of the second."""

    def build_branch(emit_results: Callable[[RelaxEmitter], Sequence[Expr]]) -> Expr:
        inner = RelaxEmitter(emitter.context, emitter)
        return inner.build_seq_expr(lambda: relax.Tuple(list(emit_results(inner))))

    return unpack_tuple(emitter, relax.If(condition, *map(build_branch, branches)))


def unpack_tuple(emitter: RelaxEmitter, expr: Expr) -> list[Expr]:
    variable = emitter.emit(expr)
    return [emitter.emit(relax.TupleGetItem(variable, i)) for i in range(len(variable.ty.fields))]


def declare_function(
    emitter: RelaxEmitter, name: str, parameters: Sequence[Expr], result_type: Any
) -> Expr:
    """Declare a function, so that it can call itself. `define_function` adds its body."""
    empty = relax.Function.create_empty(list(parameters), result_type, emitter.context.is_pure)
    name = emitter.context.create_name(name)
    return emitter.builder.add_func(empty.with_attr("global_symbol", name), name)


def define_function(
    inner: RelaxEmitter, function: Expr, parameters: Sequence[Expr], body: Callable[[], Expr]
) -> None:
    seq_expr = inner.build_seq_expr(body, parameters)
    attributes = tvm.ir.DictAttrs({"tir_var_upper_bound": inner.bounds} if inner.bounds else {})
    definition = relax.Function(
        list(parameters), seq_expr, function.ty.ret, inner.context.is_pure, attributes
    )
    inner.builder.update_func(function, definition)


def _create_parameter(name: str, type: Type) -> Expr:
    return relax.Var(name, create_rank_only_type(type))


class _Closure:
    """The emitter of an outlined region, with parameters for its captured values and symbols."""

    def __init__(self, outer: RelaxEmitter, region: Graph) -> None:
        self.emitter = RelaxEmitter(outer.context)
        self.emitter.values.update((value, outer[value]) for value in region.captures)
        self.captures = [
            value for value in region.captures if not isinstance(outer[value], tvm.ir.GenericConst)
        ]
        self.captured_parameters = [
            _create_parameter("captured", value.type) for value in self.captures
        ]
        self.captured_arguments = [outer[value] for value in self.captures]
        used_symbols = collect_used_symbols(outer.node) | collect_symbols(
            value.type for value in region.captures
        )
        self.dim_parameters: list[Scalar] = []
        self.dim_arguments: list[Scalar] = []
        for symbol, variables in outer.variables.items():
            if symbol in used_symbols:
                self.dim_parameters += self.emitter.define_symbol(symbol, signed=len(variables) > 1)
                self.dim_arguments += variables

    def bind_captures(self, emitter: RelaxEmitter) -> None:
        for value, expr in zip(self.captures, self.captured_parameters):
            emitter.bind(value, expr)


def _outline_branch(outer: RelaxEmitter, region: Graph) -> Expr:
    """Outline `region` into a new function, and return a call of it.

    Within one function, TVM's memory plan would reuse storage that only the other branch allocates.
    """
    closure = _Closure(outer, region)
    inner = closure.emitter
    parameters = [
        relax.Var("sizes", relax.ShapeType(closure.dim_parameters)),
        *closure.captured_parameters,
    ]
    # The VM cannot return an empty tuple, so a branch that only checks returns a placeholder.
    placeholders = [] if region.results else [relax.const(False)]
    types = [create_rank_only_type(value.type) for value in region.results]
    types += [x.ty for x in placeholders]
    function = declare_function(inner, "branch", parameters, relax.TupleType(types))

    def emit_body() -> Expr:
        closure.bind_captures(inner)
        return relax.Tuple(inner.lower_graph(region) + placeholders)

    define_function(inner, function, parameters, emit_body)
    return relax.Call(
        function, [relax.ShapeExpr(closure.dim_arguments), *closure.captured_arguments]
    )


@lowers(ops.If)
def lower_if(
    emitter: RelaxEmitter, condition: Value, *, then: Graph, otherwise: Graph
) -> list[Expr]:
    branches = [
        partial(unpack_tuple, expr=_outline_branch(emitter, region)) for region in (then, otherwise)
    ]
    return emit_branch(emitter, emitter[condition], *branches)[: len(then.results)]


def has_varying_item_shape(body: Graph) -> bool:
    """Whether the items that a loop with this `body` stacks need a runtime check on shapes."""
    items = body.results[len(body.parameters) :]
    return not body.local_symbols.isdisjoint(collect_symbols(value.type for value in items))


class _Loop(_Closure):
    """A function that runs one iteration and calls itself twice, as a binary tree traversal.

    The VM has no tail calls, so plain recursion would overflow the stack after some thousands of
    iterations. A call runs up to 2**depth - 1 iterations. Its first recursive call has `depth - 1`;
    its second has `next_depth`, which increases along the tree's right spine and decreases below.
    """

    def __init__(self, outer: RelaxEmitter, body: Graph, *, has_count: bool) -> None:
        super().__init__(outer, body)
        self.body, self.has_count, self.source = body, has_count, outer.node.source
        self.carried = body.parameters[1:]
        self.items = body.results[1 + len(self.carried) :]

        emitter = self.emitter
        self.recursion_state = [
            emitter.create_variable(name) for name in ("step", "depth", "next_depth")
        ]
        self.invariant_dims = [emitter.create_variable("count"), *self.dim_parameters]
        self.item_shapes = [
            [emitter.create_variable("item") for _ in item.shape] for item in self.items
        ]
        dims = [*self.recursion_state, *self.invariant_dims, *chain(*self.item_shapes)]
        self.state = [_create_parameter("condition", body.results[0].type)]
        self.state += [_create_parameter("carried", value.type) for value in self.carried]
        parameters = [
            relax.Var("sizes", relax.ShapeType(dims)),
            *self.state,
            *self.captured_parameters,
        ]

        stacks = [relax.TensorType(dtype=lower_dtype(v.dtype), ndim=v.rank + 1) for v in self.items]
        results = [relax.ShapeType(ndim=1), *(value.ty for value in self.state), *stacks]
        self.function = declare_function(emitter, "loop", parameters, relax.TupleType(results))
        define_function(emitter, self.function, parameters, self._emit_body)

    def _emit_body(self) -> Expr:
        def should_iterate(
            index: tir.Index, condition: tir.Tensor, step: Scalar, depth: Scalar, count: Scalar
        ) -> Scalar:
            return tir.join_conditions([condition[()], depth > 0, *[step < count] * self.has_count])

        condition = self.emitter.match_type(self.state[0], self.body.results[0].type)
        arguments = (condition, *self.recursion_state[:2], self.invariant_dims[0])
        is_active = self.emitter.emit_compute("should_iterate", [], should_iterate, *arguments)
        return relax.Tuple(emit_branch(self.emitter, is_active, self._emit_step, self._emit_stop))

    def _emit_stop(self, emitter: RelaxEmitter) -> list[Expr]:
        pairs = zip(self.item_shapes, self.items)
        stacks = [
            R.zeros([tir.create_int64(0), *shape], lower_dtype(item.dtype)) for shape, item in pairs
        ]
        return [relax.ShapeExpr(self.recursion_state[:1]), *self.state, *stacks]

    def _emit_step(self, emitter: RelaxEmitter) -> list[Expr]:
        step, depth, next_depth = self.recursion_state
        counter = self.body.parameters[0]
        for symbol, _, _ in counter.iter_symbol_locations():
            emitter.variables[symbol], emitter.lower_dim.known[symbol] = (step,), step
        if self.body.uses[counter]:
            emitter.bind(counter, emitter.emit_compute("step", [], lambda index, step: step, step))
        self.bind_captures(emitter)
        for value, expr in zip(self.carried, self.state[1:]):
            emitter.bind(value, expr)
        results = emitter.lower_graph(self.body)
        state, items = results[: len(self.state)], results[len(self.state) :]
        shapes = [emitter.lower_shape(item.shape) for item in self.items]
        stacks = [[R.expand_dims(item, 0)] for item in items]
        step = step + 1
        child_depths = [(depth - 1, depth - 2), (next_depth, 2 * next_depth - depth)]
        for child_depth, child_next_depth in child_depths:
            recursion_state = [step, child_depth, tirx.max(child_next_depth, 0)]
            tensors = [*state, *self.captured_parameters]
            end, *results = self.emit_call(
                emitter, recursion_state, self.invariant_dims, shapes, tensors
            )
            step, state = emitter.create_variable("step"), results[: len(state)]
            emitter.match_dims(end, [step])
            for stack, part, shape in zip(stacks, results[len(state) :], shapes):
                stack.append(self._match_item_shape(emitter, part, shape))
        return [relax.ShapeExpr([step]), *state, *(R.concat(stack) for stack in stacks)]

    def _match_item_shape(
        self, emitter: RelaxEmitter, stack: Expr, shape: Sequence[Scalar]
    ) -> Expr:
        if has_varying_item_shape(self.body):
            actual = emitter.read_shape(stack)[1:]
            is_same_shape = tir.join_conditions(
                [actual_dim == dim for actual_dim, dim in zip(actual, shape)]
            )
            emitter.emit_runtime_check(
                is_same_shape, "the items that a loop stacks differ in shape.", self.source
            )
        type = relax.TensorType([emitter.create_variable("item"), *shape], stack.ty.dtype)
        return emitter.builder.match_cast(stack, type)

    def emit_call(
        self,
        emitter: RelaxEmitter,
        recursion_state: Sequence[Scalar],
        invariant_dims: Sequence[Scalar],
        item_shapes: Sequence[Sequence[Scalar]],
        tensors: Sequence[Expr],
    ) -> list[Expr]:
        """Return the next iteration index, the condition, the carried values and the stacks."""
        dims = [*recursion_state, *invariant_dims, *chain(*item_shapes)]
        return unpack_tuple(emitter, relax.Call(self.function, [relax.ShapeExpr(dims), *tensors]))


@lowers(ops.Loop)
def lower_loop(
    emitter: RelaxEmitter, *state: Value, count: Dim | None, runs_out: bool, body: Graph
) -> list[Expr]:
    loop = _Loop(emitter, body, has_count=count is not None)
    invariant_dims = [*emitter.lower_shape([0 if count is None else count]), *loop.dim_arguments]
    local_symbols = body.local_symbols
    shapes = [
        emitter.lower_shape(
            dim if local_symbols.isdisjoint(collect_symbols([dim])) else 0 for dim in item.shape
        )
        for item in loop.items
    ]
    tensors = [*(emitter[value] for value in state), *loop.captured_arguments]
    initial_state = emitter.lower_shape([0, 1, 2])  # step, depth, next_depth
    _, _, *results = loop.emit_call(emitter, initial_state, invariant_dims, shapes, tensors)
    return results
