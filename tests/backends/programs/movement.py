"""Shaping, indexing and reductions."""

from bridge.common import ops
from bridge.common.ir.dtypes import FLOAT32, INT32
from tests.backends.programs.registry import (
    DIM_BINDINGS_WITH_EMPTY,
    FLOATS,
    INF,
    NAN,
    create_integer_edges,
    register_program,
)


@register_program("float32", "int64", "uint8", x="T[n, m, 4]", dim_bindings=DIM_BINDINGS_WITH_EMPTY)
def build_shaping(x):
    n, m, _ = x.shape
    return [
        x,
        ops.reshape(x, (n, m, 2, 2)),
        ops.reshape(x, (n * m, 4)),
        ops.reshape(x, (m, 2, n, 2)),
        ops.reshape(x, (n, 4 * m)),
        ops.reshape(x, (4, n * m)),
        ops.reverse_reshape(x, spec=(-1, 0)),
        ops.expand_dims(x, (0, 2)),
        ops.transpose(x, (2, 0, 1)),
        ops.broadcast_to(ops.expand_dims(x, 1), (2, n, 3, m, 4)),
        ops.full((m, n), 3, x.dtype),
        ops.tile(x, repeats=(2, 1, 3)),
        ops.concat([x, ops.reverse(x, (1, 2)), x], 1),
        ops.stack([x, x], -1),
        ops.shape_of(x),
        ops.dims_to_tensor([n * m + 1, (m - 8) // 3, m % 4, 5], INT32, (2, 2)),
        ops.iota(m),
        ops.iota(n + 2, INT32),
    ]


@register_program("float32", "int32", x="T[n, m, 4]", dim_bindings=DIM_BINDINGS_WITH_EMPTY)
def build_slicing(x):
    m = x.shape[1]
    return [
        ops.slice_axis(x, 1, 1, -1),
        ops.slice_axis(x, 1, -3, None),
        ops.slice_axis(x, 1, 8, 100),
        ops.slice_axis(x, 0, 2, None),
        ops.strided_slice(x, {1: (1, None, 3), 2: (None, None, -2)}),
        ops.item(x, 1, -1),
        *ops.split(x, 2, [1, 3]),
        ops.update_slice(x, -ops.slice_(x, (0, 1, 0), (x.shape[0], 2, 3)), (0, m - 3, 1)),
        ops.pad(x, [(0, 1), (2, 0), (1, 1)], 7),
        ops.pad(x, [(0, 0), (-1, m), (0, -2)]),
        ops.dilate(x, 1, 3),
        *(
            ops.pad_with_copies(x, amounts=((0, 0), (2, 3), (1, pad_width)), mode=mode)
            for mode in ("edge", "wrap", "reflect", "symmetric")
            for pad_width in (0, 9)
        ),
    ]


@register_program(
    "int32",
    "int64",
    x="float32[m, 4, k]",
    i="T[n]",
    dim_bindings=DIM_BINDINGS_WITH_EMPTY,
    values={"i": [2, -3, 50]},
)
def build_gathers(x, i):
    small = ops.clamp(i, -4, 3)
    pairs, grid = ops.stack([i, small], 1), ops.broadcast_to(small, (2, 4, i.shape[0]))
    on, off = ops.constant(2.0, FLOAT32), ops.constant(-1.0, FLOAT32)
    return [
        *(ops.gather(x, i, axis) for axis in range(3)),
        ops.gather(x, small, 1, indexing="wrap"),
        ops.gather(x, ops.abs_(small), 0, indexing="strict"),
        ops.gather(x, ops.constant(9, i.dtype), 1),
        ops.gather(x, ops.broadcast_to(i, (x.shape[0], i.shape[0])), 2, batch_dims=1),
        ops.gather_nd(x, pairs),
        ops.gather_nd(x, ops.stack([small, small], 1), indexing="wrap"),
        ops.gather_elements(x, grid * 9, axis=2),
        ops.gather_elements(x, grid, axis=2, indexing="wrap"),
        ops.one_hot(i, on, off, depth=4, axis=1),
        ops.one_hot(pairs, on, off, depth=x.shape[0], axis=0),
    ]


@register_program(
    "float32",
    "int32",
    "float16",
    x="T[m, 4]",
    u="T[n, 4]",
    i="int64[n]",
    dim_bindings=DIM_BINDINGS_WITH_EMPTY,
    values={"i": [2, -3, 50]},
)
def build_scatters(x, u, i):
    rows, repeated = ops.expand_dims(i, 1), ops.expand_dims(ops.minimum(ops.abs_(i), 2), 1)
    grid = ops.broadcast_to(rows, u.shape)
    return [
        ops.scatter_nd(x, rows, u),
        ops.scatter_nd(x, ops.minimum(rows, 0) - ops.sign(rows), u, combine="add", indexing="wrap"),
        ops.scatter_nd(x, ops.stack([i, i], 1), ops.item(u, 1, 0)),
        *(ops.scatter_nd(x, repeated, u, combine=c) for c in ("add", "mul", "min", "max")),
        ops.scatter_elements(x, grid, u, axis=0),
        ops.scatter_elements(x, ops.minimum(grid, 2), u, axis=0, combine="add", indexing="wrap"),
    ]


def _apply_reductions(x):
    kinds = ("sum", "prod", "min", "max")
    return [
        *(ops.reduce(x, kind, 0) for kind in kinds),
        *(ops.reduce(x, kind, 1, keepdims=True) for kind in kinds),
        *(ops.reduce(x, kind) for kind in ("sum", "max")),
        ops.mean(x, 1),
        ops.mean(x, 0, keepdims=True),
        ops.arg_reduce(x, "max", 1),
        ops.arg_reduce(x, "min", 1, keepdims=True),
        ops.cumulative(x, "sum", 1),
        ops.cumulative(x, "sum", 0, exclusive=True, reverse=True),
        ops.cumulative(x, "prod", 1),
        ops.argsort(x, 1),
        ops.argsort(x, 1, descending=True),
        ops.argsort(x, 0),
        *ops.top_k(x, k=3, axis=1),
        *ops.top_k(x, k=x.shape[1] - 2, axis=1, largest=False),
    ]


@register_program(
    *FLOATS, "int32", "int64", "uint8", x="T[n, m]", dim_bindings=DIM_BINDINGS_WITH_EMPTY
)
def build_reductions(x):
    return _apply_reductions(x)


@register_program(
    x="float32[n, m]",
    values={"x": [1, NAN, 1, INF, 0, NAN, -2, 3, -INF, 3, 0, INF, 5, 5, *[-INF] * 7]},
)
def build_reductions_of_edge_values(x):
    return _apply_reductions(x)


@register_program("int32", "int64", "uint32", "uint64", x="T[n, m]", values=create_integer_edges)
def build_reductions_that_wrap(x):
    return [*_apply_reductions(x), x @ ops.transpose(x)]
