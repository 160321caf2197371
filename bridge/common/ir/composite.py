"""Operations that are defined once, by their decomposition."""

from collections.abc import Callable, Sequence
from functools import lru_cache, wraps
from typing import Any, ClassVar, NamedTuple, cast, overload

import numpy as np

from bridge.common.attribution import attribute_errors
from bridge.common.dims import collect_symbols
from bridge.common.errors import ShapeError
from bridge.common.ir.builder import Builder, get_builder
from bridge.common.ir.builtin_ops import AssertSize
from bridge.common.ir.constraints import require
from bridge.common.ir.graph import Graph, Node, Value
from bridge.common.ir.interpreter import Interpreter
from bridge.common.ir.op import Op, attach_op_class
from bridge.common.ir.types import TensorType, Type, normalize_axis
from bridge.common.signatures import get_keyword_only_names


class Composite(Op, abstract=True):
    """Its definition gives the type, the reference result and every back end's fallback."""

    __slots__ = ("_is_random",)  # not in `vars(op)`, which holds only the attributes

    definition: ClassVar[Callable[..., Any]]
    attribute_names: ClassVar[tuple[str, ...]]

    def __init__(self, **attributes: Any) -> None:
        self.__dict__ = attributes
        self._is_random = False

    @property
    def random(self) -> bool:  # type: ignore[override]
        """Whether the decomposition draws random numbers. `infer` determines it."""
        return self._is_random

    def expand(self, *operands: Value) -> Sequence[Value]:
        """Emit the decomposition."""
        results = type(self).definition(*operands, **vars(self))
        return (results,) if isinstance(results, Value) else results

    def trace_body(self, types: Sequence[Type]) -> Graph:
        """Trace the decomposition for operands of these types, as a graph."""
        trace = _trace(self.key, tuple(types))
        # Inlining reuses nodes without operands, so a cached graph would share its random draws.
        return (_trace.__wrapped__(self.key, tuple(types)) if trace.is_random else trace).graph

    def infer(self, *types: Type) -> list[Type]:
        body, requirements, is_random = _trace(self.key, types)
        self._is_random |= is_random
        for requirement in requirements:
            require(**vars(requirement))
        return [value.type for value in body.results]

    def evaluate(self, *arrays: Any) -> tuple[Any, ...]:
        types = tuple([TensorType(array.dtype, np.shape(array)) for array in arrays])
        return tuple(Interpreter().call(_trace(self.key, types).graph, arrays))

    def get_workspace_bytes(self, *types: Type) -> int:
        return sum(node.cost_bytes for node in _trace(self.key, types).graph.walk())

    def can_fail(self, node: Node) -> bool:
        return _trace(self.key, tuple([value.type for value in node.operands])).graph.can_fail

    def guard(self, *operands: Value) -> Sequence[Value]:
        return self.expand(*operands)


class _Trace(NamedTuple):
    graph: Graph
    dim_checks: list[AssertSize]
    is_random: bool


@lru_cache(maxsize=1 << 12)
def _trace(key: tuple[Any, ...], types: tuple[Type, ...]) -> _Trace:
    """Trace the decomposition, and hoist its dimension checks out for the caller to emit."""
    op = key[0](**dict(key[1:]))
    with Builder(conditional=True) as builder:
        graph = builder.finish(op.expand(*map(builder.add_parameter, types)))
    local_symbols = graph.local_symbols
    if not local_symbols.isdisjoint(collect_symbols(value.type for value in graph.results)):
        raise ShapeError(f"the composite {op.name} has a data-dependent result dimension.")
    checks = [
        n.op for n in graph.nodes if type(n.op) is AssertSize and not n.op.symbols & local_symbols
    ]
    nodes = [node for node in graph.nodes if node.op not in checks]
    is_random = any(node.op.random for node in nodes)
    return _Trace(Graph(graph.parameters, nodes, graph.results), checks, is_random)


def _check_results(results: Any) -> None:
    for result in results if isinstance(results, list | tuple) else (results,):
        if not isinstance(result, Value):
            raise TypeError(f"expected Value results, got {type(result).__name__}")


def _freeze_attribute(item: Any) -> Any:
    if isinstance(item, list | tuple):
        return tuple(map(_freeze_attribute, item))
    return item.item() if isinstance(item, np.generic) else item


@overload
def composite[Function: Callable[..., Any]](definition: Function, /) -> Function: ...
@overload
def composite[Function: Callable[..., Any]](
    *, elementwise: bool = ..., folds: bool = ..., adds_axis: bool = ...
) -> Callable[[Function], Function]: ...
def composite(definition: Any = None, /, **flags: bool) -> Any:
    """Turn a function into an operation of the same name, which calling it emits.

    Operands are positional, and the last ones may be None. Attributes are keyword-only. The
    definition sees only its operands' types, never their values. An attribute named `axis` is
    normalized to the rank of the first operand, plus one with `adds_axis`.
    A composite whose decomposition draws random numbers is never merged or folded.
    """
    if definition is None:
        return lambda function: _define(function, flags)
    return _define(definition, flags)


def _define[Function: Callable[..., Any]](definition: Function, flags: dict[str, bool]) -> Function:
    wrapped = getattr(definition, "__wrapped__", definition)
    names = get_keyword_only_names(wrapped)
    members = {
        "definition": attribute_errors("composite", definition, _check_results),
        "attribute_names": names,
        "__doc__": definition.__doc__,
    }
    op_class = type(definition.__name__, (Composite,), members | flags)
    defaults = dict.fromkeys(names, ...) | (wrapped.__kwdefaults__ or {})

    @wraps(definition)
    def emit_composite(*operands: Value | None, **keywords: Any) -> Any:
        while operands and operands[-1] is None:
            operands = operands[:-1]
        attributes: dict[str, Any] = defaults | {
            name: _freeze_attribute(item) for name, item in keywords.items()
        }
        if None in operands or any(item is ... for item in attributes.values()):
            raise TypeError(f"{definition.__name__} is missing a required operand or attribute")
        values = cast("tuple[Value, ...]", operands)
        if "axis" in attributes:
            rank = values[0].rank + flags.get("adds_axis", False)
            attributes["axis"] = normalize_axis(attributes["axis"], rank)
        op = op_class(**attributes)
        results = get_builder().emit(op, values)
        if op.elementwise and op.random:
            # Passes duplicate elementwise ops and move broadcasts across them, so inline this one.
            results = tuple(op.expand(*values))
        return results[0] if len(results) == 1 else results

    return cast(Function, attach_op_class(emit_composite, op_class))
