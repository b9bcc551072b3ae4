"""An HTTP/2 connection to the upstream."""

from collections.abc import Iterable
from typing import Any

from h2.errors import ErrorCodes

from nacre._supervisor.http2.session import MAX_STREAMS, Session, Stream, split
from nacre._supervisor.leg import Leg
from nacre._supervisor.message import MAX_REPLY_HEAD, Driver, Fault, Reply, Request, Side

_LAST_STREAM = 2**31 - 3


class _BackStream(Stream):
    method = ""
    may_be_stale = False  # it began on a connection that had lain idle, and has had no reply

    def lost(self, fault: Fault) -> None:
        self.received(
            fault._replace(stale=True) if self.may_be_stale and fault.code is None else fault
        )
        self._pending.clear()
        if self.driver:
            self.driver.advance()


class Http2Client(Session):
    def __init__(self, leg: Leg, encrypted: bool) -> None:
        super().__init__(leg, client_side=True, max_head=MAX_REPLY_HEAD)
        self._scheme = b"https" if encrypted else b"http"
        self._next = 1
        self.start()

    @property
    def available(self) -> bool:
        most = min(MAX_STREAMS, self.h2.remote_settings.max_concurrent_streams)
        return not self.closing and len(self.streams) < most

    @property
    def idle(self) -> bool:
        return not (self.closing or self.streams)

    def begin(self, request: Request, driver: Driver) -> Side:
        """The caller flushes at once, so that streams open in the order of their numbers."""
        assert request.authority
        may_be_stale = self._next > 1 and not self.streams
        stream = _BackStream(self, self._next)
        stream.driver, stream.method, stream.may_be_stale = driver, request.method, may_be_stale
        if self.closing:
            stream.received(Fault("the connection closed before it was complete"))
        self._next += 2
        self.closing |= self._next > _LAST_STREAM
        fields = [
            (b":method", request.method.encode()),
            (b":scheme", self._scheme),
            (b":authority", request.authority),
            (b":path", request.target),
            *request.headers,
        ]
        if request.length is not None:
            fields.append((b"content-length", b"%d" % request.length))
        if request.wants_trailers:
            fields.append((b"te", b"trailers"))
        stream.send_head(fields)
        return stream

    def on_head(self, number: int, fields: Iterable[Any], ended: bool) -> None:
        stream = self.streams.get(number)
        if isinstance(stream, _BackStream):
            pseudo, headers, fault = split(fields)
            status = pseudo[b":status"]
            if len(status) != 3 or not status.isdigit() or status == b"101" or status < b"100":
                status, fault = b"500", "its status is not valid"
            reply = Reply(int(status), b"", headers)
            reply.fault = reply.fault or fault
            stream.expected = reply.length if reply.has_body(stream.method) else None
            stream.may_be_stale = False
            stream.received(reply)

    def on_going_away(self, last_stream: int) -> None:
        self.closing = True
        unseen = Fault("the upstream is going away", stale=True, code=ErrorCodes.REFUSED_STREAM)
        for stream in [stream for stream in self.streams.values() if stream.number > last_stream]:
            self.lose(stream, unseen)
