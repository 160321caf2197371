"""Matmul, sliding windows, and the composites that `native_composites` lists."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from tvm import relax, te, tirx

from bridge.backends.relax import tir
from bridge.backends.relax.emitter import Expr, RelaxEmitter, create_constant, lower_dtype
from bridge.backends.relax.lowering_table import lowers
from bridge.backends.relax.lowerings.movement import emit_pad
from bridge.backends.relax.lowerings.reductions import (
    decode_sort_keys,
    encode_sort_keys,
    fill_result,
    guard_empty_reduction,
)
from bridge.backends.relax.tir import Index, Scalar, Tensor
from bridge.common import ops
from bridge.common.dims import Dim, Shape
from bridge.common.ir import dtypes, modes
from bridge.common.ir.graph import Value
from bridge.common.ir.types import is_static
from bridge.common.ops.windows import Ints, Padding, Pairs

R = relax.op


def _downcast_result(emitter: RelaxEmitter, total: Expr) -> Expr:
    """Cast `total` from the accumulator dtype to the current node's result dtype."""
    dtype = emitter.node.results[0].dtype
    return (
        total if dtypes.get_compute_dtype(dtype) == dtype else R.astype(total, lower_dtype(dtype))
    )


def _get_accumulator_dtype(x: Value) -> str:
    return lower_dtype(dtypes.get_compute_dtype(x.dtype))


@lowers(ops.Matmul)
def lower_matmul(emitter: RelaxEmitter, x: Value, y: Value) -> Expr:
    *batch, rows, columns = emitter.node.results[0].shape
    depth = x.shape[-1]
    if 0 in (depth, y.shape[-2]):
        return fill_result(emitter, 0)

    def coerce_operand(value: Value, *matrix: Dim) -> Expr:
        batch_pairs = zip(value.shape[:-2], batch[len(batch) + 2 - value.rank :])
        return emitter.coerce_shape(
            value, (*(1 if dim == 1 else result_dim for dim, result_dim in batch_pairs), *matrix)
        )

    total = R.matmul(
        coerce_operand(x, rows, depth), coerce_operand(y, depth, columns), _get_accumulator_dtype(x)
    )
    return guard_empty_reduction(emitter, _downcast_result(emitter, total), [depth], 0)


def _pad_spatial(emitter: RelaxEmitter, x: Expr, shape: Shape, pairs: Pairs, fill: Any) -> Expr:
    if all(pair == (0, 0) for pair in pairs):
        return x
    padded_dims = [dim + before + after for dim, (before, after) in zip(shape[2:], pairs)]
    low = (0, 0, *(before for before, _ in pairs))
    return emit_pad(emitter, x, create_constant(fill), low, (*shape[:2], *padded_dims))


def _flatten_padding(pairs: Pairs) -> list[Dim]:
    """Return `pairs` in Relax's order: all leading pads, then all trailing pads."""
    return [pair[end] for end in (0, 1) for pair in pairs]


def _add_bias(emitter: RelaxEmitter, total: Expr, bias: Value | None) -> Expr:
    if bias is None:
        return total
    result = emitter.node.results[0]
    vector = emitter.coerce_shape(bias, result.shape[1:2])
    if dtypes.get_compute_dtype(bias.dtype) != bias.dtype:
        vector = R.astype(vector, _get_accumulator_dtype(bias))
    total = emitter.match_shape(total, result.shape)
    return R.add(total, R.expand_dims(vector, list(range(1, result.rank - 1))))


@lowers(ops.Conv)
def lower_conv(
    emitter: RelaxEmitter,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    strides: Ints,
    dilations: Ints,
    padding: Padding,
    groups: int,
) -> Expr:
    pairs = ops.explicit_padding(padding, x.shape[2:], weight.shape[2:], strides, dilations)
    shape = (x.shape[0], weight.shape[1] * groups, *x.shape[2:])
    data, pads = emitter.coerce_shape(x, shape), _flatten_padding(pairs)
    if not is_static(pads) or 0 in shape:
        data = _pad_spatial(emitter, data, shape, pairs, np.zeros((), x.dtype))
        pads = [0] * len(pads)
    convolve = getattr(R.nn, f"conv{x.rank - 2}d")
    total = convolve(
        data, emitter[weight], strides, pads, dilations, groups, out_dtype=_get_accumulator_dtype(x)
    )
    return _downcast_result(emitter, _add_bias(emitter, total, bias))


@lowers(ops.conv_transpose)
def lower_conv_transpose(
    emitter: RelaxEmitter,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    strides: Ints,
    dilations: Ints,
    crops: Pairs,
    groups: int,
) -> Expr:
    pads = [max(amount, 0) for amount in map(int, _flatten_padding(crops))]
    output_padding = [max(-int(after), 0) for _, after in crops]
    convolve = getattr(R.nn, f"conv{x.rank - 2}d_transpose")
    total = convolve(emitter[x], emitter[weight], strides, pads, output_padding, dilations, groups)
    return _add_bias(emitter, total, bias)


@lowers(ops.WindowReduce)
def lower_window_reduce(
    emitter: RelaxEmitter,
    x: Value,
    *,
    kind: modes.WindowKind,
    window: Ints,
    strides: Ints,
    dilations: Ints,
    padding: Padding,
) -> Expr:
    result = emitter.node.results[0]
    pairs = ops.explicit_padding(padding, x.shape[2:], window, strides, dilations)
    identity = np.array(ops.identity_of(kind, x.dtype), x.dtype)
    data = _pad_spatial(emitter, emitter[x], x.shape, pairs, identity)
    if kind == "max":
        pool = getattr(R.nn, f"max_pool{len(window)}d")
        keys = encode_sort_keys(emitter, data, x.dtype, nan_order="max")
        pooled_keys = pool(keys, window, strides, dilation=dilations)
        return decode_sort_keys(emitter, emitter.match_shape(pooled_keys, result.shape), x.dtype)

    def sum_window(index: Index, x: Tensor) -> Scalar:
        window_axes = [
            te.reduce_axis((tir.create_int64(0), tir.create_int64(dim))) for dim in window
        ]
        axes = zip(index[2:], strides, window_axes, dilations)
        input_index = (
            *index[:2],
            *(i * stride + window_axis.var * dilation for i, stride, window_axis, dilation in axes),
        )
        return te.sum(x[input_index], window_axes)

    return emitter.compute_result(sum_window, data)


@lowers(ops.average_pool)
def lower_average_pool(
    emitter: RelaxEmitter,
    x: Value,
    *,
    window: Ints,
    strides: Ints,
    dilations: Ints,
    padding: Padding,
    count_padding: bool,
    ceil_mode: bool,
) -> Expr:
    pads = _flatten_padding(ops.explicit_padding(padding, x.shape[2:], window, strides, dilations))
    pool = getattr(R.nn, f"avg_pool{len(window)}d")
    return pool(emitter[x], window, strides, pads, count_include_pad=count_padding)


@lowers(ops.softmax)
def lower_softmax(emitter: RelaxEmitter, x: Value, *, axis: int) -> Expr:
    return R.nn.softmax(emitter[x], axis)


@lowers(ops.log_softmax)
def lower_log_softmax(emitter: RelaxEmitter, x: Value, *, axis: int) -> Expr:
    return R.nn.log_softmax(emitter[x], axis)


@lowers(ops.layer_norm)
def lower_layer_norm(
    emitter: RelaxEmitter,
    x: Value,
    scale: Value,
    bias: Value | None = None,
    *,
    axis: int,
    epsilon: float,
) -> Expr:
    shift = emitter[bias] if bias else emitter.create_zeros_like(scale)
    return R.nn.layer_norm(emitter[x], emitter[scale], shift, list(range(axis, x.rank)), epsilon)


@lowers(ops.rms_norm)
def lower_rms_norm(
    emitter: RelaxEmitter, x: Value, scale: Value, *, axis: int, epsilon: float
) -> Expr:
    return R.nn.rms_norm(emitter[x], emitter[scale], list(range(axis, x.rank)), epsilon)


@lowers(ops.batch_norm)
def lower_batch_norm(emitter: RelaxEmitter, x: Value, *parameters: Value, epsilon: float) -> Expr:
    arguments = [emitter[parameter] for parameter in parameters]
    return emitter.emit(R.nn.batch_norm(emitter[x], *arguments, 1, epsilon, training=False))[0]


@lowers(ops.attention)
def lower_attention(emitter: RelaxEmitter, *operands: Value, scale: float, **masking: Any) -> Expr:
    def swap_head_and_sequence_axes(x: Expr) -> Expr:
        return R.permute_dims(x, [0, 2, 1, 3])

    query, key, _, *masks = operands
    score_shape = (*query.shape[:3], key.shape[2])
    bias: Sequence[Expr] = [emitter.coerce_for_broadcast(mask, score_shape) for mask in masks]
    arguments = [swap_head_and_sequence_axes(emitter[value]) for value in operands[:3]]
    return swap_head_and_sequence_axes(
        R.nn.attention(*arguments, *bias, scale=tirx.FloatImm("float32", scale))
    )


@lowers(ops.one_hot)
def lower_one_hot(
    emitter: RelaxEmitter, indices: Value, on: Value, off: Value, *, depth: int, axis: int
) -> Expr:
    scalars = [
        tirx.const(ops.constant_of(x, "a number").item(), lower_dtype(x.dtype)) for x in (on, off)
    ]
    return R.one_hot(emitter[indices], *scalars, depth, axis)
