"""Pack and Unpack: small integer codes in words, least significant bits first."""

from bridge.common import dims, ops
from bridge.common.dims import Dim
from bridge.common.errors import BridgeError
from bridge.common.io.onnx_schema import get_dtype
from bridge.common.ir import dtypes
from bridge.common.ir.dtypes import INT64, UINT8
from bridge.common.ir.graph import Value
from bridge.onnx.registry import converts


def _merge_last_axes(x: Value) -> Value:
    return ops.reshape(x, (*x.shape[:-2], x.shape[-2] * x.shape[-1]))


def unpack_bit_fields(words: Value, width: int, count: int | None = None) -> Value:
    """Unpack each word on the last axis to its fields of `width` bits, or the first `count`."""
    count = count or 8 * words.dtype.itemsize // width
    shifts = ops.constant(range(0, count * width, width), words.dtype)
    return _merge_last_axes(ops.shift_right(ops.expand_dims(words, -1), shifts) & (2**width - 1))


def _combine_digits(digits: Value, radix: int, digit_count: int) -> Value:
    """Combine each group of digits on the last axis into an int64, zero-padding the last group."""
    count = dims.ceildiv(digits.shape[-1], digit_count)
    amounts = [*[(0, 0)] * (digits.rank - 1), (0, count * digit_count - digits.shape[-1])]
    groups = ops.reshape(ops.pad(digits, amounts), (*digits.shape[:-1], count, digit_count))
    if digit_count == 1:
        return ops.cast(ops.squeeze(groups, -1), INT64)
    return ops.reduce(ops.cast(groups, INT64) * _make_powers(radix, digit_count), "sum", -1)


def _make_powers(radix: int, count: int) -> Value:
    return ops.constant([radix**k for k in range(count)], INT64)


def _resolve_encoding(bits: int, radix: int, group_size: int) -> tuple[int, int, int]:
    """Return the radix, the number of digits in a group, and the bit width of a group."""
    if 1 <= bits <= 8 and not radix and not group_size:
        return 2**bits, 1, bits
    if not bits and 2 <= radix <= 256 and 0 < group_size < 63 and radix**group_size < 2**63:
        return radix, group_size, (radix**group_size - 1).bit_length()
    raise BridgeError(
        f"got bits={bits}, radix={radix} and group_size={group_size}, but expected bits from 1 "
        "to 8, or a radix and a group_size whose groups fit in int64; export the model again."
    )


@converts("Pack")
def convert_pack(
    x: Value,
    *,
    axis: int = -1,
    bits: int = 0,
    group_size: int = 0,
    output_type: int = 2,
    radix: int = 0,
) -> Value:
    radix, digit_count, width = _resolve_encoding(bits, radix, group_size)
    dtype = get_dtype(output_type)
    codes = _combine_digits(ops.move_axis(x, axis, -1), radix, digit_count)
    stream = unpack_bit_fields(codes, 1, width)
    words = _combine_digits(stream, 2, int(dtypes.get_numeric_info(dtype).bits))
    return ops.move_axis(ops.cast(words, dtype), -1, axis)


@converts("Unpack")
def convert_unpack(
    x: Value, count: Value, *, axis: int = -1, bits: int = 0, group_size: int = 0, radix: int = 0
) -> Value:
    radix, digit_count, width = _resolve_encoding(bits, radix, group_size)
    words, word_bits = ops.move_axis(x, axis, -1), 8 * x.dtype.itemsize
    code_count: Dim = ops.size_of(count)
    groups = dims.ceildiv(code_count, digit_count)
    word_count = dims.ceildiv(groups * width, word_bits)
    ops.unify_dims(words.shape[-1], word_count, "the number of words does not match count")
    if word_bits % width == 0:
        codes = unpack_bit_fields(words, width)
    else:
        codes = _combine_digits(ops.cast(unpack_bit_fields(words, 1), UINT8), 2, width)
    if digit_count > 1:
        quotients = ops.expand_dims(ops.cast(codes, INT64), -1) / _make_powers(radix, digit_count)
        codes = _merge_last_axes(ops.rem(quotients, radix))
    return ops.move_axis(ops.cast(ops.narrow(codes, -1, 0, code_count), UINT8), -1, axis)
