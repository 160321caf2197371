"""Writes a program as a frozen TensorFlow graph, and runs it in a session without Grappler."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import tensorflow as tf

from tools.random_programs.adapters import SourceRejectionError, UndefinedResultError
from tools.random_programs.program import Dialect, Program, Region, Statement

DIALECT = Dialect(
    "tf",
    unsupported_ops=frozenset({"round_away", "layer_norm"}),
    index_modes=("strict",),
    resize_modes=tuple(
        (method, coordinates)
        for method in ("nearest", "linear")
        for coordinates in ("half_pixel", "asymmetric", "align_corners")
    ),
    channels_last=True,
)

v1 = tf.compat.v1

# Operators whose operands and attributes match those of a TensorFlow function.
_FUNCTIONS: dict[str, Callable[..., tf.Tensor]] = {
    **{op: getattr(tf.math, op) for op in ("abs", "sign", "floor", "ceil", "square", "sqrt")},
    **{op: getattr(tf.math, op) for op in ("rsqrt", "exp", "log", "sin", "cos", "tanh", "erf")},
    **{op: getattr(tf.math, op) for op in ("sigmoid", "softplus", "reciprocal", "add", "less")},
    **{op: getattr(tf.math, op) for op in ("maximum", "minimum", "greater_equal", "equal")},
    **{op: getattr(tf.math, op) for op in ("logical_not", "logical_and", "logical_or", "cumsum")},
    **{op: getattr(tf.math, op) for op in ("argmax", "argmin", "squared_difference")},
    **{op: getattr(tf.nn, op) for op in ("relu", "elu", "leaky_relu", "softmax", "log_softmax")},
    **{op: getattr(tf, op) for op in ("constant", "cast", "where", "transpose", "expand_dims")},
    **{op: getattr(tf, op) for op in ("squeeze", "one_hot", "matmul")},
    "neg": tf.negative,
    "round_even": tf.round,
    "sub": tf.subtract,
    "mul": tf.multiply,
    "div": tf.realdiv,
    "floor_div": tf.math.floordiv,
    "floor_mod": tf.math.floormod,
    "trunc_div": tf.truncatediv,
    "trunc_mod": tf.truncatemod,
    "pow": lambda x, exponent: tf.pow(x, float(exponent)),
    "clip": lambda x, low, high: tf.clip_by_value(x, float(low), float(high)),
    "reduce": lambda x, kind, axes, keepdims: getattr(tf, f"reduce_{kind}")(x, axes, keepdims),
    "top_k_values": lambda x, k: tf.math.top_k(x, k).values,
    "top_k_indices": lambda x, k: tf.math.top_k(x, k).indices,
    "reshape_like": lambda x, like: tf.reshape(x, tf.shape(like)),
    "broadcast_like": lambda x, like: tf.broadcast_to(x, tf.shape(like)),
    "concat": lambda *operands, axis: tf.concat(operands, axis),
    "stack": lambda *operands, axis: tf.stack(operands, axis),
    "tile": lambda x, repeats: tf.tile(x, repeats),
    "reverse": lambda x, axis: tf.reverse(x, [axis]),
    "split": lambda x, axis, count, index: tf.split(x, count, axis)[index],
    "pad": lambda x, amounts, mode, value: tf.pad(x, amounts, mode.upper(), value),
    "lower_triangle": lambda x: tf.linalg.band_part(x, -1, 0),
    "dimension": lambda x, axis: tf.shape(x)[axis : axis + 1],
    "arange_like": lambda x, axis: tf.range(tf.shape(x)[axis]),
    "gather": lambda x, indices, axis, mode: tf.gather(x, indices, axis=axis),
    "pick": lambda x, indices, mode: tf.gather(x, indices, batch_dims=x.shape.rank - 1),
    "compress": lambda x, mask, axis: tf.boolean_mask(x, mask, axis),
    "dense": lambda x, weight, bias: tf.nn.bias_add(tf.tensordot(x, weight, 1), bias),
}


def _register(function: Callable[..., tf.Tensor]) -> Callable[..., tf.Tensor]:
    _FUNCTIONS[function.__name__.removeprefix("emit_")] = function
    return function


@_register
def emit_slice(x, axis, start, stop, step):
    return x[(slice(None),) * axis + (slice(start, stop, step),)]


@_register
def emit_slice_like(x, like, axis):
    sizes = [tf.shape(like)[axis] if index == axis else -1 for index in range(x.shape.rank)]
    return tf.slice(x, [0] * x.shape.rank, sizes)


@_register
def emit_slice_fraction(x, axis, fraction):
    stop = tf.cast(tf.cast(tf.shape(x)[axis], tf.float32) * fraction, tf.int32)
    return emit_slice(x, axis, None, stop, 1)


@_register
def emit_merge_axes(x, axis):
    dims = tf.unstack(tf.shape(x))
    return tf.reshape(x, [*dims[:axis], dims[axis] * dims[axis + 1], *dims[axis + 2 :]])


@_register
def emit_split_axis(x, axis, factor):
    dims = tf.unstack(tf.shape(x))
    return tf.reshape(x, [*dims[:axis], dims[axis] // factor, factor, *dims[axis + 1 :]])


@_register
def emit_pad_to_multiple(x, axis, multiple, value):
    amounts = [[0, 0] for _ in range(x.shape.rank)]
    amounts[axis][1] = -tf.shape(x)[axis] % multiple
    return tf.pad(x, amounts, constant_values=value)


@_register
def emit_scatter(x, indices, updates, combine, mode):
    return getattr(tf, f"tensor_scatter_nd_{combine}")(x, indices[:, None], updates)


@_register
def emit_conv(x, weight, strides, dilations, padding, groups, channels_last):
    kernel = tf.get_static_value(weight).transpose(2, 3, 1, 0)
    padding = "SAME" if padding == "same" else "VALID"
    if groups == 1:
        return tf.nn.conv2d(x, kernel, strides, padding, dilations=dilations)
    kernel = kernel.reshape(*kernel.shape[:2], groups, -1)
    return tf.nn.depthwise_conv2d(x, kernel, [1, *strides, 1], padding)


@_register
def emit_conv_transpose(x, weight, strides, channels_last):
    kernel, dims = tf.get_static_value(weight).transpose(2, 3, 1, 0), tf.unstack(tf.shape(x))
    spatial = [(n - 1) * s + k for n, s, k in zip(dims[1:3], strides, kernel.shape)]
    return tf.nn.conv2d_transpose(x, kernel, [dims[0], *spatial, kernel.shape[2]], strides, "VALID")


@_register
def emit_pool(x, kind, window, strides, padding, ceil_mode, count_padding, channels_last):
    pool = tf.nn.max_pool2d if kind == "max" else tf.nn.avg_pool2d
    return pool(x, window, strides, "SAME" if padding == "same" else "VALID")


@_register
def emit_resize(x, method, coordinates, size, scale, channels_last):
    resize = v1.image.resize_bilinear if method == "linear" else v1.image.resize_nearest_neighbor
    return resize(
        x,
        size or tf.cast(tf.cast(tf.shape(x)[1:3], tf.float32) * scale, tf.int32),
        align_corners=coordinates == "align_corners",
        half_pixel_centers=coordinates == "half_pixel",
    )


@_register
def emit_batch_norm(x, scale, bias, mean, variance, axis, epsilon):
    return v1.nn.fused_batch_norm(x, scale, bias, mean, variance, epsilon, is_training=False)[0]


def _emit_region(region: Region, scope: dict[str, Any], *arguments: tf.Tensor) -> list[tf.Tensor]:
    scope = scope | dict(zip(region.parameters, arguments))
    for statement in region.statements:
        operands = [scope[name] for name in statement.operands]
        if statement.regions:
            scope[statement.name] = _emit_control_flow(statement, scope, *operands)
        else:
            scope[statement.name] = _FUNCTIONS[statement.op](*operands, **statement.attributes)
    return [scope[name] for name in region.results]


def _emit_control_flow(
    statement: Statement, scope: dict[str, Any], control: tf.Tensor, initial: Any = None
) -> tf.Tensor:
    def emit_body(*arguments: tf.Tensor, index: int = 0) -> tf.Tensor:
        return _emit_region(statement.regions[index], scope, *arguments)[0]

    if statement.op == "if":
        return tf.cond(control[0], emit_body, lambda: emit_body(index=1))
    if statement.op == "scan":
        scan = tf.scan if statement.attributes["stacked"] else tf.foldl
        return scan(
            lambda state, row: tf.ensure_shape(emit_body(row, state), initial.shape),
            control,
            initial,
        )
    changes_shape = statement.attributes["changes_shape"]
    shape = tf.TensorShape([None] * initial.shape.rank) if changes_shape else initial.shape
    return tf.while_loop(
        lambda index, _: index < control[0],
        lambda index, state: (index + 1, tf.ensure_shape(emit_body(index[None], state), shape)),
        (tf.constant(0), initial),
        shape_invariants=(tf.TensorShape([]), shape),
    )[1]


def export_model(program: Program, directory: Path) -> tuple[dict[str, Any], Callable]:
    # One program in three has Switch and Merge nodes instead of If and While.
    (v1.enable_control_flow_v2 if program.variant % 3 else v1.disable_control_flow_v2)()
    with tf.Graph().as_default() as graph:
        placeholders = {}
        for name in program.inputs:
            shape = [dim if isinstance(dim, int) else None for dim in program.types[name].shape]
            placeholders[name] = v1.placeholder(program.types[name].dtype, shape, name)
        results = _emit_region(Region((), program.statements, program.outputs), placeholders)
        names = [tf.identity(x, f"out_{name}").name for name, x in zip(program.outputs, results)]
    (directory / "model.pb").write_bytes(graph.as_graph_def().SerializeToString())
    config = v1.ConfigProto(intra_op_parallelism_threads=1, inter_op_parallelism_threads=1)
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    config.graph_options.optimizer_options.opt_level = v1.OptimizerOptions.L0
    session = v1.Session(graph=graph, config=config)

    def run_session(inputs: dict[str, Any]) -> dict[str, Any]:
        feeds = {placeholders[name]: array for name, array in inputs.items()}
        try:
            return dict(zip(names, session.run(names, feeds)))
        except tf.errors.OpError as error:
            message = error.message.rpartition("\nNode: ")[2]
            # A scan of no rows is valid, but its stack needs a static element shape.
            is_empty_scan = "stack elements of an empty list" in message
            if isinstance(error, tf.errors.InvalidArgumentError) and not is_empty_scan:
                raise SourceRejectionError(message) from None
            raise UndefinedResultError(message) from None

    return {
        "model": "model.pb",
        "load": {"inputs": list(placeholders), "outputs": names},
    }, run_session
