"""Primitives with loop-carried dependencies, lowered to serial TIR loops."""

import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from tvm import tirx
from tvm.script.ir_builder import tirx as script

from bridge.backends.relax import tir
from bridge.backends.relax.emitter import Expr, RelaxEmitter
from bridge.backends.relax.lowering_table import lowers
from bridge.backends.relax.lowerings.elementwise import compute_maximum, compute_minimum
from bridge.backends.relax.lowerings.reductions import encode_sort_keys
from bridge.backends.relax.tir import Index, Scalar, Tensor, replace_axis, store
from bridge.common import ops
from bridge.common.ir import modes
from bridge.common.ir.dtypes import BOOL
from bridge.common.ir.graph import Value

_COMBINERS: dict[str, Callable[[Scalar, Scalar], Scalar]] = {
    "replace": lambda old, new: new,
    "add": operator.add,
    "sum": operator.add,
    "mul": operator.mul,
    "prod": operator.mul,
    "min": compute_minimum,
    "max": compute_maximum,
}
_BOOLEAN_KINDS = {"add": "max", "sum": "max", "mul": "min", "prod": "min"}


def _combine(kind: str, old: Scalar, new: Scalar) -> Scalar:
    if tir.get_dtype(old) != BOOL.name or kind == "replace":
        return _COMBINERS[kind](old, new)
    return tirx.any(old, new) if _BOOLEAN_KINDS.get(kind, kind) == "max" else tirx.all(old, new)


@contextmanager
def _iterate_indices(shape: Index) -> Iterator[tuple[Scalar, ...]]:
    with script.grid(tir.create_int64(1), tir.create_int64(1), *shape) as index:
        yield tuple(index[2:])


@lowers(ops.ScatterNd)
def lower_scatter_nd(
    emitter: RelaxEmitter,
    x: Value,
    indices: Value,
    updates: Value,
    *,
    combine: modes.ScatterCombine,
    indexing: modes.ScatterIndexing,
) -> Expr:
    if 0 in indices.shape:
        return emitter[x]
    batch_rank, depth = indices.rank - 1, int(indices.shape[-1])

    def emit_loops(x: Tensor, indices: Tensor, updates: Tensor, result: Tensor) -> None:
        with _iterate_indices(x.shape) as index:
            store(result, index, x[index])
        with _iterate_indices(updates.shape) as index:
            coordinates = [
                script.Bind(indices[(*index[:batch_rank], k)].astype("int64")) for k in range(depth)
            ]
            with script.If(tir.is_in_bounds(coordinates, x.shape)), script.Then():
                target = (*coordinates, *index[batch_rank:])
                store(result, target, _combine(combine, result[target], updates[index]))

    def build_tensor(x: Tensor, *others: Tensor) -> Tensor:
        return tir.create_extern_kernel(
            "scatter_nd", [x, *others], [(x.shape, x.dtype)], emit_loops
        )

    coerced_updates = emitter.coerce_shape(updates, indices.shape[:-1] + x.shape[depth:])
    return emitter.emit_kernel("scatter_nd", build_tensor, x, indices, coerced_updates)


@lowers(ops.Cumulative)
def lower_cumulative(
    emitter: RelaxEmitter, x: Value, *, kind: modes.CumulativeKind, axis: int
) -> Expr:
    def emit_loops(x: Tensor, result: Tensor) -> None:
        with _iterate_indices(x.shape) as index:
            accumulated = _combine(
                kind, result[replace_axis(index, axis, index[axis] - 1)], x[index]
            )
            store(result, index, tirx.if_then_else(index[axis] > 0, accumulated, x[index]))

    return emitter.emit_kernel(
        kind, lambda x: tir.create_extern_kernel(kind, [x], [(x.shape, x.dtype)], emit_loops), x
    )


@lowers(ops.Argsort)
def lower_argsort(emitter: RelaxEmitter, x: Value, *, axis: int, descending: bool) -> Expr:
    """Sort along `axis` with a stable bottom-up merge sort."""

    def emit_loops(keys: Tensor, order: Tensor, merged: Tensor, state: Tensor) -> None:
        length = keys.shape[axis]
        width, left, right, takes_left = (state[slot] for slot in range(4))
        with _iterate_indices(replace_axis(keys.shape, axis)) as outer_index:

            def build_index(position: Scalar) -> tuple[Scalar, ...]:
                return (*outer_index[:axis], position, *outer_index[axis:])

            with _iterate_indices([length]) as (i,):
                store(order, build_index(i), i)
            store(state, [0], tir.create_int64(1))
            with script.While(width < length):
                with _iterate_indices([(length + 2 * width - 1) // (2 * width)]) as (pair,):
                    start = script.Bind(2 * width * pair)
                    middle = script.Bind(tirx.min(start + width, length))
                    end = script.Bind(tirx.min(middle + width, length))
                    store(state, [1], start)
                    store(state, [2], middle)
                    with _iterate_indices([end - start]) as (i,):
                        a = keys[build_index(order[build_index(left)])]
                        b = keys[build_index(order[build_index(right)])]
                        has_both_runs = tirx.all(left < middle, right < end)
                        is_left_first = tirx.if_then_else(
                            has_both_runs, a >= b if descending else a <= b, left < middle
                        )
                        store(state, [3], is_left_first.astype("int64"))
                        source_index = tirx.Select(takes_left > 0, left, right)
                        store(merged, [start + i], order[build_index(source_index)])
                        store(state, [1], left + takes_left)
                        store(state, [2], right + 1 - takes_left)
                with _iterate_indices([length]) as (i,):
                    store(order, build_index(i), merged[i])
                store(state, [0], width * 2)

    def build_tensor(keys: Tensor) -> Any:
        shapes = [keys.shape, [keys.shape[axis]], [tir.create_int64(4)]]
        return tir.create_extern_kernel(
            "argsort", [keys], [(shape, "int64") for shape in shapes], emit_loops
        )

    keys = encode_sort_keys(emitter, emitter[x], x.dtype, nan_order="max", merge_zeros=True)
    return emitter.emit_kernel("argsort", build_tensor, keys)[0]
