"""Selects the default outputs of a graph that has no signature."""

from collections import defaultdict
from collections.abc import Container, Mapping
from typing import Any

from bridge.common.errors import BridgeError, format_names
from bridge.tf.graph.inliner import count_results
from bridge.tf.graph.nodes import EXITS, MERGES, NEXT_ITERATIONS, PLACEHOLDERS, SWITCHES, VARIABLES
from bridge.tf.reader.function_library import CALLS, CASES, IFS, WHILES
from bridge.tf.reader.tensors import STRING
from bridge.tf.registry import registry
from bridge.tf.unsupported import QUEUES, VARIABLE_WRITES

_NEVER_OUTPUTS = {
    *("Assert", "Const", "LoopCond", "NoOp", "PlaceholderWithDefault", "PrintV2", "RestoreV2"),
    *("SaveV2", "TensorArrayCloseV3", "MergeSummary", *NEXT_ITERATIONS, *SWITCHES),
    *(*PLACEHOLDERS, *VARIABLES, *VARIABLE_WRITES, *QUEUES),
}
_CONTROL_FLOW_OPS = {"IdentityN", *EXITS, *MERGES, *IFS, *CASES, *WHILES}
_COUNT_ATTRIBUTES = ("num", "num_split", "num_partitions")


def find_default_outputs(node_defs: Mapping[str, Any]) -> list[str]:
    """Return the results of the nodes that depend on an input and have no users."""
    users: dict[str, list[str]] = defaultdict(list)
    for name, node_def in node_defs.items():
        for reference in node_def.input:
            users[reference.lstrip("^").partition(":")[0]].append(name)
    exited_scopes = {
        _get_name_scope(name)
        for name, node_def in node_defs.items()
        if "/" in name and (node_def.op == "Identity" or node_def.op in _CONTROL_FLOW_OPS)
        if not all(user.startswith(f"{_get_name_scope(name)}/") for user in users.get(name, ()))
    }
    sinks = [
        n
        for n, node_def in node_defs.items()
        if n not in users and _can_be_output(node_def, node_defs, exited_scopes)
    ]
    input_dependent = {name for name, node_def in node_defs.items() if _is_input(name, node_def)}
    pending = list(input_dependent)
    while pending:
        new_users = [user for user in users.get(pending.pop(), ()) if user not in input_dependent]
        input_dependent.update(new_users)
        pending += new_users
    sinks = [name for name in sinks if name in input_dependent] or sinks
    if any(
        node_def.op.removeprefix("Resource").startswith("Apply") for node_def in node_defs.values()
    ):
        candidates = format_names(name for name in sinks if "gradients" not in name)
        raise BridgeError(
            "this is a training graph, whose outputs are ambiguous. Name them with "
            f"outputs= (--output); the nodes without users are {candidates}."
        )
    return [
        f"{name}:{index}" for name in sinks for index in range(_count_node_results(node_defs[name]))
    ]


def _is_input(name: str, node_def: Any) -> bool:
    if node_def.op not in PLACEHOLDERS:
        return False
    return node_def.attr["dtype"].type != STRING or not name.endswith(("filename", "file_prefix"))


def _can_be_output(
    node_def: Any, node_defs: Mapping[str, Any], exited_scopes: Container[str]
) -> bool:
    """Whether an unused node is a plausible output.

    `exited_scopes` holds the name scopes that have an outside user. An unused result of a loop or
    branch is not an output if another of its results is used.
    """
    if node_def.op in _NEVER_OUTPUTS or node_def.op.endswith("Summary"):
        return False
    producer = (
        node_defs.get(node_def.input[0].partition(":")[0], node_def) if node_def.input else node_def
    )
    producer_op = producer.op if node_def.op == "Identity" else node_def.op
    return producer_op not in SWITCHES and not (
        producer_op in _CONTROL_FLOW_OPS and _get_name_scope(node_def.name) in exited_scopes
    )


def _get_name_scope(name: str) -> str:
    return name.rpartition("/")[0]


def _count_node_results(node_def: Any) -> int:
    attributes = node_def.attr
    if node_def.op in (*CALLS, *IFS, *CASES, *WHILES, "IdentityN"):
        return len(attributes["Tout" if "Tout" in attributes else "T"].list.type)
    for name in (*_COUNT_ATTRIBUTES, *("N",) * (node_def.op == "ShapeN")):
        if name in attributes and node_def.op != "SparseSplit":
            return min(int(attributes[name].i), 1 << 16)
    converter = registry.find(node_def.op)
    if converter is None or node_def.op in MERGES or "FusedBatchNorm" in node_def.op:
        return 1  # the other results serve training
    return min(count_results(node_def, converter, converter.traits.get("outputs", "1")), 1 << 16)
