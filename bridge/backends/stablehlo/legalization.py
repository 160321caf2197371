"""Legalization: rewrite a module into the primitives, dtypes and loops that a form supports."""

import math
from functools import partial

from bridge.backends.legalization import data_dependent, decompositions, narrow_dtypes
from bridge.backends.legalization.data_dependent import DATA_DEPENDENT_DECOMPOSITIONS
from bridge.backends.legalization.driver import (
    STRUCTURAL_OPS,
    apply_decompositions,
    legalize_module,
)
from bridge.backends.op_table import OpTable, get_op_classes
from bridge.backends.protocol import (
    AssertionMode,
    Decomposition,
    Rewrite,
    Target,
)
from bridge.backends.stablehlo.checks import ReadDim
from bridge.backends.stablehlo.iree_form import math_functions
from bridge.backends.stablehlo.lowerings import LOWERINGS
from bridge.backends.stablehlo.runtime.diagnostics import OTHER_BACKENDS_HINT
from bridge.backends.stablehlo.stacked_outputs import carry_stacked_outputs
from bridge.common import dims, ops
from bridge.common.errors import BridgeError
from bridge.common.ir import dtypes
from bridge.common.ir.builder import collect_used_symbols
from bridge.common.ir.composite import Composite
from bridge.common.ir.dtypes import FLOAT64, DType
from bridge.common.ir.graph import Graph, Module, Node, Value
from bridge.common.ir.op import Op
from bridge.common.ir.types import TensorType, is_static

COARSE_OPS = get_op_classes(
    *(ops.gelu, ops.silu, ops.softmax, ops.log_softmax, ops.attention),
    *(ops.layer_norm, ops.rms_norm, ops.batch_norm, ops.instance_norm, ops.group_norm),
    *(ops.one_hot, ops.top_k, ops.resize, ops.quantize, ops.dequantize),
    *(ops.rnn, ops.gru, ops.lstm),
)

_COMMON_REWRITES = OpTable[Rewrite](
    DATA_DEPENDENT_DECOMPOSITIONS,
    {
        ops.ArgReduce: data_dependent.decompose_arg_reduce,
        ops.erf: decompositions.decompose_erf,
        ops.erfc: decompositions.decompose_erfc,
    },
)

# IREE's implementations take quadratic time, reject dynamic dimensions, or lose accuracy.
_IREE_REWRITES = OpTable[Rewrite](
    {
        ops.Argsort: data_dependent.decompose_argsort,
        ops.Cumulative: decompositions.decompose_cumulative,
        ops.Dft: decompositions.decompose_dft,
        ops.expm1: decompositions.decompose_expm1,
        ops.log1p: decompositions.decompose_log1p,
        ops.atan2: decompositions.decompose_atan2,
        ops.tanh: math_functions.decompose_tanh,
        ops.pow_: math_functions.decompose_pow,
        ops.sin: math_functions.decompose_sin,
        ops.cos: math_functions.decompose_cos,
    }
)
_UNSIGNED_REWRITES = OpTable[Rewrite](
    {ops.abs_: lambda x: x, ops.neg: lambda x: 0 - x, ops.sign: decompositions.decompose_sign}
)
_ARITHMETIC_OPS = (
    ops.Elementwise,
    ops.Reduce,
    ops.Cumulative,
    ops.Argsort,
    ops.Matmul,
    ops.Windowed,
    ops.Dft,
)
_EXACT_IN_16_BITS = get_op_classes(
    ops.add, ops.sub, ops.mul, ops.neg, ops.abs_, ops.eq, ops.lt, ops.le
)


def create_target(*, for_iree: bool, composites: bool) -> Target:
    """Create the target of either form. `composites` lowers `COARSE_OPS` natively."""
    return Target(
        "StableHLO",
        AssertionMode.STATUS_OUTPUT_AND_DIM_CHECKS,
        legal_ops=STRUCTURAL_OPS.union(LOWERINGS, [ops.If, ops.Loop, ReadDim]),
        native_composites=dict.fromkeys(COARSE_OPS if composites else (), lambda node: True),
        decompositions=[
            Decomposition(partial(_select_rewrite, for_iree=for_iree), _COMMON_REWRITES)
        ],
    )


def require_tensors(module: Module) -> None:
    """Reject sequences and optionals."""
    message = (
        "StableHLO has no type for {}, whose contents are data-dependent. " + OTHER_BACKENDS_HINT
    )
    for name, value in module.inputs.items():
        if type(value.type) is not TensorType:
            raise BridgeError(f"input {name!r}: {message.format(value)}")
    for node in module.graph.walk():
        for value in node.results:
            if type(value.type) is not TensorType:
                raise BridgeError(message.format(value)).add_source(node.source)


def decompose_data_dependent_ops(module: Module, composites: bool) -> Module:
    """Decompose composites and selections, so only regions and `tensor_to_dims` define symbols."""
    require_tensors(module)
    stage = Decomposition(lambda node: DATA_DEPENDENT_DECOMPOSITIONS.get(type(node.op)))
    target = create_target(for_iree=False, composites=composites)
    return apply_decompositions(module, [stage], target.keeps_composite)


def legalize(module: Module, *, for_iree: bool, composites: bool) -> Module:
    require_tensors(module)
    return legalize_module(module, create_target(for_iree=for_iree, composites=composites))


def legalize_body(body: Graph, *, for_iree: bool) -> Graph:
    """Legalize the body of a composite, as a module that defines the body's free symbols."""
    io_names = ("",) * len(body.parameters), ("",) * len(body.results)
    symbols = dims.collect_symbols(value.type for value in body.parameters)
    free_symbols = symbols.union(*map(collect_used_symbols, body.nodes)) - body.local_symbols
    defines = [*body.defines, *sorted(free_symbols, key=lambda symbol: symbol.order)]
    graph = Graph(body.parameters, body.nodes, body.results, defines)
    module = Module(graph, *io_names, checked=False)
    return legalize(module, for_iree=for_iree, composites=False).graph


def _select_rewrite(node: Node, *, for_iree: bool) -> Rewrite | None:
    op, op_class = node.op, type(node.op)
    if op_class in _COMMON_REWRITES:
        return _COMMON_REWRITES[op_class]
    if isinstance(op, ops.Loop):
        return carry_stacked_outputs if len(node.results) > op.carried else None
    if isinstance(op, ops.Random):
        return _decompose_normal if op.distribution == "normal" else None
    if not node.operands or isinstance(op, Composite):
        return None
    x = node.operands[0]
    if narrow_dtypes.get_upcast_dtype(x.dtype) != x.dtype and _needs_upcast(op, x.dtype):
        return narrow_dtypes.create_upcast_rewrite(node)
    if isinstance(op, ops.Pow) and dtypes.is_integer(x.dtype):
        return decompositions.decompose_pow
    if op_class in _UNSIGNED_REWRITES and x.dtype.kind == "u":
        return _UNSIGNED_REWRITES[op_class]
    if for_iree:
        if isinstance(op, ops.Rem) and x.dtype == FLOAT64:
            return math_functions.decompose_rem
        if isinstance(op, ops.Cast) and _is_narrow_byte(x.dtype):
            return lambda x, dtype: ops.cast(narrow_dtypes.decode_bits(x), dtype)
        if isinstance(op, ops.Cast) and _is_narrow_byte(op.dtype):
            return _encode_for_iree
        return _IREE_REWRITES.get(op_class)
    if isinstance(op, ops.Cumulative | ops.Dft) and not is_static([x.shape[op.axis]]):
        return decompositions.DECOMPOSITIONS[op_class]
    return None


def _is_narrow_byte(dtype: DType) -> bool:
    """Return whether `dtype` is an 8-bit or sub-byte type that IREE can only copy."""
    return dtype.itemsize == 1 and dtypes.is_narrow(dtype)


def _encode_for_iree(x: Value, *, dtype: DType) -> Value:
    if dtypes.get_numeric_info(dtype).min > 0:
        raise BridgeError(f"IREE cannot round to {dtype}; use the xla or numpy back end.")
    return narrow_dtypes.encode_by_search(x, dtype=dtype)


def _needs_upcast(op: Op, dtype: DType) -> bool:
    if dtype.itemsize == 2:
        return isinstance(op, _ARITHMETIC_OPS) and type(op) not in _EXACT_IN_16_BITS
    return isinstance(op, _ARITHMETIC_OPS) or (
        isinstance(op, ops.ScatterNd) and op.combine != "replace"
    )


def _decompose_normal(*, distribution: str, shape: dims.Shape, dtype: DType) -> Value:
    """Sample a normal distribution with the Box-Muller transform."""
    radius, angle = (
        ops.random("uniform", shape, dtypes.get_compute_dtype(dtype)) for _ in range(2)
    )
    return ops.cast(ops.sqrt(-2 * ops.log(1 - radius)) * ops.cos(2 * math.pi * angle), dtype)
