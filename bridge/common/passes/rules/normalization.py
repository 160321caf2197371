"""Fusing layer and RMS norm: first the bare normalization, then its scale and bias."""

from bridge.common import ops
from bridge.common.dims import product
from bridge.common.ir.graph import Value
from bridge.common.ir.types import is_static
from bridge.common.passes import patterns as p
from bridge.common.passes.matchers import get_fill_value, get_op, get_operands, is_wide_float
from bridge.common.passes.rewriter import Miss, emit_like, rewrite


def _match_square(x: p.Pattern) -> p.Pattern:
    return x * x | p.pow(x, 2)


def _match_mean(x: p.Pattern, name: str) -> p.Pattern:
    return p.reduce_mean(x, keepdims=True).named(name)


def _match_rsqrt(variance: p.Pattern) -> p.Pattern:
    stabilized = variance + p.number("epsilon")
    return (
        p.rsqrt(stabilized)
        | 1 / p.sqrt(stabilized)
        | p.reciprocal(p.sqrt(stabilized))
        | p.pow(stabilized, -0.5)
    )


def _match_normalized(x: p.Pattern, variance: p.Pattern) -> p.Pattern:
    """Match x / sqrt(variance + epsilon), with an optional scale."""
    numerator, inverse = x | x * "scale", _match_rsqrt(variance)
    return (
        numerator / p.sqrt(variance + p.number("epsilon"))
        | numerator * inverse
        | x * (inverse * "scale")
    )


_X = p.value("x")
_MEAN = _match_mean(_X, "mean")
_MEAN_SQUARE = _match_mean(_match_square(_X), "mean_square")
_CENTERED_MEAN_SQUARE = _match_mean(
    _match_square(_X - _MEAN) | _match_square(_MEAN - _X), "mean_square"
)
# Keras 3 subtracts the square of the mean that rounding leaves in the centered values.
_DIFFERENCE = _MEAN_SQUARE - _match_square(_MEAN) | _CENTERED_MEAN_SQUARE - _match_square(
    _match_mean(_X - _MEAN, "residual_mean")
)
_VARIANCE = _CENTERED_MEAN_SQUARE | _DIFFERENCE | p.relu(_DIFFERENCE)
# `tf.nn.batch_normalization` and Keras multiply out the subtraction of the mean.
_FACTOR = (_match_rsqrt(_VARIANCE) | _match_rsqrt(_VARIANCE) * "scale").named("factor")
_SHIFT = -_MEAN * "factor"
_OFFSET = "bias" - _MEAN * "factor" | _SHIFT + "bias" | _SHIFT


@rewrite(_match_normalized(_X - _MEAN, _VARIANCE) | _X * _FACTOR + _OFFSET, name="layer_norm")
def fuse_layer_norm(
    result: Value,
    x: Value,
    mean: Value,
    mean_square: Value,
    residual_mean: Value | None,
    epsilon: float,
    scale: Value | None,
    bias: Value | None,
) -> Value | Miss:
    axis = _get_first_normalized_axis(x, mean, mean_square, residual_mean or mean)
    if isinstance(axis, Miss):
        return axis
    y = ops.layer_norm(x, _create_unit_scale(x, axis), axis=axis, epsilon=epsilon)
    y = y * scale if scale else y
    return y + bias if bias else y


@rewrite(_match_normalized(_X, _MEAN_SQUARE), name="rms_norm")
def fuse_rms_norm(
    result: Value, x: Value, mean_square: Value, epsilon: float, scale: Value | None
) -> Value | Miss:
    axis = _get_first_normalized_axis(x, mean_square)
    if isinstance(axis, Miss):
        return axis
    y = ops.rms_norm(x, _create_unit_scale(x, axis), axis=axis, epsilon=epsilon)
    return y * scale if scale else y


@rewrite(
    p.batch_norm(
        _X,
        "scale",
        "bias",
        p.reduce_mean(_X).named("batch_mean"),
        p.reduce_mean(_match_square(_X - _MEAN)).named("mean_square"),
    ),
    name="layer_norm",
)
def fuse_layer_norm_from_batch_norm(
    result: Value,
    x: Value,
    scale: Value,
    bias: Value,
    batch_mean: Value,
    mean: Value,
    mean_square: Value,
) -> Value | Miss:
    """Keras makes each row a channel of one batch item, and normalizes that as in training."""
    axis = _get_first_normalized_axis(x, batch_mean, mean, mean_square)
    if isinstance(axis, Miss):
        return axis
    if 1 in get_op(mean).axes or get_fill_value(scale) != 1 or get_fill_value(bias) != 0:
        return Miss("the channels are scaled or shifted")
    return ops.layer_norm(x, _create_unit_scale(x, axis), axis=axis, epsilon=get_op(result).epsilon)


def _get_first_normalized_axis(x: Value, *means: Value) -> int | Miss:
    """Return the first of the trailing axes that all `means` reduce, ignoring dimensions of 1."""
    axes = get_op(means[0]).axes
    if not is_wide_float(x.dtype) or any(get_op(mean).axes != axes for mean in means):
        return Miss("the statistics are narrow floats, or run over different axes")
    first: int = next((axis for axis in axes if x.shape[axis] != 1), x.rank - 1)
    if any(x.shape[axis] != 1 and axis not in axes for axis in range(first, x.rank)):
        return Miss("the normalized axes are not the last ones")
    return first if is_static(x.shape[first:]) else Miss("the normalized dimensions are dynamic")


def _create_unit_scale(x: Value, axis: int) -> Value:
    return ops.full(x.shape[axis:], 1, x.dtype)


def _as_parameter(value: Value, norm: Value) -> Value | None:
    """Reshape `value` to the normalized shape of `norm`, if it has exactly those dimensions."""
    shape = norm.shape[get_op(norm).axis :]
    aligned = (1,) * (norm.rank - value.rank) + value.shape
    if aligned != (1,) * get_op(norm).axis + shape:
        return None
    return ops.reshape(value, shape)


_NORMS = ("layer_norm", "rms_norm")


@rewrite(p.op(_NORMS, _X, "ones").used_once().named("norm") * "scale", counted=False)
def fold_norm_scale(
    result: Value, x: Value, norm: Value, ones: Value, scale: Value
) -> Value | Miss:
    if get_fill_value(ones) != 1 or not (parameter := _as_parameter(scale, norm)):
        return Miss("the norm already has a scale, or the new one has another shape")
    return emit_like(norm, x, parameter)


@rewrite(p.layer_norm(_X, "scale").used_once().named("norm") + "bias", counted=False)
def fold_norm_bias(result: Value, x: Value, norm: Value, scale: Value, bias: Value) -> Value | Miss:
    if get_fill_value(bias) == 0:
        return norm
    if scale.dtype != bias.dtype or not (parameter := _as_parameter(bias, norm)):
        return Miss("the bias has another shape or dtype")
    return emit_like(norm, x, scale, parameter)


_ROWWISE = p.op((*_NORMS, "softmax", "log_softmax"), p.reshape(_X), "scale", "bias")


@rewrite(p.reshape(_ROWWISE.used_once().named("inner")), counted=False)
def remove_rowwise_reshapes(result: Value, x: Value, inner: Value) -> Value | Miss:
    """Drop the reshapes around an operation on rows, if the result's last axis is those rows."""
    rows, *parameters = get_operands(inner)
    row = rows.shape[get_op(inner).axis :]
    if result.shape[-1:] != (product(row),) or any(value.shape != row for value in parameters):
        return Miss("the last axis of the result is not one row")
    if not parameters and len(row) > 1:
        return Miss("the softmax is not over the last axis")
    flat = [ops.reshape(value, result.shape[-1:]) for value in parameters]
    return emit_like(inner, ops.reshape(x, result.shape), *flat, axis=result.rank - 1)
