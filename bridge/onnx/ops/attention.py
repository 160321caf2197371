"""Scaled dot-product, flex and linear attention, and rotary position embeddings."""

import functools
import math
from collections.abc import Sequence

from bridge.common import ops
from bridge.common.dims import Dim
from bridge.common.errors import BridgeError, ShapeError
from bridge.common.io.onnx_schema import get_dtype
from bridge.common.ir import dtypes
from bridge.common.ir.dtypes import BOOL, FLOAT32, INT64
from bridge.common.ir.graph import Value
from bridge.onnx.ops.operands import Subgraph
from bridge.onnx.registry import check_choice, converts


def unflatten_heads(x: Value, head_count: Dim | None) -> Value:
    """Reshape [batch, steps, heads * depth] to [batch, steps, heads, depth]."""
    if x.rank != 3 or not head_count:
        raise ShapeError(
            f"expected rank 4, or rank 3 with a head count, but got {x} and {head_count} heads."
        )
    return ops.reshape(x, (*x.shape[:2], head_count, x.shape[2] // head_count))


def split_heads(x: Value, head_count: Dim | None) -> Value:
    """Return `x` as [batch, heads, steps, depth]. An `x` of rank 4 already has that layout."""
    return x if x.rank == 4 else ops.swap_axes(unflatten_heads(x, head_count), 1, 2)


def join_heads(x: Value) -> Value:
    batch, heads, steps, depth = x.shape
    return ops.reshape(ops.swap_axes(x, 1, 2), (batch, steps, heads * depth))


def repeat_heads(x: Value, head_count: Dim, axis: int = 1) -> Value:
    """Repeat each head on `axis` for its group, so that there are `head_count` heads."""
    input_head_count = x.shape[axis]
    if input_head_count == head_count:
        return x
    message = f"{head_count} heads are not a multiple of {input_head_count}"
    ops.require(head_count % input_head_count, "==", 0, message)
    return ops.repeat(x, head_count // input_head_count, axis)


def resolve_scale(query: Value, scale: float | None) -> tuple[Value, float]:
    """Return the query and the scale, by default 1 / sqrt(depth).

    A scale that depends on a dynamic depth is multiplied into the query.
    """
    depth = query.shape[-1]
    if scale is not None:
        return query, scale
    if isinstance(depth, int):
        return query, 1 / math.sqrt(max(depth, 1))
    return query * ops.rsqrt(ops.scalar(depth, query.dtype)), 1.0


def build_window_masks(
    query_count: Dim, key_count: Dim, offset: Value | Dim, left_window: int, right_window: int
) -> list[Value]:
    """Build the masks that limit each query, at position index + `offset`, to a window of keys.

    A negative `left_window` or `right_window` leaves that side unbounded.
    """
    positions = ops.expand_dims(ops.iota(query_count), 1) + offset
    masks = [ops.iota(key_count) >= positions - left_window] if left_window >= 0 else []
    return [*masks, ops.iota(key_count) <= positions + right_window] if right_window >= 0 else masks


def _pad_mask(mask: Value, scores_shape: Sequence[Dim]) -> Value:
    """Pad `mask` to the key dimension of `scores_shape`, masking the added keys."""
    amounts = [*[(0, 0)] * (mask.rank - 1), (0, scores_shape[-1] - mask.shape[-1])]
    ops.require(
        mask.shape[-1], "<=", scores_shape[-1], "the mask's last dimension exceeds the key count"
    )
    mask = ops.pad(mask, amounts, 0 if mask.dtype == BOOL else -math.inf)
    ops.broadcast_to(mask, scores_shape)  # checks that the mask does not expand the scores
    return mask


@converts("Attention", takes_output_names=True)
def convert_attention(
    output_names: Sequence[str],
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    lengths: Value | None = None,
    *,
    is_causal: int = 0,
    kv_num_heads: int | None = None,
    left_window_size: int = -1,
    q_num_heads: int | None = None,
    qk_matmul_output_mode: int = 0,
    right_window_size: int = -1,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: int = 0,
) -> list[Value]:
    if (past_key is None) != (past_value is None):
        raise BridgeError("past_key and past_value must both be present, or both be omitted.")
    if past_key and lengths:
        raise BridgeError("nonpad_kv_seqlen cannot be combined with past_key and past_value.")
    if not 0 <= qk_matmul_output_mode <= 3:
        raise BridgeError(f"qk_matmul_output_mode={qk_matmul_output_mode} must be from 0 to 3.")
    is_packed, query = query.rank == 3, split_heads(query, q_num_heads)
    key, value = split_heads(key, kv_num_heads), split_heads(value, kv_num_heads)
    batch, heads, query_count, _ = query.shape
    offset: Value | Dim = 0
    if past_key and past_value:
        offset = past_key.shape[2]
        key, value = ops.concat([past_key, key], 2), ops.concat([past_value, value], 2)
    key_count, boolean_masks, biases = key.shape[2], [], []
    if lengths:
        lengths = ops.reshape(lengths, (batch, 1, 1, 1))
        offset = lengths - query_count
        boolean_masks.append(ops.iota(key_count) < lengths)
    boolean_masks += build_window_masks(
        query_count, key_count, offset, left_window_size, 0 if is_causal else right_window_size
    )
    if mask and mask.dtype == BOOL:
        boolean_masks.append(_pad_mask(mask, (batch, heads, query_count, key_count)))
    elif mask:
        biases = [_pad_mask(ops.cast(mask, query.dtype), (batch, heads, query_count, key_count))]
        boolean_masks.append(ops.ne(biases[0], -math.inf))
    masks = [*biases, functools.reduce(ops.and_, boolean_masks)] if boolean_masks else []
    query, scale = resolve_scale(query, scale)
    k, v = repeat_heads(key, heads), ops.cast(repeat_heads(value, heads), query.dtype)
    precision = get_dtype(softmax_precision) if softmax_precision else query.dtype
    if softcap > 0 or any(output_names[3:]) or precision != query.dtype or query.dtype.itemsize < 4:
        intermediates = compute_attention_stages(query, k, masks, scale, softcap, precision)
        y, qk_outputs = intermediates[-1] @ v, [intermediates[qk_matmul_output_mode]]
    else:
        y, qk_outputs = ops.attention(query, k, v, *masks, scale=scale, zero_masked=True), []
    return [join_heads(y) if is_packed else y, key, value, *qk_outputs]


def compute_attention_stages(
    query: Value,
    key: Value,
    masks: Sequence[Value],
    scale: float,
    softcap: float,
    precision: dtypes.DType,
) -> list[Value]:
    """Return the raw, soft-capped and masked scores, and the attention weights.

    Each operand is scaled by sqrt(scale) first, which keeps 16-bit products finite.
    """
    root = math.sqrt(abs(scale))
    scores = (query * math.copysign(root, scale)) @ ops.swap_axes(key * root)
    masked = capped = ops.tanh(scores / softcap) * softcap if softcap > 0 else scores
    for mask in masks:
        masked = ops.select(mask, masked, -math.inf) if mask.dtype == BOOL else masked + mask
    weights = ops.cast(ops.softmax(ops.cast(masked, precision), axis=-1), query.dtype)
    return [scores, capped, masked, ops.select(masks[-1], weights, 0) if masks else weights]


@converts("ai.onnx.preview.FlexAttention")
def convert_flex_attention(
    query: Value,
    key: Value,
    value: Value,
    *,
    prob_mod: Subgraph | None = None,
    scale: float | None = None,
    score_mod: Subgraph | None = None,
    softmax_precision: int = 0,
) -> Value:
    dtype, heads = query.dtype, query.shape[1]
    precision = (
        get_dtype(softmax_precision) if softmax_precision else dtypes.get_compute_dtype(dtype)
    )
    query, key, value = (ops.cast(repeat_heads(x, heads), precision) for x in (query, key, value))
    query, scale = resolve_scale(query, scale)
    if not score_mod and not prob_mod:
        return ops.cast(ops.attention(query, key, value, scale=scale), dtype)
    scores = query @ ops.swap_axes(key) * scale
    weights = ops.softmax(score_mod(scores)[0] if score_mod else scores, axis=-1)
    return ops.cast((prob_mod(weights)[0] if prob_mod else weights) @ value, dtype)


@converts("LinearAttention", takes_output_names=True)
def convert_linear_attention(
    output_names: Sequence[str],
    query: Value,
    key: Value,
    value: Value,
    past: Value | None = None,
    decay: Value | None = None,
    beta: Value | None = None,
    *,
    kv_num_heads: int,
    q_num_heads: int,
    chunk_size: int = 64,
    scale: float = 0.0,
    update_rule: str = "gated_delta",
    v_num_heads: int = 0,
) -> list[Value]:
    check_choice("update_rule", update_rule, "linear", "gated", "delta", "gated_delta")
    if ("gated" in update_rule, "delta" in update_rule) != (bool(decay), bool(beta)):
        raise BridgeError(
            f"update_rule={update_rule!r} does not match the inputs: exactly the gated rules take "
            "decay, and exactly the delta rules take beta."
        )
    (batch, steps, _), heads = query.shape, v_num_heads or kv_num_heads
    query_heads = max(q_num_heads, heads)

    def to_time_major(x: Value, input_heads: Dim, target_heads: Dim) -> Value:
        """Convert `x` to float32 [steps, batch, target_heads, depth, 1]."""
        x = repeat_heads(unflatten_heads(ops.cast(x, FLOAT32), input_heads), target_heads, axis=2)
        return ops.expand_dims(ops.swap_axes(x, 0, 1), -1)

    q, factor = resolve_scale(
        ops.swap_axes(to_time_major(query, q_num_heads, query_heads)), scale or None
    )
    k, v = (
        to_time_major(key, kv_num_heads, heads),
        ops.swap_axes(to_time_major(value, heads, heads)),
    )
    gates = decay and ops.exp(to_time_major(decay, heads, heads))
    betas = beta and to_time_major(beta, beta.shape[2], heads)
    shape = (batch, heads, k.shape[3], v.shape[4])

    def build_step(time: Value, state: Value) -> ops.LoopBodyResult:
        step_key, update = ops.gather(k, time), ops.gather(v, time)
        state = state * ops.gather(gates, time) if gates else state
        if betas:
            update = ops.gather(betas, time) * (update - ops.swap_axes(step_key) @ state)
        state = ops.reshape(state + step_key * update, shape)
        output = ops.gather(q, time) @ repeat_heads(state, query_heads) * factor
        return ops.LoopBodyResult([state], [output, state][: 1 + any(output_names[2:])])

    initial_state = (
        ops.reshape(ops.cast(past, FLOAT32), shape) if past else ops.full(shape, 0, FLOAT32)
    )
    final_state, step_outputs, *states = ops.loop(build_step, [initial_state], count=steps)
    y = ops.reshape(ops.swap_axes(step_outputs, 0, 1), (batch, steps, query_heads * shape[3]))
    state_outputs = [final_state, *(ops.swap_axes(history, 0, 1) for history in states)]
    return [ops.cast(y, query.dtype), *(ops.cast(x, (past or query).dtype) for x in state_outputs)]


def apply_rotary_embedding(x: Value, cos: Value, sin: Value, interleaved: int) -> Value:
    """Rotate the leading features of [batch, heads, steps, depth] by [batch, steps, pairs]."""
    pair_count, leading_shape = cos.shape[-1], x.shape[:-1]
    rotary_part, rest = ops.split(x, -1, [2 * pair_count, x.shape[-1] - 2 * pair_count])
    axis = -1 if interleaved else -2
    a, b = ops.unstack(
        ops.reshape(
            rotary_part, (*leading_shape, *((pair_count, 2) if interleaved else (2, pair_count)))
        ),
        axis,
    )
    cos, sin = ops.expand_dims(cos, 1), ops.expand_dims(sin, 1)
    rotated_pairs = ops.stack([cos * a - sin * b, sin * a + cos * b], axis)
    return ops.concat([ops.reshape(rotated_pairs, rotary_part.shape), rest], -1)


@converts("RotaryEmbedding")
def convert_rotary_embedding(
    x: Value,
    cos: Value,
    sin: Value,
    positions: Value | None = None,
    *,
    interleaved: int = 0,
    num_heads: int | None = None,
    rotary_embedding_dim: int = 0,
) -> Value:
    heads = split_heads(x, num_heads)
    if positions:
        cos, sin = (
            ops.gather(t, ops.cast(positions, INT64), indexing="strict") for t in (cos, sin)
        )
    pairs = (rotary_embedding_dim or heads.shape[3]) // 2
    y = apply_rotary_embedding(
        heads, ops.narrow(cos, -1, 0, pairs), ops.narrow(sin, -1, 0, pairs), interleaved
    )
    return join_heads(y) if x.rank == 3 else y
