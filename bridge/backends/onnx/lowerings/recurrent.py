"""Recurrent layers. Those that ONNX Runtime would compute differently become loops."""

from collections.abc import Callable, Sequence
from typing import Any

from bridge.backends.onnx.emitter import OnnxEmitter
from bridge.backends.onnx.empty_axes import crop, enlarge
from bridge.backends.onnx.lowering_table import lowers
from bridge.common import dims, ops
from bridge.common.dims import is_proven_le
from bridge.common.ir.composite import Composite
from bridge.common.ir.dtypes import FLOAT32, INT32
from bridge.common.ir.graph import Value
from bridge.common.ir.op import OPS
from bridge.common.ir.types import TensorType

_FLOAT32 = frozenset({"float32"})
_ACTIVATIONS = {("sigmoid",): "Sigmoid", ("tanh",): "Tanh", ("relu",): "Relu"}


def _lower_recurrent_layer(
    emitter: OnnxEmitter,
    op_type: str,
    decompose: Callable[[Value, Value], Sequence[Value]],
    x: Value,
    weights: Sequence[Value],
    states: Sequence[Value],
    lengths: Value | None,
    peepholes: Value | None = None,
    *,
    backward: bool,
    activations: ops.Activations,
    clip: float | None,
    **attributes: Any,
) -> Sequence[Value] | None:
    (steps, batch, _), hidden_size = x.shape, states[0].shape[1]
    if (
        clip is not None
        or not isinstance(hidden_size, int)
        or not set(activations) <= set(_ACTIVATIONS)
    ):
        return None
    if any(value.dtype != FLOAT32 for value in (*weights, *states)):
        return None
    lengths = lengths and ops.clamp(ops.cast(lengths, INT32), 0, steps)
    stacked_weights = [ops.expand_dims(weight, 0) for weight in weights]
    # The kernels crash the process on zero steps or an empty batch.
    padded_steps, padded_batch = dims.maximum(steps, 1), dims.maximum(batch, 1)
    outputs = emitter.emit_unshared(
        1 + len(states),
        op_type,
        enlarge(x, (padded_steps, padded_batch, x.shape[2])),
        *stacked_weights,
        lengths and enlarge(lengths, (padded_batch,)),
        *(ops.expand_dims(enlarge(state, (padded_batch, hidden_size)), 0) for state in states),
        *([ops.expand_dims(peepholes, 0)] if peepholes else []),
        hidden_size=hidden_size,
        direction="reverse" if backward else "forward",
        activations=tuple(_ACTIVATIONS[entry] for entry in activations),
        **attributes,
    )
    shapes = [
        (padded_steps, 1, padded_batch, hidden_size),
        *[(1, padded_batch, hidden_size)] * len(states),
    ]
    sequence, *final_states = (
        ops.squeeze(emitter.wrap_tensor(tensor, TensorType(FLOAT32, shape)), -3)
        for tensor, shape in zip(outputs, shapes)
    )
    sequence = crop(sequence, (steps, batch, hidden_size))
    final_states = [crop(state, (batch, hidden_size)) for state in final_states]
    if lengths or not is_proven_le(1, steps):  # ONNX Runtime zeroes the state of an empty sequence
        has_steps = (ops.expand_dims(lengths, 1) if lengths else ops.scalar(steps, INT32)) > 0
        final_states = [ops.select(has_steps, new, old) for new, old in zip(final_states, states)]
    if emitter.framework == "onnx":
        return [sequence, *final_states]
    # The kernels turn NaN into a number. The loop reads the same initializers, as opaque values.
    total = sum((ops.reduce(state, "sum") for state in states), ops.reduce(x, "sum"))
    shared_weights = [
        emitter.wrap_tensor(emitter.get_tensor(weight), weight.type)
        for weight in stacked_weights[:2]
    ]
    return ops.cond(
        ops.is_finite(total),
        lambda: [sequence, *final_states],
        lambda: decompose(*(ops.squeeze(weight, 0) for weight in shared_weights)),
    )


def _bind_decomposition(
    name: str, attributes: dict[str, Any], x: Value, *operands: Value | None
) -> Callable[[Value, Value], Sequence[Value]]:
    """Return the loop that defines the operation `name`, as a function of its two weights."""
    op = OPS[name](**attributes)
    assert isinstance(op, Composite)
    return lambda weight, recurrent: op.expand(x, weight, recurrent, *filter(None, operands))


def _append_zero_bias(bias: Value) -> Value:
    """ONNX has a second bias, for the recurrent product."""
    return ops.concat([bias, ops.full_like(bias, 0)], 0)


@lowers(ops.rnn, _FLOAT32)
def lower_rnn(
    emitter: OnnxEmitter,
    x: Value,
    weight: Value,
    recurrent: Value,
    bias: Value,
    hidden: Value,
    lengths: Value | None = None,
    **attributes: Any,
) -> Sequence[Value] | None:
    decompose = _bind_decomposition("rnn", attributes, x, bias, hidden, lengths)
    weights = [weight, recurrent, _append_zero_bias(bias)]
    return _lower_recurrent_layer(
        emitter, "RNN", decompose, x, weights, [hidden], lengths, **attributes
    )


@lowers(ops.gru, _FLOAT32)
def lower_gru(
    emitter: OnnxEmitter,
    x: Value,
    weight: Value,
    recurrent: Value,
    bias: Value,
    recurrent_bias: Value,
    hidden: Value,
    lengths: Value | None = None,
    *,
    reset_after: bool,
    **attributes: Any,
) -> Sequence[Value] | None:
    op_attributes = {**attributes, "reset_after": reset_after}
    decompose = _bind_decomposition("gru", op_attributes, x, bias, recurrent_bias, hidden, lengths)
    weights = [weight, recurrent, ops.concat([bias, recurrent_bias], 0)]
    attributes["linear_before_reset"] = reset_after
    return _lower_recurrent_layer(
        emitter, "GRU", decompose, x, weights, [hidden], lengths, **attributes
    )


@lowers(ops.lstm, _FLOAT32)
def lower_lstm(
    emitter: OnnxEmitter,
    x: Value,
    weight: Value,
    recurrent: Value,
    bias: Value,
    hidden: Value,
    cell_state: Value,
    lengths: Value | None = None,
    peepholes: Value | None = None,
    *,
    coupled: bool,
    **attributes: Any,
) -> Sequence[Value] | None:
    op_attributes = {**attributes, "coupled": coupled}
    decompose = _bind_decomposition(
        "lstm", op_attributes, x, bias, hidden, cell_state, lengths, peepholes
    )
    weights = [weight, recurrent, _append_zero_bias(bias)]
    attributes["input_forget"] = coupled
    return _lower_recurrent_layer(
        emitter,
        "LSTM",
        decompose,
        x,
        weights,
        [hidden, cell_state],
        lengths,
        peepholes,
        **attributes,
    )
