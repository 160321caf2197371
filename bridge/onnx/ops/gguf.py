"""DequantizePacked: the block formats of GGUF.

A decoder takes [blocks, bytes] as int32 and returns [blocks, elements] as float32.
"""

from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

import numpy as np

from bridge.common import ops
from bridge.common.dims import product
from bridge.common.errors import ShapeError
from bridge.common.io.onnx_schema import get_dtype
from bridge.common.ir.dtypes import FLOAT16, FLOAT32, INT32, UINT8, Array, DType
from bridge.common.ir.graph import Value
from bridge.onnx.ops.operands import Floats, Ints
from bridge.onnx.ops.packing import unpack_bit_fields
from bridge.onnx.registry import converts, parse_choice

_IQ4_LEVELS = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)
_TWICE_FP4 = (0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12)


def _flatten_blocks(x: Value) -> Value:
    return ops.flatten(x, 1)


def _split_groups(x: Value, group_size: int) -> Value:
    return ops.reshape(x, (x.shape[0], x.shape[1] // group_size, group_size))


def _slice_bytes(x: Value, start: int, count: int) -> Value:
    return ops.narrow(x, 1, start, count)


def _read_float(block: Value, start: int, dtype: DType = FLOAT16) -> Value:
    data = ops.cast(_slice_bytes(block, start, dtype.itemsize), UINT8)
    return ops.expand_dims(ops.cast(ops.bitcast(data, dtype), FLOAT32), 1)


def _to_signed(data: Value) -> Value:
    return (data ^ 128) - 128


def _unpack_adjacent(data: Value, width: int) -> Value:
    """Unpack the bit fields of each byte to adjacent elements."""
    return unpack_bit_fields(data, width, 8 // width)


def _unpack_planes(data: Value, width: int, group: int) -> Value:
    """Unpack each group of bytes plane by plane: field 0 of every byte, then field 1, etc."""
    fields = _unpack_adjacent(ops.expand_dims(_split_groups(data, group), -1), width)
    return _flatten_blocks(ops.swap_axes(fields))


def _read_words(data: Value, byte_count: int = 2) -> Value:
    """Read little-endian integers of `byte_count` bytes; 4-byte words wrap around in int32."""
    return ops.reduce(
        ops.shift_left(_split_groups(data, byte_count), ops.iota(byte_count, INT32) * 8), "sum", -1
    )


def _extract_bits(x: Value, start: int, width: int) -> Value:
    return ops.shift_right(x, start) & ((1 << width) - 1)


def _lookup(table: Floats | Array, codes: Value) -> Value:
    return _flatten_blocks(ops.gather(ops.constant(table, FLOAT32), codes))


def _to_float(x: Value) -> Value:
    return ops.cast(x, FLOAT32)


def _apply_scales(scales: Value, codes: Value, offsets: Value | None = None) -> Value:
    """Apply each scale and offset to an equally long run of `codes`."""
    runs = _split_groups(_to_float(codes), int(codes.shape[1] // scales.shape[1]))
    scaled = runs * ops.expand_dims(scales, -1)
    return _flatten_blocks(scaled + ops.expand_dims(offsets, -1) if offsets else scaled)


def _decode_q1_0(block: Value) -> Value:
    return _apply_scales(
        _read_float(block, 0), 2 * _unpack_adjacent(_slice_bytes(block, 2, 16), 1) - 1
    )


def _decode_q2_0(block: Value) -> Value:
    return _apply_scales(_read_float(block, 0), _unpack_adjacent(_slice_bytes(block, 2, 16), 2) - 1)


def _decode_q4_q5(block: Value, *, width: int, has_offset: bool) -> Value:
    start = 2 + 2 * has_offset
    codes = _unpack_planes(_slice_bytes(block, int(block.shape[1]) - 16, 16), 4, 16)
    if width == 5:
        codes += 16 * _unpack_adjacent(_slice_bytes(block, start, 4), 1)
    if has_offset:
        return _apply_scales(_read_float(block, 0), codes, _read_float(block, 2))
    return _apply_scales(_read_float(block, 0), codes - 2 ** (width - 1))


def _decode_q8(block: Value, *, start: int, count: int = 32, scale: DType = FLOAT16) -> Value:
    return _apply_scales(
        _read_float(block, 0, scale), _to_signed(_slice_bytes(block, start, count))
    )


def _decode_q2_k(block: Value) -> Value:
    scales, offsets = (
        _to_float(_extract_bits(_slice_bytes(block, 0, 16), start, 4)) for start in (0, 4)
    )
    codes = _unpack_planes(_slice_bytes(block, 16, 64), 2, 32)
    return _apply_scales(
        _read_float(block, 80) * scales, codes, -(_read_float(block, 82) * offsets)
    )


def _decode_q3_k(block: Value) -> Value:
    scales = _unpack_planes(_slice_bytes(block, 96, 8), 4, 8)
    scales = scales + 16 * _unpack_planes(_slice_bytes(block, 104, 4), 2, 4) - 32
    codes = _unpack_planes(_slice_bytes(block, 32, 64), 2, 32)
    codes = codes + 4 * _unpack_planes(_slice_bytes(block, 0, 32), 1, 32) - 4
    return _apply_scales(_read_float(block, 108) * _to_float(scales), codes)


def _decode_q4_k(block: Value, *, width: int) -> Value:
    def unpack_six_bits(start: int, nibble: int) -> Value:
        low_bytes = _slice_bytes(block, start, 4)
        low_nibbles = _extract_bits(_slice_bytes(block, 12, 4), nibble, 4)
        high_entries = low_nibbles + 16 * _extract_bits(low_bytes, 6, 2)
        return _to_float(ops.concat([low_bytes & 63, high_entries], 1))

    codes = _unpack_planes(_slice_bytes(block, int(block.shape[1]) - 128, 128), 4, 32)
    if width == 5:
        codes += 16 * _unpack_planes(_slice_bytes(block, 16, 32), 1, 32)
    return _apply_scales(
        _read_float(block, 0) * unpack_six_bits(4, 0),
        codes,
        -(_read_float(block, 2) * unpack_six_bits(8, 4)),
    )


def _decode_q6_k(block: Value) -> Value:
    codes = (
        _unpack_planes(_slice_bytes(block, 0, 128), 4, 64)
        + 16 * _unpack_planes(_slice_bytes(block, 128, 64), 2, 32)
        - 32
    )
    return _apply_scales(
        _read_float(block, 208) * _to_float(_to_signed(_slice_bytes(block, 192, 16))), codes
    )


def _decode_iq4_nl(block: Value) -> Value:
    return _apply_scales(
        _read_float(block, 0),
        _lookup(_IQ4_LEVELS, _unpack_planes(_slice_bytes(block, 2, 16), 4, 16)),
    )


def _decode_iq4_xs(block: Value) -> Value:
    scales = (
        _unpack_adjacent(_slice_bytes(block, 4, 4), 4)
        + 16 * _unpack_adjacent(_slice_bytes(block, 2, 2), 2)
        - 32
    )
    levels = _lookup(_IQ4_LEVELS, _unpack_planes(_slice_bytes(block, 8, 128), 4, 16))
    return _apply_scales(_read_float(block, 0) * _to_float(scales), levels)


def _decode_tq1_0(block: Value) -> Value:
    """Each byte is a fraction of 256 whose base-3 digits are the codes."""
    parts = []
    for start, count, digits in ((0, 32, 5), (32, 16, 5), (48, 4, 4)):
        powers = ops.constant([[3**k] for k in range(digits)], INT32)
        shifted = (ops.expand_dims(_slice_bytes(block, start, count), 1) * powers) & 255
        parts.append(_flatten_blocks(ops.shift_right(shifted * 3, 8)))
    return _apply_scales(_read_float(block, 52), ops.concat(parts, 1) - 1)


def _decode_tq2_0(block: Value) -> Value:
    return _apply_scales(
        _read_float(block, 64), _unpack_planes(_slice_bytes(block, 0, 64), 2, 32) - 1
    )


def _decode_mxfp4(block: Value) -> Value:
    half_scales = _lookup(2.0 ** np.arange(-128, 128), _slice_bytes(block, 0, 1))
    return _apply_scales(
        half_scales, _lookup(_TWICE_FP4, _unpack_planes(_slice_bytes(block, 1, 16), 4, 16))
    )


def _decode_nvfp4(block: Value) -> Value:
    exponents, mantissas = np.arange(256) >> 3 & 15, np.arange(256) & 7
    half_scales = np.ldexp(mantissas + 8.0 * (exponents > 0), np.maximum(exponents, 1) - 11)
    half_scales[127] = 0  # the NaN encoding
    levels = _lookup(_TWICE_FP4, _unpack_planes(_slice_bytes(block, 4, 32), 4, 8))
    return _apply_scales(_lookup(half_scales, _slice_bytes(block, 0, 4)), levels)


@cache
def _load_codebook(name: str) -> Array:
    with np.load(Path(__file__).with_name("gguf_codebooks.npz")) as tables:
        return np.array(tables[name])


def _decode_signs(data: Value) -> Value:
    return _to_float(1 - 2 * _unpack_adjacent(data, 1))


def _decode_parity_signs(sign_codes: Value) -> Value:
    """Decode seven sign bits, and an eighth that makes the number of negative signs even."""
    completed = [code + 128 * (code.bit_count() % 2) for code in range(128)]
    return _decode_signs(ops.gather(ops.constant(completed, INT32), sign_codes))


def _decode_odd_scales(block: Value, codes: Value, unit: float) -> Value:
    return _read_float(block, 0) * _to_float(2 * codes + 1) * unit


def _decode_xxs(block: Value, name: str, indices: Value, sign_bytes: Value, unit: float) -> Value:
    """Every four bytes of `sign_bytes` hold four groups of seven sign bits, and a scale."""
    words = _read_words(sign_bytes, 4)
    levels = _apply_scales(
        _decode_odd_scales(block, _extract_bits(words, 28, 4), unit),
        _lookup(_load_codebook(name), indices),
    )
    return levels * _decode_parity_signs(unpack_bit_fields(words, 7, 4))


def _decode_iq2_xxs(block: Value) -> Value:
    indices, sign_bytes = map(
        _flatten_blocks, ops.split(_split_groups(_slice_bytes(block, 2, 64), 8), 2, 2)
    )
    return _decode_xxs(block, "iq2xxs", indices, sign_bytes, 0.125)


def _decode_iq3_xxs(block: Value) -> Value:
    return _decode_xxs(
        block, "iq3xxs", _slice_bytes(block, 2, 64), _slice_bytes(block, 66, 32), 0.25
    )


def _decode_iq2_xs(block: Value) -> Value:
    words, scales = (
        _read_words(_slice_bytes(block, 2, 64)),
        _unpack_adjacent(_slice_bytes(block, 66, 8), 4),
    )
    levels = _apply_scales(
        _decode_odd_scales(block, scales, 0.125), _lookup(_load_codebook("iq2xs"), words & 511)
    )
    return levels * _decode_parity_signs(_extract_bits(words, 9, 7))


def _decode_iq2_s(block: Value) -> Value:
    indices = _slice_bytes(block, 2, 32) + 256 * _unpack_adjacent(_slice_bytes(block, 66, 8), 2)
    scales = _decode_odd_scales(block, _unpack_adjacent(_slice_bytes(block, 74, 8), 4), 0.125)
    return _apply_scales(scales, _lookup(_load_codebook("iq2s"), indices)) * _decode_signs(
        _slice_bytes(block, 34, 32)
    )


def _decode_iq3_s(block: Value) -> Value:
    indices = _slice_bytes(block, 2, 64) + 256 * _unpack_adjacent(_slice_bytes(block, 66, 8), 1)
    scales = _decode_odd_scales(block, _unpack_adjacent(_slice_bytes(block, 106, 4), 4), 1)
    return _apply_scales(scales, _lookup(_load_codebook("iq3s"), indices)) * _decode_signs(
        _slice_bytes(block, 74, 32)
    )


def _decode_iq1(scales: Value, low: Value, high: Value, is_negative_shift: Value) -> Value:
    levels = _lookup(_load_codebook("iq1s"), low + 256 * high)
    shifts = 0.125 - 0.25 * _to_float(is_negative_shift)
    return _apply_scales(scales, _apply_scales(ops.full_like(shifts, 1), levels, shifts))


def _decode_iq1_s(block: Value) -> Value:
    words = _read_words(_slice_bytes(block, 34, 16))
    scales = _decode_odd_scales(block, _extract_bits(words, 12, 3), 1)
    return _decode_iq1(
        scales,
        _slice_bytes(block, 2, 32),
        unpack_bit_fields(words, 3, 4),
        _extract_bits(words, 15, 1),
    )


def _decode_iq1_m(block: Value) -> Value:
    words, high = (
        _read_words(_slice_bytes(block, 48, 8)),
        _unpack_adjacent(_slice_bytes(block, 32, 16), 4),
    )
    nibbles = _split_groups(_extract_bits(words, 12, 4), 2)  # of the block scale
    scale_bytes = ops.item(nibbles, 2, 0) + 16 * ops.item(nibbles, 2, 1)
    scales = _decode_odd_scales(scale_bytes, unpack_bit_fields(words, 3, 4), 1)
    return _decode_iq1(scales, _slice_bytes(block, 0, 32), high & 7, _extract_bits(high, 3, 1))


# The element count and byte count of a block, and its decoder.
_FORMATS: dict[str, tuple[int, int, Callable[[Value], Value]]] = {
    "gguf:q1_0": (128, 18, _decode_q1_0),
    "gguf:q2_0": (64, 18, _decode_q2_0),
    "gguf:q4_0": (32, 18, partial(_decode_q4_q5, width=4, has_offset=False)),
    "gguf:q4_1": (32, 20, partial(_decode_q4_q5, width=4, has_offset=True)),
    "gguf:q5_0": (32, 22, partial(_decode_q4_q5, width=5, has_offset=False)),
    "gguf:q5_1": (32, 24, partial(_decode_q4_q5, width=5, has_offset=True)),
    "gguf:q8_0": (32, 34, partial(_decode_q8, start=2)),
    "gguf:q8_1": (32, 36, partial(_decode_q8, start=4)),
    "gguf:q2_k": (256, 84, _decode_q2_k),
    "gguf:q3_k": (256, 110, _decode_q3_k),
    "gguf:q4_k": (256, 144, partial(_decode_q4_k, width=4)),
    "gguf:q5_k": (256, 176, partial(_decode_q4_k, width=5)),
    "gguf:q6_k": (256, 210, _decode_q6_k),
    "gguf:q8_k": (256, 292, partial(_decode_q8, start=4, count=256, scale=FLOAT32)),
    "gguf:iq1_s": (256, 50, _decode_iq1_s),
    "gguf:iq1_m": (256, 56, _decode_iq1_m),
    "gguf:iq2_xxs": (256, 66, _decode_iq2_xxs),
    "gguf:iq2_xs": (256, 74, _decode_iq2_xs),
    "gguf:iq2_s": (256, 82, _decode_iq2_s),
    "gguf:iq3_xxs": (256, 98, _decode_iq3_xxs),
    "gguf:iq3_s": (256, 110, _decode_iq3_s),
    "gguf:iq4_nl": (32, 18, _decode_iq4_nl),
    "gguf:iq4_xs": (256, 136, _decode_iq4_xs),
    "gguf:tq1_0": (256, 54, _decode_tq1_0),
    "gguf:tq2_0": (256, 66, _decode_tq2_0),
    "gguf:mxfp4": (32, 17, _decode_mxfp4),
    "gguf:nvfp4": (64, 36, _decode_nvfp4),
}


@converts("DequantizePacked")
def convert_dequantize_packed(
    x: Value, *, format: str, shape: Ints, output_dtype: int = 1
) -> Value:
    block_size, block_bytes, decode = parse_choice("format", format, _FORMATS)
    if x.dtype != UINT8 or not shape or shape[-1] % block_size:
        raise ShapeError(
            f"format={format!r} needs a uint8 input and a last dimension that is a multiple of "
            f"{block_size}, but got {x} and shape={list(shape)}."
        )
    block_count = product(shape) // block_size
    ops.unify_shapes(
        x.shape, (block_count * block_bytes,), "the input and the packed size of shape"
    )
    blocks = ops.cast(ops.reshape(x, (block_count, block_bytes)), INT32)
    return ops.cast(ops.reshape(decode(blocks), shape), get_dtype(output_dtype))
