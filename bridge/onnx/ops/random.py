"""Random operators. Only the ONNX back end honors `seed`; the others keep the distribution."""

from collections.abc import Sequence

from bridge.common import ops
from bridge.common.dims import Dim
from bridge.common.io.onnx_schema import get_dtype
from bridge.common.ir import dtypes
from bridge.common.ir.dtypes import BOOL, FLOAT32, FLOAT64, DType
from bridge.common.ir.graph import Value
from bridge.common.ir.modes import Distribution
from bridge.common.ops.seeded import seeded_dropout_mask, seeded_random
from bridge.onnx.ops.operands import Ints
from bridge.onnx.ops.validation import check_rank
from bridge.onnx.registry import converts

type Seed = float | None


def _draw_numbers(
    distribution: Distribution, shape: Sequence[Dim], dtype: DType, seed: Seed
) -> Value:
    if seed is None:
        return ops.random(distribution, shape, dtype)
    # ONNX Runtime samples 16-bit floats in float32.
    compute_dtype = dtypes.get_compute_dtype(dtype)
    return seeded_random(distribution=distribution, shape=(*shape,), dtype=compute_dtype, seed=seed)


def _sample_affine(
    distribution: Distribution,
    shape: Sequence[Dim],
    dtype: DType,
    shift: float,
    scale: float,
    seed: Seed,
) -> Value:
    return ops.cast(_draw_numbers(distribution, shape, dtype, seed) * scale + shift, dtype)


def _resolve_dtype(x: Value, dtype: int) -> DType:
    return get_dtype(dtype) if dtype else x.dtype


@converts("RandomNormal")
def convert_random_normal(
    *, shape: Ints, dtype: int = 1, mean: float = 0.0, scale: float = 1.0, seed: Seed = None
) -> Value:
    return _sample_affine("normal", shape, get_dtype(dtype), mean, scale, seed)


@converts("RandomNormalLike")
def convert_random_normal_like(
    x: Value, *, dtype: int = 0, mean: float = 0.0, scale: float = 1.0, seed: Seed = None
) -> Value:
    return _sample_affine("normal", x.shape, _resolve_dtype(x, dtype), mean, scale, seed)


@converts("RandomUniform")
def convert_random_uniform(
    *, shape: Ints, dtype: int = 1, high: float = 1.0, low: float = 0.0, seed: Seed = None
) -> Value:
    return _sample_affine("uniform", shape, get_dtype(dtype), low, high - low, seed)


@converts("RandomUniformLike")
def convert_random_uniform_like(
    x: Value, *, dtype: int = 0, high: float = 1.0, low: float = 0.0, seed: Seed = None
) -> Value:
    return _sample_affine("uniform", x.shape, _resolve_dtype(x, dtype), low, high - low, seed)


@converts("Bernoulli")
def convert_bernoulli_15(x: Value, *, dtype: int = 0, seed: Seed = None) -> Value:
    """ONNX Runtime runs the operator's function body, which gives 1 with probability 1 - x."""
    compute_dtype = dtypes.get_compute_dtype(x.dtype)
    draws = _draw_numbers("uniform", x.shape, compute_dtype, seed)
    return ops.cast(draws > ops.cast(x, compute_dtype), _resolve_dtype(x, dtype))


@converts("Bernoulli", since=22)
def convert_bernoulli(x: Value, *, dtype: int = 0, seed: Seed = None) -> Value:
    """ONNX Runtime has no kernel for this version, so it gives 1 with probability x."""
    compute_dtype = dtypes.get_compute_dtype(x.dtype)
    draws = _draw_numbers("uniform", x.shape, compute_dtype, seed)
    return ops.cast(draws < ops.cast(x, compute_dtype), _resolve_dtype(x, dtype))


@converts("Multinomial")
def convert_multinomial(
    logits: Value, *, dtype: int = 6, sample_size: int = 1, seed: Seed = None
) -> Value:
    check_rank("logits", logits, 2)
    compute_dtype = FLOAT32 if seed is None else FLOAT64  # a seed's sequence depends on the dtype
    probabilities = ops.softmax(ops.cast(logits, compute_dtype), axis=1)
    draws = _draw_numbers("uniform", (logits.shape[0], sample_size, 1), compute_dtype, seed)
    return ops.cast(ops.sample_categorical(probabilities, draws, normalize=True), get_dtype(dtype))


@converts("Dropout")
def convert_dropout_1(x: Value, *, is_test: int = 0, ratio: float = 0.5) -> tuple[Value, Value]:
    """Before opset 12 the mask is unspecified outside training, and ONNX Runtime gives zeros."""
    return x, ops.full_like(x, 0)


@converts("Dropout", since=10)
def convert_dropout_10(x: Value, *, ratio: float = 0.5) -> tuple[Value, Value]:
    return x, ops.full(x.shape, False, BOOL)


@converts("Dropout", since=12)
def convert_dropout(
    x: Value, ratio: Value | None = None, training: Value | None = None, *, seed: int | None = None
) -> tuple[Value, Value]:
    if not training or (training.is_constant and not ops.int_of(training, "training_mode")):
        return x, ops.full(x.shape, True, BOOL)
    compute_dtype = dtypes.get_compute_dtype(x.dtype)
    ratio = ops.reshape(ratio, ()) if ratio else ops.scalar(0.5, compute_dtype)
    ratio = ops.cast(ratio, compute_dtype)
    ratio = ops.select(ops.reshape(training, ()), ratio, 0)
    if seed is None:
        keep_mask = ops.random("uniform", x.shape, compute_dtype) >= ratio
    else:
        keep_mask = seeded_dropout_mask(ops.cast(ratio, FLOAT32), shape=x.shape, seed=seed)
    y = ops.select(keep_mask, ops.cast(x, compute_dtype) / (1 - ratio), 0)
    return ops.cast(y, x.dtype), keep_mask
