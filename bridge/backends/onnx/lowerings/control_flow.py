"""Branches and loops."""

from bridge.backends.onnx.checks import TOKEN_TYPE
from bridge.backends.onnx.emitter import OnnxEmitter, Result
from bridge.backends.onnx.lowering_table import lowers
from bridge.backends.onnx.lowerings.shape import emit_dynamic_reshape
from bridge.backends.onnx.records import Tensor
from bridge.common import ops
from bridge.common.dims import Dim, collect_symbols, is_proven_le
from bridge.common.ir.graph import Graph, Value
from bridge.common.ir.types import is_static


@lowers(ops.If)
def lower_if(
    emitter: OnnxEmitter, condition: Value, *, then: Graph, otherwise: Graph
) -> list[Tensor]:
    token_index = len(then.results) if _has_checks(then) or _has_checks(otherwise) else None
    ordered_condition = emitter.checks.guard_condition(condition)
    then_region, else_region = (
        emitter.lower_region(then, token_index),
        emitter.lower_region(otherwise, token_index),
    )
    outputs = list(
        emitter.emit_unshared(
            len(then_region.outputs),
            "If",
            ordered_condition,
            then_branch=then_region,
            else_branch=else_region,
        )
    )
    if token_index is not None:
        emitter.checks.join_region(outputs.pop())
    return outputs


def _has_checks(region: Graph) -> bool:
    return any(node.op.asserts for node in region.nodes)


@lowers(ops.Loop)
def lower_loop(
    emitter: OnnxEmitter,
    start: Value,
    *initial: Value,
    count: Dim | None,
    runs_out: bool,
    body: Graph,
) -> list[Tensor]:
    trip_count = None if count is None else emitter.dimensions.emit_scalar(count)
    operands: list[Result | None] = [trip_count, emitter.checks.guard_condition(start), *initial]
    has_checks = _has_checks(body)
    region = emitter.lower_region(body, 1 + len(initial) if has_checks else None)
    counter, *carried = region.inputs
    if has_checks:  # the token is one more carried value
        carried.append(Tensor(TOKEN_TYPE))
        operands.append(emitter.emit_dims([0]))
    region.inputs = [counter, Tensor(start.type), *carried]
    outputs = list(emitter.emit_unshared(len(region.outputs) - 1, "Loop", *operands, body=region))
    if has_checks:
        emitter.checks.join_region(outputs.pop(len(initial)))
    if runs_out and count is not None and is_proven_le(1, count):
        return outputs
    # After zero iterations, ONNX Runtime gives a scan output only its static dimensions.
    for index, scan_value in list(enumerate(body.results[1:]))[len(initial) :]:
        if not is_static(scan_value.shape):
            item_dims = [
                emitter.dimensions(dim)
                if body.local_symbols.isdisjoint(collect_symbols([dim]))
                else emitter.dimensions.emit_axis_dim(outputs[index], axis)
                for axis, dim in enumerate(scan_value.shape, 1)
            ]
            shape = emitter.emit(
                "Concat", emitter.dimensions.emit_axis_dim(outputs[index], 0), *item_dims, axis=0
            )
            outputs[index] = emit_dynamic_reshape(emitter, outputs[index], shape)
    return outputs
