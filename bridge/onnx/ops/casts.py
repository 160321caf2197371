"""Conversions between element types."""

from bridge.common import ops
from bridge.common.errors import ShapeError
from bridge.common.io.onnx_schema import DTYPE_CODES, get_dtype
from bridge.common.ir import dtypes
from bridge.common.ir.dtypes import FLOAT32, INT32, UINT8, DType
from bridge.common.ir.graph import Value
from bridge.onnx.registry import converts, parse_choice

_CODES_BY_NAME = {name.upper(): code for name, code in DTYPE_CODES.items()} | {
    "FLOAT": DTYPE_CODES["float32"],
    "DOUBLE": DTYPE_CODES["float64"],
}
_MANTISSA_BITS = 23
_ROUNDING_BIASES = {"down": 0, "nearest": 2 ** (_MANTISSA_BITS - 1), "up": 2**_MANTISSA_BITS - 1}
_NAN_EXPONENT = 255


def _cast_to_e8m0(x: Value, dtype: DType, saturate: int, round_mode: str) -> Value:
    """Cast to float8_e8m0, which is the exponent field of a float32."""
    magnitude = ops.abs_(ops.cast(x, FLOAT32))
    bits = ops.bitcast(ops.select(magnitude < 2.0**127, magnitude, 2.0**127), INT32)
    exponent = ops.shift_right(
        bits + parse_choice("round_mode", round_mode, _ROUNDING_BIASES), _MANTISSA_BITS
    )
    exponent = ops.select(magnitude <= 2.0**-127, 0, exponent)
    invalid = (
        ops.is_nan(magnitude) if saturate else ~((magnitude >= 2.0**-127) & (magnitude <= 2.0**127))
    )
    return ops.bitcast(ops.cast(ops.select(invalid, _NAN_EXPONENT, exponent), UINT8), dtype)


def _cast(x: Value, dtype: DType, saturate: int, round_mode: str) -> Value:
    name = dtypes.get_dtype_name(dtype)
    if x.dtype == dtype or not name.startswith("float8"):
        return ops.cast(x, dtype)
    if name == "float8_e8m0fnu":
        return _cast_to_e8m0(x, dtype, saturate, round_mode)
    return ops.saturating_cast(x, dtype=dtype) if saturate else ops.cast(x, dtype)


@converts("Cast")
def convert_cast(x: Value, *, to: int | str, saturate: int = 1, round_mode: str = "up") -> Value:
    """Before opset 6, `to` is the name of the dtype."""
    code = parse_choice("to", to, _CODES_BY_NAME) if isinstance(to, str) else to
    return _cast(x, get_dtype(code), saturate, round_mode)


@converts("CastLike")
def convert_cast_like(x: Value, like: Value, *, saturate: int = 1, round_mode: str = "up") -> Value:
    return _cast(x, like.dtype, saturate, round_mode)


@converts("BitCast")
def convert_bit_cast(x: Value, *, to: int) -> Value:
    dtype = get_dtype(to)
    if dtypes.get_bit_width(dtype) != dtypes.get_bit_width(x.dtype):
        raise ShapeError(f"{x} cannot be bitcast to {dtype}, which has a different bit width.")
    return ops.bitcast(x, dtype)
