"""Operators on variable-length sequences. Of axes 0 and 1, `axis` is time and the other batch."""

from bridge.common import ops
from bridge.common.errors import ShapeError
from bridge.common.ir.graph import Value
from bridge.mxnet.ops.conventions import as_indices, make_scalar
from bridge.mxnet.ops.undefined_behavior import assume_in_range
from bridge.mxnet.ops.validation import require_rank
from bridge.mxnet.registry import converts


def resolve_lengths(
    x: Value, lengths: Value | None, *, is_used: bool, axis: int = 0
) -> Value | None:
    """Return `lengths` as integers, or None unless `is_used`."""
    if axis not in (0, 1) or x.rank < 2:
        raise ShapeError(f"axis={axis} must be 0 or 1, and {x} must have time and batch axes.")
    if not is_used:
        return None
    if lengths is None:
        raise ShapeError("use_sequence_length=True needs a lengths input; export the model again.")
    batch = (x.shape[1 - axis],)
    ops.unify_shapes(require_rank(lengths, 1).shape, batch, "the lengths and the batch")
    return ops.reshape(as_indices(lengths), batch)


@converts("SequenceMask", "_npx_sequence_mask")
def convert_sequence_mask(
    x: Value,
    lengths: Value | None = None,
    *,
    use_sequence_length: bool = False,
    value: float = 0,
    axis: int = 0,
) -> Value:
    ends = resolve_lengths(x, lengths, is_used=use_sequence_length, axis=axis)
    if ends is None:
        return x
    steps = ops.along(ops.iota(x.shape[axis], ends.dtype), axis, x.rank)
    return ops.select(steps < ops.along(ends, 1 - axis, x.rank), x, make_scalar(value, x.dtype))


@converts("SequenceLast")
def convert_sequence_last(
    x: Value, lengths: Value | None = None, *, use_sequence_length: bool = False, axis: int = 0
) -> Value:
    ends = resolve_lengths(x, lengths, is_used=use_sequence_length, axis=axis)
    if ends is None:
        return ops.item(x, axis, -1)
    coordinates = [assume_in_range(ends - 1, x.shape[axis]), ops.iota(ends.shape[0], ends.dtype)]
    return ops.gather_nd(x, ops.stack(coordinates[::-1] if axis else coordinates, 1))


@converts("SequenceReverse")
def convert_sequence_reverse(
    x: Value, lengths: Value | None = None, *, use_sequence_length: bool = False, axis: int = 0
) -> Value:
    if axis:
        raise ShapeError(f"axis={axis}, but MXNet reverses sequences only along axis 0.")
    ends = resolve_lengths(x, lengths, is_used=use_sequence_length)
    if ends is None:
        return ops.reverse(x, 0)
    return ops.reverse_sequences(x, ends, time_axis=0, batch_axis=1)
