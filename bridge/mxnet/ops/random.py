"""Random operators. They match MXNet's distributions, but not its random streams."""

import math
from collections.abc import Callable
from typing import Any

from bridge.common import ops
from bridge.common.dims import Shape
from bridge.common.errors import ShapeError
from bridge.common.ir.dtypes import FLOAT32, FLOAT64, INT32, INT64, DType
from bridge.common.ir.graph import Value
from bridge.mxnet.ops import distributions
from bridge.mxnet.ops.conventions import expand_scalar
from bridge.mxnet.ops.creation import require_known_shape
from bridge.mxnet.ops.validation import require_min_rank
from bridge.mxnet.reader.attributes import Ints
from bridge.mxnet.registry import converts

type Sampler = Callable[..., Value]


def _sample(sampler: Sampler, shape: Shape, dtype: DType, *parameters: Value | float) -> Value:
    upcast = [ops.cast(ops.scalar(parameter, FLOAT64), FLOAT64) for parameter in parameters]
    return ops.cast(sampler(*(ops.broadcast_to(parameter, shape) for parameter in upcast)), dtype)


def _sample_with_shape(
    sampler: Sampler, shape: Ints | None, dtype: DType | None, *parameters: float
) -> Value:
    return _sample(sampler, require_known_shape(shape), dtype or FLOAT32, *parameters)


def _sample_exponential_by_rate(rate: Value) -> Value:
    return distributions.sample_exponential(1 / rate)


def _register_tensor_sampler(name: str, sampler: Sampler) -> None:
    @converts(f"_sample_{name}", f"sample_{name}")
    def convert(
        first: Value, *others: Value, shape: Ints | None = (), dtype: DType | None = None
    ) -> Value:
        """Draw samples of `shape` for each element of the parameters."""
        sample_shape = shape or ()
        parameters = [
            ops.reshape(x, first.shape + (1,) * len(sample_shape)) for x in (first, *others)
        ]
        default = first.dtype if first.dtype.kind == "f" else FLOAT32
        return _sample(sampler, first.shape + sample_shape, dtype or default, *parameters)


_SAMPLERS: dict[str, Sampler] = {
    "uniform": distributions.sample_uniform,
    "normal": distributions.sample_normal,
    "exponential": _sample_exponential_by_rate,
    "gamma": distributions.sample_gamma,
    "poisson": distributions.sample_poisson,
    "negative_binomial": distributions.sample_negative_binomial,
    "generalized_negative_binomial": distributions.sample_generalized_negative_binomial,
}
for _name, _sampler in _SAMPLERS.items():
    _register_tensor_sampler(_name, _sampler)


def _list_aliases(name: str) -> tuple[str, str]:
    return f"_random_{name}", f"random_{name}"


@converts(*_list_aliases("uniform"), "uniform")
def convert_uniform(
    *, low: float = 0.0, high: float = 1.0, shape: Ints | None = None, dtype: DType | None = None
) -> Value:
    return _sample_with_shape(distributions.sample_uniform, shape, dtype, low, high)


@converts("_random_uniform_like")
def convert_uniform_like(x: Value, *, low: float = 0.0, high: float = 1.0) -> Value:
    return _sample(distributions.sample_uniform, x.shape, x.dtype, low, high)


@converts(*_list_aliases("normal"), "normal")
def convert_normal(
    *, loc: float = 0.0, scale: float = 1.0, shape: Ints | None = None, dtype: DType | None = None
) -> Value:
    return _sample_with_shape(distributions.sample_normal, shape, dtype, loc, scale)


@converts("_random_normal_like")
def convert_normal_like(x: Value, *, loc: float = 0.0, scale: float = 1.0) -> Value:
    return _sample(distributions.sample_normal, x.shape, x.dtype, loc, scale)


@converts(*_list_aliases("exponential"))
def convert_exponential(
    *, lam: float = 1.0, shape: Ints | None = None, dtype: DType | None = None
) -> Value:
    return _sample_with_shape(_sample_exponential_by_rate, shape, dtype, lam)


@converts("_random_exponential_like")
def convert_exponential_like(x: Value, *, lam: float = 1.0) -> Value:
    return _sample(_sample_exponential_by_rate, x.shape, x.dtype, lam)


@converts(*_list_aliases("gamma"))
def convert_gamma(
    *, alpha: float = 1.0, beta: float = 1.0, shape: Ints | None = None, dtype: DType | None = None
) -> Value:
    return _sample_with_shape(distributions.sample_gamma, shape, dtype, alpha, beta)


@converts("_random_gamma_like")
def convert_gamma_like(x: Value, *, alpha: float = 1.0, beta: float = 1.0) -> Value:
    return _sample(distributions.sample_gamma, x.shape, x.dtype, alpha, beta)


@converts(*_list_aliases("poisson"))
def convert_poisson(
    *, lam: float = 1.0, shape: Ints | None = None, dtype: DType | None = None
) -> Value:
    return _sample_with_shape(distributions.sample_poisson, shape, dtype, lam)


@converts("_random_poisson_like")
def convert_poisson_like(x: Value, *, lam: float = 1.0) -> Value:
    return _sample(distributions.sample_poisson, x.shape, x.dtype, lam)


@converts(*_list_aliases("negative_binomial"))
def convert_negative_binomial(
    *, k: int = 1, p: float = 1.0, shape: Ints | None = None, dtype: DType | None = None
) -> Value:
    return _sample_with_shape(distributions.sample_negative_binomial, shape, dtype, k, p)


@converts("_random_negative_binomial_like")
def convert_negative_binomial_like(x: Value, *, k: int = 1, p: float = 1.0) -> Value:
    return _sample(distributions.sample_negative_binomial, x.shape, x.dtype, k, p)


@converts(*_list_aliases("generalized_negative_binomial"))
def convert_generalized_negative_binomial(
    *, mu: float = 1.0, alpha: float = 1.0, shape: Ints | None = None, dtype: DType | None = None
) -> Value:
    return _sample_with_shape(
        distributions.sample_generalized_negative_binomial, shape, dtype, mu, alpha
    )


@converts("_random_generalized_negative_binomial_like")
def convert_generalized_negative_binomial_like(
    x: Value, *, mu: float = 1.0, alpha: float = 1.0
) -> Value:
    return _sample(distributions.sample_generalized_negative_binomial, x.shape, x.dtype, mu, alpha)


@converts(*_list_aliases("randint"), "_npi_random_randint")
def convert_randint(
    *, low: int, high: int, shape: Ints | None = None, dtype: DType | None = None
) -> Value:
    ops.require(low + 1, "<=", high, "low must be less than high")
    offsets = ops.cast(
        distributions.sample_unit(require_known_shape(shape)) * float(high - low), INT64
    )
    return ops.cast(ops.minimum(offsets + low, high - 1), dtype or INT32)


@converts("_shuffle", "shuffle", "_npi_shuffle")
def convert_shuffle(x: Value) -> Value:
    return ops.gather(x, ops.argsort(distributions.sample_unit(x.shape[:1])))


@converts("_sample_multinomial", "sample_multinomial")
def convert_multinomial(
    probabilities: Value, *, shape: Ints | None = (), get_prob: bool = False, dtype: DType = INT32
) -> list[Value]:
    """With `get_prob`, also return the log-probability of each sample."""
    samples = distributions.sample_classes(probabilities, math.prod(shape or ()))
    results = [
        ops.cast(samples, dtype),
        ops.log(ops.gather_elements(probabilities, samples, axis=-1)),
    ]
    result_shape = probabilities.shape[:-1] + (shape or ())
    return [expand_scalar(ops.reshape(x, result_shape)) for x in results[: 1 + get_prob]]


def _sample_numpy(
    sampler: Sampler,
    tensors: tuple[Value, ...],
    scalars: tuple[float | None, ...],
    size: Ints | None,
    dtype: DType = FLOAT32,
    *,
    batched: bool = False,
) -> Value:
    """`tensors` replace the `scalars` that are None. With `batched`, `size` adds leading axes."""
    if len(tensors) != scalars.count(None):
        raise ShapeError("each parameter must be an input or an attribute; export the model again.")
    remaining = iter(tensors)
    parameters = [next(remaining) if scalar is None else scalar for scalar in scalars]
    parameter_shape = ops.broadcast_together(*tensors)[0].shape if tensors else ()
    shape = parameter_shape if size is None else size + parameter_shape if batched else size
    return _sample(sampler, shape, dtype, *parameters)


def _register_location_scale(name: str, sampler: Sampler, *, batched: bool = False) -> None:
    @converts(name, outputs=("output0",))
    def convert(
        *tensors: Value,
        loc: float | None,
        scale: float | None,
        size: Ints | None = None,
        dtype: DType = FLOAT32,
    ) -> Value:
        return _sample_numpy(sampler, tensors, (loc, scale), size, dtype, batched=batched)


def _register_uniform(name: str, *, batched: bool) -> None:
    @converts(name)
    def convert(
        *tensors: Value,
        low: float | None,
        high: float | None,
        size: Ints | None = None,
        dtype: DType = FLOAT32,
    ) -> Value:
        return _sample_numpy(
            distributions.sample_uniform, tensors, (low, high), size, dtype, batched=batched
        )


def _register_scale_family(name: str, sampler: Sampler) -> None:
    @converts(name, outputs=("output0",))
    def convert(*tensors: Value, scale: float | None = 1.0, size: Ints | None = None) -> Value:
        return _sample_numpy(sampler, tensors, (scale,), size)


def _register_shape_family(name: str, sampler: Sampler, **traits: Any) -> None:
    @converts(name, **traits)
    def convert(*tensors: Value, a: float | None = None, size: Ints | None = None) -> Value:
        return _sample_numpy(sampler, tensors, (a,), size)


def _sample_standard_exponential(like: Value) -> Value:
    return distributions.sample_exponential(ops.full_like(like, 1))


_register_uniform("_npi_uniform", batched=False)
_register_uniform("_npi_uniform_n", batched=True)
_register_location_scale("_npi_normal", distributions.sample_normal)
_register_location_scale("_npi_normal_n", distributions.sample_normal, batched=True)
_register_location_scale(
    "_npi_gumbel", lambda loc, scale: loc - scale * ops.log(_sample_standard_exponential(loc))
)
_register_location_scale(
    "_npi_logistic",
    lambda loc, scale: loc + scale * ops.log(ops.expm1(_sample_standard_exponential(loc))),
)
_register_scale_family("_npi_exponential", distributions.sample_exponential)
_register_scale_family(
    "_npi_rayleigh", lambda scale: scale * ops.sqrt(2 * _sample_standard_exponential(scale))
)
_register_shape_family(
    "_npi_weibull", lambda a: ops.pow_(_sample_standard_exponential(a), 1 / a), outputs=("output0",)
)
_register_shape_family(
    "_npi_pareto", lambda a: ops.expm1(_sample_standard_exponential(a) / a), outputs=("output0",)
)
_register_shape_family("_npi_powerd", lambda a: ops.pow_(distributions.sample_unit(a.shape), 1 / a))


@converts("_npi_gamma")
def convert_numpy_gamma(
    *tensors: Value,
    shape: float | None,
    scale: float | None,
    size: Ints | None = None,
    dtype: DType = FLOAT32,
) -> Value:
    return _sample_numpy(distributions.sample_gamma, tensors, (shape, scale), size, dtype)


@converts("_npi_bernoulli")
def convert_bernoulli(
    *tensors: Value,
    prob: float | None,
    logit: float | None,
    size: Ints | None = None,
    dtype: DType = FLOAT32,
    is_logit: bool,
) -> Value:
    def sample_bernoulli(x: Value) -> Value:
        return distributions.sample_unit(x.shape) < (ops.sigmoid(x) if is_logit else x)

    return _sample_numpy(sample_bernoulli, tensors, (logit if is_logit else prob,), size, dtype)


@converts("_npi_choice")
def convert_choice(
    *tensors: Value, a: int | None, size: Ints | None, replace: bool = True, weighted: bool = False
) -> Value:
    """Sample indices into the first tensor, or below `a`. The last tensor may be their weights."""
    total = require_min_rank(tensors[0], 1).shape[0] if a is None else a
    count = math.prod(size or ())
    probabilities = (
        ops.cast(tensors[-1], FLOAT64) if weighted else 1 / ops.full((total,), total, FLOAT64)
    )
    if replace:
        return ops.reshape(distributions.sample_classes(probabilities, count), size or ())
    arrivals = distributions.sample_exponential(1 / probabilities)
    return ops.reshape(ops.top_k(arrivals, k=count, axis=0, largest=False)[1], size or ())


@converts("_npi_multinomial")
def convert_numpy_multinomial(
    probabilities: Value | None = None,
    *,
    n: int,
    pvals: tuple[float, ...] | None = None,
    size: Ints | None = None,
) -> Value:
    probabilities = probabilities or ops.constant(pvals, FLOAT64)
    samples = distributions.sample_classes(
        ops.broadcast_to(probabilities, (*(size or ()), probabilities.size)), n
    )
    return ops.reduce(
        ops.cast(ops.eq(ops.expand_dims(samples, -1), ops.iota(probabilities.size)), INT64),
        "sum",
        -2,
    )
