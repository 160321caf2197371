"""Layout and per-axis attributes of convolution and pooling windows."""

from collections.abc import Callable
from typing import Literal

from bridge.common import ops
from bridge.common.errors import ShapeError
from bridge.common.ir.graph import Value
from bridge.mxnet.reader.attributes import Ints

type Layout = Literal["NCW", "NCHW", "NCDHW", "NWC", "NHWC", "NDHWC"] | None


def expand_to_kernel(name: str, items: Ints, kernel: Ints, default: int) -> Ints:
    """Return attribute `name` with one item per kernel axis, `default` if it is empty."""
    if items and len(items) != len(kernel):
        raise ShapeError(f"{name}={items} must have one item for each axis of kernel={kernel}.")
    return items or (default,) * len(kernel)


def apply_channels_first(layout: Layout, function: Callable[..., Value], *tensors: Value) -> Value:
    """Apply a channels-first `function` to tensors in `layout`."""
    if layout is None or layout[1] == "C":
        return function(*tensors)
    return ops.move_axis(function(*(ops.move_axis(x, -1, 1) for x in tensors)), 1, -1)


def expand_to_2d(items: tuple[int, ...], default: int) -> tuple[int, ...]:
    """Return a (height, width) attribute, with `default` for both if it is empty."""
    if len(items) not in (0, 2):
        raise ShapeError(f"expected a height and a width, got {list(items)}.")
    return items or (default, default)
