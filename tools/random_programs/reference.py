"""NumPy semantics of the neutral operators, in float64.

These never supply an expected value. They tell the generator the shapes, which inputs are invalid
(by raising `ValueError` or `IndexError`), and how a rounding error propagates.
"""

import math
from collections.abc import Callable

import numpy as np

from tools.random_programs import reference_windows

Array = np.ndarray


def require(condition: object) -> None:
    if not condition:
        raise ValueError("the operands are invalid")


def slice_axis(x: Array, axis: int, start=None, stop=None, step=1) -> Array:
    return x[(slice(None),) * axis + (slice(start, stop, step),)]


def check_divisor(function: Callable[[Array, Array], Array]) -> Callable[[Array, Array], Array]:
    def divide(x: Array, y: Array) -> Array:
        require(np.broadcast_arrays(x, y)[1].all())
        return function(x, y)

    return divide


def reduce(x: Array, kind: str, axes: tuple[int, ...], keepdims: bool) -> Array:
    if kind == "mean":
        return x.sum(axes, keepdims=keepdims) / math.prod(x.shape[axis] for axis in axes)
    if kind in ("max", "min"):
        limit = np.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).max
        initial = -limit if kind == "max" else limit
        return getattr(x, kind)(axes, keepdims=keepdims, initial=initial)
    return getattr(x, kind)(axes, keepdims=keepdims, dtype=x.dtype)


def cumsum(x: Array, axis: int, exclusive: bool, reverse: bool) -> Array:
    flipped_axes = (axis,) if reverse else ()
    totals = np.flip(np.flip(x, flipped_axes).cumsum(axis, x.dtype), flipped_axes)
    return totals - x if exclusive else totals


def top_k_indices(x: Array, k: int) -> Array:
    require(k <= x.shape[-1])
    return np.argsort(-x, -1, kind="stable")[..., :k].astype("int32")


def log_softmax(x: Array, axis: int) -> Array:
    shifted = x - x.max(axis, keepdims=True, initial=-np.inf)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


def layer_norm(x: Array, scale: Array, bias: Array, epsilon: float) -> Array:
    centered = x - reduce(x, "mean", (-1,), True)
    return centered / np.sqrt(reduce(centered**2, "mean", (-1,), True) + epsilon) * scale + bias


def batch_norm(x: Array, *parameters: Array, axis: int, epsilon: float) -> Array:
    scale, bias, mean, variance = parameters
    require(x.shape[axis] == scale.size)
    normalized = (np.moveaxis(x, axis, -1) - mean) / np.sqrt(variance + epsilon)
    return np.moveaxis(normalized * scale + bias, -1, axis)


def reshape_axes(x: Array, start: int, stop: int, *dims: int) -> Array:
    return x.reshape((*x.shape[:start], *dims, *x.shape[stop:]))


def slice_like(x: Array, like: Array, axis: int) -> Array:
    require(like.shape[axis] <= x.shape[axis])
    return slice_axis(x, axis, stop=like.shape[axis])


def pad(x: Array, amounts: tuple[tuple[int, int], ...], mode: str, value: int) -> Array:
    if mode == "constant":
        return np.pad(x, amounts, constant_values=value)
    if mode != "edge":
        limits = [max(dim - (mode == "reflect"), 0) for dim in x.shape]
        require(all(max(pair) <= limit for pair, limit in zip(amounts, limits)))
    return np.pad(x, amounts, mode)


def pad_to_multiple(x: Array, axis: int, multiple: int, value: int) -> Array:
    amounts = tuple((0, -dim % multiple * (index == axis)) for index, dim in enumerate(x.shape))
    return pad(x, amounts, "constant", value)


def normalize_indices(indices: Array, dim: int, mode: str) -> Array:
    """`mode` is "strict", "negative" (counts from the end), "clip" or "wrap"."""
    require(dim or not indices.size)
    if mode in ("strict", "negative"):
        require(((indices >= (-dim if mode == "negative" else 0)) & (indices < dim)).all())
    return indices.clip(0, max(dim - 1, 0)) if mode == "clip" else indices % max(dim, 1)


def pick(x: Array, indices: Array, mode: str) -> Array:
    require(indices.shape == x.shape[:-1])
    indices = normalize_indices(indices, x.shape[-1], mode)
    return np.take_along_axis(x, indices[..., None], -1)[..., 0]


def scatter(x: Array, indices: Array, updates: Array, combine: str, mode: str) -> Array:
    require(updates.shape == (*indices.shape, *x.shape[1:]))
    result, indices = x.copy(), normalize_indices(indices, len(x), mode)
    if combine == "update":
        require(len(set(indices.tolist())) == indices.size)
        result[indices] = updates
    else:
        {"add": np.add, "max": np.maximum}[combine].at(result, indices, updates)
    return result


def compress(x: Array, mask: Array, axis: int) -> Array:
    require(mask.shape == (x.shape[axis],))
    return x.compress(mask, axis)


# No implementation rounds the results of these.
EXACT_OPS: dict[str, Callable[..., Array]] = {
    "constant": lambda value: value.astype("float64") if value.dtype.kind == "f" else value,
    "neg": np.negative,
    "abs": np.abs,
    "sign": np.sign,
    "floor": np.floor,
    "ceil": np.ceil,
    "round_even": np.rint,
    "round_away": lambda x: np.sign(x) * np.floor(np.abs(x) + 0.5),
    "relu": lambda x: np.maximum(x, 0),
    "clip": lambda x, low, high: x.clip(low, high),
    "maximum": np.maximum,
    "minimum": np.minimum,
    "floor_div": check_divisor(np.floor_divide),
    "floor_mod": check_divisor(np.mod),
    "trunc_div": check_divisor(lambda x, y: (x - np.fmod(x, y)) // y),
    "trunc_mod": check_divisor(np.fmod),
    "less": np.less,
    "greater_equal": np.greater_equal,
    "equal": np.equal,
    "logical_not": np.logical_not,
    "logical_and": np.logical_and,
    "logical_or": np.logical_or,
    "where": np.where,
    "cast": lambda x, dtype: x.astype("float64" if dtype == "float32" else dtype),
    "argmax": lambda x, axis: x.argmax(axis),
    "argmin": lambda x, axis: x.argmin(axis),
    "top_k_indices": top_k_indices,
    "top_k_values": lambda x, k: np.take_along_axis(x, top_k_indices(x, k), -1),
    "transpose": lambda x, perm: x.transpose(perm),
    "expand_dims": np.expand_dims,
    "squeeze": np.squeeze,
    "merge_axes": lambda x, axis: reshape_axes(x, axis, axis + 2, math.prod(x.shape[axis:][:2])),
    "split_axis": lambda x, axis, factor: reshape_axes(
        x, axis, axis + 1, x.shape[axis] // factor, factor
    ),
    "reshape_like": lambda x, like: x.reshape(like.shape),
    "broadcast_like": lambda x, like: np.broadcast_to(x, like.shape),
    "concat": lambda *operands, axis: np.concatenate(operands, axis),
    "stack": lambda *operands, axis: np.stack(operands, axis),
    "tile": lambda x, repeats: np.tile(x, repeats),
    "reverse": lambda x, axis: np.flip(x, axis),
    "slice": slice_axis,
    "slice_like": slice_like,
    "slice_fraction": lambda x, axis, fraction: slice_axis(
        x, axis, stop=int(np.float32(x.shape[axis]) * np.float32(fraction))
    ),
    "split": lambda x, axis, count, index: np.split(x, count, axis)[index],
    "pad": pad,
    "pad_to_multiple": pad_to_multiple,
    "lower_triangle": np.tril,
    "dimension": lambda x, axis: np.array([x.shape[axis]], "int32"),
    "arange_like": lambda x, axis: np.arange(x.shape[axis], dtype="int32"),
    "gather": lambda x, indices, axis, mode: x.take(
        normalize_indices(indices, x.shape[axis], mode), axis
    ),
    "pick": pick,
    "one_hot": lambda indices, depth: (indices[..., None] == np.arange(depth)).astype("float64"),
    "compress": compress,
}

# These are exact in any order of evaluation if all operands are short binary fractions.
RING_OPS: dict[str, Callable[..., Array]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "square": np.square,
    "squared_difference": lambda x, y: np.square(x - y),
    "leaky_relu": lambda x, alpha: np.where(x < 0, x * alpha, x),
    "reduce": reduce,
    "cumsum": cumsum,
    "scatter": scatter,
    "matmul": np.matmul,
    "dense": lambda x, weight, bias: x @ weight + bias,
    "conv": reference_windows.conv,
    "conv_transpose": reference_windows.conv_transpose,
    "pool": reference_windows.pool,
}

INEXACT_OPS: dict[str, Callable[..., Array]] = {
    "div": np.divide,
    "pow": lambda x, exponent: x**exponent,
    "reciprocal": np.reciprocal,
    "sqrt": np.sqrt,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "exp": np.exp,
    "log": np.log,
    "sin": np.sin,
    "cos": np.cos,
    "tanh": np.tanh,
    "erf": np.vectorize(math.erf, otypes=["float64"]),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "softplus": lambda x: np.logaddexp(x, 0),
    "elu": lambda x: np.where(x < 0, np.expm1(x), x),
    "softmax": lambda x, axis: np.exp(log_softmax(x, axis)),
    "log_softmax": log_softmax,
    "layer_norm": layer_norm,
    "batch_norm": batch_norm,
    "resize": reference_windows.resize,
}

OPS = EXACT_OPS | RING_OPS | INEXACT_OPS
