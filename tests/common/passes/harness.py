"""Runs a graph before and after `optimize_module`, at two input shapes."""

from collections import Counter

import numpy as np

import bridge
from bridge.common import ops
from bridge.common.dims import Substitution
from bridge.common.ir.verifier import verify_module
from bridge.common.passes.optimize import optimize_module
from tests.helpers.arrays import assert_outputs_close
from tests.helpers.modules import build_module, sample_normal


def make_weight(*shape, seed=1, dtype="float32"):
    return ops.constant(sample_normal(*shape, seed=seed, dtype=dtype))


def list_runtime_ops(module):
    """List the op names of all nodes except constant expressions."""
    nodes = module.graph.walk()
    return [n.op.name for n in nodes if not (n.results and n.results[0].is_constant)]


def find_node(module, name):
    """Return the only node of the op `name`."""
    (node,) = [node for node in module.graph.walk() if node.op.name == name]
    return node


def sample_inputs(module, min_dim):
    """Sample inputs whose dynamic dimensions all differ, starting from `min_dim`."""
    dim_values = Substitution(
        {symbol: min_dim + i for i, symbol in enumerate(module.graph.defines)}
    )
    inputs = {}
    for seed, (name, value) in enumerate(module.inputs.items()):
        numbers = sample_normal(*map(dim_values, value.shape), seed=seed)
        numbers = {"b": numbers > 0, "i": np.abs(numbers * 2)}.get(value.dtype.kind, numbers * 2)
        inputs[name] = np.asarray(numbers).astype(value.dtype)
    return inputs


def optimize_and_compare(function, *, samples=(), bounds=None, rtol=1e-4, atol=1e-4, **inputs):
    """Build and optimize a module, assert that its outputs are unchanged, and return it."""
    before = build_module(function, bounds, **inputs)
    after = optimize_module(before, Counter())
    verify_module(after)
    for sample in samples or (sample_inputs(before, 2), sample_inputs(before, 5)):
        expected, actual = (bridge.compile(module, "numpy")(sample) for module in (before, after))
        assert_outputs_close(actual, expected, rtol=rtol, atol=atol)
    return after


def assert_not_rewritten(function, **inputs):
    module = build_module(function, **inputs)
    assert list_runtime_ops(optimize_module(module)) == list_runtime_ops(module)
