"""`model-bridge serve`."""

import os
import signal
import socket
from argparse import Namespace

from bridge.common.errors import BridgeError
from bridge.service.settings import Settings, is_loopback

_MB = 1 << 20


def main(args: Namespace) -> None:
    token = args.token or os.environ.get("MODEL_BRIDGE_TOKEN") or None
    if not token and not is_loopback(args.host):
        raise BridgeError(
            f"--host {args.host!r} is not a loopback address, so it requires a token. "
            "Set MODEL_BRIDGE_TOKEN, or pass --token."
        )
    import uvicorn

    from bridge.service.app import create_app

    settings = Settings(
        token=token,
        worker_count=max(args.workers or os.cpu_count() or 1, 1),
        max_queued_requests=args.queue,
        timeout=args.timeout,
        max_memory_bytes=args.memory_mb * _MB,
        max_upload_bytes=args.max_upload_mb * _MB,
        max_unpacked_bytes=args.max_unpacked_mb * _MB,
        plugins=args.plugin,
    )
    family, host = (
        (socket.AF_INET6, f"[{args.host}]") if ":" in args.host else (socket.AF_INET, args.host)
    )
    try:
        listener = socket.create_server((args.host, args.port), family=family)
    except (OSError, OverflowError) as error:
        raise BridgeError(
            f"cannot listen on {host}:{args.port}: {error}. Choose another --port."
        ) from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    print(f"Serving at http://{host}:{listener.getsockname()[1]}", flush=True)
    config = uvicorn.Config(create_app(settings), log_level="warning", timeout_graceful_shutdown=5)
    server = uvicorn.Server(config)
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        signal.signal(signal.SIGHUP, server.handle_exit)  # uvicorn handles only SIGINT and SIGTERM
    server.run([listener])
