"""The schema of the JSON description in a `.bridge` file. docs/bridge-file.md explains it."""

from typing import Any, Literal, NamedTuple, NotRequired, TypedDict

type DimFunction = Literal["add", "mul", "floordiv", "min", "max", "bcast"]
# A constant, the name of a symbol, or a function of two earlier rows.
type DimRow = int | str | tuple[DimFunction, int, int]
# The row of a symbol, the index of the value that defines it, and its location in that value.
type SymbolDefinition = tuple[int, int, Literal["axis", "element"], int]
# The op name, attributes, operands, results, defined symbols and source location.
type NodeEntry = tuple[
    str, dict[str, Any], list[int], list[int], list[SymbolDefinition], tuple[str, str] | None
]


class GraphEntry(TypedDict):
    parameters: list[int]
    defines: list[SymbolDefinition]
    nodes: list[NodeEntry]
    results: list[int]


class StoredGraph(NamedTuple):
    """A `GraphEntry` that stands in for a region until `RegionOp.rebuild` has traced it."""

    parameters: list[int]
    defines: list[SymbolDefinition]
    nodes: list[NodeEntry]
    results: list[int]


class DimReference(TypedDict):
    size: int  # a row of the description's `sizes`


class InputEntry(TypedDict):
    name: str
    dtype: str
    shape: list[int | DimReference | None]
    sequence: NotRequired[Literal[True]]
    optional: NotRequired[Literal[True]]


class WeightEntry(TypedDict):
    """A weight has either `hex`, or `offset` and `crc32c`."""

    name: str
    dtype: str
    shape: list[int]
    hex: NotRequired[str]
    offset: NotRequired[int]
    crc32c: NotRequired[int]


class DescriptionV1(TypedDict):
    framework: str
    sizes: list[DimRow]
    inputs: list[InputEntry]
    bounds: list[tuple[int, int, int | None]]
    outputs: list[str]
    graph: GraphEntry


class Description(DescriptionV1):
    assumed_dims: list[str]
    metadata: dict[str, Any]
