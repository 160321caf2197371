"""Conversions between dimensions and tensors, and data movement."""

from bridge.backends.onnx.emitter import OnnxEmitter, Result
from bridge.backends.onnx.lowering_table import MOVABLE, NUMBERS, STANDARD, lowers, lowers_to
from bridge.backends.onnx.records import Tensor
from bridge.common import dims, ops
from bridge.common.dims import Dim, DimExpr, Shape, is_proven_le, product
from bridge.common.ir.dtypes import INT64, DType
from bridge.common.ir.graph import Value
from bridge.common.ir.modes import CopyPaddingMode
from bridge.common.ir.types import TensorType

_END = 2**63 - 1
_PADDABLE = NUMBERS | {"int8", "uint8", "bool"}

lowers_to(ops.Transpose, "Transpose", MOVABLE)
lowers_to(ops.Concat, "Concat", MOVABLE)


@lowers(ops.MeasureDims)
@lowers(ops.DimsToTensor)
def lower_dims_to_tensor(
    emitter: OnnxEmitter, *, sizes: Shape, shape: Shape, dtype: DType
) -> Value:
    if not shape:
        return ops.cast(
            emitter.wrap_tensor(emitter.dimensions.emit_scalar(*sizes), TensorType(INT64, ())),
            dtype,
        )
    vector = emitter.wrap_tensor(emitter.emit_dims(sizes), TensorType(INT64, (len(sizes),)))
    return ops.cast(ops.reshape(vector, shape), dtype)


@lowers(ops.TensorToDims)
def lower_tensor_to_dims(emitter: OnnxEmitter, x: Value) -> Value:
    return x


@lowers(ops.Iota)
def lower_iota(emitter: OnnxEmitter, *, size: Dim, dtype: DType) -> Tensor:
    return emitter.emit("Range", *(ops.scalar(number, dtype) for number in (0, size, 1)))


@lowers(ops.Reshape, MOVABLE)
def lower_reshape(emitter: OnnxEmitter, x: Value, *, shape: Shape) -> Tensor:
    if (codes := _encode_static_shape(x.shape, shape)) is not None:
        return emitter.emit("Reshape", x, emitter.emit_dims(codes))
    if added := _find_extra_unit_axes(shape, x.shape):
        return emitter.emit("Unsqueeze", x, emitter.emit_dims(added))
    if dropped := _find_extra_unit_axes(x.shape, shape):
        return emitter.emit("Squeeze", x, emitter.emit_dims(dropped))
    for axis in range(x.rank + 1) if len(shape) == 2 else ():
        if shape == (product(x.shape[:axis]), product(x.shape[axis:])):
            return emitter.emit("Flatten", x, axis=axis)
    return emit_dynamic_reshape(emitter, x, emitter.emit_dims(shape))


def emit_dynamic_reshape(emitter: OnnxEmitter, x: Result, shape: Tensor) -> Tensor:
    """Reshape `x` to the run-time `shape`, in which 0 means an empty axis."""
    if emitter.opset >= 14:
        return emitter.emit("Reshape", x, shape, allowzero=1)
    note = "Opset 13 cannot reshape to a dimension of 0; for empty inputs, write opset 14."
    emitter.notes[note] = None
    return emitter.emit("Reshape", x, shape)


def _encode_static_shape(old_shape: Shape, new_shape: Shape) -> list[Dim] | None:
    """Encode `new_shape` as a constant in which 0 copies a dimension and -1 infers one.

    Return None if that needs two -1s, or if the inferred dimension may be 0 / 0.
    """
    copied = [
        isinstance(dim, DimExpr) and old_shape[a : a + 1] == (dim,)
        for a, dim in enumerate(new_shape)
    ]
    codes: list[Dim] = [
        0 if is_copied else -1 if isinstance(s, DimExpr) else s
        for is_copied, s in zip(copied, new_shape)
    ]
    if -1 not in codes:
        return codes
    others_nonempty = all(is_proven_le(1, dim) for dim, code in zip(new_shape, codes) if code != -1)
    return codes if codes.count(-1) == 1 and others_nonempty else None


def _find_extra_unit_axes(longer: Shape, shorter: Shape) -> list[int] | None:
    """Return the unit axes whose removal turns `longer` into `shorter`, or None."""
    extra: list[int] = []
    for axis, dim in enumerate(longer):
        if shorter[axis - len(extra) :][:1] != (dim,):
            if dim != 1:
                return None
            extra.append(axis)
    return extra if len(longer) - len(extra) == len(shorter) else None


@lowers(ops.BroadcastTo, STANDARD)
def lower_broadcast_to(emitter: OnnxEmitter, x: Value, *, shape: Shape) -> Tensor:
    aligned = (1,) * (len(shape) - x.rank) + x.shape
    return emitter.emit(
        "Expand", x, emitter.emit_dims(1 if a == b else b for a, b in zip(aligned, shape))
    )


@lowers(ops.tile, STANDARD - {"float16"})
def lower_tile(emitter: OnnxEmitter, x: Value, *, repeats: Shape) -> Result:
    return emitter.emit("Tile", x, emitter.emit_dims(repeats)) if repeats else x


@lowers(ops.Reverse, MOVABLE)
def lower_reverse(emitter: OnnxEmitter, x: Value, *, axes: tuple[int, ...]) -> Tensor:
    backward, before_start = (
        emitter.emit_dims([-1] * len(axes)),
        emitter.emit_dims([-_END] * len(axes)),
    )
    return emitter.emit("Slice", x, backward, before_start, emitter.emit_dims(axes), backward)


@lowers(ops.Slice, MOVABLE)
def lower_slice(
    emitter: OnnxEmitter, x: Value, *, starts: Shape, sizes: Shape, steps: Shape
) -> Tensor:
    axes = [axis for axis in range(x.rank) if sizes[axis] != x.shape[axis]]
    bounds = [
        _compute_slice_bounds(x.shape[axis], starts[axis], sizes[axis], steps[axis])
        for axis in axes
    ]
    operands = [*zip(*bounds), axes]
    if any(steps[axis] != 1 for axis in axes):
        operands.append([steps[axis] for axis in axes])
    return emitter.emit("Slice", x, *map(emitter.emit_dims, operands))


def _compute_slice_bounds(dim: Dim, start: Dim, count: Dim, step: Dim) -> tuple[Dim, Dim]:
    """Return a start and an end, static where ONNX's clamping or negative indices allow."""
    if not isinstance(dim, DimExpr) or count == 0:
        return start, start + count * step
    if isinstance(start, int) and count == dims.ceildiv(dims.maximum(dim - start, 0), step):
        return start, _END

    def make_end_relative(index: Dim) -> Dim:
        return index - dim if isinstance(index - dim, int) and index - dim < 0 else index

    end = start + count * step
    return make_end_relative(start), _END if is_proven_le(dim, end) else make_end_relative(end)


@lowers(ops.Pad, _PADDABLE)
def lower_pad(emitter: OnnxEmitter, x: Value, fill: Value, *, low: Shape, high: Shape) -> Tensor:
    return emitter.emit("Pad", x, emitter.emit_dims(low + high), fill)


@lowers(ops.pad_with_copies, _PADDABLE)
def lower_pad_with_copies(
    emitter: OnnxEmitter, x: Value, *, amounts: ops.Pairs, mode: CopyPaddingMode
) -> Tensor | None:
    # ONNX Runtime cannot wrap an empty tensor.
    can_wrap = emitter.opset >= 19 and is_proven_le(1, x.size)
    if mode == "symmetric" or (mode == "wrap" and not can_wrap):
        return None
    for dim, pair in zip(x.shape, amounts):
        for amount in pair:
            exceeds_axis = mode != "edge" and amount != 0 and is_proven_le(dim, amount)
            # Pad rejects a reflection longer than the axis, as it does in an ONNX source file.
            if mode == "reflect" and amount != 0 and emitter.framework != "onnx":
                exceeds_axis = not is_proven_le(amount + 1, dim)
            if exceeds_axis or not is_proven_le(0, amount):
                return None
    pads = [pair[end] for end in (0, 1) for pair in amounts]
    return emitter.emit("Pad", x, emitter.emit_dims(pads), mode=mode)
