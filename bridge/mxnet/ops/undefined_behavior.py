"""Operands that MXNet's kernels do not check: NaN in comparisons, and indices out of range."""

from bridge.common import ops
from bridge.common.dims import Dim
from bridge.common.ir import dtypes
from bridge.common.ir.graph import Value


def replace_nan_with_lowest(x: Value) -> Value:
    """Max pooling starts at the lowest finite value, and updates on a strict comparison."""
    if not dtypes.is_float(x.dtype):
        return x
    lowest = float(dtypes.get_numeric_info(x.dtype).min)
    return ops.select(x > lowest, x, lowest)


def assume_sortable(x: Value) -> Value:
    """NaN violates the ordering that `std::sort` needs, so it displaces other elements too."""
    if dtypes.is_float(x.dtype):
        ops.assume(ops.eq(x, x), "the input contains NaN, for which MXNet's sort has no order.")
    return x


def assume_in_range(indices: Value, limit: Dim | Value) -> Value:
    """Reject `indices` for which MXNet would access memory outside a tensor."""
    ops.assume(
        (indices >= 0) & (indices < limit),
        "an index is out of range, for which MXNet's result is undefined. Check the inputs.",
    )
    return indices
