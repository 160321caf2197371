"""Reductions. Relax's comparisons lose NaN and infinities, so floats are compared as integers."""

from collections.abc import Sequence

import numpy as np
from tvm import relax, tirx

from bridge.backends.relax import tir
from bridge.backends.relax.emitter import Expr, RelaxEmitter, create_constant, lower_dtype
from bridge.backends.relax.lowering_table import lowers
from bridge.backends.relax.tir import Index, Scalar, Tensor, create_const_like
from bridge.common import ops
from bridge.common.dims import Dim, is_proven_le
from bridge.common.ir import dtypes, modes
from bridge.common.ir.dtypes import BOOL, UINT64, DType
from bridge.common.ir.graph import Value

R = relax.op


def _flip_if_negative(bits: Scalar) -> Scalar:
    return tirx.Select(
        bits < create_const_like(bits, 0), bits ^ tirx.max_value(tir.get_dtype(bits)), bits
    )


def encode_sort_keys(
    emitter: RelaxEmitter, x: Expr, dtype: DType, *, nan_order: str, merge_zeros: bool = False
) -> Expr:
    """Map `x` to integers of the same order.

    NaN maps to the `nan_order` end, "min" or "max". With `merge_zeros`, -0.0 equals 0.0.
    """
    if dtype.kind != "f" and dtype != UINT64:
        return x
    key_dtype = f"int{8 * dtype.itemsize}"

    def encode_element(index: Index, x: Tensor) -> Scalar:
        number = x[tuple(index)]
        bits = tirx.reinterpret(key_dtype, number)
        if dtype == UINT64:  # TVM has no literal for its maximum
            return bits ^ tirx.min_value(key_dtype)
        ordered = _flip_if_negative(bits)
        if merge_zeros:
            is_zero = number == create_const_like(number, 0)
            ordered = tirx.Select(is_zero, create_const_like(bits, 0), ordered)
        end = tirx.max_value(key_dtype) if nan_order == "max" else tirx.min_value(key_dtype)
        return tirx.Select(tirx.isnan(number), end, ordered)

    return emitter.emit_compute("to_keys", x.ty.shape.values, encode_element, x)


def decode_sort_keys(emitter: RelaxEmitter, keys: Expr, dtype: DType) -> Expr:
    if dtype.kind != "f" and dtype != UINT64:
        return keys

    def decode_element(index: Index, keys: Tensor) -> Scalar:
        key = keys[tuple(index)]
        bits = key ^ tirx.min_value("int64") if dtype == UINT64 else _flip_if_negative(key)
        return tirx.reinterpret(lower_dtype(dtype), bits)

    return emitter.compute_result(decode_element, keys)


def guard_empty_reduction(
    emitter: RelaxEmitter, result: Expr, reduced_dims: Sequence[Dim], identity: float
) -> Expr:
    """Return `result`, or `identity` for an empty reduction, which TVM leaves uninitialized."""
    value = emitter.node.results[0]
    result = emitter.match_type(result, value.type)
    possibly_empty_dims = [
        dim for dim in reduced_dims if not is_proven_le(1, dim) and dim not in value.shape
    ]
    if not possibly_empty_dims:
        return result

    def compute_element(index: Index, result: Tensor, fill: Tensor, lengths: Index) -> Scalar:
        return tirx.Select(
            tir.join_conditions([n > 0 for n in lengths]), result[tuple(index)], fill[()]
        )

    fill = create_constant(np.array(identity, value.dtype))
    shape, lengths = emitter.lower_shape(value.shape), emitter.lower_shape(possibly_empty_dims)
    return emitter.emit_compute("unless_empty", shape, compute_element, result, fill, lengths)


def fill_result(emitter: RelaxEmitter, number: float) -> Expr:
    """Return the current node's result, filled with `number`."""
    value = emitter.node.results[0]
    return emitter.compute_result(
        lambda index, fill: fill[()], create_constant(np.array(number, value.dtype))
    )


@lowers(ops.Reduce)
def lower_reduce(
    emitter: RelaxEmitter,
    x: Value,
    *,
    kind: modes.ReduceKind,
    axes: tuple[int, ...],
    keepdims: bool,
) -> Expr:
    identity, reduced_dims = ops.identity_of(kind, x.dtype), [x.shape[axis] for axis in axes]
    if 0 in reduced_dims:
        return fill_result(emitter, identity)
    axis_arguments = (list(axes), keepdims)
    if x.dtype == BOOL:
        combine = R.min if kind == "all" else R.max
        result = R.astype(combine(R.astype(emitter[x], "int8"), *axis_arguments), "bool")
    elif kind in ("sum", "prod"):
        result = getattr(R, kind)(emitter[x], *axis_arguments)
    else:
        keys = encode_sort_keys(emitter, emitter[x], x.dtype, nan_order=kind)
        reduced_keys = emitter.emit(getattr(R, kind)(keys, *axis_arguments))
        result = decode_sort_keys(emitter, reduced_keys, x.dtype)
    return guard_empty_reduction(emitter, result, reduced_dims, identity)


@lowers(ops.reduce_mean)
def lower_reduce_mean(
    emitter: RelaxEmitter, x: Value, *, axes: tuple[int, ...], keepdims: bool
) -> Expr:
    mean = R.mean(emitter[x], list(axes), keepdims)
    return guard_empty_reduction(emitter, mean, [x.shape[axis] for axis in axes], np.nan)


@lowers(ops.ArgReduce)
def lower_arg_reduce(
    emitter: RelaxEmitter, x: Value, *, kind: modes.ArgReduceKind, axis: int, keepdims: bool
) -> Expr:
    keys = encode_sort_keys(emitter, emitter[x], x.dtype, nan_order=kind, merge_zeros=True)
    indices = (R.argmax if kind == "max" else R.argmin)(keys, axis, keepdims)
    # Relax returns -1 if every element equals the reduction's identity.
    clamped_indices = R.maximum(indices, create_constant(np.zeros((), dtypes.INT64)))
    return guard_empty_reduction(emitter, clamped_indices, [x.shape[axis]], 0)
