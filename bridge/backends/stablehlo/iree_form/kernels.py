"""IREE's form: the operations that lower to linalg loop nests."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from bridge.backends.stablehlo.mlir_builder import (
    Tensor,
    format_declarations,
    format_names,
    format_types,
)
from bridge.backends.stablehlo.mlir_syntax import format_list, join_items
from bridge.common import dims, ops
from bridge.common.dims import Shape
from bridge.common.ir import dtypes
from bridge.common.ir.dtypes import FLOAT32, FLOAT64, INT64, DType
from bridge.common.ir.types import is_static
from bridge.common.ops.windows import extents

if TYPE_CHECKING:
    from bridge.backends.stablehlo.iree_form.builder import IreeBuilder


def emit_empty(builder: IreeBuilder, dtype: DType, shape: Shape) -> Tensor:
    return builder.emit_foreign(
        f"tensor.empty({builder.format_dynamic_dims(shape)}) :", dtype, shape
    )


def emit_generic(
    builder: IreeBuilder,
    inputs: Sequence[tuple[Tensor, Sequence[str]]],
    init: Tensor,
    reduction_rank: int,
    body: Callable[..., str],
) -> Tensor:
    """Emit a `linalg.generic` over the axes of `init`, then `reduction_rank` reduction loops.

    The loops are d0, d1, ..., and each input comes with its index expressions. `body` maps the
    input elements and the accumulator to the new accumulator.
    """
    rank, operands = len(init.shape), [x for x, _ in inputs]
    axes = _list_loop_axes(0, rank + reduction_rank)
    index_lists = [*(coordinates for _, coordinates in inputs), axes[:rank]]
    maps = format_list(
        f"affine_map<({join_items(axes)}) -> ({join_items(coordinates)})>"
        for coordinates in index_lists
    )
    iterator_types = format_list(['"parallel"'] * rank + ['"reduction"'] * reduction_rank)
    ins_clause = f"ins({format_names(operands)} : {format_types(operands)}) " if operands else ""
    result = builder.create_tensor(init.dtype, init.shape)
    builder.emit_line(
        f"{result.name} = linalg.generic "
        f"{{indexing_maps = {maps}, iterator_types = {iterator_types}}} "
        f"{ins_clause}outs({init.name} : {init.text}) {{"
    )
    elements = [
        x._replace(name=builder.create_name(), text=builder.format_element(x.dtype))
        for x in (*operands, init)
    ]
    builder.emit_line(f"^bb0({format_declarations(elements)}):")
    with builder.enter_region():
        value = body(*(element.name for element in elements))
        builder.emit_line(f"linalg.yield {value} : {elements[-1].text}")
    builder.emit_line(f"}} -> {result.text}{builder.location}")
    return builder.emit_fence(result) if reduction_rank else result


def _emit_indices(builder: IreeBuilder, rank: int) -> list[str]:
    return [builder.emit_assignment(f"linalg.index {axis} : index") for axis in range(rank)]


def emit_broadcast(
    builder: IreeBuilder, x: Tensor, shape: Shape, axes: Sequence[int], ambiguous_axes: list[int]
) -> Tensor:
    """Avoid StableHLO's broadcasts: IREE merges them and loses which axes expand."""
    empty = emit_empty(builder, x.dtype, shape)
    if not ambiguous_axes:
        coordinates = ["0" if dim == 1 else f"d{axis}" for dim, axis in zip(x.shape, axes)]
        return emit_generic(builder, [(x, coordinates)], empty, 0, lambda element, _: element)
    x, last_indices = builder.emit_fence(x), [builder(dim - 1) for dim in x.shape]

    def read_element(_: str) -> str:
        coordinates = _emit_indices(builder, len(shape))
        return builder.emit_extract(
            x, [builder.apply("min", coordinates[a], b) for a, b in zip(axes, last_indices)]
        )

    return emit_generic(builder, [], empty, 0, read_element)


def emit_gather(
    builder: IreeBuilder, x: Tensor, indices: Tensor, axis: int, depth: int, shape: Shape
) -> Tensor:
    x, batch = builder.emit_fence(x), len(shape) - len(x.shape) + depth
    batch_axes = _list_loop_axes(axis, batch)
    if len(indices.shape) > batch:
        origin, ones, column = (0,) * batch, (1,) * (batch + 1), indices.shape[:-1]
        columns = [
            builder.emit_slice(indices, (*origin, i), (*column, 1), ones) for i in range(depth)
        ]
        parts = [builder.emit_reshape(part, column) for part in columns]
    else:
        parts = [indices]
    # An index into an empty axis has failed its check, but must not read past the allocation.
    indexed_count = dims.product(x.shape[axis : axis + depth])
    is_nonempty = (
        None if dims.is_proven_le(1, indexed_count) else builder(dims.minimum(indexed_count, 1))
    )

    def read_element(*elements: str) -> str:
        cast = f"{builder.format_element(indices.dtype)} to index"
        gathered_coordinates = [
            builder.emit_assignment(f"arith.index_cast {index} : {cast}") for index in elements[:-1]
        ]
        coordinates = _emit_indices(builder, len(shape))
        index = [*coordinates[:axis], *gathered_coordinates, *coordinates[axis + batch :]]
        if is_nonempty and len(index) > 1:
            index = [builder.apply("mul", coordinate, is_nonempty) for coordinate in index]
        return builder.emit_extract(x, index)

    return emit_generic(
        builder,
        [(part, batch_axes) for part in parts],
        emit_empty(builder, x.dtype, shape),
        0,
        read_element,
    )


def _emit_arithmetic(builder: IreeBuilder, kind: str, dtype: DType, left: str, right: str) -> str:
    if kind == "max":
        name = {"i": "maxsi", "u": "maxui"}.get(dtype.kind, "maximumf")
    else:
        name = {"sum": "add", "prod": "mul"}[kind] + "fi"[dtypes.is_integer(dtype)]
    return builder.emit_assignment(
        f"arith.{name} {left}, {right} : {builder.format_element(dtype)}"
    )


def emit_float64_sum(builder: IreeBuilder, x: Tensor, axes: Sequence[int]) -> Tensor:
    """Accumulate in float64, since IREE sums sequentially and a long sum loses precision."""
    parallel_axes = [axis for axis in range(len(x.shape)) if axis not in axes]
    coordinates = [f"d{[*parallel_axes, *axes].index(axis)}" for axis in range(len(x.shape))]
    init = _emit_fill(builder, tuple(x.shape[axis] for axis in parallel_axes), 0, FLOAT64)

    def accumulate(element: str, total: str) -> str:
        upcast_element = builder.emit_assignment(f"arith.extf {element} : f32 to f64")
        return _emit_arithmetic(builder, "sum", FLOAT64, total, upcast_element)

    return builder.emit_convert(
        emit_generic(builder, [(builder.emit_fence(x), coordinates)], init, len(axes), accumulate),
        FLOAT32,
    )


def _pad_for_windows(
    builder: IreeBuilder,
    x: Tensor,
    fill: float,
    pairs: ops.Pairs,
    window_extents: Shape,
    counts: Shape,
) -> Tensor:
    """Pad `x`, and crop each axis with a single window to that window.

    IREE drops a loop with one iteration, and then takes the window's size from `x`.
    """
    low, high = (0, 0, *(a for a, _ in pairs)), (0, 0, *(b for _, b in pairs))
    x = builder.emit_pad(x, builder.emit_scalar(fill, x.dtype), low, high)
    shape = x.shape[:2] + tuple(
        dims.minimum(dim, extent) if dims.is_proven_le(count, 1) else dim
        for dim, extent, count in zip(x.shape[2:], window_extents, counts)
    )
    if shape != x.shape:
        x = builder.emit_slice(x, (0,) * len(shape), shape, (1,) * len(shape))
    return builder.emit_fence(x)


def _emit_fill(builder: IreeBuilder, shape: Shape, number: float, dtype: DType) -> Tensor:
    empty, element = (
        emit_empty(builder, dtype, shape),
        builder.emit_extract(builder.emit_scalar(number, dtype)),
    )
    operands = f"ins({element} : {builder.format_element(dtype)}) outs({empty.name} : {empty.text})"
    return builder.emit_foreign(f"linalg.fill {operands} ->", dtype, shape)


def _emit_operand_fence(builder: IreeBuilder, x: Tensor) -> Tensor:
    """Hide equal dimensions: IREE 3.14's data tiling packs only part of such a matrix."""
    dynamic_dims = [builder(dim) for dim in x.shape if not is_static([dim])]
    if len(dynamic_dims) < 2:
        return builder.emit_fence(x)
    return builder.emit_tie_shape(x, join_items(map(builder.emit_opaque_dim, dynamic_dims)))


def emit_matmul(builder: IreeBuilder, x: Tensor, y: Tensor) -> Tensor:
    """Avoid `dot_general`, which IREE lowers through reshapes that need static shapes."""
    factors = [_emit_operand_fence(builder, x), _emit_operand_fence(builder, y)]
    zeros = _emit_fill(builder, (*x.shape[:-1], y.shape[-1]), 0, x.dtype)
    name = "matmul" if len(x.shape) == 2 else "batch_matmul"
    inputs = f"ins({format_names(factors)} : {format_types(factors)})"
    prefix = f"linalg.{name} {inputs} outs({format_declarations([zeros])}) ->"
    return builder.emit_fence(builder.emit_foreign(prefix, x.dtype, zeros.shape))


def emit_conv(
    builder: IreeBuilder, x: Tensor, weight: Tensor, op: ops.Conv, pairs: ops.Pairs, shape: Shape
) -> Tensor:
    """Emit im2col and a matrix product, since only products get IREE's fast kernels."""
    filter_count, depth, *window = weight.shape
    x = _pad_for_windows(builder, x, 0, pairs, extents(window, op.dilations), shape[2:])
    if depth == 1 and filter_count == op.groups:
        return _emit_depthwise_conv(
            builder, x, builder.emit_reshape(weight, (filter_count, *window)), op, shape
        )
    batch, channels, spatial = x.shape[0], x.shape[1], shape[2:]
    count, group_shape = len(pairs), (op.groups,) * (op.groups > 1)
    window_axes, output_axes = _list_loop_axes(1, count), _list_loop_axes(count + 2, count)
    columns = emit_generic(
        builder,
        [(x, [f"d{count + 1}", "d0", *_format_window_indices(op, output_axes, window_axes)])],
        emit_empty(builder, x.dtype, (channels, *window, batch, *spatial)),
        0,
        lambda element, _: element,
    )
    row_count = depth * dims.product(window)
    total = builder.emit_matmul(
        builder.emit_reshape(weight, (*group_shape, filter_count // op.groups, row_count)),
        builder.emit_reshape(columns, (*group_shape, row_count, batch * dims.product(spatial))),
    )
    total = builder.emit_reshape(total, (filter_count, batch, *spatial))
    return builder.emit_transpose(total, [1, 0, *range(2, len(shape))])


def _emit_depthwise_conv(
    builder: IreeBuilder, x: Tensor, weight: Tensor, op: ops.Conv, shape: Shape
) -> Tensor:
    """Emit a convolution with one filter per channel."""
    output_axes, window_axes = (
        _list_loop_axes(2, len(shape) - 2),
        _list_loop_axes(len(shape), len(shape) - 2),
    )
    inputs = [
        (x, ["d0", "d1", *_format_window_indices(op, output_axes, window_axes)]),
        (weight, ["d1", *window_axes]),
    ]

    def accumulate(a: str, b: str, total: str) -> str:
        return _emit_arithmetic(
            builder, "sum", x.dtype, total, _emit_arithmetic(builder, "prod", x.dtype, a, b)
        )

    return emit_generic(
        builder, inputs, _emit_fill(builder, shape, 0, x.dtype), len(window_axes), accumulate
    )


def emit_pool(
    builder: IreeBuilder, x: Tensor, op: ops.WindowReduce, pairs: ops.Pairs, shape: Shape
) -> Tensor:
    identity = ops.identity_of(op.kind, x.dtype)
    output_axes, window_axes = (
        _list_loop_axes(2, len(pairs)),
        _list_loop_axes(len(shape), len(pairs)),
    )
    x = _pad_for_windows(builder, x, identity, pairs, extents(op.window, op.dilations), shape[2:])
    inputs = [
        (x, ["d0", "d1", *_format_window_indices(op, output_axes, window_axes)]),
        (emit_empty(builder, x.dtype, op.window), window_axes),  # only its shape is used
    ]
    return emit_generic(
        builder,
        inputs,
        _emit_fill(builder, shape, identity, x.dtype),
        len(window_axes),
        lambda element, _, total: _emit_arithmetic(builder, op.kind, x.dtype, total, element),
    )


def emit_dim_vector(builder: IreeBuilder, items: Shape, dtype: DType) -> Tensor:
    """Not `tensor.from_elements`, whose constant elements IREE may write out of bounds."""
    first, *others = map(builder, items)

    def select_dim(_: str) -> str:
        (position,), selected = _emit_indices(builder, 1), first
        for index, dim in enumerate(others, 1):
            is_selected = builder.emit_assignment(
                f"arith.cmpi eq, {position}, {builder(index)} : index"
            )
            selected = builder.emit_assignment(
                f"arith.select {is_selected}, {dim}, {selected} : index"
            )
        return builder.emit_index_cast(selected, dtype)

    return emit_generic(builder, [], emit_empty(builder, dtype, (len(items),)), 0, select_dim)


def emit_iota(builder: IreeBuilder, shape: Shape, axis: int, dtype: DType) -> Tensor:
    def emit_index(_: str) -> str:
        return builder.emit_index_cast(_emit_indices(builder, len(shape))[axis], INT64)

    return builder.emit_convert(
        emit_generic(builder, [], emit_empty(builder, INT64, shape), 0, emit_index), dtype
    )


def emit_opaque_copy(builder: IreeBuilder, x: Tensor) -> Tensor:
    """A copy that IREE can neither drop, hoist nor merge with another."""
    opaque_two = builder.emit_opaque_dim(builder(2))
    conditions = [
        builder.emit_assignment(f"arith.cmpi ugt, {opaque_two}, {builder(n)} : index")
        for n in (0, 1)
    ]
    others = [builder.emit_extract(builder.emit_scalar(n, x.dtype)) for n in (0, 1)]

    def copy_element(element: str, _: str) -> str:
        for condition, other in zip(conditions, others):  # one would fold if `x` is all `other`
            choice = f"arith.select {condition}, {element}, {other}"
            element = builder.emit_assignment(f"{choice} : {builder.format_element(x.dtype)}")
        return element

    return emit_generic(
        builder,
        [(x, _list_loop_axes(0, len(x.shape)))],
        emit_empty(builder, x.dtype, x.shape),
        0,
        copy_element,
    )


def _list_loop_axes(first: int, count: int) -> list[str]:
    return [f"d{axis}" for axis in range(first, first + count)]


def _format_window_indices(
    op: ops.Windowed, output_axes: Sequence[str], window_axes: Sequence[str]
) -> list[str]:
    axes = zip(output_axes, op.strides, window_axes, op.dilations)
    return [
        f"{position} * {stride} + {offset} * {dilation}"
        for position, stride, offset, dilation in axes
    ]
