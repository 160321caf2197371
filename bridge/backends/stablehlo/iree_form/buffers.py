"""IREE's form: which buffers an operation may write to in place.

IREE 3.14 merges equal write targets, hoists them out of loops, and does not order a write after
earlier reads of the same buffer. So one rule covers updates, pads, concatenations, scatters and
loop state: the target of a write is exclusive. It was allocated for that write or for the chain
of writes before it, and nothing else reads it. Any other target is copied first.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from bridge.backends.stablehlo.mlir_builder import Tensor


class Buffer:
    """The storage of a tensor and of the results of in-place writes to it."""

    def __init__(self, variable: str | None = None) -> None:
        self.variable = variable  # the global that it was loaded from
        self.is_exclusive = True
        self.is_written = False


class BufferTable:
    """The buffer of each tensor that the current region may write to."""

    def __init__(self) -> None:
        self._buffers: dict[str, Buffer] = {}  # by tensor name

    def find_buffer(self, x: Tensor) -> Buffer | None:
        return self._buffers.get(x.name)

    def set_buffer(self, x: Tensor, buffer: Buffer) -> None:
        self._buffers[x.name] = buffer

    def add_alias(self, alias: Tensor, x: Tensor) -> Tensor:
        """Record that `alias` shares the buffer of `x`, and return `alias`."""
        if buffer := self.find_buffer(x):
            self.set_buffer(alias, buffer)
        return alias

    @contextmanager
    def enter_region(self) -> Iterator[None]:
        """Enter a branch or loop body, which must not write to the tensors that it captures."""
        outer_buffers, self._buffers = self._buffers, {}
        yield
        self._buffers = outer_buffers
