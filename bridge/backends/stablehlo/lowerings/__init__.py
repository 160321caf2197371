"""The lowerings of IR primitives to StableHLO. Importing this package fills `LOWERINGS`."""

from bridge.backends.stablehlo.lowering_table import LOWERINGS
from bridge.backends.stablehlo.lowerings import primitives  # noqa: F401

__all__ = ["LOWERINGS"]
