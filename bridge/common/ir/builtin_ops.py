"""The primitives that the builder itself emits: constants, and dimensions and their checks."""

from typing import Any, Literal

import numpy as np

from bridge.common.dims import Dim, DimExpr
from bridge.common.errors import ShapeError
from bridge.common.ir.dtypes import Array, DType
from bridge.common.ir.graph import Node
from bridge.common.ir.op import Op
from bridge.common.ir.types import TensorType
from bridge.common.ir.weights import Weight

type Relation = Literal["==", "<=", "broadcasts to"]


def make_object_array(items: Any, shape: Any) -> Array:
    """Create a symbolic value from `items`: dimensions, or None for unknown elements."""
    return np.fromiter(items, object).reshape(shape)


class Constant(Op):
    """A stored tensor."""

    weight: Weight

    def infer(self) -> TensorType:
        return TensorType(self.weight.dtype, self.weight.shape)

    def evaluate(self) -> Array:
        return self.weight.read()


class DimsToTensor(Op):
    """An int32 or int64 tensor of static `shape` that holds `sizes`, in row-major order."""

    sizes: tuple[Dim, ...]
    shape: tuple[int, ...]
    dtype: DType

    def infer(self) -> TensorType:
        return TensorType(self.dtype, self.shape)

    def evaluate(self) -> Array:
        return np.array(self.sizes, np.int64).astype(self.dtype).reshape(self.shape)

    def propagate(self) -> Array:
        return make_object_array(self.sizes, self.shape)


class MeasureDims(DimsToTensor):
    """As `DimsToTensor`, but with no symbolic value, so that no bound can prove a check on it."""

    propagate = None  # type: ignore[assignment]


class AssertSize(Op):
    """Fail with `message` unless `relation` holds between `left` and `right`."""

    left: Dim
    relation: Relation
    right: Dim
    message: str

    asserts = True

    @property
    def key(self) -> tuple[Any, ...]:
        """The same condition is checked once, with its first message."""
        return type(self), self.left, self.relation, self.right

    def infer(self) -> list[TensorType]:
        return []

    def evaluate(self) -> tuple[()]:
        left, right = self.left, self.right
        is_broadcast = self.relation == "broadcasts to" and left == 1
        if not (left <= right if self.relation == "<=" else left == right or is_broadcast):
            raise ShapeError(f"{self.message} (requires {left} {self.relation} {right}).")
        return ()

    def simplify(self) -> tuple[()] | None:
        is_dynamic = isinstance(self.left, DimExpr) or isinstance(self.right, DimExpr)
        return None if is_dynamic else self.evaluate()

    def can_fail(self, node: Node) -> bool:
        return True


class AssumeSize(AssertSize):
    """A condition that the translation needs although the source does not, so no pass drops it."""
