"""The types that a model declares for its inputs and outputs."""

from typing import Any, NamedTuple

from bridge.common.errors import BridgeError
from bridge.common.io.onnx_schema import decode_text, get_dtype
from bridge.common.ir.dtypes import DType

# Exporters write these for any unknown dimension, so they are not names.
_UNKNOWN_DIM_LABELS = frozenset({"", "?", "*", "-1", "none", "null", "unk", "unknown"})


class DeclaredType(NamedTuple):
    """A TypeProto. `dtype` and `shape` are None where the file omits them."""

    dtype: DType | None
    shape: list[int | str | None] | None
    is_sequence: bool = False
    is_optional: bool = False


def read_type(type_proto: Any) -> DeclaredType:
    if is_optional := type_proto.HasField("optional_type"):
        type_proto = type_proto.optional_type.elem_type
    if is_sequence := type_proto.HasField("sequence_type"):
        type_proto = type_proto.sequence_type.elem_type
    if (kind := type_proto.WhichOneof("kind")) not in ("tensor_type", None):
        raise BridgeError(
            f"{kind} is not supported here: only tensors, sequences of tensors and optionals of "
            "those are, and no maps or sparse values. Exclude the value with inputs= or outputs=."
        )
    tensor = type_proto.tensor_type
    dtype = get_dtype(tensor.elem_type) if tensor.elem_type else None
    shape = [_read_dim(dim) for dim in tensor.shape.dim] if tensor.HasField("shape") else None
    return DeclaredType(dtype, shape, is_sequence, is_optional)


def _read_dim(dimension: Any) -> int | str | None:
    if dimension.HasField("dim_value"):
        return dimension.dim_value if dimension.dim_value >= 0 else None
    name = decode_text(dimension.dim_param)
    return None if name.strip().lower() in _UNKNOWN_DIM_LABELS else name
