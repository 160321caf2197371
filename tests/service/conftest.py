import os
import subprocess
import sys
from contextlib import contextmanager
from types import SimpleNamespace

import psutil
import pytest


@contextmanager
def run_service(temporary_directory, *flags):
    """Run `model-bridge serve` on a free loopback port."""
    command = [sys.executable, "-m", "bridge", "serve", "--port", "0", *map(str, flags)]
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        text=True,
        env=os.environ | {"TMPDIR": str(temporary_directory)},
    ) as server:
        try:
            url = server.stdout.readline().split()[-1]
            yield SimpleNamespace(
                url=url, process=psutil.Process(server.pid), temporary_directory=temporary_directory
            )
        finally:
            server.terminate()


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    flags = ("--max-upload-mb", 2, "--max-unpacked-mb", 4, "--workers", 2, "--queue", 10)
    with run_service(tmp_path_factory.mktemp("s"), *flags) as service:
        yield service


@pytest.fixture
def start_service(tmp_path_factory):
    return lambda *flags: run_service(tmp_path_factory.mktemp("s"), *flags)
