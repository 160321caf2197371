"""The fused RNN operator, whose parameters are one flat vector: all weights, then all biases."""

from collections.abc import Sequence
from typing import Literal

from bridge.common.errors import BridgeError, ShapeError
from bridge.common.ir.graph import Value
from bridge.common.ops.packed_recurrent import RecurrentStack
from bridge.mxnet.ops.sequences import resolve_lengths
from bridge.mxnet.ops.validation import check_parameter, require_rank
from bridge.mxnet.registry import converts


@converts(
    "RNN", "_npx_rnn", parameters=(1,), outputs=("output", "state_output", "statecell_output")
)
def convert_rnn(
    x: Value,
    parameters: Value,
    *states_and_lengths: Value,
    state_size: int,
    num_layers: int,
    mode: Literal["rnn_relu", "rnn_tanh", "gru", "lstm"],
    bidirectional: bool = False,
    state_outputs: bool = False,
    projection_size: int | None = None,
    lstm_state_clip_min: float | None = None,
    lstm_state_clip_max: float | None = None,
    lstm_state_clip_nan: bool = False,
    use_sequence_length: bool = False,
    p: float = 0,
) -> Sequence[Value]:
    clip = (lstm_state_clip_min, lstm_state_clip_max)
    stack = RecurrentStack(
        mode, num_layers, 1 + bidirectional, state_size, projection_size or 0, clip
    )
    state_count = len(stack.widths)
    if len(states_and_lengths) != state_count + use_sequence_length or (
        projection_size and mode != "lstm"
    ):
        raise ShapeError(
            f"the {len(states_and_lengths) + 2} inputs do not match mode={mode!r} with "
            f"projection_size={projection_size}; export the model again."
        )
    if lstm_state_clip_nan:
        raise BridgeError("lstm_state_clip_nan=True has no defined result. Export without it.")
    for operand in (x, *states_and_lengths[:state_count]):
        require_rank(operand, 3)
    lengths = resolve_lengths(x, states_and_lengths[-1], is_used=use_sequence_length)
    x = stack.infer_input_depth(x, parameters)
    parameters = check_parameter(parameters, (stack.count_parameters(x.shape[2]),), x)
    results = stack.run(x, parameters, states_and_lengths[:state_count], lengths)
    return results if state_outputs else results[:1]
