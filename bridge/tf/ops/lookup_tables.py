"""Lookups in immutable numeric tables, such as that of Keras's IntegerLookup."""

from collections import defaultdict
from typing import Any

import numpy as np

from bridge.common import ops
from bridge.common.errors import BridgeError, ShapeError
from bridge.common.frontend.registry import Converter
from bridge.common.ir.dtypes import INT64
from bridge.common.ir.graph import Value
from bridge.tf.graph.inliner import Inliner
from bridge.tf.graph.nodes import Edge, Loop, SourceNode, find_origin, get_resource_id
from bridge.tf.reader.tensors import is_numeric
from bridge.tf.unsupported import TABLE_READS

_TABLES = ("HashTable", "HashTableV2")
_INITIALIZERS = ("InitializeTable", "InitializeTableV2", "LookupTableImport", "LookupTableImportV2")


def bind_lookup_tables(inliner: Inliner, init_op_names: list[str]) -> None:
    """Replace each lookup's table operand with the keys and values that initialize the table."""
    initializers = _find_initializers(inliner, init_op_names)
    for node in [node for node in inliner.nodes if node.op in TABLE_READS and node.inputs]:
        table = _find_table(node.inputs[0])
        table_initializers = (
            initializers[get_resource_id(table)] if _is_numeric_table(table) else []
        )
        edges = (
            [inliner.graph.find(s.name, s.port + i) for s, i in table_initializers[0]]
            if table_initializers
            else []
        )
        if len(table_initializers) == 1 and all(edges):
            node.inputs[:1] = [inliner.mark_used(edge) for edge in edges if edge]
            node.converter = _SIZE if "Size" in node.op else _LOOKUP
    inliner.resolve_values()


def _find_table(handle: Edge) -> SourceNode:
    """Return the node that creates `handle`, looking through invariant loop variables."""
    node = find_origin(handle)[0]
    for loop in (marker for marker in node.scope if isinstance(marker, Loop)):
        for key, variable in loop.variables.items():
            if variable is node and find_origin(loop.body.results[key])[0] is node:
                return _find_table(loop.initial[key])
    return node


def _is_numeric_table(node: SourceNode) -> bool:
    types = (node.node_def.attr[name].type for name in ("key_dtype", "value_dtype"))
    return node.op in _TABLES and all(map(is_numeric, types))


def _find_initializers(
    model_inliner: Inliner, init_op_names: list[str]
) -> dict[str, list[list[Edge]]]:
    """Map each table to the keys and values of each of its initializers.

    They are inlined separately, since none of them runs in the model. Without an init op, every
    table initializer counts.
    """
    inliner = Inliner(model_inliner.library, lambda op: None)
    node_defs = model_inliner.library.node_defs
    roots = init_op_names or [
        name for name, node_def in node_defs.items() if node_def.op in _INITIALIZERS
    ]
    inliner.mark_effects([inliner.graph.get_node(name) for name in roots])
    inliner.resolve_effects()
    initializers = defaultdict(list)
    for node in inliner.nodes:
        if node.op in _INITIALIZERS and len(node.inputs) == 3:
            table, *contents = map(find_origin, node.inputs)
            if table[0].op in _TABLES:
                initializers[get_resource_id(table[0])].append(contents)
    return initializers


def _convert_lookup(
    keys: Value, values: Value, queries: Value, default: Value, *, Tout: Any
) -> Value:
    """An unrolled binary search, with one step per bit of the key count."""
    if (keys.rank, values.shape, default.rank) != (1, keys.shape, 0):
        raise ShapeError(f"a table cannot map {keys} to {values}, with default {default}.")
    unique_keys, first_indices, groups = np.unique(
        ops.constant_of(keys, "a table's keys"), True, True
    )
    stored = ops.constant_of(values, "a table's values")
    if not np.array_equal(stored[first_indices][groups], stored, equal_nan=True):
        raise BridgeError("the table has two values for one key; correct it and export again.")
    if not unique_keys.size:
        return ops.broadcast_to(default, queries.shape)
    bit_count = (unique_keys.size - 1).bit_length()
    sorted_keys, results = (
        ops.constant(np.pad(column, (0, (1 << bit_count) - unique_keys.size), "edge"))
        for column in (unique_keys, stored[first_indices])
    )
    index = ops.full(queries.shape, 0, INT64)
    for bit in reversed(range(bit_count)):
        candidate = index + (1 << bit)
        index = ops.select(ops.gather(sorted_keys, candidate) <= queries, candidate, index)
    is_match = ops.eq(ops.gather(sorted_keys, index), queries)
    return ops.select(is_match, ops.gather(results, index), default)


def _convert_table_size(keys: Value, values: Value) -> Value:
    return ops.constant(np.unique(ops.constant_of(keys, "a table's keys")).size, INT64)


_LOOKUP, _SIZE = Converter(_convert_lookup, 0, {}), Converter(_convert_table_size, 0, {})
