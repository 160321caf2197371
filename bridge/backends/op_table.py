"""Tables and sets that are keyed by op class."""

from collections.abc import Callable, Mapping
from typing import Any

from bridge.common.ir.op import Op, OpReference, get_op_class


class OpTable[Entry](dict[type[Op], Entry]):
    """Holds at most one entry for each op class."""

    def __init__(self, *entry_groups: Mapping[OpReference, Entry] | OpTable[Entry]) -> None:
        for entries in entry_groups:
            for reference, entry in entries.items():
                self.add(reference, entry)

    def add(self, reference: OpReference, entry: Entry) -> None:
        """Add `entry`. Raise `ValueError` if the op already has one."""
        op_class = get_op_class(reference)
        if op_class in self:
            raise ValueError(f"the op {op_class.name} is registered twice")
        self[op_class] = entry

    def register[F: Callable[..., Any]](
        self: OpTable[Callable[..., Any]], reference: OpReference
    ) -> Callable[[F], F]:
        """Return a decorator that adds its function as the entry of `reference`."""

        def add_function(function: F) -> F:
            self.add(reference, function)
            return function

        return add_function


def get_op_classes(*references: OpReference) -> frozenset[type[Op]]:
    return frozenset(map(get_op_class, references))


def is_op(op: Op, reference: OpReference) -> bool:
    """Like `isinstance`, for an op whose class is only reachable through its function."""
    return type(op) is get_op_class(reference)
