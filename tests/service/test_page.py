"""The web page and the viewer, in Chromium."""

import os
import shutil
import subprocess
import sys

import onnx
import pytest
from playwright.sync_api import expect, sync_playwright

from tests.helpers.model_files import (
    MXNET_CASE,
    assert_onnx_case_outputs,
    get_model_path,
    write_onnx,
)

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    executable = shutil.which("chromium")
    if not executable:
        report = pytest.fail if os.environ.get("CI") else pytest.skip
        report("chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable)


@pytest.fixture
def page(browser):
    """A page that blocks and records every request to a non-loopback address."""
    page = browser.new_page()
    page.external_requests = []
    page.route(
        lambda url: "//127.0.0.1" not in url,
        lambda route: (page.external_requests.append(route.request.url), route.abort()),
    )
    yield page
    page.close()


def drop_files(page, *paths):
    transfer = page.evaluate_handle(
        """files => {
            const transfer = new DataTransfer();
            for (const [name, bytes] of files)
                transfer.items.add(new File([new Uint8Array(bytes)], name));
            return transfer;
        }""",
        [[path.name, list(path.read_bytes())] for path in paths],
    )
    page.dispatch_event("#drop", "drop", {"dataTransfer": transfer})


def test_dropped_model_is_converted_and_downloaded(service, page, tmp_path):
    page.goto(service.url)
    drop_files(page, get_model_path(MXNET_CASE), *MXNET_CASE.glob("*.params"))
    page.get_by_label("Shape of data").fill("rows, 4")
    page.click("#update")
    expect(page.locator("#outputs")).to_contain_text("rows")
    expect(page.locator("#ops")).to_contain_text("dense")
    with page.expect_download() as download:
        page.click("#convert")
    download.value.save_as(tmp_path / "m.onnx")
    assert_onnx_case_outputs(MXNET_CASE, tmp_path / "m.onnx")
    assert not page.external_requests


def test_unsupported_operators_are_rendered_as_text(service, page, tmp_path):
    body = "t = com.example.First(x)  y = com.example.Second(t)"
    model = onnx.load(write_onnx(tmp_path / "m.onnx", "(float[n] x) => (float[n] y)", body))
    model.graph.node[0].name = "<img src=x>"
    onnx.save(model, tmp_path / "m.onnx")
    page.goto(service.url)
    page.set_input_files("#files", tmp_path / "m.onnx")
    expect(page.locator("#unsupported tbody tr")).to_have_count(2)
    expect(page.locator("#unsupported")).to_contain_text("<img src=x>")


def test_view_shows_symbolic_shapes(page):
    flags = ["--shape", "data=rows,4", "--no-browser", "--port", "0"]
    command = [sys.executable, "-m", "bridge", "view", get_model_path(MXNET_CASE), *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as viewer:
        try:
            page.goto(viewer.stdout.readline().split()[-1])
            expect(page.locator("#canvas")).to_contain_text("rows")
            assert not page.external_requests
        finally:
            viewer.terminate()
