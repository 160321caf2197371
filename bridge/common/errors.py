"""The exception classes, and the formatting that their messages share."""

import os
from collections.abc import Iterable
from typing import NamedTuple, Self


class SourceLocation(NamedTuple):
    """The node of the source model that an IR node or an error comes from."""

    name: str
    op: str

    def __str__(self) -> str:
        return f"node {self.name!r} ({escape_text(self.op)})"


class BridgeError(Exception):
    """A rejection. The message names the file or source node, the cause and a hint."""

    source: SourceLocation | None = None
    file: str | None = None
    plugin: str | None = None  # the plugin function that raised, with its file and line

    def __str__(self) -> str:
        message, name = super().__str__(), os.path.basename(self.file or "")
        if name and not self.source and message.startswith(f"{name} "):
            return f"{self.file}{message.removeprefix(name)}"
        locations = (self.file, self.source, self.plugin)
        return ": ".join([*(str(location) for location in locations if location), message])

    def add_source(self, source: SourceLocation | None) -> Self:
        """Attach `source`, unless the error already has a more precise location."""
        self.source = self.source or source
        return self


class ShapeError(BridgeError):
    """Incompatible ranks, dimensions or dtypes."""


class RankError(ShapeError):
    """An operand's rank is invalid for the operation."""


class UndecidedError(ShapeError):
    """A comparison or value of dynamic dimensions that depends on the input."""


class NotConstantError(BridgeError):
    """A value that determines a rank, an axis or a mode is known only at run time."""

    def __init__(self, message: str, inputs: tuple[str, ...] = ()) -> None:
        super().__init__(message)
        self.inputs = inputs  # binding these model inputs would make the value constant


class PluginError(BridgeError):
    """A fault in a plugin's code."""


class InternalError(BridgeError):
    """A bug in model-bridge: one of `UNEXPECTED_ERRORS`, or invalid IR. Never catch it."""


class UnsupportedOp(NamedTuple):
    """One operator that a model uses and that has no converter."""

    op: str
    uses: int
    example: str
    remedy: str


class UnsupportedOpsError(BridgeError):
    """All of a model's unsupported operators at once."""

    def __init__(self, message: str, ops: tuple[UnsupportedOp, ...] = ()) -> None:
        super().__init__(message)
        self.ops = ops


# What a programming error raises, or a node so invalid that no explicit check anticipated it.
UNEXPECTED_ERRORS = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)


def make_internal_error(error: BaseException) -> InternalError:
    return InternalError(
        f"internal error ({type(error).__name__}: {error}). Unless the model is damaged and "
        "fails in its own framework too, this is a fault in model-bridge; please report it."
    )


def escape_text(text: str) -> str:
    """Escape control characters, so that a name from a model cannot drive a terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def format_names(names: Iterable[str], max_count: int = 12) -> str:
    """Quote names for a message, truncating a long list."""
    quoted = [repr(name) for name in names]
    suffix = f" and {len(quoted) - max_count} more" if len(quoted) > max_count else ""
    return (", ".join(quoted[:max_count]) or "none") + suffix


def make_unknown_name_error(kind: str, name: str, valid_names: Iterable[str]) -> BridgeError:
    """Create the error for an unknown `name` from the user, with the closest valid names."""
    import difflib

    valid_names = list(valid_names)
    if matches := difflib.get_close_matches(name, valid_names, n=5):
        hint = f"did you mean {format_names(matches)}?"
    else:
        hint = f"choose from: {format_names(valid_names)}"
    return BridgeError(f"there is no {kind} named {name!r}; {hint}")
