"""The base of every pass: copy a graph through the builder, replacing some of its nodes."""

from collections.abc import Mapping, Sequence
from typing import Any

from bridge.common.dims import Dim, Substitution, Symbol
from bridge.common.ir.builder import Builder, get_builder, get_symbolic_value
from bridge.common.ir.builtin_ops import AssertSize
from bridge.common.ir.constraints import add_constraint
from bridge.common.ir.graph import Graph, Module, Node, Value
from bridge.common.ir.op import RegionOp
from bridge.common.ir.types import OptionalType, SequenceType, TensorType, Type


class Rebuilder:
    """Override `visit`. Types are inferred again wherever an operand or a dimension changed."""

    checks = True  # False drops the dimension checks that type rules would add

    def __init__(self, dim_values: Mapping[Symbol, Dim] | None = None) -> None:
        self.values: dict[Value, Value] = {}  # old to new
        self.substitution = Substitution(dim_values)
        self.graph: Graph  # the old graph or region whose nodes are being visited

    def visit(self, node: Node, operands: tuple[Value, ...]) -> Sequence[Value]:
        """Emit the replacement of `node`, given its new `operands`."""
        return self.copy(node, operands)

    def copy(self, node: Node, operands: tuple[Value, ...]) -> Sequence[Value]:
        op, builder = node.op, get_builder()
        if self.substitution.known and op.symbols:
            op = op.map_dims(self.substitution)
        if isinstance(op, RegionOp):
            return op.rebuild(operands, self.inline)
        if op is not node.op and isinstance(op, AssertSize) and (builder.checks or not op.symbols):
            # With checks off, a symbolic check is one that `add_status_output` kept: copy it.
            return add_constraint(op)
        is_unchanged = op is node.op and operands == node.operands
        if is_unchanged and not (node.defines or builder.parent or op.random):
            return builder.adopt(node)
        return builder.emit(op, operands)

    def inline(self, graph: Graph, arguments: Sequence[Value]) -> list[Value]:
        """Emit a graph's nodes into the current builder, and return its results."""
        values, builder = self.values, get_builder()
        values.update(zip(graph.parameters, arguments, strict=True))
        self._bind_symbols(graph.defines, graph.parameters, arguments)
        outer_source = builder.source
        for node in graph.nodes:
            self.graph, builder.source = graph, node.source or outer_source
            results = self.visit(node, tuple([values[value] for value in node.operands]))
            values.update(zip(node.results, results, strict=True))
            if node.defines:
                self._bind_symbols(node.defines, node.results, results)
        builder.source = outer_source
        return [values[value] for value in graph.results]

    def rebuild_module(self, module: Module) -> Module:
        with Builder(checks=self.checks and module.checked) as builder:
            self.copy_parameters(builder, module.graph)
            graph = builder.finish(self.inline(module.graph, builder.parameters))
        return module._replace(graph=graph, checked=builder.checks)

    def copy_parameters(self, builder: Builder, graph: Graph) -> None:
        """Give a module's new builder the old graph's parameters."""
        builder.defines += [
            symbol for symbol in graph.defines if symbol not in self.substitution.known
        ]
        builder.used_names.update(symbol.name for symbol in graph.defines)
        for value in graph.parameters:
            type = self.substitute_type(value.type) if self.substitution.known else value.type
            builder.parameters.append(value if type == value.type else Value(type))

    def substitute_type(self, type: Type) -> Type:
        if isinstance(type, TensorType):
            return type.with_shape(map(self.substitution, type.shape))
        if isinstance(type, OptionalType):
            item_type = self.substitute_type(type.item)
            assert not isinstance(item_type, OptionalType)
            return OptionalType(item_type)
        if type.item_shape is None:
            return type
        shape = tuple(None if dim is None else self.substitution(dim) for dim in type.item_shape)
        return SequenceType(type.dtype, shape)

    def _bind_symbols(
        self, symbols: Sequence[Symbol], old: Sequence[Value], new: Sequence[Value]
    ) -> None:
        """Map the `symbols` that the `old` values define to the dimensions of the `new` ones."""
        unbound = set(symbols)
        for before, after in zip(old, new) if unbound else ():
            if before is after:
                continue
            for symbol, location, index in before.iter_symbol_locations():
                if symbol in unbound:
                    unbound.remove(symbol)
                    if (dim := get_dim_at(after, location, index)) is not symbol:
                        self.substitution.bind(symbol, dim)


def get_dim_at(value: Value, location: str, index: int) -> Dim:
    """Return the dimension at one of the locations of `Value.iter_symbol_locations`."""
    if location == "axis":
        type = value.type.item if isinstance(value.type, OptionalType) else value.type
        return type.shape[index]
    symbolic_value: Any = get_symbolic_value(value)
    dim: Dim = symbolic_value.flat[index]
    return dim
