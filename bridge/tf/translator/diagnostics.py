"""Reports why outputs could not be translated, and the subgraph boundary that avoids it."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

from bridge.common.errors import BridgeError, SourceLocation
from bridge.common.frontend.registry import ConverterRegistry
from bridge.common.ir.dtypes import is_float
from bridge.common.ir.graph import Value
from bridge.tf.graph.nodes import (
    PARAMETER,
    VARIABLES,
    Edge,
    Loop,
    SourceNode,
    get_resource_id,
    get_tensor_name,
)
from bridge.tf.graph.tensor_names import get_declared_type
from bridge.tf.reader.tensors import get_type_name, is_numeric
from bridge.tf.registry import registry
from bridge.tf.translator.driver import POISON, Translator

_MAX_NAME_COUNT = 40


def create_unsupported_error(context: Translator, outputs: Mapping[str, Edge]) -> BridgeError:
    poisoned = [edge for edge in outputs.values() if _is_poisoned(context, edge)]
    causes = _find_poisoned_nodes(context, poisoned)
    unsupported = {
        node.source for node in (*context.unknown_nodes, *filter(_is_unsupported, causes))
    }
    for node in causes:
        if node.op in VARIABLES and get_resource_id(node) in context.writers:
            unsupported.add(context.writers[get_resource_id(node)])
    rejected = [node for node in causes if node in context.rejected]
    unsupported.update(node.source for node in rejected)
    hint = _format_hint(context, outputs, poisoned)
    if unsupported:
        hints = ConverterRegistry(registry.framework)
        hints.unsupported_hints = registry.unsupported_hints | {
            node.op: context.rejected[node] for node in rejected
        }
        return hints.create_unsupported_error(sorted(unsupported), hint)
    strings = (node.source for node in causes if not node.inputs and node.op != PARAMETER)
    return BridgeError(
        f"the node holds strings or other non-numeric data, which are not supported. {hint}"
    ).add_source(next(strings, SourceLocation(causes[-1].name, causes[-1].op)))


def _is_unsupported(node: SourceNode) -> bool:
    return node.converter is None and node.node_def is not None and node.op != PARAMETER


def _is_poisoned(context: Translator, edge: Edge) -> bool:
    """Also true of untranslated nodes, such as the body of a loop with a poisoned operand."""
    return edge[0] not in context.values or context.get_value(edge) is POISON


def _iterate_dependencies(edge: Edge) -> Iterator[Edge]:
    node, index = edge
    yield from node.inputs
    for subgraph in node.control_flow.subgraphs if node.control_flow else ():
        is_loop = isinstance(node.control_flow, Loop)
        yield from subgraph.results.values() if is_loop else [subgraph.results[index]]


def _find_poisoned_nodes(context: Translator, poisoned: list[Edge]) -> list[SourceNode]:
    """Return the poisoned nodes that the poisoned outputs depend on."""
    seen, pending = dict.fromkeys(poisoned), list(poisoned)
    while pending:
        for edge in _iterate_dependencies(pending.pop()):
            if edge not in seen and _is_poisoned(context, edge):
                seen[edge] = None
                pending.append(edge)
    return list(dict.fromkeys(node for node, _ in seen))


def _classify_type(edge: Edge) -> str:
    """Return "numeric", "string", "resource" or "variant" (a tensor list)."""
    code = get_declared_type(edge)
    return "numeric" if code is None or is_numeric(code) else get_type_name(code)


def _get_operands(node: SourceNode) -> list[Edge]:
    """Return the inputs of `node` and, for a loop or branch, its captures."""
    if not node.control_flow:
        return node.inputs
    inner = [edge for member in node.control_flow.walk() for edge in member.inputs]
    inner += [
        edge for subgraph in node.control_flow.subgraphs for edge in subgraph.results.values()
    ]
    captures = set(node.control_flow.captures or ())
    return [*node.inputs, *(edge for edge in inner if edge[0] in captures)]


def _find_boundary(
    context: Translator, poisoned: list[Edge]
) -> tuple[list[Edge], list[Edge], set[SourceNode]]:
    """Return the boundary around the unsupported nodes.

    The results are the last tensors that are poisoned by their own node, the computed tensors that
    feed the unsupported nodes, and the nodes between the former and the outputs.
    """
    new_inputs, new_outputs, downstream = [], [], set()
    seen, pending = set(poisoned), [(edge, False) for edge in poisoned]
    while pending:
        edge, is_past_boundary = pending.pop()
        node = edge[0]
        operands = _get_operands(node)
        poisoned_operands = [producer for producer in operands if _is_poisoned(context, producer)]
        is_cause = (
            not poisoned_operands
            or any(
                _classify_type(producer) in ("string", "resource") for producer in poisoned_operands
            )
            or any(
                _is_unsupported(member) or member in context.rejected
                for member in (node, *(node.control_flow.walk() if node.control_flow else ()))
            )
        )
        if is_cause:
            values = {
                producer: context.get_value(producer)
                for producer in {*operands} - {*poisoned_operands}
            }
            new_outputs += [s for s, x in values.items() if type(x) is Value and _is_computed(x)]
        if is_cause and not is_past_boundary:
            new_inputs.append(edge)
        elif not is_past_boundary:
            downstream.add(node)
        pending += [
            (producer, is_past_boundary or is_cause)
            for producer in poisoned_operands
            if producer not in seen
        ]
        seen.update(poisoned_operands)
    return new_inputs, new_outputs, downstream


def _is_computed(value: Value) -> bool:
    return value.node is not None and not value.is_constant


def _find_minimal_boundary(
    context: Translator, new_inputs: list[Edge], downstream: set[SourceNode], outputs: list[Edge]
) -> list[Edge]:
    """Move the boundary downstream to where it has the fewest tensors.

    An example is a tokenizer's padded ids. The boundary never passes a weight or another input.
    """
    operands = {node: set(_get_operands(node)) for node in context.values if node in downstream}
    uses = Counter([*outputs, *(edge for edges in operands.values() for edge in edges)])
    results = defaultdict(list)
    for edge in uses:
        results[edge[0]].append(edge)
    boundary = set(new_inputs)
    for node, edges in operands.items():
        others = (context.get_value(edge) for edge in edges - boundary if edge[0] in context.values)
        if not all(type(x) is Value and x.is_constant and not is_float(x.dtype) for x in others):
            continue
        uses.subtract(edges)
        boundary -= {edge for edge in edges if not uses[edge]}
        boundary.update(results[node])
        if len(boundary) < len(new_inputs) and all(
            _classify_type(edge) == "numeric" for edge in boundary
        ):
            new_inputs = list(boundary)
    return new_inputs


def _format_hint(context: Translator, outputs: Mapping[str, Edge], poisoned: list[Edge]) -> str:
    new_inputs, new_outputs, downstream = _find_boundary(context, poisoned)
    if any(_classify_type(edge) != "numeric" for edge in new_inputs):
        new_inputs = []
    new_inputs = _find_minimal_boundary(context, new_inputs, downstream, poisoned)
    output_names = [
        *(name for name in outputs if outputs[name] not in poisoned),
        *map(get_tensor_name, new_outputs),
    ]
    options = []
    if new_inputs:
        options.append(
            f"start after them with inputs={_format_name_list(map(get_tensor_name, new_inputs))} "
            "(--input)"
        )
    if output_names:
        options.append(
            f"stop before them with outputs={_format_name_list(output_names)} (--output)"
        )
    if not options:
        return "Export the numeric part of the model alone, or select it with inputs= and outputs=."
    return f"To avoid this, {', or '.join(options)}."


def _format_name_list(names: Iterator[str] | list[str]) -> str:
    sorted_names = sorted(set(names))
    more = (
        f" and {len(sorted_names) - _MAX_NAME_COUNT} more"
        if len(sorted_names) > _MAX_NAME_COUNT
        else ""
    )
    return f"{sorted_names[:_MAX_NAME_COUNT]}{more}"
