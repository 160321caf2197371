"""The manual's examples run, its links resolve, and its tables are current."""

import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from bridge.common import limits
from tests.helpers.model_files import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def extract_code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, tmp_path):
    directory = shutil.copytree(ROOT / "examples", tmp_path / "examples") / "models"
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "no_proxy": "127.0.0.1"}
    for language, command in (("sh", ["bash", "-ec"]), ("python", [sys.executable, "-c"])):
        script = "\n".join(extract_code_blocks(page, language))
        with subprocess.Popen(
            [*command, script], cwd=directory, env=environment, start_new_session=True
        ) as process:
            try:
                assert process.wait(300) == 0
            finally:
                with suppress(ProcessLookupError):  # a server that a failed example left
                    os.killpg(process.pid, signal.SIGTERM)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        linked_path = page.parent / target if target else page
        assert linked_path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked_path.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]


def test_operator_tables_are_current():
    command = [sys.executable, ROOT / "tools/operator_tables.py"]
    generated = subprocess.check_output(command, text=True)
    assert generated == (ROOT / "docs/operators.md").read_text(), "run: make tables"


@pytest.mark.parametrize(
    "name", [name for name in vars(limits) if name.isupper() and name[0] != "_"]
)
def test_limit_is_documented(name):
    text = "".join((ROOT / "docs" / page).read_text() for page in ("limits.md", "service.md"))
    assert f"{getattr(limits, name):,}" in text
