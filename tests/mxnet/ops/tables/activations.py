"""Activations, dropout and the softmax family."""

import numpy as np

from tests.mxnet.ops.table import (
    add_case,
    sample_integers,
    sample_normal,
    sample_uniform,
    sample_weight,
)

X, IMAGES = sample_normal(2, 3, 4), sample_normal(2, 4, 7, 6)

WIDE_RANGE = np.array([-90, -20, -3, -0.5, 0, 0.5, 3, 20, 90], "float32")
for kind in ("relu", "sigmoid", "tanh", "softrelu", "softsign"):
    add_case("Activation", WIDE_RANGE, act_type=kind)
add_case("Activation", sample_normal(2, 3, dtype="float16"), act_type="sigmoid")

add_case("LeakyReLU", X)
add_case("LeakyReLU", X, slope=0.1)
for kind in ("elu", "selu", "gelu"):
    add_case("LeakyReLU", WIDE_RANGE, act_type=kind, slope=0.7)
add_case("LeakyReLU", sample_normal(2, 4, 3, 4), sample_weight(4), act_type="prelu")
add_case("LeakyReLU", X, sample_weight(1), act_type="prelu")
add_case("LeakyReLU", sample_normal(3), sample_weight(3), act_type="prelu")
add_case("LeakyReLU", X, sample_weight(1, 3), act_type="prelu")
add_case("LeakyReLU", X, sample_weight(3, 4), act_type="prelu", fails=True)

add_case("Dropout", X)
add_case("Dropout", X, p=0.9, axes=(1,))
add_case("Dropout", np.ones((2, 2000), "float32"), p=0.25, mode="always", random=True)

for op in ("softmax", "log_softmax", "softmin"):
    add_case(op, 30 * X, tolerance=1e-4)
    add_case(op, X, axis=1, temperature=0.5)
    add_case(op, X.astype("float16"), axis=0, dtype="float32", tolerance=2e-3)
add_case("softmax", X, np.array([[0, 1, 4], [3, 2, 2]], "int32"), use_length=True, temperature=2)
add_case("softmax", X, sample_integers(1, 4, 2, 4, dtype="int64"), use_length=True, axis=1)
add_case("softmax", sample_normal(4), np.array([2], "int32"), use_length=True)
add_case("SoftmaxActivation", sample_uniform(-5, 5, 3, 4))
add_case("SoftmaxActivation", X)
add_case("SoftmaxActivation", IMAGES)
add_case("SoftmaxActivation", IMAGES, mode="channel")
