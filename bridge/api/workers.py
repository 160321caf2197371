"""Runs each job in a separate process, to contain crashes and bound time and memory."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any
from weakref import WeakSet

from bridge.api.plugins import load_plugin
from bridge.common.errors import BridgeError


class WorkerError(BridgeError):
    """The worker crashed or raised an unexpected exception. The model may be valid."""


class WorkerTimeoutError(WorkerError):
    """The worker exceeded its timeout."""


class WorkerLauncher:
    """Starts one fresh process for each job."""

    def __init__(
        self,
        plugins: Sequence[Path] = (),
        timeout: float | None = None,
        max_memory_bytes: int | None = None,
        preload: Sequence[str] = (),
    ) -> None:
        self.plugins, self.timeout, self.max_memory_bytes = plugins, timeout, max_memory_bytes
        self._processes: WeakSet[BaseProcess] = WeakSet()
        self._lock, self._is_terminated = threading.Lock(), False
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # a process with threads cannot fork
        self._context: Any = multiprocessing.get_context(
            "forkserver" if os.name == "posix" else "spawn"
        )
        if os.name == "posix":
            self._context.set_forkserver_preload(["bridge.api.fork_server", *preload])

    def start_job[T](self, function: Callable[..., T], *arguments: Any) -> Job[T]:
        receiver, sender = self._context.Pipe(duplex=False)
        job_arguments = (sender, self.plugins, self.max_memory_bytes, function, arguments)
        process = self._context.Process(target=_run_job, args=job_arguments, daemon=True)
        with sender, self._lock:
            if self._is_terminated:
                receiver.close()
                raise WorkerError("the job was cancelled.")
            process.start()
            self._processes.add(process)
        return Job(process, receiver, self.timeout)

    def terminate_jobs(self) -> None:
        """Send SIGTERM, on which a worker removes its temporary files, and start no more jobs."""
        with self._lock:
            self._is_terminated = True
            for process in self._processes:
                process.terminate()


class Job[T]:
    """A running worker process, whose function returns `T`."""

    def __init__(self, process: BaseProcess, pipe: Connection, timeout: float | None) -> None:
        self._process, self._pipe, self._timeout = process, pipe, timeout

    def wait_for_result(self) -> T:
        """Return the function's result or raise its error, after reaping the process."""
        try:
            if not self._pipe.poll(self._timeout):
                raise WorkerTimeoutError(f"the job exceeded the timeout of {self._timeout:g} s.")
            outcome: T | BridgeError = self._pipe.recv()
        except EOFError, OSError:
            raise WorkerError(
                "the worker process died, perhaps for lack of memory; try again."
            ) from None
        finally:
            self.kill()
            self._process.join()
            self._pipe.close()
        if isinstance(outcome, BridgeError):
            raise outcome
        return outcome

    def kill(self) -> None:
        self._process.kill()


def _run_job(
    pipe: Connection,
    plugins: Sequence[Path],
    max_memory_bytes: int | None,
    function: Callable[..., Any],
    arguments: Sequence[Any],
) -> None:
    signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        if max_memory_bytes and os.name == "posix":
            import resource

            resource.setrlimit(resource.RLIMIT_DATA, (max_memory_bytes, max_memory_bytes))
        for plugin in plugins:
            load_plugin(plugin)
        pipe.send(function(*arguments))
    except BridgeError as error:
        pipe.send(error)
    except MemoryError:
        pipe.send(BridgeError("the model exceeds the memory limit of a worker process."))
    except KeyboardInterrupt:
        pass
    except Exception as error:
        message = f"internal error in model-bridge ({type(error).__name__}); please report it."
        pipe.send(WorkerError(message))
        raise
