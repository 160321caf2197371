"""Primitives with data-dependent result shapes. A target may reject them."""

import numpy as np

from bridge.common import dims
from bridge.common.dims import Dim
from bridge.common.errors import ShapeError
from bridge.common.ir.builder import create_dim, emit, emit_all
from bridge.common.ir.constraints import unify_shapes
from bridge.common.ir.dtypes import BOOL, INT64, Array, get_compute_dtype
from bridge.common.ir.graph import Value
from bridge.common.ir.op import Op
from bridge.common.ir.types import TensorType, replace_dim
from bridge.common.ops.casting import cast
from bridge.common.ops.constants import constant, constant_of
from bridge.common.ops.creation import scalar
from bridge.common.ops.indexing import gather
from bridge.common.ops.shaping import reshape, squeeze


class Selection(Op, abstract=True):
    def simplify(self, *operands: Value) -> tuple[Value, ...] | None:
        if self.symbols or not all(value.is_constant for value in operands):
            return None
        results = self.evaluate(*(constant_of(value, "an operand") for value in operands))
        return tuple(map(constant, results if type(results) is tuple else (results,)))


class Nonzero(Selection):
    """The coordinates of the true elements in row-major order, as int64 [count, rank]."""

    def infer(self, x: TensorType) -> TensorType:
        return TensorType(INT64, (create_dim(x.size), x.rank))

    def evaluate(self, x: Array) -> Array:
        return np.argwhere(x).astype(INT64)


def nonzero(x: Value) -> Value:
    return emit(Nonzero(), cast(x, BOOL))


def compress(x: Value, mask: Value, axis: int) -> Value:
    """The slices along `axis` where the vector `mask` is true."""
    return gather(x, squeeze(nonzero(mask), 1), axis, indexing="strict")


class Unique(Selection):
    """The distinct slices along axis 0, sorted or else in order of first appearance.

    Also returns, as int64: their first indices, the inverse indices, and their counts.
    """

    sort: bool

    def infer(self, x: TensorType) -> list[TensorType]:
        count = create_dim(x.shape[0])
        index_type = TensorType(INT64, (count,))
        return [
            x.with_shape(replace_dim(x.shape, 0, count)),
            index_type,
            TensorType(INT64, x.shape[:1]),
            index_type,
        ]

    def evaluate(self, x: Array) -> tuple[Array, ...]:
        upcast, axis = x.astype(get_compute_dtype(x.dtype)), 0 if x.ndim > 1 else None
        _, first, inverse, counts = np.unique(upcast, True, True, True, axis, equal_nan=False)
        order = np.arange(len(first)) if self.sort else np.argsort(first)
        indices = (first[order], np.argsort(order)[inverse.reshape(-1)], counts[order])
        return x[first[order]], *(index.astype(INT64) for index in indices)


def unique(x: Value, *, sort: bool) -> tuple[Value, ...]:
    return emit_all(Unique(sort=sort), x)


class NonMaxSuppression(Selection):
    """Greedy non-maximum suppression, for each batch item and class.

    Operands: [batch, boxes, 4] as two opposite corners, [batch, classes, boxes] scores, and the
    scalar IoU and score thresholds. A box is dropped if its IoU with a selected one is above the
    first, or if its score is not above the second. Returns int64 [count, 3] rows of batch, class
    and box index, at most `most` per batch item and class. On equal scores the first box wins.
    """

    most: Dim

    def infer(self, boxes: TensorType, scores: TensorType, *thresholds: TensorType) -> TensorType:
        if scores.rank != 3 or any(threshold.rank for threshold in thresholds):
            raise ShapeError(
                "suppression needs [batch, classes, boxes] scores and scalar thresholds, "
                f"but got {scores} and {', '.join(map(str, thresholds))}."
            )
        batch, classes, count = scores.shape
        unify_shapes(boxes.shape, (batch, count, 4), "the boxes and the scores' [batch, boxes, 4]")
        max_count = dims.clamp(self.most, 0, count)
        return TensorType(INT64, (create_dim(batch * classes * max_count), 3))

    def evaluate(
        self, boxes: Array, scores: Array, iou_threshold: Array, score_threshold: Array
    ) -> Array:
        boxes = boxes.astype(get_compute_dtype(boxes.dtype))
        lows = np.minimum(boxes[..., :2], boxes[..., 2:])
        highs = np.maximum(boxes[..., :2], boxes[..., 2:])
        areas = (highs - lows).prod(-1)
        rows = []
        for batch_index, class_index in np.ndindex(*scores.shape[:2]):
            low, high, area = lows[batch_index], highs[batch_index], areas[batch_index]
            score = scores[batch_index, class_index]
            candidates = np.argsort(-score, kind="stable")
            candidates = candidates[score[candidates] > score_threshold]
            for _ in range(min(int(self.most), len(candidates))):
                if not len(candidates):
                    break
                best, candidates = candidates[0], candidates[1:]
                rows.append((batch_index, class_index, best))
                sides = np.minimum(high[best], high[candidates]) - np.maximum(
                    low[best], low[candidates]
                )
                intersection = np.maximum(sides, 0).prod(-1)
                iou = intersection / (area[best] + area[candidates] - intersection)
                candidates = candidates[~(iou > iou_threshold)]
        return np.array(rows, INT64).reshape(-1, 3)


def non_max_suppression(
    boxes: Value,
    scores: Value,
    max_count: Dim,
    iou_threshold: Value | float,
    score_threshold: Value | float,
) -> Value:
    thresholds = (reshape(scalar(t, scores.dtype), ()) for t in (iou_threshold, score_threshold))
    return emit(NonMaxSuppression(most=max_count), boxes, scores, *thresholds)
