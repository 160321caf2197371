"""Gathers, scatters, and selections with a data-dependent shape.

ONNX counts negative indices from the end and rejects those out of range, so "strict" and "wrap"
indexing are lowered natively, after the checks of `guards.py`.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial

from bridge.backends.onnx.emitter import OnnxEmitter, Result
from bridge.backends.onnx.lowering_table import MOVABLE, lowers
from bridge.backends.onnx.lowerings.reductions import to_signed_keys
from bridge.backends.onnx.records import Tensor
from bridge.common import ops
from bridge.common.dims import Dim, is_proven_le, product
from bridge.common.ir import dtypes
from bridge.common.ir.dtypes import FLOAT32, FLOAT64, INT64
from bridge.common.ir.graph import Value
from bridge.common.ir.modes import GatherIndexing, ScatterCombine, ScatterIndexing
from bridge.common.passes.range_analysis import is_index_in_range

_MIN_OPSETS = {"add": 16, "mul": 16, "min": 18, "max": 18}
_MAX_INSPECTED_ELEMENTS = 1 << 20


def _is_in_range(indices: Value, dims: Sequence[Dim]) -> bool:
    """Whether `indices` are provably within `dims`, which index their last axis if several."""
    if indices.is_constant and int(indices.size) <= _MAX_INSPECTED_ELEMENTS:
        rows = ops.constant_of(indices, "indices").reshape(-1, len(dims))
        max_indices = rows.max(0, initial=-1).tolist()
        return rows.min(initial=0) >= 0 and all(
            is_proven_le(i + 1, n) for i, n in zip(max_indices, dims)
        )
    return all(is_index_in_range(indices, dim) for dim in dims)


def _create_limits(dims: Sequence[Dim], indices: Value) -> Value:
    return ops.dims_to_tensor(dims, indices.dtype, () if len(dims) == 1 else None)


def _clamp_indices(indices: Value, dims: Sequence[Dim], indexing: GatherIndexing) -> Value:
    if indexing != "clamp" or _is_in_range(indices, dims):
        return indices
    return ops.clamp(indices, 0, _create_limits([dim - 1 for dim in dims], indices))


def _cast_indices(indices: Value) -> Value:
    return indices if indices.dtype == dtypes.INT32 else ops.cast(indices, INT64)


def _lower_gather(
    op_type: str,
    emitter: OnnxEmitter,
    x: Value,
    indices: Value,
    *,
    axis: int,
    indexing: GatherIndexing,
) -> Tensor:
    indices = _clamp_indices(_cast_indices(indices), [x.shape[axis]], indexing)
    return emitter.emit(op_type, x, indices, axis=axis)


lowers(ops.Gather, MOVABLE)(partial(_lower_gather, "Gather"))
lowers(ops.gather_elements, MOVABLE)(partial(_lower_gather, "GatherElements"))


@lowers(ops.GatherNd, MOVABLE)
def lower_gather_nd(
    emitter: OnnxEmitter, x: Value, indices: Value, *, indexing: GatherIndexing
) -> Tensor:
    dims = x.shape[: int(indices.shape[-1])]
    return emitter.emit("GatherND", x, _clamp_indices(ops.cast(indices, INT64), dims, indexing))


def _scatter_in_range(
    x: Value, indices: Value, axes: Sequence[int], scatter: Callable[[Value, Value], Value]
) -> Value:
    """Redirect out-of-range updates to an extra index on each of `axes`, and slice it off."""
    dims = [x.shape[axis] for axis in axes]
    if _is_in_range(indices, dims):
        return scatter(x, indices)
    limits = _create_limits(dims, indices)
    padded = ops.pad(x, [(0, int(axis in axes)) for axis in range(x.rank)])
    scattered = scatter(padded, ops.select(indices < 0, limits, ops.minimum(indices, limits)))
    return ops.slice_(scattered, [0] * x.rank, x.shape)


@lowers(ops.ScatterNd, MOVABLE)
def lower_scatter_nd(
    emitter: OnnxEmitter,
    x: Value,
    indices: Value,
    updates: Value,
    *,
    combine: ScatterCombine,
    indexing: ScatterIndexing,
) -> Result:
    depth, indices = int(indices.shape[-1]), ops.cast(indices, INT64)
    if indexing == "drop":
        scatter = partial(ops.scatter_nd, updates=updates, combine=combine, indexing="strict")
        return _scatter_in_range(x, indices, range(depth), scatter)
    if combine == "replace":
        return emitter.emit("ScatterND", x, indices, updates)
    # ONNX Runtime's ScatterND combines on several threads, and loses updates to the same index.
    dims, count = x.shape[:depth], product(indices.shape[:-1])
    rows = ops.reshape(indices, (count, depth))
    if depth > 1:
        rows = ops.gather_nd(ops.reshape(ops.iota(product(dims)), dims), rows, indexing="wrap")
    flat = ops.reshape(updates, (count, product(x.shape[depth:])))
    rows = ops.broadcast_to(ops.reshape(rows, (count, 1)), flat.shape)
    scattered = ops.scatter_elements(
        ops.flatten(x, depth), rows, flat, axis=0, combine=combine, indexing="wrap"
    )
    return ops.reshape(scattered, x.shape)


@lowers(ops.scatter_elements, MOVABLE)
def lower_scatter_elements(
    emitter: OnnxEmitter,
    x: Value,
    indices: Value,
    updates: Value,
    *,
    axis: int,
    combine: ScatterCombine,
    indexing: ScatterIndexing,
) -> Result:
    scatter = partial(ops.scatter_elements, axis=axis, combine=combine, indexing="strict")
    indices = _cast_indices(indices)
    if indexing == "drop":
        return _scatter_in_range(
            x, indices, [axis], lambda x, redirected: scatter(x, redirected, updates)
        )
    if combine == "replace":
        return emitter.emit("ScatterElements", x, indices, updates, axis=axis)
    if (compute_dtype := dtypes.get_compute_dtype(x.dtype)) != x.dtype:
        return ops.cast(
            scatter(ops.cast(x, compute_dtype), indices, ops.cast(updates, compute_dtype)), x.dtype
        )
    emitter.require_opset(_MIN_OPSETS[combine], f"a scatter that combines by {combine}")
    result = emitter.emit("ScatterElements", x, indices, updates, axis=axis, reduction=combine)
    if combine in ("add", "mul") or not dtypes.is_float(x.dtype) or emitter.framework == "onnx":
        return result
    # ONNX Runtime's min and max skip NaN, so a second scatter marks the elements that get one.
    flags, flag_updates = (ops.cast(ops.is_nan(value), FLOAT32) for value in (x, updates))
    has_nan = scatter(flags, indices, flag_updates, combine="add") > 0
    return ops.select(has_nan, math.nan, emitter.wrap_tensor(result, x.type))


@lowers(ops.one_hot)
def lower_one_hot(
    emitter: OnnxEmitter, indices: Value, on: Value, off: Value, *, depth: Dim, axis: int
) -> Tensor | None:
    is_native = indices.rank and on.rank == off.rank == 0 and on.dtype in (FLOAT32, INT64)
    if not is_native or not is_proven_le(1, depth):
        return None
    indices, count = ops.cast(indices, INT64), ops.scalar(depth, INT64)
    indices = ops.select(indices < 0, count, indices)  # OneHot would count them from the end
    return emitter.emit("OneHot", indices, count, ops.stack([off, on]), axis=axis)


@lowers(ops.Nonzero)
def lower_nonzero(emitter: OnnxEmitter, x: Value) -> Tensor:
    coordinates = emitter.emit("NonZero", x if x.rank else ops.expand_dims(x, 0))
    if not x.rank:
        coordinates = emitter.emit(
            "Slice", coordinates, emitter.emit_dims([0]), emitter.emit_dims([0])
        )
    return emitter.emit("Transpose", coordinates, perm=(1, 0))


@lowers(ops.Unique, frozenset({"float32", "float64", "int64", "uint64"}))
def lower_unique(emitter: OnnxEmitter, x: Value, *, sort: bool) -> tuple[Tensor, ...]:
    keys = to_signed_keys(x)
    if dtypes.is_float(x.dtype):
        # ONNX Runtime treats NaN as equal to everything. An extra column keeps such rows distinct.
        rows = ops.cast(ops.flatten(x, 1), FLOAT64)
        nan_mask = ops.is_nan(rows)
        row_numbers = ops.expand_dims(ops.iota(x.shape[0], FLOAT64) + 1, 1)
        nan_ids = ops.select(ops.reduce(nan_mask, "any", 1, keepdims=True), row_numbers, 0)
        keys = ops.concat([ops.select(nan_mask, math.inf, rows), nan_ids], 1)
    attributes = {"axis": 0} if keys.rank > 1 else {}
    _, first_indices, inverse, counts = emitter.emit_unshared(
        4, "Unique", keys, sorted=sort, **attributes
    )
    return emitter.emit("Gather", x, first_indices, axis=0), first_indices, inverse, counts
