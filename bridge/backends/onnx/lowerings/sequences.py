"""Sequences and optionals."""

from bridge.backends.onnx.emitter import OnnxEmitter
from bridge.backends.onnx.lowering_table import lowers, lowers_to
from bridge.backends.onnx.records import Tensor
from bridge.common import ops
from bridge.common.ir.dtypes import DType
from bridge.common.ir.graph import Value


@lowers(ops.SequenceEmpty)
def lower_sequence_empty(emitter: OnnxEmitter, *, dtype: DType) -> Tensor:
    return emitter.emit("SequenceEmpty", dtype=emitter.get_dtype_code(dtype))


lowers_to(ops.SequenceInsert, "SequenceInsert")
lowers_to(ops.SequenceErase, "SequenceErase")
lowers_to(ops.SequenceAt, "SequenceAt")
lowers_to(ops.SequenceLength, "SequenceLength")
lowers_to(ops.SequenceConcat, "ConcatFromSequence")
lowers_to(ops.OptionalHas, "OptionalHasElement", since=16)
lowers_to(ops.OptionalGet, "OptionalGetElement", since=16)


@lowers(ops.OptionalWrap, since=16)
def lower_optional_wrap(emitter: OnnxEmitter, x: Value, *, present: bool) -> Tensor:
    return emitter.emit("Optional", x) if present else emitter.emit("Optional", type=x.type)
