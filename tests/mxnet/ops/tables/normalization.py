"""Normalization layers."""

from tests.mxnet.ops.table import add_case, as_weight, sample_normal, sample_uniform

X, IMAGES = sample_normal(2, 3, 4), sample_normal(2, 6, 3, 4)


def sample_affine_parameters(size):
    return as_weight(sample_normal(size)), as_weight(sample_normal(size))


def sample_batch_norm_parameters(size):
    return (
        *sample_affine_parameters(size),
        as_weight(sample_normal(size)),
        as_weight(sample_uniform(0.01, 2, size)),
    )


for op in ("BatchNorm", "BatchNorm_v1", "_contrib_BatchNormWithReLU"):
    add_case(op, IMAGES, *sample_batch_norm_parameters(6))
    add_case(
        op,
        IMAGES,
        *sample_batch_norm_parameters(6),
        fix_gamma=False,
        eps=0.1,
        use_global_stats=True,
    )
add_case("_contrib_SyncBatchNorm", IMAGES, *sample_batch_norm_parameters(6), key="a")
add_case(
    "_contrib_SyncBatchNorm",
    sample_normal(2, 3),
    *sample_batch_norm_parameters(3),
    key="b",
    ndev=1,
    fix_gamma=False,
)
add_case(
    "BatchNorm",
    sample_normal(2, 3),
    *sample_batch_norm_parameters(3),
    fix_gamma=False,
    output_mean_var=True,
)
add_case("BatchNorm", X, *sample_batch_norm_parameters(4), fix_gamma=False, axis=-1)
add_case("BatchNorm", X, *sample_batch_norm_parameters(2), axis=0)
add_case("BatchNorm", IMAGES.astype("float16"), *sample_batch_norm_parameters(6), fix_gamma=False)

add_case("LayerNorm", X, *sample_affine_parameters(4))
add_case("LayerNorm", X, *sample_affine_parameters(3), axis=1, eps=0.1, output_mean_var=True)
add_case("LayerNorm", sample_normal(5), *sample_affine_parameters(5), axis=0)
add_case("GroupNorm", IMAGES, *sample_affine_parameters(1))
add_case(
    "GroupNorm", IMAGES, *sample_affine_parameters(3), num_groups=3, eps=0.1, output_mean_var=True
)
add_case("GroupNorm", IMAGES, *sample_affine_parameters(4), num_groups=4, fails=True)
add_case("InstanceNorm", X, *sample_affine_parameters(3))
add_case("InstanceNorm", IMAGES, *sample_affine_parameters(6), eps=0.1)

add_case("L2Normalization", X)
add_case("L2Normalization", sample_normal(2, 3) * 0)
for mode in ("instance", "channel", "spatial"):
    add_case("L2Normalization", IMAGES, mode=mode, eps=0.5)
add_case("LRN", 20 * IMAGES, nsize=5)
add_case("LRN", IMAGES, nsize=3, alpha=0.5, beta=0.6, knorm=1.5)
