"""Classic reductions and sorting. Indices are returned as floats unless `dtype` is set."""

import math
from collections.abc import Callable, Sequence
from typing import Literal

from bridge.common import ops
from bridge.common.dims import product
from bridge.common.errors import BridgeError
from bridge.common.ir import dtypes
from bridge.common.ir.dtypes import FLOAT32, INT64, DType
from bridge.common.ir.graph import Value
from bridge.common.ir.modes import ArgReduceKind, ReduceKind
from bridge.common.ir.types import normalize_axes, normalize_axis
from bridge.mxnet.ops.conventions import add_sparse_aliases, expand_scalar, resolve_optional_axis
from bridge.mxnet.ops.undefined_behavior import assume_sortable
from bridge.mxnet.ops.validation import require_float
from bridge.mxnet.reader.attributes import Ints
from bridge.mxnet.registry import converts

type Reduction = Callable[[Value, Ints, bool], Value]


def _resolve_axes(x: Value, axis: Ints | None, exclude: bool = False) -> Ints:
    """An empty `axis` reduces all axes, regardless of `exclude`."""
    reduced_axes = normalize_axes(axis or None, x.rank)
    return (
        tuple(a for a in range(x.rank) if a not in reduced_axes)
        if exclude and axis
        else reduced_axes
    )


def _register_reduction(function: Reduction, *names: str) -> None:
    @converts(*names)
    def convert(
        x: Value, *, axis: Ints | None = None, keepdims: bool = False, exclude: bool = False
    ) -> Value:
        return expand_scalar(function(x, _resolve_axes(x, axis, exclude), keepdims))


def _make_reduction(kind: ReduceKind) -> Reduction:
    return lambda x, axes, keepdims: ops.reduce(x, kind, axes, keepdims)


def _make_extremum(kind: ReduceKind) -> Reduction:
    def reduce(x: Value, axes: Ints, keepdims: bool) -> Value:
        for dim in x.shape:
            ops.require(1, "<=", dim, f"MXNet's {kind} rejects an empty tensor")
        return ops.reduce(x, kind, axes, keepdims)

    return reduce


def _compute_mean(x: Value, axes: Ints, keepdims: bool) -> Value:
    """Integers are summed in their own dtype, and may overflow."""
    if dtypes.is_float(x.dtype):
        return ops.mean(x, axes, keepdims)
    total = ops.cast(ops.reduce(x, "sum", axes, keepdims), INT64)
    return ops.cast(total / product(x.shape[axis] for axis in axes), x.dtype)


def _make_nan_reduction(kind: ReduceKind) -> Reduction:
    def reduce(x: Value, axes: Ints, keepdims: bool) -> Value:
        numbers = ops.select(ops.is_nan(x), ops.identity_of(kind, x.dtype), x)
        return ops.reduce(numbers, kind, axes, keepdims)

    return reduce


_register_reduction(_make_reduction("sum"), *add_sparse_aliases("sum"), "sum_axis")
_register_reduction(_make_reduction("prod"), "prod")
_register_reduction(_make_extremum("max"), "max", "max_axis")
_register_reduction(_make_extremum("min"), "min", "min_axis")
_register_reduction(_compute_mean, *add_sparse_aliases("mean"))
_register_reduction(_make_nan_reduction("sum"), "nansum")
_register_reduction(_make_nan_reduction("prod"), "nanprod")


def compute_l2_norm(x: Value, axes: Sequence[int], keepdims: bool) -> Value:
    """Compute the L2 norm, scaled so that the squares neither overflow nor underflow."""
    max_magnitude = ops.reduce(ops.abs_(require_float(x)), "max", axes, keepdims=True)
    max_magnitude = ops.select(ops.is_finite(max_magnitude) & (max_magnitude > 0), max_magnitude, 1)
    result = (
        ops.sqrt(ops.reduce(ops.square(x / max_magnitude), "sum", axes, keepdims=True))
        * max_magnitude
    )
    return result if keepdims else ops.squeeze(result, axes)


@converts(*add_sparse_aliases("norm"))
def convert_norm(
    x: Value,
    *,
    ord: int = 2,
    axis: Ints | None = None,
    out_dtype: DType | None = None,
    keepdims: bool = False,
) -> Value:
    if ord not in (1, 2):
        raise BridgeError(f"ord={ord}, but must be 1 or 2; export the model again.")
    dtype, axes = out_dtype or x.dtype, _resolve_axes(x, axis)
    upcast = ops.cast(x, dtypes.get_compute_dtype(dtype))
    if ord == 2:
        # MXNet divides by the largest element so far, so a second infinity gives NaN.
        infinity_count = ops.reduce(ops.cast(ops.is_inf(upcast), INT64), "sum", axes, keepdims)
        result = ops.select(infinity_count > 1, math.nan, compute_l2_norm(upcast, axes, keepdims))
        return expand_scalar(ops.cast(result, dtype))
    return expand_scalar(ops.cast(ops.reduce(ops.abs_(upcast), "sum", axes, keepdims), dtype))


@converts("moments")
def convert_moments(x: Value, *, axes: Ints | None = None, keepdims: bool = False) -> list[Value]:
    reduced_axes = _resolve_axes(x, axes)
    mean = ops.mean(x, reduced_axes, keepdims=True)
    statistics = [mean, ops.mean(ops.square(x - mean), reduced_axes, keepdims=True)]
    return (
        statistics
        if keepdims
        else [expand_scalar(ops.squeeze(statistic, reduced_axes)) for statistic in statistics]
    )


def find_extremum_index(x: Value, kind: ArgReduceKind, axis: int | None, keepdims: bool) -> Value:
    row, reduced_axis = resolve_optional_axis(x, axis)
    index = ops.arg_reduce(row, kind, reduced_axis, keepdims)
    return ops.reshape(index, [1] * x.rank) if axis is None and keepdims else index


@converts("argmax")
def convert_argmax(x: Value, *, axis: int | None = None, keepdims: bool = False) -> Value:
    return expand_scalar(ops.cast(find_extremum_index(x, "max", axis, keepdims), x.dtype))


@converts("argmin")
def convert_argmin(x: Value, *, axis: int | None = None, keepdims: bool = False) -> Value:
    return expand_scalar(ops.cast(find_extremum_index(x, "min", axis, keepdims), x.dtype))


@converts("argmax_channel")
def convert_argmax_channel(x: Value) -> Value:
    return convert_argmax(x, axis=1)


@converts("_np_cumsum", "_npi_cumsum", "cumsum")
def convert_cumsum(x: Value, *, axis: int | None = None, dtype: DType | None = None) -> Value:
    x, axis = resolve_optional_axis(x, axis)
    default_dtype = INT64 if x.dtype == dtypes.BOOL else x.dtype
    return ops.cumulative(ops.cast(x, dtype or default_dtype), "sum", axis)


@converts(
    "topk", "_npx_topk", has_hidden_output=lambda attributes: attributes.get("ret_typ") == "value"
)
def convert_top_k(
    x: Value,
    *,
    axis: int | None = -1,
    k: int = 1,
    ret_typ: Literal["both", "indices", "mask", "value"] = "indices",
    is_ascend: bool = False,
    dtype: DType = FLOAT32,
) -> Value | tuple[Value, Value]:
    """`k < 1` selects the entire axis."""
    row, axis = resolve_optional_axis(x, axis)
    axis = normalize_axis(axis, row.rank)
    count = k if k > 0 else row.shape[axis]
    values, indices = ops.top_k(assume_sortable(row), k=count, axis=axis, largest=not is_ascend)
    if ret_typ == "mask":
        zeros, ones = ops.full_like(row, 0), ops.full_like(values, 1)
        return ops.reshape(ops.scatter_elements(zeros, indices, ones, axis=axis), x.shape)
    if ret_typ == "value":
        return values
    return ops.cast(indices, dtype) if ret_typ == "indices" else (values, ops.cast(indices, dtype))


@converts("sort", "_npi_sort", outputs=("output0",))
def convert_sort(x: Value, *, axis: int | None = -1, is_ascend: bool = True) -> Value:
    x, axis = resolve_optional_axis(x, axis)
    return ops.gather_elements(x, ops.argsort(assume_sortable(x), axis, not is_ascend), axis=axis)


@converts("argsort", "_npi_argsort")
def convert_argsort(
    x: Value, *, axis: int | None = -1, is_ascend: bool = True, dtype: DType = FLOAT32
) -> Value:
    x, axis = resolve_optional_axis(x, axis)
    return ops.cast(ops.argsort(assume_sortable(x), axis, not is_ascend), dtype)
