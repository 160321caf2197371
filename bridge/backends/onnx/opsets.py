"""The operator sets that can be written, and what each one allows."""

from bridge.common.errors import BridgeError
from bridge.common.io import onnx_schema
from bridge.common.ir import dtypes
from bridge.common.ir.dtypes import DType

OPSETS = range(13, 29)
DEFAULT_OPSET = 21

_IR_VERSIONS = {13: 7, 15: 8, 19: 9, 21: 10, 23: 11, 24: 12, 25: 13, 28: 14}  # by first opset
_MIN_OPSET_BY_DTYPE = {
    **dict.fromkeys(("float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz"), 19),
    **{"int4": 21, "uint4": 21, "float4_e2m1fn": 23, "float8_e8m0fnu": 24, "int2": 25, "uint2": 25},
    **dict.fromkeys(("float6_e2m3fn", "float6_e3m2fn"), 28),
}


class OpsetTooOldError(BridgeError):
    """`feature` cannot be expressed before opset `min_opset`."""

    def __init__(self, feature: str, min_opset: int) -> None:
        super().__init__(
            f"{feature} needs ONNX opset {min_opset}. Raise opset= (--opset), or omit it."
        )
        self.feature, self.min_opset = feature, min_opset


def require_opset(opset: int, min_opset: int, feature: str) -> None:
    if opset < min_opset:
        raise OpsetTooOldError(feature, min_opset)


def get_ir_version(opset: int) -> int:
    """Return the oldest ONNX IR version that supports `opset`."""
    return max(version for min_opset, version in _IR_VERSIONS.items() if min_opset <= opset)


def get_dtype_code(dtype: DType, opset: int) -> int:
    name = dtypes.get_dtype_name(dtype)
    require_opset(opset, _MIN_OPSET_BY_DTYPE.get(name, 0), f"the type {name}")
    return onnx_schema.get_dtype_code(dtype)
