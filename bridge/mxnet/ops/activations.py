"""Activations, dropout and the softmax family."""

from collections.abc import Callable
from typing import Literal

from bridge.common import ops
from bridge.common.errors import ShapeError
from bridge.common.ir import dtypes
from bridge.common.ir.graph import Value
from bridge.common.ir.types import normalize_axis, replace_dim
from bridge.mxnet.ops.conventions import as_indices
from bridge.mxnet.ops.validation import check_parameter, require_rank
from bridge.mxnet.reader.attributes import Ints
from bridge.mxnet.registry import converts

type FloatDTypeName = Literal["float16", "float32", "float64"] | None

_ACTIVATIONS: dict[str, Callable[[Value], Value]] = {
    "relu": ops.relu,
    "sigmoid": ops.sigmoid,
    "tanh": ops.tanh,
    "softrelu": ops.softplus,
    "softsign": ops.softsign,
    "mish": ops.mish,
    "log_sigmoid": lambda x: -ops.softplus(-x),
}


@converts("Activation", "_npx_activation")
def convert_activation(
    x: Value,
    *,
    act_type: Literal["relu", "sigmoid", "tanh", "softrelu", "softsign", "mish", "log_sigmoid"],
) -> Value:
    return _ACTIVATIONS[act_type](x)


@converts("LeakyReLU", "_npx_leaky_relu", parameters=(1,), outputs=("output", "mask"))
def convert_leaky_relu(
    x: Value,
    gamma: Value | None = None,
    *,
    act_type: Literal[
        "leaky", "prelu", "rrelu", "elu", "selu", "gelu", "gelu_erf", "gelu_tanh"
    ] = "leaky",
    slope: float = 0.25,
    lower_bound: float = 0.125,
    upper_bound: float = 0.334,
) -> Value | tuple[Value, Value]:
    match act_type:
        case "leaky":
            return ops.leaky_relu(x, alpha=slope)
        case "prelu":
            return ops.prelu(x, _align_slopes(gamma, x))
        case "rrelu":  # only training samples slopes, and writes them to the mask
            return ops.leaky_relu(x, alpha=(lower_bound + upper_bound) / 2), ops.full_like(x, 0)
        case "elu":
            return ops.elu(x, alpha=slope)
        case "selu":
            return ops.selu(x)
    return ops.gelu(x, approximate=act_type == "gelu_tanh")


def _align_slopes(gamma: Value | None, x: Value) -> Value:
    """Align the last axis of `gamma` with the channel axis of `x`, not with its last axis."""
    gamma_shape = require_rank(gamma, 1, 2).shape if gamma else (None,)
    leading_dims = x.shape[:2][-len(gamma_shape) :]
    shape = tuple(1 if a == 1 else b for a, b in zip(gamma_shape, leading_dims))
    return ops.reshape(check_parameter(gamma, shape, x), (*shape, *[1] * (x.rank - 2)))


@converts("Dropout", "_npx_dropout")
def convert_dropout(
    x: Value, *, p: float = 0.5, mode: Literal["training", "always"] = "training", axes: Ints = ()
) -> Value:
    if mode == "training" or not p:
        return x
    shape = [1 if axis in axes else dim for axis, dim in enumerate(x.shape)]
    return x * (ops.cast(ops.random("uniform", shape, dtypes.FLOAT32) >= p, x.dtype) / (1 - p))


def _apply_softmax(
    function: Callable[..., Value],
    x: Value,
    axis: int,
    temperature: float | None,
    dtype: FloatDTypeName = None,
    mask: Value | None = None,
) -> Value:
    """Apply softmax or log-softmax where `mask` is true. Other elements get probability 0."""
    result_dtype = dtypes.parse_dtype(dtype) if dtype else x.dtype
    x = ops.cast(x, result_dtype) if result_dtype.itemsize > x.dtype.itemsize else x
    if temperature is not None and temperature != 1:
        x = x / temperature
    if mask is None:
        return ops.cast(function(x, axis=axis), result_dtype)
    weights = function(ops.select(mask, x, float("-inf")), axis=axis)
    masked_value = 0 if function is ops.softmax else float("-inf")
    return ops.cast(ops.select(mask, weights, masked_value), result_dtype)


@converts("softmax", "_npx_softmax")
def convert_softmax(
    x: Value,
    length: Value | None = None,
    *,
    axis: int = -1,
    temperature: float | None = None,
    dtype: FloatDTypeName = None,
    use_length: bool | None = False,
) -> Value:
    if bool(use_length) != bool(length):
        raise ShapeError(
            f"use_length={use_length} does not match the input count; export the model again."
        )
    mask = None
    if length:
        axis = normalize_axis(axis, x.rank)
        ops.unify_shapes(
            length.shape, replace_dim(x.shape, axis) or (1,), "the lengths and the rows"
        )
        ends = ops.reshape(as_indices(length), replace_dim(x.shape, axis, 1))
        mask = ops.along(ops.iota(x.shape[axis], ends.dtype), axis, x.rank) < ends
    return _apply_softmax(ops.softmax, x, axis, temperature, dtype, mask)


def _register_softmax(function: Callable[..., Value], *names: str, negated: bool = False) -> None:
    @converts(*names)
    def convert(
        x: Value,
        *,
        axis: int = -1,
        temperature: float | None = None,
        dtype: FloatDTypeName = None,
        use_length: bool | None = False,
    ) -> Value:
        if use_length:
            raise ShapeError("only softmax supports use_length=True; export the model without it.")
        return _apply_softmax(function, -x if negated else x, axis, temperature, dtype)


_register_softmax(ops.log_softmax, "log_softmax", "_npx_log_softmax")
_register_softmax(ops.softmax, "softmin", negated=True)


@converts("SoftmaxActivation")
def convert_softmax_activation(
    x: Value, *, mode: Literal["instance", "channel"] = "instance"
) -> Value:
    return ops.softmax(x, axis=1 if mode == "channel" else -1)


@converts("hard_sigmoid")
def convert_hard_sigmoid(x: Value, *, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return ops.hard_sigmoid(x, alpha=alpha, beta=beta)
