"""Reductions, cumulative reductions and TopK."""

from collections.abc import Callable

from bridge.common import dims, ops
from bridge.common.ir import dtypes
from bridge.common.ir.graph import Value
from bridge.common.ir.modes import ArgReduceKind, CumulativeKind, ReduceKind
from bridge.common.ir.types import normalize_axes, normalize_axis
from bridge.onnx.ops.elementwise import apply_as_float, upcast
from bridge.onnx.registry import converts

type Axes = tuple[int, ...] | None
type Reduction = Callable[[Value, Axes, bool], Value]


def _make_reduction(kind: ReduceKind) -> Reduction:
    return lambda x, axes, keepdims: ops.reduce(x, kind, axes, keepdims)


def _make_float_reduction(function: Reduction) -> Reduction:
    """Compute `function` in float32 or wider, also for integers, and round once at the end."""

    def reduce_as_float(x: Value, axes: Axes, keepdims: bool) -> Value:
        result = apply_as_float(lambda x: function(x, axes, keepdims), upcast(x))
        return ops.cast(result, x.dtype)

    return reduce_as_float


def _reduce_mean(x: Value, axes: Axes, keepdims: bool) -> Value:
    """Compute the mean, which ONNX Runtime defines as 0 over no elements."""
    count = dims.product(x.shape[axis] for axis in normalize_axes(axes, x.rank))
    if dims.is_proven_le(1, count) or not dtypes.is_float(x.dtype):
        return ops.mean(x, axes, keepdims)
    total = _sum(upcast(x), axes, keepdims)
    return ops.cast(total / dims.maximum(count, 1), x.dtype)


_sum = _make_reduction("sum")
_REDUCTIONS: dict[str, Reduction] = {
    "ReduceL1": lambda x, axes, keepdims: _sum(ops.abs_(x), axes, keepdims),
    "ReduceL2": _make_float_reduction(
        lambda x, axes, keepdims: ops.sqrt(_sum(x * x, axes, keepdims))
    ),
    "ReduceLogSum": _make_float_reduction(
        lambda x, axes, keepdims: ops.log(_sum(x, axes, keepdims))
    ),
    "ReduceLogSumExp": _make_float_reduction(ops.log_sum_exp),
    "ReduceMax": _make_reduction("max"),
    "ReduceMean": _reduce_mean,
    "ReduceMin": _make_reduction("min"),
    "ReduceProd": _make_reduction("prod"),
    "ReduceSum": _sum,
    "ReduceSumSquare": lambda x, axes, keepdims: _sum(x * x, axes, keepdims),
}


def _register_reduction(name: str, function: Reduction) -> None:
    @converts(name)
    def convert_reduction_1(x: Value, *, axes: Axes = None, keepdims: int = 1) -> Value:
        return function(x, axes or None, bool(keepdims))

    @converts(name, since=13 if name == "ReduceSum" else 18)
    def convert_reduction(
        x: Value, axes: Value | None = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Value:
        axis_list = ops.ints_of(axes, "the axes") if axes else ()
        return function(x, axis_list if axis_list or noop_with_empty_axes else None, bool(keepdims))


def _register_arg_reduction(name: str, kind: ArgReduceKind) -> None:
    @converts(name)
    def convert_arg_reduction(
        x: Value, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
    ) -> Value:
        if not select_last_index:
            return ops.arg_reduce(x, kind, axis, bool(keepdims))
        last_index = x.shape[normalize_axis(axis, x.rank)] - 1
        return ops.sub(last_index, ops.arg_reduce(ops.reverse(x, axis), kind, axis, bool(keepdims)))


def _register_cumulative(name: str, kind: CumulativeKind) -> None:
    @converts(name)
    def convert_cumulative(x: Value, axis: Value, *, exclusive: int = 0, reverse: int = 0) -> Value:
        static_axis = ops.int_of(axis, "the axis")
        return ops.cumulative(
            x, kind, static_axis, exclusive=bool(exclusive), reverse=bool(reverse)
        )


for _name, _function in _REDUCTIONS.items():
    _register_reduction(_name, _function)
_register_arg_reduction("ArgMax", "max")
_register_arg_reduction("ArgMin", "min")
_register_cumulative("CumSum", "sum")
_register_cumulative("CumProd", "prod")


@converts("TopK")
def convert_top_k_1(x: Value, *, k: int, axis: int = -1) -> tuple[Value, Value]:
    return ops.top_k(x, k=k, axis=axis)


@converts("TopK", since=10)
def convert_top_k(
    x: Value, k: Value, *, axis: int = -1, largest: int = 1, sorted: int = 1
) -> tuple[Value, Value]:
    """`sorted=0` allows any order, so the result is always sorted."""
    return ops.top_k(x, k=ops.size_of(k), axis=axis, largest=bool(largest))


@converts("LogCumSumExp")
def convert_log_cum_sum_exp(x: Value, *, axis: int = 0) -> Value:
    return ops.cumulative_log_sum_exp(x, axis)
