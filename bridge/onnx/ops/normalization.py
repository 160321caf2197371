"""Normalization. Statistics are computed in float32 or wider, regardless of `stash_type`."""

from collections.abc import Sequence

from bridge.common import ops
from bridge.common.io.onnx_schema import get_dtype
from bridge.common.ir.graph import Value
from bridge.common.ir.types import normalize_axis
from bridge.onnx.ops.elementwise import upcast
from bridge.onnx.ops.operands import Ints
from bridge.onnx.ops.pooling import compute_lp_norm
from bridge.onnx.registry import converts

_DEFAULT_EPSILON = 9.999999747378752e-06  # 1e-5 rounded to float32


def _normalize_batch(
    x: Value, parameters: Sequence[Value], epsilon: float, momentum: float, training: bool
) -> list[Value]:
    """In training mode, also return the running statistics and the batch statistics."""
    scale, bias, *old_statistics = parameters
    if x.rank == 1:
        y, *rest = _normalize_batch(ops.expand_dims(x, 1), parameters, epsilon, momentum, training)
        return [ops.squeeze(y, 1), *rest]
    if not training:
        return [ops.batch_norm(x, *parameters, epsilon=epsilon)]
    moments = ops.moments(upcast(x), [0, *range(2, x.rank)], keepdims=False)
    batch_statistics = [ops.cast(new, old.dtype) for new, old in zip(moments, old_statistics)]
    running = [
        old * momentum + new * (1 - momentum) for new, old in zip(batch_statistics, old_statistics)
    ]
    return [ops.batch_norm(x, scale, bias, *moments, epsilon=epsilon), *running, *batch_statistics]


@converts("BatchNormalization", takes_output_names=True)
def convert_batch_norm_1(
    output_names: Sequence[str],
    x: Value,
    scale: Value,
    bias: Value,
    mean: Value,
    variance: Value,
    *,
    epsilon: float = _DEFAULT_EPSILON,
    is_test: int = 0,
    momentum: float = 0.9,
    spatial: int = 1,
) -> list[Value]:
    """A node that names the statistics as outputs is in training mode."""
    parameters, training = [scale, bias, mean, variance], any(output_names[1:]) and not is_test
    if spatial or scale.rank == 1:
        return _normalize_batch(x, parameters, epsilon, momentum, training)
    flat = [ops.reshape(parameter, [-1]) for parameter in parameters]
    y, *statistics = _normalize_batch(ops.flatten(x, 1), flat, epsilon, momentum, training)
    return [ops.reshape(y, x.shape), *(ops.reshape(value, mean.shape) for value in statistics)]


@converts("BatchNormalization", since=14)
def convert_batch_norm(
    x: Value,
    scale: Value,
    bias: Value,
    mean: Value,
    variance: Value,
    *,
    epsilon: float = _DEFAULT_EPSILON,
    momentum: float = 0.9,
    training_mode: int = 0,
) -> list[Value]:
    return _normalize_batch(
        x, [scale, bias, mean, variance], epsilon, momentum, bool(training_mode)
    )[:3]


@converts("InstanceNormalization")
def convert_instance_norm(
    x: Value, scale: Value, bias: Value, *, epsilon: float = _DEFAULT_EPSILON
) -> Value:
    return ops.instance_norm(x, scale, bias, epsilon=epsilon)


@converts("GroupNormalization")
def convert_group_norm_18(
    x: Value, scale: Value, bias: Value, *, num_groups: int, epsilon: float = _DEFAULT_EPSILON
) -> Value:
    """Scale and bias are per group."""
    scale, bias = (
        ops.repeat(parameter, x.shape[1] // num_groups, 0) for parameter in (scale, bias)
    )
    return ops.group_norm(x, scale, bias, groups=num_groups, epsilon=epsilon)


@converts("GroupNormalization", since=21)
def convert_group_norm(
    x: Value,
    scale: Value,
    bias: Value,
    *,
    num_groups: int,
    epsilon: float = _DEFAULT_EPSILON,
    stash_type: int = 1,
) -> Value:
    return ops.group_norm(x, scale, bias, groups=num_groups, epsilon=epsilon)


@converts("LayerNormalization", takes_output_names=True)
def convert_layer_norm(
    output_names: Sequence[str],
    x: Value,
    scale: Value,
    bias: Value | None = None,
    *,
    axis: int = -1,
    epsilon: float = _DEFAULT_EPSILON,
    stash_type: int = 1,
) -> list[Value]:
    y = ops.layer_norm(x, scale, bias, axis=axis, epsilon=epsilon)
    if not any(output_names[1:]):
        return [y]
    mean, variance = ops.moments(upcast(x), range(normalize_axis(axis, x.rank), x.rank))
    return [y, *(ops.cast(s, get_dtype(stash_type)) for s in (mean, ops.rsqrt(variance + epsilon)))]


@converts("RMSNormalization", "SimplifiedLayerNormalization", takes_output_names=True)
def convert_rms_norm(
    output_names: Sequence[str],
    x: Value,
    scale: Value,
    *,
    axis: int = -1,
    epsilon: float = _DEFAULT_EPSILON,
    stash_type: int = 1,
) -> list[Value]:
    """ONNX Runtime's SimplifiedLayerNormalization may also return the inverse RMS."""
    x = x if x.dtype == scale.dtype else upcast(x)
    y = ops.cast(ops.rms_norm(x, scale, axis=axis, epsilon=epsilon), scale.dtype)
    if not any(output_names[1:]):
        return [y]
    mean_square = ops.mean(
        ops.square(upcast(x)), range(normalize_axis(axis, x.rank), x.rank), keepdims=True
    )
    return [y, ops.cast(ops.rsqrt(mean_square + epsilon), get_dtype(stash_type))]


@converts("LRN")
def convert_lrn(
    x: Value, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Value:
    return ops.local_response_norm(x, size=size, alpha=alpha, beta=beta, bias=bias)


@converts("LpNormalization")
def convert_lp_norm(x: Value, *, axis: int = -1, p: int = 2) -> Value:
    norm = compute_lp_norm(
        upcast(x), p, lambda powers: ops.reduce(powers, "sum", axis, keepdims=True)
    )
    return ops.cast(ops.select(ops.eq(norm, 0), 0, upcast(x) / norm), x.dtype)


@converts("MeanVarianceNormalization")
def convert_mean_variance_norm_9(x: Value, *, axes: Ints = (0, 2, 3)) -> Value:
    """ONNX Runtime's kernel adds no epsilon, although the function body does."""
    return convert_mean_variance_norm(x, axes=axes, epsilon=0.0)


@converts("MeanVarianceNormalization", since=29)
def convert_mean_variance_norm(x: Value, *, axes: Ints = (0, 2, 3), epsilon: float = 1e-9) -> Value:
    mean, variance = ops.moments(upcast(x), axes or None)
    return ops.cast((upcast(x) - mean) / (ops.sqrt(variance) + epsilon), x.dtype)
