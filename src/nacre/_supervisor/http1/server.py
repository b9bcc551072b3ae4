"""The agent's HTTP/1.1 connection."""

import asyncio
from collections.abc import Callable

from nacre._supervisor.http1.reader import RequestReader
from nacre._supervisor.http1.writer import CHUNKED, Writer
from nacre._supervisor.leg import Leg
from nacre._supervisor.message import Driver, End, Fault, Front, Reply, Request, lines

# Closing on a client that is still sending would reset the connection and lose our reply.
_LINGER_SECONDS = 1.0
_GONE = Fault("the connection closed in the middle of it")


class Http1Server(Writer):
    def __init__(self, leg: Leg, begin: Callable[[Request, Front], Driver]) -> None:
        super().__init__(leg)
        self._begin = begin
        self._reader = RequestReader()
        self.events = self._reader.events
        self._exchange: Driver | None = None
        self._request = Request("", b"", [])
        self._last = False
        self._shows_a_cut = True  # the framing so far tells the client if more was to come
        self._over = False
        self._linger: asyncio.TimerHandle | None = None

    def start(self) -> None:
        self.leg.attach(self._on_data, self._on_change)
        self._on_change()

    def _on_data(self, data: bytes) -> None:
        if self._over:
            return self._close_when_quiet()
        self._reader.feed(data)
        self._advance()

    def _on_change(self) -> None:
        if self.leg.closed.done() and self._exchange:
            self._over = True
            self._exchange.abort()
            self._exchange = None
        if self.leg.ended is not None:
            self._reader.fail(_GONE)
            if self._over:
                self.leg.close()
        if not self._over:
            self._advance()

    def _advance(self) -> None:
        if not self._exchange and self.events:
            event = self.events.popleft()
            if event is _GONE or self.leg.closed.done():
                return self._close(all_in=True)
            if not isinstance(event, Request):  # a fault, which the exchange will find
                self.events.appendleft(event)
                event = Request("", b"", [])
            self._request, self._last, self._shows_a_cut = event, event.last, True
            self._exchange = self._begin(event, self)
        if self._exchange:
            self._exchange.advance()
        else:
            self.flush()  # the rest of a head may be waiting

    def decline_upgrade(self) -> None:
        self._reader.resume(self._request)

    def abandoned(self) -> bool:
        return self.leg.hung_up()

    def send_reply(self, reply: Reply) -> None:
        request, own = self._request, b""
        if reply.status == 101:
            own = b"Connection: Upgrade\r\nUpgrade: %b\r\n" % reply.upgrade
        elif reply.status >= 200:
            unsized = reply.length is None and reply.has_body(request.method)
            self._chunked = unsized and request.modern
            self._shows_a_cut = self._chunked or not unsized
            if reply.length is not None:
                own = b"Content-Length: %d\r\n" % reply.length
            elif self._chunked:
                own = CHUNKED
            if reply.last or self._last:
                self._last = True
                own += b"Connection: close\r\n"
        elif not request.modern:
            return
        head = (reply.status, reply.reason, lines(reply.headers), own)
        self.leg.write(b"HTTP/1.1 %d %b\r\n%b%b\r\n" % head)

    def flush(self) -> None:
        self.leg.read(not (self.events or self._reader.unparsed))

    def finish(self) -> None:
        self._exchange = None
        if self._last:
            return self._close()
        if self._request.upgrade:
            self._reader.resume()
        self.flush()
        if self.events:
            self._advance()

    def cut(self, code: int | None = None) -> None:
        self._exchange = None
        if self._shows_a_cut:
            return self._close()
        self._over = True
        self.leg.cut()

    def take_over(self) -> Leg:
        self._exchange = None
        return self.leg.detach(self._reader.unparsed or b"")

    def _close(self, all_in: bool = False) -> None:
        self._over = True
        if self._request.method and not self._request.fault:
            all_in |= isinstance(self.events[-1], End) if self.events else self._reader.complete
        if all_in or self.leg.ended is not None:
            self.leg.close()
        else:
            self.leg.read(True)
            self._close_when_quiet()

    def _close_when_quiet(self) -> None:
        if self._linger:
            self._linger.cancel()
        self._linger = asyncio.get_running_loop().call_later(_LINGER_SECONDS, self.leg.close)
