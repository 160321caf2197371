"""The parts of ragged tensors."""

from tests.tf.ops.cases import (
    Constant,
    Static,
    create_case,
    create_failing_case,
    f32,
    floats,
    i32,
    ints,
    longs,
)

# Three rows that hold four rows, which hold six values.
OUTER, INNER = longs([0, 3, 3, 4]), longs([0, 0, 2, 5, 6])
ROW_IDS = longs(3), longs([0, 0, 0, 2]), longs([1, 1, 2, 2, 2, 3])


def generate_dense_cases():
    op, any_shape = "RaggedTensorToTensor", Constant(longs(-1))
    splits = {"row_partition_types": ["ROW_SPLITS"]}
    yield create_case(op, any_shape, f32(6), f32(), (INNER,), **splits)
    yield create_case(op, any_shape, f32(0), f32(), (longs([0]),), **splits)
    yield create_case(op, Constant(longs([-1, 2, -1])), i32(6, 2), i32(2), (INNER,), **splits)
    yield create_case(op, Static(longs([6, -1])), f32(6), 0.0, (INNER,), **splits)
    yield create_case(
        op, any_shape, f32(6), 1.0, (OUTER, INNER), row_partition_types=["ROW_SPLITS"] * 2
    )
    kinds = ["FIRST_DIM_SIZE", "VALUE_ROWIDS", "VALUE_ROWIDS"]
    yield create_case(op, any_shape, f32(6, 2), 1.0, ROW_IDS, row_partition_types=kinds)
    yield create_case(
        op, Constant(longs([2, 4, 2])), f32(6), 1.0, ROW_IDS, row_partition_types=kinds
    )


CASES = [
    *generate_dense_cases(),
    create_case("RaggedRange", ints([0, 5, 9, 2]), ints([3, 0, 1, 2]), ints([2, 1, -3, 1])),
    create_case("RaggedRange", floats(0.5), floats([3, 0, 1.1]), 0.5, Tsplits="int32"),
    create_case("RaggedRange", 0, ints(3), 1),
    create_failing_case("RaggedRange", ints([0]), ints([3]), ints([0])),
    create_case("RaggedGather", (INNER,), f32(6, 2), ints([2, 0, 2, 3]), OUTPUT_RAGGED_RANK=1),
    create_case(
        "RaggedGather", (OUTER, INNER), i32(6), longs([[2, 0], [1, 0]]), OUTPUT_RAGGED_RANK=3
    ),
    create_failing_case("RaggedGather", (INNER,), f32(6), ints([4]), OUTPUT_RAGGED_RANK=1),
    create_case("RaggedTensorToSparse", (INNER,), f32(6)),
    create_case("RaggedTensorToSparse", (OUTER, INNER), i32(6, 2)),
    create_failing_case("RaggedTensorToSparse", (longs([0, 7]),), f32(6)),
    create_case("RaggedBincount", INNER, ints([1, 1, 0, 5, 2, 2]), 3, f32(6)),
    create_case(
        "RaggedBincount",
        INNER,
        ints([1, 1, 0, 5, 2, 2]),
        3,
        Constant(floats([])),
        binary_output=True,
    ),
]
