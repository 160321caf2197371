"""Sequences and optionals. Static ones are resolved at load time and emit no IR."""

from collections.abc import Sequence
from typing import Any

from bridge.common import dims, ops
from bridge.common.errors import BridgeError, ShapeError
from bridge.common.io.onnx_schema import get_dtype
from bridge.common.ir.dtypes import FLOAT32, INT64, DType
from bridge.common.ir.graph import Value
from bridge.common.ir.types import OptionalType, SequenceType, normalize_axis
from bridge.onnx.ops.operands import (
    Operand,
    StaticOptional,
    StaticSequence,
    Subgraph,
    make_empty_optional,
    to_value,
)
from bridge.onnx.ops.validation import check_part_count
from bridge.onnx.reader.types import DeclaredType
from bridge.onnx.registry import converts

type SequenceOperand = StaticSequence | Value
_MAX_STATIC_LENGTH = 1024  # a longer sequence is built at run time


def _make_static_sequence(values: Sequence[Value], dtype: DType) -> StaticSequence:
    for value in values:
        if value.dtype != dtype:
            raise ShapeError(f"a sequence of {dtype} cannot hold {value}.")
    return StaticSequence(tuple(values), dtype)


def _get_static_index(
    sequence: SequenceOperand, position: Value, *, allows_end: bool = False
) -> int | None:
    """Return `position` as a non-negative index, or None unless it and the length are static."""
    if not isinstance(sequence, StaticSequence) or not position.is_constant:
        return None
    index, count = ops.int_of(position, "the position"), len(sequence.values)
    if not -count <= index < count + allows_end:
        raise ShapeError(f"position {index} is outside a sequence of {count} items.")
    return index + count * (index < 0)


@converts("SequenceEmpty")
def convert_sequence_empty(*, dtype: int = 1) -> StaticSequence:
    return StaticSequence((), get_dtype(dtype))


@converts("SequenceConstruct")
def convert_sequence_construct(first: Value, *others: Value) -> StaticSequence:
    return _make_static_sequence([first, *others], first.dtype)


@converts("SequenceLength")
def convert_sequence_length(sequence: SequenceOperand) -> Value:
    if isinstance(sequence, StaticSequence):
        return ops.scalar(len(sequence.values), INT64)
    return ops.sequence_length(sequence)


@converts("SequenceAt")
def convert_sequence_at(sequence: SequenceOperand, position: Value) -> Value:
    if isinstance(sequence, StaticSequence):
        if (index := _get_static_index(sequence, position)) is not None:
            return sequence.values[index]
        if len({value.type for value in sequence.values}) == 1:
            stacked = ops.stack(sequence.values)
            return ops.gather(stacked, ops.reshape(position, ()), indexing="wrap")
    return ops.sequence_at(to_value(sequence), position)


@converts("SequenceInsert")
def convert_sequence_insert(
    sequence: SequenceOperand, item: Value, position: Value | None = None
) -> SequenceOperand:
    if isinstance(sequence, StaticSequence) and len(sequence.values) < _MAX_STATIC_LENGTH:
        values = sequence.values
        index = _get_static_index(sequence, position, allows_end=True) if position else len(values)
        if index is not None:
            return _make_static_sequence([*values[:index], item, *values[index:]], sequence.dtype)
    return ops.sequence_insert(to_value(sequence), item, position)


@converts("SequenceErase")
def convert_sequence_erase(
    sequence: SequenceOperand, position: Value | None = None
) -> SequenceOperand:
    position = position or ops.scalar(-1, INT64)
    index = _get_static_index(sequence, position)
    if isinstance(sequence, StaticSequence) and index is not None:
        values = sequence.values
        return StaticSequence(values[:index] + values[index + 1 :], sequence.dtype)
    return ops.sequence_erase(to_value(sequence), position)


@converts("ConcatFromSequence")
def convert_concat_from_sequence(
    sequence: SequenceOperand, *, axis: int, new_axis: int = 0
) -> Value:
    if isinstance(sequence, StaticSequence) and sequence.values:
        return (ops.stack if new_axis else ops.concat)(sequence.values, axis)
    return ops.sequence_concat(to_value(sequence), axis, new_axis=bool(new_axis))


@converts("SplitToSequence")
def convert_split_to_sequence(
    x: Value, lengths: Value | None = None, *, axis: int = 0, keepdims: int = 1
) -> SequenceOperand:
    axis = normalize_axis(axis, x.rank)
    if lengths and lengths.rank:
        check_part_count(int(lengths.size))
        return StaticSequence(tuple(ops.split(x, axis, ops.sizes_of(lengths))), x.dtype)
    total, part_length = x.shape[axis], ops.size_of(lengths) if lengths else 1
    ops.require(1, "<=", part_length, "the length of a part must be positive")
    count = dims.ceildiv(total, dims.maximum(part_length, 1))
    if isinstance(count, int):
        check_part_count(count)

    def slice_part(index: dims.Dim) -> Value:
        if lengths:
            start = index * part_length
            return ops.narrow(x, axis, start, dims.minimum(part_length, total - start))
        return ops.narrow(x, axis, index, 1) if keepdims else ops.item(x, axis, index)

    if isinstance(count, int) and count <= _MAX_STATIC_LENGTH:
        return StaticSequence(tuple(map(slice_part, range(count))), x.dtype)

    def append(index: Value, parts: Value) -> ops.LoopBodyResult:
        return ops.LoopBodyResult([ops.sequence_insert(parts, slice_part(ops.size_of(index)))])

    return ops.loop(append, [ops.sequence([], x.dtype)], count=count)[0]


@converts("SequenceMap")
def convert_sequence_map(
    first: SequenceOperand, *others: SequenceOperand, body: Subgraph
) -> Sequence[SequenceOperand]:
    operands = (first, *others)
    sequences = [
        x for x in operands if isinstance(x, StaticSequence) or isinstance(x.type, SequenceType)
    ]
    for other in sequences[1:]:
        ops.assert_(
            ops.eq(convert_sequence_length(first), convert_sequence_length(other)),
            "the sequences differ in length.",
        )

    def apply_body(index: Value) -> list[Any]:
        return body(*(convert_sequence_at(x, index) if x in sequences else x for x in operands))

    if isinstance(first, StaticSequence) and first.values and body.can_unroll:
        rows = [apply_body(ops.scalar(index, INT64)) for index in range(len(first.values))]
        return [convert_sequence_construct(*column) for column in zip(*rows)]
    empty_sequences = [
        convert_sequence_empty(dtype=value.type.tensor_type.elem_type)
        for value in body.graph.output
    ]
    if isinstance(first, StaticSequence) and not first.values:
        return empty_sequences

    def append(index: Value, *results: Value) -> ops.LoopBodyResult:
        extended = [ops.sequence_insert(*pair) for pair in zip(results, apply_body(index))]
        return ops.LoopBodyResult(extended, condition=index + 1 < convert_sequence_length(first))

    return ops.loop(
        append,
        [to_value(sequence) for sequence in empty_sequences],
        start=convert_sequence_length(first) > 0,
    )


@converts("Optional")
def convert_optional(
    item: SequenceOperand | None = None, *, type: DeclaredType | None = None
) -> StaticOptional:
    if item is None:
        return make_empty_optional(type or DeclaredType(FLOAT32, None))
    return StaticOptional(item, True)


@converts("OptionalHasElement")
def convert_optional_has_element(x: Operand | None = None) -> Value:
    if isinstance(x, Value) and isinstance(x.type, OptionalType):
        return ops.optional_has(x)
    return ops.constant(x.is_present if isinstance(x, StaticOptional) else x is not None)


@converts("OptionalGetElement")
def convert_optional_get_element(x: Operand) -> SequenceOperand:
    if not isinstance(x, StaticOptional):
        is_optional = isinstance(x, Value) and isinstance(x.type, OptionalType)
        return ops.optional_get(to_value(x)) if is_optional else x
    if not x.is_present:
        raise BridgeError("the optional input is absent, so it has no element; give it a value.")
    return x.item
