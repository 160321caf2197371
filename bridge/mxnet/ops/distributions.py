"""Samplers of the standard distributions. Results are float64, with the parameters' shape."""

import math
from collections.abc import Callable

from bridge.common import ops
from bridge.common.dims import Shape
from bridge.common.ir.dtypes import BOOL, FLOAT64
from bridge.common.ir.graph import Value

_MAX_ATTEMPTS = 200  # acceptance is over 50% per attempt, but 0 for NaN parameters
_SMALL_RATE = 10


def sample_unit(shape: Shape) -> Value:
    """Sample uniformly from [0, 1)."""
    return ops.random("uniform", shape, FLOAT64)


def sample_uniform(low: Value, high: Value) -> Value:
    return low + (high - low) * sample_unit(low.shape)


def sample_normal(mean: Value, stddev: Value) -> Value:
    return mean + stddev * ops.random("normal", mean.shape, FLOAT64)


def sample_exponential(scale: Value) -> Value:
    return -ops.log1p(-sample_unit(scale.shape)) * scale


def _sample_by_rejection(shape: Shape, draw_candidate: Callable[[], tuple[Value, Value]]) -> Value:
    """Rejection sampling: call `propose` until every element has an accepted candidate."""

    def run_attempt(_: Value, result: Value, done: Value) -> ops.LoopBodyResult:
        candidate, accepted = draw_candidate()
        result, done = ops.select(accepted & ~done, candidate, result), done | accepted
        return ops.LoopBodyResult([result, done], condition=~ops.reduce(done, "all"))

    initial = [ops.full(shape, math.nan, FLOAT64), ops.full(shape, False, BOOL)]
    return ops.loop(run_attempt, initial, count=_MAX_ATTEMPTS)[0]


def sample_gamma(shape: Value, scale: Value) -> Value:
    """Marsaglia and Tsang's method. A `shape` below 1 is sampled from `shape + 1` and rescaled."""
    d = ops.select(shape < 1, shape + 1, shape) - 1 / 3

    def draw_candidate() -> tuple[Value, Value]:
        x = ops.random("normal", d.shape, FLOAT64)
        root = 1 + x / ops.sqrt(9 * d)
        v = root * root * root
        return d * v, (v > 0) & (
            ops.log(sample_unit(d.shape)) < x * x / 2 + d * (1 - v + ops.log(v))
        )

    correction = ops.select(shape < 1, ops.pow_(1 - sample_unit(d.shape), 1 / shape), 1)
    return _sample_by_rejection(d.shape, draw_candidate) * correction * scale


def sample_poisson(rate: Value) -> Value:
    """Count arrivals for small rates, and use Hörmann's transformed rejection otherwise."""
    small, large = ops.minimum(rate, _SMALL_RATE), ops.maximum(rate, _SMALL_RATE)

    def count_arrival(_: Value, count: Value, time: Value) -> ops.LoopBodyResult:
        time += sample_exponential(ops.full_like(rate, 1))
        has_arrived = time < small
        return ops.LoopBodyResult(
            [count + ops.cast(has_arrived, FLOAT64), time], condition=ops.reduce(has_arrived, "any")
        )

    def draw_candidate() -> tuple[Value, Value]:
        b = 0.931 + 2.53 * ops.sqrt(large)
        a, u = 0.02483 * b - 0.059, sample_unit(rate.shape) - 0.5
        margin = 0.5 - ops.abs_(u)
        k = ops.floor((2 * a / margin + b) * u + large + 0.43)
        height = (
            sample_unit(rate.shape) * (1.1239 + 1.1328 / (b - 3.4)) / (a / (margin * margin) + b)
        )
        return k, (k >= 0) & (ops.log(height) <= k * ops.log(large) - large - ops.log_gamma(k + 1))

    arrival_count = ops.loop(count_arrival, [ops.full_like(rate, 0)] * 2, count=_MAX_ATTEMPTS)[0]
    return ops.select(
        rate < _SMALL_RATE, arrival_count, _sample_by_rejection(rate.shape, draw_candidate)
    )


def sample_negative_binomial(successes: Value, probability: Value) -> Value:
    return sample_poisson(sample_gamma(successes, (1 - probability) / probability))


def sample_generalized_negative_binomial(mean: Value, dispersion: Value) -> Value:
    """The negative binomial, parameterized by its mean. `dispersion=0` is Poisson."""
    is_poisson = ops.eq(dispersion, 0)
    dispersion = ops.select(is_poisson, 1, dispersion)
    return sample_poisson(
        ops.select(is_poisson, mean, sample_gamma(1 / dispersion, dispersion * mean))
    )


def sample_classes(probabilities: Value, count: int) -> Value:
    """Sample `count` int64 classes for each row of [..., classes] `probabilities`."""
    return ops.sample_categorical(probabilities, sample_unit((*probabilities.shape[:-1], count, 1)))
