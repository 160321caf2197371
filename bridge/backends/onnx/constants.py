"""Constant folding into initializers, and the serialized bytes of those initializers."""

import threading
from collections import Counter
from collections.abc import Generator, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np

from bridge.backends import constants
from bridge.backends.onnx.records import Tensor
from bridge.common.ir import dtypes
from bridge.common.ir.builder import MAX_FOLDED_ELEMENTS
from bridge.common.ir.dtypes import Array
from bridge.common.ir.graph import Graph, Node, Value
from bridge.common.ir.weights import ArrayWeight, Weight, get_raw_bytes

_MAX_GROWTH_BYTES = 1 << 12  # a result may be this much larger than its operands
_LARGE_BYTES = 1 << 16  # a larger constant is not stored or read repeatedly
_MAX_CONSTANT_USES = 8
_evaluation_lock = threading.Lock()


def count_stored_bytes(value: Value) -> int:
    """Return the serialized size of constant `value`, with sub-byte dtypes packed."""
    return (int(value.size) * dtypes.get_bit_width(value.dtype) + 7) // 8


class InitializerCache:
    """Creates one initializer for each distinct constant."""

    def __init__(self, graph: Graph) -> None:
        self._initializers: dict[Any, tuple[Tensor, ...]] = {}
        self._graph = graph
        self._constant_use_counts: Counter[Value] | None = None

    def get_initializer(self, value: Value, weight: Weight) -> Tensor:
        key: Any = weight
        if type(weight) is ArrayWeight and weight.size <= MAX_FOLDED_ELEMENTS:
            key = (weight.dtype, weight.shape, weight.array.tobytes())
        if key not in self._initializers:
            self._initializers[key] = (Tensor(constant=value),)
        return self._initializers[key][0]

    def fold_node(self, node: Node, operands: Sequence[Tensor]) -> tuple[Tensor, ...] | None:
        """Return initializers for the results of `node`, or None if it should stay in the graph."""
        if not all(tensor.constant for tensor in operands):
            return None
        operand_cost = sum(tensor.cost for tensor in operands)
        cost = constants.estimate_stored_cost(
            node, operand_cost, count_stored_bytes, _MAX_GROWTH_BYTES
        )
        if cost is None:
            return None
        operand_bytes = sum(map(count_stored_bytes, set(node.operands)))
        if operand_bytes > _LARGE_BYTES and self._is_large_operand_shared(node):
            return None
        key = (node.op.key, *operands)
        if key not in self._initializers:
            self._initializers[key] = tuple(Tensor(constant=v, cost=cost) for v in node.results)
        return self._initializers[key]

    def _is_large_operand_shared(self, node: Node) -> bool:
        """Whether folding would store a large operand twice, as with a tied embedding."""
        if node.results[0] not in self._graph.uses:  # created by a lowering
            return False
        if self._constant_use_counts is None:
            constant_nodes = (
                n for n in self._graph.nodes if n.results and n.results[0].is_constant
            )
            self._constant_use_counts = Counter(
                value for n in constant_nodes for value in n.operands
            )
        return any(
            self._graph.uses[value] > min(self._constant_use_counts[value], _MAX_CONSTANT_USES)
            for value in node.operands
            if count_stored_bytes(value) > _LARGE_BYTES
        )


def iter_stored_chunks(value: Value) -> Generator[memoryview]:
    """Yield the serialized bytes of constant `value`. Each chunk is valid until the next."""
    bits = dtypes.get_bit_width(value.dtype)
    with nullcontext() if constants.find_streamed_weight(value) else _evaluation_lock:
        for chunk in constants.iter_chunks(value):
            yield chunk if bits >= 8 else _pack_bits(np.frombuffer(chunk, np.uint8), bits)


def _pack_bits(codes: Array, bits: int) -> memoryview:
    """Pack `codes` into `bits` (2, 4 or 6) bits each, least significant bit first."""
    words = np.zeros((len(codes) + 3) // 4, "<u4")
    for position in range(4):
        part = codes[position::4] & (2**bits - 1)
        words[: len(part)] |= part.astype(np.uint32) << position * bits
    packed = words.view(np.uint8).reshape(-1, 4)[:, : bits // 2]
    return get_raw_bytes(packed)[: (len(codes) * bits + 7) // 8]
