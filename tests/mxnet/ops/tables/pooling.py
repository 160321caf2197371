"""Pooling, with windows that overhang the input or miss it."""

from tests.mxnet.ops.table import add_case, sample_normal

IMAGES = sample_normal(2, 2, 7, 6)
WINDOWS = [
    {"kernel": (2, 3)},
    {"kernel": (3, 3), "stride": (2, 2), "pad": (1, 1)},
    {"kernel": (2, 3), "stride": (2, 2), "pooling_convention": "full"},
    {"kernel": (3, 3), "stride": (2, 2), "pad": (1, 1), "pooling_convention": "full"},
    {"kernel": (2, 1), "stride": (3, 2), "pad": (1, 0), "pooling_convention": "full"},
]

for kind in ("max", "avg", "sum"):
    for window in WINDOWS:
        add_case("Pooling", IMAGES, pool_type=kind, **window)
    for window in WINDOWS[:4]:
        add_case("Pooling_v1", IMAGES, pool_type=kind, **window)
    for op in ("Pooling", "Pooling_v1"):
        add_case(op, IMAGES, pool_type=kind, global_pool=True, kernel=(2, 2), pad=(1, 1))
for window in WINDOWS[1:]:
    add_case("Pooling", IMAGES, pool_type="avg", count_include_pad=False, **window)
for power in (1, 2, 3):
    add_case("Pooling", IMAGES, pool_type="lp", p_value=power, **WINDOWS[3], tolerance=1e-4)
add_case("Pooling", IMAGES, pool_type="lp", p_value=2, global_pool=True)
add_case("Pooling", IMAGES, pool_type="lp", p_value=4, kernel=(2, 2), fails=True)
add_case("Pooling", sample_normal(2, 3, 9), kernel=(3,), stride=(2,), pad=(1,))
add_case("Pooling", sample_normal(2, 3, 9), pool_type="avg", global_pool=True)
add_case(
    "Pooling", sample_normal(1, 2, 4, 5, 6), kernel=(2, 3, 2), stride=(1, 2, 2), pool_type="avg"
)
add_case("Pooling", sample_normal(2, 7, 6, 3), **WINDOWS[1], layout="NHWC")
add_case("Pooling", sample_normal(2, 7, 3), pool_type="avg", global_pool=True, layout="NWC")
# MXNet 1.9 takes "same" only with three paddings, and only in float64.
SAME = {"kernel": (3,), "pad": (0, 0, 0), "pooling_convention": "same"}
for step in (1, 2, 3):
    add_case("Pooling", sample_normal(2, 3, 8, dtype="float64"), stride=(step,), **SAME)
add_case("Pooling", IMAGES, kernel=(2, 7), stride=(2, 2), pooling_convention="full", fails=True)
# A window that exceeds the input by less than one stride is an error, not an empty result.
for op in ("Pooling", "Pooling_v1"):
    for kind in ("max", "avg", "sum"):
        add_case(op, IMAGES, pool_type=kind, kernel=(2, 7), stride=(2, 2), fails=True)
add_case("Pooling", sample_normal(2, 3, 2, dtype="float64"), stride=(2,), **SAME, fails=True)
# Pooling skips NaN and starts from the lowest finite value, whereas Pooling_v1 propagates NaN.
NAN, INF = float("nan"), float("inf")
NON_FINITE = [[[[NAN, 1, 2, 0]], [[1, NAN, 2, 0]], [[1, 2, 0, NAN]], [[NAN] * 4], [[-INF] * 4]]]
for op in ("Pooling", "Pooling_v1"):
    add_case(op, NON_FINITE, kernel=(1, 4))
    add_case(op, NON_FINITE, global_pool=True)
add_case("Pooling", NON_FINITE, kernel=(1, 3), pad=(0, 1), stride=(1, 2), pooling_convention="full")
add_case("ROIPooling", NON_FINITE, [[0, 0, 0, 3, 0]], pooled_size=(1, 2), spatial_scale=1)
