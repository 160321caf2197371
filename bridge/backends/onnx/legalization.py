"""The ONNX target, and the extra rewrites that a module needs to run on ONNX Runtime.

The emitter applies the tables of `TARGET` inline, so that writing a file never copies the graph.
"""

from collections.abc import Sequence

from bridge.backends.legalization import narrow_dtypes
from bridge.backends.legalization.decompositions import DECOMPOSITIONS
from bridge.backends.legalization.driver import (
    STRUCTURAL_OPS,
)
from bridge.backends.onnx.lowerings import LOWERINGS
from bridge.backends.op_table import is_op
from bridge.backends.protocol import (
    AssertionMode,
    Decomposition,
    Rewrite,
    Target,
)
from bridge.common import ops
from bridge.common.errors import BridgeError
from bridge.common.ir import dtypes
from bridge.common.ir.builder import Builder, get_builder
from bridge.common.ir.composite import Composite
from bridge.common.ir.dtypes import FLOAT32, DType
from bridge.common.ir.graph import Graph, Node, Value
from bridge.common.ir.types import TensorType
from bridge.common.ir.weights import ComputedWeight
from bridge.common.passes.rebuilder import Rebuilder


def _select_decomposition(node: Node) -> Rewrite | None:
    return None if type(node.op) in LOWERINGS else DECOMPOSITIONS.get(type(node.op))


TARGET = Target(
    "ONNX",
    AssertionMode.STATUS_OUTPUT,
    legal_ops=STRUCTURAL_OPS.union(LOWERINGS),
    native_composites={op: lambda node: True for op in LOWERINGS if issubclass(op, Composite)},
    decompositions=[Decomposition(_select_decomposition, DECOMPOSITIONS)],
)


def _downcast(x: Value, dtype: DType) -> Value:
    return (
        narrow_dtypes.round_in_float32(x, dtype)
        if _is_emulated_dtype(dtype)
        else ops.cast(x, dtype)
    )


def get_exchange_dtype(value: Value) -> DType:
    """Return the dtype in which ONNX Runtime, which has only NumPy's dtypes, passes `value`."""
    if not dtypes.is_narrow(value.dtype) or not isinstance(value.type, TensorType):
        return value.dtype
    return FLOAT32 if dtypes.is_float(value.dtype) else dtypes.INT32


def _is_tanh_gelu(node: Node) -> bool:
    """The tanh form of Gelu keeps only two or three digits of its negative tail."""
    return is_op(node.op, ops.gelu) and vars(node.op)["approximate"]


def _is_emulated_dtype(dtype: DType) -> bool:
    """No CPU kernel takes 4-bit or 6-bit floats, so they are represented as float32."""
    return dtypes.get_dtype_name(dtype).startswith(("float4_", "float6_"))


class _RuntimeLegalizer(Rebuilder):
    def visit(self, node: Node, operands: tuple[Value, ...]) -> Sequence[Value]:
        op = node.op
        if isinstance(op, Composite) and _is_tanh_gelu(node):
            return op.expand(*operands)
        if not op.regions and any(
            _is_emulated_dtype(v.dtype) for v in (*node.operands, *node.results)
        ):
            return self._emit_in_float32(node, operands)
        return self.copy(node, operands)

    def _emit_in_float32(self, node: Node, operands: tuple[Value, ...]) -> Sequence[Value]:
        op = node.op.map_dims(self.substitution)
        if isinstance(op, Composite):
            types = [self.substitute_type(value.type) for value in node.operands]
            return _RuntimeLegalizer().inline(op.trace_body(types), operands)
        if isinstance(op, ops.Constant):
            weight = op.weight
            upcast = ComputedWeight(
                weight.name, FLOAT32, weight.shape, lambda: weight.read().astype(FLOAT32)
            )
            return [get_builder().add_constant(upcast)]
        if isinstance(op, ops.Bitcast):
            raise BridgeError(
                "ONNX Runtime cannot bitcast a 4-bit or 6-bit float; choose the numpy back end."
            )
        return narrow_dtypes.emit_with_upcast(node, op, operands, lambda x: x, _downcast)


def _needs_legalization(node: Node) -> bool:
    is_emulated = any(_is_emulated_dtype(value.dtype) for value in node.results)
    return is_emulated or _is_tanh_gelu(node)


def legalize_for_runtime(graph: Graph) -> Graph:
    """Rewrite `graph` for the dtypes that ONNX Runtime can exchange and has kernels for."""
    boundary_values = (*graph.parameters, *graph.results)
    is_exchangeable = all(get_exchange_dtype(value) == value.dtype for value in boundary_values)
    if is_exchangeable and not any(map(_needs_legalization, graph.walk())):
        return graph
    with Builder(checks=False) as builder:
        builder.defines += graph.defines
        arguments = []
        for value in graph.parameters:
            exchange_dtype = get_exchange_dtype(value)
            type = (
                value.type
                if exchange_dtype == value.dtype
                else TensorType(exchange_dtype, value.shape)
            )
            parameter = builder.add_parameter(type)
            arguments.append(
                parameter if _is_emulated_dtype(value.dtype) else ops.cast(parameter, value.dtype)
            )
        results = _RuntimeLegalizer().inline(graph, arguments)
        return builder.finish([ops.cast(value, get_exchange_dtype(value)) for value in results])
