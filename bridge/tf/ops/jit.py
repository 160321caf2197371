"""Operators whose results differ inside `tf.function(jit_compile=True)`, where XLA runs them.

XLA raises no errors for data. Where its result is not reproduced here, the check of TensorFlow's
kernel remains as a limit of the translation: see `translator.jit_assumptions`.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from bridge.common import ops
from bridge.common.frontend.registry import Converter
from bridge.common.ir import dtypes
from bridge.common.ir.dtypes import FLOAT32, FLOAT64, INT32, DType, is_float
from bridge.common.ir.graph import Value
from bridge.common.ir.modes import ArgReduceKind
from bridge.tf.ops import elementwise, indexing, pooling, reductions, stateless_random
from bridge.tf.ops.attributes import Ints, read_count
from bridge.tf.registry import UnsupportedNodeError, jit_registry, registry
from bridge.tf.translator.non_finite import assume_no_nan

converts = jit_registry.converts


class _WrappedConverter(Converter):
    """Has the schema of `default`, and calls `wrapper(convert, *operands, **attributes)`."""

    def __init__(self, default: Converter, wrapper: Callable[..., Any]) -> None:
        super().__init__(default.function, default.since, default.traits)
        self._default, self._wrapper = default, wrapper

    def __call__(self, operands: Sequence[Any], keywords: Mapping[str, Any]) -> Sequence[Any]:
        return (self._wrapper(self._convert, *operands, **keywords),)

    def _convert(self, *operands: Value, **attributes: Any) -> Any:
        return self._default(operands, attributes)[0]


def _wrap_converter(op_type: str, wrapper: Callable[..., Any]) -> None:
    default = registry.find(op_type)
    assert default
    jit_registry.converters[op_type] = [_WrappedConverter(default, wrapper)]


@converts("Assert", reads=0)
def convert_assert(*, summarize: int = 3) -> None:
    """XLA drops it."""


@converts("CheckNumerics", "CheckNumericsV2")
def convert_check_numerics(x: Value, *, message: str) -> Value:
    return x


@converts("Gather", "GatherV2", "ResourceGather")
def convert_gather(
    x: Value,
    indices: Value,
    axis: Value | None = None,
    *,
    batch_dims: int = 0,
    validate_indices: bool = True,
    dtype: DType | None = None,
) -> Value:
    batch_dims += indices.rank if batch_dims < 0 else 0
    axis_index = batch_dims if axis is None else ops.int_of(axis, "the axis")
    return ops.gather(x, indices, axis_index, indexing="clamp", batch_dims=batch_dims)


@converts("GatherNd", "ResourceGatherNd")
def convert_gather_nd(
    x: Value, indices: Value, *, bad_indices_policy: str = "", dtype: DType | None = None
) -> Value:
    if bad_indices_policy == "IGNORE":
        return indexing.convert_gather_nd(x, indices, bad_indices_policy=bad_indices_policy)
    return ops.gather_nd(x, indices, indexing="clamp")


def _drop_bad_indices(convert: Callable[..., Value], *operands: Value, **attributes: Any) -> Value:
    return convert(*operands, **attributes | {"bad_indices_policy": "IGNORE"})


def _reject_nan(convert: Callable[..., Any], *operands: Value, **attributes: Any) -> Any:
    """XLA's comparisons keep or skip NaN depending on its position."""
    for operand in operands:
        assume_no_nan(operand, "a maximum or minimum under jit_compile")
    return convert(*operands, **attributes)


def _scatter_extreme(convert: Callable[..., Value], *operands: Value, **attributes: Any) -> Any:
    return _reject_nan(partial(_drop_bad_indices, convert), *operands, **attributes)


for _op_type in ("ScatterNd", "TensorScatterUpdate", "TensorScatterAdd", "TensorScatterSub"):
    _wrap_converter(_op_type, _drop_bad_indices)
for _op_type in ("TensorScatterMin", "TensorScatterMax"):
    _wrap_converter(_op_type, _scatter_extreme)
for _op_type in ("Min", "Max", "UnsortedSegmentMin", "UnsortedSegmentMax", "MaxPoolGrad"):
    _wrap_converter(_op_type, _reject_nan)


def _register_arg_reduction(op_type: str, kind: ArgReduceKind) -> None:
    @converts(op_type)
    def convert(x: Value, axis: Value, *, output_type: DType = dtypes.INT64) -> Value:
        assume_no_nan(x, f"{op_type} under jit_compile")
        return ops.cast(ops.arg_reduce(x, kind, ops.int_of(axis, "the axis")), output_type)


_register_arg_reduction("ArgMax", "max")
_register_arg_reduction("ArgMin", "min")


@converts("MaxPool", "MaxPool3D", "MaxPoolV2")
def convert_max_pool(
    x: Value,
    *window_and_strides: Value,
    padding: str,
    ksize: Ints = (),
    strides: Ints = (),
    explicit_paddings: Ints = (),
    data_format: str = "NHWC",
) -> Value:
    """XLA starts from negative infinity, where TensorFlow's kernel starts from a finite value."""
    if window_and_strides:
        ksize, strides = (ops.ints_of(v, "the window and strides") for v in window_and_strides)
    assume_no_nan(x, "max pooling under jit_compile")
    return pooling.apply_max_pool(x, ksize, strides, padding, data_format, explicit_paddings)


@converts("TopKV2", outputs=("values", "indices"))
def convert_top_kv2(
    x: Value, k: Value, *, sorted: bool = True, index_type: DType = INT32
) -> tuple[Value, Value]:
    """XLA's total order puts -0.0 below 0.0."""
    if not is_float(x.dtype):
        return reductions.convert_top_kv2(x, k, index_type=index_type)
    keys = ops.cast(assume_no_nan(x, "top-k"), dtypes.get_compute_dtype(x.dtype))
    is_negative_zero = ops.eq(keys, 0) & (1 / keys < 0)
    keys = ops.select(is_negative_zero, -float(dtypes.get_numeric_info(keys.dtype).tiny), keys)
    _, indices = ops.top_k(keys, k=read_count(k, "k"), axis=-1)
    return ops.gather_elements(x, indices, axis=-1), ops.cast(indices, index_type)


@converts("Cast")
def convert_cast(x: Value, *, DstT: DType, Truncate: bool = False) -> Value:
    """A float outside an integer type's range gives the nearest bound, and NaN gives 0."""
    if not is_float(x.dtype) or not dtypes.is_integer(DstT) or x.symbolic_value is not None:
        return elementwise.convert_cast(x, DstT=DstT, Truncate=Truncate)
    low, high = (int(bound) for bound in dtypes.get_extremes(DstT))
    x = ops.cast(x, dtypes.get_compute_dtype(x.dtype))
    if not low:
        message = f"a negative value is cast to {DstT} under jit_compile, which is not reproduced."
        ops.assume(~(x <= -1), message)
    is_above, is_below = x >= float(high + 1), x < float(low)
    in_range = ops.cast(ops.select(is_above | is_below | ops.is_nan(x), 0, x), DstT)
    result = ops.select(is_below, ops.constant(low, DstT), in_range)
    return ops.select(is_above, ops.constant(high, DstT), result)


@converts("ClipByValue")
def convert_clip_by_value(x: Value, low: Value, high: Value) -> Value:
    """`high` wins where the bounds cross."""
    return ops.clip(x, low, high)


def _register_shift(op_type: str) -> None:
    def shift(convert: Callable[..., Value], x: Value, count: Value) -> Value:
        """A count out of range shifts every bit out."""
        in_range = (count >= 0) & (count < 8 * count.dtype.itemsize)
        keeps_sign = op_type == "RightShift" and x.dtype.kind == "i"
        emptied = ops.shift_right(x, 8 * x.dtype.itemsize - 1) if keeps_sign else 0
        return ops.select(in_range, convert(x, count), emptied)

    _wrap_converter(op_type, shift)


_register_shift("LeftShift")
_register_shift("RightShift")


def _truncate_seed(seed: Value) -> Value:
    """XLA scrambles only the low 32 bits of each seed value."""
    return ops.cast(seed, dtypes.INT64) & 0xFFFFFFFF


def _draw_integers(
    convert: Callable[..., Value], shape: Value, seed: Value, *bounds: Value, **attributes: Any
) -> Value:
    return convert(shape, _truncate_seed(seed), *bounds, **attributes)


@converts("StatelessRandomGetKeyCounter", outputs=("key", "counter"))
def convert_stateless_random_get_key_counter(seed: Value) -> tuple[Value, ...]:
    return stateless_random.convert_stateless_random_get_key_counter(_truncate_seed(seed))


@converts("StatelessRandomGetKeyCounterAlg", outputs=("key", "counter", "alg"))
def convert_stateless_random_get_key_counter_alg(seed: Value) -> tuple[Value, ...]:
    return stateless_random.convert_stateless_random_get_key_counter_alg(_truncate_seed(seed))


def _draw_uniform(_: Any, shape: Value, *seed: Value, dtype: DType = FLOAT32) -> Value:
    """The same Philox words as in TensorFlow's kernel, of which XLA takes the high bits."""
    if dtype not in (FLOAT32, FLOAT64):
        _reject_distribution()
    seed = (_truncate_seed(*seed),) if len(seed) == 1 else seed
    return stateless_random.create_stream(shape, dtype, *seed).draw_uniform_from_high_bits()


def _reject_distribution(*operands: Any, **attributes: Any) -> None:
    raise UnsupportedNodeError(
        "Under jit_compile, XLA draws other numbers than TensorFlow's kernel, and these are "
        "reproduced only for integers and uniform float32 or float64. Export without jit_compile."
    )


_wrap_converter("StatelessRandomUniformInt", _draw_integers)
_wrap_converter("StatelessRandomUniformFullInt", _draw_integers)
for _suffix in ("", "V2"):
    _wrap_converter(f"StatelessRandomUniform{_suffix}", _draw_uniform)
    _wrap_converter(f"StatelessRandomNormal{_suffix}", _reject_distribution)
    _wrap_converter(f"StatelessTruncatedNormal{_suffix}", _reject_distribution)
