"""Solves the equality constraints that a translation leaves for its unknown dimensions."""

from collections.abc import Collection, Iterable, Iterator, Mapping

from bridge.common.dims import Dim, Substitution, Symbol, collect_symbols, divide_exactly
from bridge.common.ir.builtin_ops import AssertSize
from bridge.common.ir.graph import Node


class _RecursiveSubstitution(Substitution):
    """Replaces symbols by their solutions, which may contain other solved symbols."""

    def __init__(self, solutions: Mapping[Symbol, Dim]) -> None:
        super().__init__()
        self.solutions = solutions

    def evaluate_symbol(self, symbol: Symbol) -> Dim:
        return self(self.solutions[symbol]) if symbol in self.solutions else symbol


def walk_nodes(nodes: Iterable[Node]) -> Iterator[Node]:
    for node in nodes:
        yield node
        for region in node.op.regions:
            yield from region.walk()


def iterate_equalities(nodes: Iterable[Node]) -> Iterator[AssertSize]:
    """Yield the runtime checks that two dimensions are equal."""
    for node in walk_nodes(nodes):
        if type(node.op) is AssertSize and node.op.relation == "==":
            yield node.op


def solve_dims(
    nodes: Iterable[Node],
    free_dims: Collection[Symbol],
    input_dims: Collection[Symbol],
    fixed_dims: set[Symbol],
) -> Substitution:
    """Solve for `free_dims` and `input_dims`, in terms of each other and of `fixed_dims`.

    A free dimension may become any expression. An input dimension must remain declarable, so it
    becomes only a positive integer or another dimension of an input.
    """
    priorities = {symbol: index for index, symbol in enumerate([*input_dims, *free_dims])}
    declarable = fixed_dims.union(input_dims)
    usable = declarable.union(free_dims)
    solutions: dict[Symbol, Dim] = {}
    for equality in iterate_equalities(nodes):
        residual = _RecursiveSubstitution(solutions)(equality.left - equality.right)
        symbols = collect_symbols([residual])
        unknowns = (
            [symbol for symbol in symbols if symbol in priorities] if symbols <= usable else []
        )
        for symbol in sorted(unknowns, key=lambda symbol: -priorities[symbol]):
            root = _solve_linear(residual, symbol)
            is_declarable = root > 0 if isinstance(root, int) else root in declarable
            if root is not None and (is_declarable or symbol not in declarable):
                solutions[symbol] = root
                break
    return _RecursiveSubstitution(solutions)


def _solve_linear(residual: Dim, symbol: Symbol) -> Dim | None:
    """Solve `residual == 0` for `symbol`. Return None unless it is linear with an exact root."""
    offset = Substitution({symbol: 0})(residual)
    slope = Substitution({symbol: 1})(residual) - offset
    return divide_exactly(-offset, slope) if residual == slope * symbol + offset else None
