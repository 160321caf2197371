"""The contracts between the API and the back ends. Importing this module loads no array library."""

from collections.abc import Callable, Container, Mapping, Sequence
from enum import Enum, auto
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

if TYPE_CHECKING:
    from pathlib import Path

    from bridge.common.io.atomic_output import AtomicOutput
    from bridge.common.ir.graph import Module, Node
    from bridge.common.ir.op import Op
    from bridge.common.options import TargetOptions

# Maps the inputs of a module to its outputs, both in declaration order.
type Executable = Callable[[list[Any]], list[Any]]

# Emits one op in the target's own representation. Its first argument is the target's emitter.
type Lowering = Callable[..., Any]

# `rewrite(*operands, **attributes)` emits the IR that replaces one node, and returns its results.
# For an op with regions, the `Rebuilder` that can inline them precedes the operands.
type Rewrite = Callable[..., Any]


class AssertionMode(Enum):
    """How an executable reports a failed assertion."""

    RAISE = auto()  # it raises for every assertion
    STATUS_OUTPUT = auto()  # an extra output holds the index of the failed assertion
    STATUS_OUTPUT_AND_DIM_CHECKS = auto()  # and it raises for a check on data-dependent dimensions


class Decomposition(NamedTuple):
    """One stage of legalization."""

    select_rewrite: Callable[[Node], Rewrite | None]  # None keeps the node
    eliminated_ops: Container[type[Op]] = ()  # rewritten for all operands
    is_recursive: bool = True  # whether the stage also applies to the nodes that it emits


class Target(NamedTuple):
    """The operations that a code generator accepts, and how the others reduce to them."""

    name: str  # as error messages show it
    assertion_mode: AssertionMode
    legal_ops: Container[type[Op]]  # those that the emitter lowers
    native_composites: Mapping[type[Op], Callable[[Node], bool]] = MappingProxyType({})
    decompositions: Sequence[Decomposition] = ()
    evaluates_constants: bool = False  # whether constant nodes never reach the emitter

    def keeps_composite(self, node: Node) -> bool:
        """Return whether the composite `node` is lowered natively instead of decomposed."""
        if self.evaluates_constants and node.results[0].is_constant:
            return True
        is_native = self.native_composites.get(type(node.op))
        return is_native is not None and is_native(node)

    def supports_op(self, op_class: type[Op]) -> bool:
        """Return whether the target has a lowering or a rewrite for `op_class`."""
        return (
            op_class in self.legal_ops
            or op_class in self.native_composites
            or any(op_class in stage.eliminated_ops for stage in self.decompositions)
        )


class Backend(Protocol):
    """A runtime that `bridge.compile` can use."""

    name: str

    def get_target(self, options: TargetOptions) -> Target:
        """Return the back end's `Target` for `options`."""

    def compile_module(self, module: Module, options: TargetOptions) -> Executable:
        """Compile `module`, whose assertions already follow the target's `assertion_mode`."""


class FileFormat(Protocol):
    """A format that `bridge.save` can write."""

    name: str

    def write_module(
        self, module: Module, path: Path, output: AtomicOutput, options: TargetOptions
    ) -> list[str]:
        """Stage `path` and any external data files in `output`, and return notes for the user."""
