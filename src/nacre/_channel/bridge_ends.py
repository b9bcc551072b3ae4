"""How a bridge reads, writes and closes each kind of descriptor."""

import contextlib
import errno
import os
import select
import socket
import struct
import termios
import tty

from nacre._channel import bridge_kinds as kinds
from nacre._channel.bridge_streams import (
    BYTES,
    FINISHED,
    MODES,
    PASSED,
    RESET,
    SIZE,
    Stream,
    close_all,
)
from nacre._channel.local import MAX_FDS
from nacre._channel.message import HEADER_BYTES, ChannelError, body_length

_MAX_WAITING_FDS = 1024
_EXTPROC = 0o200000  # the terminal leaves line editing to whoever has its master
_RESIZE_SECONDS = 0.1  # only a terminal's own session is told of a new size
_PAIR = struct.Struct("!II")


class _Socket(Stream):
    def _prepare(self) -> None:
        self._socket = socket.socket(fileno=self.fd)
        self._socket.setblocking(False)

    def _release(self, reset: bool) -> None:
        self._socket.close()


class _Tcp(_Socket):
    _was_reset = _shut = False

    def _prepare(self) -> None:
        super()._prepare()
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def _take(self, room: int) -> None:
        if data := self._socket.recv(room):
            self._send(BYTES, data)
        elif self._was_reset:
            self._broken()
        else:
            self.readable = False
            self._send(FINISHED)

    def _write(self, data: bytearray, fds: list[int]) -> int:
        return self._socket.send(data, socket.MSG_NOSIGNAL)

    def _deliver(self) -> None:
        super()._deliver()
        if self._far_finished and self.writable and not self._queue and self.fd >= 0:
            self.writable, self._shut = False, True
            with contextlib.suppress(OSError):
                self._socket.shutdown(socket.SHUT_WR)

    def _refused(self, error: OSError) -> None:
        super()._refused(error)
        self._was_reset = error.errno != errno.EPIPE  # the next read will not say it again

    def _broken(self) -> None:
        self.readable = self.writable = self._shut = False
        self.close()

    def _obey(self, kind: int, body: bytes) -> None:
        if kind not in (FINISHED, RESET):
            super()._obey(kind, body)
        self._far_finished |= kind == FINISHED
        self._far_reset |= kind == RESET

    def _wants_to_write(self) -> bool:
        """A reset drops what the kernel has not sent yet, so it waits for that."""
        if self._queue or not (self.far_closed and self._far_reset):
            return bool(self._queue)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, 1)
        sent = select.poll()
        sent.register(self.fd, select.POLLOUT)
        return not sent.poll(0)

    def _release(self, reset: bool) -> None:
        if reset:
            kinds.reset_on_close(self._socket)
        if reset or not self._shut:
            self._send(RESET)
        self._socket.close()


class _Channel(_Socket):
    """Read message by message, or the kernel would not say which one a descriptor came with."""

    _header = b""
    _left = 0  # of the message's body

    def _take(self, room: int) -> None:
        size = min(room, self._left or HEADER_BYTES - len(self._header))
        data, fds, _, _ = socket.recv_fds(self._socket, size, MAX_FDS)
        if fds and not self.far_closed:
            self._bridge.pass_on(self, fds)
        else:
            close_all(fds)
        if not data:
            return self.close()
        if self._left:
            self._left -= len(data)
        elif len(header := self._header + data) < HEADER_BYTES:
            self._header = header
        else:
            self._header, self._left = b"", body_length(header)
            with contextlib.suppress(OSError):  # a body has no descriptors
                data += self._socket.recv(min(room - len(data), self._left))
            self._left -= len(data) - size
        self._send(BYTES, data)

    def _write(self, data: bytearray, fds: list[int]) -> int:
        if fds:
            return socket.send_fds(self._socket, [data], fds)
        return self._socket.send(data, socket.MSG_NOSIGNAL)

    def _obey(self, kind: int, body: bytes) -> None:
        if kind != PASSED:
            super()._obey(kind, body)
        if sum(len(fds) for _, fds in self._queue) >= _MAX_WAITING_FDS:
            raise ChannelError("too many descriptors wait for their reader")
        if self._queue and not self._queue[-1][0]:
            raise ChannelError("descriptors with no message")
        self._queue.append((bytearray(), fds := list[int]()))
        self._bridge.stand_ins(self, body, fds)
        if self.fd < 0 or not self.writable:
            self._drop_queue()


class _Listener(_Socket):
    writable = False

    def _take(self, room: int) -> None:
        accepted = self._socket.accept()[0]
        self._bridge.pass_on(self, [accepted.detach()])


class _Dialler(_Socket):
    """Its descriptor is the listener's stand-in, kept for the address."""

    readable = False

    def _obey(self, kind: int, body: bytes) -> None:
        if kind == PASSED and body[0] == kinds.CHANNEL:
            with socket.socket(socket.AF_UNIX) as sock:
                sock.setblocking(False)
                if self.fd >= 0 and not sock.connect_ex(self._socket.getsockname()):
                    return self._bridge.adopt(body, sock.detach())
            self._bridge.adopt(body, socket.socketpair()[0].detach())  # closed at its other end


class _Pipe(Stream):
    """Other processes share its blocking mode. Only `splice` can be told not to wait."""

    def _prepare(self) -> None:
        self._out, self._in = os.pipe2(os.O_CLOEXEC | os.O_NONBLOCK)

    def _read(self, size: int) -> bytes:
        return os.read(self._out, size) if self._splice(self.fd, self._in, size) else b""

    def _write(self, data: bytearray, fds: list[int]) -> int:
        size, count = os.write(self._in, data), 0
        try:
            count = self._splice(self._out, self.fd, size)
        finally:
            if count < size:
                os.read(self._out, size)
        return count

    def _splice(self, source: int, sink: int, size: int) -> int:
        return os.splice(source, sink, size, flags=os.SPLICE_F_NONBLOCK)

    def _release(self, reset: bool) -> None:
        close_all([self.fd, self._out, self._in])


class _Source(_Pipe):
    writable = False


class _Sink(_Pipe):
    readable = False
    lossless = True


class _Terminal(Stream):
    """The real master. New modes go ahead of the output that is written under them."""

    _modes = b""

    def _take(self, room: int) -> None:
        data = self._read(room)
        modes = termios.tcgetattr(self.fd)
        if (packed := _PAIR.pack(modes[tty.IFLAG], modes[tty.LFLAG])) != self._modes:
            self._modes = packed
            self._send(MODES, packed)
        self._send(BYTES, data)

    def _obey(self, kind: int, body: bytes) -> None:
        if kind != SIZE or len(body) != _PAIR.size:
            super()._obey(kind, body)
        with contextlib.suppress(termios.error, OverflowError, ValueError):
            termios.tcsetwinsize(self.fd, _PAIR.unpack(body))


class _Screen(Stream):
    """The stand-in's other side, which changes no byte. It shows the real one's modes only if that
    one too leaves line editing to its master: to have the same modes here would edit twice."""

    lossless = True
    _size = (0, 0)

    def _prepare(self) -> None:
        super()._prepare()
        self._raw = termios.tcgetattr(self.fd)
        self._bridge.loop.later(_RESIZE_SECONDS, self._recheck)

    def _recheck(self) -> None:
        self._bridge.loop.later(_RESIZE_SECONDS, self._recheck)
        self._bridge.guarded(self._tell_size)

    def _tell_size(self) -> None:
        with contextlib.suppress(termios.error):  # hung up
            if (size := termios.tcgetwinsize(self.fd)) != self._size and self._room():
                self._size = size
                self._send(SIZE, _PAIR.pack(*size))

    def _take(self, room: int) -> None:
        self._tell_size()
        data = self._read(room)
        if not (data or os.isatty(self.fd)):
            return self.close()
        self._send(BYTES, data or self._raw[tty.CC][termios.VEOF])  # read alone, it reads as none

    def _obey(self, kind: int, body: bytes) -> None:
        if kind != MODES or len(body) != _PAIR.size:
            super()._obey(kind, body)
        modes, (input_modes, local_modes) = [*self._raw], _PAIR.unpack(body)
        if local_modes & _EXTPROC:
            modes[tty.IFLAG], modes[tty.LFLAG] = input_modes, local_modes
        with contextlib.suppress(termios.error, OverflowError, ValueError):
            termios.tcsetattr(self.fd, termios.TCSANOW, modes)

    def _release(self, reset: bool) -> None:
        self._bridge.loop.cancel(self._recheck)
        super()._release(reset)


STREAMS: dict[int, type[Stream]] = {
    kinds.CHANNEL: _Channel,
    kinds.LISTENER: _Listener,
    kinds.DIALLER: _Dialler,
    kinds.SOCKET: _Tcp,
    kinds.SOURCE: _Source,
    kinds.SINK: _Sink,
    kinds.TERMINAL: _Terminal,
    kinds.SCREEN: _Screen,
}
