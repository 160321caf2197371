"""The registry of TensorFlow converters."""

from bridge.common.errors import BridgeError
from bridge.common.frontend.registry import ConverterRegistry

registry = ConverterRegistry("TensorFlow")
converts = registry.converts

# Most used first: a lookup imports modules in this order until it finds the operator.
_MODULES = """
    structural control_flow tensor_lists shape elementwise activations matmul normalization slicing
    reductions indexing convolution pooling blocks resize segments signals images detection linalg
    sparse stateless_random random quantization recurrent ctc ragged fused special gradients xla
"""
registry.defer("bridge.tf", ["unsupported"])
registry.defer("bridge.tf.ops", _MODULES.split())

# The converters that take precedence inside `tf.function(jit_compile=True)`.
jit_registry = ConverterRegistry("TensorFlow")
jit_registry.defer("bridge.tf.ops", ["jit"])


class UnsupportedNodeError(BridgeError):
    """Raised by a converter for a form of its operator that is an error only if an output needs it.

    The message is the hint that follows the operator's name.
    """


# Attributes that cannot change an inference result, so converters need not declare them.
IGNORED_ATTRIBUTES = frozenset(
    {
        # Types and counts that the operands imply.
        *("N", "T", "T_threshold", "TI", "Ta", "Taxis", "Tb", "Tblock_shape", "Tcrops", "Tdim"),
        *("Tidx", "Tin", "Tindex", "Tindices", "Tlabels", "Tlen", "Tmultiples", "Tnumsegments"),
        *("Tpaddings", "Tparams", "Tperm", "Tseed", "Tsegmentids", "Tshape", "Tshift", "U"),
        *("Index", "index_type", "LhsT", "RhsT", "SrcT", "Tk", "Tcomplex", "Treal"),
        *("TArgs", "Tsplits", "Tvalues", "PARAMS_RAGGED_RANK", "RAGGED_RANK", "num_args"),
        *("num_host_args", "num_params", "num_row_partition_tensors", "num_side_inputs"),
        # Hints for kernels and for gradients.
        *("grad_a", "grad_b", "grad_x", "grad_y", "sparse_gradient", "use_cudnn_on_gpu"),
    }
)
