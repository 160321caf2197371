"""Arithmetic, logic, casts and activations."""

import numpy as np

from bridge.common import ops
from bridge.common.ir import dtypes
from bridge.common.ir.dtypes import BOOL, FLOAT16, FLOAT32, INT8, INT32, INT64, UINT8
from tests.backends.programs.registry import (
    DIM_BINDINGS_WITH_EMPTY,
    EDGE_DIM_BINDINGS,
    FLOAT_EDGE_INPUTS,
    FLOAT_EDGES,
    FLOATS,
    INTEGERS,
    create_integer_edges,
    create_weight,
    register_program,
)


@register_program(
    *FLOATS, x="T[n]", dim_bindings=EDGE_DIM_BINDINGS, values=FLOAT_EDGE_INPUTS, relative=True
)
def build_float_unary(x):
    exact = [ops.neg, ops.abs_, ops.sign, ops.floor, ops.ceil, ops.round_, ops.is_nan, ops.is_inf]
    transcendental = [
        ops.sqrt,
        ops.exp,
        ops.expm1,
        ops.log,
        ops.log1p,
        ops.sin,
        ops.cos,
        ops.tanh,
        ops.erf,
    ]
    return [f(x) for f in (*exact, *transcendental, ops.erfc, ops.reciprocal, ops.rsqrt)]


@register_program(
    *FLOATS, x="T[n, 1]", y="T[m]", dim_bindings=EDGE_DIM_BINDINGS, values=FLOAT_EDGE_INPUTS
)
def build_float_binary(x, y):
    arithmetic = [ops.add, ops.sub, ops.mul, ops.div, ops.rem, ops.pow_, ops.atan2]
    comparisons = [ops.minimum, ops.maximum, ops.eq, ops.ne, ops.lt, ops.le]
    return [
        *(f(x, y) for f in arithmetic + comparisons),
        ops.select(x < y, x, y),
        ops.clamp(x, -1, 2),
    ]


@register_program(*FLOATS, x="T[n]", dim_bindings=EDGE_DIM_BINDINGS, values={"x": FLOAT_EDGES[:13]})
def build_trigonometry(x):
    circular = [ops.tan, ops.asin, ops.acos, ops.atan]
    return [f(x) for f in (*circular, ops.sinh, ops.cosh, ops.asinh, ops.acosh, ops.atanh)]


@register_program(
    *INTEGERS, x="T[n, 1]", y="T[m]", dim_bindings=EDGE_DIM_BINDINGS, values=create_integer_edges
)
def build_integer_arithmetic(x, y):
    divisor = ops.select(ops.eq(y, 0) | ops.eq(y + 1, 0), 5, y)
    binary = [ops.add, ops.sub, ops.mul, ops.pow_, ops.minimum, ops.maximum, ops.eq, ops.lt, ops.le]
    bits = [ops.and_, ops.or_, ops.xor, ops.shift_left, ops.shift_right]
    return [
        *(f(x) for f in (ops.neg, ops.abs_, ops.sign, ops.not_, ops.relu)),
        *(f(x, y) for f in binary + bits),
        *(f(x, divisor) for f in (ops.div, ops.rem, ops.floor_div, ops.floor_mod)),
        ops.pow_(x, 3),
        ops.clamp(x, 2, 50),
        ops.select(x < y, x, y),
    ]


@register_program(x="bool[n, 1]", y="bool[m]", dim_bindings=DIM_BINDINGS_WITH_EMPTY)
def build_logic(x, y):
    both = x & y
    reductions = [ops.reduce(both, kind, axes) for kind in ("all", "any") for axes in (0, None)]
    moved = [ops.pad(both, [(1, 0), (0, 2)], 1), ops.tile(both, repeats=(2, 1))]
    return [both, x | y, x ^ y, ~x, ops.eq(x, y), ops.select(x, y, ~y), *reductions, *moved]


@register_program(
    x="float32[m]",
    i="int32[m]",
    values={"x": [0, 0.9, 1.5, 100.7, 2.5, 7], "i": [0, -1, 300, -129, 70000]},
)
def build_casts(x, i):
    targets = [dtypes.parse_dtype(name) for name in ("bool", *INTEGERS, *FLOATS)]
    signed = [ops.cast(-x, dtype) for dtype in (INT8, INT32, INT64, BOOL)]
    halves = ops.cast(ops.cast(x * 1.001, FLOAT16), FLOAT32)
    return [*(ops.cast(v, t) for v in (x, i, x > 1) for t in targets), *signed, halves]


@register_program(x="float32[n, 2]", i="int32[n, 2]")
def build_bitcasts(x, i):
    octets = ops.bitcast(i, UINT8)
    same_width = [ops.bitcast(x, INT32), ops.bitcast(i, dtypes.UINT32)]
    return [*same_width, octets, ops.bitcast(i, INT64), ops.bitcast(ops.bitcast(x, UINT8), INT32)]


@register_program(z="complex64[n, 3]")
def build_complex_boundary(z):
    pairs = ops.bitcast(z, FLOAT32)
    return [pairs, ops.bitcast(pairs * 2 + 1, dtypes.COMPLEX64), ops.transpose(z)]


@register_program(x="bfloat16[n, m]")
def build_bfloat16(x):
    product = x @ ops.transpose(x)
    return [x + x * x, ops.exp(x), ops.softmax(x, axis=1), product, ops.cast(x, FLOAT32), x < 0]


@register_program(x="float32[n, m]")
def build_narrow_types(x):
    float8, int4 = dtypes.parse_dtype("float8_e4m3fn"), dtypes.parse_dtype("int4")
    scale = ops.constant(0.25, FLOAT32)
    codes = [ops.quantize(x, scale, dtype=dtype) for dtype in (float8, int4)]
    stored = ops.constant(np.arange(-8, 7).reshape(3, 5).astype(int4))
    floats = [ops.dequantize(c, scale, dtype=FLOAT32) for c in (*codes, stored)]
    return [*codes, *floats, ops.saturating_cast(x * 400, dtype=float8)]


@register_program(
    *FLOATS, x="T[n, m]", dim_bindings=DIM_BINDINGS_WITH_EMPTY, values={"x": FLOAT_EDGES[:15]}
)
def build_activations(x):
    unary_ops = [ops.relu, ops.elu, ops.selu, ops.sigmoid, ops.hard_swish, ops.silu, ops.softplus]
    return [
        *(f(x) for f in (*unary_ops, ops.softsign, ops.mish, ops.gelu)),
        ops.gelu(x, approximate=True),
        ops.leaky_relu(x, alpha=0.2),
        ops.elu(x, alpha=0.5),
        ops.hard_sigmoid(x, alpha=0.2, beta=0.5),
        ops.prelu(x, create_weight(1, dtype=x.dtype)),
        ops.softmax(x, axis=1),
        ops.softmax(x, axis=0),
        ops.log_softmax(x, axis=1),
    ]
