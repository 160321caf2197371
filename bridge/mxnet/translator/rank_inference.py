"""Infers the input ranks, which the files omit, as the one assignment that every node accepts."""

import shlex
from collections.abc import Mapping, Sequence
from itertools import islice

from bridge.common import limits
from bridge.common.errors import (
    BridgeError,
    InternalError,
    NotConstantError,
    RankError,
    ShapeError,
    UndecidedError,
    escape_text,
    format_names,
)
from bridge.common.frontend.module_builder import DeclaredShape
from bridge.mxnet.graph.nodes import SourceGraph
from bridge.mxnet.graph.variables import Input
from bridge.mxnet.ops.validation import OperandRankError
from bridge.mxnet.reader.symbol import Entry
from bridge.mxnet.shape_semantics import has_numpy_semantics
from bridge.mxnet.translator.dim_inference import SourceModel, TrialTranslation

_RANKS = (2, 3, 4, 1, 5, 6, 7)  # in order of preference for the suggested shape
_BUDGET_PASSES, _BUDGET_EXTRA_NODES = 12, 20_000  # how many nodes the search may translate
_MAX_SOLUTIONS = 16
_BROADCAST_PREFIXES = (
    "broadcast_",
    "_npi_add",
    "_npi_subtract",
    "_npi_multiply",
    "_npi_true_divide",
)


def translate_model(model: SourceModel) -> TrialTranslation:
    """Return a successful translation, with input dimensions static only where they must be.

    A `__shape__` is usually the training shape, and MXNet runs any other compatible one. So try
    all of its dimensions dynamic, then only the first, then none.
    """
    specified = {*model.options.shapes, *model.options.constants}
    inputs = {name: input for name, input in model.inputs.items() if name not in specified}
    if any(input.shape and not input.is_exact for input in inputs.values()):
        for dynamic_count in (limits.MAX_RANK, 1):
            try:
                trial = _infer_shapes(model, inputs, dynamic_count)
            except InternalError:
                raise
            except BridgeError:
                continue
            if dynamic_count == 1 or not trial.has_equality_checks():
                return trial
    return _infer_shapes(model, inputs, 0)


def _infer_shapes(
    model: SourceModel, inputs: Mapping[str, Input], dynamic_count: int
) -> TrialTranslation:
    """Translate with the first `dynamic_count` dimensions of each `__shape__` made dynamic."""
    shapes = {
        name: [
            dim if input.is_exact or axis >= dynamic_count else None
            for axis, dim in enumerate(input.shape)
        ]
        for name, input in inputs.items()
        if input.shape is not None
    }
    if len(shapes) < len(inputs):
        return _search_ranks(model, shapes, [name for name in inputs if name not in shapes])
    trial = TrialTranslation(model, shapes)
    if trial.error:
        raise trial.error
    return trial


def _search_ranks(
    model: SourceModel, shapes: Mapping[str, DeclaredShape], names: Sequence[str]
) -> TrialTranslation:
    """Enumerate ranks for `names`, backjumping to the last input that each error depends on."""
    min_ranks = _compute_min_ranks(model)
    ranks = (*_RANKS, 0) if has_numpy_semantics() else _RANKS
    candidates = [
        [rank for rank in ranks if rank >= min_ranks.get(name, 0)] or [min_ranks[name]]
        for name in names
    ]
    dependencies = _InputDependencies(model.graph, [model.inputs[name] for name in names])
    budget = _BUDGET_PASSES * model.graph.node_count + _BUDGET_EXTRA_NODES
    cursor = [0] * len(names)  # an index into each input's candidates; empty once exhausted
    solutions: list[TrialTranslation] = []
    best_failure: TrialTranslation | None = None
    while cursor and budget > 0 and not _has_enough_solutions(solutions):
        cursor += [0] * (len(names) - len(cursor))
        trial_shapes = {
            name: [None] * choices[index] for name, choices, index in zip(names, candidates, cursor)
        }
        trial = TrialTranslation(model, {**shapes, **trial_shapes})
        budget -= trial.cost
        if trial.error:
            del cursor[dependencies.find_backjump_target(trial) + 1 :]
        if not trial.error or isinstance(trial.error, UndecidedError | NotConstantError):
            solutions.append(trial)
        elif not best_failure or _score_failure(trial) > _score_failure(best_failure):
            best_failure = trial
        while cursor and cursor[-1] + 1 == len(candidates[len(cursor) - 1]):
            cursor.pop()
        if cursor:
            cursor[-1] += 1
    if cursor and not solutions:  # out of budget; equal ranks may still give a useful suggestion
        uniform_trials = (
            TrialTranslation(model, {**shapes, **{name: [None] * rank for name in names}})
            for rank in _RANKS[:3]
        )
        solutions += islice((trial for trial in uniform_trials if not trial.error), 1)
    best = min(solutions, key=_compute_penalty, default=best_failure)
    assert best is not None
    if cursor or len(solutions) > 1 or (best.error and solutions):
        raise _make_ambiguous_rank_error(best, names)
    if best.error:
        raise best.error
    return best


def _compute_penalty(solution: TrialTranslation) -> tuple[bool, int]:
    """A wrong rank often succeeds only with dimensions of 1, which makes a poor suggestion."""
    return bool(solution.error), sum(shape.count(1) for shape in solution.shapes.values())


def _has_enough_solutions(solutions: Sequence[TrialTranslation]) -> bool:
    """Two solutions prove the ranks ambiguous; more serve only to improve the suggestion."""
    return len(solutions) > 1 and (
        len(solutions) >= _MAX_SOLUTIONS or (False, 0) in map(_compute_penalty, solutions)
    )


def _score_failure(trial: TrialTranslation) -> tuple[int, bool]:
    """Report the trial that translated the most nodes; on a tie, one without a `RankError`."""
    return trial.translator.node_count, not isinstance(trial.error, RankError)


def _compute_min_ranks(model: SourceModel) -> dict[str, int]:
    """Give an input that is only broadcast against weights, such as a mean image, their rank.

    This loses no generality: a lower rank is equivalent to leading dimensions of 1.
    """
    names = {entry: name for name, input in model.inputs.items() for entry in input.entries}
    min_ranks = dict.fromkeys((names[entry] for entry in model.graph.outputs if entry in names), 0)
    for node in model.graph.nodes:
        for entry in node.inputs:
            if entry in names:
                is_broadcast = node.source.op.startswith(_BROADCAST_PREFIXES)
                weight = next(filter(None, map(model.weights.get, node.inputs[:2])), None)
                rank = len(weight.shape) if weight and is_broadcast else 0
                min_ranks[names[entry]] = min(rank, min_ranks.get(names[entry], rank))
    return min_ranks


class _InputDependencies:
    """For each tensor, the index of the last of `inputs` that it depends on, or -1."""

    def __init__(self, graph: SourceGraph, inputs: Sequence[Input]) -> None:
        self.by_entry = {entry: i for i, input in enumerate(inputs) for entry in input.entries}
        self.by_node: dict[int, int] = {}
        for node in graph.nodes:
            self.by_node[node.index] = self._find_last_input(node.inputs)

    def find_backjump_target(self, trial: TrialTranslation) -> int:
        node, error = trial.translator.current_node, trial.error
        entries = node.inputs if node else ()
        if isinstance(error, OperandRankError) and node and not node.subgraphs:
            entries = [e for e in entries if trial.values.get(e) is error.value] or entries
        return self._find_last_input(entries)

    def _find_last_input(self, entries: Sequence[Entry]) -> int:
        return max((self.by_entry.get(e, self.by_node.get(e[0], -1)) for e in entries), default=-1)


def _make_ambiguous_rank_error(trial: TrialTranslation, names: Sequence[str]) -> BridgeError:
    shapes = {name: [dim or "size" for dim in trial.shapes[name]] for name in names}
    flags = " ".join(
        f"--shape {shlex.quote(escape_text(name + '=' + ','.join(map(str, shape))))}"
        for name, shape in shapes.items()
    )
    if isinstance(error := trial.error, UndecidedError | NotConstantError):
        message = f"{error.args[0]} The input shapes inferred so far are {flags}."
        return ShapeError(message).add_source(error.source)
    hint = "Specify it in the form of" if error else "If these are right, add"
    return ShapeError(
        f"the files do not give the shape of input {format_names(names)}, and the operators do not "
        f"determine the rank. {hint} {flags} (in Python, shapes={shapes}). "
        "A name denotes a dynamic dimension."
    )
