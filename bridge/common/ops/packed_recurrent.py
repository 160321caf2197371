"""Stacks of recurrent layers whose parameters are one flat vector, as cuDNN lays them out.

The vector holds each cell's matrices, then each cell's two biases. A cell is one direction of one
layer.
"""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from bridge.common import limits
from bridge.common.dims import Dim, Shape, product
from bridge.common.ir.constraints import require, unify_shapes
from bridge.common.ir.graph import Value
from bridge.common.ops.elementwise import maximum, minimum
from bridge.common.ops.linear import dense
from bridge.common.ops.recurrent import gru, lstm, lstm_cell, rnn, scan_steps
from bridge.common.ops.shaping import Concat, concat, reshape, stack, transpose
from bridge.common.ops.slicing import item, narrow, split

# For each gate in the IR's order, its index in cuDNN's order.
GATES = {"rnn_relu": (0,), "rnn_tanh": (0,), "gru": (1, 0, 2), "lstm": (0, 3, 1, 2)}
_MAX_LAYERS = 1024


class RecurrentStack(NamedTuple):
    mode: str  # one of `GATES`
    layers: int
    directions: int
    units: int
    projection: int = 0  # the width of an LSTM's output, if it is projected
    clip: tuple[float | None, float | None] = (None, None)  # bounds of an LSTM's cell state

    @property
    def widths(self) -> list[int]:
        """The last dimension of each state."""
        return [self.projection or self.units, self.units][: 1 + (self.mode == "lstm")]

    def _get_parameter_shapes(self, depth: Dim) -> list[Shape]:
        limits.check_limit("the number of layers", self.layers, _MAX_LAYERS)
        rows, widths = len(GATES[self.mode]) * self.units, self.widths
        shapes: list[Shape] = []
        for cell in range(cell_count := self.layers * self.directions):
            input_width = depth if cell < self.directions else self.directions * widths[0]
            shapes += [(rows, input_width), (rows, widths[0])] + [tuple(widths)] * bool(
                self.projection
            )
        return shapes + [(rows,)] * (2 * cell_count)

    def count_parameters(self, depth: Dim) -> Dim:
        return sum(map(product, self._get_parameter_shapes(depth)))

    def infer_input_depth(self, x: Value, parameters: Value) -> Value:
        """Give a dynamic feature dimension of `x` the value that `parameters` imply."""
        if not isinstance(parameters.size, int) or isinstance(x.shape[2], int):
            return x
        fixed = self.count_parameters(0)
        depth = (parameters.size - fixed) // (self.count_parameters(1) - fixed)
        require(x.shape[2], "==", depth, "the input does not fit the parameters")
        return reshape(x, (*x.shape[:2], depth))

    def run(
        self, x: Value, parameters: Value, states: Sequence[Value], lengths: Value | None
    ) -> list[Value]:
        """Return the outputs for time-major `x`, then each final [cells, batch, width] state."""
        cell_count, directions = self.layers * self.directions, self.directions
        shapes = [(cell_count, x.shape[1], width) for width in self.widths]
        for state, shape in zip(states, shapes, strict=True):
            unify_shapes(state.shape, shape, "a state and [layers, batch, width]")
        states = list(map(reshape, states, shapes))
        count = self.count_parameters(x.shape[2])
        require(parameters.size, "==", count, "the parameters do not fit the layers")
        parts = _unpack_parameters(parameters, self._get_parameter_shapes(x.shape[2]))
        matrices_per_cell = (len(parts) - 2 * cell_count) // cell_count
        cell_results = []
        for layer in range(self.layers):
            for cell in range(layer * directions, (layer + 1) * directions):
                weights = parts[cell * matrices_per_cell :][:matrices_per_cell]
                cell_parameters = [
                    *weights[:2],
                    *parts[cell_count * matrices_per_cell + 2 * cell :][:2],
                ]
                cell_parameters = [
                    _reorder_gates(part, GATES[self.mode]) for part in cell_parameters
                ] + weights[2:]
                initial = [item(state, 0, cell) for state in states]
                backward = cell % directions == 1
                if self.mode == "lstm" and (self.projection or self.clip != (None, None)):
                    cell_results.append(
                        _emit_lstm_loop(x, cell_parameters, initial, lengths, backward, self.clip)
                    )
                else:
                    cell_results.append(
                        _emit_layer(self.mode, x, cell_parameters, initial, lengths, backward)
                    )
            x = concat([result[0] for result in cell_results[-directions:]], 2)
        return [x, *map(stack, list(zip(*cell_results))[1:])]


def _unpack_parameters(packed: Value, shapes: Sequence[Shape]) -> list[Value]:
    """Split `packed` into `shapes`, reusing the operands of a `concat` that produced it."""
    counts = [product(shape) for shape in shapes]
    node = packed.node
    if node and isinstance(node.op, Concat) and [part.size for part in node.operands] == counts:
        return list(map(reshape, node.operands, shapes))
    starts = accumulate(counts, initial=0)
    return [
        reshape(narrow(packed, 0, start, count), shape)
        for start, count, shape in zip(starts, counts, shapes)
    ]


def _reorder_gates(stacked: Value, order: Sequence[int]) -> Value:
    gates = split(stacked, 0, len(order))
    return concat([gates[index] for index in order], 0)


def _emit_layer(
    mode: str,
    x: Value,
    parameters: Sequence[Value],
    states: Sequence[Value],
    lengths: Value | None,
    backward: bool,
) -> Sequence[Value]:
    weight, recurrent, bias, recurrent_bias = parameters
    if mode == "gru":
        gru_operands = (x, weight, recurrent, bias, recurrent_bias, states[0], lengths)
        return gru(*gru_operands, reset_after=True, backward=backward)
    operands = (x, weight, recurrent, bias + recurrent_bias, states[0])
    if mode == "lstm":
        return lstm(*operands, states[1], lengths, backward=backward)
    activations = ((mode.removeprefix("rnn_"),),)
    return rnn(*operands, lengths, backward=backward, activations=activations)


def _emit_lstm_loop(
    x: Value,
    parameters: Sequence[Value],
    states: Sequence[Value],
    lengths: Value | None,
    backward: bool,
    clip: tuple[float | None, float | None],
) -> Sequence[Value]:
    """Emit an LSTM with a projection or a clipped cell state, for which no target has a kernel."""
    weight, recurrent, bias, recurrent_bias, *projection = parameters
    low, high = clip

    def clip_cell_state(state: Value) -> Value:
        state = state if low is None else maximum(state, low)
        return state if high is None else minimum(state, high)

    def compute_step(inputs: Value, hidden: Value, cell_state: Value) -> list[Value]:
        gates = split(inputs + dense(hidden, transpose(recurrent)), 1, 4)
        step = lstm_cell(gates, cell_state, clip_cell_state=clip_cell_state)
        hidden = dense(step.hidden, transpose(projection[0])) if projection else step.hidden
        return [hidden, step.cell_state]

    inputs = dense(x, transpose(weight), bias + recurrent_bias)
    return scan_steps(compute_step, inputs, states, lengths, backward)
