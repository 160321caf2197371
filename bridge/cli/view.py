"""`model-bridge view`: serves Netron's page, restricted to connections to this process."""

import re
import webbrowser
from argparse import Namespace
from functools import partial
from http import HTTPStatus
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from importlib.resources import files
from typing import Any, override

import bridge
from bridge.api.options import LOAD_OPTIONS
from bridge.cli.flags import parse_flags
from bridge.cli.netron_export import export_for_netron
from bridge.common.errors import BridgeError
from bridge.service.settings import is_loopback

# Without its version and date, Netron sends no usage reports and does not expire.
_RELEASE_TAGS = re.compile(r'<meta name="(version|date)"[^>]*>')
_MODEL_TAGS = '<meta name="version" content="0.0.0"><meta name="file" content="/graph.onnx">'


def main(args: Namespace) -> None:
    netron = files("netron")
    page = _RELEASE_TAGS.sub("", (netron / "index.html").read_text("utf-8"))
    page = page.replace("<head>", f"<head>{_MODEL_TAGS}")
    module = bridge.load(args.model, **parse_flags(args, LOAD_OPTIONS))
    contents = {"/": page.encode(), "/graph.onnx": export_for_netron(module)}
    try:
        handler = partial(_Handler, contents, directory=str(netron))
        server = ThreadingHTTPServer(("127.0.0.1", args.port), handler)
    except (OSError, OverflowError) as error:
        raise BridgeError(
            f"cannot listen on port {args.port} ({error}); choose another with --port."
        ) from error
    with server:
        url = f"http://127.0.0.1:{server.server_port}"
        print(f"Press Ctrl-C to stop. The model is at {url}", flush=True)
        if not args.no_browser:
            webbrowser.open(url)
        server.serve_forever()


class _Handler(SimpleHTTPRequestHandler):
    def __init__(self, contents: dict[str, bytes], *arguments: Any, directory: str) -> None:
        self.contents = contents
        super().__init__(*arguments, directory=directory)

    @override
    def do_GET(self) -> None:
        path = self.path.partition("?")[0]
        if not is_loopback(self.headers.get("Host", "").partition(":")[0]):
            self.send_error(HTTPStatus.FORBIDDEN)  # DNS rebinding
        elif path not in self.contents:
            super().do_GET()
        else:
            self.send_response(HTTPStatus.OK)
            self.send_header("Content-Type", "text/html" if path == "/" else "application/onnx")
            self.send_header("Cache-Control", "no-store")
            self.send_header("Content-Security-Policy", "connect-src 'self'")
            self.send_header("Set-Cookie", "consent=needless")  # prevents a geolocation request
            self.end_headers()
            self.wfile.write(self.contents[path])

    @override
    def log_message(self, format: str, *arguments: Any) -> None:
        pass
