"""Slices, and writes into slices."""

from bridge.common import dims, ops
from bridge.common.dims import Dim
from bridge.common.errors import ShapeError
from bridge.common.ir.graph import Value
from bridge.tf.ops.attributes import replace_negative
from bridge.tf.registry import converts


@converts("Slice")
def convert_slice(x: Value, begin: Value, size: Value) -> Value:
    """A `size` of -1 extends to the end of the axis."""
    starts = ops.sizes_of(begin)
    counts = []
    for start, count, length in zip(starts, ops.sizes_of(size), x.shape, strict=True):
        ops.require(-1, "<=", count, "each size of a slice must be at least -1")
        counts.append(replace_negative(count, length - start))
    return ops.slice_(x, starts, counts)


def _slice_with_dynamic_step(
    x: Value, axis: int, start: Dim | None, stop: Dim | None, step: Dim
) -> Value:
    """`x[start:stop:step]` along an axis, for a step that is known only at run time."""
    length, backward = x.shape[axis], dims.indicator_le(step, -1)
    ops.require(1, "<=", dims.maximum(step, -step), "the step of a slice must not be 0")

    def resolve_index(index: Dim | None, default: Dim) -> Dim:
        if index is None:
            return default
        return dims.clamp(ops.from_start(index, length), -backward, length - backward)

    first = resolve_index(start, backward * (length - 1))
    last = resolve_index(stop, dims.where(backward, -1, length))
    distance = dims.maximum((last - first) * (1 - 2 * backward), 0)
    count = dims.ceildiv(distance, dims.maximum(dims.maximum(step, -step), 1))
    return ops.gather(x, ops.iota(dims.maximum(count, 0)) * step + first, axis)


@converts("StridedSlice")
def convert_strided_slice(
    x: Value,
    begin: Value,
    end: Value,
    strides: Value,
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> Value:
    """Python's subscripts: bit i of each mask describes entry i."""
    steps = ops.sizes_of(strides)
    new_axis_mask &= ~ellipsis_mask
    entries = (1 << len(steps)) - 1
    ellipsis_rank = x.rank - (entries & ~ellipsis_mask & ~new_axis_mask).bit_count()
    if ellipsis_rank < 0 or ellipsis_mask.bit_count() > 1:
        raise ShapeError(f"{len(steps)} subscripts do not match the rank of {x}.")
    spans: dict[int, tuple[Dim | None, Dim | None, int]] = {}
    shrunk_axes: dict[int, Dim] = {}
    result_axes: list[int | None] = []  # the axis of `x` that each result axis comes from
    axis = 0
    for entry, (start, stop, step) in enumerate(
        zip(ops.sizes_of(begin), ops.sizes_of(end), steps, strict=True)
    ):
        bit = 1 << entry
        if ellipsis_mask & bit:
            result_axes += range(axis, axis + ellipsis_rank)
            axis += ellipsis_rank
        elif new_axis_mask & bit:
            result_axes.append(None)
        elif shrink_axis_mask & bit:
            shrunk_axes[axis] = start
            axis += 1
        else:
            if step != 1 or not begin_mask & end_mask & bit:
                first, last = None if begin_mask & bit else start, None if end_mask & bit else stop
                if isinstance(step, int):
                    spans[axis] = first, last, step
                else:
                    x = _slice_with_dynamic_step(x, axis, first, last, step)
            result_axes.append(axis)
            axis += 1
    result_axes += range(axis, x.rank)
    for axis, index in shrunk_axes.items():
        x = ops.narrow(x, axis, ops.from_start(index, x.shape[axis]), 1)
    x = ops.strided_slice(x, spans) if spans else x
    return ops.reshape(x, [1 if axis is None else x.shape[axis] for axis in result_axes])


@converts("TensorStridedSliceUpdate")
def convert_tensor_strided_slice_update(
    x: Value,
    begin: Value,
    end: Value,
    strides: Value,
    value: Value,
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> Value:
    flat_indices = convert_strided_slice(
        ops.reshape(ops.iota(x.size), x.shape),
        begin,
        end,
        strides,
        begin_mask=begin_mask,
        end_mask=end_mask,
        ellipsis_mask=ellipsis_mask,
        new_axis_mask=new_axis_mask,
        shrink_axis_mask=shrink_axis_mask,
    )
    updates = ops.broadcast_to(value, flat_indices.shape)
    written = ops.scatter_nd(ops.reshape(x, (x.size,)), ops.expand_dims(flat_indices, -1), updates)
    return ops.reshape(written, x.shape)
