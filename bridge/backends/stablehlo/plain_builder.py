"""The builder of the plain form, which expresses dynamic shapes in StableHLO alone."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from bridge.backends.stablehlo.mlir_builder import (
    MlirBuilder,
    Tensor,
    format_declarations,
    format_names,
    format_signature,
    format_types,
)
from bridge.backends.stablehlo.mlir_syntax import format_i64_array, format_list, join_items
from bridge.common import dims, ops
from bridge.common.dims import Dim, Shape
from bridge.common.ir import dtypes
from bridge.common.ir.dtypes import BOOL, INT32, INT64, DType
from bridge.common.ir.modes import ReduceKind
from bridge.common.ir.types import TensorType, is_static, replace_dim

type Body = Callable[..., Sequence[Tensor]]

COMBINERS = {
    "sum": "add",
    "add": "add",
    "prod": "multiply",
    "mul": "multiply",
    "min": "minimum",
    "max": "maximum",
    "all": "and",
    "any": "or",
}
FULL_PRECISION = "precision_config = [#stablehlo<precision HIGHEST>, #stablehlo<precision HIGHEST>]"
_MAX_BOUND = 2**31 - 1  # XLA stores a dynamic dimension in 32 bits


def _is_dynamic_expansion(dim: Dim, target: Dim) -> bool:
    """Return whether it is unknown until run time if `dim` expands to `target`."""
    if dim == target or is_static([dim]) or target == 1:
        return False
    return dims.get_lower_bound(dim) <= 1 and dims.strip_cap(dim) != target


class PlainBuilder(MlirBuilder):
    """Represents a dimension as a `tensor<i64>`."""

    form = "stablehlo"
    scatters_in_order = False  # whether the last of several writes to one element wins

    def evaluate_constant(self, number: int) -> str:
        return self.emit_scalar(number, INT64).name

    def apply(self, function: str, left: str, right: str, *, negative: bool = False) -> str:
        x, y, one = (
            self.emit_dim_scalar(left),
            self.emit_dim_scalar(right),
            self.emit_dim_scalar(self(1)),
        )
        if function == "bcast":
            return self.emit_elementwise("select", self.emit_compare("EQ", x, one), y, x).name
        if function != "floordiv":
            return self.emit_elementwise(COMBINERS[function], x, y).name
        if negative:
            adjusted = self.emit_elementwise("add", self.emit_elementwise("subtract", x, y), one)
            x = self.emit_elementwise("select", self.emit_compare("LT", x, one), adjusted, x)
        return self.emit_elementwise("divide", x, y).name

    def emit_dim_scalar(self, dim: str) -> Tensor:
        """Return the int64 scalar for the dimension with the SSA name `dim`."""
        return Tensor(dim, INT64, (), "tensor<i64>")

    def emit_axis_dim(self, x: Tensor, axis: int) -> str:
        dim = self.emit_op("get_dimension_size", [x], INT32, (), f", dim = {axis}")
        return self.emit_convert(dim, INT64).name

    def emit_element_dim(self, x: Tensor, index: int) -> str:
        if x.shape:
            x = self.emit_slice(
                self.emit_reshape(x, (dims.product(x.shape),)), (index,), (1,), (1,)
            )
        return self.emit_convert(self.emit_reshape(x, ()), INT64).name

    def emit_dim_tensor(self, dim: Dim, dtype: DType = INT64) -> Tensor:
        return self.emit_convert(self.emit_dim_scalar(self(dim)), dtype)

    def emit_dim_vector(self, items: Shape, dtype: DType = INT64) -> Tensor:
        if is_static(items):
            return self.emit_constant(np.array(items, INT64).astype(dtype))
        if (items, dtype) not in self.value_cache:
            if len(items) == 1:
                vector = self.emit_reshape(self.emit_dim_tensor(items[0], dtype), (1,))
            else:
                parts = [self.emit_dim_vector((dim,), dtype) for dim in items]
                vector = self.emit_concat(parts, 0, (len(items),))
            self.value_cache[items, dtype] = vector
        return self.value_cache[items, dtype]

    def coerce_shape(self, x: Tensor, shape: Shape) -> Tensor:
        """Return `x` with the type of `shape`, which must equal its runtime shape."""
        if x.shape == shape:
            return x
        if self.format_type(x.dtype, shape) == x.text:
            return x._replace(shape=shape)
        return self._emit_shape_cast(x, shape)

    def _emit_shape_cast(self, x: Tensor, shape: Shape) -> Tensor:
        return self.emit_op("convert", [x], x.dtype, shape)

    def emit_fence(self, x: Tensor) -> Tensor:
        """Return `x` such that the compiler cannot fuse its producer with its users."""
        return x

    def isolate_shape(self, x: Tensor) -> Tensor:
        """Return the alias of `x` to use after its runtime dimensions were read."""
        return x

    def mark_shared(self, x: Tensor) -> None:
        """Record that `x` has several uses, so that none may overwrite it."""

    def ensure_writable(self, x: Tensor) -> Tensor:
        """Return `x` or a copy, as the target of an in-place write."""
        return x

    def emit_convert(self, x: Tensor, dtype: DType) -> Tensor:
        return x if x.dtype == dtype else self.emit_elementwise("convert", x, dtype=dtype)

    def emit_divisor(self, x: Tensor, dividend: Tensor) -> Tensor:
        """Stop XLA from multiplying by the reciprocal of `x`, which makes 41 / 41 inexact."""
        if not is_static(x.shape):  # shape refinement stops at a barrier
            return self.emit_elementwise(
                "select", self.emit_compare("EQ", dividend, dividend), x, dividend
            )
        return x._replace(
            name=self.emit_assignment(f"stablehlo.optimization_barrier {x.name} : {x.text}")
        )

    def prevent_contraction(self, product: Tensor) -> Tensor:
        """Return `product` in a form that a compiler cannot fuse into a multiply-add."""
        is_number = self.emit_compare("EQ", product, product)
        return self.emit_elementwise(
            "select", is_number, product, self.emit_elementwise("negate", product)
        )

    def emit_full(self, shape: Shape, number: float, dtype: DType) -> Tensor:
        return self.emit_broadcast(self.emit_scalar(number, dtype), shape)

    def emit_iota(self, shape: Shape, axis: int, dtype: DType) -> Tensor:
        if not is_static(shape):
            return self.emit_op(
                "dynamic_iota", [self.emit_dim_vector(shape)], dtype, shape, f", dim = {axis}"
            )
        text = self.format_type(dtype, shape)
        return Tensor(
            self.emit_assignment(f"stablehlo.iota dim = {axis} : {text}"), dtype, shape, text
        )

    def emit_broadcast(self, x: Tensor, shape: Shape, axes: Sequence[int] | None = None) -> Tensor:
        """Broadcast `x`, mapping its axis `i` to `axes[i]`. The default is the trailing axes."""
        if x.shape == shape:
            return x
        axes = range(len(shape) - len(x.shape), len(shape)) if axes is None else axes
        targets = [shape[axis] for axis in axes]
        ambiguous_axes = [
            i for i, pair in enumerate(zip(x.shape, targets)) if _is_dynamic_expansion(*pair)
        ]
        pairs = list(enumerate(zip(x.shape, targets)))
        x = self.coerce_shape(
            x, tuple(a if a == 1 or i in ambiguous_axes else b for i, (a, b) in pairs)
        )
        if x.shape == shape:
            return x
        if is_static(shape) and not ambiguous_axes:
            return self.emit_op(
                "broadcast_in_dim", [x], x.dtype, shape, f", dims = {format_list(axes)}"
            )
        return self._emit_dynamic_broadcast(x, shape, axes, ambiguous_axes)

    def _emit_dynamic_broadcast(
        self, x: Tensor, shape: Shape, axes: Sequence[int], ambiguous_axes: list[int]
    ) -> Tensor:
        """Broadcast `x`, whose `ambiguous_axes` may or may not expand at run time."""
        static_axes = [i for i in range(len(x.shape)) if i not in ambiguous_axes]
        expanding_axes = [i for i in static_axes if x.shape[i] != shape[axes[i]]]
        nonexpanding_axes = [i for i in static_axes if i not in expanding_axes]
        hints = (
            f", dims = {format_list(axes)} "
            f"{{known_expanding_dimensions = {format_i64_array(expanding_axes)}, "
            f"known_nonexpanding_dimensions = {format_i64_array(nonexpanding_axes)}}}"
        )
        operands = [x, self.emit_dim_vector(shape)]
        return self.emit_op("dynamic_broadcast_in_dim", operands, x.dtype, shape, hints)

    def emit_reshape(self, x: Tensor, shape: Shape) -> Tensor:
        if x.shape == shape:
            return x
        if is_static(x.shape) and is_static(shape):
            return self.emit_op("reshape", [x], x.dtype, shape)
        if (axes := _match_unsqueeze_axes(x.shape, shape)) is not None:
            return self.emit_broadcast(x, shape, axes)
        return self._emit_dynamic_reshape(x, shape)

    def _emit_dynamic_reshape(self, x: Tensor, shape: Shape) -> Tensor:
        return self.emit_op("dynamic_reshape", [x, self.emit_dim_vector(shape)], x.dtype, shape)

    def emit_concat(self, parts: Sequence[Tensor], axis: int, shape: Shape) -> Tensor:
        parts = [
            self.coerce_shape(part, replace_dim(shape, axis, part.shape[axis])) for part in parts
        ]
        return self.emit_op("concatenate", parts, parts[0].dtype, shape, f", dim = {axis}")

    def emit_slice(self, x: Tensor, starts: Shape, counts: Shape, steps: Sequence[int]) -> Tensor:
        # The start of an empty slice may be out of range.
        starts = tuple(
            start if dims.is_proven_le(1, count) else dims.clamp(start, 0, dim)
            for start, count, dim in zip(starts, counts, x.shape)
        )
        spans = tuple(dims.maximum((n - 1) * step + 1, 0) for n, step in zip(counts, steps))
        if is_static(starts + counts):
            ranges = format_list(
                f"{a}:{a + span}:{step}" for a, span, step in zip(starts, spans, steps)
            )
            return self.emit_op("slice", [x], x.dtype, counts, f" {ranges}")
        if max(steps) > 1 and not is_static(starts):
            unstrided = self.emit_slice(x, starts, spans, [1] * len(spans))
            return self.emit_slice(unstrided, (0,) * len(spans), counts, steps)
        if is_static(counts):
            operands = [x, *map(self.emit_dim_tensor, starts)]
            return self.emit_op(
                "dynamic_slice", operands, x.dtype, counts, f", sizes = {format_list(spans)}"
            )
        # Shape refinement infers the result only if the limit has the form start + extent.
        first, strides = self.emit_dim_vector(starts), self.emit_dim_vector(tuple(steps))
        limit = self.emit_elementwise("add", first, self.emit_dim_vector(spans))
        return self.emit_op("real_dynamic_slice", [x, first, limit, strides], x.dtype, counts)

    def emit_update_slice(self, x: Tensor, update: Tensor, starts: Shape) -> Tensor:
        operands = [x, update, *map(self.emit_dim_tensor, starts)]
        return self.emit_op("dynamic_update_slice", operands, x.dtype, x.shape)

    def emit_pad(self, x: Tensor, fill: Tensor, low: Shape, high: Shape) -> Tensor:
        shape = tuple(a + dim + b for a, dim, b in zip(low, x.shape, high))
        if shape == x.shape:
            return x
        if not is_static(low + high):
            return self.emit_update_slice(self.emit_broadcast(fill, shape), x, low)
        amounts = (
            f", low = {format_list(low)}, high = {format_list(high)}, interior = {[0] * len(low)}"
        )
        return self.emit_op("pad", [x, fill], x.dtype, shape, amounts)

    def pad_to_minimum(self, x: Tensor, minimum_shape: Shape) -> Tensor:
        """Pad each dynamic axis of `x` with zeros up to `minimum_shape`.

        Shape refinement rejects an access outside `x` even if it never happens, as in a loop with
        no iteration. For any other shape the amounts are 0, and XLA removes the pad.
        """
        amounts = tuple(
            0 if is_static([dim]) else dims.maximum(minimum - dim, 0)
            for dim, minimum in zip(x.shape, minimum_shape)
        )
        if all(amount == 0 for amount in amounts):
            return x
        return self.emit_pad(x, self.emit_scalar(0, x.dtype), (0,) * len(amounts), amounts)

    def resize_to_declared(self, x: Tensor, axes: Sequence[int]) -> Tensor:
        """Pad or crop `axes` of an argument to the dimensions that they share with other axes.

        Shape refinement then succeeds for inputs that differ, and their check poisons the outputs.
        """
        actual_shape, rank = x.shape, len(x.shape)
        for axis in axes:
            actual_dim = dims.Symbol(f"actual{axis}", 0, dims.get_upper_bound(x.shape[axis]))
            self.known[actual_dim] = self.emit_axis_dim(x, axis)
            actual_shape = replace_dim(actual_shape, axis, actual_dim)
        padded = self.pad_to_minimum(x._replace(shape=actual_shape), x.shape)
        return self.emit_slice(padded, (0,) * rank, x.shape, (1,) * rank)

    def emit_gather(
        self, x: Tensor, indices: Tensor, axis: int, depth: int, shape: Shape
    ) -> Tensor:
        """Gather along `depth` axes starting at `axis`. The indices must be in range.

        `indices` has a trailing axis of length `depth`, which is optional if `depth` is 1.
        """
        batch_rank = len(shape) - len(x.shape) + depth
        x = self.pad_to_minimum(x, tuple(int(0 <= i - axis < depth) for i in range(len(x.shape))))
        indexed_axes = format_list(range(axis, axis + depth))
        offset_axes = format_list([*range(axis), *range(axis + batch_rank, len(shape))])
        dimension_numbers = (
            "dimension_numbers = #stablehlo.gather<"
            f"offset_dims = {offset_axes}, "
            f"collapsed_slice_dims = {indexed_axes}, start_index_map = {indexed_axes}, "
            f"index_vector_dim = {batch_rank}>"
        )
        slice_shape, result = (
            x.shape[:axis] + (1,) * depth + x.shape[axis + depth :],
            (x.dtype, shape),
        )
        if is_static(slice_shape):
            attributes = f"{dimension_numbers}, slice_sizes = {format_i64_array(slice_shape)}"
            return self.emit_generic_op("gather", [x, indices], TensorType(*result), attributes)
        operands = [x, indices, self.emit_dim_vector(slice_shape)]
        return self.emit_generic_op(
            "dynamic_gather", operands, TensorType(*result), dimension_numbers
        )

    def emit_bitcast(self, x: Tensor, dtype: DType, shape: Shape) -> Tensor:
        if dtypes.is_complex(x.dtype):
            part_dtype, pair_shape = dtypes.parse_dtype(f"f{x.dtype.itemsize // 2}"), (*x.shape, 2)
            parts = [self.emit_elementwise(name, x, dtype=part_dtype) for name in ("real", "imag")]
            x = self.emit_concat(
                [self.emit_reshape(p, (*x.shape, 1)) for p in parts], len(x.shape), pair_shape
            )
            return self.emit_reshape(self._emit_width_bitcast(x, dtype), shape)
        if not dtypes.is_complex(dtype):
            return self.emit_op("bitcast_convert", [x], dtype, shape)
        x = self.emit_reshape(
            self._emit_width_bitcast(x, dtypes.parse_dtype(f"f{dtype.itemsize // 2}")), (*shape, 2)
        )
        origin, ones = (0,) * len(shape), (1,) * len(x.shape)
        parts = [self.emit_slice(x, (*origin, part), (*shape, 1), ones) for part in (0, 1)]
        return self.emit_elementwise(
            "complex", *(self.emit_reshape(p, shape) for p in parts), dtype=dtype
        )

    def _emit_width_bitcast(self, x: Tensor, dtype: DType) -> Tensor:
        """Bitcast `x` to `dtype`. The caller reshapes the result."""
        if x.dtype == dtype:
            return x
        if (count := dtype.itemsize // x.dtype.itemsize) > 1:
            x = self.emit_reshape(x, (dims.product(x.shape) // count, count))
        return self.emit_bitcast(x, *ops.Bitcast(dtype=dtype).infer(TensorType(x.dtype, x.shape)))

    def emit_matmul(self, x: Tensor, y: Tensor) -> Tensor:
        """Multiply two matrices, or two batches of matrices."""
        batch_rank, shape = len(x.shape) - 2, (*x.shape[:-1], y.shape[-1])
        axes = ", batching_dims = [0] x [0]" * batch_rank
        axes += f", contracting_dims = [{batch_rank + 1}] x [{batch_rank}]"
        axes += ", precision = [HIGHEST, HIGHEST]"
        return self.emit_op("dot_general", [x, y], x.dtype, shape, axes)

    def _split_window_padding(
        self, x: Tensor, fill: Tensor, pairs: ops.Pairs
    ) -> tuple[Tensor, list[list[Dim]]]:
        """Return the operand and the static padding attribute. Dynamic padding becomes a pad."""
        low, high = (0, 0, *(a for a, _ in pairs)), (0, 0, *(b for _, b in pairs))
        if is_static(low + high):
            return x, [list(pair) for pair in pairs]
        return self.emit_pad(x, fill, low, high), [[0, 0] for _ in pairs]

    def emit_conv(
        self, x: Tensor, weight: Tensor, op: ops.Conv, pairs: ops.Pairs, shape: Shape
    ) -> Tensor:
        x, padding = self._split_window_padding(x, self.emit_scalar(0, x.dtype), pairs)
        axes = join_items(range(len(pairs)))
        attributes = (
            f"dimension_numbers = #stablehlo.conv<[b, f, {axes}]x[o, i, {axes}]->[b, f, {axes}]>, "
            f"window_strides = {format_i64_array(op.strides)}, "
            f"rhs_dilation = {format_i64_array(op.dilations)}, "
            f"padding = dense<{padding}> : tensor<{len(pairs)}x2xi64>, batch_group_count = 1 : i64,"
            f" feature_group_count = {op.groups} : i64, {FULL_PRECISION}"
        )
        return self.emit_generic_op(
            "convolution", [x, weight], TensorType(x.dtype, shape), attributes
        )

    def emit_pool(self, x: Tensor, op: ops.WindowReduce, pairs: ops.Pairs, shape: Shape) -> Tensor:
        fill = self.emit_scalar(ops.identity_of(op.kind, x.dtype), x.dtype)
        x, padding = self._split_window_padding(x, fill, pairs)
        window, strides, dilations = (
            (1, 1, *items) for items in (op.window, op.strides, op.dilations)
        )
        suffix = f", window_strides = {format_i64_array(strides)}"
        suffix += f", window_dilations = {format_i64_array(dilations)}"
        return self.emit_reduce_window(
            x, op.kind, window, [[0, 0], [0, 0], *padding], shape, suffix
        )

    def emit_reduce_window(
        self,
        x: Tensor,
        kind: ReduceKind,
        window: Shape,
        padding: list[list[Dim]],
        shape: Shape,
        suffix: str,
    ) -> Tensor:
        attributes = (
            f"window_dimensions = {format_i64_array(window)}, "
            f"padding = dense<{padding}> : tensor<{len(shape)}x2xi64>{suffix}"
        )
        return self._emit_reduction("reduce_window", x, kind, shape, attributes)

    def emit_reduce(self, x: Tensor, kind: ReduceKind, axes: Sequence[int]) -> Tensor:
        result_shape = tuple(dim for axis, dim in enumerate(x.shape) if axis not in axes)
        attributes = f"dimensions = {format_i64_array(axes)}"
        return self.emit_fence(
            self._emit_reduction("reduce", self.emit_fence(x), kind, result_shape, attributes)
        )

    def _emit_reduction(
        self, name: str, x: Tensor, kind: ReduceKind, shape: Shape, attributes: str
    ) -> Tensor:
        return self.emit_with_scalar_region(
            name,
            [x, self.emit_scalar(ops.identity_of(kind, x.dtype), x.dtype)],
            [self.create_tensor(x.dtype, shape)],
            attributes,
            [x.dtype] * 2,
            lambda a, b: self.emit_elementwise(COMBINERS[kind], a, b),
        )

    def emit_random_bits(self, shape: Shape) -> Tensor:
        """Emit int64 values that are uniform in [0, 2**53) and differ on each run."""
        limits = [
            self.emit_scalar(0, INT64),
            self.emit_scalar(2**53, INT64),
            self.emit_dim_vector(shape),
        ]
        return self.emit_op("rng", limits, INT64, shape, ", distribution = UNIFORM")

    def emit_branch(
        self, condition: Tensor, branches: Sequence[Body], results: list[Tensor]
    ) -> list[Tensor]:
        """Emit a conditional over the then and else `branches`, and return `results`."""
        self.emit_line(f'{format_names(results)} = "stablehlo.if"({condition.name}) ({{')
        self._emit_region(branches[0], results)
        self.emit_line("}, {")
        self._emit_region(branches[1], results)
        self.emit_line(f"}}) : (tensor<i1>) -> ({format_types(results)}){self.location}")
        return results

    def _emit_region(self, body: Body, results: Sequence[Tensor]) -> None:
        with self.enter_region():
            self.emit_terminator("stablehlo.return", self._coerce_shapes(body(), results))

    def _coerce_shapes(self, tensors: Sequence[Tensor], targets: Sequence[Tensor]) -> list[Tensor]:
        return [
            self.coerce_shape(x, other.shape) for x, other in zip(tensors, targets, strict=True)
        ]

    def emit_loop(self, op: ops.Loop, operands: Sequence[Tensor], body: Body) -> list[Tensor]:
        """Emit a loop. `body(counter, *carried)` returns the condition and the next state."""
        types = [(INT64, ()), (BOOL, ()), *(value.type for value in op.body.parameters[1:])]
        condition_arguments, state, results = (
            [self.create_tensor(*type) for type in types] for _ in range(3)
        )
        initial = self._coerce_shapes([self.emit_scalar(0, INT64), *operands], state)
        count = None if op.count is None else self.emit_dim_tensor(op.count)
        self.emit_line(f'{format_names(results)} = "stablehlo.while"({format_names(initial)}) ({{')
        self.emit_line(f"^bb0({format_declarations(condition_arguments)}):")
        with self.enter_region():
            condition = (
                self.emit_compare("LT", condition_arguments[0], count)
                if count
                else condition_arguments[1]
            )
            if count and not op.runs_out:
                condition = self.emit_elementwise("and", condition, condition_arguments[1])
            self.emit_terminator("stablehlo.return", [condition])
        self.emit_line("}, {")
        self.emit_line(f"^bb0({format_declarations(state)}):")

        def emit_step() -> list[Tensor]:
            next_counter = self.emit_elementwise("add", state[0], self.emit_scalar(1, INT64))
            return [next_counter, *body(state[0].name, *state[2:])]

        self._emit_region(emit_step, state)
        self.emit_line(f"}}) : {format_signature(initial, results)}{self.location}")
        return results[2:]


class BoundedBuilder(PlainBuilder):
    """The plain form, with the upper bound of each dynamic dimension in its types."""

    def format_encoding(self, shape: Shape) -> str:
        upper_bounds = [
            math.inf if is_static([dim]) else dims.get_upper_bound(dim) for dim in shape
        ]
        bounds = [int(upper) if 0 < upper <= _MAX_BOUND else "?" for upper in upper_bounds]
        return f", #stablehlo.bounds<{join_items(bounds)}>" if set(bounds) - {"?"} else ""


def _match_unsqueeze_axes(input_shape: Shape, output_shape: Shape) -> list[int] | None:
    """Map each axis to its result axis, or return None unless the reshape only inserts 1s."""
    axes: list[int] = []
    for axis, dim in enumerate(output_shape):
        if len(axes) < len(input_shape) and dim == input_shape[len(axes)]:
            axes.append(axis)
        elif dim != 1:
            return None
    return axes if len(axes) == len(input_shape) else None
