"""Convolutions. Filters are [*window, channels / groups, filters]."""

from typing import Any

from bridge.common import dims, ops
from bridge.common.dims import Dim, Shape
from bridge.common.errors import ShapeError
from bridge.common.ir.graph import Value
from bridge.common.ir.types import replace_dim
from bridge.tf.ops.attributes import (
    Ints,
    Layout,
    expect_rank,
    get_empty_result_padding,
    pad_for_empty_result,
)
from bridge.tf.registry import converts


class Convolution:
    """The window attributes of a convolution over a tensor of rank `rank`."""

    def __init__(
        self,
        rank: int,
        data_format: str,
        strides: Ints,
        dilations: Ints,
        padding: str,
        explicit_paddings: Ints = (),
    ) -> None:
        self.rank, self.layout = rank, Layout.from_data_format(data_format)
        self.strides = self.layout.get_spatial("strides", strides)
        self.dilations = self.layout.get_spatial("dilations", dilations)
        self.padding = self.layout.get_padding(padding, rank, explicit_paddings)

    def _get_attributes(self) -> dict[str, Any]:
        return {"strides": self.strides, "dilations": self.dilations, "padding": self.padding}

    def _to_weight(self, filters: Value) -> Value:
        expect_rank(filters, self.rank, "the filter")
        return ops.transpose(filters, (self.rank - 1, self.rank - 2, *range(self.rank - 2)))

    def convolve(self, x: Value, filters: Value, groups: int = 0) -> Value:
        x, weight = self.layout.to_nchw(expect_rank(x, self.rank)), self._to_weight(filters)
        x = pad_for_empty_result(x, weight.shape[2:], **self._get_attributes())
        y = ops.conv(
            x,
            weight,
            strides=self.strides,
            dilations=self.dilations,
            padding=self.padding,
            groups=groups or _infer_group_count(x.shape[1], weight),
        )
        return self.layout.from_nchw(y)

    def convolve_depthwise(self, x: Value, filters: Value) -> Value:
        """Depthwise convolution, with `filters` of shape [*window, channels, multiplier]."""
        axis = self.layout.reorder(range(expect_rank(x, self.rank).rank))[1]
        channels = ops.unify_dims(x.shape[axis], filters.shape[-2], "the channels differ")
        x = ops.reshape(x, replace_dim(x.shape, axis, channels))
        return self.convolve(x, _to_grouped_filter(filters))

    def transpose(self, shape: Shape, filters: Value, y: Value, groups: int = 0) -> Value:
        """The gradient of `convolve` for an input of `shape`, given the result's gradient `y`."""
        y, weight = self.layout.to_nchw(expect_rank(y, self.rank)), self._to_weight(filters)
        if len(shape) == self.rank - 2:  # only the spatial dimensions are given
            batch, channels, spatial = y.shape[0], weight.shape[1], shape
        else:
            batch, channels, *rest = self.layout.reorder(shape)
            spatial = tuple(rest)
        groups, window = groups or _infer_group_count(channels, weight), weight.shape[2:]
        pairs = ops.explicit_padding(self.padding, spatial, window, self.strides, self.dilations)
        forward = ops.Conv(**self._get_attributes(), groups=groups)
        amounts = get_empty_result_padding(spatial, window, **self._get_attributes())
        extended = tuple(dim + amount for dim, amount in zip(spatial, amounts))
        ops.unify_shapes(
            (*y.shape, channels),
            (
                batch,
                weight.shape[0],
                *forward.infer_spatial_dims(extended, window),
                weight.shape[1] * groups,
            ),
            "the shape of out_backprop and the shape that input_sizes implies",
        )
        crops = [
            (before, (count - 1) * stride + effective_size - before - dim)
            for dim, count, stride, effective_size, (before, _) in zip(
                spatial, y.shape[2:], self.strides, ops.extents(window, self.dilations), pairs
            )
        ]
        x = ops.conv_transpose(
            y,
            weight,
            strides=self.strides,
            dilations=self.dilations,
            crops=tuple(crops),
            groups=groups,
        )
        return self.layout.from_nchw(x)


def _infer_group_count(channels: Dim, weight: Value) -> int:
    """Return the group count. With a dynamic channel count it is 1, checked at run time."""
    groups = dims.divide_exactly(channels, weight.shape[1])
    return groups if isinstance(groups, int) else 1


def _to_grouped_filter(filters: Value) -> Value:
    """Reshape a depthwise [*window, channels, multiplier] filter for a grouped convolution."""
    return ops.reshape(filters, (*filters.shape[:-2], 1, dims.product(filters.shape[-2:])))


def _register_conv_2d(name: str, *, depthwise: bool) -> None:
    @converts(name)
    def convert(
        x: Value,
        filters: Value,
        *,
        strides: Ints,
        padding: str,
        explicit_paddings: Ints = (),
        data_format: str = "NHWC",
        dilations: Ints = (1, 1, 1, 1),
    ) -> Value:
        convolution = Convolution(4, data_format, strides, dilations, padding, explicit_paddings)
        return (
            convolution.convolve_depthwise(x, filters)
            if depthwise
            else convolution.convolve(x, filters)
        )


def _register_conv_2d_transpose(
    name: str, *, depthwise: bool = False, takes_input_tensor: bool = False
) -> None:
    @converts(name)
    def convert(
        result: Value,
        filters: Value,
        y: Value,
        *,
        strides: Ints,
        padding: str,
        explicit_paddings: Ints = (),
        data_format: str = "NHWC",
        dilations: Ints = (1, 1, 1, 1),
    ) -> Value:
        convolution = Convolution(4, data_format, strides, dilations, padding, explicit_paddings)
        shape = result.shape if takes_input_tensor else ops.sizes_of(result)
        if depthwise:
            return convolution.transpose(
                shape, _to_grouped_filter(filters), y, int(filters.shape[2])
            )
        return convolution.transpose(shape, filters, y)


_register_conv_2d("Conv2D", depthwise=False)
_register_conv_2d("DepthwiseConv2dNative", depthwise=True)
_register_conv_2d_transpose("Conv2DBackpropInput")
_register_conv_2d_transpose("Conv2DBackpropInputV2", takes_input_tensor=True)
_register_conv_2d_transpose("DepthwiseConv2dNativeBackpropInput", depthwise=True)


@converts("Conv3D")
def convert_conv_3d(
    x: Value,
    filters: Value,
    *,
    strides: Ints,
    padding: str,
    data_format: str = "NDHWC",
    dilations: Ints = (1, 1, 1, 1, 1),
) -> Value:
    return Convolution(5, data_format, strides, dilations, padding).convolve(x, filters)


@converts("Conv3DBackpropInputV2")
def convert_conv_3d_backprop_input_v2(
    shape: Value,
    filters: Value,
    y: Value,
    *,
    strides: Ints,
    padding: str,
    data_format: str = "NDHWC",
    dilations: Ints = (1, 1, 1, 1, 1),
) -> Value:
    convolution = Convolution(5, data_format, strides, dilations, padding)
    return convolution.transpose(ops.sizes_of(shape), filters, y)


@converts("Conv")
def convert_conv(
    x: Value,
    filters: Value,
    *,
    strides: Ints,
    padding: str,
    explicit_paddings: Ints = (),
    data_format: str = "CHANNELS_LAST",
    dilations: Ints = (),
    batch_dims: int = 1,
    groups: int = 1,
) -> Value:
    """Any number of spatial and batch axes. The channels and the filter imply `groups`."""
    rank, batch = filters.rank, x.shape[:batch_dims]
    if x.rank != rank - 1 + batch_dims:
        raise ShapeError(
            f"the filter {filters} does not match input {x} with batch_dims={batch_dims}."
        )
    for dim in x.shape:  # the kernel's result for an empty input does not have the inferred shape
        ops.assume_size(1, "<=", dim, "an empty input to the Conv operator is not supported")
    convolution = Convolution(
        rank, data_format, strides, dilations or (1,) * rank, padding, explicit_paddings
    )
    y = convolution.convolve(ops.reshape(x, (dims.product(batch), *x.shape[batch_dims:])), filters)
    return ops.reshape(y, (*batch, *y.shape[1:]))
