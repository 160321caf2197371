"""Stateful random operators. Without a seed, only their distribution is defined."""

import math

from bridge.common import dims, ops
from bridge.common.ir import dtypes
from bridge.common.ir.dtypes import FLOAT32, FLOAT64, INT64, DType, round_to_float32
from bridge.common.ir.graph import Value
from bridge.tf.ops.attributes import expect_rank
from bridge.tf.ops.reductions import count_below
from bridge.tf.ops.stateless_random import CANDIDATES, select_truncated
from bridge.tf.registry import UnsupportedNodeError, converts, registry

registry.mark_unsupported(
    "StatelessMultinomial",
    hint="Its samples depend on the number of threads: select the logits as the output.",
)


def _reject_seed(seed: int, seed2: int) -> None:
    if seed or seed2:
        raise UnsupportedNodeError(
            f"With seed={seed} and seed2={seed2} the operator continues one fixed sequence "
            "across calls, "
            "and state between calls is not supported. Export without tf.random.set_seed and "
            "seed=, or use a tf.random.stateless_* function."
        )


@converts("RandomUniform")
def convert_random_uniform(shape: Value, *, dtype: DType, seed: int = 0, seed2: int = 0) -> Value:
    _reject_seed(seed, seed2)
    return ops.random("uniform", ops.sizes_of(shape), dtype)


@converts("RandomStandardNormal")
def convert_random_standard_normal(
    shape: Value, *, dtype: DType, seed: int = 0, seed2: int = 0
) -> Value:
    _reject_seed(seed, seed2)
    return ops.random("normal", ops.sizes_of(shape), dtype)


@converts("TruncatedNormal")
def convert_truncated_normal(shape: Value, *, dtype: DType, seed: int = 0, seed2: int = 0) -> Value:
    _reject_seed(seed, seed2)
    candidates = ops.random(
        "normal", (*ops.sizes_of(shape), CANDIDATES), dtypes.get_compute_dtype(dtype)
    )
    return ops.cast(ops.squeeze(select_truncated(candidates, 1), -1), dtype)


@converts("RandomUniformInt")
def convert_random_uniform_int(
    shape: Value, low: Value, high: Value, *, Tout: DType, seed: int = 0, seed2: int = 0
) -> Value:
    _reject_seed(seed, seed2)
    ops.assert_(low < high, "the range of random integers is empty.")
    width = ops.cast(high, FLOAT64) - ops.cast(low, FLOAT64)
    offsets = ops.cast(ops.random("uniform", ops.sizes_of(shape), FLOAT64) * width, INT64)
    return ops.minimum(ops.cast(offsets + ops.cast(low, INT64), Tout), high - 1)


@converts("RandomShuffle")
def convert_random_shuffle(x: Value, *, seed: int = 0, seed2: int = 0) -> Value:
    _reject_seed(seed, seed2)
    return ops.gather(x, ops.argsort(ops.random("uniform", x.shape[:1], FLOAT64))) if x.rank else x


@converts("Multinomial")
def convert_multinomial(
    logits: Value, count: Value, *, seed: int = 0, seed2: int = 0, output_dtype: DType = INT64
) -> Value:
    """A class whose logit is not finite is never drawn."""
    _reject_seed(seed, seed2)
    logits = ops.cast(expect_rank(logits, 2), FLOAT64)
    logits = ops.select(ops.is_finite(logits), logits, -math.inf)
    totals = ops.cumulative(ops.softmax(logits, axis=1), "sum", 1)
    draws = ops.random("uniform", (logits.shape[0], ops.size_of(count)), FLOAT64)
    draws *= ops.slice_axis(totals, 1, -1)
    return ops.cast(count_below(totals, draws, inclusive=True), output_dtype)


_CROP_OUTPUTS = ("begin", "size", "bboxes")
_ASPECTS, _AREAS = (0.75, round_to_float32(1.33)), (round_to_float32(0.05), 1.0)


@converts("SampleDistortedBoundingBoxV2", outputs=_CROP_OUTPUTS)
def convert_sample_distorted_bounding_box_v2(
    image_size: Value,
    boxes: Value,
    min_object_covered: Value,
    *,
    seed: int = 0,
    seed2: int = 0,
    aspect_ratio_range: tuple[float, ...] = _ASPECTS,
    area_range: tuple[float, ...] = _AREAS,
    max_attempts: int = 100,
    use_image_if_no_bounding_boxes: bool = False,
) -> tuple[Value, ...]:
    """The first random crop that covers enough of a box, or else the entire image."""
    _reject_seed(seed, seed2)
    image_dims = ops.cast(ops.narrow(image_size, 0, 0, 2), FLOAT32)
    boxes = ops.reshape(boxes, (boxes.size // 4, 4))
    if use_image_if_no_bounding_boxes:
        missing = dims.indicator_le(boxes.shape[0], 0)
        boxes = ops.concat(
            [boxes, ops.broadcast_to(ops.constant([0, 0, 1, 1], FLOAT32), (missing, 4))], 0
        )
    ops.require(1, "<=", boxes.shape[0], "a random crop needs a box to cover")
    starts, extents, is_valid = _sample_crops(
        image_dims, aspect_ratio_range, area_range, max_attempts
    )
    low, high = (ops.trunc(corner * image_dims) for corner in ops.split(boxes, 1, 2))
    start, end = ops.expand_dims(starts, 1), ops.expand_dims(starts + extents, 1)
    intersection = ops.reduce(
        ops.maximum(ops.minimum(end, high) - ops.maximum(start, low), 0), "prod", 2
    )
    areas = ops.reduce(high - low, "prod", 1)
    is_valid &= ops.reduce((areas >= 1) & (intersection / areas >= min_object_covered), "any", 1)
    first = ops.arg_reduce(ops.pad(is_valid, [(0, 1)], True), "max", 0)
    start = ops.gather(ops.pad(starts, [(0, 1), (0, 0)]), first)
    extent = ops.gather(ops.concat([extents, ops.expand_dims(image_dims, 0)], 0), first)
    return (
        ops.cast(ops.pad(start, [(0, 1)]), image_size.dtype),
        ops.cast(ops.pad(extent, [(0, 1)], -1), image_size.dtype),
        ops.reshape(ops.stack([start, start + extent]) / image_dims, (1, 1, 4)),
    )


def _sample_crops(
    image_dims: Value, aspects: tuple[float, ...], areas: tuple[float, ...], count: int
) -> tuple[Value, Value, Value]:
    """Return [count, 2] offsets and extents, and whether each fits the image and `areas`."""
    height, width = ops.unstack(image_dims)
    min_area, max_area = (fraction * height * width for fraction in areas)
    aspect = aspects[0] + ops.random("uniform", (count,), FLOAT32) * (aspects[1] - aspects[0])
    height_limit = ops.minimum(ops.floor((width + 0.5 - 1e-4) / aspect), height)
    max_height = ops.minimum(ops.round_(ops.sqrt(max_area / aspect)), height_limit)
    min_height = ops.minimum(ops.round_(ops.sqrt(min_area / aspect)), max_height)
    rows = min_height + ops.floor(
        ops.random("uniform", (count,), FLOAT32) * (max_height - min_height + 1)
    )
    rows += ops.cast(rows * ops.round_(rows * aspect) < min_area, FLOAT32)
    rows -= ops.cast(rows * ops.round_(rows * aspect) > max_area, FLOAT32)
    extents = ops.stack([rows, ops.round_(rows * aspect)], 1)
    area = ops.reduce(extents, "prod", 1)
    is_valid = (
        (area >= min_area)
        & (area <= max_area)
        & ops.reduce((extents > 0) & (extents <= image_dims), "all", 1)
    )
    return (
        ops.floor(ops.random("uniform", (count, 2), FLOAT32) * (image_dims - extents)),
        extents,
        is_valid,
    )


@converts("SampleDistortedBoundingBox", outputs=_CROP_OUTPUTS)
def convert_sample_distorted_bounding_box(
    image_size: Value,
    boxes: Value,
    *,
    seed: int = 0,
    seed2: int = 0,
    min_object_covered: float = round_to_float32(0.1),
    aspect_ratio_range: tuple[float, ...] = _ASPECTS,
    area_range: tuple[float, ...] = _AREAS,
    max_attempts: int = 100,
    use_image_if_no_bounding_boxes: bool = False,
) -> tuple[Value, ...]:
    return convert_sample_distorted_bounding_box_v2(
        image_size,
        boxes,
        ops.scalar(min_object_covered, FLOAT32),
        seed=seed,
        seed2=seed2,
        aspect_ratio_range=aspect_ratio_range,
        area_range=area_range,
        max_attempts=max_attempts,
        use_image_if_no_bounding_boxes=use_image_if_no_bounding_boxes,
    )
