"""Batch normalization and local response normalization."""

import functools
import math

from bridge.common import dims, ops
from bridge.common.ir.dtypes import INT64, round_to_float32
from bridge.common.ir.graph import Value
from bridge.tf.ops.attributes import NHWC, Layout, expect_rank
from bridge.tf.registry import converts
from bridge.tf.translator.non_finite import assume_finite

BATCH_NORM_OUTPUTS = ("y", "batch_mean", "batch_variance", *(f"reserve_space_{n}" for n in "123"))


@converts("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3", outputs=BATCH_NORM_OUTPUTS)
def convert_fused_batch_norm(
    x: Value,
    scale: Value,
    offset: Value,
    mean: Value,
    variance: Value,
    *,
    epsilon: float = round_to_float32(1e-4),
    exponential_avg_factor: float = 1.0,
    data_format: str = "NHWC",
    is_training: bool = True,
) -> tuple[Value, ...]:
    """Only FusedBatchNormV3 has the last result."""
    layout = Layout.from_data_format(data_format)
    x = layout.to_nchw(x)
    if is_training:
        y, *statistics = _normalize_batch(x, scale, offset, epsilon)
        if (factor := exponential_avg_factor) != 1:
            for index, stored in enumerate((mean, variance)):
                statistics[index] = (1 - factor) * stored + factor * statistics[index]
    else:
        y = ops.batch_norm(x, scale, offset, mean, variance, epsilon=epsilon)
        is_empty = ops.scalar(functools.reduce(dims.minimum, x.shape), INT64) < 1
        statistics = [ops.select(is_empty, math.nan, stored) for stored in (mean, variance)] * 2
    return layout.from_nchw(y), *statistics, ops.scalar(0, scale.dtype)


def _normalize_batch(x: Value, scale: Value, offset: Value, epsilon: float) -> tuple[Value, ...]:
    """Return the result, the mean and unbiased variance, then the mean and biased variance."""
    axes = (0, *range(2, x.rank))
    mean, variance = ops.moments(ops.cast(x, scale.dtype), axes, keepdims=False)
    y = ops.batch_norm(x, scale, offset, mean, variance, epsilon=epsilon)
    count = dims.product(x.shape[axis] for axis in axes)
    return y, mean, variance * count / dims.maximum(count - 1, 1), mean, variance


@converts("BatchNormWithGlobalNormalization")
def convert_batch_norm_with_global_normalization(
    x: Value,
    mean: Value,
    variance: Value,
    offset: Value,
    scale: Value,
    *,
    variance_epsilon: float,
    scale_after_normalization: bool,
) -> Value:
    scale = scale if scale_after_normalization else ops.full_like(scale, 1)
    x = NHWC.to_nchw(x)
    y = ops.batch_norm(x, scale, offset, mean, variance, epsilon=variance_epsilon)
    return NHWC.from_nchw(y)


@converts("LRN")
def convert_lrn(
    x: Value, *, depth_radius: int = 5, bias: float = 1.0, alpha: float = 1.0, beta: float = 0.5
) -> Value:
    size = 2 * depth_radius + 1
    x = assume_finite(NHWC.to_nchw(expect_rank(x, 4)), "LRN")
    y = ops.local_response_norm(x, size=size, alpha=alpha * size, beta=beta, bias=bias)
    return NHWC.from_nchw(y)
