"""Convolution: standard, transposed and deformable, with `im2col` and `col2im`."""

from collections.abc import Sequence
from typing import Literal

from bridge.common import ops
from bridge.common.dims import Dim, Shape, product
from bridge.common.errors import ShapeError
from bridge.common.ir.graph import Value
from bridge.mxnet.ops.validation import check_parameter, require_min_rank, require_rank
from bridge.mxnet.ops.windows import Layout, apply_channels_first, expand_to_2d, expand_to_kernel
from bridge.mxnet.reader.attributes import Ints
from bridge.mxnet.registry import converts

type ChannelsFirstLayout = Literal["NCDHW", "NCHW", "NCW"]


def _get_channel_count(x: Value, kernel: Ints, layout: Layout) -> Dim:
    return require_rank(x, len(kernel) + 2).shape[(layout or "NC").index("C")]


def _make_filter_shape(first: Dim, second: Dim, kernel: Ints, layout: Layout) -> Shape:
    return (first, *kernel, second) if layout and layout[1] != "C" else (first, second, *kernel)


@converts("Convolution", "Convolution_v1", "_npx_convolution", parameters=(1, 2))
def convert_convolution(
    x: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    kernel: Ints,
    num_filter: int,
    stride: Ints = (),
    dilate: Ints = (),
    pad: Ints = (),
    num_group: int = 1,
    no_bias: bool = False,
    layout: Layout = None,
) -> Value:
    depth = _get_channel_count(x, kernel, layout) // num_group
    check_parameter(weight, _make_filter_shape(num_filter, depth, kernel, layout), x)

    def convolve(x: Value, weight: Value) -> Value:
        dilations = expand_to_kernel("dilate", dilate, kernel, 1)
        padding = tuple((amount, amount) for amount in expand_to_kernel("pad", pad, kernel, 0))
        ops.require_window_fits(x.shape[2:], kernel, dilations, padding)
        return ops.conv(
            x,
            weight,
            None if no_bias else check_parameter(bias, (num_filter,), x),
            strides=expand_to_kernel("stride", stride, kernel, 1),
            dilations=dilations,
            padding=padding,
            groups=num_group,
        )

    return apply_channels_first(layout, convolve, x, weight)


@converts("Deconvolution", "_npx_deconvolution", parameters=(1, 2))
def convert_deconvolution(
    x: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    kernel: Ints,
    num_filter: int,
    stride: Ints = (),
    dilate: Ints = (),
    pad: Ints = (),
    adj: Ints = (),
    target_shape: Ints = (),
    num_group: int = 1,
    no_bias: bool = True,
    layout: Layout = None,
) -> Value:
    channels = _get_channel_count(x, kernel, layout)
    check_parameter(
        weight, _make_filter_shape(channels, num_filter // num_group, kernel, layout), x
    )
    strides, dilations = (
        expand_to_kernel("stride", stride, kernel, 1),
        expand_to_kernel("dilate", dilate, kernel, 1),
    )

    def compute_crops(spatial: Shape) -> Sequence[tuple[Dim, Dim]]:
        if not any(target_shape):
            amounts = zip(
                expand_to_kernel("pad", pad, kernel, 0), expand_to_kernel("adj", adj, kernel, 0)
            )
            return [(amount, amount - extra) for amount, extra in amounts]
        targets = expand_to_kernel("target_shape", target_shape, kernel, 0)
        axes = zip(spatial, strides, ops.extents(kernel, dilations), targets)
        totals = [
            (dim - 1) * axis_stride + extent - target for dim, axis_stride, extent, target in axes
        ]
        for total in totals:
            ops.require(0, "<=", total, "target_shape exceeds the uncropped output")
        return [(total - total // 2, total // 2) for total in totals]

    def deconvolve(x: Value, weight: Value) -> Value:
        return ops.conv_transpose(
            x,
            weight,
            None if no_bias else check_parameter(bias, (num_filter,), x),
            strides=strides,
            dilations=dilations,
            crops=tuple(compute_crops(x.shape[2:])),
            groups=num_group,
        )

    return apply_channels_first(layout, deconvolve, x, weight)


def _apply_deformable_conv(
    x: Value,
    offsets: Value,
    mask: Value | None,
    weight: Value,
    bias: Value | None,
    shape: Ints,
    window: tuple[Ints, Ints, Ints],
    groups: tuple[int, int],
) -> Value:
    """`shape` is `(num_filter, *kernel)`, and `window` is `(stride, dilate, pad)`."""
    require_min_rank(weight, 2)
    ops.unify_shapes((weight.shape[0], *weight.shape[2:]), shape, "the weight and the attributes")
    ops.unify_dims(
        require_rank(x, 4).shape[1], weight.shape[1] * groups[0], "the channels must match"
    )
    result = ops.deform_conv(
        x,
        weight,
        offsets,
        mask,
        strides=expand_to_2d(window[0], 1),
        dilations=expand_to_2d(window[1], 1),
        padding=[(amount, amount) for amount in expand_to_2d(window[2], 0)],
        groups=groups[0],
        offset_groups=groups[1],
        sharp_edges=mask is None,
    )
    return result if bias is None else result + ops.reshape(bias, (shape[0], 1, 1))


def _resolve_bias(bias: Value | None, no_bias: bool) -> Value | None:
    if bias is None and not no_bias:
        raise ShapeError("no_bias=False needs a bias input; export the model again.")
    return None if no_bias else bias


@converts("_contrib_DeformableConvolution", "_npx_deformable_convolution", parameters=(2, 3))
def convert_deformable_convolution(
    x: Value,
    offsets: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    kernel: Ints,
    stride: Ints = (),
    dilate: Ints = (),
    pad: Ints = (),
    num_filter: int,
    num_group: int = 1,
    num_deformable_group: int = 1,
    no_bias: bool = False,
    layout: ChannelsFirstLayout | None = None,
) -> Value:
    window, groups = (stride, dilate, pad), (num_group, num_deformable_group)
    bias = _resolve_bias(bias, no_bias)
    return _apply_deformable_conv(
        x, offsets, None, weight, bias, (num_filter, *kernel), window, groups
    )


@converts(
    "_contrib_ModulatedDeformableConvolution",
    "_npx_modulated_deformable_convolution",
    parameters=(3, 4),
)
def convert_modulated_deformable_convolution(
    x: Value,
    offsets: Value,
    mask: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    kernel: Ints,
    stride: Ints = (),
    dilate: Ints = (),
    pad: Ints = (),
    num_filter: int,
    num_group: int = 1,
    num_deformable_group: int = 1,
    no_bias: bool = False,
    im2col_step: int = 64,
    layout: ChannelsFirstLayout | None = None,
) -> Value:
    window, groups = (stride, dilate, pad), (num_group, num_deformable_group)
    bias = _resolve_bias(bias, no_bias)
    return _apply_deformable_conv(
        x, offsets, mask, weight, bias, (num_filter, *kernel), window, groups
    )


@converts("im2col")
def convert_im2col(
    x: Value, *, kernel: Ints, stride: Ints = (), dilate: Ints = (), pad: Ints = ()
) -> Value:
    """Return [batch, channels * kernel size, window count]."""
    rank, ones = len(kernel), (1,) * len(kernel)
    padding = tuple((amount, amount) for amount in pad or (0,) * rank)
    windows = ops.patches(
        x, kernel, strides=stride or ones, dilations=dilate or ones, padding=padding
    )
    (batch, channels), kernel_size = x.shape[:2], product(kernel)
    count = product(windows.shape[2 : 2 + rank])
    columns = ops.swap_axes(ops.reshape(windows, (batch, channels, count, kernel_size)))
    return ops.reshape(columns, (batch, channels * kernel_size, count))


@converts("col2im")
def convert_col2im(
    columns: Value,
    *,
    output_size: Ints,
    kernel: Ints,
    stride: Ints = (),
    dilate: Ints = (),
    pad: Ints = (),
) -> Value:
    """Add each column to the pixels that `im2col` would read it from."""
    ones = (1,) * len(kernel)
    padding = tuple((amount, amount) for amount in pad or [0] * len(kernel))
    return ops.add_patches(
        require_min_rank(columns, 3),
        output_size,
        kernel,
        strides=stride or ones,
        dilations=dilate or ones,
        padding=padding,
    )
