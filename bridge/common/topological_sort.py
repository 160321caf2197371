"""Topological ordering of source graphs and IR graphs, without recursion."""

from collections.abc import Callable, Collection, Iterable, Sequence

from bridge.common.errors import BridgeError, SourceLocation, format_names


def create_cycle_error(cycle: Sequence[SourceLocation], output_name: str = "") -> BridgeError:
    """Create the error for a `cycle` of source nodes, entered through the first one's output."""
    output = f"output {output_name!r}" if output_name else "output"
    return BridgeError(
        f"the node depends on its own {output}, in a cycle through "
        f"{format_names(source.name for source in cycle)}. Correct the graph, or export it again."
    ).add_source(cycle[0])


def sort_topologically[T](
    roots: Iterable[T],
    get_dependencies: Callable[[T], Collection[T]],
    create_error: Callable[[list[T]], Exception],
) -> list[T]:
    """Return `roots` and their transitive dependencies in depth-first postorder.

    Roots that are already sorted keep their order. `get_dependencies` is called once per node.
    A cycle raises `create_error(cycle)`, in which each node depends on the next and the last
    depends on the first.
    """
    order: list[T] = []
    visited: set[T] = set()
    path: dict[T, None] = {}  # an ordered set
    stack = [iter(roots)]
    while stack:
        for node in stack[-1]:
            if node in visited:
                continue
            if node in path:
                members = list(path)
                raise create_error(members[members.index(node) :])
            dependencies = get_dependencies(node)
            if not visited.issuperset(dependencies):
                path[node] = None
                stack.append(iter(dependencies))
                break
            visited.add(node)
            order.append(node)
        else:
            stack.pop()
            if path:
                node = path.popitem()[0]
                visited.add(node)
                order.append(node)
    return order
