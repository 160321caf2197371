"""Runs in MXNet's interpreter: writes models as cases, with MXNet's outputs.

Usage: python live_models.py DIRECTORY
"""

import json
import os
import sys
from pathlib import Path

os.environ.update(MXNET_SUBGRAPH_BACKEND="NONE", OMP_NUM_THREADS="1")

import mxnet as mx
import numpy as np
from mxnet import gluon
from mxnet import symbol as S

RANDOM = np.random.default_rng(0)
DATA = S.var("data")


def sample_normal(*shape):
    return RANDOM.standard_normal(shape).astype("float32")


def sample_weights(**shapes):
    return {name: mx.nd.array(sample_normal(*shape)) for name, shape in shapes.items()}


def sample_batches(*shape):
    """Return the inputs of two runs. None in `shape` is a dimension that differs between them."""
    return [
        {"data": sample_normal(*(count if s is None else s for s in shape))} for count in (2, 3)
    ]


def run_symbol(symbol, arrays):
    arguments, states = (
        [mx.nd.array(arrays[name]) for name in names]
        for names in (symbol.list_arguments(), symbol.list_auxiliary_states())
    )
    executor = symbol.bind(mx.cpu(), arguments, aux_states=states, grad_req="null")
    return [output.asnumpy() for output in executor.forward(is_train=False)]


def write_case(name, symbol, runs, *, weights=None, same_as=None, text=None, names=None, **load):
    """`same_as` computes the expected outputs where MXNet's CPU build lacks the kernel."""
    directory = Path(sys.argv[1], name)
    directory.mkdir()
    if weights is None:
        shapes = symbol.infer_shape(**{key: array.shape for key, array in runs[0].items()})
        named_shapes = zip(
            symbol.list_arguments() + symbol.list_auxiliary_states(), shapes[0] + shapes[2]
        )
        weights = {
            key: mx.nd.array(
                abs(sample_normal(*shape)) if key.endswith("var") else sample_normal(*shape) / 2
            )
            for key, shape in named_shapes
            if key not in runs[0]
        }
    (directory / "model-symbol.json").write_text(text or symbol.tojson())
    if weights:
        mx.nd.save(
            str(directory / "model-0000.params"), {f"arg:{k}": w for k, w in weights.items()}
        )
    dense = {key: weight.asnumpy() for key, weight in weights.items()}
    for index, run in enumerate(runs):
        results = run_symbol(symbol if same_as is None else same_as, {**dense, **run})
        np.savez(directory / f"inputs-{index}.npz", **run)
        expected = dict(zip(names or symbol.list_outputs(), results))
        np.savez(directory / f"expected-{index}.npz", **expected)
    case = {"model": "model-symbol.json", "load": load, "rtol": 1e-4, "atol": 1e-5}
    (directory / "case.json").write_text(json.dumps(case))


def write_foreach():
    def run_cell(items, states):
        preactivation = S.FullyConnected(items[0], num_hidden=3) + S.FullyConnected(
            states[0], num_hidden=3
        )
        return [S.tanh(preactivation), S.broadcast_mul(preactivation, items[1])], [
            S.tanh(preactivation),
            states[1] + preactivation,
        ]

    initial_states = [S.zeros((0, 3)), S.ones((0, 3))]
    stacks, states = S.contrib.foreach(run_cell, [DATA, S.var("gain")], initial_states)
    runs = [{"data": sample_normal(t, b, 4), "gain": sample_normal(t)} for t, b in [(5, 2), (1, 3)]]
    shapes = {"data": ["steps", "batch", 4], "gain": ["steps"]}
    write_case("foreach", S.Group(stacks + states), runs, shapes=shapes)

    def scan_row(items, states):
        sums, (total,) = S.contrib.foreach(lambda x, s: (x + s[0], [x + s[0]]), items, states, "in")
        return sums, [total * 0.5]

    stack, (state,) = S.contrib.foreach(scan_row, DATA, [S.var("start")], "out")
    runs = [{"data": sample_normal(n, n + 1, 2), "start": sample_normal(2)} for n in (2, 3)]
    write_case(
        "nested", S.Group([stack, state]), runs, shapes={"data": ["a", "b", 2], "start": [2]}
    )

    with mx.np_shape(True):
        _, total = S.contrib.foreach(lambda x, s: (x * s, x + s), DATA, S.ones((2,)))
        write_case(
            "numpy-foreach",
            total,
            sample_batches(None, 2),
            weights={},
            shapes={"data": ["steps", 2]},
        )


def write_while_and_cond():
    def run_iteration(count, x):
        return [S.sin(x)], [count + 1, S.FullyConnected(x, num_hidden=4, name="step")]

    limit = S.var("limit")
    (stack,), (count, last) = S.contrib.while_loop(
        lambda count, x: count < limit, run_iteration, [S.zeros((1,)), DATA], max_iterations=4
    )
    masked = S.SequenceMask(stack.expand_dims(1), count, use_sequence_length=True)
    runs = [{"data": sample_normal(2, 4), "limit": np.array([n], "float32")} for n in (1, 2, 9)]
    weights, shapes = (
        sample_weights(step_weight=(4, 4), step_bias=(4,)),
        {"data": ["n", 4], "limit": [1]},
    )
    write_case("while", S.Group([masked, count, last]), runs, weights=weights, shapes=shapes)
    _, ends = S.contrib.while_loop(
        lambda x: S.sum(x) < limit, lambda x: ([], [x * 2]), [S.abs(DATA)], max_iterations=50
    )
    runs = [{"data": sample_normal(2, 4), "limit": np.array([n], "float32")} for n in (0, 1000)]
    write_case("while-without-items", S.Group(ends), runs, weights={}, shapes=shapes)

    results = S.contrib.cond(
        S.sum(DATA) > 0,
        lambda: [S.FullyConnected(DATA, num_hidden=4, name="step"), DATA * 2],
        lambda: [S.exp(DATA), DATA - 1],
    )
    runs = [{"data": sign * abs(sample_normal(2, 4))} for sign in (1, -1)]
    write_case("cond", S.Group(results), runs, weights=weights, shapes={"data": ["n", 4]})


def write_skipped_subgraphs():
    """A window that exceeds its input is no error in a subgraph that does not run."""

    def add_pooled(x):
        return S.broadcast_add(x, S.sum(S.Pooling(x, kernel=(3,), pool_type="sum")))

    branch = S.contrib.cond(S.sum(DATA) > 100, lambda: add_pooled(DATA), lambda: DATA + 1)
    _, (loop,) = S.contrib.while_loop(
        lambda x: S.sum(x) > 100, lambda x: ([], [add_pooled(x)]), [DATA], max_iterations=2
    )
    for name, symbol in (("skipped-branch", branch), ("skipped-loop", loop)):
        runs = sample_batches(2, 1, None)  # the width is 2, then 3
        write_case(name, symbol, runs, weights={}, shapes={"data": ["n", 1, "width"]})


def write_recurrent():
    run_cell = mx.rnn.BidirectionalCell(
        mx.rnn.LSTMCell(3, prefix="l_"), mx.rnn.GRUCell(2, prefix="r_")
    )
    outputs, _ = run_cell.unroll(3, DATA, merge_outputs=True)
    write_case("unrolled", outputs, sample_batches(None, 3, 4), shapes={"data": ["batch", 3, 4]})
    fused = mx.rnn.FusedRNNCell(3, num_layers=2, mode="gru", get_next_state=True)
    outputs, states = fused.unroll(4, DATA, layout="TNC", merge_outputs=True)
    write_case("fused-unknown-batch", S.Group([outputs, *states]), sample_batches(4, None, 5))

    # Only cuDNN honours lengths and clipping; single cells with the same weights must agree.
    def pack_parameters(layer):
        packed = [
            p.var().reshape(-1)
            for _, p in sorted(layer.collect_params().items(), key=get_packing_order)
        ]
        return S.concat(*packed, dim=0)

    def get_packing_order(item):
        return item[0].endswith("bias"), item[0].startswith("r"), "h2h" in item[0]

    attributes = {"state_size": 3, "num_layers": 1, "mode": "lstm", "state_outputs": True}
    layer = gluon.rnn.BidirectionalCell(*make_lstm_pair())
    lengths, zeros = S.var("lengths"), S.zeros((2, 0, 3))
    fused = S.RNN(
        *(DATA, pack_parameters(layer), zeros, zeros, lengths),
        **attributes,
        bidirectional=True,
        use_sequence_length=True,
    )
    outputs, last = layer.unroll(4, DATA, layout="TNC", merge_outputs=True, valid_length=lengths)
    reference = S.Group([outputs, S.stack(last[0], last[2]), S.stack(last[1], last[3])])
    runs = [{"data": sample_normal(4, 3, 4), "lengths": np.array([4, 1, 2], "float32")}]
    write_case("lstm-lengths", fused, runs, same_as=reference)

    layer, _ = make_lstm_pair()
    zeros = S.zeros((1, 0, 3))
    limits = {"lstm_state_clip_min": -0.1, "lstm_state_clip_max": 0.2}
    fused = S.RNN(DATA, pack_parameters(layer), zeros, zeros, **attributes, **limits)
    _, (hidden, cell_state) = layer(DATA.squeeze(0), layer.begin_state(func=S.zeros))
    clipped = S.clip(cell_state, -0.1, 0.2)
    hidden = hidden / S.tanh(cell_state) * S.tanh(clipped)
    reference = S.Group([part.expand_dims(0) for part in (hidden, hidden, clipped)])
    write_case("lstm-clip", fused, sample_batches(1, None, 4), same_as=reference)


def make_lstm_pair():
    return [gluon.rnn.LSTMCell(3, input_size=4, prefix=prefix) for prefix in ("l_", "r_")]


def write_layers():
    kernel = S.var("kernel_weight")
    for name, layer, shape in [
        ("convolution", S.Convolution, (5, 3, 2, 4)),
        ("deconvolution", S.Deconvolution, (4, 3, 2, 5)),
    ]:
        window = {"kernel": (3, 2), "stride": (2, 1), "num_filter": 5, "no_bias": True}
        first = layer(DATA.transpose((0, 3, 1, 2)), kernel.transpose((0, 3, 1, 2)), **window)
        write_case(
            f"channels-last-{name}",
            layer(DATA, kernel, layout="NHWC", **window),
            sample_batches(None, 6, 5, 4),
            weights=sample_weights(kernel_weight=shape),
            same_as=first.transpose((0, 2, 3, 1)),
        )
    rrelu = S.LeakyReLU(DATA, act_type="rrelu", lower_bound=0.2, upper_bound=0.5)[0]
    write_case("rrelu", rrelu, sample_batches(None, 4), shapes={"data": ["n", 4]})
    duplicates = S.Group([S.exp(DATA, name="twin"), S.sin(DATA, name="twin"), DATA])
    names = ["twin_output", "twin_output_1", "data"]
    write_case(
        "repeated-names", duplicates, sample_batches(None), names=names, shapes={"data": ["n"]}
    )
    label = S.one_hot(S.var("class_label"), 3)
    head = S.LinearRegressionOutput(S.FullyConnected(DATA, num_hidden=3, name="fc"), label)
    runs, weights = sample_batches(None, 4), sample_weights(fc_weight=(3, 4), fc_bias=(3,))
    reference = head.get_children()[0]
    write_case(
        "unread-label", head, runs, weights=weights, same_as=reference, shapes={"data": ["n", 4]}
    )


def write_files():
    sparse = sample_normal(6, 4) * (sample_normal(6, 4) > 0) * [[1], [0], [1], [0], [0], [1]]
    product = S.dot(DATA, S.var("rows")) + S.dot(DATA, S.var("csr")) + S.dot(DATA, S.var("none"))
    weights = {
        "rows": mx.nd.array(sparse).tostype("row_sparse"),
        "csr": mx.nd.array(sparse[::-1]).tostype("csr"),
        "none": mx.nd.sparse.zeros("row_sparse", (6, 4)),
    }
    write_case(
        "sparse", product, sample_batches(None, 6), weights=weights, shapes={"data": ["n", 6]}
    )

    def make_node(op, name, *inputs, **param):
        edges = [[position, 0] for position in inputs]
        return {"op": op, "name": name, "param": param, "inputs": edges, "attr": {"lr_mult": "2"}}

    nodes = [
        *(make_node("null", name) for name in ("data", "bn_gamma", "bn_beta")),
        make_node("BatchNorm", "bn", 0, 1, 2, fix_gamma="False"),
        make_node("_MulScalar", "twice", 3, scalar="2"),
        make_node("argmax", "best", 4, axis="-1"),
        {**make_node("FullyConnected", "fc", 4, num_hidden="2"), "attr": {"no_bias": "True"}},
    ]
    text = json.dumps({"nodes": nodes, "arg_nodes": [0, 1, 2], "heads": [[4, 0], [5, 0], [6, 0]]})
    write_case(
        "version-0.8",
        S.load_json(text),
        sample_batches(None, 3),
        text=text,
        shapes={"data": ["n", 3]},
    )

    with mx.np_shape(True):
        data = DATA.as_np_ndarray()
        total = S.np.sum(S.npx.relu(data) * S.var("gain").as_np_ndarray()).as_nd_ndarray()
        weights = {"gain": mx.nd.array(np.array(1.5, "float32"))}
        write_case(
            "numpy-scalars",
            total,
            sample_batches(None, 3),
            weights=weights,
            shapes={"data": ["n", 3]},
        )


write_foreach()
write_while_and_cond()
write_skipped_subgraphs()
write_recurrent()
write_layers()
write_files()
