import numpy as np
import pytest

from bridge import BridgeError
from bridge.common import ops
from bridge.common.ir.dtypes import FLOAT32, INT32, INT64
from bridge.common.passes.optimize import optimize_module
from tests.common.passes.harness import (
    assert_not_rewritten,
    find_node,
    list_runtime_ops,
    make_weight,
    optimize_and_compare,
)
from tests.helpers.modules import build_module, run_module


def test_lossless_integer_casts_are_removed():
    assert (
        list_runtime_ops(
            optimize_and_compare(lambda i: ops.cast(ops.cast(i, INT64), INT32), i="int32[n]")
        )
        == []
    )


@pytest.mark.parametrize(
    ("source", "intermediate", "target"),
    [("int64", INT32, INT64), ("uint64", INT64, FLOAT32), ("int32", FLOAT32, INT32)],
)
def test_lossy_integer_casts_are_not_rewritten(source, intermediate, target):
    assert_not_rewritten(lambda i: ops.cast(ops.cast(i, intermediate), target), i=f"{source}[n]")


def test_cast_of_int32_indices_is_removed():
    def lookup(i):
        return ops.gather(make_weight(20, 3), ops.cast(i, INT64), indexing="strict")

    module = optimize_and_compare(lookup, i="int32[n]")
    assert list_runtime_ops(module) == ["gather"]
    with pytest.raises(BridgeError, match="out of range"):
        run_module(module, i=np.array([20], np.int32))
    assert_not_rewritten(lookup, i="uint32[n]")


def get_optimized_indexing(indices, bounds=None):
    def lookup(i):
        return ops.gather(make_weight(20, 3), indices(i), indexing="strict")

    return find_node(
        optimize_and_compare(lookup, bounds=bounds, i="int32[n]"), "gather"
    ).op.indexing


@pytest.mark.parametrize(
    "indices",
    [
        lambda i: ops.clamp(i, 0, 19),
        lambda i: ops.minimum(ops.maximum(i, 0), 9) * 2 + 1,
        lambda i: ops.rem(ops.maximum(i, 0), 20),
        lambda i: ops.clamp(i, 0, 39) / 2,
        lambda i: ops.select(i < 2, ops.constant(19, INT32), ops.cast(i < 1, INT32)),
        lambda i: ops.arg_reduce(ops.expand_dims(i, 1) * ops.iota(20, INT32), "max", 1),
        lambda i: ops.top_k(ops.expand_dims(i, 1) * ops.iota(20, INT32), k=2, axis=1)[1],
    ],
)
def test_check_of_indices_in_range_is_removed(indices):
    assert get_optimized_indexing(indices) == "clamp"


@pytest.mark.parametrize(
    "indices",
    [
        lambda i: i,
        lambda i: ops.clamp(i, 0, 20),
        lambda i: ops.clamp(i, -1, 19),
        lambda i: ops.rem(i, 20),
        lambda i: ops.iota(i.shape[0]),
        lambda i: ops.minimum(ops.maximum(i, 0) + 1, 19),  # the sum may wrap
        lambda i: ops.pad(ops.clamp(i, 0, 19), [(0, 1)], ops.reduce(i, "max")),
        lambda i: ops.top_k(ops.expand_dims(i, 1) + ops.iota(20, INT32) / 9, k=2, axis=1)[0],
    ],
)
def test_check_of_unproven_indices_remains(indices):
    assert get_optimized_indexing(indices) == "strict"


@pytest.mark.parametrize(("bound", "expected"), [(20, "clamp"), (21, "strict")])
def test_dimension_bound_proves_indices_in_range(bound, expected):
    assert get_optimized_indexing(lambda i: ops.iota(i.shape[0]), {"n": bound}) == expected


def make_asserting_function(limit, ids=lambda i: i):
    def check_ids(i):
        inside = ops.clamp(ids(i), 0, 9)
        ops.assert_(ops.reduce((inside >= 0) & (inside < limit), "all"), "an id is too large.")
        return i + 1

    return check_ids


def test_proven_assert_is_dropped():
    assert list_runtime_ops(optimize_and_compare(make_asserting_function(10), i="int32[n]")) == [
        "add"
    ]


@pytest.mark.parametrize(
    "function",
    [
        make_asserting_function(9),
        make_asserting_function(10, lambda i: ops.gather(i, i, indexing="strict")),
    ],
)
def test_assertion_that_can_fail_remains(function):
    with pytest.raises(BridgeError):
        run_module(optimize_module(build_module(function, i="int32[n]")), i=np.array([9], np.int32))


def test_negative_indices():
    def lookup(dim):
        return lambda i: ops.gather(
            make_weight(5, 2), ops.select(i < 0, i + dim, i), indexing="strict"
        )

    samples = [{"i": np.array(ids, "int32")} for ids in ([-5, 4], [0, -1, 2])]
    module = optimize_and_compare(lookup(5), samples=samples, i="int32[n]")
    assert list_runtime_ops(module) == ["gather"]
    with pytest.raises(BridgeError, match="out of range"):
        run_module(module, i=np.array([-6], "int32"))
    assert_not_rewritten(lookup(4), i="int32[n]")
