"""IREE's form: linalg, tensor and flow operations wherever IREE rejects dynamic StableHLO."""

import math

from bridge.backends.stablehlo.iree_form.builder import (
    RANDOM_STATE,
    SET_SEED,
    IreeBuilder,
    get_storage_dtype,
)

__all__ = ["RANDOM_STATE", "SET_SEED", "IreeBuilder", "get_builder_class", "get_storage_dtype"]


class _IreeGpuBuilder(IreeBuilder):
    """A GPU reduces in parallel, and IREE cannot compile a float64 accumulator for it."""

    max_float32_sum_length = math.inf


def get_builder_class(device: str) -> type[IreeBuilder]:
    return _IreeGpuBuilder if device == "cuda" else IreeBuilder
