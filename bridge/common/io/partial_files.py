"""Temporary files that do not outlive a process that SIGHUP or SIGTERM terminates."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from types import FrameType

TERMINATION_SIGNALS = tuple(
    getattr(signal, name) for name in ("SIGHUP", "SIGTERM") if hasattr(signal, name)
)

_creator_pids: dict[Path, int] = {}  # a forked child must not remove its parent's files


def remove_partial_files() -> None:
    """Remove every temporary file of this process. Safe to call from a signal handler."""
    for path, pid in _creator_pids.copy().items():
        if pid == os.getpid():
            with suppress(OSError):
                path.unlink()


def _is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


def _handle_signal(signal_number: int, frame: FrameType | None) -> None:
    remove_partial_files()
    signal.signal(signal_number, signal.SIG_DFL)
    signal.raise_signal(signal_number)
    os._exit(128 + signal_number)  # PID 1 ignores a signal that has the default disposition


@contextmanager
def _handle_termination() -> Iterator[None]:
    """Clean up before a default termination. A handler or SIG_IGN of the host program stays."""
    numbers = [n for n in TERMINATION_SIGNALS if signal.getsignal(n) == signal.SIG_DFL]
    for number in numbers:
        signal.signal(number, _handle_signal)
    try:
        yield
    finally:
        for number in numbers:
            if signal.getsignal(number) is _handle_signal:
                signal.signal(number, signal.SIG_DFL)


@contextmanager
def defer_signals() -> Iterator[None]:
    """Delay the Python handlers of SIGINT, SIGHUP and SIGTERM until the block ends."""
    received: list[int] = []
    numbers = (signal.SIGINT, *TERMINATION_SIGNALS) if _is_main_thread() else ()
    # SIG_IGN and handlers installed from C cannot be replayed, so they stay in place.
    handlers = {n: handler for n in numbers if callable(handler := signal.getsignal(n))}
    for number in handlers:
        signal.signal(number, lambda number, frame: received.append(number))
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for number in received:
            handlers[number](number, None)


class PartialFile:
    """An empty file at `path`, which `commit` renames to `destination`. `cleanup` removes it."""

    def __init__(self, destination: Path, mode: int, cleanup: ExitStack) -> None:
        self.destination = destination
        name = f".{destination.name[:48]}.{os.urandom(4).hex()}.partial"
        self.path = self._named_path = destination.with_name(name)
        if _is_main_thread():
            cleanup.enter_context(_handle_termination())
        _creator_pids[self._named_path] = os.getpid()
        cleanup.callback(self._remove)
        # Only the main thread can install a handler, so others write to a file without a name.
        if _is_main_thread() or not self._create_anonymous_file(mode, cleanup):
            os.close(os.open(self.path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode))

    def commit(self) -> None:
        if self.path != self._named_path:
            os.link(self.path, self._named_path, follow_symlinks=True)
        self._named_path.replace(self.destination)

    def _create_anonymous_file(self, mode: int, cleanup: ExitStack) -> bool:
        """Return False if the system or the file system lacks O_TMPFILE."""
        if not hasattr(os, "O_TMPFILE") or not os.path.isdir("/proc/self/fd"):
            return False
        try:
            descriptor = os.open(self.destination.parent, os.O_TMPFILE | os.O_RDWR, mode)
        except OSError:
            return False
        cleanup.callback(os.close, descriptor)
        self.path = Path(os.path.realpath("/proc/self"), "fd", str(descriptor))
        return True

    def _remove(self) -> None:
        with suppress(OSError):
            self._named_path.unlink()
        del _creator_pids[self._named_path]
