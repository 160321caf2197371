"""A program in a framework-neutral SSA form."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Dialect:
    """What the generator must know about a framework."""

    name: str
    unsupported_ops: frozenset[str]
    index_modes: tuple[str, ...]
    resize_modes: tuple[tuple[str, str], ...]  # (method, coordinates)
    channels_last: bool = False
    has_scalars: bool = True
    empty_probability: float = 0.7  # that a program gets an input with a dimension of 0


@dataclass(frozen=True)
class TensorType:
    dtype: str
    shape: tuple[int | str | None, ...]  # a dynamic dimension is a name or None

    def __str__(self) -> str:
        return f"{self.dtype}[{', '.join('?' if dim is None else str(dim) for dim in self.shape)}]"


@dataclass(frozen=True)
class Region:
    """A loop body or a branch. It may use any value of the enclosing scopes."""

    parameters: tuple[str, ...]
    statements: tuple[Statement, ...]
    results: tuple[str, ...]


@dataclass(frozen=True)
class Statement:
    name: str
    op: str
    operands: tuple[str, ...]
    attributes: dict[str, Any]
    regions: tuple[Region, ...] = ()

    def collect_uses(self) -> set[str]:
        """Return the names that this statement and its regions read."""
        names = set(self.operands)
        for region in self.regions:
            names.update(region.results, *(inner.collect_uses() for inner in region.statements))
        return names


@dataclass(frozen=True)
class Program:
    inputs: dict[str, list[np.ndarray]]  # one array for each run
    statements: tuple[Statement, ...]
    outputs: tuple[str, ...]
    types: dict[str, TensorType]
    valid_runs: frozenset[int]  # those that the NumPy reference accepts
    variant: int  # selects among a framework's equivalent encodings


def count_operators(statements: Sequence[Statement]) -> int:
    return sum(
        (statement.op != "constant")
        + sum(count_operators(region.statements) for region in statement.regions)
        for statement in statements
    )


def remove_dead_code(
    statements: Sequence[Statement], results: Collection[str]
) -> tuple[Statement, ...]:
    live_names, live_statements = set(results), []
    for statement in reversed(statements):
        if statement.name in live_names:
            live_statements.append(statement)
            live_names |= statement.collect_uses()
    return tuple(reversed(live_statements))


def select_outputs(program: Program, outputs: Sequence[str]) -> Program:
    """Return the part of `program` that computes `outputs`."""
    statements = remove_dead_code(program.statements, outputs)
    used_names = set().union(*(statement.collect_uses() for statement in statements))
    inputs = {name: arrays for name, arrays in program.inputs.items() if name in used_names}
    return replace(program, inputs=inputs, statements=statements, outputs=tuple(outputs))


def format_program(program: Program) -> str:
    lines = [
        f"input {name}: {program.types[name]}  # runs: {[array.shape for array in arrays]}"
        for name, arrays in program.inputs.items()
    ]
    lines += _format_statements(program.statements, program.types, "")
    return "\n".join([*lines, f"output {', '.join(program.outputs)}", ""])


def _format_statements(
    statements: Sequence[Statement], types: dict[str, TensorType], indent: str
) -> Iterator[str]:
    for statement in statements:
        attributes = [f"{key}={_format_value(item)}" for key, item in statement.attributes.items()]
        arguments = ", ".join([*statement.operands, *attributes])
        yield f"{indent}{statement.name}: {types[statement.name]} = {statement.op}({arguments})"
        for region in statement.regions:
            yield f"{indent}  region({', '.join(region.parameters)}):"
            yield from _format_statements(region.statements, types, indent + "    ")
            yield f"{indent}    yield {', '.join(region.results)}"


def _format_value(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return str(value.tolist()) if value.size <= 6 else "..."
    return repr(value)
