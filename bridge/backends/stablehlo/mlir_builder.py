"""The builder of one MLIR function, with the StableHLO operations common to both forms."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from bridge.backends.stablehlo.mlir_syntax import (
    format_dense,
    format_element_type,
    format_list,
    join_items,
)
from bridge.common.dims import Dim, Evaluator, Shape, Symbol
from bridge.common.ir.dtypes import BOOL, Array, DType
from bridge.common.ir.types import TensorType, is_static


class Tensor(NamedTuple):
    """An SSA value of the function being built."""

    name: str
    dtype: DType
    shape: Shape
    text: str  # the MLIR type


def format_names(tensors: Sequence[Tensor]) -> str:
    return ", ".join([tensor.name for tensor in tensors])


def format_types(tensors: Sequence[Tensor]) -> str:
    return ", ".join([tensor.text for tensor in tensors])


def format_declarations(tensors: Sequence[Tensor]) -> str:
    return join_items(f"{tensor.name}: {tensor.text}" for tensor in tensors)


def format_signature(operands: Sequence[Tensor], results: Sequence[Tensor]) -> str:
    return f"({format_types(operands)}) -> ({format_types(results)})"


class MlirBuilder(Evaluator[str]):
    """Collects lines of MLIR. Calling it with a dimension returns that dimension's SSA name."""

    def __init__(self, globals: list[str]) -> None:
        super().__init__()
        self.globals = globals  # the declarations that all functions of the module share
        self.lines: list[str] = []
        self.location = ""  # appended to each operation, so that errors name the source node
        self.value_cache: dict[Any, Tensor] = {}  # values that the current region can reuse
        self.resolve_symbol: Callable[[Symbol], str] | None = None
        self._indent = "  "
        self._name_counter = itertools.count()
        self._type_cache: dict[tuple[DType, Shape], str] = {}

    def format_element(self, dtype: DType) -> str:
        return format_element_type(dtype)

    def format_encoding(self, shape: Shape) -> str:
        return ""

    def format_type(self, dtype: DType, shape: Shape) -> str:
        text = self._type_cache.get((dtype, shape))
        if text is None:
            axes = "".join(f"{dim}x" if is_static([dim]) else "?x" for dim in shape)
            text = f"tensor<{axes}{self.format_element(dtype)}{self.format_encoding(shape)}>"
            self._type_cache[dtype, shape] = text
        return text

    def create_name(self) -> str:
        return f"%v{next(self._name_counter)}"

    def create_tensor(self, dtype: DType, shape: Shape) -> Tensor:
        """Create an SSA value for a result or an argument, without emitting anything."""
        return Tensor(self.create_name(), dtype, shape, self.format_type(dtype, shape))

    def emit_line(self, text: str) -> None:
        self.lines.append(self._indent + text)

    def emit_assignment(self, text: str) -> str:
        """Emit an operation with one result, and return the result's SSA name."""
        name = self.create_name()
        self.lines.append(f"{self._indent}{name} = {text}{self.location}")
        return name

    def emit_op(
        self, name: str, operands: Sequence[Tensor], dtype: DType, shape: Shape, suffix: str = ""
    ) -> Tensor:
        """Emit a StableHLO operation whose syntax is its operands, `suffix` and a function type."""
        text = self.format_type(dtype, shape)
        signature = f"({format_types(operands)}) -> {text}"
        line = f"stablehlo.{name} {format_names(operands)}{suffix} : {signature}"
        return Tensor(self.emit_assignment(line), dtype, shape, text)

    def emit_generic_op(
        self, name: str, operands: Sequence[Tensor], result: TensorType, attributes: str
    ) -> Tensor:
        """Emit a StableHLO operation in MLIR's generic syntax."""
        text = self.format_type(*result)
        signature = f"({format_types(operands)}) -> {text}"
        line = f'"stablehlo.{name}"({format_names(operands)}) {{{attributes}}} : {signature}'
        return Tensor(self.emit_assignment(line), *result, text)

    @property
    def is_in_region(self) -> bool:
        return len(self._indent) > 2

    @contextmanager
    def enter_region(self) -> Iterator[None]:
        """Enter a nested region. On exit, evict the values defined in it from the caches."""
        caches: list[dict[Any, Any]] = [self.known, self.value_cache]
        counts, indent, location = [len(cache) for cache in caches], self._indent, self.location
        self._indent += "  "
        yield
        self._indent, self.location = indent, location
        for cache, count in zip(caches, counts):
            while len(cache) > count:
                cache.popitem()

    def emit_with_scalar_region(
        self,
        name: str,
        operands: Sequence[Tensor],
        results: Sequence[Tensor],
        attributes: str,
        arguments: Sequence[DType],
        body: Callable[..., Tensor],
    ) -> Tensor:
        """Emit an operation whose region is a function of scalars. Return its last result."""
        scalars = [self.create_tensor(dtype, ()) for dtype in arguments]
        self.emit_line(
            f'{format_names(results)} = "stablehlo.{name}"({format_names(operands)}) ({{'
        )
        self.emit_line(f"^bb0({format_declarations(scalars)}):")
        with self.enter_region():
            self.emit_terminator("stablehlo.return", [body(*scalars)])
        self.emit_line(
            f"}}) {{{attributes}}} : {format_signature(operands, results)}{self.location}"
        )
        return results[-1]

    def emit_terminator(self, name: str, results: Sequence[Tensor]) -> None:
        self.emit_line(
            f"{name} {format_names(results)} : {format_types(results)}" if results else name
        )

    def evaluate_symbol(self, symbol: Symbol) -> str:
        assert self.resolve_symbol, f"the dimension {symbol} is undefined"
        return self.resolve_symbol(symbol)

    def emit_constant(self, array: Array, dtype: DType | None = None) -> Tensor:
        """Emit a constant. `dtype` is its logical dtype, if `array` has a storage dtype."""
        literal, dtype = format_dense(array), array.dtype if dtype is None else dtype
        key = (literal, dtype, array.shape)
        if key not in self.value_cache:
            text = self.format_type(dtype, array.shape)
            name = self.emit_assignment(f"stablehlo.constant {literal} : {text}")
            self.value_cache[key] = Tensor(name, dtype, array.shape, text)
        return self.value_cache[key]

    def emit_scalar(self, number: float, dtype: DType) -> Tensor:
        return self.emit_constant(np.array(number, dtype))

    def emit_elementwise(self, name: str, *operands: Tensor, dtype: DType | None = None) -> Tensor:
        """Emit an elementwise operation on operands of equal shape."""
        last = operands[-1]
        return self.emit_op(name, operands, last.dtype if dtype is None else dtype, last.shape)

    def emit_compare(self, direction: str, x: Tensor, y: Tensor) -> Tensor:
        return self.emit_op(f"compare {direction},", (x, y), BOOL, x.shape)

    def emit_transpose(self, x: Tensor, perm: Sequence[int]) -> Tensor:
        shape: list[Dim] = [x.shape[axis] for axis in perm]
        return self.emit_op(
            "transpose", [x], x.dtype, tuple(shape), f", dims = {format_list(perm)}"
        )
