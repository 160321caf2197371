"""Fake quantization, and conversion between floats and quantized levels."""

from bridge.common import ops
from bridge.common.errors import ShapeError
from bridge.common.frontend.registry import parse_choice
from bridge.common.ir import dtypes
from bridge.common.ir.dtypes import FLOAT32, DType, round_to_float32
from bridge.common.ir.graph import Value
from bridge.tf.registry import converts
from bridge.tf.translator.non_finite import assume_no_nan

_ROUNDINGS = {
    "HALF_TO_EVEN": ops.round_,
    "HALF_UP": lambda x: ops.floor(x + 0.5),
    "HALF_AWAY_FROM_ZERO": ops.round_away,
}
_MODES = {mode: mode for mode in ("MIN_COMBINED", "MIN_FIRST", "SCALED")}


def _get_level_range(bits: int, *, signed: bool, narrow: bool) -> tuple[int, int]:
    if not 0 < bits < 64:
        raise ShapeError(f"num_bits={bits} must be in [1, 63].")
    lowest = -(1 << (bits - 1)) if signed else 0
    return lowest + narrow, lowest + (1 << bits) - 1


def _get_dtype_range(dtype: DType, *, narrow: bool = False) -> tuple[int, int]:
    return _get_level_range(8 * dtype.itemsize, signed=dtype.kind == "i", narrow=narrow)


def _broadcast_bound(bound: Value, x: Value, axis: int) -> Value:
    """Broadcast `bound` per tensor if `axis` is -1, and otherwise along `axis`."""
    return ops.reshape(bound, ()) if axis == -1 else ops.along(bound, axis, x.rank)


@converts("FakeQuantWithMinMaxVars", "FakeQuantWithMinMaxVarsPerChannel")
def convert_fake_quant_with_min_max_vars(
    x: Value, low: Value, high: Value, *, num_bits: int = 8, narrow_range: bool = False
) -> Value:
    """The range is nudged so that zero is exactly representable."""
    lowest, highest = _get_level_range(num_bits, signed=False, narrow=narrow_range)
    scale, inverse_scale = (high - low) / (highest - lowest), (highest - lowest) / (high - low)
    zero = ops.round_away(ops.clamp(lowest - low / scale, lowest, highest))
    start, end = (lowest - zero) * scale, (highest - zero) * scale
    offset = ops.floor(-start * inverse_scale + 0.5)
    rounded = ops.floor((ops.clip(x, start, end) - start) * inverse_scale - offset + 0.5) * scale
    return ops.select(ops.eq(low, 0) & ops.eq(high, 0), 0, rounded)


@converts("FakeQuantWithMinMaxArgs")
def convert_fake_quant_with_min_max_args(
    x: Value, *, min: float = -6.0, max: float = 6.0, num_bits: int = 8, narrow_range: bool = False
) -> Value:
    low, high = ops.scalar(min, x.dtype), ops.scalar(max, x.dtype)
    return convert_fake_quant_with_min_max_vars(
        x, low, high, num_bits=num_bits, narrow_range=narrow_range
    )


def _compute_inverse_scales(
    low: Value, high: Value, lowest: int, highest: int
) -> tuple[Value, Value]:
    """Return the largest inverse scale at which each bound fits, with a zero point of 0."""
    unbounded = dtypes.get_numeric_info(low.dtype).max
    return (
        ops.select(lowest * low > 0, lowest / low, unbounded),
        ops.select(highest * high > 0, highest / high, unbounded),
    )


@converts("QuantizeAndDequantizeV2", "QuantizeAndDequantizeV4")
def convert_quantize_and_dequantize_v2(
    x: Value,
    low: Value,
    high: Value,
    *,
    signed_input: bool = True,
    num_bits: int = 8,
    range_given: bool = False,
    round_mode: str = "HALF_TO_EVEN",
    narrow_range: bool = False,
    axis: int = -1,
) -> Value:
    lowest, highest = _get_level_range(
        num_bits, signed=signed_input, narrow=narrow_range and signed_input
    )
    if not range_given:
        assume_no_nan(x, "quantization with range_given=False")
        reduced_axes = [other for other in range(x.rank) if other != axis]
        low, high = ops.reduce(x, "min", reduced_axes), ops.reduce(x, "max", reduced_axes)
    low, high = _broadcast_bound(low, x, axis), _broadcast_bound(high, x, axis)
    by_low, by_high = _compute_inverse_scales(low, high, lowest, highest)
    low_decides = by_low < by_high
    scale = ops.select(low_decides, low / lowest, high / highest)
    if range_given:
        start = ops.select(low_decides, low, lowest * scale)
        x = ops.maximum(ops.minimum(x, ops.select(low_decides, highest * scale, high)), start)
    return (
        parse_choice("round_mode", round_mode, _ROUNDINGS)(x * ops.minimum(by_low, by_high)) * scale
    )


@converts("QuantizeAndDequantizeV3")
def convert_quantize_and_dequantize_v3(
    x: Value,
    low: Value,
    high: Value,
    num_bits: Value,
    *,
    signed_input: bool = True,
    range_given: bool = True,
    narrow_range: bool = False,
    axis: int = -1,
) -> Value:
    return convert_quantize_and_dequantize_v2(
        x,
        low,
        high,
        signed_input=signed_input,
        num_bits=ops.int_of(num_bits, "the number of bits"),
        range_given=range_given,
        narrow_range=narrow_range,
        axis=axis,
    )


@converts("QuantizeV2", outputs=("output", "output_min", "output_max"))
def convert_quantize_v2(
    x: Value,
    low: Value,
    high: Value,
    *,
    T: DType,
    mode: str = "MIN_COMBINED",
    round_mode: str = "HALF_AWAY_FROM_ZERO",
    narrow_range: bool = False,
    axis: int = -1,
    ensure_minimum_range: float = round_to_float32(0.01),
) -> tuple[Value, ...]:
    """The range is first extended to include zero and to have a minimum width."""
    ops.assert_(low <= high, "min_range is greater than max_range.")
    low, high = _broadcast_bound(low, x, axis), _broadcast_bound(high, x, axis)
    min_width = ops.maximum(ops.maximum(ops.abs_(low), ops.abs_(high)), 1) * ensure_minimum_range
    low = ops.minimum(low, 0)
    high = ops.maximum(ops.maximum(high, low + min_width), 0)
    lowest, highest = _get_dtype_range(T, narrow=narrow_range and mode == "SCALED")
    if parse_choice("mode", mode, _MODES) == "SCALED":
        inverse_scale = ops.minimum(*_compute_inverse_scales(low, high, lowest, highest))
        low, high = lowest / inverse_scale, highest / inverse_scale
        levels = parse_choice("round_mode", round_mode, _ROUNDINGS)(
            ops.clip(x, low, high) * inverse_scale
        )
    elif mode == "MIN_FIRST":
        inverse_scale = (highest - lowest) / (high - low)
        levels = ops.round_away(x * inverse_scale) - (ops.round_away(low * inverse_scale) - lowest)
    else:
        inverse_scale = (highest - lowest) / (high - low)
        levels = ops.round_away((ops.clip(x, low, high) - low) * inverse_scale + lowest)
    shape = () if axis == -1 else (x.shape[axis],)
    return ops.saturating_cast(levels, dtype=T), ops.reshape(low, shape), ops.reshape(high, shape)


@converts("Dequantize")
def convert_dequantize(
    x: Value,
    low: Value,
    high: Value,
    *,
    mode: str = "MIN_COMBINED",
    narrow_range: bool = False,
    axis: int = -1,
    dtype: DType = FLOAT32,
) -> Value:
    low, high = _broadcast_bound(low, x, axis), _broadcast_bound(high, x, axis)
    lowest, highest = _get_dtype_range(x.dtype, narrow=narrow_range and mode == "SCALED")
    levels = ops.cast(x, FLOAT32)
    if parse_choice("mode", mode, _MODES) == "SCALED":
        scale = ops.maximum(low / lowest, high / highest) if lowest < 0 else high / highest
        return ops.cast(levels * scale, dtype)
    scale = (high - low) / (highest - lowest)
    if mode == "MIN_FIRST":
        low = ops.select(ops.eq(low, high), low, ops.round_away(low / scale) * scale)
    return ops.cast((levels - lowest) * scale + low, dtype)
