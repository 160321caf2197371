"""Sequences and optionals, as the VM's own lists. An optional is a list of at most one item."""

from typing import Any

from tvm import relax, tirx

from bridge.backends.relax import tir
from bridge.backends.relax.emitter import Expr, RelaxEmitter, create_rank_only_type
from bridge.backends.relax.lowering_table import lowers
from bridge.backends.relax.lowerings.control import declare_function, define_function, emit_branch
from bridge.backends.relax.lowerings.movement import read_signed_dims
from bridge.backends.relax.tir import Scalar
from bridge.common import ops
from bridge.common.ir.dtypes import DType
from bridge.common.ir.graph import Value


def _call_list_method(emitter: RelaxEmitter, method: str, *arguments: Any) -> Expr:
    function = relax.ExternFunc(f"ffi.List{method}")
    return emitter.emit(relax.Call(function, list(arguments), ty_args=[relax.AnyType()]))


def _create_list(emitter: RelaxEmitter, *items: Expr) -> Expr:
    return _call_list_method(emitter, "", *items)  # `ffi.List` is the constructor


def _copy_list(emitter: RelaxEmitter, items: Expr) -> Expr:
    copy = _create_list(emitter)
    _call_list_method(
        emitter, "ReplaceSlice", copy, tir.create_int64(0), tir.create_int64(0), items
    )
    return copy


def _retain_value(emitter: RelaxEmitter, x: Value) -> Expr:
    """Pass `x` through a Relax function, so that TVM does not reuse a list item's memory."""
    inner, parameter = RelaxEmitter(emitter.context), relax.Var("item", relax.AnyType())
    identity = declare_function(inner, "keep", [parameter], parameter.ty)
    define_function(inner, identity, [parameter], lambda: parameter)
    return emitter.emit(relax.Call(identity, [emitter[x]]))


def _emit_length(emitter: RelaxEmitter, items: Expr) -> Scalar:
    length = emitter.create_variable("length")
    item_count = _call_list_method(emitter, "Size", items)
    shape = relax.Call(
        relax.ExternFunc("ffi.Shape"), [item_count], ty_args=[relax.ShapeType(ndim=1)]
    )
    emitter.match_dims(shape, [length])
    return length


def _normalize_index(
    emitter: RelaxEmitter, items: Value, position: Value, *, allow_end: bool = False
) -> Scalar:
    """Check that `position` is in range, and return it as a non-negative index."""
    length = _emit_length(emitter, emitter[items])
    positive_part, negative_part = (emitter.create_variable("index") for _ in range(2))
    emitter.match_dims(read_signed_dims(emitter, emitter[position]), [positive_part, negative_part])
    is_in_range = tirx.all(
        negative_part <= length, positive_part - negative_part < length + int(allow_end)
    )
    emitter.emit_runtime_check(
        is_in_range, "a position is outside its sequence; check the inputs.", emitter.node.source
    )
    return tirx.Select(negative_part > 0, length - negative_part, positive_part)


@lowers(ops.SequenceEmpty)
def lower_sequence_empty(emitter: RelaxEmitter, *, dtype: DType) -> Expr:
    return _create_list(emitter)


@lowers(ops.SequenceInsert)
def lower_sequence_insert(
    emitter: RelaxEmitter, items: Value, item: Value, position: Value | None = None
) -> Expr:
    copy = _copy_list(emitter, emitter[items])
    if position is None:
        _call_list_method(emitter, "Append", copy, _retain_value(emitter, item))
    else:
        index = _normalize_index(emitter, items, position, allow_end=True)
        _call_list_method(emitter, "Insert", copy, index, _retain_value(emitter, item))
    return copy


@lowers(ops.SequenceErase)
def lower_sequence_erase(emitter: RelaxEmitter, items: Value, position: Value) -> Expr:
    copy = _copy_list(emitter, emitter[items])
    _call_list_method(emitter, "Erase", copy, _normalize_index(emitter, items, position))
    return copy


@lowers(ops.SequenceAt)
def lower_sequence_at(emitter: RelaxEmitter, items: Value, position: Value) -> Expr:
    return _call_list_method(
        emitter, "GetItem", emitter[items], _normalize_index(emitter, items, position)
    )


@lowers(ops.SequenceLength)
def lower_sequence_length(emitter: RelaxEmitter, items: Value) -> Expr:
    return emitter.compute_result(
        lambda index, length: length, _emit_length(emitter, emitter[items])
    )


@lowers(ops.SequenceConcat)
def lower_sequence_concat(
    emitter: RelaxEmitter, items: Value, *, axis: int, new_axis: bool
) -> Expr:
    """Emit a recursive function that concatenates the two halves of a range of items."""
    result, source = emitter.node.results[0], emitter.node.source
    type, inner = create_rank_only_type(result.type), RelaxEmitter(emitter.context)
    start, count = inner.create_variable("start"), inner.create_variable("count")
    list_parameter = relax.Var("items", relax.AnyType())
    parameters = [relax.Var("span", relax.ShapeType([start, count])), list_parameter]
    join = declare_function(inner, "join", parameters, type)

    def match_rank(emitter: RelaxEmitter, x: Expr, rank: int) -> Expr:
        shape = [emitter.create_variable("size") for _ in range(rank)]
        return emitter.builder.match_cast(emitter.emit(x), relax.TensorType(shape, type.dtype))

    def emit_single_item(emitter: RelaxEmitter) -> list[Expr]:
        item = _call_list_method(emitter, "GetItem", list_parameter, start)
        item = match_rank(emitter, item, result.rank - new_axis)
        return [relax.op.expand_dims(item, axis) if new_axis else item]

    def concat_halves(emitter: RelaxEmitter) -> list[Expr]:
        half = count // 2
        spans = map(relax.ShapeExpr, ([start, half], [start + half, count - half]))
        first, second = (emitter.emit(relax.Call(join, [span, list_parameter])) for span in spans)
        first = match_rank(emitter, first, result.rank)
        first_shape, second_shape = list(first.ty.shape.values), emitter.read_shape(second)
        expected_shape = tir.replace_axis(first_shape, axis, second_shape[axis])
        is_same_shape = tir.join_conditions([a == b for a, b in zip(expected_shape, second_shape)])
        emitter.emit_runtime_check(
            is_same_shape,
            "the items of a sequence differ in shape, so they cannot be joined.",
            source,
        )
        second = emitter.builder.match_cast(second, relax.TensorType(expected_shape, type.dtype))
        return [relax.op.concat([first, second], axis)]

    def emit_body() -> Expr:
        is_one = inner.emit_compute("is_one", [], lambda index, count: count == 1, count)
        return emit_branch(inner, is_one, emit_single_item, concat_halves)[0]

    define_function(inner, join, parameters, emit_body)
    length = _emit_length(emitter, emitter[items])
    emitter.emit_runtime_check(
        length > 0, "an empty sequence cannot be joined; check the inputs.", source
    )
    return relax.Call(join, [relax.ShapeExpr([tir.create_int64(0), length]), emitter[items]])


@lowers(ops.OptionalWrap)
def lower_optional_wrap(emitter: RelaxEmitter, x: Value, *, present: bool) -> Expr:
    return _create_list(emitter, _retain_value(emitter, x)) if present else _create_list(emitter)


@lowers(ops.OptionalHas)
def lower_optional_has(emitter: RelaxEmitter, x: Value) -> Expr:
    return emitter.compute_result(
        lambda index, length: length > 0, _emit_length(emitter, emitter[x])
    )


@lowers(ops.OptionalGet)
def lower_optional_get(emitter: RelaxEmitter, x: Value) -> Expr:
    message = "an optional value is read, but is absent; check the inputs."
    emitter.emit_runtime_check(_emit_length(emitter, emitter[x]) > 0, message, emitter.node.source)
    return _call_list_method(emitter, "GetItem", emitter[x], tir.create_int64(0))
