"""Conventions that MXNet operators share: aliases, result ranks, indices and dtype promotion."""

from collections.abc import Callable

import numpy as np

from bridge.common import ops
from bridge.common.ir import dtypes
from bridge.common.ir.dtypes import BOOL, FLOAT32, INT32, INT64, DType
from bridge.common.ir.graph import Value


def add_sparse_aliases(*names: str) -> tuple[str, ...]:
    """Return `names` and their aliases in `mx.sym.sparse`."""
    return (*names, *(f"_sparse_{name}" for name in names))


def format_output_name(index: int) -> str:
    """Name an output of an operator that numbers even a single output."""
    return f"output{index}"


def make_scalar(value: float, dtype: DType) -> Value:
    """Convert an attribute to a scalar of `dtype`. An integer dtype truncates it."""
    return ops.scalar(int(value) if dtypes.is_integer(dtype) else value, dtype)


def expand_scalar(x: Value) -> Value:
    """Classic operators return shape (1,) instead of a scalar."""
    return x if x.rank else ops.reshape(x, (1,))


def flatten_all(x: Value) -> Value:
    return ops.reshape(x, (x.size,))


def resolve_optional_axis(x: Value, axis: int | None) -> tuple[Value, int]:
    """Return the tensor and axis to operate on: `axis=None` means the flattened tensor."""
    return (flatten_all(x), 0) if axis is None else (x, axis)


def as_indices(x: Value) -> Value:
    """Indices may have any dtype. Floats are truncated toward zero."""
    return x if x.dtype == INT32 else ops.cast(x, INT64)


def compute_in_float(function: Callable[..., Value], *values: Value) -> Value:
    """MXNet computes a real function of integers in float32, and truncates the result."""
    dtype = values[0].dtype
    if dtypes.is_float(dtype):
        return function(*values)
    return ops.cast(function(*(ops.cast(x, FLOAT32) for x in values)), dtype)


def promote_dtypes(*values: Value) -> list[Value]:
    """Cast NumPy-mode operands to a common dtype. Any float takes precedence over integers."""
    operand_dtypes = {x.dtype for x in values}
    floats = [dtype for dtype in operand_dtypes if dtypes.is_float(dtype)]
    dtype = max(floats, key=lambda d: d.itemsize) if floats else np.result_type(*operand_dtypes)
    return [ops.cast(x, dtype) for x in values]


def as_bool(x: Value) -> Value:
    return ops.cast(x, BOOL)
