"""Non-maximum suppression."""

import math
from collections.abc import Callable

from bridge.common import dims, ops
from bridge.common.dims import Dim
from bridge.common.ir.dtypes import FLOAT32, INT32, INT64
from bridge.common.ir.graph import Value
from bridge.tf.ops.attributes import expect_rank, read_count
from bridge.tf.ops.segments import compute_run_offsets, count_ids
from bridge.tf.registry import converts
from bridge.tf.translator.non_finite import can_be_non_finite


def _read_max_count(max_count: Value) -> Dim:
    return read_count(max_count, "the number of boxes to keep")


def _suppress(
    boxes: Value, scores: Value, max_count: Dim, iou_threshold: Value, score_threshold: Value
) -> Value:
    """`ops.non_max_suppression` in float32, with TensorFlow's check."""
    iou_threshold, score_threshold = (
        ops.cast(iou_threshold, scores.dtype),
        ops.cast(score_threshold, scores.dtype),
    )
    boxes, scores, iou_threshold, score_threshold = (
        ops.cast(x, FLOAT32) for x in (boxes, scores, iou_threshold, score_threshold)
    )
    ops.assert_(
        (iou_threshold >= 0) & (iou_threshold <= 1), "iou_threshold must lie between 0 and 1."
    )
    is_candidate = scores > score_threshold
    _assume_finite_boxes(boxes, ops.reduce(is_candidate, "any", 1))
    scores = ops.select(is_candidate, scores, -math.inf)  # a NaN score is never a candidate
    return ops.non_max_suppression(boxes, scores, max_count, iou_threshold, score_threshold)


def _assume_finite_boxes(boxes: Value, is_candidate: Value) -> None:
    """TensorFlow's IoU of a non-finite box depends on which coordinate is not finite."""
    if can_be_non_finite(boxes):
        ops.assume(
            ops.reduce(ops.abs_(boxes) < math.inf, "all", -1) | ~is_candidate,
            "a box above score_threshold has a coordinate that is NaN or infinite, for which "
            "TensorFlow's non-max suppression is not reproduced. Check the inputs.",
        )


@converts("NonMaxSuppressionV2", "NonMaxSuppressionV3")
def convert_non_max_suppression_v2(
    boxes: Value,
    scores: Value,
    max_count: Value,
    iou_threshold: Value,
    score_threshold: Value | None = None,
) -> Value:
    score_threshold = score_threshold or ops.scalar(-math.inf, FLOAT32)
    boxes, scores = ops.expand_dims(boxes, 0), ops.expand_dims(expect_rank(scores, 1), (0, 1))
    return ops.cast(
        ops.item(
            _suppress(boxes, scores, _read_max_count(max_count), iou_threshold, score_threshold),
            1,
            2,
        ),
        INT32,
    )


@converts("NonMaxSuppression")
def convert_non_max_suppression(
    boxes: Value, scores: Value, max_count: Value, *, iou_threshold: float = 0.5
) -> Value:
    return convert_non_max_suppression_v2(
        boxes, scores, max_count, ops.scalar(iou_threshold, FLOAT32)
    )


def _append_count(max_count: Value, pad: bool, *selected: Value) -> tuple[Value, ...]:
    """Return the per-box vectors `selected`, padded if `pad` is set, and the box count."""
    count = selected[0].shape[0]
    if pad:
        selected = tuple(
            ops.update_slice(ops.full((_read_max_count(max_count),), 0, x.dtype), x, (0,))
            for x in selected
        )
    return *selected, ops.scalar(count, INT32)


@converts("NonMaxSuppressionV4", outputs=("selected_indices", "valid_outputs"))
def convert_non_max_suppression_v4(
    boxes: Value,
    scores: Value,
    max_count: Value,
    iou_threshold: Value,
    score_threshold: Value,
    *,
    pad_to_max_output_size: bool = False,
) -> tuple[Value, ...]:
    return _append_count(
        max_count,
        pad_to_max_output_size,
        convert_non_max_suppression_v2(boxes, scores, max_count, iou_threshold, score_threshold),
    )


def _select_greedily(
    scores: Value,
    max_count: Dim,
    score_threshold: Value,
    decay_scores: Callable[[Value, Value], Value],
) -> tuple[Value, Value]:
    """Greedy selection. After each choice, `decay_scores(scores, box)` updates the other scores."""
    count = scores.shape[0]

    def mask_scores(scores: Value) -> Value:
        return ops.select(scores > score_threshold, scores, -math.inf)

    def emit_step(_: Value, scores: Value) -> ops.LoopBodyResult:
        best = ops.arg_reduce(ops.pad(scores, [(0, 1)], -math.inf), "max", 0)
        remaining = mask_scores(
            ops.select(ops.eq(ops.iota(count), best), -math.inf, decay_scores(scores, best))
        )
        selected = [ops.cast(best, INT32), ops.reduce(scores, "max")]
        return ops.LoopBodyResult(
            [remaining], selected, ops.reduce(remaining > score_threshold, "any")
        )

    start = ops.reduce(scores > score_threshold, "any")
    _, indices, selected_scores = ops.loop(
        emit_step, [mask_scores(scores)], count=max_count, start=start
    )
    return indices, selected_scores


def _compute_iou(boxes: Value, index: Value) -> Value:
    """Return the IoU of box `index` with every box."""
    first, second = ops.split(boxes, 1, 2)
    low, high = ops.minimum(first, second), ops.maximum(first, second)
    areas = ops.reduce(high - low, "prod", 1)
    top, left, bottom, right = (
        ops.item(corner, 1, axis) for corner in (low, high) for axis in (0, 1)
    )
    all_boxes = ops.Boxes(left, top, right, bottom, areas)
    box = ops.Boxes(*(ops.gather(field, index) for field in all_boxes))
    return ops.box_iou(all_boxes, box, zero_if_disjoint=True)


@converts("NonMaxSuppressionV5", outputs=("selected_indices", "selected_scores", "valid_outputs"))
def convert_non_max_suppression_v5(
    boxes: Value,
    scores: Value,
    max_count: Value,
    iou_threshold: Value,
    score_threshold: Value,
    sigma: Value,
    *,
    pad_to_max_output_size: bool = False,
) -> tuple[Value, ...]:
    """Soft NMS: with `sigma` > 0, the IoU decays a box's score and never removes the box."""

    def decay_scores(scores: Value, best: Value) -> Value:
        iou = _compute_iou(boxes, best)
        soft = scores * ops.exp(-0.5 / sigma * iou * iou)
        return ops.select(sigma > 0, soft, ops.select(iou > iou_threshold, -math.inf, scores))

    if sigma.is_constant and not ops.constant_of(sigma, "sigma"):
        indices = convert_non_max_suppression_v2(
            boxes, scores, max_count, iou_threshold, score_threshold
        )
        return _append_count(
            max_count, pad_to_max_output_size, indices, ops.gather(scores, indices)
        )
    ops.unify_shapes(boxes.shape, (*scores.shape, 4), "the boxes and the scores")
    ops.assert_(sigma >= 0, "soft_nms_sigma must not be negative.")
    _assume_finite_boxes(boxes, scores > score_threshold)
    indices, selected_scores = _select_greedily(
        scores, _read_max_count(max_count), score_threshold, decay_scores
    )
    message = "soft suppression would raise a negative score; set score_threshold to 0 or more."
    ops.assume((selected_scores >= 0) | ops.eq(sigma, 0), message)
    return _append_count(max_count, pad_to_max_output_size, indices, selected_scores)


@converts("NonMaxSuppressionWithOverlaps")
def convert_non_max_suppression_with_overlaps(
    overlaps: Value, scores: Value, max_count: Value, iou_threshold: Value, score_threshold: Value
) -> Value:
    ops.unify_shapes(overlaps.shape, scores.shape * 2, "the overlaps and the pairs of boxes")

    def decay_scores(scores: Value, best: Value) -> Value:
        return ops.select(ops.gather(overlaps, best, 1) > iou_threshold, -math.inf, scores)

    return _select_greedily(scores, _read_max_count(max_count), score_threshold, decay_scores)[0]


@converts(
    "CombinedNonMaxSuppression",
    outputs=("nmsed_boxes", "nmsed_scores", "nmsed_classes", "valid_detections"),
)
def convert_combined_non_max_suppression(
    boxes: Value,
    scores: Value,
    max_size_per_class: Value,
    max_total_size: Value,
    iou_threshold: Value,
    score_threshold: Value,
    *,
    pad_per_class: bool = False,
    clip_boxes: bool = True,
) -> tuple[Value, ...]:
    """[batch, boxes, 1 or classes, 4] boxes and [batch, boxes, classes] scores."""
    (batch, count, classes), max_per_class = (
        expect_rank(scores, 3).shape,
        _read_max_count(max_size_per_class),
    )
    width = _read_max_count(max_total_size)
    for count_limit in (max_per_class, width):
        ops.require(1, "<=", count_limit, "max_size_per_class and max_total_size must be positive")
    width = dims.minimum(width, max_per_class * classes) if pad_per_class else width
    scores = ops.swap_axes(scores)
    if expect_rank(boxes, 4).shape[2] == 1:
        rows = _suppress(
            ops.squeeze(boxes, 2), scores, max_per_class, iou_threshold, score_threshold
        )
        batch_index, label, box = ops.unstack(rows, 1)
    else:
        class_boxes = ops.broadcast_to(ops.swap_axes(boxes, 1, 2), (batch, classes, count, 4))
        groups = batch * classes
        class_boxes, class_scores = (
            ops.reshape(class_boxes, (groups, count, 4)),
            ops.reshape(scores, (groups, 1, count)),
        )
        group, _, box = ops.unstack(
            _suppress(class_boxes, class_scores, max_per_class, iou_threshold, score_threshold), 1
        )
        batch_index, label = (
            group / dims.maximum(classes, 1),
            ops.rem(group, dims.maximum(classes, 1)),
        )

    # Scatter each image's boxes into one row, to take the top k across all classes.
    counts = count_ids(batch_index, batch, INT64)
    slots = ops.stack([batch_index, compute_run_offsets(batch_index, counts)], 1)
    capacity = dims.minimum(max_per_class, count) * classes
    shape = (batch, dims.maximum(capacity, width))

    def scatter_to_slots(values: Value, fill: Value) -> Value:
        return ops.scatter_nd(ops.broadcast_to(fill, (*shape, *values.shape[1:])), slots, values)

    # TensorFlow leaves a score and class of -1 in unused slots, which beats any lower score.
    unused = ops.scalar(-1, FLOAT32)
    selected = ops.gather_nd(scores, ops.stack([batch_index, label, box], 1))
    ranked = scatter_to_slots(
        selected, ops.select(ops.iota(shape[1]) < capacity, unused, -math.inf)
    )
    best, order = ops.top_k(ranked, k=width, axis=1)
    corners = ops.gather_nd(boxes, ops.stack([batch_index, box, label], 1))
    corners = ops.clamp(corners, 0, 1) if clip_boxes else corners
    corners = ops.gather(scatter_to_slots(corners, ops.scalar(0, FLOAT32)), order, 1, batch_dims=1)
    labels = ops.gather_elements(scatter_to_slots(ops.cast(label, FLOAT32), unused), order, axis=1)
    valid = ops.iota(width) < ops.expand_dims(counts, 1)
    return (
        ops.select(ops.expand_dims(valid, 2), corners, 0),
        ops.select(valid, best, 0),
        ops.select(valid, labels, 0),
        ops.cast(ops.minimum(counts, width), INT32),
    )
