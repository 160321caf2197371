"""Object detection operators."""

from bridge.backends.onnx.emitter import OnnxEmitter
from bridge.backends.onnx.empty_axes import is_never_empty
from bridge.backends.onnx.lowering_table import lowers
from bridge.backends.onnx.records import Tensor
from bridge.common import dims, ops
from bridge.common.dims import Dim
from bridge.common.ir.dtypes import INT64
from bridge.common.ir.graph import Value
from bridge.common.ir.modes import (
    RoiPooling,
)
from bridge.common.ops import Ints


@lowers(ops.NonMaxSuppression, frozenset({"float32"}))
def lower_non_max_suppression(
    emitter: OnnxEmitter, boxes: Value, scores: Value, *thresholds: Value, most: Dim
) -> Tensor:
    count = emitter.emit_dims([dims.maximum(most, 0)])
    threshold_vectors = (ops.expand_dims(threshold, 0) for threshold in thresholds)
    return emitter.emit("NonMaxSuppression", boxes, scores, count, *threshold_vectors)


@lowers(ops.roi_align, frozenset({"float32", "float64"}), since=16)
def lower_roi_align(
    emitter: OnnxEmitter,
    x: Value,
    boxes: Value,
    batch_indices: Value,
    *,
    shape: Ints,
    samples: int,
    half_pixel: bool,
    mode: RoiPooling,
) -> Tensor | None:
    if emitter.opset >= 22:  # ONNX Runtime has no kernel for that version
        return None
    if not is_never_empty(x.shape[2:]):  # RoiAlign would read outside the tensor
        left, right = dims.minimum(boxes.shape[0], 1), dims.minimum(*x.shape[2:])
        message = "a box cannot be sampled from an empty image"
        check = ops.AssertSize(left=left, relation="<=", right=right, message=message)
        emitter.checks.emit_assertion(check)
    return emitter.emit(
        "RoiAlign",
        x,
        ops.cast(boxes, x.dtype),
        ops.reshape(ops.cast(batch_indices, INT64), boxes.shape[:1]),
        coordinate_transformation_mode="half_pixel" if half_pixel else "output_half_pixel",
        mode=mode,
        output_height=shape[0],
        output_width=shape[1],
        sampling_ratio=samples,
    )
