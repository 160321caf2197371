"""Random operators, compared by their distributions."""

from functools import partial

import numpy as np

from tests.mxnet.ops.table import add_case, sample_normal

add_random_case = partial(add_case, random=True)
SAMPLE_COUNT = 5000

for name, parameters in {
    "uniform": {"low": -2, "high": 3},
    "normal": {"loc": 1, "scale": 3},
    "exponential": {"lam": 4},
    "gamma": {"alpha": 2.5, "beta": 3},
    "poisson": {"lam": 30},
    "negative_binomial": {"k": 3, "p": 0.4},
    "generalized_negative_binomial": {"mu": 4, "alpha": 0.5},
}.items():
    add_random_case(f"_random_{name}", shape=(SAMPLE_COUNT,))
    add_random_case(f"_random_{name}", shape=(1, SAMPLE_COUNT), dtype="float64", **parameters)
    add_random_case(f"_random_{name}_like", sample_normal(SAMPLE_COUNT), **parameters)
    add_random_case(
        f"_sample_{name}",
        *([value, value / 8] for value in parameters.values()),
        shape=SAMPLE_COUNT,
    )
add_random_case("_sample_normal", sample_normal(SAMPLE_COUNT), np.ones(SAMPLE_COUNT, "float32"))
add_random_case("_random_randint", low=-3, high=4, shape=SAMPLE_COUNT)
add_random_case("_random_randint", low=0, high=2**40, shape=SAMPLE_COUNT, dtype="int64")
add_random_case("_shuffle", sample_normal(SAMPLE_COUNT))
add_random_case(
    "_sample_multinomial",
    [[0.1, 0, 0.6, 0.3], [0.7, 0.1, 0.1, 0.1]],
    shape=SAMPLE_COUNT,
    get_prob=True,
)
add_random_case(
    "_sample_multinomial", np.tile(np.float32([0.2, 0.8]), (SAMPLE_COUNT, 1)), dtype="float32"
)
add_case("_sample_multinomial", [0, 1, 0])

for name, first, second in [
    *(("uniform", "low", "high"), ("uniform_n", "low", "high"), ("gamma", "shape", "scale")),
    *((name, "loc", "scale") for name in ("normal", "normal_n", "gumbel", "logistic")),
]:
    add_random_case(f"_npi_{name}", size=(SAMPLE_COUNT,), **{first: 2, second: 5})
    add_random_case(
        f"_npi_{name}", np.full(SAMPLE_COUNT, 4, "float32"), **{first: 0.5, second: None}
    )
add_random_case("_npi_normal", [[0], [9]], [[1], [3]], loc=None, scale=None, size=(2, SAMPLE_COUNT))
add_random_case("_npi_normal_n", np.zeros(SAMPLE_COUNT, "float32"), loc=None, scale=2, size=(2,))
for name, parameter in [
    *(("exponential", "scale"), ("rayleigh", "scale")),
    *(("weibull", "a"), ("pareto", "a"), ("powerd", "a")),
]:
    add_random_case(f"_npi_{name}", size=(SAMPLE_COUNT,), **{parameter: 3})
    add_random_case(f"_npi_{name}", np.full(SAMPLE_COUNT, 0.5, "float32"), **{parameter: None})
add_random_case("_npi_bernoulli", prob=0.3, logit=None, is_logit=False, size=(SAMPLE_COUNT,))
add_random_case(
    "_npi_bernoulli",
    sample_normal(SAMPLE_COUNT) + 1,
    prob=None,
    logit=None,
    is_logit=True,
    dtype="int32",
)
add_random_case("_npi_choice", a=5, size=(SAMPLE_COUNT,))
add_random_case("_npi_choice", [0.1, 0.7, 0.2], a=3, size=(SAMPLE_COUNT,), weighted=True)
add_random_case(
    "_npi_choice", sample_normal(SAMPLE_COUNT), a=None, size=(SAMPLE_COUNT // 2,), replace=False
)
add_random_case("_npi_multinomial", n=2000, pvals=(1 / SAMPLE_COUNT,) * SAMPLE_COUNT)
add_case("_npi_multinomial", [0, 1, 0], n=4, size=(2,))
