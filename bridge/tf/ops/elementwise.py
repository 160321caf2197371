"""Elementwise operators."""

import functools
import math
import operator
from collections.abc import Callable

from bridge.common import dims, ops
from bridge.common.dims import Dim
from bridge.common.ir import dtypes
from bridge.common.ir.dtypes import (
    UINT8,
    DType,
    get_component_dtype,
    is_complex,
    is_float,
    round_to_float32,
)
from bridge.common.ir.graph import Value
from bridge.tf.ops.complex_numbers import ComplexParts, apply_to_pairs
from bridge.tf.registry import converts
from bridge.tf.translator.branches import to_predicate


def register_unary(
    names: str,
    real: Callable[[Value], Value],
    complex_: Callable[[ComplexParts], ComplexParts] | None = None,
) -> None:
    @converts(*names.split())
    def convert(x: Value) -> Value:
        if complex_ and x.dtype.kind == "c":
            return complex_(ComplexParts.from_value(x)).to_value()
        return real(x)


def _register_binary(
    names: str,
    real: Callable[[Value, Value], Value],
    complex_: Callable[[ComplexParts, ComplexParts], ComplexParts] | None = None,
) -> None:
    @converts(*names.split())
    def convert(x: Value, y: Value) -> Value:
        if complex_ and x.dtype.kind == "c":
            return complex_(ComplexParts.from_value(x), ComplexParts.from_value(y)).to_value()
        return real(x, y)


def _compute_complex_asin(z: ComplexParts) -> ComplexParts:
    return z.multiply_by_i(1).asinh().multiply_by_i(-1)


register_unary("Abs", ops.abs_)
register_unary("Neg", ops.neg, operator.neg)
register_unary("Sign", ops.sign, ComplexParts.sign)
register_unary("Floor", ops.floor)
register_unary("Ceil", ops.ceil)
register_unary("Round Rint", lambda x: ops.round_(x) if is_float(x.dtype) else x)
register_unary("Square", ops.square, lambda z: z * z)
register_unary("Sqrt", ops.sqrt, ComplexParts.sqrt)
register_unary("Rsqrt", ops.rsqrt, lambda z: z.sqrt().reciprocal())
register_unary("Reciprocal Inv", ops.reciprocal, ComplexParts.reciprocal)
register_unary("Exp", ops.exp, ComplexParts.exp)
register_unary("Expm1", ops.expm1, lambda z: z.exp() + -1)
register_unary("Log", ops.log, ComplexParts.log)
register_unary("Log1p", ops.log1p, lambda z: (z + 1).log())
register_unary("Sin", ops.sin, lambda z: z.multiply_by_i(1).sinh().multiply_by_i(-1))
register_unary("Cos", ops.cos, lambda z: z.multiply_by_i(1).cosh())
register_unary("Tan", ops.tan, lambda z: z.multiply_by_i(1).tanh().multiply_by_i(-1))
register_unary("Asin", ops.asin, _compute_complex_asin)
register_unary("Acos", ops.acos, lambda z: -_compute_complex_asin(z) + math.pi / 2)
register_unary("Atan", ops.atan, lambda z: z.multiply_by_i(1).atanh().multiply_by_i(-1))
register_unary("Sinh", ops.sinh, ComplexParts.sinh)
register_unary("Cosh", ops.cosh, ComplexParts.cosh)
register_unary("Tanh", ops.tanh, ComplexParts.tanh)
register_unary("Asinh", ops.asinh, ComplexParts.asinh)
register_unary("Acosh", ops.acosh, ComplexParts.acosh)
register_unary("Atanh", ops.atanh, ComplexParts.atanh)
register_unary("Erf", ops.erf)
register_unary("Erfc", ops.erfc)
register_unary("IsNan", ops.is_nan)
register_unary("IsInf", ops.is_inf)
register_unary("IsFinite", ops.is_finite)
register_unary("LogicalNot Invert", ops.not_)


def _compute_power(x: Value, y: Value) -> Value:
    if y.dtype.kind == "i":
        ops.assert_(y >= 0, "an integer is raised to a negative power; check the inputs.")
    return ops.pow_(x, y)


def _compute_minimum(x: Value, y: Value) -> Value:
    """min(max(n, c), c) is c, which is how `tf.math.bincount` fixes its number of bins."""
    for bound, other in ((x, y), (y, x)):
        is_maximum = (
            other.node and isinstance(other.node.op, ops.Maximum) and bound in other.node.operands
        )
        if is_maximum and not is_float(x.dtype):
            return ops.broadcast_to(bound, other.shape)
    return ops.minimum(x, y)


def _divide_truncating(x: Value, y: Value) -> Value:
    return ops.trunc(x / y) if is_float(x.dtype) else x / y


def _clamp_shift_count(count: Value) -> Value:
    return ops.clamp(count, 0, 8 * count.dtype.itemsize - 1)


def _register_zero_masked(
    name: str,
    operand_index: int,
    real: Callable[[Value, Value], Value],
    complex_: Callable[[ComplexParts, ComplexParts], ComplexParts],
) -> None:
    """Register an operator that returns 0 wherever operand `operand_index` is 0."""
    _register_binary(
        name,
        lambda *pair: ops.select(ops.eq(pair[operand_index], 0), 0, real(*pair)),
        lambda *pair: complex_(*pair).mask_to_zero(pair[operand_index].is_zero()),
    )


_register_binary("Add AddV2", ops.add, operator.add)
_register_binary("Sub", ops.sub, operator.sub)
_register_binary("Mul", ops.mul, operator.mul)
_register_binary("Div RealDiv", ops.div, operator.truediv)
_register_binary("TruncateDiv", _divide_truncating, operator.truediv)
_register_binary("FloorDiv", ops.floor_div)
_register_binary("Mod TruncateMod", ops.rem)
_register_binary("FloorMod", ops.floor_mod)
_register_binary("Pow", _compute_power, ComplexParts.pow)
_register_binary("Atan2", ops.atan2)
_register_binary("Maximum", ops.maximum)
_register_binary("Minimum", _compute_minimum)
_register_binary(
    "SquaredDifference", lambda x, y: ops.square(x - y), lambda x, y: (x - y) * (x - y).conjugate()
)
_register_zero_masked("DivNoNan", 1, ops.div, operator.truediv)
_register_zero_masked("MulNoNan", 1, ops.mul, operator.mul)
_register_zero_masked("Xdivy", 0, ops.div, operator.truediv)
_register_zero_masked("Xlogy", 0, lambda x, y: x * ops.log(y), lambda x, y: x * y.log())
_register_zero_masked("Xlog1py", 0, lambda x, y: x * ops.log1p(y), lambda x, y: x * (y + 1).log())

_register_binary("Less", ops.lt)
_register_binary("LessEqual", ops.le)
_register_binary("Greater", operator.gt)
_register_binary("GreaterEqual", operator.ge)
_register_binary("LogicalAnd BitwiseAnd", ops.and_)
_register_binary("LogicalOr BitwiseOr", ops.or_)
_register_binary("BitwiseXor", ops.xor)
_register_binary("LeftShift", lambda x, count: ops.shift_left(x, _clamp_shift_count(count)))
_register_binary("RightShift", lambda x, count: ops.shift_right(x, _clamp_shift_count(count)))


@converts("Equal")
def convert_equal(x: Value, y: Value, *, incompatible_shape_error: bool = True) -> Value:
    if not incompatible_shape_error:
        for a, b in zip(x.shape[::-1], y.shape[::-1]):
            if isinstance(a, int) and isinstance(b, int) and a != b and 1 not in (a, b):
                return ops.constant(False)
        for a, b in zip(x.shape[::-1], y.shape[::-1]):
            if a != b and 1 not in (a, b):
                _assume_broadcastable(a, b)
    return (
        (ComplexParts.from_value(x) - ComplexParts.from_value(y)).is_zero()
        if is_complex(x.dtype)
        else ops.eq(x, y)
    )


def _assume_broadcastable(a: Dim, b: Dim) -> None:
    """Otherwise TensorFlow's result is a scalar, so its rank would depend on the input."""

    def get_distance(left: Dim, right: Dim) -> Dim:
        return dims.maximum(left - right, right - left)

    distance = dims.minimum(
        get_distance(a, b), dims.minimum(get_distance(a, 1), get_distance(b, 1))
    )
    message = f"dimensions {a} and {b} must broadcast even with incompatible_shape_error=False"
    ops.assume_size(distance, "<=", 0, message)


@converts("NotEqual")
def convert_not_equal(x: Value, y: Value, *, incompatible_shape_error: bool = True) -> Value:
    return ~convert_equal(x, y, incompatible_shape_error=incompatible_shape_error)


@converts("ApproximateEqual")
def convert_approximate_equal(
    x: Value, y: Value, *, tolerance: float = round_to_float32(1e-5)
) -> Value:
    return ops.abs_(x - y) <= tolerance


@converts("AddN", itemwise=True)
def convert_add_n(first: Value, *others: Value) -> Value:
    for other in others:
        ops.unify_shapes(first.shape, other.shape, "the terms of a sum")
    return apply_to_pairs(lambda *terms: functools.reduce(ops.add, terms), first, *others)


@converts("AccumulateNV2")
def convert_accumulate_nv2(*terms: Value, shape: tuple[int | None, ...] | None) -> Value:
    return convert_add_n(*terms)


@converts("ClipByValue")
def convert_clip_by_value(x: Value, low: Value, high: Value) -> Value:
    return ops.clip(x, low, ops.maximum(low, high))  # here `low` wins where the bounds cross


@converts("Select")
def convert_select(condition: Value, x: Value, y: Value) -> Value:
    """A rank-1 `condition` selects entire rows."""
    shape = ops.unify_shapes(x.shape, y.shape, "the two value operands of Select")
    condition_shape = shape[: condition.rank] if condition.rank < 2 else shape
    ops.unify_shapes(condition.shape, condition_shape, "the condition and the values of Select")
    condition, x, y = (
        ops.reshape(condition, condition_shape),
        ops.reshape(x, shape),
        ops.reshape(y, shape),
    )
    return convert_select_v2(
        ops.along(condition, 0, x.rank) if condition.rank == 1 else condition, x, y
    )


@converts("SelectV2")
def convert_select_v2(condition: Value, x: Value, y: Value) -> Value:
    condition = ops.expand_dims(condition, -1) if is_complex(x.dtype) else condition
    return apply_to_pairs(functools.partial(ops.select, condition), x, y)


@converts("Cast")
def convert_cast(x: Value, *, DstT: DType, Truncate: bool = False) -> Value:
    if x.dtype == DstT:
        return x
    if is_complex(DstT):
        part = get_component_dtype(DstT)
        return (
            ComplexParts.from_value(x)
            .map(lambda x: convert_cast(x, DstT=part, Truncate=Truncate))
            .to_value()
        )
    x = ComplexParts.from_value(x).real if is_complex(x.dtype) else x
    if Truncate and is_float(x.dtype) and is_float(DstT):
        x = _clear_low_bits(
            x, int(dtypes.get_numeric_info(x.dtype).nmant - dtypes.get_numeric_info(DstT).nmant)
        )
    return ops.cast(x, DstT)


def _clear_low_bits(x: Value, count: int) -> Value:
    if count <= 0:
        return x
    bits = ops.bitcast(x, dtypes.parse_dtype(f"int{8 * x.dtype.itemsize}"))
    return ops.select(ops.is_nan(x), x, ops.bitcast(bits & -(1 << count), x.dtype))


@converts("Bitcast")
def convert_bitcast(x: Value, *, type: DType) -> Value:
    return ops.bitcast(x, type)


@converts("PopulationCount")
def convert_population_count(x: Value) -> Value:
    bits = [ops.cast(ops.shift_right(x, k) & 1, UINT8) for k in range(8 * x.dtype.itemsize)]
    return functools.reduce(ops.add, bits)


@converts("ToBool")
def convert_to_bool(x: Value) -> Value:
    return to_predicate(x)


@converts("CheckNumerics", "CheckNumericsV2")
def convert_check_numerics(x: Value, *, message: str) -> Value:
    ops.assert_(
        ops.is_finite(x), f"a tensor contains NaN or infinity ({message!r}); check the inputs."
    )
    return x
