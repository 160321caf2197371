"""Convolution and its variants, Col2Im, and the window attributes that pooling shares."""

from typing import Any

from bridge.common import dims, ops
from bridge.common.dims import Shape, product
from bridge.common.errors import ShapeError
from bridge.common.ir.graph import Value
from bridge.onnx.ops.elementwise import upcast
from bridge.onnx.ops.operands import Ints
from bridge.onnx.ops.validation import check_entry_count, check_rank
from bridge.onnx.registry import check_choice, converts, parse_choice

_AUTO_PAD = {
    "": None,
    "NOTSET": None,
    "VALID": None,
    "SAME_UPPER": "same_upper",
    "SAME_LOWER": "same_lower",
}
_DISPUTED_SHIFT = (
    "ONNX Runtime and the specification disagree on auto_pad=SAME_* with a stride this much "
    "larger than the window; export with explicit pads"
)


def get_window_settings(
    x: Value, strides: Ints, dilations: Ints, pads: Ints, auto_pad: str = "NOTSET"
) -> dict[str, Any]:
    """Convert the strides, dilations and padding of a window to IR attributes."""
    rank = x.rank - 2
    pads = pads if pads and auto_pad != "VALID" else (0, 0) * rank
    if len(pads) != 2 * rank:
        raise ShapeError(f"pads has {len(pads)} entries, but {x} needs {2 * rank}.")
    return {
        "strides": strides or (1,) * rank,
        "dilations": dilations or (1,) * rank,
        "padding": parse_choice("auto_pad", auto_pad, _AUTO_PAD) or tuple(zip(pads, pads[rank:])),
    }


def check_kernel_shape(weight: Value, kernel_shape: Ints) -> None:
    if kernel_shape:
        ops.unify_shapes(weight.shape[2:], kernel_shape, "the weight's kernel and kernel_shape")


def assume_no_negative_padding(
    x: Value, window: Shape, settings: dict[str, Any], max_remainder: int
) -> None:
    """Reject a SAME window that ONNX Runtime shifts by a negative padding.

    It does so when more than `max_remainder` elements follow the last window, or one more than
    that under SAME_LOWER.
    """
    max_remainder += settings["padding"] == "same_lower"
    extents = ops.extents(window, settings["dilations"])
    for dim, extent, stride in zip(x.shape[2:], extents, settings["strides"]):
        if not dims.is_proven_le(stride - extent, max_remainder):
            remainder = dim - ((dims.ceildiv(dim, stride) - 1) * stride + extent)
            ops.assume_size(remainder, "<=", max_remainder, _DISPUTED_SHIFT)


def require_nonempty_axes(shape: Shape) -> None:
    for dim in shape:
        ops.require(1, "<=", dim, "a spatial axis must not be empty")


def get_conv_settings(
    x: Value, weight: Value, strides: Ints, dilations: Ints, pads: Ints, auto_pad: str
) -> dict[str, Any]:
    """Call `get_window_settings`, and check that the convolution's result is not empty."""
    settings, window = get_window_settings(x, strides, dilations, pads, auto_pad), weight.shape[2:]
    if not len(window) == len(settings["dilations"]) == x.rank - 2:
        return settings  # the operation reports the mismatch
    if isinstance(settings["padding"], str):
        require_nonempty_axes(x.shape[2:])
        assume_no_negative_padding(x, window, settings, max_remainder=2)
    ops.require_window_fits(x.shape[2:], window, settings["dilations"], settings["padding"])
    return settings


@converts("Conv")
def convert_conv(
    x: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    check_kernel_shape(weight, kernel_shape)
    settings = get_conv_settings(x, weight, strides, dilations, pads, auto_pad)
    return ops.conv(x, weight, bias, groups=group, **settings)


@converts("ConvTranspose")
def convert_conv_transpose(
    x: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    output_padding: Ints = (),
    output_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    check_kernel_shape(weight, kernel_shape)
    settings = get_window_settings(x, strides, dilations, pads, auto_pad)
    padding, spatial_shape = settings.pop("padding"), x.shape[2:]
    extents = ops.extents(weight.shape[2:], settings["dilations"])
    output_pads = output_padding or (0,) * len(spatial_shape)
    check_entry_count("output_padding", output_pads, len(spatial_shape))
    check_entry_count("strides", settings["strides"], len(spatial_shape))
    crops = []
    for axis, (dim, stride, extent, output_pad) in enumerate(
        zip(spatial_shape, settings["strides"], extents, output_pads, strict=True)
    ):
        if output_shape or isinstance(padding, str):
            output_dim = output_shape[axis - len(spatial_shape)] if output_shape else dim * stride
            excess = (dim - 1) * stride + extent + output_pad - output_dim
            if not output_shape:  # ONNX Runtime's SAME only crops, also where the stride is larger
                excess = dims.maximum(excess, 0)
            before = (dims.maximum(excess, 0) + (padding != "same_upper")) // 2
            after = excess - before
        else:
            before, after = padding[axis]
        crops.append((before, after - output_pad))
    if output_shape or any(output_pads):
        require_nonempty_axes(spatial_shape)
    y = ops.conv_transpose(x, weight, bias, crops=tuple(crops), groups=group, **settings)
    require_nonempty_axes(y.shape[2:])
    return y


@converts("DeformConv")
def convert_deform_conv(
    x: Value,
    weight: Value,
    offsets: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    *,
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    offset_group: int = 1,
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    check_kernel_shape(weight, kernel_shape)
    settings = get_conv_settings(x, weight, strides, dilations, pads, "NOTSET")
    y = ops.deform_conv(
        x, weight, offsets, mask, groups=group, offset_groups=offset_group, **settings
    )
    return y + ops.along(bias, 1, y.rank) if bias else y


@converts("CausalConvWithState")
def convert_causal_conv(
    x: Value,
    weight: Value,
    bias: Value | None = None,
    past: Value | None = None,
    *,
    activation: str = "none",
    dilation: int = 1,
) -> tuple[Value, Value]:
    check_rank("x", x, 3)
    batch, channels, length = x.shape
    state_length = (weight.shape[2] - 1) * dilation
    past = past or ops.full((batch, channels, state_length), 0, x.dtype)
    ops.unify_dims(
        past.shape[2], state_length, "the past state's length must be (kernel - 1) * dilation"
    )
    samples = ops.concat([past, x], 2)
    state = ops.narrow(samples, 2, length, state_length)
    # One sample of padding lets a window fit even if the input is empty.
    end_padding = 0 if dims.is_proven_le(1, length) else 1
    samples, weight = upcast(samples), upcast(weight)
    bias, groups = bias and upcast(bias), int(weight.shape[0])
    y = ops.conv(
        samples, weight, bias, dilations=[dilation], padding=[(0, end_padding)], groups=groups
    )
    y = ops.narrow(y, 2, 0, length)
    if check_choice("activation", activation, "none", "silu", "swish") != "none":
        y = ops.silu(y)
    return ops.cast(y, x.dtype), state


def build_pixel_indices(spatial_shape: Shape, column_major: bool = False) -> Value:
    """Return the flat index of each pixel of an image, as [1, 1, *spatial_shape]."""
    indices = ops.reshape(
        ops.iota(product(spatial_shape)), spatial_shape[::-1] if column_major else spatial_shape
    )
    return ops.expand_dims(ops.transpose(indices) if column_major else indices, (0, 1))


@converts("Col2Im")
def convert_col2im(
    columns: Value,
    image_shape: Value,
    block_shape: Value,
    *,
    dilations: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    spatial_shape, window = ops.sizes_of(image_shape), ops.ints_of(block_shape, "block_shape")
    settings = get_window_settings(build_pixel_indices(spatial_shape), strides, dilations, pads)
    ops.require_window_fits(spatial_shape, window, settings["dilations"], settings["padding"])
    return ops.add_patches(columns, spatial_shape, window, **settings)
