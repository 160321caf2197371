"""The builder, which infers types, folds constants and merges equal nodes as they are emitted.

Operations go to the builder of the innermost `with` block.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from types import TracebackType
from typing import Any, Self

import numpy as np

from bridge.common import limits
from bridge.common.dims import Dim, DimExpr, Symbol, collect_symbols, is_proven_le, maximum
from bridge.common.errors import (
    UNEXPECTED_ERRORS,
    BridgeError,
    InternalError,
    SourceLocation,
    make_internal_error,
)
from bridge.common.ir.builtin_ops import Constant, DimsToTensor, make_object_array
from bridge.common.ir.dtypes import INT32, INT64, Array, DType, get_numeric_info, is_float
from bridge.common.ir.graph import Graph, Node, Value
from bridge.common.ir.op import OPS, Op
from bridge.common.ir.types import TensorType, Type, as_type_list, is_static
from bridge.common.ir.weights import ArrayWeight, Weight

MAX_FOLDED_ELEMENTS = 64  # tensors up to this size are folded, and have symbolic values
_MAX_FOLD_WORKSPACE_BYTES = 1 << 22  # large when a small tensor is heavily padded

_current_builder: ContextVar[Builder] = ContextVar("builder")
get_builder = _current_builder.get


class Builder:
    """Collects the nodes of one graph. A region's builder has the enclosing one as `parent`."""

    def __init__(
        self,
        parent: Builder | None = None,
        *,
        conditional: bool = False,
        checks: bool = True,
        may_be_skipped: bool = False,
    ) -> None:
        self.parent = parent
        # Once a graph's assertions are removed, type rules must not emit them again.
        self.checks: bool = parent.checks if parent else checks
        self.root: Builder = parent.root if parent else self
        self.depth: int = parent.depth + 1 if parent else 0
        limits.check_limit("the nesting of loops and branches", self.depth, limits.MAX_NESTING)
        self.regions_traced = 0  # nested loops that widen are traced again at every level
        self.root.regions_traced += 1
        limits.check_limit(
            "the number of loop bodies and branches", self.root.regions_traced, limits.MAX_REGIONS
        )
        # The carried axes that changed when a deeply nested loop was last traced.
        self.widened: dict[Any, set[tuple[int, int]]] = parent.widened if parent else {}
        self.source: SourceLocation | None = parent.source if parent else None
        # Checks in a graph that may not run imply nothing about dimensions outside it.
        self.conditional = conditional or parent is not None
        # In a region that a run may skip, a check that always fails is not an error until it runs.
        self.may_be_skipped: bool = may_be_skipped or bool(parent and parent.may_be_skipped)
        self.deferred_error: BridgeError | None = parent.deferred_error if parent else None
        # If a set, `finish` keeps and records the nodes that can fail even if they are unused.
        self.unused_fallible_nodes: set[Node] | None = None
        self.parameters: list[Value] = []
        self.nodes: list[Node] = []
        self.defines: list[Symbol] = []
        self.used_names: set[str] = parent.used_names if parent else set()
        self._symbol_counter: Iterator[int] = (
            parent._symbol_counter if parent else itertools.count()
        )
        self.measured: set[Symbol] = set()  # defined by this graph's own nodes
        self._pending_symbols: list[Symbol] = []
        self._cache: dict[Any, tuple[Value, ...]] = {}

    def __enter__(self) -> Self:
        self._token = _current_builder.set(self)
        return self

    def __exit__(
        self, error_type: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        _current_builder.reset(self._token)
        if self.deferred_error and isinstance(error, (BridgeError, *UNEXPECTED_ERRORS)):
            raise self.deferred_error from None  # the later error is only its consequence
        if isinstance(error, BridgeError):
            error.add_source(self.source)
        elif isinstance(error, UNEXPECTED_ERRORS) and self.source:
            raise make_internal_error(error).add_source(self.source) from error

    def create_dim(self, limit: Dim | None = None, *, signed: bool = False) -> Symbol:
        """Create a symbol that the node or parameter under construction defines."""
        name = next(n for k in self._symbol_counter if (n := f"n{k}") not in self.used_names)
        self._pending_symbols.append(Symbol(name, -math.inf if signed else 0, limit=limit))
        return self._pending_symbols[-1]

    def add_parameter(self, type: Type) -> Value:
        self.defines += self._take_pending_symbols()
        self.parameters.append(Value(type))
        return self.parameters[-1]

    def finish(self, results: Sequence[Value]) -> Graph:
        """Return the graph that computes `results`, without dead nodes."""
        nodes = self._select_live_nodes(results, frozenset())
        if self.root.unused_fallible_nodes is not None and len(nodes) < len(self.nodes):
            unused = set(self.nodes).difference(nodes)
            if fallible := frozenset(node for node in unused if node.op.can_fail(node)):
                self.root.unused_fallible_nodes |= fallible
                nodes = self._select_live_nodes(results, fallible)
        return Graph(self.parameters, nodes, results, self.defines)

    def _select_live_nodes(self, results: Sequence[Value], roots: frozenset[Node]) -> list[Node]:
        live_values = set(results)
        live_symbols: set[Symbol] = set()
        tracks_symbols = any(node.defines for node in self.nodes)
        if tracks_symbols:
            live_symbols.update(collect_symbols(value.type for value in results))
        live_nodes = []
        for node in reversed(self.nodes):
            if (
                not live_values.isdisjoint(node.results)
                or node.op.asserts
                or node in roots
                or (node.defines and not live_symbols.isdisjoint(node.defines))
            ):
                live_nodes.append(node)
                live_values.update(node.inputs)
                if tracks_symbols:
                    live_symbols.update(collect_used_symbols(node))
        return live_nodes[::-1]

    def add_constant(self, data: Array | Weight) -> Value:
        weight = data if isinstance(data, Weight) else ArrayWeight(data)
        key, root = _get_constant_key(weight), self.root
        if key not in root._cache:
            node = Node(Constant(weight=weight), (), self.source)
            node.results = (Value(TensorType(weight.dtype, weight.shape), node, True),)
            root._cache[key] = node.results
            root.nodes.append(node)
        return root._cache[key][0]

    def emit(self, op: Op, operands: tuple[Value, ...]) -> tuple[Value, ...]:
        """Return the results of `op`: from an equal earlier node, folding, or a new node."""
        key = (op.key, operands)
        scope: Builder | None = self
        while scope:
            if (results := scope._cache.get(key)) is not None:
                return results
            scope = scope.parent
        simplified = op.simplify(*operands) if op.simplify else None
        if simplified is None:
            results = self._create_node(op, operands)
        else:
            results = (simplified,) if isinstance(simplified, Value) else tuple(simplified)
        if not op.random:
            self._cache[key] = results
        return results

    def adopt(self, node: Node) -> tuple[Value, ...]:
        """Reuse a node of another graph, all of whose operands are in this one."""
        op = node.op
        key = _get_constant_key(op.weight) if type(op) is Constant else (op.key, node.operands)
        if not op.random:
            if key in self._cache:
                return self._cache[key]
            self._cache[key] = node.results
        self.nodes.append(node)
        return node.results

    def _take_pending_symbols(self) -> tuple[Symbol, ...]:
        symbols, self._pending_symbols = tuple(self._pending_symbols), []
        return symbols

    def _create_node(self, op: Op, operands: tuple[Value, ...]) -> tuple[Value, ...]:
        if type(op) is Constant:
            return (self.add_constant(op.weight),)
        inferred = op.infer(*[value.type for value in operands])
        types = as_type_list(inferred)
        symbolic_value = _propagate(op, operands, types[0]) if op.propagate else None
        node = Node(
            op, operands, self.source, self._take_pending_symbols() if self._pending_symbols else ()
        )
        for result in types:
            if type(result) is TensorType:
                _check_element_count(result.shape)
        if self.deferred_error and symbolic_value is None and _is_dead_code(node, types):
            return tuple(map(self._create_placeholder, types))
        is_constant = True
        for value in operands:
            if not value.is_constant:
                is_constant = False
                break
        is_constant = is_constant and _is_constant(node, types)
        if is_constant and (folded := self._fold(node, types)) is not None:
            return folded
        is_replaceable = (
            symbolic_value is not None and not node.defines and type(op) is not DimsToTensor
        )
        if is_replaceable and (literal := self._materialize(symbolic_value, types[0].dtype)):
            return (literal,)
        # Constants go in the outermost graph, unless that would make a failure unconditional.
        is_constant = is_constant and not (self.parent and op.can_fail(node))
        node.results = tuple([Value(result, node, is_constant) for result in types])
        if symbolic_value is not None:
            node.results[0].symbolic_value = symbolic_value
        if node.defines:
            self.measured.update(node.defines)
        (self.root if is_constant else self).nodes.append(node)
        return node.results

    def _create_placeholder(self, type: Type) -> Value:
        """Create zeros to replace a result that follows an unconditional failure."""
        shape = tuple(maximum(dim, 0) for dim in type.shape)
        broadcast = OPS["broadcast_to"](shape=shape)  # by name: it is defined in a higher layer
        return self.emit(broadcast, (self.add_constant(np.zeros((), type.dtype)),))[0]

    def _fold(self, node: Node, types: Sequence[Type]) -> tuple[Value, ...] | None:
        weights = [value.weight for value in node.operands]
        small = [weight for weight in weights if weight and weight.size <= MAX_FOLDED_ELEMENTS]
        if (
            not node.op.folds
            or len(small) < len(weights)
            or not all(_is_small(result.shape) for result in types)
        ):
            return None
        if (
            node.op.get_workspace_bytes
            and node.op.get_workspace_bytes(*[v.type for v in node.operands])
            > _MAX_FOLD_WORKSPACE_BYTES
        ):
            return None
        arrays = [weight.read() for weight in small]
        try:
            with np.errstate(all="ignore"):
                results = node.op.evaluate(*arrays)
        except InternalError:
            raise
        except BridgeError:
            return None  # the node fails only if it runs
        results = results if type(results) is tuple else (results,)
        return tuple(self.add_constant(np.asarray(result)) for result in results)

    def _materialize(self, symbolic_value: Any, dtype: DType) -> Value | None:
        """Emit a constant or `DimsToTensor` for `symbolic_value`, if every element is known."""
        items = tuple(symbolic_value.flat)
        if None in items:
            return None
        if is_static(items):
            if not all(-(2**63) <= item < 2**63 for item in items):
                return None
            return self.add_constant(
                np.array(items, np.int64).astype(dtype).reshape(symbolic_value.shape)
            )
        if dtype != INT32 and dtype != INT64:
            return None
        return self.emit(DimsToTensor(sizes=items, shape=symbolic_value.shape, dtype=dtype), ())[0]


def _check_element_count(shape: Sequence[Dim]) -> None:
    count = 1
    for dim in shape:
        if type(dim) is int:
            count *= dim
    if count > limits.MAX_TENSOR_ELEMENTS:
        limits.check_limit("the number of elements in a tensor", count, limits.MAX_TENSOR_ELEMENTS)


def _is_dead_code(node: Node, types: Sequence[Type]) -> bool:
    """Whether a node that follows an unconditional failure is replaced: its shapes may be invalid.

    Scalars and control flow remain, because they carry the failure's status to the caller.
    """
    if node.op.regions or node.defines or any(type(t) is not TensorType for t in types):
        return False
    operand_types = [value.type for value in node.operands]
    if node.op.name == "broadcast_to" and not operand_types[0].shape:
        return any(is_proven_le(dim, -1) for dim in types[0].shape)
    return any(type(t) is TensorType and t.shape for t in (*operand_types, *types))


def _get_constant_key(weight: Weight) -> Any:
    if type(weight) is ArrayWeight and weight.size <= MAX_FOLDED_ELEMENTS:
        return weight.dtype, weight.shape, weight.array.tobytes()
    return weight


def _is_constant(node: Node, types: Sequence[Type]) -> bool:
    op = node.op
    if op.random or op.asserts or op.regions or op.symbols:
        return False
    return all(type(result) is TensorType and is_static(result.shape) for result in types)


def _is_small(shape: Sequence[Dim]) -> bool:
    count = 1
    for dim in shape:
        if isinstance(dim, DimExpr):
            return False
        count *= dim
    return count <= MAX_FOLDED_ELEMENTS


def get_symbolic_value(value: Value) -> Array | None:
    """Return the known elements of a small tensor, or None if it has no symbolic value."""
    weight = value.weight
    if (
        value.symbolic_value is None
        and weight
        and weight.size <= MAX_FOLDED_ELEMENTS
        and weight.dtype.kind in "iubf"
    ):
        items = weight.read().reshape(-1).tolist()
        if not is_float(weight.dtype):
            return make_object_array(map(int, items), weight.shape)
        exact = (int(x) if x.is_integer() and abs(x) <= 2**24 else None for x in items)
        return make_object_array(exact, weight.shape)
    return value.symbolic_value


def is_exact(dim: Dim, dtype: DType) -> bool:
    """Whether the float `dtype` holds `dim` without rounding, for every input."""
    limit = get_exact_limit(dtype)
    return dtype.itemsize == 8 or (is_proven_le(-limit, dim) and is_proven_le(dim, limit))


def get_exact_limit(dtype: DType) -> int:
    """Return the magnitude up to which the float `dtype` holds every integer."""
    return 2 << int(get_numeric_info(dtype).nmant)


def _mask_rounded(symbolic_value: Array | None, dtype: DType) -> Array | None:
    """Mask the elements that the float `dtype` may round, which arithmetic must not use."""
    if symbolic_value is None or not is_float(dtype):
        return symbolic_value
    items = (
        None if dim is None or not is_exact(dim, dtype) else dim for dim in symbolic_value.flat
    )
    return make_object_array(items, symbolic_value.shape)


def _propagate(op: Op, operands: tuple[Value, ...], result: Type) -> Array | None:
    if not op.propagate or not _is_small(result.shape) or result.dtype.kind not in op.exact_on:
        return None
    if result.dtype.itemsize < 4 and result.dtype.kind != "b" and op.elementwise:
        return None  # dimensions overflow it
    is_tracked = any(value.symbolic_value is not None for value in operands)
    if not is_tracked and operands and (result.dtype.kind not in "iu" or op.elementwise):
        return None
    if not all(_is_small(value.shape) for value in operands) or (operands and op.symbols):
        return None
    operand_values = [get_symbolic_value(value) for value in operands]
    if not op.moves_elements:
        operand_values = [
            _mask_rounded(c, value.dtype) for value, c in zip(operands, operand_values)
        ]
        if not op.elementwise and is_float(result.dtype):
            return None  # a partial result may be rounded
    symbolic_value = op.propagate(
        *[np.full(v.shape, None) if c is None else c for v, c in zip(operands, operand_values)]
    )
    if symbolic_value is None:
        return None
    symbolic_value = (
        symbolic_value
        if isinstance(symbolic_value, np.ndarray)
        else make_object_array([symbolic_value], ())
    )
    return symbolic_value if any(item is not None for item in symbolic_value.flat) else None


def collect_used_symbols(node: Node) -> frozenset[Symbol]:
    """Collect the symbols whose definitions `node` depends on."""
    symbols = node.op.symbols | collect_symbols(value.type for value in node.results)
    for region in node.op.regions:
        inner = [collect_used_symbols(inner_node) for inner_node in region.nodes]
        symbols |= collect_symbols(value.type for value in region.parameters).union(*inner)
        symbols -= region.local_symbols
    return symbols


def emit(op: Op, *operands: Value) -> Value:
    """Emit `op` into the current builder, and return its only result."""
    return get_builder().emit(op, operands)[0]


def emit_all(op: Op, *operands: Value) -> tuple[Value, ...]:
    return get_builder().emit(op, operands)


def create_dim(limit: Dim | None = None, *, signed: bool = False) -> Symbol:
    """Create a data-dependent dimension with upper bound `limit`. Call only from `Op.infer`."""
    return get_builder().create_dim(limit, signed=signed)
