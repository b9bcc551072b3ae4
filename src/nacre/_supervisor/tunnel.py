"""A connection through the company's proxy, by CONNECT."""

import asyncio
import base64
import re
import socket

from nacre._policy import hosts
from nacre._policy.decide import Route
from nacre._supervisor.company import CompanyProxy
from nacre._supervisor.dial import cause, connect, resolve, secure, unreachable
from nacre._supervisor.leg import Leg
from nacre._supervisor.relay import relay
from nacre._supervisor.service import Service

HANDSHAKE_SECONDS = 30
_MAX_ANSWER_BYTES = 16 << 10
_FIXES = {
    b"407": "put the proxy's user and password in HTTPS_PROXY: http://USER:PASSWORD@HOST:PORT",
    b"403": "if this host is reached directly, add it to NO_PROXY",
}


async def tunnel(service: Service, route: Route, proxy: CompanyProxy, target: str) -> socket.socket:
    sock = await connect(route, repr(proxy), await resolve(route, proxy.host), proxy.port)
    try:
        async with asyncio.timeout(HANDSHAKE_SECONDS):
            if proxy.encrypted:
                outer = await secure(route, sock, service.upstream_context(()), proxy.host)
                sock, inner = socket.socketpair()
                sock.setblocking(False)
                relay(outer, await Leg.to_server(inner))
            status = await _ask(sock, proxy, hosts.join(target, route.port))
        if status[:1] != b"2":
            reason = f"{proxy!r} answered {status.decode()} to CONNECT"
            raise unreachable(route, reason, _FIXES.get(status, ""))
    except BaseException as error:
        sock.close()
        if isinstance(error, OSError):
            why = "it did not answer" if isinstance(error, TimeoutError) else cause(error)
            raise unreachable(route, f"{proxy!r} failed: {why}") from None
        raise
    return sock


async def _ask(sock: socket.socket, proxy: CompanyProxy, authority: str) -> bytes:
    """Returns the status. What follows the answer is the server's, so it is left unread."""
    loop = asyncio.get_running_loop()
    head = f"CONNECT {authority} HTTP/1.1\r\nHost: {authority}\r\n".encode()
    if proxy.login:
        head += b"Proxy-Authorization: Basic %b\r\n" % base64.b64encode(proxy.login)
    await loop.sock_sendall(sock, head + b"\r\n")
    answer = bytearray()
    while not answer.endswith((b"\r\n\r\n", b"\n\n")) and len(answer) < _MAX_ANSWER_BYTES:
        if not (byte := await loop.sock_recv(sock, 1)):
            raise ConnectionError
        answer += byte
    found = re.match(rb"HTTP/1\.[01] (\d{3})", answer)
    return bytes(found[1]) if found and len(answer) < _MAX_ANSWER_BYTES else b"something not HTTP"
