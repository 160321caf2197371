"""Replacing files: permissions, symlinks, and termination in the middle of a write."""

import os
import signal
import stat
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import onnxruntime
import pytest

import bridge
from bridge.backends.onnx import storage
from bridge.common import ops
from bridge.common.io.atomic_output import AtomicOutput
from tests.helpers.arrays import assert_outputs_close
from tests.helpers.model_files import write_onnx
from tests.helpers.modules import build_module, sample_normal

WEIGHT = sample_normal(100_000)
# A plugin that pauses every write after its temporary file has been created.
PAUSE_PLUGIN = """
    import os, time
    from bridge.common.io.atomic_output import AtomicOutput

    commit = AtomicOutput._commit

    def pause_and_commit(output):
        os.write(1, b"paused\\n")
        deadline = time.monotonic() + 60
        while not os.path.exists("resume") and time.monotonic() < deadline:
            time.sleep(0.01)
        commit(output)

    AtomicOutput._commit = pause_and_commit
"""
SAVE = "bridge.save(bridge.load('a.onnx'), 'out/a.onnx')"
COMMANDS = {
    "api": ["-c", f"import bridge, pause; {SAVE}"],
    "convert": ["-m", "bridge", "--plugin", "pause.py", "convert", "a.onnx", "-o", "out/a.onnx"],
    "batch": ["-m", "bridge", "--plugin", "pause.py", "convert", "a.onnx", "a.onnx", "-o", "out"],
    "run": ["-m", "bridge", "--plugin=pause.py", "run", "a.onnx", "--inputs=x.npy", "-o=out/y.npz"],
}


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "out").mkdir()
    (tmp_path / "pause.py").write_text(textwrap.dedent(PAUSE_PLUGIN))
    write_onnx(tmp_path / "a.onnx", "(float[2] x) => (float[2] y)", "y = Relu(x)")
    np.save(tmp_path / "x.npy", sample_normal(2))


@pytest.fixture
def large_module(monkeypatch):
    """A module whose ONNX file has an external data file."""
    monkeypatch.setattr(storage, "ONE_FILE_BYTES", 10_000)
    return build_module(lambda x: x * ops.constant(WEIGHT), x="float32[]")


def get_mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def assert_returns_weight(path):
    (actual,) = onnxruntime.InferenceSession(path).run(None, {"x": np.ones((), "float32")})
    assert_outputs_close(actual, WEIGHT, rtol=0, atol=0)


@contextmanager
def start_paused_write(arguments):
    command = [sys.executable, *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True) as process:
        try:
            assert process.stdout.readline() == b"paused\n"
            yield process
            process.communicate(timeout=30)  # until every process that shares the pipe has ended
        finally:
            process.kill()


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o444, 0o775])
def test_replaced_file_keeps_its_mode(tmp_path, mode):
    (path := tmp_path / "model").touch()
    path.chmod(mode)
    with AtomicOutput() as output:
        (temporary := output.stage(path)).write_text("new")
        assert get_mode(temporary) == 0o600
    assert (path.read_text(), get_mode(path)) == ("new", mode)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root may change the owner")
def test_replaced_file_keeps_its_owner_and_group(tmp_path):
    (path := tmp_path / "model.onnx").touch()
    os.chown(path, 1234, 5678)
    bridge.save(bridge.load("a.onnx"), path)
    assert (path.stat().st_uid, path.stat().st_gid) == (1234, 5678)


def test_new_external_data_file_takes_the_mode_of_the_replaced_model(tmp_path, large_module):
    (path := tmp_path / "model.onnx").touch(0o600)
    assert [get_mode(file) for file in bridge.save(large_module, path).files] == [0o600, 0o600]
    new_file = bridge.save(large_module, tmp_path / "new.onnx").files[0]
    assert get_mode(new_file) == get_mode(tmp_path / "pause.py")


@pytest.mark.parametrize("target_name", ["out/latest.onnx", "out/v1", "v1.onnx"])
def test_model_opens_through_its_symlink_and_directly(tmp_path, large_module, target_name):
    (link := tmp_path / "latest.onnx").symlink_to(target_name)
    for _ in range(2):  # the link dangles at first
        files = bridge.save(large_module, link).files
        assert files == [link, tmp_path / f"{target_name}.data"]
        assert os.readlink(link) == target_name
        assert_returns_weight(link)
        assert_returns_weight(tmp_path / target_name)


def test_data_file_symlink_does_not_replace_another_models_data(tmp_path, large_module):
    bridge.save(large_module, "v1.onnx")
    (tmp_path / "latest.onnx").symlink_to("out/v1.onnx")
    with pytest.raises(bridge.BridgeError, match="may belong to another model"):
        bridge.save(large_module, "latest.onnx")
    assert os.listdir("out") == []
    assert_returns_weight("v1.onnx")


@pytest.mark.parametrize(
    ("target", "message"), [("a.onnx", "source model"), ("link.onnx", "symbolic links")]
)
def test_symlink_to_the_source_or_to_itself_is_rejected(tmp_path, target, message):
    (tmp_path / "link.onnx").symlink_to(target)
    with pytest.raises(bridge.BridgeError, match=f"link.onnx.*{message}"):
        bridge.save(bridge.load("a.onnx"), "link.onnx")


@pytest.mark.parametrize("suffix", [".onnx", ".bridge"])
def test_save_works_in_another_thread(tmp_path, large_module, suffix):
    (path := tmp_path / f"out/model{suffix}").touch(0o640)
    with ThreadPoolExecutor() as pool:
        files = pool.submit(bridge.save, large_module, path).result()[0]
    assert sorted((tmp_path / "out").iterdir()) == files
    assert get_mode(path) == 0o640
    assert_outputs_close(
        bridge.compile(bridge.load(path))({"x": 1})["out0"], WEIGHT, rtol=0, atol=0
    )


@pytest.mark.parametrize(
    ("command", "signal_number", "send_signal"),
    [
        *((command, signal.SIGHUP, os.killpg) for command in COMMANDS),
        ("api", signal.SIGTERM, os.kill),
        ("batch", signal.SIGTERM, os.kill),
    ],
)
def test_termination_leaves_no_partial_file(command, signal_number, send_signal):
    with start_paused_write(COMMANDS[command]) as process:
        assert any(name.endswith(".partial") for name in os.listdir("out"))
        send_signal(process.pid, signal_number)
    assert process.returncode == (-signal_number if command == "api" else 128 + signal_number)
    assert os.listdir("out") == []


@pytest.mark.skipif(not hasattr(os, "O_TMPFILE"), reason="needs O_TMPFILE")
def test_termination_during_a_save_in_another_thread_leaves_no_partial_file():
    script = f"import bridge, pause, threading; threading.Thread(target=lambda: {SAVE}).start()"
    with start_paused_write(["-c", script]) as process:
        process.send_signal(signal.SIGHUP)
    assert os.listdir("out") == []


@pytest.mark.parametrize("handler", ["signal.SIG_IGN", "lambda *_: None"])
@pytest.mark.parametrize("statement", [SAVE, "sys.exit(bridge.cli.main())"], ids=["api", "cli"])
def test_signal_disposition_of_the_host_is_preserved(tmp_path, handler, statement):
    script = f"import bridge.cli, pause, signal, sys; signal.signal(signal.SIGHUP, {handler})"
    arguments = ["-c", f"{script}; {statement}", "convert", "a.onnx", "-o", "out/a.onnx"]
    with start_paused_write(arguments) as process:
        process.send_signal(signal.SIGHUP)
        (tmp_path / "resume").touch()
    assert (process.returncode, os.listdir("out")) == (0, ["a.onnx"])


def test_signal_handlers_are_restored_after_a_save():
    expected = [signal.getsignal(number) for number in signal.valid_signals()]
    bridge.save(bridge.load("a.onnx"), "out/a.onnx")
    assert [signal.getsignal(number) for number in signal.valid_signals()] == expected
