"""Loss heads, of which inference keeps the forward value."""

from tests.mxnet.ops.table import add_case, as_weight, sample_normal

ROWS, X = sample_normal(3, 4), sample_normal(2, 3, 4)

add_case("SoftmaxOutput", ROWS, sample_normal(3))
add_case(
    "SoftmaxOutput", X, sample_normal(2, 3), use_ignore=True, ignore_label=0, normalization="valid"
)
add_case("SoftmaxOutput", X, sample_normal(2, 4), multi_output=True, grad_scale=2)
add_case(
    "SoftmaxOutput", X, sample_normal(2, 3), preserve_shape=True, smooth_alpha=0.1, out_grad=True
)
# At rank 4 the float32 kernel of oneDNN builds departs from the others, and from the manual.
add_case(
    "SoftmaxOutput",
    sample_normal(2, 3, 2, 2, dtype="float64"),
    sample_normal(2, 3, 2, dtype="float64"),
)
for op in ("LinearRegressionOutput", "LogisticRegressionOutput", "MAERegressionOutput"):
    add_case(op, ROWS, sample_normal(3, 4), grad_scale=0.5)
add_case(
    "SVMOutput", ROWS, sample_normal(3), margin=2, regularization_coefficient=0.1, use_linear=True
)
add_case("MakeLoss", X, grad_scale=3, valid_thresh=0.1, normalization="batch")
add_case(
    "IdentityAttachKLSparseReg",
    ROWS,
    as_weight(sample_normal(4)),
    sparseness_target=0.2,
    penalty=0.1,
)
add_case("softmax_cross_entropy", ROWS, [3, 0, 1])
add_case("softmax_cross_entropy", [[0, 100]], [0])
