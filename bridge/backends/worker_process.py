"""A persistent subprocess for a compiler that may abort, so that a crash is only an error here.

Requests and responses are pickled over the worker's standard input and output.
"""

import os
import pickle
import queue
import subprocess
import sys
import tempfile
import threading
import weakref
from collections.abc import Callable, Mapping
from typing import IO, Any, NoReturn


class WorkerCrashError(Exception):
    """The worker exited during a request. `log` is what it printed since the request began."""

    def __init__(self, exit_status: int, log: bytes) -> None:
        super().__init__(f"the worker process exited with status {exit_status}")
        self.exit_status, self.log = exit_status, log


class WorkerProcess:
    """One run of `python -m module_name`, whose entry point calls `serve_requests`."""

    def __init__(self, module_name: str, environment: Mapping[str, str]) -> None:
        self._owner_pid = os.getpid()
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 - `stop` closes it
        python_path = os.pathsep.join(map(os.path.abspath, sys.path))
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", module_name],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env={**os.environ, **environment, "PYTHONPATH": python_path},
        )
        self.stop = weakref.finalize(self, _stop_process, self._owner_pid, self.process, self._log)

    @property
    def is_usable(self) -> bool:
        """Whether the worker is running and is a child of this process."""
        return self._owner_pid == os.getpid() and self.process.poll() is None

    def send_request(self, *arguments: Any) -> Any:
        """Return what the worker's handler returns for `arguments`."""
        requests, responses = self.process.stdin, self.process.stdout
        assert requests and responses
        log_offset = os.fstat(self._log.fileno()).st_size
        try:
            pickle.dump(arguments, requests, pickle.HIGHEST_PROTOCOL)
            requests.flush()
            return pickle.load(responses)
        except EOFError, OSError, pickle.UnpicklingError:
            exit_status = self.process.wait()
            self._log.seek(log_offset)
            raise WorkerCrashError(exit_status, self._log.read()) from None
        except BaseException:
            self.stop()  # otherwise the next request would receive this one's response
            raise

    def detach_pipes(self) -> None:
        """In a forked child, redirect the inherited pipes to the null device.

        Otherwise the child could flush half of a request, and keep the worker alive.
        """
        with open(os.devnull, "r+b") as null_device:
            for pipe in (self.process.stdin, self.process.stdout):
                if pipe and not pipe.closed:
                    os.dup2(null_device.fileno(), pipe.fileno(), inheritable=False)


def _stop_process(owner_pid: int, process: subprocess.Popen[bytes], log: IO[bytes]) -> None:
    if owner_pid == os.getpid():
        process.kill()
        process.communicate()
        log.close()


class WorkerSupervisor:
    """Shares one worker among all models, and replaces it after a crash or a fork."""

    def __init__(self, module_name: str, environment: Mapping[str, str] | None = None) -> None:
        self.lock = threading.RLock()  # hold it during a request
        self._module_name, self._environment = module_name, environment or {}
        self._worker: WorkerProcess | None = None
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._reset_after_fork)

    def ensure_worker(self) -> WorkerProcess:
        """Return a running worker. An early call lets it load its compiler concurrently."""
        with self.lock:
            if self._worker is None or not self._worker.is_usable:
                self._worker = WorkerProcess(self._module_name, self._environment)
            return self._worker

    def _reset_after_fork(self) -> None:
        """Give the child its own worker, and a lock that no thread of the parent holds."""
        if self._worker:
            self._worker.detach_pipes()
        self.lock, self._worker = threading.RLock(), None


def serve_requests(handle_request: Callable[..., Any]) -> NoReturn:
    """In the worker, respond to each request with `handle_request(*arguments)`."""
    responses = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever the compiler prints goes to the log
    requests: queue.SimpleQueue[Any] = queue.SimpleQueue()
    threading.Thread(target=_read_requests, args=(requests,), daemon=True).start()
    while True:
        pickle.dump(handle_request(*requests.get()), responses, pickle.HIGHEST_PROTOCOL)
        responses.flush()


def _read_requests(requests: queue.SimpleQueue[Any]) -> None:
    """Exit when the parent closes the pipe, even in the middle of a request."""
    # Not `sys.stdin`: the interpreter aborts at exit if this thread holds that object's lock.
    pipe = os.fdopen(os.dup(0), "rb")
    try:
        while True:
            requests.put(pickle.load(pipe))
    finally:
        os._exit(0)
