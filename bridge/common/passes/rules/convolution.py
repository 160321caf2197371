"""Folding padding, dilation, bias and batch norm into a convolution.

The rules match through the transposes of an NHWC model. New weights are constant expressions of
the old ones, which are not read.
"""

import numpy as np

from bridge.common import ops
from bridge.common.ir import dtypes
from bridge.common.ir.graph import Value
from bridge.common.ir.types import is_static, replace_dim
from bridge.common.ir.weights import ArrayWeight
from bridge.common.passes import patterns as p
from bridge.common.passes.matchers import get_op, get_operands, is_result_of, is_wide_float
from bridge.common.passes.rewriter import Miss, emit_like, rewrite

_PADDED = p.pad("x", 0).named("padded")


@rewrite(
    p.conv(_PADDED | p.transpose(_PADDED).named("transposed"), "weight", "bias"),
    name="conv_padding",
)
def fold_conv_padding(
    result: Value,
    x: Value,
    padded: Value,
    transposed: Value | None,
    weight: Value,
    bias: Value | None,
) -> Value | Miss:
    perm, conv_padding = (
        get_op(transposed).perm if transposed else range(x.rank),
        get_op(result).padding,
    )
    pairs = [(get_op(padded).low[axis], get_op(padded).high[axis]) for axis in perm]
    if isinstance(conv_padding, str) or pairs[:2] != [(0, 0)] * 2 or not all(map(is_static, pairs)):
        return Miss("the padding is not static, or not only on the spatial axes")
    total = tuple((a + c, b + d) for (a, b), (c, d) in zip(pairs[2:], conv_padding))
    return emit_like(result, ops.transpose(x, perm), weight, bias, padding=total)


def _wrap_in_transpose(conv: p.Pattern) -> p.Pattern:
    return p.transpose(conv.used_once().named("conv")).used_once().named("to_nhwc")


def _is_channels_last(to_nchw: Value, to_nhwc: Value) -> bool:
    rank = to_nchw.rank
    to_nchw_perm, to_nhwc_perm = (0, rank - 1, *range(1, rank - 1)), (0, *range(2, rank), 1)
    return bool(get_op(to_nchw).perm == to_nchw_perm and get_op(to_nhwc).perm == to_nhwc_perm)


def _make_nhwc_conv_pattern(x: p.Pattern) -> p.Pattern:
    return _wrap_in_transpose(p.conv(p.transpose(x).named("to_nchw"), "weight", "bias"))


@rewrite(p.reshape(_make_nhwc_conv_pattern(p.reshape("x").named("expanded"))), counted=False)
def fuse_conv_1d(
    result: Value,
    x: Value,
    expanded: Value,
    to_nchw: Value,
    conv: Value,
    to_nhwc: Value,
    weight: Value,
    bias: Value | None,
) -> Value | Miss:
    """TensorFlow expresses a 1-D convolution as a 2-D one of height 1."""
    op = get_op(conv)
    is_one_row = conv.rank == 4 and expanded.shape[1] == weight.shape[2] == conv.shape[2] == 1
    if (
        not is_one_row
        or not _is_channels_last(to_nchw, to_nhwc)
        or result.shape != replace_dim(to_nhwc.shape, 1)
    ):
        return Miss("the input is not an NHWC image of height 1")
    if not isinstance(op.padding, str) and op.padding[0] != (0, 0):
        return Miss("the row is padded")
    y = emit_like(
        conv,
        ops.swap_axes(ops.reshape(x, replace_dim(expanded.shape, 1))),
        ops.squeeze(weight, 2),
        bias,
        strides=op.strides[1:],
        dilations=op.dilations[1:],
        padding=op.padding if isinstance(op.padding, str) else op.padding[1:],
    )
    return ops.swap_axes(y)


@rewrite(
    p.batch_to_space(_make_nhwc_conv_pattern(p.space_to_batch("x").named("blocks"))),
    name="dilated_conv",
)
def fuse_dilated_conv(
    result: Value,
    x: Value,
    blocks: Value,
    to_nchw: Value,
    conv: Value,
    to_nhwc: Value,
    weight: Value,
    bias: Value | None,
) -> Value | Miss:
    op, split, joined = get_op(conv), get_op(blocks), get_op(result)
    ones = (1,) * (x.rank - 2)
    is_unit_conv = op.strides == op.dilations == ones and op.padding == ((0, 0),) * len(ones)
    same_blocks = split.block == joined.block and len(split.block) == len(ones)
    if not (is_unit_conv and same_blocks and _is_channels_last(to_nchw, to_nhwc)):
        return Miss("the convolution is strided or padded, or the blocks differ")
    padding = tuple((a - c, b - d) for (a, b), (c, d) in zip(split.padding, joined.crops))
    if not all(is_static(pair) and min(pair) >= 0 for pair in padding):
        return Miss("the padding minus the crops is dynamic or negative")
    y = emit_like(
        conv, ops.move_axis(x, -1, 1), weight, bias, dilations=split.block, padding=padding
    )
    return ops.move_axis(y, 1, -1)


_LAYER = p.op(("conv", "conv_transpose"), "x", p.constant("weight"), "bias")
_CONV = _LAYER.used_once().named("conv") | _wrap_in_transpose(_LAYER)
_CONSTANT = p.constant("constant")


def _to_filter_vector(constant: Value, conv: Value, to_nhwc: Value | None) -> Value | Miss:
    """Reshape `constant` to a vector, if it has one element per filter."""
    axis = get_op(to_nhwc).perm.index(1) if to_nhwc else 1
    aligned = (1,) * (conv.rank - constant.rank) + constant.shape
    if aligned != replace_dim((1,) * conv.rank, axis, conv.shape[1]):
        return Miss("the constant does not have one element for each filter")
    return ops.reshape(constant, [constant.size])


def _restore_layout(y: Value, to_nhwc: Value | None) -> Value:
    return emit_like(to_nhwc, y) if to_nhwc else y


@rewrite(_CONV + _CONSTANT | _CONV - _CONSTANT, name="conv_bias")
def fold_conv_bias(
    result: Value, conv: Value, to_nhwc: Value | None, bias: Value | None, constant: Value
) -> Value | Miss:
    shift = _to_filter_vector(constant, conv, to_nhwc)
    if isinstance(shift, Miss):
        return shift
    if not dtypes.is_float(shift.dtype):
        return Miss("the bias is not a float")
    shift = -shift if is_result_of(result, ops.Sub) else shift
    return _restore_layout(
        emit_like(conv, *get_operands(conv)[:2], bias + shift if bias else shift), to_nhwc
    )


@rewrite(_CONV * _CONSTANT | _CONV / _CONSTANT, name="conv_batch_norm")
def fold_conv_scale(
    result: Value, conv: Value, to_nhwc: Value | None, bias: Value | None, constant: Value
) -> Value | Miss:
    factor = _check_weight_scalable(conv) or _to_filter_vector(constant, conv, to_nhwc)
    if isinstance(factor, Miss):
        return factor
    factor = 1 / factor if is_result_of(result, ops.Div) else factor
    y = _scale_filters(conv, factor, bias * factor if bias else None)
    return y if isinstance(y, Miss) else _restore_layout(y, to_nhwc)


@rewrite(
    p.batch_norm(
        _LAYER.used_once().named("conv"),
        *map(p.constant, ("scale", "shift", "mean", "variance")),
    ),
    name="conv_batch_norm",
)
def fold_conv_batch_norm(
    result: Value,
    conv: Value,
    bias: Value | None,
    scale: Value,
    shift: Value,
    mean: Value,
    variance: Value,
) -> Value | Miss:
    if miss := _check_weight_scalable(conv):
        return miss
    scale, shift, mean, variance = (
        ops.cast(value, conv.dtype) for value in (scale, shift, mean, variance)
    )
    factor = scale / ops.sqrt(variance + get_op(result).epsilon)
    return _scale_filters(conv, factor, shift - (mean - bias if bias else mean) * factor)


def _check_weight_scalable(conv: Value) -> Miss | None:
    weight = get_operands(conv)[1]
    for _ in range(3):
        if weight.node and isinstance(weight.node.op, ops.Transpose | ops.Reshape):
            weight = weight.node.operands[0]
    if not is_wide_float(conv.dtype) or is_result_of(weight, ops.dequantize, ops.Cast):
        return Miss("the weight is stored in a narrow type")
    return None


def _scale_filters(conv: Value, factor: Value, bias: Value | None) -> Value | Miss:
    """Emit `conv` with each filter multiplied by its `factor`, and with a new `bias`."""
    if type(factor.weight) is ArrayWeight and not np.isfinite(factor.weight.array).all():
        return Miss("a factor is not finite")
    x, weight = get_operands(conv)[:2]
    if is_result_of(conv, ops.Conv):
        return emit_like(conv, x, weight * ops.along(factor, 0, weight.rank), bias)
    groups = get_op(conv).groups
    grouped = ops.reshape(weight, (groups, -1, *weight.shape[1:]))
    factors = ops.reshape(factor, (groups, 1, -1, *[1] * (weight.rank - 2)))
    return emit_like(conv, x, ops.reshape(grouped * factors, weight.shape), bias)
