"""One descriptor's end of a bridge. Each DATA frame is a record, whose first byte says what it is.

END_STREAM means that the sender has closed its descriptor. A stream is over when both have.
"""

from __future__ import annotations

import errno
import os
import select
from collections import deque
from typing import TYPE_CHECKING

from nacre._channel.message import ChannelError

if TYPE_CHECKING:
    from nacre._channel.bridge import Bridge

BYTES = 0
PASSED = 1  # (kind, number) for each descriptor that goes with the next byte
FINISHED = 2  # a half-close
RESET = 3  # the close that follows is not an orderly one
MODES = 4  # of a terminal
SIZE = 5

READ, WRITE = select.EPOLLIN, select.EPOLLOUT
_BROKEN = select.EPOLLERR | select.EPOLLHUP
_ENDINGS = (errno.ECONNRESET, errno.ECONNREFUSED, errno.EPIPE, errno.ETIMEDOUT, errno.EIO)
_RESERVE = 256  # of the window, for the records that go with bytes or follow the last
_GRANT_BYTES = 1 << 15
_CHUNK = 1 << 16


class Stream:
    readable = writable = True
    lossless = False  # whether what it was sent is delivered however long that takes

    def __init__(self, bridge: Bridge, number: int, fd: int) -> None:
        self.number = number
        self.id = 0  # HTTP/2's, once the host has opened it
        self.fd = fd
        self.far_closed = self.told_closed = self.had_terminal = False
        self._bridge = bridge
        self._queue: deque[tuple[bytearray, list[int]]] = deque()
        self._owed = 0  # window that has been freed
        self._far_finished = self._far_reset = False
        self._watched: int | None = None
        self._prepare()

    def hurry(self) -> None:
        """The bridge is ending. Close, unless the far end has more to say and it is being read."""
        if self._queue or self._far_reset:
            self.close(reset=True)
        elif self._far_finished:
            self.close()

    def receive(self, record: bytes) -> None:
        if record[0] != BYTES:
            self._obey(record[0], record[1:])
        elif len(record) > 1 and self.writable and self.fd >= 0:
            if not self._queue:
                self._queue.append((bytearray(), []))
            self._queue[-1][0].extend(record[1:])
            self._owed -= len(record) - 1
        self._owed += len(record)
        self._deliver()
        self.settle()

    def far_end_closed(self) -> None:
        self.far_closed = True
        if self.fd < 0:
            return self._bridge.closed(self)
        self._deliver()
        self.settle()

    def lose_far_end(self) -> None:
        if not self.far_closed:
            self._far_reset |= not self._far_finished
            self.far_end_closed()

    def settle(self) -> None:
        """Wait for whatever can be done next, or close if nothing ever can."""
        if self.fd < 0 or not (self.id or self.far_closed):
            return
        if self._is_over():
            return self.close(self._far_reset)
        if self._owed >= _GRANT_BYTES:
            self._bridge.grant(self, self._owed)
            self._owed = 0
        wanted: int | None = WRITE if self._wants_to_write() else 0
        if self.readable and self._room():
            wanted = (wanted or 0) | READ
        elif self.readable and not wanted:
            wanted = None  # a hang-up must wait behind what is still to be read
        if wanted != self._watched:
            self._watched = wanted
            if wanted is None:
                self._bridge.loop.forget(self.fd)
            else:
                self._bridge.loop.watch(self.fd, self._ready, wanted)

    def close(self, reset: bool = False) -> None:
        if self.fd >= 0:
            self._bridge.loop.forget(self.fd)
            self._drop_queue()
            self._release(reset)
            self.fd = -1
            self._bridge.closed(self)

    def _ready(self, events: int) -> None:
        self._bridge.guarded(lambda: self._act(events))

    def _act(self, events: int) -> None:
        self._deliver()
        if self.readable and events & ~WRITE and (room := self._room()):
            try:
                self._take(room)
            except BlockingIOError:
                pass
            except OSError as error:
                if error.errno not in _ENDINGS:
                    raise
                self._broken()
        elif not self.readable and events & _BROKEN:
            self._broken()
        self.settle()

    def _room(self) -> int:
        """Once the far end has closed, what is read is dropped, so that no writer waits."""
        return _CHUNK if self.far_closed else max(self._bridge.room(self) - _RESERVE, 0)

    def _send(self, kind: int, data: bytes = b"") -> None:
        if not self.far_closed:
            self._bridge.send(self, bytes([kind]) + data)

    def _deliver(self) -> None:
        while self._queue:
            data, fds = self._queue[0]
            if not data:
                return  # descriptors, whose message is yet to come
            try:
                count = self._write(data, fds)
            except BlockingIOError:
                return
            except OSError as error:
                return self._refused(error)
            self._owed += count
            del data[:count]
            close_all(fds)
            if not data:
                self._queue.popleft()

    def _drop_queue(self) -> None:
        while self._queue:
            data, fds = self._queue.pop()
            self._owed += len(data)
            close_all(fds)

    def _wants_to_write(self) -> bool:
        return bool(self._queue and self._queue[0][0])

    def _is_over(self) -> bool:
        return (self.far_closed and not self._wants_to_write()) or not (
            self.readable or self.writable
        )

    # What the kinds do differently.

    def _prepare(self) -> None:
        os.set_blocking(self.fd, False)

    def _take(self, room: int) -> None:
        if data := self._read(room):
            return self._send(BYTES, data)
        self.close()

    def _read(self, size: int) -> bytes:
        return os.read(self.fd, size)

    def _write(self, data: bytearray, fds: list[int]) -> int:
        return os.write(self.fd, data)

    def _refused(self, error: OSError) -> None:
        self.writable = False
        self._drop_queue()

    def _broken(self) -> None:
        self.close()

    def _obey(self, kind: int, body: bytes) -> None:
        raise ChannelError("a record that its stream does not take")

    def _release(self, reset: bool) -> None:
        os.close(self.fd)


def close_all(fds: list[int]) -> None:
    while fds:
        os.close(fds.pop())
