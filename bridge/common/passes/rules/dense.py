"""Fusing dense layers with their bias, and removing the reshapes around them."""

from bridge.common import ops
from bridge.common.dims import product
from bridge.common.ir import dtypes
from bridge.common.ir.graph import Value
from bridge.common.passes import patterns as p
from bridge.common.passes.matchers import get_operands
from bridge.common.passes.rewriter import Miss, emit_like, rewrite


@rewrite("x" @ p.constant("weight"), name="dense")
def fuse_dense(result: Value, x: Value, weight: Value) -> Value | Miss:
    if weight.rank != 2 or not dtypes.is_float(weight.dtype):
        return Miss("the weight is not one matrix of floats")
    return ops.dense(x, weight)


@rewrite(
    p.reshape(p.dense(p.reshape("x"), "weight", "bias").used_once().named("layer")), counted=False
)
def remove_dense_reshapes(
    result: Value, x: Value, layer: Value, weight: Value, bias: Value | None
) -> Value | Miss:
    """Apply `dense` to the N-d input, so that runtimes can fuse its bias with the next op."""
    depth, unit_count = weight.shape
    leading = result.shape[:-1] if result.shape[-1:] == (unit_count,) else x.shape[:-1]
    keeps_last_axis = result.shape[-1:] == (unit_count,) or x.shape[-1:] == (depth,)
    if (
        not keeps_last_axis
        or product(leading) != product(layer.shape[:-1])
        or leading == layer.shape[:-1]
    ):
        return Miss("the reshapes do more than merge and restore the leading axes")
    return ops.reshape(
        emit_like(layer, ops.reshape(x, (*leading, depth)), weight, bias), result.shape
    )


_UNBIASED = p.dense("x", "weight").used_once().named("layer")


@rewrite((_UNBIASED | p.reshape(_UNBIASED).used_once()) + p.constant("bias"), counted=False)
def fold_dense_bias(result: Value, layer: Value, bias: Value) -> Value | Miss:
    """The units may have been split into several axes, such as heads and their depth."""
    x, weight = get_operands(layer)
    bias_dims = bias.shape[next((a for a, dim in enumerate(bias.shape) if dim != 1), bias.rank) :]
    trailing = result.shape[result.rank - len(bias_dims) :]
    if bias.size != weight.shape[1] or bias_dims != trailing or result.size != layer.size:
        return Miss("the constant does not have one element for each unit")
    return ops.reshape(emit_like(layer, x, weight, ops.reshape(bias, [bias.size])), result.shape)
