"""The lowerings of IR operations to ONNX. Importing this package registers them."""

from bridge.backends.onnx.lowering_table import LOWERINGS
from bridge.backends.onnx.lowerings import (  # noqa: F401
    control_flow,
    convolution,
    detection,
    elementwise,
    indexing,
    matmul,
    normalization,
    pooling,
    quantization,
    random,
    recurrent,
    reductions,
    resize,
    sequences,
    shape,
    signals,
)

__all__ = ["LOWERINGS"]
