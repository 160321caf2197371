"""Input axes that share a `dim_param`, which ONNX Runtime does not require to be equal.

Each such axis starts with its own symbol. This module names those symbols, and decides from the
graph's dimension checks which of them to unify.
"""

import itertools
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from bridge.common import dims
from bridge.common.dims import Call, Dim, DimExpr, Symbol, collect_symbols
from bridge.common.ir.builtin_ops import AssertSize
from bridge.common.options import LoadOptions
from bridge.onnx.reader.types import DeclaredType

type SymbolPair = tuple[Symbol, Symbol]


class InputDims(NamedTuple):
    """Input types in which no two axes share a `dim_param`."""

    types: dict[str, DeclaredType]
    # The `dim_param` of each symbol name that shares it with another, in order of declaration.
    dim_params: dict[str, str]


def rename_repeated_dims(types: Mapping[str, DeclaredType], options: LoadOptions) -> InputDims:
    """Give each repetition of a `dim_param` a numeric suffix. Names from `shapes=` are kept."""
    user_names = [dim for shape in options.shapes.values() for dim in shape if isinstance(dim, str)]
    used_names = {*user_names, *(dim for type in types.values() for dim in type.shape or ())}
    symbol_names = {name: [name] for name in user_names}
    renamed_types = dict(types)
    for input_name, type in types.items():
        if not type.shape or type.is_sequence or type.is_optional:
            continue
        if input_name in options.constants:
            continue
        shape, user_shape = list(type.shape), options.shapes.get(input_name, ())
        for axis, (dim, user_dim) in enumerate(itertools.zip_longest(type.shape, user_shape)):
            if not isinstance(dim, str) or user_dim is not None:
                continue
            earlier_names, name = symbol_names.setdefault(dim, []), dim
            if earlier_names:
                candidates = (f"{dim}_{n}" for n in itertools.count(len(earlier_names)))
                name = next(candidate for candidate in candidates if candidate not in used_names)
            earlier_names.append(name)
            used_names.add(name)
            shape[axis] = name
        renamed_types[input_name] = type._replace(shape=shape)
    dim_params = {
        name: dim_param
        for dim_param, names in symbol_names.items()
        if len(names) > 1
        for name in names
    }
    return InputDims(renamed_types, dim_params)


def propagate_bounds(bounds: Mapping[str, int], dim_params: Mapping[str, str]) -> dict[str, int]:
    """Apply the bound of a `dim_param` to each of its symbols."""
    inherited_bounds = {
        name: min(bounds[dim_param], bounds.get(name, bounds[dim_param]))
        for name, dim_param in dim_params.items()
        if dim_param in bounds
    }
    return {**bounds, **inherited_bounds}


def find_unifiable_pairs(check: AssertSize, dim_params: Mapping[Symbol, str]) -> list[SymbolPair]:
    """Find symbols of one `dim_param` that `check` equates, or broadcasts against each other."""
    left, right = check.left, check.right
    if check.relation == "==":
        # The check must imply the equality, which `a // 2 == b // 2` does not.
        return [
            (first, second)
            for first, second in _pair_symbols(left - right, 0, dim_params)
            if dims.divide_exactly(left - right, first - second) is not None
        ]
    if check.relation != "broadcasts to":
        return []
    is_broadcast = isinstance(right, Call) and right.function == "bcast"
    operands = right.arguments if isinstance(right, Call) and is_broadcast else (right,)
    return [pair for other in operands for pair in _find_broadcast_pairs(left, other, dim_params)]


def _pair_symbols(left: Dim, right: Dim, dim_params: Mapping[Symbol, str]) -> list[SymbolPair]:
    """List the `dim_param`s that have exactly two symbols in the dimensions, as those symbols."""
    groups: dict[str, list[Symbol]] = {}
    for symbol in sorted(collect_symbols((left, right)), key=lambda symbol: symbol.order):
        if symbol in dim_params:
            groups.setdefault(dim_params[symbol], []).append(symbol)
    return [(group[0], group[1]) for group in groups.values() if len(group) == 2]


def _find_broadcast_pairs(
    left: Dim, right: Dim, dim_params: Mapping[Symbol, str]
) -> list[SymbolPair]:
    """Find the pairs whose unification makes two dimensions equal."""
    pairs = _pair_symbols(left, right, dim_params)
    if not pairs:
        return []
    # A graph that crops or pads one axis to the length of the other expects them to differ.
    for extremum in _walk_extrema(left, right):
        if any(extremum.symbols.issuperset(pair) for pair in pairs):
            return []
    # Sample values also match forms that do not simplify, such as `b * s // b` and `min(s, 512)`.
    symbols = sorted(collect_symbols((left, right)), key=lambda symbol: symbol.order)
    samples = {symbol: 32 + 7 * index for index, symbol in enumerate(symbols)}
    evaluate = dims.Substitution(samples | {second: samples[first] for first, second in pairs})
    return pairs if evaluate(left) == evaluate(right) else []


def _walk_extrema(*dims: Dim) -> Iterator[Call]:
    """Yield each `min` and `max` in the dimensions."""
    pending, visited = list(dims), set()
    while pending:
        dim = pending.pop()
        if not isinstance(dim, DimExpr) or dim in visited:
            continue
        visited.add(dim)
        if not isinstance(dim, Call):
            pending += [atom for monomial, _ in dim.terms for atom in monomial]
        elif dim.function in ("min", "max"):
            yield dim
        else:
            pending += dim.arguments
