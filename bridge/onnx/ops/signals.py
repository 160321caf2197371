"""Fourier transforms, window functions and mel filters. Complex numbers are a last axis of 2."""

import math

from bridge.common import dims, ops
from bridge.common.dims import Dim
from bridge.common.errors import ShapeError
from bridge.common.io.onnx_schema import get_dtype
from bridge.common.ir.dtypes import FLOAT32, FLOAT64, INT64
from bridge.common.ir.graph import Value
from bridge.common.ir.types import normalize_axis
from bridge.onnx.registry import converts

_DISPUTED_BIN_COUNT = (
    "ONNX Runtime and the specification disagree on an inverse one-sided DFT unless it has "
    "dft_length // 2 + 1 bins; slice or pad the spectrum first"
)


def _pad_or_truncate(x: Value, axis: int, length: Dim) -> Value:
    """Truncate or zero-pad `axis` to `length`."""
    return ops.pad(x, [(0, (length - dim) * (a == axis)) for a, dim in enumerate(x.shape)])


def _transform(x: Value, axis: int, length: Dim | None, inverse: int, onesided: int) -> Value:
    axis, last = normalize_axis(axis, x.rank), x.rank - 1
    if x.shape[-1] not in (1, 2):
        raise ShapeError(f"the last dimension of {x} must be 1 (real) or 2 (complex).")
    x = _pad_or_truncate(x, last, 2)
    if inverse and onesided:
        length = 2 * (x.shape[axis] - 1) if length is None else length
        ops.assume_size(x.shape[axis], "==", length // 2 + 1, _DISPUTED_BIN_COUNT)
        # Each bin with a conjugate-symmetric twin contributes twice to the real part.
        bins = 2 * ops.iota(length)
        multiplicities = ops.cast(bins <= length, x.dtype) + ops.cast(
            (bins > 0) & (bins < length), x.dtype
        )
        full_spectrum = _pad_or_truncate(x, axis, length) * ops.along(multiplicities, axis, x.rank)
        return ops.narrow(ops.dft(full_spectrum, axis, inverse=True), last, 0, 1)
    length = x.shape[axis] if length is None else length
    spectrum = ops.dft(_pad_or_truncate(x, axis, length), axis, inverse=bool(inverse))
    return ops.narrow(spectrum, axis, 0, length // 2 + 1) if onesided else spectrum


@converts("DFT")
def convert_dft_17(
    x: Value, length: Value | None = None, *, axis: int = 1, inverse: int = 0, onesided: int = 0
) -> Value:
    return _transform(x, axis, ops.size_of(length) if length else None, inverse, onesided)


@converts("DFT", since=20)
def convert_dft(
    x: Value,
    length: Value | None = None,
    axis: Value | None = None,
    *,
    inverse: int = 0,
    onesided: int = 0,
) -> Value:
    static_axis = ops.int_of(axis, "the axis") if axis else -2
    return convert_dft_17(x, length, axis=static_axis, inverse=inverse, onesided=onesided)


@converts("STFT")
def convert_stft(
    signal: Value,
    step: Value,
    window: Value | None = None,
    length: Value | None = None,
    *,
    onesided: int = 1,
) -> Value:
    signal = ops.expand_dims(signal, 2) if signal.rank == 2 else signal  # as PyTorch exports it
    signal_length, hop = signal.shape[1], ops.size_of(step)
    frame_length = ops.size_of(length) if length else window.shape[0] if window else signal_length
    if window:
        frame_length = ops.unify_dims(
            frame_length, window.shape[0], "the window must be as long as a frame"
        )
    ops.require(1, "<=", hop, "the step between frames must be positive")
    ops.require(frame_length, "<=", signal_length, "the signal is shorter than a frame")
    starts = ops.iota((signal_length - frame_length) // dims.maximum(hop, 1) + 1) * hop
    frames = ops.gather(signal, ops.expand_dims(starts, 1) + ops.iota(frame_length), 1)
    frames = frames * ops.expand_dims(window, 1) if window else frames
    return _transform(frames, 2, None, 0, onesided)


def _build_cosine_window(size: Value, periodic: int, code: int, *coefficients: float) -> Value:
    dtype, count = get_dtype(code), ops.size_of(size)
    ops.require(0, "<=", count, "the size of a window must not be negative")
    index = ops.iota(count, FLOAT64 if dtype == FLOAT64 else FLOAT32)
    angles = index * (2 * math.pi) / (count if periodic else count - 1)
    total = ops.scalar(coefficients[0], index.dtype)
    for multiple, coefficient in enumerate(coefficients[1:], 1):
        total += coefficient * ops.cos(angles * multiple)
    return ops.cast(total, dtype)


def _register_window(name: str, *coefficients: float) -> None:
    @converts(name)
    def convert_window(size: Value, *, output_datatype: int = 1, periodic: int = 1) -> Value:
        return _build_cosine_window(size, periodic, output_datatype, *coefficients)


_register_window("HannWindow", 0.5, -0.5)
_register_window("HammingWindow", 25 / 46, -21 / 46)
_register_window("BlackmanWindow", 0.42, -0.5, 0.08)


@converts("HammingWindow", since=29)
def convert_hamming_window(
    size: Value,
    *,
    alpha: float = 0.54,
    beta: float = 0.46,
    output_datatype: int = 1,
    periodic: int = 1,
) -> Value:
    return _build_cosine_window(size, periodic, output_datatype, alpha, -beta)


@converts("MelWeightMatrix")
def convert_mel_weight_matrix(
    bands: Value, length: Value, rate: Value, low: Value, high: Value, *, output_datatype: int = 1
) -> Value:
    """Build triangular filters whose edges are evenly spaced in mels and floored to bins."""
    band_count, dft_length = ops.size_of(bands), ops.size_of(length)
    rate, low, high = (ops.cast(ops.reshape(value, ()), FLOAT64) for value in (rate, low, high))
    first, last = ops.log1p(low / 700), ops.log1p(high / 700)
    hertz = 700 * ops.expm1(
        ops.iota(band_count + 2, FLOAT64) * ((last - first) / (band_count + 2)) + first
    )
    corners = ops.cast(ops.floor(hertz * (dft_length + 1) / rate), INT64)
    left, center, right = (
        ops.cast(ops.narrow(corners, 0, k, band_count), FLOAT32) for k in range(3)
    )
    bins = ops.expand_dims(ops.iota(dft_length // 2 + 1, FLOAT32), 1)
    rising, falling = (bins - left) / (center - left), (right - bins) / (right - center)
    slopes = ops.maximum(ops.select(bins < center, rising, falling), 0)
    return ops.cast(ops.select(ops.eq(bins, center), 1, slopes), get_dtype(output_datatype))
