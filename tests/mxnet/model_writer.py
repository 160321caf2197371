"""Writes small MXNet files without MXNet."""

import json
import struct

import numpy as np

V1, V2, V3 = 0xF993FAC8, 0xF993FAC9, 0xF993FACA
DTYPES = ("float32", "float64", "float16", "uint8", "int32", "int8", "int64", "bool", "int16")


def serialize_array(array, layout=V2):
    """`layout=None` is the oldest format, which has no magic number."""
    if layout is None:
        header = struct.pack(f"<I{array.ndim}I", array.ndim, *array.shape)
    else:
        header = struct.pack("<I", layout) + struct.pack("<i", 0) * (layout != V1)
        header += struct.pack(f"<i{array.ndim}q", array.ndim, *array.shape)
    return header + struct.pack("<3i", 1, 0, DTYPES.index(array.dtype.name)) + array.tobytes()


def serialize_params(arrays, layout=V2):
    """An array may already be serialized."""
    stored = [a if isinstance(a, bytes) else serialize_array(a, layout) for a in arrays.values()]
    names = [struct.pack("<Q", len(name.encode())) + name.encode() for name in arrays]
    count = struct.pack("<Q", len(arrays))
    return b"".join([struct.pack("<2Q", 0x112, 0), count, *stored, count, *names])


def build_symbol(*node_specs, heads=None, **variables):
    """Build a symbol document from nodes of the form (name, op, "input names", attributes).

    An undefined input name becomes a variable, with the attributes in `variables`.
    """
    nodes, indices = [], {}

    def resolve_entry(reference):
        name, _, index = reference.partition(":")
        if name not in indices:
            add_node(name, "null", [], variables.get(name, {}))
        return [indices[name], int(index or 0), 0]

    def add_node(name, op, inputs, attributes):
        attrs = {key: str(value) for key, value in attributes.items()}
        indices[name] = len(nodes)
        nodes.append({"op": op, "name": name, "attrs": attrs, "inputs": inputs})

    for name, op, inputs, *attributes in node_specs:
        add_node(name, op, list(map(resolve_entry, inputs.split())), dict(*attributes))
    heads = list(map(resolve_entry, (heads or node_specs[-1][0]).split()))
    return {"nodes": nodes, "heads": heads, "attrs": {"mxnet_version": ["int", 10901]}}


def write_model(directory, document, **arrays):
    """Write both files, and return the symbol's path. An array given as a shape is random."""
    random = np.random.default_rng(0)
    params = {
        f"arg:{name}": random.random(array, "float32") if isinstance(array, tuple) else array
        for name, array in arrays.items()
    }
    if params:
        (directory / "model-0000.params").write_bytes(serialize_params(params))
    (directory / "model-symbol.json").write_text(json.dumps(document))
    return directory / "model-symbol.json"


def make_dense_node(name, x, units, **attributes):
    inputs = f"{x} {name}_weight {name}_bias"
    return name, "FullyConnected", inputs, {"num_hidden": units, **attributes}


def make_conv_node(name, x, filters):
    attributes = {"kernel": (3, 3), "num_filter": filters, "no_bias": True}
    return name, "Convolution", f"{x} {name}_weight", attributes


def format_shapes(values):
    return {name: ",".join(map(str, value.shape)) for name, value in values.items()}
