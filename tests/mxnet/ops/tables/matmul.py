"""FullyConnected, matrix products and tensor contractions."""

from tests.mxnet.ops.table import add_case, sample_normal, sample_weight

X, IMAGES = sample_normal(2, 3, 4), sample_normal(2, 4, 7, 6)

add_case("FullyConnected", sample_normal(2, 4), sample_weight(5, 4), sample_weight(5), num_hidden=5)
add_case("FullyConnected", X, sample_weight(5, 12), num_hidden=5, no_bias=True)
add_case(
    "FullyConnected", IMAGES, sample_weight(5, 6), sample_weight(5), num_hidden=5, flatten=False
)
add_case("FullyConnected", sample_normal(3), sample_weight(2, 1), sample_weight(2), num_hidden=2)
add_case(
    "FullyConnected",
    sample_normal(3),
    sample_weight(2, 3),
    sample_weight(2),
    num_hidden=2,
    flatten=False,
)
add_case("FullyConnected", X, sample_normal(5, 4), sample_normal(5), num_hidden=5, flatten=False)
add_case("FullyConnected", X, sample_weight(5, 4), sample_weight(5), num_hidden=5, fails=True)

X = sample_normal(3, 4, 5)
add_case("dot", sample_normal(3, 4), sample_normal(4, 2))
add_case("dot", sample_normal(4), sample_normal(4))
add_case("dot", sample_normal(3, 4), sample_normal(4))
add_case("dot", sample_normal(4), sample_normal(4, 2))
add_case("dot", X, sample_normal(5, 2, 3))
add_case(
    "dot", X, sample_normal(2, 6, 3), transpose_a=True, transpose_b=True, forward_stype="default"
)
add_case("dot", sample_normal(3, 4), sample_normal(3, 2), fails=True)
add_case("batch_dot", X, sample_normal(3, 5, 2))
add_case("batch_dot", X, sample_normal(3, 2, 4), transpose_a=True, transpose_b=True)
add_case("batch_dot", sample_normal(2, 3, 4, 5), sample_normal(2, 3, 2, 5), transpose_b=True)
add_case("batch_dot", X, sample_normal(1, 5, 2), fails=True)
add_case("_linalg_gemm2", X, sample_normal(3, 5, 2))
add_case(
    "_linalg_gemm2",
    sample_normal(4, 3),
    sample_normal(2, 4),
    transpose_a=True,
    transpose_b=True,
    alpha=0.5,
)
add_case("_linalg_gemm2", X, sample_normal(5, 4, 2), axis=0)
add_case(
    "_linalg_gemm2", sample_normal(2, 3, 4, 5), sample_normal(2, 6, 4, 5), axis=1, transpose_b=True
)
add_case("_linalg_gemm", X, sample_normal(3, 5, 2), sample_normal(3, 4, 2))
add_case(
    "_linalg_gemm", X, X, sample_normal(5, 4, 5), transpose_a=True, alpha=2, beta=-0.5, axis=-3
)
for left, right in [((3,), (3,)), ((), (2, 3)), ((2, 3), (3,)), ((2, 4, 3), (5, 3, 2))]:
    add_case("_np_dot", sample_normal(*left), sample_normal(*right))
add_case("_npi_matmul", sample_normal(2, 1, 3, 4), sample_normal(5, 4, 2))
add_case("_npi_matmul", sample_normal(4), sample_normal(5, 4, 2))
add_case("_npi_tensordot", X, sample_normal(4, 2, 3), a_axes_summed=(1, 0), b_axes_summed=(0, -1))
add_case("_npi_tensordot_int_axes", X, sample_normal(4, 5, 2), axes=2)
add_case("_npi_tensordot_int_axes", sample_normal(2), sample_normal(3), axes=0)
add_case("_npi_einsum", X, sample_normal(3, 5, 2), subscripts="bij,bjk->bik")
add_case("_npi_einsum", sample_normal(3, 3), subscripts="ii")
add_case(
    "_npi_einsum", X, sample_normal(5), sample_normal(4), subscripts="...ij,j,i->...", optimize=1
)
add_case("khatri_rao", sample_normal(2, 3), sample_normal(4, 3), sample_normal(2, 3), num_args=3)
