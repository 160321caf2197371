"""Loss functions."""

from bridge.common import ops
from bridge.common.ir.dtypes import INT64
from bridge.common.ir.graph import Value
from bridge.onnx.registry import check_choice, converts


@converts("NegativeLogLikelihoodLoss")
def convert_negative_log_likelihood(
    scores: Value,
    labels: Value,
    weights: Value | None = None,
    *,
    ignore_index: int | None = None,
    reduction: str = "mean",
) -> Value:
    ops.unify_shapes(
        labels.shape, (scores.shape[0], *scores.shape[2:]), "the labels and the scores"
    )
    labels = ops.cast(labels, INT64)
    ignored = ops.constant(False) if ignore_index is None else ops.eq(labels, ignore_index)
    labels = ops.select(ignored, 0, labels)
    label_scores = ops.gather_elements(scores, ops.expand_dims(labels, 1), axis=1, indexing="wrap")
    losses = -ops.squeeze(label_scores, 1)
    label_weights = (
        ops.gather(weights, labels, indexing="wrap") if weights else ops.full_like(losses, 1)
    )
    losses = ops.select(ignored, 0, losses * label_weights if weights else losses)
    if check_choice("reduction", reduction, "none", "sum", "mean") == "none":
        return losses
    total = ops.reduce(losses, "sum")
    if reduction == "sum":
        return total
    return total / ops.reduce(ops.select(ignored, 0, label_weights), "sum")


@converts("SoftmaxCrossEntropyLoss")
def convert_softmax_cross_entropy(
    scores: Value,
    labels: Value,
    weights: Value | None = None,
    *,
    ignore_index: int | None = None,
    reduction: str = "mean",
) -> tuple[Value, Value]:
    log_probabilities = ops.log_softmax(scores, axis=1)
    loss = convert_negative_log_likelihood(
        log_probabilities, labels, weights, ignore_index=ignore_index, reduction=reduction
    )
    return loss, log_probabilities
