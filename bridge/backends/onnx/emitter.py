"""Lowering the nodes of one graph or region to ONNX operations."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

from bridge.backends.legalization.decompositions import (
    DECOMPOSITIONS,
    apply_to_complex_parts,
    is_additive,
)
from bridge.backends.legalization.narrow_dtypes import emit_with_upcast
from bridge.backends.onnx import opsets
from bridge.backends.onnx.checks import TOKEN_TYPE, CheckEmitter
from bridge.backends.onnx.constants import InitializerCache
from bridge.backends.onnx.dimensions import DimEmitter
from bridge.backends.onnx.fusions import break_unsafe_fusions
from bridge.backends.onnx.lowering_table import LOWERINGS, OnnxLowering, find_wider_dtype
from bridge.backends.onnx.ordering import order_after_checks
from bridge.backends.onnx.records import Operation, Region, Tensor
from bridge.backends.onnx.sensitivity import find_sensitive_nodes
from bridge.common import ops
from bridge.common.dims import Dim
from bridge.common.errors import BridgeError, SourceLocation
from bridge.common.ir import dtypes
from bridge.common.ir.builder import Builder, get_builder
from bridge.common.ir.composite import Composite
from bridge.common.ir.dtypes import DType
from bridge.common.ir.graph import Graph, Module, Node, Value
from bridge.common.ir.types import TensorType, Type

type Result = Tensor | Value

_MAX_NESTING_DEPTH = 30  # protobuf parsers stop at 100 levels, and a region takes three
_EMPTY_TENSOR_PRODUCERS = (ops.BroadcastTo, ops.Cast, ops.Bitcast)  # these create the empty tensors


class OnnxEmitter:
    """Emits the ONNX nodes of one graph. IR values that a lowering builds are lowered on use."""

    def __init__(
        self,
        graph: Graph,
        opset: int,
        device: str,
        framework: str,
        outer: OnnxEmitter | None = None,
    ) -> None:
        self.graph, self.opset, self.device, self._outer = graph, opset, device, outer
        self.framework = framework  # of the source model
        self._initializers: InitializerCache = (
            outer._initializers if outer else InitializerCache(graph)
        )
        self._tensors: dict[Value, Tensor] = outer._tensors if outer else {}
        self._depth: int = outer._depth + 1 if outer else 0
        self._source: SourceLocation | None = outer._source if outer else None
        self.notes: dict[str, None] = outer.notes if outer else {}
        self.dimensions: DimEmitter = DimEmitter(self, outer.dimensions if outer else None)
        self._root: OnnxEmitter = outer._root if outer else self
        self._node: Node | None = None  # of `graph`, which is being lowered
        self.checks = CheckEmitter(self)
        self.norm_variances: set[Tensor] = set()  # of the norms that ONNX Runtime may fuse
        self.operations: list[Operation] = []
        self._cache: dict[Any, Tensor] = {}

    def emit(self, op_type: str, *inputs: Result | None, **attributes: Any) -> Tensor:
        """Emit a single-output operator, or reuse the output of an identical one."""
        tensors = tuple([self.get_tensor(item) if item else None for item in inputs])
        key = (op_type, tensors, *attributes.items())
        emitter: OnnxEmitter | None = self
        while emitter:
            if cached := emitter._cache.get(key):
                return cached
            emitter = emitter._outer
        output = self._cache[key] = Tensor()
        self.operations.append(Operation(op_type, tensors, (output,), attributes, self._source))
        return output

    def emit_unshared(
        self, count: int, op_type: str, *inputs: Result | None, **attributes: Any
    ) -> tuple[Tensor, ...]:
        """Emit an operator with `count` outputs, without common subexpression elimination."""
        tensors = tuple([self.get_tensor(item) if item else None for item in inputs])
        outputs = tuple(Tensor() for _ in range(count))
        self.operations.append(Operation(op_type, tensors, outputs, attributes, self._source))
        return outputs

    def emit_named(self, name: str, op_type: str, *inputs: Tensor) -> Tensor:
        """Emit an operator with one output, in a node called `name`."""
        output = Tensor()
        self.operations.append(Operation(op_type, inputs, (output,), {}, None, name))
        return output

    def take_operations(self) -> list[Operation]:
        """Remove and return the emitted operations. Later ones reuse none of their outputs."""
        operations, self.operations = self.operations, []
        self._cache.clear()
        return operations

    def get_tensor(self, item: Result) -> Tensor:
        if isinstance(item, Tensor):
            return item
        if item not in self._tensors:
            builder = get_builder()
            pending, builder.nodes = builder.nodes, []
            for node in pending:
                self._lower_node(node)
        return self._tensors[item]

    def wrap_tensor(self, tensor: Tensor, type: Type) -> Value:
        """Wrap `tensor` in an IR value of `type`, for use as an operand of IR operations."""
        value = Value(type)
        self._tensors[value] = tensor
        return value

    def emit_dims(self, dims: Iterable[Dim]) -> Tensor:
        return self.dimensions.emit_vector(dims)

    def get_dtype_code(self, dtype: DType) -> int:
        return opsets.get_dtype_code(dtype, self.opset)

    def is_source_operator(self, op_type: str) -> bool:
        """Whether the node comes from an ONNX `op_type`, whose behaviour must not change."""
        return self.framework == "onnx" and self._source is not None and self._source.op == op_type

    def needs_exact_zeros(self) -> bool:
        """Whether the result must be accurate near 0 and keep its sign there, as in the source."""
        return self.framework != "onnx" and self._node in self._root._sensitive_nodes

    @cached_property
    def _sensitive_nodes(self) -> frozenset[Node]:
        return find_sensitive_nodes(self.graph)

    def require_opset(self, opset: int, feature: str) -> None:
        opsets.require_opset(self.opset, opset, feature)

    def lower_region(self, graph: Graph, token_index: int | None = None) -> Region:
        """Lower a region. Its check token becomes output `token_index`, if that is set."""
        if self._depth == _MAX_NESTING_DEPTH:
            raise BridgeError(
                f"ONNX cannot nest more than {_MAX_NESTING_DEPTH} loops and branches; "
                "choose another target."
            )
        emitter = OnnxEmitter(graph, self.opset, self.device, self.framework, self)
        inputs = emitter._bind_parameters()
        outputs = emitter._lower_graph()
        if token_index is not None:
            token = emitter.checks.token or emitter.copy_tensor(emitter.emit_dims([0]), TOKEN_TYPE)
            token.type = TOKEN_TYPE
            outputs.insert(token_index, token)
        return Region(inputs, emitter.operations, outputs)

    def lower_module(self, module: Module, passed_through: Sequence[int], checks: bool) -> Region:
        """Lower the main graph. The outputs at the indices `passed_through` are its inputs."""
        inputs = self._bind_parameters()
        with Builder(conditional=True, checks=False):
            entry_checks = self.checks.emit_input_checks(module, checks=checks)
            outputs = self._lower_graph(passed_through, frozenset(entry_checks))
            if token := self.checks.token:
                return order_after_checks(self, inputs, outputs, token)
        return Region(inputs, self.operations, outputs)

    def _bind_parameters(self) -> list[Tensor]:
        graph = self.graph
        inputs = [Tensor(value.type) for value in graph.parameters]
        self._bind_values(graph.parameters, inputs)
        self.dimensions.record_definitions(graph.defines, graph.parameters)
        return inputs

    def _lower_graph(
        self, passed_through: Sequence[int] = (), skipped: frozenset[Node] = frozenset()
    ) -> list[Tensor]:
        """Return a distinct tensor for each output, except for inputs in `passed_through`."""
        graph = self.graph
        for node in graph.nodes:
            self._node, self._source = node, node.source or self._source
            if node.op.regions or not node.op.asserts:
                self._lower_node(node)
            elif node not in skipped:
                with Builder(conditional=True, checks=False):
                    self.checks.emit_assertion(node.op, *node.operands)
        self.operations = break_unsafe_fusions(self, self.operations)
        unassigned = {tensor for operation in self.operations for tensor in operation.outputs}
        outputs = []
        for index, value in enumerate(graph.results):
            tensor = self._tensors[value]
            if tensor not in unassigned and index not in passed_through:
                tensor = self.copy_tensor(tensor, value.type)
            unassigned.discard(tensor)
            tensor.type = value.type
            outputs.append(tensor)
        return outputs

    def copy_tensor(self, tensor: Tensor, type: Type) -> Tensor:
        if dtypes.is_narrow(type.dtype) and isinstance(type, TensorType):  # Identity lacks kernels
            return self.emit_unshared(1, "Cast", tensor, to=self.get_dtype_code(type.dtype))[0]
        return self.emit_unshared(1, "Identity", tensor)[0]

    def _bind_values(self, values: Sequence[Value], tensors: Sequence[Tensor]) -> None:
        for value, tensor in zip(values, tensors, strict=True):
            self._tensors[value] = tensor
            tensor.type = tensor.type or value.type
            if type(value.type) is TensorType:
                self.dimensions.record_axes(value.type.shape, tensor)

    def _lower_node(self, node: Node) -> None:
        op, results = node.op, node.results
        if not results and not op.regions:  # `guards` has emitted a decomposition's assertions
            return
        if type(op) is ops.Constant:
            self._tensors[results[0]] = self._initializers.get_initializer(results[0], op.weight)
            return
        tensors = None
        if results and results[0].is_constant:
            tensors = self._initializers.fold_node(node, [self._tensors[v] for v in node.operands])
        if tensors is None:
            with Builder(conditional=True, checks=False) as builder:
                builder.source = self._source
                lowered = self._dispatch_node(node)
                if isinstance(lowered, Tensor | Value):
                    tensors = (self.get_tensor(lowered),)
                else:
                    tensors = tuple(map(self.get_tensor, lowered))
        self._bind_values(results, tensors)
        if node.defines:
            self.dimensions.record_definitions(node.defines, results)

    def _dispatch_node(self, node: Node) -> Any:
        op, operands = node.op, node.operands
        if op.regions:
            return LOWERINGS[type(op)].function(self, *operands, **vars(op))
        is_empty = all(map(_is_empty, node.results)) and not node.defines
        if is_empty and not isinstance(op, _EMPTY_TENSOR_PRODUCERS):
            return [ops.full(value.shape, 0, value.dtype) for value in node.results]
        is_complex = dtypes.is_complex(node.results[0].dtype)
        if is_complex and not isinstance(op, ops.Bitcast):
            return op.expand(*operands) if isinstance(op, Composite) else _lower_complex(node)
        lowering = LOWERINGS.get(type(op))
        if (
            lowering
            and lowering.since <= self.opset
            and (lowered := self._apply_lowering(lowering, node)) is not None
        ):
            return lowered
        if isinstance(op, Composite):
            return op.expand(*operands)
        if decomposition := DECOMPOSITIONS.get(type(op)):
            return decomposition(*operands, **vars(op))
        if lowering:
            self.require_opset(lowering.since, op.name)
        raise _create_unsupported_error(node)

    def _apply_lowering(self, lowering: OnnxLowering, node: Node) -> Any:
        op, operands = node.op, node.operands
        supported = lowering.supported_dtypes
        if supported is None:
            return lowering.function(self, *operands, **vars(op))
        dtype = operands[lowering.dtype_operand].dtype
        if dtypes.get_dtype_name(dtype) not in supported:
            if (compute_dtype := find_wider_dtype(dtype, supported)) is None:
                return None

            def upcast(value: Value) -> Value:
                return ops.cast(value, compute_dtype) if value.dtype == dtype else value

            return emit_with_upcast(
                node, op, operands, upcast, first_upcast_index=lowering.dtype_operand
            )
        return lowering.function(self, *operands, **vars(op))


def _is_empty(value: Value) -> bool:
    return type(value.type) is TensorType and 0 in value.type.shape


def _create_unsupported_error(node: Node) -> BridgeError:
    operands = ", ".join(map(str, node.operands))
    return BridgeError(f"ONNX cannot express {node.op.name} of {operands}; choose another target.")


def _lower_complex(node: Node) -> Value:
    if not is_additive(node):
        raise _create_unsupported_error(node)
    return apply_to_complex_parts(node.op, *node.operands)
