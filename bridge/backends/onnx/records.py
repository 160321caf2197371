"""An ONNX graph before its tensors are named and it is encoded."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from bridge.common.errors import SourceLocation
from bridge.common.ir import dtypes
from bridge.common.ir.graph import Value
from bridge.common.ir.types import TensorType, Type


class Tensor:
    """An edge of the graph. For an initializer, `constant` is the stored value."""

    __slots__ = ("constant", "cost", "name", "type")

    def __init__(
        self, type: Type | None = None, constant: Value | None = None, cost: int = 0
    ) -> None:
        self.name, self.type, self.constant = "", type, constant
        self.cost = cost  # the number of operations that compute `constant`


class Operation(NamedTuple):
    op_type: str
    inputs: tuple[Tensor | None, ...]
    outputs: tuple[Tensor, ...]
    attributes: dict[str, Any]
    source: SourceLocation | None
    name: str = ""  # by default, that of `source`


class Region:
    """A graph, pruned to the operations that `outputs` and the extra `roots` depend on."""

    def __init__(
        self,
        inputs: Sequence[Tensor],
        operations: Sequence[Operation],
        outputs: Sequence[Tensor],
        roots: Sequence[Tensor] = (),
    ) -> None:
        self.inputs, self.outputs = inputs, outputs
        self.used: set[Tensor | None] = {*outputs, *roots}
        self.operations: list[Operation] = []
        for operation in reversed(operations):
            if not self.used.isdisjoint(operation.outputs):
                self.operations.append(operation)
                self.used.update(operation.inputs)
                for attribute in operation.attributes.values():
                    if type(attribute) is Region:
                        self.used |= attribute.used
        self.operations.reverse()


def to_real_type(type: TensorType) -> TensorType:
    """Replace a complex dtype, which no ONNX operator takes, by a last axis of two floats."""
    if dtypes.is_complex(type.dtype):
        return TensorType(dtypes.get_component_dtype(type.dtype), (*type.shape, 2))
    return type
