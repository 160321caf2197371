"""An IR pass that keeps empty tensors away from chains of convolutions and pools.

ONNX Runtime's windowed kernels fail, or return a wrong shape, if an input or a result is empty on
any axis but the batch. The lowerings of those operators pad and slice around a single one,
which would cost a CNN its fusions. This pass pads once instead: a chain runs as if a dimension
`height` were `max(height, minimum)`, and is sliced where it ends. Each minimum is chosen so that
the padding changes values only for inputs that leave every result of the chain empty.
"""

import math
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from functools import cache

from bridge.backends.op_table import get_op_classes
from bridge.common import dims, ops
from bridge.common.dims import (
    Call,
    Dim,
    DimExpr,
    Shape,
    Substitution,
    Symbol,
    collect_symbols,
    is_proven_le,
)
from bridge.common.ir import dtypes
from bridge.common.ir.builder import emit, get_builder
from bridge.common.ir.graph import Graph, Module, Node, Value
from bridge.common.ir.types import TensorType
from bridge.common.passes.assertions import measure_dim
from bridge.common.passes.rebuilder import Rebuilder

type Minimums = dict[Symbol, int]

_MAX_MINIMUM = 1024
_WINDOWED_OPS = get_op_classes(
    ops.Conv,
    ops.conv_transpose,
    ops.conv_integer,
    ops.quantized_conv,
    ops.WindowReduce,
    ops.max_pool,
    ops.average_pool,
)
_REDUCTIONS = get_op_classes(ops.Reduce, ops.reduce_mean)
_CHANNELS_LAST_OPS = get_op_classes(ops.dense, ops.layer_norm, ops.rms_norm)
# With the elementwise operations, these are valid for any height and width.
_CHAINED_OPS = (
    _WINDOWED_OPS
    | _REDUCTIONS
    | _CHANNELS_LAST_OPS
    | get_op_classes(
        *(ops.Transpose, ops.Concat, ops.Pad, ops.Reshape, ops.softmax, ops.resize),
        *(ops.quantize, ops.dequantize, ops.local_response_norm),
        *(ops.batch_norm, ops.instance_norm, ops.group_norm),
    )
)


def is_never_empty(dims: Iterable[Dim]) -> bool:
    return all(is_proven_le(1, dim) for dim in dims)


def enlarge(x: Value, shape: Shape, fill: float | Value = 0) -> Value:
    """Pad the end of each axis up to `shape`, which must be at least as large."""
    high = tuple(new - old for new, old in zip(shape, x.shape, strict=True))
    return emit(ops.Pad(low=(0,) * x.rank, high=high), x, ops.scalar(fill, x.dtype))


def enlarge_empty_axes(x: Value, axes: Iterable[int], fill: float | Value = 0) -> Value:
    """Pad each of `axes` to at least one element."""
    indices = {axis % x.rank for axis in axes}
    shape = (dims.maximum(dim, 1) if axis in indices else dim for axis, dim in enumerate(x.shape))
    return enlarge(x, tuple(shape), fill)


def crop(x: Value, shape: Shape) -> Value:
    """Slice the start of each axis down to `shape`, which must be at most as large."""
    return emit(ops.Slice(starts=(0,) * x.rank, sizes=shape, steps=(1,) * x.rank), x)


def enlarge_window_chains(module: Module) -> Module:
    unproven = (dim for node in module.graph.walk() for dim in _get_unproven_dims(node))
    symbols = sorted((s for s in collect_symbols(unproven) if s.lower >= 0), key=lambda s: s.order)
    if not symbols:
        return module
    return _ChainEnlarger(_Analysis(module.graph, symbols)).rebuild_module(module)


def _get_unproven_dims(node: Node) -> list[Dim]:
    """List the dimensions that may be 0 although the kernel of `node` cannot take that."""
    if type(node.op) not in _WINDOWED_OPS:
        return []
    dims = (*node.operands[0].shape[2:], *node.results[0].shape[2:])
    return [dim for dim in dims if not is_proven_le(1, dim)]


def _is_increasing(dim: Dim) -> bool:
    """Whether `dim` is monotonically non-decreasing in each of its symbols."""
    if not isinstance(dim, DimExpr):
        return True
    if isinstance(dim, Symbol):
        return dim.lower >= 0
    if isinstance(dim, Call):
        is_fixed_division = dim.function != "floordiv" or isinstance(dim.arguments[1], int)
        if dim.function == "bcast" or not is_fixed_division:
            return False
        return all(map(_is_increasing, dim.arguments))
    return all(
        not atoms or (len(atoms) == 1 and coefficient > 0 and _is_increasing(atoms[0]))
        for atoms, coefficient in dim.terms
    )


def _get_matched_dims(node: Node) -> Iterator[tuple[Dim, Dim]]:
    """Yield the pairs of different expressions that `node` needs to be equal, or to broadcast."""
    if node.op.elementwise or isinstance(node.op, ops.Concat):
        result_shape = node.results[0].shape
        for operand in node.operands:
            for axis in range(-operand.rank, 0):
                is_concat_axis = axis + operand.rank == vars(node.op).get("axis")
                if not is_concat_axis and operand.shape[axis] not in (1, result_shape[axis]):
                    yield operand.shape[axis], result_shape[axis]


class _Analysis:
    """Finds, for each node and symbol, the value below which the node's result does not matter."""

    def __init__(self, graph: Graph, symbols: Sequence[Symbol]) -> None:
        self.symbols = symbols
        self.limits: dict[Node, Minimums] = {}  # of the nodes that may join a chain
        self._value_limits: dict[Value, Minimums] = {}
        self._find_first_nonzero = cache(_find_first_nonzero)
        self._find_next_accepted = cache(_find_next_accepted)
        self._analyze(graph)

    def _analyze(self, graph: Graph) -> None:
        for value in graph.results:
            self._record_use(value, {})
        for node in reversed(graph.nodes):
            limits: Minimums = {}
            if self._can_chain(node):
                for symbol, limit in self._value_limits.get(node.results[0], {}).items():
                    limits[symbol] = self._find_next_accepted(graph, symbol, limit)
                self.limits[node] = limits
            for region in node.op.regions:
                self._analyze(region)
            for value in node.inputs:
                self._record_use(value, limits)

    def _record_use(self, value: Value, consumer_limits: Minimums) -> None:
        if type(value.type) is not TensorType or value.is_constant:
            return
        limits = self._value_limits.setdefault(value, {})
        for symbol in self.symbols:
            first_nonempty = (self._find_first_nonzero(dim, symbol) for dim in value.shape)
            limit = max((consumer_limits.get(symbol, 0), *first_nonempty))
            limits[symbol] = min(limit, limits.get(symbol, limit))

    def _can_chain(self, node: Node) -> bool:
        op, symbols = node.op, frozenset(self.symbols)
        if not (op.elementwise or type(op) in _CHAINED_OPS) or len(node.results) != 1:
            return False
        if node.defines or node.results[0].is_constant or op.can_fail(node):
            return False
        shapes = [value.shape for value in (*node.operands, *node.results)]
        if not all(
            _is_increasing(dim) or symbols.isdisjoint(collect_symbols([dim]))
            for shape in shapes
            for dim in shape
        ):
            return False
        if isinstance(op, ops.Reshape):  # which may only add or remove axes of size 1
            return [d for d in shapes[0] if d != 1] == [d for d in shapes[1] if d != 1]
        if op.elementwise or isinstance(op, ops.Concat):
            return True
        # Weights and other parameters must not depend on the symbols, nor must matching channels.
        channel_axis = -1 if type(op) in _CHANNELS_LAST_OPS else 1
        channels = (
            shapes[0][channel_axis:][:1] if len(shapes) > 2 and type(op) is not ops.Pad else ()
        )
        return symbols.isdisjoint(collect_symbols([*shapes[1:-1], channels]))


def _find_first_nonzero(dim: Dim, symbol: Symbol) -> int:
    """Return a value of `symbol` below which `dim` is not positive."""
    if collect_symbols([dim]) != {symbol} or not _is_increasing(dim) or is_proven_le(1, dim):
        return 0
    return bisect_left(range(_MAX_MINIMUM), 1, key=lambda n: int(Substitution({symbol: n})(dim)))


def _find_next_accepted(graph: Graph, symbol: Symbol, start: int) -> int:
    """Skip the values of `symbol` that a node of `graph` rejects, such as a U-Net's odd heights."""
    pairs = {
        (pair, node.op.elementwise)
        for node in graph.nodes
        for pair in _get_matched_dims(node)
        if collect_symbols(pair) == {symbol}
    }

    def is_accepted(value: int) -> bool:
        substitution = Substitution({symbol: value})
        results = (({*map(substitution, pair)}, broadcasts) for pair, broadcasts in pairs)
        return all(len(dims) == 1 or (broadcasts and 1 in dims) for dims, broadcasts in results)

    return next(filter(is_accepted, range(start, _MAX_MINIMUM)), start) if start else 0


def _create_empty_reduction(node: Node) -> Value:
    """Return the result of the reduction `node` over zero elements."""
    dtype = node.results[0].dtype
    if isinstance(node.op, ops.Reduce):
        return ops.scalar(ops.identity_of(node.op.kind, dtype), dtype)
    return ops.scalar(math.nan if dtypes.is_float(dtype) else 0, dtype)


class _ChainEnlarger(Rebuilder):
    """Emits an enlarged and a sliced result for each node of a chain. Unused ones are dropped."""

    checks = False  # the enlarged shapes need no additional checks

    def __init__(self, analysis: _Analysis) -> None:
        super().__init__()
        self._limits = analysis.limits
        self._enlarged: dict[Value, tuple[Value, Minimums]] = {}

    def visit(self, node: Node, operands: tuple[Value, ...]) -> Sequence[Value]:
        minimums = self._choose_minimums(node)
        if not minimums:
            return self.copy(node, operands)
        op, (result,) = node.op, node.results
        substitution = self._create_substitution(minimums)
        enlarged_operands = []
        for old, new in zip(node.operands, operands):
            value, operand_minimums = self._enlarged.get(old, (new, {}))
            shared = {s: min(n, minimums.get(s, 0)) for s, n in operand_minimums.items()}
            value = crop(value, tuple(map(self._create_substitution(shared), old.shape)))
            enlarged_operands.append(enlarge(value, tuple(map(substitution, old.shape))))
        (enlarged,) = get_builder().emit(op.map_dims(substitution), tuple(enlarged_operands))
        if all(minimum <= self._limits[node].get(s, 0) for s, minimum in minimums.items()):
            self._enlarged[result] = enlarged, minimums
        exact = crop(enlarged, tuple(map(self.substitution, result.shape)))
        if type(op) in _REDUCTIONS:
            count = dims.product(operands[0].shape[axis] for axis in vars(op)["axes"])
            exact = ops.select(measure_dim(count) > 0, exact, _create_empty_reduction(node))
        return (exact,)

    def _choose_minimums(self, node: Node) -> Minimums:
        if node not in self._limits:
            return {}
        limits = self._limits[node]
        minimums: Minimums = {}
        for value in node.operands:
            for symbol, minimum in self._enlarged.get(value, (value, {}))[1].items():
                minimums[symbol] = max(minimum, minimums.get(symbol, 0))
        if type(node.op) in _REDUCTIONS:  # which `visit` corrects where their operand is empty
            return minimums
        substitution = self._create_substitution(minimums)
        unproven = (d for d in _get_unproven_dims(node) if not is_proven_le(1, substitution(d)))
        minimums |= dict.fromkeys(collect_symbols(unproven), _MAX_MINIMUM)
        minimums = {s: min(minimum, limits.get(s, 0)) for s, minimum in minimums.items()}
        minimums = {s: minimum for s, minimum in minimums.items() if minimum > s.lower}
        for pair in _get_matched_dims(node):
            if not collect_symbols(pair).isdisjoint(minimums):
                left, right = map(Substitution(minimums), pair)
                if left != right or len(collect_symbols(pair)) > 1:
                    return {}
        return minimums

    def _create_substitution(self, minimums: Minimums) -> Substitution:
        enlarged = {
            s: dims.maximum(self.substitution(s), minimum) for s, minimum in minimums.items()
        }
        renamed = {s: dim for s, dim in self.substitution.known.items() if isinstance(s, Symbol)}
        return Substitution(renamed | enlarged)
