"""Transposes, tiling, concatenation and padding."""

from tests.mxnet.ops.table import add_case, sample_normal

X, IMAGES = sample_normal(3, 4, 5), sample_normal(2, 8, 4, 6)

add_case("Flatten", X)
add_case("Flatten", sample_normal(3))
add_case("transpose", X)
add_case("transpose", X, axes=(1, 2, 0))
add_case("SwapAxis", X, dim1=0, dim2=-1)
add_case("SwapAxis", X, dim2=1)
add_case("expand_dims", X, axis=-1)
add_case("expand_dims", X, axis=1)
add_case("squeeze", sample_normal(1, 3, 1), axis=-1)
add_case("squeeze", sample_normal(1, 3, 1), symbolic=False)
add_case("squeeze", sample_normal(1, 1))
add_case("squeeze", sample_normal(1, 1), np_shape=True)
add_case("squeeze", X, axis=(0,), fails=True)
add_case("Concat", X, sample_normal(3, 2, 5), X)
add_case("Concat", X, sample_normal(3, 4, 1), dim=-1)
add_case("Concat", X, sample_normal(3, 0, 5), np_shape=True)
add_case("_rnn_param_concat", sample_normal(6), sample_normal(3), dim=0)
add_case("stack", X, X + 1)
add_case("stack", X, X + 1, X + 2, axis=-2)
add_case("reverse", X, axis=(0, 2))
add_case("reverse", X, axis=1)
for reps in [(2, 1, 3), (2,), (2, 1, 1, 2)]:
    add_case("tile", X, reps=reps)
add_case("repeat", X, repeats=2)
add_case("repeat", X, repeats=3, axis=-2)
add_case("broadcast_axis", sample_normal(1, 3, 1), axis=(0, 2), size=(2, 4))
add_case("broadcast_axis", sample_normal(2, 1), axis=1, size=3)
add_case("broadcast_axis", sample_normal(2, 1))
add_case("broadcast_to", sample_normal(1, 3, 1), shape=(2, 0, 4))
add_case("broadcast_to", sample_normal(1, 3, 1), shape=(2, 0, 4), np_shape=True)
add_case("broadcast_like", sample_normal(1, 4, 1), X)
add_case("broadcast_like", sample_normal(1, 2, 1), X, lhs_axes=(0, -1), rhs_axes=(-1, 1))
for mode in ["constant", "edge", "reflect"]:
    add_case("Pad", IMAGES, mode=mode, pad_width=(0, 0, 0, 0, 1, 2, 3, 0))
    add_case(
        "Pad",
        sample_normal(1, 2, 3, 3, 3),
        mode=mode,
        pad_width=(0,) * 4 + (1, 2) * 3,
        constant_value=2,
    )
add_case("Pad", IMAGES, mode="reflect", pad_width=(0, 0, 0, 0, 4, 0, 0, 0), fails=True)
add_case("depth_to_space", IMAGES, block_size=2)
add_case("space_to_depth", IMAGES, block_size=2)
add_case("space_to_depth", IMAGES, block_size=4, fails=True)
add_case("shape_array", X)
add_case("size_array", X)
