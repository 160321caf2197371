"""Checks on operands and attributes that several converters share."""

from collections.abc import Sequence, Sized

from bridge.common import limits, ops
from bridge.common.dims import Dim
from bridge.common.errors import ShapeError
from bridge.common.ir.graph import Value
from bridge.common.ir.types import normalize_axis


def normalize_distinct_axes(axes: Sequence[int], rank: int) -> list[int]:
    """Make `axes` non-negative and keep their order."""
    normalized = [normalize_axis(axis, rank) for axis in axes]
    if len(set(normalized)) < len(normalized):
        raise ShapeError(f"axes={list(axes)} contains a duplicate.")
    return normalized


def check_rank(name: str, x: Value, rank: int) -> None:
    if x.rank != rank:
        raise ShapeError(f"input {name!r} must have rank {rank}, but is {x}.")


def check_entry_count(name: str, entries: Sized, count: int) -> None:
    if len(entries) != count:
        raise ShapeError(f"{name} has {len(entries)} entries, but needs {count}.")


def check_part_count(count: int) -> None:
    limits.check_limit("the number of parts of a split", count, limits.MAX_SPLIT_PARTS)


def check_sequence_lengths(lengths: Value, max_length: Dim) -> None:
    ops.assert_(
        (lengths >= 0) & (lengths <= max_length),
        "a sequence length is negative or exceeds the time dimension; check the inputs.",
    )
