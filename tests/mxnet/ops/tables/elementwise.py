"""Arithmetic, unary functions and casts."""

import numpy as np

from tests.mxnet.ops.table import add_case, sample_integers, sample_normal, sample_uniform

NAN, INF = float("nan"), float("inf")
EDGES = [0, -0.5, 0.5, 1, -1, 1.5, 2.5, -2.5, -1.5, 0.49999997, 8, -27, 1000, INF, -INF, NAN]

for name in [
    *("abs", "negative", "sign", "square", "ceil", "floor", "fix", "trunc", "rint", "sqrt"),
    *("cbrt", "exp", "expm1", "log", "log1p", "log2", "log10", "sin", "cos", "tan", "arcsin"),
    *("arccos", "arctan", "sinh", "cosh", "tanh", "arcsinh", "arccosh", "arctanh", "degrees"),
    *("radians", "reciprocal"),
]:
    data = np.float32([*EDGES, *sample_normal(8)])
    add_case(name, data)
    add_case(f"_npi_{name}", data.reshape(4, 6))
for name in [
    *("relu", "_npx_relu", "sigmoid", "_npx_sigmoid", "rsqrt", "rcbrt", "erf", "gammaln"),
    *("round", "_contrib_round_ste", "_contrib_sign_ste", "logical_not", "smooth_l1"),
]:
    add_case(name, np.float32([*EDGES[:-1], *sample_normal(9)]))
for name in ["abs", "negative", "sign", "square", "round", "rint", "relu", "logical_not"]:
    add_case(name, sample_integers(-5, 6, 9))
add_case("sqrt", sample_integers(0, 50, 9))
add_case("exp", sample_normal(5, dtype="float64"), tolerance=1e-12)
add_case("tanh", sample_normal(5, dtype="float16"))
add_case("log2", 2 ** np.arange(-20, 30, dtype="float32"), tolerance=0)
add_case("cbrt", np.arange(-9, 10, dtype="float32") ** 3, tolerance=0)
add_case("softsign", sample_normal(2, 3))
add_case("erfinv", [0, 1, -1, 2, 0.999, *sample_uniform(-1, 1, 9)])
add_case("gamma", [0, -1, -2, -0.5, -1.5, -2.5, 1, 5, *sample_uniform(0, 6, 9)], tolerance=1e-4)
add_case("hard_sigmoid", 3 * sample_normal(2, 9))
add_case("hard_sigmoid", 3 * sample_normal(2, 9), alpha=0.4, beta=0.1)
add_case("smooth_l1", sample_normal(20), scalar=2)
add_case("_contrib_quadratic", sample_normal(2, 3), a=2, b=-1, c=0.5)
add_case("_contrib_quadratic", sample_normal(2, 3))
add_case("_contrib_div_sqrt_dim", sample_normal(2, 3, 5))

LEFT, RIGHT = [3, -3, 3, -3, 0, 2.5, 0, 4, 1, NAN], [2, 2, -2, -2, 0, 0, 1.5, 4, NAN, 1]
for plain, broadcasting, scalar in [
    ("elemwise_add", "broadcast_add", "_plus_scalar"),
    ("elemwise_sub", "broadcast_sub", "_minus_scalar"),
    ("elemwise_mul", "broadcast_mul", "_mul_scalar"),
    ("elemwise_div", "broadcast_div", "_div_scalar"),
    *(
        (f"_{name}", f"broadcast_{name}", f"_{name}_scalar")
        for name in [
            *("mod", "power", "maximum", "minimum", "hypot", "equal", "not_equal", "greater"),
            *("greater_equal", "lesser", "lesser_equal", "logical_and", "logical_or"),
            "logical_xor",
        ]
    ),
]:
    add_case(plain, LEFT, RIGHT)
    add_case(broadcasting, sample_integers(-3, 4, 2, 1, 4, dtype="float32"), [[1], [2], [-2]])
    add_case(broadcasting, sample_integers(-9, 9, 2, 4), sample_integers(1, 4, 4))
    add_case(scalar, LEFT, scalar=2.5, is_int=False)
    add_case(scalar, sample_integers(-9, 9, 7), scalar=2)
for name in ["_rminus_scalar", "_rdiv_scalar", "_rmod_scalar", "_rpower_scalar"]:
    add_case(name, LEFT, scalar=2.5, is_int=False)
    add_case(name, sample_integers(1, 5, 7), scalar=7)
for name in ["_plus_scalar", "_mul_scalar", "_div_scalar", "_greater_scalar", "_maximum_scalar"]:
    add_case(name, sample_integers(-9, 9, 7), scalar=2.5, is_int=False)
    add_case(name, sample_integers(-9, 9, 7), scalar=2.5)
add_case("_plus_scalar", sample_normal(3))
add_case("_mul_scalar", sample_normal(3, dtype="float16"), scalar=0.1)
add_case("_minimum_scalar", sample_normal(3), scalar=-INF)
add_case("_power", np.int32([2, 3, 7, -2]), np.int32([-1, 19, 11, 3]))
add_case("square", np.int32([4097]))
add_case("_mod", sample_integers(-9, 9, 12), sample_integers(-2, 3, 12))
add_case("elemwise_add", sample_normal(2, 3), sample_normal(2, 4), fails=True)
add_case("elemwise_add", sample_normal(2, 3), sample_normal(1, 3), fails=True)
add_case("broadcast_add", sample_normal(2, 3), sample_normal(2, 4), fails=True)
for name in ["_grad_add", "_scatter_elemwise_div", "_identity_with_attr_like_rhs"]:
    add_case(name, sample_normal(2, 3), sample_normal(2, 3))
for name in ["_scatter_plus_scalar", "_scatter_minus_scalar", "_contrib_gradientmultiplier"]:
    add_case(name, sample_normal(2, 3), scalar=3)
for name in ["_copy", "BlockGrad", "make_loss", "_np_copy"]:
    add_case(name, sample_normal(2, 3))
add_case("cast_storage", sample_normal(2, 3), stype="default")
add_case("add_n", sample_normal(2, 3), sample_normal(2, 3), sample_normal(2, 3), num_args=3)
add_case("add_n", sample_normal(2, 3), num_args=1)

add_case("clip", EDGES, a_min=-1, a_max=2)
add_case("clip", EDGES, a_min=0, a_max=INF)
add_case("clip", EDGES[:-1], a_min=2, a_max=-1)
add_case("clip", sample_integers(-9, 9, 12), a_min=-2.5, a_max=3.5)
add_case("clip", sample_integers(-9, 9, 12), a_min=0, a_max=1e20)
add_case(
    "where", sample_integers(0, 2, 3, 4, dtype="float32"), sample_normal(3, 4), sample_normal(3, 4)
)
add_case("where", sample_integers(-1, 2, 3), sample_normal(3, 3), sample_normal(3, 3))
add_case("where", [1, 0, NAN], [1, NAN, 3], [INF, 5, 6])
for dtype in ["float16", "float64", "int32", "int64", "uint8", "int8", "bool"]:
    add_case("Cast", [0, 0.9, 1.5, 100.7, 3], dtype=dtype)
add_case("Cast", [-0.9, -1.5, -100.7], dtype="int32")
add_case("Cast", sample_integers(-500, 500, 9), dtype="uint8")
add_case("amp_cast", sample_integers(0, 9, 3), dtype="float16")
add_case("amp_multicast", sample_integers(0, 9, 3), sample_integers(0, 9, 2), num_outputs=2)
add_case("amp_cast", sample_normal(3), dtype="float16")
add_case("amp_multicast", sample_normal(3), sample_normal(2), num_outputs=2)
add_case("amp_multicast", sample_normal(3), sample_normal(2), num_outputs=2, cast_narrow=True)
