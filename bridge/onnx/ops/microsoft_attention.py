"""ONNX Runtime's attention operators (`com.microsoft`), as its CPU kernels compute them."""

from collections.abc import Sequence

from bridge.common import dims, ops
from bridge.common.dims import Dim
from bridge.common.errors import BridgeError, ShapeError
from bridge.common.ir.dtypes import INT64
from bridge.common.ir.graph import Value
from bridge.onnx.ops.attention import (
    apply_rotary_embedding,
    build_window_masks,
    compute_attention_stages,
    join_heads,
    repeat_heads,
    resolve_scale,
    split_heads,
)
from bridge.onnx.ops.operands import Ints
from bridge.onnx.ops.validation import check_rank
from bridge.onnx.registry import converts


def _reject_features(**features: object) -> None:
    for name, is_used in features.items():
        if is_used:
            raise BridgeError(
                f"{name} is not supported. Export the model without it, or with standard operators."
            )


def _expand_key_mask(mask: Value, batch: Dim, key_count: Dim) -> Value:
    """Convert `mask` to a boolean [batch, 1, queries or 1, keys], true for attended keys.

    A 1-D mask holds the end index of each sequence, optionally followed by the start indices.
    """
    if mask.rank in (2, 3):
        return ops.expand_dims(mask > 0, (1, 2) if mask.rank == 2 else 1)
    if mask.rank != 1:
        raise ShapeError(f"the mask {mask} must have rank 1, 2 or 3.")
    bounds, index = ops.reshape(ops.cast(mask, INT64), (mask.size, 1, 1, 1)), ops.iota(key_count)
    if mask.size == 2 * batch:
        ends, starts = ops.split(bounds, 0, 2)
        return (index < ends) & (index >= starts)
    ops.unify_dims(mask.size, batch, "a 1-D mask needs one length per batch entry")
    return index < bounds


def _compute_attention(
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None,
    bias: Value | None,
    causal_offset: Dim | None,
    scale: float,
    mask_value: float,
) -> Value:
    """`mask` adds `mask_value` to a key's score, whereas the causal mask excludes the key."""
    (batch, _, query_count, _), key_count = query.shape, key.shape[2]
    masks = [bias] if bias else []
    if mask:
        masks.append(
            ops.select(
                _expand_key_mask(mask, batch, key_count), ops.scalar(0, query.dtype), mask_value
            )
        )
    if causal_offset is not None:
        masks += build_window_masks(query_count, key_count, causal_offset, -1, 0)
    query, scale = resolve_scale(query, scale or None)
    return join_heads(ops.attention(query, key, value, *masks, scale=scale))


@converts("com.microsoft.Attention", takes_output_names=True)
def convert_attention(
    output_names: Sequence[str],
    x: Value,
    weight: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    past: Value | None = None,
    attention_bias: Value | None = None,
    past_sequence_length: Value | None = None,
    *,
    num_heads: int,
    do_rotary: int = 0,
    mask_filter_value: float = -10000.0,
    past_present_share_buffer: int = 0,
    qkv_hidden_sizes: Ints = (),
    rotary_embedding_dim: int = 0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> list[Value]:
    _reject_features(do_rotary=do_rotary, past_present_share_buffer=past_present_share_buffer)
    parts = ops.split(ops.dense(x, weight, bias), -1, qkv_hidden_sizes or 3)
    query, key, value = (split_heads(part, num_heads) for part in parts)
    if past:
        halves = [ops.squeeze(half, 0) for half in ops.split(past, 0, 2)]
        key, value = (ops.concat(pair, 2) for pair in zip(halves, (key, value)))
    offset = key.shape[2] - query.shape[2] if unidirectional else None
    y = _compute_attention(
        query, key, value, mask, attention_bias, offset, scale, mask_filter_value
    )
    return [y, ops.stack([key, value])] if any(output_names[1:]) else [y]


@converts("com.microsoft.MultiHeadAttention", takes_output_names=True)
def convert_multi_head_attention(
    output_names: Sequence[str],
    query: Value,
    key: Value | None = None,
    value: Value | None = None,
    bias: Value | None = None,
    mask: Value | None = None,
    attention_bias: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    past_sequence_length: Value | None = None,
    cache_indirection: Value | None = None,
    *,
    num_heads: int,
    mask_filter_value: float = -10000.0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> list[Value]:
    _reject_features(
        past_sequence_length=past_sequence_length,
        cache_indirection=cache_indirection,
        qk=any(output_names[3:]),
    )
    if key and value:
        parts = [query, key, value]
    else:
        parts = [query, *_unpack_qkv(key, 2)] if key else _unpack_qkv(query, 3)
    if bias:  # keys and values of rank 4 already include their bias
        width = parts[0].shape[2]
        biases = ops.split(bias, 0, [width, width, bias.size - 2 * width])
        parts = [x + part_bias if x.rank == 3 else x for x, part_bias in zip(parts, biases)]
    query, key, value = (split_heads(part, num_heads) for part in parts)
    offset: Dim = 0
    if past_key and past_value:
        offset = past_key.shape[2]
        key, value = ops.concat([past_key, key], 2), ops.concat([past_value, value], 2)
    causal = offset if unidirectional else None
    y = _compute_attention(
        query, key, value, mask, attention_bias, causal, scale, mask_filter_value
    )
    return [y, key, value]


def _unpack_qkv(x: Value, count: int) -> list[Value]:
    """Split [batch, steps, heads, count, depth] into `count` of [batch, steps, heads * depth]."""
    check_rank("key" if count == 2 else "query", x, 5)
    batch, steps, heads, _, depth = x.shape
    return [ops.reshape(part, (batch, steps, heads * depth)) for part in ops.split(x, 3, count)]


def _rotate_at(x: Value, positions: Value, cos: Value, sin: Value, interleaved: int) -> Value:
    cos, sin = (ops.gather(table, positions, indexing="strict") for table in (cos, sin))
    return apply_rotary_embedding(x, cos, sin, interleaved)


@converts("com.microsoft.RotaryEmbedding")
def convert_rotary_embedding(
    x: Value,
    positions: Value,
    cos: Value,
    sin: Value,
    *,
    interleaved: int = 0,
    is_packed_batching: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
) -> Value:
    """A single position is the start offset of every sequence in the batch."""
    _reject_features(is_packed_batching=is_packed_batching, scale=scale != 1)
    heads = split_heads(x, num_heads or x.shape[-1] // (2 * cos.shape[1]))
    if positions.rank < 2:
        positions = ops.reshape(positions, (1, 1)) + ops.iota(heads.shape[2])
    if rotary_embedding_dim:
        cos, sin = (ops.narrow(table, 1, 0, rotary_embedding_dim // 2) for table in (cos, sin))
    y = _rotate_at(heads, positions, cos, sin, interleaved)
    return join_heads(y) if x.rank == 3 else y


def _update_cache(past: Value | None, new: Value, starts: Value, length: Dim) -> Value:
    """Build a cache of `length` steps: the past up to `starts`, then `new`, then zeros."""
    if past is None:
        return ops.pad(new, [(0, 0), (0, 0), (0, length - new.shape[2]), (0, 0)])
    index, count = ops.iota(length), new.shape[2]
    candidates = ops.pad(ops.concat([past, new], 2), [(0, 0), (0, 0), (0, 1), (0, 0)])
    indices = ops.select(index < starts, index, ops.minimum(index - starts, count) + past.shape[2])
    return ops.gather(candidates, indices, 2, batch_dims=1)


@converts("com.microsoft.GroupQueryAttention")
def convert_group_query_attention(
    query: Value,
    key: Value | None,
    value: Value | None,
    past_key: Value | None,
    past_value: Value | None,
    last_indices: Value,
    total_length: Value,
    cos: Value | None = None,
    sin: Value | None = None,
    positions: Value | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    do_rotary: int = 0,
    local_window_size: int = -1,
    rotary_interleaved: int = 0,
    scale: float = 0.0,
    smooth_softmax: int = -1,
    softcap: float = 0.0,
) -> tuple[Value, Value, Value]:
    """Causal attention over a key-value cache with one length per batch entry."""
    _reject_features(smooth_softmax=smooth_softmax == 1)
    if key is None or value is None:
        heads = [num_heads, kv_num_heads, kv_num_heads]
        query, key, value = ops.split(split_heads(query, sum(heads)), 1, heads)
    query = split_heads(query, num_heads)
    key, value = split_heads(key, kv_num_heads), split_heads(value, kv_num_heads)
    (batch, _, steps, _), length = query.shape, ops.size_of(total_length)
    ends = ops.reshape(ops.cast(last_indices, INT64), (batch, 1)) + 1
    ops.assert_(
        (ends > 0) & (ends <= length), "seqlens_k is negative or exceeds total_sequence_length."
    )
    starts = ops.maximum(ends - steps, 0)
    if do_rotary and cos and sin:
        position_ids = positions or starts + ops.iota(steps)
        query, key = (
            _rotate_at(x, position_ids, cos, sin, rotary_interleaved) for x in (query, key)
        )
    length = dims.maximum(length, past_key.shape[2] if past_key else 0)
    key, value = (
        _update_cache(past_key, key, starts, length),
        _update_cache(past_value, value, starts, length),
    )
    left_window = local_window_size - 1 if local_window_size > 0 else -1
    masks = build_window_masks(steps, length, ops.reshape(starts, (batch, 1, 1, 1)), left_window, 0)
    query, scale = resolve_scale(query, scale or None)
    k, v = repeat_heads(key, num_heads), repeat_heads(value, num_heads)
    if softcap > 0:
        y = compute_attention_stages(query, k, masks, scale, softcap, query.dtype)[-1] @ v
    else:
        y = ops.attention(query, k, v, *masks, scale=scale)
    return join_heads(y), key, value
