"""Conversions between dtypes."""

import numpy as np

from bridge.common import dims
from bridge.common.errors import ShapeError
from bridge.common.ir import dtypes
from bridge.common.ir.builder import emit
from bridge.common.ir.dtypes import BOOL, INT32, INT64, Array, DType, is_float
from bridge.common.ir.graph import Value
from bridge.common.ir.op import Op
from bridge.common.ir.types import TensorType
from bridge.common.ops.constants import emit_dims, map_elements
from bridge.common.ops.float_dims import ExactOnFractions, cast_fraction, round_to_dims


class Cast(ExactOnFractions):
    """Convert each element to `dtype`.

    Float to integer truncates toward zero, and is unspecified out of range. Integers wrap around.
    Every nonzero element converts to true.
    """

    dtype: DType

    elementwise = True
    on_fractions = staticmethod(cast_fraction)

    def infer(self, x: TensorType) -> TensorType:
        if dtypes.is_complex(x.dtype) or dtypes.is_complex(self.dtype):
            raise ShapeError(
                f"cannot cast {x} to {self.dtype}; bitcast complex numbers to pairs of floats."
            )
        return TensorType(self.dtype, x.shape)

    def evaluate(self, x: Array) -> Array:
        if dtypes.is_narrow(x.dtype):  # not every pair of narrow types converts directly
            x = x.astype(np.float32 if is_float(x.dtype) else np.int32)
        if is_float(x.dtype) and self.dtype.kind in "iu" and self.dtype.itemsize < 4:
            x = x.astype(np.int64)
        return x.astype(self.dtype)

    def simplify(self, x: Value) -> Value | None:
        if x.dtype == self.dtype:
            return x
        if self.dtype not in (INT32, INT64):
            return None
        truncated = round_to_dims(x, "trunc")
        return emit_dims(truncated, tuple(map(int, x.shape)), self.dtype) if truncated else None

    def propagate(self, x: Array) -> Array | None:
        if self.dtype == BOOL:
            return map_elements(lambda dim: dims.minimum(dims.maximum(dim, -dim), 1), x)
        return x if self.dtype.kind in "if" and self.dtype.itemsize >= 4 else None


def cast(x: Value, dtype: DType) -> Value:
    return x if x.dtype == dtype else emit(Cast(dtype=dtype), x)


class Bitcast(Op):
    """Reinterpret the little-endian bytes as `dtype`.

    A narrower dtype adds a last axis, and a wider one removes it: complex64[n] is float32[n, 2].
    """

    dtype: DType

    def infer(self, x: TensorType) -> TensorType:
        input_bytes, output_bytes = x.dtype.itemsize, self.dtype.itemsize
        if input_bytes >= output_bytes:
            return TensorType(
                self.dtype, x.shape + (input_bytes // output_bytes,) * (input_bytes > output_bytes)
            )
        if x.shape[-1:] != (output_bytes // input_bytes,):
            raise ShapeError(f"the last axis of {x} does not hold one {self.dtype}.")
        return TensorType(self.dtype, x.shape[:-1])

    def evaluate(self, x: Array) -> Array:
        shape = tuple(map(int, self.infer(TensorType(x.dtype, x.shape)).shape))
        return np.ascontiguousarray(x).reshape(-1).view(self.dtype).reshape(shape)

    def simplify(self, x: Value) -> Value | None:
        if x.node and isinstance(x.node.op, Bitcast) and x.node.operands[0].dtype == self.dtype:
            return x.node.operands[0]
        return x if x.dtype == self.dtype else None


def bitcast(x: Value, dtype: DType) -> Value:
    return emit(Bitcast(dtype=dtype), x)
