"""Data dependencies that make a graph wait for its checks, and keep optimisers from removing them.

A barrier is a node that returns its operand unchanged, but also reads the token of `checks.py`.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from bridge.backends.onnx.lowering_table import STANDARD
from bridge.backends.onnx.records import Operation, Region, Tensor, to_real_type
from bridge.common.dims import Symbol, collect_symbols
from bridge.common.ir import dtypes
from bridge.common.ir.types import TensorType

if TYPE_CHECKING:
    from bridge.backends.onnx.emitter import OnnxEmitter

_SHAPE_OPERANDS = {"Range": 1, "Expand": 1, "Tile": 1, "Pad": 1, "OneHot": 1, "Resize": 3}
_RESHAPE_OPS = frozenset({"Reshape", "Squeeze", "Unsqueeze"})


def order_after_checks(
    emitter: OnnxEmitter, inputs: Sequence[Tensor], outputs: Sequence[Tensor], token: Tensor
) -> Region:
    """Build the main graph: the checks with their ancestors, then barriers, then the rest."""
    operations = emitter.take_operations()
    check_operations = Region(inputs, operations, [token]).operations
    check_ids = set(map(id, check_operations))
    remaining = Region(inputs, operations, outputs).operations
    remaining = [operation for operation in remaining if id(operation) not in check_ids]

    # These tensors are inputs or have a consumer among the checks, so no fusion spans them.
    frontier = set(inputs)
    for operation in check_operations:
        if _has_data_dependency(operation, frontier):
            frontier.update(operation.outputs)
    check_operations = _guard_allocations(emitter, check_operations, frontier)
    input_symbols = frozenset(emitter.graph.defines)
    barriers: dict[tuple[Tensor, bool], Tensor] = {}

    def guard_operand(tensor: Tensor | None, consumer: Operation) -> Tensor | None:
        if tensor is None or tensor not in frontier or type(tensor.type) is not TensorType:
            return tensor
        # ONNX Runtime merges adjacent reshapes with a static result, and deletes their operands.
        may_merge = not _is_dynamic(tensor, input_symbols) or (
            consumer.op_type in _RESHAPE_OPS and not _is_dynamic(consumer.outputs[0], input_symbols)
        )
        if (tensor, may_merge) not in barriers:
            barriers[tensor, may_merge] = _emit_barrier(emitter, tensor, token, copy=may_merge)
        return barriers[tensor, may_merge]

    ordered = [
        operation._replace(inputs=tuple(guard_operand(t, operation) for t in operation.inputs))
        if operation.op_type != "Shape"
        else operation
        for operation in remaining
    ]
    ordered[:0] = check_operations + emitter.take_operations()

    dependents = {token}
    for operation in ordered:
        if _has_data_dependency(operation, dependents):
            dependents.update(operation.outputs)
    outputs = list(outputs)
    candidates = [index for index, tensor in enumerate(outputs) if tensor not in inputs]
    if candidates and dependents.isdisjoint(outputs):
        outputs[candidates[0]] = _emit_barrier(emitter, outputs[candidates[0]], token, copy=True)
    return Region(inputs, ordered + emitter.take_operations(), outputs, roots=[token])


def _guard_allocations(
    emitter: OnnxEmitter, operations: Sequence[Operation], data: set[Tensor]
) -> list[Operation]:
    """Make allocations whose shape depends on `data` follow earlier checks, which may bound it."""
    ordered: list[Operation] = []
    token = None
    for operation in operations:
        index = _SHAPE_OPERANDS.get(operation.op_type, len(operation.inputs))
        if token and index < len(operation.inputs) and operation.inputs[index] in data:
            inputs = list(operation.inputs)
            zero, limit = token, inputs[index]
            if operation.op_type in ("Range", "OneHot"):  # whose operand is a scalar
                (zero,) = emitter.emit_unshared(1, "Squeeze", token)
                if operation.op_type == "Range" and (start := inputs[0]) and start.constant:
                    (zero,) = emitter.emit_unshared(
                        1, "Cast", zero, to=emitter.get_dtype_code(start.constant.dtype)
                    )
            inputs[index] = emitter.emit_unshared(1, "Add", limit, zero)[0]
            ordered += [*emitter.take_operations(), operation._replace(inputs=tuple(inputs))]
        else:
            ordered.append(operation)
        token = operation.outputs[0] if operation.name else token
    return ordered


def _has_data_dependency(operation: Operation, tensors: set[Tensor]) -> bool:
    """A `Shape` does not count, since optimisers replace it by a constant where they can."""
    return operation.op_type != "Shape" and not tensors.isdisjoint(operation.inputs)


def _is_dynamic(tensor: Tensor, input_symbols: frozenset[Symbol]) -> bool:
    """Whether no shape inference can find a static shape for `tensor`."""
    if type(tensor.type) is not TensorType:
        return False
    return not input_symbols.isdisjoint(collect_symbols(tensor.type.shape))


def _emit_barrier(emitter: OnnxEmitter, tensor: Tensor, token: Tensor, *, copy: bool) -> Tensor:
    """A `Reshape` in which 0 keeps a dimension shares its buffer. The other forms copy."""
    assert tensor.type is not None
    real_type = to_real_type(tensor.type) if type(tensor.type) is TensorType else None
    if real_type and real_type.rank and not copy:
        zeros = (
            token
            if real_type.rank == 1
            else emitter.emit("Expand", token, emitter.emit_dims([real_type.rank]))
        )
        barrier = emitter.emit_unshared(1, "Reshape", tensor, zeros)[0]
    elif real_type and dtypes.get_dtype_name(real_type.dtype) in STANDARD:
        barrier = emitter.emit_unshared(
            1, "Expand", tensor, emitter.emit("Add", token, emitter.emit_dims([1]))
        )[0]
        if not real_type.rank:
            barrier = emitter.emit_unshared(1, "Squeeze", barrier, emitter.emit_dims([0]))[0]
    else:  # Expand has no kernel for this type
        condition = emitter.emit("Cast", token, to=emitter.get_dtype_code(dtypes.BOOL))
        pending = emitter.take_operations()
        branches = {}
        for name in ("then_branch", "else_branch"):
            result = emitter.copy_tensor(tensor, tensor.type)
            result.type = tensor.type
            branches[name] = Region([], emitter.take_operations(), [result])
        emitter.operations = pending
        barrier = emitter.emit_unshared(1, "If", condition, **branches)[0]
    barrier.type = tensor.type
    return barrier
