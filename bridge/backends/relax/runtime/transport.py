"""Pickling a legalized module for the worker, without its weights.

TVM 0.27 crashes when it serialises an `IRModule`, so the worker lowers it to Relax.
"""

import io
import math
import pickle
from typing import Any

from bridge.common.dims import Call, Dim, DimExpr, Symbol
from bridge.common.dims.expressions import Terms, intern_call
from bridge.common.ir.builder import MAX_FOLDED_ELEMENTS, Builder
from bridge.common.ir.dtypes import Array
from bridge.common.ir.graph import Graph, Module, Value
from bridge.common.ir.interpreter import evaluate_constant
from bridge.common.ir.op import OPS, Op


def _restore_polynomial(terms: Terms) -> Dim:
    return sum(coefficient * math.prod(atoms) for atoms, coefficient in terms)


def _restore_op(name: str, attributes: dict[str, Any]) -> Op:
    return OPS[name](**attributes)


def _restore_constant(array: Array) -> Value:
    return Builder().add_constant(array)


class _Pickler(pickle.Pickler):
    """Pickles nodes in execution order, so that none recurses into its operands."""

    def reducer_override(self, item: Any) -> Any:
        if isinstance(item, Symbol):
            return Symbol, (item.name, item.lower, item.upper, item.limit)
        if isinstance(item, Call):
            return intern_call, (item.function, item.arguments)
        if isinstance(item, DimExpr):
            return _restore_polynomial, (item.terms,)
        if isinstance(item, Op):
            return _restore_op, (item.name, vars(item))
        if isinstance(item, Graph):
            return Graph, (item.parameters, item.nodes, item.results, item.defines)
        if isinstance(item, Value) and item.is_constant:
            is_embedded = item.size <= MAX_FOLDED_ELEMENTS
            return (
                (_restore_constant, (evaluate_constant(item),))
                if is_embedded
                else (Value, (item.type, None, True))
            )
        return NotImplemented


def serialize_module(module: Module) -> bytes:
    file = io.BytesIO()
    _Pickler(file, pickle.HIGHEST_PROTOCOL).dump(module)
    return file.getvalue()
