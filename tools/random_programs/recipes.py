"""Recipes for single operators. Each chooses operands and attributes, and returns its result."""

import numpy as np

from tools.random_programs.builder import FAULT_RUN, Dim, ProgramBuilder, Tensor, make_static_dim
from tools.random_programs.conditioning import DiscardError

_FLOAT_FUNCTIONS = (
    *("neg", "abs", "relu", "relu", "square", "exp", "tanh", "sigmoid", "erf", "softplus", "elu"),
    *("sin", "cos", "sign", "floor", "ceil", "round_even", "round_away"),
)


def can_broadcast(x: Tensor, y: Tensor) -> bool:
    pairs = zip(reversed(x.dims), reversed(y.dims))
    return all(m == n or 1 in (m, n) for left, right in pairs for m, n in zip(left, right))


def choose_second_operand(builder: ProgramBuilder, x: Tensor) -> Tensor:
    """Return an existing value, a constant or a new input that broadcasts with `x`."""
    other = builder.find_operand(lambda y: y != x and y.dtype == x.dtype and can_broadcast(x, y))
    if other and builder.sample_bool(0.6):
        return other
    axes = range(builder.random.randint(0, max(x.rank - 1, 0)), x.rank)
    if builder.sample_bool(0.3):
        return builder.add_scalar(builder.choose(0, 1, 1, -1, 2, 3), x.dtype)
    if builder.sample_bool():
        shape = [x.get_static_dim(axis) or 1 for axis in axes]
        return builder.add_constant(builder.sample_array(shape, x.dtype), x.dtype)
    dims = [x.dims[axis] if builder.sample_bool(0.8) else make_static_dim(1) for axis in axes]
    return builder.add_input([perturb_dim(builder, dim) for dim in dims], x.dtype)


def perturb_dim(builder: ProgramBuilder, dim: Dim) -> Dim:
    """Sometimes make `dim` differ in the faulty run, where it then broadcasts or is invalid."""
    if builder.sample_bool(0.85):
        return dim
    return (*dim[:FAULT_RUN], builder.choose(1, dim[FAULT_RUN] + 1))


def make_positive(builder: ProgramBuilder, x: Tensor) -> Tensor:
    offset = builder.add_scalar(0.5 if x.is_float else 1, x.dtype)
    return builder.emit("add", builder.emit("abs", x), offset)


def add_unary(builder: ProgramBuilder) -> Tensor:
    x = builder.choose_operand()
    match builder.random.randrange(8):
        case 0:
            op = builder.choose("sqrt", "rsqrt", "log", "reciprocal")
            return builder.emit(op, make_positive(builder, x))
        case 1:
            return builder.emit("clip", x, low=builder.choose(0, -1), high=builder.choose(1, 6))
        case 2 if builder.sample_bool():
            return builder.emit("leaky_relu", x, alpha=builder.choose(0.25, 1.5))
        case 2:
            return builder.emit("pow", x, exponent=builder.choose(1, 2, 3))
    return builder.emit(builder.choose(*_FLOAT_FUNCTIONS), x)


def add_binary(builder: ProgramBuilder) -> Tensor:
    x = builder.choose_operand(kinds="fi")
    x, y = builder.random.sample([x, choose_second_operand(builder, x)], 2)
    if x.is_float and builder.sample_bool(0.15):
        return builder.emit("div", x, make_positive(builder, y))
    return builder.emit(builder.choose("add", "add", "sub", "mul", "maximum", "minimum"), x, y)


def add_integer_division(builder: ProgramBuilder) -> Tensor:
    x = builder.choose_operand(kinds="i")
    # A zero divisor crashes MXNet's process.
    may_be_zero = builder.dialect.name != "mxnet" and builder.sample_bool()

    def sample_divisors(run: int, shape: tuple[int, ...]) -> np.ndarray:
        divisors = builder.array_random.choice([-3, -2, -1, 1, 2, 5], shape)
        return divisors * (not (may_be_zero and run == FAULT_RUN))

    if builder.sample_bool():
        divisor = builder.add_scalar(builder.choose(-3, -2, 1, 2, 3, 4), x.dtype)
    else:
        divisor = builder.add_input(x.dims[-1:], x.dtype, sample_divisors)
    op = builder.choose("floor_div", "floor_mod", "trunc_div", "trunc_mod")
    return builder.emit(op, x, divisor)


def add_comparison(builder: ProgramBuilder) -> Tensor:
    x = builder.choose_operand(kinds="fi")
    y = choose_second_operand(builder, x)
    mask = builder.emit(builder.choose("less", "greater_equal", "equal"), x, y)
    other = builder.find_operand(lambda z: z.dtype == "bool" and can_broadcast(mask, z))
    if other:
        mask = builder.emit(builder.choose("logical_and", "logical_or"), mask, other)
    if builder.sample_bool(0.2):
        mask = builder.emit("logical_not", mask)
    if builder.sample_bool(0.4):
        return mask
    return builder.emit("where", mask, *builder.random.sample([x, y], 2))


def add_cast(builder: ProgramBuilder) -> Tensor:
    x = builder.choose_operand(kinds=builder.choose("f", "ib", "ib"))
    dtypes = [dtype for dtype in ("float32", "int32", "int64", "bool") if dtype != x.dtype]
    return builder.emit("cast", x, dtype=builder.choose(dtypes[0], *dtypes))


def add_reduction(builder: ProgramBuilder) -> Tensor:
    x = builder.choose_operand(1, kinds="fi")
    axes = builder.random.sample(range(x.rank), builder.choose(1, 1, min(2, x.rank), x.rank))
    kind = builder.choose("sum", "sum", "max", "min", "prod", "mean" if x.is_float else "sum")
    if kind == "prod" and not x.is_float:
        x, axes = builder.emit("sign", x), axes[:1]  # frameworks differ on integer overflow
    keepdims = builder.sample_bool()
    return builder.emit("reduce", x, kind=kind, axes=tuple(sorted(axes)), keepdims=keepdims)


def add_ordering(builder: ProgramBuilder) -> Tensor:
    x = builder.choose_operand(1)
    op = builder.choose("argmax", "argmin", "top_k_values", "top_k_indices")
    if op.startswith("arg"):
        return builder.emit(op, x, axis=builder.choose_axis(x))
    if op == "top_k_indices" and builder.dialect.name == "mxnet":
        # MXNet's sort is unstable. An inexact operand makes the noise expose every tie.
        x = builder.emit("tanh", x)
    return builder.emit(op, x, k=builder.choose(1, 2, 3))


def add_cumsum(builder: ProgramBuilder) -> Tensor:
    x = builder.choose_operand(1, kinds="fi")
    exclusive, reverse = builder.sample_bool(0.3), builder.sample_bool(0.3)
    axis = builder.choose_axis(x)
    return builder.emit("cumsum", x, axis=axis, exclusive=exclusive, reverse=reverse)


def add_softmax(builder: ProgramBuilder) -> Tensor:
    x = builder.choose_operand(1)
    return builder.emit(builder.choose("softmax", "log_softmax"), x, axis=builder.choose_axis(x))


def add_transpose(builder: ProgramBuilder) -> Tensor:
    x = builder.choose_operand(2, kinds="fib")
    return builder.emit("transpose", x, perm=tuple(builder.random.sample(range(x.rank), x.rank)))


def add_reshape(builder: ProgramBuilder) -> Tensor:
    x = builder.choose_operand(1, kinds="fib")
    axis = builder.choose_axis(x)
    match builder.random.randrange(6):
        case 0:
            return builder.emit("expand_dims", x, axis=builder.random.randint(0, x.rank))
        case 1:
            return builder.emit("squeeze", x, axis=axis)
        case 2:
            return builder.emit("split_axis", x, axis=axis, factor=builder.choose(1, 2, 2, 3))
        case 3 if x.rank > 1:
            perm = tuple(builder.random.sample(range(x.rank), x.rank))
            return builder.emit("reshape_like", builder.emit("transpose", x, perm=perm), x)
    if x.rank < 2:
        raise DiscardError
    return builder.emit("merge_axes", x, axis=min(axis, x.rank - 2))


def add_broadcast(builder: ProgramBuilder) -> Tensor:
    x = builder.choose_operand(1, kinds="fi")
    if builder.sample_bool():
        return builder.emit("tile", x, repeats=tuple(builder.choose(1, 1, 2) for _ in x.dims))
    row = builder.emit("slice", x, axis=builder.choose_axis(x), start=0, stop=1, step=1)
    return builder.emit("broadcast_like", row, x)


def add_join(builder: ProgramBuilder) -> Tensor:
    x = builder.choose_operand(1, kinds="fi")
    op, axis = builder.choose("concat", "concat", "stack"), builder.choose_axis(x)
    y = builder.find_operand(lambda y: y != x and (y.dtype, y.dims) == (x.dtype, x.dims))
    if y is None:
        dims = [perturb_dim(builder, dim) for dim in x.dims]
        dims[axis] = builder.choose_dim() if op == "concat" else dims[axis]
        y = builder.add_input(dims, x.dtype)
    return builder.emit(op, *builder.choose((x, y), (y, x), (x, y, x)), axis=axis)


def add_slice(builder: ProgramBuilder) -> Tensor:
    x = builder.choose_operand(1, kinds="fib")
    axis = builder.choose_axis(x)
    match builder.random.randrange(9):
        case 0:
            return builder.emit("reverse", x, axis=axis)
        case 1:
            fraction = builder.choose(0.3, 0.5, 0.6, 0.7, 0.9)
            return builder.emit("slice_fraction", x, axis=axis, fraction=fraction)
        case 2:
            return builder.emit("split", x, axis=axis, count=2, index=builder.choose(0, 1))
        case 3 if like := builder.find_operand(lambda y: y != x and y.rank == x.rank):
            return builder.emit("slice_like", x, like, axis=axis)
        case 4 if x.is_float:
            scores = builder.add_input([x.dims[axis]])
            mask = builder.emit("less", scores, builder.add_scalar(0.5))
            return builder.emit("compress", x, mask, axis=axis)
    start, stop = builder.choose(None, 0, 1, 2, -2, -3), builder.choose(None, None, -1, 3, 5, 100)
    step = builder.choose(1, 1, 1, 2, 3, -1, -2)
    start, stop = (start, stop) if step > 0 else (stop, start)
    return builder.emit("slice", x, axis=axis, start=start, stop=stop, step=step)


def add_pad(builder: ProgramBuilder) -> Tensor:
    is_mxnet = builder.dialect.name == "mxnet"  # which pads only the spatial axes of images
    x = builder.choose_operand(4) if is_mxnet else builder.choose_operand(1, kinds="fi")
    value = builder.choose(0, 0, 1, -2)
    if builder.sample_bool(0.3):
        axis, multiple = builder.choose_axis(x), builder.choose(2, 3, 4)
        return builder.emit("pad_to_multiple", x, axis=axis, multiple=multiple, value=value)
    amounts = [(builder.choose(0, 0, 1, 2), builder.choose(0, 0, 1, 2)) for _ in x.dims]
    if is_mxnet:
        amounts[:2] = (0, 0), (0, 0)
    copy_mode = "symmetric" if builder.dialect.name == "tf" else "edge"
    mode = builder.choose("constant", "constant", "reflect", copy_mode)
    return builder.emit("pad", x, amounts=tuple(amounts), mode=mode, value=value)


def add_dimension_arithmetic(builder: ProgramBuilder) -> Tensor:
    x = builder.choose_operand(1)
    op = builder.choose("dimension", "arange_like")
    values = builder.emit(op, x, axis=x.rank - 1 if op != "dimension" else builder.choose_axis(x))
    for _ in range(builder.random.randrange(3)):
        op = builder.choose("sub", "mul", "floor_div", "trunc_div", "floor_mod", "minimum")
        values = builder.emit(op, values, builder.add_scalar(builder.choose(2, 3, 5, -2), "int32"))
    if builder.sample_bool(0.3):
        return values
    return builder.emit(
        builder.choose("add", "mul"), x, builder.emit("cast", values, dtype=x.dtype)
    )


def add_index_input(builder: ProgramBuilder, dims: list[Dim], limit: Dim, mode: str) -> Tensor:
    """Add indices into an axis of dimension `limit`, perhaps out of range in the faulty run."""
    has_fault = builder.sample_bool()

    def sample_indices(run: int, shape: tuple[int, ...]) -> np.ndarray:
        low = 0 if mode == "strict" else -limit[run]
        indices = np.asarray(builder.array_random.randint(low, max(limit[run], 1), shape))
        if has_fault and run == FAULT_RUN:
            indices.reshape(-1)[-1:] = builder.choose(low - 1, limit[run])
        return indices

    return builder.add_input(dims, builder.choose("int32", "int64"), sample_indices)


def add_gather(builder: ProgramBuilder) -> Tensor:
    x = builder.choose_operand(1, kinds="fi")
    axis, mode = builder.choose_axis(x), builder.choose(*builder.dialect.index_modes)
    match builder.random.randrange(5):
        case 0:
            indices = add_index_input(builder, list(x.dims[:-1]), x.dims[-1], mode)
            return builder.emit("pick", x, indices, mode=mode)
        case 1:
            indices = builder.add_constant(builder.choose([0], [1, 0], [[0, 2]], 0, -1), "int32")
        case 2 if integers := builder.find_operand(lambda y: y.is_integer and y.rank <= 2):
            limit = builder.add_scalar(x.get_static_dim(axis) or 2, integers.dtype)
            indices = builder.emit("floor_mod", integers, limit)
        case _:
            indices = add_index_input(builder, [builder.choose_dim()], x.dims[axis], mode)
    return builder.emit("gather", x, indices, axis=axis, mode=mode)


def add_scatter(builder: ProgramBuilder) -> Tensor:
    x = builder.choose_operand(1, kinds="fi")
    combine, mode = builder.choose("update", "add", "max"), builder.dialect.index_modes[0]
    # The order of updates to one row is undefined, so "update" gets a single index.
    count = make_static_dim(1) if combine == "update" else builder.choose_dim()
    indices = add_index_input(builder, [count], x.dims[0], mode)
    updates = builder.add_input([count, *x.dims[1:]], x.dtype)
    return builder.emit("scatter", x, indices, updates, combine=combine, mode=mode)


def add_mask(builder: ProgramBuilder) -> Tensor:
    if builder.sample_bool():
        return builder.emit("lower_triangle", builder.choose_operand(2))
    indices = builder.emit("abs", builder.choose_operand(1, 3, "i"))
    return builder.emit("one_hot", indices, depth=builder.choose(1, 3, 5))


def add_matmul(builder: ProgramBuilder) -> Tensor:
    x = builder.choose_operand(2, 4)
    if (depth := x.get_static_dim(-1)) and builder.sample_bool(0.7):
        unit_count = builder.choose(1, 2, 4, 6)
        weight, bias = builder.add_weight(depth, unit_count), builder.add_weight(unit_count)
        return builder.emit("dense", x, weight, bias)
    if builder.sample_bool(0.3):
        return builder.emit("matmul", x, transpose_matrices(builder, x))
    dims = [*x.dims[:-2], perturb_dim(builder, x.dims[-1]), builder.choose_dim()]
    if builder.dialect.name != "mxnet" and builder.sample_bool():
        dims = dims[-2:]
    return builder.emit("matmul", x, builder.add_input(dims))


def transpose_matrices(builder: ProgramBuilder, x: Tensor) -> Tensor:
    return builder.emit("transpose", x, perm=(*range(x.rank - 2), x.rank - 1, x.rank - 2))


# Relative frequencies
RECIPES = {
    add_unary: 8,
    add_binary: 9,
    add_integer_division: 3,
    add_comparison: 4,
    add_cast: 4,
    add_reduction: 5,
    add_ordering: 4,
    add_cumsum: 2,
    add_softmax: 1,
    add_transpose: 4,
    add_reshape: 7,
    add_broadcast: 2,
    add_join: 3,
    add_slice: 7,
    add_pad: 5,
    add_dimension_arithmetic: 3,
    add_gather: 4,
    add_scatter: 3,
    add_mask: 2,
    add_matmul: 4,
}
