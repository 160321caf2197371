"""Reductions, scans, top-k and sorted searches."""

import math
from collections.abc import Callable

from bridge.common import ops
from bridge.common.ir import dtypes
from bridge.common.ir.dtypes import INT32, INT64, DType, is_complex, is_float, round_to_float32
from bridge.common.ir.graph import Value
from bridge.common.ir.modes import ArgReduceKind, CumulativeKind, ReduceKind
from bridge.common.ir.types import normalize_axes, normalize_axis
from bridge.tf.ops.attributes import Ints, expect_rank, read_count
from bridge.tf.ops.complex_numbers import ComplexParts, apply_to_pairs, from_polar
from bridge.tf.registry import converts
from bridge.tf.translator.non_finite import assume_no_nan, replace_nan


def reduce_real_or_complex[Kind: ReduceKind](
    x: Value, kind: Kind, combine: Callable[[Value, Kind | CumulativeKind], Value]
) -> Value:
    """Reduce real or complex `x`, given the reduction `combine` for real tensors."""
    if kind == "prod" and is_complex(x.dtype):
        z = ComplexParts.from_value(x)
        return from_polar(combine(z.modulus(), "prod"), combine(z.angle(), "sum")).to_value()
    return apply_to_pairs(lambda x: combine(x, kind), x)


def _read_axes(x: Value, axes: Value) -> Ints:
    return normalize_axes(ops.ints_of(axes, "the axes"), x.rank)


def _register_reduction(kind: ReduceKind) -> None:
    @converts(kind.title())
    def convert(x: Value, axes: Value, *, keep_dims: bool = False) -> Value:
        reduced_axes = _read_axes(x, axes)
        return reduce_real_or_complex(
            x, kind, lambda x, kind: ops.reduce(x, kind, reduced_axes, keep_dims)
        )


def _register_scan(name: str, kind: CumulativeKind) -> None:
    @converts(name)
    def convert(x: Value, axis: Value, *, exclusive: bool = False, reverse: bool = False) -> Value:
        index = normalize_axis(ops.int_of(axis, "the axis"), x.rank)
        return reduce_real_or_complex(
            x,
            kind,
            lambda x, kind: ops.cumulative(x, kind, index, exclusive=exclusive, reverse=reverse),
        )


def find_extremum_index(x: Value, kind: ArgReduceKind, axis: int) -> Value:
    """Return the index of the first "min" or "max", skipping NaN as TensorFlow does."""
    return ops.arg_reduce(replace_nan(x, kind), kind, axis)


def _register_arg_reduction(name: str, kind: ArgReduceKind) -> None:
    @converts(name)
    def convert(x: Value, axis: Value, *, output_type: DType = INT64) -> Value:
        return ops.cast(find_extremum_index(x, kind, ops.int_of(axis, "the axis")), output_type)


_REDUCE_KINDS: tuple[ReduceKind, ...] = ("sum", "prod", "min", "max", "all", "any")
for _kind in _REDUCE_KINDS:
    _register_reduction(_kind)
_register_scan("Cumsum", "sum")
_register_scan("Cumprod", "prod")
_register_arg_reduction("ArgMax", "max")
_register_arg_reduction("ArgMin", "min")


@converts("Mean")
def convert_mean(x: Value, axes: Value, *, keep_dims: bool = False) -> Value:
    reduced_axes = _read_axes(x, axes)
    return apply_to_pairs(lambda x: ops.mean(x, reduced_axes, keep_dims), x)


@converts("EuclideanNorm")
def convert_euclidean_norm(x: Value, axes: Value, *, keep_dims: bool = False) -> Value:
    magnitude = ComplexParts.from_value(x).modulus() if is_complex(x.dtype) else x
    upcast = ops.cast(
        magnitude,
        dtypes.FLOAT64 if x.dtype.kind in "iu" else dtypes.get_compute_dtype(magnitude.dtype),
    )
    norm = ops.sqrt(ops.reduce(ops.square(upcast), "sum", _read_axes(x, axes), keep_dims))
    return (
        ComplexParts.from_value(norm).to_value() if is_complex(x.dtype) else ops.cast(norm, x.dtype)
    )


@converts("L2Loss")
def convert_l2_loss(x: Value) -> Value:
    return ops.reduce(ops.square(x) * 0.5, "sum")


@converts("CumulativeLogsumexp")
def convert_cumulative_logsumexp(
    x: Value, axis: Value, *, exclusive: bool = False, reverse: bool = False
) -> Value:
    index = normalize_axis(ops.int_of(axis, "the axis"), x.rank)
    x = ops.reverse(x, index) if reverse else x
    if exclusive:
        x = ops.pad(
            x,
            [(1, -1) if other_axis == index else (0, 0) for other_axis in range(x.rank)],
            -math.inf,
        )
    x = ops.cumulative_log_sum_exp(x, index)
    return ops.reverse(x, index) if reverse else x


@converts("TopKV2", outputs=("values", "indices"))
def convert_top_kv2(
    x: Value, k: Value, *, sorted: bool = True, index_type: DType = INT32
) -> tuple[Value, Value]:
    """Always sorted, which is one of the orders that `sorted=False` allows."""
    values, indices = ops.top_k(assume_no_nan(x, "top-k"), k=read_count(k, "k"), axis=-1)
    return values, ops.cast(indices, index_type)


@converts("TopK", outputs=("values", "indices"))
def convert_top_k(x: Value, *, k: int, sorted: bool = True) -> tuple[Value, Value]:
    return convert_top_kv2(x, ops.constant(k))


@converts("ApproxTopK", outputs=("values", "indices"))
def convert_approx_top_k(
    x: Value,
    *,
    k: int,
    reduction_dimension: int = -1,
    recall_target: float = round_to_float32(0.95),
    is_max_k: bool = True,
    reduction_input_size_override: int = -1,
    aggregate_to_topk: bool = True,
) -> tuple[Value, Value]:
    """Exact, as it is in TensorFlow everywhere but on a TPU."""
    ops.require(int(aggregate_to_topk), "==", 1, "only aggregate_to_topk=True is supported")
    assume_no_nan(x, "top-k")
    values, indices = ops.top_k(x, k=k, axis=reduction_dimension, largest=is_max_k)
    return values, ops.cast(indices, INT32)


@converts("NthElement")
def convert_nth_element(x: Value, n: Value, *, reverse: bool = False) -> Value:
    index = read_count(n, "n")
    assume_no_nan(x, "NthElement")
    return ops.item(ops.top_k(x, k=index + 1, axis=-1, largest=reverse)[0], -1, index)


@converts("InTopKV2")
def convert_in_top_kv2(predictions: Value, targets: Value, k: Value) -> Value:
    """Ties count as inside. A target out of range, or a row that is not finite, gives false."""
    target_scores = ops.gather(
        expect_rank(predictions, 2), ops.expand_dims(targets, 1), 1, batch_dims=1
    )
    higher_count = ops.reduce(ops.cast(predictions > target_scores, k.dtype), "sum", 1)
    is_in_range = (targets >= 0) & (targets < predictions.shape[1])
    return is_in_range & ops.reduce(ops.is_finite(predictions), "all", 1) & (higher_count < k)


@converts("InTopK")
def convert_in_top_k(predictions: Value, targets: Value, *, k: int) -> Value:
    return convert_in_top_kv2(predictions, targets, ops.constant(k, INT64))


def count_below(rows: Value, values: Value, *, inclusive: bool) -> Value:
    """Count, for each of [batch, m] `values`, the smaller elements of its sorted [batch, n] row."""
    length = rows.shape[1]
    if isinstance(length, int) and length <= _MAX_PAIRWISE_LENGTH:
        row, value = ops.expand_dims(rows, 1), ops.expand_dims(values, 2)
        return ops.reduce(ops.cast(~(value < row) if inclusive else row < value, INT64), "sum", 2)
    # One stable sort of both keeps memory linear. The first operand wins ties.
    merged = ops.concat([rows, values] if inclusive else [values, rows], 1)
    order = ops.argsort(merged, 1)
    from_row = order < length if inclusive else order >= values.shape[1]
    counts = ops.cumulative(ops.cast(from_row, INT64), "sum", 1)
    counts = ops.scatter_elements(counts, order, counts, axis=1)
    counts = ops.narrow(counts, 1, length if inclusive else 0, values.shape[1])
    if not is_float(values.dtype):
        return counts
    return ops.select(ops.is_nan(values), ops.scalar(length if inclusive else 0, INT64), counts)


_MAX_PAIRWISE_LENGTH = 64


def _register_search(name: str, inclusive: bool) -> None:
    @converts(name)
    def convert(rows: Value, values: Value, *, out_type: DType = INT32) -> Value:
        ops.unify_dims(
            expect_rank(rows, 2).shape[0], values.shape[0], "the batch dimensions differ"
        )
        previous = ops.pad(rows, [(0, 0), (1, -1)], ops.identity_of("max", rows.dtype))
        ops.assume(previous <= rows, "sorted_inputs must be ascending and contain no NaN.")
        return ops.cast(count_below(rows, expect_rank(values, 2), inclusive=inclusive), out_type)


_register_search("LowerBound", inclusive=False)
_register_search("UpperBound", inclusive=True)


@converts("Bucketize")
def convert_bucketize(x: Value, *, boundaries: tuple[float, ...]) -> Value:
    values = ops.reshape(ops.cast(x, x.dtype if is_float(x.dtype) else dtypes.FLOAT32), (1, x.size))
    counts = count_below(ops.constant([boundaries], values.dtype), values, inclusive=True)
    return ops.reshape(ops.cast(counts, INT32), x.shape)
