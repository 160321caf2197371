"""Normalization layers."""

from bridge.backends.onnx.emitter import OnnxEmitter, Result
from bridge.backends.onnx.empty_axes import is_never_empty
from bridge.backends.onnx.lowering_table import UP_TO_FLOAT32, lowers
from bridge.common import ops
from bridge.common.dims import product
from bridge.common.ir.dtypes import FLOAT32
from bridge.common.ir.graph import Value


def _unify_dtypes(operands: tuple[Value, ...]) -> list[Value]:
    """ONNX requires one dtype, but a float16 input may have float32 parameters."""
    if all(value.dtype == operands[0].dtype for value in operands):
        return list(operands)
    return [ops.cast(value, FLOAT32) for value in operands]


def _emit_norm(
    emitter: OnnxEmitter, op_type: str, x: Value, *parameters: Value, **attributes: float
) -> Value:
    operands = _unify_dtypes((x, *parameters))
    return ops.cast(
        emitter.wrap_tensor(emitter.emit(op_type, *operands, **attributes), operands[0].type),
        x.dtype,
    )


def _broadcast_parameters(x: Value, parameters: tuple[Value, ...], axis: int) -> list[Value] | None:
    """Broadcast `parameters` to the normalised axes, or return None if they vary along others."""
    shape = x.shape[axis:]
    if not is_never_empty(shape):  # which the kernels reject
        return None
    if any(dim != 1 for parameter in parameters for dim in parameter.shape[: -len(shape)]):
        return None
    return [ops.broadcast_to(ops.reshape(p, p.shape[-len(shape) :]), shape) for p in parameters]


def _divide_by_rms(
    emitter: OnnxEmitter, x: Value, axis: int, epsilon: float, *, may_fuse: bool = True
) -> Value:
    """Uses Pow and Div, the form that ONNX Runtime fuses."""
    variance = ops.mean(ops.pow_(x, 2), range(axis, x.rank), keepdims=True) + epsilon
    if may_fuse:
        emitter.norm_variances.add(emitter.get_tensor(variance))
    return x / ops.sqrt(variance)


def _emit_residual_as_sum(emitter: OnnxEmitter, x: Value) -> Value:
    """ONNX Runtime fuses an Add into the norm after it, and on a CPU that is five times slower."""
    is_fusible = (
        x.node and isinstance(x.node.op, ops.Add) and x.rank == 3 and emitter.graph.uses[x] == 1
    )
    if not x.node or not is_fusible or emitter.device != "cpu":
        return x
    return emitter.wrap_tensor(emitter.emit("Sum", *x.node.operands), x.type)


@lowers(ops.layer_norm, UP_TO_FLOAT32)
def lower_layer_norm(
    emitter: OnnxEmitter, x: Value, *parameters: Value, axis: int, epsilon: float
) -> Value:
    x = _emit_residual_as_sum(emitter, x)
    if emitter.opset >= 17 and (broadcast := _broadcast_parameters(x, parameters, axis)):
        return _emit_norm(
            emitter, "LayerNormalization", x, *broadcast, axis=axis - x.rank, epsilon=float(epsilon)
        )
    upcast, scale, *bias = (ops.cast(value, FLOAT32) for value in (x, *parameters))
    centered = upcast - ops.mean(upcast, range(axis, x.rank), keepdims=True)
    scaled = _divide_by_rms(emitter, centered, axis, epsilon) * scale
    return ops.cast(scaled + bias[0] if bias else scaled, x.dtype)


@lowers(ops.rms_norm, UP_TO_FLOAT32)
def lower_rms_norm(
    emitter: OnnxEmitter, x: Value, scale: Value, *, axis: int, epsilon: float
) -> Value:
    if emitter.opset >= 23 and (broadcast := _broadcast_parameters(x, (scale,), axis)):
        return _emit_norm(
            emitter, "RMSNormalization", x, *broadcast, axis=axis - x.rank, epsilon=float(epsilon)
        )
    # The layer norm fusion mistakes any difference with a mean for `x - mean(x)`.
    may_fuse = not (x.node and isinstance(x.node.op, ops.Sub))
    normalized = _divide_by_rms(emitter, ops.cast(x, FLOAT32), axis, epsilon, may_fuse=may_fuse)
    return ops.cast(normalized * ops.cast(scale, FLOAT32), x.dtype)


@lowers(ops.batch_norm, UP_TO_FLOAT32)
def lower_batch_norm(emitter: OnnxEmitter, *operands: Value, epsilon: float) -> Value:
    return _emit_norm(emitter, "BatchNormalization", *operands, epsilon=float(epsilon))


@lowers(ops.instance_norm, UP_TO_FLOAT32)
def lower_instance_norm(
    emitter: OnnxEmitter, x: Value, *parameters: Value, epsilon: float
) -> Value | None:
    if x.rank < 3:
        return None
    return _emit_norm(emitter, "InstanceNormalization", x, *parameters, epsilon=float(epsilon))


@lowers(ops.group_norm, frozenset({"float32"}))
def lower_group_norm(
    emitter: OnnxEmitter, x: Value, scale: Value, bias: Value, *, groups: int, epsilon: float
) -> Value:
    """GroupNormalization's definition computes an inaccurate variance for values far from 0."""
    grouped = ops.reshape(x, (x.shape[0], groups, x.shape[1] // groups * product(x.shape[2:])))
    ones, zeros = (ops.full((groups,), fill, x.dtype) for fill in (1, 0))
    normalized = ops.reshape(ops.instance_norm(grouped, ones, zeros, epsilon=epsilon), x.shape)
    scale, bias = (ops.along(ops.cast(p, x.dtype), 1, x.rank) for p in (scale, bias))
    return normalized * scale + bias


@lowers(ops.local_response_norm, UP_TO_FLOAT32)
def lower_local_response_norm(
    emitter: OnnxEmitter, x: Value, *, size: int, alpha: float, beta: float, bias: float
) -> Result | None:
    if x.rank != 4 or size % 2 == 0 or min(alpha, beta) <= 0:  # ONNX Runtime rejects these
        return None
    if emitter.framework != "onnx":  # LRN's running sum propagates NaN to all later channels
        return None
    return emitter.emit("LRN", x, size=size, alpha=float(alpha), beta=float(beta), bias=float(bias))
