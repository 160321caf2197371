"""Attention over interleaved projections: sequence length 4, batch size 2, 3 heads of depth 2."""

from tests.mxnet.ops.table import add_case, sample_normal

add_case("_contrib_interleaved_matmul_selfatt_qk", sample_normal(4, 2, 18), heads=3)
add_case(
    "_contrib_interleaved_matmul_selfatt_valatt",
    sample_normal(4, 2, 18),
    sample_normal(6, 4, 4),
    heads=3,
)
add_case(
    "_contrib_interleaved_matmul_encdec_qk",
    sample_normal(5, 2, 6),
    sample_normal(4, 2, 12),
    heads=3,
)
add_case(
    "_contrib_interleaved_matmul_encdec_valatt",
    sample_normal(4, 2, 12),
    sample_normal(6, 5, 4),
    heads=3,
)
