"""Old versions of operators. Those that ONNX Runtime lacks are compared with their successors."""

import numpy as np

from tests.onnx.cases import Case, make_floats, make_weights

X = "f[n,3,h,w]"
_UNARY = "Abs Ceil Elu Exp Floor HardSigmoid LeakyRelu Neg Reciprocal Relu Sigmoid Tanh"
_REDUCTIONS = "L1 L2 LogSumExp Max Mean Min Prod Sum SumSquare"
_STATISTICS = make_weights(3), -make_weights(3), make_weights(3) + 1, make_weights(3) ** 2


def make_legacy_case(op, *operands, opset=1, legacy_attributes=None, **attributes):
    """Make a case that is equivalent to opset 10 without `legacy_attributes`."""
    equivalent = Case(op, *operands, opset=10, **attributes)
    return Case(
        op, *operands, opset=opset, equivalent=equivalent, **attributes, **(legacy_attributes or {})
    )


def make_broadcast_case(op, x, y, opset):
    equivalent = Case(op, x, y.reshape(3, 1, 1))
    return Case(op, x, y, opset=opset, broadcast=1, axis=1, equivalent=equivalent)


CASES = [
    *(make_legacy_case(op, X, legacy_attributes={"consumed_inputs": [0]}) for op in _UNARY.split()),
    *(make_legacy_case(op, X, X, X) for op in ("Max", "Min", "Sum", "Mean")),
    *(
        make_broadcast_case(op, X, make_floats(1, 2, 3), opset)
        for op in ("Add", "Sub", "Mul", "Div", "Pow", "Greater", "Less", "Equal")
        for opset in (1, 6)
    ),
    *(
        make_broadcast_case(op, "b[n,3,h,w]", np.array([True, False, True]), 1)
        for op in ("And", "Or", "Xor")
    ),
    make_legacy_case(
        "Add", "f[n,3,2]", make_weights(3, 2), opset=6, legacy_attributes={"broadcast": 1}
    ),
    make_legacy_case(
        "Gemm",
        "f[n,3]",
        make_weights(3, 2),
        make_weights(2),
        opset=6,
        legacy_attributes={"broadcast": 1},
    ),
    make_legacy_case(
        "BatchNormalization", X, *_STATISTICS, opset=6, legacy_attributes={"is_test": 1}
    ),
    make_legacy_case("InstanceNormalization", X, *_STATISTICS[:2]),
    make_legacy_case("Dropout", X, opset=6, legacy_attributes={"is_test": 1}),
    make_legacy_case("AveragePool", X, kernel_shape=[2, 2], pads=[1, 1, 1, 1]),
    make_legacy_case("Clip", X, max=0.5),
    make_legacy_case("Selu", X, alpha=1.5, gamma=1.25),
    make_legacy_case(
        "GRU",
        "f[t,n,3]",
        make_weights(1, 6, 3),
        make_weights(1, 6, 2),
        hidden_size=2,
        legacy_attributes={"output_sequence": 1},
    ),
    Case(
        "PRelu",
        X,
        make_weights(3),
        opset=6,
        equivalent=Case("PRelu", X, make_weights(3).reshape(3, 1, 1)),
    ),
    Case("Cast", X, opset=1, to="DOUBLE", equivalent=Case("Cast", X, to=11)),
    Case("Concat", X, X, opset=1, equivalent=Case("Concat", X, X, axis=1)),
    Case("Reshape", X, opset=1, shape=[0, -1], equivalent=Case("Reshape", X, [0, -1])),
    Case(
        "Tile", X, make_floats(2), make_floats(1), opset=1, equivalent=Case("Tile", X, [1, 2, 1, 1])
    ),
    Case(
        "Split",
        X,
        make_floats(1, 2),
        opset=1,
        axis=1,
        outputs=2,
        equivalent=Case("Split", X, [1, 2], axis=1, outputs=2),
    ),
    Case(
        "Pad",
        "f[n,w]",
        opset=1,
        paddings=[1, 0, 2, 3],
        equivalent=Case("Pad", "f[n,w]", [1, 0, 2, 3]),
    ),
    Case("GlobalLpPool", X, opset=1, p=3.0, equivalent=Case("GlobalLpPool", X, p=3)),
    Case(
        "LpPool",
        X,
        opset=1,
        p=3.0,
        kernel_shape=[2, 2],
        equivalent=Case("LpPool", X, p=3, kernel_shape=[2, 2]),
    ),
    Case(
        "Upsample",
        X,
        opset=1,
        mode="bilinear",
        height_scale=2.0,
        width_scale=3.0,
        equivalent=Case("Upsample", X, make_floats(1, 1, 2, 3), opset=9, mode="linear"),
    ),
    *(
        Case(op, X, opset=opset, **axis)
        for op in ("Softmax", "LogSoftmax", "Hardmax")
        for opset, axis in ((7, {}), (11, {"axis": -2}), (13, {"axis": 1}))
    ),
    *(
        Case(f"Reduce{kind}", X, opset=opset, **settings)
        for kind in _REDUCTIONS.split()
        for opset, settings in ((7, {"axes": [1], "keepdims": 0}), (11, {"axes": [-1, 0]}))
    ),
    Case("Clip", X, opset=7, min=-0.5),
    Case("Pad", "f[n,w]", opset=7, pads=[1, -1, 0, 2], value=3.0),
    Case("Slice", X, opset=9, starts=[1, -4], ends=[1000, -1], axes=[1, 3]),
    Case("Split", X, opset=11, axis=1, split=[2, 1], outputs=2),
    Case("Squeeze", "f[n,1,w]", opset=11, axes=[-2]),
    Case("Unsqueeze", X, opset=11, axes=[-1, 0]),
    Case("TopK", X, opset=9, k=2, axis=1, outputs=2),
]
