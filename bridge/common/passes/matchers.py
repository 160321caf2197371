"""Queries on producers and constants for rewrite rules. None of them reads a large weight."""

import math
from typing import Any

from bridge.common import ops
from bridge.common.ir import dtypes
from bridge.common.ir.dtypes import DType
from bridge.common.ir.graph import Value
from bridge.common.ir.op import Op, OpReference, get_op_class
from bridge.common.ir.weights import ArrayWeight

_MAX_SCANNED_ELEMENTS = 1 << 14  # of an in-memory tensor, to find that all are equal


def get_producer_name(value: Value) -> str:
    """Return the op name that patterns see: "constant" for every constant expression."""
    if value.is_constant:
        return "constant"
    return value.node.op.name if value.node else ""


def get_producer(value: Value) -> Op | None:
    """Return the op that produces `value`, or None for a parameter or a constant expression."""
    return value.node.op if value.node and not value.is_constant else None


def is_result_of(value: Value, *references: OpReference) -> bool:
    """Whether one of these ops produces `value`, which may be a constant expression."""
    return value.node is not None and type(value.node.op) in map(get_op_class, references)


def get_op(value: Value) -> Any:
    """Return the op that produces `value`, untyped, since a pattern has already fixed its class."""
    assert value.node
    return value.node.op


def get_operands(value: Value) -> tuple[Value, ...]:
    return value.node.operands if value.node else ()


def get_scalar(value: Value) -> float | None:
    """Return the element of a one-element constant, or None."""
    weight = value.weight if value.is_constant else None
    if weight is None or weight.size != 1 or weight.dtype.kind == "c":
        return None
    number: float = weight.read().item()
    return number


def get_fill_value(value: Value) -> float | None:
    """Return the value of every element of a splat constant, or None."""
    for _ in range(4):
        if value.node and isinstance(value.node.op, ops.BroadcastTo | ops.Reshape):
            value = value.node.operands[0]
    weight = value.weight
    if type(weight) is ArrayWeight and 1 < weight.size <= _MAX_SCANNED_ELEMENTS:
        first = weight.array.flat[0]
        return first.item() if (weight.array == first).all() else None
    return get_scalar(value)


def split_scale(value: Value) -> tuple[float, Value] | None:
    """Split a float that one op computes as `scale * x` into (scale, x)."""
    op = get_producer(value)
    if not isinstance(op, (ops.Mul, ops.Div, ops.Neg)) or not dtypes.is_float(value.dtype):
        return None
    first, last = get_operands(value)[0], get_operands(value)[-1]
    if isinstance(op, ops.Neg):
        return -1.0, first
    is_product = isinstance(op, ops.Mul)
    if (number := get_scalar(last)) and math.isfinite(number):
        return (number if is_product else 1 / number), first
    if is_product and (number := get_scalar(first)) and math.isfinite(number):
        return number, last
    return None


def is_close(number: float, expected: float, dtype: DType) -> bool:
    """Whether `number` equals `expected` up to a few rounding errors of `dtype`."""
    if number == expected or not dtypes.is_float(dtype):
        return number == expected
    roundings = 8 if is_wide_float(dtype) else 1
    return math.isclose(
        number, expected, rel_tol=roundings * float(dtypes.get_numeric_info(dtype).eps)
    )


def is_wide_float(dtype: DType) -> bool:
    """Whether `dtype` is float32 or float64. Narrower floats overflow too soon to reassociate."""
    return dtype.kind == "f" and dtype.itemsize >= 4
