"""The modules that the fork server imports once, so that each worker starts in milliseconds."""

import gc

from bridge.api import (  # noqa: F401
    conversion,
    frontends,
    summary,
    workers,
)
from bridge.backends.registry import get_file_format
from bridge.common.passes import optimize  # noqa: F401

for _framework in frontends.FRAMEWORK_NAMES:
    frontends.get_framework_frontend(_framework).load_registry()
frontends.list_frontends()
for _target in ("onnx", "stablehlo", "bridge"):
    get_file_format(_target)
gc.freeze()
