"""Sliding windows over [batch, channels, *spatial] tensors: convolution and pooling.

`padding` is a (before, after) pair per spatial axis, or "same_upper" or "same_lower": just enough
for ceil(dim / stride) results, with any odd element at the end or at the start.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from bridge.common import dims
from bridge.common.dims import Dim, Shape
from bridge.common.errors import ShapeError
from bridge.common.ir import dtypes, modes
from bridge.common.ir.builder import emit
from bridge.common.ir.composite import composite
from bridge.common.ir.constraints import require, unify_dims, unify_shapes
from bridge.common.ir.dtypes import Array
from bridge.common.ir.graph import Value
from bridge.common.ir.modes import check_mode
from bridge.common.ir.op import Op
from bridge.common.ir.types import TensorType, format_shape
from bridge.common.ops.casting import cast
from bridge.common.ops.creation import iota
from bridge.common.ops.indexing import gather, scatter_nd
from bridge.common.ops.mathematics import widened
from bridge.common.ops.padding import dilate, pad
from bridge.common.ops.reductions import COMBINERS, identity_of, reduce
from bridge.common.ops.shaping import (
    along,
    as_shape,
    expand_dims,
    full,
    move_axis,
    reshape,
    reverse,
    swap_axes,
    transpose,
)

type Pairs = tuple[tuple[Dim, Dim], ...]
type Padding = modes.PaddingMode | Pairs
type Ints = tuple[int, ...]

_WINDOW_TOO_LARGE = "the input is smaller than the window"
_VIEW_BYTES = 1 << 12  # the cost of creating one view, in bytes copied
_MAX_IM2COL_ELEMENTS = 1 << 26  # up to this size, a convolution is one matrix product


def extents(window: Sequence[Dim], dilations: Ints) -> Shape:
    """The effective kernel size of a dilated `window` on each axis."""
    return tuple((dim - 1) * dilation + 1 for dim, dilation in zip(window, dilations, strict=True))


def explicit_padding(
    padding: Padding, spatial: Shape, window: Sequence[Dim], strides: Ints, dilations: Ints
) -> Pairs:
    if not isinstance(padding, str):
        return padding
    pairs = []
    for dim, extent, stride in zip(spatial, extents(window, dilations), strides):
        total = dims.maximum((dims.ceildiv(dim, stride) - 1) * stride + extent - dim, 0)
        smaller, larger = total // 2, total - total // 2
        pairs.append({"same_upper": (smaller, larger), "same_lower": (larger, smaller)}[padding])
    return tuple(pairs)


def require_window_fits(
    spatial: Shape, window: Sequence[Dim], dilations: Ints, padding: Padding
) -> None:
    """Reject an input with no complete window, for a source that has no empty result."""
    if not isinstance(padding, str):
        for dim, extent, pair in zip(spatial, extents(window, dilations), padding):
            require(extent, "<=", dim + sum(pair), _WINDOW_TOO_LARGE)


class Windowed(Op, abstract=True):
    strides: Ints
    dilations: Ints
    padding: Padding

    def infer_spatial_dims(self, spatial: Shape, window: Sequence[Dim]) -> Shape:
        counts = {len(window), len(self.strides), len(self.dilations), len(spatial)}
        if len(counts) > 1 or not spatial or 0 in window or min(self.strides + self.dilations) < 1:
            raise ShapeError(
                f"window={format_shape(window)}, strides={list(self.strides)} and "
                f"dilations={list(self.dilations)} must be positive and fit {len(spatial)} axes."
            )
        if isinstance(self.padding, str):
            check_mode("padding", self.padding, modes.PaddingMode)
            return tuple(map(dims.ceildiv, spatial, self.strides))
        result = []
        window_extents = extents(window, self.dilations)
        for dim, extent, stride, pair in zip(
            spatial, window_extents, self.strides, self.padding, strict=True
        ):
            require(0, "<=", dims.minimum(*pair), "padding must not be negative")
            # Up to one stride short of a window, the result is empty.
            require(extent - stride, "<=", dim + sum(pair), _WINDOW_TOO_LARGE)
            result.append((dim + sum(pair) - extent) // stride + 1)
        return tuple(result)

    def estimate_workspace_bytes(self, x: TensorType, window: Sequence[Dim]) -> int:
        """Count the padded input, and one view of it for each tap of the window."""
        spatial = x.shape[2:]
        pairs = explicit_padding(self.padding, spatial, window, self.strides, self.dilations)
        padded = dims.product(dim + sum(pair) for dim, pair in zip(spatial, pairs))
        view_size = dims.product((*window, *self.infer_spatial_dims(spatial, window)))
        elements = dims.product(x.shape[:2]) * (padded + view_size)
        return int(elements * x.dtype.itemsize + dims.product(window) * _VIEW_BYTES)

    def iter_views(self, x: Array, window: Sequence[int], fill: float) -> Iterator[Array]:
        """Yield the strided view of `x` for each tap of the window, in row-major order."""
        spatial = x.shape[2:]
        pairs = explicit_padding(self.padding, spatial, window, self.strides, self.dilations)
        if any(amount for pair in pairs for amount in pair):
            amounts = np.array([(0, 0), (0, 0), *pairs])
            x = np.pad(x, amounts, constant_values=np.array(fill, x.dtype))
        counts = self.infer_spatial_dims(spatial, window)
        for tap in np.ndindex(*window):
            axes = zip(tap, self.dilations, counts, self.strides)
            yield x[
                :,
                :,
                *(
                    slice(i * dilation, i * dilation + n * step, step)
                    for i, dilation, n, step in axes
                ),
            ]


def _normalize_attributes(rank: int, strides: Any, dilations: Any, padding: Any) -> dict[str, Any]:
    if not isinstance(padding, str):
        padding = tuple(map(as_shape, padding or [(0, 0)] * rank))
    ones = (1,) * rank
    return {
        "strides": as_shape(strides or ones),
        "dilations": as_shape(dilations or ones),
        "padding": padding,
    }


class Conv(Windowed):
    """Correlate with a [filters, channels / groups, *window] weight, and add a [filters] bias."""

    groups: int

    def infer(
        self, x: TensorType, weight: TensorType, bias: TensorType | None = None
    ) -> TensorType:
        mismatch = f"the weight {weight} in {self.groups} groups does not fit the input {x}"
        if (x.dtype, x.rank) != (weight.dtype, weight.rank) or x.rank < 3 or self.groups < 1:
            raise ShapeError(f"{mismatch}.")
        unify_dims(x.shape[1], weight.shape[1] * self.groups, mismatch)
        require(weight.shape[0] % self.groups, "==", 0, mismatch)
        if bias is not None:
            unify_shapes(bias.shape, weight.shape[:1], "the bias and the filters")
        spatial = self.infer_spatial_dims(x.shape[2:], weight.shape[2:])
        return TensorType(x.dtype, (x.shape[0], weight.shape[0], *spatial))

    def get_workspace_bytes(
        self, x: TensorType, weight: TensorType, bias: TensorType | None = None
    ) -> int:
        return self.estimate_workspace_bytes(x, weight.shape[2:])

    def evaluate(self, x: Array, weight: Array, bias: Array | None = None) -> Any:
        compute_dtype, window = dtypes.get_compute_dtype(x.dtype), weight.shape[2:]
        batch, groups, (filters, depth) = len(x), self.groups, weight.shape[:2]
        spatial = tuple(map(int, self.infer_spatial_dims(x.shape[2:], window)))
        window_size, output_size = int(dims.product(window)), int(dims.product(spatial))
        kernels = weight.astype(compute_dtype, copy=False).reshape(
            groups, filters // groups, depth, window_size
        )
        views = self.iter_views(x.astype(compute_dtype, copy=False), window, 0)
        if x.size * window_size < _MAX_IM2COL_ELEMENTS:
            columns = np.stack(list(views), 2).reshape(
                batch, groups, depth * window_size, output_size
            )
            total = kernels.reshape(groups, filters // groups, depth * window_size) @ columns
        else:
            total = np.zeros((batch, groups, filters // groups, output_size), compute_dtype)
            for tap, view in enumerate(views):
                total += kernels[..., tap].copy() @ view.reshape(batch, groups, depth, output_size)
        total = total.reshape(batch, filters, *spatial)
        if bias is not None:
            total += bias.astype(compute_dtype).reshape(-1, *[1] * len(spatial))
        return total.astype(x.dtype, copy=False)


def conv(
    x: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    strides: Sequence[int] | None = None,
    dilations: Sequence[int] | None = None,
    padding: modes.PaddingMode | Sequence[Sequence[Dim]] | None = None,
    groups: int = 1,
) -> Value:
    op = Conv(**_normalize_attributes(x.rank - 2, strides, dilations, padding), groups=int(groups))
    return emit(op, x, weight) if bias is None else emit(op, x, weight, bias)


@composite
def conv_transpose(
    x: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    strides: Ints,
    dilations: Ints,
    crops: Pairs,
    groups: int = 1,
) -> Value:
    """The gradient of `conv`, with a [channels, filters / groups, *window] weight.

    Each axis of (dim - 1) * stride + extent results loses a (before, after) pair of `crops`;
    a negative crop adds results that hold only the bias.
    """
    channels, filters, *window = weight.shape
    require(channels % groups, "==", 0, f"{channels} channels do not form {groups} groups")
    grouped = reshape(weight, (groups, channels // groups, filters, *window))
    swapped = reshape(swap_axes(grouped, 1, 2), (groups * filters, -1, *window))
    amounts: list[tuple[Dim, Dim]] = [(0, 0), (0, 0)]
    window_extents = extents(window, dilations)
    for axis, (stride, extent, (before, after)) in enumerate(
        zip(strides, window_extents, crops, strict=True), 2
    ):
        x = dilate(x, axis, stride)
        amounts.append((extent - 1 - before, extent - stride - after))
    flipped = reverse(swapped, range(2, weight.rank))
    return conv(pad(x, amounts), flipped, bias, dilations=dilations, groups=groups)


class WindowReduce(Windowed):
    """The "sum" or "max" of each window. Padding does not contribute."""

    kind: modes.WindowKind
    window: Ints

    def infer(self, x: TensorType) -> TensorType:
        check_mode("kind", self.kind, modes.WindowKind)
        if min(self.window, default=0) < 1:
            raise ShapeError(f"window={list(self.window)} must be nonempty and positive.")
        return x.with_shape(x.shape[:2] + self.infer_spatial_dims(x.shape[2:], self.window))

    def get_workspace_bytes(self, x: TensorType) -> int:
        return self.estimate_workspace_bytes(x, self.window)

    def evaluate(self, x: Array) -> Any:
        upcast = x.astype(dtypes.get_compute_dtype(x.dtype), copy=False)
        views = self.iter_views(upcast, self.window, identity_of(self.kind, x.dtype))
        total = next(views).copy()
        for view in views:
            COMBINERS[self.kind](total, view, out=total)
        return total.astype(x.dtype, copy=False)


def window_reduce(
    x: Value,
    kind: modes.WindowKind,
    window: Sequence[int],
    *,
    strides: Sequence[int] | None = None,
    dilations: Sequence[int] | None = None,
    padding: modes.PaddingMode | Sequence[Sequence[Dim]] | None = None,
) -> Value:
    attributes = _normalize_attributes(x.rank - 2, strides, dilations, padding)
    return emit(WindowReduce(**attributes, kind=kind, window=tuple(map(int, window))), x)


def ceil_padding(window: Ints, strides: Ints, dilations: Ints, padding: Padding) -> Padding:
    """The padding of `ceil_mode`: a last, partial window, unless it starts in the end padding."""
    if isinstance(padding, str):
        return padding
    return tuple(
        (before, dims.maximum(dims.minimum(after + stride - 1, extent - 1), after))
        for extent, stride, (before, after) in zip(extents(window, dilations), strides, padding)
    )


@composite
def max_pool(
    x: Value,
    *,
    window: Ints,
    strides: Ints,
    dilations: Ints,
    padding: Padding,
    ceil_mode: bool = False,
) -> Value:
    """The maximum of each window."""
    if ceil_mode:
        padding = ceil_padding(window, strides, dilations, padding)
    return window_reduce(x, "max", window, strides=strides, dilations=dilations, padding=padding)


@composite
@widened
def average_pool(
    x: Value,
    *,
    window: Ints,
    strides: Ints,
    dilations: Ints,
    padding: Padding,
    count_padding: bool = False,
    ceil_mode: bool = False,
) -> Value:
    """The mean of each window. The extra padding of `ceil_mode` is never counted."""
    spatial = x.shape[2:]
    total_padding = ceil_padding(window, strides, dilations, padding) if ceil_mode else padding
    total = window_reduce(
        x, "sum", window, strides=strides, dilations=dilations, padding=total_padding
    )
    pairs = explicit_padding(padding, spatial, window, strides, dilations)
    if total_padding == padding and (count_padding or all(pair == (0, 0) for pair in pairs)):
        return total / dims.product(window)
    for axis, (dim, (before, after)) in enumerate(zip(spatial, pairs)):
        starts = expand_dims(iota(total.shape[2 + axis]) * strides[axis], 1)
        indices = starts + (iota(window[axis]) * dilations[axis] - before)
        first, end = (-before, dim + after) if count_padding else (0, dim)
        count = reduce(cast((indices >= first) & (indices < end), x.dtype), "sum", 1)
        total = total / along(count, 2 + axis, x.rank)
    return total


def patches(
    x: Value, window: Ints, *, strides: Ints, dilations: Ints, padding: Padding, fill: float = 0
) -> Value:
    """The elements of each window (im2col), as [batch, channels, *output, *window]."""
    spatial = x.shape[2:]
    op = WindowReduce(
        **_normalize_attributes(len(spatial), strides, dilations, padding),
        kind="sum",
        window=window,
    )
    counts = op.infer_spatial_dims(spatial, window)
    pairs = explicit_padding(op.padding, spatial, window, strides, dilations)
    x = pad(x, [(0, 0), (0, 0), *pairs], fill)
    for axis in reversed(range(len(spatial))):
        starts = expand_dims(iota(counts[axis]) * strides[axis], 1)
        x = gather(x, starts + iota(window[axis]) * dilations[axis], 2 + axis)
    return transpose(x, [0, 1, *range(2, x.rank, 2), *range(3, x.rank, 2)])


def add_patches(
    columns: Value,
    spatial: Shape,
    window: Ints,
    *,
    strides: Ints,
    dilations: Ints,
    padding: Padding,
) -> Value:
    """Sum [batch, channels * window size, windows] into the elements that `patches` reads."""
    area, window_size = dims.product(spatial), dims.product(window)
    flat_indices = reshape(iota(area), (1, 1, *spatial))
    indices = patches(
        flat_indices, window, strides=strides, dilations=dilations, padding=padding, fill=-1
    )
    batch, channels, count = columns.shape[0], columns.shape[1] // window_size, columns.shape[2]
    updates = transpose(reshape(columns, (batch, channels, window_size, count)), (3, 2, 0, 1))
    empty = full((area, batch, channels), 0, columns.dtype)
    image = scatter_nd(empty, reshape(indices, (count, window_size, 1)), updates, combine="add")
    return reshape(move_axis(image, 0, 2), (batch, channels, *spatial))
