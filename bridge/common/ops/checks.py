"""Run-time checks on data. `compile` enforces them on every back end; written files keep them."""

from bridge.common.errors import BridgeError, ShapeError
from bridge.common.ir.builder import emit_all
from bridge.common.ir.constraints import assume_size, require
from bridge.common.ir.dtypes import BOOL, Array
from bridge.common.ir.graph import Node, Value
from bridge.common.ir.op import Op
from bridge.common.ir.types import TensorType
from bridge.common.ops.constants import constant_of


class Assert(Op):
    """Fail with `message` unless every element of the operand is true."""

    message: str

    asserts = True

    def infer(self, condition: TensorType) -> list[TensorType]:
        if condition.dtype != BOOL:
            raise ShapeError(f"an assertion takes booleans, but got {condition}.")
        return []

    def evaluate(self, condition: Array) -> tuple[()]:
        if not condition.all():
            raise BridgeError(self.message)
        return ()

    def simplify(self, condition: Value) -> tuple[()] | None:
        if condition.is_constant and constant_of(condition, "a condition").all():
            return ()
        if condition.symbolic_value is None or None in list(condition.symbolic_value.flat):
            return None
        add_constraint = assume_size if isinstance(self, Assume) else require
        for element in condition.symbolic_value.flat:
            add_constraint(1, "<=", element, self.message.rstrip("."))
        return ()

    def can_fail(self, node: Node) -> bool:
        return True


class Assume(Assert):
    """A limit of the translation that the source does not have, so `checks=False` keeps it."""


def assert_(condition: Value, message: str) -> None:
    emit_all(Assert(message=message), condition)


def assume(condition: Value, message: str) -> None:
    emit_all(Assume(message=message), condition)
