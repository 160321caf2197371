"""Operators that read a shape, or rearrange elements independently of their values."""

from collections.abc import Sequence

from bridge.common import dims, ops
from bridge.common.dims import Dim, indicator_le, is_proven_le
from bridge.common.errors import ShapeError
from bridge.common.ir.dtypes import INT64
from bridge.common.ir.graph import Value
from bridge.common.ir.types import format_shape, normalize_axis, replace_dim
from bridge.onnx.ops.operands import Ints
from bridge.onnx.registry import converts, parse_choice


@converts("Shape")
def convert_shape(x: Value, *, start: int = 0, end: int | None = None) -> Value:
    return ops.dims_to_tensor(x.shape[start:end])


@converts("Size")
def convert_size(x: Value) -> Value:
    return ops.dims_to_tensor([x.size], shape=())


@converts("Reshape")
def convert_reshape_1(x: Value, *, shape: Ints = ()) -> Value:
    return ops.reshape(x, _resolve_zero_dims(shape, x))


@converts("Reshape", since=5)
def convert_reshape(x: Value, shape: Value, *, allowzero: int = 0) -> Value:
    target = ops.sizes_of(shape)
    return ops.reshape(x, target if allowzero else _resolve_zero_dims(target, x))


def _resolve_zero_dims(target: Sequence[Dim], x: Value) -> list[Dim]:
    """Replace each 0 in `target` with the dimension of `x` on that axis."""
    if 0 in target[x.rank :]:
        raise ShapeError(f"a 0 in the target {format_shape(target)} copies an axis that {x} lacks.")
    result = list(target)
    for axis, (target_dim, input_dim) in enumerate(zip(target, x.shape)):
        if target_dim == 0:
            result[axis] = input_dim
        elif (
            not isinstance(target_dim, int)
            and target_dim != input_dim
            and not is_proven_le(1, target_dim)
        ):
            if is_proven_le(0, target_dim):  # never -1: keep the expression simple, and reject a 0
                message = "a target dimension is 0 at run time; export with allowzero=1"
                # With every other dimension positive, the copy would not fit an empty `x`.
                others = replace_dim(tuple(target), axis)
                is_source_check = x.size == dims.product(target) and all(
                    is_proven_le(1, dim) for dim in others
                )
                add_check = ops.require if is_source_check else ops.assume_size
                add_check(dims.minimum(input_dim, 1), "<=", target_dim, message)
            else:
                result[axis] += (
                    input_dim * indicator_le(target_dim, 0) * indicator_le(0, target_dim)
                )
    return result


@converts("Flatten")
def convert_flatten(x: Value, *, axis: int = 1) -> Value:
    return ops.flatten(x, axis if axis == x.rank else normalize_axis(axis, x.rank))


@converts("Squeeze")
def convert_squeeze_1(x: Value, *, axes: Ints = ()) -> Value:
    return ops.squeeze(x, axes or None)


@converts("Squeeze", since=13)
def convert_squeeze(x: Value, axes: Value | None = None) -> Value:
    return ops.squeeze(x, ops.ints_of(axes, "the axes") if axes else None)


@converts("Unsqueeze")
def convert_unsqueeze_1(x: Value, *, axes: Ints) -> Value:
    return ops.expand_dims(x, axes)


@converts("Unsqueeze", since=13)
def convert_unsqueeze(x: Value, axes: Value) -> Value:
    return ops.expand_dims(x, ops.ints_of(axes, "the axes"))


@converts("Transpose")
def convert_transpose(x: Value, *, perm: Ints | None = None) -> Value:
    return ops.transpose(x, perm)


@converts("Concat")
def convert_concat_1(first: Value, *others: Value, axis: int = 1) -> Value:
    return ops.concat([first, *others], axis)


@converts("Concat", since=4)
def convert_concat(first: Value, *others: Value, axis: int) -> Value:
    return ops.concat([first, *others], axis)


@converts("Expand")
def convert_expand(x: Value, shape: Value) -> Value:
    return ops.broadcast_to(x, ops.broadcast_shapes(x.shape, ops.sizes_of(shape)))


@converts("Tile")
def convert_tile_1(x: Value, count: Value, axis: Value) -> Value:
    repeats: list[Dim] = [1] * x.rank
    index = normalize_axis(ops.int_of(axis, "the axis"), x.rank)
    repeats[index] = ops.size_of(ops.cast(count, INT64))
    return ops.tile(x, repeats=tuple(repeats))


@converts("Tile", since=6)
def convert_tile(x: Value, repeats: Value) -> Value:
    counts = ops.sizes_of(repeats)
    for count in counts:
        ops.require(0, "<=", count, "repeats must not be negative")
    return ops.tile(x, repeats=tuple(dims.maximum(count, 0) for count in counts))


@converts("DepthToSpace")
def convert_depth_to_space(x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    by_channel = parse_choice("mode", mode, {"DCR": False, "CRD": True})
    return ops.depth_to_space(x, block=blocksize, by_channel=by_channel)


@converts("SpaceToDepth")
def convert_space_to_depth(x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    by_channel = parse_choice("mode", mode, {"DCR": False, "CRD": True})
    return ops.space_to_depth(x, block=blocksize, by_channel=by_channel)
