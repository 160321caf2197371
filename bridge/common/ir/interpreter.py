"""The reference interpreter: NumPy evaluation, with each result checked against its type."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from bridge.common import limits
from bridge.common.dims import Substitution, Symbol
from bridge.common.errors import (
    UNEXPECTED_ERRORS,
    BridgeError,
    InternalError,
    NotConstantError,
    make_internal_error,
)
from bridge.common.ir.dtypes import Array
from bridge.common.ir.graph import Graph, Node, Value
from bridge.common.ir.op import RegionOp
from bridge.common.ir.types import TensorType
from bridge.common.topological_sort import sort_topologically


class Interpreter:
    """One run. `values` may start with constants that were computed earlier."""

    def __init__(self, values: dict[Value, Any] | None = None) -> None:
        self.values = dict(values or {})
        self.dims = Substitution()
        self._precomputed = frozenset(self.values)

    def call(self, graph: Graph, arguments: Sequence[Any]) -> list[Any]:
        self._assign(graph.parameters, arguments, graph.defines)
        self.run(graph.nodes, graph.uses.copy(), live_out=graph.captures)
        results = [self.values[value] for value in graph.results]
        for value in set(graph.results).difference(graph.captures) - self._precomputed:
            del self.values[value]
        return results

    def run(
        self, nodes: Iterable[Node], uses: dict[Value, int], live_out: Iterable[Value] = ()
    ) -> None:
        """Evaluate nodes, freeing each value after its last use unless it is `live_out`."""
        values, live_out = self.values, frozenset(live_out)
        for node in nodes:
            if node.results and node.results[0] in self._precomputed:
                continue
            try:
                with np.errstate(all="ignore"):
                    results = self._evaluate(node, [values[value] for value in node.operands])
                self._assign(node.results, results, node.defines)
            except BridgeError as error:
                raise error.add_source(node.source) from None
            except UNEXPECTED_ERRORS as error:
                raise make_internal_error(error).add_source(node.source) from error
            for value in node.inputs:
                uses[value] -= 1
                if not uses[value] and value not in live_out and value not in self._precomputed:
                    del values[value]

    def _evaluate(self, node: Node, operands: list[Any]) -> Sequence[Any]:
        op = node.op.map_dims(self.dims) if node.op.symbols else node.op
        if isinstance(op, RegionOp):
            results = op.run(operands, self.call)
            return [
                self._create_empty_stack(value, node)
                if result is None and type(value.type) is TensorType
                else result
                for result, value in zip(results, node.results)
            ]
        results = op.evaluate(*operands)
        return results if type(results) is tuple else (results,)

    def _create_empty_stack(self, value: Value, node: Node) -> Array:
        substitution = Substitution(self.dims.known)
        for symbol in node.defines:
            substitution.bind(symbol, 0)
        return np.empty([0, *(int(substitution(dim)) for dim in value.shape[1:])], value.dtype)

    def _assign(
        self, values: Sequence[Value], data: Sequence[Any], new_symbols: Sequence[Symbol]
    ) -> None:
        unbound = set(new_symbols)
        for value, item in zip(values, data, strict=True):
            if unbound:
                for symbol, kind, index in value.iter_symbol_locations():
                    if symbol in unbound and item is not None:
                        unbound.remove(symbol)
                        dim = np.shape(item)[index] if kind == "axis" else np.ravel(item)[index]
                        self.dims.bind(symbol, int(dim))
            self.values[value] = self._check_type(value, item)

    def _check_type(self, value: Value, item: Any) -> Any:
        if type(value.type) is not TensorType:
            return item
        array = np.asarray(item)
        if array.dtype != value.dtype or array.shape != tuple(map(self.dims, value.shape)):
            raise InternalError(
                f"a result is {array.dtype}{list(array.shape)}, but its inferred type is {value}. "
                "This is a fault in model-bridge; please report it."
            )
        return array


def collect_ancestors(values: Iterable[Value]) -> list[Node]:
    """Return the nodes that `values` depend on, in topological order."""
    return sort_topologically(
        _get_producers(list(values)),
        lambda node: _get_producers(node.inputs),
        lambda cycle: InternalError(f"invalid IR: {cycle[0].op.name} is part of a cycle."),
    )


def _get_producers(values: Sequence[Value]) -> list[Node]:
    return [value.node for value in reversed(values) if value.node]


def get_max_cost_bytes(weight_bytes: int) -> int:
    """Return the limit on the cost of a constant that reads `weight_bytes` bytes of weights."""
    return limits.MAX_COMPUTED_BYTES + limits.MAX_COMPUTED_PASSES * weight_bytes


def evaluate_constant(value: Value) -> Array:
    """Compute a value that `is_constant`, reading only the weights that it needs."""
    if weight := value.weight:
        return weight.read()
    if not value.is_constant:
        raise NotConstantError("a value that must be constant is known only at run time.")
    nodes = collect_ancestors([value])
    weight_bytes = sum(w.nbytes for node in nodes for v in node.results if (w := v.weight))
    limits.check_limit(
        "the size of a computed constant in bytes",
        sum(node.cost_bytes for node in nodes),
        get_max_cost_bytes(weight_bytes),
        "Unless the file is damaged, make that value an input with inputs= (--input).",
    )
    result: Array = Interpreter().call(Graph((), nodes, [value]), ())[0]
    return result
