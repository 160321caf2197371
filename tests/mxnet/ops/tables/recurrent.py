"""The fused RNN, and operators over sequences."""

import numpy as np

from tests.mxnet.ops.table import add_case, as_weight, sample_normal

STEPS, BATCH, DEPTH, HIDDEN = 4, 2, 5, 3


def add_rnn_case(mode, layers, directions, output=HIDDEN, spare=0, **attributes):
    rows = HIDDEN * {"lstm": 4, "gru": 3}.get(mode, 1)
    depths = [DEPTH] + [directions * output] * (layers - 1)
    projection = HIDDEN * output * (output != HIDDEN)
    count = directions * sum(rows * (depth + output + 2) + projection for depth in depths)
    widths = [output, HIDDEN][: 1 + (mode == "lstm")]
    add_case(
        "RNN",
        sample_normal(STEPS, BATCH, DEPTH),
        as_weight(sample_normal(count + spare) / 2),
        *(sample_normal(layers * directions, BATCH, width) for width in widths),
        mode=mode,
        state_size=HIDDEN,
        num_layers=layers,
        bidirectional=directions == 2,
        tolerance=1e-4,
        **attributes,
    )


for mode in ("lstm", "gru", "rnn_tanh", "rnn_relu"):
    add_rnn_case(mode, 1, 1)
    add_rnn_case(mode, 2, 2, state_outputs=True, p=0.5)
add_rnn_case("lstm", 1, 1, output=2, projection_size=2, state_outputs=True)
add_rnn_case("lstm", 2, 2, output=2, projection_size=2, state_outputs=True)
add_rnn_case("gru", 1, 1, spare=1, fails=True)

X = sample_normal(4, 3, 2)
for op in ("SequenceMask", "SequenceLast", "SequenceReverse"):
    add_case(op, X)
    add_case(op, X, [1, 4, 2.5], use_sequence_length=True)
    add_case(op, sample_normal(4, 3), np.array([3, 1, 2], "int32"), use_sequence_length=True)
add_case("SequenceMask", X, [0, 3, 7, 1], use_sequence_length=True, axis=1, value=-2.5)
add_case("SequenceLast", X, [1, 3, 2, 1], use_sequence_length=True, axis=1)
add_case("SequenceLast", X, axis=1)
add_case("SequenceReverse", X, axis=1, fails=True)
