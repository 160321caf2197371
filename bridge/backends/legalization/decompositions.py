"""Decompositions of the primitives that a target may lack into other primitives.

Each function takes a primitive's operands, and its attributes as keywords. None emits a composite.
"""

import math
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import numpy as np

from bridge.backends.op_table import OpTable
from bridge.backends.protocol import Rewrite
from bridge.common import dims, ops
from bridge.common.dims import Dim, Shape
from bridge.common.ir import dtypes, modes
from bridge.common.ir.builder import emit
from bridge.common.ir.dtypes import FLOAT64, INT64, DType
from bridge.common.ir.graph import Node, Value
from bridge.common.ir.op import Op
from bridge.common.ir.types import TensorType
from bridge.common.ops.windows import Ints, Padding

DECOMPOSITIONS = OpTable[Rewrite]()


def evaluate_polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """Apply Horner's rule. The constant term comes first."""
    total = x * coefficients[-1]
    for coefficient in coefficients[-2:0:-1]:
        total = (total + coefficient) * x
    return total + coefficients[0]


def _fit_polynomial(sample_points: Any, values: Any, degree: int) -> list[float]:
    """Return the coefficients of the least-squares fit to `values` on [-1, 1]."""
    chebyshev = np.polynomial.chebyshev
    return list(chebyshev.cheb2poly(chebyshev.chebfit(sample_points, values, degree)))


def _get_chebyshev_points() -> Any:
    return np.cos(np.pi * (np.arange(200) + 0.5) / 200)


@DECOMPOSITIONS.register(ops.log1p)
@ops.widened
def decompose_log1p(x: Value) -> Value:
    """x / (u - 1) undoes the rounding of u = 1 + x."""
    u = 1 + x
    return ops.select(ops.ne(u, 1), ops.log(u) * ops.select(x < 1, x / (u - 1), 1), x)


@DECOMPOSITIONS.register(ops.expm1)
@ops.widened
def decompose_expm1(x: Value) -> Value:
    """x / log(u) undoes the rounding of u = exp(x)."""
    u = ops.exp(x)
    return ops.select(ops.ne(u, 1), (u - 1) * ops.select(ops.abs_(x) < 1, x / ops.log(u), 1), x)


@cache
def _fit_erfc_coefficients(dtype: DType) -> list[float]:
    """erfc(z) * exp(z²) * (z + 3) is nearly a polynomial in (z - 3) / (z + 3)."""
    points = _get_chebyshev_points()
    # Rounded so that z² is exact. Beyond 26, erfc underflows.
    zs = [float(np.float32(z)) for z in 3 * (1 + points) / (1 - points) if z < 26]
    sample_points = [(z - 3) / (z + 3) for z in zs]
    values = [math.erfc(z) * math.exp(z * z) * (z + 3) for z in zs]
    return _fit_polynomial(sample_points, values, 22 if dtype == FLOAT64 else 9)


@DECOMPOSITIONS.register(ops.erfc)
@ops.widened
def decompose_erfc(x: Value) -> Value:
    """Accurate relative to the result, which 1 - erf(x) is not."""
    z = ops.abs_(x)
    shifted = z + 3
    tail = (
        evaluate_polynomial(1 - 6 / shifted, _fit_erfc_coefficients(x.dtype))
        / shifted
        * ops.exp(-(z * z))
    )
    return ops.select(x < 0, 2 - tail, tail)


@DECOMPOSITIONS.register(ops.erf)
@ops.widened
def decompose_erf(x: Value) -> Value:
    terms = range(13 if x.dtype == FLOAT64 else 6)
    series = [2 / math.sqrt(math.pi) * (-1) ** k / (math.factorial(k) * (2 * k + 1)) for k in terms]
    return ops.select(ops.abs_(x) >= 0.5, 1 - ops.erfc(x), x * evaluate_polynomial(x * x, series))


@cache
def _fit_arctan_coefficients(dtype: DType) -> list[float]:
    """atan(r) / r as a polynomial in 2r² - 1, for r in [0, 1]."""
    points = _get_chebyshev_points()
    ratios = np.sqrt((points + 1) / 2)
    return _fit_polynomial(points, np.arctan(ratios) / ratios, 20 if dtype == FLOAT64 else 9)


def _has_minus_sign(x: Value) -> Value:
    return (x < 0) | (1 / x < 0)


@DECOMPOSITIONS.register(ops.atan2)
@ops.widened
def decompose_atan2(y: Value, x: Value) -> Value:
    abs_y, abs_x = ops.abs_(y), ops.abs_(x)
    is_steep = abs_y > abs_x
    ratio = ops.select(is_steep, abs_x / abs_y, abs_y / abs_x)
    ratio = ops.select(ops.eq(abs_y, abs_x), ops.cast(abs_y > 0, x.dtype), ratio)
    angle = ratio * evaluate_polynomial(2 * ratio * ratio - 1, _fit_arctan_coefficients(x.dtype))
    angle = ops.select(is_steep, math.pi / 2 - angle, angle)
    angle = ops.select(_has_minus_sign(x), math.pi - angle, angle)
    return angle * (1 - 2 * ops.cast(_has_minus_sign(y), x.dtype))


@DECOMPOSITIONS.register(ops.round_)
@ops.widened
def decompose_round(x: Value) -> Value:
    floor = ops.floor(x)
    is_odd = ops.ne(ops.floor(floor / 2) * 2, floor)
    return ops.select((x - floor > 0.5) | (ops.eq(x - floor, 0.5) & is_odd), floor + 1, floor)


@DECOMPOSITIONS.register(ops.sign)
def decompose_sign(x: Value) -> Value:
    if dtypes.is_unsigned(x.dtype):
        return ops.cast(ops.ne(x, 0), x.dtype)
    unit = ops.cast(x > 0, x.dtype) - ops.cast(x < 0, x.dtype)
    return ops.select(ops.eq(x, x), unit, x) if dtypes.is_float(x.dtype) else unit


@DECOMPOSITIONS.register(ops.pow_)
def decompose_pow(x: Value, y: Value) -> Value:
    """Compute an integer power by repeated squaring."""
    x, exponent = ops.broadcast_together(x, y)
    one = ops.full_like(x, 1)
    if y.is_constant and y.size == 1 and (count := ops.int_of(y, "an exponent")) >= 0:
        total = one
        for bit in f"{count:b}":
            total = x if total is one and count else total * total * (x if bit == "1" else 1)
        return total

    def square_and_multiply(
        counter: Value, total: Value, base: Value, remaining_exponent: Value
    ) -> ops.LoopBodyResult:
        total = ops.select(ops.eq(ops.rem(remaining_exponent, 2), 0), total, total * base)
        return ops.LoopBodyResult([total, base * base, remaining_exponent / 2])

    total = ops.loop(
        square_and_multiply, [one, x, exponent], count=dtypes.get_numeric_info(x.dtype).bits
    )[0]
    if dtypes.is_unsigned(x.dtype):
        return total
    return ops.select((exponent < 0) & ops.ne(ops.abs_(x), 1), 0, total)


@DECOMPOSITIONS.register(ops.Cumulative)
def decompose_cumulative(x: Value, *, kind: modes.CumulativeKind, axis: int) -> Value:
    """Compute a Hillis-Steele scan: each pass doubles the offset between combined elements."""
    length, combine = x.shape[axis], {"sum": ops.add, "prod": ops.mul}[kind]
    total, index = ops.cast(x, dtypes.get_compute_dtype(x.dtype)), ops.iota(length)

    def combine_at_offset(total: Value, offset: Value | int) -> Value:
        combined = combine(ops.gather(total, index - offset, axis), total)
        return ops.select(ops.along(index >= offset, axis, x.rank), combined, total)

    def scan_step(counter: Value, total: Value, offset: Value) -> ops.LoopBodyResult:
        return ops.LoopBodyResult(
            [combine_at_offset(total, offset), offset * 2], condition=offset * 2 < length
        )

    if isinstance(length, int):
        for level in range(max(length - 1, 0).bit_length()):
            total = combine_at_offset(total, 1 << level)
    else:
        total = ops.loop(scan_step, [total, ops.scalar(1, INT64)])[0]
    return ops.cast(total, x.dtype)


@DECOMPOSITIONS.register(ops.UpdateSlice)
def decompose_update_slice(x: Value, update: Value, *, starts: Shape) -> Value:
    updated_axes = [axis for axis in range(x.rank) if update.shape[axis] != x.shape[axis]]
    if not updated_axes:
        return update
    axis, start = updated_axes[0], starts[updated_axes[0]]
    stop = start + update.shape[axis]
    inner = decompose_update_slice(ops.narrow(x, axis, start, stop - start), update, starts=starts)
    before, after = ops.narrow(x, axis, 0, start), ops.narrow(x, axis, stop, x.shape[axis] - stop)
    return ops.concat([before, inner, after], axis)


def _iter_window_slices(
    x: Value, op: ops.Windowed, window: Sequence[int], fill: float
) -> Iterator[Value]:
    """Yield the strided slice of `x` that each kernel index reads, in row-major order."""
    spatial = x.shape[2:]
    output_shape = (*x.shape[:2], *op.infer_spatial_dims(spatial, window))
    pairs = ops.explicit_padding(op.padding, spatial, window, op.strides, op.dilations)
    padded = ops.pad(x, [(0, 0), (0, 0), *pairs], fill)
    for kernel_index in np.ndindex(*window):
        starts = (0, 0, *(index * dilation for index, dilation in zip(kernel_index, op.dilations)))
        yield emit(ops.Slice(starts=starts, sizes=output_shape, steps=(1, 1, *op.strides)), padded)


@DECOMPOSITIONS.register(ops.WindowReduce)
@ops.widened
def decompose_window_reduce(
    x: Value,
    *,
    kind: modes.WindowKind,
    window: tuple[int, ...],
    strides: Ints,
    dilations: Ints,
    padding: Padding,
) -> Value:
    """Reduce one axis at a time, so that the node count is `sum(window)`, not `prod(window)`."""
    combine = {"sum": ops.add, "max": ops.maximum}[kind]
    pairs = ops.explicit_padding(padding, x.shape[2:], window, strides, dilations)
    for axis in range(len(window)):

        def isolate_axis(items: Sequence[Any], neutral: Any, axis: int = axis) -> tuple[Any, ...]:
            return tuple(item if a == axis else neutral for a, item in enumerate(items))

        axis_padding = padding if isinstance(padding, str) else isolate_axis(pairs, (0, 0))
        op = ops.Windowed(
            strides=isolate_axis(strides, 1), dilations=dilations, padding=axis_padding
        )
        x, *others = _iter_window_slices(
            x, op, isolate_axis(window, 1), ops.identity_of(kind, x.dtype)
        )
        for other in others:
            x = combine(x, other)
    return x


@DECOMPOSITIONS.register(ops.Conv)
@ops.widened
def decompose_conv(
    x: Value, weight: Value, bias: Value | None = None, *, groups: int, **window_attributes: Any
) -> Value:
    """Compute a convolution as im2col and one matmul."""
    filters, depth, *window = weight.shape
    window_slices = list(
        _iter_window_slices(x, ops.Windowed(**window_attributes), list(map(int, window)), 0)
    )
    batch, _, *spatial = window_slices[0].shape
    rows = depth * len(window_slices)
    columns = ops.reshape(ops.stack(window_slices, 2), (batch, groups, rows, dims.product(spatial)))
    total = ops.reshape(weight, (groups, filters // groups, rows)) @ columns
    total = ops.reshape(total, (batch, filters, *spatial))
    return total if bias is None else total + ops.along(bias, 1, x.rank)


@DECOMPOSITIONS.register(ops.Dft)
@ops.widened
def decompose_dft(x: Value, *, axis: int, inverse: bool) -> Value:
    """Multiply by the DFT matrix."""
    length: Dim = x.shape[axis]
    index, period = ops.iota(length), dims.maximum(length, 1)
    turns = ops.cast(ops.rem(ops.expand_dims(index, 1) * index, period), x.dtype) / period
    angles = turns * (2 * math.pi if inverse else -2 * math.pi)
    cos, sin = ops.cos(angles), ops.sin(angles)
    real, imaginary = ops.unstack(ops.move_axis(x, axis, -2), -1)
    spectrum = ops.stack([real @ cos - imaginary @ sin, real @ sin + imaginary @ cos], -1)
    return ops.move_axis(spectrum / period if inverse else spectrum, -2, axis)


def is_additive(node: Node) -> bool:
    """Whether a node with a complex result only copies or adds elements."""
    combiners = {vars(node.op).get(key) for key in ("kind", "combine")}
    has_additive_combiner = combiners <= {None, "sum", "add", "replace"} and not isinstance(
        node.op, ops.Conv
    )
    return has_additive_combiner and not node.defines and type(node.results[0].type) is TensorType


def apply_to_complex_parts(op: Op, *operands: Value) -> Value:
    """Apply the additive `op` to the real and imaginary parts of `operands` separately."""
    dtype = next(x.dtype for x in operands if dtypes.is_complex(x.dtype))

    def extract_part(x: Value, index: int) -> Value:
        if x.dtype != dtype:
            return x
        return ops.item(ops.bitcast(x, dtypes.get_component_dtype(dtype)), -1, index)

    parts = [emit(op, *(extract_part(x, index) for x in operands)) for index in (0, 1)]
    return ops.bitcast(ops.stack(parts, -1), dtype)
