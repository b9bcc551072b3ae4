"""An HTTP/1.1 connection to the upstream."""

from nacre._providers.inject import Headers
from nacre._supervisor.http1.reader import ReplyReader
from nacre._supervisor.http1.writer import CHUNKED, Writer
from nacre._supervisor.leg import Leg
from nacre._supervisor.message import PLAIN_END, Driver, Fault, Request, Side, lines


class Http1Client(Writer):
    def __init__(self, leg: Leg) -> None:
        super().__init__(leg)
        self._reader = ReplyReader()
        self.events = self._reader.events
        self._exchange: Driver | None = None
        self._method = ""
        self._sent = False
        self._stale = False  # it has served before, and has said nothing to this request
        self._served = False
        self.idle = self.available = True

    def begin(self, request: Request, driver: Driver) -> Side:
        assert request.authority
        own = b""
        if request.streamed:
            own = CHUNKED
        elif request.length is not None:
            own = b"Content-Length: %d\r\n" % request.length
        if request.upgrade:
            own += b"Connection: Upgrade\r\nUpgrade: %b\r\n" % request.offer
        elif request.wants_trailers:
            own += b"Connection: TE\r\nTE: trailers\r\n"
        method, target, headers = request.method.encode(), request.target, lines(request.headers)
        head = method, target, request.authority, headers, own
        self.leg.write(b"%b %b HTTP/1.1\r\nHost: %b\r\n%b%b\r\n" % head)
        self._chunked, self._method, self._sent = request.streamed, request.method, False
        self._reader.final, self._reader.complete = None, False
        self.idle = self.available = False
        self._stale = self._served
        if not self._served:
            self._served = True
            self._reader.feed(self.leg.early)
            self.leg.early = b""
            self.leg.attach(self._on_data, self._on_change)
            self._note_ending()
        self._exchange = driver
        return self

    def _on_data(self, data: bytes) -> None:
        if not self._exchange:
            return self._retire()  # nobody asked
        self._stale = False
        reader = self._reader
        reader.feed(data)
        if self._method == "HEAD" and reader.final in self.events:
            reader.end_without_body()
        self._exchange.advance()

    def _on_change(self) -> None:
        if self._exchange:
            self._note_ending()
            self._exchange.advance()
        elif self.leg.ended is not None:
            self._retire()

    def _note_ending(self) -> None:
        reader = self._reader
        if self.leg.ended is None or reader.complete:
            return
        if reader.final and reader.unframed and self.leg.ended:
            reader.complete = True
            self.events.append(PLAIN_END)
        else:
            reason = "the connection closed before it was complete"
            reader.fail(Fault(reason, stale=self._stale))

    def send_end(self, trailers: Headers) -> None:
        self._sent = True
        if self._chunked:
            super().send_end(trailers)

    def flush(self) -> None:
        self.leg.read(not self.events)

    def finish(self) -> None:
        if not self._sent:
            return self.cut()
        self._exchange = None
        self.flush()
        if self._reader.keep_alive and not self.events and self.leg.ended is None:
            self.idle = self.available = True
        else:
            self._retire()

    def cut(self, code: int | None = None) -> None:
        self._exchange = None
        self.leg.sever()

    def take_over(self) -> Leg:
        self._exchange = None
        return self.leg.detach(self._reader.unparsed or b"")

    def _retire(self) -> None:
        self.idle = self.available = False
        self.leg.close()
