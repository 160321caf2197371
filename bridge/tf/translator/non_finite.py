"""NaN and infinity in operands, where TensorFlow's kernels do not simply propagate them."""

import math
from collections.abc import Sequence

from bridge.common import ops
from bridge.common.ir import dtypes
from bridge.common.ir.graph import Value
from bridge.common.ir.modes import ArgReduceKind


def replace_nan(x: Value, kind: ArgReduceKind) -> Value:
    """Limit `x` to the finite value that a "max" or "min" kernel starts from.

    Such a kernel updates on a strict comparison, so neither NaN nor an infinity on the losing side
    replaces that value. The result has no NaN, so a back end's own treatment of NaN is irrelevant.
    """
    if not dtypes.is_float(x.dtype):
        return x
    largest = float(dtypes.get_numeric_info(x.dtype).max)
    if kind == "max":
        return ops.select(x > -largest, x, -largest)
    return ops.select(x < largest, x, largest)


def assume_no_nan(x: Value, operation: str) -> Value:
    """Reject NaN at run time, for a kernel whose result then depends on its evaluation order."""
    if can_be_non_finite(x):
        ops.assume(ops.eq(x, x), _format_message(operation, "NaN"))
    return x


def assume_finite(x: Value, operation: str) -> Value:
    """As `assume_no_nan`, and also reject infinities."""
    if can_be_non_finite(x):
        ops.assume(ops.abs_(x) < math.inf, _format_message(operation, "NaN or infinity"))
    return x


# Operators whose decomposition spreads non-finite values differently from TensorFlow's kernel, each
# with its check and the indices of the operands to check.
_OPERAND_CHECKS = {
    **dict.fromkeys(("Betainc", "LinSpace", "Polygamma", "Zeta"), (assume_finite, (0, 1))),
    **dict.fromkeys(("BatchCholesky", "Cholesky", "Igamma", "Igammac"), (assume_finite, (0,))),
    **dict.fromkeys(("ResizeBilinearGrad", "ResizeNearestNeighborGrad"), (assume_finite, (0,))),
    **dict.fromkeys(("CTCLoss", "CTCLossV2", "CumulativeLogsumexp", "Mfcc"), (assume_no_nan, (0,))),
    **dict.fromkeys(("SeluGrad", "SparseReduceMax"), (assume_no_nan, (1,))),
    "ClipByValue": (assume_no_nan, (1, 2)),
}


def check_operands(op_type: str, operands: Sequence[Value]) -> None:
    """Emit the assumptions that `_OPERAND_CHECKS` lists for `op_type`."""
    if op_type in _OPERAND_CHECKS:
        check, indices = _OPERAND_CHECKS[op_type]
        for index, operand in enumerate(operands):
            if index in indices:
                check(operand, op_type)


def can_be_non_finite(x: Value) -> bool:
    """False for integers, and for integers that are cast to a float type that holds them."""
    if not dtypes.is_float(x.dtype):
        return False
    if x.node is None or not isinstance(x.node.op, ops.Cast):
        return True
    source_dtype = x.node.operands[0].dtype
    return dtypes.is_float(source_dtype) or x.dtype.itemsize <= min(source_dtype.itemsize, 2)


def _format_message(operation: str, values: str) -> str:
    return (
        f"the input of {operation} contains {values}, for which the result of TensorFlow's kernel "
        "is not reproduced. Check the inputs."
    )
