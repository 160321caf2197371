"""The discrete Fourier transform."""

from bridge.backends.onnx.emitter import OnnxEmitter, Result
from bridge.backends.onnx.lowering_table import lowers
from bridge.common import ops
from bridge.common.dims import product
from bridge.common.ir.dtypes import FLOAT64, INT64
from bridge.common.ir.graph import Value
from bridge.common.ir.types import TensorType


@lowers(ops.Dft, frozenset({"float32", "float64"}), since=17)
def lower_dft(emitter: OnnxEmitter, x: Value, *, axis: int, inverse: bool) -> Result:
    length = x.shape[axis]
    if x.dtype != FLOAT64 and not (isinstance(length, int) and length.bit_count() == 1):
        # Unless the length is a power of 2, the float32 kernel has only 3 or 4 accurate digits.
        return ops.cast(ops.dft(ops.cast(x, FLOAT64), axis, inverse=inverse), x.dtype)
    if inverse and x.dtype == FLOAT64:  # ONNX Runtime would round 1 / length to float32
        return ops.reverse(ops.dft(ops.reverse(x, -1), axis), -1) / length
    transposed = ops.move_axis(x, axis, -2)
    signals = ops.reshape(transposed, (product(transposed.shape[:-2]), *transposed.shape[-2:]))
    if emitter.opset >= 20:
        spectra = emitter.emit("DFT", signals, None, ops.constant(1, INT64), inverse=inverse)
    else:
        spectra = emitter.emit("DFT", signals, axis=1, inverse=inverse)
    spectrum = ops.reshape(
        emitter.wrap_tensor(spectra, TensorType(x.dtype, signals.shape)), transposed.shape
    )
    return ops.move_axis(spectrum, -2, axis)
