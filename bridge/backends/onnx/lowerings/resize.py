"""Resizing and grid sampling."""

from typing import Any

import numpy as np

from bridge.backends.onnx.emitter import OnnxEmitter, Result
from bridge.backends.onnx.empty_axes import crop, enlarge, enlarge_empty_axes, is_never_empty
from bridge.backends.onnx.lowering_table import UP_TO_FLOAT32, lowers
from bridge.backends.onnx.records import Tensor
from bridge.common import dims, ops
from bridge.common.dims import Dim, Shape
from bridge.common.ir.dtypes import FLOAT32
from bridge.common.ir.graph import Value
from bridge.common.ir.modes import (
    Interpolation,
    NearestRounding,
    ResizeGrid,
    SamplePadding,
)
from bridge.common.ir.types import TensorType

_MIN_OPSET_BY_GRID = {
    "half_pixel": 13,
    "pytorch_half_pixel": 13,
    "align_corners": 13,
    "asymmetric": 13,
    "half_pixel_symmetric": 19,
}


@lowers(ops.resize, UP_TO_FLOAT32)
def lower_resize(
    emitter: OnnxEmitter,
    x: Value,
    *,
    shape: Shape,
    mode: Interpolation,
    grid: ResizeGrid,
    scales: tuple[float, ...] | None,
    rounding: NearestRounding,
    cubic_a: float,
    exclude_outside: bool,
    antialias: bool,
) -> Result | None:
    min_opset = _MIN_OPSET_BY_GRID.get(grid)
    if min_opset is None or emitter.opset < min_opset or (antialias and mode != "nearest"):
        return None
    ranks = {"nearest": [x.rank], "linear": [4, 5], "cubic": [4]}[mode]  # ONNX Runtime's kernels
    if x.rank not in ranks or not x.rank or (mode != "nearest" and shape[:2] != x.shape[:2]):
        return None
    attributes: dict[str, Any] = {"mode": mode, "coordinate_transformation_mode": grid}
    if mode == "nearest":
        attributes["nearest_mode"] = rounding
    elif mode == "cubic":
        attributes |= {"cubic_coeff_a": float(cubic_a), "exclude_outside": exclude_outside}
    factors = scales or tuple(map(_get_integer_ratio, shape, x.shape))
    is_integer_upscale = all(factor >= 1 and factor % 1 == 0 for factor in factors)
    if (
        mode == "nearest"
        and not is_integer_upscale
        and ("round" in rounding or "symmetric" in grid.split("_"))
    ):
        return None  # ONNX Runtime rounds near-ties differently
    if all(map(_is_exact_scale, factors, x.shape, shape)):
        return emitter.emit("Resize", x, None, ops.constant(factors, FLOAT32), **attributes)
    if scales:
        return None
    # Given `sizes`, Resize takes no empty axis that it resamples.
    axes = [axis for axis in range(x.rank) if shape[axis] != x.shape[axis]]
    target = tuple(dims.maximum(dim, 1) if axis in axes else dim for axis, dim in enumerate(shape))
    enlarged = enlarge_empty_axes(x, axes)
    result = emitter.emit("Resize", enlarged, None, None, emitter.emit_dims(target), **attributes)
    return crop(emitter.wrap_tensor(result, TensorType(x.dtype, target)), shape)


def _get_integer_ratio(output_dim: Dim, input_dim: Dim) -> float:
    ratio = 1 if output_dim == input_dim else 0 if input_dim == 0 else output_dim // input_dim
    return ratio if isinstance(ratio, int) else 0


def _is_exact_scale(scale: float, input_dim: Dim, output_dim: Dim) -> bool:
    """Whether Resize with `scale` resamples `input_dim` to exactly `output_dim`."""
    if scale <= 0 or (output_dim == input_dim and scale != 1):
        return False
    if isinstance(input_dim, int):
        return (
            output_dim
            == int(np.float32(scale) * np.float32(input_dim))
            == int(float(np.float32(scale)) * input_dim)
        )
    numerator, denominator = float(scale).as_integer_ratio()
    return denominator <= 64 and output_dim == input_dim * numerator // denominator


@lowers(ops.grid_sample, UP_TO_FLOAT32, since=16)
def lower_grid_sample(
    emitter: OnnxEmitter,
    x: Value,
    grid: Value,
    *,
    mode: Interpolation,
    padding: SamplePadding,
    align_corners: bool,
) -> Tensor | None:
    supports_3d = emitter.opset >= 20 and mode != "cubic"
    if grid.dtype != x.dtype or not (x.rank == 4 or (x.rank == 5 and supports_3d)):
        return None
    onnx_mode = mode if emitter.opset >= 20 or mode == "nearest" else f"bi{mode}"
    if not is_never_empty(x.shape[2:]):  # which GridSample rejects even if it reads nothing
        min_dim = 1 - dims.minimum(grid.size, 1)
        x = enlarge(x, (*x.shape[:2], *(dims.maximum(d, min_dim) for d in x.shape[2:])))
    return emitter.emit(
        "GridSample", x, grid, mode=onnx_mode, padding_mode=padding, align_corners=align_corners
    )
