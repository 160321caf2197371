"""Writes a `.bridge` file. The same module always gives the same bytes."""

import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from bridge.common import progress
from bridge.common.archive.header import ALIGNMENT, HEADER, MAGIC, VERSION
from bridge.common.dims import DimExpr, Evaluator, Symbol
from bridge.common.io.atomic_output import AtomicOutput
from bridge.common.ir.builder import MAX_FOLDED_ELEMENTS
from bridge.common.ir.dtypes import get_dtype_name
from bridge.common.ir.graph import Graph, Module, Node, Value
from bridge.common.ir.types import OptionalType, SequenceType, Type
from bridge.common.ir.weights import Weight, compute_crc32c, get_raw_bytes
from bridge.common.options import TargetOptions


def write_module(module: Module, path: Path, output: AtomicOutput, options: TargetOptions) -> None:
    total_bytes = sum(weight.nbytes for weight in module.weights)
    with (
        output.stage(path).open("wb") as file,
        progress.start_task("writing", total_bytes) as advance,
    ):
        file.write(bytes(HEADER.size))
        description = _Encoder(file, advance).encode_module(module)
        data = json.dumps(description, separators=(",", ":"), allow_nan=False).encode()
        offset = file.tell()
        file.write(data)
        file.seek(0)
        file.write(HEADER.pack(MAGIC, VERSION, compute_crc32c(data), offset, len(data)))


class _DimTable(Evaluator[int]):
    """Assigns a row to each subexpression, so that shared ones are stored once."""

    def __init__(self) -> None:
        super().__init__()
        self.rows: list[Any] = []

    def _add(self, row: Any) -> int:
        self.rows.append(row)
        return len(self.rows) - 1

    def evaluate_constant(self, number: int) -> int:
        return self._add(number)

    def evaluate_symbol(self, symbol: Symbol) -> int:
        return self._add(symbol.name)

    def apply(self, function: str, left: int, right: int, *, negative: bool = False) -> int:
        return self._add([function, left, right])


class _Encoder:
    def __init__(self, file: BinaryIO, advance: progress.Advance) -> None:
        self.file, self.advance = file, advance
        self.dim_table = _DimTable()
        self.value_ids: dict[Value, int] = {}

    def encode_module(self, module: Module) -> dict[str, Any]:
        inputs = [{"name": name, **self.encode_type(v.type)} for name, v in module.inputs.items()]
        bounds = [
            [self.dim_table(s), int(s.lower), None if s.upper == math.inf else int(s.upper)]
            for s in module.graph.defines
        ]
        return {
            "framework": module.framework,
            "inputs": inputs,
            "outputs": module.output_names,
            "bounds": bounds,
            "assumed_dims": sorted(module.assumed_dims),
            "metadata": module.metadata._asdict(),
            "graph": self.encode_graph(module.graph),
            "sizes": self.dim_table.rows,
        }

    def encode_type(self, type: Type) -> dict[str, Any]:
        if isinstance(type, OptionalType):
            return {**self.encode_type(type.item), "optional": True}
        if isinstance(type, SequenceType):
            shape = self.encode_attribute(type.item_shape)
            return {"dtype": get_dtype_name(type.dtype), "shape": shape, "sequence": True}
        return {"dtype": get_dtype_name(type.dtype), "shape": self.encode_attribute(type.shape)}

    def encode_graph(self, graph: Graph) -> dict[str, Any]:
        return {
            "parameters": self.assign_ids(graph.parameters),
            "defines": self.encode_definitions(graph.defines, graph.parameters),
            "nodes": [self.encode_node(node) for node in graph.nodes],
            "results": [self.value_ids[value] for value in graph.results],
        }

    def encode_node(self, node: Node) -> list[Any]:
        return [
            node.op.name,
            {name: self.encode_attribute(item) for name, item in sorted(vars(node.op).items())},
            [self.value_ids[value] for value in node.operands],
            self.assign_ids(node.results),
            self.encode_definitions(node.defines, node.results),
            node.source,
        ]

    def assign_ids(self, values: Sequence[Value]) -> list[int]:
        return [self.value_ids.setdefault(value, len(self.value_ids)) for value in values]

    def encode_definitions(self, symbols: Sequence[Symbol], values: Sequence[Value]) -> list[Any]:
        definitions: dict[Symbol, list[Any]] = {}
        defined_symbols = set(symbols)
        for value_index, value in enumerate(values if symbols else ()):
            for symbol, kind, index in value.iter_symbol_locations():
                if symbol in defined_symbols:
                    definitions.setdefault(
                        symbol, [self.dim_table(symbol), value_index, kind, index]
                    )
        return list(definitions.values())

    def encode_attribute(self, item: Any) -> Any:
        if isinstance(item, tuple):
            return [self.encode_attribute(part) for part in item]
        if isinstance(item, DimExpr):
            return {"size": self.dim_table(item)}
        if isinstance(item, np.dtype):
            return {"dtype": get_dtype_name(item)}
        if isinstance(item, Graph):
            return {"region": self.encode_graph(item)}
        if isinstance(item, Weight):
            return {"weight": self.encode_weight(item)}
        item = item.item() if isinstance(item, np.generic) else item
        return {"float": str(item)} if isinstance(item, float) and not math.isfinite(item) else item

    def encode_weight(self, weight: Weight) -> dict[str, Any]:
        entry = {"name": weight.name, "dtype": get_dtype_name(weight.dtype), "shape": weight.shape}
        if weight.size <= MAX_FOLDED_ELEMENTS:
            return {**entry, "hex": get_raw_bytes(weight.read()).hex()}
        self.file.write(bytes(-self.file.tell() % ALIGNMENT))
        offset, checksum = self.file.tell(), 0
        for chunk in weight.iter_chunks():
            checksum = compute_crc32c(chunk, checksum)
            self.advance(self.file.write(chunk))
        return {**entry, "offset": offset, "crc32c": checksum}
