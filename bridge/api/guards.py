"""Context managers that report failures of the environment as a `BridgeError`."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

from bridge.common.errors import BridgeError

# The extra that installs each optional package.
_EXTRAS = {
    "onnxruntime": "onnxruntime",
    "iree": "iree",
    "jax": "xla",
    "jaxlib": "xla",
    "tvm": "tvm",
}
_EXTRAS |= dict.fromkeys(("fastapi", "uvicorn", "netron", "python_multipart"), "serve")


@contextmanager
def report_missing_extras() -> Iterator[None]:
    """Report a failed import of an optional package with the command that installs it."""
    try:
        yield
    except ModuleNotFoundError as error:
        package = (error.name or "").partition(".")[0]
        if package not in _EXTRAS:
            raise
        raise BridgeError(
            f"the optional package {package} is not installed. Install the extra "
            f'"{_EXTRAS[package]}": in a checkout, pip install ".[{_EXTRAS[package]}]".'
        ) from error


@contextmanager
def guard_graph_construction() -> Iterator[None]:
    """Report stack and memory exhaustion as a `BridgeError`, and pause the garbage collector.

    A collection during graph construction traverses the graph and frees nothing.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        with report_missing_extras():
            yield
    except (RecursionError, MemoryError) as error:
        cause = "nested too deeply" if isinstance(error, RecursionError) else "too large for memory"
        raise BridgeError(
            f"the model is {cause}. "
            "Unless it is damaged, set static dimensions with shapes= (--shape)."
        ) from error
    finally:
        if was_enabled:
            gc.enable()
