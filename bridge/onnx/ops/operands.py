"""What converters take and return besides IR values: static containers and subgraphs."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from bridge.common import ops
from bridge.common.ir.dtypes import FLOAT32, DType
from bridge.common.ir.graph import Value
from bridge.onnx.reader.types import DeclaredType

type Ints = tuple[int, ...]
type Floats = tuple[float, ...]


class StaticSequence(NamedTuple):
    """A sequence whose length is known at load time, so the IR needs no sequence operations."""

    values: tuple[Value, ...]
    dtype: DType


class StaticOptional(NamedTuple):
    """An optional whose presence is known at load time. If absent, `item` only gives the type."""

    item: Value | StaticSequence
    is_present: bool


type Operand = Value | StaticSequence | StaticOptional


class Subgraph(NamedTuple):
    """A graph attribute. Calling it translates the graph into the current builder."""

    graph: Any
    translate: Callable[..., list[Any]]
    can_unroll: bool  # it contains no nested graph and no seeded node

    def __call__(self, *arguments: Operand) -> list[Any]:
        return self.translate(*arguments)


def to_value(operand: Operand) -> Value:
    """Materialize a static container as one IR value."""
    if isinstance(operand, StaticSequence):
        return ops.sequence(operand.values, operand.dtype)
    if isinstance(operand, StaticOptional):
        return ops.optional(to_value(operand.item), present=operand.is_present)
    return operand


def flatten_operand(operand: Operand) -> Sequence[Value]:
    """List the IR values in `operand`."""
    if isinstance(operand, StaticOptional):
        return flatten_operand(operand.item)
    return operand.values if isinstance(operand, StaticSequence) else (operand,)


def replace_leaves(operand: Operand, leaves: Iterator[Any]) -> Any:
    """Rebuild the structure of `operand` around the next items of `leaves`."""
    if isinstance(operand, StaticOptional):
        return StaticOptional(replace_leaves(operand.item, leaves), operand.is_present)
    if isinstance(operand, StaticSequence):
        return StaticSequence(tuple(next(leaves) for _ in operand.values), operand.dtype)
    return next(leaves)


def make_empty_optional(type: DeclaredType) -> StaticOptional:
    dtype = FLOAT32 if type.dtype is None else type.dtype
    if type.is_sequence:
        return StaticOptional(StaticSequence((), dtype), False)
    return StaticOptional(ops.full([0] * len(type.shape or ()), 0, dtype), False)
