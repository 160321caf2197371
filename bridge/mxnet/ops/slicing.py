"""Operators that slice and split a tensor, or assign to a slice."""

from itertools import pairwise, zip_longest

from bridge.common import dims, limits, ops
from bridge.common.dims import Dim
from bridge.common.errors import ShapeError
from bridge.common.ir.graph import Value
from bridge.common.ir.types import normalize_axis
from bridge.mxnet.ops.conventions import (
    add_sparse_aliases,
    flatten_all,
    format_output_name,
    make_scalar,
)
from bridge.mxnet.ops.validation import require_rank, require_same_rank
from bridge.mxnet.ops.windows import expand_to_2d
from bridge.mxnet.reader.attributes import Ints, OptionalInts
from bridge.mxnet.registry import converts


@converts(*add_sparse_aliases("slice"), "crop", "_npi_slice", "_npx_slice")
def convert_slice(
    x: Value, *, begin: OptionalInts, end: OptionalInts, step: OptionalInts = ()
) -> Value:
    if len(begin) != len(end) or len(step) not in (0, len(begin)):
        raise ShapeError(f"begin={begin}, end={end} and step={step} must have equal lengths.")
    steps = [1 if stride is None else stride for stride in step]
    spans = zip_longest(begin, end, steps, fillvalue=1)
    return ops.strided_slice(x, dict(enumerate(spans)))


@converts("slice_axis")
def convert_slice_axis(x: Value, *, axis: int, begin: int, end: int | None) -> Value:
    """Unlike `slice`, this rejects an `end` beyond the axis."""
    dim = x.shape[normalize_axis(axis, x.rank)]
    start = ops.from_start(begin, dim)
    return ops.narrow(x, axis, start, (dim if end is None else ops.from_start(end, dim)) - start)


@converts("slice_like")
def convert_slice_like(x: Value, like: Value, *, axes: Ints = ()) -> Value:
    counts = list(x.shape)
    for axis in axes or range(require_same_rank(x, like).rank):
        axis = normalize_axis(axis, x.rank)
        counts[axis] = like.shape[normalize_axis(axis, like.rank)]
    return ops.slice_(x, [0] * x.rank, counts)


@converts("Crop")
def convert_crop(
    x: Value,
    like: Value | None = None,
    *,
    offset: Ints = (0, 0),
    h_w: Ints = (0, 0),
    center_crop: bool = False,
) -> Value:
    counts = expand_to_2d(h_w, 0) if like is None else require_rank(like, 4).shape[2:]
    margins = [dim - count for dim, count in zip(require_rank(x, 4).shape[2:], counts)]
    starts = [dim // 2 for dim in margins] if center_crop else expand_to_2d(offset, 0)
    return ops.slice_(x, [0, 0, *starts], [*x.shape[:2], *counts])


def _check_part_count(count: int) -> None:
    if count < 1:
        raise ShapeError(f"a tensor cannot be split into {count} parts.")
    limits.check_limit("the number of parts of a split", count, limits.MAX_SPLIT_PARTS)


def _squeeze_parts(parts: list[Value], axis: int, squeeze_axis: bool) -> list[Value]:
    return [ops.squeeze(part, axis) for part in parts] if squeeze_axis else parts


@converts("SliceChannel", "split", outputs=format_output_name)
def convert_split(
    x: Value, *, num_outputs: int, axis: int = 1, squeeze_axis: bool = False
) -> list[Value]:
    _check_part_count(num_outputs)
    dim = x.shape[normalize_axis(axis, x.rank)]
    if squeeze_axis:
        ops.require(dim, "==", num_outputs, "squeeze_axis needs parts of dimension 1")
    parts = ops.split(x, axis, [1] * num_outputs if squeeze_axis else num_outputs)
    return _squeeze_parts(parts, axis, squeeze_axis)


@converts("_split_v2", "_npi_split")
def convert_split_v2(
    x: Value, *, indices: Ints, axis: int = 1, squeeze_axis: bool = False, sections: int = 0
) -> list[Value]:
    """`indices` are the parts' start offsets. Of unequal `sections`, longer ones come first."""
    _check_part_count(sections or len(indices))
    dim = x.shape[normalize_axis(axis, x.rank)]
    starts: list[Dim] = list(indices)
    if sections:
        starts = [i * (dim // sections) + dims.minimum(dim % sections, i) for i in range(sections)]
    parts = [ops.narrow(x, axis, start, end - start) for start, end in pairwise([*starts, dim])]
    return _squeeze_parts(parts, axis, squeeze_axis)


@converts("_npi_hsplit")
def convert_hsplit(
    x: Value, *, indices: Ints, axis: int = 1, squeeze_axis: bool = False, sections: int = 0
) -> list[Value]:
    axis = min(x.rank - 1, 1)
    return convert_split_v2(
        x, indices=indices, axis=axis, squeeze_axis=squeeze_axis, sections=sections
    )


@converts("_npi_dsplit")
def convert_dsplit(
    x: Value, *, indices: Ints, axis: int = 1, squeeze_axis: bool = False, sections: int = 0
) -> list[Value]:
    return convert_split_v2(
        x, indices=indices, axis=axis, squeeze_axis=squeeze_axis, sections=sections
    )


def _assign_slice(
    x: Value, update: Value, begin: OptionalInts, end: OptionalInts, step: OptionalInts
) -> Value:
    """Assign a scalar, or a tensor of the slice's shape, to a slice."""
    flat_indices = convert_slice(
        ops.reshape(ops.iota(x.size), x.shape), begin=begin, end=end, step=step
    )
    if update.rank:
        ops.unify_shapes(update.shape, flat_indices.shape, "the slice and the update")
    update = ops.broadcast_to(update, flat_indices.shape)
    return ops.reshape(
        ops.scatter_nd(flatten_all(x), ops.expand_dims(flat_indices, -1), update), x.shape
    )


@converts("_slice_assign", "_crop_assign", "_npi_slice_assign")
def convert_slice_assign(
    x: Value, update: Value, *, begin: OptionalInts, end: OptionalInts, step: OptionalInts = ()
) -> Value:
    return _assign_slice(x, update, begin, end, step)


@converts("_slice_assign_scalar", "_crop_assign_scalar", "_npi_slice_assign_scalar")
def convert_slice_assign_scalar(
    x: Value,
    *,
    scalar: float = 0.0,
    begin: OptionalInts,
    end: OptionalInts,
    step: OptionalInts = (),
) -> Value:
    return _assign_slice(x, make_scalar(scalar, x.dtype), begin, end, step)
