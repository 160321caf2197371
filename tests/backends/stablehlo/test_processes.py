"""The back ends in a forked child, and with paths that a shell would split."""

import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from bridge.backends.stablehlo.runtime import iree
from tests.helpers.arrays import assert_outputs_close
from tests.helpers.modules import build_module, run_module, sample_normal

FORK_SCRIPT = """
import os, signal, sys
import bridge
from bridge.common import ops
from tests.helpers.modules import build_module, sample_normal

module = build_module(lambda x: ops.mul(x, 2), x="float32[n]")
compiled = bridge.compile(module, sys.argv[1])

def check_result(run, length):
    assert (run({"x": sample_normal(length)})["out0"] == sample_normal(length) * 2).all()

check_result(compiled, 100_000)
if os.fork() == 0:
    signal.alarm(60)
    for create_run in (lambda: compiled, lambda: bridge.compile(module, sys.argv[1])):
        try:
            check_result(create_run(), 100_000)
            print("result")
        except bridge.BridgeError as error:
            print("rejected" if "spawn" in str(error) else error)
    sys.exit()
print("status", os.wait()[1])
check_result(compiled, 3)
"""


@pytest.mark.parametrize(("backend", "outcome"), [("iree", "result"), ("xla", "rejected")])
def test_a_forked_child_runs_or_raises_and_the_parent_continues(backend, outcome):
    command = [sys.executable, "-c", FORK_SCRIPT, backend]
    root = Path(__file__).parents[3]
    output = subprocess.check_output(command, cwd=root, text=True, timeout=180)
    assert output.split() == [outcome, outcome, "status", "0"]


def test_iree_compiles_with_spaces_in_tmpdir_and_in_its_linker_path(tmp_path, monkeypatch):
    directory = tmp_path / "a b"
    directory.mkdir()
    for name in ("iree-compile", "iree-lld"):
        (directory / name).symlink_to(iree.find_tool(name))
    monkeypatch.setattr(iree, "find_tool", lambda name: directory / name)
    monkeypatch.setenv("TMPDIR", str(directory))
    monkeypatch.setattr(tempfile, "tempdir", None)
    module = build_module(lambda x: -x, x="float32[2]")
    assert_outputs_close(
        run_module(module, "iree", x=sample_normal(2)), -sample_normal(2), rtol=0, atol=0
    )
    assert len(list(directory.iterdir())) == 2
