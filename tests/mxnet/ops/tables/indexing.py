"""Gathers, scatters and embeddings."""

import numpy as np

from tests.mxnet.ops.table import (
    add_case,
    as_static,
    sample_integers,
    sample_normal,
    sample_weight,
)

X = sample_normal(3, 4, 5)

OUT_OF_RANGE = np.float32([[-7, -1, 0], [1.9, 3, 11]])
add_case("take", X, OUT_OF_RANGE)
add_case("take", X, OUT_OF_RANGE, axis=-1, mode="wrap")
add_case("take", X, sample_integers(0, 4, 2, 2), axis=1, mode="raise")
add_case("take", X, [-1, 0], axis=1, mode="raise", fails=True)
add_case("take", X, [0, 4], axis=1, mode="raise", fails=True)
add_case("take", X, np.array(1, "int64"), np_shape=True)
add_case("pick", sample_normal(2, 3, 4), OUT_OF_RANGE)
add_case("pick", sample_normal(2, 4, 3), OUT_OF_RANGE, axis=1, keepdims=True, mode="wrap")
add_case("pick", sample_normal(2, 3, 4), OUT_OF_RANGE[..., None], keepdims=True)
add_case("pick", sample_normal(4), [2], axis=0)
add_case("batch_take", sample_normal(4, 3), np.int32([0, 2, 7, -1]))
add_case("one_hot", OUT_OF_RANGE, depth=4)
add_case("one_hot", sample_integers(0, 3, 4), depth=3, on_value=5, off_value=-1.5, dtype="int32")
add_case("gather_nd", X, as_static([[0, 2, 1], [3, -1, 0]]))
add_case("gather_nd", X, as_static(sample_integers(0, 3, 3, 2, 2)))
add_case("gather_nd", X, as_static([[1], [2], [3]]))
add_case("gather_nd", X, as_static([[5]]), fails=True)
add_case("scatter_nd", sample_normal(3, 2), as_static([[0, 2, 1], [3, 1, 0]]), shape=(3, 4, 2))
add_case("scatter_nd", sample_normal(2), as_static(np.int32([[0, 2], [1, 1]])), shape=(3, 2))
add_case("_contrib_index_copy", X, np.int64([2, 0]), sample_normal(2, 4, 5))
add_case("_contrib_index_array", X)
add_case("_contrib_index_array", X, axes=(-1, 0))
add_case("_contrib_boolean_mask", X, [1, 0, 2])
add_case("_ravel_multi_index", [[0, 2, 1], [3, 1, 0]], shape=(3, 4))
add_case("_ravel_multi_index", np.int64([[0, 2, 1], [3, 1, 0]]), shape=(-1, 4))
add_case("_unravel_index", [0, 7, 23, 30], shape=(2, 3, 4))
add_case("_unravel_index", sample_integers(0, 99, 3), shape=(-1, 4))

TABLE = {"input_dim": 5, "output_dim": 3}
add_case("Embedding", [[-1.5, 0.9, 1.5], [4.0, 5.0, 70.0]], sample_weight(5, 3), **TABLE)
add_case(
    "Embedding",
    sample_integers(0, 5, 4),
    sample_weight(5, 3, dtype="float16"),
    **TABLE,
    dtype="float16",
)
add_case(
    "Embedding",
    sample_integers(0, 5, 2, 2, 2, dtype="int64"),
    sample_weight(5, 3),
    **TABLE,
    sparse_grad=True,
)
add_case("Embedding", [1.0], sample_weight(6, 3), **TABLE, fails=True)
add_case("_contrib_SparseEmbedding", sample_integers(0, 5, 4), sample_weight(5, 3), **TABLE)
