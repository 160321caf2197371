"""XLA's own operators, which graphs from JAX and from TensorFlow's quantizer hold."""

import string
from functools import cache
from typing import Any

from google.protobuf.message import DecodeError

from bridge.common import dims, ops
from bridge.common.dims import Dim, Shape
from bridge.common.errors import BridgeError, ShapeError
from bridge.common.io import protobuf
from bridge.common.ir.dtypes import DType
from bridge.common.ir.graph import Value
from bridge.tf.ops.attributes import Ints
from bridge.tf.ops.complex_numbers import apply_bilinear
from bridge.tf.ops.matmul import convert_einsum
from bridge.tf.registry import converts, registry

registry.mark_unsupported(
    "XlaCallModule",
    hint="The node holds a compiled JAX program: export with Keras on its TensorFlow back end, or "
    "write the program's StableHLO with jax.export.",
)

_SCHEMA = """
message Dot
  packed int64 left_contracting = 1
  packed int64 right_contracting = 2
  packed int64 left_batch = 3
  packed int64 right_batch = 4
message Convolution
  int64 kernel_input = 3
  int64 kernel_output = 4
  packed int64 kernel_spatial = 6
  int64 input_batch = 7
  int64 input_feature = 8
  int64 output_batch = 9
  int64 output_feature = 10
  packed int64 input_spatial = 11
  packed int64 output_spatial = 12
"""


@cache
def _load_schema() -> Any:
    return protobuf.compile_schema(_SCHEMA, syntax="proto3")


def _parse_dimension_numbers(message: str, dimension_numbers: str) -> Any:
    try:
        data = dimension_numbers.encode("utf-8", "surrogateescape")
        return getattr(_load_schema(), message).FromString(data)
    except DecodeError as error:
        raise BridgeError(
            "attribute 'dimension_numbers' is damaged; export the model again."
        ) from error


@converts("XlaDot")
def convert_xla_dot(x: Value, y: Value, *, dimension_numbers: str, precision_config: str) -> Value:
    """The result has the batch axes, the other axes of `x`, then the other axes of `y`."""
    axes = _parse_dimension_numbers("Dot", dimension_numbers)
    left, right = string.ascii_lowercase[: x.rank], list(string.ascii_uppercase[: y.rank])
    paired = [*axes.left_batch, *axes.left_contracting]
    for left_axis, other_axis in zip(
        paired, [*axes.right_batch, *axes.right_contracting], strict=True
    ):
        right[other_axis] = left[left_axis]
    result = [left[axis] for axis in axes.left_batch]
    result += [label for label in left if label not in right]
    result += [label for label in right if label not in left]
    return convert_einsum(x, y, equation=f"{left},{''.join(right)}->{''.join(result)}")


@converts("XlaDotV2")
def convert_xla_dot_v2(
    x: Value,
    y: Value,
    *,
    dimension_numbers: str,
    precision_config: str,
    preferred_element_type: DType,
) -> Value:
    x, y = ops.cast(x, preferred_element_type), ops.cast(y, preferred_element_type)
    return convert_xla_dot(
        x, y, dimension_numbers=dimension_numbers, precision_config=precision_config
    )


def _pad_interior(x: Value, axis: int, interior: int, fill: Value) -> Value:
    """Insert `interior` copies of `fill` between adjacent elements along `axis`."""
    if not interior:
        return x
    dim = x.shape[axis]
    amounts = [(0, interior if other_axis == axis + 1 else 0) for other_axis in range(x.rank + 1)]
    padded = ops.pad(ops.expand_dims(x, axis + 1), amounts, fill)
    padded = ops.reshape(padded, (*x.shape[:axis], dim * (interior + 1), *x.shape[axis + 1 :]))
    return ops.narrow(padded, axis, 0, dims.maximum(dim * (interior + 1) - interior, 0))


@converts("XlaPad")
def convert_xla_pad(x: Value, fill: Value, low: Value, high: Value, interior: Value) -> Value:
    for axis, amount in enumerate(ops.ints_of(interior, "the interior padding")):
        x = _pad_interior(x, axis, amount, fill)
    return ops.pad(x, list(zip(ops.sizes_of(low), ops.sizes_of(high), strict=True)), fill)


@converts("XlaConv", "XlaConvV2")
def convert_xla_conv(
    x: Value,
    kernel: Value,
    strides: Value,
    padding: Value,
    input_dilations: Value,
    dilations: Value,
    groups: Value,
    *,
    dimension_numbers: str,
    precision_config: str,
    preferred_element_type: DType | None = None,
    batch_group_count: int = 1,
) -> Value:
    axes, dtype = _parse_dimension_numbers("Convolution", dimension_numbers), preferred_element_type
    x, kernel = (value if dtype is None else ops.cast(value, dtype) for value in (x, kernel))
    x = ops.transpose(x, (axes.input_batch, axes.input_feature, *axes.input_spatial))
    kernel = ops.transpose(kernel, (axes.kernel_output, axes.kernel_input, *axes.kernel_spatial))
    if batch_group_count > 1:  # each batch group uses its own group of filters
        batch, channels, *spatial = x.shape
        parts = ops.reshape(x, (batch_group_count, batch // batch_group_count, channels, *spatial))
        x = ops.reshape(ops.swap_axes(parts, 0, 1), (-1, batch_group_count * channels, *spatial))
    for axis, factor in enumerate(ops.ints_of(input_dilations, "the dilations"), 2):
        x = _pad_interior(x, axis, factor - 1, ops.scalar(0, x.dtype))
    amounts = ops.sizes_of(padding)
    pairs: list[tuple[Dim, Dim]] = list(zip(amounts[::2], amounts[1::2]))
    if not all(dims.is_proven_le(0, amount) for amount in amounts):
        x, pairs = ops.pad(x, [(0, 0), (0, 0), *pairs]), []
    attributes: dict[str, Any] = {
        "strides": ops.ints_of(strides, "the strides"),
        "dilations": ops.ints_of(dilations, "the dilations"),
        "groups": ops.int_of(groups, "the number of groups") * batch_group_count,
    }
    y = apply_bilinear(
        lambda x, kernel: ops.conv(x, kernel, padding=pairs, **attributes), x, kernel
    )
    order = [axes.output_batch, axes.output_feature, *axes.output_spatial]
    return ops.transpose(y, map(order.index, range(y.rank)))


def _clamp_starts(x: Value, starts: Value, counts: Shape) -> list[Dim]:
    """XLA clamps the start indices so that the slice stays in bounds."""
    if not len(counts) == x.rank == starts.size:
        raise ShapeError(f"a slice of {x} needs {x.rank} start indices and sizes.")
    return [dims.clamp(s, 0, dim - n) for s, dim, n in zip(ops.sizes_of(starts), x.shape, counts)]


@converts("XlaDynamicSlice")
def convert_xla_dynamic_slice(x: Value, starts: Value, counts: Value) -> Value:
    shape = ops.sizes_of(counts)
    return ops.slice_(x, _clamp_starts(x, starts, shape), shape)


@converts("XlaDynamicUpdateSlice")
def convert_xla_dynamic_update_slice(x: Value, update: Value, starts: Value) -> Value:
    return ops.update_slice(x, update, _clamp_starts(x, starts, update.shape))


@converts("XlaSort")
def convert_xla_sort(x: Value) -> Value:
    return ops.gather_elements(x, ops.argsort(x), axis=-1)


@converts("XlaSharding")
def convert_xla_sharding(x: Value, *, sharding: str = "", unspecified_dims: Ints = ()) -> Value:
    return x
