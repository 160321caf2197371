"""The registry of MXNet converters."""

from bridge.common.frontend.registry import ConverterRegistry

registry = ConverterRegistry("MXNet")
converts = registry.converts
# Most used first: a lookup imports modules in this order until one registers the operator.
_MODULES = """
    matmul convolution activations normalization pooling shape losses elementwise indexing
    slicing attention sequences recurrent elementwise_unary creation reductions resize detection
    control_flow numpy_elementwise numpy_shape numpy_reductions rois warping images linalg random
"""
registry.defer("bridge.mxnet.ops", _MODULES.split())
registry.defer("bridge.mxnet", ["unsupported"])
