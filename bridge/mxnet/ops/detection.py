"""Anchors, IoU and non-maximum suppression. No result has a data-dependent shape."""

import math
from collections.abc import Callable, Sequence
from typing import Literal

from bridge.common import dims, ops
from bridge.common.dims import Dim, product
from bridge.common.ir.dtypes import BOOL, FLOAT32, INT32
from bridge.common.ir.graph import Value
from bridge.mxnet.ops.validation import require_min_rank, require_rank
from bridge.mxnet.reader.attributes import Floats
from bridge.mxnet.registry import converts

type BoxFormat = Literal["center", "corner"]


def split_pairs(boxes: Value) -> list[Value]:
    """Split the last axis into two pairs: two corners, or a center and a size."""
    return ops.split(boxes, -1, [2, 2])


def make_corners(center: Value, size: Value) -> Value:
    return ops.concat([center - size / 2, center + size / 2], -1)


def _to_center_format(boxes: Value) -> Value:
    low, high = split_pairs(boxes)
    return ops.concat([(low + high) / 2, high - low], -1)


def unpack_boxes(boxes: Value, format: BoxFormat = "corner", border: int = 0) -> ops.Boxes:
    """With `border=1` the coordinates are pixel indices, and both ends belong to the box."""
    first, second = split_pairs(boxes)
    size = second if format == "center" else second - first + border
    corners = make_corners(first, second) if format == "center" else boxes
    left, top, right, bottom = (ops.item(corners, -1, edge) for edge in range(4))
    return ops.Boxes(left, top, right, bottom, ops.reduce(ops.maximum(size, 0), "prod", -1))


def compute_nms_mask(
    boxes: ops.Boxes,
    candidates: Value,
    is_suppressed: Callable[[ops.Boxes, ops.Boxes], Value],
    classes: Value | None = None,
    max_count: Dim | None = None,
) -> Value:
    """Return the keep mask of greedy NMS over [batch, count] boxes, sorted by descending score.

    Each iteration selects one box per batch item and suppresses those that overlap it. Memory is
    linear in the box count, and there is one iteration per selected box.
    """
    count, columns = candidates.shape[1], [*boxes] if classes is None else [*boxes, classes]
    indices, table = ops.iota(count), ops.stack(columns, 2)

    def select_next(_: Value, remaining: Value, mask: Value) -> ops.LoopBodyResult:
        best = ops.arg_reduce(remaining, "max", 1, keepdims=True)
        row = ops.unstack(take_rows(table, best), 2)
        suppressed = is_suppressed(ops.Boxes(*row[: len(boxes)]), boxes)
        if classes is not None:
            suppressed &= ops.eq(row[-1], classes)
        selected = remaining & ops.eq(indices, best)
        remaining &= ~(suppressed | selected)
        return ops.LoopBodyResult(
            [remaining, mask | selected], condition=ops.reduce(remaining, "any")
        )

    initial = [candidates, ops.full(candidates.shape, False, BOOL)]
    trip_count = count if max_count is None else max_count
    return ops.loop(select_next, initial, count=trip_count, start=ops.reduce(candidates, "any"))[1]


def take_rows(rows: Value, order: Value) -> Value:
    return ops.gather(rows, order, 1, batch_dims=1)


def select_top_rows(rows: Value, scores: Value, valid: Value, count: Dim) -> tuple[Value, Value]:
    """Return the `count` highest-scoring valid rows in descending order, and their validity."""
    order = ops.top_k(ops.select(valid, scores, -math.inf), k=count, axis=1)[1]
    return take_rows(rows, order), take_rows(valid, order)


def pack_rows(rows: Value, mask: Value) -> Value:
    """Move the rows that `mask` selects to the front, in order, and fill the rest with -1."""
    order = ops.argsort(ops.cast(~mask, INT32), 1)
    return take_rows(ops.select(ops.expand_dims(mask, 2), rows, -1), order)


def _replace_columns(rows: Value, start: int, columns: Value) -> Value:
    return ops.update_slice(rows, columns, (0, 0, start))


@converts("_contrib_box_nms", "_contrib_box_non_maximum_suppression", outputs=("output0",))
def convert_box_nms(
    x: Value,
    *,
    overlap_thresh: float = 0.5,
    valid_thresh: float = 0.0,
    topk: int = -1,
    coord_start: int = 2,
    score_index: int = 1,
    id_index: int = -1,
    background_id: int = -1,
    force_suppress: bool = False,
    in_format: BoxFormat = "corner",
    out_format: BoxFormat = "corner",
) -> Value:
    """Return the selected rows by descending score, followed by rows of -1."""
    require_min_rank(x, 2)
    if topk == 0:
        return x
    total = x.shape[-2]
    rows = ops.reshape(x, (product(x.shape[:-2]), *x.shape[-2:]))
    scores = ops.item(rows, 2, score_index)
    valid = scores > valid_thresh
    if id_index >= 0:
        valid &= ops.ne(ops.item(rows, 2, id_index), background_id)
    count = total if topk < 0 else dims.minimum(total, topk)
    rows, valid = select_top_rows(rows, scores, valid, count)
    by_class = id_index >= 0 and not force_suppress
    classes = ops.trunc(ops.item(rows, 2, id_index)) if by_class else None
    boxes = ops.narrow(rows, 2, coord_start, 4)
    mask = compute_nms_mask(
        unpack_boxes(boxes, in_format),
        valid,
        lambda a, b: ops.box_iou(a, b) > overlap_thresh,
        classes,
    )
    if in_format != out_format:  # MXNet skips a box whose first coordinate is negative
        other = (
            _to_center_format(boxes)
            if out_format == "center"
            else make_corners(*split_pairs(boxes))
        )
        rows = _replace_columns(
            rows, coord_start, ops.select(ops.narrow(boxes, 2, 0, 1) < 0, boxes, other)
        )
    return ops.reshape(
        ops.pad(pack_rows(rows, mask), [(0, 0), (0, total - count), (0, 0)], -1), x.shape
    )


@converts("_contrib_box_iou")
def convert_box_iou(a: Value, b: Value, *, format: BoxFormat = "corner") -> Value:
    expanded = ops.expand_dims(a, range(a.rank - 1, a.rank + b.rank - 2))
    first, second = unpack_boxes(expanded, format), unpack_boxes(b, format)
    return ops.select(ops.eq(first.area + second.area, 0), 0, ops.box_iou(first, second))


def _decode_boxes(
    deltas: Value, anchors: Value, scales: Sequence[float], clip: float = -1
) -> Value:
    """Apply offsets and log-scales to center-format anchors, and return corners."""
    offset, log_scale = split_pairs(deltas * ops.constant(scales, deltas.dtype))
    center, size = split_pairs(anchors)
    log_scale = ops.minimum(log_scale, clip) if clip > 0 else log_scale
    return make_corners(offset * size + center, ops.exp(log_scale) * size)


@converts("_contrib_box_decode")
def convert_box_decode(
    deltas: Value,
    anchors: Value,
    *,
    std0: float = 1.0,
    std1: float = 1.0,
    std2: float = 1.0,
    std3: float = 1.0,
    clip: float = -1.0,
    format: BoxFormat = "center",
) -> Value:
    shape = ops.unify_shapes(
        anchors.shape[1:], require_rank(deltas, 3).shape[1:], "boxes and anchors"
    )
    anchors = ops.reshape(ops.narrow(anchors, 0, 0, 1), shape)
    deltas = ops.reshape(deltas, (deltas.shape[0], *shape))
    anchors = anchors if format == "center" else _to_center_format(anchors)
    return _decode_boxes(deltas, anchors, (std0, std1, std2, std3), clip)


@converts("_contrib_MultiBoxPrior", "_npx_multibox_prior")
def convert_multibox_prior(
    x: Value,
    *,
    sizes: Floats = (1.0,),
    ratios: Floats = (1.0,),
    clip: bool = False,
    steps: Floats = (-1.0, -1.0),
    offsets: Floats = (0.5, 0.5),
) -> Value:
    """Per pixel: every size at the first ratio, then the first size at the other ratios."""
    height, width = require_rank(x, 4).shape[2:]
    float_height, float_width = ops.scalar(height, FLOAT32), ops.scalar(width, FLOAT32)
    step_y, step_x = steps if min(steps) > 0 else (1 / float_height, 1 / float_width)
    row, column = ops.grid(height, width, FLOAT32)
    coordinates = ops.broadcast_together(
        (column + offsets[1]) * step_x, (row + offsets[0]) * step_y
    )
    anchor_shapes = [(size, ratios[0]) for size in sizes] + [
        (sizes[0], ratio) for ratio in ratios[1:]
    ]
    widths = ops.constant([size * math.sqrt(ratio) for size, ratio in anchor_shapes], FLOAT32)
    heights = ops.constant([size / math.sqrt(ratio) for size, ratio in anchor_shapes], FLOAT32)
    centers = ops.expand_dims(ops.stack(coordinates, -1), 2)
    boxes = make_corners(centers, ops.stack([widths * float_height / float_width, heights], -1))
    boxes = ops.reshape(boxes, (1, height * width * len(anchor_shapes), 4))
    return ops.cast(ops.clamp(boxes, 0, 1) if clip else boxes, x.dtype)


@converts("_contrib_MultiBoxDetection", "_npx_multibox_detection")
def convert_multibox_detection(
    probabilities: Value,
    deltas: Value,
    anchors: Value,
    *,
    clip: bool = True,
    threshold: float = 0.01,
    background_id: int = 0,
    nms_threshold: float = 0.5,
    force_suppress: bool = False,
    variances: Floats = (0.1, 0.1, 0.2, 0.2),
    nms_topk: int = -1,
) -> Value:
    """Return rows of (class, score, corners). A suppressed row stays, with class -1.

    MXNet treats class 0 as the background, regardless of `background_id`.
    """
    batch, _, total = require_rank(probabilities, 3).shape
    ops.unify_shapes(deltas.shape, (batch, total * 4), "the predicted boxes and their scores")
    deltas, anchors = ops.reshape(deltas, (batch, total, 4)), ops.reshape(anchors, (total, 4))
    boxes = _decode_boxes(deltas, _to_center_format(anchors), variances)
    objects = ops.slice_axis(probabilities, 1, 1)
    scores = ops.reduce(objects, "max", 1)
    labels = ops.stack([ops.cast(ops.arg_reduce(objects, "max", 1), scores.dtype), scores], 2)
    rows = ops.concat([labels, ops.clamp(boxes, 0, 1) if clip else boxes], 2)
    valid = (scores >= threshold) & (scores > -1)
    unsorted = pack_rows(rows, valid)
    if not 0 < nms_threshold <= 1:
        return unsorted
    count = dims.minimum(total, nms_topk) if nms_topk > 0 else total
    rows, valid = select_top_rows(rows, scores, valid, count)
    classes = ops.item(rows, 2, 0)
    mask = compute_nms_mask(
        unpack_boxes(ops.narrow(rows, 2, 2, 4)),
        valid,
        lambda a, b: ops.box_iou(a, b) >= nms_threshold,
        None if force_suppress else classes,
    )
    # Rows after the first `count` keep their values from before the sort.
    best = ops.select(ops.expand_dims(valid, 2), rows, -1)
    rows = ops.concat([best, ops.narrow(unsorted, 1, count, total - count)], 1)
    classes = ops.pad(ops.select(mask, classes, -1), [(0, 0), (0, total - count)], -1)
    return _replace_columns(rows, 0, ops.expand_dims(classes, 2))
