"""Shapes, indices, reductions and signals."""

import numpy as np

from tests.onnx.cases import Case, Input, expand_grid, make_floats, make_weights

X = "f[n,t,w]"
REPEATING = Input("f[n,w]", [2, 1, 1, 0, 4, 2])
CORNERS = Input("f[n,w,4]", np.random.default_rng(0).uniform(0, 9, 160))
END = 2**63 - 1

CASES = [
    Case("Reshape", X, [0, -1]),
    Case("Reshape", X, Input("l[3]", [-1, 0, 1])),
    Case("Flatten", X, axis=-1),
    Case("Expand", "f[t,1]", Input("l[3]", [2, 1, 4])),
    Case("Tile", X, Input("l[3]", [2, 0, 3])),
    Case("Shape", X, start=-2),
    Case("Size", X),
    Case("Slice", X, [-2, 1], [END, -END], [1, 2], [1, -1]),
    Case("Slice", X, Input("l[1]", [-5]), Input("l[1]", [8]), [2], [2]),
    Case("Split", X, axis=2, num_outputs=3, outputs=3),
    Case("Split", "f[n,5]", Input("l[2]", [1, 4]), axis=-1, outputs=2),
    Case("Range", np.int64(9), Input("l[]", lambda n, **_: -n), np.int64(-2)),
    Case("Range", np.float32(0), Input("f[]", lambda n, **_: n), np.float32(0.3)),
    Case("ConstantOfShape", Input("l[2]", lambda n, **_: [n, 0])),
    Case("EyeLike", "f[t,w]", k=-1, dtype=7),
    *(Case("Trilu", X, Input("l[]", lambda n, **_: 5 - 2 * n), upper=upper) for upper in (0, 1)),
    Case("OneHot", Input("l[n,t]", [0, -1, 7, 2, -9]), Input("l[]", 4), make_floats(2, 5), axis=1),
    Case("OneHot", Input("f[n]", [0.5, 2.9]), make_floats(4), make_floats(2, 5), opset=9),
    Case("Gather", X, Input("i[p,2]", [0, -1, 2]), axis=1),
    Case("GatherElements", X, Input("l[n,2,3]", [0, -1, 2, -3]), axis=1),
    Case("GatherND", X, Input("l[n,p,1]", [0, -1, 2]), batch_dims=1),
    *(
        case
        for reduction in ("add", "mul", "min", "max")
        for case in (
            Case("ScatterND", X, Input("l[p,2]", [1, -1]), "f[p,w]", reduction=reduction),
            Case(
                "ScatterElements",
                X,
                Input("l[n,2,3]", [0, -1]),
                "f[n,2,3]",
                axis=2,
                reduction=reduction,
            ),
        )
    ),
    Case(
        "ScatterElements", "b[n,w]", Input("l[n,2]", [1, 1, 0]), "b[n,2]", axis=1, reduction="add"
    ),
    Case("Scatter", X, Input("l[n,1,3]", [0, 2]), "f[n,1,3]", axis=1, opset=9),
    *(
        Case(
            "TensorScatter", "f[n,2,w,3]", "f[n,2,t,3]", Input("l[n]", starts), opset=24, mode=mode
        )
        for mode, starts in (("linear", [0, 3]), ("circular", [5, 12]))
    ),
    Case("ReverseSequence", X, Input("l[n]", [3, 1, 2]), batch_axis=0, time_axis=1),
    Case("NonZero", REPEATING),
    *(Case("Compress", X, "b[t]", **axis) for axis in ({}, {"axis": -2})),
    *(
        Case("Unique", REPEATING, outputs=4, **s)
        for s in (*expand_grid(sorted=(0, 1)), {"axis": -1})
    ),
    *(Case("TopK", REPEATING, Input("l[1]", 3), outputs=2, largest=largest) for largest in (0, 1)),
    *(
        Case(
            "NonMaxSuppression",
            CORNERS,
            "f[n,2,w]",
            [4],
            make_floats(0.1),
            make_floats(-0.5),
            center_point_box=c,
        )
        for c in (0, 1)
    ),
    *(Case("ArgMax", REPEATING, axis=1, select_last_index=last) for last in (0, 1)),
    Case("CumSum", X, np.int64(-1), exclusive=1, reverse=1),
    Case("ReduceMean", "i[n,w]", [1]),
    Case("ReduceSumSquare", X, np.int64([]), noop_with_empty_axes=1),
    Case("Mod", Input("l[w]", [7, -7, 0]), Input("l[w]", [3, 3, -3, -3])),
    Case("Pow", Input("f[w]", [2, -3, 0.5]), Input("l[w]", [2, -1])),
    Case("Einsum", X, "f[n,w,2]", equation="...ij,...jk"),
    Case("Det", "f[n,t,t]"),
    Case("Dropout", X, np.float32(0.5), Input("b[]", False), outputs=2),
    *(
        Case("DFT", "f[n,w,1]", *length, onesided=o)
        for length in ([], [np.int64(8)])
        for o in (0, 1)
    ),
    Case("DFT", "f[n,t,w,2]", opset=17, inverse=1),
    *(
        Case("DFT", "f[n,w,2]", *n, onesided=1, inverse=1)
        for n in ([], [Input("l[]", lambda w, **_: 2 * w - 1)])
    ),
    Case("STFT", "f[n,w,1]", np.int64(2), make_weights(4)),
    Case("STFT", "f[n,w,1]", Input("l[]", 3), None, np.int64(5), onesided=0),
    *(
        Case(f"{name}Window", Input("l[]", lambda w, **_: w), periodic=periodic)
        for name in ("Hann", "Hamming", "Blackman")
        for periodic in (0, 1)
    ),
    Case("MelWeightMatrix", *np.int64([20, 400, 16000]), *make_floats(30, 7600)),
]
