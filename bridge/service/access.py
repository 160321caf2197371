"""Access control: the origin check and the bearer token."""

import hmac
from urllib.parse import urlsplit

from starlette.requests import Request

from bridge.service.settings import RequestError, is_loopback


def check_origin(request: Request, token: str | None) -> None:
    """Reject cross-site requests and DNS rebinding."""
    host, origin = request.headers.get("host", ""), request.headers.get("origin")
    try:
        hostname, origin_host = urlsplit(f"//{host}").hostname or "", urlsplit(origin or "").netloc
    except ValueError:
        raise RequestError("the Host or Origin header is not valid.", 400) from None
    # A token defeats DNS rebinding, since the other site does not know it.
    if not token and not is_loopback(hostname):
        raise RequestError("without a token, the Host header must be a loopback address.", 403)
    site = request.headers.get("sec-fetch-site")
    is_cross_site = site in ("cross-site", "same-site") or (
        origin is not None and origin_host != host and site != "same-origin"
    )
    if is_cross_site and (request.method != "GET" or origin is not None):
        raise RequestError("cross-site requests are rejected.", 403)


def check_token(request: Request, token: str | None) -> None:
    scheme, _, credentials = request.headers.get("authorization", "").partition(" ")
    if token and not (
        scheme.lower() == "bearer"
        and hmac.compare_digest(credentials.encode("latin-1"), token.encode())
    ):
        raise RequestError(
            "a token is required: send the header 'Authorization: Bearer TOKEN'.", 401
        )
