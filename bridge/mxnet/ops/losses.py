"""Loss heads. At inference each returns its forward value, and never reads its label."""

from typing import Literal

from bridge.common import ops
from bridge.common.ir.graph import Value
from bridge.mxnet.ops.conventions import as_indices
from bridge.mxnet.ops.undefined_behavior import assume_in_range
from bridge.mxnet.ops.validation import require_rank
from bridge.mxnet.registry import converts, registry

type Normalization = Literal["null", "batch", "valid"]

registry.mark_unsupported(
    *("CTCLoss", "ctc_loss", "_contrib_CTCLoss", "_contrib_ctc_loss", "WarpCTC"),
    hint="This operator is for training only. Select its input with outputs= (--output).",
)


@converts("SoftmaxOutput", "Softmax", inference_input_count=1)
def convert_softmax_output(
    x: Value,
    *,
    multi_output: bool = False,
    preserve_shape: bool = False,
    grad_scale: float = 1,
    ignore_label: float = -1,
    use_ignore: bool = False,
    normalization: Normalization = "null",
    out_grad: bool = False,
    smooth_alpha: float = 0,
) -> Value:
    if multi_output:
        return ops.softmax(x, axis=1)
    if preserve_shape or x.rank <= 2:
        return ops.softmax(x, axis=-1)
    return ops.reshape(ops.softmax(ops.flatten(x, 1), axis=1), x.shape)


@converts(
    *("LinearRegressionOutput", "_sparse_LinearRegressionOutput"),
    *("MAERegressionOutput", "_sparse_MAERegressionOutput"),
    inference_input_count=1,
)
def convert_regression_output(x: Value, *, grad_scale: float = 1) -> Value:
    return x


@converts("LogisticRegressionOutput", "_sparse_LogisticRegressionOutput", inference_input_count=1)
def convert_logistic_regression_output(x: Value, *, grad_scale: float = 1) -> Value:
    return ops.sigmoid(x)


@converts("SVMOutput", inference_input_count=1)
def convert_svm_output(
    x: Value, *, margin: float = 1, regularization_coefficient: float = 1, use_linear: bool = False
) -> Value:
    return x


@converts("MakeLoss")
def convert_make_loss(
    x: Value,
    *,
    grad_scale: float = 1,
    valid_thresh: float = 0,
    normalization: Normalization = "null",
) -> Value:
    return x


@converts("IdentityAttachKLSparseReg", inference_input_count=1)
def convert_kl_sparse_regularizer(
    x: Value, *, sparseness_target: float = 0.1, penalty: float = 1e-3, momentum: float = 0.9
) -> Value:
    return x


@converts("softmax_cross_entropy")
def convert_softmax_cross_entropy(x: Value, label: Value) -> Value:
    ops.unify_shapes(label.shape, require_rank(x, 2).shape[:1], "the labels and the rows")
    classes = ops.expand_dims(assume_in_range(as_indices(label), x.shape[1]), 1)
    probabilities = ops.gather_elements(ops.softmax(x, axis=1), classes, axis=1)
    return -ops.reduce(ops.log(ops.maximum(probabilities, 1e-8)), "sum", 0)
