"""Binary elementwise operators, their forms with a scalar attribute, and casts."""

from collections.abc import Callable
from functools import reduce
from typing import Literal

from bridge.common import ops
from bridge.common.errors import ShapeError
from bridge.common.ir import dtypes
from bridge.common.ir.dtypes import BOOL, FLOAT64, INT64, DType, round_to_float32
from bridge.common.ir.graph import Value
from bridge.mxnet.ops.conventions import add_sparse_aliases, as_bool, compute_in_float, make_scalar
from bridge.mxnet.ops.validation import unify_operands
from bridge.mxnet.registry import converts

type Binary = Callable[[Value, Value], Value]


def compute_modulo(x: Value, y: Value) -> Value:
    """Compute the remainder with the sign of `y`, or 0 where `y` is 0."""
    zero = ops.eq(y, 0)
    return ops.select(zero, 0, ops.floor_mod(x, ops.select(zero, 1, y)))


def compute_power(x: Value, y: Value) -> Value:
    """MXNet rounds an integer power to float32 before casting it back."""
    return compute_in_float(lambda result: result, ops.pow_(x, y))


def compute_hypot(x: Value, y: Value) -> Value:
    if not dtypes.is_float(x.dtype):  # an integer result must be exact, since it is truncated
        return compute_in_float(lambda a, b: ops.sqrt(a * a + b * b), x, y)
    x, y = ops.abs_(x), ops.abs_(y)
    larger = ops.maximum(x, y)
    length = larger * ops.sqrt(1 + ops.square(ops.minimum(x, y) / larger))
    return ops.select(ops.eq(larger, 0) | ops.is_inf(larger), larger, length)


def swap_operands(function: Binary) -> Binary:
    return lambda x, y: function(y, x)


def _make_comparison(predicate: Binary) -> Binary:
    """Classic comparisons return 0 and 1 in the dtype of their operands."""
    return lambda x, y: ops.cast(predicate(x, y), x.dtype)


def _make_logical(combine: Binary) -> Binary:
    return _make_comparison(lambda x, y: combine(as_bool(x), as_bool(y)))


def promote_scalar(x: Value, scalar: float, is_int: bool) -> tuple[Value, Value]:
    """Non-float `x` is cast to float64 unless `is_int`; otherwise a boolean becomes int64."""
    if not dtypes.is_float(x.dtype):
        x = ops.cast(x, FLOAT64 if not is_int else INT64 if x.dtype == BOOL else x.dtype)
    return x, make_scalar(scalar, x.dtype)


def register_scalar_op(function: Binary, *names: str) -> None:
    @converts(*names)
    def convert(x: Value, *, scalar: float = 1.0, is_int: bool = True) -> Value:
        return function(*promote_scalar(x, scalar, is_int))


def _register_binary_op(function: Binary, elementwise: str, broadcasting: str, scalar: str) -> None:
    """Register an operator's three forms, each under its space-separated names."""

    @converts(*elementwise.split())
    def convert_elementwise(x: Value, y: Value) -> Value:
        return function(x, y) if x.shape == y.shape else function(*unify_operands(x, y))

    @converts(*broadcasting.split())
    def convert_broadcasting(x: Value, y: Value) -> Value:
        return function(x, y)

    register_scalar_op(function, *scalar.split())


_register_binary_op(
    ops.add,
    "elemwise_add _sparse_elemwise_add _add _plus _Plus _grad_add",
    "broadcast_add broadcast_plus _sparse_broadcast_add _sparse_broadcast_plus",
    "_plus_scalar _PlusScalar _scatter_plus_scalar _npi_add_scalar",
)
_register_binary_op(
    ops.sub,
    "elemwise_sub _sparse_elemwise_sub _sub _minus _Minus",
    "broadcast_sub broadcast_minus _sparse_broadcast_sub _sparse_broadcast_minus",
    "_minus_scalar _MinusScalar _scatter_minus_scalar _npi_subtract_scalar",
)
_register_binary_op(
    ops.mul,
    "elemwise_mul _sparse_elemwise_mul _mul _Mul",
    "broadcast_mul _sparse_broadcast_mul",
    "_mul_scalar _MulScalar _npi_multiply_scalar",
)
_register_binary_op(
    ops.div,
    "elemwise_div _sparse_elemwise_div _div _Div _scatter_elemwise_div",
    "broadcast_div _sparse_broadcast_div",
    "_div_scalar _DivScalar",
)
_register_binary_op(
    compute_modulo, "_mod _Mod", "broadcast_mod", "_mod_scalar _ModScalar _npi_mod_scalar"
)
_register_binary_op(
    compute_power,
    "_power _Power",
    "broadcast_power",
    "_power_scalar _PowerScalar _npi_power_scalar",
)
for _name, _function in {
    "maximum": ops.maximum,
    "minimum": ops.minimum,
    "hypot": compute_hypot,
}.items():
    _register_binary_op(
        _function,
        f"_{_name} _{_name.title()}",
        f"broadcast_{_name} _npi_{_name}",
        f"_{_name}_scalar _{_name.title()}Scalar _npi_{_name}_scalar",
    )
for _name, _function in {
    "equal": _make_comparison(ops.eq),
    "not_equal": _make_comparison(ops.ne),
    "greater": _make_comparison(swap_operands(ops.lt)),
    "greater_equal": _make_comparison(swap_operands(ops.le)),
    "lesser": _make_comparison(ops.lt),
    "lesser_equal": _make_comparison(ops.le),
    "logical_and": _make_logical(ops.and_),
    "logical_or": _make_logical(ops.or_),
    "logical_xor": _make_logical(ops.xor),
}.items():
    _register_binary_op(
        _function,
        f"_{_name} _{_name.title()}",
        f"broadcast_{_name}",
        f"_{_name}_scalar _{_name.title().replace('_', '')}Scalar",
    )
register_scalar_op(
    swap_operands(ops.sub), "_rminus_scalar", "_RMinusScalar", "_npi_rsubtract_scalar"
)
register_scalar_op(swap_operands(ops.div), "_rdiv_scalar", "_RDivScalar")
register_scalar_op(swap_operands(compute_modulo), "_rmod_scalar", "_RModScalar", "_npi_rmod_scalar")
register_scalar_op(
    swap_operands(compute_power), "_rpower_scalar", "_RPowerScalar", "_npi_rpower_scalar"
)


@converts(*add_sparse_aliases("add_n", "ElementWiseSum"))
def convert_add_n(first: Value, *others: Value) -> Value:
    return reduce(ops.add, unify_operands(first, *others))


@converts(*add_sparse_aliases("clip"), "_npi_clip")
def convert_clip(x: Value, *, a_min: float, a_max: float) -> Value:
    low, high = round_to_float32(a_min), round_to_float32(a_max)
    if dtypes.is_integer(x.dtype):
        dtype_min, dtype_max = dtypes.get_extremes(x.dtype)
        low, high = (min(max(bound, dtype_min), dtype_max) for bound in (low, high))
    if low > high:
        return ops.select(
            x > make_scalar(high, x.dtype), make_scalar(high, x.dtype), make_scalar(low, x.dtype)
        )
    return ops.clip(x, make_scalar(low, x.dtype), make_scalar(high, x.dtype))


@converts(*add_sparse_aliases("where"))
def convert_where(condition: Value, x: Value, y: Value) -> Value:
    """A `condition` of rank 1 selects rows."""
    if condition.rank == x.rank:
        condition, x, y = unify_operands(condition, x, y)
    else:
        x, y = unify_operands(x, y)
        ops.unify_shapes(condition.shape, x.shape[:1], "the conditions and the rows")
        condition = ops.reshape(condition, (x.shape[0], *[1] * (x.rank - 1)))
    return ops.select(as_bool(condition), x, y)


@converts("Cast", "cast", "_npi_cast", "_npx_cast")
def convert_cast(x: Value, *, dtype: DType) -> Value:
    return ops.cast(x, dtype)


@converts("amp_cast")
def convert_amp_cast(x: Value, *, dtype: DType) -> Value:
    return ops.cast(x, dtype) if dtypes.is_float(x.dtype) else x


@converts("amp_multicast")
def convert_amp_multicast(
    *values: Value, num_outputs: int, cast_narrow: bool = False
) -> list[Value]:
    """Cast the float operands to their widest dtype, or narrowest with `cast_narrow`."""
    if num_outputs != len(values):
        raise ShapeError(f"num_outputs={num_outputs}, but there are {len(values)} inputs.")
    floats = [x.dtype for x in values if dtypes.is_float(x.dtype)] or [FLOAT64]
    dtype = (min if cast_narrow else max)(floats, key=lambda d: d.itemsize)
    return [convert_amp_cast(x, dtype=dtype) for x in values]


@converts(
    *add_sparse_aliases("stop_gradient"),
    *("BlockGrad", "_copy", "identity", "_np_copy", "_npi_copy"),
)
def convert_identity(x: Value) -> Value:
    return x


converts(*add_sparse_aliases("make_loss"), outputs=("loss",))(convert_identity)


@converts(*add_sparse_aliases("cast_storage"))
def convert_cast_storage(x: Value, *, stype: Literal["csr", "default", "row_sparse"]) -> Value:
    return x


@converts("_contrib_gradientmultiplier")
def convert_gradient_multiplier(x: Value, *, scalar: float = 1.0, is_int: bool = True) -> Value:
    return x


@converts("_identity_with_attr_like_rhs")
def convert_identity_like(x: Value, like: Value) -> Value:
    return unify_operands(x, like)[0]
