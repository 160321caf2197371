"""The registry of frontends."""

from importlib import import_module
from typing import TYPE_CHECKING

from bridge.common.errors import make_unknown_name_error

if TYPE_CHECKING:
    from bridge.common.frontend.protocol import FrameworkFrontend, Frontend

# Each module defines `FRONTEND`. When two frontends match a path, the first one wins.
_FRAMEWORK_MODULES = {
    "tensorflow": "bridge.tf.frontend",
    "mxnet": "bridge.mxnet.frontend",
    "onnx": "bridge.onnx.frontend",
}
FRAMEWORK_NAMES = tuple(_FRAMEWORK_MODULES)


def get_framework_frontend(name: str) -> FrameworkFrontend:
    if name not in _FRAMEWORK_MODULES:
        raise make_unknown_name_error("framework", str(name), FRAMEWORK_NAMES)
    frontend: FrameworkFrontend = import_module(_FRAMEWORK_MODULES[name]).FRONTEND
    return frontend


def list_frontends() -> list[Frontend]:
    """Return every frontend, in detection order."""
    from bridge.api.archive_frontend import FRONTEND

    return [*map(get_framework_frontend, FRAMEWORK_NAMES), FRONTEND]


def describe_model_formats() -> str:
    *others, last = (frontend.description for frontend in list_frontends())
    return f"{', '.join(others)} or {last}"
