"""Operand checks and the attributes that many operators share: data format, strides, padding."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from bridge.common import dims, ops
from bridge.common.dims import Dim, Shape
from bridge.common.errors import BridgeError, ShapeError
from bridge.common.frontend.registry import parse_choice
from bridge.common.ir.graph import Value

type Ints = tuple[int, ...]


def expect_rank(x: Value, rank: int, description: str = "the input") -> Value:
    if x.rank != rank:
        raise ShapeError(f"{description} must have rank {rank}, but is {x}.")
    return x


def replace_negative(dim: Dim, default: Dim) -> Dim:
    """Return `dim`, or `default` if `dim` is negative."""
    return dims.where(dims.indicator_le(dim, -1), default, dim)


def read_shape(x: Value, description: str = "a dimension") -> Shape:
    """Read a small integer tensor as a shape. Its elements must not be negative."""
    shape = ops.sizes_of(x)
    for dim in shape:
        ops.require(0, "<=", dim, f"{description} must not be negative")
    return shape


def read_count(x: Value, description: str) -> Dim:
    """Read one non-negative integer as a dimension."""
    return read_shape(ops.reshape(x, ()), description)[0]


def read_dim_pairs(amounts: Value, description: str) -> list[tuple[Dim, Dim]]:
    """Read an [n, 2] tensor of non-negative paddings or crops as pairs."""
    if amounts.shape[1:] != (2,):
        raise ShapeError(f"{description} must have shape [n, 2], but got {amounts}.")
    flat = read_shape(amounts, description)
    return list(zip(flat[::2], flat[1::2]))


_IS_CHANNELS_LAST = {
    **dict.fromkeys(("NHWC", "NDHWC", "CHANNELS_LAST"), True),
    **dict.fromkeys(("NCHW", "NCDHW", "CHANNELS_FIRST"), False),
}


class Layout(NamedTuple):
    """A `data_format` (NHWC or NCHW), with conversions to and from the IR's NCHW order."""

    channels_last: bool

    @classmethod
    def from_data_format(cls, data_format: str) -> Layout:
        return cls(parse_choice("data_format", data_format, _IS_CHANNELS_LAST))

    def to_nchw(self, x: Value) -> Value:
        return ops.transpose(x, (0, x.rank - 1, *range(1, x.rank - 1))) if self.channels_last else x

    def from_nchw(self, x: Value) -> Value:
        return ops.transpose(x, (0, *range(2, x.rank), 1)) if self.channels_last else x

    def reorder[T](self, items: Sequence[T]) -> tuple[T, ...]:
        """Reorder per-axis `items` to NCHW."""
        return (items[0], items[-1], *items[1:-1]) if self.channels_last else tuple(items)

    def get_spatial(self, attribute: str, values: Ints) -> Ints:
        """Return the spatial entries of a strides, ksize or dilations attribute."""
        ordered = self.reorder(values)
        if ordered[:2] != (1, 1):
            raise BridgeError(
                f"{attribute} is {list(values)}, but must be 1 on the batch and channel axes. "
                "Check that the model runs in TensorFlow on a CPU."
            )
        return ordered[2:]

    def get_padding(self, mode: str, rank: int, explicit: Ints = ()) -> ops.Padding:
        """Return the padding of the spatial axes of a tensor of rank `rank`."""
        if mode != "EXPLICIT":
            same = parse_choice("padding", mode, {"SAME": True, "VALID": False})
            return "same_upper" if same else ((0, 0),) * (rank - 2)
        pairs = self.reorder(list(zip(explicit[::2], explicit[1::2])))
        if len(explicit) != 2 * rank or pairs[:2] != ((0, 0), (0, 0)):
            raise ShapeError(
                f"explicit_paddings={list(explicit)} must pad only the {rank - 2} spatial axes."
            )
        return pairs[2:]

    def get_window_attributes(
        self, rank: int, strides: Ints, padding: str, *, rates: Ints = (), explicit: Ints = ()
    ) -> dict[str, Any]:
        """Return strides, dilations and padding as keywords for the IR's windowed operations."""
        return {
            "strides": self.get_spatial("strides", strides),
            "dilations": self.get_spatial("rates", rates or (1,) * rank),
            "padding": self.get_padding(padding, rank, explicit),
        }


NHWC = Layout(True)


def get_empty_result_padding(
    spatial: Shape, window: Sequence[Dim], *, strides: Ints, dilations: Ints, padding: ops.Padding
) -> Shape:
    """Return how far to extend each axis so that an empty result in TensorFlow is empty in the IR.

    TensorFlow rounds (dim - window + stride) / stride toward zero, so it accepts an input that is
    less than two strides short of the window. The IR accepts one stride.
    """
    if isinstance(padding, str):
        return (0,) * len(spatial)
    amounts: list[Dim] = []
    for dim, effective_size, stride, pair in zip(
        spatial, ops.extents(window, dilations), strides, padding
    ):
        min_dim = effective_size - stride - sum(pair)
        ops.require(min_dim - stride + 1, "<=", dim, "the input is smaller than the window")
        amounts.append(dims.maximum(dim, min_dim) - dim if stride > 1 else 0)
    return tuple(amounts)


def pad_for_empty_result(x: Value, window: Sequence[Dim], **sliding: Any) -> Value:
    """Extend NCHW `x` by `get_empty_result_padding`. No window reads the new elements."""
    amounts = get_empty_result_padding(x.shape[2:], window, **sliding)
    if all(amount == 0 for amount in amounts):
        return x
    return ops.pad(x, [(0, 0), (0, 0), *((0, amount) for amount in amounts)])
