"""Shapes, slices and indices."""

import numpy as np

from tests.tf.ops.cases import (
    COMMON_DTYPES,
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
    longs,
    sample,
)


def create_dims_input(*numbers):
    """Create an int32 input, so that the dimensions it holds are data-dependent."""
    return Static(ints(numbers))


def generate_shape_cases():
    for x in (f32(), f32(2, 0, 3)):
        for op in ("Shape", "Size"):
            yield from (create_case(op, x), create_case(op, x, out_type="int64"))
        yield create_case("Rank", x)
        for op in ("StopGradient", "Snapshot", "DeepCopy", "GuaranteeConst", "PreventGradient"):
            yield create_case(op, x)
    yield create_case("ShapeN", (f32(2), f32(3, 4)), out_type="int64")
    yield create_case("BroadcastArgs", create_dims_input(2, 1, 0), create_dims_input(5, 1))
    yield create_case("BroadcastArgs", Constant(longs([3])), Constant(longs([])))
    yield create_failing_case("BroadcastArgs", create_dims_input(2), create_dims_input(3))
    for shapes in (([2, 1, 1, 4], [3, 1, 1]), ([1, 2], [1, 2]), ([], [5])):
        yield create_case("BroadcastGradientArgs", *(Constant(ints(shape)) for shape in shapes))
    yield create_case(
        "ConcatOffset",
        1,
        (create_dims_input(2, 3), create_dims_input(2, 4), create_dims_input(2, 1)),
    )
    yield create_case("EnsureShape", f32(2, 3), shape=[None, 3])
    yield create_failing_case("EnsureShape", f32(2, 3), shape=[None, 4])
    yield create_case("DataFormatDimMap", ints([[0, 1, 2], [3, -1, -4]]))
    yield create_case("DataFormatDimMap", longs(2), src_format="NCDHW", dst_format="NDHWC")
    yield create_case("DataFormatVecPermute", create_dims_input(1, 2, 3, 4))
    yield create_case(
        "DataFormatVecPermute", Static(i32(2, 2)), src_format="NCHW", dst_format="NWHC"
    )


def generate_creation_cases():
    yield create_case("Fill", create_dims_input(2, 0), f32())
    yield create_case("Fill", Constant(longs([])), 1.5)
    yield create_failing_case("Fill", create_dims_input(-1), f32())
    yield create_case("Empty", create_dims_input(2, 3), dtype="float32", init=True)
    for bounds in ((0, 5, 1), (2, 11, 3), (7, -2, -4), (3, 3, 2)):
        for dtype in ("int32", "int64", "float32", "float64"):
            yield create_case("Range", *(np.array(bound, dtype) for bound in bounds))
        yield create_case("Range", bounds[0], ints(bounds[1]), bounds[2])
    yield create_case("Range", 0.0, floats(1), 0.1)
    yield create_case("Range", 7.0, -2.0, -2.0)
    yield create_case("Range", 0.3, 2.0, 0.25)
    for array in (ints, floats):
        yield create_failing_case("Range", array(5), array(0), array(1))
        yield create_failing_case("Range", array(0), array(5), array(0))
    for count in (1, 2, 7):
        yield create_case("LinSpace", f32(), f32(), ints(count))
    yield create_case("LinSpace", f64(), f64(), 4)


def generate_dtype_cases():
    for dtype in COMMON_DTYPES:
        x = sample(dtype, 2, 3, 4)
        yield from (create_case("ZerosLike", x), create_case("OnesLike", x))
        yield create_case("Fill", [2, 3], sample(dtype))
        yield create_case("Reshape", x, [4, -1])
        yield create_case("Transpose", x, [2, 0, 1])
        yield create_case("BroadcastTo", x[:, :1], [5, 2, 3, 4])
        yield create_case("Tile", x, [2, 1, 3])
        yield create_case("Pack", (x, x[::-1]), axis=-2)
        yield create_case("ConcatV2", (x, x[:, :1]), 1)
        yield create_case("ReverseV2", x, [0, -1])
        yield create_case("Pad", x, [[1, 0], [0, 0], [2, 3]])
        yield create_case("Slice", x, [0, 1, 1], [-1, 2, 2])
        yield create_case("GatherV2", x, ints([[2, 0]]), 1)
        yield create_case("GatherNd", x, Static(ints([[1, 2], [0, 0]])))
        yield create_case("TensorScatterUpdate", x, Static(ints([[1, 2], [0, 0]])), x[0, :2])
        yield create_case("OneHot", ints([0, 2]), 3, sample(dtype), sample(dtype))


def generate_rearrangement_cases():
    yield create_case("Reshape", f32(2, 6), create_dims_input(3, -1, 2))
    yield create_case("Reshape", f32(0, 6), [-1, 3])
    yield create_case("Reshape", f32(0, 6), [3, 0])
    yield create_case("Reshape", f32(1, 1), Constant(longs([])))
    yield create_failing_case("Reshape", f32(2, 5), [-1, 3])
    for axis in (0, 2, -1, [-3]):
        yield create_case("ExpandDims", f32(2, 3), axis)
    yield create_case("Squeeze", Static(f32(1, 3, 1)))
    yield create_case("Squeeze", f32(1, 3, 1), axis=[-1])
    yield create_failing_case("Squeeze", f32(1, 3), axis=[1])
    yield create_case("Transpose", f32(2, 0), Constant(longs([1, 0])))
    yield create_case("ConjugateTranspose", c64(2, 3, 4), [1, 2, 0])
    yield create_case("BroadcastTo", f32(1, 3), create_dims_input(2, 0, 3))
    yield create_failing_case("BroadcastTo", f32(2, 3), create_dims_input(4, 3))
    yield create_case("Tile", f32(2, 3), create_dims_input(0, 2))
    yield create_case("Tile", Static(f32(1, 3)), create_dims_input(4, 1))
    yield create_case("Tile", Static(f32(1, 3)), [4, 1])
    yield create_case("Tile", f32(), Constant(ints([])))
    yield create_failing_case("Tile", Static(f32(1)), create_dims_input(-1))
    yield create_case("Pack", (i32(), 3))
    yield create_case("ParallelConcat", (Static(f32(1, 3)), Static(f32(1, 3))), shape=[2, 3])
    yield create_failing_case("Pack", (f32(2), f32(3)))
    yield create_case("Unpack", f32(2, 3), num=3, axis=-1)
    yield create_case("Unpack", f32(1, 0), num=1)
    yield create_failing_case("Unpack", f32(3, 2), num=2)
    yield create_case("Concat", -1, (f32(2, 0), f32(2, 3), f32(2, 1)))
    yield create_case("ConcatV2", (f32(0, 2), f32(0, 2)), Constant(longs(0)))
    yield create_failing_case("ConcatV2", (f32(2, 2), f32(3, 3)), 0)
    yield create_case("Split", -1, f32(2, 6), num_split=3)
    yield create_case("Split", 0, f32(0, 6), num_split=2)
    yield create_failing_case("Split", 1, f32(2, 7), num_split=3)
    yield create_case("SplitV", f32(2, 7), [2, -1, 0], 1, num_split=3)
    yield create_case("SplitV", f32(7, 2), create_dims_input(-1, 3), -2, num_split=2)
    yield create_failing_case("SplitV", f32(7), create_dims_input(3, 3), 0, num_split=2)
    yield create_case("ReverseV2", f32(3), Constant(ints([])))
    yield create_case("Reverse", f32(2, 3, 4), [True, False, True])
    yield create_case("ReverseSequence", f32(3, 4, 2), longs([0, 4, 2]), seq_dim=1)
    yield create_case("ReverseSequence", i32(4, 2, 3), ints([3, 1, 2]), seq_dim=0, batch_dim=2)
    yield create_failing_case("ReverseSequence", f32(1, 4), longs([5]), seq_dim=1)
    yield create_case("Roll", f32(4, 5), [1, -7, 2], [0, -1, 0])
    yield create_case("Roll", f32(4, 5), ints(-3), 1)
    yield create_case("Roll", f32(0, 5), 2, 0)
    yield create_case("Pad", f32(0, 2), create_dims_input([1, 1], [0, 2]))
    yield create_failing_case("Pad", f32(3), create_dims_input([-1, 0]))
    yield create_case("PadV2", f32(2, 2), Constant(longs([[1, 1], [0, 2]])), f32())
    for mode in ("REFLECT", "SYMMETRIC"):
        yield create_case("MirrorPad", f32(3, 4, 2), [[2, 1], [0, 3], [0, 0]], mode=mode)
        yield create_case("MirrorPad", i32(3), create_dims_input([1, 2]), mode=mode)
    yield create_case("MirrorPad", f32(2), [[2, 2]], mode="SYMMETRIC")
    yield create_failing_case("MirrorPad", f32(2), [[2, 0]], mode="REFLECT")


def generate_block_cases():
    yield create_case("SpaceToBatchND", f32(2, 5, 4, 3), [2, 3], [[1, 0], [1, 1]])
    yield create_case("SpaceToBatchND", i32(2, 5, 2), [3], create_dims_input([0, 1]))
    yield create_failing_case("SpaceToBatchND", f32(1, 5, 1), [2], [[0, 0]])
    yield create_case("BatchToSpaceND", f32(12, 3, 2, 3), [2, 3], [[1, 0], [1, 2]])
    yield create_case(
        "BatchToSpaceND", f32(8, 1, 2, 3), [2, 2, 2], create_dims_input([0, 0], [1, 0], [0, 2])
    )
    yield create_case("SpaceToBatch", f32(1, 3, 4, 2), [[1, 0], [0, 0]], block_size=2)
    yield create_case("BatchToSpace", f32(4, 2, 3, 2), [[1, 0], [0, 2]], block_size=2)
    yield create_case("SpaceToDepth", f32(2, 4, 6, 3), block_size=2)
    yield create_case("SpaceToDepth", f32(2, 2, 3, 6), block_size=3, data_format="NCHW", xla=True)
    yield create_failing_case("SpaceToDepth", f32(1, 4, 5, 1), block_size=2)
    yield create_case("DepthToSpace", i32(2, 2, 3, 18), block_size=3)
    yield create_case("DepthToSpace", f32(2, 12, 2, 3), block_size=2, data_format="NCHW", xla=True)


def create_subscript_case(op, x, subscripts, *rest, make=list, **settings):
    """The case for `x[subscripts]`."""
    entries = subscripts if isinstance(subscripts, tuple) else (subscripts,)
    spans = [
        e if isinstance(e, slice) else slice(e if isinstance(e, int) else 0, 0) for e in entries
    ]
    tests = {
        "begin_mask": lambda e: isinstance(e, slice) and e.start is None,
        "end_mask": lambda e: isinstance(e, slice) and e.stop is None,
        "ellipsis_mask": lambda e: e is ...,
        "new_axis_mask": lambda e: e is None,
        "shrink_axis_mask": lambda e: isinstance(e, int),
    }
    masks = {name: sum(test(e) << i for i, e in enumerate(entries)) for name, test in tests.items()}
    begin, end = make([s.start or 0 for s in spans]), make([s.stop or 0 for s in spans])
    return create_case(op, x, begin, end, [s.step or 1 for s in spans], *rest, **masks, **settings)


def generate_slice_cases():
    s = np.s_
    for subscripts in (
        s[1], s[-1, ..., None], s[:, ::-1], s[..., -1], s[None, 1:, None, -2], s[1, 2, 3], s[...],
        s[-9:9:2, 3:0:-2], s[2:1], s[:, -1:-9:-3, :-1], s[0, ..., 0, 1], s[9::-1, :-9:-1, 5:],
    ):  # fmt: skip
        yield create_subscript_case("StridedSlice", f32(3, 4, 5), subscripts)
        yield create_subscript_case(
            "StridedSlice", i64(3, 4, 5), subscripts, make=lambda n: create_dims_input(*n)
        )
    for step in (2, -1, -3):
        yield create_case(
            "StridedSlice",
            f32(7, 2),
            [1, -2],
            create_dims_input(-9, 9),
            create_dims_input(step, 1),
            end_mask=1,
        )
        yield create_case(
            "StridedSlice",
            f32(7),
            create_dims_input(0),
            [-3],
            create_dims_input(step),
            begin_mask=1,
        )
    yield create_failing_case("StridedSlice", f32(7), [0], [3], create_dims_input(0))
    yield create_subscript_case("StridedSlice", f32(0, 2), s[::-1, 1])
    yield create_subscript_case("StridedSlice", f32(), s[None, ...])
    yield create_subscript_case("StridedSlice", f32(3), s[3], fails=True)
    yield create_subscript_case("StridedSlice", f32(3), s[-4], fails=True)
    yield create_case(
        "StridedSlice", f32(3, 4), [1, 0], [2, 0], [1, 1], begin_mask=1, shrink_axis_mask=1
    )
    yield create_case(
        "StridedSlice", f32(3, 4), [1, 1], [2, 3], [1, 1], new_axis_mask=1, shrink_axis_mask=1
    )
    yield create_subscript_case("TensorStridedSliceUpdate", f32(3, 4, 5), s[1, ::-2], f32(2, 5))
    yield create_subscript_case("TensorStridedSliceUpdate", i32(3, 4), s[..., 1:3], i32())
    yield create_subscript_case(
        "StridedSliceGrad", create_dims_input(3, 4, 5), s[None, 1, ::-2], f32(1, 2, 5)
    )
    for mode in ("REFLECT", "SYMMETRIC"):
        yield create_case("MirrorPadGrad", f32(7, 2, 5), [[2, 1], [0, 0], [1, 1]], mode=mode)
    for grid in ({}, {"align_corners": True}, {"half_pixel_centers": True}):
        yield create_case("ResizeBilinearGrad", f32(2, 7, 3, 2), f32(2, 3, 5, 2), **grid)
        yield create_case("ResizeNearestNeighborGrad", f32(2, 7, 3, 2), [3, 5], **grid)
    yield create_case("Slice", f32(3, 4), create_dims_input(1, 4), create_dims_input(-1, 0))
    yield create_failing_case("Slice", f32(3, 4), [1, 1], [3, 1])
    yield create_failing_case("Slice", f32(3), create_dims_input(-1), [1])


def generate_gather_cases():
    yield create_case("Gather", f32(4, 2), longs([[3, 0], [1, 1]]))
    yield create_case("GatherV2", f32(4, 2), ints(1), -1)
    yield create_case("GatherV2", f32(4, 2), i32(0, 3), 0)
    for axis, batch_dims in ((1, 1), (2, 1), (3, 2), (-1, -1)):
        yield create_case(
            "GatherV2", f32(2, 3, 4, 5), i32(2, 3, 2, low=0), axis, batch_dims=batch_dims
        )
    yield create_case("GatherV2", f32(2, 3), ints([2, 0]), 1, batch_dims=1)
    for index in (-1, 4):
        yield create_failing_case("GatherV2", f32(4), ints([index]), 0)
        yield create_failing_case("GatherNd", f32(4, 2), Static(ints([[index, 0]])))
    yield create_case("GatherNd", f32(3, 4), Static(longs([2, 1])))
    yield create_case("GatherNd", f32(3, 4), Static(i32(2, 0)))
    yield create_case(
        "GatherNd", f32(3, 4), Static(ints([[1], [7], [-1]])), bad_indices_policy="IGNORE"
    )
    for axis in (-1, 0, 1):
        yield create_case("OneHot", longs([[0, -1, 2], [3, 4, 1]]), ints(4), 2.0, -1.0, axis=axis)
    yield create_case("OneHot", np.array(1, np.uint8), 0, 1, 0)
    yield from (
        create_case("Where", x)
        for x in (booleans(2, 3, 4), booleans(0, 2), i32(9), np.floor(f32(9)), c64(2))
    )
    yield create_case("InvertPermutation", ints([2, 0, 3, 1]))
    yield create_failing_case("InvertPermutation", longs([0, 0]))
    yield create_case("UnravelIndex", ints([0, 7, 23]), create_dims_input(2, 3, 4))
    yield create_case("UnravelIndex", longs(5), Constant(longs([2, 3])))
    yield create_failing_case("UnravelIndex", ints([6]), [2, 3])


def generate_scatter_cases():
    indices, invalid_indices = Static(ints([[1], [3], [1]])), Static(ints([[1], [4], [-1]]))
    for dtype in ("bool", "int32", "float32", "complex64"):
        yield create_case("ScatterNd", indices, sample(dtype, 3, 2), [4, 2])
    yield create_case("ScatterNd", Static(i64(2, 3, 2, low=0)), f32(2, 3), Static(longs([3, 4])))
    yield create_case("ScatterNd", Static(i32(0, 1)), f32(0), [3])
    yield create_failing_case("ScatterNd", invalid_indices, f32(3), [4])
    yield create_case("ScatterNd", invalid_indices, f32(3), [4], bad_indices_policy="IGNORE")
    for op in ("Add", "Sub", "Min", "Max"):
        for dtype in ("int32", "float32"):
            yield create_case(
                f"TensorScatter{op}", sample(dtype, 4, 2), indices, sample(dtype, 3, 2)
            )
        yield create_failing_case(f"TensorScatter{op}", f32(4), invalid_indices, f32(3))
    yield create_case(
        "TensorScatterUpdate", f32(4), invalid_indices, f32(3), bad_indices_policy="IGNORE"
    )
    yield create_case("ScatterNdNonAliasingAdd", f32(4, 2), indices, f32(3, 2))
    for op in ("InplaceUpdate", "InplaceAdd", "InplaceSub"):
        yield create_case(op, f32(4, 2), ints([-1, 5]), f32(2, 2))


def generate_selection_cases():
    yield create_case(
        "DynamicPartition", f32(2, 3, 2), ints([[0, 2, 0], [2, 2, 0]]), num_partitions=3
    )
    yield create_case("DynamicPartition", i32(2), ints(1), num_partitions=2)
    yield create_failing_case("DynamicPartition", f32(2), ints([0, 2]), num_partitions=2)
    indices = ints(4), ints([[0, 1], [3, 2]]), ints([1, 5])
    yield create_case("DynamicStitch", indices, (f32(2), f32(2, 2, 2), f32(2, 2)))
    yield create_case(
        "DynamicStitch", ([0, 2], [1]), (create_dims_input(7, 8), create_dims_input(9))
    )
    yield create_case("DynamicStitch", (i32(0),), (f32(0, 2),))
    yield create_case("ParallelDynamicStitch", (ints([2, 0]), ints([1])), (i32(2), i32(1)))
    for op in ("Unique", "UniqueWithCounts"):
        yield create_case(op, i32(12), out_idx="int64")
        yield create_case(op, floats([2.5, -1, 2.5, 0, -1]))
        yield create_case(op, i64(0))
        yield create_case(f"{op}V2", i32(2, 9, low=0, high=2), [-1])
        yield create_case(f"{op}V2", i32(9), Constant(ints([])))
    yield create_case("ListDiff", ints([4, 1, 4, 2, 7]), ints([7, 1, 9]))
    yield create_case("ListDiff", f32(3), f32(0), out_idx="int64")


CASES = [
    *generate_shape_cases(),
    *generate_creation_cases(),
    *generate_dtype_cases(),
    *generate_rearrangement_cases(),
    *generate_block_cases(),
    *generate_slice_cases(),
    *generate_gather_cases(),
    *generate_scatter_cases(),
    *generate_selection_cases(),
]
