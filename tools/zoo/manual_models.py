"""Write the tiny text classifier that the manual's examples use, in each framework's format.

Usage: python manual_models.py OUT_DIR tensorflow|onnx|mxnet      (each needs its framework)
"""

import sys
from pathlib import Path

import numpy as np

rng = np.random.default_rng(0)
TABLE, WEIGHT, BIAS = (rng.standard_normal(shape, np.float32) for shape in ((100, 8), (8, 3), (3,)))


def write_tensorflow(directory: Path) -> None:
    import tensorflow as tf

    model = tf.Module()
    model.table, model.weight, model.bias = map(tf.Variable, (TABLE, WEIGHT, BIAS))

    @tf.function(input_signature=[tf.TensorSpec([None, None], tf.int64, "ids")])
    def serve(ids):
        pooled = tf.reduce_mean(tf.nn.gelu(tf.gather(model.table, ids)), 1)
        return {"logits": pooled @ model.weight + model.bias}

    tf.saved_model.save(model, str(directory / "saved_model"), serve)


def write_onnx(directory: Path) -> None:
    import onnx

    model = onnx.parser.parse_model("""
        <ir_version: 9, opset_import: ["" : 20]>
        classifier (int64[batch, seq] ids) => (float[batch, 3] logits) <int64[1] axes = {1}> {
            embedded = Gather(table, ids)
            activated = Gelu(embedded)
            pooled = ReduceMean<keepdims = 0>(activated, axes)
            logits = Gemm(pooled, weight, bias)
        }""")
    for name, array in {"table": TABLE, "weight": WEIGHT, "bias": BIAS}.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    onnx.save(model, directory / "model.onnx")
    np.savez(directory / "inputs.npz", ids=np.array([[5, 17, 42]]))


def write_mxnet(directory: Path) -> None:
    import mxnet as mx

    embedded = mx.sym.Embedding(mx.sym.var("data"), input_dim=100, output_dim=8, name="embed")
    pooled = mx.sym.mean(mx.sym.LeakyReLU(embedded, act_type="gelu"), axis=1)
    logits = mx.sym.FullyConnected(pooled, num_hidden=3, name="logits")
    arrays = {"embed_weight": TABLE, "logits_weight": WEIGHT.T, "logits_bias": BIAS}
    weights = {name: mx.nd.array(array) for name, array in arrays.items()}
    mx.model.save_checkpoint(str(directory / "model"), 0, logits, weights, {})


if __name__ == "__main__":
    writers = {"tensorflow": write_tensorflow, "onnx": write_onnx, "mxnet": write_mxnet}
    writers[sys.argv[2]](Path(sys.argv[1]))
