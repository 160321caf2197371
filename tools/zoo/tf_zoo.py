"""Write whole TensorFlow models, with TensorFlow's own outputs, as test cases.

Usage: python tf_zoo.py OUT_DIR [NAME ...]
Needs: pip install tensorflow-cpu tf-keras "keras>=3" "transformers<5"

The architectures are real and the weights are seeded random numbers, so nothing is downloaded.
Expected values come from loading the written file back into TensorFlow.
"""

import json
import os
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

os.environ.update(KERAS_BACKEND="tensorflow", TF_USE_LEGACY_KERAS="1", TF_ENABLE_ONEDNN_OPTS="0")

import keras as k3
import numpy as np
import tensorflow as tf
import tf_keras as k2
import transformers as hf
from numpy.typing import NDArray

v1 = tf.compat.v1
type Array = NDArray[Any]
type Feed = dict[str, Any]  # name -> array


@dataclass(frozen=True)
class Case:
    """The description and inputs of a model that has been written."""

    about: str
    feeds: list[Feed]
    frozen_outputs: list[str] = field(default_factory=list)  # empty for a SavedModel


def sample_normal(*shape: int) -> Array:
    return np.random.normal(size=shape).astype(np.float32)


def sample_images(batch: int, height: int, width: int, gain: float = 1.0) -> Array:
    """Sample NHWC images in [0, gain], with low frequencies that survive average pooling."""
    low_frequencies = tf.image.resize(
        sample_normal(batch, 3, 3, 3), (height, width)
    ) + sample_normal(batch, 1, 1, 3)
    return gain * tf.sigmoid(low_frequencies + 0.5 * sample_normal(batch, height, width, 3)).numpy()


def sample_token_ids(batch: int, length: int) -> Array:
    """Sample ids below 100. Each row is two tokens shorter than the last, and padded with 0."""
    is_token = np.arange(length) < length - 2 * np.arange(batch)[:, None]
    return (np.random.randint(3, 100, (batch, length)) * is_token).astype(np.int32)


def sample_text_inputs(batch: int, length: int, prefix: str = "") -> Feed:
    ids = sample_token_ids(batch, length)
    return {f"{prefix}input_ids": ids, f"{prefix}attention_mask": (ids > 0).astype(np.int32)}


def initialize_parameters(model: Any, sample: Array | None = None) -> Any:
    """Add noise to biases and scales, then fit batch-norm statistics to `sample`."""
    for weight in model.trainable_weights:
        value = weight.numpy()
        if value.ndim < 2 or value.std() == 0:
            weight.assign(value + 0.1 * sample_normal(*value.shape))
    norms = [layer for layer in model.layers if hasattr(layer, "moving_variance")]
    for norm in norms:
        norm.momentum = 0.0
        norm.beta.assign_add(tf.ones_like(norm.beta))  # limits the growth of rounding error
    if norms:
        model(sample, training=True)
    for norm in norms:
        variance = norm.moving_variance.numpy()
        norm.moving_variance.assign(variance + 0.1 * variance.mean())
    return model


def save_keras_model(model: Any, directory: Path) -> None:
    """Write a SavedModel with the documented method of the model's Keras version."""
    if isinstance(model, k3.Model):
        model.export(str(directory / "saved_model"), verbose=False)
    else:
        model.save(str(directory / "saved_model"))


def build_classifier(keras: Any, name: str, size: int, gain: float) -> Any:
    """Build a Keras application that takes any image size, with a ten-way linear head."""
    image = keras.Input((None, None, 3), name="image")
    body = getattr(keras.applications, name)(
        weights=None, include_top=False, pooling="avg", input_tensor=image
    )
    for layer in body.layers:
        if isinstance(layer, keras.layers.Normalization) and layer.weights:
            layer.set_weights(
                [np.array([0.49, 0.46, 0.41]), np.array([0.05, 0.06, 0.07]), np.array(1)]
            )
            layer.finalize_state()
    model = keras.Model(image, keras.layers.Dense(10, name="logits")(body.output))
    return initialize_parameters(model, sample_images(8, size, size, gain))


def write_keras_application(
    directory: Path, keras: Any, name: str, size: int = 64, gain: float = 255.0
) -> Case:
    save_keras_model(build_classifier(keras, name, size, gain), directory)
    feeds = [
        {"image": sample_images(2, size, size, gain)},
        {"image": sample_images(1, size + 11, size + 32, gain)},
    ]
    return Case(
        f"{name} saved by Keras {3 if keras is k3 else 2}; any batch and image size.", feeds
    )


def save_transformer(model: Any, directory: Path) -> None:
    """Export with `save_pretrained`, which writes an int32 and an int64 signature for text."""
    model.build_in_name_scope()
    with TemporaryDirectory() as export_directory:
        initialize_parameters(model).save_pretrained(export_directory, saved_model=True)
        shutil.move(Path(export_directory, "saved_model", "1"), directory / "saved_model")


@contextmanager
def open_tf1_session() -> Iterator[Any]:
    """Open a session on a new graph with reference variables and Switch/Merge control flow."""
    v1.disable_control_flow_v2()
    try:
        with v1.Session(graph=tf.Graph()) as session:
            v1.get_variable_scope().set_use_resource(False)
            v1.set_random_seed(0)
            yield session
    finally:
        v1.enable_control_flow_v2()


def write_frozen_graph(session: Any, directory: Path, outputs: list[str]) -> None:
    session.run(v1.global_variables_initializer())
    nodes = [name.split(":")[0] for name in outputs]
    graph = v1.graph_util.convert_variables_to_constants(session, session.graph_def, nodes)
    (directory / "model.pb").write_bytes(graph.SerializeToString())


def write_unet(directory: Path) -> Case:
    layers = k2.layers

    def add_conv_block(x: Any, width: int) -> Any:
        for _ in range(2):
            x = layers.ReLU()(
                layers.BatchNormalization()(layers.Conv2D(width, 3, padding="same")(x))
            )
        return x

    image = k2.Input((None, None, 3), name="image")
    x, skips = image, []
    for width in (8, 12, 16):
        skips.append(add_conv_block(x, width))
        x = layers.MaxPool2D()(skips[-1])
    x = add_conv_block(x, 24)
    for upsample in (
        layers.Conv2DTranspose(16, 3, strides=2, padding="same"),
        layers.UpSampling2D(interpolation="bilinear"),
        layers.UpSampling2D(interpolation="nearest"),
    ):
        skip = skips.pop()
        x = add_conv_block(layers.Concatenate()([upsample(x), skip]), skip.shape[-1])
    model = k2.Model(image, layers.Conv2D(4, 1, activation="softmax", name="classes")(x))
    save_keras_model(initialize_parameters(model, sample_images(8, 32, 32)), directory)
    feeds = [{"image": sample_images(2, 32, 32)}, {"image": sample_images(1, 24, 56)}]
    return Case(
        "U-Net that upsamples by transposed convolution, bilinear and nearest resize.", feeds
    )


def write_bilstm(directory: Path) -> Case:
    layers = k2.layers
    ids = k2.Input((None,), dtype="int32", name="ids")
    x = layers.Embedding(100, 16, embeddings_initializer="glorot_normal", mask_zero=True)(ids)
    x = layers.Bidirectional(layers.LSTM(12, return_sequences=True))(layers.LayerNormalization()(x))
    x = layers.Bidirectional(layers.LSTM(8))(x)
    save_keras_model(
        initialize_parameters(k2.Model(ids, layers.Dense(5, name="logits")(x))), directory
    )
    feeds = [{"ids": sample_token_ids(3, 9)}, {"ids": sample_token_ids(2, 14)}]
    return Case(
        "Two masked bidirectional LSTMs: While loops over tensor lists skip padding.", feeds
    )


def write_keras3_transformer(directory: Path) -> Case:
    layers = k3.layers

    class Positions(k3.Layer):
        def build(self, shape: tuple[int, ...]) -> None:
            self.table = self.add_weight(shape=(64, shape[-1]), initializer="glorot_normal")

        def call(self, x: Any) -> Any:
            return x + k3.ops.take(self.table, k3.ops.arange(k3.ops.shape(x)[1]), axis=0)

    ids = k3.Input((None,), dtype="int32", name="ids")
    x = Positions()(layers.Embedding(100, 32, embeddings_initializer="glorot_normal")(ids))
    mask = k3.ops.expand_dims(k3.ops.not_equal(ids, 0), 1)
    for _ in range(2):
        y = layers.LayerNormalization()(x)
        x += layers.MultiHeadAttention(4, 8)(y, y, attention_mask=mask, use_causal_mask=True)
        x += layers.Dense(32)(layers.Dense(64, activation="gelu")(layers.LayerNormalization()(x)))
    logits = layers.Dense(100)(layers.Dropout(0.1)(layers.LayerNormalization()(x)))
    save_keras_model(initialize_parameters(k3.Model(ids, logits)), directory)
    feeds = [{"ids": sample_token_ids(3, 9)}, {"ids": sample_token_ids(2, 14)}]
    return Case("Causal transformer with a padding mask, from Keras 3 `model.export()`.", feeds)


def write_bert(directory: Path) -> Case:
    config = hf.BertConfig(
        vocab_size=100, hidden_size=32, num_hidden_layers=2, num_attention_heads=4,
        intermediate_size=64, max_position_embeddings=64, initializer_range=0.2,
    )  # fmt: skip
    save_transformer(hf.TFBertModel(config), directory)
    feeds = [
        sample_text_inputs(*shape) | {"token_type_ids": np.random.randint(0, 2, shape, np.int32)}
        for shape in ((3, 9), (2, 14))
    ]
    return Case("Hugging Face BERT with padding and segment ids; any batch and length.", feeds)


def write_gpt2(directory: Path) -> Case:
    config = hf.GPT2Config(
        vocab_size=100, n_embd=32, n_layer=2, n_head=4, n_positions=64, initializer_range=0.2
    )
    save_transformer(hf.TFGPT2LMHeadModel(config), directory)
    return Case(
        "Hugging Face GPT-2 returning logits and its key/value cache.",
        [sample_text_inputs(3, 9), sample_text_inputs(2, 14)],
    )


def write_t5(directory: Path) -> Case:
    config = hf.T5Config(
        vocab_size=100, d_model=32, d_kv=8, d_ff=64, num_layers=2, num_heads=4, use_cache=False
    )
    save_transformer(hf.TFT5ForConditionalGeneration(config), directory)
    feeds = [
        sample_text_inputs(3, 9) | sample_text_inputs(3, 6, "decoder_"),
        sample_text_inputs(2, 21) | sample_text_inputs(2, 11, "decoder_"),
    ]
    return Case("Hugging Face T5: relative position buckets and two independent lengths.", feeds)


def write_tf1_text_cnn(directory: Path) -> Case:
    with open_tf1_session() as session:
        ids = v1.placeholder(tf.int32, (None, None), "ids")
        table = v1.get_variable("table", initializer=sample_normal(100, 16))
        x, pooled = tf.nn.embedding_lookup(table, ids)[..., None], []
        for size in (2, 3, 4):
            y = tf.nn.conv2d(x, v1.get_variable(f"filter{size}", (size, 16, 1, 8)), 1, "VALID")
            y = tf.nn.relu(tf.nn.bias_add(y, v1.get_variable(f"bias{size}", (8,))))
            pooled.append(tf.reduce_max(y, axis=(1, 2)))
        kernel = v1.get_variable("kernel", (24, 5), partitioner=v1.fixed_size_partitioner(3))
        logits = tf.matmul(tf.concat(pooled, 1), kernel)
        labels = v1.placeholder(tf.int32, (None,), "labels")
        v1.train.AdamOptimizer().minimize(v1.losses.sparse_softmax_cross_entropy(labels, logits))
        session.run(v1.global_variables_initializer())
        outputs = {"logits": logits, "label": tf.argmax(logits, 1)}
        v1.saved_model.simple_save(
            session, str(directory / "saved_model"), {"tokens": ids}, outputs
        )
    about = "TF1 text CNN: reference variables, one stored in slices, training nodes left in."
    return Case(about, [{"tokens": sample_token_ids(3, 9)}, {"tokens": sample_token_ids(2, 14)}])


def write_tf1_frozen_lstm(directory: Path) -> Case:
    outputs = ["sequence:0", "state:0"]
    with open_tf1_session() as session:
        frames = v1.placeholder(tf.float32, (None, None, 6), "frames")
        lengths = v1.placeholder(tf.int32, (None,), "lengths")
        cell = v1.nn.rnn_cell.LSTMCell(10)
        sequence, state = v1.nn.dynamic_rnn(cell, frames, lengths, dtype=tf.float32)
        tf.identity(sequence, "sequence")
        tf.identity(state.c, "state")
        write_frozen_graph(session, directory, outputs)
    feeds = [
        {
            "frames": sample_normal(len(sequence_lengths), max(sequence_lengths), 6),
            "lengths": np.array(sequence_lengths, np.int32),
        }
        for sequence_lengths in ((7, 3, 5), (4, 12))
    ]
    return Case(
        "Frozen `dynamic_rnn`: an Enter/Merge/Switch/Exit loop over TensorArrays.", feeds, outputs
    )


def write_detector(directory: Path) -> Case:
    net = k2.Sequential([k2.Input((None, None, 3))])
    for width in (8, 16, 16):
        net.add(k2.layers.Conv2D(width, 3, strides=2, padding="same", activation="relu"))
        net.add(k2.layers.BatchNormalization())
    net.add(k2.layers.Conv2D(4 + 3, 1))
    module = tf.Module()
    module.net = initialize_parameters(net, sample_images(8, 64, 64))

    @tf.function(input_signature=[tf.TensorSpec((1, None, None, 3), name="image")])
    def detect(image: Any) -> dict[str, Any]:
        grid = net(image)[0]
        coordinates = tf.meshgrid(
            tf.range(tf.shape(grid)[0]), tf.range(tf.shape(grid)[1]), indexing="ij"
        )
        anchors = 8 * tf.cast(tf.reshape(tf.stack(coordinates, -1), (-1, 2)), tf.float32) + 4
        shift, scale, logits = tf.split(tf.reshape(grid, (-1, 7)), (2, 2, 3), axis=1)
        center, half_extent = anchors + 2 * shift, 12 * tf.exp(0.2 * scale)
        scores, top_indices = tf.math.top_k(tf.sigmoid(tf.reduce_max(logits, 1)), 30)
        boxes = tf.gather(tf.concat([center - half_extent, center + half_extent], 1), top_indices)
        selected = tf.image.non_max_suppression(boxes, scores, 20, 0.3, score_threshold=0.3)
        detections = {
            "boxes": boxes,
            "scores": scores,
            "classes": tf.gather(tf.argmax(logits, 1), top_indices),
        }
        return {key: tf.gather(value, selected) for key, value in detections.items()}

    tf.saved_model.save(module, str(directory / "saved_model"), detect)
    feeds = [{"image": sample_images(1, 64, 64)}, {"image": sample_images(1, 75, 96)}]
    return Case(
        "Detector with anchor decoding, top-k and NMS: the data decides the output size.", feeds
    )


MODELS: dict[str, Callable[[Path], Case]] = {
    "resnet50": lambda directory: write_keras_application(directory, k2, "ResNet50"),
    "mobilenet-v3-small": lambda directory: write_keras_application(
        directory, k3, "MobileNetV3Small"
    ),
    "efficientnet-b0": lambda directory: write_keras_application(directory, k3, "EfficientNetB0"),
    "convnext-tiny": lambda directory: write_keras_application(directory, k3, "ConvNeXtTiny"),
    "unet": write_unet,
    "masked-bilstm": write_bilstm,
    "keras3-transformer": write_keras3_transformer,
    "bert": write_bert,
    "gpt2": write_gpt2,
    "t5": write_t5,
    "tf1-text-cnn": write_tf1_text_cnn,
    "tf1-frozen-lstm": write_tf1_frozen_lstm,
    "detector-nms": write_detector,
}


def compute_expected_outputs(directory: Path, case: Case) -> list[Feed]:
    """Load the written model into a fresh graph and run every feed."""
    config = v1.ConfigProto()
    rewrites = config.graph_options.rewrite_options
    rewrites.arithmetic_optimization = rewrites.OFF  # in TF 2.22 this pass can change results
    with v1.Session(graph=tf.Graph(), config=config) as session:
        if case.frozen_outputs:
            graph = v1.GraphDef.FromString((directory / "model.pb").read_bytes())
            tf.import_graph_def(graph, name="")
            inputs = {key: f"{key}:0" for key in case.feeds[0]}
            outputs = {name: name for name in case.frozen_outputs}
        else:
            meta = v1.saved_model.load(session, ["serve"], str(directory / "saved_model"))
            signature = meta.signature_def["serving_default"]
            inputs = {key: info.name for key, info in signature.inputs.items()}
            outputs = {key: info.name for key, info in signature.outputs.items()}
        return [session.run(outputs, {inputs[k]: v for k, v in f.items()}) for f in case.feeds]


def write_case(name: str, directory: Path) -> None:
    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir(parents=True)
    for keras in (k2, k3):
        keras.backend.clear_session()
        keras.utils.set_random_seed(0)  # also seeds NumPy and TensorFlow
    case = MODELS[name](directory)
    for index, (feed, expected) in enumerate(
        zip(case.feeds, compute_expected_outputs(directory, case), strict=True)
    ):
        np.savez(directory / f"inputs-{index}.npz", **feed)
        np.savez(directory / f"expected-{index}.npz", **expected)
    spec = {
        "model": "model.pb" if case.frozen_outputs else "saved_model",
        "about": case.about,
        "load": {"outputs": case.frozen_outputs} if case.frozen_outputs else {},
        "rtol": 1e-3,
        "atol": 1e-4,
    }
    (directory / "case.json").write_text(json.dumps(spec, indent=2) + "\n")


def main(arguments: list[str]) -> None:
    if not arguments or not set(arguments[1:]) <= set(MODELS):
        sys.exit(f"usage: python tf_zoo.py OUT_DIR [NAME ...]\nnames: {' '.join(MODELS)}")
    for name in arguments[1:] or MODELS:
        write_case(name, Path(arguments[0], name))
        print("wrote", name, flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
