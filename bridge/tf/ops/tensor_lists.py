"""Converters for TensorList and TensorArray operators."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from bridge.common import dims, ops
from bridge.common.dims import is_proven_le
from bridge.common.errors import BridgeError
from bridge.common.ir.builder import get_symbolic_value
from bridge.common.ir.dtypes import INT32, DType
from bridge.common.ir.graph import Value
from bridge.tf.graph.nodes import SourceNode, find_origin
from bridge.tf.reader.tensors import PartialShape
from bridge.tf.registry import registry
from bridge.tf.translator.driver import POISON, to_tensor
from bridge.tf.translator.tensor_lists import (
    EMPTY_OPTIONAL,
    ArrayHandle,
    ConcatenatedList,
    ElementList,
    ShapeHint,
    StackedList,
    TensorList,
)

converts = partial(registry.converts, takes_lists=True)
_ARRAY_WRITES = ("TensorArrayWriteV3", "TensorArrayScatterV3", "TensorArraySplitV3")


def reject_in_place_writes(
    value_nodes: Sequence[SourceNode], effect_nodes: Sequence[SourceNode]
) -> None:
    """A TF1 TensorArray is mutated in place, but only writes on its `flow` chain are translated."""
    writes = [node for node in effect_nodes if node.op in _ARRAY_WRITES and node.inputs]
    used = set(value_nodes) if writes else ()
    for node in writes:
        if find_origin(node.inputs[0])[0] in used:
            raise BridgeError(
                "the node changes a TensorArray in place, behind a control dependency. "
                "Use the array that the write returns, and export the model again."
            ).add_source(node.source)


def _decode_shape_hint(shape: Value | None) -> ShapeHint:
    """Decode a shape tensor, where -1 is a dynamic dimension and a scalar is an unknown rank."""
    if shape is None or not shape.rank:
        return None
    symbolic_value = get_symbolic_value(shape)
    shape_dims = [None] * int(shape.size) if symbolic_value is None else symbolic_value.flat
    return tuple(dim if dim is not None and is_proven_le(0, dim) else None for dim in shape_dims)


def _is_range(indices: Value) -> bool:
    """Whether the indices are known to be 0, 1, 2 and so on."""
    if indices.is_constant:
        return ops.ints_of(indices, "indices") == tuple(range(int(indices.size)))
    return indices.node is not None and isinstance(indices.node.op, ops.Iota)


def _gather_elements(tensor_list: TensorList, indices: Value, hint: ShapeHint) -> Value:
    if _is_range(indices):
        return ops.narrow(tensor_list.stacked(hint), 0, 0, indices.shape[0])
    return ops.gather(tensor_list.stacked(hint), indices, indexing="strict")


def _scatter_elements(
    tensor_list: TensorList, indices: Value, rows: Value, *, grows: bool
) -> TensorList:
    ops.unify_dims(indices.shape[0], rows.shape[0], "a list needs one index for each element")
    if _is_range(indices):
        return tensor_list.set_rows(0, rows, grows=grows)
    if grows:
        largest = ops.reduce(ops.pad(indices, [(1, 0)], -1), "max")
        tensor_list = tensor_list.resize(dims.maximum(tensor_list.length, ops.size_of(largest + 1)))
    positions = ops.expand_dims(indices, 1)
    return StackedList(
        ops.scatter_nd(tensor_list.stacked(rows.shape[1:]), positions, rows, indexing="strict")
    )


def _split_into_list(x: Value, lengths: Value) -> TensorList:
    is_complete = ops.eq(ops.reduce(lengths, "sum"), x.shape[0])
    ops.assert_(is_complete, "the sum of lengths differs from dimension 0 of the tensor to split.")
    counts = set(ops.ints_of(lengths, "the lengths")) if lengths.is_constant else ()
    if len(counts) == 1:
        return StackedList(ops.reshape(x, (lengths.shape[0], *counts, *x.shape[1:])))
    return ConcatenatedList(x, lengths)


@converts("TensorListReserve")
def convert_tensor_list_reserve(
    shape: Value, length: Value, *, element_dtype: DType | None, shape_type: DType = INT32
) -> Any:
    """Return a `ElementList`, or `POISON` for non-numeric elements."""
    if element_dtype is None:
        return POISON
    return ElementList(element_dtype, ops.size_of(length), _decode_shape_hint(shape))


@converts("EmptyTensorList")
def convert_empty_tensor_list(
    shape: Value, max_length: Value, *, element_dtype: DType | None, shape_type: DType = INT32
) -> Any:
    return convert_tensor_list_reserve(shape, ops.constant(0, INT32), element_dtype=element_dtype)


@converts("TensorListFromTensor")
def convert_tensor_list_from_tensor(
    x: Value, shape: Value, *, element_dtype: DType, shape_type: DType = INT32
) -> TensorList:
    return StackedList(x)


@converts("TensorListStack")
def convert_tensor_list_stack(
    tensor_list: TensorList, shape: Value, *, element_dtype: DType, num_elements: int = -1
) -> Value:
    rows = tensor_list.stacked(_decode_shape_hint(shape))
    if num_elements == -1:
        return rows
    length = ops.unify_dims(
        tensor_list.length, num_elements, "a list does not have its declared length"
    )
    return ops.reshape(rows, (length, *rows.shape[1:]))


@converts("TensorListGetItem")
def convert_tensor_list_get_item(
    tensor_list: TensorList, index: Value, shape: Value, *, element_dtype: DType
) -> Value:
    return tensor_list.get(ops.reshape(index, ()), _decode_shape_hint(shape))


@converts("TensorListSetItem")
def convert_tensor_list_set_item(
    tensor_list: TensorList,
    index: Value,
    element: Value,
    *,
    element_dtype: DType,
    resize_if_index_out_of_bounds: bool = False,
) -> TensorList:
    return tensor_list.set(index, element, grows=resize_if_index_out_of_bounds)


@converts("TensorListPushBack")
def convert_tensor_list_push_back(
    tensor_list: TensorList, element: Value, *, element_dtype: DType
) -> TensorList:
    return tensor_list.pushed(element)


@converts("TensorListPopBack", outputs=("output_handle", "tensor"))
def convert_tensor_list_pop_back(
    tensor_list: TensorList, shape: Value, *, element_dtype: DType
) -> tuple[TensorList, Value]:
    ops.require(1, "<=", tensor_list.length, "cannot pop from an empty list")
    last = tensor_list.get(ops.scalar(tensor_list.length - 1, INT32), _decode_shape_hint(shape))
    return tensor_list.resize(tensor_list.length - 1), last


@converts("TensorListLength")
def convert_tensor_list_length(tensor_list: TensorList) -> Value:
    return ops.scalar(tensor_list.length, INT32)


@converts("TensorListElementShape")
def convert_tensor_list_element_shape(tensor_list: TensorList, *, shape_type: DType) -> Value:
    shape = tensor_list.element_shape
    return ops.constant(-1, shape_type) if shape is None else ops.dims_to_tensor(shape, shape_type)


@converts("TensorListResize")
def convert_tensor_list_resize(tensor_list: TensorList, size: Value) -> TensorList:
    count = ops.size_of(size)
    ops.require(0, "<=", count, "the length of a list must not be negative")
    return tensor_list.resize(count)


@converts("TensorListGather")
def convert_tensor_list_gather(
    tensor_list: TensorList, indices: Value, shape: Value, *, element_dtype: DType
) -> Value:
    return _gather_elements(tensor_list, indices, _decode_shape_hint(shape))


@converts("TensorListScatter", "TensorListScatterV2")
def convert_tensor_list_scatter(
    rows: Value,
    indices: Value,
    shape: Value,
    length: Value | None = None,
    *,
    element_dtype: DType,
    shape_type: DType = INT32,
) -> TensorList:
    count = 0 if length is None else dims.maximum(ops.size_of(length), 0)
    return _scatter_elements(ElementList(rows.dtype, count, None), indices, rows, grows=True)


@converts("TensorListScatterIntoExistingList")
def convert_tensor_list_scatter_into_existing_list(
    tensor_list: TensorList, rows: Value, indices: Value, *, element_dtype: DType
) -> TensorList:
    return _scatter_elements(tensor_list, indices, rows, grows=True)


@converts("TensorListConcat", outputs=("tensor", "lengths"))
def convert_tensor_list_concat(
    tensor_list: TensorList, *, element_dtype: DType, element_shape: PartialShape = None
) -> tuple[Value, Value]:
    return tensor_list.concat(element_shape)


@converts("TensorListConcatV2", outputs=("tensor", "lengths"))
def convert_tensor_list_concat_v2(
    tensor_list: TensorList,
    shape: Value,
    leading: Value,
    *,
    element_dtype: DType,
    shape_type: DType = INT32,
) -> tuple[Value, Value]:
    return tensor_list.concat(_decode_shape_hint(shape))


@converts("TensorListSplit")
def convert_tensor_list_split(
    x: Value, shape: Value, lengths: Value, *, element_dtype: DType, shape_type: DType = INT32
) -> TensorList:
    return _split_into_list(x, lengths)


@converts("TensorArrayV3", outputs=("handle", "flow"))
def convert_tensor_array_v3(
    size: Value,
    *,
    dtype: DType | None,
    element_shape: PartialShape = None,
    dynamic_size: bool = False,
    clear_after_read: bool = True,
    identical_element_shapes: bool = False,
    tensor_array_name: str = "",
) -> tuple[ArrayHandle, TensorList]:
    if dtype is None:
        return POISON, POISON
    return ArrayHandle(grows=dynamic_size), ElementList(dtype, ops.size_of(size), element_shape)


@converts("TensorArrayReadV3")
def convert_tensor_array_read_v3(
    handle: ArrayHandle, index: Value, tensor_list: TensorList, *, dtype: DType
) -> Value:
    return tensor_list.get(index, None)


@converts("TensorArrayWriteV3")
def convert_tensor_array_write_v3(
    handle: ArrayHandle, index: Value, element: Value, tensor_list: TensorList
) -> TensorList:
    return tensor_list.set(index, element, grows=handle.grows)


@converts("TensorArrayGatherV3")
def convert_tensor_array_gather_v3(
    handle: ArrayHandle,
    indices: Value,
    tensor_list: TensorList,
    *,
    dtype: DType,
    element_shape: PartialShape = None,
) -> Value:
    return _gather_elements(tensor_list, indices, element_shape)


@converts("TensorArrayScatterV3")
def convert_tensor_array_scatter_v3(
    handle: ArrayHandle, indices: Value, rows: Value, tensor_list: TensorList
) -> TensorList:
    return _scatter_elements(tensor_list, indices, rows, grows=handle.grows)


@converts("TensorArrayConcatV3", outputs=("value", "lengths"))
def convert_tensor_array_concat_v3(
    handle: ArrayHandle,
    tensor_list: TensorList,
    *,
    dtype: DType,
    element_shape_except0: PartialShape = None,
) -> tuple[Value, Value]:
    return tensor_list.concat(
        None if element_shape_except0 is None else (None, *element_shape_except0)
    )


@converts("TensorArraySplitV3")
def convert_tensor_array_split_v3(
    handle: ArrayHandle, x: Value, lengths: Value, tensor_list: TensorList
) -> TensorList:
    return _split_into_list(x, lengths)


@converts("TensorArraySizeV3")
def convert_tensor_array_size_v3(handle: ArrayHandle, tensor_list: TensorList) -> Value:
    return convert_tensor_list_length(tensor_list)


@converts("TensorArrayCloseV3")
def convert_tensor_array_close_v3(handle: ArrayHandle) -> None:
    """No effect on results: it only frees memory."""


@converts("OptionalFromValue")
def convert_optional_from_value(value: Any, *, Toutput_types: Any) -> TensorList:
    """A value that a branch saves for its gradient, modelled as a list of one element."""
    return StackedList(ops.expand_dims(to_tensor(value), 0))


@converts("OptionalNone")
def convert_optional_none() -> TensorList:
    return EMPTY_OPTIONAL


@converts("OptionalGetValue")
def convert_optional_get_value(
    tensor_list: TensorList, *, output_types: Any, output_shapes: Any
) -> Value:
    return tensor_list.get(ops.constant(0, INT32), None)
