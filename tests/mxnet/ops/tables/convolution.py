"""Convolution and deconvolution."""

from tests.mxnet.ops.table import add_case, as_weight, sample_normal, sample_weight

X, IMAGES = sample_normal(2, 3, 4), sample_normal(2, 4, 7, 6)

for op in ("Convolution", "Convolution_v1"):
    add_case(op, IMAGES, sample_weight(6, 4, 3, 2), sample_weight(6), kernel=(3, 2), num_filter=6)
    window = {"kernel": (3, 3), "stride": (2, 1), "pad": (1, 2), "dilate": (1, 2)}
    add_case(
        op, IMAGES, sample_weight(6, 2, 3, 3), **window, num_filter=6, num_group=2, no_bias=True
    )
    add_case(
        op,
        IMAGES,
        sample_weight(6, 3, 1, 1),
        sample_weight(6),
        kernel=(1, 1),
        num_filter=6,
        fails=True,
    )
add_case(
    "Convolution",
    X,
    sample_weight(2, 3, 2),
    sample_weight(2),
    kernel=(2,),
    pad=(3,),
    num_filter=2,
    layout="NCW",
)
add_case(
    "Convolution",
    sample_normal(1, 2, 4, 5, 3),
    sample_weight(3, 2, 2, 3, 1),
    sample_weight(3),
    kernel=(2, 3, 1),
    num_filter=3,
)
add_case(
    "Convolution",
    IMAGES,
    sample_weight(4, 1, 3, 3),
    sample_weight(4),
    kernel=(3, 3),
    num_filter=4,
    num_group=4,
)

add_case("Deconvolution", IMAGES, sample_weight(4, 3, 3, 2), kernel=(3, 2), num_filter=3)
window = {"kernel": (3, 3), "stride": (2, 3), "num_filter": 6, "num_group": 2}
add_case(
    "Deconvolution",
    IMAGES,
    sample_weight(4, 3, 3, 3),
    sample_weight(6),
    **window,
    pad=(1, 0),
    adj=(1, 2),
    no_bias=False,
)
add_case(
    "Deconvolution", IMAGES, sample_weight(4, 3, 3, 3), **window, dilate=(2, 1), target_shape=(0, 0)
)
add_case(
    "Deconvolution", X, sample_weight(3, 2, 4), kernel=(4,), stride=(2,), pad=(1,), num_filter=2
)
add_case(
    "Deconvolution",
    sample_normal(1, 2, 3, 2, 3),
    sample_weight(2, 2, 2, 2, 2),
    kernel=(2, 2, 2),
    num_filter=2,
)
for target in [(15, 18), (14, 15)]:  # only the float64 kernel takes a target_shape
    wide = (IMAGES.astype("float64"), sample_weight(4, 3, 3, 3, dtype="float64"))
    add_case("Deconvolution", *wide, **window, pad=(1, 1), target_shape=target)

# A kernel that exceeds the input by less than one stride is an error, not an empty result.
for dilation, width in ((1, 2), (2, 4)):
    operands = sample_normal(1, 2, 5, width), as_weight(sample_normal(3, 2, 3, 3))
    settings = {"kernel": (3, 3), "stride": (2, 2), "dilate": (dilation, dilation)}
    add_case("Convolution", *operands, num_filter=3, no_bias=True, fails=True, **settings)
