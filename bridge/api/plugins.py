"""Plugins: user-defined converters, composites and rewrites."""

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from bridge.api.frontends import get_framework_frontend
from bridge.common.errors import PluginError

ENTRY_POINT_GROUP = "model_bridge.plugins"


def converts[F: Callable[..., Any]](framework: str, *names: str, **traits: Any) -> Callable[[F], F]:
    """Register a function as the converter of a source operator.

    Args:
        framework: "tensorflow", "mxnet" or "onnx".
        names: The operator and its aliases. Outside the default ONNX domain, write "domain.Op".
        traits: `since=N` limits it to ONNX opset N and later; `outputs=` names several results.
    """
    return get_framework_frontend(framework).load_registry().converts(*names, **traits)


def load_plugin(path: str | os.PathLike[str]) -> None:
    """Run a plugin file, once. It is code, so load only plugins that you trust."""
    load_installed_plugins()  # first, so that the converters of `path` take precedence
    _load_plugin_file(Path(path).resolve())


@cache
def _load_plugin_file(path: Path) -> None:
    from importlib.machinery import SourceFileLoader
    from importlib.util import module_from_spec, spec_from_loader

    loader = SourceFileLoader(f"bridge_plugin_{len(sys.modules)}", str(path))
    spec = spec_from_loader(loader.name, loader)
    assert spec is not None
    sys.modules[loader.name] = module_from_spec(spec)
    _run_loader(str(path), lambda: loader.exec_module(sys.modules[loader.name]))


@cache
def load_installed_plugins() -> None:
    if _has_installed_plugins():
        from importlib.metadata import entry_points

        for entry in entry_points(group=ENTRY_POINT_GROUP):
            _run_loader(entry.name, entry.load)


def _has_installed_plugins() -> bool:
    """A fast check, since importing `importlib.metadata` takes longer than a small conversion."""
    group = ENTRY_POINT_GROUP.encode()
    for directory in (entry or "." for entry in sys.path):
        for name in os.listdir(directory) if os.access(f"{directory}/", os.R_OK) else ():
            if name.endswith((".dist-info", ".egg-info")):
                path = os.path.join(directory, name, "entry_points.txt")
                with suppress(OSError), open(path, "rb", buffering=0) as file:
                    if group in file.read():
                        return True
    return False


def _run_loader(name: str, load: Callable[[], object]) -> None:
    try:
        load()
    except PluginError:
        raise
    except Exception as error:
        raise PluginError(
            f"the plugin {name} failed to load ({type(error).__name__}: {error}). "
            "Correct it, or remove it."
        ) from error
