"""The service's limits, and the error that rejects a request."""

import ipaddress
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from bridge.common.errors import BridgeError

MAX_FILES = 4096  # in one upload, or in one archive
MAX_FIELD_BYTES = 1 << 20  # all text fields of a request together
IDLE_TIMEOUT_SECONDS = 60  # for a stalled upload or download


class Settings(NamedTuple):
    token: str | None
    worker_count: int
    max_queued_requests: int
    timeout: float  # of one job, in seconds
    max_memory_bytes: int
    max_upload_bytes: int
    max_unpacked_bytes: int
    plugins: Sequence[Path] = ()


class RequestError(BridgeError):
    """An error with an explicit HTTP status."""

    def __init__(self, message: str, status: int = 422) -> None:
        super().__init__(message)
        self.status = status


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
