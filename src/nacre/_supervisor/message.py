"""Requests and replies as the pipeline sees them, whatever protocol carried them.

What a peer sends waits in its side's `events`: a head, body bytes, then an `End` or a `Fault`. A
side with waiting events is given no room for more, which is all the back-pressure there is.
"""

from collections import deque
from typing import NamedTuple, Protocol

from nacre._providers.inject import Headers
from nacre._supervisor.leg import Leg

MAX_REQUEST_HEAD = 16 << 10
MAX_REPLY_HEAD = 256 << 10

# They describe one hop, or where a message ends. Each protocol writes its own.
HOP_HEADERS = frozenset(
    b"connection keep-alive proxy-connection proxy-authorization te upgrade http2-settings "
    b"content-length transfer-encoding".split()
)
_OVERRIDES = (b"x-http-method-override", b"x-http-method", b"x-method-override")
_NOTED = HOP_HEADERS | {b"host", *_OVERRIDES}
_MAX_LENGTH_DIGITS = 18


class Request:
    def __init__(self, method: str, target: bytes, fields: Headers) -> None:
        # Defaults are set here and not on the class, from where they are much slower to read.
        self.method = method
        self.target = target  # as it came, and in the end as it is sent
        self.path = ""  # canonical and free of secrets, once known
        self.authority: bytes | None = None
        self.length: int | None = None  # of the body, if it was stated
        self.streamed = False  # there is a body, of no stated length
        self.wants_trailers = False
        self.overrides: tuple[str, ...] = ()  # methods that a header asks the server to assume
        self.offer = b""  # the protocol to upgrade to, as the client wrote it
        self.upgrade = ""  # the same in lower case, while the offer stands
        self.last = False  # on its connection
        self.modern = True  # not HTTP/1.0
        self.fault = ""
        self.headers: Headers = []  # end to end only
        for pair in fields:
            name = pair[0].lower()
            if name not in _NOTED or self._note(name, pair[1].strip()):
                self.headers.append(pair)

    def _note(self, name: bytes, value: bytes) -> bool:
        """Returns whether the header goes on as it is."""
        if name == b"host":
            if self.authority is not None:
                self.fault = "the request has more than one Host"
            self.authority = value
        elif name == b"content-length":
            self.length = _length(value)
            if self.length is None:
                self.fault = "the Content-Length is not a plausible number"
        elif name == b"transfer-encoding":
            if self.streamed or value.lower() != b"chunked":
                self.fault = "the only Transfer-Encoding taken is one `chunked`"
            self.streamed = True
        elif name == b"te":
            self.wants_trailers = b"trailers" in value.lower()
        elif name == b"upgrade":
            self.offer = value
        elif name in _OVERRIDES:
            if not value.isalpha() or len(value) > 20 or len(self.overrides) >= len(_OVERRIDES):
                self.fault = "a method override does not name one method"
            self.overrides += (value.decode("latin-1").upper(),)
            return True
        return False

    @property
    def has_body(self) -> bool:
        return bool(self.length) or self.streamed

    @property
    def repeatable(self) -> bool:
        """Whether it can be sent again if a kept connection turns out to have closed."""
        return self.method in ("GET", "HEAD") and not (self.has_body or self.overrides)


class Reply:
    def __init__(self, status: int, reason: bytes, fields: Headers) -> None:
        self.status = status
        self.reason = reason
        self.length: int | None = None
        self.chunked = False
        self.upgrade = b""
        self.last = False  # on its connection
        self.fault = ""
        self.headers: Headers = []
        for pair in fields:
            name = pair[0].lower()
            if name not in HOP_HEADERS:
                self.headers.append(pair)
            elif name == b"content-length":
                self.length = _length(pair[1].strip())
                if self.length is None:
                    self.fault = "its Content-Length is not a plausible number"
            elif name == b"transfer-encoding":
                if self.chunked or pair[1].strip().lower() != b"chunked":
                    self.fault = "it has a Transfer-Encoding other than chunked"
                self.chunked = True
            elif name == b"upgrade":
                self.upgrade = pair[1].strip()

    def has_body(self, method: str) -> bool:
        return self.status >= 200 and self.status not in (204, 304) and method != "HEAD"


class End(NamedTuple):
    trailers: Headers

    @classmethod
    def of(cls, fields: Headers) -> "End":
        return cls([pair for pair in fields if pair[0].lower() not in _NOTED])


PLAIN_END = End([])


class Fault(NamedTuple):
    """The message will not be completed. The reason never quotes it."""

    reason: str
    too_large: bool = False
    stale: bool = False  # a kept connection closed before any reply: clients know to try again
    code: int | None = None  # of an HTTP/2 reset


Event = Request | Reply | bytes | End | Fault


class Side(Protocol):
    """One peer's half of one exchange."""

    events: deque[Event]

    @property
    def congested(self) -> bool:
        """The peer is not taking body bytes fast enough."""

    def send_data(self, data: bytes) -> None: ...

    def send_end(self, trailers: Headers) -> None: ...

    def flush(self) -> None:
        """Write what was sent, and make room for as much as was taken from `events`."""

    def finish(self) -> None:
        """The reply is complete, whether or not the request is."""

    def cut(self, code: int | None = None) -> None:
        """End so that the peer cannot take what it has got for a whole message."""

    def take_over(self) -> Leg:
        """After a 101: the connection, with what followed the head in its `early`."""


class Front(Side, Protocol):
    """The agent's half."""

    def send_reply(self, reply: Reply) -> None: ...

    def decline_upgrade(self) -> None: ...

    def abandoned(self) -> bool:
        """Whether the agent has gone, though its side has not been read that far."""


class Driver(Protocol):
    """An exchange, as its sides know it."""

    def advance(self) -> None:
        """Something has changed on a side."""

    def abort(self) -> None:
        """The agent has gone."""


class Link(Protocol):
    """An HTTP connection to the upstream."""

    leg: Leg

    @property
    def available(self) -> bool: ...

    @property
    def idle(self) -> bool: ...

    def begin(self, request: Request, driver: Driver) -> Side: ...


def lines(headers: Headers) -> bytes:
    return b"".join([name + b": " + value + b"\r\n" for name, value in headers])


def head_size(first_line: bytes, headers: Headers) -> int:
    return len(first_line) + sum(len(name) + len(value) + 4 for name, value in headers)


def values(headers: Headers, name: bytes) -> list[bytes]:
    return [value.strip() for key, value in headers if key.lower() == name]


def without(headers: Headers, *names: bytes) -> Headers:
    return [pair for pair in headers if pair[0].lower() not in names]


def is_grpc(headers: Headers) -> bool:
    kinds = [value.lower() for value in values(headers, b"content-type")]
    return any(kind == b"application/grpc" or kind[:17] in _GRPC_KINDS for kind in kinds)


_GRPC_KINDS = (b"application/grpc+", b"application/grpc;")


def _length(value: bytes) -> int | None:
    if len(value) > _MAX_LENGTH_DIGITS:
        value = value.lstrip(b"0") or b"0"
    return int(value) if value.isdigit() and len(value) <= _MAX_LENGTH_DIGITS else None
