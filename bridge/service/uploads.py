"""Streams a multipart request into a directory."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any, BinaryIO

from python_multipart.multipart import MultipartParser, parse_options_header
from starlette.requests import Request

from bridge.service.archives import create_file
from bridge.service.settings import IDLE_TIMEOUT_SECONDS, MAX_FIELD_BYTES, MAX_FILES, RequestError

_UPLOAD_HINT = "Send the model in the multipart field 'files', as in curl -F files=@model.onnx."


async def receive_form(request: Request, directory: Path, max_bytes: int) -> dict[str, list[str]]:
    """Write the files into `directory`, and return the text fields."""
    size_error = RequestError(f"the upload is larger than the limit of {max_bytes:,} bytes.", 413)
    if int(request.headers.get("content-length", 0)) > max_bytes:
        raise size_error
    content_type, parameters = parse_options_header(request.headers.get("content-type"))
    if content_type != b"multipart/form-data" or b"boundary" not in parameters:
        raise RequestError(f"the request contains no model. {_UPLOAD_HINT}")
    form, received_bytes, chunks = _FormReceiver(directory), 0, request.stream()
    try:
        callbacks: Any = {name: getattr(form, name) for name in dir(form) if name.startswith("on_")}
        parser = MultipartParser(parameters[b"boundary"], callbacks)
        while chunk := await _read_chunk(chunks):
            received_bytes += len(chunk)
            if received_bytes > max_bytes:
                raise size_error
            parser.write(chunk)
    except ValueError as error:
        raise RequestError(f"the multipart body is not valid. {_UPLOAD_HINT}", 400) from error
    finally:
        form.close_file()
    if not form.is_complete:
        raise RequestError("the multipart body is truncated; send it again.", 400)
    if not form.file_count:
        raise RequestError(f"the request contains no model. {_UPLOAD_HINT}")
    return form.fields


async def _read_chunk(chunks: AsyncIterator[bytes]) -> bytes:
    try:
        async with asyncio.timeout(IDLE_TIMEOUT_SECONDS):
            return await anext(chunks, b"")
    except TimeoutError:
        raise RequestError(f"the upload stalled for {IDLE_TIMEOUT_SECONDS} s.", 408) from None


class _FormReceiver:
    """The callbacks of the multipart parser."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.fields: dict[str, list[str]] = defaultdict(list)
        self.file: BinaryIO | None = None
        self.file_count = self.text_bytes = 0
        self.is_complete = False
        self.on_part_begin()

    def take_text(self, data: bytes, start: int, end: int) -> bytes:
        self.text_bytes += end - start
        if self.text_bytes > MAX_FIELD_BYTES:
            raise RequestError(f"the fields and headers exceed {MAX_FIELD_BYTES:,} bytes.", 413)
        return data[start:end]

    def close_file(self) -> None:
        if self.file:
            self.file.close()
        self.file = None

    def on_part_begin(self) -> None:
        self.header, self.value, self.disposition = b"", bytearray(), b""

    def on_header_field(self, data: bytes, start: int, end: int) -> None:
        self.header += self.take_text(data, start, end)

    def on_header_value(self, data: bytes, start: int, end: int) -> None:
        self.value += self.take_text(data, start, end)

    def on_header_end(self) -> None:
        if self.header.lower() == b"content-disposition":
            self.disposition = bytes(self.value)
        self.header, self.value = b"", bytearray()

    def on_headers_finished(self) -> None:
        parameters = parse_options_header(self.disposition)[1]
        self.name = parameters.get(b"name", b"").decode()
        if (b"filename" in parameters) != (self.name == "files"):
            expected = "a file" if self.name == "files" else "text"
            raise RequestError(f"the field {self.name!r} must contain {expected}. {_UPLOAD_HINT}")
        if self.name == "files":
            self.file_count += 1
            if self.file_count > MAX_FILES:
                raise RequestError(f"the upload has more than {MAX_FILES:,} files.", 413)
            self.file = create_file(self.directory, parameters[b"filename"].decode())

    def on_part_data(self, data: bytes, start: int, end: int) -> None:
        if self.file:
            self.file.write(memoryview(data)[start:end])
        else:
            self.value += self.take_text(data, start, end)

    def on_part_end(self) -> None:
        if not self.file:
            self.fields[self.name].append(self.value.decode())
        self.close_file()

    def on_end(self) -> None:
        self.is_complete = True
