"""Branches and loops. Their regions may capture any value of the enclosing graphs."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from bridge.common import dims
from bridge.common.dims import Dim, Symbol, collect_symbols
from bridge.common.errors import ShapeError
from bridge.common.ir.builder import Builder, create_dim, emit_all, get_builder
from bridge.common.ir.builtin_ops import make_object_array
from bridge.common.ir.dtypes import BOOL, INT64
from bridge.common.ir.graph import Graph, Value
from bridge.common.ir.op import RegionOp
from bridge.common.ir.types import OptionalType, SequenceType, TensorType, Type, format_shape
from bridge.common.ops.constants import constant, constant_of
from bridge.common.ops.shaping import reshape

type _Inline = Callable[[Graph, Sequence[Value]], list[Value]]
type _Call = Callable[[Graph, Sequence[Any]], list[Any]]
_BOOL_SCALAR = TensorType(BOOL, ())
_CACHED_WIDENING_DEPTH = 4  # enclosing regions, from which on a loop reuses its dynamic axes


def _get_common_upper_bound(*candidates: Dim) -> int | None:
    largest = max(map(dims.get_upper_bound, candidates))
    return int(largest) if largest < np.inf else None


def merge_types(
    a: Type, b: Type, local_symbols: frozenset[Symbol], create_merged_dim: Callable[..., Any]
) -> Type:
    """Return a type that covers `a` and `b`.

    `create_merged_dim` replaces each dimension that differs or that uses `local_symbols`.
    """

    def merge_shapes(
        left: Sequence[Any], right: Sequence[Any], merge_dims: Callable[..., Any]
    ) -> Any:
        return tuple(
            x if x == y and local_symbols.isdisjoint(collect_symbols([x])) else merge_dims(x, y)
            for x, y in zip(left, right)
        )

    if isinstance(a, OptionalType) and isinstance(b, OptionalType):
        item_type = merge_types(a.item, b.item, local_symbols, create_merged_dim)
        assert not isinstance(item_type, OptionalType)
        return OptionalType(item_type)
    if isinstance(a, TensorType) and isinstance(b, TensorType):
        if (a.dtype, a.rank) == (b.dtype, b.rank):
            return a.with_shape(merge_shapes(a.shape, b.shape, create_merged_dim))
    elif isinstance(a, SequenceType) and isinstance(b, SequenceType) and a.dtype == b.dtype:
        item_types = [shape for shape in (a.item_shape, b.item_shape) if shape is not None]
        if not item_types:
            return a
        if len(item_types[0]) == len(item_types[-1]):
            return SequenceType(
                a.dtype, merge_shapes(item_types[0], item_types[-1], lambda x, y: None)
            )
    raise ShapeError(
        f"a value is {a} or {b}, depending on the path taken, but needs one dtype and rank. "
        "If the path depends on a dynamic dimension, fix that with shapes= (--shape)."
    )


class If(RegionOp):
    """The results of one of two regions without parameters, chosen by a boolean scalar."""

    then: Graph
    otherwise: Graph

    @property
    def regions(self) -> tuple[Graph, ...]:  # type: ignore[override]
        return self.then, self.otherwise

    def infer(self, condition: TensorType) -> list[Type]:
        counts = [len(region.results) for region in self.regions]
        if condition != _BOOL_SCALAR or counts[0] != counts[1]:
            raise ShapeError(
                "a branch needs one boolean, and as many results on either side, "
                f"but the condition is {condition} and the result counts are {counts}."
            )
        local_symbols = self.then.local_symbols | self.otherwise.local_symbols
        new_dims: dict[tuple[Dim, Dim], Symbol] = {}

        def create_merged_dim(a: Dim, b: Dim) -> Symbol:
            if (a, b) not in new_dims:
                new_dims[a, b] = create_dim(_get_common_upper_bound(a, b))
            return new_dims[a, b]

        pairs = zip(self.then.results, self.otherwise.results)
        return [merge_types(a.type, b.type, local_symbols, create_merged_dim) for a, b in pairs]

    def run(self, operands: Sequence[Any], call: _Call) -> list[Any]:
        return call(self.then if operands[0] else self.otherwise, ())

    def rebuild(self, operands: Sequence[Value], inline: _Inline) -> Sequence[Value]:
        return cond(operands[0], lambda: inline(self.then, ()), lambda: inline(self.otherwise, ()))


def cond(
    condition: Value, then: Callable[[], Sequence[Value]], otherwise: Callable[[], Sequence[Value]]
) -> Sequence[Value]:
    """Branch on a one-element boolean. If it is constant, only the taken branch is built."""
    condition = reshape(condition, ())
    if condition.is_constant:
        return then() if constant_of(condition, "a condition") else otherwise()
    regions = []
    for branch in (then, otherwise):
        with Builder(get_builder(), may_be_skipped=True) as builder:
            regions.append(builder.finish(branch()))
    return emit_all(If(then=regions[0], otherwise=regions[1]), condition)


class Loop(RegionOp):
    """Repeat `body` at most `count` times (None: no limit), while a condition holds.

    Operands: the initial condition, then the initial loop-carried values.
    The body takes an int64 counter and the carried values. It returns the next condition, the
    next carried values, and then scan outputs, which are stacked on a new first axis.
    Results: the final carried values, then the stacked scan outputs.
    """

    count: Dim | None
    runs_out: bool  # the condition is always true, so the trip count is `count`
    body: Graph

    @property
    def regions(self) -> tuple[Graph, ...]:  # type: ignore[override]
        return (self.body,)

    @property
    def carried(self) -> int:
        return len(self.body.parameters) - 1

    def infer(self, start: TensorType, *initial: Type) -> list[Type]:
        if start != _BOOL_SCALAR or self.body.results[0].type != _BOOL_SCALAR:
            raise ShapeError(
                f"the condition of a loop must be one boolean, but starts as {start} "
                f"and continues as {self.body.results[0].type}."
            )
        new_dims: dict[Dim, Symbol] = {}

        def get_outer_type(type: Type) -> Any:
            def create_merged_dim(dim: Dim, _: Dim) -> Symbol:
                if dim not in new_dims:
                    new_dims[dim] = create_dim(_get_common_upper_bound(dim))
                return new_dims[dim]

            return merge_types(type, type, self.body.local_symbols, create_merged_dim)

        final_types = [get_outer_type(value.type) for value in self.body.parameters[1:]]
        items = self.body.results[1 + self.carried :]
        if not items:
            return final_types
        length = self.count if self.runs_out else create_dim(self.count)
        assert length is not None
        item_types = [get_outer_type(TensorType(item.dtype, item.shape)) for item in items]
        return final_types + [item.with_shape((length, *item.shape)) for item in item_types]

    def run(self, operands: Sequence[Any], call: _Call) -> list[Any]:
        condition, *carried = operands
        stacks: list[list[Any]] = [[] for _ in self.body.results[1 + self.carried :]]
        iteration = 0
        while condition and (self.count is None or iteration < self.count):
            condition, *results = call(self.body, [np.array(iteration, INT64), *carried])
            carried, iteration = results[: self.carried], iteration + 1
            for stack, item in zip(stacks, results[self.carried :]):
                if stack and item.shape != stack[0].shape:
                    raise ShapeError(
                        "the scan outputs of a loop differ in shape: "
                        f"{format_shape(stack[0].shape)} and {format_shape(item.shape)}."
                    )
                stack.append(item)
        return carried + [np.stack(stack) if stack else None for stack in stacks]

    def rebuild(self, operands: Sequence[Value], inline: _Inline) -> Sequence[Value]:
        def emit_iteration(*parameters: Value) -> LoopBodyResult:
            condition, *results = inline(self.body, parameters)
            return LoopBodyResult(results[: self.carried], results[self.carried :], condition)

        return loop(emit_iteration, operands[1:], count=self.count, start=operands[0])


class LoopBodyResult(NamedTuple):
    """The results of one loop iteration."""

    carried: Sequence[Value]
    stacked: Sequence[Value] = ()
    condition: Value | None = None  # the next condition; None means true


def _is_constant_true(condition: Value) -> bool:
    return condition.is_constant and bool(constant_of(condition, "a condition"))


def loop(
    body: Callable[..., LoopBodyResult],
    initial: Sequence[Value],
    *,
    count: Dim | None = None,
    start: Value | None = None,
) -> Sequence[Value]:
    """Build a `Loop`, and return the final carried values followed by the stacked scan outputs.

    `body(counter, *carried)` is traced until the carried types reach a fixed point. The counter
    has a symbolic value, so `size_of(counter)` can index slices.
    """
    count = None if count is None else dims.maximum(count, 0)
    start = constant(True) if start is None else reshape(start, ())
    types = [value.type for value in initial]
    dynamic_axes: set[tuple[int, int]] = set()  # (index of the carried value, axis)
    outer = get_builder()
    if outer.depth >= _CACHED_WIDENING_DEPTH:  # restarting would double the work at each level
        kinds = [(t.dtype, t.rank) if isinstance(t, TensorType) else None for t in types]
        dynamic_axes = outer.widened.setdefault((outer.source, outer.depth, *kinds), dynamic_axes)
    always_runs = _is_constant_true(start) and (count is None or dims.is_proven_le(1, count))
    while True:
        with Builder(get_builder(), may_be_skipped=not always_runs) as builder:
            index = builder.create_dim(None if count is None else count - 1)
            counter = builder.add_parameter(TensorType(INT64, ()))
            counter.symbolic_value = make_object_array([index], ())
            carried = [
                builder.add_parameter(_relax_type(t, i, dynamic_axes)) for i, t in enumerate(types)
            ]
            result = body(counter, *carried)
            condition = (
                constant(True) if result.condition is None else reshape(result.condition, ())
            )
            graph = builder.finish([condition, *result.carried, *result.stacked])
        if not _widen_types(types, dynamic_axes, graph, len(initial)):
            runs_out = (
                count is not None and _is_constant_true(start) and _is_constant_true(condition)
            )
            return emit_all(Loop(count=count, body=graph, runs_out=runs_out), start, *initial)


def _relax_type(type: Type, index: int, dynamic_axes: set[tuple[int, int]]) -> Type:
    """Return the type of carried value `index`, with a new symbol on each of its `dynamic_axes`."""
    if isinstance(type, OptionalType):
        item_type = _relax_type(type.item, index, dynamic_axes)
        assert not isinstance(item_type, OptionalType)
        return OptionalType(item_type)
    if isinstance(type, SequenceType):
        return type
    axes = enumerate(type.shape)
    return TensorType(
        type.dtype,
        tuple(create_dim() if (index, axis) in dynamic_axes else dim for axis, dim in axes),
    )


def _widen_types(
    types: list[Type], dynamic_axes: set[tuple[int, int]], body: Graph, carried_count: int
) -> bool:
    """Update `types` and `dynamic_axes` from one trace of `body`. Return whether either changed."""
    before = (list(types), len(dynamic_axes))
    for index, result in enumerate(body.results[1 : 1 + carried_count]):
        merged = merge_types(types[index], result.type, body.local_symbols, lambda axis, b: None)
        item = merged.item if isinstance(merged, OptionalType) else merged
        if isinstance(item, TensorType):
            dynamic_axes.update((index, axis) for axis, dim in enumerate(item.shape) if dim is None)
        else:
            types[index] = merged
    return before != (types, len(dynamic_axes))
