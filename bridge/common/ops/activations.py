"""Activation functions."""

import math

from bridge.common.ir.composite import composite
from bridge.common.ir.dtypes import get_compute_dtype
from bridge.common.ir.graph import Value
from bridge.common.ops.casting import cast
from bridge.common.ops.elementwise import abs_, erfc, exp, expm1, log1p, maximum, select, tanh
from bridge.common.ops.mathematics import clamp, pointwise, widened
from bridge.common.ops.reductions import reduce


@composite(elementwise=True)
def relu(x: Value) -> Value:
    return maximum(x, 0)


@pointwise
def leaky_relu(x: Value, *, alpha: float) -> Value:
    return select(x < 0, alpha * x, x)


@composite(elementwise=True)
def prelu(x: Value, slope: Value) -> Value:
    """Leaky ReLU whose slope broadcasts as in NumPy."""
    return select(x < 0, slope * x, x)


@pointwise
def elu(x: Value, *, alpha: float = 1.0) -> Value:
    return select(x < 0, alpha * expm1(x), x)


@pointwise
def selu(
    x: Value, *, alpha: float = 1.6732632423543772, gamma: float = 1.0507009873554805
) -> Value:
    return gamma * select(x < 0, alpha * expm1(x), x)


@pointwise
def sigmoid(x: Value) -> Value:
    return 1 / (1 + exp(-x))


@pointwise
def hard_sigmoid(x: Value, *, alpha: float, beta: float) -> Value:
    return clamp(alpha * x + beta, 0, 1)


@pointwise
def hard_swish(x: Value) -> Value:
    return x * hard_sigmoid(x, alpha=1 / 6, beta=0.5)


@pointwise
def silu(x: Value) -> Value:
    return x * sigmoid(x)


@pointwise
def softplus(x: Value) -> Value:
    return maximum(x, 0) + log1p(exp(-abs_(x)))


@pointwise
def softsign(x: Value) -> Value:
    return x / (1 + abs_(x))


@pointwise
def mish(x: Value) -> Value:
    return x * tanh(softplus(x))


@pointwise
def gelu(x: Value, *, approximate: bool = False) -> Value:
    """x times the standard normal CDF of x, or its tanh approximation."""
    if approximate:
        # (1 + tanh(u)) / 2 is 1 / (1 + exp(-2u)), which stays accurate near zero.
        slope = -2 * math.sqrt(2 / math.pi)
        return x / (1 + exp(x * (x * x * (slope * 0.044715) + slope)))
    return 0.5 * x * erfc(x * -math.sqrt(0.5))


@composite
def softmax(x: Value, *, axis: int) -> Value:
    """As ONNX defines it, 16-bit floats round the exponentials and their sum, if that fits."""
    upcast = cast(x, get_compute_dtype(x.dtype))
    exponentials = cast(
        cast(exp(upcast - reduce(upcast, "max", axis, keepdims=True)), x.dtype), upcast.dtype
    )
    total = reduce(exponentials, "sum", axis, keepdims=True)
    if x.dtype != upcast.dtype:
        total = select(total < 2**15, cast(cast(total, x.dtype), upcast.dtype), total)
    return cast(exponentials / total, x.dtype)


@composite
@widened
def log_softmax(x: Value, *, axis: int) -> Value:
    shifted = x - reduce(x, "max", axis, keepdims=True)
    # Exclude the maximum's term of 1 from the sum, where it would absorb small terms.
    is_maximum = cast(shifted >= 0, x.dtype)
    remainder = reduce(exp(shifted) - is_maximum, "sum", axis, keepdims=True)
    return shifted - log1p(remainder + (reduce(is_maximum, "sum", axis, keepdims=True) - 1))
