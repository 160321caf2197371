"""Random operators that keep state. Each case draws many numbers, to compare distributions."""

import numpy as np

from tests.tf.ops.cases import Static, create_case, floats, ints, longs

MANY = Static(ints([4, 5000]))
BOXES = floats([[[0.1, 0.1, 0.5, 0.6], [0.6, 0.7, 0.9, 1]]])

CASES = [
    *(
        create_case(op, MANY, dtype=dtype)
        for op in ("RandomUniform", "RandomStandardNormal", "TruncatedNormal")
        for dtype in ("float16", "float32", "float64")
    ),
    create_case("RandomUniformInt", MANY, ints(-3), ints(4)),
    create_case("RandomUniformInt", MANY, longs(1 << 40), longs(1 << 41)),
    create_case("RandomShuffle", np.arange(4000, dtype="int32").reshape(-1, 2)),
    create_case("Multinomial", floats([[0, 1, -np.inf, 2, np.nan]]), 20000),
    create_case("Multinomial", np.linspace(-1, 3, 200).reshape(2, -1), 9000, output_dtype="int32"),
]
# These draw once a run.
CROPS = [
    create_case(
        "SampleDistortedBoundingBox",
        Static(ints([40, 60, 3])),
        Static(BOXES),
        min_object_covered=0.7,
    ),
    create_case(
        "SampleDistortedBoundingBoxV2",
        Static(longs([50, 30, 1])),
        BOXES[:, :0],
        0.3,
        area_range=[0.2, 0.5],
        use_image_if_no_bounding_boxes=True,
    ),
]
