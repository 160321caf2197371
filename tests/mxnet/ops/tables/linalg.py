"""Diagonals, triangles and systems of equations."""

import numpy as np

from tests.mxnet.ops.table import add_case, as_static, sample_normal

X, SQUARES = sample_normal(3, 4, 5), sample_normal(2, 4, 4) + 3 * np.eye(4, dtype="float32")
POSITIVE = SQUARES @ SQUARES.swapaxes(1, 2)

for k in (0, 1, -2):
    for name in ("diag", "_np_diag"):
        add_case(name, sample_normal(3), k=k)
        add_case(name, X[0], k=k)
    add_case("_np_diagflat", sample_normal(2, 2), k=k)
    add_case("_npi_tril", X, k=k)
    for name in ("_np_diagonal", "_np_trace"):
        add_case(name, X, offset=k, axis1=2, axis2=1)
    add_case("_linalg_extractdiag", SQUARES, offset=k)
    add_case("_linalg_makediag", X[0], offset=k)
    for lower in (True, False):
        add_case("_linalg_extracttrian", SQUARES, offset=k, lower=lower)
        add_case("_linalg_maketrian", as_static(sample_normal(2, 6)), offset=k, lower=lower)
add_case("diag", X, k=1, axis1=-1, axis2=0)
add_case("_np_diagonal", X)
add_case("_np_trace", X[0], offset=9)
add_case("_npi_tril", sample_normal(3))
add_case("_npi_diag_indices_from", sample_normal(3, 3, 3))

for matrices, positive in [(SQUARES, POSITIVE), (SQUARES[0], POSITIVE[0])]:
    for name in ("inverse", "det", "slogdet"):
        add_case(f"_linalg_{name}", matrices[..., ::-1, :], tolerance=1e-4)
    add_case("_linalg_sumlogdiag", positive)
    add_case("_linalg_potrf", positive)
    add_case("_linalg_potri", np.linalg.cholesky(positive), tolerance=1e-4)
add_case("_linalg_det", SQUARES[0], np_shape=True)
add_case("_linalg_slogdet", SQUARES[0], np_shape=True)
add_case("_linalg_det", np.zeros((2, 2), "float32"))
add_case("_linalg_potrf", POSITIVE, lower=False)
add_case("_linalg_potrf", -POSITIVE, fails=True)
add_case("_linalg_potri", np.linalg.cholesky(POSITIVE).swapaxes(1, 2), lower=False, tolerance=1e-4)
add_case("_npi_cholesky", POSITIVE)
add_case("_linalg_syrk", X)
add_case("_linalg_syrk", X, transpose=True, alpha=2)
for name in ("_linalg_trmm", "_linalg_trsm"):
    add_case(name, SQUARES, sample_normal(2, 4, 3))
    add_case(name, SQUARES, sample_normal(2, 4, 3), transpose=True, lower=False, alpha=2)
    add_case(name, SQUARES, sample_normal(2, 3, 4), rightside=True)
    add_case(name, SQUARES, sample_normal(2, 3, 4), rightside=True, transpose=True)
add_case("_npi_solve", SQUARES, sample_normal(2, 4, 3))
add_case("_npi_solve", SQUARES, sample_normal(2, 4))
add_case("_npi_solve", np.int32([[2, 1], [1, 3]]), np.int32([1, 1]))
add_case("_npi_solve", 0 * SQUARES, sample_normal(2, 4), fails=True)
add_case("_npi_tensorinv", SQUARES[0].reshape(2, 2, 4))
add_case("_npi_tensorinv", SQUARES[0].reshape(4, 2, 2), ind=1)
add_case("_npi_tensorsolve", SQUARES[0].reshape(4, 2, 2), sample_normal(4))
add_case("_npi_tensorsolve", SQUARES[0].reshape(2, 2, 4), sample_normal(4), a_axes=(0, 1))
