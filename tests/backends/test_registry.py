import subprocess
import sys

import pytest

from bridge.backends import registry
from bridge.backends.op_table import OpTable
from bridge.common import ops
from bridge.common.errors import BridgeError


@pytest.mark.parametrize("name", registry.BACKEND_NAMES)
def test_get_backend_returns_the_named_backend(name):
    assert registry.get_backend(name).name == name


@pytest.mark.parametrize("name", registry.FILE_SUFFIXES)
def test_get_file_format_returns_the_named_format(name):
    assert registry.get_file_format(name).name == name


@pytest.mark.parametrize("get_entry", [registry.get_backend, registry.get_file_format])
def test_unknown_name_is_rejected(get_entry):
    with pytest.raises(BridgeError, match="tensorrt"):
        get_entry("tensorrt")


def test_importing_the_registry_does_not_load_numpy():
    code = "import sys, bridge.backends.registry; assert 'numpy' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("reference", [ops.gelu, ops.Reshape])
def test_duplicate_registration_raises(reference):
    table = OpTable({reference: "first"})
    with pytest.raises(ValueError, match="registered twice"):
        table.add(reference, "second")
