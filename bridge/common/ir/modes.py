"""The values that mode attributes of operations may take."""

from typing import Literal, TypeAliasType

from bridge.common.errors import ShapeError

type Distribution = Literal["uniform", "normal"]
type ReduceKind = Literal["sum", "prod", "min", "max", "all", "any"]
type ArgReduceKind = Literal["min", "max"]
type CumulativeKind = Literal["sum", "prod"]
type WindowKind = Literal["sum", "max"]
type PaddingMode = Literal["same_upper", "same_lower"]
type CopyPaddingMode = Literal["edge", "wrap", "reflect", "symmetric"]
type GatherIndexing = Literal["clamp", "strict", "wrap"]
type ScatterIndexing = Literal["drop", "strict", "wrap"]
type ScatterCombine = Literal["replace", "add", "mul", "min", "max"]
type Interpolation = Literal["nearest", "linear", "cubic"]
type NearestRounding = Literal["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"]
type ResizeGrid = Literal[
    "asymmetric",
    "align_corners",
    "tf_half_pixel_for_nn",
    "half_pixel",
    "pytorch_half_pixel",
    "half_pixel_symmetric",
]
type SamplePadding = Literal["zeros", "border", "reflection"]
type RoiPooling = Literal["avg", "max"]


def check_mode(parameter: str, value: object, mode_type: TypeAliasType) -> None:
    """Reject a `value` that is not one of the literals of `mode_type`."""
    choices = mode_type.__value__.__args__
    if value not in choices:
        raise ShapeError(f"{parameter}={value!r} is not one of {', '.join(map(repr, choices))}.")
