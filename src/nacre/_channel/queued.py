"""The local transport for a process that must never wait for its peer."""

from __future__ import annotations

import _socket
import os
import struct
from collections import deque

from nacre._channel.local import MAX_FDS
from nacre._channel.message import (
    HEADER_BYTES,
    MAX_MESSAGE_BYTES,
    ChannelError,
    Message,
    body_length,
    decode,
    encode,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

_FD = struct.Struct("i")
_READ_BYTES = 1 << 18


class Queued:
    """What the peer has not taken waits here, so each protocol bounds what it has unanswered.

    `backlog` is told when there starts or ceases to be something for `flush` to do.
    """

    def __init__(self, fd: int, backlog: Callable[[bool], None]) -> None:
        self.limit = MAX_MESSAGE_BYTES
        self.closed = False
        self._socket = _socket.socket(fileno=fd)
        self._backlog = backlog
        self._waiting: deque[tuple[memoryview, list[int]]] = deque()
        self._frame = bytearray()
        self._carrier = Message("", {})

    @property
    def flushed(self) -> bool:
        return not self._waiting

    def fileno(self) -> int:
        return self._socket.fileno()

    def send(self, kind: str, fds: Sequence[int] = (), /, **fields: object) -> None:
        """To a peer that has gone, nothing is sent: `receive` is what reports that."""
        if self.closed:
            return
        frame = memoryview(encode(kind, fields))
        sent = 0 if self._waiting else self._write(frame, fds)
        if sent < len(frame):
            self._waiting.append((frame[sent:], [] if sent else [os.dup(fd) for fd in fds]))
            if len(self._waiting) == 1:
                self._backlog(True)

    def flush(self) -> None:
        while self._waiting:
            frame, fds = self._waiting[0]
            sent = self._write(frame, fds)
            while sent and fds:
                os.close(fds.pop())
            if sent < len(frame):
                self._waiting[0] = frame[sent:], fds
                return
            self._waiting.popleft()
        self._backlog(False)

    def _write(self, frame: memoryview, fds: Sequence[int]) -> int:
        rights = [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, b"".join(map(_FD.pack, fds)))]
        try:
            return self._socket.sendmsg([frame], rights if fds else [], _socket.MSG_DONTWAIT)
        except BlockingIOError:
            return 0
        except OSError:
            self._socket.shutdown(_socket.SHUT_RDWR)  # no later frame may follow a lost one
            return len(frame)

    def receive(self) -> Message | None:
        """The next message, if all of it has come. Nothing past its end is read."""
        while (missing := self._size() - len(self._frame)) > 0:
            try:
                data, ancillary, _, _ = self._socket.recvmsg(
                    min(missing, _READ_BYTES),
                    _socket.CMSG_SPACE(MAX_FDS * _FD.size),
                    _socket.MSG_CMSG_CLOEXEC | _socket.MSG_DONTWAIT,
                )
            except BlockingIOError:
                return None
            except OSError as error:
                raise ChannelError(f"cannot receive: {error.strerror}") from error
            self._carrier.fds += [fd for _, _, raw in ancillary for (fd,) in _FD.iter_unpack(raw)]
            if not data or len(self._carrier.fds) > MAX_FDS:
                raise ChannelError("the channel closed")
            self._frame += data
        message = decode(bytes(self._frame[HEADER_BYTES:]))
        message.fds, self._carrier.fds, self._frame = self._carrier.fds, [], bytearray()
        return message

    def _size(self) -> int:
        if len(self._frame) < HEADER_BYTES:
            return HEADER_BYTES
        if (length := body_length(bytes(self._frame[:HEADER_BYTES]))) > self.limit:
            raise ChannelError(f"a message of {length} bytes is over the limit")
        return HEADER_BYTES + length

    def close(self) -> None:
        self.closed = True
        while self._waiting:
            self._carrier.fds += self._waiting.pop()[1]
        self._carrier.close()
        self._socket.close()
