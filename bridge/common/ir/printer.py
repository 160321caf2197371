"""A human-readable text form of the IR."""

import math
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from bridge.common.dims import DimExpr, Symbol, get_upper_bound
from bridge.common.errors import escape_text
from bridge.common.ir.types import TensorType, format_shape
from bridge.common.ir.weights import ArrayWeight, Weight

if TYPE_CHECKING:
    from bridge.common.ir.graph import Graph, Module, Node, Value

_MAX_PRINTED_ELEMENTS = 8


def format_module(module: Module) -> str:
    return "\n".join(_Printer(module).format_lines(module))


def format_range(symbol: Symbol) -> str:
    """Format a symbol with its bounds, such as `1 <= seq <= 512`; empty if it has none."""
    upper = symbol.upper if symbol.limit is None or symbol.upper < math.inf else symbol.limit
    text = f"{symbol.lower} <= {symbol}" if symbol.lower > 0 else str(symbol)
    text += "" if upper == math.inf else f" <= {upper}"
    return "" if text == str(symbol) else text


def format_bounds(value: Value) -> str:
    """Format the maximum shape of `value`; empty unless it is dynamic and fully bounded."""
    shape = value.shape if isinstance(value.type, TensorType) else ()
    bounds = [get_upper_bound(dim) for dim in shape]
    if math.inf in bounds or not any(isinstance(dim, DimExpr) for dim in shape):
        return ""
    return f" <= {format_shape(map(int, bounds))}"


def _quote_name(text: str) -> str:
    return text if text.isidentifier() else repr(text)


def format_attribute(item: Any) -> str:
    if isinstance(item, ArrayWeight) and item.size <= _MAX_PRINTED_ELEMENTS:
        return format_shape(item.array.flat) if item.shape else str(item.array)
    if isinstance(item, Weight):
        return repr(item.name)
    if isinstance(item, tuple):
        return f"[{', '.join(map(format_attribute, item))}]"
    return repr(item) if isinstance(item, str) else str(item)


class _Printer:
    def __init__(self, module: Module) -> None:
        self.names = {value: f"%{_quote_name(name)}" for name, value in module.inputs.items()}

    def format_lines(self, module: Module) -> Iterator[str]:
        yield "module("
        yield from (f"  {self.declare_values([value])}," for value in module.graph.parameters)
        yield f"){self.format_constraints(module.graph.defines)} {{"
        yield from self.format_body(module.graph, "  ")
        for name, value in module.outputs.items():
            declaration = f"{_quote_name(name)}: {value}{format_bounds(value)}"
            yield f"  output {declaration} = {self.names[value]}"
        yield "}"

    def declare_values(self, values: Iterable[Value]) -> str:
        return ", ".join(
            f"{self.names.setdefault(value, f'%{len(self.names)}')}: {value}{format_bounds(value)}"
            for value in values
        )

    def format_constraints(self, symbols: Iterable[Symbol]) -> str:
        ranges = ", ".join(filter(None, map(format_range, symbols)))
        return f" where {ranges}" if ranges else ""

    def format_body(self, graph: Graph, indent: str) -> Iterator[str]:
        for node in graph.nodes:
            yield indent + self.format_node(node)
            for region in node.op.regions:
                parameters = self.declare_values(region.parameters)
                yield f"{indent}  ({parameters}){self.format_constraints(region.defines)} {{"
                yield from self.format_body(region, indent + "    ")
                yield f"{indent}    yield {', '.join(self.names[v] for v in region.results)}"
                yield f"{indent}  }}"

    def format_node(self, node: Node) -> str:
        arguments = [self.names[value] for value in node.operands]
        for name, item in vars(node.op).items():
            if not any(item is region for region in node.op.regions):
                arguments.append(("" if name == "weight" else f"{name}=") + format_attribute(item))
        text = f"{node.op.name}({', '.join(arguments)})"
        if node.defines:
            text += f" defines {', '.join(format_range(s) or str(s) for s in node.defines)}"
        if node.source and node.op.name != "constant":
            text += escape_text(f"  # {node.source.op} {node.source.name}")
        return f"{self.declare_values(node.results)} = {text}" if node.results else text
