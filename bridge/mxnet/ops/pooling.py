"""Pooling."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Literal

from bridge.common import ops
from bridge.common.dims import Dim, product
from bridge.common.errors import BridgeError
from bridge.common.ir import dtypes
from bridge.common.ir.graph import Value
from bridge.common.ir.modes import WindowKind
from bridge.mxnet.ops.undefined_behavior import replace_nan_with_lowest
from bridge.mxnet.ops.validation import require_rank
from bridge.mxnet.ops.windows import Layout, apply_channels_first, expand_to_kernel
from bridge.mxnet.reader.attributes import Ints
from bridge.mxnet.registry import converts

type PoolKind = Literal["max", "avg", "sum"]


class _Windows:
    """Pooling window geometry. Windows may extend past the padding by `overhang`."""

    def __init__(self, x: Value, kernel: Ints, stride: Ints, pad: Ints, convention: str) -> None:
        self.spatial = require_rank(x, len(kernel) + 2).shape[2:]
        self.kernel, self.strides = kernel, expand_to_kernel("stride", stride, kernel, 1)
        self.pads = expand_to_kernel("pad", pad if any(pad) else (), kernel, 0)
        self.ceil_mode = convention == "full" and max(self.strides) > 1
        self.overhang: Sequence[Dim] = [(step - 1) * self.ceil_mode for step in self.strides]
        if convention == "same":  # a window starts at each multiple of the stride
            self.overhang = [extent - 1 for extent in kernel]
        padding = tuple(zip(self.pads, self.pads))
        ops.require_window_fits(self.spatial, kernel, (1,) * len(kernel), padding)
        # Standard pooling, which every target has, never starts a window in the padding.
        axes = zip(self.pads, self.overhang, kernel)
        self.is_standard = convention != "same" and all(p + extra < k for p, extra, k in axes)

    def apply_pool(self, x: Value, kind: PoolKind, count_padding: bool) -> Value:
        if self.is_standard and kind != "sum":
            pool = (
                ops.max_pool
                if kind == "max"
                else partial(ops.average_pool, count_padding=count_padding)
            )
            return pool(
                x,
                window=self.kernel,
                strides=self.strides,
                dilations=(1,) * len(self.kernel),
                padding=tuple(zip(self.pads, self.pads)),
                ceil_mode=self.ceil_mode,
            )
        if kind == "max":
            return self.reduce(x, "max", dtypes.get_numeric_info(x.dtype).min)
        total = self.reduce(x, "sum", 0)
        if kind == "sum":
            return total
        element_count = self.reduce(
            ops.full((1, 1, *self.spatial), 1, x.dtype), "sum", count_padding
        )
        return total / ops.maximum(element_count, 1)

    def reduce(self, x: Value, kind: WindowKind, fill: float) -> Value:
        """`fill` is the value of the padding. The overhang never contributes."""
        x = ops.pad(x, [(0, 0), (0, 0), *zip(self.pads, self.pads)], fill)
        overhang_padding = [(0, 0), (0, 0), *((0, extra) for extra in self.overhang)]
        x = ops.pad(
            x, overhang_padding, dtypes.get_numeric_info(x.dtype).min if kind == "max" else 0
        )
        return ops.window_reduce(x, kind, self.kernel, strides=self.strides)


def _apply_global_pool(x: Value, kind: PoolKind) -> Value:
    axes = range(2, require_rank(x, 3, 4, 5).rank)
    return ops.mean(x, axes, True) if kind == "avg" else ops.reduce(x, kind, axes, True)


@converts("Pooling", "_npx_pooling")
def convert_pooling(
    x: Value,
    *,
    kernel: Ints = (),
    pool_type: Literal["max", "avg", "sum", "lp"] = "max",
    global_pool: bool = False,
    pooling_convention: Literal["valid", "full", "same"] = "valid",
    stride: Ints = (),
    pad: Ints = (),
    p_value: int | None = None,
    count_include_pad: bool | None = None,
    layout: Layout = None,
) -> Value:
    def apply_pool(x: Value, kind: PoolKind) -> Value:
        x = replace_nan_with_lowest(x) if kind == "max" else x
        if global_pool:
            return _apply_global_pool(x, kind)
        windows = _Windows(x, kernel, stride, pad, pooling_convention)
        return windows.apply_pool(x, kind, count_include_pad is not False)

    def apply_lp_pool(x: Value) -> Value:
        """Unlike a norm, this preserves the sign of odd powers."""
        if p_value == 1:
            return apply_pool(x, "sum")
        if p_value == 2:
            return ops.sqrt(apply_pool(x * x, "sum"))
        if p_value != 3:
            raise BridgeError(f"p_value={p_value}, but MXNet supports only 1, 2 and 3.")
        total = apply_pool(x * x * x, "sum")
        return ops.sign(total) * ops.pow_(ops.abs_(total), 1 / 3)

    return apply_channels_first(
        layout, apply_lp_pool if pool_type == "lp" else partial(apply_pool, kind=pool_type), x
    )


@converts("Pooling_v1")
def convert_pooling_v1(
    x: Value,
    *,
    kernel: Ints = (),
    pool_type: PoolKind = "max",
    global_pool: bool = False,
    pooling_convention: Literal["valid", "full"] = "valid",
    stride: Ints = (),
    pad: Ints = (),
) -> Value:
    """Pads with zeros even for "max", and "avg" always divides by the full kernel size."""
    if global_pool:
        return _apply_global_pool(x, pool_type)
    windows = _Windows(x, kernel, stride, pad, pooling_convention)

    def apply_pool(x: Value) -> Value:
        if windows.is_standard and not any(pad) and (pool_type == "max" or not windows.ceil_mode):
            return windows.apply_pool(x, pool_type, count_padding=True)
        total = windows.reduce(x, "max" if pool_type == "max" else "sum", 0)
        return total / product(kernel) if pool_type == "avg" else total

    if pool_type != "max":
        return apply_pool(x)
    # The max pools of some runtimes lose NaN and -inf, so a second pool finds those windows.
    non_finite_flags = apply_pool(
        ops.cast(ops.is_nan(x), x.dtype) - ops.cast(ops.eq(x, -math.inf), x.dtype)
    )
    return ops.select(
        non_finite_flags > 0, math.nan, ops.select(non_finite_flags < 0, -math.inf, apply_pool(x))
    )
