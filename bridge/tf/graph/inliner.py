"""Builds the source graph from the NodeDefs that the requested tensors depend on.

Calls are inlined lazily, one result at a time, and so are branch results and loop variables. Values
that TensorFlow keeps only for gradients are therefore never visited.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from bridge.common import limits
from bridge.common.errors import BridgeError
from bridge.common.frontend.registry import Converter
from bridge.tf.graph.nodes import (
    MERGES,
    PARAMETER,
    SWITCHES,
    TOP_LEVEL,
    Branch,
    Edge,
    Loop,
    Scope,
    SourceGraph,
    SourceNode,
)
from bridge.tf.reader.function_library import (
    CALLS,
    CASES,
    IFS,
    INLINED_NODES_LIMIT,
    NESTING_LIMIT,
    WHILES,
    Function,
    FunctionLibrary,
)
from bridge.tf.registry import jit_registry


class Inliner:
    """`find_converter` returns an op's converter, whose traits name its outputs and used inputs."""

    def __init__(
        self, library: FunctionLibrary, find_converter: Callable[[str], Converter | None]
    ) -> None:
        self.library, self.find_converter = library, find_converter
        self.graph = FunctionInstance(
            self, None, "", TOP_LEVEL, (), lambda index: (SourceNode("", ""), 0)
        )
        self.replacements: dict[Edge, Edge] = {}  # each fed tensor, with the input that replaces it
        self.nodes: list[SourceNode] = []  # the reachable nodes
        self.unresolved: dict[SourceNode, Callable[[SourceNode], None]] = {}
        self._pending_values: list[SourceNode] = []
        self._pending_effects: list[SourceNode] = []
        self._node_count = 0
        self._converters: dict[str, Converter | None] = {}

    def create_node(
        self,
        name: str,
        op: str,
        scope: Scope,
        resolve: Callable[[SourceNode], None],
        node_def: Any = None,
    ) -> SourceNode:
        """Create a node. `resolve` sets its inputs if it becomes reachable."""
        node = SourceNode(name, op, scope, node_def)
        self.unresolved[node] = resolve
        self._node_count += 1
        if self._node_count > self.library.max_node_count:
            limits.check_limit(INLINED_NODES_LIMIT, self._node_count, self.library.max_node_count)
        return node

    def get_converter(self, op: str) -> Converter | None:
        if op not in self._converters:
            self._converters[op] = self.find_converter(op)
        return self._converters[op]

    def mark_used(self, edge: Edge) -> Edge:
        """Mark `edge` as used. Return it, or the input that replaces it."""
        edge = self.replacements.get(edge, edge)
        self._pending_values.append(edge[0])
        return edge

    def mark_effects(self, nodes: list[SourceNode]) -> list[SourceNode]:
        self._pending_effects += nodes
        return nodes

    def resolve_values(self) -> None:
        """Resolve every node that the used values depend on."""
        pending, unresolved = self._pending_values, self.unresolved
        while pending:
            node = pending.pop()
            if resolve := unresolved.pop(node, None):
                self.nodes.append(node)
                try:
                    resolve(node)
                except BridgeError as error:
                    raise error.add_source(node.source) from None

    def resolve_effects(self) -> None:
        """Resolve the nodes that are reachable only through control dependencies."""
        while self._pending_effects:
            self._pending_values += self._pending_effects
            self._pending_effects.clear()
            self.resolve_values()


class FunctionInstance:
    """The top-level graph, or one inlined call of a function. Nodes are created on demand."""

    def __init__(
        self,
        inliner: Inliner,
        function: Function | None,
        prefix: str,
        scope: Scope,
        callers: tuple[str, ...],
        get_argument: Callable[[int], Edge],
        *,
        is_jit_compiled: bool = False,
    ) -> None:
        self.is_jit_compiled = is_jit_compiled
        self.inliner, self.function, self.prefix, self.scope = inliner, function, prefix, scope
        self.callers, self._get_argument = callers, get_argument
        self.node_defs = function.node_defs if function else inliner.library.node_defs
        self._arguments = function.arguments if function else {}
        self._nodes: dict[str, SourceNode] = {}
        self._expansions: dict[SourceNode, Expansion] = {}

    def get_node(self, name: str) -> SourceNode:
        if node := self._nodes.get(name):
            return node
        if (node_def := self.node_defs.get(name)) is None:
            raise BridgeError(
                f"the node reads {self.prefix + name!r}, which is not in the graph. The file is "
                "truncated, or was edited; export or download it again."
            )
        inliner, op = self.inliner, node_def.op
        expansion_class = Call if op in inliner.library.definitions else _EXPANSIONS.get(op)
        node = self._nodes[name] = inliner.create_node(
            self.prefix + name, op, self.scope, self.resolve, node_def
        )
        if expansion_class:
            try:
                expansion = self._expansions[node] = expansion_class(self, node)
            except BridgeError as error:
                raise error.add_source(node.source) from None
            inliner.unresolved[node] = expansion.resolve
        return node

    def get_edge(self, reference: str) -> Edge:
        """Resolve `node:index`, or inside a function `node:output_name:index`."""
        name, _, port = reference.partition(":")
        if name in self._arguments and ":" not in port:
            return self._get_argument(self._arguments[name])
        node = self._nodes.get(name) or self.get_node(name)
        output, _, number = port.rpartition(":")
        if number == "0" or not port:
            index = 0
        elif number.isdecimal() and len(number) < 10:
            index = int(number)
        else:
            raise BridgeError(f"{reference!r} is not a tensor's name; export the model again.")
        if output and (names := self._get_output_names(self.node_defs[name].op)):
            if output not in names:
                raise BridgeError(f"{node.source} has no output {output!r}; export it again.")
            node_def, preceding_outputs = self.node_defs[name], names[: names.index(output)]
            is_call = node_def.op in self.inliner.library.definitions
            index += count_results(
                node_def,
                None if is_call else self.inliner.get_converter(node_def.op),
                preceding_outputs,
            )
        expansion = self._expansions.get(node)
        return expansion.get_result(index) if expansion else (node, index)

    def find(self, path: str, index: int) -> Edge | None:
        """Find a tensor by its node's path, which descends into calls as `call/node`."""
        if path in self.node_defs:
            return self.get_edge(f"{path}:{index}")
        for split in (i for i, character in enumerate(path) if character == "/"):
            if path[:split] in self.node_defs:
                call = self._expansions.get(self.get_node(path[:split]))
                if type(call) is Call and (edge := call.callee.find(path[split + 1 :], index)):
                    return edge
        return None

    def resolve(self, node: SourceNode) -> None:
        inliner = self.inliner
        converter = inliner.get_converter(node.op)
        if self.is_jit_compiled and converter:
            node.is_jit_compiled, converter = True, jit_registry.find(node.op) or converter
        node.converter = converter
        references = node.node_def.input[:]
        if references and references[-1].startswith("^"):
            node.controls = self.get_controls(references)
            references = _get_data_inputs(references)
        if converter and "reads" in converter.traits:
            count = converter.traits["reads"]
            message_inputs = references[count:] if "quotes_constants" in converter.traits else ()
            references = [*references[:count], *filter(self._is_constant, message_inputs)]
        node.inputs = [inliner.mark_used(self.get_edge(reference)) for reference in references]

    def get_controls(self, references: Sequence[str]) -> list[SourceNode]:
        names = [reference[1:] for reference in references if reference.startswith("^")]
        return self.inliner.mark_effects(
            [self.get_node(n) for n in names if n not in self._arguments]
        )

    def get_effects(self) -> list[SourceNode]:
        """Return the function's control outputs, which run even if its results are unused."""
        assert self.function
        return self.get_controls(
            sorted(f"^{n}" for n in self.function.definition.control_ret.values())
        )

    def get_result(self, index: int) -> Edge:
        assert self.function
        return self.inliner.mark_used(self.get_edge(self.function.get_result_name(index)))

    def _is_constant(self, reference: str) -> bool:
        node_def = self.node_defs.get(reference.partition(":")[0])
        return node_def is not None and node_def.op == "Const"

    def _get_output_names(self, op: str) -> Sequence[str] | None:
        """Return the names of the outputs of `op`, if it has several."""
        library = self.inliner.library
        if op in library.definitions:
            return [arg.name for arg in library.definitions[op].signature.output_arg]
        if converter := self.inliner.get_converter(op):
            return converter.traits.get("outputs")
        return library.output_names.get(op)


def count_results(node_def: Any, converter: Converter | None, outputs: Sequence[str]) -> int:
    """Count the tensors in `outputs`. The trait `counts` gives the length of list outputs."""
    counts = converter.traits.get("counts", {}) if converter else {}
    return sum(int(node_def.attr[counts[name]].i) if name in counts else 1 for name in outputs)


def _get_data_inputs(references: Sequence[str]) -> list[str]:
    return [reference for reference in references if not reference.startswith("^")]


class Expansion:
    """A node whose results have different dependencies, so that each gets its own SourceNode."""

    def __init__(self, parent: FunctionInstance, node: SourceNode) -> None:
        self.parent, self.inliner = parent, parent.inliner
        self.node, self.node_def = node, node.node_def
        self.references = _get_data_inputs(node.node_def.input)
        self._results: dict[int, SourceNode] = {}

    def get_result(self, index: int) -> Edge:
        if index not in self._results:
            node = self.inliner.create_node(
                self.node.name, "Identity", self.node.scope, self.resolve_result
            )
            node.port, self._results[index] = index, node
        return self._results[index], 0

    def resolve(self, node: SourceNode) -> None:
        """Resolve the SourceNode of the operator itself."""
        node.converter = self.inliner.get_converter(node.op)
        node.controls = self.parent.get_controls(self.node_def.input)

    def resolve_result(self, result: SourceNode) -> None:
        raise NotImplementedError

    def get_input(self, index: int) -> Edge:
        if index >= len(self.references):
            raise BridgeError(f"input {index} is missing; export the model again.").add_source(
                self.node.source
            )
        return self.parent.get_edge(self.references[index])

    def create_instance(
        self, name: str, scope: Scope, get_argument: Callable[[int], Edge]
    ) -> FunctionInstance:
        library, callers = self.inliner.library, self.parent.callers
        if name in callers:
            raise BridgeError(
                f"function {name!r} calls itself (recursion), which is not supported. "
                "Write it as a loop, and export the model again."
            )
        limits.check_limit(NESTING_LIMIT, len(callers) + 1, limits.MAX_NESTING)
        limits.check_limit(
            INLINED_NODES_LIMIT, library.count_inlined_nodes(name), library.max_node_count
        )
        prefix, function = f"{self.node.name}/", library.get_function(name)
        is_jit = self.parent.is_jit_compiled or library.is_jit_call(self.node_def, name)
        return FunctionInstance(
            self.inliner,
            function,
            prefix,
            scope,
            (*callers, name),
            get_argument,
            is_jit_compiled=is_jit,
        )


class Call(Expansion):
    def __init__(self, parent: FunctionInstance, node: SourceNode) -> None:
        super().__init__(parent, node)
        self.callee = self.create_instance(
            self.inliner.library.get_callees(self.node_def)[0], node.scope, self.get_input
        )

    def resolve(self, node: SourceNode) -> None:
        if node.op not in CALLS:  # the function's own name serves as the op
            node.op, node.node_def = "NoOp", None
        super().resolve(node)
        node.controls = node.controls + self.callee.get_effects()

    def resolve_result(self, result: SourceNode) -> None:
        result.inputs = [self.callee.get_result(result.port)]
        result.controls = self.inliner.mark_effects([self.node])


class Conditional(Expansion):
    def __init__(self, parent: FunctionInstance, node: SourceNode) -> None:
        super().__init__(parent, node)
        names = self.inliner.library.get_callees(self.node_def)
        self.control_flow = node.control_flow = Branch(
            [SourceGraph() for _ in names], is_indexed=node.op in CASES
        )
        self.branches = [
            self.create_instance(
                name, node.scope | {subgraph}, lambda index: self.get_input(index + 1)
            )
            for name, subgraph in zip(names, self.control_flow.subgraphs)
        ]

    def resolve(self, node: SourceNode) -> None:
        super().resolve(node)
        node.inputs = [self.inliner.mark_used(self.get_input(0))]
        for branch, subgraph in zip(self.branches, self.control_flow.subgraphs):
            subgraph.effects = branch.get_effects()

    def resolve_result(self, result: SourceNode) -> None:
        result.inputs = [self.inliner.mark_used((self.node, result.port))]
        for branch, subgraph in zip(self.branches, self.control_flow.subgraphs):
            subgraph.results[result.port] = branch.get_result(result.port)


class While(Expansion):
    def __init__(self, parent: FunctionInstance, node: SourceNode) -> None:
        super().__init__(parent, node)
        self.control_flow = node.control_flow = Loop()
        self.scope = node.scope | {self.control_flow}
        self._variables: dict[int, SourceNode] = {}
        self.condition, self.body = (
            self.create_instance(name, self.scope, self._get_variable)
            for name in self.inliner.library.get_callees(self.node_def)[:2]
        )

    def resolve(self, node: SourceNode) -> None:
        super().resolve(node)
        self.control_flow.condition.results[0] = self.condition.get_result(0)
        self.control_flow.condition.effects, self.control_flow.body.effects = (
            self.condition.get_effects(),
            self.body.get_effects(),
        )

    def resolve_result(self, result: SourceNode) -> None:
        result.inputs = [self.inliner.mark_used((self.node, result.port))]
        self.inliner.mark_used(self._get_variable(result.port))
        self.control_flow.used_variables.add(result.port)

    def _get_variable(self, index: int) -> Edge:
        if index not in self._variables:
            resolve = partial(self._resolve_variable, index)
            self._variables[index] = self.inliner.create_node(
                self.node.name, PARAMETER, self.scope, resolve
            )
        return self._variables[index], 0

    def _resolve_variable(self, index: int, variable: SourceNode) -> None:
        self.control_flow.variables[index] = variable
        self.control_flow.initial[index] = self.inliner.mark_used(self.get_input(index))
        self.node.inputs.append(self.control_flow.initial[index])
        self.control_flow.body.results[index] = self.body.get_result(index)


class MultiPort(Expansion):
    """A Switch or a Merge. Each output is a copy of the node with its own `port`."""

    def resolve(self, node: SourceNode) -> None:
        """As a control dependency, a Merge is its first output, and a Switch is its inputs."""
        if node.op in MERGES:
            node.forward(self.inliner.mark_used(self.get_result(0)))
        else:
            self.parent.resolve(node)
            node.controls += [producer for producer, _ in node.inputs[1:]]
            node.forward(node.inputs[0] if node.inputs else self.get_input(0))

    def resolve_result(self, result: SourceNode) -> None:
        result.op, result.node_def = self.node_def.op, self.node_def
        self.parent.resolve(result)


_EXPANSIONS: dict[str, type[Expansion]] = {
    **dict.fromkeys(CALLS, Call),
    **dict.fromkeys(IFS | CASES, Conditional),
    **dict.fromkeys(WHILES, While),
    **dict.fromkeys(SWITCHES | MERGES, MultiPort),
}
