"""The table of lowerings from IR operations to ONNX, and the dtypes that each supports."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from bridge.backends.op_table import OpTable
from bridge.backends.protocol import (
    Lowering,
)
from bridge.common.ir import dtypes
from bridge.common.ir.dtypes import DType
from bridge.common.ir.op import OpReference

type DTypeNames = frozenset[str]

# The dtypes of ONNX Runtime's kernels. It upcasts float16 to float32 where necessary.
UP_TO_FLOAT32 = frozenset({"float16", "float32"})
FLOATS = UP_TO_FLOAT32 | {"float64"}
INDICES = frozenset({"int32", "int64"})
NUMBERS = FLOATS | INDICES
ORDERED = NUMBERS | {"uint64"}  # no wider dtype preserves the order of uint64
INTEGERS = INDICES | {"int8", "int16", "uint8", "uint16", "uint32", "uint64"}
STANDARD = FLOATS | INTEGERS | {"bool"}
MOVABLE = STANDARD | {"bfloat16"}


class OnnxLowering(NamedTuple):
    function: Lowering
    supported_dtypes: DTypeNames | None
    since: int
    dtype_operand: int


LOWERINGS = OpTable[OnnxLowering]()


def lowers[F: Lowering](
    reference: OpReference,
    supported_dtypes: DTypeNames | None = None,
    *,
    since: int = 0,
    dtype_operand: int = 0,
) -> Callable[[F], F]:
    """Register `function(emitter, *operands, **attributes)` for opsets from `since` on.

    `function` returns each result as an ONNX tensor or as a new IR value, which is lowered in turn,
    or None to use the operation's decomposition. If the dtype of operand `dtype_operand` is not in
    `supported_dtypes`, the operation is upcast to one that is.
    """

    def register(function: F) -> F:
        LOWERINGS.add(reference, OnnxLowering(function, supported_dtypes, since, dtype_operand))
        return function

    return register


def lowers_to(
    reference: OpReference,
    op_type: str,
    supported_dtypes: DTypeNames | None = None,
    *,
    since: int = 0,
) -> None:
    """Register an operation whose operands and attributes are those of an ONNX operator."""
    lowers(reference, supported_dtypes, since=since)(
        lambda emitter, *operands, **attributes: emitter.emit(op_type, *operands, **attributes)
    )


@cache
def find_wider_dtype(dtype: DType, supported_dtypes: DTypeNames) -> DType | None:
    """Return the narrowest supported dtype that holds all values of `dtype`, or a uint64's bits."""
    if dtypes.is_float(dtype):
        candidates = [dtypes.FLOAT32] * (dtype.itemsize < 4)
    else:
        candidates = [dtypes.INT32] * (dtype.itemsize < 4) + [dtypes.INT64]
    return next(
        (
            candidate
            for candidate in candidates
            if dtypes.get_dtype_name(candidate) in supported_dtypes
        ),
        None,
    )
