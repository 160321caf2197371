"""TIR helpers that the kernels share."""

from collections.abc import Callable, Sequence
from typing import Any

from tvm import te, tirx
from tvm.ir import PrimType
from tvm.script.ir_builder import IRBuilder
from tvm.script.ir_builder import tirx as script

type Scalar = Any  # a TIR expression
type Tensor = Any  # a TE tensor, its `TensorView`, or a TIR buffer
type Index = Sequence[Scalar]


class TensorView:
    """A TE tensor whose subscripts are expressions, as a buffer's are."""

    def __init__(self, tensor: Tensor) -> None:
        self.tensor, self.shape, self.dtype = tensor, list(tensor.shape), tensor.dtype

    def __getitem__(self, index: Index) -> Scalar:
        return self.tensor(*index)


def create_int64(number: int) -> Scalar:
    return tirx.IntImm("int64", number)


def get_dtype(x: Scalar) -> str:
    return str(x.ty.dtype)


def create_const_like(x: Scalar, number: float) -> Scalar:
    return tirx.const(number, get_dtype(x))


def is_symbolic(item: Any) -> bool:
    return isinstance(getattr(item, "ty", None), PrimType) and not isinstance(item, tirx.IntImm)


def is_float(x: Scalar) -> bool:
    return get_dtype(x).startswith("float")


def is_signed(x: Scalar) -> bool:
    return get_dtype(x).startswith("int")


def join_conditions(conditions: Sequence[Scalar]) -> Scalar:
    return tirx.all(tirx.const(True, "bool"), *conditions)


def is_in_bounds(index: Index, shape: Index) -> Scalar:
    return join_conditions([tirx.all(i >= 0, i < dim) for i, dim in zip(index, shape)])


def clamp_index(index: Scalar, dim: Scalar) -> Scalar:
    return tirx.max(tirx.min(index.astype("int64"), dim - 1), create_int64(0))


def read_element(x: Tensor, index: Index) -> Scalar:
    """Read `x[index]`, or 0 if `x` is empty. `index` must be in range on each nonempty axis."""
    is_nonempty = join_conditions([dim > 0 for dim in x.shape])
    return tirx.if_then_else(is_nonempty, x[tuple(index)], tirx.const(0, str(x.dtype)))


def read_clamped(x: Tensor, index: Index) -> Scalar:
    """Read `x` at `index` clamped to its bounds, or 0 if `x` is empty. Trailing axes align."""
    trailing_axes = index[len(index) - len(x.shape) :]
    return read_element(x, [clamp_index(i, dim) for i, dim in zip(trailing_axes, x.shape)])


def read_broadcast(x: Tensor, index: Index) -> Scalar:
    """Read `x` at `index`, broadcasting its static dimensions of 1."""
    trailing_axes = zip(index[len(index) - len(x.shape) :], x.shape)
    return x[
        tuple(0 if isinstance(dim, tirx.IntImm) and dim == 1 else i for i, dim in trailing_axes)
    ]


def ravel_index(index: Index, shape: Index) -> Scalar:
    flat_index = create_int64(0)
    for i, dim in zip(index, shape):
        flat_index = flat_index * dim + i
    return flat_index


def unravel_index(flat_index: Scalar, shape: Index) -> list[Scalar]:
    """Convert an in-range `flat_index` to a row-major index into `shape`."""
    index = []
    for dim in reversed(shape[1:]):
        dim = tirx.max(dim, create_int64(1))
        index.append(flat_index % dim)
        flat_index = flat_index // dim
    return [flat_index, *reversed(index)][: len(shape)]


def count_elements(shape: Index) -> Scalar:
    total = create_int64(1)
    for dim in shape:
        total = total * dim
    return total


def replace_axis(index: Index, axis: int, *items: Scalar) -> tuple[Scalar, ...]:
    return (*index[:axis], *items, *index[axis + 1 :])


def create_extern_kernel(
    name: str,
    inputs: Sequence[Tensor],
    outputs: Sequence[tuple[Index, Any]],
    body: Callable[..., None],
) -> Any:
    """Create a tensor for each (shape, dtype) of `outputs`. `body(*inputs, *outputs)` fills it."""

    def create_buffer(shape: Index, dtype: Any) -> Tensor:
        return tirx.decl_buffer(list(shape), dtype, name, layout=None)

    def emit_statements(input_buffers: list[Tensor], output_buffers: list[Tensor]) -> Any:
        with IRBuilder() as builder, script.serial(1):  # a frame for several statements
            body(*input_buffers, *output_buffers)
        return builder.get()

    return te.extern(
        [list(shape) for shape, _ in outputs],
        list(inputs),
        emit_statements,
        name,
        in_buffers=[create_buffer(x.shape, x.dtype) for x in inputs],
        out_buffers=[create_buffer(*output) for output in outputs],
    )


def store(buffer: Tensor, index: Index, value: Scalar) -> None:
    script.buffer_store(buffer, value, list(index))
