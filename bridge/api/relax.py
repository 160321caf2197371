"""`bridge.to_relax`."""

from typing import Any

from bridge.api import guards
from bridge.common.ir.graph import Module


def to_relax(module: Module, *, bind_weights: bool = True, checks: bool = True) -> Any:
    """Return a `tvm.IRModule` of high-level Relax operations, with symbols as TIR variables.

    Args:
        module: The result of `load`.
        bind_weights: False makes the weights parameters of `main`, after the inputs.
        checks: False omits the source's checks, except those on the dimensions of the inputs.
    """
    with guards.guard_graph_construction():
        from bridge.backends.relax import writer

        return writer.to_relax(module, bind_weights=bind_weights, checks=checks)
