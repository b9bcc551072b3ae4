"""Carries a channel, and every descriptor that is passed on it, over one byte stream.

Each end has a local channel. A descriptor passed into it becomes an HTTP/2 stream, and comes out at
the other end as a stand-in of the same kind (`bridge_kinds`). Each stream has its own window, so
one that is stalled holds up no other. No message is parsed, or held whole.

The host is HTTP/2's client, so it alone opens streams. It takes nothing on trust: the guest gets
only sockets and terminals made, and never more than the limits here allow.

Both ends first prove that they know the token (`bridge_wire`, `bridge_greeting`). Without `tls`,
use a private stream.
"""

import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from h2 import events
from h2.config import H2Configuration
from h2.connection import H2Connection
from h2.exceptions import H2Error
from h2.settings import SettingCodes, Settings

from nacre._channel import bridge_kinds as kinds
from nacre._channel.bridge_ends import STREAMS
from nacre._channel.bridge_streams import PASSED, Stream
from nacre._channel.bridge_wire import Loop, Wire
from nacre._channel.local import MAX_FDS
from nacre._channel.message import ChannelError

if TYPE_CHECKING:
    from nacre._channel.tls import Tls

MAX_STREAMS = 4608  # that each end has passed: a supervisor's connections, and some to spare
WINDOW = 1 << 17
FRAME = 1 << 16
_LAST_WINDOW = 2 << 20  # for what a full pipe holds when its sandbox ends
_WHOLE_WINDOW = 1 << 30  # the connection's, which is never what stops a stream
_BUSY_BYTES = 1 << 18  # unsent, above which no descriptor is read
_LAST_SECONDS = 1.0  # for a socket whose reader is slow, once the far end has gone
_GUEST_SECONDS = 10.0  # for the far end to finish, once the channel has closed


class Bridge:
    """It lasts while the channel is open at both ends, and then delivers what is on its way.

    `wire` is the descriptor to read and the one to write, which may be the same. The bridge owns
    them and `channel`. `on_cut` is called when the wire has closed, and `on_end` when nothing is
    left to deliver, which waits for the reader of a pipe for as long as that takes. `address` is
    a path for the stand-in of a listener, if the host will pass just one.
    """

    def __init__(
        self,
        loop: Loop,
        wire: tuple[int, int],
        channel: int,
        token: str,
        *,
        host: bool,
        on_cut: Callable[[], None] = lambda: None,
        on_end: Callable[[], None] = lambda: None,
        address: str = "",
        tls: "Tls | None" = None,
    ) -> None:
        self.loop = loop
        self.host = host
        self.failure = ""  # how the far end broke the protocol, if it did
        self.cut = False
        self._wire = Wire(loop, wire, token, host, tls, lambda _: self.guarded(self._read))
        self._address = address
        self._on_cut, self._on_end = on_cut, on_end
        self._has_settings = False
        self._received = 0
        self._count = 0
        self._streams: dict[int, Stream] = {}  # by number: the host's are even, the guest's odd
        self._passed = [0, 0]  # how many of each there are
        self._by_id: dict[int, Stream] = {}
        self._parked: set[Stream] = set()
        self._closing = False
        self._h2 = _connection(host)
        self.guarded(lambda: self._open(self._add(0, kinds.CHANNEL, channel)))

    @property
    def greeted(self) -> bool:
        return self._wire.greeted

    @property
    def _busy(self) -> bool:
        return not self.greeted or len(self._wire.unsent) > _BUSY_BYTES

    # For streams.

    def room(self, stream: Stream) -> int:
        """How much it may send now. If the wire is busy, it is told when that has changed."""
        if self.cut or not stream.id:
            return 0
        if self._busy:
            self._parked.add(stream)
            return 0
        return min(self._h2.local_flow_control_window(stream.id), self._h2.max_outbound_frame_size)

    def send(self, stream: Stream, record: bytes) -> None:
        if not self.cut:
            self._h2.send_data(stream.id, record)

    def grant(self, stream: Stream, size: int) -> None:
        if not (self.cut or stream.far_closed or stream.told_closed):
            self._h2.increment_flow_control_window(size, stream.id)

    def pass_on(self, carrier: Stream, fds: Sequence[int]) -> None:
        """Take these over, and have stand-ins made for them."""
        record, made = bytearray([PASSED]), list[Stream]()
        for index, fd in enumerate(fds):
            kind, number = kinds.kind_of(fd), kinds.twin(fd, fds[:index])
            if number >= 0:
                kind = kinds.TWIN
            elif self._passed[not self.host] >= MAX_STREAMS:
                kind, number = kinds.GONE, 0
            elif kind == kinds.GONE:
                number = 0
            else:
                self._count += 1
                number = 2 * self._count + (not self.host)
                made.append(self._add(number, kind, os.dup(fd)))
            record += bytes([kind]) + number.to_bytes(8)
        for fd in fds:
            os.close(fd)
        self.send(carrier, bytes(record))
        for stream in made:
            self._open(stream)

    def stand_ins(self, carrier: Stream, record: bytes, fds: list[int]) -> None:
        """Add to `fds` what stands for those that the far end has passed."""
        if len(record) % 9 or not 0 < len(record) // 9 <= MAX_FDS - len(fds):
            raise ChannelError("a wrong number of descriptors")
        for at in range(0, len(record), 9):
            kind, number = record[at], int.from_bytes(record[at + 1 : at + 9])
            if kind == kinds.GONE:
                fds.append(kinds.gone())
            elif kind == kinds.TWIN and number < len(fds):
                fds.append(os.dup(fds[number]))
            else:
                self._admit(carrier, kind, number)
                ours, theirs, own_kind = kinds.stand_in(kind, self._address)
                fds.append(theirs)
                self._open(self._add(number, own_kind, ours))

    def adopt(self, record: bytes, fd: int) -> None:
        """`fd` is the stand-in for a connection that the host's listener has accepted."""
        self._add(int.from_bytes(record[1:]), kinds.CHANNEL, fd)

    def closed(self, stream: Stream) -> None:
        """Its descriptor has been closed, or that and then the far one."""
        self._parked.discard(stream)
        if stream.far_closed:
            del self._streams[stream.number]
            self._by_id.pop(stream.id, None)
            self._passed[stream.number % 2] -= 1
        if not (self.cut or stream.told_closed):
            stream.told_closed = True
            self._h2.end_stream(stream.id)
        if stream.number == 0 and not self._closing:
            self._wind_down()

    def guarded(self, action: Callable[[], None]) -> None:
        """Every event is handled through this, which then sends what there is to send."""
        try:
            action()
            self._write()
            while self._parked and not self._busy:
                self._parked.pop().settle()
                self._write()
        except (ChannelError, H2Error, OSError) as error:
            self.failure = self.failure or str(error) or type(error).__name__
            self.hang_up()
        if self._closing and not self._streams and not self._wire.unsent:
            self.hang_up()
            self.loop.cancel(self._hurry)
            on_end, self._on_end = self._on_end, lambda: None
            on_end()

    def hang_up(self) -> None:
        """Close the wire now, within `guarded`. What has come is still delivered."""
        if self.cut:
            return
        self.cut = self._closing = True
        self._wire.close()
        self.loop.cancel(self._give_up)
        self.loop.later(_LAST_SECONDS, self._hurry)
        self._on_cut()
        for stream in list(self._streams.values()):
            stream.lose_far_end()

    # Streams.

    def _add(self, number: int, kind: int, fd: int) -> Stream:
        stream = self._streams[number] = STREAMS[kind](self, number, fd)
        self._passed[number % 2] += 1
        return stream

    def _admit(self, carrier: Stream, kind: int, number: int) -> None:
        if kind not in ((kinds.SOCKET, kinds.TERMINAL) if self.host else STREAMS):
            raise ChannelError("a descriptor of a kind that may not be passed")
        if number in self._streams or number % 2 != self.host:
            raise ChannelError("a stream's number is taken")
        if self._passed[self.host] >= MAX_STREAMS:
            raise ChannelError(f"over {MAX_STREAMS} streams")
        if kind == kinds.TERMINAL:  # the machine has few, and a command needs one
            if carrier.had_terminal:
                raise ChannelError("a second terminal on one channel")
            carrier.had_terminal = True

    def _open(self, stream: Stream) -> None:
        if self.host:
            number = self._h2.get_next_available_stream_id()
            path = f"/{stream.number}"
            names = (":method", "POST"), (":scheme", "http"), (":authority", "-"), (":path", path)
            self._h2.send_headers(number, names)
            self._bind(stream, number)

    def _bind(self, stream: Stream, number: int) -> None:
        stream.id, self._by_id[number] = number, stream
        stream.settle()

    def _wind_down(self) -> None:
        """The host keeps the time, since the guest cannot tell a slow reader from a slow wire."""
        self._closing = True
        if self.host:
            self.loop.later(_LAST_SECONDS, self._hurry)
            self.loop.later(_GUEST_SECONDS, self._give_up)
            for stream in list(self._streams.values()):
                if stream.lossless:
                    self.grant(stream, _LAST_WINDOW)
                elif isinstance(stream, STREAMS[kinds.LISTENER]):
                    stream.close()

    def _hurry(self) -> None:
        def hurry() -> None:
            for stream in [s for s in self._streams.values() if not s.lossless]:
                stream.hurry()

        self.loop.later(_LAST_SECONDS, self._hurry)
        self.guarded(hurry)

    def _give_up(self) -> None:
        self.guarded(self.hang_up)

    # The wire.

    def _write(self) -> None:
        if self.cut:
            return
        if self.greeted:
            self._wire.say(self._h2.data_to_send())
        self._wire.flush()

    def _read(self) -> None:
        if (data := self._wire.read()) is None:
            return self.hang_up()
        try:
            happened = self._h2.receive_data(data) if data else []
        except KeyError:  # h2's parser knows more kinds than h2 does
            raise ChannelError("a frame of an unknown kind") from None
        for event in happened:
            self._handle(event)

    def _handle(self, event: events.Event) -> None:
        stream = self._by_id.get(getattr(event, "stream_id", 0))
        match event:
            case events.DataReceived() if stream and event.data is not None:
                self._received += len(event.data)
                if self._received >= _WHOLE_WINDOW // 2:
                    self._h2.increment_flow_control_window(self._received)
                    self._received = 0
                if event.data:
                    stream.receive(event.data)
            case events.StreamEnded() if stream:
                stream.far_end_closed()
            case events.WindowUpdated() if stream:
                stream.settle()
            case events.RequestReceived():
                path = dict(event.headers or ()).get(b":path", b"")
                if not (stream := self._streams.get(int(path[1:]) if path[1:].isdigit() else -1)):
                    raise ChannelError("a stream that nobody passed")
                self._h2.send_headers(event.stream_id, [(":status", "200")])
                self._bind(stream, event.stream_id)
            case events.RemoteSettingsChanged():  # h2 keeps a note of each
                if self._has_settings:
                    raise ChannelError("the far end changed its settings")
                self._has_settings = True
            case events.StreamReset() | events.ConnectionTerminated():
                raise ChannelError("the far end broke off")


def _connection(host: bool) -> H2Connection:
    connection = H2Connection(H2Configuration(client_side=host))
    connection.local_settings = Settings(
        client=host,
        initial_values={
            SettingCodes.ENABLE_PUSH: 0,
            SettingCodes.INITIAL_WINDOW_SIZE: WINDOW,
            SettingCodes.MAX_FRAME_SIZE: FRAME,
            SettingCodes.MAX_HEADER_LIST_SIZE: 1024,
        },
    )
    connection.max_inbound_frame_size = FRAME
    connection.decoder.max_header_list_size = 1024
    connection.initiate_connection()
    connection.increment_flow_control_window(_WHOLE_WINDOW)
    return connection
