"""The routes. Each request gets a temporary directory and a worker process for its duration."""

import asyncio
import json
import os
import re
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any, Literal

from fastapi import Depends, FastAPI, Query, Request
from fastapi.responses import FileResponse, JSONResponse, Response
from pydantic import BaseModel, Field, create_model
from starlette.requests import ClientDisconnect
from starlette.types import Message, Receive, Scope, Send

import bridge
from bridge.api.options import SAVE_OPTIONS, TARGET_OPTION
from bridge.api.workers import WorkerError, WorkerLauncher, WorkerTimeoutError
from bridge.common.errors import BridgeError, InternalError, UnsupportedOpsError
from bridge.service import access, fields, jobs, uploads
from bridge.service.settings import IDLE_TIMEOUT_SECONDS, RequestError, Settings

_PAGE_DIRECTORY = Path(__file__).with_name("page")
_PAGE_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
}
_ERROR_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "2"}}
_UNSUPPORTED_OP_KEYS = ("op", "uses", "example", "remedy")
_DEFAULT_TARGET = "onnx"
_COMPILED_TARGETS = ("vmfb",)  # specific to the machine that compiles them, so not served
_QUERY_TYPES = {"string": str, "integer": int, "boolean": bool}
_QUERY_OPTIONS = {option.query_name: option for option in SAVE_OPTIONS if option.query_name}
_UPLOAD_ROUTE: dict[str, Any] = {
    "openapi_extra": {
        "requestBody": {"content": {"multipart/form-data": {"schema": fields.build_form_schema()}}}
    },
    "responses": {
        413: {"description": "The upload or its extracted content is too large."},
        422: {"description": "The model is rejected; `detail` has the cause and a hint."},
        500: {"description": "An internal error of model-bridge, or the worker process died."},
        503: {"description": "The queue is full; see Retry-After."},
        504: {"description": "The conversion exceeded its timeout."},
    },
}


def create_app(settings: Settings) -> FastAPI:
    queue = _JobQueue(settings)
    query_model = _create_query_model()

    async def check_origin(request: Request) -> None:
        access.check_origin(request, settings.token)

    @asynccontextmanager
    async def start_fork_server(app: FastAPI) -> AsyncIterator[None]:
        queue.launcher.start_job(os.getpid).wait_for_result()
        yield

    app = FastAPI(
        title="model-bridge",
        version=bridge.__version__,
        dependencies=[Depends(check_origin)],
        lifespan=start_fork_server,
        redoc_url=None,
    )

    @app.get("/healthz", name="healthz")
    async def get_health() -> dict[str, str]:
        """Report that the service is running."""
        return {"status": "ok"}

    @app.post("/v1/inspect", name="inspect", **_UPLOAD_ROUTE)
    async def describe_model() -> Response:
        """Return a model's inputs, outputs, parameter count and operations."""
        return _JobResponse(queue, jobs.describe_upload, (), JSONResponse)

    @app.post("/v1/convert", name="convert", response_class=Response, **_UPLOAD_ROUTE)
    async def convert_model(
        query: Annotated[query_model, Query()],  # type: ignore[valid-type]
    ) -> Response:
        """Return the converted file, or a zip archive if it has external data files."""
        arguments = {option.name: getattr(query, name) for name, option in _QUERY_OPTIONS.items()}
        return _JobResponse(queue, jobs.convert_upload, (arguments,), _make_download_response)

    for route, name in {"/": "index.html", "/page.js": "page.js", "/page.css": "page.css"}.items():
        app.add_api_route(route, _make_page_endpoint(name), include_in_schema=False)
    app.add_exception_handler(BridgeError, lambda request, error: _make_error_response(error))
    return app


def _create_query_model() -> type[BaseModel]:
    """Derive the query parameters of /v1/convert from the save options."""
    definitions: dict[str, Any] = {}
    for name, option in _QUERY_OPTIONS.items():
        choices, default = tuple(option.choices or ()), option.default
        if option is TARGET_OPTION:
            choices = tuple(choice for choice in choices if choice not in _COMPILED_TARGETS)
            default = _DEFAULT_TARGET
        annotation: Any = Literal[choices] if choices else _QUERY_TYPES[option.kind]
        definitions[name] = (
            annotation | None if default is None else annotation,
            Field(default, description=fields.describe_option(option)),
        )
    return create_model("ConvertQuery", **definitions)


def _make_page_endpoint(name: str) -> Callable[[], Awaitable[Response]]:
    async def get_page_file() -> Response:
        return FileResponse(_PAGE_DIRECTORY / name, headers=_PAGE_HEADERS)

    return get_page_file


def _make_download_response(result: tuple[Path, list[str]]) -> Response:
    path, notes = result
    response = FileResponse(
        path,
        headers={"X-Bridge-Notes": json.dumps(notes)},
        media_type="application/zip" if path.suffix == ".zip" else "application/octet-stream",
        filename=path.name,
    )
    response.chunk_size = 1 << 20
    return response


def _get_status(error: Exception) -> int:
    match error:
        case RequestError():
            return error.status
        case WorkerTimeoutError():
            return 504
        case WorkerError() | InternalError():
            return 500
    return 422


def _make_error_response(error: Exception, directory: Path | None = None) -> Response:
    """Report `error` as JSON, with the request's `directory` removed from its paths."""
    status, message = _get_status(error), str(error)
    if directory:
        subdirectory = f"(/{jobs.UPLOAD_DIRECTORY}|/{jobs.OUTPUT_DIRECTORY})?"
        message = re.sub(f"{re.escape(str(directory))}{subdirectory}/?", "", message)
    body: dict[str, Any] = {"detail": message.removeprefix(".: ")}
    if isinstance(error, UnsupportedOpsError):
        body["unsupported"] = [dict(zip(_UNSUPPORTED_OP_KEYS, op, strict=True)) for op in error.ops]
    # Encode as ASCII, since a name from a model need not be valid Unicode.
    return Response(json.dumps(body), status, _ERROR_HEADERS.get(status), "application/json")


class _JobQueue:
    """Bounds the number of pending requests and of concurrent worker processes."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.launcher = WorkerLauncher(
            settings.plugins, settings.timeout, settings.max_memory_bytes, [jobs.__name__]
        )
        self._request_count = 0
        self._worker_semaphore = asyncio.Semaphore(settings.worker_count)
        self._threads = ThreadPoolExecutor(settings.worker_count)

    @asynccontextmanager
    async def reserve_slot(self) -> AsyncIterator[Path]:
        """Reserve a slot in the queue, and yield an empty temporary directory."""
        if self._request_count >= self.settings.worker_count + self.settings.max_queued_requests:
            raise RequestError("the service is busy; try again shortly.", 503)
        directory = TemporaryDirectory(prefix="model-bridge-")
        self._request_count += 1
        try:
            yield Path(directory.name).resolve()
        finally:
            self._request_count -= 1
            await asyncio.shield(asyncio.to_thread(directory.cleanup))

    async def run_job[T](self, function: Callable[..., T], *arguments: Any) -> T:
        async with self._worker_semaphore:
            job = self.launcher.start_job(function, *arguments)
            result = asyncio.get_running_loop().run_in_executor(self._threads, job.wait_for_result)
            try:
                return await asyncio.shield(result)
            except asyncio.CancelledError:
                job.kill()  # then wait: the process must exit before its directory is deleted
                await asyncio.gather(result, return_exceptions=True)
                raise


class _JobResponse[T](Response):
    """Receives the upload, runs the job and responds in one scope, which owns the directory."""

    def __init__(
        self,
        queue: _JobQueue,
        function: Callable[..., T],
        arguments: tuple[Any, ...],
        make_response: Callable[[T], Response],
    ) -> None:
        super().__init__()
        self._queue = queue
        self._function = function
        self._arguments = arguments
        self._make_response = make_response

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_timeout(message: Message) -> None:
            async with asyncio.timeout(IDLE_TIMEOUT_SECONDS):
                await send(message)

        request = Request(scope, receive)
        access.check_token(request, self._queue.settings.token)
        async with self._queue.reserve_slot() as directory:
            with suppress(ClientDisconnect, TimeoutError):
                response = await self._handle_request(request, directory)
                await response(scope, receive, send_with_timeout)

    async def _handle_request(self, request: Request, directory: Path) -> Response:
        settings = self._queue.settings
        try:
            form_fields = await uploads.receive_form(
                request, directory / jobs.UPLOAD_DIRECTORY, settings.max_upload_bytes
            )
            arguments = (directory, form_fields, settings.max_unpacked_bytes, *self._arguments)
            job = asyncio.ensure_future(self._queue.run_job(self._function, *arguments))
            disconnect = asyncio.ensure_future(request.receive())
            try:
                await asyncio.wait((job, disconnect), return_when=asyncio.FIRST_COMPLETED)
            finally:
                job.cancel()
                disconnect.cancel()
                await asyncio.gather(job, disconnect, return_exceptions=True)
            if job.cancelled():
                raise ClientDisconnect
            return self._make_response(job.result())
        except BridgeError as error:
            return _make_error_response(error, directory)
        except OSError as error:
            return _make_error_response(
                RequestError(f"the server cannot store the upload: {error.strerror}.", 503)
            )
