"""Terminal output: tables, errors and progress bars."""

import sys
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import bridge
from bridge.common import progress
from bridge.common.errors import BridgeError, InternalError, escape_text

_DISPLAY_DELAY_SECONDS = 0.5  # a shorter task shows no progress bar, and does not import tqdm
_REFRESH_SECONDS = 0.1


def format_table(rows: Iterable[Sequence[object]], indent: str = "") -> str:
    """Align the columns, and escape control characters, which a model's names may contain."""
    escaped_rows = [[escape_text(str(entry)) for entry in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*escaped_rows)]
    return "\n".join(
        indent + "  ".join(map(str.ljust, row, widths)).rstrip() for row in escaped_rows
    )


def print_error(error: BridgeError) -> None:
    print("error:", "\n".join(map(escape_text, str(error).split("\n"))), file=sys.stderr)
    if isinstance(error, InternalError):
        print("note:", _describe_internal_error(error), file=sys.stderr)


def _describe_internal_error(error: InternalError) -> str:
    """Return what a bug report needs: the version, and the line that raised the cause."""
    import traceback

    frames = traceback.extract_tb(error.__cause__.__traceback__) if error.__cause__ else []
    origin = f", raised at {frames[-1].filename}:{frames[-1].lineno}" if frames else ""
    return f"this is an internal error of model-bridge {bridge.__version__}{origin}."


def format_byte_count(count: float) -> str:
    for unit in ("bytes", "kB", "MB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:.3g} GB"


def show_progress() -> None:
    progress.display = _show_progress_bar


@contextmanager
def _show_progress_bar(label: str, total: int, unit: str) -> Iterator[progress.Advance]:
    amounts: list[int] = []  # `list.append` is thread-safe
    finished, start_time = threading.Event(), time.time()

    def draw_bar() -> None:
        if finished.wait(_DISPLAY_DELAY_SECONDS):
            return
        from tqdm import tqdm

        bar_format = None if total else "{desc}: {elapsed}"
        settings = {
            "unit": unit,
            "unit_scale": unit == "B",
            "leave": False,
            "bar_format": bar_format,
        }
        with tqdm(desc=label, total=total or None, **settings) as bar:
            bar.start_t = start_time
            while not finished.wait(_REFRESH_SECONDS):
                bar.n = sum(amounts)
                bar.refresh()

    thread = threading.Thread(target=draw_bar, daemon=True)
    thread.start()
    try:
        yield amounts.append
    finally:
        finished.set()
        thread.join()
