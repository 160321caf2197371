"""Slicing, splitting and padding."""

from collections.abc import Sequence

from bridge.common import dims, ops
from bridge.common.dims import Dim, is_proven_le
from bridge.common.errors import ShapeError
from bridge.common.ir.dtypes import INT64
from bridge.common.ir.graph import Value
from bridge.common.ir.modes import CopyPaddingMode
from bridge.common.ir.types import normalize_axis
from bridge.onnx.ops.operands import Ints
from bridge.onnx.ops.validation import check_entry_count, check_part_count, normalize_distinct_axes
from bridge.onnx.registry import converts, parse_choice

_PAD_MODES: dict[str, CopyPaddingMode | None] = {
    "constant": None,
    "reflect": "reflect",
    "edge": "edge",
    "wrap": "wrap",
}


@converts("Split", takes_output_names=True)
def convert_split(
    output_names: Sequence[str],
    x: Value,
    lengths: Value | None = None,
    *,
    axis: int = 0,
    split: Ints = (),
    num_outputs: int | None = None,
) -> list[Value]:
    count = len(output_names)
    check_part_count(max(count, len(split), num_outputs or 0))
    parts: Sequence[Dim] = split
    if lengths:  # in opset 1 they have the dtype of the data
        parts = ops.sizes_of(ops.cast(lengths, INT64))
    elif num_outputs == count:
        total = x.shape[normalize_axis(axis, x.rank)]
        part_length = dims.ceildiv(total, count)
        parts = [*[part_length] * (count - 1), total - part_length * (count - 1)]
    if (len(parts) or num_outputs or count) != count:
        raise ShapeError(f"the node has {count} outputs, but {len(parts) or num_outputs} parts.")
    return ops.split(x, axis, parts or count)


@converts("Slice")
def convert_slice_1(x: Value, *, starts: Ints, ends: Ints, axes: Ints | None = None) -> Value:
    return _slice(x, starts, ends, axes, None)


@converts("Slice", since=10)
def convert_slice(
    x: Value, starts: Value, ends: Value, axes: Value | None = None, steps: Value | None = None
) -> Value:
    return _slice(
        x,
        ops.sizes_of(starts),
        ops.sizes_of(ends),
        ops.ints_of(axes, "the axes") if axes else None,
        ops.ints_of(steps, "the steps") if steps else None,
    )


def _slice(
    x: Value, starts: Sequence[Dim], ends: Sequence[Dim], axes: Ints | None, steps: Ints | None
) -> Value:
    selected_axes = normalize_distinct_axes(range(len(starts)) if axes is None else axes, x.rank)
    check_entry_count("starts", starts, len(selected_axes))
    check_entry_count("ends", ends, len(selected_axes))
    check_entry_count("steps", steps or ends, len(selected_axes))
    spans: dict[int, tuple[Dim | None, Dim | None, int]] = {}
    for axis, start, end, step in zip(
        selected_axes, starts, ends, steps or [1] * len(ends), strict=True
    ):
        if step < 0 and start != -1:  # unlike Python, clamp a start below -dim to index 0
            start = dims.maximum(start, -x.shape[axis])
        spans[axis] = start, end, step
    return ops.strided_slice(x, spans)


@converts("Pad")
def convert_pad_1(x: Value, *, paddings: Ints, mode: str = "constant", value: float = 0.0) -> Value:
    return _pad(x, paddings, range(x.rank), mode, value)


@converts("Pad", since=2)
def convert_pad_2(x: Value, *, pads: Ints, mode: str = "constant", value: float = 0.0) -> Value:
    return _pad(x, pads, range(x.rank), mode, value)


@converts("Pad", since=11)
def convert_pad(
    x: Value,
    pads: Value,
    fill: Value | None = None,
    axes: Value | None = None,
    *,
    mode: str = "constant",
) -> Value:
    selected_axes = ops.ints_of(axes, "the axes") if axes else range(x.rank)
    return _pad(x, ops.sizes_of(pads), selected_axes, mode, fill if fill and fill.size != 0 else 0)


def _pad(
    x: Value, pads: Sequence[Dim], axes: Sequence[int], mode: str, fill: float | Value
) -> Value:
    check_entry_count("pads", pads, 2 * len(axes))
    pairs = dict(zip(normalize_distinct_axes(axes, x.rank), zip(pads, pads[len(axes) :])))
    amounts = [pairs.get(axis, (0, 0)) for axis in range(x.rank)]
    if (copy_mode := parse_choice("mode", mode, _PAD_MODES)) is None:
        return ops.pad(x, amounts, fill)
    # Crop first, so that the padding copies only elements that remain.
    x = ops.pad(x, [[dims.minimum(amount, 0) for amount in pair] for pair in amounts])
    added = tuple((dims.maximum(a, 0), dims.maximum(b, 0)) for a, b in amounts)
    if mode == "reflect":
        for dim, pair in zip(x.shape, added):
            _require_single_reflection(dim, dims.maximum(*pair), x.shape)
    return ops.pad_with_copies(x, amounts=added, mode=copy_mode)


def _require_single_reflection(dim: Dim, amount: Dim, shape: Sequence[Dim]) -> None:
    """Reject at run time, as ONNX Runtime does. A static excess follows the specification."""
    if amount == 0 or is_proven_le(dim, amount) or is_proven_le(amount + 1, dim):
        return
    is_checked = dims.minimum(amount * dims.product(shape), 1)  # 0 for an empty input
    message = "reflection padding must be smaller than the dimension that it pads"
    ops.require((amount + 1) * is_checked, "<=", dim, message)


@converts("CenterCropPad")
def convert_center_crop_pad(x: Value, shape: Value, *, axes: Ints | None = None) -> Value:
    amounts: list[tuple[Dim, Dim]] = [(0, 0)] * x.rank
    selected_axes = normalize_distinct_axes(range(x.rank) if axes is None else axes, x.rank)
    target_dims = ops.sizes_of(shape)
    check_entry_count("shape", target_dims, len(selected_axes))
    for axis, target_dim in zip(selected_axes, target_dims):
        change = target_dim - x.shape[axis]
        before = dims.maximum(change, 0) // 2 - dims.maximum(-change, 0) // 2
        amounts[axis] = before, change - before
    return ops.pad(x, amounts)
