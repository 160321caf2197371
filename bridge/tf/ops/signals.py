"""Fourier transforms, and the audio features made from them."""

import math
from collections.abc import Sequence

from bridge.common import dims, ops
from bridge.common.dims import Shape
from bridge.common.errors import ShapeError
from bridge.common.ir.dtypes import FLOAT64
from bridge.common.ir.graph import Value
from bridge.tf.ops.attributes import expect_rank
from bridge.tf.ops.complex_numbers import as_pairs, from_pairs
from bridge.tf.registry import converts
from bridge.tf.translator.non_finite import assume_finite

_DESCRIPTION = "a Fourier transform"


def _get_finite_pairs(z: Value) -> Value:
    return assume_finite(as_pairs(z), _DESCRIPTION)


def _get_last_axes(x: Value, count: int) -> range:
    if x.rank < count:
        raise ShapeError(f"{x} does not have {count} axes to transform.")
    return range(x.rank - count, x.rank)


def _apply_dft(pairs: Value, axes: Sequence[int], inverse: bool = False) -> Value:
    for axis in axes:
        pairs = ops.dft(pairs, axis, inverse=inverse)
    return pairs


def _crop_last_axes(x: Value, lengths: Shape) -> Value:
    return ops.slice_(x, (0,) * x.rank, (*x.shape[: x.rank - len(lengths)], *lengths))


def _compute_rfft(x: Value, lengths: Shape) -> Value:
    """Return the non-redundant half of the spectrum, as (real, imaginary) pairs."""
    *outer, last = _get_last_axes(x, len(lengths))
    pairs = ops.pad(
        ops.expand_dims(assume_finite(_crop_last_axes(x, lengths), _DESCRIPTION), -1),
        [(0, 0)] * x.rank + [(0, 1)],
    )
    bins = dims.minimum(lengths[-1] // 2 + 1, lengths[-1])
    return _apply_dft(ops.narrow(ops.dft(pairs, last), last, 0, bins), outer)


def _compute_irfft(z: Value, lengths: Shape) -> Value:
    *outer, last = _get_last_axes(z, len(lengths))
    bins = lengths[-1] // 2 + 1
    half = _apply_dft(
        _get_finite_pairs(_crop_last_axes(z, (*lengths[:-1], bins))), outer, inverse=True
    )
    mirrored = ops.reverse(ops.narrow(half, last, 1, lengths[-1] - bins), last)
    spectrum = ops.concat([half, mirrored * ops.constant([1, -1], half.dtype)], last)
    return ops.item(ops.dft(spectrum, last, inverse=True), -1, 0)


def _register_transforms(suffix: str, rank: int) -> None:
    def read_lengths(fft_length: Value) -> Shape:
        return ops.sizes_of(ops.reshape(fft_length, (rank,)))

    @converts(f"FFT{suffix}")
    def convert_fft(z: Value) -> Value:
        return from_pairs(_apply_dft(_get_finite_pairs(z), _get_last_axes(z, rank)))

    @converts(f"IFFT{suffix}")
    def convert_ifft(z: Value) -> Value:
        return from_pairs(_apply_dft(_get_finite_pairs(z), _get_last_axes(z, rank), inverse=True))

    @converts(f"RFFT{suffix}")
    def convert_rfft(x: Value, fft_length: Value) -> Value:
        return from_pairs(_compute_rfft(x, read_lengths(fft_length)))

    @converts(f"IRFFT{suffix}")
    def convert_irfft(z: Value, fft_length: Value) -> Value:
        return _compute_irfft(z, read_lengths(fft_length))


_register_transforms("", 1)
_register_transforms("2D", 2)
_register_transforms("3D", 3)


@converts("AudioSpectrogram")
def convert_audio_spectrogram(
    audio: Value, *, window_size: int, stride: int, magnitude_squared: bool = False
) -> Value:
    """[samples, channels] to [channels, frames, bins], with a periodic Hann window."""
    frames = dims.maximum((expect_rank(audio, 2).shape[0] - window_size) // stride + 1, 0)
    indices = ops.expand_dims(ops.iota(frames) * stride, 1) + ops.iota(window_size)
    window = 0.5 - 0.5 * ops.cos(ops.iota(window_size, FLOAT64) * (2 * math.pi / window_size))
    windowed = ops.gather(ops.transpose(audio), indices, 1) * ops.cast(window, audio.dtype)
    length = 1 << (window_size - 1).bit_length()
    padded = ops.pad(windowed, [(0, 0), (0, 0), (0, length - window_size)])
    power = ops.reduce(ops.square(_compute_rfft(padded, (length,))), "sum", -1)
    return power if magnitude_squared else ops.sqrt(power)


def _to_mel(frequency: Value) -> Value:
    return 1127 * ops.log1p(frequency / 700)


@converts("Mfcc")
def convert_mfcc(
    power: Value,
    sample_rate: Value,
    *,
    upper_frequency_limit: float = 4000.0,
    lower_frequency_limit: float = 20.0,
    filterbank_channel_count: int = 40,
    dct_coefficient_count: int = 13,
) -> Value:
    """The cosine transform of the logarithms of triangular bands, evenly spaced in mels."""
    bins, bands = expect_rank(power, 3).shape[2], filterbank_channel_count
    low, high = (ops.scalar(f, FLOAT64) for f in (lower_frequency_limit, upper_frequency_limit))
    width = 0.5 * ops.cast(sample_rate, FLOAT64) / (bins - 1)
    first, last = ops.floor(1.5 + low / width), ops.floor(high / width)
    ops.assert_(sample_rate > 0, "sample_rate must be positive.")
    ops.assume(last < bins, "the upper frequency limit is beyond half the sample rate.")
    index, band = ops.expand_dims(ops.iota(bins, FLOAT64), 1), ops.iota(bands, FLOAT64)
    position = (
        (_to_mel(index * width) - _to_mel(low)) / (_to_mel(high) - _to_mel(low)) * (bands + 1)
    )
    triangles = ops.maximum(1 - ops.abs_(position - (band + 1)), 0)
    filters = ops.cast(ops.select((index >= first) & (index <= last), triangles, 0), power.dtype)
    angles = ops.expand_dims(band + 0.5, 1) * ops.iota(dct_coefficient_count, FLOAT64)
    cosines = ops.cast(ops.cos(angles * (math.pi / bands)) * math.sqrt(2 / bands), power.dtype)
    return ops.log(ops.maximum(ops.sqrt(power) @ filters, 1e-12)) @ cosines
