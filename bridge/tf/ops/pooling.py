"""Pooling, patch extraction and morphological dilation."""

import math
from collections.abc import Callable
from typing import Any

from bridge.common import dims, ops
from bridge.common.ir import dtypes
from bridge.common.ir.dtypes import INT64, DType
from bridge.common.ir.graph import Value
from bridge.tf.ops.attributes import NHWC, Ints, Layout, expect_rank, pad_for_empty_result
from bridge.tf.registry import converts
from bridge.tf.translator.non_finite import assume_no_nan, replace_nan


def _apply_pooling(
    pool: Callable[..., Value],
    x: Value,
    ksize: Ints,
    strides: Ints,
    padding: str,
    data_format: str,
    explicit: Ints = (),
) -> Value:
    layout = Layout.from_data_format(data_format)
    window_attributes = layout.get_window_attributes(
        expect_rank(x, len(ksize)).rank, strides, padding, explicit=explicit
    )
    window = layout.get_spatial("ksize", ksize)
    x = pad_for_empty_result(layout.to_nchw(x), window, **window_attributes)
    return layout.from_nchw(pool(x, window=window, **window_attributes))


def _apply_max_pool_skipping_nan(x: Value, **attributes: Any) -> Value:
    return ops.max_pool(replace_nan(x, "max"), **attributes)


def _is_channel_pooling(ksize: Ints, strides: Ints, data_format: str) -> bool:
    return data_format == "NHWC" and ksize == strides and ksize[:-1] == (1, 1, 1) and ksize[3] > 1


def apply_max_pool(
    x: Value, ksize: Ints, strides: Ints, padding: str, data_format: str, explicit: Ints
) -> Value:
    """Max pooling of an input with no NaN, in space or over the channels."""
    if _is_channel_pooling(ksize, strides, data_format):
        groups = ops.reshape(x, (*x.shape[:3], x.shape[3] // ksize[3], ksize[3]))
        return ops.reduce(groups, "max", 4)
    return _apply_pooling(ops.max_pool, x, ksize, strides, padding, data_format, explicit)


@converts("MaxPool")
def convert_max_pool(
    x: Value,
    *,
    ksize: Ints,
    strides: Ints,
    padding: str,
    explicit_paddings: Ints = (),
    data_format: str = "NHWC",
) -> Value:
    if _is_channel_pooling(ksize, strides, data_format):
        assume_no_nan(x, "max pooling over channels")
        return apply_max_pool(x, ksize, strides, padding, data_format, explicit_paddings)
    return _apply_pooling(
        _apply_max_pool_skipping_nan, x, ksize, strides, padding, data_format, explicit_paddings
    )


@converts("MaxPoolV2")
def convert_max_pool_v2(
    x: Value, ksize: Value, strides: Value, *, padding: str, data_format: str = "NHWC"
) -> Value:
    window, stride_values = ops.ints_of(ksize, "the window"), ops.ints_of(strides, "the strides")
    return convert_max_pool(
        x, ksize=window, strides=stride_values, padding=padding, data_format=data_format
    )


def _register_pooling(name: str, pool: Callable[..., Value], default_format: str) -> None:
    @converts(name)
    def convert(
        x: Value, *, ksize: Ints, strides: Ints, padding: str, data_format: str = default_format
    ) -> Value:
        return _apply_pooling(pool, x, ksize, strides, padding, data_format)


_register_pooling("MaxPool3D", _apply_max_pool_skipping_nan, "NDHWC")
_register_pooling("AvgPool", ops.average_pool, "NHWC")
_register_pooling("AvgPool3D", ops.average_pool, "NDHWC")


def _extract_windows(
    x: Value, window: Ints, window_attributes: dict[str, Any], fill: float
) -> Value:
    """Return the windows of NHWC `x` as [batch, *spatial, window elements, channels]."""
    x = pad_for_empty_result(NHWC.to_nchw(x), window, **window_attributes)
    patches = ops.patches(x, window, **window_attributes, fill=fill)
    return NHWC.from_nchw(ops.reshape(patches, (*patches.shape[: x.rank], math.prod(window))))


def find_window_maxima(x: Value, window: Ints, window_attributes: dict[str, Any]) -> Value:
    """Return the flat index into NHWC `x` of each window's first maximum.

    The kernel starts from a window's first element, so NaN is the maximum only in that position.
    """
    no_index, lowest = 2**62, ops.identity_of("max", x.dtype)
    indices = _extract_windows(
        ops.reshape(ops.iota(x.size), x.shape), window, window_attributes, no_index
    )
    elements = _extract_windows(x, window, window_attributes, lowest)
    if dtypes.is_float(x.dtype):
        is_first = ops.eq(indices, ops.reduce(indices, "min", 3, keepdims=True))
        infinity = ops.scalar(math.inf, x.dtype)
        elements = ops.select(
            ops.is_nan(elements), ops.select(is_first, infinity, lowest), elements
        )
    is_smaller = elements < ops.reduce(elements, "max", 3, keepdims=True)
    return ops.reduce(ops.select(is_smaller, no_index, indices), "min", 3)


@converts("MaxPoolWithArgmax", outputs=("output", "argmax"))
def convert_max_pool_with_argmax(
    x: Value,
    *,
    ksize: Ints,
    strides: Ints,
    padding: str,
    Targmax: DType = INT64,
    include_batch_in_index: bool = False,
) -> tuple[Value, Value]:
    for dim in expect_rank(x, 4).shape:
        ops.require(1, "<=", dim, "the input of MaxPoolWithArgmax must not be empty")
    window_attributes = NHWC.get_window_attributes(4, strides, padding)
    indices = find_window_maxima(x, NHWC.get_spatial("ksize", ksize), window_attributes)
    maxima = ops.gather(ops.reshape(x, (x.size,)), indices)
    if not include_batch_in_index:
        indices -= ops.along(ops.iota(x.shape[0]) * dims.product(x.shape[1:]), 0, 4)
    return maxima, ops.cast(indices, Targmax)


@converts("ExtractImagePatches")
def convert_extract_image_patches(
    x: Value, *, ksizes: Ints, strides: Ints, rates: Ints, padding: str
) -> Value:
    window_attributes = NHWC.get_window_attributes(x.rank, strides, padding, rates=rates)
    windows = _extract_windows(x, NHWC.get_spatial("ksizes", ksizes), window_attributes, 0)
    return ops.reshape(windows, (*windows.shape[:-2], dims.product(windows.shape[-2:])))


@converts("ExtractVolumePatches")
def convert_extract_volume_patches(x: Value, *, ksizes: Ints, strides: Ints, padding: str) -> Value:
    return convert_extract_image_patches(
        x, ksizes=ksizes, strides=strides, rates=(), padding=padding
    )


@converts("Dilation2D")
def convert_dilation_2d(
    x: Value, filters: Value, *, strides: Ints, rates: Ints, padding: str
) -> Value:
    """The maximum of input plus filter over each window, ignoring padding and NaN."""
    height, width, channels = map(int, expect_rank(filters, 3, "the filter").shape)
    window, window_attributes = (
        (height, width),
        NHWC.get_window_attributes(4, strides, padding, rates=rates),
    )
    sums = _extract_windows(x, window, window_attributes, 0) + ops.reshape(
        filters, (height * width, channels)
    )
    is_inside = (
        _extract_windows(ops.full((1, *x.shape[1:3], 1), 1, INT64), window, window_attributes, 0)
        > 0
    )
    lowest = dtypes.get_numeric_info(x.dtype).min
    return ops.reduce(ops.select(is_inside & (sums > lowest), sums, lowest), "max", 3)
