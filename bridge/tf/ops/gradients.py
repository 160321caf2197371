"""Gradient operators, which occur in models that serve saliency maps, forces and the like."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from bridge.common import ops
from bridge.common.dims import Dim
from bridge.common.ir.dtypes import INT32, round_to_float32
from bridge.common.ir.graph import Value
from bridge.tf.ops.attributes import NHWC, Ints, Layout, read_dim_pairs
from bridge.tf.ops.convolution import Convolution
from bridge.tf.ops.pooling import find_window_maxima
from bridge.tf.ops.resize import convert_resize_bilinear, convert_resize_nearest_neighbor
from bridge.tf.ops.shape import convert_mirror_pad
from bridge.tf.ops.slicing import convert_tensor_strided_slice_update
from bridge.tf.registry import converts

_SELU_SCALE, _SELU_LIMIT = 1.0507009873554805, 1.7580993408473768


def _register_gradient(names: str, function: Callable[[Value, Value], Value]) -> None:
    converts(*names.split())(function)


# These take the function's result y, then the gradient of that.
_register_gradient("TanhGrad", lambda y, dy: dy * (1 - y * y))
_register_gradient("SigmoidGrad", lambda y, dy: dy * y * (1 - y))
_register_gradient("SqrtGrad", lambda y, dy: 0.5 * dy / y)
_register_gradient("RsqrtGrad", lambda y, dy: -0.5 * dy * y * y * y)
_register_gradient("ReciprocalGrad InvGrad", lambda y, dy: -dy * y * y)

# These take the gradient first, then the function's operand x or its result y.
_register_gradient("ReluGrad", lambda dy, x: dy * ops.cast(x > 0, dy.dtype))
_register_gradient("Relu6Grad", lambda dy, x: dy * ops.cast((x > 0) & (x < 6), dy.dtype))
_register_gradient("EluGrad", lambda dy, y: ops.select(y < 0, dy * (y + 1), dy))
_register_gradient("SeluGrad", lambda dy, y: dy * ops.select(y < 0, y + _SELU_LIMIT, _SELU_SCALE))
_register_gradient("SoftplusGrad", lambda dy, x: dy * ops.sigmoid(x))
_register_gradient("SoftsignGrad", lambda dy, x: dy / ops.square(1 + ops.abs_(x)))


@converts("LeakyReluGrad")
def convert_leaky_relu_grad(dy: Value, x: Value, *, alpha: float = round_to_float32(0.2)) -> Value:
    return ops.select(x > 0, dy, dy * alpha)


@converts("BroadcastGradientArgs", outputs=("r0", "r1"))
def convert_broadcast_gradient_args(first: Value, second: Value) -> list[Value]:
    """The axes along which each shape is broadcast. They must not depend on the input."""
    shapes = [ops.sizes_of(first), ops.sizes_of(second)]
    if shapes[0] == shapes[1]:
        return [ops.dims_to_tensor((), first.dtype)] * 2
    shapes = [(1,) * (max(map(len, shapes)) - len(shape)) + shape for shape in shapes]
    for a, b in zip(*shapes):
        if 1 not in (a, b):
            message = "a gradient is supported only where broadcast axes are fixed at 1"
            ops.assume_size(a, "==", b, message)
    ones = ([axis for axis, dim in enumerate(shape) if dim == 1] for shape in shapes)
    return [ops.dims_to_tensor(axes, first.dtype) for axes in ones]


@converts("StridedSliceGrad")
def convert_strided_slice_grad(
    shape: Value,
    *subscripts_and_dy: Value,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> Value:
    return convert_tensor_strided_slice_update(
        ops.full(ops.sizes_of(shape), 0, subscripts_and_dy[-1].dtype),
        *subscripts_and_dy,
        begin_mask=begin_mask,
        end_mask=end_mask,
        ellipsis_mask=ellipsis_mask,
        new_axis_mask=new_axis_mask,
        shrink_axis_mask=shrink_axis_mask,
    )


@converts("BiasAddGrad")
def convert_bias_add_grad(dy: Value, *, data_format: str = "NHWC") -> Value:
    channels = Layout.from_data_format(data_format).reorder(range(dy.rank))[1]
    return ops.reduce(dy, "sum", [axis for axis in range(dy.rank) if axis != channels])


@converts("MaxPoolGrad")
def convert_max_pool_grad(
    x: Value,
    y: Value,
    dy: Value,
    *,
    ksize: Ints,
    strides: Ints,
    padding: str,
    explicit_paddings: Ints = (),
    data_format: str = "NHWC",
) -> Value:
    layout = Layout.from_data_format(data_format)
    x, dy = (NHWC.from_nchw(layout.to_nchw(value)) for value in (x, dy))
    window_attributes = layout.get_window_attributes(
        4, strides, padding, explicit=explicit_paddings
    )
    indices = find_window_maxima(x, layout.get_spatial("ksize", ksize), window_attributes)
    zeros = ops.full((x.size,), 0, dy.dtype)
    dx = ops.scatter_nd(zeros, ops.expand_dims(indices, -1), dy, combine="add")
    return layout.from_nchw(NHWC.to_nchw(ops.reshape(dx, x.shape)))


@converts("AvgPoolGrad")
def convert_avg_pool_grad(
    shape: Value, dy: Value, *, ksize: Ints, strides: Ints, padding: str, data_format: str = "NHWC"
) -> Value:
    convolution, input_shape = (
        Convolution(4, data_format, strides, (1,) * 4, padding),
        ops.sizes_of(shape),
    )
    window, channels = (
        convolution.layout.get_spatial("ksize", ksize),
        convolution.layout.reorder(input_shape)[1],
    )
    ones = ops.full((*window, 1, channels), 1, dy.dtype)
    counts = convolution.convolve(ops.full((1, *input_shape[1:]), 1, dy.dtype), ones, int(channels))
    return convolution.transpose(input_shape, ones, dy / counts, int(channels))


@converts(
    "FusedBatchNormGradV3",
    outputs=(
        *("x_backprop", "scale_backprop", "offset_backprop"),
        *("reserve_space_4", "reserve_space_5"),
    ),
)
def convert_fused_batch_norm_grad_v3(
    dy: Value,
    x: Value,
    scale: Value,
    mean: Value,
    variance: Value,
    reserved: Value,
    *,
    epsilon: float = round_to_float32(1e-4),
    data_format: str = "NHWC",
    is_training: bool = True,
) -> tuple[Value, ...]:
    layout, axes, dtype = Layout.from_data_format(data_format), (0, *range(2, x.rank)), x.dtype
    dy, x = (layout.to_nchw(ops.cast(value, scale.dtype)) for value in (dy, x))
    inverse_std = ops.along(ops.rsqrt(variance + epsilon), 1, x.rank)
    normalized, dx = (x - ops.along(mean, 1, x.rank)) * inverse_std, dy
    if is_training:  # the statistics depend on x too
        dx = dy - ops.mean(dy, axes, True) - normalized * ops.mean(dy * normalized, axes, True)
    dx = layout.from_nchw(ops.cast(dx * (inverse_std * ops.along(scale, 1, x.rank)), dtype))
    unused = ops.full((0,), 0, scale.dtype)
    return dx, ops.reduce(dy * normalized, "sum", axes), ops.reduce(dy, "sum", axes), unused, unused


def _apply_adjoint(
    gradient: Value, axis: int, dim: Dim, forward: Callable[[Value], Value]
) -> Value:
    """Backpropagate through the linear map `forward`, whose matrix is its image of the identity."""
    indices = ops.iota(dim)
    matrix = forward(ops.cast(ops.eq(ops.expand_dims(indices, 1), indices), gradient.dtype))
    product = ops.matmul(ops.move_axis(gradient, axis, -1), ops.cast(matrix, gradient.dtype))
    return ops.move_axis(product, -1, axis)


def _compute_resize_gradient(
    gradient: Value, original: Sequence[Dim], resize: Callable[..., Value]
) -> Value:
    def resize_rows(count: Dim, rows: Value) -> Value:
        image = resize(ops.expand_dims(rows, (0, 2)), ops.dims_to_tensor((count, 1), INT32))
        return ops.reshape(image, (count, rows.shape[1]))

    for axis, dim in enumerate(original, 1):
        gradient = _apply_adjoint(gradient, axis, dim, partial(resize_rows, gradient.shape[axis]))
    return gradient


@converts("ResizeBilinearGrad")
def convert_resize_bilinear_grad(
    gradient: Value, images: Value, *, align_corners: bool = False, half_pixel_centers: bool = False
) -> Value:
    grid: dict[str, Any] = {
        "align_corners": align_corners,
        "half_pixel_centers": half_pixel_centers,
    }
    result = _compute_resize_gradient(
        gradient, images.shape[1:3], partial(convert_resize_bilinear, **grid)
    )
    return ops.cast(result, images.dtype)


@converts("ResizeNearestNeighborGrad")
def convert_resize_nearest_neighbor_grad(
    gradient: Value, size: Value, *, align_corners: bool = False, half_pixel_centers: bool = False
) -> Value:
    grid: dict[str, Any] = {
        "align_corners": align_corners,
        "half_pixel_centers": half_pixel_centers,
    }
    return _compute_resize_gradient(
        gradient, ops.sizes_of(size), partial(convert_resize_nearest_neighbor, **grid)
    )


@converts("MirrorPadGrad")
def convert_mirror_pad_grad(gradient: Value, paddings: Value, *, mode: str) -> Value:
    for axis, pair in enumerate(read_dim_pairs(paddings, "the paddings")):
        if pair != (0, 0):
            input_dim = gradient.shape[axis] - pair[0] - pair[1]
            ops.require(0, "<=", input_dim, "the paddings are larger than the padded tensor")
            amounts = ops.dims_to_tensor(pair, shape=(1, 2))
            sources = convert_mirror_pad(ops.iota(input_dim), amounts, mode=mode)
            rows = ops.move_axis(gradient, axis, 0)
            zeros = ops.full((input_dim, *rows.shape[1:]), 0, rows.dtype)
            summed = ops.scatter_nd(zeros, ops.expand_dims(sources, 1), rows, combine="add")
            gradient = ops.move_axis(summed, 0, axis)
    return gradient
