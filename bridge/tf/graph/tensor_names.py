"""Resolves user-supplied tensor names, and reads the types that the file declares."""

from collections.abc import Iterable
from typing import Any

from bridge.common.errors import BridgeError, format_names, make_unknown_name_error
from bridge.tf.graph.inliner import Inliner
from bridge.tf.graph.nodes import Edge
from bridge.tf.reader.schema import TYPE_NAMES
from bridge.tf.reader.tensors import PartialShape, decode_partial_shape
from bridge.tf.unsupported import QUEUES, STRING_HASHES, STRING_PRODUCERS, TABLES

_FIXED_TYPES = {
    **dict.fromkeys(STRING_PRODUCERS, ("STRING",)),
    **dict.fromkeys(STRING_HASHES, ("INT64",)),
    **dict.fromkeys((*TABLES, *QUEUES, "VarHandleOp"), ("RESOURCE",)),
    **dict.fromkeys(("Equal", "NotEqual", "RegexFullMatch", "StaticRegexFullMatch"), ("BOOL",)),
    **dict.fromkeys(("LookupTableSize", "LookupTableSizeV2"), ("INT64",)),
    **dict.fromkeys(("DecodeAndCropJpeg", "DecodeBmp", "DecodeGif", "DecodeJpeg"), ("UINT8",)),
    **dict.fromkeys(("StringSplit", "StringSplitV2"), ("INT64", "STRING", "INT64")),
    "StringLength": ("INT32",),
    "DecodeWav": ("FLOAT", "INT32"),
}
# Result types that an attribute may override.
_DEFAULT_TYPES = {
    **dict.fromkeys(("DecodeImage", "DecodePng"), "UINT8"),
    **dict.fromkeys(("Shape", "Size", "Rank"), "INT32"),
    "StringToNumber": "FLOAT",
}
_RESULT_TYPES = ("Tout", "out_type", "DstT", "dtype", "output_types", "component_types", "OUT_TYPE")


def find_tensor(inliner: Inliner, name: str, signature: Any) -> Edge:
    """Resolve `node` or `node:index`, with or without the path of its enclosing calls."""
    path, _, port = name.rpartition(":")
    if not (path and port.isdecimal()):
        path, port = name, "0"
    if edge := inliner.graph.find(path, int(port)):
        return edge
    calls = set(inliner.library.node_defs)
    if signature:  # other signatures and the saver have nodes of the same names
        calls &= {info.name.partition(":")[0] for info in signature.outputs.values()}
    paths = list(inliner.library.iterate_paths(calls))
    matches = [prefix + node_name for prefix, node_name in paths if node_name == path]
    if len(matches) > 1:
        raise BridgeError(
            f"several nodes are named {path!r}; write one of {format_names(matches)}."
        )
    if matches and (edge := inliner.graph.find(matches[0], int(port))):
        return edge
    inside_call = path.partition("/")[0] in calls
    candidates = [f"{prefix * inside_call}{node_name}:0" for prefix, node_name in paths]
    keys = [*signature.inputs, *signature.outputs] if signature else []
    raise make_unknown_name_error("tensor", name, dict.fromkeys([*sorted(keys), *candidates]))


def get_component_names(info: Any) -> Iterable[str]:
    """Return the component tensor names of a signature's TensorInfo."""
    sparse = info.coo_sparse
    names = (sparse.indices_tensor_name, sparse.values_tensor_name, sparse.dense_shape_tensor_name)
    parts = (
        name for part in info.composite_tensor.components for name in get_component_names(part)
    )
    return filter(None, (info.name, *names, *parts))


def get_declared_type(edge: Edge) -> int | None:
    """Return the DataType that the node's attributes imply, where inference is unavailable."""
    node, index = edge
    while node.node_def is None and node.inputs:
        node, index = node.inputs[0]
    if node.node_def is None:
        return None
    if node.op in _FIXED_TYPES:
        names = _FIXED_TYPES[node.op]
        return TYPE_NAMES.index(names[min(index, len(names) - 1)]) + 1
    attributes = node.node_def.attr
    if node.op.startswith("Parse") and "Tdense" in attributes:
        return _get_parser_result_type(attributes, index)
    for name in (*_RESULT_TYPES, *(() if node.op in _DEFAULT_TYPES else ("Tparams", "T"))):
        if name in attributes:
            type_list = attributes[name].list.type
            return (type_list[index] if index < len(type_list) else attributes[name].type) or None
    return TYPE_NAMES.index(_DEFAULT_TYPES[node.op]) + 1 if node.op in _DEFAULT_TYPES else None


def _get_parser_result_type(attributes: Any, index: int) -> int | None:
    """A parser returns the indices, values and shapes of sparse features, then dense features."""
    sparse = attributes["sparse_types"].list.type[:] if "sparse_types" in attributes else []
    index_types = [TYPE_NAMES.index("INT64") + 1] * len(sparse)
    types = [*index_types, *sparse, *index_types, *attributes["Tdense"].list.type]
    return types[index] if index < len(types) else None


def get_declared_shape(edge: Edge) -> PartialShape:
    attributes = {} if edge[0].node_def is None else edge[0].node_def.attr
    if (
        "shape" in attributes
        and (shape := decode_partial_shape(attributes["shape"].shape)) is not None
    ):
        return shape
    return get_inferred_shape(edge)


def get_inferred_shape(edge: Edge) -> PartialShape:
    """Return the shape that the exporter's shape inference recorded, if any."""
    node, index = edge
    attributes = {} if node.node_def is None else node.node_def.attr
    for name in ("_output_shapes", "output_shapes"):
        if name in attributes and index + node.port < len(attributes[name].list.shape):
            return decode_partial_shape(attributes[name].list.shape[index + node.port])
    return None
