"""The Relax targets, and the passes that legalize a module for them. They do not need TVM."""

from bridge.backends.constants import remove_all_constants
from bridge.backends.legalization import decompositions, narrow_dtypes
from bridge.backends.legalization.driver import legalize_module
from bridge.backends.op_table import get_op_classes
from bridge.backends.protocol import AssertionMode, Decomposition, Rewrite, Target
from bridge.backends.relax.decompositions import DECOMPOSITIONS, select_decomposition
from bridge.backends.relax.native_composites import NATIVE_COMPOSITES, SPATIAL_RANKS
from bridge.common import ops
from bridge.common.ir import dtypes
from bridge.common.ir.builder import MAX_FOLDED_ELEMENTS
from bridge.common.ir.composite import Composite
from bridge.common.ir.dtypes import FLOAT16, FLOAT32, FLOAT64
from bridge.common.ir.graph import Module, Node, Value
from bridge.common.ir.op import OPS
from bridge.common.ir.types import TensorType

BACKEND_HINT = 'Use backend="numpy" or backend="onnxruntime".'

# These round once in float16, or accumulate in float32 by themselves.
_EXACT_IN_FLOAT16 = get_op_classes(
    ops.add, ops.sub, ops.mul, ops.div, ops.Matmul, ops.Conv, ops.Cast
)
_COPYING_OPS = (ops.Movement, ops.Gather, ops.GatherNd, ops.Select, ops.Bitcast)
# Their Relax kernels hide their sums and products from `runtime.precision` and `runtime.cpu`.
_DECOMPOSED_AT_RUNTIME = get_op_classes(
    ops.attention, ops.conv_transpose, ops.layer_norm, ops.rms_norm, ops.softmax, ops.log_softmax
)


def _select_kernel_fallback(node: Node) -> Rewrite | None:
    """Select the decomposition of a primitive whose Relax kernel rejects these operands."""
    op = node.op
    if isinstance(op, ops.Pow):
        is_supported = narrow_dtypes.get_upcast_dtype(node.operands[0].dtype) in (FLOAT32, FLOAT64)
    elif isinstance(op, ops.Conv | ops.WindowReduce):
        has_empty_filter = isinstance(op, ops.Conv) and 0 in node.operands[1].shape[1:]
        is_supported = node.operands[0].rank in SPATIAL_RANKS and not has_empty_filter
    else:
        return None
    if is_supported or node.results[0].is_constant:
        return None
    return decompositions.DECOMPOSITIONS[type(op)]


def _needs_upcast(node: Node) -> bool:
    op, values = node.op, (*node.operands, *node.results)
    if op.regions or op.asserts or isinstance(op, _COPYING_OPS):
        return False
    if not all(type(v.type) is TensorType for v in values) or node.results[0].is_constant:
        return False
    if isinstance(op, ops.Cast) and [value.dtype for value in values] == [FLOAT64, FLOAT16]:
        return True
    return any(
        narrow_dtypes.get_upcast_dtype(value.dtype) != value.dtype
        and not (value.dtype == FLOAT16 and type(op) in _EXACT_IN_FLOAT16)
        for value in values
    )


def _upcast(x: Value) -> Value:
    if x.is_constant or not dtypes.is_narrow(x.dtype):
        return ops.cast(x, narrow_dtypes.get_upcast_dtype(x.dtype))
    return narrow_dtypes.decode_bits(x)


def _select_upcast(node: Node) -> Rewrite | None:
    """Compute on narrow dtypes in 32 bits, so that TVM only copies their bytes."""
    if not _needs_upcast(node):
        return None
    return narrow_dtypes.create_upcast_rewrite(node, _upcast, narrow_dtypes.encode_by_table)


# The target of `bridge.to_relax`. Reading `LOWERINGS` would load TVM, so `legal_ops` relies on
# every built-in primitive having a lowering or a decomposition.
TARGET = Target(
    "TVM",
    AssertionMode.STATUS_OUTPUT_AND_DIM_CHECKS,
    legal_ops=frozenset(
        op_class
        for op_class in OPS.values()
        if not issubclass(op_class, Composite) and op_class.__module__.startswith("bridge.common")
    ),
    native_composites=NATIVE_COMPOSITES,
    decompositions=[
        Decomposition(select_decomposition, DECOMPOSITIONS, is_recursive=False),
        Decomposition(_select_kernel_fallback),
        Decomposition(_select_upcast, is_recursive=False),
    ],
    evaluates_constants=True,
)
# The target of the "tvm" back end.
RUNTIME_TARGET = TARGET._replace(
    native_composites={
        op_class: is_native
        for op_class, is_native in NATIVE_COMPOSITES.items()
        if op_class not in _DECOMPOSED_AT_RUNTIME
    }
)


def legalize_for_relax(module: Module, target: Target) -> Module:
    """Legalize a module in which only assertions can fail. Its graph captures the constants."""
    module = legalize_module(module, target)
    return module._replace(graph=remove_all_constants(module.graph))


def collect_weights(module: Module) -> list[Value]:
    """Return the constants of a legalized `module` that are large enough to be parameters."""
    return [value for value in module.graph.captures if value.size > MAX_FOLDED_ELEMENTS]
