"""Activation functions, softmax and cross-entropy losses."""

from bridge.common import ops
from bridge.common.ir.dtypes import is_float, round_to_float32
from bridge.common.ir.graph import Value
from bridge.tf.ops.elementwise import register_unary
from bridge.tf.registry import converts

register_unary("Sigmoid", ops.sigmoid, lambda z: ((-z).exp() + 1).reciprocal())
register_unary("Relu", lambda x: ops.relu(x) if is_float(x.dtype) else ops.maximum(x, 0))
register_unary("Relu6", lambda x: ops.clamp(x, 0, 6))
register_unary("Elu", ops.elu)
register_unary("Selu", ops.selu)
register_unary("Softplus", ops.softplus)
register_unary("Softsign", ops.softsign)


@converts("LeakyRelu")
def convert_leaky_relu(x: Value, *, alpha: float = round_to_float32(0.2)) -> Value:
    return ops.leaky_relu(x, alpha=alpha)


@converts("Softmax")
def convert_softmax(x: Value) -> Value:
    return ops.softmax(x, axis=-1)


@converts("LogSoftmax")
def convert_log_softmax(x: Value) -> Value:
    return ops.log_softmax(x, axis=-1)


@converts("SoftmaxCrossEntropyWithLogits", outputs=("loss", "backprop"))
def convert_softmax_cross_entropy_with_logits(logits: Value, labels: Value) -> tuple[Value, Value]:
    logits, labels = ops.broadcast_together(logits, labels)
    return ops.reduce(labels * -convert_log_softmax(logits), "sum", 1), convert_softmax(
        logits
    ) - labels


@converts("SparseSoftmaxCrossEntropyWithLogits", outputs=("loss", "backprop"))
def convert_sparse_softmax_cross_entropy_with_logits(
    logits: Value, labels: Value
) -> tuple[Value, Value]:
    loss = -ops.gather(convert_log_softmax(logits), labels, 1, indexing="strict", batch_dims=1)
    on, off = ops.scalar(1, logits.dtype), ops.scalar(0, logits.dtype)
    return loss, convert_softmax(logits) - ops.one_hot(
        labels, on, off, depth=logits.shape[1], axis=1
    )
