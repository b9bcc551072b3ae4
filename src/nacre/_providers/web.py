"""One HTTP exchange from outside any sandbox: to fetch a profile, or to ask for a token."""

import re
import time
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from nacre import __version__

if TYPE_CHECKING:
    import ssl

MAX_BYTES = 1 << 20
SECONDS = 15
_PORT_AND_REST = r"(:[0-9]{1,5})?([/?][!-~]*)?"
_LOOPBACK = r"(localhost|127(\.[0-9]{1,3}){3}|\[::1\])"


class WebError(Exception):
    """Its message names the host, and holds nothing that was sent or received."""


def is_protected(url: str) -> bool:
    """Whether nobody on the way can read or change what passes."""
    pattern = rf"(https://([a-z0-9_.-]+|\[[0-9a-f:]+\])|http://{_LOOPBACK}){_PORT_AND_REST}"
    return bool(re.fullmatch(pattern, url, re.IGNORECASE | re.ASCII))


def exchange(
    url: str,
    body: bytes | None = None,
    headers: Mapping[str, str] | None = None,
    *,
    redirect: bool = True,
    trust: "ssl.SSLContext | None" = None,
    ports: Collection[int] | None = None,
) -> tuple[int, bytes]:
    """The status and body of the reply. A request with a body is a POST, and is not redirected.
    With `ports`, no other port of this machine is reached."""
    from http.client import HTTPException
    from urllib import error, request

    from nacre._outbound import handler

    class Redirects(request.HTTPRedirectHandler):
        def redirect_request(self, *args: Any) -> request.Request | None:
            follow = redirect and body is None and is_protected(args[-1])
            return super().redirect_request(*args) if follow else None

    if not is_protected(url):
        raise WebError("the URL must begin with https://, or with http:// for loopback")
    proxies = {name: proxy for name, proxy in request.getproxies().items() if name == "https"}
    ways = handler(ports, trust), handler(ports, plain=True)
    opener = request.build_opener(Redirects, request.ProxyHandler(proxies), *ways)
    sent = {"User-Agent": f"nacre/{__version__}", **(headers or {})}
    host, deadline, data = "the host", time.monotonic() + SECONDS, b""
    try:
        host = urlsplit(url).hostname or host
        try:
            reply = opener.open(request.Request(url, body, sent), timeout=SECONDS)
        except error.HTTPError as refusal:
            reply = refusal
        with reply:
            while piece := reply.read1(MAX_BYTES):
                if len(data := data + piece) > MAX_BYTES:
                    raise WebError(f"the answer from {host} is larger than 1 MiB")
                if time.monotonic() > deadline:
                    raise TimeoutError("timed out")
            if reply.length:
                raise WebError(f"the answer from {host} was cut short")
            return reply.status, data
    except OSError as fault:
        raise WebError(f"cannot reach {host}: {getattr(fault, 'reason', fault)}") from None
    except (HTTPException, ValueError, OverflowError):
        raise WebError(f"{host} gave no valid answer, or the URL is not valid") from None
