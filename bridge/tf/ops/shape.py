"""Operators that read shapes, create tensors or rearrange elements."""

from bridge.common import dims, limits, ops
from bridge.common.dims import Dim
from bridge.common.errors import ShapeError
from bridge.common.frontend.registry import parse_choice
from bridge.common.ir.builder import get_symbolic_value
from bridge.common.ir.dtypes import INT32, INT64, DType, is_float
from bridge.common.ir.graph import Value
from bridge.common.ir.modes import CopyPaddingMode
from bridge.common.ir.types import format_shape, normalize_axis, replace_dim
from bridge.tf.ops.attributes import Ints, read_dim_pairs, read_shape, replace_negative
from bridge.tf.ops.complex_numbers import convert_conj
from bridge.tf.registry import converts

_MIRROR_MODES: dict[str, CopyPaddingMode] = {"REFLECT": "reflect", "SYMMETRIC": "symmetric"}


@converts("Shape")
def convert_shape(x: Value, *, out_type: DType = INT32) -> Value:
    return ops.shape_of(x, out_type)


@converts("ShapeN")
def convert_shape_n(*tensors: Value, out_type: DType = INT32) -> list[Value]:
    return [ops.shape_of(x, out_type) for x in tensors]


@converts("Size")
def convert_size(x: Value, *, out_type: DType = INT32) -> Value:
    return ops.scalar(x.size, out_type)


@converts("Rank")
def convert_rank(x: Value) -> Value:
    return ops.scalar(x.rank, INT32)


@converts("BroadcastArgs")
def convert_broadcast_args(first: Value, second: Value) -> Value:
    result_shape = ops.broadcast_shapes(ops.sizes_of(first), ops.sizes_of(second))
    return ops.dims_to_tensor(result_shape, first.dtype)


@converts("ConcatOffset")
def convert_concat_offset(axis: Value, *shapes: Value, shape_type: DType = INT32) -> list[Value]:
    zeros = (0,) * shapes[0].shape[0]
    index = normalize_axis(ops.int_of(axis, "the axis"), len(zeros))
    offsets = []
    start: Dim = 0
    for input_shape in shapes:
        offsets.append(ops.dims_to_tensor(replace_dim(zeros, index, start), shape_type))
        start += ops.sizes_of(input_shape)[index]
    return offsets


@converts("EnsureShape")
def convert_ensure_shape(x: Value, *, shape: tuple[int | None, ...] | None) -> Value:
    if shape is None:
        return x
    if len(shape) != x.rank:
        raise ShapeError(f"{x} is declared to be {format_shape(shape)}.")
    declared = tuple(actual_dim if dim is None else dim for actual_dim, dim in zip(x.shape, shape))
    return ops.reshape(x, ops.unify_shapes(x.shape, declared, "a tensor and its declared shape"))


@converts("StopGradient", "Snapshot", "DeepCopy", "GuaranteeConst")
def convert_identity(x: Value) -> Value:
    return x


@converts("PreventGradient")
def convert_prevent_gradient(x: Value, *, message: str = "") -> Value:
    return x


@converts("Fill")
def convert_fill(dims: Value, value: Value) -> Value:
    return ops.broadcast_to(ops.reshape(value, ()), read_shape(dims))


@converts("Empty")
def convert_empty(dims: Value, *, dtype: DType, init: bool = False) -> Value:
    return ops.full(ops.sizes_of(dims), 0, dtype)


@converts("ZerosLike", itemwise=True)
def convert_zeros_like(x: Value) -> Value:
    return ops.full_like(x, 0)


@converts("OnesLike")
def convert_ones_like(x: Value) -> Value:
    return ops.full_like(x, 1)


def _is_integral(x: Value) -> bool:
    """Whether a float scalar is known to be an integer, as one that is cast from a dimension is."""
    symbolic_value = get_symbolic_value(x)
    return symbolic_value is not None and symbolic_value.item() is not None


@converts("Range")
def convert_range(start: Value, limit: Value, delta: Value) -> Value:
    start, limit, delta = (ops.reshape(x, ()) for x in (start, limit, delta))
    message = "the step of a range must lead from its start to its limit"
    if is_float(start.dtype) and not all(map(_is_integral, (start, limit, delta))):
        steps = (limit - start) / delta
        ops.assert_((steps >= 0) & (steps < 2.0**63), f"{message}.")
        count = dims.maximum(ops.size_of(ops.cast(ops.ceil(steps), INT64)), 0)
        return ops.iota(count, start.dtype) * delta + start
    first, last, step = (ops.size_of(ops.cast(x, INT64)) for x in (start, limit, delta))
    stride = dims.maximum(step, -step)
    distance = (last - first) * dims.clamp(step, -1, 1)
    ops.require(1, "<=", stride, message)
    ops.require(0, "<=", distance, message)
    return ops.iota(dims.maximum(dims.ceildiv(distance, stride), 0), start.dtype) * delta + start


@converts("LinSpace")
def convert_lin_space(start: Value, stop: Value, num: Value) -> Value:
    count = ops.size_of(num)
    ops.require(1, "<=", count, "the number of points must be positive")
    index, last = ops.iota(count), dims.maximum(count - 1, 1)
    points = start + ops.cast(index, start.dtype) * ((stop - start) / last)
    return ops.select(ops.eq(index, last), stop, points)


@converts("Reshape")
def convert_reshape(x: Value, shape: Value) -> Value:
    return ops.reshape(x, ops.sizes_of(shape))


@converts("ExpandDims")
def convert_expand_dims(x: Value, axis: Value) -> Value:
    return ops.expand_dims(x, ops.int_of(axis, "the axis"))


@converts("Squeeze")
def convert_squeeze(x: Value, *, squeeze_dims: Ints = ()) -> Value:
    """Without axes, the rank depends on the shape. A dynamic dimension is assumed not to be 1."""
    if squeeze_dims:
        return ops.squeeze(x, squeeze_dims)
    ones = [axis for axis, dim in enumerate(x.shape) if dim != 0 and dims.is_proven_le(dim, 1)]
    for axis, dim in enumerate(x.shape):
        if axis not in ones and dim != 0 and not dims.is_proven_le(2, dim):
            is_not_1 = dims.indicator_le(dim, 0) + dims.indicator_le(2, dim)
            message = (
                f"{dim} must not be 1, or tf.squeeze with no axis also drops axis {axis}. "
                "Fix that dimension with shapes= (--shape)"
            )
            ops.assume_size(1, "<=", is_not_1, message)
    return ops.squeeze(x, ones)


@converts("Transpose")
def convert_transpose(x: Value, perm: Value) -> Value:
    return ops.transpose(x, ops.ints_of(perm, "the order of the axes"))


@converts("ConjugateTranspose")
def convert_conjugate_transpose(x: Value, perm: Value) -> Value:
    return convert_transpose(convert_conj(x), perm)


@converts("BroadcastTo")
def convert_broadcast_to(x: Value, shape: Value) -> Value:
    return ops.broadcast_to(x, ops.sizes_of(shape))


@converts("Tile")
def convert_tile(x: Value, multiples: Value) -> Value:
    repeats = read_shape(multiples)
    if len(repeats) == x.rank and all(1 in pair for pair in zip(x.shape, repeats)):
        return ops.broadcast_to(x, [dim * count for dim, count in zip(x.shape, repeats)])
    if (
        x.symbolic_value is not None
        and x.rank == 1
        and isinstance(repeats[0], int)
        and 0 < repeats[0] < 9
    ):
        return ops.concat([x] * repeats[0], 0)  # preserves the symbolic value
    return ops.tile(x, repeats=repeats)


@converts("Pack")
def convert_pack(*parts: Value, axis: int = 0) -> Value:
    return ops.stack(parts, axis)


@converts("ParallelConcat")
def convert_parallel_concat(*parts: Value, shape: tuple[int | None, ...] | None) -> Value:
    return convert_ensure_shape(ops.concat(parts, 0), shape=shape)


@converts("Unpack")
def convert_unpack(x: Value, *, num: int, axis: int = 0) -> list[Value]:
    limits.check_limit("the number of parts of a split", num, limits.MAX_SPLIT_PARTS)
    ops.require(
        x.shape[normalize_axis(axis, x.rank)],
        "==",
        num,
        f"dimension {axis} of {x} must equal num={num}",
    )
    return [ops.item(x, axis, index) for index in range(num)]


@converts("Concat")
def convert_concat(axis: Value, *parts: Value) -> Value:
    return ops.concat(parts, ops.int_of(axis, "the axis"))


@converts("ConcatV2")
def convert_concat_v2(*parts_and_axis: Value) -> Value:
    return convert_concat(parts_and_axis[-1], *parts_and_axis[:-1])


@converts("Split")
def convert_split(axis: Value, x: Value, *, num_split: int) -> list[Value]:
    return ops.split(x, ops.int_of(axis, "the axis"), num_split)


@converts("SplitV")
def convert_split_v(x: Value, size_splits: Value, axis: Value, *, num_split: int) -> list[Value]:
    index = normalize_axis(ops.int_of(axis, "the axis"), x.rank)
    counts = ops.sizes_of(ops.reshape(size_splits, (num_split,)))
    rest = x.shape[index] - sum(dims.maximum(count, 0) for count in counts)
    return ops.split(x, index, [replace_negative(count, rest) for count in counts])


@converts("ReverseV2")
def convert_reverse_v2(x: Value, axes: Value) -> Value:
    return ops.reverse(x, ops.ints_of(axes, "the axes"))


@converts("Reverse")
def convert_reverse(x: Value, mask: Value) -> Value:
    return ops.reverse(x, [axis for axis, flag in enumerate(ops.ints_of(mask, "the axes")) if flag])


@converts("ReverseSequence")
def convert_reverse_sequence(
    x: Value, lengths: Value, *, seq_dim: int, batch_dim: int = 0
) -> Value:
    ops.unify_shapes(lengths.shape, [x.shape[batch_dim]], "the lengths and the batch")
    is_in_range = (lengths >= 0) & (lengths <= x.shape[seq_dim])
    ops.assert_(
        is_in_range,
        "a sequence length is negative, or exceeds the time dimension; check the inputs.",
    )
    return ops.reverse_sequences(x, lengths, time_axis=seq_dim, batch_axis=batch_dim)


@converts("Roll")
def convert_roll(x: Value, shifts: Value, axes: Value) -> Value:
    for shift, axis in zip(ops.sizes_of(shifts), ops.ints_of(axes, "the axes"), strict=True):
        x = ops.roll(x, shift, axis)
    return x


@converts("Pad", "PadV2")
def convert_pad(x: Value, paddings: Value, value: Value | None = None) -> Value:
    return ops.pad(x, read_dim_pairs(paddings, "the paddings"), value or 0)


@converts("MirrorPad")
def convert_mirror_pad(x: Value, paddings: Value, *, mode: str) -> Value:
    padding_mode = parse_choice("mode", mode, _MIRROR_MODES)
    skipped = int(padding_mode == "reflect")
    amounts = read_dim_pairs(paddings, "the paddings")
    for pair, length in zip(amounts, x.shape):
        ops.require(
            dims.maximum(*pair),
            "<=",
            length - skipped,
            "the paddings exceed the dimension to mirror",
        )
    return ops.pad_with_copies(x, amounts=tuple(amounts), mode=padding_mode)


@converts("DataFormatVecPermute")
def convert_data_format_vec_permute(
    x: Value, *, src_format: str = "NHWC", dst_format: str = "NCHW"
) -> Value:
    if x.shape[0] == len(src_format) - 2:  # only the spatial axes are given
        src_format, dst_format = (
            names.replace("N", "").replace("C", "") for names in (src_format, dst_format)
        )
    ops.require(
        x.shape[0],
        "==",
        len(src_format),
        "the input must have one entry for each axis of src_format",
    )
    return ops.gather(x, ops.dims_to_tensor(map(src_format.index, dst_format)))


@converts("DataFormatDimMap")
def convert_data_format_dim_map(
    axes: Value, *, src_format: str = "NHWC", dst_format: str = "NCHW"
) -> Value:
    axis_map = ops.dims_to_tensor(map(dst_format.index, src_format), axes.dtype)
    return ops.gather(axis_map, ops.floor_mod(axes, len(src_format)))
