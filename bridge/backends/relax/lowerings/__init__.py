"""Lowerings from IR operations to Relax. Importing this fills `LOWERINGS` and loads TVM."""

from bridge.backends.relax.lowering_table import LOWERINGS
from bridge.backends.relax.lowerings import (  # noqa: F401
    control,
    elementwise,
    layers,
    movement,
    reductions,
    sequences,
    serial,
)

__all__ = ["LOWERINGS"]
