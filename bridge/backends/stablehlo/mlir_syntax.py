"""MLIR's syntax for element types, strings and literals."""

import math
from collections.abc import Iterable

from bridge.common.errors import BridgeError
from bridge.common.ir import dtypes
from bridge.common.ir.dtypes import BOOL, Array, DType
from bridge.common.ir.weights import get_raw_bytes

_ELEMENT_TYPES = {
    "bool": "i1",
    **{f"int{bits}": f"i{bits}" for bits in (2, 4, 8, 16, 32, 64)},
    **{f"uint{bits}": f"ui{bits}" for bits in (2, 4, 8, 16, 32, 64)},
    **{f"float{bits}": f"f{bits}" for bits in (16, 32, 64)},
    "bfloat16": "bf16",
    "float8_e4m3fn": "f8E4M3FN",
    "float8_e4m3fnuz": "f8E4M3FNUZ",
    "float8_e5m2": "f8E5M2",
    "float8_e5m2fnuz": "f8E5M2FNUZ",
    "float8_e8m0fnu": "f8E8M0FNU",
    "float4_e2m1fn": "f4E2M1FN",
    "complex64": "complex<f32>",
    "complex128": "complex<f64>",
}
_MAX_READABLE_ELEMENTS = 16  # larger literals are written as their bytes
_ESCAPES = [
    chr(byte) if 32 <= byte < 127 and chr(byte) not in '"\\' else f"\\{byte:02X}"
    for byte in range(256)
]


def format_element_type(dtype: DType) -> str:
    name = dtypes.get_dtype_name(dtype)
    if name not in _ELEMENT_TYPES:
        raise BridgeError(f"XLA and IREE have no type for {name}; use the numpy back end.")
    return _ELEMENT_TYPES[name]


def parse_element_type(element: str) -> DType:
    return dtypes.parse_dtype({text: name for name, text in _ELEMENT_TYPES.items()}[element])


def format_string(text: str) -> str:
    """Return `text` as an escaped string literal, safe for any name from a model."""
    if text.isascii() and text.isprintable() and '"' not in text and "\\" not in text:
        return f'"{text}"'
    return f'"{"".join(_ESCAPES[byte] for byte in text.encode(errors="backslashreplace"))}"'


def join_items(items: Iterable[object]) -> str:
    return ", ".join(map(str, items))


def format_list(items: Iterable[object]) -> str:
    return f"[{join_items(items)}]"


def format_i64_array(items: Iterable[object]) -> str:
    text = join_items(items)
    return f"array<i64: {text}>" if text else "array<i64>"


def format_number(number: Array) -> str:
    """Format one boolean, integer or float exactly."""
    dtype = number.dtype
    if dtype == BOOL:
        return "true" if number else "false"
    if dtypes.is_integer(dtype):
        return str(int(number))
    if dtype.kind == "f" and math.isfinite(number):
        mantissa, _, exponent = repr(float(number)).partition("e")
        mantissa += "" if "." in mantissa else ".0"
        return f"{mantissa}e{exponent}" if exponent else mantissa
    return "0x" + number.tobytes()[::-1].hex().upper()


def format_dense(array: Array) -> str:
    """Format the `dense<...>` literal of a tensor, without its type."""
    if not array.size:
        return "dense<>"
    is_readable = array.size <= _MAX_READABLE_ELEMENTS and array.dtype.kind != "c"
    # MLIR versions pack sub-byte types differently, so their elements are listed.
    if not is_readable and array.dtype != BOOL and not _is_sub_byte(array.dtype):
        return f'dense<"0x{get_raw_bytes(array).hex().upper()}">'
    items = [format_number(number) for number in array.reshape(-1)]
    if len(set(items)) == 1:
        return f"dense<{items[0]}>"
    for dim in reversed(array.shape):
        items = [format_list(items[start : start + dim]) for start in range(0, len(items), dim)]
    return f"dense<{items[0]}>"


def _is_sub_byte(dtype: DType) -> bool:
    """Return whether an element has fewer than 8 bits."""
    return dtypes.is_narrow(dtype) and dtypes.get_numeric_info(dtype).bits < 8
