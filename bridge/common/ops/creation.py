"""Scalars, ranges and random tensors, and conversions between dimensions and tensors."""

from collections.abc import Iterable

import numpy as np

from bridge.common.dims import Dim, DimExpr, Shape
from bridge.common.errors import ShapeError
from bridge.common.ir import dtypes, modes
from bridge.common.ir.builder import (
    MAX_FOLDED_ELEMENTS,
    create_dim,
    emit,
    get_builder,
    get_symbolic_value,
)
from bridge.common.ir.builtin_ops import make_object_array
from bridge.common.ir.dtypes import INT32, INT64, Array, DType
from bridge.common.ir.graph import Value
from bridge.common.ir.interpreter import evaluate_constant
from bridge.common.ir.modes import check_mode
from bridge.common.ir.op import Op
from bridge.common.ir.types import TensorType, is_static
from bridge.common.ops.casting import cast
from bridge.common.ops.constants import constant, emit_dims


def scalar(number: float | Dim | Value, dtype: DType) -> Value:
    """Create a rank-0 tensor from a number or a dimension. A `Value` is returned unchanged."""
    if isinstance(number, Value):
        return number
    if isinstance(number, DimExpr):
        return dims_to_tensor([number], dtype, shape=())
    if dtype.kind in "iub" and number != int(number):
        raise ShapeError(f"{number} is not a value of type {dtype}.")
    with np.errstate(all="ignore"):
        return get_builder().add_constant(np.asarray(number).astype(dtype))


def dims_to_tensor(
    sizes: Iterable[Dim], dtype: DType = INT64, shape: tuple[int, ...] | None = None
) -> Value:
    """Create a vector, or a tensor of `shape`, that holds the dimensions `sizes`."""
    elements = tuple(sizes)
    shape = (len(elements),) if shape is None else shape
    is_direct = is_static(elements) or dtype in (INT32, INT64)
    return cast(emit_dims(elements, shape, dtype if is_direct else INT64), dtype)


def shape_of(x: Value, dtype: DType = INT64) -> Value:
    return dims_to_tensor(x.shape, dtype)


class TensorToDims(Op):
    """The identity, with a new symbol for each element whose symbolic value is unknown."""

    exact_on = "iu"

    def infer(self, x: TensorType) -> TensorType:
        if not dtypes.is_integer(x.dtype) or int(x.size) > MAX_FOLDED_ELEMENTS:
            raise ShapeError(
                f"a tensor of dimensions must hold at most {MAX_FOLDED_ELEMENTS} integers, "
                f"but is {x}."
            )
        return x

    def evaluate(self, x: Array) -> Array:
        return x

    def simplify(self, x: Value) -> Value | None:
        if x.is_constant:
            return x if x.weight else constant(evaluate_constant(x))
        return (
            x if x.symbolic_value is not None and None not in list(x.symbolic_value.flat) else None
        )

    def propagate(self, x: Array) -> Array:
        return make_object_array(
            (create_dim(signed=True) if dim is None else dim for dim in x.flat), x.shape
        )


def sizes_of(x: Value) -> Shape:
    """Return the elements of a small integer tensor as dimensions, in row-major order.

    A data-dependent element becomes a new symbol, which may be negative.
    """
    if x.is_constant:
        return tuple(map(int, evaluate_constant(x).flat))
    symbolic_value = get_symbolic_value(emit(TensorToDims(), x))
    assert symbolic_value is not None or x.size == 0
    return () if symbolic_value is None else tuple(symbolic_value.flat)


def size_of(x: Value) -> Dim:
    """Return the only element of an integer tensor as a dimension."""
    if x.size != 1:
        raise ShapeError(f"expected one integer, but got {x}.")
    return sizes_of(x)[0]


class Iota(Op):
    """The vector 0, 1, ... of length `size`, as int32 or int64."""

    size: Dim
    dtype: DType

    def infer(self) -> TensorType:
        return TensorType(self.dtype, (self.size,))

    def evaluate(self) -> Array:
        return np.arange(int(self.size), dtype=self.dtype)


def iota(size: Dim, dtype: DType = INT64) -> Value:
    return cast(emit(Iota(size=size, dtype=INT32 if dtype == INT32 else INT64)), dtype)


class Random(Op):
    """New random numbers on each run: "uniform" in [0, 1) or standard "normal"."""

    distribution: modes.Distribution
    shape: Shape
    dtype: DType

    random = True

    def infer(self) -> TensorType:
        check_mode("distribution", self.distribution, modes.Distribution)
        if not dtypes.is_float(self.dtype):
            raise ShapeError(f"random numbers must be floats, but dtype={self.dtype}.")
        return TensorType(self.dtype, self.shape)

    def evaluate(self) -> Array:
        generator, shape = np.random.default_rng(), tuple(map(int, self.shape))
        if self.distribution == "normal":
            return generator.standard_normal(shape).astype(self.dtype)
        # On this grid, no sample rounds up to 1.
        resolution = 2 ** int(dtypes.get_numeric_info(self.dtype).nmant)
        return np.asarray(generator.integers(resolution, size=shape) / resolution).astype(
            self.dtype
        )


def random(distribution: modes.Distribution, shape: Iterable[Dim], dtype: DType) -> Value:
    return emit(Random(distribution=distribution, shape=tuple(shape), dtype=dtype))
