"""One HTTP/2 connection and its streams.

A stream's window opens only when its events have been taken. The connection's is always open, so
one stalled stream holds up no other.
"""

import asyncio
import re
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any

from h2 import events as h2_events
from h2.config import H2Configuration
from h2.connection import H2Connection
from h2.errors import ErrorCodes
from h2.exceptions import H2Error
from h2.settings import SettingCodes, Settings

from nacre._providers.inject import Headers
from nacre._supervisor.leg import Leg
from nacre._supervisor.message import PLAIN_END, Driver, End, Event, Fault

MAX_STREAMS = 100
STREAM_WINDOW = 1 << 20
_CONNECTION_WINDOW = 1 << 30
_MAX_FRAME = 256 << 10
_BATCH_BYTES = 64 << 10
_MAX_UNREAD_BYTES = 8 << 20  # of answers to a peer that keeps asking and never reads
TOKEN = re.compile(rb"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_CONTROL = re.compile(rb"[\x00-\x08\x0a-\x1f\x7f]")


class _Connection(H2Connection):
    def __init__(self, config: H2Configuration) -> None:
        """h2's parser knows frames that h2 has no handler for, such as PRIORITY_UPDATE."""
        super().__init__(config)
        self._frame_dispatch_table = defaultdict(lambda: _ignore, self._frame_dispatch_table)

    def _receive_goaway_frame(self, frame: Any) -> tuple[list[Any], list[h2_events.Event]]:
        """h2 would refuse every later frame, and so cut the replies that are being finished."""
        event = h2_events.ConnectionTerminated()
        event.last_stream_id = frame.last_stream_id
        return [], [event]


def _ignore(_frame: object) -> tuple[list[Any], list[h2_events.Event]]:
    return [], []


def split(fields: Iterable[Any]) -> tuple[dict[bytes, bytes], Headers, str]:
    """The pseudo-headers, the others, and why they could not be written as HTTP/1.1."""
    pseudo, headers = {}, []
    for name, value in fields:
        if name[:1] == b":":
            pseudo[name] = value
        else:
            headers.append((name, value))
    names, texts = b"".join([name for name, _ in headers]), b"".join([v for _, v in headers])
    sound = (not names or TOKEN.fullmatch(names)) and not _CONTROL.search(texts)
    return pseudo, headers, "" if sound else "a header holds a forbidden character"


class Stream:
    def __init__(self, session: "Session", number: int) -> None:
        self.events: deque[Event] = deque()
        self.driver: Driver | None = None
        self.expected: int | None = None  # body bytes still to come, if that was stated
        self.owed = 0  # window taken and not yet given back
        self.peer_done = False
        self._session = session
        self.number = number
        self._head: Headers | None = None  # it waits to learn whether it ends the stream
        self._pending: deque[memoryview] = deque()
        self._trailers: Headers | None = None  # once the end waits to be sent
        self._ended = False
        self._finished = False
        session.streams[number] = self

    @property
    def congested(self) -> bool:
        return bool(self._pending) or self._session.leg.congested

    def send_head(self, fields: Headers) -> None:
        self._pump()
        self._head = fields

    def send_data(self, data: bytes) -> None:
        if data:
            self._pending.append(memoryview(data))
            self._pump()

    def send_end(self, trailers: Headers) -> None:
        self._trailers = trailers

    def flush(self) -> None:
        self._pump()
        if self.owed >= STREAM_WINDOW // 2 and not (self.events or self.peer_done):
            self._session.attempt(
                self._session.h2.increment_flow_control_window, self.owed, self.number
            )
            self.owed = 0
        self._session.write_soon()

    def finish(self) -> None:
        self.driver, self._finished = None, True
        if self._trailers is None:
            self.cut(ErrorCodes.CANCEL)
        else:
            self.wake()

    def cut(self, code: int | None = None) -> None:
        self._pump()
        self._close(ErrorCodes.INTERNAL_ERROR if code is None else code)

    def take_over(self) -> Leg:
        raise AssertionError("HTTP/2 has no upgrade")

    def _close(self, code: int | None) -> None:
        self.driver = None
        if self._session.streams.pop(self.number, None):
            if code is not None:
                self._session.attempt(self._session.h2.reset_stream, self.number, code)
            self._session.write_soon()

    def _pump(self) -> None:
        if self.number in self._session.streams:
            self._session.attempt(self._send_what_fits)
        if self._finished and self._ended and self.peer_done:
            self._close(None)

    def _send_what_fits(self) -> None:
        session, number, pending = self._session, self.number, self._pending
        h2 = session.h2
        if self._head is not None:
            head, self._head = self._head, None
            self._ended = self._trailers == [] and not pending
            h2.send_headers(number, head, end_stream=self._ended)
        while pending and not session.leg.congested:
            room = min(h2.local_flow_control_window(number), h2.max_outbound_frame_size)
            if room <= 0:
                return
            data = pending.popleft()
            if len(data) > room:
                pending.appendleft(data[room:])
            h2.send_data(number, bytes(data[:room]))
            session.sent(min(room, len(data)))
        if self._trailers is not None and not (pending or self._ended):
            self._ended = True
            if self._trailers:
                h2.send_headers(number, self._trailers, end_stream=True)
            else:
                h2.end_stream(number)

    def received(self, event: Event) -> None:
        """h2 checks a stated length only where a DATA frame ends the stream."""
        if self.peer_done:
            return
        if isinstance(event, bytes) and self.expected is not None:
            self.expected -= len(event)
        elif isinstance(event, End | Fault):
            self.peer_done = True
            if self.expected and isinstance(event, End):
                event = Fault("its body is not as long as its Content-Length")
        self.events.append(event)

    def lost(self, fault: Fault) -> None:
        """It was reset, or its connection has ended."""
        raise NotImplementedError

    def wake(self) -> None:
        if self._finished:  # a reset would stop the peer sending, but curl then drops our reply
            self.events.clear()
            self.flush()
        elif self.driver:
            if self._pending:
                self._pump()
            self.driver.advance()


class Session:
    def __init__(self, leg: Leg, client_side: bool, max_head: int) -> None:
        self.leg = leg
        self.streams: dict[int, Stream] = {}
        self.closing = False
        self._loop = asyncio.get_running_loop()
        self._unwritten = 0
        self._write_due = False
        config = H2Configuration(client_side, header_encoding=None, validate_outbound_headers=False)
        self.h2 = _Connection(config)
        self.h2.local_settings = Settings(
            client_side,
            {
                SettingCodes.ENABLE_PUSH: 0,
                SettingCodes.MAX_CONCURRENT_STREAMS: MAX_STREAMS,
                SettingCodes.INITIAL_WINDOW_SIZE: STREAM_WINDOW,
                SettingCodes.MAX_FRAME_SIZE: _MAX_FRAME,
                SettingCodes.MAX_HEADER_LIST_SIZE: max_head,
            },
        )
        self.h2.max_inbound_frame_size = _MAX_FRAME
        self.h2.decoder.max_header_list_size = 4 * max_head  # past this, the connection ends

    def start(self) -> None:
        self.h2.initiate_connection()
        self._open_window()
        self._write()
        self.leg.attach(self._on_data, self._on_change)
        self.leg.read(True)
        self._on_change()

    def on_head(self, number: int, fields: Iterable[Any], ended: bool) -> None:
        raise NotImplementedError

    def on_going_away(self, last_stream: int) -> None:
        self.closing = True

    def _on_data(self, data: bytes) -> None:
        try:
            events = self.h2.receive_data(data)
        except H2Error:
            return self._end("it is not valid HTTP/2")
        woken: dict[int, None] = {}
        for event in _joined(events):
            woken.update(dict.fromkeys(self._take(event)))
        self._open_window()
        self._wake(woken)
        self.write_soon()

    def _take(self, event: Any) -> Iterable[int]:
        """Returns the streams that may now move."""
        kind, number = type(event), getattr(event, "stream_id", 0)
        if kind in _HEADS:
            self.on_head(number, event.headers, bool(getattr(event, "stream_ended", None)))
        elif kind is h2_events.ConnectionTerminated:
            self.on_going_away(event.last_stream_id)
        elif stream := self.streams.get(number):
            if kind is h2_events.DataReceived:
                stream.owed += event.flow_controlled_length
                if event.data:
                    stream.received(event.data)
            elif kind is h2_events.TrailersReceived:
                _, trailers, fault = split(event.headers)
                stream.received(Fault(fault) if fault else End.of(trailers))
            elif kind is h2_events.StreamEnded:
                stream.received(PLAIN_END)
            elif kind is h2_events.StreamReset:
                code = int(event.error_code)
                refused = code == ErrorCodes.REFUSED_STREAM
                self.lose(stream, Fault(f"it was reset with code {code}", stale=refused, code=code))
        return (number,) if number else self.streams

    def lose(self, stream: Stream, fault: Fault) -> None:
        del self.streams[stream.number]
        stream.lost(fault)

    def _wake(self, numbers: Iterable[int]) -> None:
        for number in list(numbers):
            if stream := self.streams.get(number):
                stream.wake()

    def _on_change(self) -> None:
        if self.leg.ended is not None:
            return self._end("the connection closed before it was complete")
        self._wake(self.streams)
        self.write_soon()

    def _end(self, reason: str) -> None:
        self.closing = True
        self._write()
        self.leg.close()
        for stream in list(self.streams.values()):
            self.lose(stream, Fault(reason))

    def _open_window(self) -> None:
        window = self.h2.inbound_flow_control_window
        if window < _CONNECTION_WINDOW // 2:
            self.attempt(self.h2.increment_flow_control_window, _CONNECTION_WINDOW - window)

    @staticmethod
    def attempt(send: Any, *arguments: object) -> None:
        """h2 learns of a reset before we reach its event, and then refuses to send."""
        try:
            send(*arguments)
        except (H2Error, KeyError):
            return

    def sent(self, size: int) -> None:
        self._unwritten += size
        if self._unwritten >= _BATCH_BYTES:
            self._write()

    def write_soon(self) -> None:
        """Streams that move in one turn of the loop share one write."""
        if not self._write_due:
            self._write_due = True
            self._loop.call_soon(self._write_batch)

    def _write_batch(self) -> None:
        self._write_due = False
        self._write()
        if self.closing and not self.streams:
            self.leg.close()
        elif self.leg.congested and self.leg.unsent() > _MAX_UNREAD_BYTES:
            self.leg.cut()

    def _write(self) -> None:
        self._unwritten = 0
        if data := self.h2.data_to_send():
            self.leg.write(data)


def _joined(events: list[Any]) -> Iterator[h2_events.Event]:
    """Each run of DATA frames on one stream as one, since all that follows costs by the piece."""
    for number, group in groupby(events, _stream_of_data):
        run = list(group)
        if number and len(run) > 1:
            run[0].data = b"".join([event.data for event in run])
            run[0].flow_controlled_length = sum(event.flow_controlled_length for event in run)
            del run[1:]
        yield from run


def _stream_of_data(event: Any) -> int:
    return event.stream_id if type(event) is h2_events.DataReceived else 0


_HEADS = (
    h2_events.RequestReceived,
    h2_events.ResponseReceived,
    h2_events.InformationalResponseReceived,
)
