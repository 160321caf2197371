"""Region proposals and pooling over regions of interest (RoIs)."""

import math

from bridge.common import dims, ops
from bridge.common.dims import Dim
from bridge.common.ir.dtypes import BOOL, FLOAT32, INT64
from bridge.common.ir.graph import Value
from bridge.mxnet.ops.detection import (
    compute_nms_mask,
    make_corners,
    pack_rows,
    split_pairs,
    take_rows,
    unpack_boxes,
)
from bridge.mxnet.ops.undefined_behavior import replace_nan_with_lowest
from bridge.mxnet.ops.validation import require_min_rank, require_rank
from bridge.mxnet.ops.windows import expand_to_2d
from bridge.mxnet.reader.attributes import Floats, Ints
from bridge.mxnet.registry import converts


def _make_anchors(height: Dim, width: Dim, stride: int, scales: Floats, ratios: Floats) -> Value:
    """Return [height, width, anchors, 4] corners, in inclusive pixel coordinates."""
    extents = []
    for ratio in ratios:
        base_width = math.floor(math.sqrt(math.floor(stride * stride / ratio)) + 0.5)
        extents += [
            (base_width * scale, math.floor(base_width * ratio + 0.5) * scale) for scale in scales
        ]
    row, column = ops.grid(height, width, FLOAT32)
    centers = ops.stack(ops.broadcast_together(column, row), -1) * stride + (stride - 1) / 2
    return make_corners(ops.expand_dims(centers, 2), ops.constant(extents, FLOAT32) - 1)


def _apply_deltas(anchors: Value, deltas: Value) -> Value:
    (low, high), (offset, log_scale) = split_pairs(anchors), split_pairs(deltas)
    dim = high - low + 1
    return make_corners(offset * dim + (low + (dim - 1) / 2), ops.exp(log_scale) * dim - 1)


def _clip_proposals(
    boxes: Value, scores: Value, image_info: Value, stride: int, min_size: int
) -> Value:
    """Return rows of clipped corners and a score, which is -1 for small or padding boxes."""
    batch, height, width, count = scores.shape
    rows, columns, image_scale = ops.split(ops.reshape(image_info, (batch, 1, 1, 1, 3)), 4, 3)
    boxes = ops.maximum(ops.minimum(boxes, ops.concat([columns, rows] * 2, 4) - 1), 0)
    (low, high), scaled_min_size = split_pairs(boxes), image_scale * min_size
    small = ops.reduce(high - low + 1 < scaled_min_size, "any", 4, keepdims=True)
    boxes = ops.select(
        small, ops.concat([low - scaled_min_size / 2, high + scaled_min_size / 2], 4), boxes
    )
    rows, columns = ops.trunc(rows / stride), ops.trunc(columns / stride)
    ops.assert_(
        (rows <= height) & (columns <= width), "im_info gives an image larger than the feature map."
    )
    is_row_padding = ops.along(ops.iota(height, FLOAT32), 1, 5) >= rows
    is_column_padding = ops.along(ops.iota(width, FLOAT32), 2, 5) >= columns
    scores = ops.select(small | is_row_padding | is_column_padding, -1, ops.expand_dims(scores, 4))
    return ops.reshape(ops.concat([boxes, scores], 4), (batch, height * width * count, 5))


@converts("_contrib_Proposal", "_contrib_MultiProposal", outputs=("output", "score"))
def convert_proposal(
    probabilities: Value,
    deltas: Value,
    image_info: Value,
    *,
    rpn_pre_nms_top_n: int = 6000,
    rpn_post_nms_top_n: int = 300,
    threshold: float = 0.7,
    rpn_min_size: int = 16,
    scales: Floats = (4.0, 8.0, 16.0, 32.0),
    ratios: Floats = (0.5, 1.0, 2.0),
    feature_stride: int = 16,
    output_score: bool = False,
    iou_loss: bool = False,
) -> list[Value]:
    """Return rows of (batch index, corners). If NMS selects too few boxes, they repeat."""
    (batch, _, height, width), count = (
        require_rank(probabilities, 4).shape,
        len(scales) * len(ratios),
    )
    ops.unify_shapes(deltas.shape, (batch, 4 * count, height, width), "the boxes and the anchors")
    ops.unify_shapes(image_info.shape, (batch, 3), "im_info and the batch")
    scores = ops.move_axis(ops.split(probabilities, 1, [count, count])[1], 1, 3)
    deltas = ops.reshape(ops.move_axis(deltas, 1, 3), (batch, height, width, count, 4))
    anchors = _make_anchors(height, width, feature_stride, scales, ratios)
    boxes = anchors + deltas if iou_loss else _apply_deltas(anchors, deltas)
    rows = _clip_proposals(boxes, scores, image_info, feature_stride, rpn_min_size)
    candidate_count = rows.shape[1]
    if rpn_pre_nms_top_n > 0:
        candidate_count = dims.minimum(candidate_count, rpn_pre_nms_top_n)
    rows = take_rows(rows, ops.top_k(ops.item(rows, 2, 4), k=candidate_count, axis=1)[1])
    mask = compute_nms_mask(
        unpack_boxes(ops.narrow(rows, 2, 0, 4), border=1),
        ops.full((batch, candidate_count), True, BOOL),
        lambda a, b: ops.box_iou(a, b, border=1) > threshold,
        max_count=rpn_post_nms_top_n,
    )
    selected_count = ops.maximum(ops.reduce(ops.cast(mask, INT64), "sum", 1, keepdims=True), 1)
    rows = take_rows(pack_rows(rows, mask), ops.rem(ops.iota(rpn_post_nms_top_n), selected_count))
    rows = ops.concat([ops.coordinates((*rows.shape[:2], 1), 0, rows.dtype), rows], 2)
    return ops.split(ops.flatten(rows, 2), 1, [5, 1])[: 1 + output_score]


def _split_rois(rois: Value) -> tuple[Value, Value]:
    """Split RoIs into batch indices and corners."""
    batch_indices, corners = ops.split(require_rank(rois, 2), 1, [1, 4])
    return ops.cast(ops.squeeze(batch_indices, 1), INT64), corners


def _mask_negative_batch_indices(batch_indices: Value, pooled: Value) -> Value:
    return ops.select(ops.along(batch_indices, 0, 4) < 0, 0, pooled)


@converts("ROIPooling", "_npx_roi_pooling")
def convert_roi_pooling(x: Value, rois: Value, *, pooled_size: Ints, spatial_scale: float) -> Value:
    batch_indices, corners = _split_rois(rois)
    valid_indices = ops.select(batch_indices < require_rank(x, 4).shape[0], batch_indices, -1)
    shape = expand_to_2d(pooled_size, 0)
    x = replace_nan_with_lowest(x)
    pooled = ops.roi_max_pool(x, corners * spatial_scale, ops.maximum(valid_indices, 0), shape)
    return _mask_negative_batch_indices(valid_indices, pooled)


@converts("_contrib_ROIAlign")
def convert_roi_align(
    x: Value,
    rois: Value,
    *,
    pooled_size: Ints,
    spatial_scale: float,
    sample_ratio: int = -1,
    position_sensitive: bool = False,
    aligned: bool = False,
) -> Value:
    """With `position_sensitive`, each bin reads its own channels."""
    (batch_indices, corners), (height, width) = _split_rois(rois), expand_to_2d(pooled_size, 0)
    pooled = ops.roi_align(
        require_rank(x, 4),
        corners * spatial_scale,
        ops.maximum(batch_indices, 0),
        shape=(height, width),
        samples=max(sample_ratio, 0),
        half_pixel=aligned,
    )
    if position_sensitive:
        bins = height * width
        shape = (pooled.shape[0], pooled.shape[1] // bins)
        diagonal = ops.slice_axis(ops.reshape(pooled, (*shape, bins * bins)), 2, step=bins + 1)
        pooled = ops.reshape(diagonal, (*shape, height, width))
    return _mask_negative_batch_indices(batch_indices, pooled)


def _compute_bin_groups(pooled_size: int, group_size: int) -> Value:
    """Return the channel group of each bin along one axis."""
    return ops.iota(pooled_size) * group_size / pooled_size


def _round_rois(corners: Value, scale: float) -> tuple[Value, Value]:
    """Return the (x, y) starts and extents of RoIs whose corners are rounded to pixels."""
    low, high = split_pairs(ops.round_away(corners))
    return low * scale, ops.maximum((high + 1) * scale - low * scale, 0.1)


@converts("_contrib_PSROIPooling")
def convert_position_sensitive_pooling(
    x: Value,
    rois: Value,
    *,
    spatial_scale: float,
    output_dim: int,
    pooled_size: int,
    group_size: int = 0,
) -> Value:
    """Average each bin over its own channels. An empty bin gives 0."""
    (batch, _, height, width), group_size = require_rank(x, 4).shape, group_size or pooled_size
    batch_indices, corners = _split_rois(rois)
    starts, extents = _round_rois(corners, spatial_scale)
    maps = ops.reshape(x, (batch, output_dim, group_size, group_size, height, width))
    for axis in (2, 3) if group_size != pooled_size else ():
        maps = ops.gather(maps, _compute_bin_groups(pooled_size, group_size), axis)

    def make_bin_mask(start: Value, extent: Value, dim: Dim) -> Value:
        (bins, pixels), step = ops.grid(pooled_size, dim, x.dtype), extent / pooled_size
        first, end = ops.floor(bins * step + start), ops.ceil((bins + 1) * step + start)
        return (pixels >= first) & (pixels < end)

    def reduce_roi(index: Value) -> ops.LoopBodyResult:
        spans = (ops.unstack(ops.gather(each, index)) for each in (starts, extents))
        columns, rows = map(make_bin_mask, *spans, (width, height))
        inside = ops.expand_dims(rows, (1, 3)) & ops.expand_dims(columns, 1)
        pixels = ops.select(inside, ops.gather(maps, ops.gather(batch_indices, index)), 0)
        area = ops.reduce(ops.cast(inside, x.dtype), "sum", (2, 3))
        return ops.LoopBodyResult([], [ops.reduce(pixels, "sum", (3, 4)) / ops.maximum(area, 1)])

    return ops.loop(reduce_roi, [], count=rois.shape[0])[0]


@converts("_contrib_DeformablePSROIPooling")
def convert_deformable_pooling(
    x: Value,
    rois: Value,
    offsets: Value | None = None,
    *,
    spatial_scale: float,
    output_dim: int,
    group_size: int,
    pooled_size: int,
    part_size: int = 0,
    sample_per_part: int = 1,
    trans_std: float = 0.0,
    no_trans: bool = False,
) -> Value:
    """Position-sensitive pooling of bilinear samples, with a learned offset per class and bin.

    Coordinates have the axes [RoI, class, bin row, bin column, sample row, sample column].
    """
    (batch, _, height, width), count = require_rank(x, 4).shape, require_rank(rois, 2).shape[0]
    batch_indices, corners = _split_rois(rois)
    starts, extents = (
        ops.reshape(v, (count, 1, 2, 1, 1)) for v in _round_rois(corners, spatial_scale)
    )
    starts -= 0.5
    classes: Dim = 1
    if offsets is not None and not no_trans:
        classes = require_min_rank(offsets, 2).shape[1] // 2
        part_size = part_size or pooled_size
        offsets = ops.reshape(offsets, (count, classes, 2, part_size, part_size))
        for axis in (3, 4):
            offsets = ops.gather(offsets, _compute_bin_groups(pooled_size, part_size), axis)
        starts += offsets * trans_std * extents
    coordinates, inside = [], ops.constant(True)
    for axis, dim in enumerate((height, width)):
        start, extent = (
            ops.expand_dims(ops.item(v, 2, 1 - axis), (4, 5)) for v in (starts, extents)
        )
        bins = ops.along(ops.iota(pooled_size, x.dtype), axis, 4)
        samples = ops.along(ops.iota(sample_per_part, x.dtype), axis, 2) / sample_per_part
        coordinate = start + (bins + samples) * (extent / pooled_size)
        inside &= (coordinate >= -0.5) & (coordinate + 0.5 <= dim)
        coordinates.append(ops.clamp(coordinate, 0, dim - 1))
    depth, groups = output_dim // classes, _compute_bin_groups(pooled_size, group_size)
    maps = ops.reshape(x, (batch * classes, depth, group_size**2, height, width))
    maps = ops.reshape(ops.swap_axes(maps, 1, 2), (-1, depth, height, width))
    map_groups = ops.along(batch_indices, 0, 6) * classes + ops.along(ops.iota(classes), 1, 6)
    map_indices = (map_groups * group_size + ops.along(groups, 2, 6)) * group_size + ops.along(
        groups, 3, 6
    )
    values, inside = (
        ops.sample_linear(maps, map_indices, coordinates, zeros=False),
        ops.expand_dims(inside, 6),
    )
    sample_count = ops.maximum(ops.reduce(ops.cast(inside, x.dtype), "sum", (4, 5)), 1)
    means = ops.reduce(ops.select(inside, values, 0), "sum", (4, 5)) / sample_count
    return ops.reshape(ops.move_axis(means, 4, 2), (count, output_dim, pooled_size, pooled_size))
