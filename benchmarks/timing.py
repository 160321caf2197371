"""Times whole processes, interleaved so that drift in the machine's speed affects all equally."""

import os
import statistics
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

type Command = Sequence[object]


class Cost(NamedTuple):
    seconds: float
    megabytes: float

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s, {self.megabytes:,.0f} MB"


def measure_command(command: Command, working_directory: Path) -> Cost | None:
    """Run `command`, then delete the files in `working_directory`. Return None if it fails."""
    streams = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    start = time.perf_counter()
    process = subprocess.Popen(list(map(str, command)), cwd=working_directory, **streams)
    _, process.returncode, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    for path in working_directory.iterdir():
        if path.is_file():
            path.unlink()
    return None if process.returncode else Cost(seconds, usage.ru_maxrss / 1024)


def measure_interleaved(
    commands: Sequence[Command], working_directory: Path, repeat_count: int
) -> list[Cost | None]:
    """Return each command's median time and peak memory, after a run that warms the page cache."""
    measure_command(commands[0], working_directory)
    rounds = [
        [measure_command(command, working_directory) for command in commands]
        for _ in range(repeat_count)
    ]
    return [
        Cost(statistics.median(c.seconds for c in costs), max(c.megabytes for c in costs))
        if all(costs)
        else None
        for costs in zip(*rounds)
    ]
