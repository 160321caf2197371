"""Connectionist temporal classification over [steps, batch, classes] logits."""

import math

from bridge.common import ops
from bridge.common.ir.dtypes import INT64
from bridge.common.ir.graph import Value
from bridge.tf.ops.attributes import expect_rank
from bridge.tf.ops.indexing import compute_id_bound
from bridge.tf.ops.reductions import find_extremum_index
from bridge.tf.ops.segments import compute_run_offsets, count_ids
from bridge.tf.ops.sparse import pack_rows
from bridge.tf.registry import converts, registry

registry.mark_unsupported(
    "CTCBeamSearchDecoder", hint="Select the logits as the output, or export with greedy decoding."
)


def _create_step_mask(logits: Value, lengths: Value) -> Value:
    """Return the [steps, batch] mask of the steps within each sequence's length."""
    steps, batch, _ = expect_rank(logits, 3).shape
    ops.unify_shapes(lengths.shape, (batch,), "the lengths and the batch")
    ops.assert_(lengths <= steps, "a sequence length exceeds the time dimension of the logits.")
    ops.assume(lengths >= 0, "a sequence length is negative.")
    return ops.expand_dims(ops.iota(steps, lengths.dtype), 1) < lengths


def _shift_right(rows: Value, distance: int, fill: float) -> Value:
    """Shift each row right by `distance`, padding with `fill`."""
    return ops.pad(rows, [(0, 0), (distance, -distance)], fill)


@converts(
    "CTCGreedyDecoder",
    outputs=("decoded_indices", "decoded_values", "decoded_shape", "log_probability"),
)
def convert_ctc_greedy_decoder(
    logits: Value, lengths: Value, *, merge_repeated: bool = False, blank_index: int = -1
) -> tuple[Value, ...]:
    step_mask = ops.transpose(_create_step_mask(logits, lengths))
    best = ops.transpose(find_extremum_index(logits, "max", 2))
    keep = step_mask & ops.ne(best, ops.from_start(blank_index, logits.shape[2]))
    keep = keep & ops.ne(best, _shift_right(best, 1, -1)) if merge_repeated else keep
    max_logits = ops.select(step_mask, ops.transpose(ops.reduce(logits, "max", 2)), 0)
    return *pack_rows(best, keep), -ops.reduce(max_logits, "sum", 1, keepdims=True)


def _interleave_blanks(
    indices: Value, labels: Value, logits: Value, collapse: bool
) -> tuple[Value, Value]:
    """Return each label sequence interleaved and padded with blanks, and its label count."""
    batch, blank = logits.shape[1], logits.shape[2] - 1
    batch_indices, labels = ops.item(indices, 1, 0), ops.cast(labels, INT64)
    ops.assume((labels >= 0) & (labels < blank), "a label is negative, or is the blank class.")
    previous_indices = ops.pad(batch_indices, [(1, -1)])
    ops.assert_(
        (batch_indices >= previous_indices) & (batch_indices < batch),
        "labels must be sorted by example.",
    )
    times = ops.item(indices, 1, 1)
    earlier_times = ops.select(batch_indices > previous_indices, -1, ops.pad(times, [(1, -1)], -1))
    ops.assert_(times > earlier_times, "the labels of an example must be sorted and distinct.")
    if collapse:
        is_new = ops.ne(labels, ops.pad(labels, [(1, -1)], -1)) | ops.ne(
            batch_indices, previous_indices
        )
        batch_indices, labels = (
            ops.compress(batch_indices, is_new, 0),
            ops.compress(labels, is_new, 0),
        )
    counts = count_ids(batch_indices, batch, INT64)
    state_indices = 2 * compute_run_offsets(batch_indices, counts) + 1
    padded_states = ops.full((batch, compute_id_bound(2 * counts)), blank, INT64)
    return ops.scatter_nd(
        padded_states, ops.stack([batch_indices, state_indices], 1), labels
    ), counts


def _compute_forward_variables(scores: Value, states: Value, blank: Value, merge: bool) -> Value:
    """Return each state's [steps, batch, states] log probability, excluding its own score."""
    is_blank = ops.eq(states, blank)
    stays = is_blank | merge
    skips = ~is_blank & ~(ops.eq(states, _shift_right(states, 2, -1)) & merge)

    def emit_step(time: Value, prior: Value) -> ops.LoopBodyResult:
        alpha = prior + ops.gather(scores, time)
        transitions = [
            ops.select(stays, alpha, -math.inf),
            _shift_right(alpha, 1, -math.inf),
            ops.select(skips, _shift_right(alpha, 2, -math.inf), -math.inf),
        ]
        return ops.LoopBodyResult([ops.log_sum_exp(ops.stack(transitions), 0)], [prior])

    first = ops.select(ops.iota(states.shape[1]) < 2, ops.scalar(0, scores.dtype), -math.inf)
    return ops.loop(emit_step, [ops.broadcast_to(first, states.shape)], count=scores.shape[0])[1]


@converts("CTCLoss", outputs=("loss", "gradient"))
def convert_ctc_loss(
    logits: Value,
    label_indices: Value,
    labels: Value,
    lengths: Value,
    *,
    preprocess_collapse_repeated: bool = False,
    ctc_merge_repeated: bool = True,
    ignore_longer_outputs_than_inputs: bool = False,
) -> tuple[Value, Value]:
    """The last class is the blank. The backward pass is the forward one, on reversed sequences."""
    step_mask, blank = (
        _create_step_mask(logits, lengths),
        ops.scalar(logits.shape[2] - 1, INT64),
    )
    states, counts = _interleave_blanks(label_indices, labels, logits, preprocess_collapse_repeated)
    is_feasible, state_counts = counts <= ops.cast(lengths, INT64), 2 * counts + 1
    if not ignore_longer_outputs_than_inputs:
        ops.assert_(is_feasible | ops.eq(lengths, 0), "an example has more labels than steps.")

    def reverse_paths(x: Value) -> Value:
        x = ops.reverse_sequences(x, lengths, time_axis=0, batch_axis=1)
        return ops.reverse_sequences(x, state_counts, time_axis=2, batch_axis=1)

    classes = ops.broadcast_to(states, (logits.shape[0], *states.shape))
    scores = ops.gather_elements(ops.log_softmax(logits, axis=2), classes, axis=2)
    scores = ops.select(
        ops.iota(states.shape[1]) < ops.expand_dims(state_counts, 1), scores, -math.inf
    )
    backward = ops.reverse_sequences(states, state_counts, time_axis=1, batch_axis=0)
    beta = reverse_paths(
        _compute_forward_variables(reverse_paths(scores), backward, blank, ctc_merge_repeated)
    )
    path_scores = (
        _compute_forward_variables(scores, states, blank, ctc_merge_repeated) + scores + beta
    )
    total = ops.log_sum_exp(ops.item(path_scores, 0, 0), 1, keepdims=True)
    posteriors = ops.select(total > -math.inf, ops.exp(path_scores - total), 0)
    gradient = ops.scatter_elements(
        ops.softmax(logits, axis=2), classes, -posteriors, axis=2, combine="add"
    )
    return (
        ops.select(is_feasible & (lengths > 0), -ops.squeeze(total, 1), 0),
        ops.select(ops.expand_dims(step_mask & is_feasible, 2), gradient, 0),
    )
