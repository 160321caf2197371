"""Normalization layers."""

from collections.abc import Sequence
from typing import Literal

from bridge.common import ops
from bridge.common.dims import product
from bridge.common.errors import ShapeError
from bridge.common.ir import dtypes
from bridge.common.ir.graph import Value
from bridge.common.ir.types import normalize_axis
from bridge.mxnet.ops.validation import check_parameter, require_min_rank, require_rank
from bridge.mxnet.registry import converts

_BATCH_TRAITS = {"parameters": (1, 2, 3, 4), "outputs": ("output", "mean", "var")}
_LAYER_TRAITS = {"parameters": (1, 2), "outputs": ("output", "mean", "std")}


def _register_batch_norm(*names: str, rectified: bool = False) -> None:
    @converts(*names, since=0, **_BATCH_TRAITS)
    def convert(
        x: Value,
        gamma: Value,
        beta: Value,
        mean: Value,
        variance: Value,
        *,
        eps: float = 1e-3,
        fix_gamma: bool = True,
        axis: int = 1,
        output_mean_var: bool = False,
        momentum: float = 0.9,
        use_global_stats: bool = False,
        min_calib_range: float | None = None,
        max_calib_range: float | None = None,
        ndev: int = 1,
        key: str = "",
    ) -> Sequence[Value]:
        axis = normalize_axis(axis, require_min_rank(x, 2).rank)
        for parameter in (gamma, beta, mean, variance):
            check_parameter(parameter, (x.shape[axis],))
        gamma = ops.full_like(gamma, 1) if fix_gamma else gamma
        y = ops.batch_norm(
            x if axis == 1 else ops.move_axis(x, axis, 1), gamma, beta, mean, variance, epsilon=eps
        )
        y = y if axis == 1 else ops.move_axis(y, 1, axis)
        y = ops.relu(y) if rectified else y
        # Despite its name, the third output is the inverse of the standard deviation.
        return (y, mean, ops.rsqrt(variance + eps)) if output_mean_var else (y,)


_register_batch_norm("BatchNorm", "BatchNorm_v1", "_npx_batch_norm", "_contrib_SyncBatchNorm")
_register_batch_norm("_contrib_BatchNormWithReLU", rectified=True)


def _compute_mean_and_std(
    x: Value, axis: int, eps: float, *, keepdims: bool
) -> tuple[Value, Value]:
    mean, variance = ops.moments(ops.cast(x, dtypes.get_compute_dtype(x.dtype)), axis, keepdims)
    return ops.cast(mean, x.dtype), ops.cast(ops.sqrt(variance + eps), x.dtype)


@converts("LayerNorm", "_npx_layer_norm", since=0, **_LAYER_TRAITS)
def convert_layer_norm(
    x: Value,
    gamma: Value,
    beta: Value,
    *,
    axis: int = -1,
    eps: float = 1e-5,
    output_mean_var: bool = False,
) -> Sequence[Value]:
    transposed = ops.move_axis(x, axis, -1)
    scale, bias = (
        check_parameter(parameter, transposed.shape[-1:], x) for parameter in (gamma, beta)
    )
    y = ops.move_axis(ops.layer_norm(transposed, scale, bias, axis=-1, epsilon=eps), -1, axis)
    return (y, *_compute_mean_and_std(x, axis, eps, keepdims=True)) if output_mean_var else (y,)


@converts("GroupNorm", since=0, **_LAYER_TRAITS)
def convert_group_norm(
    x: Value,
    gamma: Value,
    beta: Value,
    *,
    num_groups: int = 1,
    eps: float = 1e-5,
    output_mean_var: bool = False,
) -> Sequence[Value]:
    """MXNet 1 has a scale and a bias for each group, and MXNet 2 for each channel."""
    batch, channels, *spatial = require_min_rank(x, 3).shape
    count = num_groups if gamma.shape == (num_groups,) else channels
    scale, bias = (check_parameter(parameter, (count,), x) for parameter in (gamma, beta))
    if count != channels:
        scale, bias = (ops.repeat(part, channels // count, 0) for part in (scale, bias))
    y = ops.group_norm(x, scale, bias, groups=num_groups, epsilon=eps)
    if not output_mean_var:
        return (y,)
    groups = ops.reshape(x, (batch, num_groups, channels // num_groups * product(spatial)))
    return (y, *_compute_mean_and_std(groups, 2, eps, keepdims=False))


@converts("InstanceNorm", parameters=(1, 2))
def convert_instance_norm(x: Value, gamma: Value, beta: Value, *, eps: float = 1e-3) -> Value:
    scale, bias = (
        check_parameter(part, require_min_rank(x, 3).shape[1:2], x) for part in (gamma, beta)
    )
    return ops.instance_norm(x, scale, bias, epsilon=eps)


@converts("L2Normalization")
def convert_l2_normalization(
    x: Value, *, eps: float = 1e-10, mode: Literal["instance", "channel", "spatial"] = "instance"
) -> Value:
    first = 2 if mode == "spatial" else 1
    axes = range(first, 2 if mode == "channel" else x.rank)
    upcast = ops.cast(require_min_rank(x, first + 1), dtypes.get_compute_dtype(x.dtype))
    return ops.cast(
        upcast / ops.sqrt(ops.reduce(upcast * upcast, "sum", axes, True) + eps), x.dtype
    )


@converts("LRN")
def convert_lrn(
    x: Value, *, nsize: int, alpha: float = 1e-4, beta: float = 0.75, knorm: float = 2.0
) -> Value:
    if nsize % 2 == 0:
        raise ShapeError(f"nsize={nsize}, but MXNet defines LRN only for odd sizes.")
    return ops.local_response_norm(
        require_rank(x, 4), size=nsize, alpha=alpha, beta=beta, bias=knorm
    )
