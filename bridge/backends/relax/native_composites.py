"""The composites that lower natively to Relax. Importing this does not load TVM."""

from collections.abc import Callable
from typing import Any

from bridge.backends.legalization.narrow_dtypes import get_upcast_dtype
from bridge.backends.op_table import OpTable
from bridge.common import ops
from bridge.common.dims import is_proven_le
from bridge.common.ir.dtypes import FLOAT32, FLOAT64, INT32, is_narrow
from bridge.common.ir.graph import Node, Value
from bridge.common.ir.types import is_static

SPATIAL_RANKS = (3, 4, 5)


def _is_computed_in_float32(*operands: Value, **_: Any) -> bool:
    """Relax keeps these ops' numeric attributes in float32."""
    return all(get_upcast_dtype(x.dtype) == FLOAT32 for x in operands)


def _is_computed_in_float(x: Value, **_: Any) -> bool:
    return get_upcast_dtype(x.dtype) in (FLOAT32, FLOAT64)


def _is_native_norm(x: Value, *parameters: Value, axis: int, **_: Any) -> bool:
    return _is_computed_in_float32(x, *parameters) and all(
        p.shape == x.shape[axis:] for p in parameters
    )


def _is_native_batch_norm(x: Value, *parameters: Value, **_: Any) -> bool:
    return _is_computed_in_float32(x, *parameters) and all(
        p.shape == x.shape[1:2] for p in parameters
    )


def _is_native_average_pool(
    x: Value, *, window: Any, strides: Any, dilations: Any, padding: Any, ceil_mode: bool, **_: Any
) -> bool:
    pairs = ops.explicit_padding(padding, x.shape[2:], window, strides, dilations)
    touches_data = all(is_static(pair) and max(pair) < dim for pair, dim in zip(pairs, window))
    is_nonempty = all(is_proven_le(1, dim) for dim in x.shape[2:])
    is_basic_window = not ceil_mode and set(dilations) == {1} and x.rank in SPATIAL_RANKS
    return _is_computed_in_float(x) and is_basic_window and touches_data and is_nonempty


def _is_native_conv_transpose(
    x: Value, weight: Value, *bias: Value, strides: Any, crops: Any, **_: Any
) -> bool:
    crops_fit = all(
        is_static(pair) and pair[0] >= 0 and -pair[1] < stride
        for pair, stride in zip(crops, strides)
    )
    has_static_dims = is_static(x.shape[1:] + weight.shape) and x.shape[1] == weight.shape[0]
    return (
        x.dtype in (FLOAT32, FLOAT64) and x.rank in SPATIAL_RANKS and has_static_dims and crops_fit
    )


def _is_native_attention(query: Value, key: Value, value: Value, *masks: Value, **_: Any) -> bool:
    operands = (query, key, value, *masks)
    if (
        len(masks) > 1
        or not _is_computed_in_float32(*operands)
        or any(x.rank != 4 for x in operands)
    ):
        return False
    key_length, depth = key.shape[2:]
    is_aligned = query.shape[:2] == key.shape[:2] and key.shape[:3] == value.shape[:3]
    score_shape = (*query.shape[:3], key_length)
    masks_fit = all(
        mask_dim in (1, dim) for mask in masks for mask_dim, dim in zip(mask.shape, score_shape)
    )
    is_nonempty = is_proven_le(1, depth) and (
        key_length == query.shape[2] or is_proven_le(1, key_length)
    )
    return is_aligned and masks_fit and query.shape[3] == depth and is_nonempty


def _is_native_one_hot(indices: Value, on: Value, off: Value, *, depth: Any, **_: Any) -> bool:
    has_scalar_values = all(
        x.is_constant and not x.rank and x.dtype in (FLOAT32, INT32) for x in (on, off)
    )
    return has_scalar_values and isinstance(depth, int) and depth < 2**31 and indices.dtype == INT32


# Each composite that Relax has, and when Relax's op is equivalent. Relax's instance and group
# norms lose the variance to cancellation, and its max pool, clip, selu and top-k lose NaN.
_CONDITIONS = OpTable[Callable[..., bool]](
    {
        **dict.fromkeys(
            (ops.is_nan, ops.is_inf, ops.rsqrt, ops.sigmoid, ops.silu, ops.gelu),
            _is_computed_in_float,
        ),
        **dict.fromkeys(
            (ops.tan, ops.asin, ops.acos, ops.atan, ops.sinh, ops.cosh, ops.asinh, ops.acosh),
            _is_computed_in_float,
        ),
        **dict.fromkeys((ops.softmax, ops.log_softmax, ops.reduce_mean), _is_computed_in_float),
        ops.relu: lambda x: not is_narrow(x.dtype),
        ops.leaky_relu: lambda x, alpha: _is_computed_in_float32(x) and alpha != 0,
        ops.layer_norm: _is_native_norm,
        ops.rms_norm: _is_native_norm,
        ops.batch_norm: _is_native_batch_norm,
        ops.average_pool: _is_native_average_pool,
        ops.conv_transpose: _is_native_conv_transpose,
        ops.attention: _is_native_attention,
        ops.one_hot: _is_native_one_hot,
    }
)


def _has_native_form(node: Node) -> bool:
    if any(0 in value.shape for value in node.operands):
        return False
    return _CONDITIONS[type(node.op)](*node.operands, **vars(node.op))


NATIVE_COMPOSITES = dict.fromkeys(_CONDITIONS, _has_native_form)
