"""Symbolic dimensions as int64 tensors, each computed once and on demand."""

import itertools
from collections.abc import Iterable
from typing import TYPE_CHECKING

from bridge.backends.onnx.records import Tensor
from bridge.common import ops
from bridge.common.dims import Dim, DimExpr, Evaluator, Symbol
from bridge.common.errors import BridgeError
from bridge.common.ir.dtypes import INT64
from bridge.common.ir.graph import Value
from bridge.common.ir.types import OptionalType, TensorType

if TYPE_CHECKING:
    from bridge.backends.onnx.emitter import OnnxEmitter

_OPERATORS = {"add": "Add", "mul": "Mul", "min": "Min", "max": "Max", "floordiv": "Div"}


class DimEmitter(Evaluator[Tensor]):
    """Calling an instance with a dimension returns it as a one-element vector."""

    def __init__(self, emitter: OnnxEmitter, outer: DimEmitter | None) -> None:
        super().__init__()
        self._emitter, self._outer = emitter, outer
        self._axes: dict[Dim, tuple[Tensor, int]] = {}
        self._defining_values: dict[Symbol, Value] = {}

    def record_axes(self, shape: Iterable[Dim], tensor: Tensor) -> None:
        """Record that `tensor` has `shape`, so that one `Shape` node can read each dimension."""
        for axis, dim in enumerate(shape):
            if type(dim) is not int and dim not in self._axes:
                self._axes[dim] = (tensor, axis)

    def record_definitions(self, symbols: Iterable[Symbol], values: Iterable[Value]) -> None:
        """Record which of `values` define `symbols`, which may be on no tensor's axis."""
        defined = set(symbols)
        for value in values:
            for symbol, _, _ in value.iter_symbol_locations():
                if symbol in defined:
                    self._defining_values.setdefault(symbol, value)

    def emit_vector(self, dims: Iterable[Dim]) -> Tensor:
        parts: list[Tensor | Value] = []
        for is_symbolic, group in itertools.groupby(dims, lambda dim: isinstance(dim, DimExpr)):
            items = list(group)
            parts += map(self, items) if is_symbolic else [ops.constant(items, INT64)]
        if len(parts) > 1:
            return self._emitter.emit("Concat", *parts, axis=0)
        return self._emitter.get_tensor(parts[0] if parts else ops.constant([], INT64))

    def emit_scalar(self, dim: Dim) -> Tensor:
        if isinstance(dim, DimExpr):
            return self._emitter.emit("Squeeze", self(dim))
        return self._emitter.get_tensor(ops.constant(dim, INT64))

    def __call__(self, dim: Dim) -> Tensor:
        for dimensions in self._list_outermost_first():
            if dim in dimensions.known:
                return dimensions.known[dim]
            if dim in dimensions._axes:
                return self.emit_axis_dim(*dimensions._axes[dim])
        return super().__call__(dim)

    def _list_outermost_first(self) -> list[DimEmitter]:
        return [*self._outer._list_outermost_first(), self] if self._outer else [self]

    def emit_axis_dim(self, tensor: Tensor, axis: int) -> Tensor:
        emit = self._emitter.emit
        if self._emitter.opset >= 15:
            return emit("Shape", tensor, start=axis, end=axis + 1)
        return emit("Gather", emit("Shape", tensor), self.evaluate_constant(axis))

    def evaluate_constant(self, number: int) -> Tensor:
        return self.emit_vector([number])

    def evaluate_symbol(self, symbol: Symbol) -> Tensor:
        values = [
            d._defining_values[symbol]
            for d in self._list_outermost_first()
            if symbol in d._defining_values
        ]
        if not values:
            raise BridgeError(
                f"dimension {symbol} cannot be read from any tensor. Set it with shapes= (--shape)."
            )
        value, emitter = values[0], self._emitter
        index = next(
            index for defined, _, index in value.iter_symbol_locations() if defined is symbol
        )
        if isinstance(value.type, OptionalType):
            return self.emit_axis_dim(emitter.emit("OptionalGetElement", value), index)
        # A new value has no symbolic value, which would lead back to this symbol.
        elements = emitter.wrap_tensor(
            emitter.get_tensor(value), TensorType(value.dtype, value.shape)
        )
        flat = ops.reshape(ops.cast(elements, INT64), (value.size,))
        return (
            emitter.get_tensor(flat)
            if value.size == 1
            else emitter.emit("Gather", flat, self(index))
        )

    def apply(
        self, function: str, left: Tensor, right: Tensor, *, negative: bool = False
    ) -> Tensor:
        emit = self._emitter.emit
        if function == "bcast":
            return emit("Where", emit("Equal", left, self(1)), right, left)
        if function == "floordiv" and not right.constant:  # 0 only until a check rejects it
            right = emit("Max", right, self(1))
        if function == "floordiv" and negative:
            left = emit("Sub", left, emit("Mod", left, right))
        return emit(_OPERATORS[function], left, right)
