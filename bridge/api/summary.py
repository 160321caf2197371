"""`bridge.describe`, and the tables of supported operators."""

import math
from collections import Counter
from typing import Any

from bridge.api.frontends import get_framework_frontend
from bridge.api.plugins import load_installed_plugins
from bridge.common.dims import DimExpr, get_upper_bound
from bridge.common.ir.graph import Module, Value
from bridge.common.ir.types import TensorType


def describe(module: Module) -> dict[str, Any]:
    """Return a module's inputs, outputs, bounds, parameter count and operations as JSON data."""
    counts = count_operations(module)
    weights = [weight for weight in module.weights if weight.shape]
    return {
        "framework": module.framework,
        "inputs": [_describe_value(name, value) for name, value in module.inputs.items()],
        "outputs": [_describe_value(name, value) for name, value in module.outputs.items()],
        "bounds": {s.name: int(s.upper) for s in module.graph.defines if s.upper < math.inf},
        "parameters": sum(weight.size for weight in weights),
        "weight_bytes": sum(weight.nbytes for weight in weights),
        "nodes": counts.total(),
        "ops": dict(sorted(counts.items(), key=lambda entry: (-entry[1], entry[0]))),
    }


def count_operations(module: Module) -> Counter[str]:
    """Count the nodes by operation, except those that constant folding removes on export."""
    nodes = module.graph.walk()
    return Counter(n.op.name for n in nodes if not (n.results and n.results[0].is_constant))


def _describe_value(name: str, value: Value) -> dict[str, Any]:
    entry: dict[str, Any] = {"name": name, "type": str(value.type), "dtype": value.dtype.name}
    if isinstance(value.type, TensorType):
        entry["shape"] = [str(dim) if isinstance(dim, DimExpr) else dim for dim in value.shape]
        bounds = map(get_upper_bound, value.shape)
        entry["largest_shape"] = [int(bound) if bound < math.inf else None for bound in bounds]
    return entry


def list_source_operators(framework: str) -> dict[str, Any]:
    """List a framework's supported operators, and its rejected ones with their hints."""
    load_installed_plugins()
    registry = get_framework_frontend(framework).load_registry()
    rejected_names = sorted(registry.unsupported_hints.keys() - registry.converters.keys())
    return {
        "supported": sorted(registry.converters),
        "refused": {name: registry.unsupported_hints[name] for name in rejected_names},
    }
