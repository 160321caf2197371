"""Branches, loops and scans."""

from collections.abc import Sequence
from typing import Any

from bridge.common import ops
from bridge.common.dims import Dim
from bridge.common.errors import ShapeError
from bridge.common.ir.builder import Builder, emit_all, get_builder
from bridge.common.ir.dtypes import INT64
from bridge.common.ir.graph import Value
from bridge.common.ir.types import OptionalType
from bridge.onnx.ops.operands import (
    Ints,
    Operand,
    StaticOptional,
    StaticSequence,
    Subgraph,
    flatten_operand,
    replace_leaves,
    to_value,
)
from bridge.onnx.ops.validation import check_entry_count, check_sequence_lengths
from bridge.onnx.reader.types import read_type
from bridge.onnx.registry import converts

_UNBOUNDED_TRIP_COUNT = 2**31 - 1  # exporters write this, or more, for a `while` loop
_MAX_UNROLLED_ITERATIONS = 32


def _get_structure(operand: Operand) -> Any:
    """Return a comparable description of a static container, or None for a `Value`."""
    if isinstance(operand, StaticOptional):
        return "optional", operand.is_present, _get_structure(operand.item)
    if isinstance(operand, StaticSequence):
        return tuple(value.rank for value in operand.values)
    return None


def _is_optional(operand: Operand) -> bool:
    if isinstance(operand, Value):
        return isinstance(operand.type, OptionalType)
    return isinstance(operand, StaticOptional)


def _to_matching_value(operand: Operand, other: Operand) -> Value:
    """Convert `operand` to one value, which is an optional if `other` is."""
    value = to_value(operand)
    return ops.optional(value) if _is_optional(other) and not _is_optional(operand) else value


def _match_branch_output(output: Operand, other: Operand) -> Operand:
    """Keep a static container only if the other branch returns the same structure."""
    structure = _get_structure(output)
    if structure is not None and structure == _get_structure(other):
        return output
    return _to_matching_value(output, other)


@converts("If")
def convert_if(condition: Value, *, then_branch: Subgraph, else_branch: Subgraph) -> list[Any]:
    """A static container with the same structure in both branches is merged leaf by leaf."""
    condition = ops.reshape(condition, ())
    if condition.is_constant:
        return then_branch() if ops.int_of(condition, "the condition") else else_branch()
    builders, branches = [], []
    for body in (then_branch, else_branch):
        with Builder(get_builder(), may_be_skipped=True) as builder:
            branches.append(body())
        builders.append(builder)
    if len(branches[0]) != len(branches[1]):
        raise ShapeError(
            f"then_branch has {len(branches[0])} outputs, but else_branch has {len(branches[1])}."
        )
    regions, results = [], []
    for builder, branch_outputs, other_outputs in zip(builders, branches, branches[::-1]):
        with builder:
            results = list(map(_match_branch_output, branch_outputs, other_outputs))
            leaves = [leaf for result in results for leaf in flatten_operand(result)]
            regions.append(builder.finish(leaves))
    merged = iter(emit_all(ops.If(then=regions[0], otherwise=regions[1]), condition))
    return [replace_leaves(result, merged) for result in results]


def _is_constant_true(condition: Value) -> bool:
    return condition.is_constant and bool(ops.int_of(condition, "the condition"))


def _translate_body(body: Subgraph, counter: Value, carried: Sequence[Operand]) -> list[Any]:
    """Translate one iteration. The counter and condition have the ranks that `body` declares."""
    ranks = [len(read_type(value.type).shape or ()) for value in body.graph.input[:2]]
    scalars = (counter, ops.constant(True))
    loop_state = [ops.reshape(scalar, [1] * rank) for scalar, rank in zip(scalars, ranks)]
    results = body(*loop_state, *carried)
    if len(results) <= len(carried):
        raise ShapeError(
            f"body has {len(results)} outputs, but needs a condition and {len(carried)} "
            "loop-carried values."
        )
    return results


def _try_unroll(body: Subgraph, count: int, carried: Sequence[Operand]) -> list[Any] | None:
    """Unroll the loop, so that sequence lengths stay static. Return None if it may exit early."""
    scan_outputs = []
    for iteration in range(count):
        should_continue, *results = _translate_body(body, ops.scalar(iteration, INT64), carried)
        if not _is_constant_true(should_continue):
            return None
        carried = results[: len(carried)]
        scan_outputs.append(results[len(carried) :])
    return [*carried, *(ops.stack(items) for items in zip(*scan_outputs))]


@converts("Loop")
def convert_loop(
    trip_count: Value | None = None,
    condition: Value | None = None,
    *initial: Operand,
    body: Subgraph,
) -> Sequence[Any]:
    condition = ops.reshape(condition, ()) if condition else ops.constant(True)
    has_scan_outputs = len(body.graph.output) > 1 + len(initial)
    count: Dim | None = None
    if trip_count and (
        has_scan_outputs or trip_count.is_constant or trip_count.symbolic_value is not None
    ):
        count, trip_count = ops.size_of(trip_count), None
    if isinstance(count, int):
        carries_containers = any(_get_structure(operand) is not None for operand in initial)
        should_unroll = (
            carries_containers
            and body.can_unroll
            and 0 < count <= _MAX_UNROLLED_ITERATIONS
            and _is_constant_true(condition)
        )
        if should_unroll and (results := _try_unroll(body, count, initial)) is not None:
            return results
        count = None if count >= _UNBOUNDED_TRIP_COUNT else count
    limit = trip_count and ops.reshape(trip_count, ())

    def build_iteration(counter: Value, *carried: Value) -> ops.LoopBodyResult:
        should_continue, *results = _translate_body(body, counter, carried)
        next_carried = [_to_matching_value(new, old) for new, old in zip(results, carried)]
        should_continue = should_continue & (counter + 1 < limit) if limit else should_continue
        return ops.LoopBodyResult(next_carried, results[len(carried) :], should_continue)

    condition = condition & (limit > 0) if limit else condition
    initial_values = [to_value(operand) for operand in initial]
    return ops.loop(build_iteration, initial_values, count=count, start=condition)


def _resolve_entries(name: str, entries: Ints, count: int) -> Ints:
    """Return an attribute with one entry per tensor, which defaults to zeros."""
    if entries:
        check_entry_count(name, entries, count)
    return entries or (0,) * count


def _split_scan_operands(
    operands: Sequence[Value], scan_input_count: int
) -> tuple[list[Value], list[Value]]:
    if not 0 < scan_input_count <= len(operands):
        raise ShapeError(
            f"num_scan_inputs is {scan_input_count}, but the node has {len(operands)} inputs."
        )
    return list(operands[:-scan_input_count]), list(operands[-scan_input_count:])


def _scan(
    body: Subgraph,
    states: Sequence[Value],
    inputs: Sequence[Value],
    reverse_flags: Ints,
    length: Value | None = None,
) -> Sequence[Value]:
    """Scan over axis 0. After `length` steps, the states are frozen and the outputs are zero."""
    count = inputs[0].shape[0]
    for other in inputs[1:]:
        count = ops.unify_dims(count, other.shape[0], "the scanned inputs differ in length")
    last_index = (length or ops.scalar(count, INT64)) - 1

    def build_iteration(counter: Value, *old_states: Value) -> ops.LoopBodyResult:
        time = ops.minimum(counter, last_index) if length else counter
        items = [
            ops.gather(x, last_index - time if is_reversed else time)
            for x, is_reversed in zip(inputs, reverse_flags)
        ]
        results = body(*old_states, *items)
        new_states, scan_outputs = results[: len(old_states)], results[len(old_states) :]
        if length:
            new_states = [
                ops.select(counter < length, new, old) for new, old in zip(new_states, old_states)
            ]
            scan_outputs = [ops.select(counter < length, item, 0) for item in scan_outputs]
        return ops.LoopBodyResult(new_states, scan_outputs)

    return ops.loop(build_iteration, states, count=count)


@converts("Scan")
def convert_scan_8(
    lengths: Value | None,
    *operands: Value,
    body: Subgraph,
    num_scan_inputs: int,
    directions: Ints = (),
) -> Sequence[Value]:
    """In opset 8 every tensor has a leading batch axis, which `body` does not see."""
    _, inputs = _split_scan_operands(operands, num_scan_inputs)
    reverse_flags = _resolve_entries("directions", directions, len(inputs))
    batch = operands[0].shape[0]
    for other in (*operands[1:], *filter(None, [lengths])):
        batch = ops.unify_dims(batch, other.shape[0], "the inputs differ in their batch dimension")
    if lengths:
        check_sequence_lengths(lengths, operands[-1].shape[1])

    def scan_batch_entry(index: Value) -> ops.LoopBodyResult:
        entry_operands = [ops.gather(x, index) for x in operands]
        states, entry_inputs = _split_scan_operands(entry_operands, num_scan_inputs)
        length = lengths and ops.gather(lengths, index)
        return ops.LoopBodyResult([], _scan(body, states, entry_inputs, reverse_flags, length))

    return ops.loop(scan_batch_entry, [], count=batch)


@converts("Scan", since=9)
def convert_scan(
    *operands: Value,
    body: Subgraph,
    num_scan_inputs: int,
    scan_input_axes: Ints = (),
    scan_input_directions: Ints = (),
    scan_output_axes: Ints = (),
    scan_output_directions: Ints = (),
) -> list[Value]:
    states, inputs = _split_scan_operands(operands, num_scan_inputs)
    axes = _resolve_entries("scan_input_axes", scan_input_axes, len(inputs))
    inputs = [ops.move_axis(x, axis, 0) for x, axis in zip(inputs, axes)]
    reverse_flags = _resolve_entries("scan_input_directions", scan_input_directions, len(inputs))
    results = list(_scan(body, states, inputs, reverse_flags))
    scan_outputs = results[len(states) :]
    count = len(scan_outputs)
    output_axes = _resolve_entries("scan_output_axes", scan_output_axes, count)
    directions = _resolve_entries("scan_output_directions", scan_output_directions, count)
    scan_outputs = [
        ops.move_axis(ops.reverse(x, 0) if is_reversed else x, 0, axis)
        for x, axis, is_reversed in zip(scan_outputs, output_axes, directions)
    ]
    return results[: len(states)] + scan_outputs
