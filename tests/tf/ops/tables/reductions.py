"""Reductions over axes, over segments and over sparse tensors."""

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
    i64,
    ints,
    list_kernel_dtypes,
    longs,
    sample,
)

SPECIAL = floats(
    [[1, np.nan, 3], [np.nan, 0, -1], [-np.inf, -np.inf, -np.inf], [2, np.inf, 2], [np.nan] * 3]
)


def generate_axis_cases():
    for op in ("Sum", "Prod", "Min", "Max", "Mean", "EuclideanNorm"):
        for dtype in list_kernel_dtypes(op):
            yield create_case(op, sample(dtype, 2, 3, 2), [0, -1])
        yield create_case(op, f32(2, 3), 1, keep_dims=True)
        yield create_case(op, f32(2, 3), Constant(longs([])))
        yield create_case(op, f32(2, 0), 1)
        yield create_case(op, SPECIAL, 1)
    for op in ("Sum", "Max", "Min", "Prod"):
        yield create_case(op, i32(0, 2), 0)
    for op in ("All", "Any"):
        yield create_case(op, booleans(4, 2), -1, keep_dims=True)
        yield create_case(op, booleans(0, 2), [0, 1])
    for op in ("ArgMax", "ArgMin"):
        for dtype in list_kernel_dtypes(op):
            yield create_case(op, sample(dtype, 3, 8), -1)
        yield create_case(op, i32(6, 2, 3), 0, output_type="int32")
        yield create_case(op, SPECIAL, 1)
        yield create_case(op, f32(0, 2), 1)
        yield create_failing_case(op, f32(2, 0), 1)
    for op in ("Cumsum", "Cumprod", "CumulativeLogsumexp"):
        for exclusive in (False, True):
            for reverse in (False, True):
                yield create_case(op, f32(3, 4), -1, exclusive=exclusive, reverse=reverse)
        yield create_case(op, f64(0, 2), 0, exclusive=True)
    for op in ("Cumsum", "Cumprod"):
        yield from (
            create_case(op, x, 0) for x in (i32(4, 2), i64(4), c64(4, 2), sample("float16", 3))
        )
    yield create_case("CumulativeLogsumexp", floats([-np.inf, -300, -299, 200]), 0)
    yield from (create_case("L2Loss", f32(2, 3)), create_case("L2Loss", f64(0)))


def generate_order_cases():
    for dtype in ("uint8", "int32", "int64", "float16", "float32", "float64"):
        yield create_case("TopKV2", sample(dtype, 2, 9), 4)
    yield create_case("TopKV2", f32(5), ints(5), index_type="int64")
    yield create_case("TopKV2", f32(2, 3, 4), 0)
    yield create_case("TopKV2", f32(2, 4), 1, sorted=False)
    yield create_failing_case("TopKV2", f32(3), ints(4))
    x = f32(2, 5)
    yield create_case("TopK", x, k=2, same_as=create_case("TopKV2", x, 2))
    yield create_case("ApproxTopK", f32(6, 2), k=2, reduction_dimension=0, is_max_k=False, xla=True)
    yield create_case("NthElement", f32(2, 5), 1)
    yield create_case("NthElement", i32(5), ints(3), reverse=True)
    scores = floats([[1, 2, 2, 0], [3, 2, 1, 0], [1, np.nan, 0, 0], [0, 1, 2, 3], [0, 1, 2, 3]])
    yield create_case("InTopKV2", scores, ints([2, 1, 0, 4, -1]), ints(1))
    yield create_case("InTopK", scores, longs([0, 1, 0, 3, 0]), k=2)
    for op in ("LowerBound", "UpperBound"):
        yield create_case(op, np.sort(i32(2, 7)), i32(2, 9, low=-4, high=4))
        yield create_case(op, np.sort(f32(1, 70)), f32(1, 5), out_type="int64")
        yield create_case(op, f32(2, 0), f32(2, 3))
    yield create_case("Bucketize", floats([[-9, 0, 0.5], [1, 9, np.nan]]), boundaries=[0, 1, 1, 5])
    yield create_case("Bucketize", i64(20), boundaries=[-1.5, 0, 1.5])
    yield create_case("Bucketize", f64(9), boundaries=list(np.linspace(-3, 3, 80)))
    yield create_case("Bucketize", f32(2), boundaries=[])


def generate_segment_cases():
    ids = ints([1, 1, 1, 3, 4, 4])
    for kind in ("Sum", "Prod", "Min", "Max", "Mean"):
        op = f"Segment{kind}"
        for dtype in list_kernel_dtypes(op, among=("int32", "float16", "float32", "complex64")):
            yield create_case(op, sample(dtype, 6, 2), ids)
        yield create_case(op, f64(6), Constant(ids.astype(np.int64)))
        yield create_case(op, f32(0, 2), i32(0))
        yield create_case(op, floats([-np.inf, np.inf]), ints([0, 2]))
        yield create_failing_case(op, f32(3), ints([1, 0, 1]))
        if kind != "Mean":
            yield create_case(f"{op}V2", f32(6, 2), ids, 6, xla=True)
            for dtype in ("int32", "float32"):
                yield create_case(
                    f"Unsorted{op}", sample(dtype, 2, 3, 2), longs([[3, -1, 0], [3, 3, 0]]), 5
                )
            yield create_case(f"Unsorted{op}", f32(0), i32(0), ints(2))
            yield create_failing_case(f"Unsorted{op}", f32(2), ints([0, 2]), 2)
    for kind in ("Sum", "Mean", "SqrtN"):
        op, rows = f"SparseSegment{kind}", longs([3, 0, 3, 1, 2, 2])
        yield create_case(op, f32(4, 2, 2), rows, ids)
        yield create_case(f"{op}WithNumSegments", f64(4), rows, ids, ints(7))
        yield create_failing_case(op, f32(3), rows, ids)
        yield create_failing_case(f"{op}WithNumSegments", f32(4), rows, ids, 4)


def generate_count_cases():
    none = Constant(floats([]))
    yield create_case("Bincount", i32(9, low=0, high=6), 4, Constant(ints([])))
    yield create_case("Bincount", i32(3, 3, low=0), ints(5), f32(3, 3))
    yield create_case("Bincount", i32(4, low=0), 3, f32(0))
    yield create_failing_case("Bincount", ints([-1]), 4, none)
    for shape in ((9,), (2, 5)):
        ids = i32(*shape, low=0, high=5)
        yield create_case("DenseBincount", ids, 4, none)
        yield create_case("DenseBincount", ids, ints(4), f64(*shape))
        yield create_case("DenseBincount", ids, 4, none, binary_output=True)
    yield create_case(
        "SparseBincount", *create_sparse((3, 4), values=ints([1, 0, 1, 7])), 3, f32(4)
    )
    yield create_case(
        "SparseBincount", *create_sparse((6,), values=ints([1, 0, 1])), 3, none, binary_output=True
    )
    yield create_case("HistogramFixedWidth", f32(5, 6), Static(floats([-2, 2.5])), 5)
    yield create_case("HistogramFixedWidth", i32(20), [-2, 2], ints(4))


def create_sparse(shape, values=None, *, count=5, shuffled=False):
    """The indices, values and dense shape of a random sparse tensor."""
    values = f32(count) if values is None else values
    offsets = np.argsort(f64(int(np.prod(shape))))[: len(values)]
    indices = np.stack(np.unravel_index(offsets if shuffled else np.sort(offsets), shape), 1)
    return Static(indices.astype(np.int64)), values, Static(longs(shape))


def generate_sparse_cases():
    indices, values, shape = create_sparse((3, 4))
    yield create_case("SparseToDense", indices, shape, values, 0.5)
    yield create_case("SparseToDense", ints([0, 2]), [4], 7, i32())
    yield create_case("SparseToDense", ints(1), [3], True, False)
    yield create_case("SparseToDense", ints([2, 0]), [4], f32(2), 0.0, validate_indices=False)
    yield create_failing_case("SparseToDense", ints([2, 0]), [4], f32(2), 0.0)
    yield create_failing_case("SparseToDense", ints([4]), [4], f32(1), 0.0)
    yield create_case("SparseReshape", indices, shape, Constant(longs([2, -1, 2])))
    yield create_case("SparseReshape", indices, shape, Static(longs([-1])))
    yield create_failing_case("SparseReshape", indices, shape, Static(longs([5, 2])))
    for count in (0, 3, 12):
        yield create_case(
            "SparseFillEmptyRows", *create_sparse((5, 3), count=count, shuffled=True), f32()
        )
    yield create_case("SparseReorder", *create_sparse((3, 2, 4), count=9, shuffled=True))
    yield create_case(
        "SparseSlice",
        *create_sparse((4, 5), count=12),
        Constant(longs([1, 2])),
        Static(longs([2, 9])),
    )
    yield create_case("SparseSplit", -1, *create_sparse((2, 7), count=9), num_split=3)
    yield create_case(
        "SparseConcat", *zip(create_sparse((3, 2), count=4), create_sparse((3, 4))), concat_dim=-1
    )
    for op in ("SparseReduceSum", "SparseReduceMax"):
        yield create_case(op, *create_sparse((3, 4, 2), count=7), [1])
        yield create_case(op, *create_sparse((3, 4)), [-2, 1], keep_dims=True)
    for threshold in (0.0, 1.5):
        yield create_case(
            "SparseAdd", *create_sparse((3, 4), count=8), *create_sparse((3, 4), count=7), threshold
        )
    yield create_case("SparseAdd", *create_sparse((5,), c64(0)), *create_sparse((5,), c64(3)), 0.0)
    yield create_case("SparseSoftmax", *create_sparse((2, 3, 4), count=12))
    for op in ("Add", "Mul", "Div"):
        yield create_case(f"SparseDenseCwise{op}", *create_sparse((2, 3, 4)), f32(3, 1))
    yield create_case("SparseTensorDenseAdd", *create_sparse((3, 4), shuffled=True), f32(3, 4))
    yield create_case("SparseTensorDenseMatMul", *create_sparse((3, 4)), f32(4, 2))
    yield create_case(
        "SparseTensorDenseMatMul",
        *create_sparse((3, 4), c64(5)),
        c64(2, 3),
        adjoint_a=True,
        adjoint_b=True,
    )
    yield create_failing_case("SparseTensorDenseMatMul", *create_sparse((3, 4)), f32(5, 2))
    for operation in ("a-b", "b-a", "intersection", "union"):
        yield create_case(
            "DenseToDenseSetOperation", i32(2, 2, 4), i32(2, 2, 3), set_operation=operation
        )


CASES = [
    *generate_axis_cases(),
    *generate_order_cases(),
    *generate_segment_cases(),
    *generate_count_cases(),
    *generate_sparse_cases(),
]
