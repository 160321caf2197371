"""Shape operators of NumPy mode: transposes, concatenation, padding, insertion and deletion."""

from collections.abc import Callable
from typing import Literal

from bridge.common import limits, ops
from bridge.common.dims import Dim
from bridge.common.errors import ShapeError
from bridge.common.ir.dtypes import INT64
from bridge.common.ir.graph import Value
from bridge.common.ir.types import normalize_axis, replace_dim
from bridge.mxnet.ops.conventions import flatten_all, make_scalar, resolve_optional_axis
from bridge.mxnet.ops.shape import convert_concat, convert_reverse
from bridge.mxnet.reader.attributes import Ints
from bridge.mxnet.registry import converts


@converts("_np_transpose", "_npi_transpose")
def convert_transpose(x: Value, *, axes: Ints | None = None) -> Value:
    return ops.transpose(x, axes or None)


@converts("_np_squeeze", "_npi_squeeze")
def convert_squeeze(x: Value, *, axis: Ints | None = None) -> Value:
    return ops.squeeze(x, axis)


@converts("_np_moveaxis", "_npi_moveaxis")
def convert_moveaxis(x: Value, *, source: Ints, destination: Ints) -> Value:
    sources, targets = ([normalize_axis(a, x.rank) for a in axes] for axes in (source, destination))
    order = [axis for axis in range(x.rank) if axis not in sources]
    for target, axis in sorted(zip(targets, sources, strict=True)):
        order.insert(target, axis)
    return ops.transpose(x, order)


@converts("_npi_flip")
def convert_flip(x: Value, *, axis: Ints | None) -> Value:
    return convert_reverse(x, axis=tuple(range(x.rank)) if axis is None else axis)


@converts("_npi_rot90")
def convert_rot90(x: Value, *, k: int = 1, axes: Ints | None = None) -> Value:
    first, second = axes or (0, 1)
    for _ in range(k % 4):
        x = ops.swap_axes(ops.reverse(x, second), first, second)
    return x


@converts("_np_roll", "_npi_roll")
def convert_roll(x: Value, *, shift: Ints | None = None, axis: Ints | None = None) -> Value:
    shifts = shift or (0,)
    if axis is None:
        return ops.reshape(ops.roll(flatten_all(x), shifts[0], 0), x.shape)
    for amount, roll_axis in zip(
        shifts * len(axis) if len(shifts) == 1 else shifts, axis, strict=True
    ):
        x = ops.roll(x, amount, roll_axis)
    return x


@converts("_npi_broadcast_to")
def convert_broadcast_to(x: Value, *, shape: Ints = ()) -> Value:
    """A dimension of -2 copies that of `x`."""
    aligned = enumerate(shape, start=-len(shape))
    return ops.broadcast_to(
        x, [x.shape[normalize_axis(axis, x.rank)] if dim == -2 else dim for axis, dim in aligned]
    )


def _expand_to_rank(x: Value, rank: int) -> Value:
    """As in NumPy, a vector becomes a row, and a third axis is appended last."""
    x = ops.expand_dims(x, range(min(rank, 2) - x.rank))
    return ops.expand_dims(x, -1) if x.rank < rank else x


def _register_rank_expansion(rank: int) -> None:
    @converts(f"_np_atleast_{rank}d", f"_npi_atleast_{rank}d")
    def convert(*values: Value) -> list[Value]:
        return [_expand_to_rank(x, rank) for x in values]


def _register_stacking(
    name: str, prepare: Callable[[Value], Value], axis: int, output: str
) -> None:
    @converts(name, outputs=(output,))
    def convert(first: Value, *others: Value, dim: int = 1) -> Value:
        parts = [prepare(x) for x in (first, *others)]
        return ops.concat(parts, min(axis, parts[0].rank - 1))


for _rank in (1, 2, 3):
    _register_rank_expansion(_rank)
_register_stacking("_npi_vstack", lambda x: _expand_to_rank(x, 2), 0, "output")
_register_stacking("_npi_hstack", lambda x: _expand_to_rank(x, 1), 1, "out")
_register_stacking("_npi_dstack", lambda x: _expand_to_rank(x, 3), 2, "out")
_register_stacking(
    "_npi_column_stack", lambda x: x if x.rank > 1 else ops.reshape(x, (-1, 1)), 1, "output"
)


@converts("_npi_concatenate", outputs=("out",))
def convert_concatenate(
    first: Value, *others: Value, axis: int | None = 0, dim: int | None = 0
) -> Value:
    """Some versions call the axis `dim`."""
    return convert_concat(first, *others, dim=axis if dim == 0 else dim)


@converts("_npi_pad")
def convert_pad(
    x: Value,
    *,
    pad_width: tuple[Ints, ...],
    mode: Literal["constant", "edge", "maximum", "minimum", "reflect", "symmetric"] = "constant",
    constant_value: float = 0.0,
    constant_values: float = 0.0,
    reflect_type: Literal["even"] = "even",
) -> Value:
    """MXNet 2 calls the constant `constant_values`."""
    widths = [amount for amounts in pad_width for amount in amounts]
    widths = widths * (2 * x.rank // len(widths)) if len(widths) <= 2 else widths
    if len(widths) != 2 * x.rank or min(widths) < 0:
        raise ShapeError(f"pad_width={pad_width} must have two non-negative items per axis of {x}.")
    amounts = tuple(zip(widths[::2], widths[1::2]))
    if mode == "constant":
        return ops.pad(x, amounts, make_scalar(constant_value or constant_values, x.dtype))
    if mode != "maximum" and mode != "minimum":
        return ops.pad_with_copies(x, amounts=amounts, mode=mode)
    for axis, axis_amounts in enumerate(amounts):
        extreme = ops.reduce(x, "max" if mode == "maximum" else "min", axis, keepdims=True)
        before, after = (
            ops.broadcast_to(extreme, replace_dim(x.shape, axis, n)) for n in axis_amounts
        )
        x = ops.concat([before, x, after], axis)
    return x


@converts("_npi_diff")
def convert_diff(x: Value, *, n: int = 1, axis: int = -1) -> Value:
    limits.check_limit("the order of the differences", n, limits.MAX_RANK)
    for _ in range(n):
        x = ops.slice_axis(x, axis, 1) - ops.slice_axis(x, axis, None, -1)
    return x


@converts("_npi_ediff1d")
def convert_ediff1d(
    x: Value,
    *ends: Value,
    to_begin_arr_given: bool = False,
    to_end_arr_given: bool = False,
    to_begin_scalar: float | None = None,
    to_end_scalar: float | None = None,
) -> Value:
    def get_end(index: int, is_tensor: bool, scalar: float | None) -> list[Value]:
        if is_tensor:
            return [flatten_all(ends[index])]
        return [] if scalar is None else [flatten_all(make_scalar(scalar, x.dtype))]

    first, last = (
        get_end(0, to_begin_arr_given, to_begin_scalar),
        get_end(-1, to_end_arr_given, to_end_scalar),
    )
    return ops.concat([*first, convert_diff(flatten_all(x)), *last], 0)


def _resolve_indices(
    dim: Dim,
    index_tensor: Value | None,
    index: int | None,
    span: tuple[int | None, int | None, int],
) -> Value:
    """Return the vector of indices that a tensor, an integer or a slice selects."""
    if index_tensor is None and index is None:
        return ops.slice_axis(ops.iota(dim), 0, *span)
    indices = flatten_all(
        ops.cast(index_tensor, INT64) if index_tensor else ops.constant(index, INT64)
    )
    return indices if index_tensor else ops.select(indices < 0, indices + dim, indices)


@converts("_npi_delete")
def convert_delete(
    x: Value,
    index_tensor: Value | None = None,
    *,
    start: int | None = None,
    stop: int | None = None,
    step: int | None = None,
    int_ind: int | None = None,
    axis: int | None = None,
) -> Value:
    """Out-of-range indices in `index_tensor` are ignored."""
    x, axis = resolve_optional_axis(x, axis)
    dim = x.shape[normalize_axis(axis, x.rank)]
    indices = _resolve_indices(dim, index_tensor, int_ind, (start, stop, step or 1))
    zeros = ops.full((dim,), 0, INT64)
    is_deleted = ops.scatter_nd(zeros, ops.expand_dims(indices, 1), ops.full_like(indices, 1))
    if index_tensor:
        return ops.compress(x, ops.eq(is_deleted, 0), axis)
    ops.assert_((indices >= 0) & (indices < dim), "the index to delete is out of range.")
    return ops.gather(x, ops.narrow(ops.argsort(is_deleted), 0, 0, dim - indices.size), axis)


@converts("_npi_insert_scalar", "_npi_insert_slice", "_npi_insert_tensor")
def convert_insert(
    x: Value,
    *operands: Value,
    val: float | None = None,
    start: int | None = None,
    stop: int | None = None,
    step: int | None = None,
    int_ind: int | None = None,
    axis: int | None = None,
) -> Value:
    """`operands` are the values, unless `val` is set, and then optionally an index tensor."""
    x, axis = resolve_optional_axis(x, axis)
    axis = normalize_axis(axis, x.rank)
    values, *index_tensors = operands if val is None else (make_scalar(val, x.dtype), *operands)
    dim, values = x.shape[axis], ops.cast(values, x.dtype)
    values = ops.expand_dims(values, range(x.rank - values.rank))
    indices = _resolve_indices(
        dim, index_tensors[0] if index_tensors else None, int_ind, (start, stop, step or 1)
    )
    indices = ops.select(indices < 0, indices + dim, indices)
    check = ops.assume if index_tensors else ops.assert_  # MXNet does not check a tensor of indices
    check((indices >= 0) & (indices <= dim), "the insertion index is out of range.")
    if int_ind is not None or (index_tensors and not index_tensors[0].rank):
        values = ops.move_axis(values, 0, axis)
    (count,) = ops.broadcast_shapes(indices.shape, (values.shape[axis],))
    combined = ops.concat([ops.broadcast_to(values, replace_dim(x.shape, axis, count)), x], axis)
    keys = ops.concat([ops.broadcast_to(indices, (count,)), ops.iota(dim)], 0)
    return ops.gather(combined, ops.argsort(keys), axis)
