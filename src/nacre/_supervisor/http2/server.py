"""The agent's HTTP/2 connection."""

from collections.abc import Callable, Iterable
from typing import Any

from nacre._supervisor.http2.session import TOKEN, Session, Stream, split
from nacre._supervisor.leg import Leg
from nacre._supervisor.message import (
    MAX_REQUEST_HEAD,
    Driver,
    Fault,
    Front,
    Reply,
    Request,
    head_size,
    without,
)


class _FrontStream(Stream):
    def send_reply(self, reply: Reply) -> None:
        fields = [(b":status", b"%d" % reply.status), *reply.headers]
        if reply.length is not None:
            fields.append((b"content-length", b"%d" % reply.length))
        self.send_head(fields)

    def decline_upgrade(self) -> None:
        raise AssertionError("HTTP/2 has no upgrade")

    def abandoned(self) -> bool:
        return False  # the connection is always read

    def lost(self, fault: Fault) -> None:
        driver, self.driver = self.driver, None
        if driver:
            driver.abort()


class Http2Server(Session):
    def __init__(self, leg: Leg, begin: Callable[[Request, Front], Driver]) -> None:
        super().__init__(leg, client_side=False, max_head=MAX_REQUEST_HEAD)
        self._begin = begin

    def on_head(self, number: int, fields: Iterable[Any], ended: bool) -> None:
        stream = _FrontStream(self, number)
        pseudo, headers, fault = split(fields)
        method, target = pseudo[b":method"], pseudo.get(b":path", b"")
        if b":authority" in pseudo:  # h2 has checked that a Host agrees
            headers = [(b"host", pseudo[b":authority"]), *without(headers, b"host")]
        if not TOKEN.fullmatch(method) or len(method) > 20 or method != method.upper():
            method, fault = b"", "the method is not an upper-case word"
        elif method == b"CONNECT":
            fault = "CONNECT is not supported"
        request = Request(method.decode(), target, headers)
        request.streamed = request.length is None and not ended
        stream.expected = request.length
        if ended and request.length:
            fault = "it states a Content-Length, and has no body"
        request.fault = request.fault or fault
        if head_size(target, headers) > MAX_REQUEST_HEAD:
            request = Request("", b"", [])
            stream.received(Fault(f"the head is over {MAX_REQUEST_HEAD >> 10} KiB", too_large=True))
        stream.driver = self._begin(request, stream)
