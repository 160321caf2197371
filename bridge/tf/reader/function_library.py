"""A graph's nodes and functions by name, indexed when they are first needed."""

from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from typing import Any

from bridge.common import limits
from bridge.common.errors import BridgeError

CALLS = frozenset({"PartitionedCall", "StatefulPartitionedCall"})
IFS = frozenset({"If", "StatelessIf"})
CASES = frozenset({"Case", "StatelessCase"})
WHILES = frozenset({"While", "StatelessWhile"})
INLINED_NODES_LIMIT = "the number of nodes, with functions expanded,"
NESTING_LIMIT = "the nesting of functions, loops and branches"

_MUST_COMPILE = "_XlaMustCompile"
_FUNCTION_ATTRIBUTES = {
    **dict.fromkeys(CALLS, ("f",)),
    **dict.fromkeys(IFS, ("else_branch", "then_branch")),
    **dict.fromkeys(CASES, ("branches",)),
    **dict.fromkeys(WHILES, ("cond", "body")),
}


class Function:
    def __init__(self, definition: Any) -> None:
        self.definition, self.name = definition, definition.signature.name
        self.node_defs = _index_by_name(definition.node_def)
        self.arguments = {arg.name: i for i, arg in enumerate(definition.signature.input_arg)}
        self.inlined_node_count: int | None = None  # the node count with all calls inlined

    def get_result_name(self, index: int) -> str:
        """Return the name of the tensor that is result `index`."""
        outputs, returned = self.definition.signature.output_arg, self.definition.ret
        if index >= len(outputs) or outputs[index].name not in returned:
            raise BridgeError(
                f"function {self.name!r} has no result {index}; export the model again."
            )
        return str(returned[outputs[index].name])


class FunctionLibrary:
    def __init__(self, graph: Any, operators: Sequence[Any]) -> None:
        """`operators` are the OpDefs that a SavedModel lists for the operators that it uses."""
        self.node_defs = _index_by_name(graph.node)
        self.definitions = {f.signature.name: f for f in graph.library.function}
        function_node_count = sum(len(function.node_def) for function in self.definitions.values())
        self.max_node_count = limits.get_max_expanded_nodes(
            len(self.node_defs) + function_node_count
        )
        self._operators = operators
        self._functions: dict[str, Function] = {}

    @cached_property
    def output_names(self) -> dict[str, list[str]]:
        return {op.name: [arg.name for arg in op.output_arg] for op in self._operators}

    def get_function(self, name: str) -> Function:
        if name not in self._functions:
            if name not in self.definitions:
                raise BridgeError(
                    f"the node calls function {name!r}, which is not in the file. "
                    "Export the graph again, with its function library."
                )
            self._functions[name] = Function(self.definitions[name])
        return self._functions[name]

    def get_callees(self, node_def: Any) -> list[str]:
        """Return a node's callees. A loop's condition and an else branch come first."""
        if node_def.op in self.definitions:
            return [node_def.op]
        values = [node_def.attr[name] for name in _FUNCTION_ATTRIBUTES.get(node_def.op, ())]
        return [f.name for value in values for f in value.list.func or [value.func]]

    def is_jit_call(self, node_def: Any, function_name: str) -> bool:
        """Whether `node` runs the function through XLA, as `jit_compile=True` requests."""
        attribute_maps = (node_def.attr, self.get_function(function_name).definition.attr)
        return any(
            _MUST_COMPILE in attributes and attributes[_MUST_COMPILE].b
            for attributes in attribute_maps
        )

    def count_inlined_nodes(self, name: str, depth: int = 0) -> int:
        """Count the nodes of function `name` without inlining it, which could create billions."""
        if name not in self.definitions:
            return 0
        function = self.get_function(name)
        if function.inlined_node_count is None:
            limits.check_limit(NESTING_LIMIT, depth, limits.MAX_NESTING)
            function.inlined_node_count = 0  # recursion is rejected only if it is reachable
            calls = (n for n in function.node_defs.values() if self._has_callees(n.op))
            inner = (
                self.count_inlined_nodes(f, depth + 1)
                for node_def in calls
                for f in self.get_callees(node_def)
            )
            function.inlined_node_count = len(function.node_defs) + sum(inner)
        return function.inlined_node_count

    def iterate_paths(self, calls: Collection[str]) -> Iterator[tuple[str, str]]:
        """Yield (call prefix, name) for each top-level node and each node inside `calls`."""
        callees = (
            function for name in calls for function in self.get_callees(self.node_defs[name])
        )
        limits.check_limit(
            INLINED_NODES_LIMIT, sum(map(self.count_inlined_nodes, callees)), self.max_node_count
        )
        pending: list[tuple[str, dict[str, Any], tuple[str, ...]]] = [("", self.node_defs, ())]
        while pending:
            prefix, node_defs, callers = pending.pop()
            for name, node_def in node_defs.items():
                yield prefix, name
                if (callers or name in calls) and (
                    node_def.op in CALLS or node_def.op in self.definitions
                ):
                    callee = self.get_callees(node_def)[0]
                    if callee in self.definitions and callee not in callers:
                        inner = self.get_function(callee).node_defs
                        pending.append((f"{prefix}{name}/", inner, (*callers, callee)))

    def _has_callees(self, op: str) -> bool:
        return op in _FUNCTION_ATTRIBUTES or op in self.definitions


def _index_by_name(node_defs: Sequence[Any]) -> dict[str, Any]:
    limits.check_limit("the number of nodes", len(node_defs), limits.MAX_NODES)
    nodes_by_name = {node_def.name: node_def for node_def in node_defs}
    if len(nodes_by_name) < len(node_defs):
        duplicate = next(
            node_def.name
            for node_def in node_defs
            if nodes_by_name.pop(node_def.name, None) is None
        )
        raise BridgeError(f"two nodes are named {duplicate!r}; export the model again.")
    return nodes_by_name
