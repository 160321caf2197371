"""Convert TensorFlow, MXNet and ONNX models to ONNX, StableHLO and TVM, without the frameworks."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from bridge.common.errors import BridgeError as BridgeError

if TYPE_CHECKING:
    from bridge.api.compiler import compile as compile
    from bridge.api.loader import load as load
    from bridge.api.plugins import converts as converts
    from bridge.api.plugins import load_plugin as load_plugin
    from bridge.api.relax import to_relax as to_relax
    from bridge.api.summary import describe as describe
    from bridge.api.writer import save as save
    from bridge.common import ops as ops
    from bridge.common.ir.composite import composite as composite
    from bridge.common.ir.graph import Module as Module
    from bridge.common.ir.graph import Value as Value
    from bridge.common.passes import patterns as patterns
    from bridge.common.passes.rewriter import Miss as Miss
    from bridge.common.passes.rewriter import rewrite as rewrite
    from bridge.verification.driver import verify as verify

__version__ = "0.1.0"

# Each name is imported on first use, so that `import bridge` and `--help` do not import NumPy.
_EXPORTS = {
    "Miss": "bridge.common.passes.rewriter:Miss",
    "Module": "bridge.common.ir.graph:Module",
    "Value": "bridge.common.ir.graph:Value",
    "compile": "bridge.api.compiler:compile",
    "composite": "bridge.common.ops:composite",  # the built-in ops must claim their names first
    "converts": "bridge.api.plugins:converts",
    "describe": "bridge.api.summary:describe",
    "load": "bridge.api.loader:load",
    "load_plugin": "bridge.api.plugins:load_plugin",
    "ops": "bridge.common.ops",
    "patterns": "bridge.common.passes.patterns",
    "rewrite": "bridge.common.passes.rewriter:rewrite",
    "save": "bridge.api.writer:save",
    "to_relax": "bridge.api.relax:to_relax",
    "verify": "bridge.verification.driver:verify",
}
__all__ = ["BridgeError", *_EXPORTS]


def __getattr__(name: str) -> Any:
    if name not in _EXPORTS:
        raise AttributeError(f"module 'bridge' has no attribute {name!r}")
    module_name, _, attribute = _EXPORTS[name].partition(":")
    module = import_module(module_name)
    return getattr(module, attribute) if attribute else module


def __dir__() -> list[str]:
    return __all__
