"""Emits conditionals whose results may be tensors, tensor lists or `POISON`."""

from collections.abc import Callable
from typing import Any

from bridge.common import ops
from bridge.common.dims import Shape, collect_symbols
from bridge.common.errors import ShapeError
from bridge.common.ir.builder import Builder, emit_all, get_builder
from bridge.common.ir.dtypes import BOOL, INT64
from bridge.common.ir.graph import Value
from bridge.tf.translator.driver import POISON, to_tensor
from bridge.tf.translator.tensor_lists import EMPTY_OPTIONAL, StackedList, TensorList

type BranchResults = dict[int, Any]


def to_predicate(x: Value) -> Value:
    """Convert a condition to a boolean scalar: a scalar is true unless 0, a tensor unless empty."""
    return ops.cast(ops.scalar(x.size, INT64) if x.rank else x, BOOL)


def has_local_symbols(shape: Shape, builder: Builder) -> bool:
    """Whether `shape` has a symbol that is defined inside the region of `builder`."""
    local_symbols = [
        *builder.defines,
        *(symbol for node in builder.nodes for symbol in node.defines),
    ]
    return not collect_symbols(shape).isdisjoint(local_symbols)


def emit_conditional(condition: Value, *branches: Callable[[], BranchResults]) -> BranchResults:
    """Like `ops.cond`, for results of any kind. A result common to both branches bypasses it."""
    if condition.is_constant:
        return branches[not ops.constant_of(condition, "a condition")]()
    builders, branch_results = [Builder(get_builder()) for _ in branches], []
    for builder, branch, is_then in zip(builders, branches, (True, False)):
        with builder:  # AutoGraph writes `and` and `or` as branches that return their condition
            branch_results.append(
                {k: ops.constant(is_then) if x is condition else x for k, x in branch().items()}
            )
    then_results, else_results = branch_results
    results = {
        key: x if _is_same_value(x, else_results[key]) else POISON
        for key, x in then_results.items()
    }
    differing_keys = [
        k
        for k in then_results
        if results[k] is POISON and all(s[k] is not POISON for s in branch_results)
    ]
    regions = []
    for index, builder in enumerate(builders):
        current, other = branch_results[index], branch_results[1 - index]
        with builder:
            values = [
                _to_branch_result(current[key], other[key], builders[1 - index])
                for key in differing_keys
            ]
            regions.append(builder.finish(values))
    if differing_keys or any(region.nodes for region in regions):
        outputs = emit_all(ops.If(then=regions[0], otherwise=regions[1]), condition)
        for key, value in zip(differing_keys, outputs):
            results[key] = (
                StackedList(value) if isinstance(then_results[key], TensorList) else value
            )
    return results


def _is_same_value(a: Any, b: Any) -> bool:
    if a is not b and all(type(x) is Value and x.weight and x.type == (BOOL, ()) for x in (a, b)):
        return ops.int_of(a, "a flag") == ops.int_of(b, "a flag")
    return a is b


def _to_branch_result(result: Any, counterpart: Any, other_builder: Builder) -> Value:
    """Convert a result to a tensor. An empty list takes its element shape from the other branch."""
    if not isinstance(result, TensorList):
        return to_tensor(result)
    if not isinstance(counterpart, TensorList):
        raise ShapeError(
            "one branch of a conditional returns a tensor list, and the other a tensor."
        )
    if result is EMPTY_OPTIONAL and isinstance(counterpart, StackedList):
        element_dims = (
            0 if has_local_symbols((dim,), other_builder) else dim
            for dim in counterpart.element_shape
        )
        return ops.full((0, *element_dims), 0, counterpart.rows.dtype)
    shape = None if counterpart is EMPTY_OPTIONAL else counterpart.element_shape
    return result.stacked(
        None if shape is None or has_local_symbols(shape, other_builder) else shape
    )
