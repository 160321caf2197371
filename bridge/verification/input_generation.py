"""Generates valid inputs from a seed: accepted shapes, in-range indices, masks and lengths."""

import math
from collections import defaultdict
from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np

from bridge.common import ops
from bridge.common.dims import Dim, Substitution, Symbol
from bridge.common.errors import BridgeError, InternalError
from bridge.common.ir import dtypes
from bridge.common.ir.dtypes import Array
from bridge.common.ir.graph import Module, Node, Value
from bridge.common.ir.op import get_op_class
from bridge.common.passes.assertions import collect_entry_checks

# One entry per run.
_BATCH_SIZES = (1, 2, 3)
_SEQUENCE_LENGTHS = (16, 9, 23)
_IMAGE_SIZES = (64, 96, 75)
_MAX_DIM = 1024

# Ops whose result is still an index or a length if an operand is one.
_ROLE_PRESERVING_OPS = frozenset(
    get_op_class(op)
    for op in (
        *(ops.BroadcastTo, ops.Concat, ops.Reshape, ops.Reverse, ops.Slice, ops.Transpose),
        *(ops.reverse_reshape, ops.tile, ops.Cast, ops.Select, ops.TensorToDims),
        *(ops.clip, ops.floor, ops.maximum, ops.minimum, ops.round_),
    )
)
_POSITION_PRESERVING_OPS = _ROLE_PRESERVING_OPS | {get_op_class(ops.add), get_op_class(ops.mul)}
_COMPARISON_OPS = (get_op_class(ops.lt), get_op_class(ops.le))
_LENGTH_OPERAND_INDICES = {
    get_op_class(ops.rnn): 5,
    get_op_class(ops.gru): 6,
    get_op_class(ops.lstm): 6,
}


def generate_inputs(module: Module, seed: int) -> list[dict[str, Array]]:
    """Return one feed per run, each with different dynamic dimensions."""
    generator = _InputGenerator(module, seed)
    feeds = []
    for run_index in range(len(_BATCH_SIZES)):
        dims = _choose_dims(module, run_index)
        feeds.append(
            {
                name: generator.sample_input(name, value, dims, run_index)
                for name, value in module.inputs.items()
            }
        )
    return feeds


def _choose_dims(module: Module, run_index: int) -> Substitution:
    """Search for dimensions that pass the entry checks, with all non-batch symbols equal."""
    locations: dict[Symbol, tuple[int, int]] = {}  # axis and rank
    for value in module.graph.parameters:
        for symbol, _, axis in value.iter_symbol_locations():
            locations.setdefault(symbol, (axis, value.rank))
    checks = [node.op for node in collect_entry_checks(module)]
    has_image = any(rank > 3 for _, rank in locations.values())
    preferred_dim = (_IMAGE_SIZES if has_image else _SEQUENCE_LENGTHS)[run_index]
    candidates = sorted(range(1, _MAX_DIM + 1), key=lambda dim: abs(dim - preferred_dim))
    for has_batch_axis, candidate in product((True, False), candidates):
        bindings = {}
        for symbol, (axis, _) in locations.items():
            dim = _BATCH_SIZES[run_index] if has_batch_axis and axis == 0 else candidate
            bindings[symbol] = int(min(max(dim, symbol.lower), symbol.upper))
        dims = Substitution(bindings)
        try:
            for check in checks:
                check.map_dims(dims).evaluate()
            return dims
        except InternalError:
            raise
        except BridgeError:
            continue
    raise BridgeError("cannot find input shapes that the model accepts; pass --shape or --inputs.")


class _InputGenerator:
    """Samples each input according to its role in the graph: index, length, mask or data."""

    def __init__(self, module: Module, seed: int) -> None:
        self._rng = np.random.default_rng(seed)
        self._users: dict[Value, list[Node]] = defaultdict(list)
        self._iota_sizes: dict[Value, Dim] = {}  # for the values derived from an iota
        for node in module.graph.walk():
            for value in node.operands:
                self._users[value].append(node)
            if isinstance(node.op, ops.Iota):
                self._iota_sizes[node.results[0]] = node.op.size
            elif type(node.op) in _POSITION_PRESERVING_OPS:
                for size in self._iter_iota_sizes(node):
                    self._iota_sizes[node.results[0]] = size

    def sample_input(self, name: str, value: Value, dims: Substitution, run_index: int) -> Array:
        rng, shape = self._rng, [int(dims(dim)) for dim in value.shape]
        index_bounds, length_bounds = (
            [bound for bound in map(dims, bounds) if isinstance(bound, int) and bound > 0]
            for bounds in self._collect_bounds(value)
        )
        is_inexact = dtypes.is_float(value.dtype) or dtypes.is_complex(value.dtype)
        if not length_bounds and not is_inexact and len(shape) == 1 and "len" in name.lower():
            length_bounds = [max((n for n in dims.known.values() if isinstance(n, int)), default=1)]
        data: Any
        if index_bounds:
            max_value = math.inf if is_inexact else dtypes.get_extremes(value.dtype)[1]
            data = rng.integers(0, int(min(*index_bounds, max_value + 1)), shape)
        elif length_bounds and len(shape) < 3:
            data = rng.integers((min(length_bounds) + 1) // 2, min(length_bounds) + 1, shape)
        elif shape and (value.dtype == dtypes.BOOL or "mask" in name.lower()):
            lengths = rng.integers((shape[-1] + 1) // 2, shape[-1] + 1, [*shape[:-1], 1])
            data = np.arange(shape[-1]) < lengths
        elif is_inexact:  # one run is all positive, for models that take roots or logarithms
            data = rng.uniform(0.05, 1, shape) if run_index == 1 else rng.standard_normal(shape)
        else:
            low, high = {dtypes.UINT8: (0, 256), dtypes.BOOL: (0, 2)}.get(value.dtype, (1, 4))
            data = rng.integers(low, high, shape)
        return np.asarray(data).astype(value.dtype)

    def _collect_bounds(self, input_value: Value) -> tuple[list[Dim], list[Dim]]:
        """Return the dimensions that `input_value` indexes, and those that it is a length of."""
        index_bounds: list[Dim] = []
        length_bounds: list[Dim] = []
        for node, value in self._iter_uses(input_value):
            op, op_class, operands = node.op, type(node.op), node.operands
            if isinstance(op, ops.Indexed) and value is operands[1]:
                index_bounds += op.get_indexed_dims(operands[0].shape, value.shape)
            elif op_class is get_op_class(ops.gather_elements) and value is operands[1]:
                index_bounds.append(operands[0].shape[vars(op)["axis"]])
            elif op_class is get_op_class(ops.one_hot) and value is operands[0]:
                index_bounds.append(vars(op)["depth"])
            elif op_class in _COMPARISON_OPS:
                length_bounds += self._iter_iota_sizes(node)
            elif operands.index(value) == _LENGTH_OPERAND_INDICES.get(op_class):
                length_bounds.append(operands[0].shape[0])
        return index_bounds, length_bounds

    def _iter_uses(self, input_value: Value) -> Iterator[tuple[Node, Value]]:
        """Yield the uses of `input_value`, following the role-preserving ops."""
        visited, worklist = {input_value}, [input_value]
        while worklist:
            value = worklist.pop()
            for node in self._users[value]:
                yield node, value
                if type(node.op) in _ROLE_PRESERVING_OPS and node.results[0] not in visited:
                    visited.add(node.results[0])
                    worklist.append(node.results[0])

    def _iter_iota_sizes(self, node: Node) -> Iterator[Dim]:
        return (self._iota_sizes[value] for value in node.operands if value in self._iota_sizes)
