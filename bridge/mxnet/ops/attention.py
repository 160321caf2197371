"""Attention over interleaved projections, of shape [seq, batch, heads * projections * depth]."""

from bridge.common import ops
from bridge.common.ir.graph import Value
from bridge.mxnet.ops.validation import require_rank
from bridge.mxnet.registry import converts


def _extract_projection(x: Value, heads: int, index: int, projection_count: int) -> Value:
    """Extract projection `index` as [batch * heads, seq, depth]."""
    seq_length, batch, width = require_rank(x, 3).shape
    depth = width // (heads * projection_count)
    ops.assume_size(
        width, "==", heads * projection_count * depth, f"{x} does not split into heads={heads}"
    )
    rows = ops.reshape(x, (seq_length, batch * heads, projection_count * depth))
    return ops.transpose(ops.narrow(rows, 2, index * depth, depth), (1, 0, 2))


def _compute_scores(query: Value, key: Value) -> Value:
    ops.unify_dims(query.shape[0], key.shape[0], "the queries and the keys differ in batch size")
    depth = query.shape[2]
    scale = depth**0.5 if isinstance(depth, int) else ops.sqrt(ops.scalar(depth, query.dtype))
    return query @ ops.swap_axes(key) / scale


def _apply_weights(weights: Value, x: Value, heads: int, projection_count: int) -> Value:
    """Apply attention `weights` to the last projection, and concatenate the heads."""
    value = _extract_projection(x, heads, projection_count - 1, projection_count)
    rows, seq_length, depth = value.shape[0], require_rank(weights, 3).shape[1], value.shape[2]
    ops.unify_dims(weights.shape[0], rows, "the weights and the values differ in batch size")
    sums = ops.transpose(weights @ value, (1, 0, 2))
    return ops.reshape(sums, (seq_length, x.shape[1], heads * depth))


@converts("_contrib_interleaved_matmul_selfatt_qk")
def convert_self_attention_scores(x: Value, *, heads: int) -> Value:
    return _compute_scores(_extract_projection(x, heads, 0, 3), _extract_projection(x, heads, 1, 3))


@converts("_contrib_interleaved_matmul_selfatt_valatt")
def convert_self_attention_values(x: Value, weights: Value, *, heads: int) -> Value:
    return _apply_weights(weights, x, heads, 3)


@converts("_contrib_interleaved_matmul_encdec_qk")
def convert_cross_attention_scores(queries: Value, keys_values: Value, *, heads: int) -> Value:
    return _compute_scores(
        _extract_projection(queries, heads, 0, 1), _extract_projection(keys_values, heads, 0, 2)
    )


@converts("_contrib_interleaved_matmul_encdec_valatt")
def convert_cross_attention_values(keys_values: Value, weights: Value, *, heads: int) -> Value:
    return _apply_weights(weights, keys_values, heads, 2)
