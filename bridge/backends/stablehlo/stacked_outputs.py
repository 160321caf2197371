"""Rewriting the stacked outputs of a loop, which StableHLO lacks, as loop-carried buffers."""

from collections.abc import Sequence
from typing import Any

from bridge.backends.stablehlo.runtime.diagnostics import NeedsStaticSizesError
from bridge.common import dims, ops
from bridge.common.dims import Dim, collect_symbols
from bridge.common.ir.builder import emit_all
from bridge.common.ir.dtypes import INT64
from bridge.common.ir.graph import Value
from bridge.common.passes.rebuilder import Rebuilder


def carry_stacked_outputs(
    rebuilder: Rebuilder, start: Value, *initial: Value, **attributes: Any
) -> Sequence[Value]:
    """Emit a loop that carries each stacked output as a buffer, and writes one row per step."""
    op = ops.Loop(**attributes)
    items, local_symbols = op.body.results[1 + op.carried :], op.body.local_symbols
    inner_dims = {
        dim: None for x in items for dim in x.shape if local_symbols & collect_symbols([dim])
    }
    count, measured_dims = _measure_loop(rebuilder, op, start, initial, [*inner_dims])
    shapes = [
        tuple(
            measured_dims[dim] if dim in measured_dims else rebuilder.substitution(dim)
            for dim in item.shape
        )
        for item in items
    ]

    def run_step(counter: Value, *state: Value) -> ops.LoopBodyResult:
        results = rebuilder.inline(op.body, [counter, *state[: op.carried]])[1:]
        for dim, first_dim in measured_dims.items():
            item_dim = rebuilder.substitution(dim)
            message = "the items that a loop stacks differ in shape"
            emit_all(ops.AssertSize(left=item_dim, relation="==", right=first_dim, message=message))
        stacks = [
            ops.update_slice(
                stack, ops.reshape(item, (1, *shape)), [ops.size_of(counter), *[0] * item.rank]
            )
            for stack, item, shape in zip(state[op.carried :], results[op.carried :], shapes)
        ]
        return ops.LoopBodyResult([*results[: op.carried], *stacks])

    buffers = [ops.full((count, *shape), 0, item.dtype) for item, shape in zip(items, shapes)]
    initial_state = [*initial, *buffers]
    return initial_state if count == 0 else ops.loop(run_step, initial_state, count=count)


def _measure_loop(
    rebuilder: Rebuilder,
    op: ops.Loop,
    start: Value,
    initial: Sequence[Value],
    inner_dims: Sequence[Dim],
) -> tuple[Dim, dict[Dim, Dim]]:
    """Return the trip count, and the values of the dimensions that the body defines.

    A preliminary loop measures them, since `op.count` may be far too large to allocate.
    """
    trip_count = op.count if op.runs_out else None
    if trip_count is not None and not inner_dims:
        return trip_count, {}
    if op.random:
        raise NeedsStaticSizesError(
            "a loop with random operators has a data-dependent scan length, which one StableHLO "
            "program cannot express. Use the xla, numpy or onnxruntime back end."
        )

    def run_step(counter: Value, *state: Value) -> ops.LoopBodyResult:
        condition, *results = rebuilder.inline(op.body, [counter, *state[: op.carried]])
        measurements = [
            counter + 1,
            *(ops.scalar(rebuilder.substitution(dim), INT64) for dim in inner_dims),
        ]
        return ops.LoopBodyResult([*results[: op.carried], *measurements], condition=condition)

    zeros = [ops.scalar(0, INT64)] * (1 + len(inner_dims))
    max_count = op.count if trip_count is None else dims.minimum(trip_count, 1)
    final_state = ops.loop(run_step, [*initial, *zeros], count=max_count, start=start)[op.carried :]
    step_count, *measured_dims = (dims.maximum(ops.size_of(final), 0) for final in final_state)
    step_count = step_count if op.count is None else dims.minimum(step_count, op.count)
    return step_count if trip_count is None else trip_count, dict(zip(inner_dims, measured_dims))
