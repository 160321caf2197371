"""Builds small models with TensorFlow, and runs them with it and with model-bridge."""

from contextlib import contextmanager

import tensorflow as tf
from tensorflow.python.grappler import tf_optimizer

import bridge
from bridge.api.loader import translate_model
from bridge.common.ir.verifier import verify_module
from bridge.common.options import LoadOptions
from bridge.tf.registry import registry
from bridge.verification.oracles.tensorflow_oracle import Model

v1 = tf.compat.v1
_STRUCTURAL_MODULES = [
    f"bridge.tf.ops.{name}" for name in ("control_flow", "structural", "tensor_lists")
]
# The operators that are tested in programs, since a graph of one node cannot hold them.
STRUCTURAL_OPS = sorted(
    name
    for name, (converter, *_) in registry.complete().converters.items()
    if converter.function.__module__ in _STRUCTURAL_MODULES
)


@contextmanager
def open_session(*, functional=False):
    """Open a session on a new graph.

    Unless `functional`, it uses TF1 variables and control flow.
    """
    config = v1.ConfigProto(inter_op_parallelism_threads=-1)
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    if not functional:
        v1.disable_control_flow_v2()
    try:
        with v1.Session(graph=tf.Graph(), config=config) as session:
            v1.get_variable_scope().set_use_resource(functional)
            yield session
    finally:
        v1.enable_control_flow_v2()


def write_graph(graph, directory):
    path = directory / "model.pb"
    definition = graph.as_graph_def() if isinstance(graph, tf.Graph) else graph
    path.write_bytes(definition.SerializeToString())
    return path


def lower_graph(graph, outputs):
    """Lower `graph` as freezing does: inline calls, and turn If, Case and While into TF1 nodes."""
    meta, config = v1.train.export_meta_graph(graph=graph), v1.ConfigProto()
    meta.collection_def["train_op"].node_list.value.extend(outputs)
    config.graph_options.rewrite_options.optimizers.append("function")
    config.graph_options.rewrite_options.min_graph_nodes = -1
    return tf_optimizer.OptimizeGraph(config, meta)


def save_function(directory, function, *specs, tracked=(), **options):
    """Save a TF2 SavedModel whose only signature is `function`."""
    module = tf.Module()
    module.tracked = list(tracked)
    module.serve = tf.function(function, input_signature=specs, autograph=False)
    tf.saved_model.save(module, str(directory), module.serve, tf.saved_model.SaveOptions(**options))
    return directory


def run_model(path, feed, backend="numpy", **options):
    module = bridge.load(path, **options)
    verify_module(module)
    return bridge.compile(module, backend)(feed)


def run_oracle(path, feed, **options):
    """Return the module, and TensorFlow's results for the outputs that it can fetch."""
    module = translate_model(path, LoadOptions(**options))
    output_names = translate_model(path, LoadOptions(**options | {"trace": False})).output_names
    request = {
        "path": str(path),
        "signature": options.get("signature"),
        "tags": None,
        "inputs": module.input_names,
        "outputs": output_names,
        "traced": [name for name in module.output_names if name not in output_names],
    }
    return module, Model(request).run(feed)
