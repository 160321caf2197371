"""The command `model-bridge`."""

import gc
import os
import signal
import sys
from collections.abc import Sequence
from importlib import import_module
from types import FrameType

import bridge
from bridge.api.guards import report_missing_extras
from bridge.cli.parser import parse_arguments
from bridge.cli.terminal import print_error, show_progress
from bridge.common.errors import BridgeError
from bridge.common.io.partial_files import TERMINATION_SIGNALS, remove_partial_files

_TRANSLATION_COMMANDS = ("convert", "inspect", "ops")


class _Terminated(KeyboardInterrupt):
    """SIGHUP or SIGTERM arrived. The argument is the signal number."""


def _handle_termination_signal(signal_number: int, frame: FrameType | None) -> None:
    """Unwind the stack, so that child processes and temporary directories are cleaned up."""
    remove_partial_files()  # now, since a second signal may interrupt the unwinding
    raise _Terminated(signal_number)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    args = parse_arguments(arguments)
    if arguments is None:  # running as the entry point, so process-wide settings may change
        for number in TERMINATION_SIGNALS:
            if signal.getsignal(number) == signal.SIG_DFL:  # not under `nohup`
                signal.signal(number, _handle_termination_signal)
        if args.command in _TRANSLATION_COMMANDS:
            os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its idle threads would spin
            gc.disable()
    try:
        with report_missing_extras():
            if sys.stderr.isatty():
                show_progress()
            for plugin in args.plugin:
                bridge.load_plugin(plugin)
            status: int = import_module(f"bridge.cli.{args.command}").main(args) or 0
            sys.stdout.flush()
            return status
    except BridgeError as error:
        print_error(error)
        return 1
    except _Terminated as error:
        return 128 + int(error.args[0])
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # the reader, such as `head`, closed the pipe
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    finally:
        # Skip the collection of the graph at exit. IREE would report frozen objects as leaks.
        if arguments is None and "iree.runtime" not in sys.modules:
            gc.freeze()
