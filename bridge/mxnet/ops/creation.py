"""Operators that create a tensor from attributes or from another tensor's shape."""

import math

from bridge.common import ops
from bridge.common.dims import Dim
from bridge.common.errors import ShapeError
from bridge.common.ir import dtypes
from bridge.common.ir.dtypes import FLOAT16, FLOAT32, FLOAT64, INT32, DType
from bridge.common.ir.graph import Value
from bridge.common.ir.types import normalize_axis
from bridge.mxnet.ops.conventions import add_sparse_aliases, make_scalar
from bridge.mxnet.reader.attributes import DTYPE_NAMES, Ints
from bridge.mxnet.registry import converts
from bridge.mxnet.shape_semantics import has_numpy_semantics


def require_known_shape(shape: Ints | None) -> Ints:
    """Reject a `shape` with unknown dimensions that inference could not resolve."""
    if shape is None or -1 in shape or (not has_numpy_semantics() and (0 in shape or not shape)):
        raise ShapeError(
            f"shape={shape} has unknown dimensions that no consumer determines. "
            "Export the model with a complete shape, or make this tensor an input (--input)."
        )
    return shape


@converts("_full", "_npi_full")
def convert_full(*, shape: Ints | None = None, dtype: DType = FLOAT32, value: float) -> Value:
    return ops.full(require_known_shape(shape), make_scalar(value, dtype), dtype)


@converts("_zeros", "_npi_zeros")
def convert_zeros(*, shape: Ints | None = (), dtype: DType = FLOAT32) -> Value:
    return convert_full(shape=shape, dtype=dtype, value=0)


@converts("_ones", "_npi_ones")
def convert_ones(*, shape: Ints | None = (), dtype: DType = FLOAT32) -> Value:
    return convert_full(shape=shape, dtype=dtype, value=1)


@converts("_zeros_without_dtype")
def convert_untyped_zeros(*, shape: Ints | None = None, dtype: int = -1) -> Value:
    return convert_zeros(shape=shape, dtype=dtypes.parse_dtype(DTYPE_NAMES[max(dtype, 0)]))


@converts(*add_sparse_aliases("zeros_like"))
def convert_zeros_like(x: Value) -> Value:
    return ops.full_like(x, 0)


@converts("ones_like")
def convert_ones_like(x: Value) -> Value:
    return ops.full_like(x, 1)


@converts("_npi_full_like")
def convert_full_like(x: Value, *, fill_value: float, dtype: DType | None = None) -> Value:
    dtype = dtype or x.dtype
    return ops.full(x.shape, make_scalar(fill_value, dtype), dtype)


def _make_range(count: Dim, start: float, step: float, repeat: int, dtype: DType) -> Value:
    """Cast `start` and `step` to `dtype` first, so that an integer dtype truncates them.

    MXNet computes float16 ranges in integers too.
    """
    if dtype == FLOAT16:
        return ops.cast(_make_range(count, start, step, repeat, INT32), dtype)
    index = ops.cast(ops.iota(count) / repeat, dtype)
    offsets = index * make_scalar(step, dtype)
    return offsets + make_scalar(start, dtype) if start else offsets


@converts("_arange", "_npi_arange")
def convert_arange(
    *,
    start: float,
    stop: float | None = None,
    step: float = 1.0,
    repeat: int = 1,
    infer_range: bool = False,
    dtype: DType = FLOAT32,
) -> Value:
    if stop is None and infer_range:
        raise ShapeError(
            "infer_range=True without stop leaves the length to the consumers. "
            "Export the model with a stop, or with arange_like."
        )
    start, stop = (0, start) if stop is None else (start, stop)
    return _make_range(
        max(math.ceil((stop - start) / step), 0) * repeat, start, step, repeat, dtype
    )


@converts("_contrib_arange_like", "_npx_arange_like")
def convert_arange_like(
    x: Value, *, start: float = 0.0, step: float = 1.0, repeat: int = 1, axis: int | None = None
) -> Value:
    if axis is None:
        return ops.reshape(_make_range(x.size, start, step, repeat, x.dtype), x.shape)
    return _make_range(x.shape[normalize_axis(axis, x.rank)], start, step, repeat, x.dtype)


def _make_linspace(start: float, stop: float, count: int, endpoint: bool) -> Value:
    return _make_range(count, start, (stop - start) / max(count - endpoint, 1), 1, FLOAT64)


@converts("_linspace", "_npi_linspace")
def convert_linspace(
    *, start: float, stop: float, num: int, endpoint: bool = True, dtype: DType = FLOAT32
) -> Value:
    return ops.cast(_make_linspace(start, stop, num, endpoint), dtype)


@converts("_npi_logspace")
def convert_logspace(
    *,
    start: float,
    stop: float,
    num: int,
    endpoint: bool = True,
    base: float = 10.0,
    dtype: DType = FLOAT32,
) -> Value:
    return ops.cast(ops.pow_(base, _make_linspace(start, stop, num, endpoint)), dtype)


@converts("_npi_eye")
def convert_numpy_eye(*, N: int, M: int | None = None, k: int = 0, dtype: DType = FLOAT32) -> Value:
    row, column = ops.grid(N, N if M is None else M)
    return ops.cast(ops.eq(row + k, column), dtype)


@converts("_eye")
def convert_eye(*, N: int, M: int = 0, k: int = 0, dtype: DType = FLOAT32) -> Value:
    return convert_numpy_eye(N=N, M=M or N, k=k, dtype=dtype)


@converts("_npi_identity")
def convert_identity_matrix(*, shape: Ints = (), dtype: DType = FLOAT32) -> Value:
    rows, columns = shape
    return convert_numpy_eye(N=rows, M=columns, dtype=dtype)


@converts("_npi_indices")
def convert_indices(*, dimensions: Ints, dtype: DType = INT32) -> Value:
    axes = range(len(dimensions))
    return ops.stack([ops.coordinates(dimensions, axis, dtype) for axis in axes])


def _register_window(name: str, *coefficients: float) -> None:
    """Register a cosine-sum window with these coefficients."""

    @converts(name)
    def convert(*, M: int, dtype: DType = FLOAT32) -> Value:
        if M <= 1:
            return ops.full((max(M, 0),), 1, dtype)
        angle = ops.expand_dims(_make_linspace(0, 2 * math.pi, M, True), 1)
        terms = ops.cos(angle * ops.iota(len(coefficients), FLOAT64)) * ops.constant(
            coefficients, FLOAT64
        )
        return ops.cast(ops.reduce(terms, "sum", 1), dtype)


_register_window("_npi_hanning", 0.5, -0.5)
_register_window("_npi_hamming", 0.54, -0.46)
_register_window("_npi_blackman", 0.42, -0.5, 0.08)
