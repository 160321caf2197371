"""A translation that unifies input symbols of one `dim_param` where the graph combines them.

Only the nodes that depend on the replaced symbol are translated again. Inputs are combined within
a few nodes of their first use, so a typical model is still translated about once.
"""

from collections import Counter
from collections.abc import Mapping, Sequence

from bridge.common import dims, limits
from bridge.common.dims import Symbol
from bridge.common.frontend.module_builder import ModuleBuilder
from bridge.common.ir.builder import Builder, get_builder
from bridge.common.ir.builtin_ops import AssertSize
from bridge.common.ir.graph import Node
from bridge.onnx.graph.nodes import SourceGraph, SourceNode
from bridge.onnx.reader.tensors import TensorReader
from bridge.onnx.translator.dim_names import SymbolPair, find_unifiable_pairs
from bridge.onnx.translator.driver import FunctionCall, Scope, Translator

# A `dim_param` on more axes belongs to a key-value cache, whose symbols would multiply the checks.
_MAX_DISTINCT_AXES_IN_BRANCH = 8
_MAX_RETRANSLATIONS_PER_NODE = 16  # on average; keeps the worst case linear


class UnifyingTranslator(Translator):
    """Translates `graph`, the main graph. `dim_params` maps symbol names to their `dim_param`."""

    def __init__(
        self,
        reader: TensorReader,
        builder: ModuleBuilder,
        graph: SourceGraph,
        dim_params: Mapping[str, str],
    ) -> None:
        super().__init__(reader, builder)
        self._graph = graph
        symbols = {symbol.name: symbol for symbol in builder.defines}
        self._dim_params = {symbols[n]: dim_params[n] for n in dim_params if n in symbols}
        self._priorities = {symbol: index for index, symbol in enumerate(self._dim_params)}
        self._axis_counts = Counter(self._dim_params.values())
        self._pending_pairs: list[SymbolPair] = []
        self._branch_parents: list[Builder] = []  # of the `If` nodes under translation
        self._node_offsets: list[int] = []  # into `builder.nodes`, for each source node so far
        self._first_uses: dict[str, int] = {}  # source node index by tensor name
        self._retranslation_count = 0

    def translate_node(
        self, graph: SourceGraph, node: SourceNode, scope: Scope, call: FunctionCall | None
    ) -> None:
        if len(self._dim_params) == len(self._axis_counts):  # one symbol is left for each name
            return super().translate_node(graph, node, scope, call)
        if graph is self._graph:
            for name in node.dependencies:
                self._first_uses.setdefault(name, len(self._node_offsets))
            self._node_offsets.append(len(self.builder.nodes))
        self._translate_and_collect_pairs(graph, node, scope, call)
        while self._pending_pairs and graph is self._graph:
            self._unify_pending_pairs(scope)
        return None

    def _translate_and_collect_pairs(
        self, graph: SourceGraph, node: SourceNode, scope: Scope, call: FunctionCall | None
    ) -> None:
        builder = get_builder()
        node_offset, is_branch = len(builder.nodes), node.location.op == "If"
        if is_branch:
            self._branch_parents.append(builder)
        super().translate_node(graph, node, scope, call)
        if is_branch:
            self._branch_parents.pop()
        self._collect_pairs(builder, builder.nodes[node_offset:])

    def _collect_pairs(self, builder: Builder, nodes: Sequence[Node]) -> None:
        for node in nodes:
            check = node.op
            # An equality in a region says nothing about the inputs that skip the region.
            if type(check) is not AssertSize or (builder.parent and check.relation == "=="):
                continue
            pairs = find_unifiable_pairs(check, self._dim_params)
            if self._branch_parents and builder is not self._branch_parents[0]:
                pairs = [pair for pair in pairs if self._is_cache_axis(pair[0])]
            self._pending_pairs += pairs

    def _is_cache_axis(self, symbol: Symbol) -> bool:
        return self._axis_counts[self._dim_params[symbol]] > _MAX_DISTINCT_AXES_IN_BRANCH

    def _take_replacements(self) -> dict[Symbol, Symbol]:
        """Map each symbol of a pending pair to the earliest one that the pairs connect it to."""
        parents: dict[Symbol, Symbol] = {}

        def find_root(symbol: Symbol) -> Symbol:
            while symbol in parents:
                symbol = parents[symbol]
            return symbol

        while self._pending_pairs:
            roots = set(map(find_root, self._pending_pairs.pop()))
            if len(roots) == 2:
                earlier, later = sorted(roots, key=self._priorities.__getitem__)
                parents[later] = earlier
        return {symbol: find_root(symbol) for symbol in parents}

    def _unify_pending_pairs(self, scope: Scope) -> None:
        builder, replacements = self.builder, self._take_replacements()
        for old, new in replacements.items():
            del self._dim_params[old]
            if old.name in builder.options.bounds:
                dims.tighten_bounds(builder.options.bounds[old.name] - new)
        stale_names = builder.find_inputs_with(replacements)
        node_count = len(self._node_offsets)
        start = min(self._first_uses.get(name, node_count - 1) for name in stale_names)
        scope.update(builder.unify_input_dims(replacements, self._node_offsets[start]))
        for node in self._graph.nodes[start:node_count]:
            if stale_names.isdisjoint(node.dependencies):
                continue
            self._retranslation_count += 1
            max_count = _MAX_RETRANSLATIONS_PER_NODE * len(self._graph.nodes)
            limits.check_limit(
                "the number of retranslated nodes", self._retranslation_count, max_count
            )
            for name in node.outputs:
                if name and name not in self._graph.inputs:
                    stale_names.add(name)
                    del scope[name]
            self._translate_and_collect_pairs(self._graph, node, scope, None)
