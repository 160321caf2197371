"""The transforms of `mx.sym.image`, on one HWC image or on an NHWC batch."""

from bridge.common import dims, ops
from bridge.common.dims import Dim
from bridge.common.errors import BridgeError
from bridge.common.ir import dtypes
from bridge.common.ir.dtypes import FLOAT32, FLOAT64, INT32, INT64, UINT8
from bridge.common.ir.graph import Value
from bridge.common.ir.modes import Interpolation
from bridge.mxnet.ops.validation import require_rank
from bridge.mxnet.reader.attributes import Floats, Ints
from bridge.mxnet.registry import converts

_NEAREST, _LINEAR, _CUBIC = range(3)  # OpenCV's codes


def _list_aliases(name: str) -> tuple[str, str]:
    return f"_image_{name}", f"_npx__image_{name}"


@converts(*_list_aliases("to_tensor"))
def convert_to_tensor(x: Value) -> Value:
    return ops.cast(ops.move_axis(require_rank(x, 3, 4), -1, -3), FLOAT32) / 255


@converts(*_list_aliases("normalize"))
def convert_normalize(
    x: Value, *, mean: Floats = (0.0, 0.0, 0.0, 0.0), std: Floats = (1.0, 1.0, 1.0, 1.0)
) -> Value:
    def make_channel_constant(numbers: Floats) -> Value:
        if len(numbers) == 1:
            return ops.scalar(numbers[0], FLOAT32)
        channels = ops.unify_dims(
            x.shape[-3], len(numbers), "mean and std need one item per channel"
        )
        return ops.reshape(ops.constant(numbers, FLOAT32), (channels, 1, 1))

    require_rank(x, 3, 4)
    dtype = x.dtype if x.dtype == FLOAT64 else FLOAT32
    offset, divisor = (ops.cast(make_channel_constant(numbers), dtype) for numbers in (mean, std))
    return ops.cast((ops.cast(x, dtype) - offset) / divisor, x.dtype)


@converts(*_list_aliases("crop"))
def convert_crop(image: Value, *, x: int, y: int, width: int, height: int) -> Value:
    return ops.narrow(ops.narrow(require_rank(image, 3, 4), -3, y, height), -2, x, width)


@converts(*_list_aliases("flip_left_right"))
def convert_flip_left_right(x: Value) -> Value:
    return ops.reverse(require_rank(x, 3), 1)


@converts(*_list_aliases("flip_top_bottom"))
def convert_flip_top_bottom(x: Value) -> Value:
    return ops.reverse(require_rank(x, 3), 0)


def _compute_output_size(height: Dim, width: Dim, size: Ints, keep_ratio: bool) -> tuple[Dim, Dim]:
    """A single `size` applies to both sides, or with `keep_ratio` to the shorter one."""
    if len(size) == 2:
        return size[1], size[0]
    (side,) = size
    if not keep_ratio:
        return side, side
    shorter = dims.minimum(height, width)
    return height * side // shorter, width * side // shorter


def _compute_scale(dim: Dim, count: Dim) -> Value:
    return 1 / (ops.scalar(count, FLOAT64) / dim)


def _resize_linear_uint8(x: Value, height: Dim, width: Dim) -> Value:
    """OpenCV's bilinear interpolation of uint8, which rounds in fixed point."""

    def gather_taps(x: Value, axis: int, count: Dim) -> list[tuple[Value, Value]]:
        dim = x.shape[axis]
        coordinates = ops.cast(
            (ops.iota(count, FLOAT64) + 0.5) * _compute_scale(dim, count) - 0.5, FLOAT32
        )
        coordinates = ops.clamp(coordinates, 0, dim - 1) if axis == -2 else coordinates
        below = ops.floor(coordinates)
        index, fraction = ops.cast(below, INT64), ops.along(coordinates - below, axis, x.rank)
        return [
            (ops.gather(x, index + step, axis), ops.cast(ops.round_(weight * 2048), INT32))
            for step, weight in enumerate((1 - fraction, fraction))
        ]

    left, right = (pixels * weight for pixels, weight in gather_taps(ops.cast(x, INT32), -2, width))
    rows = gather_taps((left + right) / 16, -3, height)
    upper, lower = (pixels * weight / 65536 for pixels, weight in rows)
    return ops.cast((upper + lower + 2) / 4, UINT8)


@converts(*_list_aliases("resize"))
def convert_resize(
    x: Value, *, size: Ints = (), keep_ratio: bool = False, interp: int = 1
) -> Value:
    *batch, rows, columns, channels = require_rank(x, 3, 4).shape
    height, width = _compute_output_size(rows, columns, size, keep_ratio)
    if interp == _NEAREST:
        for axis, count in ((-3, height), (-2, width)):
            coordinates = ops.iota(count, FLOAT64) * _compute_scale(x.shape[axis], count)
            x = ops.gather(x, ops.cast(coordinates, INT64), axis)
        return x
    if interp == _LINEAR and x.dtype == UINT8:
        return _resize_linear_uint8(x, height, width)
    if interp not in (_LINEAR, _CUBIC) or not dtypes.is_float(x.dtype):
        raise BridgeError(
            f"interp={interp} on {x.dtype} is not supported. Use 0, 1 (floats and uint8) or "
            "2 (floats), or resize the image beforehand and make this tensor an input (--input)."
        )
    mode: Interpolation = "linear" if interp == _LINEAR else "cubic"
    return ops.resize(x, shape=(*batch, height, width, channels), mode=mode)
