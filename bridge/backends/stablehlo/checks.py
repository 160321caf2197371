"""The runtime checks of a written file, in each form."""

import math
from collections.abc import Sequence

from bridge.common import ops
from bridge.common.ir import dtypes
from bridge.common.ir.builder import Builder, emit
from bridge.common.ir.dtypes import BOOL, INT64, DType
from bridge.common.ir.graph import Module, Value
from bridge.common.ir.op import Op
from bridge.common.ir.types import TensorType
from bridge.common.passes.assertions import (
    SharedDim,
    add_status_output,
    collect_shared_dims,
    insert_guards,
    remove_source_checks,
    select_checks,
)
from bridge.common.passes.rebuilder import Rebuilder

POISON_NOTE = (
    "StableHLO cannot raise an error. For an input that fails one of the model's checks, every "
    "float output is NaN, every integer output is its minimum, and every boolean output is false."
)


class ReadDim(Op, abstract=True):
    """The runtime dimension of `axis` as an int64 scalar, whatever the operand's type claims."""

    name = "read_dim"

    axis: int

    def infer(self, x: TensorType) -> TensorType:
        return TensorType(INT64, ())


def select_assertions(module: Module, *, checks: bool) -> Module:
    """Make each check an assertion node, for IREE's form. `emit_module` adds the entry checks."""
    module = insert_guards(module)
    return module._replace(checked=False) if checks else remove_source_checks(module)


def select_plain_assertions(module: Module, *, checks: bool) -> Module:
    """Make each check an assertion node, including bounds and shared dimensions."""
    shared_dims = collect_shared_dims(module, checks=checks)
    module = select_checks(module, checks=checks)._replace(checked=False)
    return _assert_shared_dims(module, shared_dims) if shared_dims else module


def _assert_shared_dims(module: Module, shared_dims: Sequence[SharedDim]) -> Module:
    rebuilder = Rebuilder()
    with Builder(checks=False) as builder:
        rebuilder.copy_parameters(builder, module.graph)
        for symbol, *axes in shared_dims:
            dims = [emit(ReadDim(axis=axis), builder.parameters[index]) for index, axis in axes]
            ops.assert_(ops.eq(*dims), f"the inputs differ in {symbol}.")
        graph = builder.finish(rebuilder.inline(module.graph, builder.parameters))
    return module._replace(graph=graph)


def poison_outputs(module: Module) -> Module:
    """Replace the assertions by a select on each output, which keeps the signature."""
    status_module, failures = add_status_output(module, include_entry_checks=True)
    if not failures:
        return status_module
    rebuilder = Rebuilder()
    with Builder(checks=False) as builder:
        rebuilder.copy_parameters(builder, status_module.graph)
        *results, status = rebuilder.inline(status_module.graph, builder.parameters)
        is_valid = ops.eq(status, 0)
        graph = builder.finish([ops.select(is_valid, x, _create_poison(x.dtype)) for x in results])
    return module._replace(graph=graph, checked=False)


def _create_poison(dtype: DType) -> Value:
    if dtype == BOOL:
        return ops.constant(False)
    if dtypes.is_complex(dtype):
        return ops.constant(complex(math.nan, math.nan), dtype)
    has_nan = not dtypes.is_integer(dtype) and math.isnan(dtype.type(math.nan))
    return ops.constant(math.nan if has_nan else dtypes.get_numeric_info(dtype).min, dtype)
