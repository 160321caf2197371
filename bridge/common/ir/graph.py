"""Typed SSA: values, the immutable nodes that produce them, graphs and modules."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import bridge.common as common
from bridge.common.dims import Dim, Shape, Symbol, product
from bridge.common.errors import SourceLocation
from bridge.common.ir.dtypes import Array, DType
from bridge.common.ir.op import Op
from bridge.common.ir.types import OptionalType, TensorType, Type, is_static
from bridge.common.ir.weights import Weight

if TYPE_CHECKING:
    import bridge.common.ops  # noqa: F401 - the operators below reach it through `common`

# A number or a dimension takes the dtype of the other operand.
type Operand = Value | float | Dim


class Value:
    """A node's result or a graph's parameter. Operators build nodes; `==` is identity.

    `symbolic_value`, on a small tensor, is an object array with a `Dim` for each known element
    and None for the others. `is_constant` marks a value that no input affects.
    """

    __slots__ = ("is_constant", "node", "symbolic_value", "type")
    __array_ufunc__ = None

    def __init__(self, type: Type, node: Node | None = None, is_constant: bool = False) -> None:
        self.type, self.node, self.is_constant = type, node, is_constant
        self.symbolic_value: Array | None = None

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def rank(self) -> int:
        return len(self.type.shape)

    @property
    def size(self) -> Dim:
        return product(self.type.shape)

    @property
    def nbytes(self) -> int:
        """The memory size of a tensor of static shape."""
        return int(self.size) * self.dtype.itemsize

    @property
    def weight(self) -> Weight | None:
        """The stored tensor, if this is the result of a `constant`."""
        node = self.node
        return node.op.weight if node and node.op.name == "constant" else None  # type: ignore[attr-defined]

    def iter_symbol_locations(self) -> Iterator[tuple[Symbol, str, int]]:
        """Yield each symbol that this value exposes, as an "axis" or "element", with its index.

        A symbol is defined by the first value, in order of execution, that exposes it.
        """
        type = self.type.item if isinstance(self.type, OptionalType) else self.type
        for axis, dim in enumerate(type.shape if isinstance(type, TensorType) else ()):
            if isinstance(dim, Symbol):
                yield dim, "axis", axis
        elements = () if self.symbolic_value is None else self.symbolic_value.flat
        for index, dim in enumerate(elements):
            if isinstance(dim, Symbol):
                yield dim, "element", index

    def __repr__(self) -> str:
        return str(self.type)

    def __neg__(self) -> Value:
        return common.ops.neg(self)

    def __invert__(self) -> Value:
        return common.ops.not_(self)

    def __add__(self, other: Operand) -> Value:
        return common.ops.add(self, other)

    def __radd__(self, other: Operand) -> Value:
        return common.ops.add(other, self)

    def __sub__(self, other: Operand) -> Value:
        return common.ops.sub(self, other)

    def __rsub__(self, other: Operand) -> Value:
        return common.ops.sub(other, self)

    def __mul__(self, other: Operand) -> Value:
        return common.ops.mul(self, other)

    def __rmul__(self, other: Operand) -> Value:
        return common.ops.mul(other, self)

    def __truediv__(self, other: Operand) -> Value:
        return common.ops.div(self, other)

    def __rtruediv__(self, other: Operand) -> Value:
        return common.ops.div(other, self)

    def __lt__(self, other: Operand) -> Value:
        return common.ops.lt(self, other)

    def __gt__(self, other: Operand) -> Value:
        return common.ops.lt(other, self)

    def __le__(self, other: Operand) -> Value:
        return common.ops.le(self, other)

    def __ge__(self, other: Operand) -> Value:
        return common.ops.le(other, self)

    def __and__(self, other: Operand) -> Value:
        return common.ops.and_(self, other)

    def __or__(self, other: Operand) -> Value:
        return common.ops.or_(self, other)

    def __xor__(self, other: Operand) -> Value:
        return common.ops.xor(self, other)

    def __matmul__(self, other: Value) -> Value:
        return common.ops.matmul(self, other)


def _is_static_tensor(value: Value) -> bool:
    return type(value.type) is TensorType and is_static(value.shape)


class Node:
    """One use of an operation. `defines` lists the symbols that its results introduce."""

    __slots__ = ("defines", "op", "operands", "results", "source")

    results: tuple[Value, ...]

    def __init__(
        self,
        op: Op,
        operands: tuple[Value, ...],
        source: SourceLocation | None,
        defines: tuple[Symbol, ...] = (),
    ) -> None:
        self.op, self.operands, self.source, self.defines = op, operands, source, defines

    @property
    def inputs(self) -> tuple[Value, ...]:
        """The operands, and the values that its regions capture."""
        regions = self.op.regions
        if not regions:
            return self.operands
        return (*self.operands, *(value for region in regions for value in region.captures))

    @property
    def cost_bytes(self) -> int:
        """An estimate of the bytes that evaluation processes. Dynamic shapes count as zero."""
        byte_count = sum(value.nbytes for value in self.results if _is_static_tensor(value))
        if (
            self.op.get_workspace_bytes
            and all(map(_is_static_tensor, self.operands))
            and not self.op.symbols
        ):
            byte_count += self.op.get_workspace_bytes(*[value.type for value in self.operands])
        return byte_count

    def __repr__(self) -> str:
        return f"{self.op}{self.operands} -> {self.results}"


class Graph:
    """Nodes in order of execution. `defines` lists the symbols that its parameters introduce."""

    def __init__(
        self,
        parameters: Sequence[Value],
        nodes: Sequence[Node],
        results: Sequence[Value],
        defines: Sequence[Symbol] = (),
    ) -> None:
        self.parameters, self.nodes = tuple(parameters), tuple(nodes)
        self.results, self.defines = tuple(results), tuple(defines)

    @cached_property
    def captures(self) -> tuple[Value, ...]:
        """The values of enclosing graphs that this region uses."""
        local_values = {
            *self.parameters,
            *(result for node in self.nodes for result in node.results),
        }
        used = [*(value for node in self.nodes for value in node.inputs), *self.results]
        return tuple(dict.fromkeys(value for value in used if value not in local_values))

    @cached_property
    def local_symbols(self) -> frozenset[Symbol]:
        """The symbols whose scope is this graph."""
        return frozenset([*self.defines, *(s for node in self.nodes for s in node.defines)])

    @cached_property
    def uses(self) -> Counter[Value]:
        """The use count of each value, as an input of a node or as a result."""
        return Counter([*(value for node in self.nodes for value in node.inputs), *self.results])

    @cached_property
    def can_fail(self) -> bool:
        return any(node.op.can_fail(node) for node in self.nodes)

    def walk(self) -> Iterator[Node]:
        """Yield every node, including those in regions."""
        for node in self.nodes:
            yield node
            for region in node.op.regions:
                yield from region.walk()


class Metadata(NamedTuple):
    """Descriptive fields of the source model, which a conversion preserves."""

    properties: tuple[tuple[str, str], ...] = ()
    doc_string: str = ""
    domain: str = ""
    model_version: int = 0
    graph_name: str = ""
    graph_doc_string: str = ""
    graph_properties: tuple[tuple[str, str], ...] = ()
    value_doc_strings: tuple[tuple[str, str], ...] = ()  # by input or output name
    output_order: tuple[str, ...] = ()  # the source's output list, if it repeats a name


class Module(NamedTuple):
    """A complete model: a graph, with the source's names for its inputs and outputs."""

    graph: Graph
    input_names: tuple[str, ...]
    output_names: tuple[str, ...]
    framework: str = ""
    files: tuple[Path, ...] = ()  # of the source model, which are never overwritten
    checked: bool = True  # False once its assertions are removed for a target
    metadata: Metadata = Metadata()
    # Input dimensions that the frontend unified although the source accepts different values.
    assumed_dims: frozenset[str] = frozenset()

    @property
    def inputs(self) -> dict[str, Value]:
        return dict(zip(self.input_names, self.graph.parameters, strict=True))

    @property
    def outputs(self) -> dict[str, Value]:
        return dict(zip(self.output_names, self.graph.results, strict=True))

    @property
    def weights(self) -> list[Weight]:
        """Every stored tensor. Constants are always in the outermost graph."""
        nodes = self.graph.nodes
        return [node.op.weight for node in nodes if node.op.name == "constant"]  # type: ignore[attr-defined]

    def __repr__(self) -> str:
        from bridge.common.ir.printer import format_module

        return format_module(self)
