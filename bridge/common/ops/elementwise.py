"""Elementwise primitives. Operands broadcast as in NumPy, and dtypes are never promoted.

Integers wrap around on overflow. NaN propagates, also through `minimum` and `maximum`.
"""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar

import numpy as np

from bridge.common import dims
from bridge.common.dims import Dim, indicator_le, is_proven_le
from bridge.common.dims.expressions import get_terms
from bridge.common.errors import ShapeError
from bridge.common.ir import dtypes
from bridge.common.ir.builder import emit
from bridge.common.ir.builtin_ops import make_object_array
from bridge.common.ir.constraints import broadcast_shapes
from bridge.common.ir.dtypes import BOOL, Array, DType, is_float, is_integer
from bridge.common.ir.graph import Node, Operand, Value
from bridge.common.ir.op import Op, attach_op_class
from bridge.common.ir.types import TensorType
from bridge.common.ops.checks import assert_
from bridge.common.ops.constants import constant_of, map_elements
from bridge.common.ops.creation import dims_to_tensor, scalar
from bridge.common.ops.float_dims import (
    ExactOnFractions,
    Rounding,
    combine_numerators,
    divide_fractions,
    multiply_fractions,
    round_to_dims,
)
from bridge.common.ops.shaping import broadcast_to

_MAX_SELECTED_TERMS = 64

_DTYPE_PREDICATES: dict[str, Callable[[DType], bool]] = {
    "floats": is_float,
    "integers": is_integer,
    "numbers": lambda dtype: is_float(dtype) or is_integer(dtype),
    "integers or booleans": lambda dtype: is_integer(dtype) or dtype == BOOL,
    "numbers or booleans": lambda dtype: dtype.kind != "c",
}


_DIVISION_BY_ZERO = "an integer is divided by zero; check the inputs."


class Elementwise(ExactOnFractions, abstract=True):
    """A unary or binary primitive that a NumPy `function` defines."""

    elementwise = True
    operand_kinds: ClassVar[str] = "floats"  # a key of `_DTYPE_PREDICATES`
    is_comparison: ClassVar[bool] = False
    function: ClassVar[Callable[..., Any]]
    on_dims: ClassVar[Callable[..., Dim | None] | None] = None  # `function`, on dimensions

    def __init_subclass__(cls, abstract: bool = False) -> None:
        super().__init_subclass__(abstract)
        if rule := cls.on_dims:
            cls.propagate = lambda self, *symbolic_values: map_elements(rule, *symbolic_values)

    def infer(self, x: TensorType, y: TensorType | None = None) -> TensorType:
        if not _DTYPE_PREDICATES[self.operand_kinds](x.dtype):
            raise ShapeError(f"{self.name} takes {self.operand_kinds}, but got {x}.")
        if y is None:
            return TensorType(x.dtype, x.shape)
        if x.dtype != y.dtype:
            raise ShapeError(f"{self.name} takes one dtype, but got {x} and {y}.")
        dtype = BOOL if self.is_comparison else x.dtype
        return TensorType(dtype, broadcast_shapes(x.shape, y.shape))

    def evaluate(self, *arrays: Array) -> Array:
        result = np.asarray(type(self).function(*arrays))
        return result if self.is_comparison else result.astype(arrays[0].dtype, copy=False)


class _Rounding(Elementwise, abstract=True):
    rounding: ClassVar[Rounding]
    on_dims = staticmethod(lambda x: x)

    def simplify(self, x: Value) -> Value | None:
        rounded = round_to_dims(x, self.rounding)
        return dims_to_tensor(rounded, x.dtype, tuple(map(int, x.shape))) if rounded else None


class _Division(Elementwise, abstract=True):
    """A division, which fails on an integer divisor of zero."""

    operand_kinds = "numbers"
    exact_on = "i"

    def can_fail(self, node: Node) -> bool:
        divisor = node.operands[1]
        if not is_integer(divisor.dtype):
            return False
        return not (divisor.is_constant and constant_of(divisor, "a divisor").all())

    def guard(self, x: Value, y: Value) -> Value:
        is_zero = eq(y, 0)
        assert_(~broadcast_to(is_zero, broadcast_shapes(x.shape, y.shape)), _DIVISION_BY_ZERO)
        return emit(self, x, select(is_zero, 1, y))


def _remove_identity(x: Value, y: Value, identity: int) -> Value | None:
    """Return `x` if `y` is the constant `identity`, and changes neither its rank nor its dtype."""
    weight = y.weight
    if weight and weight.size == 1 and y.rank <= x.rank and y.dtype == x.dtype:
        return x if weight.read().item() == identity else None
    return None


def _evaluate_special(name: str, x: Array) -> Any:
    import scipy.special

    return getattr(scipy.special, name)(x.astype(dtypes.get_compute_dtype(x.dtype), copy=False))


def _divide(x: Array, y: Array) -> Any:
    return x / y if is_float(x.dtype) else (x - _compute_remainder(x, y)) // y


def _compute_remainder(x: Array, y: Array) -> Any:
    if is_integer(y.dtype) and x.size and not y.all():
        raise ShapeError(_DIVISION_BY_ZERO)
    return np.fmod(x, y)


def _compute_power(x: Array, y: Array) -> Any:
    if is_float(x.dtype):
        return np.power(x, y)
    inverse = np.where(np.abs(x) == 1, np.power(x, y & 1), 0)
    return np.where(y < 0, inverse, np.power(x, np.maximum(y, 0)))


def _divide_dims(x: Dim, y: Dim) -> Dim | None:
    if y == 0 or not is_proven_le(0, y):
        return None
    return dims.floordiv(x, y) if is_proven_le(0, x) else -(-x // y) if is_proven_le(x, 0) else None


def _compute_dim_remainder(x: Dim, y: Dim) -> Dim | None:
    quotient = _divide_dims(x, y)
    return None if quotient is None else x - y * quotient


def _compute_dim_power(x: Dim, y: Dim) -> Dim | None:
    return dims.product([x] * y) if isinstance(y, int) and 0 <= y <= 4 else None


class Neg(Elementwise):
    function = staticmethod(np.negative)
    operand_kinds = "numbers"
    on_dims = staticmethod(operator.neg)


class Abs(Elementwise):
    function = staticmethod(np.abs)
    operand_kinds = "numbers"
    on_dims = staticmethod(lambda x: dims.maximum(x, -x))


class Sign(Elementwise):
    function = staticmethod(np.sign)
    operand_kinds = "numbers"
    on_dims = staticmethod(lambda x: dims.clamp(x, -1, 1))


class Floor(_Rounding):
    function = staticmethod(np.floor)
    rounding = "floor"


class Ceil(_Rounding):
    function = staticmethod(np.ceil)
    rounding = "ceil"


class Round(_Rounding):
    """Round half to even."""

    function = staticmethod(np.rint)
    rounding = "round"


class Sqrt(Elementwise):
    function = staticmethod(np.sqrt)


class Exp(Elementwise):
    function = staticmethod(np.exp)


class Expm1(Elementwise):
    function = staticmethod(np.expm1)


class Log(Elementwise):
    function = staticmethod(np.log)


class Log1p(Elementwise):
    function = staticmethod(np.log1p)


class Sin(Elementwise):
    function = staticmethod(np.sin)


class Cos(Elementwise):
    function = staticmethod(np.cos)


class Tanh(Elementwise):
    function = staticmethod(np.tanh)


class Erf(Elementwise):
    function = staticmethod(partial(_evaluate_special, "erf"))


class Erfc(Elementwise):
    function = staticmethod(partial(_evaluate_special, "erfc"))


class Add(Elementwise):
    function = staticmethod(np.add)
    operand_kinds = "numbers"
    on_dims = staticmethod(operator.add)
    on_fractions = staticmethod(partial(combine_numerators, operator.add))

    def simplify(self, x: Value, y: Value) -> Value | None:
        if is_float(x.dtype):  # adding 0.0 turns -0.0 into 0.0, which a division can detect
            return None
        return _remove_identity(y, x, 0) or _remove_identity(x, y, 0)


class Sub(Elementwise):
    function = staticmethod(np.subtract)
    operand_kinds = "numbers"
    on_dims = staticmethod(operator.sub)
    on_fractions = staticmethod(partial(combine_numerators, operator.sub))

    def simplify(self, x: Value, y: Value) -> Value | None:
        return _remove_identity(x, y, 0)


class Mul(Elementwise):
    function = staticmethod(np.multiply)
    operand_kinds = "numbers"
    on_dims = staticmethod(operator.mul)
    on_fractions = staticmethod(multiply_fractions)

    def simplify(self, x: Value, y: Value) -> Value | None:
        return _remove_identity(y, x, 1) or _remove_identity(x, y, 1)


class Div(_Division):
    """Integer division truncates toward zero."""

    function = staticmethod(_divide)
    on_dims = staticmethod(_divide_dims)
    on_fractions = staticmethod(divide_fractions)

    def simplify(self, x: Value, y: Value) -> Value | None:
        return _remove_identity(x, y, 1)


class Rem(_Division):
    """The remainder, with the sign of the dividend."""

    function = staticmethod(_compute_remainder)
    on_dims = staticmethod(_compute_dim_remainder)


class Pow(Elementwise):
    """An integer's negative power truncates toward zero."""

    function = staticmethod(_compute_power)
    operand_kinds = "numbers"
    on_dims = staticmethod(_compute_dim_power)
    exact_on = "i"


class Atan2(Elementwise):
    function = staticmethod(np.arctan2)


class Minimum(Elementwise):
    function = staticmethod(np.minimum)
    operand_kinds = "numbers"
    on_dims = staticmethod(dims.minimum)
    on_fractions = staticmethod(partial(combine_numerators, dims.minimum))


class Maximum(Elementwise):
    function = staticmethod(np.maximum)
    operand_kinds = "numbers"
    on_dims = staticmethod(dims.maximum)
    on_fractions = staticmethod(partial(combine_numerators, dims.maximum))


class _Bitwise(Elementwise, abstract=True):
    """Logical on booleans, and bitwise on integers."""

    operand_kinds = "integers or booleans"
    exact_on = "b"


class Not(_Bitwise):
    function = staticmethod(np.invert)
    on_dims = staticmethod(lambda x: 1 - x)


class And(_Bitwise):
    function = staticmethod(np.bitwise_and)
    on_dims = staticmethod(dims.minimum)


class Or(_Bitwise):
    function = staticmethod(np.bitwise_or)
    on_dims = staticmethod(dims.maximum)


class Xor(_Bitwise):
    function = staticmethod(np.bitwise_xor)
    on_dims = staticmethod(lambda x, y: x + y - 2 * x * y)


class ShiftLeft(Elementwise):
    """A count outside [0, bits) shifts out every bit."""

    function = staticmethod(np.left_shift)
    operand_kinds = "integers"


class ShiftRight(Elementwise):
    """Arithmetic on signed integers. A count outside [0, bits) shifts out every bit."""

    function = staticmethod(np.right_shift)
    operand_kinds = "integers"


class Eq(Elementwise):
    function = staticmethod(np.equal)
    operand_kinds = "numbers or booleans"
    on_dims = staticmethod(lambda x, y: indicator_le(x, y) * indicator_le(y, x))
    is_comparison = True


class Lt(Elementwise):
    function = staticmethod(np.less)
    operand_kinds = "numbers"
    on_dims = staticmethod(lambda x, y: indicator_le(x + 1, y))
    is_comparison = True


class Le(Elementwise):
    function = staticmethod(np.less_equal)
    operand_kinds = "numbers"
    on_dims = staticmethod(indicator_le)
    is_comparison = True


def _make_unary(op_class: type[Elementwise]) -> Callable[[Value], Value]:
    op = op_class()
    return attach_op_class(lambda x: emit(op, x), op_class)


def _make_binary(op_class: type[Elementwise]) -> Callable[[Operand, Operand], Value]:
    op = op_class()
    return attach_op_class(lambda x, y: emit(op, *_to_values(x, y)), op_class)


def _to_values(x: Operand, y: Operand) -> tuple[Value, Value]:
    """Convert a number or dimension to a scalar of the other operand's dtype."""
    if isinstance(x, Value):
        return x, y if isinstance(y, Value) else scalar(y, x.dtype)
    if not isinstance(y, Value):
        raise TypeError(f"one operand must be a Value, to give the dtype, but x={x!r}, y={y!r}")
    return scalar(x, y.dtype), y


neg = _make_unary(Neg)
abs_ = _make_unary(Abs)
sign = _make_unary(Sign)
floor = _make_unary(Floor)
ceil = _make_unary(Ceil)
round_ = _make_unary(Round)
sqrt = _make_unary(Sqrt)
exp = _make_unary(Exp)
expm1 = _make_unary(Expm1)
log = _make_unary(Log)
log1p = _make_unary(Log1p)
sin = _make_unary(Sin)
cos = _make_unary(Cos)
tanh = _make_unary(Tanh)
erf = _make_unary(Erf)
erfc = _make_unary(Erfc)
add = _make_binary(Add)
sub = _make_binary(Sub)
mul = _make_binary(Mul)
div = _make_binary(Div)
rem = _make_binary(Rem)
pow_ = _make_binary(Pow)
atan2 = _make_binary(Atan2)
minimum = _make_binary(Minimum)
maximum = _make_binary(Maximum)
not_ = _make_unary(Not)
and_ = _make_binary(And)
or_ = _make_binary(Or)
xor = _make_binary(Xor)
shift_left = _make_binary(ShiftLeft)
shift_right = _make_binary(ShiftRight)
eq = _make_binary(Eq)
lt = _make_binary(Lt)
le = _make_binary(Le)


def ne(x: Operand, y: Operand) -> Value:
    return not_(eq(x, y))


class Select(Op):
    """The second operand where the first is true, else the third. The other never affects it."""

    elementwise = True

    def infer(self, condition: TensorType, x: TensorType, y: TensorType) -> TensorType:
        if condition.dtype != BOOL or x.dtype != y.dtype:
            raise ShapeError(
                "select takes a boolean condition and operands of one dtype, "
                f"but got condition={condition}, x={x}, y={y}."
            )
        return x.with_shape(broadcast_shapes(condition.shape, broadcast_shapes(x.shape, y.shape)))

    def evaluate(self, condition: Array, x: Array, y: Array) -> Array:
        return np.where(condition, x, y)

    def simplify(self, condition: Value, x: Value, y: Value) -> Value | None:
        weight = condition.weight
        if not weight or weight.size != 1:
            return None
        shape = self.infer(*(TensorType(v.dtype, v.shape) for v in (condition, x, y))).shape
        return broadcast_to(x if weight.read().item() else y, shape)

    def propagate(self, *symbolic_values: Array) -> Array:
        def select_dim(condition: Dim | None, x: Dim | None, y: Dim | None) -> Dim | None:
            if isinstance(condition, int):
                return x if condition else y
            if condition is None or x is None or y is None:
                return None
            # Each select in a chain could double the terms.
            is_short = len(get_terms(condition)) * len(get_terms(x - y)) <= _MAX_SELECTED_TERMS
            return dims.where(condition, x, y) if is_short else None

        rows = np.broadcast(*symbolic_values)
        return make_object_array((select_dim(*row) for row in rows), rows.shape)


def select(condition: Value, x: Operand, y: Operand) -> Value:
    return emit(Select(), condition, *_to_values(x, y))
