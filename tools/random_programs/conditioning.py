"""Detects values on which two correct float32 implementations could disagree.

Each statement is evaluated three times: once as it is, and twice with noise of opposite signs
added to every result that an implementation may round. The noise exceeds float32 rounding error,
so a value that barely moves can be compared, and a discrete one that does not change is exact.
"""

import zlib
from collections import ChainMap
from collections.abc import Mapping, Sequence

import numpy as np

from tools.random_programs import reference
from tools.random_programs.program import Region, Statement

TOLERANCE = 2e-4  # relative and absolute, for the comparison with the framework
NOISE_SIGNS = (0, 1, -1)
MAX_ELEMENT_COUNT = 4096

_NOISE_SCALE = 1e-6
_MAX_DEVIATION = TOLERANCE / 4
_MAX_MAGNITUDE = 256
_GRID = 64  # products of multiples of 1/64, and small sums of them, are exact in float32
_NOISE = np.random.RandomState(0).uniform(0.5, 1, 2 * MAX_ELEMENT_COUNT)
_NOISE *= np.random.RandomState(1).choice([-1, 1], _NOISE.size)

Environment = Mapping[str, np.ndarray]


class DiscardError(Exception):
    """The statements that are being generated are unsuitable and must be rolled back."""


def evaluate_statement(statement: Statement, environment: Environment, sign: int) -> np.ndarray:
    operands = [environment[name] for name in statement.operands]
    if statement.regions:
        return _evaluate_control_flow(statement, operands, environment, sign)
    result = np.asarray(reference.OPS[statement.op](*operands, **statement.attributes))
    if result.size > MAX_ELEMENT_COUNT:
        raise DiscardError
    if sign and result.dtype.kind == "f" and _can_round(statement, operands):
        # The error of a sum is relative to its terms, which may cancel.
        is_sum = statement.op in ("reduce", "cumsum", "matmul", "dense", "conv", "pool")
        magnitude = np.abs(result) + (np.abs(operands[0]).max(initial=0) if is_sum else 0.25)
        offset = zlib.crc32(statement.name.encode()) % MAX_ELEMENT_COUNT
        noise = _NOISE[offset : offset + result.size].reshape(result.shape)
        noise = np.where(np.isfinite(result), noise * magnitude, 0)
        return np.asarray(result + sign * _NOISE_SCALE * noise)
    return result


def is_well_conditioned(results: Sequence[np.ndarray]) -> bool:
    """`results` holds one evaluation for each of `NOISE_SIGNS`."""
    nominal, *perturbed = results
    if any(result.shape != nominal.shape for result in perturbed):
        return False
    if nominal.dtype.kind != "f":
        return all((result == nominal).all() for result in perturbed)
    limit = _MAX_DEVIATION * (1 + np.abs(nominal))
    is_finite = np.isfinite(nominal)
    return not any(
        (np.abs(result - nominal) > limit).any() or (np.isfinite(result) != is_finite).any()
        for result in perturbed
    )


def is_reusable(array: np.ndarray) -> bool:
    """Whether `array` may be an operand: NaN, infinities and large values are only outputs."""
    return bool((np.abs(array) <= _MAX_MAGNITUDE).all())


def _can_round(statement: Statement, operands: Sequence[np.ndarray]) -> bool:
    kind = statement.attributes.get("kind") or statement.attributes.get("method")
    if statement.op in reference.EXACT_OPS or kind in ("max", "min", "nearest"):
        return False
    if statement.op in reference.INEXACT_OPS or kind in ("mean", "prod"):
        return True
    return any((operand * _GRID % 1).any() for operand in operands)


def _evaluate_control_flow(
    statement: Statement, operands: Sequence[np.ndarray], environment: Environment, sign: int
) -> np.ndarray:
    def evaluate_region(region: Region, *arguments: np.ndarray) -> np.ndarray:
        scope = ChainMap(dict(zip(region.parameters, arguments)), environment)
        for inner in region.statements:
            scope[inner.name] = evaluate_statement(inner, scope, sign)
        if not is_reusable(scope[region.results[0]]):
            raise DiscardError
        return scope[region.results[0]]

    if statement.op == "if":
        return evaluate_region(statement.regions[0 if operands[0].item() else 1])
    (body,), (control, state) = statement.regions, operands
    if statement.op == "loop":
        for index in range(control.item()):
            state = evaluate_region(body, np.array([index], "int32"), state)
        return state
    states = [state]
    for row in control:
        states.append(evaluate_region(body, np.asarray(row), states[-1]))
    return np.stack(states)[1:] if statement.attributes["stacked"] else states[-1]
