"""The graphs that TensorFlow and Keras functions expand to, at several input shapes."""

import keras
import pytest
import tensorflow as tf
from keras.src.backend.tensorflow import rnn

import bridge
from tests.helpers.arrays import assert_outputs_close
from tests.tf.ops.cases import BACKENDS, f32, has_data_dependent_dims

FILTER, TABLE = f32(3, 3, 3, 2), f32(9, 3)
SHAPES = ((6, 11, 9), (9, 8, 14))


def to_float(x):
    return tf.cast(x, "float32")


def to_int(x):
    return tf.cast(x, "int32")


def from_dims(function):
    return lambda x: tf.zeros(to_int(function(tf.shape(x)[:3])))


# Each takes [batch, height, width, 3], and its result shapes depend only on that shape.
SYMBOLIC = {
    "halved": from_dims(lambda s: to_float(s) * 0.5),
    "ceiling": from_dims(lambda s: tf.math.ceil(s / 3)),
    "floored": from_dims(lambda s: (to_float(s) + 1.5) // 2.0),
    "rounded": from_dims(lambda s: tf.round(to_float(s) * [1.5, 1, 0.25])),
    "cut_toward_zero": from_dims(lambda s: to_int(to_float(-s) / 4) + s),
    "replaced": from_dims(lambda s: tf.tensor_scatter_nd_update(s, [[1]], [3])),
    "scattered": from_dims(lambda s: tf.scatter_nd([[1], [0], [1]], s, [2])),
    "summed": from_dims(lambda s: tf.cumsum(s, exclusive=True)),
    "squared": from_dims(lambda s: s[:2] ** 2),
    "tiled": from_dims(lambda s: tf.tile(tf.gather_nd(s, [[1]]), [2])),
    "stitched": from_dims(lambda s: tf.dynamic_stitch([[0, 1, 2], [1]], [s, [1]])),
    "rectified": from_dims(lambda s: tf.nn.relu(s - 7)),
    "float_range": lambda x: tf.range(0.0, to_float(tf.shape(x)[1]), 2.0),
    "tensordot": lambda x: tf.tensordot(x, x, [[0, 3], [0, 3]]),
    "repeat": lambda x: tf.repeat(x, 3, 1),
    "central_crop": lambda x: tf.image.central_crop(x, 0.625),
    "crop_or_pad": lambda x: tf.image.resize_with_crop_or_pad(x, 10, 10),
    "atrous": lambda x: tf.nn.atrous_conv2d(x, FILTER, 2, "SAME"),
    "stft": lambda x: tf.abs(tf.signal.stft(x[..., 0], 6, 2, 8, pad_end=True)),
    "multi_hot": lambda x: keras.layers.CategoryEncoding(5, "multi_hot")(to_int(x[..., 0, 0] + 3)),
    "sparse_embedding": lambda x: tf.nn.safe_embedding_lookup_sparse(
        tf.constant(TABLE), tf.sparse.from_dense(tf.cast(tf.nn.relu(x[..., 0, 0]) * 2, "int64"))
    ),
    "saliency": lambda x: tf.gradients(
        tf.nn.max_pool2d(tf.nn.relu(tf.nn.conv2d(x, FILTER, 1, "SAME")), 2, 2, "VALID") ** 2, x
    ),
}
DATA_DEPENDENT = {
    "inexact_scale": from_dims(lambda s: to_float(s) * 0.7),
    "resize_with_pad": lambda x: tf.image.resize_with_pad(x, 7, 7),
    "sparse_split": lambda x: tf.sparse.split(tf.sparse.from_dense(tf.nn.relu(x)), 2, 1),
    "ragged_gather": lambda x: tf.gather(tf.ragged.boolean_mask(x, x > 0), [2, 0]).to_tensor(),
}


def import_function(function, shape, path):
    """Import `function` through a call, so that its nodes name inputs as library functions do."""
    inner = tf.function(lambda x: tf.nest.flatten(function(x), True), autograph=False)
    with tf.Graph().as_default() as graph:
        outputs = inner(tf.compat.v1.placeholder("float32", shape, "x"))
    path.write_bytes(graph.as_graph_def().SerializeToString())
    return bridge.load(path, outputs=[output.name for output in outputs])


def check_against_reference(module, reference, inputs):
    runs = [bridge.compile(module, backend) for backend in BACKENDS]
    for x in inputs:
        expected = tf.nest.flatten(reference(x), True)
        for run in runs:
            assert_outputs_close(list(run({"x": x}).values()), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", [*SYMBOLIC, *DATA_DEPENDENT])
def test_function_matches_tensorflow(name, tmp_path):
    function = (SYMBOLIC | DATA_DEPENDENT)[name]
    module = import_function(function, (None, None, None, 3), tmp_path / "graph.pb")
    assert has_data_dependent_dims(module) == (name in DATA_DEPENDENT)
    reference = tf.function(function, autograph=False)
    check_against_reference(module, reference, [f32(*shape, 3) for shape in SHAPES])


@pytest.mark.filterwarnings("ignore:Layer .* was passed an input with a mask")
@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
def test_keras_export_for_a_gpu_matches_its_layer_on_a_cpu(kind, tmp_path):
    layer = getattr(keras.layers, kind)(4, bias_initializer="normal", go_backwards=True)
    layer.build((None, None, 3))
    weights = layer.get_weights()

    def create_mask(x):
        return tf.sequence_mask(tf.range(tf.shape(x)[0]) + 2, tf.shape(x)[1])

    def on_gpu(x):
        states = [tf.zeros((tf.shape(x)[0], 4))] * (2 if kind == "LSTM" else 1)
        arguments = (*states, *map(tf.constant, weights), create_mask(x))
        fused = getattr(rnn, f"_cudnn_{kind.lower()}")
        return fused(x, *arguments, time_major=False, go_backwards=True, return_sequences=False)[0]

    module = import_function(on_gpu, (None, None, 3), tmp_path / "graph.pb")
    check_against_reference(
        module, lambda x: layer(x, mask=create_mask(x)), [f32(3, 5, 3), f32(1, 2, 3)]
    )
