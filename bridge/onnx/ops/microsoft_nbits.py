"""ONNX Runtime's matmul with block-quantized weights, as its x86-64 CPU kernels compute it."""

from bridge.common import dims, ops
from bridge.common.errors import BridgeError
from bridge.common.ir.dtypes import FLOAT32, UINT8
from bridge.common.ir.graph import Value
from bridge.onnx.ops.packing import unpack_bit_fields
from bridge.onnx.registry import converts

_INT8_ACCURACY_LEVEL = 4  # the lower levels compute in float32
_INT8_BLOCK_SIZES_OF_2_BITS = (32, 64, 128)


def _round_blocks_to_int8(x: Value, block_size: int) -> Value:
    """Quantize each block of the last axis symmetrically to int8, and dequantize it again."""
    depth = x.shape[-1]
    block_count = dims.ceildiv(depth, block_size)
    padded = ops.pad(x, [*[(0, 0)] * (x.rank - 1), (0, block_count * block_size - depth)])
    blocks = ops.reshape(padded, (*x.shape[:-1], block_count, block_size))
    max_magnitude = ops.reduce(ops.abs_(blocks), "max", -1, keepdims=True)
    inverse_scale = ops.select(max_magnitude > 0, 127 / max_magnitude, 0)
    rounded = ops.round_(blocks * inverse_scale) * (max_magnitude / 127)
    return ops.narrow(ops.reshape(rounded, padded.shape), -1, 0, depth)


@converts("com.microsoft.MatMulNBits")
def convert_matmul_n_bits(
    x: Value,
    packed: Value,
    scales: Value,
    zero_points: Value | None = None,
    block_indices: Value | None = None,
    bias: Value | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    accuracy_level: int = 0,
    bits: int = 4,
    weight_prepacked: int = 0,
) -> Value:
    if bits not in (2, 4, 8) or weight_prepacked:
        raise BridgeError(
            f"bits={bits} must be 2, 4 or 8, and weight_prepacked={weight_prepacked} must be 0."
        )
    block_count, output_dtype = dims.ceildiv(K, block_size), x.dtype
    has_int8_kernel = (
        packed.is_constant
        and block_indices is None
        and (zero_points is None or zero_points.dtype == UINT8)
        and (bits > 2 or block_size in _INT8_BLOCK_SIZES_OF_2_BITS)
    )
    if accuracy_level >= _INT8_ACCURACY_LEVEL and has_int8_kernel:
        if not scales.is_constant or (zero_points and not zero_points.is_constant):
            raise BridgeError(
                "with accuracy_level=4, ONNX Runtime ignores scales and zero points that are not "
                "constant. Export the model with constant ones, or with accuracy_level=0."
            )
        x = _round_blocks_to_int8(ops.cast(x, FLOAT32), block_size)
        scales, bias = ops.cast(scales, FLOAT32), bias and ops.cast(bias, FLOAT32)

    def unpack_codes(data: Value, length: dims.Dim) -> Value:
        return ops.narrow(unpack_bit_fields(ops.reshape(data, (N, -1)), bits), 1, 0, length)

    if zero_points is None:
        zero_points = ops.full((N, block_count), 2 ** (bits - 1), UINT8)
    elif zero_points.dtype == UINT8:
        zero_points = unpack_codes(zero_points, block_count)
        if block_indices:
            ops.assume(
                ops.eq(zero_points, 2 ** (bits - 1)),
                "ONNX Runtime ignores packed zero points when g_idx is given, although they "
                "differ from the default. Export the model with float zero points.",
            )
    scales = ops.reshape(scales, (N, block_count))
    zero_points = ops.reshape(zero_points, (N, block_count))
    if block_indices:  # g_idx: the block index of each input feature
        feature_blocks = ops.narrow(block_indices, 0, 0, K)
        scales = ops.gather(scales, feature_blocks, 1, indexing="strict")
        zero_points = ops.gather(zero_points, feature_blocks, 1, indexing="strict")
    weights, block = unpack_codes(packed, K), 1 if block_indices else block_size
    if zero_points.dtype == UINT8:
        weights = ops.dequantize(weights, scales, zero_points, dtype=x.dtype, along=1, block=block)
    else:
        shifts = ops.gather(zero_points * scales, ops.iota(K) / block, 1)
        weights = ops.dequantize(weights, scales, dtype=x.dtype, along=1, block=block) - shifts
    return ops.cast(ops.dense(x, ops.transpose(weights), bias), output_dtype)
