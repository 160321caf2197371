"""Grid sampling. Coordinates are normalized to [-1, 1] and ordered last axis first."""

from bridge.common import dims, ops
from bridge.common.dims import product
from bridge.common.ir import dtypes
from bridge.common.ir.graph import Value
from bridge.onnx.registry import check_choice, converts


@converts("GridSample")
def convert_grid_sample(
    x: Value,
    grid: Value,
    *,
    align_corners: int = 0,
    mode: str = "linear",
    padding_mode: str = "zeros",
) -> Value:
    """Opset 16 calls the modes bilinear and bicubic."""
    return ops.grid_sample(
        x,
        grid,
        mode=check_choice("mode", mode.removeprefix("bi"), "nearest", "linear", "cubic"),
        padding=check_choice("padding_mode", padding_mode, "zeros", "border", "reflection"),
        align_corners=bool(align_corners),
    )


@converts("AffineGrid")
def convert_affine_grid(theta: Value, shape: Value, *, align_corners: int = 0) -> Value:
    batch, _, *spatial_shape = ops.sizes_of(shape)
    rank, compute_dtype = len(spatial_shape), dtypes.get_compute_dtype(theta.dtype)
    ops.unify_shapes(theta.shape, (batch, rank, rank + 1), "theta and [batch, rank, rank + 1]")
    coordinates = []
    for axis, dim in enumerate(spatial_shape):
        index = ops.cast(ops.coordinates(spatial_shape, axis), compute_dtype)
        if align_corners:  # on an axis of dimension 1, ONNX Runtime takes the last corner
            fraction = (index + dims.indicator_le(dim, 1)) / dims.maximum(dim - 1, 1)
        else:
            fraction = (index + 0.5) / dim
        coordinates.append(2 * fraction - 1)
    points = ops.stack([*coordinates[::-1], ops.full(spatial_shape, 1, compute_dtype)], -1)
    transformed = ops.reshape(points, (product(spatial_shape), rank + 1)) @ ops.swap_axes(
        ops.cast(theta, compute_dtype)
    )
    return ops.cast(ops.reshape(transformed, (theta.shape[0], *spatial_shape, rank)), theta.dtype)
