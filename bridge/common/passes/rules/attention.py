"""Fusing attention, with its scale and its masks."""

import math
from typing import NamedTuple

from bridge.common import ops
from bridge.common.dims import Shape, product
from bridge.common.ir import dtypes
from bridge.common.ir.builder import emit
from bridge.common.ir.graph import Value
from bridge.common.passes import patterns as p
from bridge.common.passes.matchers import (
    get_fill_value,
    get_op,
    get_operands,
    get_producer,
    is_wide_float,
    split_scale,
)
from bridge.common.passes.rewriter import Miss, rewrite

_MAX_DEPTH = 8  # scalings, masks and reshapes between the product and the softmax


class _Scores(NamedTuple):
    """left @ right, perhaps transposed, times a scale, and then masked."""

    left: Value
    right: Value
    transposed: bool = False
    scale: float = 1.0
    masks: tuple[tuple[Value, bool], ...] = ()  # each with whether true means masked out
    fill: float | None = None
    masked_shape: Shape = ()  # of the scores where they meet the masks
    regrouped: bool = False  # whether a reshape splits or merges the batch and the heads

    def add_mask(self, mask: Value, is_inverted: bool, result: Value) -> _Scores | None:
        if self.masks and self.regrouped and self.masked_shape != result.shape:
            return None
        return self._replace(masks=(*self.masks, (mask, is_inverted)), masked_shape=result.shape)


def _match_scores(value: Value, depth: int) -> _Scores | None:
    op, operands = get_producer(value), get_operands(value)
    if isinstance(op, ops.Matmul):
        return _Scores(operands[0], operands[1])
    if not depth:
        return None
    if scaling := split_scale(value):
        inner = _match_scores(scaling[1], depth - 1)
        if not inner or inner.masks or not (inner.scale == 1 or is_wide_float(value.dtype)):
            return None
        return inner._replace(scale=inner.scale * scaling[0])
    if isinstance(op, ops.Transpose) and op.perm == _get_matrix_transpose_perm(value.rank):
        inner = _match_scores(operands[0], depth - 1)
        return (
            inner._replace(transposed=not inner.transposed) if inner and not inner.masks else None
        )
    if (
        isinstance(op, ops.Reshape)
        and value.rank > 2
        and value.shape[-2:] == operands[0].shape[-2:]
    ):
        inner = _match_scores(operands[0], depth - 1)
        return inner and inner._replace(regrouped=True)
    if isinstance(op, ops.Add):
        for scores, bias in (operands, operands[::-1]):
            if inner := _match_scores(scores, depth - 1):
                return inner.add_mask(bias, False, value)
    if isinstance(op, ops.Select):
        _, if_true, if_false = operands
        for scores, other, is_inverted in ((if_true, if_false, False), (if_false, if_true, True)):
            fill = get_fill_value(other)
            inner = None if fill is None else _match_scores(scores, depth - 1)
            if inner and inner.fill in (None, fill):
                return inner._replace(fill=fill).add_mask(operands[0], is_inverted, value)
    return None


def _get_matrix_transpose_perm(rank: int) -> tuple[int, ...]:
    return (*range(rank - 2), rank - 1, rank - 2)


def _extract_scale(value: Value, depth: int = 3) -> tuple[float, Value]:
    """Split a scale off the query or the key, even one applied before the split into heads."""
    if (
        is_wide_float(value.dtype)
        and (scaling := split_scale(value))
        and scaling[1].rank == value.rank
    ):
        return scaling
    if depth and isinstance(get_producer(value), ops.Transpose | ops.Reshape):
        scale, inner = _extract_scale(get_operands(value)[0], depth - 1)
        if scale != 1:
            return scale, emit(get_op(value), inner)
    return 1.0, value


_WEIGHTS = p.softmax("scores").used_once().named("weights")
_ZEROED = p.select("keep_mask", _WEIGHTS, 0) | _WEIGHTS * p.cast("keep_mask").named("factor")


@rewrite((_WEIGHTS | _ZEROED.used_once()) @ "value", name="attention")
def fuse_attention(
    result: Value,
    scores: Value,
    weights: Value,
    value: Value,
    keep_mask: Value | None,
    factor: Value | None,
) -> Value | Miss:
    matched = _match_scores(scores, _MAX_DEPTH)
    if not matched or get_op(weights).axis != weights.rank - 1:
        return Miss("the weights are not a softmax over the keys of a masked product")
    fill = -math.inf if matched.fill is None else matched.fill
    if keep_mask and [mask for mask in matched.masks if mask[0].dtype == dtypes.BOOL] != [
        (keep_mask, False)
    ]:
        return Miss("the weights are zeroed by another mask than the scores")
    if factor and not math.isfinite(fill):
        return Miss("a fully masked row is NaN, even when multiplied by 0")
    heads = (matched.masked_shape or scores.shape)[:-2]
    if matched.regrouped and (keep_mask or not _has_matrix_per_head(matched, scores, value, heads)):
        return Miss("the heads are regrouped, and an operand is shared between them")
    (left_scale, left), (right_scale, right) = (
        _extract_scale(matched.left),
        _extract_scale(matched.right),
    )
    right = ops.swap_axes(right)
    query, key = (right, left) if matched.transposed else (left, right)
    if matched.regrouped:
        query, key, value = (ops.reshape(x, (*heads, *x.shape[-2:])) for x in (query, key, value))
    attended = ops.attention(
        query,
        key,
        value,
        *(~mask if is_inverted else mask for mask, is_inverted in matched.masks),
        scale=matched.scale * left_scale * right_scale,
        fill=fill,
        zero_masked=keep_mask is not None,
    )
    return ops.reshape(attended, result.shape) if matched.regrouped else attended


def _has_matrix_per_head(matched: _Scores, scores: Value, value: Value, heads: Shape) -> bool:
    """Whether query, key and value each hold one matrix for each head, with no broadcasting."""
    input_batch, output_batch = matched.left.shape[:-2], scores.shape[:-2]
    lengths = (matched.left.shape[-2], matched.right.shape[-1])[:: -1 if matched.transposed else 1]
    return (
        input_batch == matched.right.shape[:-2]
        and output_batch == value.shape[:-2]
        and lengths == scores.shape[-2:]
        and product(input_batch) == product(heads) == product(output_batch)
    )
