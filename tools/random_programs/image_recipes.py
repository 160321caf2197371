"""Recipes for convolutions, pools and resizing, and for the patterns that fuse with them."""

import numpy as np

from tools.random_programs.builder import ProgramBuilder, Tensor, make_static_dim


def get_channel_axis(builder: ProgramBuilder) -> int:
    return 3 if builder.dialect.channels_last else 1


def choose_image(builder: ProgramBuilder) -> Tensor:
    axis = get_channel_axis(builder)
    image = builder.find_operand(lambda x: x.is_float and x.rank == 4 and x.get_static_dim(axis))
    if image:
        return image
    dims = [builder.choose_dim(0.4), builder.choose_dim(0.7), builder.choose_dim(0.7)]
    dims.insert(axis, make_static_dim(builder.choose(1, 2, 3, 4)))
    return builder.add_input(dims)


def choose_pair(builder: ProgramBuilder, *options: int) -> tuple[int, int]:
    first = builder.choose(*options)
    return first, first if builder.sample_bool(0.7) else builder.choose(*options)


def choose_padding(builder: ProgramBuilder, window: tuple[int, int]) -> tuple[int, ...] | str:
    if builder.sample_bool():
        return (0, 0)
    if builder.dialect.name == "tf" or (
        builder.dialect.name == "onnx" and builder.sample_bool(0.3)
    ):
        return "same"
    return tuple(extent // 2 for extent in window)


def emit_image_op(builder: ProgramBuilder, op: str, *operands: Tensor, **attributes) -> Tensor:
    return builder.emit(op, *operands, channels_last=builder.dialect.channels_last, **attributes)


def add_conv(builder: ProgramBuilder, x: Tensor | None = None) -> Tensor:
    x = x or choose_image(builder)
    channel_count = x.get_static_dim(get_channel_axis(builder))
    window, strides = choose_pair(builder, 1, 2, 3, 3), choose_pair(builder, 1, 1, 2, 3)
    padding, groups = choose_padding(builder, window), builder.choose(1, 1, channel_count)
    if groups > 1:
        strides = (strides[0], strides[0])  # as TensorFlow's depthwise kernel requires
    can_dilate = strides == (1, 1) and padding != "same" and groups == 1
    dilations = choose_pair(builder, 1, 1, 2) if can_dilate else (1, 1)
    filter_count = groups * builder.choose(1, 2) if groups > 1 else builder.choose(1, 2, 4)
    weight = builder.add_weight(filter_count, channel_count // groups, *window)
    attributes = {"strides": strides, "dilations": dilations, "padding": padding, "groups": groups}
    return emit_image_op(builder, "conv", x, weight, **attributes)


def add_conv_transpose(builder: ProgramBuilder) -> Tensor:
    x = choose_image(builder)
    channel_count = x.get_static_dim(get_channel_axis(builder))
    weight = builder.add_weight(channel_count, builder.choose(1, 2), *choose_pair(builder, 2, 3))
    return emit_image_op(builder, "conv_transpose", x, weight, strides=choose_pair(builder, 1, 2))


def add_pool(builder: ProgramBuilder, x: Tensor | None = None) -> Tensor:
    x, window = x or choose_image(builder), choose_pair(builder, 1, 2, 2, 3, 3)
    padding = choose_padding(builder, window)
    has_options = builder.dialect.name != "tf" and padding != "same"
    strides = choose_pair(builder, 1, 2, 2, 3)
    if padding == "same" and builder.dialect.name == "onnx":
        # For a stride above the window, the specification's formula gives a negative padding.
        strides = tuple(map(min, strides, window))
    return emit_image_op(
        builder,
        "pool",
        x,
        kind=builder.choose("max", "mean"),
        window=window,
        strides=strides,
        padding=padding,
        ceil_mode=has_options and builder.sample_bool(0.3),
        count_padding=has_options and builder.sample_bool(),
    )


def add_resize(builder: ProgramBuilder) -> Tensor:
    method, coordinates = builder.choose(*builder.dialect.resize_modes)
    size, scale = None, builder.choose(0.5, 0.7, 1.0, 1.2, 1.5, 2.0)
    if builder.dialect.name == "mxnet" and method == "nearest":
        scale = builder.choose(1.0, 2.0, 3.0)
    elif builder.sample_bool(0.4):
        size, scale = choose_pair(builder, 1, 3, 4, 7), None
    attributes = {"method": method, "coordinates": coordinates, "size": size, "scale": scale}
    return emit_image_op(builder, "resize", choose_image(builder), **attributes)


def add_conv_batch_norm(builder: ProgramBuilder) -> Tensor:
    """Near misses: an activation before the norm, a second use, a scale along another axis."""
    x = convolved = add_conv(builder)
    axis = get_channel_axis(builder)
    channel_count = x.get_static_dim(axis)
    if builder.sample_bool(0.2):
        x = builder.emit("relu", x)
    if builder.sample_bool(0.4):
        scaled_axis = builder.choose(axis, axis, 2, 3)
        shape = [x.get_static_dim(scaled_axis) or 1, *[1] * (3 - scaled_axis)]
        x = builder.emit(builder.choose("mul", "add", "sub"), x, builder.add_weight(*shape))
    parameters = [builder.add_weight(channel_count) for _ in range(3)]
    variance = builder.add_constant(np.abs(builder.sample_array([channel_count])) + 0.25)
    epsilon = builder.choose(1e-3, 0.1)
    x = builder.emit("batch_norm", x, *parameters, variance, axis=axis, epsilon=epsilon)
    if builder.sample_bool(0.3):
        x = builder.emit("add", x, convolved)
    return builder.emit("relu", x) if builder.sample_bool() else x


def add_padded_window(builder: ProgramBuilder) -> Tensor:
    """Padding folds into a window only for some modes, values and kinds of window."""
    amounts = [(0, 0), choose_pair(builder, 0, 1, 1, 2), choose_pair(builder, 0, 1, 1, 2)]
    amounts.insert(get_channel_axis(builder), (0, 0))
    mode, value = builder.choose("constant", "constant", "reflect"), builder.choose(0, 0, 0, -1)
    x = builder.emit("pad", choose_image(builder), amounts=tuple(amounts), mode=mode, value=value)
    return builder.choose(add_pool, add_pool, add_conv)(builder, x)


RECIPES = {
    add_conv: 3,
    add_conv_transpose: 1,
    add_pool: 4,
    add_resize: 3,
    add_conv_batch_norm: 2,
    add_padded_window: 2,
}
