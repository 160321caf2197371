"""Activations that have attributes, and the softmax family."""

from collections.abc import Callable

from bridge.common import ops
from bridge.common.ir.graph import Value
from bridge.common.ir.types import normalize_axis
from bridge.onnx.ops.elementwise import apply_as_float
from bridge.onnx.registry import converts, parse_choice


@converts("Celu")
def convert_celu(x: Value, *, alpha: float = 1.0) -> Value:
    return ops.select(x < 0, alpha * ops.expm1(x / alpha), x)


@converts("Elu")
def convert_elu(x: Value, *, alpha: float = 1.0) -> Value:
    return ops.elu(x, alpha=alpha)


@converts("Gelu")
def convert_gelu(x: Value, *, approximate: str = "none") -> Value:
    return ops.gelu(
        x, approximate=parse_choice("approximate", approximate, {"none": False, "tanh": True})
    )


@converts("GeGLU")
def convert_geglu(gate: Value, x: Value, *, approximate: str = "none") -> Value:
    return convert_gelu(gate, approximate=approximate) * x


@converts("HardSigmoid")
def convert_hard_sigmoid(x: Value, *, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return ops.hard_sigmoid(x, alpha=alpha, beta=beta)


@converts("LeakyRelu")
def convert_leaky_relu(x: Value, *, alpha: float = 0.01) -> Value:
    return ops.leaky_relu(x, alpha=alpha)


@converts("PRelu")
def convert_prelu_1(x: Value, slope: Value) -> Value:
    """Before opset 7, a 1-D `slope` has one entry per channel."""
    return convert_prelu(x, ops.along(slope, 1, x.rank) if slope.rank == 1 < x.rank else slope)


@converts("PRelu", since=7)
def convert_prelu(x: Value, slope: Value) -> Value:
    return ops.prelu(x, slope)


@converts("Selu")
def convert_selu_1(x: Value, *, alpha: float = 1.6732, gamma: float = 1.0507) -> Value:
    return ops.selu(x, alpha=alpha, gamma=gamma)


@converts("Selu", since=6)
def convert_selu(
    x: Value, *, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323
) -> Value:
    return ops.selu(x, alpha=alpha, gamma=gamma)


@converts("Shrink")
def convert_shrink(x: Value, *, bias: float = 0.0, lambd: float = 0.5) -> Value:
    return apply_as_float(
        lambda x: ops.select(x < -lambd, x + bias, ops.select(x > lambd, x - bias, 0)), x
    )


@converts("Swish")
def convert_swish(x: Value, *, alpha: float = 1.0) -> Value:
    return ops.silu(x) if alpha == 1 else x * ops.sigmoid(alpha * x)


@converts("SwiGLU")
def convert_swiglu(gate: Value, x: Value, *, alpha: float = 1.0) -> Value:
    return convert_swish(gate, alpha=alpha) * x


@converts("ThresholdedRelu")
def convert_thresholded_relu(x: Value, *, alpha: float = 1.0) -> Value:
    return ops.select(x > alpha, x, 0)


def _compute_hardmax(x: Value, *, axis: int) -> Value:
    on_value, off_value = (ops.scalar(number, x.dtype) for number in (1, 0))
    indices = ops.arg_reduce(x, "max", axis)
    return ops.one_hot(indices, on_value, off_value, depth=x.shape[axis], axis=axis)


def _register_softmax(name: str, function: Callable[..., Value]) -> None:
    @converts(name)
    def convert_softmax_1(x: Value, *, axis: int = 1) -> Value:
        """Before opset 13, all axes from `axis` on are normalized together."""
        if axis != x.rank and normalize_axis(axis, x.rank) == x.rank - 1:
            return function(x, axis=-1)
        return ops.reshape(function(ops.flatten(x, axis), axis=1), x.shape)

    @converts(name, since=13)
    def convert_softmax(x: Value, *, axis: int = -1) -> Value:
        return function(x, axis=axis)


_register_softmax("Softmax", ops.softmax)
_register_softmax("LogSoftmax", ops.log_softmax)
_register_softmax("Hardmax", _compute_hardmax)
