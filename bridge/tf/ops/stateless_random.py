"""Stateless random operators, which reproduce TensorFlow's numbers for a given seed.

The generator is Philox 4x32-10 (Salmon et al., 2011), whose 32-bit words are held in int64.
"""

import math
from collections.abc import Callable, Sequence

from bridge.common import dims, ops
from bridge.common.dims import Dim
from bridge.common.ir import dtypes
from bridge.common.ir.dtypes import FLOAT32, FLOAT64, INT32, INT64, UINT64, DType
from bridge.common.ir.graph import Value
from bridge.tf.registry import converts

_WORD = (1 << 32) - 1
_MULTIPLIERS, _KEY_STEPS = (0xD2511F53, 0xCD9E8D57), (0x9E3779B9, 0xBB67AE85)
_SCRAMBLING_KEY = (0x3EC8F720, 0x02461E29)
_PHILOX, _AUTOMATIC = 1, 3  # the values of `alg` that mean Philox on a CPU
CANDIDATES = 16  # normal samples per truncated draw; too few lie within 2 sigma once in 1e14
_RESERVED_WORDS = 256  # of the stream, for each truncated normal number


def _get_high_word(x: Value) -> Value:
    return ops.shift_right(x, 32) & _WORD


def _split_words(x: Value) -> list[Value]:
    """The low and high word of each element of an integer vector."""
    return [
        word
        for item in ops.unstack(ops.cast(x, INT64))
        for word in (item & _WORD, _get_high_word(item))
    ]


def _join_words(low: Value, high: Value) -> Value:
    return low | ops.shift_left(high, 32)


def _run_philox(key: Sequence[Value], counter: Sequence[Value]) -> list[Value]:
    a, b, c, d = counter
    for round_ in range(10):
        first, second = ((word + round_ * step) & _WORD for word, step in zip(key, _KEY_STEPS))
        left, right = a * _MULTIPLIERS[0], c * _MULTIPLIERS[1]
        a, b, c, d = (
            _get_high_word(right) ^ b ^ first,
            right & _WORD,
            _get_high_word(left) ^ d ^ second,
            left & _WORD,
        )
    return [a, b, c, d]


@converts("StatelessRandomGetKeyCounter", outputs=("key", "counter"))
def convert_stateless_random_get_key_counter(seed: Value) -> tuple[Value, Value]:
    scrambler = [ops.scalar(word, INT64) for word in _SCRAMBLING_KEY]
    a, b, c, d = _run_philox(scrambler, _split_words(ops.reshape(seed, (2,))))
    key, counter = [_join_words(a, b)], [ops.scalar(0, INT64), _join_words(c, d)]
    return ops.cast(ops.stack(key), UINT64), ops.cast(ops.stack(counter), UINT64)


@converts("StatelessRandomGetAlg")
def convert_stateless_random_get_alg() -> Value:
    return ops.scalar(_PHILOX, INT32)


@converts("StatelessRandomGetKeyCounterAlg", outputs=("key", "counter", "alg"))
def convert_stateless_random_get_key_counter_alg(seed: Value) -> tuple[Value, ...]:
    return *convert_stateless_random_get_key_counter(seed), convert_stateless_random_get_alg()


def select_truncated(candidates: Value, count: int) -> Value:
    """Select the first `count` samples along the last axis that lie within 2 sigma."""
    order = ops.argsort(ops.cast(ops.abs_(candidates) >= 2, INT32))
    return ops.gather_elements(candidates, ops.narrow(order, -1, 0, count), axis=-1)


def _to_uniform(words: Value, dtype: DType) -> Value:
    """Numbers in [0, 1) whose fraction is the low bits of one word, or of two for float64."""
    if dtype == FLOAT64:
        high, low = _split_interleaved(words)
        words = _join_words(low, high)
    steps = 1 << int(dtypes.get_numeric_info(dtype).nmant)
    return ops.cast(ops.cast(words & (steps - 1), dtypes.get_compute_dtype(dtype)) / steps, dtype)


def _to_normal(words: Value, dtype: DType) -> Value:
    """The Box-Muller transform."""
    first, second = _split_interleaved(_to_uniform(words, dtype))
    radius, angle = ops.sqrt(-2 * ops.log(ops.maximum(first, 1e-7))), second * (2 * math.pi)
    pairs = ops.stack([radius * ops.sin(angle), radius * ops.cos(angle)], -1)
    return ops.reshape(pairs, (*first.shape[:-1], 2 * first.shape[-1]))


def _split_interleaved(x: Value) -> list[Value]:
    return ops.unstack(ops.reshape(x, (*x.shape[:-1], x.shape[-1] // 2, 2)), -1)


class _Stream:
    """The numbers that fill a tensor. They come in blocks of four words."""

    def __init__(self, shape: Value, dtype: DType, key: Value, counter: Value, alg: Value) -> None:
        is_philox = ops.eq(alg, _PHILOX) | ops.eq(alg, _AUTOMATIC)
        ops.assume(is_philox, 'only the "philox" random algorithm is supported; export with that.')
        self.shape, self.dtype = ops.sizes_of(shape), dtype
        self.key, self.counter = _split_words(key), _split_words(ops.narrow(counter, 0, 0, 2))
        self.per_block = 2 if dtype.itemsize == 8 else 4
        self.block_count: Dim = dims.ceildiv(
            dims.maximum(dims.product(self.shape), 0), self.per_block
        )

    def _generate_words(self, blocks: Value) -> Value:
        counter, carry = [], blocks
        for word in self.counter:
            counter.append((word + carry) & _WORD)
            carry = _get_high_word(word + carry)
        return ops.stack(_run_philox(self.key, counter), -1)

    def _to_result(self, numbers: Value) -> Value:
        samples = ops.narrow(ops.reshape(numbers, (numbers.size,)), 0, 0, dims.product(self.shape))
        return ops.reshape(ops.cast(samples, self.dtype), self.shape)

    def _generate_bits(self) -> Value:
        words = self._generate_words(ops.iota(self.block_count))
        return _join_words(*_split_interleaved(words)) if self.per_block == 2 else words

    def draw_uniform(self) -> Value:
        return self._to_result(
            _to_uniform(self._generate_words(ops.iota(self.block_count)), self.dtype)
        )

    def draw_uniform_from_high_bits(self) -> Value:
        """XLA's conversion, for float32 and float64."""
        fraction_bits = int(dtypes.get_numeric_info(self.dtype).nmant)
        fraction = ops.shift_right(self._generate_bits(), 8 * self.dtype.itemsize - fraction_bits)
        steps = 1 << fraction_bits
        return self._to_result(ops.cast(fraction & (steps - 1), self.dtype) / steps)

    def draw_normal(self) -> Value:
        words = self._generate_words(ops.iota(self.block_count))
        return self._to_result(_to_normal(words, dtypes.get_compute_dtype(self.dtype)))

    def draw_truncated(self) -> Value:
        starts = ops.iota(self.block_count) * (_RESERVED_WORDS * self.per_block // 4)
        blocks_per_draw = CANDIDATES // self.per_block
        words = self._generate_words(ops.expand_dims(starts, 1) + ops.iota(blocks_per_draw))
        normal = _to_normal(
            ops.reshape(words, (self.block_count, 4 * blocks_per_draw)),
            dtypes.get_compute_dtype(self.dtype),
        )
        return self._to_result(select_truncated(normal, self.per_block))

    def draw_any_integers(self) -> Value:
        return self._to_result(self._generate_bits())

    def draw_integers(self, low: Value, high: Value) -> Value:
        ops.assert_(low < high, "the range of random integers is empty.")
        low, high = ops.cast(low, INT64), ops.cast(high, INT64)
        offsets = ops.rem(ops.cast(self._generate_bits(), UINT64), ops.cast(high - low, UINT64))
        return self._to_result(low + ops.cast(offsets, INT64))


def _create_seeded_stream(shape: Value, dtype: DType, seed: Value) -> _Stream:
    return _Stream(shape, dtype, *convert_stateless_random_get_key_counter_alg(seed))


def create_stream(shape: Value, dtype: DType, *seed: Value) -> _Stream:
    """`seed` is one seed tensor, or a key, a counter and an algorithm."""
    return (
        _create_seeded_stream(shape, dtype, *seed)
        if len(seed) == 1
        else _Stream(shape, dtype, *seed)
    )


def _register_distribution(
    name: str, draw: Callable[[_Stream], Value], default: DType = FLOAT32
) -> None:
    @converts(name)
    def convert_v1(shape: Value, seed: Value, *, dtype: DType = default) -> Value:
        return draw(_create_seeded_stream(shape, dtype, seed))

    @converts(f"{name}V2")
    def convert_v2(
        shape: Value, key: Value, counter: Value, alg: Value, *, dtype: DType = default
    ) -> Value:
        return draw(_Stream(shape, dtype, key, counter, alg))


_register_distribution("StatelessRandomUniform", _Stream.draw_uniform)
_register_distribution("StatelessRandomNormal", _Stream.draw_normal)
_register_distribution("StatelessTruncatedNormal", _Stream.draw_truncated)
_register_distribution("StatelessRandomUniformFullInt", _Stream.draw_any_integers, UINT64)


@converts("StatelessRandomUniformInt")
def convert_stateless_random_uniform_int(
    shape: Value, seed: Value, low: Value, high: Value, *, dtype: DType
) -> Value:
    return _create_seeded_stream(shape, dtype, seed).draw_integers(low, high)


@converts("StatelessRandomUniformIntV2")
def convert_stateless_random_uniform_int_v2(
    shape: Value, key: Value, counter: Value, alg: Value, low: Value, high: Value, *, dtype: DType
) -> Value:
    return _Stream(shape, dtype, key, counter, alg).draw_integers(low, high)
