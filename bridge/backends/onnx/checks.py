"""Assertions as ONNX nodes.

ONNX has no assertion, but a `Gather` fails on an index out of range, and the error quotes the
node's name. A check gathers from a token, the int64 vector [0], at an index that is 0 if the check
holds and positive otherwise. Its result is the token of the next check, so checks run in order.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING

from bridge.backends.onnx.records import Tensor
from bridge.common import ops
from bridge.common.dims import collect_symbols
from bridge.common.errors import escape_text
from bridge.common.ir import dtypes
from bridge.common.ir.dtypes import BOOL, FLOAT32, INT32, INT64, UINT8
from bridge.common.ir.graph import Module, Node, Value
from bridge.common.ir.op import Op
from bridge.common.ir.types import TensorType, format_shape
from bridge.common.ops.check_names import ASSERT_PREFIX, ASSUME_PREFIX
from bridge.common.passes.assertions import SharedDim, collect_entry_checks, collect_shared_dims

if TYPE_CHECKING:
    from bridge.backends.onnx.emitter import OnnxEmitter

TOKEN_TYPE = TensorType(INT64, (1,))


class CheckEmitter:
    """Emits the checks of one graph or region. `token` is None until the first check."""

    def __init__(self, emitter: OnnxEmitter) -> None:
        self._emitter = emitter
        self.token: Tensor | None = None

    def get_token(self) -> Tensor:
        return self.token or self._emitter.emit_dims([0])

    def emit_check(self, index: Tensor, name: str, op_type: str = "Gather") -> None:
        self.token = self._emitter.emit_named(escape_text(name), op_type, self.get_token(), index)

    def emit_assertion(self, op: Op, *operands: Value) -> None:
        if isinstance(op, ops.AssertSize):
            index = self._compare_dims(op)
            message = f"{op.message} (requires {op.left} {op.relation} {op.right})."
        else:
            index, message = self._count_violations(*operands), vars(op)["message"]
        is_assumption = isinstance(op, ops.Assume | ops.AssumeSize)
        self.emit_check(index, (ASSUME_PREFIX if is_assumption else ASSERT_PREFIX) + message)

    def join_region(self, region_token: Tensor) -> None:
        """Continue the chain after a loop or a branch that contains checks."""
        self.emit_check(region_token, f"{ASSERT_PREFIX}a check in a loop or a branch.")

    def guard_condition(self, condition: Value) -> Tensor:
        """Make a loop or branch depend on earlier checks, which may bound its run time."""
        emitter = self._emitter
        if self.token is None:
            return emitter.get_tensor(condition)
        false = emitter.emit(
            "Cast", emitter.emit("Squeeze", self.token), to=emitter.get_dtype_code(BOOL)
        )
        return emitter.emit("Xor", condition, false)

    def emit_input_checks(self, module: Module, *, checks: bool) -> list[Node]:
        """Check the shapes of the inputs, and return the assertion nodes that this covers."""
        for name, value in module.inputs.items() if checks else ():
            if value.type == TensorType(value.dtype, ()) and not dtypes.is_complex(value.dtype):
                self._check_scalar_rank(name, value)
        self._check_shared_dims(module, collect_shared_dims(module, checks=checks))
        input_types = [value.type for value in module.graph.parameters]
        input_symbols = collect_symbols(
            item.shape for item in input_types if isinstance(item, TensorType)
        )
        nodes = [node for node in collect_entry_checks(module) if node.op.symbols <= input_symbols]
        for node in nodes:
            self.emit_assertion(node.op)
        return nodes

    def _check_scalar_rank(self, name: str, value: Value) -> None:
        """ONNX Runtime accepts any rank for a scalar, but folds its `Shape` to the declared one."""
        emitter, zero = self._emitter, self._emitter.emit_dims([0])
        element = emitter.get_tensor(value)
        if dtypes.is_narrow(value.dtype):
            element = emitter.emit("Cast", element, to=emitter.get_dtype_code(FLOAT32))
        vector = emitter.emit(
            "Unsqueeze", emitter.emit("Cast", element, to=emitter.get_dtype_code(INT64)), zero
        )
        message = f"{ASSERT_PREFIX}input {name!r} must have rank 0."
        self.emit_check(emitter.emit("Mul", vector, zero), message, "GatherElements")

    def _check_shared_dims(self, module: Module, shared_dims: Sequence[SharedDim]) -> None:
        emitter, inputs, names = self._emitter, module.graph.parameters, module.input_names
        groups = defaultdict[tuple[int, int, bool], list[SharedDim]](list)
        for shared in shared_dims:
            is_assumed = shared.symbol.name in module.assumed_dims
            groups[shared.first_axis[0], shared.other_axis[0], is_assumed].append(shared)
        for (first, other, is_assumed), group in groups.items():
            prefix = ASSUME_PREFIX if is_assumed else ASSERT_PREFIX
            shape = inputs[first].shape
            dynamic_count = sum(not isinstance(dim, int) for dim in shape)
            same_type = inputs[other].shape == shape and not any(
                dtypes.is_complex(inputs[index].dtype) for index in (first, other)
            )
            if same_type and len(group) == dynamic_count:
                shapes = [emitter.emit("Shape", inputs[index]) for index in (first, other)]
                self.emit_check(
                    emitter.emit("ReduceL1", emitter.emit("Sub", *shapes)),
                    f"{prefix}inputs {names[first]!r} and {names[other]!r} must have the same "
                    f"shape {format_shape(shape)}.",
                )
                continue
            for symbol, (_, first_axis), (_, other_axis) in group:
                left = emitter.dimensions.emit_axis_dim(
                    emitter.get_tensor(inputs[first]), first_axis
                )
                right = emitter.dimensions.emit_axis_dim(
                    emitter.get_tensor(inputs[other]), other_axis
                )
                self.emit_check(
                    emitter.emit("Abs", emitter.emit("Sub", left, right)),
                    f"{prefix}dimension {symbol} must be equal in axis {first_axis} of input "
                    f"{names[first]!r} and axis {other_axis} of input {names[other]!r}.",
                )

    def _compare_dims(self, check: ops.AssertSize) -> Tensor:
        emitter = self._emitter
        left, right = emitter.dimensions(check.left), emitter.dimensions(check.right)
        if check.relation == "<=":
            violated = emitter.emit("Greater", left, right)
        else:
            holds = emitter.emit("Equal", left, right)
            if check.relation == "broadcasts to":
                holds = emitter.emit(
                    "Or", holds, emitter.emit("Equal", left, emitter.emit_dims([1]))
                )
            violated = emitter.emit("Not", holds)
        return emitter.emit("Cast", violated, to=emitter.get_dtype_code(INT64))

    def _count_violations(self, condition: Value) -> Tensor:
        """Return a vector of one integer, which is 0 only if all of `condition` is true."""
        emitter = self._emitter
        while condition.node and _is_conjunction_preserving(condition.node):
            condition = condition.node.operands[0]
        op_class = type(condition.node.op) if condition.node else None
        operands = condition.node.operands if condition.node else ()
        flat_shape = emitter.emit_dims([-1])
        if op_class is ops.Eq and operands[0].dtype in (INT32, INT64) and condition.size != 1:
            differences = emitter.emit("Reshape", emitter.emit("Sub", *operands), flat_shape)
            return emitter.emit("ReduceL1", differences)
        violated = (
            emitter.get_tensor(operands[0])
            if op_class is ops.Not
            else emitter.emit("Not", condition)
        )
        if condition.shape != (1,):
            violated = emitter.emit("Reshape", violated, flat_shape)
        if condition.size != 1:  # ReduceMax of an empty uint8 tensor is 0
            violated = emitter.emit(
                "ReduceMax", emitter.emit("Cast", violated, to=emitter.get_dtype_code(UINT8))
            )
        return emitter.emit("Cast", violated, to=emitter.get_dtype_code(INT64))


def _is_conjunction_preserving(node: Node) -> bool:
    """Whether all elements of the result are true exactly if all of the operand's are."""
    if isinstance(node.op, ops.Reduce):
        return node.op.kind == "all"
    return isinstance(node.op, ops.Reshape | ops.Transpose)
