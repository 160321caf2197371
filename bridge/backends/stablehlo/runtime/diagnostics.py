"""Errors that report a compiler's failure."""

from bridge.common.errors import BridgeError, escape_text

OTHER_BACKENDS_HINT = "Run it on the numpy or onnxruntime back end."

_MAX_LINES, _MAX_LINE_LENGTH = 6, 300  # compilers print the entire program after an error


class NeedsStaticSizesError(BridgeError):
    """A failure that specializing the program to static input shapes may avoid."""


def create_compiler_error(compiler: str, log: bytes, exit_status: int = 1) -> BridgeError:
    """Create the error for a compiler's `log`. A negative `exit_status` is a signal."""
    lines = [line.strip() for line in log.decode(errors="replace").splitlines() if line.strip()]
    lines = [line for line in lines if "error:" in line[:_MAX_LINE_LENGTH]] or lines
    excerpt = "".join(f"\n  {escape_text(line[:_MAX_LINE_LENGTH])}" for line in lines[:_MAX_LINES])
    outcome = "failed" if exit_status == 1 else f"crashed (status {exit_status})"
    return NeedsStaticSizesError(
        f"{compiler}'s compiler {outcome} on this model. Set static shapes with shapes= "
        "(--shape), or use the onnxruntime or numpy back end. "
        f"{compiler} reported:{excerpt or ' nothing.'}"
    )
