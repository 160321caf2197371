"""Lookup tables of numbers, against TensorFlow's."""

import numpy as np
import pytest
import tensorflow as tf

import bridge
from tests.helpers.arrays import assert_outputs_close
from tests.tf.graphs import open_session, run_model, save_function, v1, write_graph

IDS = np.arange(-12, 60).reshape(8, 9)


def create_table(keys, values):
    return tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(keys, values), -1)


@pytest.mark.parametrize("backend", ["numpy", "onnxruntime"])
def test_tables_of_a_saved_model(tmp_path, backend):
    keys = np.random.default_rng(0).permutation(50) - 5
    tables = [
        create_table(keys[:count], np.float32(keys[:count]) / 4) for count in (1, 2, 5, 32, 33)
    ]

    def serve(x):
        results = {str(index): table.lookup(x) for index, table in enumerate(tables)}
        rows = tf.map_fn(tables[-1].lookup, x, fn_output_signature=tf.float32)
        return results | {"rows": tf.reshape(rows, [-1]), "size": tables[2].size()}

    save_function(tmp_path, serve, tf.TensorSpec([None, None], tf.int64), tracked=tables)
    for ids in (IDS, IDS[:0]):
        assert_outputs_close(run_model(tmp_path, {"x": ids}, backend), serve(tf.constant(ids)))


def test_frozen_graph_whose_table_is_computed(tmp_path):
    with open_session() as session:
        x = v1.placeholder(tf.int64, (None, 9), "x")
        keys = tf.constant([7, 3, 40], tf.int64)
        y = tf.identity(create_table(keys, tf.cast(tf.range(3), tf.int64)).lookup(x), "y")
        session.run(v1.tables_initializer())
        assert_outputs_close(
            run_model(write_graph(session.graph, tmp_path), {"x": IDS}),
            session.run({"y:0": y}, {x: IDS}),
        )


def test_table_that_can_change_is_rejected(tmp_path):
    table = tf.lookup.experimental.MutableHashTable(tf.int64, tf.int64, -1)
    save_function(
        tmp_path, lambda x: table.lookup(x), tf.TensorSpec([2], tf.int64), tracked=[table]
    )
    with pytest.raises(bridge.BridgeError, match="only with fixed, numeric contents"):
        bridge.load(tmp_path)
