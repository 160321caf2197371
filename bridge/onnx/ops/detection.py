"""Non-maximum suppression and pooling over regions of interest."""

import math

from bridge.common import dims, ops
from bridge.common.ir import dtypes
from bridge.common.ir.graph import Value
from bridge.onnx.ops.operands import Ints
from bridge.onnx.registry import check_choice, converts, parse_choice


@converts("NonMaxSuppression")
def convert_non_max_suppression(
    boxes: Value,
    scores: Value,
    max_output_count: Value | None = None,
    iou_threshold: Value | None = None,
    score_threshold: Value | None = None,
    *,
    center_point_box: int = 0,
) -> Value:
    if center_point_box:
        centers, extents = ops.split(boxes, -1, 2)
        boxes = ops.concat([centers - extents / 2, centers + extents / 2], -1)
    count = (
        dims.clamp(ops.size_of(max_output_count), 0, scores.shape[-1]) if max_output_count else 0
    )
    return ops.non_max_suppression(
        boxes, scores, count, iou_threshold or 0, score_threshold or -math.inf
    )


@converts("MaxRoiPool")
def convert_max_roi_pool(
    x: Value, rois: Value, *, pooled_shape: Ints, spatial_scale: float = 1.0
) -> Value:
    batch_indices, boxes = ops.split(rois, 1, [1, 4])
    return ops.roi_max_pool(x, boxes * spatial_scale, batch_indices, pooled_shape)


def _register_roi_align(since: int, default_grid: str) -> None:
    @converts("RoiAlign", since=since)
    def convert_roi_align(
        x: Value,
        boxes: Value,
        batch_indices: Value,
        *,
        coordinate_transformation_mode: str = default_grid,
        mode: str = "avg",
        output_height: int = 1,
        output_width: int = 1,
        sampling_ratio: int = 0,
        spatial_scale: float = 1.0,
    ) -> Value:
        grids = {"half_pixel": True, "output_half_pixel": False}
        return ops.roi_align(
            x,
            ops.cast(boxes, dtypes.get_compute_dtype(boxes.dtype)) * spatial_scale,
            batch_indices,
            shape=(output_height, output_width),
            samples=max(sampling_ratio, 0),
            half_pixel=parse_choice(
                "coordinate_transformation_mode", coordinate_transformation_mode, grids
            ),
            mode=check_choice("mode", mode.lower(), "avg", "max"),
        )


_register_roi_align(0, "output_half_pixel")
_register_roi_align(16, "half_pixel")
