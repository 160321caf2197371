"""Elementwise operators, over every dtype that TensorFlow has a kernel for."""

import numpy as np

from tests.tf.ops.cases import (
    Constant,
    Static,
    booleans,
    c64,
    create_case,
    create_failing_case,
    f32,
    f64,
    floats,
    i32,
    ints,
    list_kernel_dtypes,
    sample,
)

EDGES = floats(
    [
        -np.inf,
        -1e30,
        -100,
        -20.5,
        -2.5,
        -1,
        -0.5,
        -1e-6,
        0,
        1e-6,
        0.5,
        1,
        1.5,
        7,
        100,
        1e30,
        np.inf,
        np.nan,
    ]
)
FEW_EDGES = floats([-np.inf, -7.5, -2, -1, 0, 0.5, 1, 3, np.inf, np.nan])

UNARY = """Abs Neg Sign Floor Ceil Round Rint Square Sqrt Rsqrt Reciprocal Inv Exp Expm1 Log Log1p
Sin Cos Tan Asin Acos Atan Sinh Cosh Tanh Asinh Acosh Atanh Erf Erfc Erfinv Ndtri Lgamma Digamma
IsNan IsInf IsFinite Invert Sigmoid Relu Relu6 Elu Selu Softplus Softsign LeakyRelu
PopulationCount BesselI0 BesselI0e BesselI1 BesselI1e"""
BINARY = """Add AddV2 Sub Mul Atan2 Maximum Minimum SquaredDifference DivNoNan MulNoNan Xdivy Xlogy
Xlog1py Less LessEqual Greater GreaterEqual Equal NotEqual BitwiseAnd BitwiseOr BitwiseXor
LeftShift RightShift"""
DIVISIONS = "Div RealDiv TruncateDiv FloorDiv Mod TruncateMod FloorMod"
GRADIENTS = """TanhGrad SigmoidGrad SqrtGrad RsqrtGrad ReciprocalGrad InvGrad ReluGrad Relu6Grad
EluGrad SeluGrad SoftplusGrad SoftsignGrad LeakyReluGrad"""


def generate_unary_cases():
    for op in UNARY.split():
        dtypes = list_kernel_dtypes(op)
        for dtype in dtypes:
            yield create_case(op, sample(dtype, 4, 6))
        if "float32" in dtypes:
            yield create_case(
                op, EDGES[np.abs(EDGES) != 1e30] if op in ("Sin", "Cos", "Tan") else EDGES
            )
        yield create_case(op, sample(dtypes[-1], 0, 2))
    yield create_case("LogicalNot", booleans(2, 3))
    yield create_case("LeakyRelu", f32(), alpha=1.5)
    yield create_case("Erfinv", f64(50, low=-1, high=1))
    yield create_case("Ndtri", 10 ** f64(50, low=-30, high=0))
    yield from (create_case(op, f64(50, low=-400, high=400)) for op in ("BesselI0e", "BesselI1e"))
    yield create_case("Lgamma", f64(50, low=-20, high=40))
    yield create_case("Digamma", floats([0.0, -0.0]))
    yield create_case("Digamma", f64(50, low=-20, high=40))
    for op in ("Sign", "Sqrt", "Exp", "Acosh"):
        yield create_case(op, np.array([0, -4, 3j], np.complex64))


def generate_binary_cases():
    for op in BINARY.split():
        dtypes = list_kernel_dtypes(op)
        for dtype in dtypes:
            yield create_case(op, sample(dtype, 3, 1, 4), sample(dtype, 5, 1))
        if "float32" in dtypes:
            yield create_case(op, FEW_EDGES[:, None], FEW_EDGES)
        yield create_case(op, sample(dtypes[-1], 0, 2), sample(dtypes[-1]))
    for op in DIVISIONS.split():
        for dtype in list_kernel_dtypes(op):
            divisors = [2, 3, 7] if dtype.startswith("uint") else [-4, 3, -1]
            yield create_case(
                op, sample(dtype, 8, 1, low=-20, high=20), np.array(divisors).astype(dtype)
            )
        yield create_case(op, FEW_EDGES[:, None], FEW_EDGES)
    for op in ("Div", "FloorDiv", "FloorMod", "Mod"):
        yield create_failing_case(op, ints([1, 2]), ints([1, 0]))
    for dtype in list_kernel_dtypes("Pow"):
        yield create_case("Pow", sample(dtype, 5, 1), sample(dtype, 4, low=0))
    yield create_case("Pow", FEW_EDGES[:, None], FEW_EDGES)
    yield create_failing_case("Pow", ints([2]), ints([-1]))
    for op in ("LeftShift", "RightShift"):
        yield create_case(op, ints([[-77], [1 << 20]]), ints([-1, 0, 5, 31, 32, 100]))
    for op in ("LogicalAnd", "LogicalOr"):
        yield create_case(op, booleans(4, 1), booleans(5))
    for op in ("Equal", "NotEqual"):
        yield create_case(op, Constant(f32(2)), Constant(f32(3)), incompatible_shape_error=False)
        yield create_case(op, i32(3, 1), i32(3), incompatible_shape_error=False)
    for op in ("DivNoNan", "MulNoNan", "Xdivy", "Xlogy", "Xlog1py"):
        some, zeros = np.array([0, 1 + 1j], np.complex64), np.zeros(2, np.complex64)
        yield create_case(op, *((zeros, some) if op.startswith("X") else (some, zeros)))
    yield create_failing_case("AddV2", f32(2, 3), f32(2))
    yield create_case("ApproximateEqual", floats([1, 1, 1, np.nan]), floats([1, 1.000001, 1.1, 1]))
    yield create_case("ApproximateEqual", floats([1, 1, 1]), floats([1.25, 1.5, 2]), tolerance=0.5)
    for op in GRADIENTS.split():
        yield create_case(op, f32(3, 4, high=8), f32(3, 4, high=8))


def generate_special_cases():
    for op in ("Igamma", "Igammac"):
        yield create_case(op, f64(9, 1, low=0, high=30), f64(9, low=0, high=40))
        yield create_case(
            op,
            floats([[-1], [0.01], [2], [900]]),
            floats([-1, 0.01, 3, 880, np.inf, np.nan]),
            tolerance=1e-3,
        )
        yield create_case(op, f32(2, low=0), floats(0))
    yield create_case(
        "Betainc", f64(40, low=0, high=30), f64(40, low=0, high=9), f64(40, low=0, high=1)
    )
    yield create_case("Betainc", floats([1, 2, 2, 2, 0]), f32(low=0), floats([-1, 0, 1, 2, 0.5]))
    yield create_case("Zeta", f64(9, 1, low=1, high=30), f64(9, low=0, high=20))
    yield create_case("Zeta", floats([[0.5], [1], [2], [2.5], [3]]), floats([-2.25, -2, 0, 0.1, 4]))
    yield create_case(
        "Polygamma", floats([[0], [1], [2], [5], [0.5]]), floats([-2.3, 0.1, 1, 40]), tolerance=1e-4
    )


def generate_variadic_cases():
    for dtype in ("int32", "float16", "float32", "complex64"):
        yield create_case("AddN", tuple(sample(dtype, 2, 3) for _ in range(3)))
        for op in ("Select", "SelectV2"):
            yield create_case(op, booleans(2, 3), sample(dtype, 2, 3), sample(dtype, 2, 3))
    yield create_case("AddN", (f32(),))
    yield create_case("AccumulateNV2", (f32(2), f32(2)), shape=[2])
    yield create_case("ClipByValue", i32(9), 0, 1)
    yield create_case("ClipByValue", f32(4, 5), f32(4, 5), f32(4, 5))
    yield create_case("ClipByValue", EDGES, f32(high=0), f32(low=0))
    yield create_case("Select", booleans(3), f32(3, 3, 2), f32(3, 3, 2))
    yield create_case("Select", booleans(), booleans(3, 2), booleans(3, 2))
    yield create_failing_case("Select", booleans(2), f32(3, 2), f32(3, 2))
    yield create_case("SelectV2", booleans(3), f32(3, 1), f32())
    yield create_case("SelectV2", booleans(18), EDGES, EDGES[::-1].copy())
    for op in ("CheckNumerics", "CheckNumericsV2"):
        yield create_case(op, f32(3), message="logits")
        yield create_failing_case(op, EDGES, message="logits")
    for x in (f32(), floats(0), booleans(), i32(0, 2), ints([0])):
        yield create_case("ToBool", x)


def generate_cast_cases():
    kinds = (
        "bool",
        "uint8",
        "int32",
        "int64",
        "bfloat16",
        "float16",
        "float32",
        "float64",
        "complex64",
    )
    for source in kinds:
        for target in (*kinds, "int8", "uint32", "complex128"):
            yield create_case(
                "Cast", sample(source, 9, low=0 if "uint" in target else -3), DstT=target
            )
    yield create_case("Cast", ints([300, -300, 70000]), DstT="int8")
    yield create_case("Cast", EDGES, DstT="bool")
    yield create_case("Cast", np.array([0, 1j, 1], np.complex64), DstT="bool")
    for source, target in (("float32", "bfloat16"), ("float32", "float16"), ("float64", "float32")):
        yield create_case("Cast", sample(source, 40), DstT=target, Truncate=True, tolerance=1e-12)
    yield create_case("Bitcast", f32(2, 3), type="int32")
    yield create_case("Bitcast", i32(2, 3), type="uint8")
    yield create_case("Bitcast", Static(sample("uint8", 3, 4)), type="uint32")
    yield create_case("Complex", f32(2, 1), f32(3))
    yield create_case("Complex", f64(2), f64(), Tout="complex128")
    for op in ("Real", "Imag", "ComplexAbs", "Angle"):
        yield create_case(op, c64(2, 3))
        yield create_case(op, np.array([0, -2, 1e200 + 1e200j]), Tout="float64")
    yield create_case("Conj", c64(2, 3))


CASES = [
    *generate_unary_cases(),
    *generate_binary_cases(),
    *generate_special_cases(),
    *generate_variadic_cases(),
    *generate_cast_cases(),
]
