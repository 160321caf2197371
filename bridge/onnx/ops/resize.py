"""Resize and Upsample."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from bridge.common import dims, ops
from bridge.common.dims import Dim
from bridge.common.errors import ShapeError
from bridge.common.ir.dtypes import FLOAT32, FLOAT64, INT64
from bridge.common.ir.graph import Value
from bridge.common.ir.modes import Interpolation
from bridge.onnx.ops.operands import Floats, Ints
from bridge.onnx.ops.validation import normalize_distinct_axes
from bridge.onnx.registry import check_choice, converts, parse_choice

_MODES: dict[str, Interpolation] = {
    "nearest": "nearest",
    "linear": "linear",
    "bilinear": "linear",
    "cubic": "cubic",
}
_CROP = "tf_crop_and_resize"
_SYMMETRIC = "half_pixel_symmetric"
_TIE_TOLERANCE = 1e-6  # ONNX Runtime rounds a coordinate this close to a midpoint as a tie
_EXACT_DENOMINATOR = 256  # float32 multiplies a dimension by such a fraction exactly
_MAX_EXACT_INTEGER = 2**24  # of a float32
_MIN_DIM_LIMIT = 2**16  # a scale that is exact only below this is left to run-time arithmetic
_TOO_LARGE = "a dimension is too large for exact float32 scaling; fix it with shapes= (--shape)"
_SHIFTING_GRIDS = (_CROP, "tf_half_pixel_for_nn")  # a scale of 1 moves their coordinates


class _AxisTarget(NamedTuple):
    """The output dimension of one axis. If `scale` is None, it is output over input dimension."""

    dim: Dim
    scale: Value | None = None


def _unstack_elements(vector: Value) -> list[Value]:
    """Unstack a vector, so that the constant parts of a concatenation stay constant."""
    node = vector.node
    if node and not vector.is_constant and type(node.op) is ops.Concat:
        return [element for part in node.operands for element in _unstack_elements(part)]
    return ops.unstack(vector)


def _scale_dim(input_dim: Dim, scale: Value, rounding: float = 0.0) -> _AxisTarget:
    if scale.is_constant:
        factor = np.float32(ops.constant_of(scale, "a scale"))
        if not 0 < factor < np.inf:
            raise ShapeError(f"a scale must be positive, but is {factor}.")
        if isinstance(input_dim, int):
            return _AxisTarget(int(np.float32(input_dim) * factor + np.float32(rounding)), scale)
        numerator, denominator = float(factor).as_integer_ratio()
        max_dim = _MAX_EXACT_INTEGER // (numerator // (numerator & -numerator))  # by the odd part
        if denominator <= _EXACT_DENOMINATOR and max_dim >= _MIN_DIM_LIMIT and not rounding:
            if factor != 1:
                ops.assume_size(input_dim, "<=", max_dim, _TOO_LARGE)
            return _AxisTarget(input_dim * numerator // denominator, scale)
    output_dim = ops.size_of(ops.cast(scale * input_dim + rounding, INT64))
    ops.require(0, "<=", output_dim, "a scale must be positive")
    return _AxisTarget(dims.maximum(output_dim, 0), scale)


def _get_factor(scale: Value | None) -> float | None:
    """Return the value of a constant scale, and otherwise None."""
    return float(ops.constant_of(scale, "a scale")) if scale and scale.is_constant else None


def _reset_scales_if_unchanged(
    x: Value, targets: dict[int, _AxisTarget], min_factor: float
) -> dict[int, _AxisTarget]:
    """Set each scale to 1 where no dimension changes, since ONNX Runtime then copies `x`.

    A scale below `min_factor` shrinks every axis that is not empty.
    """
    scaled_axes = [axis for axis, target in targets.items() if _get_factor(target.scale) != 1]
    factors = [_get_factor(targets[axis].scale) for axis in scaled_axes]
    # From a factor of 1.5 on, only a dimension of 1 is unchanged, where the scale has no effect.
    if all(factor and factor >= 1.5 for factor in factors):
        return targets
    if any(factor and not min_factor <= factor < 2 for factor in factors):
        return targets
    is_unchanged = ops.constant(True)
    for axis in scaled_axes:
        dim, output_dim = x.shape[axis], targets[axis].dim
        if dims.is_proven_le(dim + 1, output_dim) or dims.is_proven_le(output_dim + 1, dim):
            return targets
        is_unchanged &= ops.eq(ops.scalar(output_dim, INT64), dim)
    return {
        axis: _AxisTarget(output_dim, ops.select(is_unchanged, 1, scale))
        if axis in scaled_axes and scale
        else _AxisTarget(output_dim, scale)
        for axis, (output_dim, scale) in targets.items()
    }


def _resolve_scales(x: Value, axes: Sequence[int], scales: Value) -> dict[int, _AxisTarget]:
    ops.unify_shapes(scales.shape, (len(axes),), "the scales and the axes")
    targets = {
        axis: _scale_dim(x.shape[axis], scale)
        for axis, scale in zip(axes, _unstack_elements(scales))
    }
    return _reset_scales_if_unchanged(x, targets, min_factor=1)


def _resolve_sizes(
    x: Value, axes: Sequence[int], sizes: Value, policy: str
) -> dict[int, _AxisTarget]:
    ops.unify_shapes(sizes.shape, (len(axes),), "the sizes and the axes")
    output_dims = dict(zip(axes, ops.sizes_of(sizes)))
    policies = {"stretch": None, "not_larger": ops.minimum, "not_smaller": ops.maximum}
    if not (select_scale := parse_choice("keep_aspect_ratio_policy", policy, policies)):
        return {axis: _AxisTarget(output_dim) for axis, output_dim in output_dims.items()}
    ratios = [
        ops.scalar(output_dim, FLOAT32) / x.shape[axis] for axis, output_dim in output_dims.items()
    ]
    scale = functools.reduce(select_scale, ratios)
    targets = {axis: _scale_dim(x.shape[axis], scale, rounding=0.5) for axis in axes}
    return _reset_scales_if_unchanged(x, targets, min_factor=0.5)


def _is_tie_sensitive(*, mode: str, grid: str, rounding: str, **_: Any) -> bool:
    """Whether ONNX Runtime may select a different nearest element than `ops.resize`."""
    return mode == "nearest" and (rounding.startswith("round") or grid == _SYMMETRIC)


def _has_integer_scale(dim: Dim, target: _AxisTarget) -> bool:
    if target.scale:
        return float(ops.constant_of(target.scale, "a scale")).is_integer()
    return dim == 0 or isinstance(dims.divide_exactly(target.dim, dim), int)


def _compute_symmetric_coordinates(dim: Dim, output_dim: Dim, scale: Value) -> Value:
    """Compute "half_pixel_symmetric" coordinates, rounded as in ONNX Runtime."""
    offset = ops.scalar(dim, FLOAT32) / 2 * (1 - ops.scalar(output_dim, FLOAT32) / (scale * dim))
    centers = (ops.iota(output_dim, FLOAT64) + 0.5) / ops.cast(scale, FLOAT64)
    return ops.cast(ops.cast(offset, FLOAT64) + centers - 0.5, FLOAT32)


def _round_near_ties(coordinates: Value) -> Value:
    midpoints = ops.floor(coordinates) + 0.5
    return ops.select(ops.abs_(coordinates - midpoints) <= _TIE_TOLERANCE, midpoints, coordinates)


def _resize(x: Value, targets: dict[int, _AxisTarget], **settings: Any) -> Value:
    """Emit `ops.resize` where it gives ONNX Runtime's result, and otherwise resize by axis."""
    all_targets = [targets.get(axis, _AxisTarget(dim)) for axis, dim in enumerate(x.shape)]
    scales = [target.scale for target in all_targets]
    if (
        not all(scale is None or scale.is_constant for scale in scales)
        or settings["grid"] in _SHIFTING_GRIDS
        or (
            _is_tie_sensitive(**settings) and not all(map(_has_integer_scale, x.shape, all_targets))
        )
    ):
        return _resize_by_axis(x, targets, **settings)
    factors = tuple(_get_factor(scale) or 1.0 for scale in scales) if any(scales) else None
    return ops.resize(x, shape=tuple(dim for dim, _ in all_targets), scales=factors, **settings)


def _resize_by_axis(
    x: Value,
    targets: dict[int, _AxisTarget],
    *,
    mode: Interpolation,
    grid: Any,
    antialias: bool = False,
    crops: dict[int, tuple[Value, Value]] | None = None,
    extrapolation_value: float = 0.0,
    **kernel: Any,
) -> Value:
    y = x if mode == "nearest" else ops.cast(x, ops.interpolation_dtype(x.dtype))
    precision = FLOAT32 if mode == "nearest" else y.dtype
    inside = ops.constant(True)
    for axis, (output_dim, explicit_scale) in targets.items():
        input_dim = x.shape[axis]
        if output_dim == input_dim and (not explicit_scale or _get_factor(explicit_scale) == 1):
            continue
        if explicit_scale:
            scale = ops.cast(explicit_scale, precision)
        else:
            scale = ops.scalar(output_dim, precision) / input_dim
        if crops:
            start, end = (ops.cast(bound, precision) for bound in crops[axis])
            coordinates = _compute_crop_coordinates(input_dim, output_dim, start, end)
        elif mode == "nearest" and grid == _SYMMETRIC:
            coordinates = _compute_symmetric_coordinates(input_dim, output_dim, scale)
        else:
            coordinates = ops.source_coordinates(input_dim, output_dim, scale, grid)
        if grid in _SHIFTING_GRIDS:  # ONNX Runtime copies an axis whose scale is 1
            coordinates = ops.select(ops.eq(scale, 1), ops.iota(output_dim, precision), coordinates)
        if crops:
            inside &= ops.along((coordinates >= 0) & (coordinates <= input_dim - 1), axis, x.rank)
        if mode == "nearest" and kernel["rounding"].startswith("round"):
            coordinates = _round_near_ties(coordinates)
        stretch = None
        if antialias and mode != "nearest":
            # Allow for `output_dim` being rounded up by a half.
            max_stretch = dims.ceildiv(2 * input_dim, dims.maximum(2 * output_dim - 1, 1))
            stretch = ops.maximum(1 / scale, 1), dims.maximum(max_stretch, 1)
        y = ops.interpolate_axis(y, axis, coordinates, mode, stretch=stretch, **kernel)
    y = ops.cast(y, x.dtype)
    return ops.select(inside, y, ops.cast(ops.scalar(extrapolation_value, FLOAT32), x.dtype))


def _compute_crop_coordinates(input_dim: Dim, output_dim: Dim, start: Value, end: Value) -> Value:
    last_index, step_count = input_dim - 1, dims.maximum(output_dim - 1, 1)
    offsets = ops.iota(output_dim, start.dtype) * (end - start) * last_index / step_count
    is_single = ops.eq(ops.scalar(output_dim, INT64), 1)
    return ops.select(is_single, 0.5 * (start + end) * last_index, start * last_index + offsets)


@converts("Resize", since=11)
def convert_resize(
    x: Value,
    roi: Value | None = None,
    scales: Value | None = None,
    sizes: Value | None = None,
    *,
    antialias: int = 0,
    axes: Ints = (),
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Value:
    resized_axes = normalize_distinct_axes(axes or range(x.rank), x.rank)
    scales, sizes = (None if v is None or v.size == 0 else v for v in (scales, sizes))
    if scales and not sizes:
        targets = _resolve_scales(x, resized_axes, scales)
    elif sizes and not scales:
        targets = _resolve_sizes(x, resized_axes, sizes, keep_aspect_ratio_policy)
    else:
        raise ShapeError("exactly one of the inputs scales and sizes must be present.")
    if antialias and mode != "nearest":  # this kernel copies each unchanged axis on its own
        for axis, target in targets.items():
            targets |= _reset_scales_if_unchanged(x, {axis: target}, min_factor=0.5)
    roundings = ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
    settings: dict[str, Any] = {
        "mode": parse_choice("mode", mode, _MODES),
        "grid": coordinate_transformation_mode,
        "rounding": check_choice("nearest_mode", nearest_mode, *roundings),
        "cubic_a": cubic_coeff_a,
        "exclude_outside": bool(exclude_outside),
        "antialias": bool(antialias),
    }
    if coordinate_transformation_mode != _CROP:
        return _resize(x, targets, **settings)
    if roi is None or roi.shape != (2 * len(resized_axes),):
        raise ShapeError(f"{_CROP} needs a roi of shape [{2 * len(resized_axes)}], but got {roi}.")
    roi_bounds = _unstack_elements(roi)
    crops = dict(zip(resized_axes, zip(roi_bounds, roi_bounds[len(resized_axes) :])))
    return _resize_by_axis(
        x, targets, crops=crops, extrapolation_value=extrapolation_value, **settings
    )


@converts("Upsample", since=9)
def convert_upsample(x: Value, scales: Value, *, mode: str = "nearest") -> Value:
    targets = _resolve_scales(x, range(x.rank), scales)
    interpolation = parse_choice("mode", mode, _MODES)
    return _resize(x, targets, mode=interpolation, grid="asymmetric", rounding="floor")


@converts("Resize")
def convert_resize_10(x: Value, scales: Value, *, mode: str = "nearest") -> Value:
    """As Upsample, but nearest mode rounds the coordinates of a downsampled axis up."""
    if mode != "nearest":
        return convert_upsample(x, scales, mode=mode)
    if scales.is_constant and (ops.constant_of(scales, "the scales") >= 1).all():
        return convert_upsample(x, scales)
    for axis, (output_dim, scale) in _resolve_scales(x, range(x.rank), scales).items():
        assert scale is not None
        coordinates = ops.iota(output_dim, FLOAT32) / scale
        coordinates = ops.select(scale < 1, ops.ceil(coordinates), coordinates)
        x = ops.interpolate_axis(x, axis, coordinates, "nearest", rounding="floor")
    return x


@converts("Upsample", since=7)
def convert_upsample_7(x: Value, *, scales: Floats, mode: str = "nearest") -> Value:
    return convert_upsample(x, ops.constant(scales, FLOAT32), mode=mode)


@converts("Upsample")
def convert_upsample_1(
    x: Value, *, height_scale: float, width_scale: float, mode: str = "nearest"
) -> Value:
    return convert_upsample_7(x, scales=(1, 1, height_scale, width_scale), mode=mode)
