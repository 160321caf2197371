"""Decompositions of the optional primitives into those that have Relax kernels.

Relax's own `nonzero` and `unique` call back into NumPy, so they are not used.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

from bridge.backends.legalization import decompositions
from bridge.backends.legalization.data_dependent import DATA_DEPENDENT_DECOMPOSITIONS
from bridge.backends.op_table import OpTable
from bridge.backends.protocol import Rewrite
from bridge.common import ops
from bridge.common.dims import Shape
from bridge.common.errors import BridgeError
from bridge.common.ir import dtypes, modes
from bridge.common.ir.builder import emit_all
from bridge.common.ir.dtypes import FLOAT32, FLOAT64, DType
from bridge.common.ir.graph import Node, Value


def decompose_dft(x: Value, *, axis: int, inverse: bool) -> Value:
    """Compute in float64, since a matmul has more rounding error than the source's FFT."""
    return ops.cast(
        decompositions.decompose_dft(ops.cast(x, FLOAT64), axis=axis, inverse=inverse), x.dtype
    )


def decompose_random(*, distribution: modes.Distribution, shape: Shape, dtype: DType) -> Value:
    """TVM samples only float32, and its uniform numbers may round up to 1."""
    samples = ops.random(distribution, shape, FLOAT32)
    if distribution == "uniform":
        step_count = 2 ** min(int(dtypes.get_numeric_info(dtype).nmant), 23)
        samples = ops.minimum(ops.floor(samples * step_count), step_count - 1) / step_count
    return ops.cast(samples, dtype)


DECOMPOSITIONS = OpTable[Rewrite](
    DATA_DEPENDENT_DECOMPOSITIONS, {ops.Dft: decompose_dft, ops.Random: decompose_random}
)


def _is_complex_arithmetic(node: Node) -> bool:
    """Whether `node` computes on complex numbers, which TVM stores as opaque integers."""
    op = node.op
    is_accumulating = isinstance(op, ops.ScatterNd) and op.combine != "replace"
    is_arithmetic = isinstance(op, ops.Reduce | ops.Cumulative | ops.Windowed | ops.Unique)
    is_ordering = isinstance(op, ops.ArgReduce | ops.Argsort)
    return (is_accumulating or is_arithmetic or is_ordering) and dtypes.is_complex(
        node.operands[0].dtype
    )


def _decompose_complex(node: Node, /, *operands: Value, **attributes: Any) -> Value:
    if not (dtypes.is_complex(node.results[0].dtype) and decompositions.is_additive(node)):
        raise BridgeError(f'TVM has no complex {node.op.name}. Use backend="numpy".')
    return decompositions.apply_to_complex_parts(type(node.op)(**attributes), *operands)


def _reduce_condition(condition: Value, **attributes: Any) -> Sequence[Value]:
    """The VM reads only a scalar as a condition."""
    return emit_all(ops.Assert(**attributes), ops.reduce(condition, "all"))


def select_decomposition(node: Node) -> Rewrite | None:
    if _is_complex_arithmetic(node):
        return partial(_decompose_complex, node)
    if isinstance(node.op, ops.Assert) and node.operands[0].rank > 0:
        return _reduce_condition
    return DECOMPOSITIONS.get(type(node.op))
