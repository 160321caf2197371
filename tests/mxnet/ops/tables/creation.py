"""Tensors from attributes or from a shape."""

from tests.mxnet.ops.table import add_case, sample_integers, sample_normal

X = sample_normal(3, 4, 5)

for name in ["_zeros", "_ones", "_npi_zeros", "_npi_ones"]:
    add_case(name, shape=(2, 3))
    add_case(name, shape=(2,), dtype="int32")
    add_case(name, shape=(), np_shape=True)
    add_case(name, shape=(0, 2), np_shape=True)
add_case("_full", shape=(2, 3), value=2.5)
add_case("_full", shape=2, value=2.5, dtype="int64")
add_case("_zeros_without_dtype", shape=(2, 3), dtype=4)
add_case("zeros_like", X)
add_case("zeros_like", X, dtype="int32", shape=(2,))
add_case("ones_like", sample_integers(0, 3, 2, 2))
add_case("_npi_full_like", X, fill_value=2.5)
add_case("_npi_full_like", X, fill_value=2.5, dtype="int32")
for name in ["_arange", "_npi_arange"]:
    add_case(name, start=5)
    add_case(name, start=1, stop=2, step=0.3)
    add_case(name, start=5, stop=-2, step=-2, dtype="int32")
    add_case(name, start=0.5, stop=6, step=1.5, dtype="int32")
add_case("_arange", start=1, stop=4, repeat=2, infer_range=False)
add_case("_contrib_arange_like", X)
add_case("_contrib_arange_like", X, start=2, step=0.5, axis=-2)
add_case("_contrib_arange_like", sample_integers(0, 2, 2, 3), start=1, step=2, repeat=2)
add_case("_contrib_arange_like", X, repeat=2, axis=1)
add_case("_contrib_arange_like", sample_normal(4, dtype="float16"), start=0.5, step=1.5)
add_case("_linspace", start=1, stop=3, num=5)
add_case("_linspace", start=1, stop=30, num=4, endpoint=False, dtype="int32")
add_case("_linspace", start=1, stop=3, num=1)
add_case("_npi_logspace", start=0, stop=2, num=5)
add_case("_npi_logspace", start=0, stop=2, num=4, endpoint=False, base=2, dtype="float64")
add_case("_eye", N=3)
add_case("_eye", N=3, M=4, k=-1, dtype="int32")
add_case("_npi_eye", N=3, M=None, k=1)
add_case("_npi_eye", N=3, M=0)
add_case("_npi_identity", shape=(3, 3))
add_case("_npi_indices", dimensions=(2, 3))
for name in ["_npi_hanning", "_npi_hamming", "_npi_blackman"]:
    add_case(name, M=6)
    add_case(name, M=1, dtype="float64")
