"""Sparse tensors: int64 [entries, rank] indices, their values, and a dense shape."""

import itertools
from collections.abc import Callable

from bridge.common import dims, limits, ops
from bridge.common.dims import Shape
from bridge.common.frontend.registry import parse_choice
from bridge.common.ir.dtypes import INT64, is_complex
from bridge.common.ir.graph import Value
from bridge.common.ir.modes import ReduceKind
from bridge.common.ir.types import normalize_axes, normalize_axis, replace_dim
from bridge.tf.ops.attributes import expect_rank, read_shape
from bridge.tf.ops.complex_numbers import ComplexParts, apply_bilinear, convert_conj
from bridge.tf.ops.indexing import scatter, scatter_rows
from bridge.tf.ops.matmul import compute_adjoint
from bridge.tf.ops.segments import SPARSE_INDEX_ERROR, count_ids, reduce_segments
from bridge.tf.registry import converts

_SPARSE_OUTPUTS = ("output_indices", "output_values", "output_shape")


def _compute_strides(shape: Shape) -> Value:
    return ops.dims_to_tensor(dims.product(shape[axis + 1 :]) for axis in range(len(shape)))


def _compute_offsets(indices: Value, shape: Shape) -> Value:
    """Return each entry's row-major offset."""
    return ops.reduce(ops.cast(indices, INT64) * _compute_strides(shape), "sum", 1)


def _compute_run_ids(rows: Value) -> Value:
    """Number the runs of equal rows of indices."""
    changes = ops.reduce(ops.ne(rows, ops.pad(rows, [(1, -1), (0, 0)], -1)), "any", 1)
    return ops.cumulative(ops.cast(changes, INT64), "sum", 0) - 1


def _assume_in_range(indices: Value, shape: Value) -> None:
    """For a kernel that detects only some indices outside `shape`, and has no result for others."""
    ops.assume((indices >= 0) & (indices < shape), SPARSE_INDEX_ERROR)


def _assume_sorted(indices: Value, rank: int) -> None:
    """Each row must follow the previous one in lexicographic order."""
    signs = ops.sign(indices - ops.pad(indices, [(1, -1), (0, 0)], -1))
    order = _compute_offsets(signs, (2,) * rank)  # an axis outweighs all later ones
    ops.assume(order > 0, "sparse indices must be sorted and distinct; use tf.sparse.reorder.")


@converts("SparseToDense")
def convert_sparse_to_dense(
    indices: Value, shape: Value, values: Value, default: Value, *, validate_indices: bool = True
) -> Value:
    indices = indices if indices.rank == 2 else ops.reshape(indices, (indices.size, 1))
    dense = ops.broadcast_to(default, read_shape(shape))
    if validate_indices:
        offsets = _compute_offsets(indices, dense.shape)
        is_sorted = offsets > ops.pad(offsets, [(1, -1)], -1)
        ops.assert_(is_sorted, "sparse indices must be sorted and distinct; use tf.sparse.reorder.")
    return scatter(dense, indices, ops.broadcast_to(values, indices.shape[:1]), "replace", "strict")


@converts("SparseReshape", outputs=("output_indices", "output_shape"))
def convert_sparse_reshape(indices: Value, shape: Value, new_shape: Value) -> tuple[Value, Value]:
    input_shape = read_shape(shape)
    output_shape = ops.solve_wildcard(ops.sizes_of(new_shape), input_shape)
    ops.require(
        dims.product(input_shape),
        "==",
        dims.product(output_shape),
        "the sparse shapes differ in element count",
    )
    _assume_in_range(indices, shape)
    offsets = ops.expand_dims(_compute_offsets(indices, input_shape), 1)
    limits = ops.dims_to_tensor(output_shape)
    return ops.rem(
        offsets / ops.maximum(_compute_strides(output_shape), 1), ops.maximum(limits, 1)
    ), limits


@converts("SparseReorder", outputs=_SPARSE_OUTPUTS[:2])
def convert_sparse_reorder(indices: Value, values: Value, shape: Value) -> tuple[Value, Value]:
    """One stable sort per axis, since the dense size may overflow int64."""
    for axis in reversed(range(shape.shape[0])):
        order = ops.argsort(ops.item(indices, 1, axis))
        indices, values = ops.gather(indices, order), ops.gather(values, order)
    return indices, values


@converts(
    "SparseFillEmptyRows",
    outputs=(*_SPARSE_OUTPUTS[:2], "empty_row_indicator", "reverse_index_map"),
)
def convert_sparse_fill_empty_rows(
    indices: Value, values: Value, shape: Value, default: Value
) -> tuple[Value, ...]:
    rows, count = ops.item(indices, 1, 0), read_shape(shape)[0]
    ops.assert_((rows >= 0) & (rows < count), SPARSE_INDEX_ERROR)
    empty = ops.eq(count_ids(rows, count, INT64), 0)
    added = ops.pad(ops.nonzero(empty), [(0, 0), (0, shape.shape[0] - 1)])
    indices = ops.concat([indices, added], 0)
    filled = ops.concat([values, ops.broadcast_to(default, added.shape[:1])], 0)
    order = ops.argsort(ops.item(indices, 1, 0))
    reverse_index_map = ops.narrow(
        scatter_rows(order, order, ops.iota(order.shape[0])), 0, 0, rows.shape[0]
    )
    return ops.gather(indices, order), ops.gather(filled, order), empty, reverse_index_map


@converts("SparseSlice", outputs=_SPARSE_OUTPUTS)
def convert_sparse_slice(
    indices: Value, values: Value, shape: Value, start: Value, size: Value
) -> tuple[Value, ...]:
    ops.assert_(
        (shape >= 0) & (size >= 0), "the shape and size of a sparse slice must not be negative."
    )
    inside = ops.reduce((indices >= start) & (indices - start < size), "all", 1)
    selected = ops.compress(indices, inside, 0) - start, ops.compress(values, inside, 0)
    return *selected, ops.minimum(ops.maximum(shape - start, 0), size)


@converts(
    "SparseSplit", outputs=_SPARSE_OUTPUTS, counts=dict.fromkeys(_SPARSE_OUTPUTS, "num_split")
)
def convert_sparse_split(
    split_dim: Value, indices: Value, values: Value, shape: Value, *, num_split: int
) -> list[Value]:
    """The first parts are one larger, where the axis does not divide evenly."""
    limits.check_limit("the number of parts of a split", num_split, limits.MAX_SPLIT_PARTS)
    dense = read_shape(shape)
    axis = normalize_axis(ops.int_of(split_dim, "the axis"), len(dense))
    ops.require(num_split, "<=", dense[axis], "num_split exceeds the dimension to split")
    ops.assert_((indices >= 0) & (indices < shape), SPARSE_INDEX_ERROR)
    part_dim, extra = dense[axis] // num_split, dense[axis] % num_split
    edges = [part * part_dim + dims.minimum(part, extra) for part in range(num_split + 1)]
    parts = []
    for first, end in itertools.pairwise(edges):
        box = replace_dim((0,) * len(dense), axis, first), replace_dim(dense, axis, end - first)
        parts.append(convert_sparse_slice(indices, values, shape, *map(ops.dims_to_tensor, box)))
    return [result for results in zip(*parts) for result in results]


@converts("SparseConcat", outputs=_SPARSE_OUTPUTS)
def convert_sparse_concat(*parts: Value, concat_dim: int) -> tuple[Value, ...]:
    count = len(parts) // 3
    shapes = [read_shape(shape) for shape in parts[2 * count :]]
    axis, zeros = normalize_axis(concat_dim, len(shapes[0])), (0,) * len(shapes[0])
    for shape in shapes:
        ops.unify_shapes(
            replace_dim(shape, axis),
            replace_dim(shapes[0], axis),
            "the dimensions other than concat_dim",
        )
    starts = list(itertools.accumulate((shape[axis] for shape in shapes), initial=0))
    moved = [
        x + ops.dims_to_tensor(replace_dim(zeros, axis, n)) for x, n in zip(parts[:count], starts)
    ]
    total = ops.dims_to_tensor(replace_dim(shapes[0], axis, starts[-1]))
    values = ops.concat(parts[count : 2 * count], 0)
    return *convert_sparse_reorder(ops.concat(moved, 0), values, total), total


@converts("SparseAdd", outputs=("sum_indices", "sum_values", "sum_shape"))
def convert_sparse_add(*operands: Value) -> tuple[Value, ...]:
    """Where both have an entry, a sum smaller than the threshold is dropped."""
    (indices, values, shapes), threshold = (operands[k:6:3] for k in range(3)), operands[6]
    ops.assert_(ops.eq(*shapes), "the sparse tensors to add differ in shape.")
    for operand_indices in indices:  # the kernel merges two sorted lists
        _assume_sorted(operand_indices, int(shapes[0].size))
    merged_indices, terms = convert_sparse_reorder(
        ops.concat(indices, 0), ops.concat(values, 0), shapes[0]
    )
    ids, count = _compute_run_ids(merged_indices), merged_indices.shape[0]
    sums, counts = reduce_segments(terms, ids, count, "sum"), count_ids(ids, count, INT64)
    magnitude = (
        ComplexParts.from_value(sums).modulus() if is_complex(sums.dtype) else ops.abs_(sums)
    )
    keep = ops.eq(counts, 1) | ((counts > 1) & (magnitude >= threshold))
    sum_indices = ops.compress(scatter_rows(merged_indices, ids, merged_indices), keep, 0)
    return sum_indices, ops.compress(sums, keep, 0), shapes[0]


def _register_reduction(kind: ReduceKind) -> None:
    @converts(f"SparseReduce{kind.title()}")
    def convert(
        indices: Value, values: Value, shape: Value, axes: Value, *, keep_dims: bool = False
    ) -> Value:
        """Reduce only the stored entries. A result with no entries is 0."""
        dense = read_shape(shape)
        _assume_in_range(indices, shape)
        reduced_axes = normalize_axes(ops.ints_of(axes, "the axes"), len(dense))
        result_shape = tuple(1 if axis in reduced_axes else dim for axis, dim in enumerate(dense))
        mask = ops.dims_to_tensor(int(axis not in reduced_axes) for axis in range(len(dense)))
        ids, count = _compute_offsets(indices * mask, result_shape), dims.product(result_shape)
        result = reduce_segments(values, ids, count, kind)
        if kind == "max":
            result = ops.select(count_ids(ids, count, INT64) > 0, result, 0)
        result = ops.reshape(result, result_shape)
        return result if keep_dims else ops.squeeze(result, reduced_axes)


_register_reduction("sum")
_register_reduction("max")


@converts("SparseSoftmax")
def convert_sparse_softmax(indices: Value, values: Value, shape: Value) -> Value:
    """Over the stored entries of each row. The results are in row-major order."""
    indices, values = convert_sparse_reorder(indices, values, shape)
    ids = _compute_run_ids(ops.slice_axis(indices, 1, None, -1))
    weights = ops.exp(values - ops.gather(reduce_segments(values, ids, ids.shape[0], "max"), ids))
    return weights / ops.gather(reduce_segments(weights, ids, ids.shape[0], "sum"), ids)


def _register_sparse_dense(name: str, function: Callable[[Value, Value], Value]) -> None:
    @converts(f"SparseDenseCwise{name}")
    def convert(indices: Value, values: Value, shape: Value, dense: Value) -> Value:
        """The dense operand broadcasts, which clamping does without copying it."""
        ops.broadcast_to(dense, read_shape(shape))
        ops.assert_((indices >= 0) & (indices < shape), SPARSE_INDEX_ERROR)
        dense_indices = ops.narrow(indices, 1, shape.shape[0] - dense.rank, dense.rank)
        return function(values, ops.gather_nd(dense, dense_indices))


_register_sparse_dense("Add", ops.add)
_register_sparse_dense("Mul", ops.mul)
_register_sparse_dense("Div", ops.div)


@converts("SparseTensorDenseAdd")
def convert_sparse_tensor_dense_add(
    indices: Value, values: Value, shape: Value, dense: Value
) -> Value:
    ops.unify_shapes(ops.sizes_of(shape), dense.shape, "the sparse and the dense operand")
    return scatter(dense, indices, values, "add", "strict")


@converts("SparseTensorDenseMatMul")
def convert_sparse_tensor_dense_mat_mul(
    indices: Value,
    values: Value,
    shape: Value,
    dense: Value,
    *,
    adjoint_a: bool = False,
    adjoint_b: bool = False,
) -> Value:
    step = -1 if adjoint_a else 1
    count, depth = read_shape(shape)[::step]
    rows, columns = ops.unstack(ops.reshape(indices, (values.shape[0], 2)), 1)[::step]
    dense = compute_adjoint(dense) if adjoint_b else expect_rank(dense, 2)
    ops.unify_dims(depth, dense.shape[0], "the matrices cannot be multiplied")
    factors = ops.expand_dims(convert_conj(values) if adjoint_a else values, 1)
    terms = apply_bilinear(ops.mul, factors, ops.gather(dense, columns, indexing="strict"))
    zeros = ops.full((count, dense.shape[1]), 0, dense.dtype)
    return scatter_rows(zeros, rows, terms, "add", "strict")


def pack_rows(values: Value, keep: Value) -> tuple[Value, Value, Value]:
    """Build the sparse tensor of the `values` where `keep` is true, left-aligned in each row."""
    ones = ops.cast(keep, INT64)
    positions = ops.nonzero(keep)
    columns = ops.gather_nd(ops.cumulative(ones, "sum", -1) - 1, positions)
    indices = ops.concat([ops.slice_axis(positions, 1, None, -1), ops.expand_dims(columns, 1)], 1)
    width = ops.maximum(ops.reduce(ops.reduce(ones, "sum", -1), "max"), 0)
    shape = ops.concat([ops.dims_to_tensor(keep.shape[:-1]), ops.reshape(width, (1,))], 0)
    return indices, ops.gather_nd(values, positions), shape


@converts("DenseToDenseSetOperation", outputs=("result_indices", "result_values", "result_shape"))
def convert_dense_to_dense_set_operation(
    a: Value, b: Value, *, set_operation: str, validate_indices: bool = True
) -> tuple[Value, ...]:
    """Each row along the last axis is a set. The results are sorted."""
    values = ops.concat([a, b], -1)
    values = ops.gather_elements(values, ops.argsort(values), axis=-1)
    in_a, in_b = (
        ops.reduce(ops.eq(ops.expand_dims(values, -1), ops.expand_dims(x, -2)), "any", -1)
        for x in (a, b)
    )
    members = {"a-b": ~in_b, "b-a": ~in_a, "intersection": in_a & in_b, "union": in_a | in_b}
    previous = ops.pad(values, [(0, 0)] * (values.rank - 1) + [(1, -1)])
    first = ops.ne(values, previous) | ops.eq(ops.iota(values.shape[-1]), 0)
    return pack_rows(values, first & parse_choice("set_operation", set_operation, members))
