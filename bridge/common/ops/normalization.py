"""Normalization layers. Channels are axis 1, and per-channel parameters are vectors."""

from bridge.common.dims import product
from bridge.common.ir.composite import composite
from bridge.common.ir.constraints import require, unify_shapes
from bridge.common.ir.graph import Value
from bridge.common.ops.casting import cast
from bridge.common.ops.elementwise import pow_, sqrt
from bridge.common.ops.mathematics import square, widened
from bridge.common.ops.reductions import Axes, mean
from bridge.common.ops.shaping import along, broadcast_to, reshape
from bridge.common.ops.windows import window_reduce


def moments(x: Value, axes: Axes, keepdims: bool = True) -> tuple[Value, Value]:
    """The mean and the biased variance."""
    variance = mean(square(x - mean(x, axes, keepdims=True)), axes, keepdims)
    return mean(x, axes, keepdims), variance


def standardize(x: Value, axes: Axes, epsilon: float) -> Value:
    x_mean, variance = moments(x, axes)
    return (x - x_mean) / sqrt(variance + epsilon)


def _cast_parameter(parameter: Value, x: Value) -> Value:
    """Cast `parameter` to the dtype of `x`, and require that it broadcasts to the shape of `x`."""
    broadcast_to(parameter, x.shape)
    return cast(parameter, x.dtype)


def _align_to_channels(parameter: Value, x: Value) -> Value:
    unify_shapes(parameter.shape, x.shape[1:2], "a parameter and the channels")
    return along(cast(parameter, x.dtype), 1, x.rank)


@composite
@widened
def layer_norm(
    x: Value, scale: Value, bias: Value | None = None, *, axis: int, epsilon: float
) -> Value:
    """Standardize over `axis` and all after it. Scale and bias broadcast as in NumPy."""
    scaled = standardize(x, range(axis, x.rank), epsilon) * _cast_parameter(scale, x)
    return scaled if bias is None else scaled + _cast_parameter(bias, x)


@composite
@widened
def rms_norm(x: Value, scale: Value, *, axis: int, epsilon: float) -> Value:
    """Divide by the root mean square over `axis` and all after it."""
    mean_square = mean(square(x), range(axis, x.rank), keepdims=True)
    return x / sqrt(mean_square + epsilon) * _cast_parameter(scale, x)


@composite
@widened
def batch_norm(
    x: Value,
    scale: Value,
    bias: Value,
    running_mean: Value,
    running_variance: Value,
    *,
    epsilon: float,
) -> Value:
    """Normalize each channel by stored statistics, as in inference."""
    factor = _align_to_channels(scale, x) / sqrt(_align_to_channels(running_variance, x) + epsilon)
    return (x - _align_to_channels(running_mean, x)) * factor + _align_to_channels(bias, x)


@composite
@widened
def instance_norm(x: Value, scale: Value, bias: Value, *, epsilon: float) -> Value:
    """Standardize each channel of each batch item."""
    return standardize(x, range(2, x.rank), epsilon) * _align_to_channels(
        scale, x
    ) + _align_to_channels(bias, x)


@composite
@widened
def group_norm(x: Value, scale: Value, bias: Value, *, groups: int, epsilon: float) -> Value:
    """Standardize each group of channels of each batch item; scale and bias are per channel."""
    batch, channels, *spatial = x.shape
    require(channels % groups, "==", 0, f"{channels} channels do not form {groups} groups")
    grouped = reshape(x, (batch, groups, channels // groups * product(spatial)))
    standardized = reshape(standardize(grouped, 2, epsilon), x.shape)
    return standardized * _align_to_channels(scale, x) + _align_to_channels(bias, x)


@composite
@widened
def local_response_norm(x: Value, *, size: int, alpha: float, beta: float, bias: float) -> Value:
    """Divide by (bias + alpha * the mean square of `size` adjacent channels) ** beta."""
    rows = reshape(square(x), (x.shape[0], 1, x.shape[1], product(x.shape[2:])))
    padding = (((size - 1) // 2, size // 2), (0, 0))
    total = reshape(window_reduce(rows, "sum", (size, 1), padding=padding), x.shape)
    return x / pow_(bias + alpha / size * total, beta)
