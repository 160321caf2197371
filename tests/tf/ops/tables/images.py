"""Resizing, cropping, colors and detection."""

import numpy as np

from tests.tf.ops.cases import (
    Static,
    create_case,
    create_failing_case,
    f32,
    f64,
    floats,
    i32,
    ints,
    sample,
)

GRIDS = ({}, {"align_corners": True}, {"half_pixel_centers": True})
KERNELS = "lanczos1 lanczos3 lanczos5 gaussian box triangle keyscubic mitchellcubic"


def generate_resize_cases():
    for op in ("ResizeBilinear", "ResizeNearestNeighbor", "ResizeBicubic", "ResizeArea"):
        for grid in GRIDS[:2] if op == "ResizeArea" else GRIDS:
            for size in ([9, 4], [1, 7], [10, 21], Static(ints([3, 11]))):
                yield create_case(op, f32(2, 5, 7, 2), size, **grid)
        for dtype in ("uint8", "float16", "float64"):
            yield create_case(op, sample(dtype, 1, 4, 3, 1), [3, 5])
        yield create_case(op, f32(1, 1, 3, 1), [3, 2], align_corners=True)
        yield create_case(op, f32(0, 2, 2, 1), [3, 3])
        yield create_failing_case(op, f32(1, 2, 2, 1), Static(ints([0, 3])))
    for grid in GRIDS:  # sizes at which float32 rounding decides the cell
        for shape, size in (((2, 14), [82, 46]), ((26, 6), [22, 74]), ((3, 2), [141, 110])):
            yield create_case("ResizeNearestNeighbor", f32(1, *shape, 1), size, **grid)
    for kernel in KERNELS.split():
        for antialias in (False, True):
            settings = {"kernel_type": kernel, "antialias": antialias}
            yield create_case(
                "ScaleAndTranslate",
                f32(2, 11, 4, 2),
                [4, 9],
                [4 / 11, 9 / 4],
                [0.0, 0.0],
                **settings,
            )
    yield create_case(
        "ScaleAndTranslate",
        i32(1, 6, 6, 1),
        [7, 5],
        Static(floats([0.7, 1.3])),
        Static(floats([2, -4.2])),
    )


def generate_sampling_cases():
    boxes = floats(
        [[0, 0, 1, 1], [0.1, 0.2, 0.7, 0.9], [0.8, 0.9, 0.1, 0.3], [-0.2, 0.4, 0.6, 1.3]]
    )
    for method in ("bilinear", "nearest"):
        for size in ([3, 4], Static(ints([1, 5]))):
            yield create_case(
                "CropAndResize",
                f32(2, 6, 7, 3),
                boxes,
                ints([1, 0, 1, 1]),
                size,
                method=method,
                extrapolation_value=9,
            )
    yield create_case("CropAndResize", sample("uint8", 1, 4, 4, 1), boxes[:2], ints([0, 0]), [2, 2])
    yield create_case("CropAndResize", f32(1, 4, 4, 1), boxes[:0], i32(0), [2, 2])
    yield create_failing_case("CropAndResize", f32(1, 4, 4, 1), boxes[:1], ints([1]), [2, 2])
    transforms = floats(
        [[1.9, 0.7, -9.2, -0.6, 2.3, -3.1, 0.01, 0.02], [1, 0, 0.5, 0, 1, -1.5, -0.25, 0]]
    )
    for interpolation in ("NEAREST", "BILINEAR"):
        for mode in ("CONSTANT", "NEAREST", "REFLECT", "WRAP"):
            settings = {"interpolation": interpolation, "fill_mode": mode}
            yield create_case(
                "ImageProjectiveTransformV3",
                f32(2, 4, 5, 2),
                Static(transforms),
                [7, 9],
                2.5,
                **settings,
            )
        image = sample("uint8", 2, 4, 5, 1, high=255)
        yield create_case(
            "ImageProjectiveTransformV2",
            image,
            Static(transforms[1:]),
            Static(ints([3, 4])),
            interpolation=interpolation,
        )


def generate_color_cases():
    corners = floats([[[0, 0, 0], [1, 1, 1], [0.5, 0.5, 0], [0, 0.2, 0.2], [-1, -2, -0.5]]])
    for image in (f32(2, 3, 4, 3, low=0, high=1), f32(4, 4, 3, high=255), corners):
        yield create_case("RGBToHSV", image)
        yield create_case("AdjustContrastv2", image, f32())
        for amount in (-0.7, 0.3, 1.0):
            yield create_case("AdjustHue", image / 255, floats(amount))
            yield create_case("AdjustSaturation", image / 255, floats(2 * amount))
    yield create_case("HSVToRGB", f32(5, 6, 3, low=0, high=1))
    yield from (create_case(op, f64(4, 3, low=0, high=1)) for op in ("RGBToHSV", "HSVToRGB"))
    yield create_failing_case("RGBToHSV", f32(2, 4))


def generate_detection_cases():
    boxes, scores = f32(30, 4, low=0, high=1), np.round(f32(30, low=0, high=1), 1)
    boxes[3] = 0.5
    yield create_case("NonMaxSuppression", boxes, scores, 10, iou_threshold=0.2)
    yield create_case("NonMaxSuppressionV2", boxes, scores - 1, ints(40), floats(0.1))
    yield create_case("NonMaxSuppressionV2", boxes[:0], scores[:0], 3, 0.5)
    yield create_case("NonMaxSuppressionV2", boxes, scores, 0, 0.5)
    yield create_failing_case("NonMaxSuppressionV2", boxes, scores, 3, floats(1.5))
    yield create_case("NonMaxSuppressionV3", boxes, scores, 20, 0.3, floats(0.5))
    yield create_case(
        "NonMaxSuppressionV3", boxes.astype("float16"), scores.astype("float16"), 15, 0.3, 0.3
    )
    for pad in (False, True):
        settings = {"pad_to_max_output_size": pad}
        yield create_case("NonMaxSuppressionV4", boxes, scores, 35, 0.2, 0.3, **settings)
        for sigma in (0.0, 0.3, floats(0), floats(0.1)):
            yield create_case(
                "NonMaxSuppressionV5", boxes, scores, ints(25), 0.2, 0.15, sigma, **settings
            )
    yield create_case("NonMaxSuppressionV5", boxes[:0], scores[:0], 3, 0.5, 0.0, 0.5)
    yield create_case(
        "NonMaxSuppressionWithOverlaps", f32(9, 9, low=0, high=1), scores[:9], 6, 0.7, 0.05
    )
    for classes in (1, 3):
        boxes, scores = f32(2, 12, classes, 4, low=-0.2, high=1.2), f32(2, 12, 3, low=0, high=1)
        op, operands = "CombinedNonMaxSuppression", (Static(boxes), scores)
        yield create_case(op, *operands, 4, 7, 0.2, 0.3)
        yield create_case(op, *operands, 2, 9, 0.1, 0.8, pad_per_class=True, clip_boxes=False)
        yield create_case(op, *operands, ints(20), ints(50), floats(0.1), floats(0.1))
        yield create_case(op, *operands, 3, 5, 0.5, 2.0)
        yield create_case(op, Static(boxes), scores * 4 - 3, 10, 30, 0.05, -np.inf)
        yield create_case(op, boxes, scores, 4, 7, 0.2, 0.3)


CASES = [
    *generate_resize_cases(),
    *generate_sampling_cases(),
    *generate_color_cases(),
    *generate_detection_cases(),
]
