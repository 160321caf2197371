"""Reshape, with every special code."""

from tests.mxnet.ops.table import add_case, sample_normal

X = sample_normal(2, 3, 4)

for codes in [
    *[(4, 6), (-1,), (-1, 0), (0, -1, 2), (-2,), (-2, 1, 1), (2, -2), (-3, 4), (0, -3), (-3, -2)],
    *[(-4, 1, 2, -2), (2, -4, -1, 3, 4), (0, 0, -4, 2, -1), (1, 1, 1, -1)],
]:
    add_case("Reshape", X, shape=codes)
for codes in [(-1, 0), (0, -1), (-1, -3), (-2, 2, -1, -4), (1, -2)]:
    add_case("Reshape", X, shape=codes, reverse=True)
for codes in [(0, 0, 0, 0), (0, 0, -3), (-1, -1), (0, -4, 2, -1, 0)]:
    add_case("Reshape", X, shape=codes, fails=True)
add_case("Reshape", X, target_shape=(0, 6))
add_case("Reshape", X, target_shape=(9, 0, 2), keep_highest=True)
add_case("Reshape", X, shape=(0, -1), np_shape=True)

for codes in [(-1, 4), (-2, -1), (-2, -4), (-5, -2), (-2, -2, -6, 2, -1), (-4, 1)]:
    add_case("_npx_reshape", X, newshape=codes)
add_case("_npx_reshape", sample_normal(2, 1, 4), newshape=(-2, -3, -2))
add_case("_npx_reshape", X, newshape=(-1, -2), reverse=True)
add_case("_npx_reshape", X, newshape=(-4, 2, -1, -6), reverse=True)
add_case("_npx_reshape", X, newshape=(-2, -3, -1), fails=True)
for shape in [(4, -1), 24, (2, 2, 6)]:
    add_case("_np_reshape", X, newshape=shape)
add_case("_np_reshape", sample_normal(1, 1), newshape=())
add_case("_np_reshape", sample_normal(0, 3), newshape=(3, 0))

add_case("reshape_like", X, sample_normal(6, 4))
add_case("reshape_like", X, sample_normal(5, 2, 6), lhs_begin=1, rhs_begin=1)
add_case(
    "reshape_like", X, sample_normal(7, 6, 5), lhs_begin=0, lhs_end=-1, rhs_begin=-2, rhs_end=2
)
add_case("reshape_like", X, sample_normal(5, 5), fails=True)
