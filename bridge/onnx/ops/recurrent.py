"""RNN, GRU and LSTM: each direction becomes one recurrent layer of the IR."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from bridge.common import ops
from bridge.common.dims import Shape, is_proven_le
from bridge.common.errors import ShapeError
from bridge.common.ir.dtypes import INT32
from bridge.common.ir.graph import Value
from bridge.onnx.ops.operands import Floats
from bridge.onnx.ops.validation import check_rank, check_sequence_lengths
from bridge.onnx.registry import converts, parse_choice

# Each activation's name in the IR, with the defaults of its alpha and beta if it takes them.
_ACTIVATIONS: dict[str, tuple[Any, ...]] = {
    "relu": ("relu",),
    "tanh": ("tanh",),
    "sigmoid": ("sigmoid",),
    "softsign": ("softsign",),
    "softplus": ("softplus",),
    "affine": ("affine", 1.0, 0.0),
    "leakyrelu": ("leaky_relu", 0.01),
    "thresholdedrelu": ("thresholded_relu", 1.0),
    "scaledtanh": ("scaled_tanh", 1.0, 1.0),
    "hardsigmoid": ("hard_sigmoid", 0.2, 0.5),
    "elu": ("elu", 1.0),
}
_REVERSE_FLAGS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}


class _DirectionOperands(NamedTuple):
    """The operands of one direction."""

    x: Value
    weight: Value
    recurrent: Value
    biases: Sequence[Value]
    states: Sequence[Value]
    lengths: Value | None
    peepholes: Value | None


def _emit_rnn(operands: _DirectionOperands, **settings: Any) -> Sequence[Value]:
    x, weight, recurrent, biases, (hidden,), lengths, _ = operands
    return ops.rnn(x, weight, recurrent, ops.add(*biases), hidden, lengths, **settings)


def _emit_gru(operands: _DirectionOperands, **settings: Any) -> Sequence[Value]:
    x, weight, recurrent, (input_bias, recurrent_bias), (hidden,), lengths, _ = operands
    return ops.gru(x, weight, recurrent, input_bias, recurrent_bias, hidden, lengths, **settings)


def _emit_lstm(operands: _DirectionOperands, **settings: Any) -> Sequence[Value]:
    x, weight, recurrent, biases, (hidden, cell_state), lengths, peepholes = operands
    steps, batch, _ = x.shape
    lengths = lengths or (peepholes and ops.full([batch], steps, INT32))
    bias = ops.add(*biases)
    return ops.lstm(x, weight, recurrent, bias, hidden, cell_state, lengths, peepholes, **settings)


def _parse_activations(
    names: Sequence[str], alphas: Floats, betas: Floats
) -> list[tuple[Any, ...]]:
    """Assign `alphas` and `betas`, in order, to the activations that take them."""
    parameters, entries = (iter(alphas), iter(betas)), []
    for name in names:
        ir_name, *defaults = parse_choice("activations", name.lower(), _ACTIVATIONS)
        entries.append((ir_name, *map(next, parameters, defaults)))
    return entries


def _register_layer(
    name: str,
    emit_layer: Callable[..., Sequence[Value]],
    gate_count: int,
    defaults: tuple[str, ...],
) -> None:
    @converts(name)
    def convert_recurrent_layer(
        x: Value,
        weight: Value,
        recurrent: Value,
        bias: Value | None = None,
        lengths: Value | None = None,
        hidden: Value | None = None,
        cell_state: Value | None = None,
        peepholes: Value | None = None,
        *,
        activation_alpha: Floats = (),
        activation_beta: Floats = (),
        activations: tuple[str, ...] = (),
        clip: float | None = None,
        direction: str = "forward",
        hidden_size: int | None = None,
        input_forget: int = 0,
        layout: int = 0,
        linear_before_reset: int = 0,
        output_sequence: int = 0,
    ) -> list[Value]:
        direction = direction.replace("foward", "forward")  # the default in GRU's opset 1 schema
        reverse_flags = parse_choice("direction", direction, _REVERSE_FLAGS)
        direction_count, unit_count = len(reverse_flags), hidden_size or recurrent.shape[-1]
        check_rank("x", x, 3)
        x = ops.swap_axes(x, 0, 1) if layout else x
        steps, batch, features = x.shape
        row_count = gate_count * unit_count
        weight = _resolve_operand("W", weight, (direction_count, row_count, features), x)
        recurrent = _resolve_operand("R", recurrent, (direction_count, row_count, unit_count), x)
        bias = _resolve_operand("B", bias, (direction_count, 2 * row_count), x)
        initial_states = (hidden, cell_state)[: 1 + (name == "LSTM")]
        initial_states = tuple(
            ops.swap_axes(state, 0, 1) if state and layout else state for state in initial_states
        )
        states = [
            _resolve_operand("an initial state", state, (direction_count, batch, unit_count), x)
            for state in initial_states
        ]
        entries = _parse_activations(
            activations or defaults * direction_count, activation_alpha, activation_beta
        )
        if len(entries) < direction_count * len(defaults):
            raise ShapeError(
                f"activations has {len(entries)} entries, but needs {len(defaults)} per direction."
            )
        if lengths:
            check_sequence_lengths(lengths, steps)
        settings = {"clip": clip} | {
            "GRU": {"reset_after": bool(linear_before_reset)},
            "LSTM": {"coupled": bool(input_forget)},
        }.get(name, {})
        results = []
        for index, is_backward in enumerate(reverse_flags):
            operands = _DirectionOperands(
                x,
                ops.item(weight, 0, index),
                ops.item(recurrent, 0, index),
                ops.split(ops.item(bias, 0, index), 0, 2),
                [ops.item(state, 0, index) for state in states],
                lengths,
                peepholes and ops.item(peepholes, 0, index),
            )
            functions = entries[index * len(defaults) :][: len(defaults)]
            results.append(
                emit_layer(operands, backward=is_backward, activations=functions, **settings)
            )
        if not lengths and any(initial_states) and not is_proven_le(1, steps):
            lengths = ops.dims_to_tensor([steps])  # zeroes the final states if there is no step
        return _stack_directions(results, lengths, layout)


def _resolve_operand(name: str, operand: Value | None, shape: Shape, x: Value) -> Value:
    """Return `operand` with exactly `shape`, or zeros if it is omitted."""
    if operand is None:
        return ops.full(shape, 0, x.dtype)
    ops.unify_shapes(operand.shape, shape, f"{name} and its expected shape")
    return ops.reshape(operand, shape)


def _stack_directions(
    results: Sequence[Sequence[Value]], lengths: Value | None, layout: int
) -> list[Value]:
    """Stack the output sequences and the final states along a direction axis."""
    sequences, *states = zip(*results)
    outputs, final_states = ops.stack(sequences, 1), [ops.stack(state, layout) for state in states]
    if lengths:  # as in ONNX Runtime, an empty sequence ends with zeros
        final_states = [
            ops.select(ops.along(lengths > 0, 1 - layout, 3), state, 0) for state in final_states
        ]
    return [ops.move_axis(outputs, 2, 0) if layout else outputs, *final_states]


_register_layer("RNN", _emit_rnn, 1, ("Tanh",))
_register_layer("GRU", _emit_gru, 3, ("Sigmoid", "Tanh"))
_register_layer("LSTM", _emit_lstm, 4, ("Sigmoid", "Tanh", "Tanh"))
