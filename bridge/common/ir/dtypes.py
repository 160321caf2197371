"""Element types are NumPy dtypes. The narrow ones load `ml_dtypes`, which is slow, on demand."""

from functools import cache
from typing import Any, cast

import numpy as np

from bridge.common.errors import BridgeError

type DType = np.dtype[Any]
type Array = np.ndarray[Any, np.dtype[Any]]

BOOL = np.dtype("bool")
INT8, INT16, INT32, INT64 = (np.dtype(f"int{bits}") for bits in (8, 16, 32, 64))
UINT8, UINT16, UINT32, UINT64 = (np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64))
FLOAT16, FLOAT32, FLOAT64 = (np.dtype(f"float{bits}") for bits in (16, 32, 64))
COMPLEX64, COMPLEX128 = np.dtype("complex64"), np.dtype("complex128")

_NARROW_PREFIXES = ("bfloat16", "float8_", "float6_", "float4_", "int4", "uint4", "int2", "uint2")


def parse_dtype(name: Any) -> DType:
    """Return the numeric dtype called `name`, such as "int32" or "bfloat16"."""
    try:
        if isinstance(name, str) and name.startswith(_NARROW_PREFIXES):
            import ml_dtypes

            return cast("DType", np.dtype(getattr(ml_dtypes, name)))
        dtype = cast("DType", np.dtype(name))
        if dtype.kind in "biufc" or dtype.type.__module__ == "ml_dtypes":
            return dtype
    except TypeError, ValueError, AttributeError, SyntaxError:
        pass
    raise BridgeError(f"{name!r} is not a numeric dtype; use a name such as float32 or int64.")


@cache
def get_dtype_name(dtype: DType) -> str:
    """Return `dtype.name`, which NumPy recomputes slowly on each access."""
    return dtype.name


@cache
def is_float(dtype: DType) -> bool:
    return "float" in dtype.name


@cache
def is_integer(dtype: DType) -> bool:
    return "int" in dtype.name


@cache
def is_unsigned(dtype: DType) -> bool:
    return dtype.name.startswith("uint")


def is_complex(dtype: DType) -> bool:
    return dtype.kind == "c"


def get_component_dtype(dtype: DType) -> DType:
    """Return the real dtype of a complex `dtype`, or of the complex dtype for a float one."""
    return FLOAT64 if dtype in (COMPLEX128, FLOAT64) else FLOAT32


@cache
def is_narrow(dtype: DType) -> bool:
    """Whether NumPy lacks the type: bfloat16, the 8-bit floats and the sub-byte types."""
    return bool(dtype.type.__module__ == "ml_dtypes")


@cache
def get_numeric_info(dtype: DType) -> Any:
    """Return the `finfo` or `iinfo` of any float or integer dtype: `.min`, `.max`, `.bits`."""
    library: Any = np
    if is_narrow(dtype):
        import ml_dtypes

        library = ml_dtypes
    return library.finfo(dtype) if is_float(dtype) else library.iinfo(dtype)


def get_bit_width(dtype: DType) -> int:
    """Return the logical width of an element. NumPy stores a sub-byte one in a full byte."""
    return int(get_numeric_info(dtype).bits) if is_narrow(dtype) else 8 * dtype.itemsize


def get_extremes(dtype: DType) -> tuple[float, float]:
    """Return the identities of max and min: the lowest and highest values, or infinities."""
    if dtype == BOOL:
        return False, True
    return (
        (-np.inf, np.inf)
        if is_float(dtype)
        else (int(get_numeric_info(dtype).min), int(get_numeric_info(dtype).max))
    )


def get_compute_dtype(dtype: DType) -> DType:
    """Return float32 for a narrower float, and otherwise `dtype` itself."""
    return FLOAT32 if dtype.itemsize < 4 and is_float(dtype) else dtype


def round_to_float32(number: float) -> float:
    """Round to single precision, in which frameworks store their float attributes."""
    with np.errstate(over="ignore"):
        return float(np.float32(number))
