"""The HTTP service, run as a subprocess on a loopback port."""

import io
import signal
import socket
import tarfile
import time
import zipfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import psutil
import pytest

import bridge
from bridge.api.options import LOAD_OPTIONS
from bridge.cli import main
from tests.helpers.model_files import (
    CASES,
    MXNET_CASE,
    ONNX_CASE,
    TF_CASE,
    assert_case_outputs,
    assert_onnx_case_outputs,
    get_model_path,
    read_arrays,
    write_onnx,
)

EXTERNAL_DATA_CASE = CASES / "awkward/onnx-external-data"
ONNX_FILES = {"model.onnx": get_model_path(ONNX_CASE).read_bytes()}
HTML_FILES = {"m.onnx": b"<!DOCTYPE html><html><body>Sign in</body></html>"}
CLIENT = httpx.Client(timeout=120, trust_env=False)


def post_files(service, files, route="convert", headers=None, **fields):
    parts = [("files", (name, content)) for name, content in files.items()]
    return CLIENT.post(f"{service.url}/v1/{route}", files=parts, data=fields, headers=headers)


def read_case_files(directory):
    paths = (
        p
        for p in directory.rglob("*")
        if p.is_file() and p.suffix != ".npz" and p.name != "case.json"
    )
    return {str(path.relative_to(directory)): path.read_bytes() for path in paths}


def make_zip(files):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return {"model.zip": buffer.getvalue()}


def wait_until(condition):
    for _ in range(1200):
        if result := condition():
            return result
        time.sleep(0.05)
    raise AssertionError("the condition was not met within 60 s")


def list_request_directories(service):
    return list(service.temporary_directory.glob("model-bridge-*"))


def list_workers(service):
    with suppress(psutil.NoSuchProcess):
        return [worker for server in service.process.children() for worker in server.children()]


def make_tar_gz(directory):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as archive:
        archive.add(directory, ".")
    return {"m.tar.gz": buffer.getvalue()}


def make_symlink_tar(target):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        link = tarfile.TarInfo("model.onnx")
        link.type, link.linkname = tarfile.SYMTYPE, str(target)
        archive.addfile(link)
    return {"m.tar": buffer.getvalue()}


def strip_directories(files):
    return {name.rpartition("/")[2]: content for name, content in files.items()}


def test_health(service):
    assert CLIENT.get(f"{service.url}/healthz").json() == {"status": "ok"}


def test_openapi_describes_every_option(service):
    route = CLIENT.get(f"{service.url}/openapi.json").json()["paths"]["/v1/convert"]["post"]
    parameters = {parameter["name"]: parameter["schema"] for parameter in route["parameters"]}
    assert list(parameters) == ["to", "opset", "composites", "checks"]
    assert parameters["to"]["enum"] == ["onnx", "stablehlo", "iree", "bridge"]
    properties = route["requestBody"]["content"]["multipart/form-data"]["schema"]["properties"]
    assert all(properties[option.name]["description"] for option in LOAD_OPTIONS)


UPLOADS = {
    "zip": (TF_CASE, make_zip(read_case_files(TF_CASE) | {"__MACOSX/x": b"x"}), {}),
    "tar": (TF_CASE, make_tar_gz(get_model_path(TF_CASE)), {}),
    "flat_saved_model": (TF_CASE, strip_directories(read_case_files(TF_CASE)), {}),
    "shape_item": (MXNET_CASE, read_case_files(MXNET_CASE), {"shape": "data=batch,4"}),
    "shapes_json": (MXNET_CASE, read_case_files(MXNET_CASE), {"shapes": '{"data": ["batch", 4]}'}),
    "unoptimized": (ONNX_CASE, ONNX_FILES, {"optimize": "false"}),
    "external_data": (EXTERNAL_DATA_CASE, read_case_files(EXTERNAL_DATA_CASE), {}),
}


@pytest.mark.parametrize(("case", "files", "fields"), UPLOADS.values(), ids=UPLOADS)
def test_upload_is_converted(service, case, files, fields):
    response = post_files(service, files, **fields)
    assert response.status_code == 200, response.text
    assert_onnx_case_outputs(case, response.content)


def test_other_targets_and_inspect(service, tmp_path):
    (tmp_path / "m.bridge").write_bytes(
        post_files(service, ONNX_FILES, "convert?to=bridge").content
    )
    run = bridge.compile(bridge.load(tmp_path / "m.bridge"))
    assert_case_outputs(ONNX_CASE, run(read_arrays(ONNX_CASE, "inputs")))
    assert "stablehlo." in post_files(service, ONNX_FILES, "convert?to=stablehlo").text
    assert post_files(service, ONNX_FILES, "inspect").json() == bridge.describe(
        bridge.load(get_model_path(ONNX_CASE))
    )


def test_error_message_matches_the_command_line(service, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.onnx").write_bytes(HTML_FILES["m.onnx"])
    main(["inspect", "m.onnx"])
    response = post_files(service, HTML_FILES)
    assert response.status_code == 422 and "HTML" in response.text
    assert capsys.readouterr().err == f"error: {response.json()['detail']}\n"


@pytest.mark.parametrize("case", sorted(CASES.glob("damaged/*/")), ids=lambda case: case.name)
def test_error_contains_no_server_path(service, case):
    fields = {"shape": "data=batch,4"} if "mxnet" in case.name else {}
    response = post_files(service, read_case_files(case), **fields)
    assert response.status_code == 422
    assert (
        str(service.temporary_directory) not in response.text
        and "model-bridge-" not in response.text
    )


@pytest.mark.parametrize(
    ("files", "fields"),
    [
        ({"../../escaped": b"x"}, {}),
        (make_zip({"../../escaped": b"x"}), {}),
        (make_symlink_tar(get_model_path(ONNX_CASE)), {}),
        (ONNX_FILES, {"model": str(get_model_path(ONNX_CASE))}),
        (read_case_files(MXNET_CASE), {"params": "../../m.params"}),
        (ONNX_FILES, {"plugin": "x.py"}),
    ],
    ids=["file_name", "zip_member", "tar_symlink", "model_field", "params_field", "plugin_field"],
)
def test_path_outside_the_upload_is_rejected(service, files, fields):
    assert post_files(service, files, **fields).status_code == 422
    assert not (service.temporary_directory / "escaped").exists()


def test_upload_size_limit(service):
    assert post_files(service, {"m.onnx": bytes(3 << 20)}).status_code == 413


def test_unpacked_size_limit(service):
    assert post_files(service, make_zip({"m.onnx": bytes(5 << 20)})).status_code == 413


@pytest.mark.parametrize(
    "headers",
    [{"Origin": "https://elsewhere.example"}, {"Host": "elsewhere.example"}],
    ids=["origin", "host"],
)
def test_cross_site_request_is_rejected(service, headers):
    assert post_files(service, ONNX_FILES, headers=headers).status_code == 403


def test_same_origin_request_is_accepted(service):
    assert post_files(service, ONNX_FILES, headers={"Origin": service.url}).status_code == 200


def test_internal_error_has_status_500(start_service, tmp_path):
    (plugin := tmp_path / "faulty.py").write_text(
        "from bridge.common.errors import make_internal_error\n"
        "from bridge.onnx.frontend import FRONTEND\n"
        "def load_module(path, options): raise make_internal_error(KeyError('x'))\n"
        "FRONTEND.load_module = load_module\n"
    )
    with start_service("--plugin", plugin) as service:
        response = post_files(service, ONNX_FILES)
    assert response.status_code == 500 and "internal error" in response.json()["detail"]


def test_non_loopback_host_requires_a_token(capsys, monkeypatch):
    monkeypatch.delenv("MODEL_BRIDGE_TOKEN", raising=False)
    assert main(["serve", "--host", "0.0.0.0"]) == 1
    assert "token" in capsys.readouterr().err


def test_client_disconnect_removes_the_temporary_directory(service):
    wait_until(lambda: not list_request_directories(service))
    with socket.create_connection(("127.0.0.1", httpx.URL(service.url).port)) as client:
        client.sendall(
            b"POST /v1/convert HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9999\r\n"
            b"Content-Type: multipart/form-data; boundary=b\r\n\r\n--b\r\n"
            b'Content-Disposition: form-data; name="files"; filename="m.onnx"\r\n\r\nabc'
        )
        wait_until(lambda: list(service.temporary_directory.rglob("m.onnx")))
    assert wait_until(lambda: not list_request_directories(service))


def test_token_queue_timeout_and_dead_worker(start_service, tmp_path):
    (plugin := tmp_path / "slow.py").write_text(
        "import time, bridge\nbridge.converts('onnx', 'com.example.Slow')(lambda x: time.sleep(99))"
    )
    model = write_onnx(
        tmp_path / "m.onnx", "(float[1] x) => (float[1] y)", "y = com.example.Slow(x)"
    )
    slow, token = {"m.onnx": model.read_bytes()}, {"Authorization": "Bearer secret"}
    flags = ("--token", "secret", "--workers", 1, "--queue", 0, "--timeout", 4, "--plugin", plugin)
    with start_service(*flags) as service, ThreadPoolExecutor() as pool:
        assert post_files(service, ONNX_FILES).status_code == 401
        first = pool.submit(post_files, service, slow, headers=token)
        (worker,) = wait_until(lambda: list_workers(service))
        busy = post_files(service, ONNX_FILES, headers=token)
        assert (busy.status_code, "Retry-After" in busy.headers) == (503, True)
        worker.kill()
        assert first.result().status_code == 500
        for files, status in ((slow, 504), (ONNX_FILES, 200)):
            wait_until(lambda: not list_request_directories(service))
            assert post_files(service, files, headers=token).status_code == status


@pytest.mark.no_verifier
def test_every_request_gets_a_response_under_load(service):
    def send_request(index):
        if index == 80:
            with suppress(psutil.NoSuchProcess):
                wait_until(lambda: list_workers(service))[0].kill()
        while (
            response := post_files(service, ONNX_FILES if index % 3 else HTML_FILES)
        ).status_code == 503:
            time.sleep(0.05)
        if response.status_code == 200:
            assert_onnx_case_outputs(ONNX_CASE, response.content)
        return (
            response.status_code
            if response.status_code != (200 if index % 3 else 422)
            else "expected"
        )

    post_files(service, ONNX_FILES)
    initial_rss = service.process.memory_info().rss
    with ThreadPoolExecutor(16) as clients:
        statuses = Counter(clients.map(send_request, range(200)))
    assert statuses["expected"] >= 199 and set(statuses) <= {"expected", 500}
    wait_until(lambda: not list_request_directories(service) and not list_workers(service))
    assert service.process.memory_info().rss < initial_rss + (20 << 20)


def test_checks_can_be_omitted_by_field_or_query(service, tmp_path):
    model = write_onnx(tmp_path / "m.onnx", "(float[n] x) => (float[n] y)", "y = Relu(x)")
    files = {"m.onnx": model.read_bytes()}
    checked = post_files(service, files, bounds="n=2").content
    unchecked = post_files(service, files, bounds="n=2", checks="false").content
    assert len(unchecked) < len(checked)
    assert post_files(service, files, "convert?checks=false", bounds="n=2").content == unchecked
    assert post_files(service, files, checks="never").status_code == 422


def test_a_ragged_constant_is_rejected(service, tmp_path):
    model = write_onnx(tmp_path / "m.onnx", "(float[m, n] x) => (float[m, n] y)", "y = Relu(x)")
    response = post_files(service, {"m.onnx": model.read_bytes()}, constants="x=[[1],[1,2]]")
    assert response.status_code == 422 and "'x' is not a rectangular array" in response.text


def test_sighup_shuts_the_service_down_cleanly(start_service, capfd):
    with start_service() as service:
        assert post_files(service, ONNX_FILES).status_code == 200
        service.process.send_signal(signal.SIGHUP)
        assert service.process.wait(timeout=30) == 0
    assert "Traceback" not in capfd.readouterr().err
    assert list_request_directories(service) == []
