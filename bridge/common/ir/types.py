"""The types of values. The rank of a tensor is always known."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, cast

from bridge.common.dims import Dim, DimExpr, Shape, product
from bridge.common.errors import RankError, ShapeError
from bridge.common.ir.dtypes import DType, get_dtype_name


def format_shape(shape: Iterable[Dim | str | None]) -> str:
    return f"[{', '.join('?' if dim is None else str(dim) for dim in shape)}]"


def is_static(shape: Iterable[Dim]) -> bool:
    for dim in shape:  # noqa: SIM110 - on every node's path, and twice as fast as all()
        if isinstance(dim, DimExpr):
            return False
    return True


class TensorType(NamedTuple):
    dtype: DType
    shape: Shape

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Dim:
        return product(self.shape)

    def with_shape(self, shape: Iterable[Dim]) -> TensorType:
        return TensorType(self.dtype, tuple(shape))

    def with_dtype(self, dtype: DType) -> TensorType:
        return TensorType(dtype, self.shape)

    def __str__(self) -> str:
        return get_dtype_name(self.dtype) + format_shape(self.shape)


class SequenceType(NamedTuple):
    """Any number of tensors of one dtype and rank; a Python list at run time.

    In `item_shape`, None is a dimension that may differ between items. A sequence that is known to
    be empty has no `item_shape`.
    """

    dtype: DType
    item_shape: tuple[Dim | None, ...] | None
    kind: str = "sequence"  # keeps it unequal to a tensor type

    @property
    def shape(self) -> Shape:
        raise ShapeError(f"expected a tensor, got {self}.")

    def __str__(self) -> str:
        items = "" if self.item_shape is None else format_shape(self.item_shape)
        return f"sequence<{self.dtype}{items}>"


class OptionalType(NamedTuple):
    """A tensor or sequence that may be absent; None at run time when it is."""

    item: TensorType | SequenceType

    @property
    def dtype(self) -> DType:
        return self.item.dtype

    @property
    def shape(self) -> Shape:
        raise ShapeError(f"expected a tensor, got {self}.")

    def __str__(self) -> str:
        return f"optional<{self.item}>"


type Type = TensorType | SequenceType | OptionalType


def as_type_list(inferred: Type | Sequence[Type]) -> Sequence[Type]:
    """Normalize the result of `Op.infer`: one type, or a list of types."""
    return inferred if type(inferred) is list else cast("list[Type]", [inferred])


def normalize_axis(axis: int, rank: int) -> int:
    """Convert `axis`, which may be negative, to the range [0, rank)."""
    if not -rank <= axis < rank:
        raise RankError(f"axis {axis} does not exist in a tensor of rank {rank}.")
    return int(axis) % rank


def normalize_axes(axes: Iterable[int] | int | None, rank: int) -> tuple[int, ...]:
    """Return sorted, distinct, non-negative axes. None means all axes."""
    if axes is None:
        return tuple(range(rank))
    axes = axes if isinstance(axes, Iterable) else (axes,)
    return tuple(sorted({normalize_axis(axis, rank) for axis in axes}))


def replace_dim(shape: Shape, axis: int, *dims: Dim) -> Shape:
    """Return `shape` with the dimension at `axis` replaced by zero or more `dims`."""
    return (*shape[:axis], *dims, *shape[axis + 1 :])
