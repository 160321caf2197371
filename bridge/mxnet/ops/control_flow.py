"""Loops and conditionals.

The `subgraph_bindings` trait gives, for each subgraph, the operand index of each variable. A
converter receives its subgraphs first, each as a function of the node's operand list.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from bridge.common import ops
from bridge.common.errors import ShapeError
from bridge.common.ir.dtypes import BOOL
from bridge.common.ir.graph import Value
from bridge.mxnet.ops.conventions import expand_scalar
from bridge.mxnet.ops.validation import require_min_rank
from bridge.mxnet.reader.attributes import Ints
from bridge.mxnet.registry import converts
from bridge.mxnet.shape_semantics import has_numpy_semantics

type Body = Callable[[Sequence[Value]], list[Value]]


def _make_binding_getter(*names: str) -> Callable[[Mapping[str, Any]], list[Ints]]:
    return lambda keywords: [keywords[name] for name in names]


def _get_foreach_bindings(keywords: Mapping[str, Any]) -> list[Ints]:
    """`_foreach` stores the inverse mapping: the variable index of each operand."""
    indices = keywords["in_data_locs"] + keywords["in_state_locs"] + keywords["remain_locs"]
    operands = {index: operand for operand, index in enumerate(indices)}
    return [tuple(operands.get(index, -1) for index in range(len(indices)))]


def _replace_operands(
    operands: Sequence[Value], indices: Iterable[int], values: Sequence[Value]
) -> list[Value]:
    replacements = dict(zip(indices, values, strict=True))
    return [replacements.get(index, operand) for index, operand in enumerate(operands)]


def _unify_states(values: Sequence[Value], previous_states: Sequence[Value]) -> list[Value]:
    """Loop states are shape-invariant, which also determines their unknown dimensions."""
    for value, previous in zip(values, previous_states, strict=True):
        ops.unify_shapes(value.shape, previous.shape, "a loop state before and after an iteration")
    return [ops.reshape(value, previous.shape) for value, previous in zip(values, previous_states)]


def _evaluate_condition(condition: Body, operands: Sequence[Value]) -> Value:
    (value,) = condition(operands)
    return ops.cast(value, BOOL)


def _check_result_count(results: Sequence[Value], count: int) -> Sequence[Value]:
    if len(results) != count:
        raise ShapeError(
            f"num_outputs={count}, but there are {len(results)} results; export the model again."
        )
    return results


@converts("_foreach", subgraph_bindings=_get_foreach_bindings)
def convert_foreach(
    body: Body,
    *operands: Value,
    num_outputs: int,
    num_out_data: int,
    in_data_locs: Ints,
    in_state_locs: Ints,
    remain_locs: Ints,
) -> Sequence[Value]:
    """Return the stacked per-iteration outputs, then the final states."""
    data = [require_min_rank(x, 1) for x in operands[: len(in_data_locs)]]
    initial = operands[len(data) :][: len(in_state_locs)]
    trip_count = data[0].shape[0]
    for other in data[1:]:
        trip_count = ops.unify_dims(
            trip_count, other.shape[0], "the data inputs differ in dimension 0"
        )
    ops.assume_size(1, "<=", trip_count, "after zero steps, MXNet leaves the states uninitialized")

    def run_iteration(counter: Value, *states: Value) -> ops.LoopBodyResult:
        items = [ops.gather(x, counter) for x in data]
        items = items if has_numpy_semantics() else list(map(expand_scalar, items))
        results = body([*items, *states, *operands[len(data) + len(states) :]])
        return ops.LoopBodyResult(
            _unify_states(results[num_out_data:], states), results[:num_out_data]
        )

    results = ops.loop(run_iteration, initial, count=trip_count)
    return _check_result_count([*results[len(initial) :], *results[: len(initial)]], num_outputs)


@converts(
    "_while_loop", subgraph_bindings=_make_binding_getter("cond_input_locs", "func_input_locs")
)
def convert_while_loop(
    condition: Body,
    body: Body,
    *operands: Value,
    num_outputs: int,
    num_out_data: int,
    max_iterations: int,
    cond_input_locs: Ints,
    func_input_locs: Ints,
    func_var_locs: Ints,
) -> Sequence[Value]:
    """Stacked outputs have `max_iterations` items. MXNet leaves the unused ones undefined."""
    indices = [func_input_locs[index] for index in func_var_locs]

    def run_iteration(counter: Value, *states: Value) -> ops.LoopBodyResult:
        results = body(_replace_operands(operands, indices, states))
        next_states = _unify_states(results[num_out_data:], states)
        should_continue = _evaluate_condition(
            condition, _replace_operands(operands, indices, next_states)
        )
        return ops.LoopBodyResult(next_states, results[:num_out_data], should_continue)

    initial = [operands[index] for index in indices]
    results = ops.loop(
        run_iteration, initial, count=max_iterations, start=_evaluate_condition(condition, operands)
    )
    stacks = [_pad_stack(stack, max_iterations) for stack in results[len(indices) :]]
    return _check_result_count([*stacks, *results[: len(indices)]], num_outputs)


def _pad_stack(stack: Value, count: int) -> Value:
    return ops.pad(stack, [(0, count - stack.shape[0]), *[(0, 0)] * (stack.rank - 1)])


@converts(
    "_cond",
    subgraph_bindings=_make_binding_getter("cond_input_locs", "then_input_locs", "else_input_locs"),
)
def convert_cond(
    condition: Body,
    then_branch: Body,
    else_branch: Body,
    *operands: Value,
    num_outputs: int,
    cond_input_locs: Ints,
    then_input_locs: Ints,
    else_input_locs: Ints,
) -> Sequence[Value]:
    predicate = _evaluate_condition(condition, operands)
    return _check_result_count(
        ops.cond(predicate, lambda: then_branch(operands), lambda: else_branch(operands)),
        num_outputs,
    )
