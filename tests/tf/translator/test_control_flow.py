"""Branches, loops and lists in each of TensorFlow's three encodings, against TensorFlow."""

import numpy as np
import pytest
import tensorflow as tf

import bridge
from bridge import ops
from bridge.common.ir.verifier import verify_module
from tests.helpers.arrays import assert_outputs_close
from tests.helpers.modules import list_op_names, sample_normal
from tests.tf.graphs import STRUCTURAL_OPS, lower_graph, open_session, run_model, v1, write_graph
from tests.tf.programs import ALL_STYLES, PROGRAMS, build_variable_reads, repeat

OP_ALIASES = {"Placeholder": "PlaceholderV2", "Const": "HostConst"}  # Python cannot build these
FEEDS = [
    {"x": sample_normal(rows, 3, seed=n), "n": np.int32(n)}
    for rows, n in ((1, 0), (4, 1), (2, 2), (5, 6))
]


def build_graph(function, style, directory, feeds=()):
    """Return the graph file, its output names, and TensorFlow's outputs for each of `feeds`."""
    with open_session(functional=style != "tf1") as session:
        x, n = v1.placeholder(tf.float32, (None, 3), "x"), v1.placeholder(tf.int32, (), "n")
        results = [tf.identity(y, "y") for y in tf.nest.flatten(function(x, n))]
        names = [y.name for y in results]
        graph = lower_graph(session.graph, names) if style == "lowered" else session.graph
        fetches = dict(zip(names, results))
        expected_outputs = [session.run(fetches, {x: feed["x"], n: feed["n"]}) for feed in feeds]
        return write_graph(graph, directory), names, expected_outputs


@pytest.mark.parametrize(
    ("name", "style"), [(name, style) for name, (_, styles) in PROGRAMS.items() for style in styles]
)
def test_program_matches_tensorflow(name, style, tmp_path):
    path, names, expected_outputs = build_graph(PROGRAMS[name][0], style, tmp_path, FEEDS)
    for backend, optimize in (("numpy", False), ("onnxruntime", True)):
        module = bridge.load(path, outputs=names, optimize=optimize)
        verify_module(module)
        compiled = bridge.compile(module, backend)
        for feed, expected in zip(FEEDS, expected_outputs):
            assert_outputs_close(compiled({name: feed[name] for name in module.inputs}), expected)
    for feed, expected in zip(FEEDS[::3], expected_outputs[::3]):
        fixed = {"shapes": {"x": feed["x"].shape}, "constants": {"n": feed["n"]}}
        inputs = {"x": feed["x"]} if "x" in module.inputs else {}
        assert_outputs_close(run_model(path, inputs, outputs=names, **fixed), expected)


def test_variables_match_tensorflow(tmp_path):
    with open_session() as session:
        y, variables = build_variable_reads()
        session.run([v1.global_variables_initializer(), v1.get_collection("initializers")])
        v1.train.Saver(variables).save(session, str(tmp_path / "model"))
        assert_outputs_close(run_model(tmp_path, {}, outputs=[y.name]), {y.name: session.run(y)})


def test_placeholder_and_const_aliases(tmp_path):
    path, _, (expected,) = build_graph(lambda x, n: x + 2, "tf1", tmp_path, FEEDS[:1])
    graph = v1.GraphDef.FromString(path.read_bytes())
    for node in graph.node:
        node.op = OP_ALIASES.get(node.op, node.op)
    assert_outputs_close(run_model(write_graph(graph, tmp_path), {"x": FEEDS[0]["x"]}), expected)


def test_every_structural_operator_has_a_case(tmp_path):
    with open_session() as session:
        build_variable_reads()
        nodes = list(session.graph_def.node)
    for function, styles in PROGRAMS.values():
        for style in styles:
            graph = v1.GraphDef.FromString(build_graph(function, style, tmp_path)[0].read_bytes())
            nodes += [*graph.node, *(node for f in graph.library.function for node in f.node_def)]
    assert set(STRUCTURAL_OPS) - {node.op for node in nodes} == set(OP_ALIASES.values())


@pytest.mark.parametrize("style", ALL_STYLES)
def test_scan_is_one_loop_with_a_count_and_a_stacked_result(style, tmp_path):
    path, _, _ = build_graph(lambda x, n: tf.scan(tf.add, x, tf.zeros(3)), style, tmp_path)
    module = bridge.load(path, shapes={"x": ["steps", 3]})
    (loop,) = (node.op for node in module.graph.nodes if isinstance(node.op, ops.Loop))
    assert (str(loop.count), loop.runs_out, loop.carried) == ("steps", True, 1)
    assert str(module.outputs) == "{'y:0': float32[steps, 3]}"


@pytest.mark.parametrize("style", ALL_STYLES)
def test_assertion_is_enforced_without_a_branch(style, tmp_path):
    def build_model(x, n):
        with tf.control_dependencies([tf.debugging.assert_less(x, 5.0, "x is too large")]):
            return x + 1

    path, _, _ = build_graph(build_model, style, tmp_path)
    assert "if" not in list_op_names(bridge.load(path))
    for backend in ("numpy", "onnxruntime"):
        assert run_model(path, {"x": np.zeros((1, 3), "f4")}, backend)["y:0"].all()
        with pytest.raises(bridge.BridgeError, match="x is too large"):
            run_model(path, {"x": np.full((1, 3), 6, "f4")}, backend)


@pytest.mark.parametrize("style", ALL_STYLES)
def test_branch_that_is_never_taken_need_not_be_supported(style, tmp_path):
    def build_model(x, n):
        training = v1.placeholder_with_default(False, (), "training")
        return tf.cond(training, lambda: tf.strings.to_number(tf.as_string(x)), lambda: x * 2)

    path, names, (expected,) = build_graph(build_model, style, tmp_path, FEEDS[1:2])
    assert_outputs_close(run_model(path, {"x": FEEDS[1]["x"]}), expected)
    with pytest.raises(bridge.BridgeError, match="AsString"):
        bridge.load(path, outputs=names, inputs=["training"])


@pytest.mark.parametrize("style", ALL_STYLES)
def test_unsupported_operators_in_a_loop_are_listed(style, tmp_path):
    def build_model(x, n):
        return repeat(n, lambda i, y: [tf.strings.to_number(tf.as_string(y))], x)

    with pytest.raises(bridge.BridgeError, match=r"(?s)AsString.*StringToNumber"):
        bridge.load(build_graph(build_model, style, tmp_path)[0])


def read_list(x, n):
    return tf.TensorArray(tf.float32, tf.shape(x)[0]).unstack(x).read(n)


def write_list(x, n):
    items = tf.TensorArray(tf.float32, tf.shape(x)[0])
    return repeat(n, lambda i, t: [t.write(i, x)], items)[0].stack()


@pytest.mark.parametrize("style", ALL_STYLES)
@pytest.mark.parametrize("model", [read_list, write_list])
def test_list_index_out_of_range_is_rejected(model, style, tmp_path):
    with pytest.raises(tf.errors.InvalidArgumentError):
        build_graph(model, style, tmp_path, FEEDS[3:])
    with pytest.raises(bridge.BridgeError, match="out of range"):
        run_model(build_graph(model, style, tmp_path)[0], FEEDS[3])


def test_tensor_of_a_branch_is_rejected_unless_it_is_taken(tmp_path):
    path, _, _ = build_graph(lambda x, n: tf.raw_ops.Switch(data=x, pred=n > 1)[1], "tf1", tmp_path)
    assert_outputs_close(run_model(path, FEEDS[2], outputs=["y"]), {"y": FEEDS[2]["x"]})
    with pytest.raises(bridge.BridgeError, match="not taken"):
        run_model(path, FEEDS[1], outputs=["y"])


def test_tensor_inside_a_loop_is_no_output(tmp_path):
    path, _, _ = build_graph(lambda x, n: repeat(n, lambda i, y: [tf.sin(y)], x), "tf1", tmp_path)
    with pytest.raises(bridge.BridgeError, match="loop"):
        bridge.load(path, outputs=["while/Sin"])


def test_mutated_tensor_array_is_rejected(tmp_path):
    def build_model(x, n):
        items = tf.TensorArray(tf.float32, 1, element_shape=[3])
        with tf.control_dependencies([items.write(0, x[0]).flow]):
            return items.read(0)

    with pytest.raises(bridge.BridgeError, match="in place"):
        bridge.load(build_graph(build_model, "tf1", tmp_path)[0])
