"""Helpers for tests that build IR by hand."""

import numpy as np

import bridge
from bridge.common.frontend.module_builder import ModuleBuilder
from bridge.common.ir import dtypes
from bridge.common.ir.graph import Value
from bridge.common.ir.verifier import verify_module
from bridge.common.options import LoadOptions


def build_module(function, bounds=None, **inputs):
    """Build a module from `function(*inputs)`; each input is given as `x="float32[batch, 3]"`."""
    with ModuleBuilder("test", LoadOptions(bounds=bounds or {})) as builder:
        values = []
        for name, type_string in inputs.items():
            dtype, _, shape = type_string.rstrip("]").partition("[")
            dims = [int(s) if s.isdecimal() else s for s in shape.replace(",", " ").split()]
            values.append(builder.add_input(name, dtypes.parse_dtype(dtype), dims))
        results = function(*values)
        results = [results] if isinstance(results, Value) else results
        module = builder.finish_module({f"out{i}": value for i, value in enumerate(results)}, ())
    verify_module(module)
    return module


def run_module(module, backend="numpy", **inputs):
    """Return the list of outputs, or the output itself if there is only one."""
    results = list(bridge.compile(module, backend)(inputs).values())
    return results[0] if len(results) == 1 else results


def list_op_names(module):
    """List the op names of `module`, except constants."""
    return [node.op.name for node in module.graph.walk() if node.op.name != "constant"]


def sample_normal(*shape, dtype="float32", seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)
