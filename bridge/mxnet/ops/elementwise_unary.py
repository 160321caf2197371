"""Unary elementwise operators."""

import math
from collections.abc import Callable
from functools import partial

from bridge.common import ops
from bridge.common.ir import dtypes
from bridge.common.ir.dtypes import FLOAT32
from bridge.common.ir.graph import Value
from bridge.mxnet.ops.conventions import add_sparse_aliases, as_bool, compute_in_float
from bridge.mxnet.ops.validation import require_float, require_min_rank
from bridge.mxnet.registry import converts

type Unary = Callable[[Value], Value]


def register_unary_op(function: Unary, *names: str) -> None:
    @converts(*names)
    def convert(x: Value) -> Value:
        return function(x)


def _compute_cube_root(x: Value) -> Value:
    """One Newton iteration makes the roots of perfect cubes exact."""
    root = ops.sign(x) * ops.pow_(ops.abs_(x), 1 / 3)
    refined = root - (root - x / (root * root)) / 3
    return ops.select(ops.is_finite(refined), refined, root)


def _compute_logarithm(base: int, x: Value) -> Value:
    """Exact at integer powers of `base`, since models take the floor of the result."""
    estimate = ops.log(x) / math.log(base)
    exponent = ops.round_(estimate)
    refined = exponent + ops.log(x / ops.pow_(base, exponent)) / math.log(base)
    return ops.select(ops.is_finite(refined), refined, estimate)


def _compute_gamma(x: Value) -> Value:
    magnitude = ops.exp(ops.log_gamma(x))
    negative = (x < 0) & ops.eq(ops.floor_mod(ops.floor(x), 2), 1)
    pole = (x < 0) & ops.eq(x, ops.floor(x))
    return ops.select(pole, math.nan, ops.select(negative, -magnitude, magnitude))


def _round_half_down(x: Value) -> Value:
    below, above = ops.floor(x), ops.ceil(x)
    return ops.select(x - below <= above - x, below, above)


def _compute_sign(x: Value) -> Value:
    """NaN gives 0."""
    return ops.cast(x > 0, x.dtype) - ops.cast(x < 0, x.dtype)


def _skip_integers(function: Unary) -> Unary:
    return lambda x: function(x) if dtypes.is_float(x.dtype) else x


def _wrap_in_float(function: Unary) -> Unary:
    return partial(compute_in_float, function)


# Each of these also exists for sparse arrays and in NumPy mode.
for _name, _function in {
    "abs": ops.abs_,
    "negative": ops.neg,
    "sign": _compute_sign,
    "square": _wrap_in_float(ops.square),
    "ceil": _skip_integers(ops.ceil),
    "floor": _skip_integers(ops.floor),
    "fix": _skip_integers(ops.trunc),
    "trunc": _skip_integers(ops.trunc),
    "rint": _skip_integers(_round_half_down),
    "sqrt": _wrap_in_float(ops.sqrt),
    "cbrt": _wrap_in_float(_compute_cube_root),
    "exp": _wrap_in_float(ops.exp),
    "expm1": _wrap_in_float(ops.expm1),
    "log": _wrap_in_float(ops.log),
    "log1p": _wrap_in_float(ops.log1p),
    "log2": _wrap_in_float(partial(_compute_logarithm, 2)),
    "log10": _wrap_in_float(partial(_compute_logarithm, 10)),
    "sin": _wrap_in_float(ops.sin),
    "cos": _wrap_in_float(ops.cos),
    "tan": _wrap_in_float(ops.tan),
    "arcsin": _wrap_in_float(ops.asin),
    "arccos": _wrap_in_float(ops.acos),
    "arctan": _wrap_in_float(ops.atan),
    "sinh": _wrap_in_float(ops.sinh),
    "cosh": _wrap_in_float(ops.cosh),
    "tanh": _wrap_in_float(ops.tanh),
    "arcsinh": _wrap_in_float(ops.asinh),
    "arccosh": _wrap_in_float(ops.acosh),
    "arctanh": _wrap_in_float(ops.atanh),
    "degrees": _wrap_in_float(lambda x: x * (180 / math.pi)),
    "radians": _wrap_in_float(lambda x: x * (math.pi / 180)),
}.items():
    register_unary_op(_function, *add_sparse_aliases(_name), f"_npi_{_name}")

register_unary_op(ops.abs_, "_npi_absolute")
register_unary_op(ops.relu, *add_sparse_aliases("relu"), "_npx_relu")
register_unary_op(_wrap_in_float(ops.sigmoid), *add_sparse_aliases("sigmoid"), "_npx_sigmoid")
register_unary_op(_wrap_in_float(ops.softsign), "softsign")
register_unary_op(_wrap_in_float(ops.reciprocal), "reciprocal", "_npi_reciprocal")
register_unary_op(_wrap_in_float(ops.rsqrt), *add_sparse_aliases("rsqrt"))
register_unary_op(_wrap_in_float(lambda x: 1 / _compute_cube_root(x)), "rcbrt")
register_unary_op(ops.erf, "erf", "_npx_erf")
register_unary_op(lambda x: ops.erf_inverse(require_float(x)), "erfinv", "_npx_erfinv")
register_unary_op(_wrap_in_float(_compute_gamma), *add_sparse_aliases("gamma"), "_npx_gamma")
register_unary_op(_wrap_in_float(ops.log_gamma), *add_sparse_aliases("gammaln"), "_npx_gammaln")
register_unary_op(
    _skip_integers(ops.round_away), *add_sparse_aliases("round", "_contrib_round_ste")
)
register_unary_op(_compute_sign, *add_sparse_aliases("_contrib_sign_ste"))
register_unary_op(lambda x: ops.cast(~as_bool(x), x.dtype), "logical_not")


@converts("smooth_l1", "_npx_smooth_l1")
def convert_smooth_l1(x: Value, *, scalar: float = 1.0) -> Value:
    sigma_squared = ops.scalar(scalar * scalar, require_float(x).dtype)
    magnitude, threshold = ops.abs_(x), 1 / sigma_squared
    return ops.select(
        magnitude > threshold, magnitude - 0.5 * threshold, 0.5 * x * x * sigma_squared
    )


@converts("_contrib_quadratic")
def convert_quadratic(x: Value, *, a: float = 0.0, b: float = 0.0, c: float = 0.0) -> Value:
    return compute_in_float(lambda x: x * (a * x + b) + c, x)


@converts("_contrib_div_sqrt_dim")
def convert_div_sqrt_dim(x: Value) -> Value:
    depth = require_min_rank(x, 1).shape[-1]
    return x / ops.cast(ops.sqrt(ops.scalar(depth, FLOAT32)), x.dtype)
