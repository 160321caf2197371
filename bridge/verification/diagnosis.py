"""Localizes a mismatch to the first source node that differs, and to a pipeline stage."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from bridge.api.compiler import compile
from bridge.common.errors import BridgeError, InternalError, SourceLocation
from bridge.common.ir import dtypes
from bridge.common.ir.graph import Graph, Module
from bridge.common.ir.interpreter import collect_ancestors
from bridge.common.passes.optimize import optimize_module
from bridge.common.passes.rebuilder import Rebuilder
from bridge.verification.comparison import Tolerance, compare_output
from bridge.verification.oracle_client import Arrays, Oracle

type Evaluator = Callable[[Module], Arrays]


class Diagnosis(NamedTuple):
    stage: str  # "import", "rewrite", "back end", "converted file" or "framework"
    node: SourceLocation | None


def diagnose_mismatch(
    oracle: Oracle,
    traced_module: Module,
    feed: Arrays,
    output_name: str,
    tolerance: Tolerance,
    stages: dict[str, Evaluator],
) -> Diagnosis | None:
    """Find the first of `stages` that computes `output_name` wrongly, or return None.

    `traced_module` is unoptimized and outputs every source tensor.
    """
    model_outputs = oracle.module.output_names
    intermediates = [name for name in traced_module.output_names if name not in model_outputs]
    response = oracle.run([feed], intermediates)
    if isinstance(response.runs[0], str):  # the intermediate tensors cannot be fetched
        response = oracle.run([feed])
    (expected_outputs,) = response.runs
    assert not isinstance(expected_outputs, str)

    def is_mismatch(evaluate: Evaluator, name: str) -> bool:
        try:
            actual = evaluate(_extract_subgraph(traced_module, name))[name]
        except InternalError:
            raise
        except BridgeError:
            return name == output_name
        expected = expected_outputs[name]
        rtol, atol = tolerance.resolve(expected.dtype)
        if name != output_name and dtypes.is_float(expected.dtype):
            # Scale atol, since an element near 0 carries the rounding error of the large ones.
            atol *= max(float(np.max(np.abs(expected[np.isfinite(expected)]), initial=0)), 1)
        return bool(compare_output(0, name, actual, expected, Tolerance(rtol, atol)).fault)

    for stage, evaluate in stages.items():
        if is_mismatch(evaluate, output_name):
            candidates = _filter_ancestors(traced_module, output_name, list(response.nodes))
            name = _find_first_mismatch(traced_module, candidates, partial(is_mismatch, evaluate))
            if name:
                return Diagnosis(stage, response.nodes[name])
            producer = traced_module.outputs[output_name].node
            return Diagnosis(stage, producer.source if producer else None)
    return None


def build_stages(feed: Arrays, backend: str, device: str, optimize: bool) -> dict[str, Evaluator]:
    """Return an evaluator for each stage. Each adds one step to the previous one."""

    def apply_rewrites(module: Module) -> Module:
        return optimize_module(module) if optimize else module

    return {
        "import": lambda module: compile(module)(feed),
        "rewrite": lambda module: compile(apply_rewrites(module))(feed),
        "back end": lambda module: compile(apply_rewrites(module), backend, device=device)(feed),
    }


def _extract_subgraph(module: Module, output_name: str) -> Module:
    """Prune `module` to one output, without the assertions on tensor data."""
    graph = module.graph
    nodes = [node for node in graph.nodes if node.results or not node.operands]
    subgraph = Graph(graph.parameters, nodes, [module.outputs[output_name]], graph.defines)
    return Rebuilder().rebuild_module(module._replace(graph=subgraph, output_names=(output_name,)))


def _filter_ancestors(module: Module, name: str, candidates: Sequence[str]) -> list[str]:
    """Return the `candidates` that the output `name` aliases or depends on, in order."""
    outputs = module.outputs
    ancestors = set(collect_ancestors([outputs[name]]))
    return [
        candidate
        for candidate in candidates
        if outputs[candidate].node in ancestors or outputs[candidate] is outputs[name]
    ]


def _find_first_mismatch(
    module: Module, candidates: list[str], is_mismatch: Callable[[str], bool]
) -> str | None:
    """Bisect `candidates`. Each runs alone, since an extra output would prevent a fusion."""
    first_mismatch = None
    while candidates:
        middle = len(candidates) // 2
        ancestors = _filter_ancestors(module, candidates[middle], candidates[:middle])
        if is_mismatch(candidates[middle]):
            first_mismatch, candidates = candidates[middle], ancestors
        else:
            excluded = {candidates[middle], *ancestors}
            candidates = [name for name in candidates if name not in excluded]
    return first_mismatch
