"""The lowering of each primitive without regions, for either form."""

from functools import partial

from bridge.backends.stablehlo.lowering_table import lowers
from bridge.backends.stablehlo.mlir_builder import Tensor
from bridge.backends.stablehlo.mlir_syntax import format_list
from bridge.backends.stablehlo.plain_builder import COMBINERS, PlainBuilder
from bridge.common import dims, ops
from bridge.common.dims import Dim, product
from bridge.common.ir import dtypes
from bridge.common.ir.dtypes import BOOL, COMPLEX64, COMPLEX128, FLOAT64, INT64, UINT8
from bridge.common.ir.op import Op, OpReference
from bridge.common.ir.types import TensorType, replace_dim

_ELEMENTWISE_MNEMONICS: dict[OpReference, str] = {
    ops.abs_: "abs",
    ops.sign: "sign",
    ops.floor: "floor",
    ops.ceil: "ceil",
    ops.sqrt: "sqrt",
    ops.log: "log",
    ops.tanh: "tanh",
    ops.atan2: "atan2",
    ops.add: "add",
    ops.minimum: "minimum",
    ops.maximum: "maximum",
    ops.not_: "not",
    ops.and_: "and",
    ops.or_: "or",
    ops.xor: "xor",
    ops.shift_left: "shift_left",
    ops.Select: "select",
    ops.neg: "negate",
    ops.round_: "round_nearest_even",
    ops.exp: "exponential",
    ops.expm1: "exponential_minus_one",
    ops.log1p: "log_plus_one",
    ops.sin: "sine",
    ops.cos: "cosine",
    ops.sub: "subtract",
    ops.mul: "multiply",
    ops.rem: "remainder",
    ops.pow_: "power",
}


def _lower_elementwise(
    name: str, builder: PlainBuilder, op: Op, result: TensorType, *operands: Tensor
) -> Tensor:
    return builder.emit_elementwise(
        name, *[builder.emit_broadcast(x, result.shape) for x in operands]
    )


def _lower_comparison(
    direction: str, builder: PlainBuilder, op: Op, result: TensorType, *operands: Tensor
) -> Tensor:
    return builder.emit_compare(
        direction, *[builder.emit_broadcast(x, result.shape) for x in operands]
    )


for _reference, _mnemonic in _ELEMENTWISE_MNEMONICS.items():
    lowers(_reference)(partial(_lower_elementwise, _mnemonic))
lowers(ops.eq)(partial(_lower_comparison, "EQ"))
lowers(ops.lt)(partial(_lower_comparison, "LT"))
lowers(ops.le)(partial(_lower_comparison, "LE"))


@lowers(ops.div)
def lower_div(builder: PlainBuilder, op: Op, result: TensorType, x: Tensor, y: Tensor) -> Tensor:
    x, y = builder.emit_broadcast(x, result.shape), builder.emit_broadcast(y, result.shape)
    return builder.emit_elementwise(
        "divide", x, builder.emit_divisor(y, x) if dtypes.is_float(y.dtype) else y
    )


@lowers(ops.shift_right)
def lower_shift_right(
    builder: PlainBuilder, op: Op, result: TensorType, x: Tensor, y: Tensor
) -> Tensor:
    kind = "logical" if dtypes.is_unsigned(x.dtype) else "arithmetic"
    return _lower_elementwise(f"shift_right_{kind}", builder, op, result, x, y)


@lowers(ops.Cast)
def lower_cast(builder: PlainBuilder, op: Op, result: TensorType, x: Tensor) -> Tensor:
    if result.dtype == BOOL:
        return builder.emit_compare("NE", x, builder.emit_full(x.shape, 0, x.dtype))
    return builder.emit_convert(x, result.dtype)


@lowers(ops.Bitcast)
def lower_bitcast(builder: PlainBuilder, op: Op, result: TensorType, x: Tensor) -> Tensor:
    x = builder.emit_convert(x, UINT8) if x.dtype == BOOL else x
    if result.dtype == BOOL:
        return lower_cast(builder, op, result, builder.emit_bitcast(x, UINT8, result.shape))
    return builder.emit_bitcast(x, *result)


@lowers(ops.DimsToTensor)
def lower_dims_to_tensor(builder: PlainBuilder, op: ops.DimsToTensor, result: TensorType) -> Tensor:
    if not result.shape:
        return builder.emit_dim_tensor(op.sizes[0], op.dtype)
    return builder.emit_reshape(builder.emit_dim_vector(op.sizes, op.dtype), op.shape)


@lowers(ops.MeasureDims)
def lower_measure_dims(builder: PlainBuilder, op: ops.MeasureDims, result: TensorType) -> Tensor:
    return lower_dims_to_tensor(builder, op, result)


@lowers(ops.TensorToDims)
def lower_tensor_to_dims(builder: PlainBuilder, op: Op, result: TensorType, x: Tensor) -> Tensor:
    return x


@lowers(ops.Iota)
def lower_iota(builder: PlainBuilder, op: Op, result: TensorType) -> Tensor:
    return builder.emit_iota(result.shape, 0, result.dtype)


@lowers(ops.Random)
def lower_random(builder: PlainBuilder, op: ops.Random, result: TensorType) -> Tensor:
    """Lower "uniform": as many random bits as the mantissa holds, scaled to [0, 1)."""
    mantissa_bits, compute_dtype = (
        int(dtypes.get_numeric_info(op.dtype).nmant),
        dtypes.get_compute_dtype(op.dtype),
    )
    bits = builder.emit_random_bits(op.shape)
    bits = builder.emit_elementwise(
        "shift_right_logical", bits, builder.emit_full(op.shape, 53 - mantissa_bits, INT64)
    )
    step = builder.emit_full(op.shape, 2.0**-mantissa_bits, compute_dtype)
    return builder.emit_convert(
        builder.emit_elementwise("multiply", builder.emit_convert(bits, compute_dtype), step),
        op.dtype,
    )


@lowers(ops.Reshape)
def lower_reshape(builder: PlainBuilder, op: Op, result: TensorType, x: Tensor) -> Tensor:
    return builder.emit_reshape(x, result.shape)


@lowers(ops.Transpose)
def lower_transpose(
    builder: PlainBuilder, op: ops.Transpose, result: TensorType, x: Tensor
) -> Tensor:
    return builder.emit_transpose(x, op.perm)


@lowers(ops.BroadcastTo)
def lower_broadcast_to(builder: PlainBuilder, op: Op, result: TensorType, x: Tensor) -> Tensor:
    return builder.emit_broadcast(x, result.shape)


@lowers(ops.Concat)
def lower_concat(
    builder: PlainBuilder, op: ops.Concat, result: TensorType, *parts: Tensor
) -> Tensor:
    return builder.emit_concat(parts, op.axis, result.shape)


@lowers(ops.Reverse)
def lower_reverse(builder: PlainBuilder, op: ops.Reverse, result: TensorType, x: Tensor) -> Tensor:
    return builder.emit_op("reverse", [x], *result, f", dims = {format_list(op.axes)}")


@lowers(ops.Slice)
def lower_slice(builder: PlainBuilder, op: ops.Slice, result: TensorType, x: Tensor) -> Tensor:
    if 0 in x.shape:
        return builder.emit_full(result.shape, 0, x.dtype)
    if builder.is_in_region:
        axes = zip(op.starts, op.sizes, op.steps)
        x = builder.pad_to_minimum(x, tuple(_get_minimum_dim(*axis) for axis in axes))
    return builder.emit_slice(x, op.starts, op.sizes, op.steps)


def _get_minimum_dim(start: Dim, count: Dim, step: int) -> int:
    """Return the dimension that the static part of a slice requires."""
    if not isinstance(count, int):
        return 0
    return (start if isinstance(start, int) else 0) + (count - 1) * step + 1


@lowers(ops.UpdateSlice)
def lower_update_slice(
    builder: PlainBuilder, op: ops.UpdateSlice, result: TensorType, x: Tensor, update: Tensor
) -> Tensor:
    if 0 in update.shape:
        return x
    minimum_shape = tuple(dim if isinstance(dim, int) else 0 for dim in update.shape)
    target = builder.pad_to_minimum(x, minimum_shape) if builder.is_in_region else x
    updated, rank = builder.emit_update_slice(target, update, op.starts), len(x.shape)
    return (
        updated if target is x else builder.emit_slice(updated, (0,) * rank, x.shape, (1,) * rank)
    )


@lowers(ops.Pad)
def lower_pad(
    builder: PlainBuilder, op: ops.Pad, result: TensorType, x: Tensor, fill: Tensor
) -> Tensor:
    return (
        builder.emit_broadcast(fill, result.shape)
        if 0 in x.shape
        else builder.emit_pad(x, fill, op.low, op.high)
    )


def _broadcast_dims(builder: PlainBuilder, indices: Tensor, items: list[Dim]) -> Tensor:
    """Broadcast one dimension per indexed axis to the shape of `indices`."""
    if len(items) == 1:
        return builder.emit_broadcast(
            builder.emit_dim_tensor(items[0], indices.dtype), indices.shape
        )
    return builder.emit_broadcast(
        builder.emit_dim_vector(tuple(items), indices.dtype), indices.shape
    )


def _clamp_indices(builder: PlainBuilder, indices: Tensor, counts: dims.Shape) -> Tensor:
    """Clamp `indices`. StableHLO specifies that gather clamps, but IREE's does not."""
    indices = builder.emit_elementwise(
        "minimum", indices, _broadcast_dims(builder, indices, [n - 1 for n in counts])
    )
    return builder.emit_elementwise(
        "maximum", indices, builder.emit_full(indices.shape, 0, indices.dtype)
    )


@lowers(ops.Gather)
def lower_gather(
    builder: PlainBuilder, op: ops.Gather, result: TensorType, x: Tensor, indices: Tensor
) -> Tensor:
    if 0 in x.shape:
        return builder.emit_full(result.shape, 0, x.dtype)
    return builder.emit_gather(
        x, _clamp_indices(builder, indices, (x.shape[op.axis],)), op.axis, 1, result.shape
    )


@lowers(ops.GatherNd)
def lower_gather_nd(
    builder: PlainBuilder, op: Op, result: TensorType, x: Tensor, indices: Tensor
) -> Tensor:
    if 0 in x.shape:
        return builder.emit_full(result.shape, 0, x.dtype)
    depth = int(indices.shape[-1])
    return builder.emit_gather(
        x, _clamp_indices(builder, indices, x.shape[:depth]), 0, depth, result.shape
    )


@lowers(ops.ScatterNd)
def lower_scatter_nd(
    builder: PlainBuilder,
    op: ops.ScatterNd,
    result: TensorType,
    x: Tensor,
    indices: Tensor,
    updates: Tensor,
) -> Tensor:
    """Scatter into a matrix with an extra row for out-of-range writes, which IREE keeps."""
    if 0 in updates.shape:
        return x
    depth, count = int(indices.shape[-1]), product(indices.shape[:-1])
    row_count, width = product(x.shape[:depth]), product(x.shape[depth:])
    indices = builder.emit_convert(builder.emit_reshape(indices, (count, depth)), INT64)
    is_in_range = builder.emit_compare(
        "EQ", indices, _clamp_indices(builder, indices, x.shape[:depth])
    )
    if depth > 1:
        strides = [product(x.shape[axis + 1 : depth]) for axis in range(depth)]
        offsets = builder.emit_elementwise(
            "multiply", indices, _broadcast_dims(builder, indices, strides)
        )
        indices = builder.emit_reshape(builder.emit_reduce(offsets, "sum", [1]), (count, 1))
        is_in_range = builder.emit_reshape(builder.emit_reduce(is_in_range, "all", [1]), (count, 1))
    indices = builder.emit_elementwise(
        "select", is_in_range, indices, _broadcast_dims(builder, indices, [row_count])
    )
    if (
        op.combine == "replace"
        and not builder.scatters_in_order
        and not dims.is_proven_le(count, 1)
    ):
        indices = _drop_overwritten(builder, indices, row_count)
    matrix = builder.emit_pad(
        builder.emit_reshape(x, (row_count, width)), builder.emit_scalar(0, x.dtype), (0, 0), (1, 0)
    )
    written = _scatter_rows(
        builder, matrix, indices, builder.emit_reshape(updates, (count, width)), op.combine
    )
    return builder.emit_reshape(
        builder.emit_slice(written, (0, 0), (row_count, width), (1, 1)), x.shape
    )


def _scatter_rows(
    builder: PlainBuilder, matrix: Tensor, indices: Tensor, updates: Tensor, combine: str
) -> Tensor:
    return builder.emit_with_scalar_region(
        "scatter",
        [builder.ensure_writable(matrix), builder.emit_fence(indices), builder.emit_fence(updates)],
        [builder.create_tensor(matrix.dtype, matrix.shape)],
        "scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = [1], "
        "inserted_window_dims = [0], scatter_dims_to_operand_dims = [0], index_vector_dim = 1>",
        [matrix.dtype] * 2,
        lambda a, b: (
            b if combine == "replace" else builder.emit_elementwise(COMBINERS[combine], a, b)
        ),
    )


def _drop_overwritten(builder: PlainBuilder, indices: Tensor, row_count: Dim) -> Tensor:
    """Send all but the last write to each row to row `row_count`, as StableHLO has no order."""
    order = builder.emit_iota(indices.shape, 0, INT64)
    last_writes = _scatter_rows(
        builder, builder.emit_full((row_count + 1, 1), 0, INT64), indices, order, "max"
    )
    is_last = builder.emit_compare(
        "EQ", order, builder.emit_gather(last_writes, indices, 0, 1, indices.shape)
    )
    return builder.emit_elementwise(
        "select", is_last, indices, _broadcast_dims(builder, indices, [row_count])
    )


@lowers(ops.Reduce)
def lower_reduce(builder: PlainBuilder, op: ops.Reduce, result: TensorType, x: Tensor) -> Tensor:
    if 0 in x.shape:
        return builder.emit_full(result.shape, ops.identity_of(op.kind, x.dtype), x.dtype)
    return builder.emit_reshape(builder.emit_reduce(x, op.kind, op.axes), result.shape)


@lowers(ops.Cumulative)
def lower_cumulative(
    builder: PlainBuilder, op: ops.Cumulative, result: TensorType, x: Tensor
) -> Tensor:
    """Lower to a window reduction. Legalization leaves only static axes."""
    window = replace_dim((1,) * len(x.shape), op.axis, x.shape[op.axis])
    return builder.emit_reduce_window(
        x, op.kind, window, [[dim - 1, 0] for dim in window], x.shape, ""
    )


@lowers(ops.Argsort)
def lower_argsort(builder: PlainBuilder, op: ops.Argsort, result: TensorType, x: Tensor) -> Tensor:
    def emit_comparator(a: Tensor, b: Tensor, *indices: Tensor) -> Tensor:
        a, b = (b, a) if op.descending else (a, b)
        if not dtypes.is_float(x.dtype):
            return builder.emit_compare("LT", a, b)
        before_nan = builder.emit_elementwise(
            "and", builder.emit_compare("EQ", a, a), builder.emit_compare("NE", b, b)
        )
        return builder.emit_elementwise("or", builder.emit_compare("LT", a, b), before_nan)

    return builder.emit_with_scalar_region(
        "sort",
        [x, builder.emit_iota(x.shape, op.axis, INT64)],
        [builder.create_tensor(x.dtype, x.shape), builder.create_tensor(*result)],
        f"dimension = {op.axis} : i64, is_stable = true",
        [x.dtype, x.dtype, INT64, INT64],
        emit_comparator,
    )


@lowers(ops.Matmul)
def lower_matmul(builder: PlainBuilder, op: Op, result: TensorType, x: Tensor, y: Tensor) -> Tensor:
    if 0 in x.shape + y.shape:
        return builder.emit_full(result.shape, 0, x.dtype)
    *batch, row_count, column_count = result.shape
    depth = min(x.shape[-1], y.shape[-2], key=lambda dim: not isinstance(dim, int))
    x, y = (
        builder.coerce_shape(x, (*x.shape[:-1], depth)),
        builder.coerce_shape(y, (*y.shape[:-2], depth, column_count)),
    )
    if product(y.shape[:-2]) == 1:  # a single unbatched product
        batch_shape: dims.Shape = ()
        row_count = product(x.shape[:-1])
    else:
        batch_shape = (product(batch),)
        x, y = (builder.emit_broadcast(z, (*batch, *z.shape[-2:])) for z in (x, y))
    x, y = (
        builder.emit_reshape(x, (*batch_shape, row_count, depth)),
        builder.emit_reshape(y, (*batch_shape, depth, column_count)),
    )
    return builder.emit_reshape(builder.emit_matmul(x, y), result.shape)


@lowers(ops.Conv)
def lower_conv(
    builder: PlainBuilder,
    op: ops.Conv,
    result: TensorType,
    x: Tensor,
    weight: Tensor,
    *bias: Tensor,
) -> Tensor:
    if 0 in x.shape + weight.shape:
        output = builder.emit_full(result.shape, 0, x.dtype)
    else:
        x = builder.coerce_shape(x, replace_dim(x.shape, 1, weight.shape[1] * op.groups))
        pairs = ops.explicit_padding(
            op.padding, x.shape[2:], weight.shape[2:], op.strides, op.dilations
        )
        output = builder.emit_conv(x, weight, op, pairs, result.shape)
    return (
        builder.emit_elementwise("add", output, builder.emit_broadcast(bias[0], result.shape, [1]))
        if bias
        else output
    )


@lowers(ops.WindowReduce)
def lower_window_reduce(
    builder: PlainBuilder, op: ops.WindowReduce, result: TensorType, x: Tensor
) -> Tensor:
    if 0 in x.shape:
        return builder.emit_full(result.shape, ops.identity_of(op.kind, x.dtype), x.dtype)
    pairs = ops.explicit_padding(op.padding, x.shape[2:], op.window, op.strides, op.dilations)
    return builder.emit_pool(x, op, pairs, result.shape)


@lowers(ops.Dft)
def lower_dft(builder: PlainBuilder, op: ops.Dft, result: TensorType, x: Tensor) -> Tensor:
    """Lower to a complex FFT. Legalization leaves only static axes."""
    last = len(x.shape) - 2
    order = [*range(len(x.shape))]
    order[op.axis], order[last] = last, op.axis
    x = builder.emit_transpose(x, order)
    signal = builder.emit_bitcast(x, COMPLEX128 if x.dtype == FLOAT64 else COMPLEX64, x.shape[:-1])
    kind = f", type = {'IFFT' if op.inverse else 'FFT'}, length = [{x.shape[last]}]"
    spectrum = builder.emit_op("fft", [signal], signal.dtype, signal.shape, kind)
    return builder.emit_transpose(builder.emit_bitcast(spectrum, x.dtype, x.shape), order)
