"""The rewrite engine: one traversal that tries, at each node, the rules that can be rooted there.

A node is matched after its operands have been rewritten, and what a rule emits is rewritten in
turn. So a canonicalization can enable a later fusion.
"""

import os
from bisect import insort
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from bridge.common.attribution import attribute_errors, get_plugin_file
from bridge.common.ir.builder import get_builder
from bridge.common.ir.graph import Graph, Module, Node, Value
from bridge.common.passes.matchers import get_producer_name
from bridge.common.passes.patterns import Pattern
from bridge.common.passes.rebuilder import Rebuilder

_MAX_REWRITES_PER_NODE = 16  # terminates rules that undo each other


class Miss(NamedTuple):
    """The reason why a rule does not rewrite a match."""

    reason: str


class Rule(NamedTuple):
    name: str
    pattern: Pattern
    replace: Callable[..., Value | Miss]
    parameters: tuple[str, ...]
    counted: bool


RULES: list[Rule] = []  # those that `optimize_module` runs, in order of priority


def rewrite(
    pattern: Pattern, *, name: str = "", counted: bool = True, into: list[Rule] = RULES
) -> Callable[[Callable[..., Value | Miss]], Rule]:
    """Make a function a rule. It takes the matched result, then any of the pattern's names.

    A name that the match lacks is None. The function returns a value of the result's type, or a
    `Miss` before it has emitted anything. Unless it is not `counted`, each use is reported under
    `name`, by default the function's.

    Plugin rules are tried before built-in ones, then by file name, then in order of definition.
    """
    if pattern.roots is None:
        raise ValueError("the outermost part of a pattern must be an operation")

    def register(replace: Callable[..., Value | Miss]) -> Rule:
        code = replace.__code__
        parameters = code.co_varnames[1 : code.co_argcount + code.co_kwonlyargcount]
        function = attribute_errors("rewrite", replace, _check_replacement)
        rule = Rule(name or replace.__name__, pattern, function, parameters, counted)
        insort(into, rule, key=_get_priority)
        return rule

    return register


def _get_priority(rule: Rule) -> tuple[bool, str, str]:
    """Return a sort key that does not depend on the order in which modules are imported."""
    file = get_plugin_file(rule.replace)
    return (False, os.path.basename(file), file) if file else (True, rule.replace.__module__, "")


def _check_replacement(replacement: Any) -> None:
    if not isinstance(replacement, Value | Miss):
        raise TypeError(f"expected a Value or a Miss as result, got {type(replacement).__name__}")


def emit_like(value: Value, *operands: Value | None, **changes: Any) -> Value:
    """Emit the op that produced `value`, at its source location, with new `operands` (None is
    omitted) and with the attribute `changes`.
    """
    assert value.node
    builder, op = get_builder(), value.node.op
    builder.source = value.node.source or builder.source
    op = type(op)(**{**vars(op), **changes}) if changes else op
    return builder.emit(op, tuple([operand for operand in operands if operand]))[0]


class Copier(Rebuilder):
    """Skips type inference where a node's new operands have the types of its old ones."""

    def copy(self, node: Node, operands: tuple[Value, ...]) -> Sequence[Value]:
        op = node.op
        if operands == node.operands or node.defines or op.regions or len(node.results) != 1:
            return super().copy(node, operands)
        for old, new in zip(node.operands, operands):
            if old is not new and (
                old.type != new.type or new.is_constant or new.symbolic_value is not None
            ):
                return super().copy(node, operands)
        if node.results[0].symbolic_value is not None or (self.substitution.known and op.symbols):
            return super().copy(node, operands)
        if op.simplify and (simplified := op.simplify(*operands)) is not None:
            return (simplified,) if isinstance(simplified, Value) else simplified
        copy = Node(op, operands, node.source)
        copy.results = (Value(node.results[0].type, copy),)
        return get_builder().adopt(copy)


class Rewriter(Copier):
    """Applies rules. `rewrite_counts` counts their applications, and `misses` their `Miss`es."""

    def __init__(self, rules: Sequence[Rule]) -> None:
        super().__init__()
        self.rewrite_counts: Counter[str] = Counter()
        self.misses: Counter[tuple[str, str]] = Counter()  # by rule and reason
        self.changed = False
        self._rules = rules
        self._roots = frozenset().union(*(rule.pattern.roots or () for rule in rules))
        self._candidate_cache: dict[tuple[str, ...], list[Rule]] = {}
        self._use_counts: dict[Value, int] = {}
        self._remaining_rewrites = 0

    def rebuild_module(self, module: Module) -> Module:
        if not any(map(self.can_change, module.graph.walk())):
            return module
        rewritten = super().rebuild_module(module)
        return rewritten if self.changed else module

    def can_change(self, node: Node) -> bool:
        return bool(self._get_candidates(node))

    def inline(self, graph: Graph, arguments: Sequence[Value]) -> list[Value]:
        if get_builder().parent:  # no rule may move work from outside into a region
            self._use_counts.update((self.values[value], 2) for value in graph.captures)
        return super().inline(graph, arguments)

    def visit(self, node: Node, operands: tuple[Value, ...]) -> Sequence[Value]:
        old_uses = self.graph.uses
        results = self.copy(node, operands)
        if len(results) == 1 and results[0].is_constant:
            return results
        if len(results) != 1:
            self._use_counts.update((new, old_uses[old]) for old, new in zip(node.results, results))
            return results
        self._remaining_rewrites = _MAX_REWRITES_PER_NODE
        result = results[0] if results[0] in operands else self._rewrite_value(results[0])
        inherited = old_uses[node.results[0]] - (result in operands)
        self._use_counts[result] = self._use_counts.get(result, 0) + inherited
        return (result,)

    def _get_candidates(self, node: Node) -> Sequence[Rule]:
        if node.op.name not in self._roots:
            return ()
        key = (node.op.name, *map(get_producer_name, node.operands))
        rules = self._candidate_cache.get(key)
        if rules is None:
            rules = [rule for rule in self._rules if rule.pattern.can_match(key[0], key[1:])]
            self._candidate_cache[key] = rules
        return rules

    def _rewrite_value(self, value: Value) -> Value:
        if (
            not value.node
            or value.is_constant
            or value.symbolic_value is not None
            or not self._remaining_rewrites
        ):
            return value
        for rule in self._get_candidates(value.node):
            for bindings in rule.pattern.iter_matches(value, {}, self._use_counts):
                builder = get_builder()
                start, source = len(builder.nodes), builder.source
                new = rule.replace(value, **{name: bindings.get(name) for name in rule.parameters})
                builder.source = source
                if not isinstance(new, Miss) and new.type != value.type:
                    new = Miss(f"the replacement has type {new}, but the result has {value}")
                if isinstance(new, Miss):
                    self.misses[rule.name, new.reason] += 1
                elif new is not value:
                    self.changed, self._remaining_rewrites = True, self._remaining_rewrites - 1
                    if rule.counted:
                        self.rewrite_counts[rule.name] += 1
                    return self._rewrite_emitted(builder.nodes[start:], new)
        return value

    def _rewrite_emitted(self, nodes: list[Node], result: Value) -> Value:
        """Rewrite the `nodes` that a rule has just emitted, and return the new `result`."""
        replacements: dict[Value, Value] = {}
        for node in nodes:
            if len(node.results) == 1 and not (node.defines or node.op.regions):
                (old,) = node.results
                new = old
                if not replacements.keys().isdisjoint(node.operands):
                    operands = tuple([replacements.get(value, value) for value in node.operands])
                    new = emit_like(old, *operands)
                if (new := self._rewrite_value(new)) is not old:
                    replacements[old] = new
        return replacements.get(result, result)
