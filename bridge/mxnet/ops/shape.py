"""Operators that reshape, transpose, tile, concatenate and pad tensors."""

from collections.abc import Mapping, Sequence
from typing import Literal

from bridge.common import ops
from bridge.common.dims import Dim, Shape
from bridge.common.errors import RankError, ShapeError
from bridge.common.ir.graph import Value
from bridge.common.ir.types import format_shape, normalize_axes, normalize_axis
from bridge.mxnet.ops.conventions import (
    add_sparse_aliases,
    expand_scalar,
    flatten_all,
    make_scalar,
    resolve_optional_axis,
)
from bridge.mxnet.ops.validation import (
    require_min_rank,
    require_rank,
    require_same_rank,
    unify_operands,
)
from bridge.mxnet.reader.attributes import Ints
from bridge.mxnet.registry import converts


@converts("Flatten", "flatten", "_npx_batch_flatten")
def convert_flatten(x: Value) -> Value:
    return ops.flatten(x, 1)


@converts("transpose")
def convert_transpose(x: Value, *, axes: Ints = ()) -> Value:
    return ops.transpose(x, axes or None)


@converts("SwapAxis", "swapaxes", "_npi_swapaxes")
def convert_swap_axes(x: Value, *, dim1: int = 0, dim2: int = 0) -> Value:
    return ops.swap_axes(x, dim1, dim2)


@converts("expand_dims", "_npi_expand_dims")
def convert_expand_dims(x: Value, *, axis: int) -> Value:
    return ops.expand_dims(x, axis)


@converts("squeeze")
def convert_squeeze(x: Value, *, axis: Ints | None = None) -> Value:
    return expand_scalar(ops.squeeze(x, axis))


@converts("Concat", *add_sparse_aliases("concat"), "_rnn_param_concat", "_npi_rnn_param_concat")
def convert_concat(first: Value, *others: Value, dim: int | None = 1) -> Value:
    if dim is None:
        return ops.concat([flatten_all(x) for x in (first, *others)], 0)
    return ops.concat([first, *others], dim)


@converts("stack", "_npi_stack")
def convert_stack(first: Value, *others: Value, axis: int = 0) -> Value:
    return ops.stack(unify_operands(first, *others), axis)


@converts("reverse", "flip")
def convert_reverse(x: Value, *, axis: Ints) -> Value:
    if len(normalize_axes(axis, x.rank)) < len(axis):
        raise ShapeError(f"axis={axis} has duplicates.")
    return ops.reverse(x, axis)


@converts("tile", "_npi_tile")
def convert_tile(x: Value, *, reps: Ints) -> Value:
    """The shorter of `x.shape` and `reps` is padded with leading ones."""
    x = ops.expand_dims(x, range(len(reps) - x.rank))
    return ops.tile(x, repeats=(1,) * (x.rank - len(reps)) + reps)


@converts("repeat", "_np_repeat")
def convert_repeat(x: Value, *, repeats: int, axis: int | None = None) -> Value:
    x, axis = resolve_optional_axis(x, axis)
    return ops.repeat(x, repeats, axis)


def _broadcast_axes(x: Value, axes: Ints, targets: tuple[Dim, ...]) -> Value:
    shape = list(x.shape)
    for axis, dim in zip(axes, targets, strict=True):
        shape[normalize_axis(axis, x.rank)] = dim
    return ops.broadcast_to(x, shape)


@converts("broadcast_axis", "broadcast_axes")
def convert_broadcast_axis(x: Value, *, axis: Ints = (), size: Ints = ()) -> Value:
    return _broadcast_axes(x, axis, size)


@converts("broadcast_to")
def convert_broadcast_to(x: Value, *, shape: Ints = ()) -> Value:
    """A dimension of 0 copies that of `x`."""
    pairs = zip(require_rank(x, len(shape)).shape, shape)
    return ops.broadcast_to(x, [dim or input_dim for input_dim, dim in pairs])


@converts("broadcast_like")
def convert_broadcast_like(
    x: Value, like: Value, *, lhs_axes: Ints | None = None, rhs_axes: Ints | None = None
) -> Value:
    if lhs_axes is None and rhs_axes is None:
        return ops.broadcast_to(require_same_rank(x, like), like.shape)
    targets = tuple(like.shape[normalize_axis(axis, like.rank)] for axis in rhs_axes or ())
    return _broadcast_axes(x, lhs_axes or (), targets)


@converts("Pad", "pad")
def convert_pad(
    x: Value,
    *,
    mode: Literal["constant", "edge", "reflect"],
    pad_width: Ints,
    constant_value: float = 0.0,
) -> Value:
    if len(pad_width) != 2 * x.rank or min(pad_width, default=0) < 0:
        raise ShapeError(f"pad_width={pad_width} must have two non-negative items per axis of {x}.")
    amounts = tuple(zip(pad_width[::2], pad_width[1::2]))
    if mode == "constant":
        return ops.pad(x, amounts, make_scalar(constant_value, x.dtype))
    if mode == "reflect":
        for dim, axis_amounts in zip(x.shape, amounts):
            if max(axis_amounts):
                ops.require(
                    max(axis_amounts) + 1,
                    "<=",
                    dim,
                    "reflect padding must be less than the dimension",
                )
    return ops.pad_with_copies(x, amounts=amounts, mode=mode)


@converts("depth_to_space")
def convert_depth_to_space(x: Value, *, block_size: int) -> Value:
    return ops.depth_to_space(require_rank(x, 4), block=block_size)


@converts("space_to_depth")
def convert_space_to_depth(x: Value, *, block_size: int) -> Value:
    return ops.space_to_depth(require_rank(x, 4), block=block_size)


@converts("shape_array", "_npx_shape_array")
def convert_shape_array(x: Value) -> Value:
    return ops.shape_of(x)


@converts("size_array")
def convert_size_array(x: Value) -> Value:
    return ops.dims_to_tensor([x.size])


_CLASSIC_CODES = {0: "copy", -2: "rest", -3: "merge", -4: "split"}

_NUMPY_CODES = {-2: "copy", -3: "drop", -4: "rest", -5: "merge", -6: "split"}


def _decode_shape(shape: Shape, codes: Ints, actions: Mapping[int, str], reverse: bool) -> Shape:
    """Apply the special `codes` to `shape`, consuming its axes in order. -1 is passed through."""
    message = f"the reshape codes {list(codes)} do not match the input shape {format_shape(shape)}"
    order = -1 if reverse else 1
    axes, remaining = iter(shape[::order]), iter(codes[::order])
    result: list[Dim] = []
    try:
        for code in remaining:
            match actions.get(code):
                case "copy":
                    result.append(next(axes))
                case "rest":
                    result += axes
                case "merge":
                    result.append(next(axes) * next(axes))
                case "split":
                    result += _split_dim(next(axes), next(remaining), next(remaining), message)
                case "drop":
                    ops.require(next(axes), "==", 1, message)
                case _:
                    next(axes, None)
                    result.append(code)
    except StopIteration:
        raise RankError(f"{message}. Check the input's rank (--shape).") from None
    return tuple(result[::order])


def _split_dim(dim: Dim, first: int, second: int, message: str) -> Sequence[Dim]:
    if max(first, second) < 1 or min(first, second) < -1:
        raise ShapeError(f"{message}.")
    parts = (dim // second if first == -1 else first, dim // first if second == -1 else second)
    ops.require(dim, "==", parts[0] * parts[1], message)
    return parts


@converts("Reshape", "reshape")
def convert_reshape(
    x: Value,
    *,
    shape: Ints = (),
    reverse: bool = False,
    target_shape: Ints = (),
    keep_highest: bool = False,
) -> Value:
    if shape:
        return ops.reshape(x, _decode_shape(x.shape, shape, _CLASSIC_CODES, reverse))
    if not target_shape:
        raise ShapeError("both shape and target_shape are empty; export the model again.")
    target_dims = [dim or -1 for dim in target_shape]
    if keep_highest:
        return ops.reshape(x, [require_min_rank(x, 1).shape[0], *target_dims[1:]])
    return ops.reshape(x, target_dims)


@converts("_npx_reshape", "_npi_reshape")
def convert_npx_reshape(
    x: Value, *, newshape: Ints, reverse: bool = False, order: Literal["C"] = "C"
) -> Value:
    return ops.reshape(x, _decode_shape(x.shape, newshape, _NUMPY_CODES, reverse))


@converts("_np_reshape")
def convert_np_reshape(x: Value, *, newshape: Ints, order: Literal["C"] = "C") -> Value:
    return ops.reshape(x, newshape)


@converts("reshape_like", "_npx_reshape_like")
def convert_reshape_like(
    x: Value,
    like: Value,
    *,
    lhs_begin: int | None = None,
    lhs_end: int | None = None,
    rhs_begin: int | None = None,
    rhs_end: int | None = None,
) -> Value:
    """Replace a range of the dimensions of `x` by a range of the dimensions of `like`."""
    lhs_axes, rhs_axes = (
        _resolve_axis_range(x, lhs_begin, lhs_end),
        _resolve_axis_range(like, rhs_begin, rhs_end),
    )
    return ops.reshape(
        x, (*x.shape[: lhs_axes.start], *like.shape[rhs_axes], *x.shape[lhs_axes.stop :])
    )


def _resolve_axis_range(x: Value, begin: int | None, end: int | None) -> slice:
    ends = (begin or 0, x.rank if end is None else end)
    first, last = (index + x.rank * (index < 0) for index in ends)
    if not 0 <= first < last <= x.rank:
        raise ShapeError(f"{x} has no axes from {ends[0]} to {ends[1]}.")
    return slice(first, last)
