"""cuDNN's layers need a GPU, so the expected values come from Keras's layers on the CPU."""

import keras
import numpy as np

from tests.tf.ops.cases import Constant, Static, create_case, f32, ints

STEPS, BATCH, DEPTH, UNITS = 5, 3, 2, 4
# Where Keras keeps each of cuDNN's gates.
GATES = {"lstm": (0, 1, 2, 3), "gru": (1, 0, 2), "rnn_tanh": (0,), "rnn_relu": (0,)}


class Cell:
    """One direction of one layer, with weights in Keras's layout."""

    def __init__(self, mode, depth):
        self.mode, columns = mode, UNITS * len(GATES[mode])
        self.matrices = [f32(rows, columns, low=-0.5, high=0.5) for rows in (depth, UNITS)]
        self.biases = f32(2, columns, low=-0.5, high=0.5)

    def split_by_gate(self, arrays):
        order = GATES[self.mode]
        return [np.split(array.T, len(order))[gate] for array in arrays for gate in order]

    def __call__(self, x, states):
        settings = {"return_sequences": True, "return_state": True}
        if self.mode.startswith("rnn"):
            layer = keras.layers.SimpleRNN(UNITS, self.mode[4:], **settings)
        else:
            layer = getattr(keras.layers, self.mode.upper())(UNITS, use_cudnn=False, **settings)
        layer.build((1, *x.shape))
        biases = self.biases if self.mode == "gru" else self.biases.sum(0)
        layer.set_weights([*self.matrices, biases])
        results = layer(x[None], initial_state=[keras.ops.array(s[None]) for s in states])
        return [np.asarray(result)[0] for result in results]


def run_sequence(cells, directions, x, states):
    """The outputs, and the last states as [kind, cell, unit]."""
    last = []
    for first in range(0, len(cells), directions):
        outputs = []
        for index, step in zip(range(first, first + directions), (1, -1)):
            y, *cell_states = cells[index](x[::step], states[:, index])
            outputs.append(y[::step])
            last.append(cell_states)
        x = np.concatenate(outputs, 1)
    return np.pad(x, [(0, STEPS - len(x)), (0, 0)]), np.swapaxes(last, 0, 1)


def create_stack_case(op, mode, layers=1, directions=1, lengths=(), time_major=True):
    depths = [DEPTH] * directions + [UNITS * directions] * (directions * (layers - 1))
    cells = [Cell(mode, depth) for depth in depths]
    arrays = [a for cell in cells for a in cell.split_by_gate(cell.matrices)]
    arrays += [a for cell in cells for a in cell.split_by_gate(cell.biases)]
    x, states = f32(STEPS, BATCH, DEPTH), f32(1 + (mode == "lstm"), len(cells), BATCH, UNITS)

    def apply_layout(array):
        return array if time_major else array.swapaxes(0, 1)

    def compute_expected():
        sequence_results = [
            run_sequence(cells, directions, x[:length, example], states[:, :, example])
            for example, length in enumerate(lengths or [STEPS] * BATCH)
        ]
        outputs, last = zip(*sequence_results)
        return [apply_layout(array) for array in (np.stack(outputs, 1), *np.stack(last, 2))]

    operands = [apply_layout(x), *(Static(apply_layout(state)) for state in states), 0.0][:3]
    operands.append(Constant(np.concatenate([array.ravel() for array in arrays])))
    settings = {"direction": ("unidirectional", "bidirectional")[directions - 1], "rnn_mode": mode}
    if lengths:
        operands.append(ints(lengths))
        settings["time_major"] = time_major
    return create_case(
        op, *operands, **settings, same_as=compute_expected, compared=range(1 + len(states))
    )


def create_packing_case():
    """The vector is opaque: all that matters is that the layers above read it in this order."""
    arrays = (f32(4, 2), f32(4, 4)), (f32(4), f32(4))
    flat = np.concatenate([array.ravel() for group in arrays for array in group])
    op = "CudnnRNNCanonicalToParams"
    return create_case(op, 1, 4, 2, *arrays, rnn_mode="rnn_tanh", same_as=lambda: [flat])


CASES = [
    create_stack_case("CudnnRNN", "lstm"),
    create_stack_case("CudnnRNN", "rnn_tanh", layers=2),
    create_stack_case("CudnnRNNV2", "rnn_relu"),
    create_stack_case("CudnnRNNV3", "gru", lengths=(2, 5, 1)),
    create_stack_case(
        "CudnnRNNV3", "lstm", layers=2, directions=2, lengths=(3, 5, 4), time_major=False
    ),
    create_packing_case(),
]
