"""Elementwise operators of NumPy mode, which promote dtypes and support booleans."""

import math

from bridge.common import ops
from bridge.common.ir import dtypes
from bridge.common.ir.dtypes import BOOL, FLOAT32, FLOAT64, INT8
from bridge.common.ir.graph import Value
from bridge.mxnet.ops.conventions import as_bool, compute_in_float, make_scalar, promote_dtypes
from bridge.mxnet.ops.elementwise import (
    Binary,
    compute_modulo,
    compute_power,
    register_scalar_op,
    swap_operands,
)
from bridge.mxnet.ops.elementwise_unary import register_unary_op
from bridge.mxnet.registry import converts


def _register_promoting_op(function: Binary, name: str) -> None:
    @converts(f"_npi_{name}")
    def convert(x: Value, y: Value) -> Value:
        return function(*promote_dtypes(x, y))


def _extend_to_bool(function: Binary) -> Binary:
    """Compute on booleans as int8, and cast the result back to bool."""

    def apply(x: Value, y: Value) -> Value:
        if x.dtype != BOOL:
            return function(x, y)
        return as_bool(function(ops.cast(x, INT8), ops.cast(y, INT8)))

    return apply


def as_float(x: Value) -> Value:
    return x if dtypes.is_float(x.dtype) else ops.cast(x, FLOAT32)


def _copy_sign(x: Value, y: Value) -> Value:
    """MXNet compares with 0, so the sign of -0.0 is not copied."""
    return ops.select(((x >= 0) & (y >= 0)) | ((x < 0) & (y < 0)), x, -x)


def _compute_ldexp(x: Value, y: Value) -> Value:
    return compute_in_float(lambda a, b: a * ops.pow_(2, b), x, y)


def _compute_lcm(x: Value, y: Value) -> Value:
    def run_euclid_step(_: Value, a: Value, b: Value) -> ops.LoopBodyResult:
        remainder = compute_modulo(a, b)
        return ops.LoopBodyResult(
            [ops.select(ops.eq(b, 0), a, b), remainder], condition=ops.reduce(remainder > 0, "any")
        )

    x, y = ops.broadcast_together(ops.abs_(x), ops.abs_(y))
    return x / ops.maximum(ops.loop(run_euclid_step, [x, y], count=128)[0], 1) * y


for _name, _function in {
    "add": _extend_to_bool(ops.add),
    "subtract": ops.sub,
    "multiply": _extend_to_bool(ops.mul),
    "mod": compute_modulo,
    "power": compute_power,
    "true_divide": lambda x, y: as_float(x) / as_float(y),
}.items():
    _register_promoting_op(_function, _name)
for _name, _function in {
    "equal": ops.eq,
    "not_equal": ops.ne,
    "less": _extend_to_bool(ops.lt),
    "less_equal": _extend_to_bool(ops.le),
    "greater": _extend_to_bool(swap_operands(ops.lt)),
    "greater_equal": _extend_to_bool(swap_operands(ops.le)),
    "bitwise_and": ops.and_,
    "bitwise_or": ops.or_,
    "bitwise_xor": ops.xor,
    "lcm": _compute_lcm,
}.items():
    _register_promoting_op(_function, _name)
    register_scalar_op(_function, f"_npi_{_name}_scalar")
for _name, _function in {
    "arctan2": ops.atan2,
    "copysign": _copy_sign,
    "ldexp": _compute_ldexp,
}.items():
    _register_promoting_op(_function, _name)
    register_scalar_op(_function, f"_npi_{_name}_scalar")
    register_scalar_op(swap_operands(_function), f"_npi_r{_name}_scalar")

register_unary_op(lambda x: ~as_bool(x), "_npi_logical_not")
register_unary_op(ops.not_, "_npi_bitwise_not")
register_unary_op(ops.is_nan, "_npi_isnan")
register_unary_op(ops.is_inf, "_npi_isinf")
register_unary_op(ops.is_finite, "_npi_isfinite")
register_unary_op(lambda x: ops.eq(as_float(x), math.inf), "_npi_isposinf")
register_unary_op(lambda x: ops.eq(as_float(x), -math.inf), "_npi_isneginf")


@converts("_npi_true_divide_scalar")
def convert_true_divide_scalar(x: Value, *, scalar: float = 1.0, is_int: bool = True) -> Value:
    return as_float(x) / scalar


@converts("_npi_rtrue_divide_scalar")
def convert_rtrue_divide_scalar(x: Value, *, scalar: float = 1.0, is_int: bool = True) -> Value:
    return scalar / as_float(x)


@converts("_npi_around")
def convert_around(x: Value, *, decimals: int = 0) -> Value:
    """Round half to even."""
    if decimals >= 0 and not dtypes.is_float(x.dtype):
        return x
    upcast = ops.cast(x, FLOAT64 if dtypes.is_integer(x.dtype) else x.dtype)
    factor = 10.0 ** abs(decimals)
    rounded = (
        ops.round_(upcast * factor) / factor
        if decimals >= 0
        else ops.round_(upcast / factor) * factor
    )
    return ops.cast(rounded, x.dtype)


@converts("_npi_nan_to_num")
def convert_nan_to_num(
    x: Value,
    *,
    copy: bool = True,
    nan: float = 0.0,
    posinf: float | None = None,
    neginf: float | None = None,
) -> Value:
    if not dtypes.is_float(x.dtype):
        return x
    largest = float(dtypes.get_numeric_info(x.dtype).max)
    result = ops.select(ops.is_nan(x), nan, x)
    result = ops.select(ops.eq(x, math.inf), largest if posinf is None else posinf, result)
    return ops.select(ops.eq(x, -math.inf), -largest if neginf is None else neginf, result)


@converts("_npi_where")
def convert_where(condition: Value, x: Value, y: Value) -> Value:
    return ops.select(as_bool(condition), x, y)


@converts("_npi_where_lscalar")
def convert_where_lscalar(condition: Value, y: Value, *, scalar: float = 0.0) -> Value:
    return convert_where(condition, make_scalar(scalar, y.dtype), y)


@converts("_npi_where_rscalar")
def convert_where_rscalar(condition: Value, x: Value, *, scalar: float = 0.0) -> Value:
    return convert_where(condition, x, make_scalar(scalar, x.dtype))


@converts("_npi_where_scalar2")
def convert_where_scalars(condition: Value, *, x: float = 0.0, y: float = 0.0) -> Value:
    return convert_where(condition, make_scalar(x, FLOAT32), make_scalar(y, FLOAT32))


@converts("_npi_polyval")
def convert_polyval(coefficients: Value, x: Value) -> Value:
    def run_horner_step(index: Value, total: Value) -> ops.LoopBodyResult:
        return ops.LoopBodyResult([total * x + ops.gather(coefficients, index)])

    return ops.loop(run_horner_step, [ops.full_like(x, 0)], count=coefficients.size)[0]


@converts("_npx_constraint_check")
def convert_constraint_check(x: Value, *, msg: str = "Constraint violated.") -> Value:
    ops.assert_(as_bool(x), f"the model's constraint check failed: {msg!r}")
    return ops.constant(True)


@converts("_contrib_allclose")
def convert_all_close(
    a: Value, b: Value, *, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = True
) -> Value:
    a, b = as_float(a), as_float(b)
    close = ops.abs_(a - b) <= atol + rtol * ops.abs_(b)
    close = close | (ops.is_nan(a) & ops.is_nan(b)) if equal_nan else close
    return ops.cast(ops.reduce(close, "all"), dtypes.UINT8)
