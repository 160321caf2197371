"""Emits While loops, including those recovered from TF1 frames.

An invariant variable is captured. An induction variable is computed from the iteration index, and a
comparison with it becomes the trip count. A list that receives one element per iteration becomes a
scan output. Every other variable is loop-carried.
"""

from collections import Counter
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from bridge.common import dims, ops
from bridge.common.dims import Dim, Shape
from bridge.common.errors import ShapeError
from bridge.common.ir.builder import get_builder
from bridge.common.ir.dtypes import INT32, INT64
from bridge.common.ir.graph import Value
from bridge.tf.graph.nodes import PASS_THROUGH, Edge, Loop, SourceNode, find_origin
from bridge.tf.translator.branches import has_local_symbols, to_predicate
from bridge.tf.translator.driver import POISON, Translator, read_if_variable, to_tensor
from bridge.tf.translator.loop_dims import resolve_loop_dims
from bridge.tf.translator.tensor_lists import (
    ConcatenatedList,
    ElementList,
    ScanOutput,
    StackedList,
    TensorList,
)

# For each op that writes one element: the operand indices of the list and of the index.
_LIST_WRITES = {
    "TensorListSetItem": (0, 1),
    "TensorArrayWriteV3": (3, 1),
    "TensorListPushBack": (0, None),
}
_LIST_CONCATS = ("TensorListConcat", "TensorListConcatV2", "TensorArrayConcatV3")
# For each comparison: the direction in which operand 0 ends the loop, and 1 if it is inclusive.
_COMPARISONS = {"Less": (1, 0), "LessEqual": (1, 1), "Greater": (-1, 0), "GreaterEqual": (-1, 1)}


class _InductionVariable(NamedTuple):
    start: Value
    stride: int

    def evaluate(self, iteration: Value) -> Value:
        return self.start + ops.cast(iteration, self.start.dtype) * self.stride


class _Retrace(Exception):
    """Tracing the body revealed a list's element shape, so the body must be traced again."""


class _PoisonedLoop(Exception):
    """A value that the loop needs is `POISON`."""


def translate_loop(context: Translator, node: SourceNode) -> Any:
    """Emit the loop of `node`, and return its results by variable index, or `POISON`."""
    try:
        return _LoopBuilder(context, node).build()
    except _PoisonedLoop:
        return POISON


class _LoopBuilder:
    def __init__(self, context: Translator, node: SourceNode) -> None:
        assert isinstance(node.control_flow, Loop)
        self.context, self.node, self.loop = context, node, node.control_flow
        self.keys = {variable: key for key, variable in self.loop.variables.items()}
        self.next_values = {key: find_origin(edge) for key, edge in self.loop.body.results.items()}
        self.varying_keys = [
            k for k, edge in self.next_values.items() if self.keys.get(edge[0]) != k
        ]
        self.initial = {key: context.get_value(edge) for key, edge in self.loop.initial.items()}
        self.initial |= {
            key: read_if_variable(_require_value(self.initial[key])) for key in self.varying_keys
        }
        self._bind(self.initial)
        self.induction_variables = {
            k: counter for k in self.varying_keys if (counter := self._match_induction_variable(k))
        }
        # The scan outputs, with their start indices.
        self.scan_starts = dict(self._find_scan_outputs())
        # The concatenated ones, with their trailing dimensions.
        self.concatenated: dict[int, Shape] = {}
        self.grows: dict[int, bool] = {}
        self.element_shapes = {
            key: tensor_list.element_shape
            for key in self.varying_keys
            if isinstance(tensor_list := self.initial[key], TensorList)
            and key not in self.scan_starts
        }

    def build(self) -> dict[int, Any]:
        _require_value(self.context.run(self.loop.condition)[0])
        count, self.conditions = self._split_condition()
        start = self._get_condition()
        never_runs = (
            start is not None and start.is_constant and not ops.int_of(start, "a condition")
        )
        if never_runs or (count is not None and dims.is_proven_le(count, 0)):
            return self.initial  # a body that never runs need not be valid
        has_trip_count = count is not None and start is None
        self.carried = [
            key
            for key in self.varying_keys
            if key not in self.scan_starts
            and (
                key not in self.induction_variables
                or (not has_trip_count and key in self.loop.used_variables)
            )
        ]
        while True:
            carried_keys = [k for k in self.carried if self.element_shapes.get(k, ()) is not None]
            initial_values = [self._to_carried(key, self.initial[key]) for key in carried_keys]
            initial_values += [
                ops.full((0, *rest), 0, self.initial[k].dtype)
                for k, rest in self.concatenated.items()
            ]
            try:
                body = self._create_body(carried_keys)
                loop_results = ops.loop(body, initial_values, count=count, start=start)
                break
            except _Retrace:
                continue
        values = iter(resolve_loop_dims(loop_results))
        results = self.initial | {
            key: self._from_carried(key, next(values)) for key in carried_keys
        }
        rows = {key: next(values) for key in self.concatenated}
        for key, start_index in self.scan_starts.items():
            if key in rows:
                results[key] = self._create_concatenated_list(key, rows[key], next(values))
            else:
                results[key] = results[key].set_rows(
                    start_index, next(values), grows=self.grows[key]
                )
        if count is not None and has_trip_count:
            iteration = ops.scalar(dims.maximum(count, 0), INT64)
            results |= {
                key: counter.evaluate(iteration)
                for key, counter in self.induction_variables.items()
            }
        return results

    def _create_body(self, carried: list[int]) -> Any:
        def emit_body(iteration: Value, *values: Value) -> ops.LoopBodyResult:
            inputs = self.initial | {
                k: self._from_carried(k, value) for k, value in zip(carried, values)
            }
            inputs |= {
                key: counter.evaluate(iteration)
                for key, counter in self.induction_variables.items()
            }
            self._bind(inputs | {key: ScanOutput() for key in self.scan_starts})
            outputs = self.context.run(self.loop.body)
            for key in self.varying_keys:
                _require_value(outputs[key])
            self._infer_element_shapes(outputs)
            next_values = [self._to_carried(key, outputs[key]) for key in carried]
            for key, rows in zip(self.concatenated, values[len(carried) :]):
                next_values.append(ops.concat([rows, outputs[key].element], 0))
            self.grows = {key: outputs[key].grows for key in self.scan_starts}
            stacked = [
                ops.scalar(element.shape[0], INT64) if key in self.concatenated else element
                for key, element in ((key, outputs[key].element) for key in self.scan_starts)
            ]
            if self.conditions:
                self._bind(outputs)
                _require_value(self.context.run(self.loop.condition)[0])
            return ops.LoopBodyResult(next_values, stacked, self._get_condition())

        return emit_body

    def _infer_element_shapes(self, outputs: dict[int, Any]) -> None:
        """Infer the element shapes of empty lists from the body. Retrace if any is new."""
        has_new_shape = False
        for key, shape in self.element_shapes.items():
            if shape is None and outputs[key] is not self.initial[key]:
                shape = outputs[key].element_shape
                if shape is None or has_local_symbols(shape, get_builder()):
                    raise ShapeError(
                        "a loop fills a list with elements of data-dependent shape. This is "
                        "supported only if each iteration writes one element, at the loop counter."
                    )
                self.element_shapes[key], has_new_shape = shape, True
        if self.context.op_types.intersection(_LIST_CONCATS):
            for key in self.scan_starts:
                shape = outputs[key].element.shape
                if key not in self.concatenated and self._should_concatenate(key, shape):
                    self.concatenated[key], has_new_shape = shape[1:], True
        if has_new_shape:
            raise _Retrace

    def _should_concatenate(self, key: int, element_shape: Shape) -> bool:
        """Whether scan output `key` fills an empty list with elements that vary only in axis 0."""
        builder = get_builder()
        return (
            has_local_symbols(element_shape[:1], builder)
            and not has_local_symbols(element_shape[1:], builder)
            and self.scan_starts[key] == 0
            and _is_unwritten(self.initial[key])
        )

    def _create_concatenated_list(self, key: int, rows: Value, counts: Value) -> ConcatenatedList:
        length = self.initial[key].length
        relation: Literal["<=", "=="] = "<=" if self.grows[key] else "=="
        ops.assume_size(
            length, relation, counts.shape[0], "a loop does not write every element of its list"
        )
        return ConcatenatedList(rows, counts)

    def _to_carried(self, key: int, value: Any) -> Value:
        if key not in self.element_shapes:
            return to_tensor(value)
        rows: Value = value.stacked(self.element_shapes[key])
        return rows

    def _from_carried(self, key: int, value: Value) -> Any:
        return StackedList(value) if key in self.element_shapes else value

    def _bind(self, values: dict[int, Any]) -> None:
        for key, variable in self.loop.variables.items():
            self.context.values[variable] = (values[key],)

    def _match_induction_variable(self, key: int) -> _InductionVariable | None:
        """Match an integer variable that each iteration changes by the same constant."""
        first, (update, _) = self.initial[key], self.next_values[key]
        if type(first) is not Value or first.type not in ((INT32, ()), (INT64, ())):
            return None
        if update.op not in ("Add", "AddV2", "Sub") or len(update.inputs) != 2:
            return None
        orders = [update.inputs] if update.op == "Sub" else [update.inputs, update.inputs[::-1]]
        for operand, other in orders:
            if self._find_variable_key(operand) != key:
                continue
            if stride := self._get_invariant_int(other):
                return _InductionVariable(first, -stride if update.op == "Sub" else stride)
        return None

    def _find_variable_key(self, edge: Edge) -> int | None:
        return self.keys.get(find_origin(edge)[0])

    def _get_invariant_int(self, edge: Edge) -> int | None:
        """Return the value of `edge` if it is a loop-invariant constant scalar."""
        node, index = find_origin(edge)
        if node.op == "Const":
            value = self.context.translate_node(node)[index]
        elif (
            node.scope <= self.node.scope
            or self.keys.get(node) in self.next_values.keys() - self.varying_keys
        ):
            value = self.context.get_value((node, index))
        else:
            return None
        is_constant_scalar = type(value) is Value and value.is_constant and not value.rank
        return ops.int_of(value, "a stride") if is_constant_scalar else None

    def _find_scan_outputs(self) -> Iterator[tuple[int, Dim]]:
        """Yield the key and start index of each list that is written in order and never read."""
        readers = Counter(edge[0] for edge in self.next_values.values())
        for node in {*self.loop.walk()}:
            subgraphs = node.control_flow.subgraphs if node.control_flow else ()
            results = [edge for subgraph in subgraphs for edge in subgraph.results.values()]
            if node.op not in PASS_THROUGH:
                readers.update(find_origin(edge)[0] for edge in (*node.inputs, *results))
        body = set(self.loop.body.nodes)
        for key in self.varying_keys:
            write, tensor_list = self.next_values[key][0], self.initial[key]
            if (
                write.op not in _LIST_WRITES
                or write not in body
                or not isinstance(tensor_list, TensorList)
            ):
                continue
            list_index, index = _LIST_WRITES[write.op]
            if self._find_variable_key(write.inputs[list_index]) != key:
                continue
            if readers[write] == readers[self.loop.variables[key]] == 1:
                if index is None:
                    yield key, tensor_list.length
                    continue
                counter = self.induction_variables.get(self._find_variable_key(write.inputs[index]))
                if counter and counter.stride == 1:
                    yield key, ops.size_of(counter.start)

    def _split_condition(self) -> tuple[Dim | None, list[Edge]]:
        """Split the condition into a maximum trip count and the remaining conjuncts."""
        varying = {self.loop.variables[key] for key in self.varying_keys}
        for node in self.loop.condition.nodes:
            is_random = "Random" in node.op or node.op == "Multinomial"
            if (
                node.control_flow
                or is_random
                or any(producer in varying for producer, _ in node.inputs)
            ):
                varying.add(node)
        counts, conditions, pending, seen = [], [], [self.loop.condition.results[0]], set()
        while pending:
            edge = pending.pop()
            comparison = find_origin(edge)[0]
            if find_origin(edge) in seen:
                continue
            seen.add(find_origin(edge))
            is_inside = not comparison.scope <= self.node.scope
            if (
                is_inside
                and comparison.op == "LogicalAnd"
                and not to_tensor(self.context.get_value(edge)).rank
            ):
                pending += comparison.inputs
            elif is_inside and (count := self._compute_trip_count(comparison, varying)) is not None:
                counts.append(count)
            else:
                conditions.append(edge)
        return (dims.minimum(*counts) if len(counts) > 1 else next(iter(counts), None)), conditions

    def _compute_trip_count(self, comparison: SourceNode, varying: set[SourceNode]) -> Dim | None:
        if comparison.op not in _COMPARISONS:
            return None
        direction, inclusive = _COMPARISONS[comparison.op]
        for (operand, other), sign in (
            (comparison.inputs, direction),
            (comparison.inputs[::-1], -direction),
        ):
            counter = self.induction_variables.get(self._find_variable_key(operand))
            if counter and counter.stride * sign > 0 and other[0] not in varying:
                limit = to_tensor(self.context.get_value(other))
                if not limit.rank:
                    distance = (ops.size_of(limit) - ops.size_of(counter.start)) * sign + inclusive
                    return dims.ceildiv(distance, abs(counter.stride))
        return None

    def _get_condition(self) -> Value | None:
        """Return the conjunction of the remaining conditions, as last translated."""
        result = None
        for edge in self.conditions:
            predicate = to_predicate(to_tensor(self.context.get_value(edge)))
            result = predicate if result is None else result & predicate
        return result


def _require_value(value: Any) -> Any:
    if value is POISON:
        raise _PoisonedLoop
    return value


def _is_unwritten(tensor_list: TensorList) -> bool:
    return isinstance(tensor_list, ElementList) and not tensor_list.items
