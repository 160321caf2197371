"""Gather and scatter operators. Indices may be floats."""

from typing import Literal

from bridge.common import dims, limits, ops
from bridge.common.dims import Dim, product
from bridge.common.ir import dtypes
from bridge.common.ir.dtypes import FLOAT32, INT64, DType
from bridge.common.ir.graph import Value
from bridge.common.ir.types import normalize_axis, replace_dim
from bridge.mxnet.ops.conventions import (
    as_bool,
    as_indices,
    expand_scalar,
    flatten_all,
    make_scalar,
    resolve_optional_axis,
)
from bridge.mxnet.ops.undefined_behavior import assume_in_range
from bridge.mxnet.ops.validation import check_parameter, require_min_rank, require_rank
from bridge.mxnet.reader.attributes import Ints
from bridge.mxnet.registry import converts


def _normalize_indices(indices: Value, dim: Dim, mode: str) -> Value:
    indices = as_indices(indices)
    return ops.floor_mod(indices, dims.maximum(dim, 1)) if mode == "wrap" else indices


@converts("take", "_npi_take")
def convert_take(
    x: Value, indices: Value, *, axis: int = 0, mode: Literal["clip", "raise", "wrap"] = "clip"
) -> Value:
    positions = _normalize_indices(indices, x.shape[normalize_axis(axis, x.rank)], mode)
    return ops.gather(x, positions, axis, indexing="strict" if mode == "raise" else "clamp")


@converts("pick", "_npx_pick", "choose_element_0index")
def convert_pick(
    x: Value,
    indices: Value,
    *,
    axis: int | None = -1,
    keepdims: bool = False,
    mode: Literal["clip", "wrap"] = "clip",
) -> Value:
    x, axis = resolve_optional_axis(x, axis)
    axis = normalize_axis(axis, x.rank)
    positions = ops.reshape(
        _normalize_indices(indices, x.shape[axis], mode), replace_dim(x.shape, axis, 1)
    )
    picked = ops.gather_elements(x, positions, axis=axis)
    return picked if keepdims else expand_scalar(ops.squeeze(picked, axis))


@converts("batch_take")
def convert_batch_take(x: Value, indices: Value) -> Value:
    require_min_rank(x, 1)
    rows = ops.reshape(x, (product(x.shape[:-1]), x.shape[-1]))
    return ops.reshape(convert_pick(rows, flatten_all(indices)), indices.shape)


@converts("one_hot", "_npx_one_hot")
def convert_one_hot(
    indices: Value,
    *,
    depth: int,
    on_value: float = 1.0,
    off_value: float = 0.0,
    dtype: DType = FLOAT32,
) -> Value:
    on, off = make_scalar(on_value, dtype), make_scalar(off_value, dtype)
    return ops.one_hot(as_indices(indices), on, off, depth=depth, axis=-1)


def _to_index_vectors(indices: Value) -> Value:
    """Move the coordinate axis, which MXNet puts first, to the end."""
    return ops.move_axis(as_indices(indices), 0, -1)


@converts("gather_nd", "_npi_gather_nd", "_npx_gather_nd")
def convert_gather_nd(x: Value, indices: Value) -> Value:
    return expand_scalar(ops.gather_nd(x, _to_index_vectors(indices), indexing="wrap"))


@converts("scatter_nd")
def convert_scatter_nd(updates: Value, indices: Value, *, shape: Ints) -> Value:
    require_min_rank(indices, 1)
    x = ops.full(shape, 0, updates.dtype)
    updates = ops.reshape(updates, indices.shape[1:] + x.shape[int(indices.shape[0]) :])
    vectors = _to_index_vectors(indices)
    assume_in_range(vectors, ops.constant(shape[: int(indices.shape[0])], vectors.dtype))
    return ops.scatter_nd(x, vectors, updates)


@converts("_contrib_index_copy")
def convert_index_copy(x: Value, indices: Value, rows: Value) -> Value:
    require_min_rank(x, 1)
    row_indices = assume_in_range(as_indices(require_rank(indices, 1)), x.shape[0])
    return ops.scatter_nd(x, ops.expand_dims(row_indices, 1), rows)


@converts("_contrib_index_array")
def convert_index_array(x: Value, *, axes: Ints | None = None) -> Value:
    require_min_rank(x, 1)
    selected_axes = (
        range(x.rank) if axes is None else [normalize_axis(axis, x.rank) for axis in axes]
    )
    return ops.stack([ops.coordinates(x.shape, axis) for axis in selected_axes], -1)


@converts("_contrib_boolean_mask", "_npi_boolean_mask")
def convert_boolean_mask(x: Value, mask: Value, *, axis: int = 0) -> Value:
    rows = x.shape[normalize_axis(axis, x.rank)]
    ops.unify_shapes(mask.shape, (rows,), "the mask and the masked axis")
    return ops.compress(x, as_bool(mask), axis)


def _compute_strides(shape: Ints, rank: int) -> Value:
    """Return the row-major strides of `shape`, along axis 0 of a tensor of `rank`."""
    limits.check_limit("the rank of a tensor", len(shape), limits.MAX_RANK)
    return ops.along(
        ops.dims_to_tensor(product(shape[i + 1 :]) for i in range(len(shape))), 0, rank
    )


@converts("_ravel_multi_index", "ravel_multi_index")
def convert_ravel_multi_index(coordinates: Value, *, shape: Ints) -> Value:
    require_rank(coordinates, 2)
    ops.unify_dims(coordinates.shape[0], len(shape), "each axis needs one row of coordinates")
    terms = ops.cast(coordinates, INT64) * _compute_strides(shape, 2)
    return ops.cast(ops.reduce(terms, "sum", 0), coordinates.dtype)


@converts("_unravel_index", "unravel_index")
def convert_unravel_index(indices: Value, *, shape: Ints) -> Value:
    """`shape[0]` is never read, so it may be -1."""
    terms = ops.cast(require_rank(indices, 1), INT64) / _compute_strides(shape, 2)
    moduli = ops.dims_to_tensor([2**62, *shape[1:]])
    return ops.cast(ops.rem(terms, ops.along(moduli, 0, 2)), indices.dtype)


@converts(
    *("Embedding", "_npx_embedding", "_sparse_Embedding", "_contrib_SparseEmbedding"),
    parameters=(1,),
)
def convert_embedding(
    ids: Value,
    weight: Value,
    *,
    input_dim: int,
    output_dim: int,
    dtype: DType = dtypes.FLOAT32,
    sparse_grad: bool = False,
    deterministic: bool = False,
) -> Value:
    """Out-of-range ids are clamped."""
    return ops.gather(check_parameter(weight, (input_dim, output_dim)), as_indices(ids))
