"""Layout propagation: removing the NHWC/NCHW transposes around convolutions and pools.

Most operations between them are layout-agnostic. Those that values connect form a component, and
a component is converted to channels-first if that leaves fewer transposes at its boundary.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from bridge.common import ops
from bridge.common.dims import Dim
from bridge.common.errors import ShapeError, make_unknown_name_error
from bridge.common.ir.builder import Builder, emit
from bridge.common.ir.graph import Graph, Module, Node, Value
from bridge.common.ir.op import Op, get_op_class
from bridge.common.ir.types import TensorType
from bridge.common.passes.matchers import get_operands, get_producer
from bridge.common.passes.rewriter import Copier

_RESIZE = get_op_class(ops.resize)
_REDUCTIONS = (ops.Reduce, ops.ArgReduce, get_op_class(ops.reduce_mean))
_SOFTMAXES = (get_op_class(ops.softmax), get_op_class(ops.log_softmax))
# The layout-agnostic ops apart from the elementwise ones, each with its attributes that hold one
# item per axis. Attributes named `axis` and `axes` are renumbered.
_PER_AXIS_ATTRIBUTES: dict[type[Op], tuple[str, ...]] = {
    ops.Slice: ("starts", "sizes", "steps"),
    ops.Pad: ("low", "high"),
    get_op_class(ops.pad_with_copies): ("amounts",),
    _RESIZE: ("shape", "scales"),
    get_op_class(ops.tile): ("repeats",),
    ops.BroadcastTo: ("shape",),
    ops.Reshape: ("shape",),
    **dict.fromkeys((ops.Concat, ops.Reverse, ops.Cumulative, ops.Gather), ()),
    **dict.fromkeys((*_REDUCTIONS, *_SOFTMAXES), ()),
}


def _get_channels_first_perm(rank: int) -> tuple[int, ...]:
    return (0, rank - 1, *range(1, rank - 1))


def _get_channels_last_perm(rank: int) -> tuple[int, ...]:
    return (0, *range(2, rank), 1)


def _get_removed_axes(op: Op) -> Sequence[int]:
    attributes = vars(op)
    if type(op) not in _REDUCTIONS or attributes["keepdims"]:
        return ()
    return (op.axis,) if isinstance(op, ops.ArgReduce) else attributes["axes"]


def _is_layout_agnostic(node: Node) -> bool:
    op = node.op
    if not (op.elementwise or type(op) in _PER_AXIS_ATTRIBUTES) or len(node.results) != 1:
        return False
    x, (result,) = node.operands[0], node.results
    if result.is_constant or result.symbolic_value is not None or max(x.rank, result.rank) < 3:
        return False
    if type(op) in (ops.Reshape, _RESIZE):
        outer_dims = [(value.shape[0], value.shape[-1]) for value in (x, result) if value.rank > 1]
        return len(outer_dims) == 2 and outer_dims[0] == outer_dims[1]
    if isinstance(op, ops.Gather):
        return x.rank > 2 and (0 < op.axis < x.rank - 1 or x.rank == result.rank)
    return 0 not in _get_removed_axes(op)


def _get_data_operands(node: Node) -> Sequence[Value]:
    """Return the operands whose layout changes with that of `node`."""
    uses_all = node.op.elementwise or isinstance(node.op, ops.Concat)
    return node.operands if uses_all else node.operands[:1]


def _is_broadcasting(node: Node) -> bool:
    return node.op.elementwise or isinstance(node.op, ops.BroadcastTo)


def _has_channels(node: Node) -> bool:
    """Whether the result still has the last axis of the operand."""
    return node.operands[0].rank - 1 not in _get_removed_axes(node.op)


def _is_transpose_a_reshape(shape: Sequence[Dim]) -> bool:
    """Whether moving the channels of a channels-last `shape` preserves the element order."""
    return len(shape) < 3 or shape[-1] == 1 or all(dim == 1 for dim in shape[1:-1])


class _LayoutAnalysis:
    """Selects the nodes of one graph, excluding its regions, to convert to channels-first."""

    def __init__(self, graph: Graph) -> None:
        self.agnostic_nodes: set[Node] = set()
        self.used_channels_last = set(graph.results)  # by a layout-dependent node
        self.used_channels_first: set[Value] = set()
        self._parents: dict[Value | Node, Value | Node] = {}
        for node in reversed(graph.nodes):
            self._classify(node)

    def _classify(self, node: Node) -> None:
        op = node.op
        if isinstance(op, ops.Transpose):
            if op.perm == _get_channels_first_perm(len(op.perm)):
                self.used_channels_first.add(node.operands[0])
        # Runtimes are fastest at a softmax over the last axis, so keep a final one there.
        elif _is_layout_agnostic(node) and not (
            type(op) in _SOFTMAXES and node.results[0] in self.used_channels_last
        ):
            self.agnostic_nodes.add(node)
            data_operands = _get_data_operands(node)
            self.used_channels_last.update(node.operands[len(data_operands) :])
            for value in (*data_operands, *node.results) if _has_channels(node) else data_operands:
                if value.rank > 2 and not value.is_constant:
                    self._parents[self._find_root(value)] = self._find_root(node)
        else:
            self.used_channels_last.update(node.inputs)

    def _find_root(self, member: Value | Node) -> Value | Node:
        """Return the union-find root of the component of `member`."""
        parents = self._parents
        while (parent := parents.setdefault(member, member)) is not member:
            parents[member] = parents[parent]
            member = parents[member]
        return member

    def _count_saved_transposes(self, value: Value) -> float:
        """Count the transposes of `value` that converting its component removes, net."""
        cost = not _is_transpose_a_reshape(value.shape)
        is_used_first = value in self.used_channels_first
        is_used_last = value in self.used_channels_last
        if value.node and value.node in self.agnostic_nodes and _has_channels(value.node):
            return is_used_first - cost * is_used_last
        producer = get_producer(value)
        if not isinstance(producer, ops.Transpose):
            return 0 if is_used_first else -cost
        if producer.perm != _get_channels_last_perm(value.rank):
            return -cost * is_used_last
        # On equal transpose counts prefer channels-first, so that Conv and its activation can fuse.
        follows_conv = isinstance(get_producer(get_operands(value)[0]), ops.Conv)
        return (not is_used_last) * (1.001 if follows_conv else 1)

    def select_nodes(self) -> Iterator[Node]:
        savings: dict[Value | Node, float] = defaultdict(float)
        for member in list(self._parents):
            if isinstance(member, Value):
                savings[self._find_root(member)] += self._count_saved_transposes(member)
        return (node for node in self.agnostic_nodes if savings[self._find_root(node)] > 0)


def _to_channels_first(x: Value, rank: int) -> Value:
    """Convert channels-last `x`, which broadcasts against tensors of `rank`, to channels-first."""
    if rank < 3 or (x.rank < rank and x.size == 1):
        return x
    shape = (1,) * (rank - x.rank) + x.shape
    if not isinstance(get_producer(x), ops.Transpose) and _is_transpose_a_reshape(shape):
        return ops.reshape(x, [shape[axis] for axis in _get_channels_first_perm(rank)])
    aligned = ops.reshape(x, shape) if x.rank < rank else x
    return ops.transpose(aligned, _get_channels_first_perm(rank))


def _to_channels_last(x: Value) -> Value:
    shape = [x.shape[axis] for axis in _get_channels_last_perm(x.rank)]
    if _is_transpose_a_reshape(shape):
        return ops.reshape(x, shape)
    return ops.transpose(x, _get_channels_last_perm(x.rank))


class _LayoutConverter(Copier):
    def __init__(self, nodes: set[Node]) -> None:
        super().__init__()
        self.nodes = nodes
        self.converted_values: dict[Value, Value] = {}  # channels-last to channels-first

    def visit(self, node: Node, operands: tuple[Value, ...]) -> Sequence[Value]:
        op = node.op
        if node not in self.nodes:
            if isinstance(op, ops.Transpose):
                converted = self.converted_values.get(operands[0])
                if converted and op.perm == _get_channels_first_perm(converted.rank):
                    return (converted,)
            return self.copy(node, operands)
        rank, count = node.results[0].rank, len(_get_data_operands(node))
        data_operands = [
            self.convert_operand(x, rank if _is_broadcasting(node) else x.rank)
            for x in operands[:count]
        ]
        op = op.map_dims(self.substitution) if self.substitution.known else op
        result = emit(
            op if op.elementwise else _permute_attributes(op, operands[0].rank),
            *data_operands,
            *operands[count:],
        )
        if rank < 3 or not _has_channels(node):
            return (result,)
        channels_last = _to_channels_last(result)
        self.converted_values[channels_last] = result
        return (channels_last,)

    def convert_operand(self, x: Value, rank: int) -> Value:
        return (x.rank == rank and self.converted_values.get(x)) or _to_channels_first(x, rank)


def _permute_attributes(op: Op, rank: int) -> Op:
    """Return the channels-first equivalent of `op` on an operand of `rank`."""
    attributes, map_axis = dict(vars(op)), _get_channels_first_perm(rank).index
    for name in _PER_AXIS_ATTRIBUTES[type(op)]:
        if items := attributes[name]:
            attributes[name] = tuple(items[axis] for axis in _get_channels_first_perm(len(items)))
    if "axis" in attributes:
        attributes["axis"] = map_axis(attributes["axis"])
    if "axes" in attributes:
        attributes["axes"] = tuple(sorted(map(map_axis, attributes["axes"])))
    return type(op)(**attributes)


def _is_layout_transpose(node: Node) -> bool:
    op = node.op
    if not isinstance(op, ops.Transpose) or len(op.perm) < 3 or node.results[0].is_constant:
        return False
    rank = len(op.perm)
    return op.perm in (_get_channels_first_perm(rank), _get_channels_last_perm(rank))


def propagate_layout(module: Module, rewrite_counts: Counter[str] | None = None) -> Module:
    """Remove the transposes between channels-first operations. Inputs and outputs are unchanged.

    `rewrite_counts` counts the nodes that changed layout.
    """
    regions = (region for node in module.graph.walk() for region in node.op.regions)
    graphs = [g for g in (module.graph, *regions) if any(map(_is_layout_transpose, g.nodes))]
    nodes = {node for graph in graphs for node in _LayoutAnalysis(graph).select_nodes()}
    if not nodes:
        return module
    if rewrite_counts is not None:
        rewrite_counts["channels_first"] += len(nodes)
    return _LayoutConverter(nodes).rebuild_module(module)


def convert_to_channels_first(module: Module, names: Iterable[str]) -> Module:
    """Transpose the inputs and outputs in `names` from NHWC to NCHW, at any rank from 3."""
    selected_names, old = dict.fromkeys(names), module.graph
    values = {**module.outputs, **module.inputs}
    for name in selected_names:
        if name not in values:
            raise make_unknown_name_error("input or output", name, values)
        if not isinstance(values[name].type, TensorType) or values[name].rank < 3:
            raise ShapeError(
                f"{name!r} is {values[name]}, but an NHWC to NCHW transpose needs at "
                "least three axes. Remove it from channels_first= (--channels-first)."
            )
    copier = Copier()
    with Builder(checks=module.checked) as builder:
        copier.copy_parameters(builder, old)
        arguments = list(builder.parameters)
        for index, (name, x) in enumerate(module.inputs.items()):
            if name in selected_names:
                shape = tuple(x.shape[axis] for axis in _get_channels_first_perm(x.rank))
                builder.parameters[index] = Value(TensorType(x.dtype, shape))
                arguments[index] = ops.move_axis(builder.parameters[index], 1, -1)
        outputs = zip(module.output_names, copier.inline(old, arguments))
        results = [ops.move_axis(y, -1, 1) if name in selected_names else y for name, y in outputs]
        return module._replace(graph=builder.finish(results))
