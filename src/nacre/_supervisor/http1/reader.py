"""Bytes in, events out. A `Fault` is the last."""

from collections import deque
from typing import Any

import httptools

from nacre._providers.inject import Headers
from nacre._supervisor.message import (
    MAX_REPLY_HEAD,
    MAX_REQUEST_HEAD,
    PLAIN_END,
    End,
    Event,
    Fault,
    Reply,
    Request,
    head_size,
)

_CONTROLS = bytes([*range(32), 127])  # the parser lets them into a reason


class _Reader:
    limit: int
    _parser: Any  # declared only here: if a subclass did too, a compiled one would never be freed

    def __init__(self) -> None:
        self.events: deque[Event] = deque()
        self.unparsed: bytes | None = None  # after an upgrade: all that followed
        self.complete = False  # the last message whose head was read has ended
        self._text: list[bytes] = []
        fields: Headers = []
        self._fields = fields
        # The parser's busiest callbacks look nothing up, and three of them run no Python.
        self.on_url = self.on_status = self._text.append
        self.on_header = lambda name, value: fields.append((name, value))
        self.on_body = self.events.append
        self.restart()

    def restart(self) -> None:
        """Expect a new message, whatever the last one announced."""
        self._text.clear()
        self._fields.clear()
        self._fed = 0  # at least the size of the head or trailers so far
        self._silent = 0  # bytes fed since the parser last gave an event
        self._failed = False

    def feed(self, data: bytes) -> None:
        if self.unparsed is not None:
            self.unparsed += data
            return
        if self._failed:
            return
        count = len(self.events)
        self._fed += len(data)
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserUpgrade as upgrade:
            self.unparsed = data[upgrade.args[0] :]
        except httptools.HttpParserCallbackError:
            self._too_large()
        except httptools.HttpParserError as error:
            self.fail(Fault(str(error)))
        if len(self.events) > count:
            self._fed, self._silent = len(data), 0
            return
        self._silent += len(data)
        if self._silent > 2 * self.limit:  # the parser gathers a header before showing it
            self._too_large()

    def fail(self, fault: Fault) -> None:
        if not self._failed:
            self._failed = True
            self.events.append(fault)

    def _too_large(self) -> None:
        self.fail(Fault(f"the head is over {self.limit >> 10} KiB", too_large=True))

    def _take_head(self) -> tuple[bytes, Headers]:
        text, fields = b"".join(self._text), self._fields.copy()
        self._text.clear()
        self._fields.clear()
        if self._fed > self.limit and head_size(text, fields) > self.limit:
            raise OverflowError
        return text, fields

    def on_message_complete(self) -> None:
        self.complete = True
        self.events.append(End.of(self._take_head()[1]) if self._fields else PLAIN_END)


class RequestReader(_Reader):
    limit = MAX_REQUEST_HEAD
    _skip_head = False

    def restart(self) -> None:
        super().restart()
        self._parser = httptools.HttpRequestParser(self)

    def resume(self, unread: Request | None = None) -> None:
        """Go on after an upgrade that was not made. The parser skips such a request's body: name
        the request if that body is still to be read."""
        rest, self.unparsed = self.unparsed or b"", None
        self.restart()
        if unread:
            self.events.clear()
            self._skip_head = True
            length = b"Content-Length: %d" % (unread.length or 0)
            framing = b"Transfer-Encoding: chunked" if unread.streamed else length
            rest = b"POST / HTTP/1.1\r\n%b\r\n\r\n%b" % (framing, rest)
        self.feed(rest)

    def on_headers_complete(self) -> None:
        parser = self._parser
        target, fields = self._take_head()
        request = Request(parser.get_method().decode(), target, fields)
        self.complete = False
        version = parser.get_http_version()
        if version != "1.1":
            request.modern, request.last = False, True
            if version != "1.0" or request.streamed:
                request.fault = "it is neither HTTP/1.1 nor plain HTTP/1.0"
        elif request.authority is None:
            request.fault = "the request has no Host"
        if not parser.should_keep_alive():
            request.last = True
        if parser.should_upgrade():
            request.upgrade = request.offer.decode("latin-1").lower() or "tunnel"
        if self._skip_head:
            self._skip_head = False
        else:
            self.events.append(request)


class ReplyReader(_Reader):
    """An interim reply has no `End`."""

    limit = MAX_REPLY_HEAD
    final: Reply | None = None  # the one being read
    keep_alive = False
    unframed = False  # it ends with its connection; its own `length` changes as it is filtered

    def restart(self) -> None:
        super().restart()
        self._parser = httptools.HttpResponseParser(self)

    def on_message_begin(self) -> None:
        if self.complete:  # nobody asked: the `Fault` after the `End` retires the connection
            raise OverflowError

    def on_headers_complete(self) -> None:
        parser = self._parser
        reason, fields = self._take_head()
        reply = Reply(parser.get_status_code(), reason.translate(None, _CONTROLS), fields)
        if (reply.status == 101) != parser.should_upgrade():
            reply.fault = "it switches protocols in part"
        if reply.status < 100:
            reply.fault = "its status is not valid"
        elif reply.status >= 200:
            self.final = reply
            self.keep_alive = parser.should_keep_alive()
            self.unframed = reply.length is None and not reply.chunked
        self.events.append(reply)

    def on_message_complete(self) -> None:
        if self.final:
            _Reader.on_message_complete(self)

    def end_without_body(self) -> None:
        """The parser cannot know that none follows the reply to a HEAD."""
        while self.events[-1] is not self.final:
            self.keep_alive &= self.events.pop() is PLAIN_END
        self.restart()
        self.on_message_complete()
