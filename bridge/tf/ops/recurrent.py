"""The fused recurrent cells. Weights hold the rows for the input, then those for the state."""

from typing import NamedTuple

from bridge.common import ops
from bridge.common.errors import BridgeError
from bridge.common.frontend.registry import parse_choice
from bridge.common.ir.graph import Value
from bridge.common.ops.packed_recurrent import GATES, RecurrentStack
from bridge.tf.ops.attributes import expect_rank, read_count
from bridge.tf.registry import converts

_LSTM_OUTPUTS = ("i", "cs", "f", "o", "ci", "co", "h")


class _Lstm(NamedTuple):
    gate_order: str  # the order of the weight's columns
    peepholes: list[Value] | None  # for the input, forget and output gates
    forget_bias: float
    clip: float

    def compute_step(self, projected: Value, cell_state: Value) -> tuple[Value, ...]:
        """Compute one time step. Return the results in the order of `_LSTM_OUTPUTS`."""
        gates = dict(zip(self.gate_order, ops.split(projected, 1, 4)))

        gates["f"] += self.forget_bias
        clip = (lambda x: ops.clamp(x, -self.clip, self.clip)) if self.clip > 0 else None
        step = ops.lstm_cell(
            [gates[name] for name in "iofc"],
            cell_state,
            peepholes=self.peepholes and [self.peepholes["ifo".index(name)] for name in "iof"],
            clip_cell_state=clip,
        )
        return (
            step.input_gate,
            step.cell_state,
            step.forget_gate,
            step.output_gate,
            step.candidate,
            step.activated_cell_state,
            step.hidden,
        )

    def run(
        self, length: Value, x: Value, cell_state: Value, hidden: Value, weight: Value, bias: Value
    ) -> tuple[Value, ...]:
        """Run all time steps of a time-major input. Results beyond `length` are zero."""
        (steps, batch, _), units = expect_rank(x, 3).shape, weight.shape[1] // 4
        input_weight, recurrent_weight = ops.split(weight, 0, [weight.shape[0] - units, units])
        projected, count = ops.dense(x, input_weight, bias), read_count(length, "seq_len_max")
        ops.require(count, "<=", steps, "seq_len_max exceeds the time dimension of the input")

        def emit_step(time: Value, cell_state: Value, hidden: Value) -> ops.LoopBodyResult:
            results = self.compute_step(
                ops.gather(projected, time) + hidden @ recurrent_weight, cell_state
            )
            results = tuple(ops.reshape(result, (batch, units)) for result in results)
            return ops.LoopBodyResult([results[1], results[-1]], results)

        states = [ops.reshape(state, (batch, units)) for state in (cell_state, hidden)]
        stacks = ops.loop(emit_step, states, count=count)[2:]
        return tuple(ops.pad(stack, [(0, steps - count), (0, 0), (0, 0)]) for stack in stacks)


@converts("LSTMBlockCell", outputs=_LSTM_OUTPUTS)
def convert_lstm_block_cell(
    x: Value,
    cell_state: Value,
    hidden: Value,
    weight: Value,
    *peepholes_and_bias: Value,
    forget_bias: float = 1.0,
    cell_clip: float = 3.0,
    use_peephole: bool = False,
) -> tuple[Value, ...]:
    *peepholes, bias = peepholes_and_bias
    cell = _Lstm("icfo", peepholes if use_peephole else None, forget_bias, cell_clip)
    return cell.compute_step(ops.dense(ops.concat([x, hidden], 1), weight, bias), cell_state)


@converts("BlockLSTM", outputs=_LSTM_OUTPUTS)
def convert_block_lstm(
    *operands: Value, forget_bias: float = 1.0, cell_clip: float = 3.0, use_peephole: bool = False
) -> tuple[Value, ...]:
    return _run_block_lstm("icfo", operands, forget_bias, cell_clip, use_peephole)


@converts("BlockLSTMV2", outputs=_LSTM_OUTPUTS)
def convert_block_lstmv2(
    *operands: Value, cell_clip: float = 0.0, use_peephole: bool = False
) -> tuple[Value, ...]:
    return _run_block_lstm("ifco", operands, 0.0, cell_clip, use_peephole)


def _run_block_lstm(
    gate_order: str,
    operands: tuple[Value, ...],
    forget_bias: float,
    clip: float,
    use_peephole: bool,
) -> tuple[Value, ...]:
    length, x, cell_state, hidden, weight, *peepholes, bias = operands
    cell = _Lstm(gate_order, peepholes if use_peephole else None, forget_bias, clip)
    return cell.run(length, x, cell_state, hidden, weight, bias)


@converts("GRUBlockCell", outputs=("r", "u", "c", "h"))
def convert_gru_block_cell(
    x: Value, hidden: Value, gate_weight: Value, weight: Value, gate_bias: Value, bias: Value
) -> tuple[Value, ...]:
    gates = ops.sigmoid(ops.dense(ops.concat([x, hidden], 1), gate_weight, gate_bias))
    reset, update = ops.split(gates, 1, 2)
    candidate = ops.tanh(ops.dense(ops.concat([x, reset * hidden], 1), weight, bias))
    return reset, update, candidate, update * (hidden - candidate) + candidate


def _count_directions(direction: str, input_mode: str) -> int:
    parse_choice("input_mode", input_mode, {"linear_input": None})
    return parse_choice("direction", direction, {"unidirectional": 1, "bidirectional": 2})


_CUDNN_OUTPUTS = ("output", "output_h", "output_c", "reserve_space", "host_reserved")


@converts("CudnnRNN", "CudnnRNNV2", "CudnnRNNV3", outputs=_CUDNN_OUTPUTS)
def convert_cudnn_rnn(
    x: Value,
    hidden: Value,
    cell_state: Value,
    parameters: Value,
    lengths: Value | None = None,
    *,
    rnn_mode: str = "lstm",
    input_mode: str = "linear_input",
    direction: str = "unidirectional",
    dropout: float = 0.0,
    seed: int = 0,
    seed2: int = 0,
    num_proj: int = 0,
    is_training: bool = True,
    time_major: bool = True,
) -> tuple[Value, ...]:
    """The operator that Keras exports on a machine with a GPU."""
    parse_choice("rnn_mode", rnn_mode, GATES)
    operands = (x, hidden, cell_state)[: 2 + (rnn_mode == "lstm")]
    x, *states = (expect_rank(v if time_major else ops.swap_axes(v, 0, 1), 3) for v in operands)
    directions = _count_directions(direction, input_mode)
    layers = int(states[0].shape[0]) // directions
    if num_proj or (dropout and is_training and layers > 1):
        raise BridgeError(
            "projections, and dropout between layers, are not supported in a cuDNN layer. "
            "Export the model for inference on a machine without a GPU."
        )
    if lengths:
        is_in_range = (lengths >= 0) & (lengths <= x.shape[0])
        ops.assert_(
            is_in_range,
            "a sequence length is negative, or exceeds the time dimension; check the inputs.",
        )
    stack = RecurrentStack(rnn_mode, layers, directions, int(states[0].shape[2]))
    results = stack.run(stack.infer_input_depth(x, parameters), parameters, states, lengths)
    results = [v if time_major else ops.swap_axes(v, 0, 1) for v in results]
    unused = ops.full((0,), 0, x.dtype)
    return (*results, unused, unused, unused)[: len(_CUDNN_OUTPUTS)]


@converts("CudnnRNNCanonicalToParams")
def convert_cudnn_rnn_canonical_to_params(
    layers: Value,
    units: Value,
    depth: Value,
    *arrays: Value,
    rnn_mode: str = "lstm",
    input_mode: str = "linear_input",
    direction: str = "unidirectional",
    dropout: float = 0.0,
    seed: int = 0,
    seed2: int = 0,
) -> Value:
    _count_directions(direction, input_mode)
    return ops.concat([ops.reshape(array, (array.size,)) for array in arrays], 0)
