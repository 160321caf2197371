"""If, Case and While, and the TF1 operators that `graph.v1_control_flow` leaves behind."""

from functools import partial
from typing import Any

from bridge.common import ops
from bridge.common.ir.dtypes import INT32
from bridge.common.ir.graph import Value
from bridge.tf.graph.nodes import (
    ENTERS,
    EXITS,
    MERGES,
    NEXT_ITERATIONS,
    PASS_THROUGH,
    SWITCHES,
    Branch,
    SourceNode,
    find_origin,
)
from bridge.tf.graph.v1_control_flow import get_branch_marker
from bridge.tf.reader.function_library import CASES, IFS, WHILES
from bridge.tf.registry import converts
from bridge.tf.translator.branches import BranchResults, emit_conditional, to_predicate
from bridge.tf.translator.driver import POISON, Translator, to_tensor
from bridge.tf.translator.loops import translate_loop

_ASSERTION_OPS = PASS_THROUGH | {"Assert", "Const", "NoOp"}


@converts(*IFS, in_context=True)
def convert_if(
    context: Translator,
    node: SourceNode,
    selector: Any,
    *,
    then_branch: str = "",
    else_branch: str = "",
    Tcond: Any = None,
    Tout: Any = (),
    output_shapes: Any = (),
) -> Any:
    control_flow = node.control_flow
    assert isinstance(control_flow, Branch)
    if selector is POISON or control_flow.is_indexed:
        return convert_case(context, node, selector)
    condition = to_predicate(to_tensor(selector))
    run_else, run_then = (partial(context.run, subgraph) for subgraph in control_flow.subgraphs)
    if condition.is_constant or context.assertion_guard or not _has_only_assertions(control_flow):
        return emit_conditional(condition, run_then, run_else)
    # An assertion's guard needs no conditional, which some targets would reject.
    for branch, context.assertion_guard in (
        (run_then, ~condition),
        (run_else, condition),
    ):
        results = branch()
    context.assertion_guard = None
    return results


@converts(*CASES, in_context=True)
def convert_case(
    context: Translator,
    node: SourceNode,
    selector: Any,
    *,
    branches: tuple[str, ...] = (),
    Tout: Any = (),
    output_shapes: Any = (),
) -> Any:
    if selector is POISON:
        return POISON
    assert node.control_flow
    subgraphs = node.control_flow.subgraphs
    index = _clamp_branch_index(ops.reshape(to_tensor(selector), ()), len(subgraphs))

    def emit_dispatch(first: int, end: int) -> BranchResults:
        if end - first == 1:
            return context.run(subgraphs[first])
        middle = (first + end) // 2
        return emit_conditional(
            index < middle,
            partial(emit_dispatch, first, middle),
            partial(emit_dispatch, middle, end),
        )

    return emit_dispatch(0, len(subgraphs))


def _has_only_assertions(control_flow: Branch) -> bool:
    first, second = (
        [find_origin(edge) for edge in subgraph.results.values()]
        for subgraph in control_flow.subgraphs
    )
    return first == second and all(node.op in _ASSERTION_OPS for node in control_flow.walk())


@converts(*WHILES, in_context=True)
def convert_while(
    context: Translator,
    node: SourceNode,
    *initial: Any,
    cond: str = "",
    body: str = "",
    output_shapes: Any = (),
    parallel_iterations: int = 10,
) -> Any:
    return translate_loop(context, node)


@converts("Identity", "RefIdentity", "IdentityN", "LoopCond", in_context=True)
@converts(*NEXT_ITERATIONS, *EXITS, in_context=True)
@converts(*MERGES, in_context=True, outputs=("output", "value_index"))
def convert_pass_through(context: Translator, node: SourceNode, *operands: Any) -> Any:
    """After control-flow recovery, a Merge or Exit forwards one result of its branch or loop."""
    return operands


@converts(*ENTERS, in_context=True)
def convert_enter(
    context: Translator,
    node: SourceNode,
    x: Any,
    *,
    frame_name: str,
    is_constant: bool = False,
    parallel_iterations: int = 10,
) -> Any:
    return (x,)


@converts(*SWITCHES - {"_SwitchN"}, in_context=True, outputs=("output_false", "output_true"))
@converts("_SwitchN", in_context=True)
def convert_switch(
    context: Translator, node: SourceNode, x: Any, selector: Any, *, num_outs: int = 2
) -> Any:
    """One output of a Switch. As in TensorFlow, using the untaken output is an error."""
    if get_branch_marker(node) not in context.active_branches:
        if selector is POISON:
            return POISON
        index = _clamp_branch_index(ops.cast(to_tensor(selector), INT32), num_outs)
        ops.assert_(ops.eq(index, node.port), "an output lies in a branch that is not taken.")
    return (x,)


def _clamp_branch_index(selector: Value, count: int) -> Value:
    """An index out of range selects the last branch."""
    return ops.select((selector >= 0) & (selector < count), selector, count - 1)
