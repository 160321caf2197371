"""Gathers, scatters and other data-dependent selections."""

import re
from collections.abc import Callable
from functools import partial

from bridge.common import dims, ops
from bridge.common.errors import ShapeError
from bridge.common.ir import dtypes
from bridge.common.ir.builder import get_builder
from bridge.common.ir.dtypes import INT64
from bridge.common.ir.graph import Value
from bridge.common.ir.types import normalize_axis, replace_dim
from bridge.common.ops.check_names import ASSERT_PREFIX, ASSUME_PREFIX
from bridge.onnx.ops.validation import check_sequence_lengths
from bridge.onnx.registry import check_choice, converts, parse_choice

_COMBINE_MODES: dict[str, str] = {
    "none": "replace",
    "add": "add",
    "mul": "mul",
    "min": "min",
    "max": "max",
    "mean": "mean",
}
_BOOLEAN_COMBINE_MODES = {"add": "max", "mul": "min"}


def _restore_check(x: Value, indices: Value) -> bool:
    """If the ONNX writer emitted this gather as a run-time check, emit that check again."""
    source = get_builder().source
    name = source.name if source else ""
    if not name.startswith((ASSERT_PREFIX, ASSUME_PREFIX)) or not x.is_constant:
        return False
    if not x.shape == indices.shape == (1,):
        return False
    is_assertion = name.startswith(ASSERT_PREFIX)
    message = name.removeprefix(ASSERT_PREFIX if is_assertion else ASSUME_PREFIX)
    emit_check = ops.assert_ if is_assertion else ops.assume
    emit_check((indices >= -1) & (indices <= 0), re.sub(r"_\d+$", "", message))
    return True


@converts("Gather")
def convert_gather(x: Value, indices: Value, *, axis: int = 0) -> Value:
    if axis == 0 and _restore_check(x, indices):
        return x
    return ops.gather(x, indices, axis, indexing="wrap")


@converts("GatherElements")
def convert_gather_elements(x: Value, indices: Value, *, axis: int = 0) -> Value:
    if axis == 0 and _restore_check(x, indices):
        return x
    return ops.gather_elements(x, indices, axis=axis, indexing="wrap")


@converts("GatherND")
def convert_gather_nd(x: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    return ops.gather_nd(x, indices, indexing="wrap", batch_dims=batch_dims)


def _scatter_with_reduction(
    scatter: Callable[..., Value], x: Value, indices: Value, updates: Value, reduction: str
) -> Value:
    def apply_scatter(target: Value, items: Value, combine: str) -> Value:
        return scatter(target, indices, items, combine=combine, indexing="wrap")

    combine = parse_choice("reduction", reduction, _COMBINE_MODES)
    if x.dtype == dtypes.BOOL and combine != "replace":
        x, updates = ops.cast(x, dtypes.INT32), ops.cast(updates, dtypes.INT32)
        y = apply_scatter(x, updates, _BOOLEAN_COMBINE_MODES.get(combine, combine))
        return ops.cast(y, dtypes.BOOL)
    if combine != "mean":
        return apply_scatter(x, updates, combine)
    counts = apply_scatter(ops.full(x.shape, 1, INT64), ops.full(updates.shape, 1, INT64), "add")
    if dtypes.is_float(x.dtype):
        compute_dtype = dtypes.get_compute_dtype(x.dtype)
        total = apply_scatter(ops.cast(x, compute_dtype), ops.cast(updates, compute_dtype), "add")
        return ops.cast(total / ops.cast(counts, compute_dtype), x.dtype)
    compute_dtype = dtypes.UINT64 if x.dtype == dtypes.UINT64 else INT64
    total = apply_scatter(ops.cast(x, compute_dtype), ops.cast(updates, compute_dtype), "add")
    return ops.cast(ops.floor_div(total, ops.cast(counts, compute_dtype)), x.dtype)


@converts("ScatterElements", "Scatter")
def convert_scatter_elements(
    x: Value, indices: Value, updates: Value, *, axis: int = 0, reduction: str = "none"
) -> Value:
    scatter = partial(ops.scatter_elements, axis=axis)
    return _scatter_with_reduction(scatter, x, indices, updates, reduction)


@converts("ScatterND")
def convert_scatter_nd(
    x: Value, indices: Value, updates: Value, *, reduction: str = "none"
) -> Value:
    return _scatter_with_reduction(ops.scatter_nd, x, indices, updates, reduction)


@converts("TensorScatter")
def convert_tensor_scatter(
    cache: Value,
    update: Value,
    starts: Value | None = None,
    *,
    axis: int = -2,
    mode: str = "linear",
) -> Value:
    axis = normalize_axis(axis, cache.rank)
    if axis == 0:
        raise ShapeError("axis=0 is the batch axis, but must be the sequence axis.")
    batch, length, count = cache.shape[0], cache.shape[axis], update.shape[axis]
    ops.unify_shapes(
        update.shape, replace_dim(cache.shape, axis, count), "the update and the cache"
    )
    positions = ops.iota(count) + ops.expand_dims(starts or ops.full([batch], 0, INT64), 1)
    if check_choice("mode", mode, "linear", "circular") == "circular":
        positions = ops.floor_mod(positions, dims.maximum(length, 1))
    indices = ops.stack([ops.coordinates((batch, count), 0), positions], -1)
    cache, update = ops.move_axis(cache, axis, 1), ops.move_axis(update, axis, 1)
    return ops.move_axis(ops.scatter_nd(cache, indices, update, indexing="strict"), 1, axis)


@converts("OneHot")
def convert_one_hot(indices: Value, depth: Value, values: Value, *, axis: int = -1) -> Value:
    """A negative index counts from the end, in ONNX Runtime even before opset 11."""
    count = ops.size_of(ops.cast(depth, INT64))
    indices = ops.cast(indices, INT64)
    indices = ops.select(indices < 0, indices + count, indices)
    off_value, on_value = (ops.reshape(value, ()) for value in ops.split(values, 0, [1, 1]))
    return ops.one_hot(indices, on_value, off_value, depth=count, axis=axis)


@converts("ReverseSequence")
def convert_reverse_sequence(
    x: Value, lengths: Value, *, batch_axis: int = 1, time_axis: int = 0
) -> Value:
    ops.unify_shapes(lengths.shape, (x.shape[batch_axis],), "the lengths and the batch")
    check_sequence_lengths(lengths, x.shape[time_axis])
    return ops.reverse_sequences(x, lengths, time_axis=time_axis, batch_axis=batch_axis)


@converts("NonZero")
def convert_nonzero(x: Value) -> Value:
    return ops.transpose(ops.nonzero(x))


@converts("Compress")
def convert_compress(x: Value, condition: Value, *, axis: int | None = None) -> Value:
    return ops.compress(ops.reshape(x, [x.size]) if axis is None else x, condition, axis or 0)


@converts("Unique")
def convert_unique(x: Value, *, axis: int | None = None, sorted: int = 1) -> tuple[Value, ...]:
    rows = ops.reshape(x, [x.size]) if axis is None else ops.move_axis(x, axis, 0)
    distinct, *indices = ops.unique(rows, sort=bool(sorted))
    return ops.move_axis(distinct, 0, axis or 0), *indices
