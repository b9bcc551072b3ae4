"""A reply from a host that has been sent a secret: decoded if need be, and scrubbed."""

from collections import deque

from nacre._providers.inject import Headers
from nacre._providers.scrub import Forms, Scrubber, masked, scrubbed, scrubbed_headers
from nacre._supervisor.decoding import Decoder, DecodingError
from nacre._supervisor.message import (
    PLAIN_END,
    Event,
    Reply,
    Request,
    is_grpc,
    lines,
    values,
    without,
)

_GRPC_PREFIX = 5  # a flag for compression, and a length


def ask_for_readable_reply(request: Request) -> None:
    """Only what `Decoder` can undo. A range of a compressed body cannot be decoded."""
    kept, gzip, ranged = [], False, False
    for pair in request.headers:
        name = pair[0].lower()
        if name == b"accept-encoding":
            gzip = gzip or b"gzip" in pair[1].lower()
        elif name != b"grpc-accept-encoding":
            ranged = ranged or name == b"range"
            kept.append(pair)
    kept.append((b"Accept-Encoding", b"gzip" if gzip and not ranged else b"identity"))
    request.headers = kept


def filter_reply(
    forms: Forms, reply: Reply, method: str, events: deque[Event]
) -> "ReplyFilter | None":
    """Scrubs the head, and the body too if `events` holds all of it. Returns what is needed for
    anything still to come."""
    head = reply.reason + lines(reply.headers)
    if scrubbed(forms, head) != head:
        reply.reason = scrubbed(forms, reply.reason)
        reply.headers = scrubbed_headers(forms, reply.headers)
    if not reply.has_body(method):
        return ReplyFilter(forms, None, None)
    head, decoder = head.lower(), None  # one search of it costs less than a look at each header
    if head.find(b"content-encoding:") >= 0:
        decoder = Decoder.of(b",".join(values(reply.headers, b"content-encoding")))
        reply.headers = without(reply.headers, b"content-encoding")
    grpc = head.find(b"grpc") >= 0 and is_grpc(reply.headers)
    if reply.length and not (decoder or grpc) and len(events) == 2 and events[1] is PLAIN_END:
        assert isinstance(events[0], bytes)
        events[0] = body = scrubbed(forms, events[0])
        reply.length = len(body)
        return None
    reply.length = None if reply.length != 0 else 0
    return ReplyFilter(forms, decoder, _GrpcScrubber(forms) if grpc else Scrubber(forms))


class ReplyFilter:
    def __init__(
        self, forms: Forms, decoder: Decoder | None, scrubber: "Scrubber | _GrpcScrubber | None"
    ) -> None:
        self._forms = forms
        self._decoder = decoder
        self._scrubber = scrubber

    def widen(self, forms: Forms) -> None:
        """For the rest of the reply."""
        self._forms = forms
        if self._scrubber:
            self._scrubber.widen(forms)

    def body(self, data: bytes) -> tuple[bytes, bytes | None]:
        """What to pass on, and the input to give again if there may be more."""
        rest = None
        if self._decoder:
            data, rest = self._decoder.decode(data)
        return self._scrubber.feed(data) if self._scrubber else data, rest

    def end(self, trailers: Headers) -> tuple[bytes, Headers]:
        if self._decoder:
            self._decoder.finish()
        tail = self._scrubber.finish() if self._scrubber else b""
        return tail, trailers and scrubbed_headers(self._forms, trailers)


class _GrpcScrubber:
    """Messages state their lengths, so a secret is masked in place. Nothing is held back past the
    end of a message, for which the client may be waiting before it says more."""

    def __init__(self, forms: Forms) -> None:
        self._scrubber = Scrubber(masked(forms))
        self._prefix = b""
        self._left = 0  # of the message

    def widen(self, forms: Forms) -> None:
        self._scrubber.widen(masked(forms))

    def feed(self, data: bytes) -> bytes:
        out, at = [], 0
        while at < len(data):
            piece = data[at : at + (self._left or _GRPC_PREFIX - len(self._prefix))]
            at += len(piece)
            out.append(self._scrubber.feed(piece))
            if self._left:
                self._left -= len(piece)
            else:
                self._prefix += piece
                if self._prefix[0]:
                    raise DecodingError("a compressed gRPC message could hide a credential")
                if len(self._prefix) < _GRPC_PREFIX:
                    break
                self._left, self._prefix = int.from_bytes(self._prefix[1:]), b""
            if not self._left:
                out.append(self._scrubber.finish())
        return b"".join(out)

    def finish(self) -> bytes:
        return self._scrubber.finish()
