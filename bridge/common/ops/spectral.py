"""The discrete Fourier transform. A complex number is a last axis of two floats."""

from typing import Any

import numpy as np

from bridge.common.errors import ShapeError
from bridge.common.ir.builder import emit
from bridge.common.ir.dtypes import Array, get_compute_dtype, is_float
from bridge.common.ir.graph import Value
from bridge.common.ir.op import Op
from bridge.common.ir.types import TensorType, normalize_axis


class Dft(Op):
    """The full transform along `axis`. The inverse divides by the length."""

    axis: int
    inverse: bool

    def infer(self, x: TensorType) -> TensorType:
        if x.shape[-1] != 2 or self.axis == x.rank - 1 or not is_float(x.dtype):
            raise ShapeError(f"{x} does not hold complex numbers along axis {self.axis}.")
        return x

    def evaluate(self, x: Array) -> Any:
        if not x.size:
            return x
        compute_dtype = get_compute_dtype(x.dtype)
        signal = np.ascontiguousarray(x, compute_dtype).view(
            np.result_type(compute_dtype, np.complex64)
        )
        spectrum = (np.fft.ifft if self.inverse else np.fft.fft)(signal, axis=self.axis)
        return np.ascontiguousarray(spectrum, signal.dtype).view(compute_dtype).astype(x.dtype)


def dft(x: Value, axis: int, *, inverse: bool = False) -> Value:
    return emit(Dft(axis=normalize_axis(axis, x.rank), inverse=bool(inverse)), x)
