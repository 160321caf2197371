"""Tensor lists (TensorList and TensorArray), which exist only during translation."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice

from bridge.common import dims, limits, ops
from bridge.common.dims import Dim, Shape, is_proven_le
from bridge.common.errors import ShapeError
from bridge.common.ir.dtypes import INT64, DType
from bridge.common.ir.graph import Value
from bridge.common.ir.types import format_shape

type ShapeHint = tuple[Dim | None, ...] | None  # the partial element shape that a node declares
_HANDLE_ERROR = "expected a tensor list, but got a TensorArray handle; export the model again."
_INDEX_ERROR = "a tensor list index is out of range"


def merge_shape_hints(first: ShapeHint, second: ShapeHint) -> ShapeHint:
    if first is None or second is None or len(first) != len(second):
        return second if first is None else first
    return tuple(b if a is None else a for a, b in zip(first, second))


def _to_complete_shape(hint: ShapeHint) -> Shape | None:
    """Return `hint` if its rank and all its dimensions are known."""
    if hint is None:
        return None
    shape = tuple(dim for dim in hint if dim is not None)
    return shape if len(shape) == len(hint) else None


def _get_static_index(index: Value) -> int | None:
    return ops.int_of(index, "an index") if index.is_constant else None


def _to_row(element: Value) -> Value:
    return ops.expand_dims(element, 0)


class TensorList:
    """An immutable list: each write returns a new one. An unwritten element is zeros."""

    length: Dim

    @property
    def element_shape(self) -> Shape | None:
        """The element shape, if it is known."""
        raise ShapeError(_HANDLE_ERROR)

    def stacked(self, hint: ShapeHint = None) -> Value:
        raise ShapeError(_HANDLE_ERROR)

    def concat(self, hint: ShapeHint = None) -> tuple[Value, Value]:
        """Return the elements concatenated along axis 0, and each element's dimension 0."""
        rows = self.stacked(hint)
        if rows.rank < 2:
            raise ShapeError(
                "cannot concatenate a list of scalars: the elements must have rank >= 1."
            )
        count, row_count, *rest = rows.shape
        return ops.reshape(rows, (count * row_count, *rest)), ops.full((count,), row_count, INT64)

    def get(self, index: Value, hint: ShapeHint) -> Value:
        static_index = None if index.symbolic_value is None else index.symbolic_value.item()
        is_in_range = (
            static_index is not None
            and is_proven_le(0, static_index)
            and is_proven_le(static_index + 1, self.length)
        )
        return ops.gather(self.stacked(hint), index, indexing="clamp" if is_in_range else "strict")

    def set(self, index: Value, element: Value, *, grows: bool) -> TensorList:
        return self.set_rows(ops.size_of(index), _to_row(element), grows=grows)

    def pushed(self, element: Value) -> TensorList:
        return self.set_rows(self.length, _to_row(element), grows=True)

    def set_rows(self, start: Dim, rows: Value, *, grows: bool) -> TensorList:
        """Return the list with `rows` as its elements from index `start`."""
        current = self.stacked(rows.shape[1:])
        for stored, written in zip(current.shape[1:], rows.shape[1:]):
            if not isinstance(stored - written, int):  # TensorFlow's lists may be ragged
                ops.assume_size(stored, "==", written, "the elements of a list must have one shape")
        shape = ops.unify_shapes(current.shape[1:], rows.shape[1:], "the elements of a list")
        current, rows = (ops.reshape(x, (x.shape[0], *shape)) for x in (current, rows))
        if grows and start == self.length:
            return StackedList(ops.concat([current, rows], 0))
        length = self._compute_new_length(start, rows, grows)
        current = StackedList(current).resize(length).stacked()
        if start == 0 and rows.shape[0] == length:
            return StackedList(rows)
        return StackedList(ops.update_slice(current, rows, (start, *(0,) * len(shape))))

    def resize(self, length: Dim) -> TensorList:
        rows = self.stacked()
        return StackedList(ops.pad(rows, [(0, length - self.length)] + [(0, 0)] * (rows.rank - 1)))

    def _compute_new_length(self, start: Dim, rows: Value, grows: bool) -> Dim:
        end = start + rows.shape[0]
        ops.require(0, "<=", start, _INDEX_ERROR)
        if grows:
            return dims.maximum(self.length, end)
        ops.require(end, "<=", self.length, _INDEX_ERROR)
        return self.length


class StackedList(TensorList):
    """Elements of one shape, stored as the rows of a tensor."""

    def __init__(self, rows: Value) -> None:
        if not rows.rank:
            raise ShapeError(f"cannot unstack the scalar {rows} into a list.")
        self.rows, self.length = rows, rows.shape[0]

    @property
    def element_shape(self) -> Shape:
        return self.rows.shape[1:]

    def stacked(self, hint: ShapeHint = None) -> Value:
        return self.rows


class _WriteLog(Mapping[int, Value]):
    """A view of the first `count` entries of a log that a chain of writes shares."""

    def __init__(self, items: Mapping[int, Value]) -> None:
        self.entries = {
            static_index: (version, element)
            for version, (static_index, element) in enumerate(items.items())
        }
        self.count = len(self.entries)

    def __len__(self) -> int:
        return self.count

    def __iter__(self) -> Iterator[int]:
        return islice(self.entries, self.count)

    def __getitem__(self, element_index: int) -> Value:
        version, element = self.entries[element_index]
        if version >= self.count:
            raise KeyError(element_index)
        return element

    def add_element(self, element_index: int, element: Value) -> _WriteLog:
        if element_index in self.entries or self.count < len(self.entries):
            return _WriteLog({**self, element_index: element})
        self.entries[element_index] = (self.count, element)
        extended = copy.copy(self)
        extended.count += 1
        return extended


class ElementList(TensorList):
    """Elements at static indices. Their shapes may differ, and there may be none."""

    def __init__(
        self, dtype: DType, length: Dim, hint: ShapeHint, items: Mapping[int, Value] | None = None
    ) -> None:
        ops.require(0, "<=", length, "the length of a list must not be negative")
        self.dtype, self.length, self.hint = dtype, length, hint
        self.items = items if isinstance(items, _WriteLog) else _WriteLog(items or {})

    @property
    def element_shape(self) -> Shape | None:
        if self.items:
            return next(iter(self.items.values())).shape
        return _to_complete_shape(self.hint)

    def stacked(self, hint: ShapeHint = None) -> Value:
        if self.items and len(self.items) == self.length:
            return ops.stack([self.items[index] for index in range(len(self.items))])
        rows = self._create_zeros((self.length,), hint)
        if not self.items:
            return rows
        indices = ops.dims_to_tensor(self.items, shape=(len(self.items), 1))
        return ops.scatter_nd(rows, indices, ops.stack(list(self.items.values())))

    def concat(self, hint: ShapeHint = None) -> tuple[Value, Value]:
        if not self.items or len(self.items) != self.length:
            partial_shape = merge_shape_hints(self.hint, hint)
            empty = merge_shape_hints(partial_shape, (0,) * len(partial_shape or ()))
            return super().concat(empty if self.length == 0 else hint)
        items = [self.items[index] for index in range(len(self.items))]
        return ops.concat(items, 0), ops.dims_to_tensor(element.shape[0] for element in items)

    def get(self, index: Value, hint: ShapeHint) -> Value:
        element_index = _get_static_index(index)
        if element_index is not None and element_index in self.items:
            return self.items[element_index]
        return super().get(index, hint)

    def set(self, index: Value, element: Value, *, grows: bool) -> TensorList:
        element_index = _get_static_index(index)
        if element_index is None:
            return super().set(index, element, grows=grows)
        return self._add_element(
            element_index, element, self._compute_new_length(element_index, _to_row(element), grows)
        )

    def pushed(self, element: Value) -> TensorList:
        if isinstance(self.length, int):
            return self._add_element(self.length, element, self.length + 1)
        return super().pushed(element)

    def set_rows(self, start: Dim, rows: Value, *, grows: bool) -> TensorList:
        if self.items:
            return super().set_rows(start, rows, grows=grows)
        rest = self._compute_new_length(start, rows, grows) - start - rows.shape[0]
        return StackedList(ops.pad(rows, [(start, rest)] + [(0, 0)] * (rows.rank - 1)))

    def resize(self, length: Dim) -> TensorList:
        if self.items and not isinstance(length, int):
            return super().resize(length)
        remaining = {index: element for index, element in self.items.items() if index < length}
        return ElementList(
            self.dtype, length, merge_shape_hints(self.hint, self.element_shape), remaining
        )

    def _add_element(self, element_index: int, element: Value, length: Dim) -> TensorList:
        limits.check_limit(
            "the number of separately stored list elements", len(self.items), limits.MAX_REGIONS
        )
        return ElementList(
            self.dtype, length, self.hint, self.items.add_element(element_index, element)
        )

    def _create_zeros(self, leading: Sequence[Dim], hint: ShapeHint) -> Value:
        shape = merge_shape_hints(self.element_shape, merge_shape_hints(self.hint, hint))
        if (element_shape := _to_complete_shape(shape)) is None:
            partial_shape = "" if shape is None else f" beyond {format_shape(shape)}"
            raise ShapeError(
                "the node reads a list before any write, and the shape of its elements is "
                f"unknown{partial_shape}. Pass element_shape to tf.TensorArray, and export again."
            )
        return ops.full((*leading, *element_shape), 0, self.dtype)


class ConcatenatedList(TensorList):
    """Elements that differ in dimension 0, stored concatenated along axis 0."""

    def __init__(self, rows: Value, counts: Value) -> None:
        self.rows, self.counts, self.length = rows, ops.cast(counts, INT64), counts.shape[0]

    @property
    def element_shape(self) -> None:
        return None

    def stacked(self, hint: ShapeHint = None) -> Value:
        row_count = self.rows.shape[0] // dims.maximum(self.length, 1)
        ops.assert_(ops.eq(self.counts, row_count), "the elements of a list differ in shape.")
        return ops.reshape(self.rows, (self.length, row_count, *self.rows.shape[1:]))

    def concat(self, hint: ShapeHint = None) -> tuple[Value, Value]:
        return self.rows, self.counts

    def get(self, index: Value, hint: ShapeHint) -> Value:
        count = ops.gather(self.counts, index, indexing="strict")
        preceding_counts = ops.select(ops.iota(self.length, index.dtype) < index, self.counts, 0)
        return ops.narrow(
            self.rows, 0, ops.size_of(ops.reduce(preceding_counts, "sum")), ops.size_of(count)
        )


class ScanOutput(TensorList):
    """In a loop body, a list that only receives one element per iteration."""

    def __init__(self, element: Value | None = None, *, grows: bool = False) -> None:
        self.element, self.grows = element, grows

    def set(self, index: Value, element: Value, *, grows: bool) -> TensorList:
        return ScanOutput(element, grows=grows)

    def pushed(self, element: Value) -> TensorList:
        return ScanOutput(element, grows=True)


class ArrayHandle(TensorList):
    """A TensorArray's `handle` output. The elements are carried by its `flow` output."""

    def __init__(self, *, grows: bool) -> None:
        self.grows = grows


EMPTY_OPTIONAL = TensorList()  # an empty optional, which takes its type from the other branch
