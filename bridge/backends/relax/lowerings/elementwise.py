"""Elementwise primitives: Relax's op where it is equivalent, and a TIR formula elsewhere."""

from collections.abc import Callable
from typing import Any

import tvm
from tvm import relax, tirx

from bridge.backends.op_table import OpTable, get_op_classes
from bridge.backends.relax import tir
from bridge.backends.relax.emitter import Expr, RelaxEmitter, lower_dtype
from bridge.backends.relax.lowering_table import lowers
from bridge.backends.relax.tir import Scalar, create_const_like
from bridge.common import ops
from bridge.common.ir import dtypes
from bridge.common.ir.dtypes import DType
from bridge.common.ir.graph import Value
from bridge.common.ir.op import Op

R = relax.op
_ALL_KINDS = "biuf"
_COMPARISONS = get_op_classes(ops.eq, ops.lt, ops.le)
_ARITHMETIC_OPS = get_op_classes(ops.add, ops.sub, ops.mul, ops.div)


def create_libm_call(name: str) -> Callable[..., Scalar]:
    def call(x: Scalar, *others: Scalar) -> Scalar:
        dtype = tir.get_dtype(x)
        return tirx.call_pure_extern(dtype, name + "f" * (dtype == "float32"), x, *others)

    return call


def _negate(x: Scalar) -> Scalar:
    return tirx.bitwise_not(x) + create_const_like(x, 1)


def _compute_sign(x: Scalar) -> Scalar:
    return tirx.Select(
        x > create_const_like(x, 0),
        create_const_like(x, 1),
        tirx.Select(x < create_const_like(x, 0), create_const_like(x, -1), x),
    )


def _divide(x: Scalar, y: Scalar) -> Scalar:
    if tir.is_float(x):
        return tirx.Div(x, y)
    quotient = tirx.truncdiv(x, _guard_divisor(y))
    return (
        tirx.Select(y == create_const_like(y, -1), _negate(x), quotient)
        if tir.is_signed(x)
        else quotient
    )


def _compute_remainder(x: Scalar, y: Scalar) -> Scalar:
    return (
        create_libm_call("fmod")(x, y) if tir.is_float(x) else tirx.truncmod(x, _guard_divisor(y))
    )


def _guard_divisor(divisor: Scalar) -> Scalar:
    """Replace 0 and -1 by 1: the CPU traps on division by 0, and on INT_MIN / -1."""
    traps = divisor == create_const_like(divisor, 0)
    traps = (
        tirx.any(traps, divisor == create_const_like(divisor, -1))
        if tir.is_signed(divisor)
        else traps
    )
    return tirx.Select(traps, create_const_like(divisor, 1), divisor)


def compute_maximum(x: Scalar, y: Scalar) -> Scalar:
    return tirx.Select(tirx.any(x > y, tirx.isnan(x)), x, y) if tir.is_float(x) else tirx.max(x, y)


def compute_minimum(x: Scalar, y: Scalar) -> Scalar:
    return tirx.Select(tirx.any(x < y, tirx.isnan(x)), x, y) if tir.is_float(x) else tirx.min(x, y)


def _create_shift(shift: Callable[..., Scalar], *, keeps_sign: bool) -> Callable[..., Scalar]:
    def compute_shift(x: Scalar, count: Scalar) -> Scalar:
        max_count = create_const_like(x, tvm.DataType(tir.get_dtype(x)).bits - 1)
        overflow_result = (
            shift(x, max_count) if keeps_sign and tir.is_signed(x) else create_const_like(x, 0)
        )
        return tirx.Select(
            (count & max_count) == count, shift(x, count & max_count), overflow_result
        )

    return compute_shift


# Relax's op, the kinds of dtype that it is equivalent for, and the formula for the others.
_ELEMENTWISE_OPS = OpTable[tuple[Any, str, Any]](
    {
        ops.neg: (R.negative, "if", _negate),
        ops.abs_: (R.abs, "if", lambda x: x),
        ops.sign: (
            R.sign,
            "i",
            lambda x: _compute_sign(x) if tir.is_float(x) else tirx.min(x, create_const_like(x, 1)),
        ),
        ops.not_: (R.bitwise_not, "iu", tirx.Not),
        ops.add: (R.add, _ALL_KINDS, tirx.Add),
        ops.sub: (R.subtract, _ALL_KINDS, tirx.Sub),
        ops.mul: (R.multiply, _ALL_KINDS, tirx.Mul),
        ops.div: (R.divide, "f", _divide),
        ops.rem: (None, "", _compute_remainder),
        ops.pow_: (R.power, "f", tirx.power),
        ops.atan2: (R.atan2, "f", tirx.atan2),
        ops.minimum: (R.minimum, "iu", compute_minimum),
        ops.maximum: (R.maximum, "iu", compute_maximum),
        ops.and_: (R.bitwise_and, _ALL_KINDS, tirx.bitwise_and),
        ops.or_: (R.bitwise_or, _ALL_KINDS, tirx.bitwise_or),
        ops.xor: (R.bitwise_xor, _ALL_KINDS, tirx.bitwise_xor),
        ops.shift_left: (None, "", _create_shift(tirx.shift_left, keeps_sign=False)),
        ops.shift_right: (None, "", _create_shift(tirx.shift_right, keeps_sign=True)),
        ops.eq: (
            R.equal,
            "iuf",
            lambda x, y: tirx.Not(x ^ y) if tir.get_dtype(x) == "bool" else x == y,
        ),
        ops.lt: (R.less, _ALL_KINDS, tirx.LT),
        ops.le: (R.less_equal, _ALL_KINDS, tirx.LE),
        ops.is_nan: (R.isnan, "f", None),
        ops.is_inf: (R.isinf, "f", None),
        ops.silu: (R.nn.silu, "f", None),
        ops.expm1: (None, "", create_libm_call("expm1")),
        ops.log1p: (None, "", create_libm_call("log1p")),
        ops.erfc: (None, "", create_libm_call("erfc")),
        ops.floor: (R.floor, "f", None),
        ops.ceil: (R.ceil, "f", None),
        ops.round_: (R.round, "f", None),
        ops.sqrt: (R.sqrt, "f", None),
        ops.rsqrt: (R.rsqrt, "f", None),
        ops.exp: (R.exp, "f", None),
        ops.log: (R.log, "f", None),
        ops.erf: (R.erf, "f", None),
        ops.tanh: (R.tanh, "f", None),
        ops.sigmoid: (R.sigmoid, "f", None),
        ops.sin: (R.sin, "f", None),
        ops.cos: (R.cos, "f", None),
        ops.tan: (R.tan, "f", None),
        ops.asin: (R.asin, "f", None),
        ops.acos: (R.acos, "f", None),
        ops.atan: (R.atan, "f", None),
        ops.sinh: (R.sinh, "f", None),
        ops.cosh: (R.cosh, "f", None),
        ops.asinh: (R.asinh, "f", None),
        ops.acosh: (R.acosh, "f", None),
    }
)


def _is_unsafe_to_inline(op: Op, operand: Expr) -> bool:
    """TVM inlines a constant scalar `operand`, and then folds 0 * NaN to 0.

    It also cannot negate the minimum integer, or represent the maximum unsigned one as a literal.
    """
    if not isinstance(operand, tvm.ir.GenericConst) or operand.ty.ndim:
        return False
    number = operand.value.numpy()
    if number.dtype.kind == "f":
        return number == 0 and type(op) in _ARITHMETIC_OPS
    return number.dtype.kind in "iu" and (
        number.dtype.kind == "u" or number == dtypes.get_extremes(number.dtype)[0]
    )


def _lower_elementwise(emitter: RelaxEmitter, *operands: Value) -> Expr:
    op, shape = emitter.node.op, emitter.node.results[0].shape
    native, kinds, formula = _ELEMENTWISE_OPS[type(op)]
    arguments = [emitter.coerce_for_broadcast(value, shape) for value in operands]
    kind, may_fuse = operands[0].dtype.kind, emitter.context.may_fuse
    # In a fused kernel TVM ignores NaN: `x == x` is true, `not x < y` is `y <= x`, and a product
    # with a mask that it proves false is 0. It also cancels the `y` in `(x + y) - y`.
    is_fusible = not (may_fuse and type(op) in _COMPARISONS)
    if is_fusible and kind in kinds and not any(_is_unsafe_to_inline(op, x) for x in arguments):
        if may_fuse and isinstance(op, ops.Sub) and kind == "f":
            return R.add(arguments[0], R.negative(arguments[1]))
        return native(*arguments)

    def compute_element(index: tir.Index, *tensors: tir.Tensor) -> Scalar:
        return formula(*(tir.read_broadcast(x, index) for x in tensors))

    return emitter.compute_result(compute_element, *arguments, is_fusible=is_fusible)


for _op_class in _ELEMENTWISE_OPS:
    lowers(_op_class)(_lower_elementwise)


@lowers(ops.Select)
def lower_select(emitter: RelaxEmitter, *operands: Value) -> Expr:
    return R.where(
        *(emitter.coerce_for_broadcast(x, emitter.node.results[0].shape) for x in operands)
    )


@lowers(ops.Cast)
def lower_cast(emitter: RelaxEmitter, x: Value, *, dtype: DType) -> Expr:
    wraps = dtypes.is_float(x.dtype) and dtypes.is_integer(dtype) and dtype.itemsize < 4
    return R.astype(R.astype(emitter[x], "int64") if wraps else emitter[x], lower_dtype(dtype))


@lowers(ops.Bitcast)
def lower_bitcast(emitter: RelaxEmitter, x: Value, *, dtype: DType) -> Expr:
    if lower_dtype(x.dtype) == lower_dtype(dtype):
        return emitter[x]
    input_bits, output_bits = 8 * x.dtype.itemsize, 8 * dtype.itemsize

    def reinterpret(item: Scalar, target_dtype: str) -> Scalar:
        return (
            item.astype(target_dtype)
            if "bool" in (target_dtype, tir.get_dtype(item))
            else tirx.reinterpret(target_dtype, item)
        )

    def compute_element(index: tir.Index, x: tir.Tensor) -> Scalar:
        def read_bits(*source_index: Scalar) -> Scalar:
            return reinterpret(x[source_index], f"uint{input_bits}").astype("uint64")

        if input_bits > output_bits:
            word = read_bits(*index[:-1]) >> (index[-1] * output_bits).astype("uint64")
        elif input_bits == output_bits:
            word = read_bits(*index)
        else:
            word = read_bits(*index, 0)
            for part in range(1, output_bits // input_bits):
                word = word | (
                    read_bits(*index, part) << create_const_like(word, part * input_bits)
                )
        return reinterpret(word.astype(f"uint{output_bits}"), lower_dtype(dtype))

    return emitter.compute_result(compute_element, x)


@lowers(ops.relu)
def lower_relu(emitter: RelaxEmitter, x: Value) -> Expr:
    rectified = R.nn.relu(emitter[x])  # which turns NaN into 0
    return R.where(R.isnan(emitter[x]), emitter[x], rectified) if x.dtype.kind == "f" else rectified


@lowers(ops.leaky_relu)
def lower_leaky_relu(emitter: RelaxEmitter, x: Value, *, alpha: float) -> Expr:
    return R.nn.leakyrelu(emitter[x], float(alpha))


@lowers(ops.gelu)
def lower_gelu(emitter: RelaxEmitter, x: Value, *, approximate: bool) -> Expr:
    return (R.nn.gelu_tanh if approximate else R.nn.gelu)(emitter[x])
