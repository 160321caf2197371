"""Primitives that create tensors from dimensions, or copy elements unchanged."""

import math

from tvm import relax, tirx

from bridge.backends.relax import tir
from bridge.backends.relax.emitter import Expr, RelaxEmitter, clamp_dim, lower_dtype
from bridge.backends.relax.lowering_table import lowers
from bridge.backends.relax.tir import Index, Scalar, Tensor
from bridge.common import ops
from bridge.common.dims import Shape, is_proven_le, product
from bridge.common.ir import modes
from bridge.common.ir.dtypes import FLOAT32, DType
from bridge.common.ir.graph import Value
from bridge.common.ir.types import is_static, replace_dim

R = relax.op
# Exporters use the int64 limits for open slices. Sums of dimensions up to this cannot overflow.
_MAX_DIM = 2**59


@lowers(ops.Iota)
def lower_iota(emitter: RelaxEmitter, *, size: int, dtype: DType) -> Expr:
    return emitter.compute_result(lambda index: index[0].astype(lower_dtype(dtype)))


@lowers(ops.MeasureDims)
def lower_measure_dims(
    emitter: RelaxEmitter, *, sizes: Shape, shape: tuple[int, ...], dtype: DType
) -> Expr:
    return lower_dims_to_tensor(emitter, sizes=sizes, shape=shape, dtype=dtype)


@lowers(ops.DimsToTensor)
def lower_dims_to_tensor(
    emitter: RelaxEmitter, *, sizes: Shape, shape: tuple[int, ...], dtype: DType
) -> Expr:
    def compute_element(index: Index, items: list[Scalar]) -> Scalar:
        flat_index, selected = tir.ravel_index(index, shape), items[0]
        for item_index, item in enumerate(items[1:], 1):
            selected = tirx.Select(flat_index == item_index, item, selected)
        return selected.astype(lower_dtype(dtype))

    return emitter.compute_result(compute_element, [emitter.lower_dim(size) for size in sizes])


def read_signed_dims(emitter: RelaxEmitter, x: Expr) -> Expr:
    """Return a Relax shape with `max(v, 0)` and `max(-v, 0)` for each element `v` of `x`."""

    def compute_part(index: Index, x: Tensor) -> Scalar:
        number = x[tuple(tir.unravel_index(index[0] // 2, x.shape))]
        if tir.get_dtype(number) == "uint64":
            number = tirx.min(number, tir.create_const_like(number, _MAX_DIM))
        number = tirx.max(tirx.min(number.astype("int64"), _MAX_DIM), -_MAX_DIM)
        return tirx.max(tirx.Select(index[0] % 2 == 0, number, -number), 0)

    count = 2 * math.prod(map(int, x.ty.shape.values))
    return R.tensor_to_shape(
        emitter.emit_compute("sizes", [tir.create_int64(count)], compute_part, x)
    )


@lowers(ops.TensorToDims)
def lower_tensor_to_dims(emitter: RelaxEmitter, x: Value) -> Expr:
    symbolic_value = emitter.node.results[0].symbolic_value
    pattern: list[Scalar] = []
    for size in () if symbolic_value is None else symbolic_value.flat:
        if size in emitter.node.defines:
            pattern += emitter.define_symbol(size, signed=True)
        else:
            pattern += [emitter.create_variable("unused"), emitter.create_variable("unused")]
    if pattern:
        emitter.match_dims(read_signed_dims(emitter, emitter[x]), pattern)
    return emitter[x]


@lowers(ops.Random)
def lower_random(
    emitter: RelaxEmitter, *, distribution: modes.Distribution, shape: Shape, dtype: DType
) -> Expr:
    distribution_parameters = [tirx.FloatImm("float64", 0), tirx.FloatImm("float64", 1)]
    result = emitter.emit(emitter.allocate_like(emitter.node.results[0]))
    # An impure call, since TVM merges equal calls of `call_dps_packed`.
    function = relax.ExternFunc(f"tvm.contrib.random.{distribution}")
    emitter.emit(
        relax.Call(function, [*distribution_parameters, result], ty_args=[relax.TupleType([])])
    )
    return result


@lowers(ops.Reshape)
def lower_reshape(emitter: RelaxEmitter, x: Value, *, shape: Shape) -> Expr:
    is_same_size = product(map(clamp_dim, shape)) == product(map(clamp_dim, x.shape))
    if 0 not in x.shape and (is_same_size or emitter.is_checked_on_entry(shape, x.shape)):
        return R.reshape(emitter[x], emitter.lower_shape(shape))

    def compute_element(index: Index, x: Tensor, shape: Index) -> Scalar:
        return tir.read_clamped(x, tir.unravel_index(tir.ravel_index(index, shape), x.shape))

    return emitter.compute_result(compute_element, x, emitter.lower_shape(shape))


@lowers(ops.Transpose)
def lower_transpose(emitter: RelaxEmitter, x: Value, *, perm: tuple[int, ...]) -> Expr:
    return R.permute_dims(emitter[x], list(perm))


@lowers(ops.BroadcastTo)
def lower_broadcast_to(emitter: RelaxEmitter, x: Value, *, shape: Shape) -> Expr:
    return R.broadcast_to(emitter.coerce_for_broadcast(x, shape), emitter.lower_shape(shape))


@lowers(ops.Concat)
def lower_concat(emitter: RelaxEmitter, *parts: Value, axis: int) -> Expr:
    shape = emitter.node.results[0].shape
    return R.concat(
        [emitter.coerce_shape(x, replace_dim(shape, axis, x.shape[axis])) for x in parts], axis
    )


@lowers(ops.Reverse)
def lower_reverse(emitter: RelaxEmitter, x: Value, *, axes: tuple[int, ...]) -> Expr:
    result = emitter[x]
    for axis in axes:
        result = R.flip(result, axis)
    return result


@lowers(ops.Slice)
def lower_slice(
    emitter: RelaxEmitter, x: Value, *, starts: Shape, sizes: Shape, steps: tuple[int, ...]
) -> Expr:
    axes = [axis for axis in range(x.rank) if (starts[axis], sizes[axis]) != (0, x.shape[axis])]
    ends = [start + (count - 1) * step + 1 for start, count, step in zip(starts, sizes, steps)]
    is_in_bounds = all(
        is_proven_le(0, starts[a]) and is_proven_le(ends[a], x.shape[a]) for a in axes
    )
    begin, end, strides = ([items[axis] for axis in axes] for items in (starts, ends, steps))
    if is_in_bounds and is_static([*begin, *end, *(x.shape[axis] for axis in axes)]):
        return R.strided_slice(emitter[x], axes, begin, end, strides, assume_inbound=True)

    def compute_element(index: Index, x: Tensor, starts: Index) -> Scalar:
        source_index = [start + i * step for start, i, step in zip(starts, index, steps)]
        return x[tuple(source_index)] if needs_no_clamp else tir.read_clamped(x, source_index)

    needs_no_clamp = is_in_bounds and all(is_proven_le(0, size) for size in x.shape)
    return emitter.compute_result(
        compute_element, x, [emitter.lower_dim(start) for start in starts]
    )


def _read_with_offset(x: Tensor, index: Index, starts: Index, fallback: Scalar) -> Scalar:
    """Read `x[index - starts]`, or return `fallback` if that is out of bounds."""
    source_index = tuple(i - start for i, start in zip(index, starts))
    return tirx.if_then_else(tir.is_in_bounds(source_index, x.shape), x[source_index], fallback)


@lowers(ops.UpdateSlice)
def lower_update_slice(emitter: RelaxEmitter, x: Value, update: Value, *, starts: Shape) -> Expr:
    def compute_element(index: Index, x: Tensor, update: Tensor, starts: Index) -> Scalar:
        return _read_with_offset(update, index, starts, x[tuple(index)])

    return emitter.compute_result(
        compute_element, x, update, [emitter.lower_dim(start) for start in starts]
    )


def emit_pad(emitter: RelaxEmitter, x: Expr, fill: Expr, low: Shape, shape: Shape) -> Expr:
    def compute_element(index: Index, x: Tensor, fill: Tensor, low: Index) -> Scalar:
        return _read_with_offset(x, index, low, fill[()])

    return emitter.emit_compute(
        "pad", emitter.lower_shape(shape), compute_element, x, fill, emitter.lower_shape(low)
    )


@lowers(ops.Pad)
def lower_pad(emitter: RelaxEmitter, x: Value, fill: Value, *, low: Shape, high: Shape) -> Expr:
    if x.dtype == FLOAT32 and fill.is_constant and is_static(low + high) and 0 not in x.shape:
        amounts = [amount for pair in zip(low, high) for amount in pair]
        return R.nn.pad(emitter[x], amounts, pad_value=float(ops.constant_of(fill, "a fill")))
    return emit_pad(emitter, emitter[x], emitter[fill], low, emitter.node.results[0].shape)


@lowers(ops.Gather)
def lower_gather(
    emitter: RelaxEmitter, x: Value, indices: Value, *, axis: int, indexing: modes.GatherIndexing
) -> Expr:
    if is_proven_le(1, x.shape[axis]):
        return R.take(emitter[x], emitter[indices], axis, mode="clip")

    def compute_element(index: Index, x: Tensor, indices: Tensor) -> Scalar:
        end = axis + len(indices.shape)
        axis_index = tir.clamp_index(indices[tuple(index[axis:end])], x.shape[axis])
        return tir.read_element(x, (*index[:axis], axis_index, *index[end:]))

    return emitter.compute_result(compute_element, x, indices)


@lowers(ops.GatherNd)
def lower_gather_nd(
    emitter: RelaxEmitter, x: Value, indices: Value, *, indexing: modes.GatherIndexing
) -> Expr:
    batch_rank, depth = indices.rank - 1, int(indices.shape[-1])

    def compute_element(index: Index, x: Tensor, indices: Tensor) -> Scalar:
        coordinates = [
            tir.clamp_index(indices[(*index[:batch_rank], k)], x.shape[k]) for k in range(depth)
        ]
        return tir.read_element(x, (*coordinates, *index[batch_rank:]))

    return emitter.compute_result(compute_element, x, indices)
