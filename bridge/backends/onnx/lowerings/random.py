"""Random operators, unseeded or with the seed of an ONNX source node."""

from bridge.backends.onnx.emitter import OnnxEmitter, Result
from bridge.backends.onnx.lowering_table import lowers
from bridge.backends.onnx.records import Tensor
from bridge.common import ops
from bridge.common.dims import Shape
from bridge.common.ir import dtypes
from bridge.common.ir.dtypes import FLOAT32, DType
from bridge.common.ir.graph import Value
from bridge.common.ir.modes import Distribution
from bridge.common.ir.types import is_static


@lowers(ops.Random)
def lower_random(
    emitter: OnnxEmitter, *, distribution: Distribution, shape: Shape, dtype: DType
) -> Result:
    if dtypes.get_compute_dtype(dtype) != dtype:
        samples = ops.random(distribution, shape, FLOAT32)
        if distribution == "uniform":  # so that none rounds up to 1
            steps = 2 ** int(dtypes.get_numeric_info(dtype).nmant)
            samples = ops.floor(samples * steps) / steps
        return ops.cast(samples, dtype)
    return _emit_random(emitter, distribution, shape, dtype)


@lowers(ops.seeded_random)
def lower_seeded_random(
    emitter: OnnxEmitter, *, distribution: Distribution, shape: Shape, dtype: DType, seed: float
) -> Tensor:
    return _emit_random(emitter, distribution, shape, dtype, seed=float(seed))


def _emit_random(
    emitter: OnnxEmitter,
    distribution: Distribution,
    shape: Shape,
    dtype: DType,
    **attributes: float,
) -> Tensor:
    """Each node has its own generator, so identical nodes must not be merged."""
    op_type = f"Random{distribution.title()}"
    if shape and is_static(shape):
        dtype_code = emitter.get_dtype_code(dtype)
        return emitter.emit_unshared(1, op_type, shape=shape, dtype=dtype_code, **attributes)[0]
    return emitter.emit_unshared(1, f"{op_type}Like", ops.full(shape, 0, dtype), **attributes)[0]


@lowers(ops.seeded_dropout_mask)
def lower_seeded_dropout_mask(
    emitter: OnnxEmitter, ratio: Value, *, shape: Shape, seed: int
) -> Tensor:
    data, training_mode = ops.full(shape, 0, FLOAT32), ops.constant(True)
    return emitter.emit_unshared(2, "Dropout", data, ratio, training_mode, seed=seed)[1]
