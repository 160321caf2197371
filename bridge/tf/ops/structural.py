"""Constants, placeholders, variables, assertions and inlined calls."""

from typing import Any

from bridge.common import ops
from bridge.common.errors import escape_text
from bridge.common.frontend.registry import Converter
from bridge.common.ir.dtypes import BOOL, INT32, DType
from bridge.common.ir.graph import Value
from bridge.tf.graph.nodes import (
    PLACEHOLDERS,
    VARIABLES,
    SourceNode,
    find_origin,
    get_resource_id,
)
from bridge.tf.reader.function_library import CALLS
from bridge.tf.reader.tensors import PartialShape, decode_string, decode_tensor, is_numeric
from bridge.tf.registry import converts
from bridge.tf.translator.driver import POISON, Translator, read_if_variable, to_tensor
from bridge.tf.translator.variables import Variable


@converts("Const", "HostConst", in_context=True)
def convert_const(
    context: Translator, node: SourceNode, *, value: Any, dtype: DType | None = None
) -> Any:
    if not is_numeric(value.dtype):
        return POISON
    key = id(node.node_def)
    if key not in context.constants:
        context.constants[key] = decode_tensor(value, node.name, context.file)
    return (context.constants[key],)


@converts(*PLACEHOLDERS, in_context=True)
def convert_placeholder(
    context: Translator, node: SourceNode, *, dtype: DType | None, shape: PartialShape = None
) -> Any:
    """A placeholder that is not an input: it holds strings, or lies outside the subgraph."""
    return POISON


@converts("PlaceholderWithDefault")
def convert_placeholder_with_default(
    x: Value, *, dtype: DType | None, shape: PartialShape = None
) -> Value:
    return x


@converts("NoOp", "ControlTrigger")
def convert_no_op() -> None:
    """Only its control dependencies count."""


@converts(*CALLS)
def convert_call(
    *,
    f: str,
    Tout: Any = (),
    config: str = "",
    config_proto: str = "",
    executor_type: str = "",
) -> None:
    """The function has been inlined."""


@converts("Print", reads=1)
def convert_print(x: Value, *, message: str = "", first_n: int = -1, summarize: int = 3) -> Value:
    return x


@converts("PrintV2", reads=0)
def convert_print_v2(*, output_stream: str = "stderr", end: str = "\n") -> None:
    """A converted model prints nothing."""


@converts("Assert", reads=1, quotes_constants=True, in_context=True)
def convert_assert(
    context: Translator, node: SourceNode, condition: Any, *_: Any, summarize: int = 3
) -> Any:
    if condition is not POISON:
        predicate = to_tensor(condition)
        message_nodes = [
            producer.node_def for producer, _ in node.inputs[1:] if producer.op == "Const"
        ]
        words = (
            decode_string(word)
            for node_def in message_nodes
            for word in node_def.attr["value"].tensor.string_val
        )
        message = escape_text(" ".join(words)[:400]).strip(":.= ") or "no message"
        ops.assert_(
            predicate
            if context.assertion_guard in (None, predicate)
            else predicate | context.assertion_guard,
            f"the model's own assertion fails ({message}). Check the inputs.",
        )
    return ()


@converts(*VARIABLES, in_context=True)
def convert_variable(
    context: Translator,
    node: SourceNode,
    *,
    dtype: DType | None,
    shape: PartialShape,
    container: str = "",
    shared_name: str = "",
    debug_name: str = "",
    allowed_devices: tuple[str, ...] = (),
) -> Any:
    is_stateful = bool(context.state.writers) and get_resource_id(node) in context.state.writers
    if dtype is None or (is_stateful and context.state.is_poisoned):
        return POISON
    return (Variable(node, context.variables, is_stateful),)


@converts("ReadVariableOp")
def convert_read_variable_op(x: Value, *, dtype: DType) -> Value:
    return x


@converts("VariableShape")
def convert_variable_shape(x: Value, *, out_type: DType = INT32) -> Value:
    return ops.shape_of(x, out_type)


@converts("IsVariableInitialized", "VarIsInitializedOp")
def convert_is_variable_initialized(x: Value, *, dtype: DType | None = None) -> Value:
    return ops.constant(True, BOOL)


@converts("DisableCopyOnRead", reads=0)
def convert_disable_copy_on_read() -> None:
    """A hint for TensorFlow's memory manager."""


@converts("ResourceGather")
def convert_resource_gather(
    x: Value, indices: Value, *, dtype: DType, batch_dims: int = 0, validate_indices: bool = True
) -> Value:
    batch_dims += indices.rank if batch_dims < 0 else 0
    return ops.gather(x, indices, batch_dims, indexing="strict", batch_dims=batch_dims)


@converts("ResourceGatherNd")
def convert_resource_gather_nd(
    x: Value, indices: Value, *, dtype: DType, bad_indices_policy: str = ""
) -> Value:
    from bridge.tf.ops.indexing import convert_gather_nd

    return convert_gather_nd(x, indices, bad_indices_policy=bad_indices_policy)


def _convert_forwarded_assign(
    context: Translator,
    node: SourceNode,
    variable: Any,
    value: Any,
    *,
    use_locking: bool = True,
    validate_shape: bool = True,
) -> Any:
    context.writers.setdefault(get_resource_id(find_origin(node.inputs[0])[0]), node.source)
    return (read_if_variable(value),)


FORWARDED_ASSIGN = Converter(_convert_forwarded_assign, 0, {"in_context": True})
