"""Reductions and sorting."""

import numpy as np

from tests.mxnet.ops.table import add_case, sample_integers, sample_normal

X, TIES = sample_normal(3, 4, 5), sample_integers(0, 3, 3, 7, dtype="float32")
WITH_NAN = np.where(sample_normal(3, 4, 5) > 1, np.float32("nan"), X)

for name in ["sum", "prod", "max", "min", "mean", "nansum", "nanprod"]:
    add_case(name, X)
    add_case(name, WITH_NAN, axis=-1)
    add_case(name, X, axis=(0, 2), keepdims=True)
    add_case(name, X, axis=1, exclude=True)
    add_case(name, sample_integers(-4, 5, 3, 4), axis=0)
add_case("sum", X, axis=(), exclude=True)
add_case("sum", X, axis=(0, 1, 2), exclude=True)
add_case("sum", X, keepdims=True)
add_case("sum", X, np_shape=True)
add_case("sum", sample_normal(3), axis=0, np_shape=True)
add_case("mean", sample_normal(3, 400, dtype="float16"), axis=1)
add_case("mean", np.uint8([200, 200, 201]))
add_case("norm", X)
add_case("norm", [[1e30, -1e30], [0, 0], [3, 4]], axis=1)
add_case("norm", X, ord=1, axis=(0, 2), keepdims=True)
add_case("norm", X, axis=-1, out_dtype="float32")
add_case("moments", X, axes=(0, 2))
add_case("moments", X, axes=(1,), keepdims=True)
add_case("moments", X, axes=(0, 1, 2))
for name in ["argmax", "argmin"]:
    add_case(name, TIES, axis=-1)
    add_case(name, X, axis=1, keepdims=True)
    add_case(name, sample_normal(5), axis=0)
    add_case(name, sample_integers(0, 9, 3, 4), axis=0)
    add_case(name, WITH_NAN, axis=2)
add_case("argmax_channel", TIES)
add_case("_np_cumsum", X)
add_case("_np_cumsum", X, axis=1, dtype="float64")
add_case("_np_cumsum", sample_integers(0, 9, 3, 4), axis=0)
add_case("_np_cumsum", X > 0, axis=0)

add_case("topk", X)
for ret_typ in ["value", "indices", "both", "mask"]:
    add_case("topk", X, k=2, axis=1, ret_typ=ret_typ)
    add_case("topk", X, k=3, axis=None, ret_typ=ret_typ, is_ascend=True, dtype="int32")
add_case("topk", X, k=-1, ret_typ="both")
add_case("topk", X, k=9, fails=True)
add_case("sort", X)
add_case("sort", X, axis=0, is_ascend=False)
add_case("sort", sample_integers(0, 9, 3, 4), axis=None)
add_case("argsort", X)
add_case("argsort", TIES)
add_case("argsort", TIES, is_ascend=False)
add_case("argsort", X, axis=None, is_ascend=False, dtype="int64")

NAN, INF = float("nan"), float("inf")
NON_FINITE = [[NAN, 1, 2], [1, NAN, 2], [2, NAN, NAN], [1, INF, 2], [INF, 1, -INF], [-INF] * 3]
for op in ("max", "min", "argmax", "argmin", "norm", "_np_max", "_npi_argmin"):
    add_case(op, NON_FINITE, axis=1)
for op in ("max", "min"):
    add_case(op, sample_normal(2, 0), axis=0, np_shape=True, fails=True)
    add_case(f"_np_{op}", sample_normal(2, 0), axis=1, fails=True)
