"""Selects a function of a TF2 SavedModel, and one of its traces (concrete functions)."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from bridge.common.errors import BridgeError, format_names, make_unknown_name_error
from bridge.common.ir.types import format_shape
from bridge.tf.reader.tensors import decode_partial_shape, get_type_name

SAVE_WITH_SIGNATURE = "tf.saved_model.save(model, path, signatures=concrete_function)"
_SCALAR_KINDS = ("bool_value", "float64_value", "int64_value", "string_value")
_TENSOR_KINDS = ("tensor_spec_value", "bounded_tensor_spec_value")


class Trace(NamedTuple):
    name: str  # in the graph's library
    saved: Any
    arguments: dict[str, Any]  # in the order in which their tensors are passed
    defaults: dict[str, Any]

    @property
    def formatted_arguments(self) -> str:
        return ", ".join(f"{name}={_format_value(value)}" for name, value in self.arguments.items())

    @property
    def is_training(self) -> bool:
        return "training" in self.arguments and bool(self.arguments["training"].bool_value)

    @property
    def non_default_count(self) -> int:
        """The number of non-tensor arguments that differ from their defaults."""
        arguments = {name: value for name, value in self.arguments.items() if name != "training"}
        return sum(
            arguments[name] != default and not any(iterate_tensor_specs(arguments[name]))
            for name, default in self.defaults.items()
            if name in arguments
        )


def select_trace(objects: Any, requested: str | None, signatures: list[str]) -> tuple[str, Trace]:
    """Return a function's path and trace. `requested` has the form `attribute.attribute[index]`."""
    functions = _list_function_paths(objects)
    path, _, trace_index = (
        (requested or _select_main_function(functions)).removesuffix("]").partition("[")
    )
    function = _find_object(objects, path)
    traces = _get_traces(objects, function) if function else []
    traces_by_index = {str(index): trace for index, trace in enumerate(traces)}
    if not traces:
        raise make_unknown_name_error("signature", requested or path, [*signatures, *functions])
    if trace_index in traces_by_index:
        return path, traces_by_index[trace_index]
    inference_traces = [trace for trace in traces if not trace.is_training]
    min_count = min((trace.non_default_count for trace in inference_traces), default=0)
    candidates = {
        t.formatted_arguments: t
        for t in reversed(inference_traces)
        if t.non_default_count == min_count
    }
    # Keras traces a call again for each name of its inputs.
    if len(candidates) == 1 and not trace_index:
        return path, candidates.popitem()[1]
    choices = format_names(
        f"{path}[{index}] for ({trace.formatted_arguments})"
        for index, trace in traces_by_index.items()
    )
    raise BridgeError(
        f"function {path!r} has no single trace for inference. "
        f"Choose one with signature= (--signature): {choices}."
    )


def get_method_traces(objects: Any, node_id: int, name: str) -> list[Trace]:
    method = get_children(objects, objects.nodes[node_id]).get(name)
    return [] if method is None else _get_traces(objects, objects.nodes[method])


def iterate_tensor_specs(
    value: Any, path: tuple[str, ...] = ()
) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Yield the path and spec of each tensor of a nested structure, in `tf.nest.flatten` order."""
    kind = value.WhichOneof("kind")
    if kind in _TENSOR_KINDS:
        yield path, getattr(value, kind)
    for key, member in _get_members(value).items():
        yield from iterate_tensor_specs(member, (*path, key))


def _get_members(value: Any) -> dict[str, Any]:
    if value.HasField("dict_value"):
        return {key: value.dict_value.fields[key] for key in sorted(value.dict_value.fields)}
    if value.HasField("named_tuple_value"):
        return {pair.key: pair.value for pair in value.named_tuple_value.values}
    items = value.list_value.values or value.tuple_value.values
    return {str(index): item for index, item in enumerate(items)}


def _format_value(value: Any) -> str:
    kind = value.WhichOneof("kind")
    if kind in _TENSOR_KINDS:
        spec = getattr(value, kind)
        shape = decode_partial_shape(spec.shape)
        return get_type_name(spec.dtype) + ("[...]" if shape is None else format_shape(shape))
    if kind in _SCALAR_KINDS:
        return repr(getattr(value, kind))
    members = ", ".join(
        f"{key}: {_format_value(member)}" for key, member in _get_members(value).items()
    )
    return "None" if kind == "none_value" else f"{{{members}}}"


def get_children(objects: Any, node: Any) -> dict[str, int]:
    count = len(objects.nodes)
    return {
        child.local_name: child.node_id for child in node.children if 0 <= child.node_id < count
    }


def _find_object(objects: Any, path: str) -> Any:
    node = objects.nodes[0]
    for name in path.split("."):
        if (node_id := get_children(objects, node).get(name)) is None:
            return None
        node = objects.nodes[node_id]
    return node


def _list_function_paths(objects: Any) -> list[str]:
    """Return the paths of the root's traced functions or, if it has none, of its attributes'."""
    root_children = get_children(objects, objects.nodes[0])
    owners = {node_id: name for name, node_id in root_children.items() if name != "signatures"}
    nested_paths = (
        (f"{owner}.{name}", node_id)
        for owner_id, owner in owners.items()
        for name, node_id in get_children(objects, objects.nodes[owner_id]).items()
    )
    for paths in (root_children.items(), nested_paths):
        if function_paths := [
            path for path, node_id in paths if _get_trace_names(objects.nodes[node_id])
        ]:
            return sorted(function_paths)
    return []


def _select_main_function(functions: list[str]) -> str:
    if "__call__" in functions:
        return "__call__"
    if len(functions) == 1 and "." not in functions[0]:  # an attribute may be only a layer
        return functions[0]
    raise BridgeError(
        "the SavedModel has no signature and no traced __call__, so its entry point is unknown. "
        + (
            f"Choose a function with signature= (--signature): {format_names(functions)}."
            if functions
            else f"Save it with a signature: {SAVE_WITH_SIGNATURE}."
        )
    )


def _get_trace_names(node: Any) -> Sequence[str]:
    bare = node.bare_concrete_function.concrete_function_name
    return [bare] if bare else node.function.concrete_functions


def _get_traces(objects: Any, node: Any) -> list[Trace]:
    spec = (
        node.function if node.HasField("function") else node.bare_concrete_function
    ).function_spec
    argspec = _get_members(spec.fullargspec)
    names, trailing_defaults, keywords = (
        _get_members(argspec[field]) if field in argspec else {}
        for field in ("args", "defaults", "kwonlydefaults")
    )
    positional = [name.string_value for name in names.values()][spec.is_method :]
    defaults = dict(zip(reversed(positional), reversed(trailing_defaults.values()))) | keywords
    traces = []
    for name in dict.fromkeys(_get_trace_names(node)):
        saved = objects.concrete_functions[name]
        parts = [
            *map(_get_members, _get_members(saved.canonicalized_input_signature).values()),
            {},
            {},
        ]
        labels = [*positional, *(f"*{index}" for index in parts[0])]
        traces.append(Trace(name, saved, dict(zip(labels, parts[0].values())) | parts[1], defaults))
    return traces
