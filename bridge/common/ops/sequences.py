"""Sequences and optionals whose contents are known only at run time. A target may reject them.

A frontend keeps a sequence of static length as a Python list, and needs none of these.
Positions are int64 scalars, and negative ones count from the end.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from bridge.common.errors import BridgeError, ShapeError
from bridge.common.ir.builder import create_dim, emit
from bridge.common.ir.dtypes import BOOL, INT64, Array, DType
from bridge.common.ir.graph import Value
from bridge.common.ir.op import Op
from bridge.common.ir.types import OptionalType, SequenceType, TensorType, Type, normalize_axis
from bridge.common.ops.casting import cast
from bridge.common.ops.control import merge_types
from bridge.common.ops.shaping import reshape


def _expect_sequence(type: Type) -> SequenceType:
    if not isinstance(type, SequenceType):
        raise ShapeError(f"expected a sequence, but got {type}.")
    return type


def _get_item_shape(type: Type) -> tuple[Any, ...]:
    shape = _expect_sequence(type).item_shape
    if shape is None:
        raise ShapeError(f"cannot read from the {type}, which is always empty.")
    return shape


def _normalize_position(position: Array, count: int, *, past_end: bool = False) -> int:
    if not -count <= position < count + past_end:
        raise BridgeError(f"position {position} is outside a sequence of {count} items.")
    return int(position) + count * int(position < 0)


def _to_position(position: Value) -> Value:
    return reshape(cast(position, INT64), ())


class SequenceEmpty(Op):
    dtype: DType

    def infer(self) -> SequenceType:
        return SequenceType(self.dtype, None)

    def evaluate(self) -> list[Array]:
        return []


class SequenceInsert(Op):
    """Insert an item before a position, or append it if there is no position."""

    def infer(self, items: Type, item: TensorType, *position: TensorType) -> Type:
        added = SequenceType(item.dtype, item.shape)
        return merge_types(_expect_sequence(items), added, frozenset(), create_dim)

    def evaluate(self, items: list[Array], item: Array, position: Array | None = None) -> Any:
        index = (
            len(items)
            if position is None
            else _normalize_position(position, len(items), past_end=True)
        )
        return [*items[:index], item, *items[index:]]


class SequenceErase(Op):
    def infer(self, items: Type, position: TensorType) -> Type:
        return _expect_sequence(items)

    def evaluate(self, items: list[Array], position: Array) -> list[Array]:
        index = _normalize_position(position, len(items))
        return items[:index] + items[index + 1 :]


class SequenceAt(Op):
    def infer(self, items: Type, position: TensorType) -> TensorType:
        shape = tuple(create_dim() if dim is None else dim for dim in _get_item_shape(items))
        return TensorType(items.dtype, shape)

    def evaluate(self, items: list[Array], position: Array) -> Array:
        return items[_normalize_position(position, len(items))]


class SequenceLength(Op):
    def infer(self, items: Type) -> TensorType:
        _expect_sequence(items)
        return TensorType(INT64, ())

    def evaluate(self, items: list[Array]) -> Array:
        return np.array(len(items), INT64)


class SequenceConcat(Op):
    """Concatenate the items along `axis`, or stack them with `new_axis`. Fails if empty."""

    axis: int
    new_axis: bool

    def infer(self, items: Type) -> TensorType:
        shape = list(_get_item_shape(items))
        shape[self.axis : self.axis + (not self.new_axis)] = [None]
        return TensorType(items.dtype, tuple(create_dim() if dim is None else dim for dim in shape))

    def evaluate(self, items: list[Array]) -> Array:
        try:
            return np.stack(items, self.axis) if self.new_axis else np.concatenate(items, self.axis)
        except ValueError as error:
            raise ShapeError(f"the items of a sequence cannot be joined: {error}.") from error


def sequence(items: Sequence[Value], dtype: DType) -> Value:
    result = emit(SequenceEmpty(dtype=dtype))
    for item in items:
        result = sequence_insert(result, item)
    return result


def sequence_insert(items: Value, item: Value, position: Value | None = None) -> Value:
    return emit(SequenceInsert(), items, item, *([_to_position(position)] if position else []))


def sequence_erase(items: Value, position: Value) -> Value:
    return emit(SequenceErase(), items, _to_position(position))


def sequence_at(items: Value, position: Value) -> Value:
    return emit(SequenceAt(), items, _to_position(position))


def sequence_length(items: Value) -> Value:
    return emit(SequenceLength(), items)


def sequence_concat(items: Value, axis: int, *, new_axis: bool = False) -> Value:
    axis = normalize_axis(axis, len(_get_item_shape(items.type)) + new_axis)
    return emit(SequenceConcat(axis=axis, new_axis=bool(new_axis)), items)


class OptionalWrap(Op):
    """Wrap the operand in an optional. Unless `present`, only the operand's type is used."""

    present: bool

    def infer(self, x: TensorType | SequenceType) -> OptionalType:
        return OptionalType(x)

    def evaluate(self, x: Any) -> Any:
        return x if self.present else None


class OptionalHas(Op):
    def infer(self, x: OptionalType) -> TensorType:
        return TensorType(BOOL, ())

    def evaluate(self, x: Any) -> Array:
        return np.array(x is not None)


class OptionalGet(Op):
    def infer(self, x: OptionalType) -> Type:
        return x.item

    def evaluate(self, x: Any) -> Any:
        if x is None:
            raise BridgeError("an optional value is read, but is absent; check the inputs.")
        return x


def optional(x: Value, *, present: bool = True) -> Value:
    return emit(OptionalWrap(present=present), x)


def optional_has(x: Value) -> Value:
    return emit(OptionalHas(), x)


def optional_get(x: Value) -> Value:
    return emit(OptionalGet(), x)
