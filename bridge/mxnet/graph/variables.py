"""Classifies a graph's variables as weights or inputs, and reads their dtypes and shapes."""

import shlex
from collections.abc import Container, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from bridge.common.errors import BridgeError, escape_text, format_names
from bridge.common.frontend.module_builder import DeclaredShape
from bridge.common.ir import dtypes
from bridge.common.ir.dtypes import DType
from bridge.common.ir.types import format_shape
from bridge.common.ir.weights import Weight
from bridge.mxnet.graph.nodes import SourceGraph
from bridge.mxnet.reader.attributes import DTYPE_NAMES, Ints, parse_attribute
from bridge.mxnet.reader.model_files import describe_missing_params
from bridge.mxnet.reader.symbol import Entry, SymbolNode
from bridge.mxnet.shape_semantics import has_numpy_semantics

# Only a trainable variable has these tags, or a suffix by which MXNet selects an initializer.
_TRAINABLE_TAGS = ("__lr_mult__", "__wd_mult__", "__init__")
_TRAINABLE_SUFFIXES = ("_weight", "_bias", "_gamma", "_beta", "_moving_mean", "_moving_var")


class Input(NamedTuple):
    """A model input and the tensors that it feeds. None is an unknown dtype or rank."""

    entries: list[Entry]
    dtype: DType | None
    shape: DeclaredShape | None
    is_exact: bool = False  # the shape was inferred upstream, and is not a training shape


def classify_variables(
    graph: SourceGraph,
    params: Mapping[str, Weight],
    explicit_inputs: Container[str],
    files: Sequence[Path],
) -> tuple[dict[Entry, Weight], dict[str, Input]]:
    """Return the weights and the inputs. A variable in `explicit_inputs` is always an input."""
    weights: dict[Entry, Weight] = {}
    inputs: dict[str, Input] = {}
    missing: dict[str, SymbolNode] = {}
    for index in graph.variables:
        node = graph.symbol.nodes[index]
        name, weight = node.name, params.get(node.name)
        is_data = name.startswith("data") and (name == "data" or name[4:].isdecimal())
        if is_data and index not in graph.parameters:
            weight = None  # a batch that was saved along with the weights
        if name not in explicit_inputs and weight:
            weights[index, 0] = weight
            if "__shape__" in node.attrs:
                _check_shape(node, weight, files[1])
        elif name not in explicit_inputs and (
            index in graph.parameters or (_is_trainable(node) and not is_data)
        ):
            missing[name] = node
        else:
            input = Input([], weight.dtype if weight else _parse_dtype(node), _parse_shape(node))
            inputs.setdefault(name, input).entries.append((index, 0))
    if missing:
        raise _make_missing_weights_error(
            missing, params, {weight.name for weight in weights.values()}, files
        )
    return weights, inputs


def _is_trainable(node: SymbolNode) -> bool:
    return node.name.endswith(_TRAINABLE_SUFFIXES) or any(
        tag in node.attrs for tag in _TRAINABLE_TAGS
    )


def _parse_dtype(node: SymbolNode) -> DType | None:
    code_string = node.attrs.get("__dtype__", "-1")
    codes = {str(code): name for code, name in enumerate(DTYPE_NAMES)}
    return (
        None
        if code_string == "-1"
        else dtypes.parse_dtype(codes.get(str(code_string), str(code_string)))
    )


def _parse_shape(node: SymbolNode) -> DeclaredShape | None:
    try:
        shape = parse_attribute("__shape__", node.attrs.get("__shape__", "None"), Ints | None)
    except BridgeError as error:
        raise error.add_source(node.source) from None
    if shape is None or (not shape and not has_numpy_semantics()):
        return None
    min_dim = 0 if has_numpy_semantics() else 1
    return [dim if dim >= min_dim else None for dim in shape]


def _check_shape(node: SymbolNode, weight: Weight, params_path: Path) -> None:
    # Gluon writes 0 for a dimension that it has yet to infer, under either shape semantics.
    declared = _parse_shape(node)
    if declared is not None and (
        len(declared) != len(weight.shape)
        or any(dim and dim != actual for dim, actual in zip(declared, weight.shape))
    ):
        raise BridgeError(
            f"array {node.name!r} is {format_shape(weight.shape)} in {params_path.name}, but "
            f"{format_shape(declared)} in the symbol: the weights belong to another model. "
            "Specify the matching file with params= (--params)."
        )


def _make_missing_weights_error(
    missing: Mapping[str, SymbolNode],
    params: Mapping[str, Weight],
    used_names: Container[str],
    files: Sequence[Path],
) -> BridgeError:
    name, node = next(iter(missing.items()))
    if len(files) == 1:
        cause = describe_missing_params(files[0])
        return BridgeError(f"the model needs weights such as {name!r}, but {cause}")
    shape, unused_names = _parse_shape(node), [other for other in params if other not in used_names]
    return BridgeError(
        f"{files[1].name} lacks the weight{'s' * (len(missing) > 1)} {format_names(missing, 6)}"
        + (f" ({name!r} is {format_shape(shape)})" if shape else "")
        + (f", and has others, such as {format_names(unused_names, 3)}" if unused_names else "")
        + ". Specify the file that export or save_checkpoint wrote with this symbol (--params). "
        f"If {name!r} is an input, specify its shape "
        f"(--shape {shlex.quote(escape_text(name))}=...)."
    )
