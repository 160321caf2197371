"""Decodes TensorFlow's dtypes, shapes, TensorProtos and attribute values."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from bridge.common import limits, ops
from bridge.common.errors import BridgeError
from bridge.common.ir import dtypes
from bridge.common.ir.builder import MAX_FOLDED_ELEMENTS
from bridge.common.ir.dtypes import Array, DType
from bridge.common.ir.graph import Value
from bridge.common.ir.weights import ArrayWeight, DataFile, FileWeight
from bridge.tf.reader.schema import REFERENCE_OFFSET, TYPE_NAMES

type PartialShape = tuple[int | None, ...] | None  # None is a dynamic dimension or an unknown rank

STRING = TYPE_NAMES.index("STRING") + 1
_NON_NUMERIC_TYPES = ("string", "resource", "variant")
_NUMPY_NAMES = {"float": "float32", "double": "float64", "half": "float16"}
# The repeated field and storage dtype used without `tensor_content`. The default is `int_val`.
_FIELDS = {
    "float32": ("float_val", "float32"),
    "float64": ("double_val", "float64"),
    "float16": ("half_val", "uint16"),
    "bfloat16": ("half_val", "uint16"),
    "complex64": ("scomplex_val", "float32"),
    "complex128": ("dcomplex_val", "float64"),
    **{name: (f"{name}_val", name) for name in ("int64", "uint32", "uint64", "bool")},
}


@cache
def get_type_name(code: int) -> str:
    number = code - REFERENCE_OFFSET if code > REFERENCE_OFFSET else code
    if not 1 <= number <= len(TYPE_NAMES):
        raise BridgeError(f"dtype number {code} is unknown: the file is damaged, or too new.")
    name = TYPE_NAMES[number - 1].lower().removeprefix("q")  # quantised types hold integers
    return _NUMPY_NAMES.get(name, name)


@cache
def is_numeric(code: int) -> bool:
    return get_type_name(code) not in _NON_NUMERIC_TYPES


@cache
def decode_dtype(code: int) -> DType:
    if not is_numeric(code):
        raise BridgeError(
            f"tensors of type {get_type_name(code)} are not supported. "
            "Exclude them with inputs= or outputs= (--input, --output)."
        )
    return dtypes.parse_dtype(get_type_name(code))


def decode_partial_shape(shape: Any) -> PartialShape:
    if shape.unknown_rank:
        return None
    return tuple(None if dim.size < 0 else dim.size for dim in shape.dim)


def decode_static_shape(shape: Any, name: str) -> tuple[int, ...]:
    dims = tuple([dim.size for dim in shape.dim])
    limits.check_limit(f"the rank of tensor {name!r}", len(dims), limits.MAX_RANK)
    if dims and min(dims) < 0:
        raise BridgeError(
            f"tensor {name!r} has a negative dimension in {dims}: the file is damaged."
        )
    elements = math.prod([extent or 1 for extent in dims])
    limits.check_limit(
        f"the number of elements of tensor {name!r}", elements, limits.MAX_TENSOR_ELEMENTS
    )
    return dims


def decode_tensor(tensor: Any, name: str, file: DataFile) -> Value:
    """Convert a TensorProto to a constant. If it lists too few elements, the last repeats."""
    dtype, shape = decode_dtype(tensor.dtype), decode_static_shape(tensor.tensor_shape, name)
    size, content = math.prod(shape), tensor.tensor_content
    if length := len(content) or tensor.tensor_content_length:
        if length != size * dtype.itemsize:
            raise _create_size_error(name, f"{length:,} bytes", dtype, shape)
        if not content:
            return ops.constant(FileWeight(name, dtype, shape, file, tensor.tensor_content_offset))
        return ops.constant(ArrayWeight(np.frombuffer(content, dtype).reshape(shape), name))
    elements = _read_repeated_field(tensor, dtype)
    if elements.size > size:
        raise _create_size_error(name, f"{elements.size:,} elements", dtype, shape)
    if elements.size == size:
        return ops.constant(ArrayWeight(elements.reshape(shape), name))
    elements = elements if elements.size else np.zeros(1, dtype)
    if size <= MAX_FOLDED_ELEMENTS:
        filled = np.pad(elements, (0, size - elements.size), "edge")
        return ops.constant(ArrayWeight(filled.reshape(shape), name))
    last = ops.constant(elements[-1:].reshape(()))
    if elements.size == 1:
        return ops.broadcast_to(last, shape)
    parts = [
        ops.constant(ArrayWeight(elements, name)),
        ops.broadcast_to(last, [size - elements.size]),
    ]
    return ops.reshape(ops.concat(parts, 0), shape)


def _read_repeated_field(tensor: Any, dtype: DType) -> Array:
    name = dtypes.get_dtype_name(dtype)
    if name in _FIELDS:
        field, stored = _FIELDS[name]
        return np.array(getattr(tensor, field)[:], stored).view(dtype)
    if dtypes.is_float(dtype):
        return np.frombuffer(tensor.float8_val, dtype)
    return np.array(tensor.int_val[:], np.int32).astype(dtype, copy=False)


def _create_size_error(name: str, actual: str, dtype: DType, shape: tuple[int, ...]) -> BridgeError:
    return BridgeError(
        f"tensor {name!r} is declared as {dtype}{list(shape)}, but holds {actual}: "
        "the file is damaged. Export or download it again."
    )


def decode_string(data: bytes) -> str:
    return data.decode(errors="replace")


def _decode_lossless(data: bytes) -> str:
    """Decode losslessly, since some attributes hold serialized messages."""
    return data.decode(errors="surrogateescape")


_DECODERS: dict[str, Callable[[Any], Any]] = {
    "s": _decode_lossless,
    "i": int,
    "f": float,
    "b": bool,
    "type": lambda code: decode_dtype(code) if is_numeric(code) else None,
    "shape": decode_partial_shape,
    "tensor": lambda tensor: tensor,
    "func": lambda function: function.name,
}


def decode_attribute(value: Any, name: str) -> Any:
    """Decode an AttrValue. A list becomes a tuple, and a non-numeric type becomes None."""
    kind = value.WhichOneof("kind")
    if kind in _DECODERS:
        return _DECODERS[kind](getattr(value, kind))
    if kind == "list":
        fields = value.list.ListFields()
        return tuple(map(_DECODERS[fields[0][0].name], fields[0][1])) if fields else ()
    raise BridgeError(f"attribute {name!r} has no value; export the model again.")
