"""Windows, resizing and sampling."""

import numpy as np

from tests.onnx.cases import Case, Input, expand_grid, make_floats, make_weights

X = "f[n,4,h,w]"
SAME = ("SAME_UPPER", "SAME_LOWER")
GRIDS = ("half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel", "half_pixel_symmetric")
MODES = ("nearest", "linear", "cubic")
PADDINGS = [*expand_grid(auto_pad=(*SAME, "VALID")), {"pads": [1, 0, 2, 1]}]
POOLS = [
    {"kernel_shape": [3, 2], "strides": [2, 2], **padding}
    for padding in (
        *PADDINGS,
        *expand_grid(pads=([0] * 4, [1, 1, 1, 1], [2, 0, 0, 1]), ceil_mode=[1]),
    )
]
BOXES = Input("f[t,4]", [0, 0, 5, 6, 1.3, 2.2, 9.9, 3.1, -4, -3, 2, 2, 3, 3, 3, 3, 8, 9, 30, 40])
ROIS = Input("f[t,5]", [0, 0, 0, 5, 6, 1, 1.3, 2.5, 9.9, 7.1, 1, -4, -3, 2, 2, 0, 40, 50, 60, 70])
GRID = Input("f[n,t,3,2]", np.random.default_rng(0).uniform(-2.5, 2.5, 90))

CASES = [
    *(
        Case("Conv", X, make_weights(6, 2, 3, 2), make_weights(6), group=2, strides=[2, 3], **p)
        for p in PADDINGS
    ),
    Case("Conv", "f[n,2,w]", make_weights(3, 2, 3), dilations=[2], pads=[2, 1]),
    *(
        Case(
            "ConvTranspose",
            X,
            make_weights(4, 3, 3, 4),
            make_weights(6),
            group=2,
            strides=[2, 3],
            **p,
        )
        for p in (*PADDINGS, {"output_padding": [1, 2], "dilations": [2, 1]})
    ),
    *(
        Case(
            "ConvTranspose",
            "f[n,2,3,3]",
            make_weights(2, 1, 3, 3),
            strides=[2, 2],
            opset=opset,
            **p,
        )
        for p in expand_grid(output_shape=([6, 4], [8, 7]), auto_pad=("NOTSET", "SAME_UPPER"))
        for opset in (10, 11)
    ),
    *(Case("MaxPool", X, outputs=2, storage_order=i % 2, **p) for i, p in enumerate(POOLS)),
    Case("MaxPool", Input("uint8[n,1,w]", [0, 0, 0, 3]), outputs=2, kernel_shape=[2], pads=[1, 1]),
    Case("MaxPool", "f[n,2,h,w,3]", outputs=2, kernel_shape=[2, 2, 2], dilations=[2, 3, 1]),
    *(Case("AveragePool", X, count_include_pad=c, **p) for p in POOLS for c in (0, 1)),
    *(Case("LpPool", X, p=1 + i % 3, **p) for i, p in enumerate(POOLS)),
    Case("GlobalAveragePool", X),
    Case("GlobalMaxPool", "f[n,2,w]"),
    Case("GlobalLpPool", X, p=3),
    Case(
        "MaxUnpool",
        "f[n,1,2,2]",
        Input("l[n,1,2,2]", range(0, 48, 3)),
        kernel_shape=[2, 2],
        strides=[2, 2],
    ),
    Case("Col2Im", "f[n,12,12]", [5, 6], [2, 3], strides=[2, 1], pads=[1, 0, 0, 0]),
    Case("LRN", X, size=3, alpha=0.5),
    Case("DepthToSpace", X, blocksize=2, mode="CRD"),
    Case("DepthToSpace", X, blocksize=2, opset=7),
    Case("SpaceToDepth", "f[n,3,4,6]", blocksize=2),
    Case("CenterCropPad", X, [8, 9], axes=[-2, -1]),
    *(Case("Pad", X, [0, 0, 2, -1, 0, 1, 3, 2], mode=m) for m in ("constant", "edge", "reflect")),
    *(
        Case("Resize", X, None, *target, mode=mode, coordinate_transformation_mode=coordinate_mode)
        for mode in MODES
        for coordinate_mode in GRIDS
        for target in (
            [make_floats(1, 1, 2.5, 0.7)],
            [None, Input("l[4]", lambda n, h, **_: [n, 4, h + 4, 1 + 3 * (n == 3)])],
        )
    ),
    *(
        Case("Resize", X, None, Input("f[4]", [1, 1, 0.6, 1.7]), **settings)
        for settings in (
            *expand_grid(mode=MODES),
            *expand_grid(mode=MODES[1:], antialias=[1]),
            *expand_grid(nearest_mode=("floor", "ceil", "round_prefer_ceil")),
        )
    ),
    *(
        Case("Resize", X, None, make_floats(1, 1, 0.4, 0.75), mode=m, antialias=1)
        for m in MODES[1:]
    ),
    Case(
        "Resize",
        X,
        None,
        make_floats(1, 1, 2, 2),
        mode="cubic",
        exclude_outside=1,
        cubic_coeff_a=-0.5,
    ),
    *(
        Case("Resize", X, None, None, [5, 9], axes=[2, 3], mode=m, keep_aspect_ratio_policy=policy)
        for policy in ("not_larger", "not_smaller")
        for m in MODES[:2]
    ),
    *(
        Case(
            "Resize",
            X,
            make_floats(0, 0, 0.21, -0.3, 1, 1, 1.17, 0.8),
            None,
            Input("l[4]", lambda n, **_: [n, 4, 5, 4]),
            mode=mode,
            coordinate_transformation_mode="tf_crop_and_resize",
            extrapolation_value=7.0,
        )
        for mode in MODES
    ),
    Case(
        "Resize",
        X,
        make_floats(),
        make_floats(1, 1, 2, 3),
        opset=11,
        coordinate_transformation_mode="tf_half_pixel_for_nn",
    ),
    *(
        Case("Resize", X, scales, opset=10, mode=mode)
        for scales in (make_floats(1, 1, 2, 1.5), make_floats(1, 1, 0.6, 1.5))
        for mode in MODES[:2]
    ),
    *(Case("Upsample", X, make_floats(1, 1, 2, 1.5), opset=9, mode=mode) for mode in MODES[:2]),
    Case("Upsample", X, opset=7, scales=[1.0, 1.0, 3.0, 2.0]),
    *(
        Case("GridSample", X, GRID, **settings)
        for settings in expand_grid(
            mode=MODES, padding_mode=("zeros", "border", "reflection"), align_corners=(0, 1)
        )
    ),
    Case("GridSample", X, GRID, opset=16, mode="bicubic"),
    Case("GridSample", "f[n,2,3,h,w]", "f[n,2,t,2,3]", padding_mode="reflection"),
    *(
        Case(
            "AffineGrid", "f[n,2,3]", Input("l[4]", lambda n, h, **_: [n, 1, h, 4]), align_corners=a
        )
        for a in (0, 1)
    ),
    *(
        Case(
            "RoiAlign", X, BOXES, Input("l[t]", [0, 1]), output_height=2, output_width=3, **settings
        )
        for settings in expand_grid(
            opset=(10, 16), mode=("avg", "max"), sampling_ratio=(0, 2), spatial_scale=[0.75]
        )
    ),
    *(Case("MaxRoiPool", X, ROIS, pooled_shape=[2, 3], spatial_scale=s) for s in (1.0, 0.5)),
    Case(
        "DeformConv",
        X,
        make_weights(6, 2, 3, 3),
        "f[n,36,h,w]",
        make_weights(6),
        "f[n,18,h,w]",
        group=2,
        offset_group=2,
        pads=[1, 1, 1, 1],
    ),
]
