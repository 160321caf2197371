"""Progress reporting for long-running tasks. The command line installs a `display`."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

type Advance = Callable[[int], object]
type Display = Callable[[str, int, str], AbstractContextManager[Advance]]


@contextmanager
def _discard_progress(label: str, total: int, unit: str) -> Iterator[Advance]:
    yield lambda amount: None


display: Display = _discard_progress


def start_task(label: str, total: int = 0, unit: str = "B") -> AbstractContextManager[Advance]:
    """Start a task of `total` units (0 if unknown). Call the yielded function with increments."""
    return display(label, total, unit)
