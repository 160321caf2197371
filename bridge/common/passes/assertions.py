"""Making a module's run-time checks explicit, and lowering them for targets that cannot raise."""

import math
from collections.abc import Container, Sequence
from typing import NamedTuple

from bridge.common import ops
from bridge.common.dims import Dim, Symbol
from bridge.common.errors import SourceLocation
from bridge.common.ir.builder import Builder, emit, get_builder
from bridge.common.ir.composite import Composite
from bridge.common.ir.dtypes import INT32, INT64
from bridge.common.ir.graph import Graph, Module, Node, Value
from bridge.common.ir.types import TensorType
from bridge.common.passes.rebuilder import Rebuilder


class Assertion(NamedTuple):
    message: str
    source: SourceLocation | None


class SharedDim(NamedTuple):
    """Two input axes, each as (input index, axis), that must have the same dimension."""

    symbol: Symbol
    first_axis: tuple[int, int]
    other_axis: tuple[int, int]


def measure_dim(dim: Dim) -> Value:
    """Create an int64 scalar that holds `dim` at run time, whatever its bounds claim."""
    if isinstance(dim, int):
        return ops.scalar(dim, INT64)
    return emit(ops.MeasureDims(sizes=(dim,), shape=(), dtype=INT64))


class _GuardInserter(Rebuilder):
    """Replaces each node that can fail by assertions and operations that cannot."""

    def visit(self, node: Node, operands: tuple[Value, ...]) -> Sequence[Value]:
        op = node.op
        if op.regions or op.asserts or not op.can_fail(node):
            return self.copy(node, operands)
        op = op.map_dims(self.substitution) if self.substitution.known else op
        if isinstance(op, Composite):
            return _GuardInserter().inline(
                op.trace_body([value.type for value in operands]), operands
            )
        results = op.guard(*operands)
        return (results,) if isinstance(results, Value) else results


class _SelectiveGuardInserter(Rebuilder):
    def __init__(self, nodes: Container[Node]) -> None:
        super().__init__()
        self._nodes = nodes
        self._guards = _GuardInserter()
        self._guards.values, self._guards.substitution = self.values, self.substitution

    def visit(self, node: Node, operands: tuple[Value, ...]) -> Sequence[Value]:
        if node in self._nodes:
            return self._guards.visit(node, operands)
        return self.copy(node, operands)


class _SourceCheckRemover(Rebuilder):
    checks = False

    def visit(self, node: Node, operands: tuple[Value, ...]) -> Sequence[Value]:
        return () if type(node.op) in (ops.Assert, ops.AssertSize) else self.copy(node, operands)


class _StatusLowering(Rebuilder):
    """Folds the assertions into one int32: 0, or the 1-based index of the first that fails."""

    def __init__(self, skipped_checks: Sequence[Node], keep_size_checks: bool) -> None:
        super().__init__()
        self.keep_size_checks = keep_size_checks
        self.skipped_checks = frozenset(skipped_checks)
        self.assertions: list[Assertion] = []
        self.status: Value

    def visit(self, node: Node, operands: tuple[Value, ...]) -> Sequence[Value]:
        op = node.op
        if node in self.skipped_checks:
            return ()
        if isinstance(op, ops.Assert):
            self.add_check(ops.reduce(operands[0], "all"), op.message, node)
        elif isinstance(op, ops.AssertSize):
            left, right = (measure_dim(self.substitution(dim)) for dim in (op.left, op.right))
            condition = left <= right if op.relation == "<=" else ops.eq(left, right)
            condition = condition | ops.eq(left, 1) if op.relation == "broadcasts to" else condition
            self.add_check(condition, f"{op.message}.", node)
            if self.keep_size_checks:
                get_builder().emit(ops.AssertSize(**vars(op.map_dims(self.substitution))), ())
        elif isinstance(op, ops.If) and op.asserts:
            entry_status = self.status
            self.status, *results = ops.cond(
                operands[0],
                lambda: self.inline_region(op.then, entry_status),
                lambda: self.inline_region(op.otherwise, entry_status),
            )
            return results
        elif isinstance(op, ops.Loop) and op.asserts:
            return self.rebuild_loop(op.map_dims(self.substitution), operands)
        else:
            return self.copy(node, operands)
        return ()

    def add_check(self, condition: Value, message: str, node: Node) -> None:
        self.assertions.append(Assertion(message, node.source))
        is_first_failure = ops.eq(self.status, 0) & ~condition
        self.status = ops.select(is_first_failure, len(self.assertions), self.status)

    def inline_region(self, graph: Graph, status: Value, *arguments: Value) -> list[Value]:
        self.status = status
        results = self.inline(graph, arguments)
        return [self.status, *results]

    def rebuild_loop(self, op: ops.Loop, operands: tuple[Value, ...]) -> list[Value]:
        def emit_iteration(counter: Value, status: Value, *carried: Value) -> ops.LoopBodyResult:
            status, condition, *results = self.inline_region(op.body, status, counter, *carried)
            # After a failure the values are unspecified, so the loop might never terminate.
            condition = condition if op.runs_out else condition & ops.eq(status, 0)
            return ops.LoopBodyResult(
                [status, *results[: op.carried]], results[op.carried :], condition
            )

        initial = [self.status, *operands[1:]]
        self.status, *results = ops.loop(emit_iteration, initial, count=op.count, start=operands[0])
        return results


def collect_entry_checks(module: Module) -> list[Node]:
    """List the checks that depend only on input dimensions."""
    input_symbols = frozenset(module.graph.defines)
    nodes = module.graph.nodes
    return [n for n in nodes if isinstance(n.op, ops.AssertSize) and n.op.symbols <= input_symbols]


def collect_shared_dims(module: Module, *, checks: bool = True) -> list[SharedDim]:
    """List each further input axis that has the symbol of an earlier one."""
    first_axes: dict[Symbol, tuple[int, int]] = {}
    shared_dims = []
    for index, value in enumerate(module.graph.parameters):
        shape = value.shape if isinstance(value.type, TensorType) else ()
        for axis, symbol in enumerate(shape):
            if not isinstance(symbol, Symbol):
                continue
            first_axis = first_axes.setdefault(symbol, (index, axis))
            if first_axis != (index, axis) and (checks or symbol.name in module.assumed_dims):
                shared_dims.append(SharedDim(symbol, first_axis, (index, axis)))
    return shared_dims


def add_bound_checks(module: Module) -> Module:
    """Start the graph with an `AssertSize` for each input bound that no node checks already."""
    existing_keys = {node.op.key for node in collect_entry_checks(module)}
    graph, nodes = module.graph, []
    for symbol in graph.defines:
        constraints: list[tuple[Dim, Dim, str]] = []
        if symbol.lower > 0:
            constraints.append((int(symbol.lower), symbol, f"at least {symbol.lower}"))
        if symbol.upper < math.inf:
            constraints.append((symbol, int(symbol.upper), f"at most {symbol.upper}"))
        for left, right, bound in constraints:
            message = f"dimension {symbol} must be {bound}"
            op = ops.AssertSize(left=left, relation="<=", right=right, message=message)
            if op.key not in existing_keys:
                nodes.append(Node(op, (), None))
                nodes[-1].results = ()
    nodes += graph.nodes
    return module._replace(graph=Graph(graph.parameters, nodes, graph.results, graph.defines))


def insert_guards(module: Module) -> Module:
    """Replace each node that can fail by assertions and operations that cannot fail."""
    return _GuardInserter().rebuild_module(module) if module.graph.can_fail else module


def guard_nodes(module: Module, nodes: Container[Node]) -> Module:
    """As `insert_guards`, but only for `nodes`, so that their checks outlive their results."""
    return _SelectiveGuardInserter(nodes).rebuild_module(module)


def remove_source_checks(module: Module) -> Module:
    """Drop the assertions that the source makes too. `Assume` and `AssumeSize` remain."""
    if not any(node.op.asserts for node in module.graph.nodes):
        return module._replace(checked=False)
    return _SourceCheckRemover().rebuild_module(module)


def select_checks(module: Module, *, checks: bool) -> Module:
    """Make every check of a written file an assertion node, apart from `collect_shared_dims`."""
    module = insert_guards(module)
    return add_bound_checks(module) if checks else remove_source_checks(module)


def add_status_output(
    module: Module, *, keep_size_checks: bool = False, include_entry_checks: bool = False
) -> tuple[Module, list[Assertion]]:
    """Replace the checks, if any can fail, by a final int32 output: 0, or the 1-based index of the
    first failed assertion. `collect_entry_checks` are left to the caller, unless
    `include_entry_checks` is set.

    `keep_size_checks` is for a target that can abort, and must not run with invalid dimensions.
    """
    if not module.graph.can_fail:
        return module._replace(checked=False), []
    module = _GuardInserter().rebuild_module(module)
    rebuilder = _StatusLowering(
        () if include_entry_checks else collect_entry_checks(module), keep_size_checks
    )
    with Builder(checks=False) as builder:
        rebuilder.copy_parameters(builder, module.graph)
        status, *results = rebuilder.inline_region(
            module.graph, ops.scalar(0, INT32), *builder.parameters
        )
        graph = builder.finish([*results, status] if rebuilder.assertions else results)
    names = module.output_names
    if rebuilder.assertions:
        longest = max(map(len, module.input_names + names))
        names = (*names, "status".ljust(longest + 1, "_"))
    return module._replace(graph=graph, output_names=names, checked=False), rebuilder.assertions
