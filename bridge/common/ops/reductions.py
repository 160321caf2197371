"""Reductions, scans and sorts. Floats narrower than 32 bits accumulate in float32."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from bridge.common import dims
from bridge.common.dims import Dim, Shape, product
from bridge.common.errors import ShapeError
from bridge.common.ir import dtypes, modes
from bridge.common.ir.builder import emit
from bridge.common.ir.builtin_ops import make_object_array
from bridge.common.ir.composite import composite
from bridge.common.ir.constraints import require
from bridge.common.ir.dtypes import BOOL, INT64, Array, DType
from bridge.common.ir.graph import Value
from bridge.common.ir.modes import check_mode
from bridge.common.ir.op import Op
from bridge.common.ir.types import TensorType, normalize_axes, normalize_axis
from bridge.common.ops.casting import cast
from bridge.common.ops.control import LoopBodyResult, loop
from bridge.common.ops.creation import iota, scalar
from bridge.common.ops.elementwise import exp, log, select
from bridge.common.ops.indexing import gather, gather_elements
from bridge.common.ops.mathematics import is_finite
from bridge.common.ops.padding import pad
from bridge.common.ops.shaping import Reverse, along, reshape, squeeze, stack
from bridge.common.ops.slicing import narrow

type Axes = Iterable[int] | int | None  # None means all

COMBINERS: dict[str, Any] = {
    "sum": np.add,
    "prod": np.multiply,
    "min": np.minimum,
    "max": np.maximum,
    "all": np.logical_and,
    "any": np.logical_or,
}
_DIM_FUNCTIONS = {
    "sum": "add",
    "prod": "mul",
    "min": "min",
    "max": "max",
    "all": "min",
    "any": "max",
}


def identity_of(kind: modes.ReduceKind, dtype: DType) -> float:
    """The identity element of a reduction, which is the result of an empty one."""
    if kind in ("max", "min"):
        return dtypes.get_extremes(dtype)[kind == "min"]
    return int(kind in ("prod", "all"))


def _reduce_shape(shape: Shape, axes: tuple[int, ...], keepdims: bool) -> Shape:
    dims_with_ones = (1 if axis in axes else dim for axis, dim in enumerate(shape))
    return tuple(dim for axis, dim in enumerate(dims_with_ones) if keepdims or axis not in axes)


class Reduce(Op):
    """The "sum", "prod", "min" or "max" of numbers, or "all" or "any" of booleans.

    NaN propagates. An empty reduction gives the identity: infinities for float min and max.
    """

    kind: modes.ReduceKind
    axes: tuple[int, ...]
    keepdims: bool

    def infer(self, x: TensorType) -> TensorType:
        if (x.dtype == BOOL) != (self.kind in ("all", "any")):
            raise ShapeError(f"the reduction kind={self.kind!r} is not defined for {x}.")
        return TensorType(x.dtype, _reduce_shape(x.shape, self.axes, self.keepdims))

    def evaluate(self, x: Array) -> Any:
        compute_dtype, identity = dtypes.get_compute_dtype(x.dtype), identity_of(self.kind, x.dtype)
        upcast = (
            np.ascontiguousarray(x, compute_dtype)
            if self.kind == "sum"
            else x.astype(compute_dtype, copy=False)
        )
        total = COMBINERS[self.kind].reduce(
            upcast, self.axes, compute_dtype, None, self.keepdims, identity
        )
        return total.astype(x.dtype, copy=False)

    def simplify(self, x: Value) -> Value | None:
        check_mode("kind", self.kind, modes.ReduceKind)
        if all(x.shape[axis] == 1 for axis in self.axes):
            return reshape(x, _reduce_shape(x.shape, self.axes, self.keepdims))
        return None

    def propagate(self, x: Array) -> Any:
        if not x.size or None in list(x.flat):
            return None
        apply, function = dims.Substitution().apply, _DIM_FUNCTIONS[self.kind]
        combine = np.frompyfunc(lambda a, b: apply(function, a, b), 2, 1)
        for axis in self.axes:
            x = combine.reduce(x, axis, keepdims=True)
        return make_object_array(x.flat, _reduce_shape(x.shape, self.axes, self.keepdims))


def reduce(x: Value, kind: modes.ReduceKind, axes: Axes = None, keepdims: bool = False) -> Value:
    if x.dtype == BOOL and kind in ("max", "min"):
        kind = "any" if kind == "max" else "all"
    return emit(Reduce(kind=kind, axes=normalize_axes(axes, x.rank), keepdims=bool(keepdims)), x)


@composite
def reduce_mean(x: Value, *, axes: tuple[int, ...], keepdims: bool) -> Value:
    """The mean. An empty float mean is NaN, and an integer mean truncates toward zero."""
    upcast = cast(x, dtypes.get_compute_dtype(x.dtype) if dtypes.is_float(x.dtype) else INT64)
    count = product(x.shape[axis] for axis in axes)
    count = count if dtypes.is_float(x.dtype) else dims.maximum(count, 1)
    return cast(reduce(upcast, "sum", axes, keepdims) / count, x.dtype)


def mean(x: Value, axes: Axes = None, keepdims: bool = False) -> Value:
    normalized_axes = normalize_axes(axes, x.rank)
    return reduce_mean(x, axes=normalized_axes, keepdims=bool(keepdims)) if normalized_axes else x


def log_sum_exp(x: Value, axes: Axes = None, keepdims: bool = False) -> Value:
    normalized_axes = normalize_axes(axes, x.rank)
    shift = reduce(x, "max", normalized_axes, keepdims=True)
    shift = select(is_finite(shift), shift, 0)
    total = log(reduce(exp(x - shift), "sum", normalized_axes, keepdims=True)) + shift
    return total if keepdims else squeeze(total, normalized_axes)


class ArgReduce(Op):
    """The int64 index of the first "min" or "max" along an axis, or of its first NaN."""

    kind: modes.ArgReduceKind
    axis: int
    keepdims: bool

    def infer(self, x: TensorType) -> TensorType:
        check_mode("kind", self.kind, modes.ArgReduceKind)
        require(1, "<=", x.shape[self.axis], f"an empty axis has no {self.kind}")
        return TensorType(INT64, _reduce_shape(x.shape, (self.axis,), self.keepdims))

    def evaluate(self, x: Array) -> Any:
        function: Any = np.argmax if self.kind == "max" else np.argmin
        upcast = x.astype(dtypes.get_compute_dtype(x.dtype), copy=False)
        return function(upcast, self.axis, keepdims=self.keepdims).astype(INT64)


def arg_reduce(x: Value, kind: modes.ArgReduceKind, axis: int, keepdims: bool = False) -> Value:
    x = cast(x, dtypes.INT32) if x.dtype == BOOL else x
    return emit(ArgReduce(kind=kind, axis=normalize_axis(axis, x.rank), keepdims=bool(keepdims)), x)


class Cumulative(Op):
    """The inclusive prefix "sum" or "prod" along `axis`."""

    kind: modes.CumulativeKind
    axis: int

    exact_on = "i"

    def infer(self, x: TensorType) -> TensorType:
        check_mode("kind", self.kind, modes.CumulativeKind)
        return x

    def evaluate(self, x: Array) -> Any:
        compute_dtype = dtypes.get_compute_dtype(x.dtype)
        return (
            COMBINERS[self.kind]
            .accumulate(x.astype(compute_dtype), self.axis, compute_dtype)
            .astype(x.dtype)
        )

    def propagate(self, x: Array) -> Any:
        return None if None in list(x.flat) else COMBINERS[self.kind].accumulate(x, self.axis)


def cumulative(
    x: Value,
    kind: modes.CumulativeKind,
    axis: int,
    *,
    exclusive: bool = False,
    reverse: bool = False,
) -> Value:
    axis = normalize_axis(axis, x.rank)
    flip = Reverse(axes=(axis,))
    x = emit(flip, x) if reverse else x
    if exclusive:
        shift = [(1, -1) if other == axis else (0, 0) for other in range(x.rank)]
        x = pad(x, shift, identity_of(kind, x.dtype))
    x = emit(Cumulative(kind=kind, axis=axis), x)
    return emit(flip, x) if reverse else x


def cumulative_log_sum_exp(x: Value, axis: int) -> Value:
    """The prefix log-sum-exp, as a loop: no single shift keeps every prefix from underflowing.

    Each iteration doubles the number of elements that a result covers.
    """
    count = x.shape[normalize_axis(axis, x.rank)]

    def combine_prefixes(_: Value, totals: Value, distance: Value) -> LoopBodyResult:
        earlier = iota(count) - distance
        combined = log_sum_exp(stack([totals, gather(totals, earlier, axis)]), 0)
        totals = select(along(earlier >= 0, axis, x.rank), combined, totals)
        return LoopBodyResult([totals, distance * 2], condition=distance * 2 < count)

    if x.size == 0:
        return x
    one = scalar(1, INT64)
    totals, _ = loop(
        combine_prefixes, [cast(x, dtypes.get_compute_dtype(x.dtype)), one], start=one < count
    )
    return cast(totals, x.dtype)


class Argsort(Op):
    """The int64 indices of a stable sort along `axis`. NaN counts as largest."""

    axis: int
    descending: bool

    def infer(self, x: TensorType) -> TensorType:
        return TensorType(INT64, x.shape)

    def evaluate(self, x: Array) -> Array:
        x = x.astype(dtypes.get_compute_dtype(x.dtype), copy=False)
        if not self.descending:
            return np.argsort(x, self.axis, kind="stable").astype(INT64)
        reversed_order = np.argsort(np.flip(x, self.axis), self.axis, kind="stable")
        order: Array = x.shape[self.axis] - 1 - np.flip(reversed_order, self.axis)
        return order.astype(INT64)


def argsort(x: Value, axis: int = -1, descending: bool = False) -> Value:
    return emit(Argsort(axis=normalize_axis(axis, x.rank), descending=bool(descending)), x)


@composite
def top_k(x: Value, *, k: Dim, axis: int, largest: bool = True) -> tuple[Value, Value]:
    """The `k` largest or smallest along an axis, in order, and their int64 indices."""
    require(k, "<=", x.shape[axis], "k is larger than the axis that top-k selects from")
    indices = narrow(argsort(x, axis, descending=largest), axis, 0, k)
    return gather_elements(x, indices, axis=axis), indices
