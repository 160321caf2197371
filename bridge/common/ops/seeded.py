"""Random operations with the `seed` attribute of an ONNX operator.

ONNX does not specify the generator. The ONNX writer passes the seed on, so that a runtime repeats
the source's sequence; every other back end keeps only the distribution.
"""

from bridge.common.dims import Shape
from bridge.common.ir import modes
from bridge.common.ir.composite import composite
from bridge.common.ir.dtypes import FLOAT32, DType
from bridge.common.ir.graph import Value
from bridge.common.ops.creation import random


@composite
def seeded_random(
    *, distribution: modes.Distribution, shape: Shape, dtype: DType, seed: float
) -> Value:
    """As `random`, from the generator of ONNX's RandomUniform or RandomNormal."""
    return random(distribution, shape, dtype)


@composite
def seeded_dropout_mask(ratio: Value, *, shape: Shape, seed: int) -> Value:
    """The mask of ONNX's Dropout in training mode, for a float32 scalar `ratio`."""
    return random("uniform", shape, FLOAT32) >= ratio
