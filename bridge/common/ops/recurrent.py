"""Unidirectional recurrent layers over time-major [steps, batch, features] input.

Weights are [gates * hidden, features] and [gates * hidden, hidden], in the gate order that each
layer states. Beyond `lengths[b]` steps, a sequence's outputs are zero and its state is unchanged.
`backward` runs each sequence from its own last step; outputs stay in input order.
`activations` are entries such as ("tanh",) or ("leaky_relu", 0.1); `clip` bounds their input.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from bridge.common.ir.composite import composite
from bridge.common.ir.constraints import unify_shapes
from bridge.common.ir.dtypes import INT64
from bridge.common.ir.graph import Value
from bridge.common.ops.activations import (
    elu,
    hard_sigmoid,
    leaky_relu,
    relu,
    sigmoid,
    softplus,
    softsign,
)
from bridge.common.ops.casting import cast
from bridge.common.ops.control import LoopBodyResult, loop
from bridge.common.ops.elementwise import select, tanh
from bridge.common.ops.indexing import gather
from bridge.common.ops.linear import dense
from bridge.common.ops.mathematics import clamp, widened
from bridge.common.ops.shaping import broadcast_to, expand_dims, reshape, reverse, transpose
from bridge.common.ops.slicing import split

type Activations = tuple[tuple[Any, ...], ...]

ACTIVATIONS: dict[str, Callable[..., Value]] = {
    "relu": relu,
    "tanh": tanh,
    "sigmoid": sigmoid,
    "softsign": softsign,
    "softplus": softplus,
    "affine": lambda x, alpha, beta: alpha * x + beta,
    "leaky_relu": lambda x, alpha: leaky_relu(x, alpha=alpha),
    "thresholded_relu": lambda x, alpha: select(x > alpha, x, 0),
    "scaled_tanh": lambda x, alpha, beta: alpha * tanh(beta * x),
    "hard_sigmoid": lambda x, alpha, beta: hard_sigmoid(x, alpha=alpha, beta=beta),
    "elu": lambda x, alpha: elu(x, alpha=alpha),
}


def _make_activation(entry: tuple[Any, ...], clip: float | None) -> Callable[[Value], Value]:
    name, *parameters = entry
    return lambda x: ACTIVATIONS[name](x if clip is None else clamp(x, -clip, clip), *parameters)


def _apply_linear(x: Value, weight: Value, bias: Value | None = None) -> Value:
    return dense(x, transpose(weight), bias)


def scan_steps(
    compute_step: Callable[..., Sequence[Value]],
    inputs: Value,
    states: Sequence[Value],
    lengths: Value | None,
    backward: bool,
) -> tuple[Value, ...]:
    """Run `compute_step(input, *states) -> states` over time. The first state is the output."""
    steps, batch, _ = inputs.shape
    for state in states:
        unify_shapes(state.shape[:-1], (batch,), "the batch axes of a state and of the input")
    states = [reshape(state, (batch, state.shape[1])) for state in states]
    ends = lengths and expand_dims(cast(lengths, INT64), 1)

    def emit_iteration(counter: Value, *old_states: Value) -> LoopBodyResult:
        time = steps - 1 - counter if backward else counter
        new_states = compute_step(gather(inputs, time), *old_states)
        if ends is None:
            return LoopBodyResult(new_states, new_states[:1])
        is_active = broadcast_to(time < ends, (batch, 1))
        masked_states = [select(is_active, new, old) for new, old in zip(new_states, old_states)]
        return LoopBodyResult(masked_states, [select(is_active, new_states[0], 0)])

    *final_states, outputs = loop(emit_iteration, states, count=steps)
    return reverse(outputs, 0) if backward else outputs, *final_states


@composite
@widened
def rnn(
    x: Value,
    weight: Value,
    recurrent: Value,
    bias: Value,
    hidden: Value,
    lengths: Value | None = None,
    *,
    backward: bool = False,
    activations: Activations = (("tanh",),),
    clip: float | None = None,
) -> tuple[Value, ...]:
    """An Elman RNN. Returns all outputs and the final state."""
    activation = _make_activation(activations[0], clip)
    inputs = _apply_linear(x, weight, bias)
    return scan_steps(
        lambda x, h: [activation(x + _apply_linear(h, recurrent))],
        inputs,
        [hidden],
        lengths,
        backward,
    )


@composite
@widened
def gru(
    x: Value,
    weight: Value,
    recurrent: Value,
    bias: Value,
    recurrent_bias: Value,
    hidden: Value,
    lengths: Value | None = None,
    *,
    reset_after: bool,
    backward: bool = False,
    activations: Activations = (("sigmoid",), ("tanh",)),
    clip: float | None = None,
) -> tuple[Value, ...]:
    """Gates: update, reset, candidate. `reset_after` resets the state after its matrix product."""
    gate_activation, candidate_activation = (_make_activation(entry, clip) for entry in activations)
    hidden_size = hidden.shape[1]
    gate_weight, candidate_weight = split(recurrent, 0, [2 * hidden_size, hidden_size])
    gate_bias, candidate_bias = split(recurrent_bias, 0, [2 * hidden_size, hidden_size])

    def compute_step(x: Value, h: Value) -> list[Value]:
        gates, candidate = split(x, 1, [2 * hidden_size, hidden_size])
        update, reset = split(
            gate_activation(gates + _apply_linear(h, gate_weight, gate_bias)), 1, 2
        )
        if reset_after:
            candidate += reset * _apply_linear(h, candidate_weight, candidate_bias)
        else:
            candidate += _apply_linear(reset * h, candidate_weight, candidate_bias)
        return [(1 - update) * candidate_activation(candidate) + update * h]

    return scan_steps(compute_step, _apply_linear(x, weight, bias), [hidden], lengths, backward)


class LstmStep(NamedTuple):
    """The new states of one LSTM time step, and its intermediate values."""

    hidden: Value
    cell_state: Value
    input_gate: Value
    forget_gate: Value
    output_gate: Value
    candidate: Value
    activated_cell_state: Value


def lstm_cell(
    gates: Sequence[Value],
    cell_state: Value,
    *,
    peepholes: Sequence[Value] | None = None,
    activations: Sequence[Callable[[Value], Value]] = (sigmoid, tanh, tanh),
    coupled: bool = False,
    clip_cell_state: Callable[[Value], Value] | None = None,
) -> LstmStep:
    """One LSTM time step, from the pre-activations of the input, output, forget and cell `gates`.

    `peepholes` belong to the first three gates. `activations` apply to those gates, to the
    candidate and to the new cell state. `coupled` makes the forget gate 1 - input gate.
    """
    gate_activation, candidate_activation, state_activation = activations

    def compute_gate(index: int, state: Value) -> Value:
        gate = gates[index]
        return gate_activation(gate + peepholes[index] * state if peepholes else gate)

    input_gate = compute_gate(0, cell_state)
    forget_gate = 1 - input_gate if coupled else compute_gate(2, cell_state)
    retained = forget_gate * cell_state
    candidate = candidate_activation(gates[3])
    cell_state = retained + input_gate * candidate
    if clip_cell_state:
        cell_state = clip_cell_state(cell_state)
    output_gate, activated = compute_gate(1, cell_state), state_activation(cell_state)
    hidden = output_gate * activated
    return LstmStep(hidden, cell_state, input_gate, forget_gate, output_gate, candidate, activated)


@composite
@widened
def lstm(
    x: Value,
    weight: Value,
    recurrent: Value,
    bias: Value,
    hidden: Value,
    cell_state: Value,
    lengths: Value | None = None,
    peepholes: Value | None = None,
    *,
    backward: bool = False,
    activations: Activations = (("sigmoid",), ("tanh",), ("tanh",)),
    clip: float | None = None,
    coupled: bool = False,
) -> tuple[Value, ...]:
    """Gates: input, output, forget, cell; the first three may have `peepholes`.

    Returns all outputs, the final hidden state and the final cell state. `coupled` makes the
    forget gate 1 - input gate.
    """
    functions = [_make_activation(entry, clip) for entry in activations[:2]]
    functions.append(_make_activation(activations[2], None))
    peephole_weights = split(peepholes, 0, 3) if peepholes else None

    def compute_step(x: Value, h: Value, c: Value) -> list[Value]:
        gates = split(x + _apply_linear(h, recurrent), 1, 4)
        step = lstm_cell(
            gates, c, peepholes=peephole_weights, activations=functions, coupled=coupled
        )
        return [step.hidden, step.cell_state]

    return scan_steps(
        compute_step, _apply_linear(x, weight, bias), [hidden, cell_state], lengths, backward
    )
