"""Resizing, image transforms, samplers and deformable convolution."""

from tests.mxnet.ops.table import (
    add_case,
    as_weight,
    sample_integers,
    sample_normal,
    sample_uniform,
)

X = sample_normal(2, 4, 6, 7)

for scale in (1, 2, 3):
    add_case("UpSampling", X, scale=scale, sample_type="nearest")
    kernels = as_weight(sample_normal(4, 1, *[2 * scale - scale % 2] * 2))
    add_case("UpSampling", X, kernels, scale=scale, sample_type="bilinear", num_filter=4)
for mode in ("concat", "sum"):
    parts = sample_normal(1, 2, 4, 6), sample_normal(1, 2, 2, 3)
    add_case("UpSampling", *parts, scale=2, sample_type="nearest", multi_input_mode=mode)

for align_corners in (True, False):
    add_case("_contrib_BilinearResize2D", X, height=9, width=4, align_corners=align_corners)
    add_case("_contrib_BilinearResize2D", X, width=7, align_corners=align_corners)
add_case("_contrib_BilinearResize2D", X)
add_case("_contrib_BilinearResize2D", X, scale_height=2, scale_width=0.5)
add_case(
    "_contrib_BilinearResize2D", sample_normal(1, 1, 10, 10), scale_height=0.7, scale_width=1.3
)
add_case("_contrib_BilinearResize2D", X, height=3, width=2, scale_width=2)
add_case("_contrib_BilinearResize2D", X, scale_height=1.5, scale_width=2, mode="odd_scale")
add_case("_contrib_BilinearResize2D", X, sample_normal(1, 1, 3, 11), mode="like")
for mode in ("to_even_down", "to_even_up", "to_odd_down", "to_odd_up"):
    add_case("_contrib_BilinearResize2D", X, mode=mode)
add_case("_contrib_AdaptiveAvgPooling2D", X)
for output_size in (1, 3, (3, 7), (4, 2), (8, 10)):
    add_case("_contrib_AdaptiveAvgPooling2D", X, output_size=output_size)

BYTES, IMAGE = sample_integers(0, 256, 2, 9, 14, 3, dtype="uint8"), sample_uniform(0, 1, 9, 14, 3)
add_case("_image_to_tensor", BYTES)
add_case("_image_to_tensor", IMAGE)
add_case("_image_normalize", sample_normal(3, 4, 5), mean=(0.1, 0.2, 0.3), std=(2, 3, 4))
add_case("_image_normalize", sample_normal(2, 3, 4, 5), mean=0.5, std=(2, 3, 4))
add_case("_image_normalize", sample_normal(1, 4, 5), mean=(0.5,), std=2)
add_case("_image_crop", BYTES, x=2, y=1, width=5, height=3)
add_case("_image_crop", IMAGE, x=0, y=4, width=14, height=5)
add_case("_image_crop", IMAGE, x=1, y=4, width=14, height=5, fails=True)
add_case("_image_flip_left_right", IMAGE)
add_case("_image_flip_top_bottom", IMAGE[1:])  # MXNet leaves a middle row unwritten
for size in (6, (31, 20), (7, 9)):
    for interp in (0, 1, 2):
        add_case("_image_resize", IMAGE, size=size, interp=interp)
    add_case("_image_resize", BYTES, size=size)
add_case("_image_resize", BYTES, size=12, keep_ratio=True, interp=0)
add_case("_image_resize", IMAGE.swapaxes(0, 1), size=5, keep_ratio=True)

add_case("GridGenerator", sample_normal(2, 6), transform_type="affine", target_shape=(3, 4))
add_case("GridGenerator", sample_normal(3, 2, 4, 5), transform_type="warp")
add_case("BilinearSampler", X, sample_uniform(-1.4, 1.4, 2, 2, 3, 5))
add_case(
    "SpatialTransformer",
    *(X, sample_normal(2, 6)),
    **{"target_shape": (3, 4), "transform_type": "affine", "sampler_type": "bilinear"},
)
A, B = sample_normal(2, 3, 9, 10), sample_normal(2, 3, 9, 10)
add_case("Correlation", A, B)
add_case("Correlation", A, B, max_displacement=4, stride2=2, pad_size=4)
add_case("Correlation", A, B, kernel_size=3, max_displacement=3, stride1=2, stride2=2, pad_size=2)
add_case("Correlation", A, B, kernel_size=3, is_multiply=False)
add_case("Correlation", A, B, kernel_size=3, max_displacement=4, stride1=2, fails=True)

for name, masked in [("Deformable", False), ("ModulatedDeformable", True)]:
    add_case(
        f"_contrib_{name}Convolution",
        *(X, sample_normal(2, 18, 4, 5), *[sample_uniform(0, 1, 2, 9, 4, 5)] * masked),
        *(as_weight(sample_normal(3, 4, 3, 3)), as_weight(sample_normal(3))),
        **{"kernel": (3, 3), "num_filter": 3},
    )
    add_case(
        f"_contrib_{name}Convolution",
        *(X, 2 * sample_normal(2, 24, 3, 7), *[sample_uniform(0, 1, 2, 12, 3, 7)] * masked),
        as_weight(sample_normal(6, 2, 3, 2)),
        **{"kernel": (3, 2), "stride": (2, 1), "dilate": (1, 2), "pad": (1, 1), "no_bias": True},
        **{"num_filter": 6, "num_group": 2, "num_deformable_group": 2, "layout": "NCHW"},
    )
WINDOWS = {"kernel": (2, 3), "stride": (2, 1), "dilate": (1, 2), "pad": (1, 0)}
add_case("im2col", X, **WINDOWS)
add_case("im2col", X, kernel=(2, 2))
add_case("col2im", sample_normal(2, 12, 12), output_size=(6, 7), **WINDOWS)
add_case("col2im", sample_normal(2, 8, 6), output_size=(3, 4), kernel=(2, 2))
