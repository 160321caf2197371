"""Anchors, NMS, proposals and RoI pooling."""

import numpy as np

from tests.mxnet.ops.table import (
    add_case,
    as_static,
    sample_integers,
    sample_normal,
    sample_uniform,
)


def sample_corners(*shape, extent=1.0):
    low = sample_uniform(-0.1 * extent, 0.6 * extent, *shape, 2)
    return np.concatenate([low, low + sample_uniform(0.1 * extent, 0.5 * extent, *shape, 2)], -1)


def sample_detections(*shape):
    """Rows of class, score and corners, with many equal scores."""
    labels = [sample_integers(-1, 3, *shape, 1), sample_integers(-2, 20, *shape, 1) / 20]
    return np.concatenate([*labels, sample_corners(*shape)], -1).astype("float32")


ROWS = sample_detections(3, 60)
add_case("_contrib_box_nms", ROWS)
add_case("_contrib_box_nms", ROWS, overlap_thresh=0.2, valid_thresh=0.3, topk=25, id_index=0)
add_case(
    "_contrib_box_nms", ROWS, overlap_thresh=0.1, id_index=0, background_id=1, force_suppress=True
)
add_case("_contrib_box_nms", ROWS[0], in_format="center", topk=999)
add_case("_contrib_box_nms", ROWS[0], in_format="center", out_format="center")
add_case("_contrib_box_nms", sample_detections(2, 2, 9), out_format="center")
add_case("_contrib_box_nms", np.roll(ROWS, -2, -1), coord_start=0, score_index=5, id_index=4)
add_case("_contrib_box_nms", ROWS, valid_thresh=2)
add_case("_contrib_box_nms", ROWS, topk=0)
add_case("_contrib_box_nms", ROWS * np.float32([[[1]], [[-1]], [[0]]]), valid_thresh=-0.5)
add_case("_contrib_box_nms", sample_detections(1, 3000), overlap_thresh=0.3, topk=1000, id_index=0)
add_case("_contrib_box_iou", [[1, 1, 1, 1], [2, 2, 0, 0]], [[1, 1, 1, 1], [0, 0, 3, 3]])
add_case("_contrib_box_iou", sample_corners(2, 3), sample_corners(4))
add_case("_contrib_box_iou", sample_normal(5, 4), sample_normal(2, 3, 4), format="center")
add_case("_contrib_box_decode", sample_normal(2, 5, 4), sample_corners(1, 5))
add_case(
    "_contrib_box_decode",
    *(sample_normal(2, 5, 4), sample_corners(1, 5)),
    **{"std0": 0.1, "std1": 0.2, "std2": 0.3, "std3": 0.4, "clip": 0.1, "format": "corner"},
)

FEATURES = sample_normal(2, 8, 9, 12)
add_case("_contrib_MultiBoxPrior", FEATURES)
add_case("_contrib_MultiBoxPrior", FEATURES, sizes=(0.2, 0.5), ratios=(2, 1, 0.5), clip=True)
add_case("_contrib_MultiBoxPrior", FEATURES, sizes=[0.3], steps=(0.1, 0.05), offsets=(0.2, 0.7))
HEADS = sample_uniform(0, 1, 2, 4, 50) ** 4, sample_normal(2, 200), sample_corners(1, 50)
add_case("_contrib_MultiBoxDetection", *HEADS)
add_case("_contrib_MultiBoxDetection", *HEADS, threshold=0.3, nms_threshold=0.2, nms_topk=12)
add_case("_contrib_MultiBoxDetection", *HEADS, threshold=0.9, nms_topk=30, background_id=2)
add_case("_contrib_MultiBoxDetection", *HEADS, threshold=0.4, nms_threshold=-1, clip=False)
add_case("_contrib_MultiBoxDetection", *HEADS, force_suppress=True, variances=(0.2, 0.1, 0.3, 0.1))

for name, batch in [("_contrib_Proposal", 1), ("_contrib_MultiProposal", 2)]:
    images = np.float32([[140, 180, 1], [100, 150, 0.5]])[:batch]
    add_case(
        name,
        *(sample_uniform(0, 1, batch, 24, 9, 12), sample_normal(batch, 48, 9, 12) / 4, images),
        rpn_pre_nms_top_n=400,
        tolerance=1e-4,
    )
    for iou_loss in (False, True):
        add_case(
            name,
            *(sample_uniform(0, 1, batch, 8, 18, 23), sample_normal(batch, 16, 18, 23) / 2, images),
            **{"scales": (2, 3.5), "ratios": (0.6, 1.5), "feature_stride": 8, "threshold": 0.4},
            **{"rpn_pre_nms_top_n": -1, "rpn_post_nms_top_n": 10, "rpn_min_size": 12},
            output_score=True,
            iou_loss=iou_loss,
            tolerance=1e-4,
        )

ROIS = np.concatenate([sample_integers(0, 2, 9, 1), sample_corners(9, extent=26)], 1).astype(
    "float32"
)
ROIS[:3, 1:] = [[5, 5, 5, 5], [40, 40, 50, 50], [1, 3, 23, 17]]
ABSENT = np.float32([[-1, 1, 1, 9, 9], [1, -1, -1, -1, -1]])
for rois in (ROIS, ABSENT):
    add_case("ROIPooling", FEATURES, rois, pooled_size=(2, 3), spatial_scale=0.5)
for rois in (ROIS, ABSENT[1:]):
    add_case("_contrib_ROIAlign", FEATURES, rois, pooled_size=(2, 3), spatial_scale=0.5)
add_case("ROIPooling", FEATURES, ROIS, pooled_size=(7, 7), spatial_scale=1)
for settings in [
    {"sample_ratio": 2},
    {"aligned": True},
    {"sample_ratio": 1, "aligned": True, "position_sensitive": True},
]:
    add_case(
        "_contrib_ROIAlign", FEATURES, ROIS[1:], pooled_size=(2, 2), spatial_scale=0.4, **settings
    )
GROUPED = {"spatial_scale": 0.5, "output_dim": 2}
add_case("_contrib_PSROIPooling", FEATURES, ROIS, pooled_size=2, **GROUPED)
add_case("_contrib_PSROIPooling", FEATURES, ROIS, pooled_size=3, group_size=2, **GROUPED)
GROUPED |= {"group_size": 2}
add_case("_contrib_DeformablePSROIPooling", FEATURES, ROIS, pooled_size=2, no_trans=True, **GROUPED)
for classes in (1, 2):
    add_case(
        "_contrib_DeformablePSROIPooling",
        *(FEATURES, ROIS, as_static(sample_normal(9, 2 * classes, 2, 2))),
        **{"pooled_size": 3, "part_size": 2, "sample_per_part": 2, "trans_std": 0.1},
        **GROUPED,
    )
