"""The operators of NumPy mode that have no classic equivalent."""

import numpy as np

from tests.mxnet.ops.table import add_case, sample_integers, sample_normal, sample_uniform

NAN, INF = float("nan"), float("inf")
X, SCALAR, INTEGERS = sample_normal(3, 4, 5), sample_normal(), sample_integers(-9, 9, 3, 4)
EDGES = np.float32([0, -0.0, 0.5, 1.5, -2.5, 12.345, INF, -INF, NAN])

for name in ["add", "subtract", "multiply", "true_divide", "mod", "power", "hypot", "arctan2"]:
    add_case(f"_npi_{name}", sample_uniform(0.5, 3, 2, 1, 4), sample_normal(3, 1))
    add_case(f"_npi_{name}_scalar", sample_uniform(0.5, 3, 4), scalar=-1.5, is_int=False)
for name in ["add", "subtract", "multiply", "true_divide", "mod", "power"]:
    add_case(f"_npi_{name}", INTEGERS, sample_integers(1, 4, 4))
    add_case(f"_npi_{name}_scalar", INTEGERS, scalar=2, is_int=True)
    add_case(f"_npi_{name}_scalar", sample_integers(1, 9, 5), scalar=2.5, is_int=False)
for name in ["add", "subtract", "multiply", "true_divide"]:
    add_case(f"_npi_{name}", INTEGERS, sample_normal(4))
    add_case(f"_npi_{name}", X, X > 0)
for name in ["add", "multiply"]:
    add_case(f"_npi_{name}", sample_normal(4, dtype="float16"), sample_normal(4, dtype="float64"))
    add_case(f"_npi_{name}", X > 0, X > 1)
    add_case(f"_npi_{name}_scalar", X > 0, scalar=2)
for name in ["rsubtract", "rtrue_divide", "rmod", "rpower", "rarctan2", "rcopysign", "rldexp"]:
    add_case(f"_npi_{name}_scalar", sample_normal(6), scalar=2.5, is_int=False)
add_case("_npi_rtrue_divide_scalar", sample_integers(1, 9, 4), scalar=3)
for name in ["copysign", "ldexp"]:
    add_case(f"_npi_{name}", sample_normal(3, 4), sample_normal(4))
    add_case(f"_npi_{name}_scalar", sample_normal(5), scalar=-2)
add_case("_npi_copysign", [1, -1, 2], [-0.0, -0.0, 0])
for name in ["equal", "not_equal", "less", "less_equal", "greater", "greater_equal"]:
    add_case(f"_npi_{name}", EDGES[:, None], EDGES)
    add_case(f"_npi_{name}", X > 0, X > 1)
    add_case(f"_npi_{name}_scalar", EDGES, scalar=0.5, is_int=False)
    add_case(f"_npi_{name}_scalar", np.arange(5), scalar=2.5, is_int=False)
    add_case(f"_npi_{name}_scalar", np.arange(5), scalar=2)
for name in ["bitwise_and", "bitwise_or", "bitwise_xor", "lcm"]:
    add_case(f"_npi_{name}", INTEGERS, sample_integers(-9, 9, 4))
    add_case(f"_npi_{name}_scalar", INTEGERS, scalar=6)
for name in ["logical_not", "isnan", "isinf", "isfinite", "isposinf", "isneginf", "nan_to_num"]:
    add_case(f"_npi_{name}", EDGES)
    add_case(f"_npi_{name}", INTEGERS)
add_case("_npi_nan_to_num", EDGES, nan=1, posinf=2, neginf=3, copy=True)
add_case("_npi_bitwise_not", INTEGERS)
add_case("_npi_bitwise_not", X > 0)
for decimals in (0, 2, -1):
    add_case("_npi_around", EDGES, decimals=decimals)
add_case("_npi_around", INTEGERS)
add_case("_npi_where", sample_normal(3, 1) > 0, sample_normal(4), SCALAR)
add_case("_npi_where", INTEGERS, sample_normal(4), sample_normal(3, 1))
add_case("_npi_where_lscalar", X > 0, sample_normal(5), scalar=2.5)
add_case("_npi_where_rscalar", X > 0, sample_integers(0, 9, 5), scalar=2.5)
add_case("_npi_where_scalar2", X > 0, x=2, y=-1)
add_case("_npi_polyval", sample_normal(4), sample_normal(2, 3))
add_case("_npx_constraint_check", X < 9)
add_case("_npx_constraint_check", X < 0, msg="too large", fails=True)
add_case("_contrib_allclose", X, X + 1e-3, np_shape=True)
add_case("_contrib_allclose", X, X + 1e-3, atol=1e-2, rtol=0, np_shape=True)
add_case("_contrib_allclose", EDGES[-1:], EDGES[-1:], equal_nan=False, np_shape=True)

for name in [
    *("_np_sum", "_np_prod", "_np_max", "_np_min", "_np_all", "_np_any"),
    *("_npi_mean", "_npi_var", "_npi_std"),
]:
    add_case(name, X)
    add_case(name, X, axis=(0, -1), keepdims=True)
    add_case(name, X if name in ("_npi_var", "_npi_std") else INTEGERS, axis=1)
    add_case(name, X, axis=())
for name in ["_np_sum", "_np_prod", "_npi_mean", "_npi_var"]:
    add_case(name, X, axis=0, dtype="float64")
add_case("_np_sum", X > 0, axis=0)
add_case("_np_sum", 3 * X, axis=0, dtype="int32")
add_case("_np_sum", sample_normal(0, 3), axis=0)
add_case("_npi_mean", X > 0)
add_case("_npi_std", X, axis=1, ddof=1)
for name in ["_npi_argmax", "_npi_argmin"]:
    add_case(name, X)
    add_case(name, INTEGERS, axis=-1, keepdims=True)
add_case("_npi_average", X, weighted=False)
add_case("_npi_average", X, weighted=False, axis=1, returned=True)
add_case("_npi_average", X, sample_uniform(1, 2, 4), axis=1, returned=True)
add_case("_npi_average", X, sample_uniform(1, 2, 3, 4, 5), axis=(0, 2))
add_case("_npi_norm", X, flag=-2)
add_case("_npi_norm", X, axis=(0, 2), flag=1, keepdims=True)
for order in (0, 1, 2, 3, -1):
    add_case("_npi_norm", X, axis=(1,), ord=order, flag=-1 if order else 0)
for order in (1, -1):
    add_case("_npi_norm", X, axis=(2, 1), ord=order)
for interpolation in ["linear", "lower", "higher", "midpoint", "nearest"]:
    add_case("_npi_percentile", X, [0, 30, 50, 100], axis=1, interpolation=interpolation)
add_case("_npi_percentile", X.astype("float16"), q_scalar=40, tolerance=1e-3)
add_case("_npi_percentile", INTEGERS, q_scalar=40)
add_case("_npi_percentile", X, q_scalar=40, axis=(0, 2), keepdims=True)
add_case("_npi_bincount", sample_integers(0, 6, 9))
add_case("_npi_bincount", sample_integers(0, 6, 9), sample_normal(9), has_weights=True, minlength=8)
add_case("_histogram", [0, 1, 1.5, 2, 3, 4, -1, 5], bin_cnt=4, range=(0, 4))
add_case("_histogram", X, [-1, 0, 0.5, 2])
add_case("_npi_unique", INTEGERS)
add_case("_npi_unique", INTEGERS, return_index=True, return_inverse=True, return_counts=True)
add_case("_npi_unique", sample_integers(0, 2, 2, 9), axis=1, return_counts=True)
add_case("_npx_nonzero", sample_integers(0, 2, 3, 4))

add_case("_np_transpose", X)
add_case("_np_transpose", X, axes=(1, -1, 0))
add_case("_np_squeeze", sample_normal(1, 1))
add_case("_np_squeeze", sample_normal(1, 3, 1), axis=(-1,))
add_case("_np_moveaxis", X, source=(0, 1), destination=(-1, 0))
add_case("_npi_flip", X, axis=(0, 2))
add_case("_npi_flip", X, axis=None)
add_case("_npi_flip", X, axis=())
for k in range(-1, 3):
    add_case("_npi_rot90", X, k=k, axes=(2, 0))
add_case("_np_roll", X, shift=7)
add_case("_np_roll", X, shift=(1, -2), axis=(0, -1))
add_case("_np_roll", X, shift=1, axis=(0, 1))
add_case("_npi_broadcast_to", sample_normal(3, 1), shape=(2, 3, 4))
add_case("_npi_broadcast_to", sample_normal(3, 1), shape=(2, -2, 4))
for rank in (1, 2, 3):
    add_case(f"_np_atleast_{rank}d", SCALAR, sample_normal(2), INTEGERS.astype("float32"), X)
for name in ["vstack", "hstack", "dstack", "column_stack"]:
    for shape in [(), (3,), (2, 3)]:
        add_case(f"_npi_{name}", sample_normal(*shape), sample_normal(*shape))
add_case("_npi_stack", SCALAR, SCALAR)
add_case("_npi_stack", X, X, axis=-1)
add_case("_npi_concatenate", X, X)
add_case("_npi_concatenate", X, sample_normal(3, 4, 1), axis=-1)
add_case("_npi_concatenate", X, sample_normal(2), axis=None)
for mode in ["constant", "edge", "reflect", "symmetric", "maximum", "minimum"]:
    add_case("_npi_pad", X[0], pad_width=((1, 2), (3, 0)), mode=mode, constant_value=2)
add_case("_npi_pad", X, pad_width=((1, 1), (0, 0), (0, 2)))
add_case("_npi_diff", X)
add_case("_npi_diff", INTEGERS, n=2, axis=0)
add_case("_npi_ediff1d", X, to_begin_scalar=1, to_end_scalar=2)
add_case(
    "_npi_ediff1d",
    X,
    sample_normal(2),
    sample_normal(2, 2),
    to_begin_arr_given=True,
    to_end_arr_given=True,
)
add_case("_npi_ediff1d", X, sample_normal(2), to_end_arr_given=True)
add_case("_npi_delete", X, int_ind=-2, axis=1)
add_case("_npi_delete", X, start=1, stop=None, step=2, axis=None)
add_case("_npi_delete", X, np.int64([3, 0, 3, -1, 9]), axis=2)
add_case("_npi_insert_scalar", sample_normal(5, dtype="float64"), val=7, int_ind=-1)
add_case("_npi_insert_scalar", X[0], sample_normal(2, 4), int_ind=2, axis=1)
add_case("_npi_insert_slice", sample_normal(5), sample_normal(1), start=1, stop=None, step=2)
add_case("_npi_insert_slice", X[0], sample_normal(2, 5), start=0, stop=3, step=2, axis=0)
add_case("_npi_insert_tensor", X[0], sample_normal(3), np.int64([7, 1, 1]))
add_case("_npi_insert_tensor", X[0], sample_normal(4, 2), np.int64([-1, 0]), axis=1)
