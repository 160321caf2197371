"""Loop-carried dimensions that reach a fixed point after one iteration, as in a broadcast."""

from collections.abc import Sequence

from bridge.common import dims, ops
from bridge.common.dims import Dim, Substitution, collect_symbols
from bridge.common.ir.graph import Value


def resolve_loop_dims(results: Sequence[Value]) -> Sequence[Value]:
    """Replace a loop's new symbols with expressions, if only iteration 0 changes a dimension."""
    node = results[0].node if results else None
    if node is None or not node.defines or not isinstance(loop := node.op, ops.Loop):
        return results
    body = loop.body
    varying_dims = [
        (parameter_dim, initial_dim, next_dim)
        for parameter, initial, result in zip(
            body.parameters[1:], node.operands[1:], body.results[1:]
        )
        for parameter_dim, initial_dim, next_dim in zip(
            parameter.shape, initial.shape, result.shape
        )
        if parameter_dim != initial_dim
    ]
    initial_values = Substitution(
        {parameter_dim: initial_dim for parameter_dim, initial_dim, _ in varying_dims}
    )
    fixed_point = Substitution(
        {parameter_dim: initial_values(next_dim) for parameter_dim, _, next_dim in varying_dims}
    )
    if not varying_dims or any(
        fixed_point(next_dim) != fixed_point(parameter_dim)
        for parameter_dim, _, next_dim in varying_dims
    ):
        return results

    def resolve_dim(body_dim: Dim, dim: Dim, *, is_final: bool) -> Dim:
        """Return the expression for result dimension `dim`, which is `body_dim` in the body."""
        initial_dim, final_dim = initial_values(body_dim), fixed_point(body_dim)
        if not body.local_symbols.isdisjoint(collect_symbols([initial_dim, final_dim])):
            return dim
        if initial_dim == final_dim:
            return initial_dim
        if is_final and loop.runs_out and loop.count is not None:
            return dims.where(dims.minimum(loop.count, 1), final_dim, initial_dim)
        return dim

    shapes = [
        [resolve_dim(*pair, is_final=True) for pair in zip(parameter.shape, result.shape)]
        for parameter, result in zip(body.parameters[1:], results)
    ] + [
        [
            stack.shape[0],
            *(resolve_dim(*p, is_final=False) for p in zip(item.shape, stack.shape[1:])),
        ]
        for item, stack in zip(body.results[1 + loop.carried :], results[loop.carried :])
    ]
    return [ops.reshape(result, shape) for result, shape in zip(results, shapes)]
