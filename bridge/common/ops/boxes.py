"""Geometry of axis-aligned bounding boxes."""

from typing import NamedTuple

from bridge.common.ir.graph import Value
from bridge.common.ops.elementwise import maximum, minimum, select


class Boxes(NamedTuple):
    """One tensor for each edge, and one of areas. The tensors broadcast against each other."""

    left: Value
    top: Value
    right: Value
    bottom: Value
    area: Value


def box_iou(a: Boxes, b: Boxes, *, border: int = 0, zero_if_disjoint: bool = False) -> Value:
    """Intersection over union. Two empty boxes give NaN, or 0 with `zero_if_disjoint`.

    With `border=1` the coordinates are pixel indices, and both ends belong to the box.
    """
    width = minimum(a.right, b.right) - maximum(a.left, b.left)
    height = minimum(a.bottom, b.bottom) - maximum(a.top, b.top)
    if border:
        width, height = width + border, height + border
    intersection = maximum(width, 0) * maximum(height, 0)
    iou = intersection / (a.area + b.area - intersection)
    return select(intersection > 0, iou, 0) if zero_if_disjoint else iou
