"""Arithmetic, logic, casts and activations."""

import math
from functools import partial
from typing import Any

import numpy as np

from bridge.backends.onnx.emitter import OnnxEmitter, Result
from bridge.backends.onnx.lowering_table import (
    FLOATS,
    INTEGERS,
    NUMBERS,
    ORDERED,
    UP_TO_FLOAT32,
    lowers,
    lowers_to,
)
from bridge.backends.onnx.records import Tensor, to_real_type
from bridge.common import limits, ops
from bridge.common.errors import BridgeError
from bridge.common.ir import dtypes
from bridge.common.ir.constraints import broadcast_shapes
from bridge.common.ir.dtypes import BOOL, FLOAT32, INT32, UINT64, DType
from bridge.common.ir.graph import Value
from bridge.common.ir.interpreter import collect_ancestors
from bridge.common.ir.types import TensorType

_MIN_FLOAT32 = 2.0**-149

lowers_to(ops.neg, "Neg", NUMBERS)
lowers_to(ops.mul, "Mul", NUMBERS)
lowers_to(ops.abs_, "Abs", ORDERED)
lowers_to(ops.sign, "Sign", ORDERED - {"float16"})
lowers_to(ops.floor, "Floor", FLOATS)
lowers_to(ops.ceil, "Ceil", FLOATS)
lowers_to(ops.round_, "Round", FLOATS)
lowers_to(ops.sqrt, "Sqrt", FLOATS)
lowers_to(ops.exp, "Exp", FLOATS)
lowers_to(ops.log, "Log", FLOATS)
lowers_to(ops.sin, "Sin", FLOATS)
lowers_to(ops.cos, "Cos", FLOATS)
lowers_to(ops.tanh, "Tanh", FLOATS)
lowers_to(ops.pow_, "Pow", FLOATS)
lowers_to(ops.reciprocal, "Reciprocal", FLOATS)
lowers_to(ops.relu, "Relu", FLOATS)
lowers_to(ops.erf, "Erf", UP_TO_FLOAT32)
lowers_to(ops.tan, "Tan", UP_TO_FLOAT32)
lowers_to(ops.asin, "Asin", UP_TO_FLOAT32)
lowers_to(ops.acos, "Acos", UP_TO_FLOAT32)
lowers_to(ops.atan, "Atan", UP_TO_FLOAT32)
lowers_to(ops.sinh, "Sinh", UP_TO_FLOAT32)
lowers_to(ops.cosh, "Cosh", UP_TO_FLOAT32)
lowers_to(ops.asinh, "Asinh", UP_TO_FLOAT32)
lowers_to(ops.acosh, "Acosh", UP_TO_FLOAT32)
lowers_to(ops.atanh, "Atanh", UP_TO_FLOAT32)
lowers_to(ops.softplus, "Softplus", UP_TO_FLOAT32)
lowers_to(ops.softsign, "Softsign", UP_TO_FLOAT32)
lowers_to(ops.minimum, "Min", ORDERED)
lowers_to(ops.maximum, "Max", ORDERED)
lowers_to(ops.eq, "Equal", NUMBERS | {"bool"})
lowers_to(ops.lt, "Less", ORDERED)
lowers_to(ops.le, "LessOrEqual", ORDERED)
lowers_to(ops.is_nan, "IsNaN", FLOATS)
lowers_to(ops.is_inf, "IsInf", FLOATS - {"float16"})
lowers_to(ops.hard_swish, "HardSwish", UP_TO_FLOAT32, since=14)
lowers_to(ops.mish, "Mish", UP_TO_FLOAT32, since=18)


def _lower_activation(op_type: str, emitter: OnnxEmitter, x: Value, **parameters: float) -> Tensor:
    return emitter.emit(op_type, x, **{name: float(number) for name, number in parameters.items()})


lowers(ops.leaky_relu, UP_TO_FLOAT32)(partial(_lower_activation, "LeakyRelu"))
lowers(ops.elu, UP_TO_FLOAT32)(partial(_lower_activation, "Elu"))
lowers(ops.selu, UP_TO_FLOAT32)(partial(_lower_activation, "Selu"))
lowers(ops.hard_sigmoid, UP_TO_FLOAT32)(partial(_lower_activation, "HardSigmoid"))


def _is_zero_in_float32(x: Value) -> bool:
    if not x.is_constant or x.size != 1 or not dtypes.is_float(x.dtype):
        return False
    if sum(node.cost_bytes for node in collect_ancestors([x])) > limits.MAX_COMPUTED_BYTES:
        return True  # too costly to evaluate here, but ONNX Runtime may fold it
    return bool(abs(ops.constant_of(x, "a summand").item()) < _MIN_FLOAT32)


@lowers(ops.add, NUMBERS)
def lower_add(emitter: OnnxEmitter, x: Value, y: Value) -> Tensor:
    """ONNX Runtime removes an Add of a constant that is 0 in float32, such as 1e-60."""
    return emitter.emit("Sum" if _is_zero_in_float32(x) or _is_zero_in_float32(y) else "Add", x, y)


@lowers(ops.sub, NUMBERS)
def lower_sub(emitter: OnnxEmitter, x: Value, y: Value) -> Tensor:
    return emitter.emit("Sum", x, -y) if _is_zero_in_float32(y) else emitter.emit("Sub", x, y)


@lowers(ops.div, ORDERED)
def lower_div(emitter: OnnxEmitter, x: Value, y: Value) -> Result:
    """INT_MIN / -1 must wrap, but would crash ONNX Runtime's process."""
    if x.dtype.kind != "i" or (y.is_constant and -1 not in ops.constant_of(y, "a divisor")):
        return emitter.emit("Div", x, y)
    is_minus_one = ops.eq(y, -1)
    return emitter.emit("Div", ops.select(is_minus_one, -x, x), ops.select(is_minus_one, 1, y))


@lowers(ops.rem, ORDERED)
def lower_rem(emitter: OnnxEmitter, x: Value, y: Value) -> Tensor:
    return emitter.emit("Mod", x, y, fmod=1)


def _lower_logical(op_type: str, emitter: OnnxEmitter, *operands: Value) -> Tensor:
    if operands[0].dtype == BOOL:
        return emitter.emit(op_type, *operands)
    emitter.require_opset(18, "a bitwise operation on integers")
    return emitter.emit(f"Bitwise{op_type}", *operands)


lowers(ops.not_, INTEGERS | {"bool"})(partial(_lower_logical, "Not"))
lowers(ops.and_, INTEGERS | {"bool"})(partial(_lower_logical, "And"))
lowers(ops.or_, INTEGERS | {"bool"})(partial(_lower_logical, "Or"))
lowers(ops.xor, INTEGERS | {"bool"})(partial(_lower_logical, "Xor"))


def _lower_shift(direction: str, emitter: OnnxEmitter, x: Value, count: Value) -> Value:
    """BitShift takes only unsigned integers, and counts below their bit width."""
    type = TensorType(UINT64, broadcast_shapes(x.shape, count.shape))
    shift = ops.cast(count, UINT64)
    shifted = emitter.emit(
        "BitShift", ops.cast(x, UINT64), ops.minimum(shift, 63), direction=direction
    )
    return ops.cast(emitter.wrap_tensor(shifted, type) * ops.cast(shift < 64, UINT64), x.dtype)


lowers(ops.shift_left, INTEGERS)(partial(_lower_shift, "LEFT"))


@lowers(ops.shift_right, INTEGERS)
def lower_shift_right(emitter: OnnxEmitter, x: Value, count: Value) -> Value:
    if dtypes.is_unsigned(x.dtype):
        return _lower_shift("RIGHT", emitter, x, count)
    shifted = _lower_shift("RIGHT", emitter, ops.select(x < 0, -1 - x, x), count)
    return ops.select(x < 0, -1 - shifted, shifted)


@lowers(ops.Select, NUMBERS | {"uint8"}, dtype_operand=1)
def lower_select(emitter: OnnxEmitter, condition: Value, x: Value, y: Value) -> Tensor:
    if dtypes.is_float(x.dtype) and not _is_nonzero(x) and emitter.needs_exact_zeros():
        # Where keeps -0.0 only from its last operand. The optimiser would undo a Not.
        one, inverted = ops.scalar(1, x.dtype), emitter.emit("Xor", condition, ops.constant(True))
        first, second = (
            emitter.emit("Where", inverted, one, x),
            emitter.emit("Where", condition, one, y),
        )
        return emitter.emit("Mul", first, second)
    return emitter.emit("Where", condition, x, y)


def _is_nonzero(x: Value) -> bool:
    return x.is_constant and x.size == 1 and bool(ops.constant_of(x, "an operand").all())


@lowers(ops.sigmoid, FLOATS)
def lower_sigmoid(emitter: OnnxEmitter, x: Value) -> Tensor | None:
    """Sigmoid has an absolute error of 1e-7, so it gives 0 from about -18 down."""
    return None if emitter.needs_exact_zeros() else emitter.emit("Sigmoid", x)


@lowers(ops.clip, ORDERED)
def lower_clip(emitter: OnnxEmitter, x: Value, low: Value, high: Value) -> Tensor | None:
    for bound in (low, high):
        if bound.size != 1 or bound.rank > x.rank:
            return None
        if dtypes.is_float(x.dtype) and (  # Clip ignores a bound of NaN
            not bound.is_constant or np.isnan(ops.constant_of(bound, "a bound")).any()
        ):
            return None
    return emitter.emit("Clip", x, ops.reshape(low, ()), ops.reshape(high, ()))


@lowers(ops.prelu, UP_TO_FLOAT32)
def lower_prelu(emitter: OnnxEmitter, x: Value, slope: Value) -> Tensor:
    return emitter.emit("PRelu", ops.broadcast_to(x, broadcast_shapes(x.shape, slope.shape)), slope)


@lowers(ops.gelu, UP_TO_FLOAT32)
def lower_gelu(emitter: OnnxEmitter, x: Value, *, approximate: bool) -> Result:
    if emitter.opset >= 20:
        return emitter.emit("Gelu", x, approximate="tanh" if approximate else "none")
    # The decompositions that ONNX Runtime fuses.
    if approximate:
        inner = (x + ops.pow_(x, 3) * 0.044715) * math.sqrt(2 / math.pi)
        return x * 0.5 * (ops.tanh(inner) + 1)
    return x * (ops.erf(x / math.sqrt(2)) + 1) * 0.5


@lowers(ops.Cast)
def lower_cast(emitter: OnnxEmitter, x: Value, *, dtype: DType) -> Result:
    attributes: dict[str, Any] = {}
    if dtypes.is_narrow(dtype):
        # ONNX Runtime rounds a float that is cast to a 4-bit integer, but it must be truncated.
        intermediate = INT32 if dtypes.is_integer(dtype) else FLOAT32
        if x.dtype not in (
            intermediate,
            dtypes.FLOAT16 if intermediate == FLOAT32 else intermediate,
        ):
            return ops.cast(ops.cast(x, intermediate), dtype)
        if dtypes.get_dtype_name(dtype).startswith("float8"):
            attributes["saturate"] = 0
        if dtypes.get_dtype_name(dtype) == "float8_e8m0fnu":
            attributes["round_mode"] = "nearest"
    return emitter.emit("Cast", x, to=emitter.get_dtype_code(dtype), **attributes)


@lowers(ops.Bitcast)
def lower_bitcast(emitter: OnnxEmitter, x: Value, *, dtype: DType) -> Result:
    input_bytes, output_bytes = x.dtype.itemsize, dtype.itemsize
    if dtypes.is_complex(x.dtype):
        pairs = emitter.wrap_tensor(
            emitter.get_tensor(x), to_real_type(TensorType(x.dtype, x.shape))
        )
        return _lower_complex_bitcast(pairs, x, dtype)
    if dtypes.is_complex(dtype):
        return _lower_complex_bitcast(x, x, dtype)
    if any(dtypes.get_bit_width(t) < 8 for t in (x.dtype, dtype)):
        raise BridgeError(f"ONNX cannot bitcast {x} to {dtype}; choose another target.")
    if dtypes.get_dtype_name(dtype) == "float8_e8m0fnu" and input_bytes == 1:
        # BitCast has no kernel for this dtype.
        lookup_table = np.arange(256, dtype=np.uint8).view(dtype).astype(FLOAT32)
        return ops.cast(ops.gather(ops.constant(lookup_table), ops.bitcast(x, dtypes.UINT8)), dtype)
    if input_bytes == output_bytes:
        if not dtypes.is_float(x.dtype) and not dtypes.is_float(dtype):
            return ops.cast(x, dtype)
        emitter.require_opset(26, "a bitcast of a float")
        return emitter.emit("BitCast", x, to=emitter.get_dtype_code(dtype))
    bits = ops.cast(ops.bitcast(x, dtypes.parse_dtype(f"uint{8 * input_bytes}")), UINT64)
    min_bytes, max_bytes = sorted((input_bytes, output_bytes))
    byte_weights = ops.constant([256**byte for byte in range(0, max_bytes, min_bytes)], UINT64)
    if input_bytes > output_bytes:
        bits = ops.expand_dims(bits, -1) / byte_weights
    else:
        bits = ops.reduce(bits * byte_weights, "sum", -1)
    return ops.bitcast(ops.cast(bits, dtypes.parse_dtype(f"uint{8 * output_bytes}")), dtype)


def _lower_complex_bitcast(data: Value, x: Value, dtype: DType) -> Value:
    """Bitcast `data`, the real form of `x`, to the real form of `x` bitcast to `dtype`."""
    target = to_real_type(ops.Bitcast(dtype=dtype).infer(TensorType(x.dtype, x.shape)))
    if (group := target.dtype.itemsize // data.dtype.itemsize) > 1:
        data = ops.reshape(data, (*target.shape, group))
    return ops.reshape(ops.bitcast(data, target.dtype), target.shape)
