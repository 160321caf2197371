"""Reductions and statistics of NumPy mode. An empty `axis` reduces nothing."""

from typing import Literal

from bridge.common import dims, ops
from bridge.common.dims import product
from bridge.common.errors import BridgeError, RankError
from bridge.common.ir import dtypes
from bridge.common.ir.dtypes import BOOL, FLOAT32, FLOAT64, INT64, DType
from bridge.common.ir.graph import Value
from bridge.common.ir.modes import ArgReduceKind, ReduceKind
from bridge.common.ir.types import normalize_axes, normalize_axis
from bridge.mxnet.ops.conventions import as_bool, flatten_all, resolve_optional_axis
from bridge.mxnet.ops.numpy_elementwise import as_float
from bridge.mxnet.ops.reductions import compute_l2_norm, find_extremum_index
from bridge.mxnet.ops.undefined_behavior import assume_sortable
from bridge.mxnet.ops.validation import require_rank, unify_operands
from bridge.mxnet.reader.attributes import Ints
from bridge.mxnet.registry import converts


def _list_aliases(*names: str) -> list[str]:
    """The prefix changed in MXNet 2."""
    return [f"{prefix}_{name}" for name in names for prefix in ("_np", "_npi")]


def _cast_to_accumulator(x: Value, dtype: DType) -> Value:
    """Floats accumulate in the wider of their own dtype and the result `dtype`."""
    if dtypes.is_float(x.dtype) and (
        not dtypes.is_float(dtype) or dtype.itemsize < x.dtype.itemsize
    ):
        return x
    return ops.cast(x, dtype)


def _register_accumulation(kind: ReduceKind, *names: str) -> None:
    @converts(*names)
    def convert(
        x: Value,
        *,
        axis: Ints | None = None,
        dtype: DType | None = None,
        keepdims: bool = False,
        initial: None = None,
    ) -> Value:
        dtype = dtype or (INT64 if x.dtype == BOOL else x.dtype)
        return ops.cast(ops.reduce(_cast_to_accumulator(x, dtype), kind, axis, keepdims), dtype)


def _register_extremum(kind: ArgReduceKind) -> None:
    @converts(*_list_aliases(kind, f"a{kind}"))
    def convert(
        x: Value, *, axis: Ints | None = None, keepdims: bool = False, initial: None = None
    ) -> Value:
        for index in normalize_axes(axis, x.rank):
            ops.require(1, "<=", x.shape[index], f"the {kind} of an empty axis is undefined")
        return ops.reduce(x, kind, axis, keepdims)

    @converts(f"_npi_arg{kind}")
    def convert_index(x: Value, *, axis: int | None = None, keepdims: bool = False) -> Value:
        return find_extremum_index(x, kind, axis, keepdims)


def _register_logical_reduction(kind: ReduceKind, *names: str) -> None:
    @converts(*names)
    def convert(x: Value, *, axis: Ints | None = None, keepdims: bool = False) -> Value:
        return ops.reduce(as_bool(x), kind, axis, keepdims)


_register_accumulation("sum", *_list_aliases("sum"))
_register_accumulation("prod", *_list_aliases("prod", "product"))
_register_extremum("max")
_register_extremum("min")
_register_logical_reduction("all", *_list_aliases("all"))
_register_logical_reduction("any", *_list_aliases("any", "sometrue"))


@converts("_npi_mean")
def convert_mean(
    x: Value,
    *,
    axis: Ints | None = None,
    dtype: DType | None = None,
    keepdims: bool = False,
    initial: None = None,
) -> Value:
    dtype = dtype or as_float(x).dtype
    return ops.cast(ops.mean(_cast_to_accumulator(as_float(x), dtype), axis, keepdims), dtype)


@converts("_npi_var", outputs=("var",))
def convert_variance(
    x: Value,
    *,
    axis: Ints | None = None,
    dtype: DType | None = None,
    ddof: int = 0,
    keepdims: bool = False,
) -> Value:
    axes, dtype = normalize_axes(axis, x.rank), dtype or x.dtype
    if not dtypes.is_float(dtype):
        raise BridgeError(f"a variance in {dtype} is not supported. Export it with a float dtype.")
    upcast = ops.cast(x, FLOAT64 if dtype == FLOAT64 else FLOAT32)
    squares = ops.square(upcast - ops.mean(upcast, axes, keepdims=True))
    count = product(x.shape[axis] for axis in axes) - ddof
    return ops.cast(ops.reduce(squares, "sum", axes, keepdims) / count, dtype)


@converts("_npi_std", outputs=("std",))
def convert_std(
    x: Value,
    *,
    axis: Ints | None = None,
    dtype: DType | None = None,
    ddof: int = 0,
    keepdims: bool = False,
) -> Value:
    return ops.sqrt(convert_variance(x, axis=axis, dtype=dtype, ddof=ddof, keepdims=keepdims))


@converts("_npi_average", outputs=("output0", "output1"))
def convert_average(
    x: Value,
    weights: Value | None = None,
    *,
    axis: Ints | None = None,
    returned: bool = False,
    weighted: bool = True,
) -> list[Value]:
    """With `returned`, also return the sum of the weights."""
    if weights is None or not weighted:
        total = ops.scalar(product(x.shape[a] for a in normalize_axes(axis, x.rank)), x.dtype)
    elif weights.rank == x.rank:
        x, total = ops.mul(*unify_operands(x, weights)), ops.reduce(weights, "sum", axis)
    else:
        if axis is None or len(axis) != 1:
            raise RankError(
                f"axis={axis} must be one axis, since {weights} and {x} differ in rank."
            )
        weight_axis = normalize_axis(axis[0], x.rank)
        ops.unify_shapes(weights.shape, [x.shape[weight_axis]], "the weights and their axis")
        x, total = x * ops.along(weights, weight_axis, x.rank), ops.reduce(weights, "sum")
    return [ops.reduce(x, "sum", axis) / total, total][: 1 + returned]


@converts("_npi_norm", outputs=("output0",))
def convert_norm(
    x: Value, *, ord: float = 2.0, axis: Ints | None = None, keepdims: bool = False, flag: int = -1
) -> Value:
    """`flag=-2` selects the L2 norm of all elements, and `flag=1` the Frobenius norm."""
    axes = (
        range(x.rank) if axis is None or flag == -2 else [normalize_axis(a, x.rank) for a in axis]
    )
    magnitude = ops.abs_(x)
    if flag in (1, -2) or (len(axes) == 1 and ord == 2):
        return compute_l2_norm(x, axes, keepdims)
    if len(axes) == 1 and ord in (0, 1):
        return ops.reduce(
            magnitude if ord else ops.cast(as_bool(x), x.dtype), "sum", axes, keepdims
        )
    if len(axes) == 1:
        return ops.pow_(ops.reduce(ops.pow_(magnitude, ord), "sum", axes, keepdims), 1 / ord)
    if len(axes) != 2 or abs(ord) != 1 or flag == 2:
        raise BridgeError(
            f"ord={ord} with flag={flag} needs singular values, which are not supported. "
            "Select the norm's input with outputs= (--output)."
        )
    sums = ops.reduce(magnitude, "sum", axes[0], keepdims=True)
    return ops.reduce(sums, "max" if ord > 0 else "min", axes, keepdims)


@converts("_npi_percentile")
def convert_percentile(
    x: Value,
    q: Value | None = None,
    *,
    axis: Ints | None = None,
    interpolation: Literal["higher", "linear", "lower", "midpoint", "nearest"] = "linear",
    keepdims: bool = False,
    q_scalar: float | None = None,
) -> Value:
    axes, x = normalize_axes(axis, x.rank), ops.cast(x, FLOAT64 if x.dtype == FLOAT64 else FLOAT32)
    remaining_axes = [a for a in range(x.rank) if a not in axes]
    rows = ops.flatten(ops.transpose(x, [*axes, *remaining_axes]), len(axes))
    rows = ops.gather_elements(rows, ops.argsort(assume_sortable(rows), 0), axis=0)
    q = ops.cast(q, FLOAT32) if q else ops.constant(q_scalar, FLOAT32)
    ops.assert_((q >= 0) & (q <= 100), "q must be between 0 and 100.")
    position = q * (rows.shape[0] - 1) / 100
    below, above = ops.floor(position), ops.ceil(position)
    position = {
        "linear": position,
        "lower": below,
        "higher": above,
        "midpoint": (below + above) / 2,
        "nearest": ops.round_away(position),
    }[interpolation]
    result = ops.interpolate_axis(rows, 0, flatten_all(position), "linear")
    shape = [
        1 if a in axes else dim for a, dim in enumerate(x.shape) if keepdims or a in remaining_axes
    ]
    return ops.reshape(result, (*q.shape, *shape))


@converts("_npi_bincount")
def convert_bincount(
    x: Value, weights: Value | None = None, *, minlength: int = 0, has_weights: bool = False
) -> Value:
    updates = weights if weights and has_weights else ops.full_like(x, 1)
    x = ops.cast(require_rank(x, 1), INT64)
    bins = dims.maximum(ops.size_of(ops.reduce(ops.pad(x + 1, [(0, 1)]), "max")), minlength)
    zeros, indices = ops.full((bins,), 0, updates.dtype), ops.expand_dims(x, 1)
    return ops.scatter_nd(zeros, indices, updates, combine="add", indexing="strict")


@converts("_histogram", "_npi_histogram")
def convert_histogram(
    x: Value,
    edges: Value | None = None,
    *,
    bin_cnt: int | None = None,
    range: tuple[float, ...] | None = None,
) -> tuple[Value, Value]:
    """Return the counts and the bin edges. The last bin includes its upper edge."""
    if edges is None:
        if range is None or bin_cnt is None:
            raise BridgeError("expected bin edges, or bin_cnt and range; export the model again.")
        low, high = range if range[0] != range[1] else (range[0] - 0.5, range[1] + 0.5)
        edges = ops.cast(ops.iota(bin_cnt + 1, FLOAT64) * (high - low) / bin_cnt + low, x.dtype)
    column, bins = ops.reshape(x, (x.size, 1)), edges.size - 1
    lows, highs = ops.narrow(edges, 0, 0, bins), ops.narrow(edges, 0, 1, bins)
    closed = ops.eq(ops.iota(bins), bins - 1) & ops.eq(column, highs)
    inside = (column >= lows) & ((column < highs) | closed)
    return ops.reduce(ops.cast(inside, INT64), "sum", 0), edges


@converts("_npi_unique")
def convert_unique(
    x: Value,
    *,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
) -> list[Value]:
    x, axis = resolve_optional_axis(x, axis)
    values, *others = ops.unique(ops.move_axis(x, axis, 0), sort=True)
    optional_results = zip(others, (return_index, return_inverse, return_counts))
    return [
        ops.move_axis(values, 0, axis),
        *(other for other, is_requested in optional_results if is_requested),
    ]


@converts("_npx_nonzero", "_npi_nonzero")
def convert_nonzero(x: Value) -> Value:
    return ops.nonzero(x if x.rank else flatten_all(x))
