"""The builder of IREE's form. Loop nests are in `kernels`, and regions in `control_flow`."""

import math
from collections.abc import Sequence

import numpy as np

from bridge.backends.stablehlo.iree_form import control_flow, kernels
from bridge.backends.stablehlo.iree_form.buffers import Buffer, BufferTable
from bridge.backends.stablehlo.mlir_builder import Tensor, format_names, format_types
from bridge.backends.stablehlo.mlir_syntax import (
    format_element_type,
    format_list,
    format_string,
    join_items,
)
from bridge.backends.stablehlo.plain_builder import Body, PlainBuilder
from bridge.common import dims, ops
from bridge.common.dims import Dim, Shape, Symbol
from bridge.common.ir import dtypes
from bridge.common.ir.dtypes import FLOAT32, INT8, INT64, Array, DType
from bridge.common.ir.modes import ReduceKind
from bridge.common.ir.types import is_static, replace_dim

RANDOM_STATE = "@random_state"
# A seed is multiplied by a large odd number, so that the series of nearby seeds do not overlap.
SET_SEED = (
    "func.func public @set_seed(%seed: i64) {",
    "  %stride = arith.constant 2685821657736338717 : i64",
    "  %offset = arith.muli %seed, %stride : i64",
    "  %state = arith.index_cast %offset : i64 to index",
    f"  util.global.store %state, {RANDOM_STATE} : index",
    "  return",
    "}",
)

_INDEX_OPS = {"add": "addi", "mul": "muli", "min": "minsi", "max": "maxsi", "floordiv": "divsi"}
_SIGN_DEPENDENT_OPS = frozenset(["convert", "divide", "remainder", "minimum", "maximum"])
_SPLITMIX = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB))


def get_storage_dtype(dtype: DType) -> DType:
    """Return the dtype that stores `dtype` in IREE's form.

    Only StableHLO operations accept unsigned integers, and 8-bit floats and sub-byte types are
    only copied.
    """
    if dtypes.is_narrow(dtype) and dtype.itemsize == 1:
        return INT8
    return np.dtype(f"i{dtype.itemsize}") if dtype.kind == "u" else dtype


class IreeBuilder(PlainBuilder):
    """Represents a dimension as an `index`, which IREE computes on the host."""

    form = "iree"
    scatters_in_order = True
    max_float32_sum_length: float = 4096  # elements; a longer float32 sum accumulates in float64

    def __init__(self, globals: list[str]) -> None:
        super().__init__(globals)
        self.buffers = BufferTable()
        self._host_names: set[str] = set()  # constants, and integer arithmetic on dimensions

    def emit_op(
        self, name: str, operands: Sequence[Tensor], dtype: DType, shape: Shape, suffix: str = ""
    ) -> Tensor:
        result = super().emit_op(name, operands, dtype, shape, suffix)
        if all(x.dtype.kind in "bi" and x.name in self._host_names for x in operands):
            self._host_names.update([result.name] if dtype.kind in "bi" else [])
        return result

    def emit_host_read(self, x: Tensor, index: Sequence[str] = ()) -> str:
        """Read one element for control flow, a check or a dimension.

        Without the barrier, IREE moves the arithmetic that produces `x` into its virtual machine,
        which rounds a float to the nearest integer instead of truncating, and lacks float64.
        """
        return self.emit_extract(x if x.name in self._host_names else self._emit_barrier(x), index)

    def format_element(self, dtype: DType) -> str:
        return format_element_type(get_storage_dtype(dtype))

    def emit_constant(self, array: Array, dtype: DType | None = None) -> Tensor:
        result = super().emit_constant(array.view(get_storage_dtype(array.dtype)), array.dtype)
        self._host_names.add(result.name)
        return result

    def evaluate_constant(self, number: int) -> str:
        return self.emit_assignment(f"arith.constant {number} : index")

    def apply(self, function: str, left: str, right: str, *, negative: bool = False) -> str:
        if function == "bcast":
            is_one = self.emit_assignment(f"arith.cmpi eq, {left}, {self(1)} : index")
            return self.emit_assignment(f"arith.select {is_one}, {right}, {left} : index")
        name = "floordivsi" if function == "floordiv" and negative else _INDEX_OPS[function]
        return self.emit_assignment(f"arith.{name} {left}, {right} : index")

    def emit_dim_scalar(self, dim: str) -> Tensor:
        result = self.emit_foreign(
            f"tensor.from_elements {self.emit_index_cast(dim, INT64)} :", INT64, ()
        )
        self._host_names.add(result.name)
        return result

    def emit_index_cast(self, index: str, dtype: DType) -> str:
        return self.emit_assignment(
            f"arith.index_cast {index} : index to {self.format_element(dtype)}"
        )

    def emit_axis_dim(self, x: Tensor, axis: int) -> str:
        return self.emit_assignment(f"tensor.dim {x.name}, {self(axis)} : {x.text}")

    def isolate_shape(self, x: Tensor) -> Tensor:
        """IREE replaces a `tensor.dim` by the dimension that any later use of the tensor declares,
        which removes the check that the two are equal. So later uses get a barrier's result."""
        return x if is_static(x.shape) else self.emit_fence(self._emit_barrier(x))

    def _emit_barrier(self, x: Tensor) -> Tensor:
        return x._replace(
            name=self.emit_assignment(f"util.optimization_barrier {x.name} : {x.text}")
        )

    def emit_element_dim(self, x: Tensor, index: int) -> str:
        coordinates = [self(int(i)) for i in np.unravel_index(index, tuple(map(int, x.shape)))]
        number = self.emit_host_read(self.emit_convert(x, INT64), coordinates)
        # Without the barrier, IREE clones the read into kernels, which then fail to compile.
        return self.emit_opaque_dim(
            self.emit_assignment(f"arith.index_cast {number} : i64 to index")
        )

    def emit_foreign(self, prefix: str, dtype: DType, shape: Shape) -> Tensor:
        """Emit an operation of another dialect, whose text ends with its result type."""
        text = self.format_type(dtype, shape)
        return Tensor(self.emit_assignment(f"{prefix} {text}"), dtype, shape, text)

    def emit_extract(self, x: Tensor, coordinates: Sequence[str] = ()) -> str:
        return self.emit_assignment(f"tensor.extract {x.name}{format_list(coordinates)} : {x.text}")

    def _format_mixed_dims(self, items: Sequence[Dim]) -> str:
        return format_list(dim if is_static([dim]) else self(dim) for dim in items)

    def _format_slice(self, starts: Shape, counts: Shape, steps: Sequence[int]) -> str:
        return " ".join(map(self._format_mixed_dims, (starts, counts, steps)))

    def format_dynamic_dims(self, shape: Shape) -> str:
        return join_items(self(dim) for dim in shape if not is_static([dim]))

    def emit_dim_check(self, check: ops.AssertSize, message: str) -> None:
        left, relation = self(check.left), "sle" if check.relation == "<=" else "eq"
        if check.relation == "broadcasts to":
            left = self.apply("bcast", left, self(check.right))
        self._emit_dim_assertion(relation, left, self(check.right), message)

    def emit_assertion(self, condition: Tensor, message: str) -> None:
        """Stop the run with `message` unless every element of `condition` is true."""
        if 0 in condition.shape:
            return
        if condition.shape:
            condition = self.emit_reduce(condition, "all", range(len(condition.shape)))
        self.emit_line(f"cf.assert {self.emit_host_read(condition)}, {format_string(message)}")

    def _emit_dim_assertion(self, relation: str, left: str, right: str, message: str) -> None:
        condition = self.emit_assignment(f"arith.cmpi {relation}, {left}, {right} : index")
        self.emit_line(f"cf.assert {condition}, {format_string(message)}")

    def emit_axis_check(self, x: Tensor, axis: int, message: str) -> None:
        """Stop the run with `message` unless `axis` has the dimension that the type states."""
        self._emit_dim_assertion("eq", self.emit_axis_dim(x, axis), self(x.shape[axis]), message)

    def declare_bounds(self, symbol: Symbol) -> None:
        """Check the bounds of an input dimension, and let the compiler rely on them."""
        if symbol.lower > 0:
            message = f"{symbol} must be at least {symbol.lower}"
            self._emit_dim_assertion("sge", self(symbol), self(int(symbol.lower)), message)
        if symbol.upper < math.inf:
            message = f"{symbol} must be at most {symbol.upper}"
            self._emit_dim_assertion("sle", self(symbol), self(int(symbol.upper)), message)
            bounds = f"<umin = {symbol.lower}, umax = {symbol.upper}>"
            self.known[symbol] = self.emit_assignment(
                f"util.assume.int {self(symbol)}{bounds} : index"
            )

    def _emit_shape_cast(self, x: Tensor, shape: Shape) -> Tensor:
        """Reshape to the dimensions of `x`, since those of `shape` may belong to a loop's state."""
        result_dims = [input_dim for input_dim, dim in zip(x.shape, shape) if not is_static([dim])]
        return self._emit_reinterpret("reshape", x, x.dtype, shape, result_dims)

    def emit_fence(self, x: Tensor) -> Tensor:
        """Prevent fusion across `x`, at no runtime cost.

        A kernel fused around a reduction or an indexed read keeps its intermediates on the stack,
        and fails to compile if they have a dynamic shape.
        """
        if is_static(x.shape):
            return x
        if x not in self.value_cache:
            self.value_cache[x] = self.emit_tie_shape(x, self.format_dynamic_dims(x.shape))
        return self.buffers.add_alias(self.value_cache[x], x)

    def emit_tie_shape(self, x: Tensor, dynamic: str) -> Tensor:
        return x._replace(
            name=self.emit_assignment(f"flow.tensor.tie_shape {x.name} : {x.text}{{{dynamic}}}")
        )

    def emit_opaque_dim(self, dim: str) -> str:
        """Return a copy of `dim` that IREE cannot prove equal to any other dimension."""
        return self.emit_assignment(f"util.optimization_barrier {dim} : index")

    def emit_elementwise(self, name: str, *operands: Tensor, dtype: DType | None = None) -> Tensor:
        dtype = operands[-1].dtype if dtype is None else dtype
        if name not in _SIGN_DEPENDENT_OPS or "u" not in (dtype.kind, operands[0].dtype.kind):
            return super().emit_elementwise(name, *operands, dtype=dtype)
        operands, shape = tuple(map(self._emit_as_unsigned, operands)), operands[0].shape
        text = self._format_unsigned_type(self.format_type(dtype, shape), dtype)
        signature = f"({format_types(operands)}) -> {text}"
        result = self.emit_assignment(f"stablehlo.{name} {format_names(operands)} : {signature}")
        unsigned_result = Tensor(result, dtype, shape, text)
        return (
            self.emit_op("bitcast_convert", [unsigned_result], dtype, shape)
            if dtype.kind == "u"
            else unsigned_result
        )

    def emit_compare(self, direction: str, x: Tensor, y: Tensor) -> Tensor:
        return super().emit_compare(direction, self._emit_as_unsigned(x), self._emit_as_unsigned(y))

    def _format_unsigned_type(self, text: str, dtype: DType) -> str:
        return text.replace(f"{self.format_element(dtype)}>", f"{format_element_type(dtype)}>")

    def _emit_as_unsigned(self, x: Tensor) -> Tensor:
        if x.dtype.kind != "u":
            return x
        text = self._format_unsigned_type(x.text, x.dtype)
        name = self.emit_assignment(f"stablehlo.bitcast_convert {x.name} : ({x.text}) -> {text}")
        return x._replace(name=name, text=text)

    def emit_divisor(self, x: Tensor, dividend: Tensor) -> Tensor:
        return x

    def pad_to_minimum(self, x: Tensor, minimum_shape: Shape) -> Tensor:
        return x

    def emit_bitcast(self, x: Tensor, dtype: DType, shape: Shape) -> Tensor:
        if get_storage_dtype(x.dtype) == get_storage_dtype(dtype):
            return x._replace(dtype=dtype)
        if x.shape == shape and "c" not in (x.dtype.kind, dtype.kind):
            return super().emit_bitcast(x, dtype, shape)
        return self._emit_reinterpret("bitcast", x, dtype, shape)

    def _emit_dynamic_reshape(self, x: Tensor, shape: Shape) -> Tensor:
        return self._emit_reinterpret("reshape", x, x.dtype, shape)

    def _emit_reinterpret(
        self, name: str, x: Tensor, dtype: DType, shape: Shape, result_dims: Sequence[Dim] = ()
    ) -> Tensor:
        dim_lists = (
            self.format_dynamic_dims(x.shape),
            join_items(map(self, result_dims)) or self.format_dynamic_dims(shape),
        )
        before, after = (f"{{{side}}}" if side else "" for side in dim_lists)
        text = self.format_type(dtype, shape)
        line = f"flow.tensor.{name} {x.name} : {x.text}{before} -> {text}{after}"
        return Tensor(self.emit_assignment(line), dtype, shape, text)

    def emit_slice(self, x: Tensor, starts: Shape, counts: Shape, steps: Sequence[int]) -> Tensor:
        if is_static(starts + counts):
            return super().emit_slice(x, starts, counts, steps)
        slice_spec = self._format_slice(starts, counts, steps)
        return self.emit_foreign(
            f"tensor.extract_slice {x.name}{slice_spec} : {x.text} to", x.dtype, counts
        )

    def emit_update_slice(self, x: Tensor, update: Tensor, starts: Shape) -> Tensor:
        if update.shape == x.shape:  # IREE folds this write, so the result is not a new buffer
            return update
        x, update = self.ensure_writable(x), self.emit_fence(update)
        slice_spec = self._format_slice(starts, update.shape, [1] * len(starts))
        prefix = f"tensor.insert_slice {update.name} into {x.name}{slice_spec} : {update.text} into"
        return self.buffers.add_alias(self.emit_foreign(prefix, x.dtype, x.shape), x)

    def emit_pad(self, x: Tensor, fill: Tensor, low: Shape, high: Shape) -> Tensor:
        shape = tuple(before + dim + after for before, dim, after in zip(low, x.shape, high))
        if shape == x.shape:
            return x
        return self.emit_fence(self.emit_update_slice(self.emit_broadcast(fill, shape), x, low))

    def emit_concat(self, parts: Sequence[Tensor], axis: int, shape: Shape) -> Tensor:
        """Insert one part at a time, since a kernel accepts a limited number of dimensions."""
        result = self.emit_full(shape, 0, parts[0].dtype)
        start: Shape = (0,) * len(shape)
        for part in parts:
            if (count := part.shape[axis]) != 0:
                result = self.emit_update_slice(
                    result, self.coerce_shape(part, replace_dim(shape, axis, count)), start
                )
                start = replace_dim(start, axis, start[axis] + count)
        return self.emit_fence(result)

    def mark_shared(self, x: Tensor) -> None:
        if buffer := self.buffers.find_buffer(x):
            buffer.is_exclusive = False

    def ensure_writable(self, x: Tensor) -> Tensor:
        if 0 in x.shape:
            return x
        buffer = self.buffers.find_buffer(x)
        if buffer is None or not buffer.is_exclusive:
            x, buffer = self.emit_fence(kernels.emit_opaque_copy(self, x)), Buffer()
            self.buffers.set_buffer(x, buffer)
        buffer.is_written = True
        return x

    def _emit_dynamic_broadcast(
        self, x: Tensor, shape: Shape, axes: Sequence[int], ambiguous_axes: list[int]
    ) -> Tensor:
        return kernels.emit_broadcast(self, x, shape, axes, ambiguous_axes)

    def emit_gather(
        self, x: Tensor, indices: Tensor, axis: int, depth: int, shape: Shape
    ) -> Tensor:
        return kernels.emit_gather(self, x, indices, axis, depth, shape)

    def emit_reduce(self, x: Tensor, kind: ReduceKind, axes: Sequence[int]) -> Tensor:
        count = dims.get_upper_bound(dims.product(x.shape[axis] for axis in axes))
        if kind != "sum" or x.dtype != FLOAT32 or count <= self.max_float32_sum_length:
            return super().emit_reduce(x, kind, axes)
        return kernels.emit_float64_sum(self, x, axes)

    def emit_matmul(self, x: Tensor, y: Tensor) -> Tensor:
        if is_static(x.shape + y.shape):
            return super().emit_matmul(x, y)
        return kernels.emit_matmul(self, x, y)

    def emit_conv(
        self, x: Tensor, weight: Tensor, op: ops.Conv, pairs: ops.Pairs, shape: Shape
    ) -> Tensor:
        return kernels.emit_conv(self, x, weight, op, pairs, shape)

    def emit_pool(self, x: Tensor, op: ops.WindowReduce, pairs: ops.Pairs, shape: Shape) -> Tensor:
        return kernels.emit_pool(self, x, op, pairs, shape)

    def emit_dim_vector(self, items: Shape, dtype: DType = INT64) -> Tensor:
        if is_static(items):
            return super().emit_dim_vector(items, dtype)
        return kernels.emit_dim_vector(self, items, dtype)

    def emit_iota(self, shape: Shape, axis: int, dtype: DType) -> Tensor:
        if is_static(shape):
            return super().emit_iota(shape, axis, dtype)
        return kernels.emit_iota(self, shape, axis, dtype)

    def emit_branch(
        self, condition: Tensor, branches: Sequence[Body], results: list[Tensor]
    ) -> list[Tensor]:
        return control_flow.emit_branch(self, condition, branches, results)

    def emit_loop(self, op: ops.Loop, operands: Sequence[Tensor], body: Body) -> list[Tensor]:
        return control_flow.emit_loop(self, op, operands, body)

    def emit_random_bits(self, shape: Shape) -> Tensor:
        """Emit SplitMix64 of a counter, since IREE's `rng` repeats on every call."""
        count = dims.product(shape)
        first = self.emit_assignment(f"util.global.load {RANDOM_STATE} : index")
        next_state = self.apply("add", first, self(count))
        self.emit_line(f"util.global.store {next_state}, {RANDOM_STATE} : index")

        def emit_with_constant(name: str, x: Tensor, number: int) -> Tensor:
            return self.emit_elementwise(
                name, x, self.emit_full(x.shape, number - (number >> 63 << 64), INT64)
            )

        offset = self.emit_broadcast(self.emit_dim_scalar(first), (count,))
        bits = self.emit_elementwise("add", self.emit_iota((count,), 0, INT64), offset)
        bits = emit_with_constant("multiply", bits, 0x9E3779B97F4A7C15)
        for shift, factor in _SPLITMIX:
            bits = self.emit_elementwise(
                "xor", bits, emit_with_constant("shift_right_logical", bits, shift)
            )
            bits = emit_with_constant("multiply", bits, factor)
        return self.emit_reshape(emit_with_constant("shift_right_logical", bits, 11), shape)
