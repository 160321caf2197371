"""Reads a `.bridge` file. Each node is emitted again, so types are inferred, never trusted."""

import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

import bridge.common.ops  # noqa: F401 - registers the built-in ops
from bridge.common import limits
from bridge.common.archive.description import (
    Description,
    DescriptionV1,
    DimRow,
    GraphEntry,
    InputEntry,
    StoredGraph,
    SymbolDefinition,
    WeightEntry,
)
from bridge.common.archive.header import HEADER, MAGIC, VERSION
from bridge.common.archive.migrations import convert_v1_description, get_current_op_name
from bridge.common.archive.validation import (
    RETRY_HINT,
    check_type,
    create_damage_error,
    get_attribute_annotations,
)
from bridge.common.attribution import get_plugin_file
from bridge.common.dims import Dim, DimExpr, Substitution, Symbol
from bridge.common.errors import (
    UNEXPECTED_ERRORS,
    BridgeError,
    SourceLocation,
    make_internal_error,
    make_unknown_name_error,
)
from bridge.common.frontend.module_builder import ModuleBuilder
from bridge.common.ir import dtypes
from bridge.common.ir.builder import get_builder, get_symbolic_value
from bridge.common.ir.builtin_ops import AssertSize
from bridge.common.ir.composite import Composite
from bridge.common.ir.constraints import add_constraint, unify_dims
from bridge.common.ir.graph import Metadata, Module, Value
from bridge.common.ir.op import OPS, Op, RegionOp
from bridge.common.ir.types import OptionalType, SequenceType, TensorType
from bridge.common.ir.weights import ArrayWeight, DataFile, FileWeight, Weight, compute_crc32c
from bridge.common.options import LoadOptions
from bridge.common.signatures import get_positional_counts, resolve_annotations, unwrap_function

# The content of an attribute that is stored as a JSON object, by its only key.
_TAGGED_ATTRIBUTES = {
    "size": int,
    "dtype": str,
    "float": Literal["inf", "-inf", "nan"],
    "region": GraphEntry,
    "weight": WeightEntry,
}


def load_module(path: Path, options: LoadOptions) -> Module:
    if options.inputs is not None:
        raise BridgeError(
            "inputs= (--input) does not apply to a .bridge file; use it on the source model."
        )
    version, data = _read_description(path)
    description = _parse_description(data, version)
    try:
        with ModuleBuilder(description["framework"], options) as builder:
            builder.unused_fallible_nodes = None  # `outputs=` drops them with their outputs
            return _Decoder(DataFile(path), version, builder).decode_module(description)
    except UNEXPECTED_ERRORS as error:
        raise make_internal_error(error) from error


def _read_description(path: Path) -> tuple[int, bytes]:
    """Return the format version and the description's bytes, with their checksum verified."""
    file_size = path.stat().st_size
    with path.open("rb") as file:
        header = file.read(HEADER.size)
        if not MAGIC.startswith(header[: len(MAGIC)]):
            raise BridgeError("this is not a .bridge file; check the path.")
        _, version, checksum, offset, length = HEADER.unpack(header.ljust(HEADER.size, b"\0"))
        if version > VERSION:
            raise BridgeError(
                f"the format version is {version}, which is newer than this release reads "
                f"({VERSION}). Upgrade model-bridge."
            )
        if file_size < max(HEADER.size, offset + length):
            raise BridgeError(f"the file is truncated at byte {file_size:,}. {RETRY_HINT}")
        limits.check_limit("the size of the graph in bytes", length, limits.MAX_GRAPH_BYTES)
        file.seek(offset)
        data = file.read(length)
    if compute_crc32c(data) != checksum:
        raise create_damage_error("the graph fails its checksum")
    if version < 1:
        raise create_damage_error(f"the format version is {version}")
    return version, data


def _parse_description(data: bytes, version: int) -> Description:
    try:
        parsed = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise create_damage_error("the description is not valid JSON") from error
    check_type("description", parsed, DescriptionV1 if version < 2 else Description)
    description: Description = convert_v1_description(parsed) if version < 2 else parsed
    return description


def _get_item[T](label: str, items: Sequence[T], index: int) -> T:
    if not 0 <= index < len(items):
        raise create_damage_error(f"{label} {index} is outside the range [0, {len(items)})")
    return items[index]


def _check_count(label: str, stored_count: int, expected_count: int) -> None:
    if stored_count != expected_count:
        raise create_damage_error(f"expected {expected_count} {label}, got {stored_count}")


class _OpSchema(NamedTuple):
    annotations: dict[str, Any]
    operand_counts: range | None


def _get_operand_counts(op_class: type[Op]) -> range | None:
    """Return the valid operand counts. A plugin's op has None, and reports its own errors."""
    function = op_class.definition if issubclass(op_class, Composite) else op_class.infer
    if get_plugin_file(function):
        return None
    counts = get_positional_counts(unwrap_function(function))
    return counts if issubclass(op_class, Composite) else range(counts.start - 1, counts.stop - 1)


def _get_exposed_dims(value: Value, kind: str) -> Sequence[Dim | None]:
    """Return the shape of `value` for the kind "axis", and its symbolic value for "element"."""
    if kind == "element":
        symbolic_value = get_symbolic_value(value)
        return () if symbolic_value is None else tuple(symbolic_value.flat)
    type = value.type.item if isinstance(value.type, OptionalType) else value.type
    return type.shape if isinstance(type, TensorType) else ()


def _apply_bounds(dim: Dim, lower: int, upper: float) -> None:
    if isinstance(dim, Symbol):
        dim.lower, dim.upper = max(dim.lower, lower), min(dim.upper, upper)
    elif not lower <= int(dim) <= upper:
        raise BridgeError(f"a dimension of {dim} is outside its bounds, {lower} to {upper}.")


class _Decoder:
    def __init__(self, file: DataFile, version: int, builder: ModuleBuilder) -> None:
        self.file, self.version, self.builder = file, version, builder
        self.stored_dims: list[Dim] = []
        self.substitution = Substitution()  # from the stored symbols to those of the new module
        self.values: dict[int, Value] = {}
        self.schemas: dict[type[Op], _OpSchema] = {}

    def decode_module(self, description: Description) -> Module:
        for dim_row in description["sizes"]:
            self.stored_dims.append(self.decode_dim_row(dim_row))
        arguments = [self.decode_input(entry) for entry in description["inputs"]]
        for row, lower, upper in description["bounds"]:
            dim = self.substitution(self.get_stored_dim(row))
            _apply_bounds(dim, lower, math.inf if upper is None else upper)
        results = self.inline_graph(StoredGraph(**description["graph"]), arguments)
        _check_count("output names", len(description["outputs"]), len(results))
        outputs = dict(zip(description["outputs"], results))
        requested_names = self.builder.options.outputs or list(outputs)
        for name in requested_names:
            if name not in outputs:
                raise make_unknown_name_error("output", name, outputs)
        module = self.builder.finish_module(
            {name: outputs[name] for name in requested_names}, [self.file.path]
        )
        return module._replace(
            metadata=self.decode_metadata(description["metadata"]),
            assumed_dims=self.decode_assumed_dims(description["assumed_dims"]),
        )

    def decode_metadata(self, entry: dict[str, Any]) -> Metadata:
        annotations = resolve_annotations(Metadata)
        for name, item in entry.items():
            if name not in annotations:
                raise create_damage_error(f"the metadata field {name!r} is unknown")
            check_type(f"metadata.{name}", item, annotations[name])
        metadata = Metadata(**{name: self.decode_attribute(item) for name, item in entry.items()})
        return metadata._replace(output_order=()) if self.builder.options.outputs else metadata

    def decode_assumed_dims(self, stored_names: Sequence[str]) -> frozenset[str]:
        dims = (
            self.substitution(dim)
            for dim in self.stored_dims
            if isinstance(dim, Symbol) and dim.name in stored_names
        )
        return frozenset(dim.name for dim in dims if isinstance(dim, Symbol))

    def decode_dim_row(self, row: DimRow) -> Dim:
        if isinstance(row, int):
            return row
        if isinstance(row, str):
            return Symbol(row, lower=-math.inf)
        function, left, right = row
        return self.substitution.apply(
            function, self.get_stored_dim(left), self.get_stored_dim(right)
        )

    def get_stored_dim(self, row: int) -> Dim:
        return _get_item("dimension row", self.stored_dims, row)

    def get_stored_symbol(self, row: int) -> Symbol:
        dim = self.get_stored_dim(row)
        if not isinstance(dim, Symbol):
            raise create_damage_error(f"dimension row {row} is {dim}, expected a symbol")
        return dim

    def get_values(self, ids: Sequence[int]) -> tuple[Value, ...]:
        for value_id in ids:
            if value_id not in self.values:
                raise create_damage_error(f"value {value_id} is used before it is defined")
        return tuple([self.values[value_id] for value_id in ids])

    def decode_input(self, entry: InputEntry) -> Value:
        name, dtype = entry["name"], dtypes.parse_dtype(entry["dtype"])
        stored_shape = [
            self.get_stored_symbol(dim["size"]) if isinstance(dim, dict) else dim
            for dim in entry["shape"]
        ]
        shape = [dim.name if isinstance(dim, Symbol) else dim for dim in stored_shape]
        type: TensorType | SequenceType
        if "sequence" in entry:
            type = SequenceType(
                dtype, tuple(dim if isinstance(dim, int) else None for dim in shape)
            )
        elif "optional" in entry:
            type = TensorType(dtype, self.builder.resolve_input_shape(name, shape))
            self.bind_input_dims(stored_shape, type.shape)
        else:
            value = self.builder.add_input(name, dtype, shape)
            self.bind_input_dims(stored_shape, value.shape)
            return value
        return self.builder.add_typed_input(
            name, OptionalType(type) if "optional" in entry else type
        )

    def bind_input_dims(self, stored_shape: Sequence[Dim | None], shape: Sequence[Dim]) -> None:
        """Bind the stored symbols of an input to its dimensions, which `shapes=` may change."""
        for symbol, dim in zip(stored_shape, shape):
            if isinstance(symbol, Symbol):
                earlier_dim = self.substitution.known.get(symbol, dim)
                message = f"all axes of dimension {symbol} must be equal"
                self.substitution.bind(symbol, unify_dims(earlier_dim, dim, message))

    def inline_graph(self, graph: Any, arguments: Sequence[Value]) -> list[Value]:
        """Emit the nodes of a `StoredGraph`, which `RegionOp.rebuild` passes as a `Graph`."""
        builder = get_builder()
        _check_count("graph parameters", len(graph.parameters), len(arguments))
        if builder.parent:
            self.bind_symbols(graph.defines, arguments)
        self.values.update(zip(graph.parameters, arguments))
        outer_source = builder.source
        for name, attributes, operand_ids, result_ids, definitions, source in graph.nodes:
            builder.source = source and SourceLocation(*source)
            results = self.emit_op(self.decode_op(name, attributes), self.get_values(operand_ids))
            _check_count("results of a node", len(result_ids), len(results))
            self.values.update(zip(result_ids, results))
            self.bind_symbols(definitions, results)
        builder.source = outer_source
        return list(self.get_values(graph.results))

    def get_schema(self, op_class: type[Op]) -> _OpSchema:
        if op_class not in self.schemas:
            annotations = get_attribute_annotations(op_class)
            self.schemas[op_class] = _OpSchema(annotations, _get_operand_counts(op_class))
        return self.schemas[op_class]

    def emit_op(self, op: Op, operands: tuple[Value, ...]) -> Sequence[Value]:
        operand_counts = self.get_schema(type(op)).operand_counts
        if operand_counts is not None and len(operands) not in operand_counts:
            raise create_damage_error(f"{op.name} cannot have {len(operands)} operands")
        if isinstance(op, RegionOp):
            return op.rebuild(operands, self.inline_graph)
        if isinstance(op, AssertSize):
            return add_constraint(op)
        return get_builder().emit(op, operands)

    def bind_symbols(
        self, definitions: Sequence[SymbolDefinition], values: Sequence[Value]
    ) -> None:
        for row, value_index, kind, index in definitions:
            symbol = self.get_stored_symbol(row)
            value = _get_item("the value index", values, value_index)
            dim = _get_item(kind, _get_exposed_dims(value, kind), index)
            if dim is None:
                raise create_damage_error(f"{kind} {index} does not define the dimension {symbol}")
            self.substitution.bind(symbol, dim)

    def decode_op(self, stored_name: str, stored_attributes: dict[str, Any]) -> Op:
        name = get_current_op_name(stored_name, self.version)
        if name not in OPS:
            raise BridgeError(
                f"the operation {name!r} is unknown. Load the plugin that defines it (--plugin), "
                "or upgrade model-bridge."
            )
        annotations = self.get_schema(OPS[name]).annotations
        if stored_attributes.keys() != annotations.keys():
            raise BridgeError(
                f"{name} is stored with the attributes {sorted(stored_attributes)}, but this "
                f"release expects {sorted(annotations)}. {RETRY_HINT}"
            )
        attributes = {key: self.decode_attribute(stored_attributes[key]) for key in annotations}
        for key, annotation in annotations.items():
            check_type(f"attribute {key!r} of {name}", attributes[key], annotation)
        return OPS[name](**attributes)

    def decode_attribute(self, item: Any) -> Any:
        if isinstance(item, list):
            return tuple(map(self.decode_attribute, item))
        if not isinstance(item, dict):
            return item
        if len(item) != 1 or not item.keys() <= _TAGGED_ATTRIBUTES.keys():
            raise create_damage_error(f"an attribute has the invalid keys {sorted(item)}")
        ((tag, content),) = item.items()
        check_type(tag, content, _TAGGED_ATTRIBUTES[tag])
        match tag:
            case "size":
                return self.decode_dim(content)
            case "dtype":
                return dtypes.parse_dtype(content)
            case "float":
                return float(content)
            case "region":
                return StoredGraph(**content)
            case _:
                return self.decode_weight(content)

    def decode_dim(self, row: int) -> Dim:
        dim = self.get_stored_dim(row)
        if isinstance(dim, DimExpr) and not dim.symbols <= self.substitution.known.keys():
            raise create_damage_error(f"the dimension {dim} is used before it is defined")
        return self.substitution(dim)

    def decode_weight(self, entry: WeightEntry) -> Weight:
        name, shape = entry["name"], tuple(entry["shape"])
        dtype = dtypes.parse_dtype(entry["dtype"])
        if "offset" in entry and "crc32c" in entry:
            return FileWeight(name, dtype, shape, self.file, entry["offset"], entry["crc32c"])
        try:
            array = np.frombuffer(bytes.fromhex(entry.get("hex", "")), dtype).reshape(shape)
        except ValueError as error:
            cause = f"the data of weight {name!r} is not that of {dtype}{list(shape)}"
            raise create_damage_error(cause) from error
        return ArrayWeight(array, name)
