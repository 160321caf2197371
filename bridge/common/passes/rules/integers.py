"""Removing casts and index checks that range analysis proves redundant."""

from bridge.common import ops
from bridge.common.ir import dtypes
from bridge.common.ir.dtypes import BOOL, INT32, DType
from bridge.common.ir.graph import Node, Value
from bridge.common.passes import patterns as p
from bridge.common.passes.matchers import get_op
from bridge.common.passes.range_analysis import (
    infer_integer_range,
    is_index_in_range,
    is_range_within,
)
from bridge.common.passes.rewriter import Miss, emit_like, rewrite

_MAX_SEARCHED_VALUES = 32  # among the ancestors of an assertion


def _is_representable(dtype: DType, x: Value) -> bool:
    """Whether `dtype` represents every element of `x` exactly."""
    if dtypes.is_narrow(dtype):
        return False
    if dtypes.is_float(x.dtype):
        return dtypes.is_float(dtype) and dtype.itemsize > x.dtype.itemsize
    if dtypes.is_float(dtype):
        exact_limit = 2 ** (dtypes.get_numeric_info(dtype).nmant + 1)
        return is_range_within(infer_integer_range(x), -exact_limit, exact_limit)
    return is_range_within(infer_integer_range(x), *map(int, dtypes.get_extremes(dtype)))


@rewrite(p.cast(p.cast("x").named("middle")), name="needless_cast")
def remove_lossless_cast(result: Value, x: Value, middle: Value) -> Value | Miss:
    return (
        ops.cast(x, result.dtype)
        if _is_representable(middle.dtype, x)
        else Miss("the first cast rounds")
    )


@rewrite(p.cast(p.iota().named("iota")), name="needless_cast")
def fold_iota_cast(result: Value, iota: Value) -> Value | Miss:
    if result.dtype not in (INT32, dtypes.INT64) or not _is_representable(result.dtype, iota):
        return Miss("there is no iota of that dtype, or it may overflow")
    return emit_like(iota, dtype=result.dtype)


@rewrite(p.gather("x", p.cast("indices")), name="needless_cast")
def remove_index_cast(result: Value, x: Value, indices: Value) -> Value | Miss:
    return emit_like(result, x, indices) if indices.dtype == INT32 else Miss("the cast is needed")


_WRAPPED_INDICES = p.select(p.lt("indices", 0), "indices" + p.number("dim"), "indices")


@rewrite(p.gather("x", _WRAPPED_INDICES, indexing="strict"), counted=False)
def fuse_negative_indices(result: Value, x: Value, indices: Value, dim: int) -> Value | Miss:
    """Keras wraps negative indices with explicit arithmetic."""
    if dim != x.shape[get_op(result).axis]:
        return Miss("the offset is not the indexed dimension")
    return emit_like(result, x, indices, indexing="wrap")


@rewrite(p.op(("gather", "gather_elements"), "x", "indices"), name="needless_check")
def remove_index_check(result: Value, x: Value, indices: Value) -> Value | Miss:
    op = get_op(result)
    if op.indexing == "clamp" or not is_index_in_range(indices, x.shape[op.axis]):
        return Miss("the gather is unchecked, or an index may be out of range")
    return emit_like(result, x, indices, indexing="clamp")


def is_redundant_assert(node: Node) -> bool:
    """Whether `node` asserts a proven condition, none of whose ancestors can fail."""
    if type(node.op) is not ops.Assert or node.operands[0].dtype != BOOL:
        return False
    if infer_integer_range(node.operands[0])[0] != 1:
        return False
    worklist = list(node.operands)
    for _ in range(_MAX_SEARCHED_VALUES):
        if not worklist:
            return True
        if producer := worklist.pop().node:
            if producer.op.can_fail(producer):
                return False
            worklist += producer.inputs
    return False
